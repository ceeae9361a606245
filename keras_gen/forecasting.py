"""From series to their forecast in one call. The command does the same."""

import sys
from typing import Any

from keras_gen import checks
from keras_gen.models.causal_conv_ar import CausalConvAR
from keras_gen.models.forecaster import Forecaster
from keras_gen.models.wavenet import WaveNet
from keras_gen.series.forecast import Forecast
from keras_gen.series.future import future_covariates
from keras_gen.series.inputs import KEYWORDS
from keras_gen.series.panel import Panel

# A fit takes seconds. It gains where series teach one another, or where channels move together.
LEAST_SERIES, LEAST_VALUES = 20, 2000
LEAST_WITH_COVARIATES = 20_000  # far more than a forecast reads, so a fit sees more of their effect


def forecast(
    series: Any,
    horizon: int,
    n_paths: int = 100,
    seed: int | None = None,
    *,
    season: int | None = None,
    future: Any = None,
    nonnegative: bool = True,
    model: Forecaster | None = None,
    verbose: int = 1,
    **keywords: Any,
) -> Forecast:
    """Forecast with the pretrained `WaveNet`, after a fit if the data can pay for one.

    Args:
        series: One or many, in any form that the models take.
        horizon, n_paths, seed, future, nonnegative: As in a model's `forecast`.
        season: The number of steps in a cycle. If None it comes from the dates or the values.
        model: To use instead. One that has seen data is taken as it is.
        verbose: Unless it is 0, a line on standard error says what was done.
        **keywords: Those of `fit`. With `epochs`, there is a fit however small the data.

    Returns:
        A `Forecast`, whose `method` is that line, and whose `model` made it.
    """
    checks.count("horizon", horizon, checks.MAX_HORIZON)
    checks.count("n_paths", n_paths, checks.MAX_PATHS)
    model = WaveNet(season, seed=seed) if model is None else model
    model.check_fit_arguments(keywords)
    panel = model.panel(series, **{key: keywords.pop(key) for key in KEYWORDS if key in keywords})
    checks.result_size(len(panel.series), n_paths, horizon, panel.schema.n_channels)
    future_covariates(future, panel, model.schema or panel.schema, horizon)  # refuse before a fit

    if model.has_state:
        method = "The given model, as it was"
    elif isinstance(model, CausalConvAR):
        method = f"An autoregression of order {model.solve(panel).order}"
    elif not isinstance(model, WaveNet) or model.needs_fit or "epochs" in keywords or _pays(panel):
        model.fit(panel, verbose=0, **keywords)
        method = f"{type(model).__name__}, fitted to {panel.lengths.sum():,} values"
    else:
        method = "The pretrained WaveNet, without a fit"
    result = model.forecast(panel, horizon, n_paths, seed, future=future, nonnegative=nonnegative)
    details = f": {model.describe(panel)}" if isinstance(model, WaveNet) else ""
    result.model, result.method = model, f"{method}{details}."
    if verbose:
        print(result.method, file=sys.stderr)
    return result


def _pays(panel: Panel) -> bool:
    schema = panel.schema
    n_values = panel.lengths.sum() * schema.n_channels
    together = len(panel.series) >= LEAST_SERIES or schema.n_channels > 1
    return bool(
        (together and n_values >= LEAST_VALUES)
        or (schema.n_covariates and n_values >= LEAST_WITH_COVARIATES)
        or schema.n_static  # only a fit can use these
        or panel.series[0].weights is not None
    )
