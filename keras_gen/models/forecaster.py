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
from keras_gen.models.stateful import State
from keras_gen.seeds import Seed, generator
from keras_gen.series import borrowing
from keras_gen.series.forecast import Forecast
from keras_gen.series.future import known_columns, line_up
from keras_gen.series.inputs import KEYWORDS, as_panel
from keras_gen.series.panel import Panel, Schema
from keras_gen.series.windows import WindowDataset
from keras_gen.training.plan import Job


def panel_of(data: Any, **keywords: Any) -> Panel:
    return as_panel(data.panel if isinstance(data, WindowDataset) else data, **keywords)


class Forecaster(GenerativeModel[State]):
    """A model of time series. Its state has a `schema`, and it implements `simulate`.

    Every method that takes series also takes the keywords that describe them: `time`, `value`,
    `id`, `channels`, `covariates`, `past_covariates`, `static`, `every`, `absent` and `calendar`.
    Those that train take a `sample_weight` for each series or for each value.
    """

    data_keywords = KEYWORDS
    dataset_type = WindowDataset

    @property
    def least_history(self) -> int:
        """The values that a series needs; a shorter one is left out."""
        return 1

    @property
    def borrows(self) -> bool:
        """Whether a short series takes its seasonal pattern from the others."""
        return True

    def simulate(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """`(series, n_paths, horizon, channels)`, given `(series, horizon, covariates)`."""
        raise NotImplementedError

    def marginals(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Like `simulate`, where each step's values may be in any order."""
        return self.simulate(history, future, n_paths, rng)

    def is_stratified(self, panel: Panel, n_paths: int) -> bool:
        """Whether the values of a step are evenly spaced quantiles, and not random draws."""
        return False

    def next_values(self, panel: Panel) -> list[np.ndarray]:
        """For each series, `(time, channels)`: at each time, the expected value of the next."""
        raise NotImplementedError

    def check_history(self, panel: Panel) -> None:
        """Refuse series that the model cannot continue."""

    @property
    def schema(self) -> Schema | None:
        """The form of the data that the model was adapted to."""
        return self.state.schema if self.progress.adapted or self.trained else None  # type: ignore[attr-defined]

    def panel(self, data: Any, **keywords: Any) -> Panel:
        """`data` in the one internal form, checked against what the model was adapted to."""
        return panel_of(data, schema=self.schema, **keywords)

    def season_of(self, x: Any, **keywords: Any) -> int:
        """The season with which this data is forecast."""
        return panel_of(x, **keywords).season

    def study(self, panel: Panel) -> Panel:
        """With what its series share, which then holds for any part of them."""
        if panel.studied:
            return panel
        season = self.season_of(panel)
        pattern = borrowing.shared_pattern(panel, season) if self.borrows else None
        return dataclasses.replace(panel, studied=(season, pattern))

    def prepare(self, x: Any, **keywords: Any) -> Any:
        return x if isinstance(x, WindowDataset) else self.panel(x, **keywords)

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
        """Sample `n_paths` continuations of each series, feeding each value back.

        Args:
            horizon: The number of steps. Closed ones do not count.
            future: The covariates of those steps.
            nonnegative: Whether the paths of a series that was never negative are floored at zero.
            joint: If False, there are means and quantiles alone, which can be much faster.
            **keywords: They describe the series, as in `fit`.
        """
        self.require_trained()
        checks.count("horizon", horizon, checks.MAX_HORIZON)
        checks.count("n_paths", n_paths, checks.MAX_PATHS)
        panel = self.study(self.panel(series, known=known_columns(future), **keywords))
        self.check_history(panel)
        checks.result_size(len(panel.series), n_paths, horizon, panel.schema.n_channels)
        known, rng = line_up(future, panel, horizon).values, generator(seed)
        steps = np.array(panel.by_span(lambda one: panel.steps_ahead(one, horizon)))
        borrowers = borrowing.Borrowers(panel, panel.studied and panel.studied[1])
        draw = functools.partial(
            self.simulate if joint else self.marginals, n_paths=n_paths, rng=rng
        )
        paths = _paths_at(steps, borrowers.panel, known, draw)
        borrowers.restore(paths, steps, rng)
        if not np.isfinite(paths).all():
            raise checks.DivergenceError(
                "The paths overflowed: the model is explosive. Use a shorter horizon."
            )
        if nonnegative:
            lowest = np.stack([np.fmin.reduce(one.values) for one in panel.targets().series])
            np.maximum(paths, np.where(lowest >= 0, 0, -np.inf)[:, None, None], out=paths)
        return Forecast(paths, panel, joint, self.is_stratified(panel, n_paths))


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
