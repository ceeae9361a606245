"""A numeric column's distribution, as a map to and from standard normal scores."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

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
    def learn(cls, x: np.ndarray, step: float) -> "Marginal":
        distinct, counts = np.unique(x, return_counts=True)
        n, ends = len(x), np.cumsum(counts)
        shares = (np.stack([ends - counts, ends], axis=1) + 0.5) / (n + 1)
        # A few knots keep the map smooth; between them, samples take values never seen.
        grid = ndtr(
            np.linspace(ndtri(shares[0, 0]), ndtri(shares[-1, 1]), int(4 + 2 * n ** (1 / 3)))
        )
        knots = np.minimum(np.searchsorted(shares[:, 1], grid), len(distinct) - 1)
        kept = np.union1d(knots, _ties(distinct, counts, step))
        values = distinct[kept, None] + [-step / 2, step / 2]
        scores = ndtri(shares[kept])
        alone = (counts[kept] == 1) & (kept > 0) & (kept < len(distinct) - 1)
        values[alone], scores[alone] = (
            distinct[kept[alone], None],
            ndtri(shares[kept[alone]].mean(1))[:, None],
        )
        top = np.sort(counts)[::-1]
        spiked = len(top) == 1 or bool(top[0] > max(0.02 * n, 4 * top[min(2, len(top) - 1)], 9))
        return cls(np.maximum.accumulate(values.ravel()), scores.ravel(), step, spiked)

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

    def value(self, z: np.ndarray) -> np.ndarray:
        """Within the range seen, but not yet rounded."""
        low, high = self.values[0] + self.step / 2, self.values[-1] - self.step / 2
        return np.clip(np.interp(z, self.scores, self.values), low, high)

    def score_and_log_slope(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For densities. The slope is the mean over a cell."""
        half = max(self.step, 1e-6 * np.ptp(self.values)) / 2
        low, high = self._score(x - half, "left"), self._score(x + half, "right")
        return (low + high) / 2, np.log(np.maximum((high - low) / (2 * half), 1e-300))


def _ties(distinct: np.ndarray, counts: np.ndarray, step: float) -> np.ndarray:
    """The values that recur more than their neighbourhood explains."""
    places = np.arange(len(distinct))
    before, after = np.maximum(places - 3, 0), np.minimum(places + 3, len(distinct) - 1)
    totals = np.append(0, np.cumsum(counts))
    others = totals[after + 1] - totals[before] - counts
    expected = others * step / np.maximum(distinct[after] - distinct[before], max(step, 1e-300))
    unusual = np.abs(counts - expected) > 4 * np.sqrt(expected)
    tied = np.flatnonzero(unusual & (counts >= _LEAST_TIE + (expected > 1e-3)))
    return tied[np.argsort(-counts[tied], kind="stable")[:_MOST_TIES]]


def grid_step(x: np.ndarray) -> tuple[int | None, float]:
    """The decimals to which `x` is rounded, and the spacing of the grid that it lies on."""
    for decimals in range(10):
        scaled = x * 10.0**decimals
        if np.abs(scaled).max() > 2**53:
            break
        if np.array_equal(np.round(x, decimals), x):
            whole = np.round(scaled).astype("int64")
            return decimals, max(int(np.gcd.reduce(whole - whole.min())), 1) / 10**decimals
    return None, 0.0
