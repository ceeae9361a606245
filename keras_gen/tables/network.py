"""The two networks of a table: p(row) = p(categories) p(numbers | categories).

Categories are drawn one after another by a network that predicts any of them from any of the rest
(Uria, Murray and Larochelle 2014). Numbers then follow a flow. Both can be given any columns.
"""

from typing import Any

import keras
import numpy as np
from keras import ops
from scipy.special import ndtr

from keras_gen.backend.compiling import Function, Tensor, to_numpy
from keras_gen.backend.tiles import for_each_tile, padded, tile_size
from keras_gen.flows.matching import FlowMatcher
from keras_gen.layers import ResidualMLP, ResidualVelocity
from keras_gen.layers.initializers import weight
from keras_gen.layers.velocity import velocity_inputs, velocity_shapes
from keras_gen.tables.encoding import NO_GAP, Encoding

# Saved files rely on these.
_BOUND = 25.0  # on logits, so that exp needs no maximum taken within each slot
_LEVEL_GAIN, _GIVEN_GAIN = 2.0, 3.0  # on inputs whose pull would be learned too slowly
# Adam moves the weights of a rare level as fast as any, so the flow would learn its few rows by
# heart. Below so many rows, and this share of them, a level's input shrinks in proportion.
_TRUSTED_ROWS, _TRUSTED_SHARE = 100, 0.25
_KNOTS = np.linspace(-2.5, 2.5, 21)

_TILE_WIDTH = 32  # as if so narrow: each call is followed by work in NumPy, which wants many rows


class _Levels:
    """Works on all one-hot slots side by side, by matrix products."""

    def __init__(self, counts: list[int]) -> None:
        self.members = np.eye(len(counts), dtype="float32").repeat(counts, axis=1)
        self.places = np.concatenate([[], *map(np.arange, counts)]).astype("float32")

    def spread(self, slots: Tensor) -> Tensor:
        return ops.matmul(slots, self.members)

    def sums(self, levels: Tensor) -> Tensor:
        return ops.matmul(levels, self.members.T.copy())

    def one_hot(self, slots: Tensor) -> Tensor:
        """All zero for -1."""
        return ops.cast(ops.abs(ops.subtract(self.spread(slots), self.places)) < 0.5, "float32")


class Categories(keras.Layer):
    """The logits of every level, from `levels` with -1 where unknown, and the given numbers."""

    def __init__(
        self, encoding: Encoding, network: ResidualMLP, log_shares: np.ndarray, **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.slots, self.network = _Levels(encoding.level_counts), network
        network.build((None, len(log_shares) + 2 * len(encoding.numeric)))
        self.log_shares = weight(self, log_shares, trainable=False, autocast=False)
        self.built = True

    def call(self, levels: Tensor, z: Tensor, given: Tensor) -> Tensor:
        inputs = [_LEVEL_GAIN * self.slots.one_hot(levels), _GIVEN_GAIN * z * given, given]
        output = self.network(ops.concatenate([x for x in inputs if x.shape[1]], axis=1))
        return self.log_shares + ops.clip(output, -_BOUND, _BOUND)

    def losses(self, levels: Tensor, logits: Tensor) -> Tensor:
        """The cross-entropy of each slot."""
        chosen = self.slots.sums(logits * self.slots.one_hot(levels))
        return ops.log(self.slots.sums(ops.exp(logits))) - chosen


class Numbers(keras.Layer):
    """The velocity of the normal scores `x`, of which those that are `given` are `z`."""

    def __init__(
        self,
        encoding: Encoding,
        network: ResidualVelocity,
        matcher: FlowMatcher,
        log_shares: np.ndarray,
        n_rows: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.slots, self.network, self.matcher = _Levels(encoding.level_counts), network, matcher
        trusted = min(_TRUSTED_ROWS / n_rows, _TRUSTED_SHARE)
        self.gains = np.minimum(np.exp(log_shares) / trusted, 1).astype("float32")
        n = len(encoding.numeric)
        network.build(velocity_shapes((n,), 2 * n + sum(encoding.level_counts)))
        self.built = True

    def call(self, x: Tensor, t: Tensor, levels: Tensor, z: Tensor, given: Tensor) -> Tensor:
        # The network sees each column's expected end point, of which a given value is the limit.
        seen = x * t / (t * t + (1 - t) * (1 - t))
        condition = [given, _GIVEN_GAIN * given * z]
        condition += (
            [ops.multiply(self.slots.one_hot(levels), self.gains)] if levels.shape[1] else []
        )
        inputs = velocity_inputs(seen + given * (z - seen), t, ops.concatenate(condition, axis=1))
        return self.matcher.velocity(self.network(inputs), x, t)


def inputs(encoding: Encoding, points: np.ndarray) -> list[np.ndarray]:
    """`levels`, `z` and `given` for both networks. A voided slot counts as unknown."""
    n, voided = len(encoding.numeric), encoding.voided(points)
    unknown = np.isnan(points) | voided
    levels, z = (
        np.where(unknown[:, n:], -1, points[:, n:]),
        np.where(unknown[:, :n], 0, points[:, :n]),
    )
    return [levels, z, ~unknown[:, :n]]


def draw_levels(
    encoding: Encoding, logits: Function, points: np.ndarray, rng: np.random.Generator
) -> None:
    """Fills the NaN among the levels of `points`, by the compiled `Categories`.

    Rows that are equal so far form a group, and the network runs once for each group.
    """
    n, starts = len(encoding.numeric), np.cumsum([0, *encoding.level_counts])
    uniform = rng.random((len(points), len(encoding.level_counts)), "float32")
    whole_rows = points.view(f"V{points.itemsize * encoding.n_slots}")[:, 0]
    _, firsts, groups = np.unique(whole_rows, return_index=True, return_inverse=True)
    no_gap = points[:, n:] == NO_GAP
    points[:, n:][no_gap] = np.nan
    for slot in encoding.level_order:
        if not (free := np.isnan(points[:, slot])).any():
            continue
        own = slice(starts[slot - n], starts[slot - n + 1])

        def totals_of(rows: np.ndarray, no_gap: np.ndarray, own: slice = own) -> np.ndarray:
            weights = np.exp(to_numpy(logits(*map(np.float32, inputs(encoding, rows))))[:, own])
            weights[:, 1:2] *= 1 - no_gap
            return weights.cumsum(axis=1)

        tiled = in_tiles(totals_of, _TILE_WIDTH, len(points))
        totals = tiled(points[firsts], no_gap[firsts, slot - n, None])[groups]
        drawn = (totals[:, :-1] < totals[:, -1:] * uniform[:, slot - n, None]).sum(axis=1)
        points[free, slot] = drawn[free]
        keys = groups * totals.shape[1] + drawn * free
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)


def score_quantiles(encoding: Encoding, points: np.ndarray) -> np.ndarray:
    """`(numbers, knots)`: those of the drawn scores that ought to equal `_KNOTS`."""
    columns = zip(points.T, ~encoding.voided(points).T, encoding.numeric)
    return np.array(
        [
            np.quantile(z[kept], ndtr(_KNOTS)) if kept.sum() > 200 else _KNOTS
            for z, kept, _ in columns
        ]
    )


def calibrated(z: np.ndarray, quantiles: np.ndarray | None) -> np.ndarray:
    if quantiles is None:
        return z
    return z + np.stack([np.interp(own, q, _KNOTS - q) for own, q in zip(z.T, quantiles)], axis=1)


def in_tiles(function: Function, width: int, most_rows: int = 0) -> Function:
    """A compiled network as a function of any number of rows. Tiles also suit `most_rows`."""

    def run(*arrays: np.ndarray) -> np.ndarray:
        n, parts = len(arrays[0]), {}
        size = tile_size(max(n, most_rows), width)

        def work(tile: slice) -> None:
            parts[tile.start] = to_numpy(function(*(padded(x[tile], size) for x in arrays)))

        for_each_tile(work, n, size)
        return np.concatenate([parts[start] for start in sorted(parts)])[:n]

    return run
