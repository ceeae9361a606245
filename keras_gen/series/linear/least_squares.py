"""Exact least squares for autoregressions, in float64 and flat memory.

The design's columns are: a constant if any, covariates, lag 1 to `order`, then the targets.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from keras_gen.series.linear.transform import Transform
from keras_gen.series.panel import Panel
from keras_gen.series.units import centre_and_scale, stride_for

_CHUNK_VALUES = 2**17
_WELL_CONDITIONED = 1e5
CRITERIA = ("aic", "bic")
UNSEEN_CHANGE = 0.15  # of its level: the guess for a series too short to have changed


@dataclass(frozen=True)
class Design:
    """How a panel becomes a regression, in standard units."""

    order: int
    intercept: bool
    centre: np.ndarray  # of the channels, then of the covariates, static ones last
    scale: np.ndarray
    n_channels: int
    per_series: bool = False  # whether each series has a centre and a scale of its own
    follows_volatility: bool = False  # whether the noise of paths does
    transform: Transform | None = None  # of the series; with one, the estimate is shrunk
    changes_in_scale: float = 0.0  # if set, a series' own scale is so many of its mean changes
    # If set, `(covariates, channels)` effects that the lags leave out, so that they have no echo
    passing: np.ndarray | None = None

    def effects(self, covariates: np.ndarray) -> np.ndarray:
        """What the lags leave out of the values, for standardised `(..., covariates)`."""
        if self.passing is None:
            return np.zeros((*covariates.shape[:-1], self.n_channels))
        return np.nan_to_num(covariates[..., : len(self.passing)]) @ self.passing

    def logged(self, panel: Panel) -> np.ndarray:
        """`(series, channels)`: whether the regression is on logs."""
        if self.transform is None:
            return np.zeros((len(panel.series), self.n_channels), bool)
        return self.transform.logged(panel)

    def prepared(self, panel: Panel, robust: bool = True) -> Panel:
        """The series that are regressed, which the other methods take."""
        if self.transform is None:
            return panel
        return self.transform.apply(panel, self.transform.paddings(panel, self.order), robust)

    @property
    def n_fixed(self) -> int:
        """The number of columns before the lags."""
        return self.intercept + len(self.centre) - self.n_channels

    @property
    def n_regressors(self) -> int:
        return self.n_fixed + self.order * self.n_channels

    def units(self, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
        """The centres and scales for each series, `(series, channels + covariates)`."""
        centres, scales = (np.tile(v, (len(panel.series), 1)) for v in (self.centre, self.scale))
        for index, series in enumerate(panel.series if self.per_series else []):
            centre, scale = centre_and_scale(series.values, self.intercept)
            if self.changes_in_scale:
                scale = self.changes_in_scale * self.mean_change(series.values)
            centres[index, : self.n_channels], scales[index, : self.n_channels] = centre, scale
        return centres, scales

    def mean_change(self, values: np.ndarray) -> np.ndarray:
        """The seasonal-naive error of prepared values, so that each series counts by its noise."""
        lag, stride = self.transform.season if self.transform else 1, stride_for(len(values))
        changes = np.abs(values[self.order :: stride] - values[self.order - lag : -lag : stride])
        # One more change, for short series: a typical step, or else a share of the level
        step = np.abs(np.diff(values[-self.order - 1 :], axis=0)).mean(axis=0)
        level = np.where(values[-1] == 0, 1, np.abs(values[-1]))
        total = changes.sum(axis=0) + step
        return np.where(total > 0, total, UNSEEN_CHANGE * level) / len(changes)

    def blocks(self, panel: Panel) -> Iterator[tuple[int, np.ndarray]]:
        """The transposed design in consecutive pieces, each with the number of its series.

        Rows are multiplied by the root of their weights, if they have any.
        """
        order, channels = self.order, self.n_channels
        size = max(_CHUNK_VALUES // (self.n_regressors + channels), 4 * order, 1024)
        for index, (series, centre, scale) in enumerate(zip(panel.series, *self.units(panel))):
            for start in range(0, len(series.values) - order, size):
                rows = slice(start, start + size + order)
                values = series.values[rows]
                static = np.broadcast_to(series.static, (len(values), len(series.static)))
                z = (np.hstack([values, series.covariates[rows], static]) - centre) / scale
                z, n = np.ascontiguousarray(z.T), len(values) - order
                parts = [np.ones((int(self.intercept), n)), z[channels:, order:]]
                past = (
                    z[:channels]
                    if self.passing is None
                    else z[:channels] - self.effects(z[channels:].T).T
                )
                parts += [past[:, order - lag : -lag] for lag in range(1, order + 1)]
                block = np.concatenate([*parts, z[:channels, order:]])
                if series.weights is not None:
                    weights = series.weights[rows][order:, 0]
                    block *= np.sqrt(np.where(weights > 0, weights, np.nan))
                yield index, block

    def factor(self, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
        """R of the design's QR decomposition, and how many complete rows each series gave."""
        width = self.n_regressors + self.n_channels
        gram, counts = np.zeros((width, width)), np.zeros(len(panel.series), int)
        for index, block in self.blocks(panel):
            product = block @ block.T
            if np.isnan(product).any():
                block = _complete(block)
                product = block @ block.T
            gram += product
            counts[index] += block.shape[1]
        if not np.isfinite(gram).all():
            raise ValueError("The series holds values too large to square (above about 1e150).")
        norms = np.sqrt(np.diag(gram))
        if norms.all() and np.linalg.cond(gram / np.outer(norms, norms)) < _WELL_CONDITIONED:
            return np.linalg.cholesky(gram).T, counts
        # Near a unit root, forming the Gram matrix would lose half of the digits.
        factor = np.zeros((width, width))
        for _, block in self.blocks(panel):
            factor = np.asarray(np.linalg.qr(np.vstack([factor, _complete(block).T]), mode="r"))
        return factor, counts

    def predictions(
        self, panel: Panel, weights: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Like `blocks`: values from `order` on, and their predictions, in standard units."""
        for index, block in self.blocks(panel):
            yield index, block[self.n_regressors :].T, (weights.T @ block[: self.n_regressors]).T

    def next_values(self, panel: Panel, weights: np.ndarray) -> list[np.ndarray]:
        """At each time, the prediction of the next. Times before a series count as its centre."""
        channels, results = self.n_channels, []
        for series, centre, scale in zip(panel.series, *self.units(panel)):
            n, following = len(series.values), np.full_like(series.covariates, np.nan, float)
            following[:-1] = series.covariates[1:]
            raw = [
                series.values,
                following,
                np.broadcast_to(series.static, (n, len(series.static))),
            ]
            z = (np.hstack(raw) - centre) / scale
            fixed = np.hstack([np.ones((n, int(self.intercept))), z[:, channels:]])
            result = fixed @ weights[: self.n_fixed]
            own = slice(channels, channels + following.shape[1])
            past = z[:, :channels] - self.effects((series.covariates - centre[own]) / scale[own])
            for lag, matrix in enumerate(self.lag_matrices(weights)[:n]):
                result[lag:] += past[: n - lag] @ matrix.T
            results.append(result * scale[:channels] + centre[:channels])
        return results

    def lag_matrices(self, weights: np.ndarray) -> np.ndarray:
        """`(..., order, to, from)`, lag 1 first, from `(..., regressors, channels)`."""
        shape = (*weights.shape[:-2], self.order, self.n_channels, self.n_channels)
        return weights[..., self.n_fixed :, :].reshape(shape).swapaxes(-1, -2)


def _complete(block: np.ndarray) -> np.ndarray:
    return block[:, ~np.isnan(block).any(axis=0)]


def inverse_factor(factor: np.ndarray, n_regressors: int) -> np.ndarray:
    """R⁻¹ of the regressors; where they are collinear, it leads to the shortest solution."""
    upper = factor[:n_regressors, :n_regressors]
    norms = np.linalg.norm(upper, axis=0)
    norms[norms == 0] = 1
    return np.linalg.pinv(upper / norms, rtol=1e-12) / norms[:, None]


def solution(factor: np.ndarray, n_regressors: int) -> np.ndarray:
    return inverse_factor(factor, n_regressors) @ factor[:n_regressors, n_regressors:]


def residual_products(factor: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The residuals' sums of squares and products, for any weights on the first regressors."""
    residuals = factor[:, -weights.shape[1] :] - factor[:, : len(weights)] @ weights
    return residuals.T @ residuals


def criterion(name: str, products: np.ndarray, n_rows: int, n_parameters: int) -> float:
    """AIC or BIC, up to a constant. An exact fit counts as one with rounding noise."""
    variances = np.maximum(np.linalg.eigvalsh(products / n_rows), 1e-24)
    penalty = 2.0 if name == "aic" else np.log(n_rows)
    return float(n_rows * np.log(variances).sum() + penalty * n_parameters)


def best_order(design: Design, panel: Panel, name: str) -> int:
    """Compares orders 1 to `design.order` on the same rows, from one decomposition."""
    (factor, counts), channels = design.factor(panel), design.n_channels
    scores = []
    for order in range(1, design.order + 1):
        used = design.n_fixed + order * channels
        unexplained = factor[used:, -channels:]
        scores.append(criterion(name, unexplained.T @ unexplained, counts.sum(), used * channels))
    return int(np.argmin(scores)) + 1
