"""Training batches for tables: noisy rows, with a random choice of their columns given."""

import dataclasses
from typing import Any, Self

import numpy as np

from keras_gen.flows.matching import FlowMatcher
from keras_gen.tables.encoding import Encoding
from keras_gen.training.batches import Batch
from keras_gen.training.rows import RowDataset

_VALIDATION_BATCH_SIZE = 512


class TableDataset(RowDataset):
    """Batches `(inputs, targets, weights)`.

    The targets are the velocities of the numbers, then the one-hot categories. A slot's weight is
    1 if it is to be predicted, and 0 if it is given or missing. `given_share` of the rows have
    columns given.
    """

    def __init__(
        self,
        encoding: Encoding,
        codes: np.ndarray,
        sample_weight: Any,
        matcher: FlowMatcher,
        given_share: float,
        batch_size: int,
        seed: int,
    ) -> None:
        super().__init__(len(codes), sample_weight, batch_size, 1, seed)
        self.encoding = encoding
        self.codes = codes
        self.matcher = matcher
        self.given_share = given_share
        self.row_size = encoding.size

    def for_validation(self) -> Self:
        matcher = dataclasses.replace(self.matcher, reference_size=0)
        return super().for_validation().replace(batch_size=_VALIDATION_BATCH_SIZE, matcher=matcher)

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        encoding, matcher, codes = self.encoding, self.matcher, self.codes[self.draw_rows(rng)]
        x_1, n = encoding.vectors(codes, rng), len(encoding.numeric)
        x_0 = rng.standard_normal(x_1.shape, "float32")
        t = matcher.draw_times(rng, len(codes), self.batch_size)
        present = ~np.isnan(codes[:, 0])
        given = self._given(rng, present)
        present[:, encoding.flagged] = True  # a gap without a flag would be learned as a value
        targets = x_1.copy()
        targets[:, :n] = matcher.path.velocity(x_0[:, :n], x_1[:, :n], t, xp=np)
        if matcher.reference_size:  # given columns are a condition, which other rows do not share
            free = ~given.any(axis=1, keepdims=True)
            targets = np.where(free, matcher.target(x_0, x_1, t), targets)
        return {"x_0": x_0, "x_1": x_1, "t": t, "given": given}, targets, present & ~given

    def _given(self, rng: np.random.Generator, present: np.ndarray) -> np.ndarray:
        """Most often very few columns, as in `sample`, or nearly all, as in `impute`."""
        n_valued, uniform = len(self.encoding.valued), rng.random(present.shape, "float32")
        angle, turn = rng.random((2, len(present), 1), "float32")
        of_values = uniform[:, :n_valued]
        chance = np.maximum(np.sin(angle * np.pi / 2) ** 2, of_values.min(axis=1, keepdims=True))
        given = (uniform <= chance) & (turn < self.given_share) & present
        if n_valued > 1:  # leave something to learn
            given[:, :n_valued] &= of_values < of_values.max(axis=1, keepdims=True)
        given[:, n_valued:] |= given[:, self.encoding.flagged]
        return given
