"""The effect of covariates on each row, learned from that row's own history."""

import numpy as np

from keras_gen.series.wavenet.masked import continued, mean, tail

KNOTS = (-1.0, 0.0, 1.0, 2.0)  # where an effect may bend, in standard deviations of its covariate
MOST_BENDING = 8  # covariates; more get straight lines alone
# The pair that makes the history most likely is taken.
_MEMORIES = np.array([0.0, 0.5, 0.8, 0.95, 1.0])  # of the errors
_PENALTIES = np.array([1e-3, 1e-2, 0.1, 1, 10, 100, 1e3, 1e9])
_BEYOND = 0.5  # of a covariate's range: how far past it an effect goes on


class Effects:
    """Ridge regression on linear splines, with seasonal means and errors that recall `lag` ago.

    Attributes:
        past: `(rows, time)`, the effect in the history; 0 where the covariates are unknown.
    """

    def __init__(
        self, x: np.ndarray, known: np.ndarray, covariates: np.ndarray, season: int, lag: int
    ) -> None:
        self.past, self._weights = np.zeros_like(x), None
        columns = covariates.swapaxes(1, 2)
        seen = np.isfinite(columns)
        if not seen.any():
            return
        columns = np.where(seen, columns, 0)
        self._centre = mean(columns, seen)
        self._scale = np.sqrt(mean((columns - self._centre) ** 2, seen))
        self._scale[self._scale <= 1e-12 * np.abs(self._centre)] = np.inf
        z = (columns - self._centre) / self._scale * seen
        low, high = z.min(axis=2, keepdims=True), z.max(axis=2, keepdims=True)
        self._range = low - _BEYOND * (high - low), high + _BEYOND * (high - low)
        basis = self._basis(covariates)
        usable = known & seen.all(axis=1)
        self._weights = _ridge(np.concatenate([basis, x[:, None]], axis=1), usable, season, lag)
        self.past = (self._weights @ basis)[:, 0]

    def _basis(self, covariates: np.ndarray) -> np.ndarray:
        z = np.nan_to_num((covariates.swapaxes(1, 2) - self._centre) / self._scale)
        z = np.clip(z, *self._range).astype("float32")
        knots = KNOTS if z.shape[1] <= MOST_BENDING else ()
        bends = [np.maximum(z - knot if knot >= 0 else knot - z, 0) for knot in knots]
        return np.concatenate([z, *bends], axis=1)

    def at(self, covariates: np.ndarray) -> np.ndarray:
        """`(rows, steps)`, for `(rows, steps, covariates)`."""
        if self._weights is None:
            return np.zeros(covariates.shape[:2], "float32")
        return (self._weights @ self._basis(covariates))[:, 0]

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


def _ridge(columns: np.ndarray, usable: np.ndarray, season: int, lag: int) -> np.ndarray:
    """`(rows, 1, regressors)`, from `(rows, regressors + 1, time)` that ends in the target."""
    length = -(-columns.shape[2] // season) * season
    weight = tail(usable, length)[:, None].astype("float32")
    columns = tail(columns, length) * weight
    columns = (columns - mean(columns, weight)) * weight
    by_season, counts = (a.reshape(*a.shape[:2], -1, season) for a in (columns, weight))
    counts = counts.sum(axis=2, keepdims=True)
    enough = counts >= 3  # cycles; the means of fewer would take most of the effect with them
    by_season = by_season - enough * by_season.sum(axis=2, keepdims=True) / np.maximum(counts, 1)
    columns, pairs = by_season.reshape(columns.shape), weight[..., lag:] * weight[..., :-lag]
    now, before = (
        (columns[..., lag:] * pairs).astype(float),
        (columns[..., :-lag] * pairs).astype(float),
    )
    cross, memory = now @ before.mT, _MEMORIES[:, None, None, None]
    grams = now @ now.mT - memory * (cross + cross.mT) + memory**2 * (before @ before.mT)

    sizes, axes = np.linalg.eigh(grams[..., :-1, :-1])
    moments = (grams[..., -1:, :-1] @ axes)[..., 0, :]
    penalty = _PENALTIES[:, None, None, None]
    shrunk = moments / (np.maximum(sizes, 0) + penalty)
    error = np.maximum(grams[..., -1, -1] - np.vecdot(shrunk, moments), 1e-9)
    cost = pairs.sum(axis=(1, 2)) * np.log(error) + np.log1p(np.maximum(sizes, 0) / penalty).sum(-1)
    cost[:-1] += 4  # an effect has to show clearly
    rows = np.arange(len(columns))
    best = np.unravel_index(cost.reshape(-1, len(rows)).argmin(axis=0), cost.shape[:2])
    return (shrunk[*best, rows][:, None] @ axes[best[1], rows].mT).astype("float32")
