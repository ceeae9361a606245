"""The forecasting interface that both models share."""

import math
from typing import Any

import numpy as np

from keras_gen import checks
from keras_gen.autoregressive.forecast import Forecast
from keras_gen.autoregressive.series.future import future_covariates
from keras_gen.autoregressive.series.inputs import KEYWORDS, as_panel
from keras_gen.autoregressive.series.panel import Panel
from keras_gen.autoregressive.windows import WindowDataset
from keras_gen.training.model import GenerativeModel
from keras_gen.training.plan import Job


class Forecaster(GenerativeModel):
    """Its `Learned` has a `schema`."""

    fit_keywords = KEYWORDS

    def simulate(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """`(series, n_paths, horizon, channels)`, given `(series, horizon, covariates)`."""
        raise NotImplementedError

    def check_history(self, panel: Panel) -> None:
        """Refuse series that the model cannot continue."""
        raise NotImplementedError

    def panel(self, data: Any, **keywords: Any) -> Panel:
        """`data` in the one internal form, checked against what the model was built for."""
        schema = self.learned.schema if self.built else None
        return as_panel(data.panel if isinstance(data, WindowDataset) else data, schema, **keywords)

    def training_and_validation(self, job: Job) -> tuple[Panel, Panel | None, np.ndarray | None]:
        """Also where the targets of each validation series begin: the rest is only their past."""
        panel = self.panel(job.data, **job.extras)
        if job.validation_data is not None:
            given = job.validation_data
            paired = isinstance(given, tuple) and panel.schema.n_covariates > 0
            data, covariates = given if paired else (given, None)
            data = data.panel if isinstance(data, WindowDataset) else data
            validation = as_panel(data, panel.schema, covariates=covariates)
            return panel, validation, np.zeros(len(validation.series), int)
        if not job.validation_split:
            return panel, None, None
        if isinstance(job.data, WindowDataset):
            raise ValueError("validation_split needs plain data; pass validation_data instead.")
        cuts = np.array([n - math.ceil(job.validation_split * n) for n in panel.lengths])
        return panel.until(cuts), panel, cuts

    def forecast(
        self,
        series: Any,
        horizon: int,
        n_paths: int = 100,
        seed: int | None = None,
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
        panel, schema = self.panel(series, **keywords), self.learned.schema
        self.check_history(panel)
        # A gap at the end of a series is simulated through, which widens the intervals.
        ends = np.array([_observed_length(one.values) for one in panel.series])
        gaps = panel.lengths - ends
        checks.result_size(len(ends), n_paths, horizon + int(gaps.max()), schema.n_channels)
        known = np.full((len(ends), gaps.max() + horizon, schema.n_covariates), np.nan)
        for i, part in enumerate(future_covariates(future, panel, schema, horizon)):
            known[i, : gaps[i] + horizon] = np.vstack([panel.series[i].covariates[ends[i] :], part])
        paths = self.simulate(panel.until(ends), known, n_paths, np.random.default_rng(seed))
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
