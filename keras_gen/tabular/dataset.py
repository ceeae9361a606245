"""Training batches for tables: noisy rows, with a random choice of their columns given."""

import numpy as np

from keras_gen.flow.paths import LinearPath
from keras_gen.flow.targets import AVERAGED_ROWS, averaged_velocity, stratified_times
from keras_gen.tabular.encoding import Encoding
from keras_gen.training.batches import Batch, SeededDataset

_SHARE_WITH_GIVEN_COLUMNS = 0.4


class TableDataset(SeededDataset):
    def __init__(
        self,
        encoding: Encoding,
        codes: np.ndarray,
        rows: np.ndarray | None,
        batch_size: int,
        n_batches: int,
        seed: int,
    ) -> None:
        super().__init__(batch_size, n_batches, seed)
        self.encoding = encoding
        self.codes = codes
        self.rows = rows
        self.batches_per_draw = max(2**15 // (batch_size * encoding.size), 1)
        self.averages = not encoding.level_counts and encoding.is_small

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        encoding, n = self.encoding, self.batch_size * self.batches_per_draw
        rows = (
            rng.integers(len(self.codes), size=n) if self.rows is None else rng.choice(self.rows, n)
        )
        codes, n_numeric = self.codes[rows], len(encoding.numeric)
        x_1, x_0 = encoding.vectors(codes, rng), rng.standard_normal((n, encoding.size), "float32")
        t = stratified_times(rng, n, self.batch_size, late=encoding.is_small)
        # Each row has its own chance of a column being given, so that all patterns are met.
        chances = rng.random((n, 1), "float32") * (
            rng.random((n, 1), "float32") < _SHARE_WITH_GIVEN_COLUMNS
        )
        given = (rng.random((n, encoding.n_slots), "float32") < chances) & ~np.isnan(codes[:, 0])
        given[:, len(encoding.valued) :] |= given[:, encoding.flagged]
        velocity = x_1[:, :n_numeric] - x_0[:, :n_numeric]
        if self.averages and self.batch_size % AVERAGED_ROWS == 0:
            free = ~given.any(axis=1, keepdims=True)
            velocity = np.where(free, averaged_velocity(LinearPath(), x_0, x_1, t), velocity)
        inputs = {"x_0": x_0, "x_1": x_1, "t": t, "given": given}
        return {**inputs, "velocity": velocity} if n_numeric else inputs, ~given
