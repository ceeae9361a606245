"""Batches of random rows, and the rows that are held out from them."""

import copy
import math
from typing import Self

import numpy as np

from keras_gen.training.batches import SeededDataset
from keras_gen.training.plan import Job, Plan

_VALIDATION_BATCHES = 8


class RowDataset(SeededDataset):
    n_rows: int
    rows: np.ndarray | None = None  # draw only these

    def draw_rows(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return rng.integers(self.n_rows, size=n) if self.rows is None else rng.choice(self.rows, n)

    def for_validation(self) -> Self:
        """A copy with a few batches, whose noise is always the same."""
        fixed = copy.copy(self)
        fixed.n_batches, fixed.seed = _VALIDATION_BATCHES, 0
        fixed.forget_drawn()
        return fixed

    def hold_out(self, n_held: int) -> Self:
        """Stop drawing some rows, and return them: always the same, so that later fits agree."""
        if n_held >= self.n_rows:
            raise ValueError(f"validation_split leaves none of the {self.n_rows} rows to train on.")
        order, held = np.random.default_rng(0).permutation(self.n_rows), self.for_validation()
        self.rows, held.rows = np.sort(order[n_held:]), np.sort(order[:n_held])
        return held


def rows_to_watch(plan: Plan, job: Job, could_memorise: bool) -> RowDataset | None:
    """Carries out `validation_split`, and returns the rows on which memorising would show."""
    data, n_rows = plan.dataset, plan.dataset.n_rows
    if plan.validation is None and job.validation_split:
        plan.validation = data.hold_out(math.ceil(job.validation_split * n_rows))
    if not (job.may_hold_out and could_memorise):
        return None
    # An eighth, but 10 to 1,000 if possible.
    return plan.validation or data.hold_out(min(max(n_rows // 8, min(n_rows // 3, 10)), 1000))
