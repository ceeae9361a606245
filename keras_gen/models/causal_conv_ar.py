"""An autoregression as one causal convolution."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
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
from keras_gen.series.linear import batches, least_squares, paths, shrinkage, statistics
from keras_gen.series.linear import design as designing
from keras_gen.series.linear.least_squares import Design
from keras_gen.series.linear.statistics import Estimate, Posterior, Statistics
from keras_gen.series.linear.studies import Study
from keras_gen.series.panel import Panel, Schema
from keras_gen.series.seasons import find_season
from keras_gen.series.windows import WindowDataset
from keras_gen.training.plan import Job, Plan

# Gradient descent, for an optimizer or a loss of the user's own
STEPS, LEARNING_RATE = 2000, 0.05  # enough for Adam on standardised data away from a unit root


@dataclass(frozen=True)
class Regression:
    schema: Schema
    design: Design
    estimate: Estimate | None = None


@register
class CausalConvAR(Forecaster[Regression]):
    """An autoregression as one causal convolution, for one channel or several.

    x[t] = intercept + A₁ x[t - 1] + ... + Aₚ x[t - p] + effects of covariates + noise.

    With an `order` or a `max_order`, `solve` and a plain `fit` give exact least squares. With an
    optimizer of your own, `fit` descends from random weights. `CausalConvAR()` keeps least squares
    for long stationary series, and shrinks others toward simple forecasts, in logs where those fit
    better; `statistics()` says which.

    Args:
        order: The number of lags, or "auto" to choose it at the first fit.
        intercept: Whether there is a constant term. False asks for least squares.
        standardize: Whether the kernel works on rescaled data. Results are in the user's units
            either way. False asks for least squares.
        max_order: The largest order that "auto" tries; chosen from the data if None.
        criterion: "bic" or "aic", which chooses the order for least squares.
        season: Steps in a cycle, which "auto" then reaches past. By default from the dates, or
            else from the values.
        seed: Fixes the first weights and the order of the batches.

    Example:
        >>> sunspots = kg.datasets.sunspots()
        >>> ar = kg.CausalConvAR(order=2).solve(sunspots)
        >>> ar.order, ar.coefficients.round(2), round(ar.intercept, 1)
        (2, array([ 1.39, -0.69]), 14.9)
        >>> ar.forecast(sunspots, horizon=11).mean.shape
        (11,)
    """

    state_type = Regression
    uses_weights = True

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

    @property
    def _is_plain(self) -> bool:
        """Each of these arguments asks for plain least squares."""
        return bool(
            self.given_order or self.max_order or not (self.use_intercept and self.standardize)
        )

    @property
    def adjusts(self) -> bool:
        return self.state.design.transform is not None

    @property
    def least_history(self) -> int:
        if self.has_state:
            return 1 if self.state.design.transform else self.state.design.order  # which pads
        return self.given_order or 1

    def panel(self, data: Any, **keywords: Any) -> Panel:
        """Plain least squares knows no season to keep in step with, and so skips closed steps."""
        if self._is_plain and not isinstance(data, WindowDataset):
            data, keywords = panel_of(data, schema=self.schema, **keywords).compacted(), {}
        return super().panel(data, **keywords)

    def season_of(self, x: Any, **keywords: Any) -> int:
        transform = self.state.design.transform
        return transform.season if transform else self.season or panel_of(x, **keywords).season

    def adapt(self, x: Any, **keywords: Any) -> None:
        """Start afresh, with the scaling, the pooling and the order that suit this data."""
        panel = panel_of(x, **keywords)
        panel = panel.compacted() if self._is_plain else panel
        designing.require_no_gaps(panel)
        if self._is_plain or isinstance(x, WindowDataset) or not self._is_solved:
            design = self._plain_design(panel, self.given_order)
        else:
            design = designing.automatic_design(panel, self._season(panel), self.criterion)
        self.restart(Regression(panel.schema, design))

    def _season(self, panel: Panel) -> int:
        dated = panel.spacing and panel.spacing.unit != "number"
        return self.season or (panel.season if dated else find_season(panel))

    def _plain_design(self, panel: Panel, order: int | None) -> Design:
        most = order or self.max_order or designing.longest_order(panel, self._season(panel))
        design = designing.choose_design(panel, most, self.use_intercept, self.standardize)
        if order:
            return design
        return designing.with_best_order(design, panel, self.criterion, bool(self.max_order))

    def _rescaled(self, panel: Panel) -> Design:
        """The design for new data: the same order and kind, in the units of that data."""
        old = self.state.design
        if old.transform:
            return designing.shrunk_design(panel, old.order, old.transform.season)
        new = self._plain_design(panel, old.order)
        return dataclasses.replace(new, follows_volatility=old.follows_volatility)

    @property
    def _is_solved(self) -> bool:
        """Whether `fit` solves, or else descends."""
        ours = "optimizer" not in self._choices and isinstance(
            getattr(self, "loss", None), ShiftedMSE | None
        )
        return ours and not self.non_trainable_weights

    @property
    def order(self) -> int | str:
        """The number of lags; "auto" until the first fit has chosen it."""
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
        if design.transform:
            paddings = design.transform.paddings(panel, design.order)
            paddings *= not isinstance(x, WindowDataset)  # its windows are cut already
            panel, first_targets = design.transform.apply(panel, paddings), first_targets + paddings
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
        exact = self._is_solved
        if exact:
            self._solve(panel, rescale=self.trained)
        windows = self.batches(data, job.batch_size)
        validation = None if held is None else self.batches(held, None, first_targets)
        if exact:  # Nothing is left to descend: one pass gives the losses, and runs the callbacks.
            finish = functools.partial(self.set_weights, self.get_weights())  # averaging rounds
            return Plan(windows, len(windows), 0.0, validation=validation, finish=finish)

        regression = self._regression(panel)

        def record() -> None:
            self._record(*regression, self._kernel_weights())

        if self.state.estimate is None:  # so that a model saved in mid-fit can forecast
            record()
        return Plan(windows, STEPS, LEARNING_RATE, validation=validation, finish=record)

    def solve(self, series: Any, **keywords: Any) -> "CausalConvAR":
        """Put the exact answer in the kernel, without gradient descent.

        Args:
            series: One series or many, in any form that `kg.forecast` takes.
            **keywords: They describe the series, as in `kg.forecast`.

        Returns:
            The model itself.

        Example:
            >>> growth = kg.datasets.macrodata()[["realgdp", "realinv"]].pct_change()[1:]
            >>> var = kg.CausalConvAR(order=2).solve(growth, channels=["realgdp", "realinv"])
            >>> var.coefficients.shape
            (2, 2, 2)
        """
        panel, is_new = self.panel(series, **keywords), self.schema is None
        with self.all_or_nothing():
            if is_new:
                self.adapt(panel)
            self.ensure_built()
            self._solve(panel, rescale=not is_new)
        return self

    def _solve(self, panel: Panel, rescale: bool) -> None:
        designing.require_no_gaps(panel)
        if rescale:
            self.set_state(Regression(panel.schema, self._rescaled(panel)))
        design, variables, posterior = self.state.design, self.weights, None
        prepared, factor, n_rows = self._regression(panel)
        if design.transform:
            sizes = n_rows, len(panel.series)
            weights, posterior = shrinkage.solution(design, design.transform.season, factor, *sizes)
        else:
            weights = least_squares.solution(factor, design.n_regressors)
        ends = np.cumsum([np.prod(v.shape[:-1], dtype=int) for v in variables])
        parts = np.split(weights[self._row_order()].astype("float32"), ends[:-1])
        self.set_weights([part.reshape(v.shape) for part, v in zip(parts, variables)])
        self._record(prepared, factor, n_rows, weights, posterior)

    def _regression(self, panel: Panel) -> tuple[Panel, np.ndarray, int]:
        """The prepared series, the factor of their design, and its number of rows."""
        design = self.state.design
        prepared = design.prepared(panel)
        factor, counts = design.factor(prepared)
        if not design.transform:
            designing.require_rows(design, counts.sum())
        return prepared, factor, int(counts.sum())

    def _record(
        self,
        panel: Panel,
        factor: np.ndarray,
        n_rows: int,
        weights: np.ndarray,
        posterior: Posterior | None = None,
    ) -> None:
        estimate = statistics.estimate(self.state.design, panel, factor, n_rows, weights, posterior)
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
        """A number, or `(channels,)`. Like the coefficients, it is of logs if those were taken."""
        weights, design = self._best_weights(), self.state.design
        constant = statistics.in_user_units(design, weights)[0] * design.intercept + 0.0
        return float(constant[0]) if design.n_channels == 1 else constant

    def _fresh_estimate(self) -> Estimate:
        estimate = self._current_estimate()
        if estimate is None:
            raise ValueError(
                "The weights have changed since the last complete fit or solve, so its statistics "
                "are stale. Call solve or fit again."
            )
        return estimate

    def statistics(self) -> Statistics:
        """Standard errors, roots, criteria and a residual test of the last `fit` or `solve`.

        Returns:
            `Statistics`, which print as a report.

        Example:
            >>> ar.statistics().table["std_error"].round(2).tolist()
            [1.55, 0.04, 0.04]
        """
        estimate = self._fresh_estimate()
        return statistics.summarise(self.state.design, estimate)

    def _study(self) -> Study:
        estimate = self._fresh_estimate()
        if estimate.posterior:
            raise ValueError(
                "This model is shrunk toward simple forecasts, and this study needs least squares. "
                "Give it an order, as in CausalConvAR(order=2), or a max_order to choose one."
            )
        return Study(self.state.design, estimate)

    def impulse_responses(
        self, steps: int = 10, orthogonal: bool = False, level: float = 0.95
    ) -> pd.DataFrame:
        """How a shock in each channel moves every channel. It needs least squares.

        Args:
            steps: The last step after the shock, which is step 0.
            orthogonal: If False, a shock is one unit. If True, it is one standard deviation, and
                at once moves the channels that come after it.
            level: The coverage of the asymptotic bands.

        Returns:
            The `effect`, its `std_error`, `low` and `high`, by step, response and impulse.
            `kg.plots.impulse_responses` draws them.

        Example:
            >>> var.impulse_responses(10).loc[(1, "realinv", "realgdp"), "effect"].round(1).item()
            2.4
        """
        return self._study().impulse_responses(steps, orthogonal, level)

    def variance_shares(self, steps: int = 10) -> pd.DataFrame:
        """The share of each channel's forecast variance that each orthogonal shock causes.

        Args:
            steps: The longest horizon.

        Returns:
            A row for each channel and step, and a column for each shock. Each row sums to 1.

        Example:
            >>> var.variance_shares(10).loc[("realinv", 10)].round(1).tolist()
            [0.6, 0.4]
        """
        return self._study().variance_shares(steps)

    def granger(self, cause: Any, effect: Any) -> pd.Series:
        """The F test that the past of `cause` does not help to predict `effect`.

        Args:
            cause: A channel, or a list of them.
            effect: Another, or a list of others.

        Returns:
            The `statistic`, `p_value`, `df` and `df_residual`. A small p means that it does help.

        Example:
            >>> bool(var.granger("realgdp", "realinv")["p_value"] < 0.01)
            True
        """
        return self._study().granger(cause, effect)

    def one_step(self, series: Any, **keywords: Any) -> np.ndarray | list[np.ndarray]:
        """Each value predicted from its past.

        Args:
            series: One series or many, in any form that `kg.forecast` takes.
            **keywords: They describe the series, as in `kg.forecast`.

        Returns:
            `(time,)` or `(time, channels)`, or a list of those. The first `order` values are NaN.

        Example:
            >>> ar.one_step(sunspots)[:4].round(1)
            array([ nan,  nan, 26.8, 29.6])
        """
        self.require_trained()
        panel, order = self.panel(series, **keywords), self.state.design.order
        if not self.state.design.transform:
            panel.require_length(order + 1, f"order {order}")
        results = [np.roll(part, 1, axis=0) for part in self.next_values(panel)]
        for result in results:
            result[:order] = np.nan
        return panel.by_time(results)

    def next_values(self, panel: Panel) -> list[np.ndarray]:
        designing.require_no_gaps(panel)
        if self.state.schema.n_covariates and np.isnan(panel.series[0].covariates).all():
            raise ValueError("The model uses covariates: pass them as covariates=.")
        design = self.state.design
        parts = design.next_values(design.prepared(panel, robust=False), self._best_weights())
        parts = [part[-length:] for part, length in zip(parts, panel.lengths)]
        return [np.exp(p, out=p, where=logs) for p, logs in zip(parts, design.logged(panel))]

    def simulate(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        design, estimate = self.state.design, self.state.estimate
        if estimate is None:
            raise checks.NotTrainedError("The size of the noise is unknown: call fit or solve.")
        weights, sizes = self._best_weights(), (n_paths, self.season_of(history))
        return paths.simulate(design, estimate, weights, history, future, *sizes, rng)

    def check_history(self, panel: Panel) -> None:
        designing.require_no_gaps(panel)
