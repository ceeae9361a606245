"""Distances between samples and data, each beside what real data scores against itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from keras_gen import checks
from keras_gen.seeds import generator


class Distance(NamedTuple):
    """A distance, and what it would be for perfect samples.

    Attributes:
        value: Between real rows and samples.
        floor: Between two parts of the real rows, of the same size.

    Example:
        >>> real, other = np.random.default_rng(0).normal(size=(2, 400, 2))
        >>> value, floor = kg.wasserstein(real, other + 1)
        >>> value > 2 * floor
        True
    """

    value: float
    floor: float


def _beside_floor(
    measure: Callable[[np.ndarray, np.ndarray], float],
    real: Any,
    samples: Any,
    most: int,
    seed: int | None,
) -> Distance:
    real, samples = checks.finite_rows("real", real), checks.finite_rows("samples", samples)
    if real[0].size != samples[0].size:
        raise ValueError(f"real has shape {real.shape}, but samples has shape {samples.shape}.")
    n, rng = min(len(real) // 2, len(samples), most), generator(seed)
    if n < 6:
        raise ValueError("Comparing needs at least 12 real rows and 6 samples.")
    one, other = real[rng.choice(len(real), 2 * n, replace=False)].reshape(2, n, -1)
    drawn = samples[rng.choice(len(samples), n, replace=False)].reshape(n, -1)
    return Distance(measure(one, drawn), measure(one, other))


def wasserstein(real: Any, samples: Any, most: int = 1000, seed: int | None = 0) -> Distance:
    """The exact 2-Wasserstein distance between real points and samples.

    Args:
        real: Real points of shape `(n, ...)`. Half are compared, and the others give the floor.
        samples: Generated points of shape `(m, ...)`.
        most: How many points of each are used at most.
        seed: Fixes which.

    Returns:
        A named tuple `(value, floor)`.

    Example:
        >>> real, other = np.random.default_rng(0).normal(size=(2, 400, 2))
        >>> round(kg.wasserstein(real, other + [3, 0]).value)
        3
    """

    def measure(a: np.ndarray, b: np.ndarray) -> float:
        cost = cdist(a, b, "sqeuclidean")
        return float(np.sqrt(cost[linear_sum_assignment(cost)].mean()))

    return _beside_floor(measure, real, samples, most, seed)


def mmd(real: Any, samples: Any, most: int = 2000, seed: int | None = 0) -> Distance:
    """The unbiased squared maximum mean discrepancy, which is about 0 for equal distributions.

    The kernel is the mean of three Gaussians, 1, 1/4 and 1/16 of the median distance wide.

    Args:
        real: Real points of shape `(n, ...)`. Half are compared, and the others give the floor.
        samples: Generated points of shape `(m, ...)`.
        most: How many points of each are used at most.
        seed: Fixes which.

    Returns:
        A named tuple `(value, floor)`.

    Example:
        >>> real, other = np.random.default_rng(0).normal(size=(2, 400, 2))
        >>> kg.mmd(real, other).value < 0.01 < kg.mmd(real, other + 1).value
        True
    """

    def measure(a: np.ndarray, b: np.ndarray) -> float:
        within_a, within_b, across = (
            cdist(*pair, "sqeuclidean") for pair in ((a, a), (b, b), (a, b))
        )
        median, n = np.median(within_a[:300, :300]) or 1.0, len(a)

        def total(squares: np.ndarray) -> float:
            return (
                sum(
                    np.exp(np.maximum(squares * (-k / 2 / median), -50)).sum() for k in (1, 16, 256)
                )
                / 3
            )

        return float(
            (total(within_a) + total(within_b) - 2 * n) / (n * (n - 1)) - 2 * total(across) / n**2
        )

    return _beside_floor(measure, real, samples, most, seed)


def c2st(real: Any, samples: Any, most: int = 10_000, seed: int | None = 0) -> Distance:
    """How often a classifier tells samples from real rows: 0.5 is ideal, and 1 the worst.

    Args:
        real: Real points of shape `(n, ...)`. Half are compared, and the others give the floor.
        samples: Generated points of shape `(m, ...)`.
        most: How many points of each are used at most.
        seed: Fixes which.

    Returns:
        A named tuple `(value, floor)`.

    Example:
        >>> real, other = np.random.default_rng(0).normal(size=(2, 400, 2))
        >>> kg.c2st(real, other).value < 0.6 < kg.c2st(real, other + 2).value
        True
    """
    return _beside_floor(classifier_accuracy, real, samples, most, seed)


def classifier_accuracy(
    a: np.ndarray, b: np.ndarray, categorical: Any = None, people: Any = None
) -> float:
    """The 3-fold accuracy of gradient-boosted trees. The rows of one of `people` share a fold."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import GroupKFold, StratifiedKFold, cross_val_score

    rows, labels = np.concatenate([a, b]), np.arange(len(a) + len(b)) >= len(a)
    trees = HistGradientBoostingClassifier(
        categorical_features=categorical,
        min_samples_leaf=int(np.clip(len(a) // 15, 2, 20)),
        random_state=0,
    )
    folds = (StratifiedKFold if people is None else GroupKFold)(3, shuffle=True, random_state=0)
    with one_thread():
        scores = cross_val_score(trees, rows, labels, groups=people, cv=folds, error_score="raise")
    return float(scores.mean())


def one_thread() -> Any:
    """For boosted trees, once imported. Their threads wait for each other at every node, which
    gains little on so few rows, and takes many times as long when the cores are busy.
    """
    return threadpool_limits(1, "openmp")
