"""Sample paths of an autoregression, with the uncertainty of its coefficients."""

import numpy as np

from keras_gen.series.linear import least_squares
from keras_gen.series.linear.least_squares import Design
from keras_gen.series.linear.statistics import Estimate, companion_eigenvalues
from keras_gen.series.panel import Panel

_MOST_DRAWS = 1000
_PRIOR_RESIDUALS = 5


def simulate(
    design: Design,
    estimate: Estimate,
    weights: np.ndarray,
    history: Panel,
    future: np.ndarray,
    n_paths: int,
    rng: np.random.Generator,
) -> np.ndarray:
    order, channels, (n_series, horizon, _) = design.order, design.n_channels, future.shape
    centres, scales = (part[:, None] for part in design.units(history))
    static = np.repeat(history.static[:, None], horizon, axis=1)
    known = (np.concatenate([future, static], axis=2) - centres[..., channels:]) / scales[
        ..., channels:
    ]
    constant = np.ones((n_series, horizon, int(design.intercept)))
    fixed = np.concatenate([constant, np.nan_to_num(known)], axis=2)
    centres, scales = centres[..., :channels], scales[..., :channels]

    drawn, noise_factors = _posterior_draws(design, estimate, weights, n_paths, rng)
    shocks = rng.standard_normal((n_paths, horizon * n_series, channels)) @ noise_factors
    shocks = shocks.reshape(n_paths, horizon, n_series, channels).transpose(0, 2, 1, 3)
    if design.per_series:
        shocks *= _own_noise(design, estimate, weights, history)[:, None]
    paths = np.empty((n_paths, n_series, order + horizon, channels))
    for i, series in enumerate(history.series):
        recent = (series.values[-4 * order :] - centres[i]) / scales[i]
        paths[:, i, :order] = _filled(recent, design, weights)[-order:]
    paths[:, :, order:] = fixed @ drawn[:, None, : design.n_fixed] + shocks
    lags = drawn[:, design.n_fixed :].reshape(n_paths, order, channels, channels)
    oldest_first = lags[:, ::-1].reshape(n_paths, -1, channels)
    with np.errstate(over="ignore", invalid="ignore"):
        for t in range(horizon):
            past = paths[:, :, t : t + order].reshape(n_paths, n_series, -1)
            paths[:, :, t + order] += past @ oldest_first
        return paths[:, :, order:].swapaxes(0, 1) * scales[:, None] + centres[:, None]


def _posterior_draws(
    design: Design, estimate: Estimate, weights: np.ndarray, n_paths: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Weights, and a factor F of the noise covariance FᵀF, for each path, under a flat prior."""
    k, channels = weights.shape
    n = min(n_paths, _MOST_DRAWS, max(2**31 // k**3, 4))  # the roots of each draw cost k³
    variances, axes = np.linalg.eigh(least_squares.residual_products(estimate.factor, weights))
    # Bartlett's decomposition gives the inverse Wishart draws.
    freedom = max(estimate.n_rows - k, channels) - np.arange(channels)
    bartlett = np.tril(rng.standard_normal((n, channels, channels)), -1)
    bartlett += np.sqrt(rng.chisquare(freedom, (n, channels)))[..., None] * np.eye(channels)
    factors = np.linalg.inv(bartlett) @ (axes * np.sqrt(np.maximum(variances, 0)) @ axes.T)
    spread = least_squares.inverse_factor(estimate.factor, k)
    drawn = weights + spread @ rng.standard_normal((n, k, channels)) @ factors
    _damp_explosive(design, weights, drawn)
    return drawn[np.arange(n_paths) % n], factors[np.arange(n_paths) % n]


def _damp_explosive(design: Design, weights: np.ndarray, drawn: np.ndarray) -> None:
    """A draw that grows faster than both the estimate and a random walk would swamp the mean."""

    def growth(candidates: np.ndarray) -> np.ndarray:
        return np.abs(companion_eigenvalues(design.lag_matrices(candidates))).max(axis=-1)

    limit = max(float(growth(weights)), 1.0)
    lags = np.repeat(np.arange(1, design.order + 1), design.n_channels)
    damping = limit / np.maximum(growth(drawn), limit)
    drawn[:, design.n_fixed :] *= (damping[:, None] ** lags)[..., None]


def _own_noise(
    design: Design, estimate: Estimate, weights: np.ndarray, history: Panel
) -> np.ndarray:
    """Each series' noise relative to the pooled noise, `(series, channels)`."""
    pooled = np.diag(least_squares.residual_products(estimate.factor, weights)) / estimate.n_rows
    squares, counts = np.full((2, len(history.series), design.n_channels), _PRIOR_RESIDUALS, float)
    for index, values, predicted in design.predictions(history, weights):
        squares[index] += np.nansum((values - predicted) ** 2, axis=0) / np.maximum(pooled, 1e-300)
        counts[index] += np.isfinite(values - predicted).sum(axis=0)
    return np.sqrt(squares / counts)


def _filled(z: np.ndarray, design: Design, weights: np.ndarray) -> np.ndarray:
    """Gaps replaced by their one-step predictions, or where there is none by the last value."""
    lag_matrices = design.lag_matrices(weights)
    for t in np.flatnonzero(np.isnan(z).any(axis=1)):
        if t >= design.order:
            expected = np.einsum("lij,lj->i", lag_matrices, z[t - design.order : t][::-1])
            expected += weights[0] * design.intercept
        else:
            expected = z[t - 1] if t else z[np.isfinite(z).argmax(axis=0), np.arange(z.shape[1])]
        z[t] = np.where(np.isnan(z[t]), np.nan_to_num(expected), z[t])
    return z
