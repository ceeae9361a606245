"""From series to their forecast in one call. The command does the same."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_gen import checks
from keras_gen.models.causal_conv_ar import CausalConvAR
from keras_gen.models.forecaster import Forecaster
from keras_gen.models.wavenet import WaveNet
from keras_gen.seeds import generator
from keras_gen.series.forecast import Forecast
from keras_gen.series.future import Future, known_columns, line_up
from keras_gen.series.inputs import KEYWORDS
from keras_gen.series.panel import Panel

# A fit takes seconds. It gains where series teach one another, or where channels move together.
LEAST_SERIES, LEAST_VALUES = 20, 2000
LEAST_WITH_COVARIATES = 20_000  # far more than a forecast reads, so a fit sees more of their effect
MOST_FITTED = 5000  # series; a fit draws only a few windows from each of so many
_PART_VALUES = 2**21


def forecast(
    series: Any,
    horizon: int,
    n_paths: int = 100,
    seed: int | None = None,
    *,
    season: int | None = None,
    future: Any = None,
    nonnegative: bool = True,
    joint: bool = True,
    model: Forecaster | None = None,
    verbose: int = 1,
    **keywords: Any,
) -> Forecast:
    """Forecast with the pretrained `WaveNet`, after a fit if the data can pay for one.

    Args:
        series: One or many, in any form that the models take.
        horizon, n_paths, seed, future, nonnegative, joint: As in a model's `forecast`.
        season: The number of steps in a cycle. If None it comes from the dates or the values.
        model: To use instead. One that has seen data is taken as it is.
        verbose: Unless it is 0, a line on standard error says what was done.
        **keywords: Those of `fit`. With `epochs`, there is a fit however small the data.

    Returns:
        A `Forecast`, whose `method` is that line, and whose `model` made it.
    """
    model = WaveNet(season, seed=seed) if model is None else model
    request = Request.of(model, series, horizon, n_paths, future, keywords)
    checks.result_size(len(request.panel.series), n_paths, horizon, request.panel.schema.n_channels)
    method = request.prepare()
    (result,) = request.forecasts(seed, whole=True, nonnegative=nonnegative, joint=joint)
    result.model, result.method = model, method
    if verbose:
        print(method, file=sys.stderr)
    return result


@dataclass
class Request:
    """The steps of `forecast`. The command takes them one by one, and writes as it goes."""

    model: Forecaster
    panel: Panel
    future: Future
    n_paths: int
    fit: dict[str, Any]

    @classmethod
    def of(
        cls, model: Forecaster, series: Any, horizon: int, n_paths: int, future: Any, keywords: dict
    ) -> "Request":
        """Refuses bad input before any fit."""
        checks.count("horizon", horizon, checks.MAX_HORIZON)
        checks.count("n_paths", n_paths, checks.MAX_PATHS)
        model.check_fit_arguments(keywords)
        describing = {key: value for key, value in keywords.items() if key in KEYWORDS}
        panel = model.panel(series, known=known_columns(future), **describing)
        fit = {key: value for key, value in keywords.items() if key not in KEYWORDS}
        return cls(model, panel, line_up(future, panel, horizon), n_paths, fit)

    def prepare(self, **fit: Any) -> str:
        """Train the model if that is due, and say what was done."""
        method = train_if_it_pays(self.model, self.panel, self.fit | fit)
        panel = self.panel = self.model.study(self.panel)
        details = [self.model.describe(panel)] if isinstance(self.model, WaveNet) else []
        if n := len(panel.skipped):
            details.append(f"{n:,} series left out ({checks.listing(panel.skipped, 3)})")
        details += panel.notes
        return f"{method}{': ' * bool(details)}{'; '.join(details)}."

    def forecasts(self, seed: int | None, whole: bool, **options: Any) -> Iterator[Forecast]:
        """Of all series, or of as many at a time as take little memory."""
        panel, known, rng = self.panel, self.future.values, generator(seed)
        horizon, n = known.shape[1], len(known)
        size = (
            n
            if whole
            else max(_PART_VALUES // (self.n_paths * horizon * panel.schema.n_channels), 1)
        )
        for part in (slice(start, start + size) for start in range(0, n, size)):
            some, future = panel.with_series(panel.series[part]), Future(known[part])
            yield self.model.forecast(some, horizon, self.n_paths, rng, future=future, **options)


def train_if_it_pays(model: Forecaster, panel: Panel, fit: dict[str, Any]) -> str:
    """Returns what was done."""
    if model.has_state:
        return "The given model, as it was"
    if isinstance(model, CausalConvAR):
        return f"An autoregression of order {model.solve(panel).order}"
    if isinstance(model, WaveNet) and not (model.needs_fit or "epochs" in fit):
        if not _pays(panel):
            return "The pretrained WaveNet, without a fit"
        chosen = np.sort(generator(0).permutation(len(panel.series))[:MOST_FITTED])
        panel = panel.with_series([panel.series[index] for index in chosen])
    model.fit(panel, **{"verbose": 0, **fit})
    return f"{type(model).__name__}, fitted to {panel.lengths.sum():,} values"


def _pays(panel: Panel) -> bool:
    schema, channels = panel.schema, panel.schema.n_channels - panel.n_past
    n_values = panel.lengths.sum() * channels
    together = len(panel.series) >= LEAST_SERIES or channels > 1
    return bool(
        (together and n_values >= LEAST_VALUES)
        or (schema.n_covariates and n_values >= LEAST_WITH_COVARIATES)
        or schema.n_static  # only a fit can use these
        or panel.series[0].weights is not None
    )
