"""Training batches for the forecasting models: windows cut from one or many series."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from keras_gen import checks
from keras_gen.series.inputs import as_panel
from keras_gen.training.batches import Batch, SeededDataset

# From the number of each window's series, and its start, to a batch.
Encoder = Callable[[np.ndarray, np.ndarray, np.random.Generator], Batch]


class WindowDataset(SeededDataset):
    """Training batches `(windows, windows)`, each of shape `(batch_size, length, channels)`.

    Windows never cross from one series to the next. An epoch shows each once, in a new order, and
    NaN pads the last ones. A model trains on a copy, to which it adds scaling and covariates.

    Args:
        series: One series or many, in any form that `kg.forecast` takes.
        length: The number of values in a window.
        stride: The distance between the starts of windows.
        batch_size: The number of windows in a batch.
        seed: Fixes their order.
        **keywords: They describe the series, as in `kg.forecast`.

    Example:
        >>> dataset = kg.WindowDataset(np.arange(100.0), length=5, stride=5, batch_size=5)
        >>> len(dataset), dataset[0][0].shape
        (4, (5, 5, 1))
    """

    first_starts: np.ndarray
    counts: np.ndarray  # of the windows in each series
    _order: tuple[int, np.ndarray]  # an epoch, and its order of the windows

    def __init__(
        self,
        series: Any,
        length: int,
        stride: int = 1,
        batch_size: int = 32,
        seed: int | None = None,
        **keywords: Any,
    ) -> None:
        self.panel = as_panel(series, **keywords)
        self.length = checks.count("length", length)
        self.stride = checks.count("stride", stride)
        super().__init__(batch_size, 1, seed)
        panel = self.panel
        self.__dict__.update(self._cuts(0 * panel.lengths, panel.lengths - length))
        self.encoder: Encoder = lambda which, at, _: (panel.packed.windows(which, at, length),) * 2

    def cut(self, first_starts: np.ndarray, last_starts: np.ndarray, least: int = 1) -> Self:
        """A copy with windows of each series from its first start on, until its last is passed."""
        return self.replace(**self._cuts(first_starts, last_starts, least))

    def _cuts(
        self, first_starts: np.ndarray, last_starts: np.ndarray, least: int = 1
    ) -> dict[str, Any]:
        counts = np.maximum(1 - (first_starts - last_starts) // self.stride, least)
        n_batches = math.ceil(counts.sum() / self.batch_size)
        return {
            "first_starts": first_starts,
            "counts": counts,
            "n_batches": n_batches,
            "_order": (-1, counts),
        }

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        ends = np.cumsum(self.counts)
        epoch, place = divmod(step, math.ceil(ends[-1] / self.batch_size))
        order = self._order
        if order[0] != epoch:
            shuffled = np.random.default_rng([self.seed, epoch, 1]).permutation(ends[-1])
            order = self._order = (epoch, shuffled)
        chosen = order[1][place * self.batch_size : (place + 1) * self.batch_size]
        which = np.searchsorted(ends, chosen, side="right")
        starts = self.first_starts[which] + self.stride * (chosen - (ends - self.counts)[which])
        spare = self.batch_size - len(chosen)  # filled by windows beyond the end of a series
        which = np.append(which, np.zeros(spare, int))
        return self.encoder(which, np.append(starts, np.full(spare, 2**40)), rng)
