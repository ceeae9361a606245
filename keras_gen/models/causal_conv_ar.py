"""An autoregression as one causal convolution."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Tensor
from keras_gen.backend.devices import replica_count
from keras_gen.configurable import register
from keras_gen.layers import CausalConv1D
from keras_gen.layers.initializers import dense
from keras_gen.models.forecaster import Forecaster, panel_of
from keras_gen.seeds import generator
from keras_gen.series.alignment import ShiftedMSE
from keras_gen.series.linear import batches, least_squares, paths, statistics
from keras_gen.series.linear import design as designing
from keras_gen.series.linear.least_squares import Design
from keras_gen.series.linear.statistics import Estimate, Statistics
from keras_gen.series.panel import Panel, Schema
from keras_gen.series.windows import WindowDataset
from keras_gen.training.plan import Job, Plan

# The longest order that "auto" tries
SEASONS, HOURLY_SEASONS = 2, 7  # to look back over: hourly data has a week too
MOST_SEASONAL_ORDER = 200  # unless one season is longer: the cost grows with its square
# Gradient descent, for an optimizer or a loss of the user's own
STEPS, LEARNING_RATE = 2000, 0.05  # enough for Adam on standardised data away from a unit root


@dataclass(frozen=True)
class Regression:
    schema: Schema
    design: Design
    estimate: Estimate | None = None


@register
class CausalConvAR(Forecaster[Regression]):
    """x_t = intercept + A_1 x_{t-1} + ... + A_order x_{t-order} + covariates + noise.

    `solve`, and `fit` with the default optimizer, give exact least squares. With an optimizer of
    your own, `fit` descends from random weights.

    Args:
        order: The number of lags, or "auto" to choose it by `criterion` at the first fit.
        intercept: Whether there is a constant term.
        standardize: Whether the kernel works on rescaled data. Results are in the user's units.
        max_order: The largest order that "auto" tries; chosen from the data if None.
        criterion: "bic" or "aic".
        season: Steps in a cycle, which "auto" then reaches past. By default from the dates.
        seed: Fixes the first weights and the order of the batches.
    """

    state_type = Regression

    def __init__(
        self,
        order: int | str = "auto",
        intercept: bool = True,
        standardize: bool = True,
        max_order: int | None = None,
        criterion: str = "bic",
        season: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **{**kwargs, "dtype": "float32"})  # half precision is too coarse
        self.given_order = None
        if order != "auto":
            self.given_order = checks.count("order (or 'auto')", order, checks.MAX_ORDER)
        self.use_intercept = bool(intercept)
        self.standardize = standardize
        self.max_order = checks.optional_count("max_order", max_order, checks.MAX_ORDER)
        self.criterion = checks.option("criterion", criterion, least_squares.CRITERIA)
        self.season = checks.optional_count("season", season, checks.MAX_ORDER)

    def arguments(self, **renamed: Any) -> dict[str, Any]:
        return super().arguments(order=self.given_order or "auto", intercept=self.use_intercept)

    # What is learned from the data

    def adapt(self, x: Any, **keywords: Any) -> None:
        """Start afresh, with the scaling, the pooling and the order that suit this data."""
        panel = panel_of(x, **keywords)
        self.restart(Regression(panel.schema, self._design(panel, self.given_order)))

    def _design(self, panel: Panel, order: int | None) -> Design:
        designing.require_no_gaps(panel)
        season = self.season or panel.season
        seasons = HOURLY_SEASONS if season == 24 else SEASONS
        most = order or self.max_order
        most = most or designing.longest_order(panel, season, seasons, MOST_SEASONAL_ORDER)
        design = designing.choose_design(panel, most, self.use_intercept, self.standardize)
        if order:
            return design
        return designing.with_best_order(design, panel, self.criterion, bool(self.max_order))

    @property
    def order(self) -> int | str:
        return self.state.design.order if self.has_state else self.given_order or "auto"

    # The network

    def build(self, input_shape: Any = None) -> None:
        """Before `adapt`, from the shape of a batch: a `fit` on data then builds anew."""
        if not self.has_state:
            if self.given_order is None or len(input_shape or ()) != 3:
                raise ValueError(
                    "To build before fit, give an order and a (batch, time, channels) shape."
                )
            n = input_shape[-1]
            design = Design(self.given_order, self.use_intercept, np.zeros(n), np.ones(n), n)
            self.set_state(Regression(Schema(n), design))
        design = self.state.design
        channels, n_covariates = design.n_channels, design.n_fixed - design.intercept
        self.conv = CausalConv1D(
            channels, design.order, use_bias=design.intercept, seed=self.seed, dtype="float32"
        )
        self.conv.build((None, None, channels))
        self.effects = None
        if n_covariates:
            rng = generator(self.seed)
            self.effects = dense(n_covariates, channels, rng, use_bias=False, dtype="float32")

    def call(self, inputs: Tensor) -> Tensor:
        """At each time the next value, from standardised `(batch, time, channels + covariates)`."""
        if self.effects is None:
            return self.conv(inputs)
        channels = self.state.design.n_channels
        return self.conv(inputs[..., :channels]) + self.effects(inputs[..., channels:])

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """The squared error between each output and the next value, unless a loss was compiled."""
        order, loss = self.state.design.order, self.loss
        if loss is None:
            return self.reduce_loss(
                ShiftedMSE(order).call(ops.cast(y, "float32"), y_pred), sample_weight
            )
        stock = isinstance(loss, str) or getattr(loss, "__module__", "").startswith("keras.")
        if stock or getattr(loss, "order", order) != order:  # each value would predict itself
            raise ValueError(
                f"This model needs the loss ShiftedMSE(order={order}), which compares each output "
                "with the next value. Compile with that, or with no loss."
            )
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    # Training

    def batches(
        self, x: Any, batch_size: int | None = None, first_targets: Any = 0, **keywords: Any
    ) -> WindowDataset:
        panel, design = self.panel(x, **keywords), self.state.design
        designing.require_no_gaps(panel)
        panel.require_length(design.order + 1, f"order {design.order}")
        if not isinstance(x, WindowDataset):
            sizes = batch_size, self.seed, first_targets, replica_count(self)
            x = batches.covering_windows(panel, design, *sizes)
        return batches.bind(x, panel, design)

    def validation_batches(self, data: Any, batch_size: int | None = None) -> WindowDataset:
        return self.batches(data, batch_size)

    def plan(self, job: Job) -> Plan:
        data, held, first_targets = self.split(job)
        panel = self.panel(data)
        exact = "optimizer" not in self._choices and isinstance(self.loss, ShiftedMSE | None)
        exact = exact and not self.non_trainable_weights
        factor, n_rows = self._solve(panel, rescale=self.trained) if exact else self._factor(panel)
        windows = self.batches(data, job.batch_size)
        validation = None if held is None else self.batches(held, None, first_targets)
        if exact:  # Nothing is left to descend: one pass gives the losses, and runs the callbacks.
            finish = functools.partial(self.set_weights, self.get_weights())  # averaging rounds
            return Plan(windows, len(windows), 0.0, validation=validation, finish=finish)

        def record() -> None:
            self._record(panel, factor, n_rows, self._kernel_weights())

        if self.state.estimate is None:  # so that a model saved in mid-fit can forecast
            record()
        return Plan(windows, STEPS, LEARNING_RATE, validation=validation, finish=record)

    def solve(self, series: Any, **keywords: Any) -> "CausalConvAR":
        """Put the exact least-squares answer in the kernel. Keywords are those of `fit`."""
        panel, is_new = self.panel(series, **keywords), self.schema is None
        with self.all_or_nothing():
            if is_new:
                self.adapt(panel)
            self.ensure_built()
            self._solve(panel, rescale=not is_new)
        return self

    def _solve(self, panel: Panel, rescale: bool) -> tuple[np.ndarray, int]:
        if rescale:
            self.set_state(Regression(panel.schema, self._design(panel, self.state.design.order)))
        (factor, n_rows), variables = self._factor(panel), self.weights
        weights = least_squares.solution(factor, self.state.design.n_regressors)
        ends = np.cumsum([np.prod(v.shape[:-1], dtype=int) for v in variables])
        parts = np.split(weights[self._row_order()].astype("float32"), ends[:-1])
        self.set_weights([part.reshape(v.shape) for part, v in zip(parts, variables)])
        self._record(panel, factor, n_rows, weights)
        return factor, n_rows

    def _factor(self, panel: Panel) -> tuple[np.ndarray, int]:
        designing.require_no_gaps(panel)
        factor, counts = self.state.design.factor(panel)
        designing.require_rows(self.state.design, counts.sum())
        return factor, int(counts.sum())

    def _record(self, panel: Panel, factor: np.ndarray, n_rows: int, weights: np.ndarray) -> None:
        estimate = statistics.estimate(self.state.design, panel, factor, n_rows, weights)
        self.set_state(dataclasses.replace(self.state, estimate=estimate))

    def _row_order(self) -> np.ndarray:
        """Where the rows of the kernel (oldest lag first), bias and effects are in the design."""
        design = self.state.design
        lags = np.arange(design.n_fixed, design.n_regressors).reshape(design.order, -1)
        return np.concatenate([lags[::-1].ravel(), np.arange(design.n_fixed)])

    def _kernel_weights(self) -> np.ndarray:
        rows = np.vstack([w.reshape(-1, w.shape[-1]) for w in self.get_weights()])
        return rows[np.argsort(self._row_order())].astype("float64")

    # Results

    def _current_estimate(self) -> Estimate | None:
        """The float64 estimate, as long as the kernel still holds its rounding."""
        self.require_trained()
        estimate = self.state.estimate
        current = estimate and np.array_equal(
            estimate.weights.astype("float32"), self._kernel_weights()
        )
        return estimate if current else None

    def _best_weights(self) -> np.ndarray:
        estimate = self._current_estimate()
        return estimate.weights if estimate else self._kernel_weights()

    @property
    def coefficients(self) -> np.ndarray:
        """Lag 1 first: `(order,)`, or `(order, channels, channels)` as `[lag, to, from]`."""
        weights, design = self._best_weights(), self.state.design
        matrices = design.lag_matrices(statistics.in_user_units(design, weights))
        return matrices[:, 0, 0] if design.n_channels == 1 else matrices

    @property
    def intercept(self) -> float | np.ndarray:
        weights, design = self._best_weights(), self.state.design
        constant = statistics.in_user_units(design, weights)[0] * design.intercept + 0.0
        return float(constant[0]) if design.n_channels == 1 else constant

    def statistics(self) -> Statistics:
        """Standard errors, roots, criteria and a residual test of the last `fit` or `solve`."""
        estimate = self._current_estimate()
        if estimate is None:
            raise ValueError(
                "The weights have changed since the last complete fit or solve, so its statistics "
                "are stale. Call solve or fit again."
            )
        return statistics.summarise(self.state.design, estimate)

    def one_step(self, series: Any, **keywords: Any) -> np.ndarray | list[np.ndarray]:
        """Each value predicted from its past. The first `order` have too little, and are NaN."""
        self.require_trained()
        panel, order = self.panel(series, **keywords), self.state.design.order
        panel.require_length(order + 1, f"order {order}")
        results = [np.roll(part, 1, axis=0) for part in self.next_values(panel)]
        for result in results:
            result[:order] = np.nan
        results = [result if panel.channels else result[:, 0] for result in results]
        return results if panel.many else results[0]

    def next_values(self, panel: Panel) -> list[np.ndarray]:
        designing.require_no_gaps(panel)
        if self.state.schema.n_covariates and np.isnan(panel.series[0].covariates).all():
            raise ValueError("The model uses covariates: pass them as covariates=.")
        return self.state.design.next_values(panel, self._best_weights())

    def simulate(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        design, estimate = self.state.design, self.state.estimate
        if estimate is None:
            raise checks.NotTrainedError("The size of the noise is unknown: call fit or solve.")
        return paths.simulate(design, estimate, self._best_weights(), history, future, n_paths, rng)

    def check_history(self, panel: Panel) -> None:
        designing.require_no_gaps(panel)
        panel.require_length(self.state.design.order, f"order {self.order}")
