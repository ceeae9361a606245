"""Two ways to lower the noise of a flow's training signal without moving its optimum."""

import numpy as np

from keras_gen.flow.paths import Path, combine
from keras_gen.flow.recipe import warp

AVERAGED_ROWS = 256


def stratified_times(rng: np.random.Generator, n: int, batch_size: int, late: bool) -> np.ndarray:
    """`(n, 1)` times: in each batch, one from each of `batch_size` equally likely slices."""
    fractions = (np.arange(n) % batch_size + rng.random(n)) / batch_size
    return warp(fractions, late).astype("float32")[:, None]


def averaged_velocity(path: Path, x_0: np.ndarray, x_1: np.ndarray, t: np.ndarray) -> np.ndarray:
    """The velocity averaged over all nearby rows of the batch that could have led to x_t.

    For independent pairs from a Gaussian base (Xu, Tong and Jaakkola 2023).
    """
    alpha, sigma, _ = path.coefficients(t, np)
    x_t, usable = alpha * x_1 + sigma * x_0, sigma > 0.01  # below, float32 is too coarse
    sigma = np.maximum(sigma, 0.01)
    squares = [np.sum(x * x, axis=1, keepdims=True) for x in (x_t, x_1)]
    # log N(x_t; α x_1, σ²) for every pair of rows is the product of these two.
    left = np.hstack([alpha * x_t, -squares[0] / 2, -alpha * alpha / 2]) / (sigma * sigma)
    right = np.hstack([x_1, np.ones_like(t), squares[1]])
    sums = np.empty_like(right)
    for start in range(0, len(t), AVERAGED_ROWS):
        group = slice(start, start + AVERAGED_ROWS)
        weights = left[group] @ right[group].T
        np.matmul(np.exp(np.clip(weights, -60, 0, weights), weights), right[group], sums[group])
    mean = sums[:, :-2] / sums[:, -2:-1]
    ends = np.where(usable, mean, x_1), np.where(usable, (x_t - alpha * mean) / sigma, x_0)
    return combine(path.rates(t, np), *ends, None)
