"""Bayesian regression that shrinks an autoregression toward simple forecasts.

As in the Minnesota prior, the lags are a simple forecast (the mean, naive, seasonal naive, or an
exponential smoothing of these) plus a regression on past differences, whose coefficients are
smaller the further back they reach. The estimate averages over the simple forecasts and the
widths of the prior, each by its marginal likelihood. All of it needs only the design's factor R.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from keras_gen.series.linear.least_squares import Design
from keras_gen.series.linear.statistics import MOST_GROWTH, Posterior, growth, regressor_map

LEVEL_LAGS = 12  # over which a level is smoothed
SMOOTHINGS = (1.0, 0.6, 0.3, 0.1)  # the weight of the latest value, or season; 1 is naive
PERSISTENCES = (0.0, 0.5, 0.8, 0.95)  # of a departure from the mean or from the seasonal pattern
TIGHTNESSES = (0.03, 0.1, 0.3, 1.0, 3.0)  # the prior width of the first lag's coefficient
CROSS_SHARES = (0.05, 1.0)  # of that width, for other channels: unrelated, or like its own
FARTHEST, FARTHEST_CROSS = 100, 4  # lags, own and others': further ones would only cost time
DRIFTS = (0.01, 0.2, 1.0)  # prior widths of the intercept, in units of the noise
COVARIATE_WIDTH = 10.0  # likewise of a standardised covariate's effect: next to no shrinkage
MEAN_COST = 5.0  # nats a series for returning to its mean, which was fitted to the same values
RETREAT = 0.1  # of the way to the simple forecast, until the weights no longer explode


@dataclass
class _Candidate:
    log_evidence: float
    simple: np.ndarray  # the simple forecast that it is shrunk toward
    weights: np.ndarray
    variances: np.ndarray  # of the weights in the user's units
    n_parameters: float


def solution(
    design: Design, season: int, factor: np.ndarray, n_rows: int, n_series: int
) -> tuple[np.ndarray, Posterior]:
    """Posterior mean weights that are never explosive, and their uncertainty."""
    for differences in ({0, 1, season}, {1, season}):  # what explodes has no mean to return to
        weights, simple, posterior = _average(design, season, differences, factor, n_rows, n_series)
        if growth(design, weights) <= MOST_GROWTH:
            break
    lags = slice(design.n_fixed, design.n_regressors)
    while growth(design, weights) > MOST_GROWTH:
        change = RETREAT * (simple[lags] - weights[lags])
        weights[lags] += change
        weights[0] -= factor[0, lags] @ change / factor[0, 0]  # the mean stays
    return weights, posterior


def _average(
    design: Design,
    season: int,
    differences: set[int],
    factor: np.ndarray,
    n_rows: int,
    n_series: int,
) -> tuple[np.ndarray, np.ndarray, Posterior]:
    """The mean weights over all priors, the likeliest simple forecast, and the uncertainty."""
    columns = []
    for channel in range(design.n_channels):
        mapping = regressor_map(design) * design.scale[channel]
        found = [
            candidate
            for difference in sorted(differences)
            for candidate in _candidates(
                design, season, difference, factor, max(n_rows, 1), n_series, channel
            )
        ]
        evidence = np.array([one.log_evidence for one in found])
        shares = np.exp(evidence - np.logaddexp.reduce(evidence))
        weights = np.array([one.weights for one in found])
        mean = shares @ weights
        variances = shares @ [one.variances for one in found]
        variances += shares @ ((weights - mean) @ mapping.T) ** 2
        n_parameters = shares @ [one.n_parameters for one in found]
        columns.append((mean, found[evidence.argmax()].simple, variances, n_parameters))
    weights, simple, variances, n_parameters = (np.array(part).T for part in zip(*columns))
    return weights, simple, Posterior(np.sqrt(variances), float(n_parameters.max()))


def _candidates(
    design: Design,
    season: int,
    difference: int,
    factor: np.ndarray,
    n_rows: int,
    n_series: int,
    channel: int,
) -> Iterator[_Candidate]:
    """The posterior of one channel's equation, under each prior with this difference."""
    k, n_fixed, channels = design.n_regressors, design.n_fixed, design.n_channels
    x, y = factor[:, :k], factor[:, k + channel]
    mapping = regressor_map(design) * design.scale[channel]
    polynomials = _simple_forecasts(design.order, season, difference)
    simple = np.zeros((len(polynomials), k))
    simple[:, n_fixed + channel :: channels] = polynomials
    targets = y[:, None] - x @ simple.T
    basis, decay, sources = _differences(design, season, difference, channel)
    z, own = x @ basis, sources == channel
    gram, products, mapped = z.T @ z, z.T @ targets, mapping @ basis
    sizes = np.full(channels, 1e-9)  # of each channel's differences
    np.maximum.at(sizes, sources, np.sqrt(np.diag(gram)[n_fixed:] / n_rows))
    log_prior = -np.log(len(simple)) - MEAN_COST * n_series * (difference == 0)
    crosses = CROSS_SHARES if channels > 1 else [1.0]
    for tightness, cross, drift in itertools.product(TIGHTNESSES, crosses, DRIFTS):
        lag_widths = tightness * decay * np.where(own, 1, cross) / sizes[sources]
        widths = np.concatenate([np.full(n_fixed, COVARIATE_WIDTH), lag_widths])
        widths[: int(design.intercept)] = drift
        precision = np.eye(len(widths)) + gram * np.outer(widths, widths)
        lower = np.linalg.cholesky(precision)
        inverse = np.linalg.inv(lower)
        root = inverse * widths  # of the posterior covariance
        theta = root.T @ (root @ products)
        squares = ((targets - z @ theta) ** 2).sum(axis=0)
        squares += ((theta / widths[:, None]) ** 2).sum(axis=0) + 1e-24
        evidence = log_prior - np.log(np.diag(lower)).sum() - n_rows / 2 * np.log(squares)
        spread = ((root @ mapped.T) ** 2).sum(axis=0)
        n_parameters = len(widths) - (inverse**2).sum()
        for i, weights in enumerate(simple + (basis @ theta).T):
            variances = spread * squares[i] / n_rows
            yield _Candidate(evidence[i], simple[i], weights, variances, n_parameters)


def _simple_forecasts(order: int, season: int, difference: int) -> np.ndarray:
    """`(forecasts, order)` coefficients, each with the unit roots of that difference."""

    def smoothing(weight: float, n_lags: int, step: int = 1, persistence: float = 1) -> np.ndarray:
        polynomial = np.zeros(n_lags * step + 1)
        shares = (1 - weight) ** np.arange(n_lags)
        polynomial[0], polynomial[step::step] = 1, -persistence * shares / max(shares.sum(), 1)
        return polynomial

    n_seasons = max((order - 1) // season, 1) if difference > 1 else 0
    n_lags = min(order - n_seasons * season, LEVEL_LAGS)
    persistences = [1.0] if difference == 1 else PERSISTENCES
    polynomials = [smoothing(w, n_lags, 1, p) for p in persistences for w in SMOOTHINGS]
    if n_seasons:
        patterns = [smoothing(weight, n_seasons, season) for weight in SMOOTHINGS]
        polynomials = [np.convolve(a, b) for a in polynomials for b in patterns]
    return -np.pad(polynomials, [(0, 0), (0, order + 1 - len(polynomials[0]))])[:, 1:]


def _differences(
    design: Design, season: int, difference: int, channel: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The map from effects of past differences to weights; their prior's decay; their channels."""
    channels, n_fixed = design.n_channels, design.n_fixed
    lags, sources = np.divmod(
        np.arange(channels, (design.order - difference + 1) * channels), channels
    )
    # The same time a season ago is as near as the last step.
    seasons = np.rint(lags / season)
    distance = np.minimum(lags, np.maximum(seasons, 1) * (1 + np.abs(lags - seasons * season)))
    kept = np.flatnonzero(distance <= np.where(sources == channel, FARTHEST, FARTHEST_CROSS))
    basis = np.pad(np.eye(design.n_regressors, n_fixed), [(0, 0), (0, len(kept))])
    columns = n_fixed + np.arange(len(kept))
    basis[n_fixed + kept, columns] = 1
    if difference:
        basis[n_fixed + kept + difference * channels, columns] = -1
    return basis, 1 / distance[kept], sources[kept]
