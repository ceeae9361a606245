"""The network's distribution of each step alone, and the values that stand for it."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from keras_gen.series.masked import mean
from keras_gen.series.wavenet.losses import LEVELS
from keras_gen.series.wavenet.network import SCORES

SMALL_EXCESS = 5.0  # beyond it, the quantiles give the better mean
# The head's scale collapses among zeros, so the path that had the last sale would get the next one
# too, and sums over steps would be far too wide. So much of a step's spread is noise in any case.
INTERMITTENT_NOISE = 0.5
_TAIL = np.searchsorted(LEVELS, 0.85)  # the quantile at which the upper one begins


@dataclass
class Marginals:
    """Each array is `(series, steps, channels)`, on the scale of the adjusted history."""

    quantiles: np.ndarray  # at `SCORES`, along one more axis
    zero_odds: np.ndarray  # their logs; -inf unless the series is intermittent
    excess: np.ndarray  # of a count over 1, on average, if it is not zero; in the user's units
    zero: np.ndarray  # where that lies
    one: np.ndarray  # how far above it a count of 1 lies; 0 unless the series has counts

    def __iter__(self) -> Iterator["Marginals"]:
        for t in range(self.zero.shape[1]):
            yield Marginals(*(x[:, t, None] for x in vars(self).values()))

    def values(self, n: int) -> np.ndarray:
        """`(series, n, steps, channels)`: the middles of `n` equal shares. -inf marks a zero."""
        if np.isneginf(self.zero_odds).all():
            return np.moveaxis(self.quantiles @ _evenly_spaced(n), 3, 1)
        chance = (1 + np.tanh(self.zero_odds[..., None] / 2)) / 2
        values = self._sizes(chance, n)
        positive = np.arange(n) >= np.floor(n * chance + _dither(1 - chance))
        counts = self.one > 0
        zero, one = self.zero[counts, None], self.one[counts, None]
        sizes = (values[counts] - zero) / one
        values[counts] = zero + one * _counts(sizes, positive[counts], self.excess[counts, None])
        return np.moveaxis(np.where(positive, values, -np.inf), 3, 1)

    def _sizes(self, chance: np.ndarray, n: int) -> np.ndarray:
        """Like `values`, along the last axis, for the shares that lie above the `chance` of zero.

        Between zero and the first quantile above it lie no values to interpolate to. So sizes
        there follow the power law that goes through that quantile and the next.
        """
        first = np.minimum(np.searchsorted(LEVELS, chance), len(LEVELS) - 2)
        knots, zero = first + np.arange(2), self.zero[..., None]
        sizes = np.maximum(np.take_along_axis(self.quantiles, knots, axis=3) - zero, 1e-9)
        shares = np.maximum(LEVELS[knots] - chance, [1e-9, 2e-9])
        power = np.diff(np.log(sizes)) / np.diff(np.log(shares))
        part = np.clip(((np.arange(n) + 0.5) / n - chance) / shares[..., :1], 0, 1)
        below = (part < 1) & (first > 0)
        lowest = zero + sizes[..., :1] * part**power
        return np.where(below, lowest, self.quantiles @ _evenly_spaced(n))

    def in_order_of(self, draws: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """One step's `values`, ranked like the `(series, paths, channels)` draws at `scores`."""
        result, values = np.empty(draws.shape, "float32"), self.values(draws.shape[1])
        if (intermittent := np.isfinite(self.zero_odds)).any():
            spread = np.where(np.isneginf(values[:, :, 0]), self.zero, values[:, :, 0]).std(axis=1)
            draws = draws + INTERMITTENT_NOISE * intermittent * spread[:, None] * scores
        np.put_along_axis(result, draws.argsort(axis=1), values[:, :, 0], axis=1)
        return result

    def bound(self, draws: np.ndarray) -> np.ndarray:
        """One step's draws, no further out than twice the outermost quantiles."""
        median = self.quantiles[..., len(SCORES) // 2]
        return np.clip(draws, *(2 * self.quantiles[..., end] - median for end in (0, -1)))


def with_finite_mean(quantiles: np.ndarray, log_unit: np.ndarray) -> np.ndarray:
    """Of logs, in steps of `log_unit`: the upper tail of the values falls at least as 1 / x.

    The network judges its tails in logs. Undone, one path in a hundred could decide the mean.
    """
    rises = np.log((1 - LEVELS[_TAIL]) / (1 - LEVELS[_TAIL:]))
    highest = quantiles[..., _TAIL, None] + rises / log_unit[..., None]
    return np.concatenate([quantiles[..., :_TAIL], np.minimum(quantiles[..., _TAIL:], highest)], -1)


def _counts(sizes: np.ndarray, positive: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Whole numbers from 1 up for `(rows, n)` sizes. Small ones are stretched to their `excess`."""
    above = np.maximum(sizes - 1, 0) + 1e-3
    stretch = excess / (mean(above, positive) + 1e-9)
    above = above * stretch ** (1 / (1 + (excess / SMALL_EXCESS) ** 2))
    # Each hands its remainder to the next, so that rounding keeps the mean.
    sums = np.floor(np.cumsum(above * positive, axis=1, dtype="float64") + _dither(excess))
    return np.sort(np.diff(sums, prepend=0), axis=1) + 1


def _dither(x: np.ndarray) -> np.ndarray:
    """As good as uniform, without a seed. Plain rounding would lose every chance below 1 / 2n."""
    return 997 * np.log(x + 1e-9) % 1


@functools.lru_cache(4)
def _evenly_spaced(n: int) -> np.ndarray:
    """`(SCORES, n)`: from the network's quantiles to the middles of `n` equal shares."""
    scores = np.array([NormalDist().inv_cdf((i + 0.5) / n) for i in range(n)])
    places = (scores - SCORES[0]) / (SCORES[1] - SCORES[0])
    below = np.clip(places.astype(int), 0, len(SCORES) - 2)
    weights, share = np.zeros((len(SCORES), n), "float32"), places - below
    weights[below, np.arange(n)], weights[below + 1, np.arange(n)] = 1 - share, share
    return weights
