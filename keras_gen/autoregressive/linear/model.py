"""An autoregression as one causal convolution."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_gen import checks
from keras_gen.autoregressive.alignment import ShiftedMSE
from keras_gen.autoregressive.forecaster import Forecaster
from keras_gen.autoregressive.linear import design as designing
from keras_gen.autoregressive.linear import least_squares, paths, statistics, training
from keras_gen.autoregressive.linear.least_squares import Design
from keras_gen.autoregressive.linear.statistics import Estimate, Statistics
from keras_gen.autoregressive.series.panel import Panel, Schema
from keras_gen.autoregressive.windows import WindowDataset
from keras_gen.backend.compiling import Tensor
from keras_gen.backend.devices import replica_count
from keras_gen.layers import CausalConv, dense
from keras_gen.training.plan import Job, Plan, adam

_DESCENT_STEPS = 20
_PLAIN_STEPS = 2000


@dataclass
class Regression:
    schema: Schema
    design: Design
    estimate: Estimate | None = None


@keras.saving.register_keras_serializable("keras_gen")
class CausalConvAR(Forecaster):
    """x_t = intercept + A_1 x_{t-1} + ... + A_order x_{t-order} + covariates + noise.

    Args:
        order: The number of lags, or "auto" to choose it by `criterion` at the first fit.
        intercept: Whether there is a constant term.
        standardize: Whether the kernel works on rescaled data. Results are in the user's units.
        max_order: The largest order that "auto" tries; chosen from the data if None.
        criterion: "bic" or "aic".
        season: Steps in a cycle, which "auto" then reaches past. By default from the dates.
        seed: Fixes the first weights and the order of the batches.
    """

    Learned = Regression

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

    @property
    def order(self) -> int | str:
        return self.learned.design.order if self.built else self.given_order or "auto"

    def learn_shapes(self, input_shape: Any) -> Regression:
        if self.given_order is None or len(input_shape) != 3:
            raise ValueError(
                "To build before fit, give an order and a (batch, time, channels) shape."
            )
        channels = input_shape[-1]
        units = np.zeros(channels), np.ones(channels)
        return Regression(
            Schema(channels), Design(self.given_order, self.use_intercept, *units, channels)
        )

    def make_layers(self) -> None:
        design, rng = self.learned.design, np.random.default_rng(self.seed)
        channels, n_covariates = design.n_channels, design.n_fixed - design.intercept
        self.conv = CausalConv(
            channels, channels, design.order, rng, 1, design.intercept, dtype="float32"
        )
        self.effects = None
        if n_covariates:
            self.effects = dense(n_covariates, channels, rng, use_bias=False, dtype="float32")

    def call(self, inputs: Tensor) -> Tensor:
        """The prediction of each next value, from `(batch, time, channels + covariates)`."""
        if self.effects is None:
            return self.conv(inputs)
        channels = self.learned.design.n_channels
        return self.conv(inputs[..., :channels]) + self.effects(inputs[..., channels:])

    def default_loss(self) -> keras.Loss:
        return ShiftedMSE(self.learned.design.order)

    def plan(self, job: Job) -> Plan:
        panel, validation, first_targets = self.training_and_validation(job)
        factor, n_rows = self._prepare(panel, rescale=not self.progress.trained)
        design = self.learned.design
        self._check_loss(design.order)
        descends = job.may_hold_out and not isinstance(job.data, WindowDataset)
        batch_size = job.batch_size
        if descends and (replicas := replica_count(self)) > 1:
            # One batch in all: tf.distribute cannot accumulate gradients.
            batch_size = math.ceil(training.span_and_count(panel, design)[1] / replicas) * replicas
        dataset = self._windows(job.data, panel, batch_size)
        plan = Plan(dataset, _PLAIN_STEPS, adam(0.05))
        if descends:
            # Each update sees every target once and halves the distance to least squares.
            inverse = least_squares.inverse_factor(factor, design.n_regressors)[self._row_order()]
            n_outputs = len(dataset) * dataset.batch_size * dataset.stride * design.n_channels
            plan.steps = _DESCENT_STEPS * len(dataset)
            plan.optimizer = lambda steps: training.PreconditionedSGD(
                inverse @ inverse.T * n_outputs / 2,
                learning_rate=0.7,
                gradient_accumulation_steps=len(dataset) if len(dataset) > 1 else None,
            )
        if validation is not None:
            plan.validation = self._windows(job.validation_data, validation, None, first_targets)
        if self.learned.estimate is None:  # so that a model saved in mid-fit can forecast
            self._record(panel, factor, n_rows, self._kernel_weights())
        plan.finish = lambda: self._record(panel, factor, n_rows, self._kernel_weights())
        return plan

    def held_out_batches(self, job: Job) -> WindowDataset:
        self.require_trained()
        return self._windows(job.data, self.panel(job.data, **job.extras), job.batch_size)

    def _windows(
        self, data: Any, panel: Panel, batch_size: Any, first_targets: Any = 0
    ) -> WindowDataset:
        designing.require_no_gaps(panel)
        design = self.learned.design
        panel.require_length(design.order + 1, f"order {design.order}")
        if not isinstance(data, WindowDataset):
            data = training.covering_windows(panel, design, batch_size, self.seed, first_targets)
        return training.bind(data, panel, design)

    def _check_loss(self, order: int) -> None:
        """Any of Keras' own losses would teach each value to predict itself."""
        loss = self.loss
        stock = isinstance(loss, str) or getattr(loss, "__module__", "").startswith("keras.")
        if stock or getattr(loss, "order", order) != order:
            raise ValueError(
                f"This model needs the loss ShiftedMSE(order={order}), which compares each output "
                "with the next value. Compile with that, or with no loss."
            )

    def solve(self, series: Any, **keywords: Any) -> "CausalConvAR":
        """Put the exact least-squares answer in the kernel. Keywords are those of `fit`."""
        panel = self.panel(series, **keywords)
        factor, n_rows = self._prepare(panel, rescale=True)
        weights = least_squares.solution(factor, self.learned.design.n_regressors)
        rows, variables = weights[self._row_order()], self.trainable_weights
        parts = np.split(
            rows, np.cumsum([np.prod(v.shape[:-1], dtype=int) for v in variables])[:-1]
        )
        self.set_weights(
            [part.reshape(v.shape).astype("float32") for part, v in zip(parts, variables)]
        )
        self._record(panel, factor, n_rows, weights)
        return self

    def _prepare(self, panel: Panel, rescale: bool) -> tuple[np.ndarray, int]:
        """Settle the design, and decompose it. Nothing changes if the data is refused."""
        designing.require_no_gaps(panel)
        if rescale:
            known = self.learned.design.order if self.built else self.given_order
            order = known or self.max_order or designing.longest_order(panel, self.season)
            design = designing.choose_design(panel, order, self.use_intercept, self.standardize)
            if not known:
                design = designing.with_best_order(
                    design, panel, self.criterion, bool(self.max_order)
                )
        else:
            design = self.learned.design
        factor, counts = design.factor(panel)
        designing.require_rows(design, counts.sum())
        if rescale:
            self.adopt(Regression(panel.schema, design))
        return factor, int(counts.sum())

    def _record(self, panel: Panel, factor: np.ndarray, n_rows: int, weights: np.ndarray) -> None:
        design, schema = self.learned.design, self.learned.schema
        correlations = statistics.residual_autocorrelations(design, panel, weights)
        channels = [str(name) for name in panel.channels or [panel.series[0].name]]
        covariates: list[str] = []
        for key, size in (("covariates", schema.n_covariates), ("static", schema.n_static)):
            names = np.atleast_1d(schema.columns.get(key, [])).tolist()
            covariates += names or [f"{key.removesuffix('s')} {i}" for i in range(size)]
        estimate = Estimate(weights, factor, n_rows, correlations, channels, covariates)
        self.learned = dataclasses.replace(self.learned, estimate=estimate)

    def _row_order(self) -> np.ndarray:
        """Where the rows of the kernel (oldest lag first), bias and effects are in the design."""
        design = self.learned.design
        lags = np.arange(design.n_fixed, design.n_regressors).reshape(design.order, -1)
        return np.concatenate([lags[::-1].ravel(), np.arange(design.n_fixed)])

    def _kernel_weights(self) -> np.ndarray:
        rows = np.vstack([w.reshape(-1, w.shape[-1]) for w in self.get_weights()])
        return rows[np.argsort(self._row_order())].astype("float64")

    def _current_estimate(self) -> Estimate | None:
        """The float64 estimate, as long as the kernel still holds its rounding."""
        self.require_trained()
        estimate = self.learned.estimate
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
        weights, design = self._best_weights(), self.learned.design
        matrices = design.lag_matrices(statistics.in_user_units(design, weights))
        return matrices[:, 0, 0] if design.n_channels == 1 else matrices

    @property
    def intercept(self) -> float | np.ndarray:
        weights, design = self._best_weights(), self.learned.design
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
        return statistics.summarise(self.learned.design, estimate)

    def one_step(self, series: Any, **keywords: Any) -> np.ndarray | list[np.ndarray]:
        """Each value predicted from its past. The first `order` have too little, and are NaN."""
        weights, design = self._best_weights(), self.learned.design
        panel = self.panel(series, **keywords)
        designing.require_no_gaps(panel)
        panel.require_length(design.order + 1, f"order {design.order}")
        if self.learned.schema.n_covariates and np.isnan(panel.series[0].covariates).all():
            raise ValueError("The model uses covariates: pass them as covariates=.")
        channels, (centres, scales) = design.n_channels, design.units(panel)
        parts = [[np.full((design.order, channels), np.nan)] for _ in panel.series]
        for i, _, z in design.predictions(panel, weights):
            parts[i].append(z * scales[i, :channels] + centres[i, :channels])
        results = [np.vstack(part) if panel.channels else np.vstack(part)[:, 0] for part in parts]
        return results if panel.many else results[0]

    def simulate(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        design, estimate = self.learned.design, self.learned.estimate
        if estimate is None:
            raise checks.NotTrainedError("The size of the noise is unknown: call fit or solve.")
        return paths.simulate(design, estimate, self._best_weights(), history, future, n_paths, rng)

    def check_history(self, panel: Panel) -> None:
        designing.require_no_gaps(panel)
        panel.require_length(self.learned.design.order, f"order {self.order}")
