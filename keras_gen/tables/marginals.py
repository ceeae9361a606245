"""A numeric column's distribution, as a map to and from standard normal scores."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from keras_gen.tables.holders import Holders

_MOST_TIES = 1000
_LEAST_TIE = 3


@dataclass
class Marginal:
    """Piecewise linear between knots. Tied values share a stretch of scores, so spikes survive."""

    values: np.ndarray
    scores: np.ndarray
    step: float  # values lie on a grid this fine, and own the cell around them; or 0
    spiked: bool

    @classmethod
    def learn(cls, x: np.ndarray, step: float, holders: Holders) -> "Marginal":
        """Only common values become knots. The other knots, and the ends, lie between two values.

        What lies beyond the ends keeps its scores, and is sampled as the end ("top coding").
        """
        distinct, codes, counts = np.unique(x, return_inverse=True, return_counts=True)
        n, ends, common = len(x), np.cumsum(counts), holders.common(codes)
        scores = ndtri((np.stack([ends - counts, ends], axis=1) + 0.5) / (n + 1))
        low, high = np.searchsorted(distinct, [-holders.highest(-x), holders.highest(x)])
        low, high = low + (not common[low]), high - (not common[high])
        if low > high:  # too few holders to tell a range
            middle = distinct[0] + _on_grid(np.median(x) - distinct[0], step)
            return cls(middle + np.array([-step, step]) / 2, np.array([-1.0, 1.0]), step, True)

        # Each value owns a cell: its own step if it is common, else halfway to its neighbours.
        halves = _on_grid(np.diff(distinct) / 2 - step / 2, step)
        reach = np.stack([np.append(0, -halves), np.append(halves, 0)], axis=1)
        cells = distinct[:, None] + [-step / 2, step / 2] + reach * ~common[:, None]
        # A few knots keep the map smooth; between them, samples take values never seen.
        grid = np.linspace(scores[0, 0], scores[-1, 1], int(4 + 2 * n ** (1 / 3)))
        knots = np.clip(np.searchsorted(scores[:, 1], grid), low, high)
        kept = np.zeros(cells.shape, bool)
        kept[knots, 0] = kept[knots, 1] = common[knots]
        kept[knots, 1] = kept[low, 0] = kept[high, 1] = True
        kept[ties(distinct, counts * common, step)] = True
        top = np.sort(counts)[::-1]
        spiked = len(top) == 1 or bool(top[0] > max(0.02 * n, 4 * top[min(2, len(top) - 1)], 9))
        return cls(np.maximum.accumulate(cells[kept]), scores[kept], step, spiked)

    @property
    def ends(self) -> tuple[float, float]:
        return self.values[0] + self.step / 2, self.values[-1] - self.step / 2

    def score_range(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._score(x - self.step / 2, "left"), self._score(x + self.step / 2, "right")

    def _score(self, x: np.ndarray, side: str) -> np.ndarray:
        values, scores = self.values, self.scores
        right = np.clip(np.searchsorted(values, x, side), 1, len(values) - 1)  # type: ignore[call-overload]
        width = values[right] - values[right - 1]
        part = np.divide(
            x - values[right - 1], width, np.full(len(x), 1.0 * (side == "right")), where=width > 0
        )
        inside = scores[right - 1] + part * (scores[right] - scores[right - 1])
        nearest = np.clip(x, values[0], values[-1])
        # Outside the known range, the scores go on at their average slope.
        slope = np.ptp(scores) / (np.ptp(values) or np.inf)
        return np.where(
            x == nearest,
            inside,
            np.where(x < nearest, scores[0], scores[-1]) + slope * (x - nearest),
        )

    def value(self, z: np.ndarray, beyond: bool = False) -> np.ndarray:
        """Not yet rounded. Within the ends, unless scores may go on `beyond` them."""
        inside = np.clip(np.interp(z, self.scores, self.values), *self.ends)
        if not beyond:
            return inside
        excess = z - np.clip(z, self.scores[0], self.scores[-1])
        return inside + excess * np.ptp(self.values) / np.ptp(self.scores)

    def score_and_log_slope(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For densities. The slope is the mean over a cell."""
        half = max(self.step, 1e-6 * np.ptp(self.values)) / 2
        low, high = self._score(x - half, "left"), self._score(x + half, "right")
        return (low + high) / 2, np.log(np.maximum((high - low) / (2 * half), 1e-300))


def _on_grid(distance: np.ndarray, step: float) -> np.ndarray:
    return np.floor(distance / step + 1e-6) * step if step else distance


def ties(distinct: np.ndarray, counts: np.ndarray, step: float) -> np.ndarray:
    """The values that recur more than their neighbourhood explains."""
    places = np.arange(len(distinct))
    before, after = np.maximum(places - 3, 0), np.minimum(places + 3, len(distinct) - 1)
    totals = np.append(0, np.cumsum(counts))
    others = totals[after + 1] - totals[before] - counts
    expected = others * step / np.maximum(distinct[after] - distinct[before], max(step, 1e-300))
    unusual = np.abs(counts - expected) > 4 * np.sqrt(expected)
    tied = np.flatnonzero(unusual & (counts >= _LEAST_TIE + (expected > 1e-3)))
    return tied[np.argsort(-counts[tied], kind="stable")[:_MOST_TIES]]


def snapped(x: np.ndarray, decimals: int | None) -> np.ndarray:
    """Without what arithmetic leaves in the last digits, as in 0.1 + 0.2."""
    if decimals is None:
        return x
    rounded, largest = np.round(x, decimals), np.fmax.reduce(np.abs(x), initial=0)
    return np.where(np.abs(rounded - x) <= min(1e-6 / 10**decimals, 1e-11 * largest), rounded, x)


def grid_step(x: np.ndarray) -> tuple[int | None, float]:
    """The decimals to which `x` is rounded, and the spacing of the grid that it lies on."""
    for decimals in range(10):
        scaled = x * 10.0**decimals
        if np.abs(scaled).max() > 2**53:
            break
        if np.array_equal(np.round(x, decimals), snapped(x, decimals)):
            whole = np.round(scaled).astype("int64")
            return decimals, max(int(np.gcd.reduce(whole - whole.min())), 1) / 10**decimals
    return None, 0.0
