"""The effect of covariates on each row, learned from that row's own history."""

import numpy as np

from keras_gen.series.masked import continued, fading, mean, tail

KNOTS = (-1.0, 0.0, 1.0, 2.0)  # where an effect may bend, in standard deviations of its covariate
MOST_BENDING = 8  # covariates; more get straight lines alone
# The pair that makes the history most likely is taken.
_MEMORIES = np.array([0.0, 0.5, 0.8, 0.95, 1.0])  # of the errors
_PENALTIES = np.array([1e-3, 1e-2, 0.1, 1, 10, 100, 1e3, 1e9])
HALF_LIFE = 500  # steps, of the weight of a value: effects change
_LARGE_ERROR = 1.0  # mean errors; a larger one counts by its size, not by its square
_BEYOND = 0.5  # of a covariate's range: how far past it an effect goes on


class Splines:
    """Each covariate of each row, standardised by its past, as a line and a few bends.

    Attributes:
        past: `(rows, terms, time)`, or None if no covariate has a past.
        seen: `(rows, time)`, whether all covariates are known.
    """

    def __init__(self, covariates: np.ndarray) -> None:
        columns = covariates.swapaxes(1, 2)
        seen = np.isfinite(columns)
        self.past, self.seen = None, seen.all(axis=1)
        if not seen.any():
            return
        columns = np.where(seen, columns, 0)
        self._centre = mean(columns, seen)
        self._scale = np.sqrt(mean((columns - self._centre) ** 2, seen))
        self._scale[self._scale <= 1e-12 * np.abs(self._centre)] = np.inf
        z = (columns - self._centre) / self._scale * seen
        low, high = z.min(axis=2, keepdims=True), z.max(axis=2, keepdims=True)
        self._range = low - _BEYOND * (high - low), high + _BEYOND * (high - low)
        # Two values, as of a promotion or a category, cannot show a bend.
        self._bends = ((z > low) & (z < high) & seen).any(axis=2, keepdims=True)
        self._bends &= self._bends.sum(axis=1, keepdims=True) <= MOST_BENDING
        self.past = self.at(covariates)

    def at(self, covariates: np.ndarray) -> np.ndarray:
        z = np.nan_to_num((covariates.swapaxes(1, 2) - self._centre) / self._scale)
        z = np.clip(z, *self._range).astype("float32")
        bent = (z * self._bends)[:, self._bends.any(axis=(0, 2))]
        bends = [np.maximum(bent - knot if knot >= 0 else knot - bent, 0) for knot in KNOTS]
        return np.concatenate([z, *bends], axis=1)


class Effects:
    """Ridge regression on splines, with seasonal means and errors that recall `lag` ago.

    Attributes:
        past: `(rows, time)`, the effect in the history; 0 where the covariates are unknown.
    """

    def __init__(
        self, x: np.ndarray, known: np.ndarray, splines: Splines, season: int, lag: int
    ) -> None:
        self.past, self._splines, self._weights = np.zeros_like(x), splines, None
        if splines.past is not None:
            columns = np.concatenate([splines.past, x[:, None]], axis=1)
            self._weights = _robust_ridge(*_pairs(columns, known & splines.seen, season, lag))
            self.past = (self._weights @ splines.past)[:, 0]

    def at(self, covariates: np.ndarray) -> np.ndarray:
        """`(rows, steps)`, for `(rows, steps, covariates)`."""
        if self._weights is None:
            return np.zeros(covariates.shape[:2], "float32")
        return (self._weights @ self._splines.at(covariates))[:, 0]

    def changes(self, covariates: np.ndarray, steps: np.ndarray, season: int) -> np.ndarray:
        """`at`, against the last effect, the latest ones, and that of a season before."""
        if self._weights is None:
            return np.zeros((*steps.shape, 3), "float32")
        effect, latest = self.at(covariates), tail(self.past, max(season, 8))
        before = [
            latest[:, -1:],
            latest.mean(axis=1, keepdims=True),
            continued(latest[:, -season:], steps),
        ]
        return np.dstack([effect - then for then in before])


def _pairs(
    columns: np.ndarray, usable: np.ndarray, season: int, lag: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`(rows, columns, time)` less their seasonal means: now, `lag` ago, and if both are known."""
    length = -(-columns.shape[2] // season) * season
    weight = tail(usable, length)[:, None].astype("float32")
    columns = tail(columns, length) * weight
    columns = (columns - mean(columns, weight)) * weight
    by_season, counts = (a.reshape(*a.shape[:2], -1, season) for a in (columns, weight))
    counts = counts.sum(axis=2, keepdims=True)
    enough = counts >= 3  # cycles; the means of fewer would take most of the effect with them
    by_season = by_season - enough * by_season.sum(axis=2, keepdims=True) / np.maximum(counts, 1)
    columns = by_season.reshape(columns.shape)
    return columns[..., lag:], columns[..., :-lag], weight[..., lag:] * weight[..., :-lag]


def _robust_ridge(now: np.ndarray, before: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`(rows, 1, regressors)`; the last column is the target. One pass of Huber's reweighting."""
    n_rows, trust = known.sum(axis=(1, 2)), known * fading(now.shape[2], (HALF_LIFE,))[:, 0]
    weights, memory = _ridge(now, before, trust, n_rows)
    mix = np.dstack([-weights, np.ones_like(memory)])
    errors = np.abs(mix @ now - memory * (mix @ before))
    trust = trust / np.maximum(errors / (_LARGE_ERROR * mean(errors, known) + 1e-9), 1)
    return _ridge(now, before, trust, n_rows)[0]


def _ridge(
    now: np.ndarray, before: np.ndarray, trust: np.ndarray, n_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and the memory of the errors."""
    root = np.sqrt(trust, dtype="float64")
    now, before = now * root, before * root
    cross, memory = now @ before.mT, _MEMORIES[:, None, None, None]
    grams = now @ now.mT - memory * (cross + cross.mT) + memory**2 * (before @ before.mT)

    sizes, axes = np.linalg.eigh(grams[..., :-1, :-1])
    moments = (grams[..., -1:, :-1] @ axes)[..., 0, :]
    penalty = _PENALTIES[:, None, None, None]
    shrunk = moments / (np.maximum(sizes, 0) + penalty)
    error = np.maximum(grams[..., -1, -1] - np.vecdot(shrunk, moments), 1e-9)
    cost = n_rows * np.log(error) + np.log1p(np.maximum(sizes, 0) / penalty).sum(-1)
    cost[:-1] += 4  # an effect has to show clearly
    rows = np.arange(len(now))
    best = np.unravel_index(cost.reshape(-1, len(rows)).argmin(axis=0), cost.shape[:2])
    weights = shrunk[*best, rows][:, None] @ axes[best[1], rows].mT
    return weights.astype("float32"), _MEMORIES[best[1], None, None].astype("float32")
