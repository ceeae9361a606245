"""Training batches for tables: noisy rows, with a random choice of their columns given."""

from typing import Self

import numpy as np

from keras_gen.flow.paths import LinearPath
from keras_gen.flow.targets import AVERAGED_ROWS, averaged_velocity, stratified_times
from keras_gen.tabular.encoding import Encoding
from keras_gen.training.batches import Batch
from keras_gen.training.rows import RowDataset

_VALIDATION_BATCH_SIZE = 512


class TableDataset(RowDataset):
    def __init__(
        self,
        encoding: Encoding,
        codes: np.ndarray,
        batch_size: int = _VALIDATION_BATCH_SIZE,
        n_batches: int = 1,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, n_batches, seed)
        self.encoding = encoding
        self.codes = codes
        self.n_rows = len(codes)
        self.batches_per_draw = max(2**15 // (batch_size * encoding.size), 1)
        self.averages = not encoding.level_counts and encoding.is_small

    def for_validation(self) -> Self:
        fixed = super().for_validation()
        fixed.batch_size, fixed.averages = _VALIDATION_BATCH_SIZE, False
        return fixed

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        encoding, n = self.encoding, self.batch_size * self.batches_per_draw
        codes, n_numeric = self.codes[self.draw_rows(rng, n)], len(encoding.numeric)
        x_1, x_0 = encoding.vectors(codes, rng), rng.standard_normal((n, encoding.size), "float32")
        t = stratified_times(rng, n, self.batch_size, late=encoding.is_small)
        present = ~np.isnan(codes[:, 0])
        given = self._given(rng, present)
        present[:, encoding.flagged] = True  # a gap without a flag would be learned as a value
        velocity = x_1[:, :n_numeric] - x_0[:, :n_numeric]
        if self.averages and self.batch_size % AVERAGED_ROWS == 0:
            free = ~given.any(axis=1, keepdims=True)
            velocity = np.where(free, averaged_velocity(LinearPath(), x_0, x_1, t), velocity)
        inputs = {"x_0": x_0, "x_1": x_1, "t": t, "given": given}
        return {**inputs, "velocity": velocity} if n_numeric else inputs, present & ~given

    def _given(self, rng: np.random.Generator, present: np.ndarray) -> np.ndarray:
        """Most often very few columns, as in `sample`, or nearly all, as in `impute`."""
        n_valued, luck = len(self.encoding.valued), rng.random(present.shape, "float32")
        angle, turn = rng.random((2, len(present), 1), "float32")
        chance = np.maximum(
            np.sin(angle * np.pi / 2) ** 2, luck[:, :n_valued].min(axis=1, keepdims=True)
        )
        share = 0.25 if self.encoding.is_small else 0.5  # few columns have few patterns to learn
        given = (luck <= chance) & (turn < share) & present
        if n_valued > 1:  # leave something to learn
            given[:, :n_valued] &= luck[:, :n_valued] < luck[:, :n_valued].max(
                axis=1, keepdims=True
            )
        given[:, n_valued:] |= given[:, self.encoding.flagged]
        return given
