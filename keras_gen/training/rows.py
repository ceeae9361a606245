"""Batches of random rows, and the rows that are held out from them."""

import math
from typing import Any, Self

import numpy as np

from keras_gen import checks
from keras_gen.training.batches import SeededDataset

_VALUES_PER_DRAW = 2**15
_HEAVY = 2  # times the mean weight; fewer than half of the rows can be


class RowDataset(SeededDataset):
    """Rows are drawn in proportion to their weights, which has the effect of a weighted loss.

    `units` numbers the person behind each row. A person's rows are held out together.
    """

    row_size = 1

    def __init__(
        self, n_rows: int, sample_weight: Any, *args: Any, units: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.units = units
        self.n_rows = n_rows
        self.rows: np.ndarray | None = None  # draw only these
        self.totals: np.ndarray | None = None  # the running sum of their weights
        if sample_weight is not None:
            weights = checks.one_per_row("sample_weight", checks.weights(sample_weight), n_rows)
            self.rows = np.flatnonzero(weights)
            self.n_rows, self.totals = len(self.rows), np.cumsum(weights[self.rows])

    @property
    def batches_per_draw(self) -> int:
        return max(_VALUES_PER_DRAW // (self.batch_size * self.row_size), 1)

    def draw_rows(self, rng: np.random.Generator) -> np.ndarray:
        n = self.batch_size * self.batches_per_draw
        if self.totals is None:
            places = rng.integers(self.n_rows, size=n)
        else:
            places = np.searchsorted(self.totals, self.totals[-1] * rng.random(n))
        return places if self.rows is None else self.rows[places]

    def split(self, n_held: int) -> tuple[Self, Self]:
        """Rows to train on and to validate on: always the same, so that later fits agree."""
        if n_held >= self.n_rows:
            raise ValueError(f"validation_split leaves none of the {self.n_rows} rows to train on.")
        order = np.random.default_rng(0).permutation(self.n_rows)
        if self.units is not None:
            units = self.units if self.rows is None else self.units[self.rows]
            order = np.argsort(np.random.default_rng(0).permutation(units.max() + 1)[units])
        weights = None if self.totals is None else np.diff(self.totals, prepend=0)
        if weights is not None:
            # No other row could stand in for a heavy one. Light ones take over each other's weight.
            light = weights <= _HEAVY * weights.mean()
            order = order[np.argsort(~light[order], kind="stable")]
            n_held = min(n_held, int(light.sum()) - 1)
            weights[light] *= weights[light].sum() / weights[order[n_held : light.sum()]].sum()
        kept, held = (self._only(np.sort(p), weights) for p in (order[n_held:], order[:n_held]))
        return kept, held.for_validation()

    def _only(self, places: np.ndarray, weights: np.ndarray | None) -> Self:
        rows = places if self.rows is None else self.rows[places]
        totals = None if weights is None else weights[places].cumsum()
        return self.replace(n_rows=len(places), rows=rows, totals=totals)


def hold_out[Rows: RowDataset](
    rows: Rows, validation: Rows | None, validation_split: float, could_memorise: bool
) -> tuple[Rows, Rows | None, Rows | None]:
    """The rows to train on, those that Keras validates on, and those that pick the best epoch."""
    if validation is None and validation_split:
        rows, validation = rows.split(math.ceil(validation_split * rows.n_rows))
    if validation is not None or not could_memorise or rows.n_rows < 3:
        return rows, validation, validation
    # An eighth, but if possible 10 to 1,000: fewer tell too little, and more tell no more.
    rows, held = rows.split(min(max(rows.n_rows // 8, min(rows.n_rows // 3, 10)), 1000))
    return rows, None, held
