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
    """Forecast one series or many with the pretrained `WaveNet`, after a fit if that can pay.

    Args:
        series: A list, array or `Series` of values; a list of those; a long or a wide DataFrame;
            or the path of a file. NaN is a gap.
        horizon: The number of steps ahead. Closed ones, such as Sundays, do not count.
        n_paths: The number of paths to draw for each series.
        seed: Makes the result repeatable.
        season: The number of steps in a cycle. If None it comes from the dates or the values.
        future: The covariates over the horizon: a DataFrame, or `(horizon, covariates)` arrays.
        nonnegative: Whether the paths of a series that was never negative are floored at zero.
        joint: If False, there are means and quantiles but no paths, which can be much faster.
        model: To use instead. One that has seen data is taken as it is.
        verbose: Unless it is 0, a line on standard error says what was done.
        **keywords: `time`, `id` and `value` name the columns of a table, and `channels` those to
            forecast jointly. `every` sums rows to periods such as "D" or "W", and `absent` says
            whether a step without a row is "zero" or a "gap". `calendar` names holidays, such as
            "US". `covariates` are known in advance, `past_covariates` only in the past, and
            `static` ones once for each series. Any others go to `fit`; `epochs` forces one.

    Returns:
        A `Forecast`. Its `method` says what was done, and its `model` made it.

    Example:
        >>> forecast = kg.forecast(kg.datasets.co2(), horizon=52, verbose=0)
        >>> forecast.median.shape, forecast.paths.shape
        ((52,), (100, 52))
        >>> sales = kg.datasets.pizza()  # a row for each pizza sold
        >>> weekly = kg.forecast(sales, 4, id="type", value="count", every="W", verbose=0)
        >>> sorted(weekly.ids)
        ['chicken', 'classic', 'supreme', 'veggie']
    """
    model = chosen_model(model, season, seed)
    request = Request.of(model, series, horizon, n_paths, future, keywords)
    checks.result_size(len(request.panel.series), n_paths, horizon, request.panel.schema.n_channels)
    method = request.prepare()
    (result,) = request.forecasts(seed, whole=True, nonnegative=nonnegative, joint=joint)
    result.model, result.method = model, method
    if verbose:
        print(method, file=sys.stderr)
    return result


def chosen_model(model: Any, season: int | None, seed: int | None) -> Forecaster:
    if model is None:
        return WaveNet(season, seed=seed)
    if not isinstance(model, Forecaster):
        got = repr(model) if isinstance(model, str | type) else f"a {type(model).__name__}"
        raise ValueError(
            f"model must be None, or a model such as kg.WaveNet() or kg.CausalConvAR(); got {got}."
        )
    if season not in (None, getattr(model, "season", None)):
        name = type(model).__name__
        if not hasattr(model, "season"):
            raise ValueError(f"{name} takes no season.")
        raise ValueError(f"Give the season to the model, as in {name}({season=}).")
    return model


def panel_and_fit(
    model: Forecaster, series: Any, keywords: dict[str, Any], future: Any = None
) -> tuple[Panel, dict[str, Any]]:
    """The series as `keywords` describe them, and the other keywords, which are for `fit`."""
    model.check_fit_arguments(keywords)
    describing = {key: value for key, value in keywords.items() if key in KEYWORDS}
    fit = {key: value for key, value in keywords.items() if key not in KEYWORDS}
    return model.panel(series, known=known_columns(future), **describing), fit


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
        panel, fit = panel_and_fit(model, series, keywords, future)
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
        n_values = self.n_paths * horizon * panel.schema.n_channels
        size = n if whole else max(_PART_VALUES // n_values, 1)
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
