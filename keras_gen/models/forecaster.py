"""The forecasting interface that both models share."""

import math
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.models.base import GenerativeModel
from keras_gen.models.stateful import State
from keras_gen.seeds import Seed, generator
from keras_gen.series.forecast import Forecast
from keras_gen.series.future import future_covariates
from keras_gen.series.inputs import KEYWORDS, as_panel
from keras_gen.series.panel import Panel, Schema
from keras_gen.series.windows import WindowDataset
from keras_gen.training.plan import Job


def panel_of(data: Any, **keywords: Any) -> Panel:
    return as_panel(data.panel if isinstance(data, WindowDataset) else data, **keywords)


class Forecaster(GenerativeModel[State]):
    """A model of time series. Its state has a `schema`, and it implements `simulate`.

    Every method that takes series also takes `time=`, `value=`, `id=`, `channels=`, `covariates=`
    and `static=`. Those that train take a `sample_weight` for each series or for each value.
    """

    data_keywords = KEYWORDS
    dataset_type = WindowDataset

    def simulate(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """`(series, n_paths, horizon, channels)`, given `(series, horizon, covariates)`."""
        raise NotImplementedError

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
        parts = [part if panel.channels else part[:, 0] for part in self.next_values(panel)]
        if not panel.many:
            return parts[0]
        return np.stack(parts) if isinstance(x, np.ndarray) else parts

    def forecast(
        self,
        series: Any,
        horizon: int,
        n_paths: int = 100,
        seed: Seed = None,
        *,
        future: Any = None,
        nonnegative: bool = True,
        **keywords: Any,
    ) -> Forecast:
        """Sample `n_paths` continuations of each series, feeding each value back.

        `future` holds the covariates of the `horizon` steps. With `nonnegative`, the paths of a
        series that was never negative are floored at zero. Other keywords are those of `fit`.
        """
        self.require_trained()
        checks.count("horizon", horizon, checks.MAX_HORIZON)
        checks.count("n_paths", n_paths, checks.MAX_PATHS)
        panel = self.panel(series, **keywords)
        schema = self.schema or panel.schema
        self.check_history(panel)
        # A gap at the end of a series is simulated through, which widens the intervals.
        ends = np.array([_observed_length(one.values) for one in panel.series])
        gaps = panel.lengths - ends
        checks.result_size(len(ends), n_paths, horizon + int(gaps.max()), schema.n_channels)
        known = np.full((len(ends), gaps.max() + horizon, schema.n_covariates), np.nan)
        for i, part in enumerate(future_covariates(future, panel, schema, horizon)):
            known[i, : gaps[i] + horizon] = np.vstack([panel.series[i].covariates[ends[i] :], part])
        paths = self.simulate(panel.until(ends), known, n_paths, generator(seed))
        if gaps.any():
            paths = np.stack([part[:, gap : gap + horizon] for part, gap in zip(paths, gaps)])
        if not np.isfinite(paths).all():
            raise checks.DivergenceError(
                "The paths overflowed: the model is explosive. Use a shorter horizon."
            )
        if nonnegative:
            lowest = np.stack([np.nanmin(one.values, axis=0) for one in panel.series])
            np.maximum(paths, np.where(lowest >= 0, 0, -np.inf)[:, None, None], out=paths)
        return Forecast(paths, panel)


def _observed_length(values: np.ndarray) -> int:
    if not np.isnan(values[-1]).all():
        return len(values)
    return int(np.flatnonzero(~np.isnan(values).all(axis=1))[-1]) + 1
