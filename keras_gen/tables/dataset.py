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

    The inputs `x_0`, `x_1`, `t`, `levels` and `given` are for the flow. `shown_levels` and `shown`
    are what the network of the categories sees. The targets are the velocities of the numbers,
    then the levels. A slot's weight is 1 if it is to be predicted, and otherwise 0.
    `given_share` of the rows have columns given. `hidden` has the slots from which each hidden
    one follows, and `people` the person of each row.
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
        hidden: dict[int, list[int]],
        people: np.ndarray | None,
    ) -> None:
        super().__init__(len(codes), sample_weight, batch_size, 1, seed, units=people)
        self.encoding = encoding
        self.codes = codes
        self.matcher = matcher
        self.given_share = given_share
        self.hidden = hidden
        self.row_size = max(encoding.n_slots // 4, 1)

    def for_validation(self) -> Self:
        matcher = dataclasses.replace(self.matcher, reference_size=0)
        return super().for_validation().replace(batch_size=_VALIDATION_BATCH_SIZE, matcher=matcher)

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        encoding, matcher, n = self.encoding, self.matcher, len(self.encoding.numeric)
        # An extreme value must not stand out in the weights either.
        points = encoding.points(self.codes[self.draw_rows(rng)], rng, 0.25 / len(self.codes))
        present, voided = ~np.isnan(points), encoding.voided(points)[:, :n]
        x_0, noise = rng.standard_normal((2, len(points), n), "float32")
        x_1 = np.where(present[:, :n], points[:, :n], noise * ~voided)
        t = matcher.draw_times(rng, len(points), self.batch_size)
        chosen = self._chosen(rng, present)
        given, shown = chosen[:, :n] | voided, self._shown(rng, chosen) & present[:, n:]

        velocity = matcher.path.velocity(x_0, x_1, t, xp=np)
        if matcher.reference_size:  # given columns are a condition, which other rows do not share
            free = ~given.any(axis=1, keepdims=True)
            velocity = np.where(free, matcher.target(x_0, x_1, t), velocity)
        levels = np.where(present[:, n:], points[:, n:], np.float32(-1))
        inputs = {"x_0": x_0, "x_1": x_1, "t": t, "given": given, "levels": levels}
        inputs |= {"shown": chosen[:, :n], "shown_levels": np.where(shown, levels, np.float32(-1))}
        inputs = {key: value for key, value in inputs.items() if value.size}
        return inputs, np.hstack([velocity, levels]), np.hstack([~given, present[:, n:] & ~shown])

    def _chosen(self, rng: np.random.Generator, present: np.ndarray) -> np.ndarray:
        """Most often very few columns, as in `sample`, or nearly all, as in `impute`."""
        n_valued, uniform = len(self.encoding.valued), rng.random(present.shape, "float32")
        angle, turn = rng.random((2, len(present), 1), "float32")
        of_values = uniform[:, :n_valued]
        chance = np.maximum(np.sin(angle * np.pi / 2) ** 2, of_values.min(axis=1, keepdims=True))
        chosen = (uniform <= chance) & (turn < self.given_share)
        if n_valued > 1:  # leave something to learn
            chosen[:, :n_valued] &= of_values < of_values.max(axis=1, keepdims=True)
        # The choice must not depend on the gaps, or a column that is not given would hint at one.
        for slot, sources in self.hidden.items():
            chosen[:, slot] = chosen[:, sources].all(axis=1)
        chosen[:, n_valued:] |= chosen[:, self.encoding.flagged]
        return chosen & present

    def _shown(self, rng: np.random.Generator, chosen: np.ndarray) -> np.ndarray:
        """The chosen levels, and those that sampling would have drawn by some point."""
        n, ranks = len(self.encoding.numeric), np.argsort(self.encoding.level_order)
        drawn = (rng.random((len(chosen), 1), "float32") * len(ranks)).astype(int)
        at_start = chosen.any(axis=1, keepdims=True) & (rng.random((len(chosen), 1)) < 0.5)
        return chosen[:, n:] | (ranks < drawn * ~at_start)
