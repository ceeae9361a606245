"""Sample paths of an autoregression, with the uncertainty of its coefficients."""

import numpy as np

from keras_gen.series.comovement import LAGS, SharedNoise
from keras_gen.series.linear import least_squares, volatility
from keras_gen.series.linear.least_squares import Design
from keras_gen.series.linear.statistics import Estimate, Posterior, growth
from keras_gen.series.panel import Panel

_MOST_DRAWS, _SERIES_AT_ONCE = 1000, 512
# Paths stay within so many ranges of their history, times the root of 1 + steps / its length.
# That is 5 standard deviations of a typical random walk, and lets a line run for 10 lengths.
REACH = 3.0
LEAST_REACH_SHARE = 0.5  # each path gets from this to all of it, so that they do not all meet
LEAST_SPAN = 4.0  # standard units: a short history shows less of a range than the model learned
USUAL_COVARIATE = 2.0  # standard deviations: one that goes further widens the reach in proportion
# Series share their drift, so they turn together when it proves wrong: by a share of its size,
# since even a steady one will not last, and by so many standard errors, since no lags are drawn.
TURN_OF_DRIFT, TURN_OF_NOISE = 0.6, 1.5
LEAST_FREEDOM = 3  # of shrunk noise: with fewer, paths would have no variance


def simulate(
    design: Design,
    estimate: Estimate,
    weights: np.ndarray,
    given: Panel,
    future: np.ndarray,
    n_paths: int,
    season: int,
    rng: np.random.Generator,
) -> np.ndarray:
    order, channels, (n_series, horizon, _) = design.order, design.n_channels, future.shape
    history, logged = design.prepared(given), design.logged(given)[:, None]
    centres, scales = (part[:, None] for part in design.units(history))
    static = np.repeat(history.static[:, None], horizon, axis=1)
    known = np.concatenate([future, static], axis=2)
    known = (known - centres[..., channels:]) / scales[..., channels:]
    constant = np.ones((n_series, horizon, int(design.intercept)))
    fixed = np.concatenate([constant, np.nan_to_num(known)], axis=2)
    timed = slice(channels, channels + future.shape[2])
    known_centre, known_scale = design.centre[timed], design.scale[timed]
    centres, scales = centres[..., :channels], scales[..., :channels]
    effects = design.effects(known)

    if estimate.posterior:  # drawing the lags would lose their unit roots
        drawn = np.tile(weights, (n_paths, 1, 1))
        noise_factors = _shrunk_noise(estimate, estimate.posterior, weights, n_paths, rng)
    else:
        drawn, noise_factors = _posterior_draws(design, estimate, weights, n_paths, rng)
    # One more step, far ahead, is the error of the drift.
    steps = [*range(horizon), *[horizon + LAGS[-1]] * bool(estimate.posterior)]
    shocks = _scores(given, season, n_paths, steps, rng) @ noise_factors[:, None]
    shocks, errors = shocks[:, :, :horizon], shocks[:, :, -1]
    sizes = np.ones((n_series, 1, channels))
    if design.follows_volatility:
        sizes = _recent_noise(design, estimate, weights, history, horizon)
    elif design.per_series:
        sizes = _own_noise(design, estimate, weights, history)[:, None]
    shocks *= sizes
    if estimate.posterior:  # the intercept is a drift, known only as well as a mean of the noise
        errors = errors * sizes[:, -1]
        turns = rng.standard_normal((n_paths, 1, channels)) @ noise_factors
        for part in (shocks, errors, turns):  # mirrored pairs steady the median
            part[1::2] = -part[:-1:2]
        noise = np.sqrt((noise_factors**2).sum(axis=1).mean(axis=0)) + 1e-300
        doubt = TURN_OF_NOISE * sizes[:, -1] / np.sqrt(max(estimate.n_rows, LEAST_FREEDOM))
        doubt = doubt + TURN_OF_DRIFT * np.abs(weights[0]) / noise
        drifts = weights[0] + errors / np.sqrt(given.lengths[:, None]) + turns * doubt
        shocks += _fading(drifts, given.lengths, horizon, rng)
        fixed[..., 0] = 0

    paths = np.empty((n_paths, n_series, order + horizon, channels))
    for i, series in enumerate(history.series):
        recent = (series.values[-4 * order :] - centres[i]) / scales[i]
        recent -= design.effects((series.covariates[-4 * order :] - known_centre) / known_scale)
        paths[:, i, :order] = _filled(recent, design, weights)[-order:]
    paths[:, :, order:] = fixed @ drawn[:, None, : design.n_fixed] + shocks - effects
    lags = drawn[:, design.n_fixed :].reshape(n_paths, order, channels, channels)
    oldest_first = lags[:, ::-1].reshape(n_paths, -1, channels)
    ranges = np.array([[f.reduce(s.values) for s in history.series] for f in (np.fmin, np.fmax)])
    low, high = (ranges - centres[:, 0]) / scales[:, 0]
    below, above = _reach(high - low, scales, logged, given.lengths, known)
    shares = rng.uniform(LEAST_REACH_SHARE, 1, (n_paths, 1, 1))
    for t in range(horizon):
        step = paths[:, :, t + order]
        step += paths[:, :, t : t + order].reshape(n_paths, n_series, -1) @ oldest_first
        step.clip(low - shares * below[:, t], high + shares * above[:, t], out=step)
    paths = (paths[:, :, order:] + effects).swapaxes(0, 1) * scales[:, None] + centres[:, None]
    return np.exp(paths, out=paths, where=logged[:, None])


def _scores(
    panel: Panel, season: int, n_paths: int, steps: list[int], rng: np.random.Generator
) -> np.ndarray:
    """Unit Gaussians `(paths, series, steps, channels)`, shared by series, not by channels."""
    n_series, channels = len(panel.series), panel.schema.n_channels
    if n_series == 1:
        return rng.standard_normal((n_paths, 1, len(steps), channels))
    scores = np.empty((n_paths, n_series, len(steps), channels))
    for channel in range(channels):
        noise = SharedNoise(panel, season, n_paths, rng, channels=slice(channel, channel + 1))
        for which in np.array_split(np.arange(n_series), n_series // _SERIES_AT_ONCE + 1):
            at = noise.scores(which, rng)
            scores[..., channel][:, which] = np.dstack([at(s) for s in steps]).swapaxes(0, 1)
    return scores


def _reach(
    spans: np.ndarray,
    scales: np.ndarray,
    logged: np.ndarray,
    lengths: np.ndarray,
    covariates: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """How far below and above its history a path may go, `(series, horizon, channels)`."""
    reach = REACH * np.sqrt(1 + np.arange(covariates.shape[1]) / lengths[:, None])
    unusual = np.fmax.reduce(np.abs(covariates) / USUAL_COVARIATE, axis=2, initial=1)
    reach = (reach * np.maximum.accumulate(unusual, axis=1))[..., None]
    spans = np.maximum(spans[:, None], LEAST_SPAN)
    in_logs = np.log1p(-reach * np.expm1(-spans * scales)) / scales  # as far in the user's units
    return reach * spans, np.where(logged, in_logs, reach * spans)


def _fading(
    drifts: np.ndarray, lengths: np.ndarray, horizon: int, rng: np.random.Generator
) -> np.ndarray:
    """`(paths, series, horizon, channels)`, from the drifts of the first step.

    Half of them have lost half their size after 1.7 lengths of the history that showed them.
    """
    ages = rng.random((len(drifts), 1, 1)) * np.arange(horizon) / lengths[:, None]
    return drifts[:, :, None] * np.exp(-(ages[..., None] ** 2))


def _shrunk_noise(
    estimate: Estimate,
    posterior: Posterior,
    weights: np.ndarray,
    n_paths: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """A factor F of the noise covariance FᵀF for each path. Only its size varies."""
    freedom = max(estimate.n_rows - posterior.n_parameters, 1)
    products = least_squares.residual_products(estimate.factor, weights)
    if estimate.n_rows < LEAST_FREEDOM:  # the scale is all that is known of the noise
        products = products + np.eye(len(products))
    # Akaike's final prediction error, since the weights are not drawn
    estimating = 1 + (posterior.n_parameters + 1) / max(estimate.n_rows, LEAST_FREEDOM)
    variances, axes = np.linalg.eigh(estimating * products / freedom)
    freedom = max(freedom, LEAST_FREEDOM)
    sizes = np.sqrt(freedom / rng.chisquare(freedom, (n_paths, 1, 1)))
    return sizes * (axes * np.sqrt(np.maximum(variances, 0)) @ axes.T)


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
    limit = max(float(growth(design, weights)), 1.0)
    lags = np.repeat(np.arange(1, design.order + 1), design.n_channels)
    damping = limit / np.maximum(growth(design, drawn), limit)
    drawn[:, design.n_fixed :] *= (damping[:, None] ** lags)[..., None]


def _own_noise(
    design: Design, estimate: Estimate, weights: np.ndarray, history: Panel
) -> np.ndarray:
    """Each series' noise relative to the pooled noise, `(series, channels)`."""
    pooled = np.diag(least_squares.residual_products(estimate.factor, weights)) / estimate.n_rows
    squares, counts = np.full(
        (2, len(history.series), design.n_channels), volatility.PRIOR_RESIDUALS, float
    )
    for index, values, predicted in design.predictions(history, weights):
        squares[index] += np.nansum((values - predicted) ** 2, axis=0) / np.maximum(pooled, 1e-300)
        counts[index] += np.isfinite(values - predicted).sum(axis=0)
    return np.sqrt(squares / counts)


def _recent_noise(
    design: Design, estimate: Estimate, weights: np.ndarray, history: Panel, horizon: int
) -> np.ndarray:
    """Like `_own_noise`, for each step ahead: `(series, horizon, channels)`."""
    products = least_squares.residual_products(estimate.factor, weights)
    pooled = np.sqrt(np.diag(products) / max(estimate.n_rows, 1))
    residuals = [np.zeros((0, design.n_channels))] * len(history.series)
    for index, values, predicted in design.predictions(history, weights):
        residuals[index] = np.vstack([residuals[index], values - predicted])[-volatility.LATEST :]
    sizes = [
        [volatility.noise_sizes(*pair, horizon) for pair in zip(r.T, pooled)] for r in residuals
    ]
    return np.swapaxes(sizes, 1, 2)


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
