"""Whether a condition is unlike all that a flow was trained on. It stores none of those."""

from dataclasses import dataclass, replace

import numpy as np

N_FEATURES, ROWS_PER_FEATURE = 96, 20  # random ones, which tell a curved set from its ellipse
MOST_COLUMNS = 128  # more are projected down
# How much further out than the furthest known one: in distance, and in each column's range.
DISTANCE_MARGIN, RANGE_MARGIN = 1.5, 0.1


class NovelConditionWarning(UserWarning):
    pass


@dataclass(frozen=True)
class Novelty:
    """A range for each column, and a Mahalanobis distance between random features."""

    ends: np.ndarray
    projection: np.ndarray  # its last row is the bias
    centre: np.ndarray
    whitening: np.ndarray
    limit: float = np.inf

    @classmethod
    def learn(cls, z: np.ndarray, ends: np.ndarray) -> "Novelty":
        """From a sample of standardised rows, and the extremes of all."""
        rng, (n, size) = np.random.default_rng(0), z.shape
        straight = np.eye(size) if size <= MOST_COLUMNS else rng.normal(size=(size, MOST_COLUMNS))
        straight = straight[:, : max(n // 4, 1)]
        bent = rng.normal(size=(size, min(N_FEATURES, n // ROWS_PER_FEATURE))) / np.sqrt(size)
        # A plane through a known row bends the features where the data is; one far off does not.
        bias = -np.sum(z[: bent.shape[1]] * bent.T, axis=1).round(1)
        far = np.full(straight.shape[1], 1e6)
        projection = np.vstack([np.hstack([straight, bent]), np.concatenate([far, bias])])
        features = _features(z, projection)
        fitted = features[: max(3 * n // 4, 1)]  # the others show how far a new row may lie
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(fitted.T, bias=True)))
        margin = (RANGE_MARGIN + 10 / n) * (ends[1] - ends[0])
        ends = ends + [-margin, margin]
        self = cls(ends, projection, fitted.mean(axis=0), axes / np.sqrt(np.abs(variances) + 1e-6))
        return replace(self, limit=float((DISTANCE_MARGIN + 30 / n) * self._distances(z).max()))

    def _distances(self, z: np.ndarray) -> np.ndarray:
        return np.linalg.norm(
            (_features(z, self.projection) - self.centre) @ self.whitening, axis=1
        )

    def flags(self, z: np.ndarray) -> np.ndarray:
        outside = ((z < self.ends[0]) | (z > self.ends[1])).any(axis=1)
        return outside | (self._distances(z) > self.limit)


def _features(z: np.ndarray, projection: np.ndarray) -> np.ndarray:
    return np.abs(z @ projection[:-1] + projection[-1])
