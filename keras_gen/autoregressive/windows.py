"""Training batches for the forecasting models: windows cut from one or many series."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_gen import checks
from keras_gen.autoregressive.series.inputs import as_panel
from keras_gen.training.batches import Batch, SeededDataset

# From the number of each window's series, and its start, to a batch.
Encoder = Callable[[np.ndarray, np.ndarray, np.random.Generator], Batch]


class WindowDataset(SeededDataset):
    """Batches `(windows, windows)` of shape `(batch_size, length, channels)`.

    Windows start every `stride` values and never cross from one series to the next. An epoch
    shows each once, in a new order; NaN pads the last ones. The model that is trained adds
    scaling and covariates. Other keywords are those of a forecasting model's `fit`.

    >>> dataset = WindowDataset(np.arange(100.0), length=5, stride=5, batch_size=5)
    >>> len(dataset), dataset[0][0].shape
    (4, (5, 5, 1))
    """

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
        self.cut(np.zeros(len(self.panel.series), int), self.panel.lengths - length)
        panel = self.panel
        self.encode_with(lambda which, at, _: (panel.packed.windows(which, at, length),) * 2)

    def cut(self, first_starts: np.ndarray, last_starts: np.ndarray) -> None:
        """Windows of each series from its first start on, until its last start is passed."""
        counts = np.maximum(-((first_starts - last_starts) // self.stride), 0) + 1
        self._first_starts, self._ends = first_starts, np.cumsum(counts)
        self._counts, self.n_windows = counts, int(counts.sum())
        self.n_batches = math.ceil(self.n_windows / self.batch_size)
        self._order: tuple[int, np.ndarray] = (-1, counts)
        self.forget_drawn()

    def encode_with(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self.forget_drawn()

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        per_pass = math.ceil(self.n_windows / self.batch_size)
        epoch, place = divmod(step, per_pass)
        order = self._order
        if order[0] != epoch:
            shuffled = np.random.default_rng([self.seed, epoch, 1]).permutation(self.n_windows)
            order = self._order = (epoch, shuffled)
        chosen = order[1][place * self.batch_size : (place + 1) * self.batch_size]
        which = np.searchsorted(self._ends, chosen, side="right")
        starts = self._first_starts[which] + self.stride * (
            chosen - (self._ends - self._counts)[which]
        )
        spare = self.batch_size - len(chosen)  # filled by windows beyond the end of a series
        which = np.append(which, np.zeros(spare, int))
        return self._encoder(which, np.append(starts, np.full(spare, 2**40)), rng)
