"""The forecasting interface that both models share."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.models.base import GenerativeModel
from keras_gen.seeds import Seed, generator
from keras_gen.series import borrowing, sales
from keras_gen.series.forecast import Forecast
from keras_gen.series.future import known_columns, line_up
from keras_gen.series.inputs import KEYWORDS, as_panel
from keras_gen.series.panel import Panel, Schema, Shared
from keras_gen.series.windows import WindowDataset
from keras_gen.training.plan import Job


def panel_of(data: Any, **keywords: Any) -> Panel:
    return as_panel(data.panel if isinstance(data, WindowDataset) else data, **keywords)


class Forecaster[State](GenerativeModel[State]):
    """The base class of `WaveNet` and `CausalConvAR`, and of your own model of time series.

    Every method that takes series also takes the keywords that describe them, as `kg.forecast`
    does, and a trained model remembers them. A subclass keeps a `schema` in its state, and
    implements `simulate`.

    Args:
        seed: Fixes the first weights and the batches.

    Attributes:
        uses_weights: Whether `fit` takes a `sample_weight` for each series or each value, as both
            of ours do. `batches` then finds it as the `(time, 1)` `weights` of each series.

    Example:
        >>> model = kg.CausalConvAR().solve(kg.datasets.nile())
        >>> isinstance(model, kg.Forecaster)
        True
    """

    data_keywords = KEYWORDS
    dataset_type = WindowDataset
    uses_weights = False

    @property
    def least_history(self) -> int:
        """The values that a series needs; a shorter one is left out."""
        return 1

    @property
    def adjusts(self) -> bool:
        """Whether short series borrow a season, and returns and days off are allowed for."""
        return True

    def simulate(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """What a subclass implements: draw paths. `forecast` does the reading and the checking.

        Args:
            history: The series. None ends in a gap.
            future: Their covariates, `(series, horizon, covariates)`; the last may be 0.
            n_paths: The number of paths for each.
            rng: The source of all noise.

        Returns:
            `(series, n_paths, horizon, channels)`, in the user's units.

        Example:
            >>> history, rng = model.panel(kg.datasets.nile()), np.random.default_rng(0)
            >>> model.simulate(history, np.empty((1, 5, 0)), 20, rng).shape
            (1, 20, 5, 1)
        """
        raise NotImplementedError

    def is_stratified(self, panel: Panel, n_paths: int) -> bool:
        """Whether the values of a step are evenly spaced quantiles, and not random draws."""
        return False

    def marginals(self, history: Panel, future: np.ndarray, n_paths: int) -> np.ndarray:
        """Where they are: like `simulate`, but each step's values may be in any order."""
        raise NotImplementedError

    def next_values(self, panel: Panel) -> list[np.ndarray]:
        """For each series, `(time, channels)`: at each time, the expected value of the next."""
        raise NotImplementedError(f"For predict, {type(self).__name__} needs a next_values method.")

    def check_history(self, panel: Panel) -> None:
        """Refuse series that the model cannot continue."""

    @property
    def schema(self) -> Schema | None:
        """The form of the data that the model was adapted to."""
        return self.state.schema if self.progress.adapted or self.trained else None  # type: ignore[attr-defined]

    def panel(self, data: Any, **keywords: Any) -> Panel:
        """`data` in the one internal form, checked against what the model was adapted to."""
        panel, least = panel_of(data, schema=self.schema, **keywords), self.least_history
        if isinstance(data, WindowDataset) or least == 1:  # its windows are cut already
            return panel
        return panel.without(panel.too_short(least, "this model"))

    def season_of(self, x: Any, **keywords: Any) -> int:
        """The season with which this data is forecast."""
        return panel_of(x, **keywords).season

    def study(self, panel: Panel) -> Panel:
        """With what its series share, which then holds for any part of them."""
        if panel.shared:
            return panel
        season = self.season_of(panel)
        if not self.adjusts:
            return dataclasses.replace(panel, shared=Shared(season))
        panel = sales.without_returns(panel)
        pattern = borrowing.shared_pattern(panel, season)
        return dataclasses.replace(
            panel, shared=Shared(season, pattern, sales.days_off(panel, season))
        )

    def prepare(self, x: Any, **keywords: Any) -> Any:
        if isinstance(x, WindowDataset):
            return x
        panel = self.panel(x, **keywords)
        if not self.uses_weights and panel.series[0].weights is not None:
            raise ValueError(f"{type(self).__name__} takes no sample_weight: see uses_weights.")
        return panel

    def prepare_validation(self, validation_data: Any, data: Any) -> Any:
        """Series, or with covariates in arrays the tuple `(series, covariates)`."""
        if isinstance(validation_data, WindowDataset) or not isinstance(
            data, Panel | WindowDataset
        ):
            return self.prepare(validation_data)
        schema = self.panel(data).schema
        paired = isinstance(validation_data, tuple) and schema.n_covariates > 0
        series, covariates = validation_data if paired else (validation_data, None)
        return as_panel(series, schema, covariates=covariates)

    def join(self, parts: list[Any]) -> Any:
        """Frames are parts of one table. Anything else is a series, or a 3-D array of them."""
        if isinstance(parts[0], pd.DataFrame):
            return pd.concat(parts)
        return [one for part in parts for one in (part if np.ndim(part) == 3 else [part])]

    def split(self, job: Job) -> tuple[Any, Any, Any]:
        """The data to train on, that to validate on, and where the targets of the latter begin."""
        if job.validation_data is not None or not job.validation_split:
            return job.data, job.validation_data, 0
        cuts = np.array([n - math.ceil(job.validation_split * n) for n in job.data.lengths])
        return job.data.until(cuts), job.data, cuts

    def predictions(self, x: Any, **keywords: Any) -> np.ndarray | list[np.ndarray]:
        """At each time, the expected value of the next. Shaped like `x`, and in its units."""
        panel = self.panel(x, **keywords)
        parts = panel.by_time(self.next_values(panel))
        return np.stack(parts) if panel.many and isinstance(x, np.ndarray) else parts

    def forecast(
        self,
        series: Any,
        horizon: int,
        n_paths: int = 100,
        seed: Seed = None,
        *,
        future: Any = None,
        nonnegative: bool = True,
        joint: bool = True,
        **keywords: Any,
    ) -> Forecast:
        """Draw continuations of each series. Unlike `kg.forecast`, it never fits.

        Args:
            series: One series or many, in any form that `kg.forecast` takes.
            horizon: The number of steps ahead. Closed ones do not count.
            n_paths: The number of paths to draw for each series.
            seed: Makes the result repeatable.
            future: The covariates over the horizon: a DataFrame, or `(horizon, covariates)` arrays.
            nonnegative: Whether the paths of a series that was never negative are floored at zero.
            joint: If False, there are means and quantiles but no paths, which can be much faster.
            **keywords: They describe the series, as in `kg.forecast`.

        Returns:
            A `Forecast`.

        Example:
            >>> model.forecast(kg.datasets.nile(), horizon=10, seed=0)
            Forecast(series=1, horizon=10, paths=100)
        """
        self.require_trained()
        checks.count("horizon", horizon, checks.MAX_HORIZON)
        checks.count("n_paths", n_paths, checks.MAX_PATHS)
        panel = self.study(self.panel(series, known=known_columns(future), **keywords))
        self.check_history(panel)
        checks.result_size(len(panel.series), n_paths, horizon, panel.schema.n_channels)
        known, rng = line_up(future, panel, horizon).values, generator(seed)
        assert panel.shared
        steps, borrowers = (
            panel.steps_ahead(horizon),
            borrowing.Borrowers(panel, panel.shared.pattern),
        )
        stratified = self.is_stratified(panel, n_paths)
        draw = functools.partial(self.simulate, n_paths=n_paths, rng=rng)
        if stratified and not joint:
            draw = functools.partial(self.marginals, n_paths=n_paths)
        paths = _paths_at(steps, borrowers.panel, known, draw)
        borrowers.restore(paths, steps, rng)
        for index, series in enumerate(panel.series):
            if (closed := panel.shared.days_off.get(series.name)) is not None:
                paths[index, :, closed[(panel.ends[index] + steps[index]) % len(closed)]] = 0
        if not np.isfinite(paths).all():
            raise checks.DivergenceError(
                "The paths are not finite. The model may be explosive, so that it needs a shorter "
                "horizon; or its simulate may have met a gap, which is NaN."
            )
        if nonnegative:
            lowest = np.stack([np.fmin.reduce(one.values) for one in panel.targets().series])
            np.maximum(paths, np.where(lowest >= 0, 0, -np.inf)[:, None, None], out=paths)
        return Forecast(paths, panel, joint, stratified)


def _paths_at(steps: np.ndarray, panel: Panel, known: np.ndarray, draw: Callable) -> np.ndarray:
    """At `(series, horizon)` steps after the ends, for which the covariates are `known`.

    Closed steps and a gap at the end of a series are simulated through, which widens the intervals.
    """
    ends = np.array([_observed_length(one.values) for one in panel.targets().series])
    gaps, n_channels = panel.lengths - ends, panel.schema.n_channels - panel.n_past
    steps, horizon = steps + gaps[:, None], steps.shape[1]
    if steps.max() < horizon:
        return draw(panel, known)[..., :n_channels]
    # A series that ended long ago must not make all others run as far.
    groups, parts = np.log2(np.maximum(gaps / horizon, 1)).astype(int), []
    for which in (np.flatnonzero(groups == group) for group in np.unique(groups)):
        future = np.full((len(which), steps[which].max() + 1, known.shape[2]), np.nan)
        for row, index in zip(future, which):
            row[: gaps[index]] = panel.series[index].covariates[ends[index] :]
            row[steps[index]] = known[index]
        paths = draw(panel.with_series([panel.series[i].until(ends[i]) for i in which]), future)
        parts.append(np.take_along_axis(paths, steps[which, None, :, None], axis=2))
    return np.concatenate(parts)[np.argsort(groups, kind="stable").argsort()][..., :n_channels]


def _observed_length(values: np.ndarray) -> int:
    if not np.isnan(values[-1]).all():
        return len(values)
    return int(np.flatnonzero(~np.isnan(values).all(axis=1))[-1]) + 1
