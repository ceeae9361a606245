"""Standard errors, roots, information criteria and a residual test for an autoregression."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io.large import joined
from keras_gen.series.encoding import encoded_names
from keras_gen.series.linear import least_squares
from keras_gen.series.linear.least_squares import Design
from keras_gen.series.panel import Panel
from keras_gen.series.roles import listed

MOST_GROWTH = 1.0001  # a step, of shrunk weights: a unit root, give or take rounding and averaging


@dataclass(frozen=True)
class Posterior:
    """The uncertainty of shrunk weights."""

    errors: np.ndarray  # standard deviations, in the user's units
    n_parameters: float  # the effective number, per channel


@dataclass(frozen=True)
class Estimate:
    """Float64 results of the last `fit` or `solve`, in the design's standard units."""

    weights: np.ndarray
    factor: np.ndarray
    n_rows: int
    autocorrelations: np.ndarray  # of the residuals, (lags, channels)
    channel_names: list[str]
    covariate_names: list[str]
    posterior: Posterior | None = None


@dataclass
class Statistics:
    """The report on an autoregression. It follows statsmodels' `AutoReg`, or for channels `VAR`.

    Attributes:
        table: The `coefficient`, `std_error`, `z` and `p_value` of each term.
        noise_covariance: `(channels, channels)`.
        roots: Those of the lag polynomial, smallest first.
        stationary: Whether all of them lie outside the unit circle.
        aic: Akaike's criterion.
        bic: The Bayesian one.
        ljung_box: A row for each channel. A small `p_value` means that structure is left.
        order: The number of lags.
        n_observations: The number of values that were predicted.
        shrunk: Whether the model is. The table then holds posterior means and deviations.
        logs: Whether the regression is on logs, in any channel of a single series.

    Example:
        >>> report = kg.CausalConvAR(order=2).solve(kg.datasets.sunspots()).statistics()
        >>> list(report.table.index), report.stationary
        (['intercept', 'lag 1', 'lag 2'], True)
    """

    table: pd.DataFrame
    noise_covariance: np.ndarray
    roots: np.ndarray
    stationary: bool
    aic: float
    bic: float
    ljung_box: pd.DataFrame
    order: int
    n_observations: int
    shrunk: bool = False
    logs: bool = False

    def __repr__(self) -> str:
        noise = np.sqrt(np.diag(self.noise_covariance))
        tests = ", ".join(f"{p:.3g}" for p in self.ljung_box["p_value"])
        return "\n".join(
            [
                f"Autoregression of order {self.order} on {self.n_observations:,} observations"
                + ", in logs" * self.logs
                + ", shrunk toward simple forecasts" * self.shrunk,
                self.table.to_string(float_format="{:.6g}".format),
                f"Noise standard deviation: {', '.join(f'{value:.6g}' for value in noise)}",
                f"{'Stationary' if self.stationary else 'Not stationary'}: the smallest root has "
                f"modulus {abs(self.roots[0]):.6g}",
                f"AIC {self.aic:.6g}, BIC {self.bic:.6g}",
                f"Ljung-Box on residuals, {self.ljung_box['lags'].iloc[0]} lags: p = {tests}",
            ]
        )


def estimate(
    design: Design,
    panel: Panel,
    factor: np.ndarray,
    n_rows: int,
    weights: np.ndarray,
    posterior: Posterior | None,
) -> Estimate:
    schema = panel.schema

    def names(key: str, size: int) -> list[str]:
        given = encoded_names(listed(schema.columns.get(key)), schema.categories)
        return given or [f"{key.removesuffix('s')} {i}" for i in range(size)]

    holidays = panel.spacing.effect_names if panel.spacing else []
    covariates = names("covariates", schema.n_given) + holidays + names("static", schema.n_static)
    channels = [str(name) for name in panel.channels or [panel.series[0].name]]
    channels += names("past_covariates", schema.n_past)
    correlations = residual_autocorrelations(design, panel, weights)
    return Estimate(weights, factor, n_rows, correlations, channels, covariates, posterior)


def residual_autocorrelations(design: Design, panel: Panel, weights: np.ndarray) -> np.ndarray:
    """`(lags, channels)`, within each series, about the mean of all residuals."""
    n_lags = max(min(design.order + 10, panel.lengths.max() - design.order - 1), 1)

    def apart() -> Iterator[np.ndarray]:
        previous = -1
        for index, values, predicted in design.predictions(panel, weights):
            if index != previous:
                yield np.full((n_lags, design.n_channels), np.nan)
            previous = index
            yield values - predicted

    residuals = joined(apart())
    chunks = list(checks.row_chunks(residuals))
    count = sum(np.isfinite(chunk).sum(axis=0) for _, chunk in chunks)
    mean = sum(np.nansum(chunk, axis=0) for _, chunk in chunks) / count
    sums = np.zeros((n_lags + 1, design.n_channels))
    for start, chunk in chunks:
        reaching = np.ascontiguousarray((residuals[start : start + len(chunk) + n_lags] - mean).T)
        reaching[np.isnan(reaching)] = 0
        for lag in range(n_lags + 1):
            later = reaching[:, lag : lag + len(chunk)]
            sums[lag] += [a @ b[: len(a)] for a, b in zip(later, reaching)]
    return sums[1:] / np.maximum(sums[0], 1e-300)


def companion_eigenvalues(lag_matrices: np.ndarray) -> np.ndarray:
    *batch, order, channels, _ = lag_matrices.shape
    companion = np.tile(np.eye(order * channels, k=-channels), (*batch, 1, 1))
    companion[..., :channels, :] = lag_matrices.swapaxes(-3, -2).reshape(*batch, channels, -1)
    return np.linalg.eigvals(companion)


def growth(design: Design, weights: np.ndarray) -> np.ndarray:
    """By how much a step the fastest mode grows."""
    return np.abs(companion_eigenvalues(design.lag_matrices(weights))).max(axis=-1)


def regressor_map(design: Design) -> np.ndarray:
    """N, such that the standard regressors are the user's times N."""
    channels = design.n_channels
    centre, scale = (
        np.concatenate([part[channels:], np.tile(part[:channels], design.order)])
        for part in (design.centre, design.scale)
    )
    mapping = np.diag(np.concatenate([np.ones(int(design.intercept)), 1 / scale]))
    if design.intercept:
        mapping[0, 1:] = -centre / scale
    return mapping


def in_user_units(design: Design, weights: np.ndarray) -> np.ndarray:
    converted = regressor_map(design) @ weights * design.scale[: design.n_channels]
    converted[0] += design.centre[: design.n_channels] * design.intercept
    if design.passing is not None:  # the lags leave out the effects about the covariates' centre
        channels = design.n_channels
        timed = slice(channels, channels + len(design.passing))
        usual = design.effects(design.centre[timed] / design.scale[timed])
        converted[0] += design.lag_matrices(weights).sum(axis=0) @ usual * design.scale[:channels]
    return converted


def checked_inverse(design: Design, estimate: Estimate) -> np.ndarray:
    """R⁻¹ of the regressors, for standard errors."""
    k = design.n_regressors
    inverse = least_squares.inverse_factor(estimate.factor, k)
    if not estimate.posterior and np.trace(inverse @ estimate.factor[:k, :k]) < k - 0.5:
        raise ValueError(
            "The coefficients have no standard errors: a series or a covariate is constant, or "
            "an exact combination of the others and their lags."
        )
    return inverse


def summarise(design: Design, estimate: Estimate) -> Statistics:
    from scipy import special

    n, k, channels = estimate.n_rows, design.n_regressors, design.n_channels
    inverse, posterior = checked_inverse(design, estimate), estimate.posterior
    n_parameters = posterior.n_parameters if posterior else k
    scale = design.scale[:channels]
    products = least_squares.residual_products(estimate.factor, estimate.weights)
    products *= np.outer(scale, scale)
    covariance = products / (n if channels == 1 else n - n_parameters)
    weights = in_user_units(design, estimate.weights)
    spread = np.linalg.norm(regressor_map(design) @ inverse, axis=1)
    errors = posterior.errors if posterior else np.outer(spread, np.sqrt(np.diag(covariance)))
    with np.errstate(divide="ignore", invalid="ignore"):
        z = weights / errors
        roots = 1 / companion_eigenvalues(design.lag_matrices(weights))
    columns = {"coefficient": weights, "std_error": errors, "z": z}
    columns["p_value"] = special.erfc(np.abs(z) / np.sqrt(2))
    table = pd.DataFrame({key: v.T.ravel() for key, v in columns.items()}, _terms(design, estimate))

    log_det = np.linalg.slogdet(products / n)[1]
    if channels == 1:
        aic, bic = (
            n * (log_det + 1 + np.log(2 * np.pi)) + p * (n_parameters + 1) for p in (2, np.log(n))
        )
    else:
        aic, bic = (log_det + p * n_parameters * channels / n for p in (2, np.log(n)))
    n_lags = len(estimate.autocorrelations)
    q = n * (n + 2) / np.maximum(n - np.arange(1, n_lags + 1), 1) @ estimate.autocorrelations**2
    freedom = n_lags - min(design.order, n_parameters)
    test = {"statistic": q, "lags": n_lags, "p_value": special.chdtrc(freedom, q)}
    roots = roots[np.argsort(np.abs(roots))]
    ljung_box = pd.DataFrame(test, estimate.channel_names)
    stationary = bool(abs(roots[0]) > (MOST_GROWTH if posterior else 1))
    logs = bool(design.transform and any(design.transform.logs or []))
    return Statistics(
        table,
        covariance,
        roots,
        stationary,
        aic,
        bic,
        ljung_box,
        design.order,
        n,
        bool(posterior),
        logs,
    )


def _terms(design: Design, estimate: Estimate) -> Any:
    names, several = estimate.channel_names, design.n_channels > 1
    terms = ["intercept"] * design.intercept + estimate.covariate_names
    for lag in range(1, design.order + 1):
        terms += [f"{name} lag {lag}" for name in names] if several else [f"lag {lag}"]
    if several:
        return pd.MultiIndex.from_product([names, terms], names=["equation", "term"])
    return pd.Index(terms, name="term")
