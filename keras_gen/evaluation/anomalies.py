"""How surprising each value of a series was, given all that came before it."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from keras_gen.forecasting import chosen_model, panel_and_fit, train_if_it_pays
from keras_gen.models.forecaster import Forecaster
from keras_gen.seeds import generator
from keras_gen.series import tails
from keras_gen.series.forecast import labels
from keras_gen.series.future import Future
from keras_gen.series.panel import Panel, Shared

N_PATHS = 1000
LEAST_BEFORE = 5  # values, or a season, unless that is over a quarter of the series
_AT_ONCE = 1024  # values


def anomalies(
    series: Any,
    *,
    season: int | None = None,
    model: Forecaster | None = None,
    seed: int | None = 0,
    **keywords: Any,
) -> pd.DataFrame:
    """How surprising each value was, beside the forecast that was made one step before.

    Args:
        series: One series or many, in any form that `kg.forecast` takes.
        season: The number of steps in a cycle. If None it comes from the dates or the values.
        model: To use in place of the pretrained `WaveNet`.
        seed: Makes the result repeatable.
        **keywords: They describe the series, as in `kg.forecast`.

    Returns:
        A row for each `value`, with the median that was `expected`, the `low` and `high` ends of
        the 99% interval, and the `tail_probability`: twice the chance of a value as far out on its
        side. These are NaN where a value has too little before it. `kg.plots.anomalies` draws it.

    Example:
        >>> found = kg.anomalies([10, 12, 11, 9, 10, 11, 12, 9, 10, 11, 90, 10, 12])
        >>> found.nsmallest(1, "tail_probability")["value"].tolist()
        [90.0]
    """
    model = chosen_model(model, season, seed)
    panel, fit = panel_and_fit(model, series, keywords)
    train_if_it_pays(model, panel, fit)
    season = model.season_of(panel)
    panel = dataclasses.replace(panel, shared=Shared(season))  # a pattern would know later values
    values, offsets = panel.targets().packed.rows.astype(float), panel.packed.offsets
    which = np.repeat(np.arange(len(panel.series)), panel.lengths)
    places = np.arange(len(values)) - offsets[which]
    known = np.isfinite(panel.packed.rows).all(axis=1)
    before = np.cumsum(known) - known
    least = np.maximum(
        np.minimum(max(season, LEAST_BEFORE), panel.lengths // 4), model.least_history
    )
    judged = np.isfinite(values).any(axis=1) & (before - before[offsets[which]] >= least[which])
    rows, rng = np.flatnonzero(judged), generator(seed)
    rows = rows[places[rows].argsort(kind="stable")]  # histories of like lengths go together
    centre, results = np.full((2, 3, *values.shape), np.nan)
    smooth = np.isfinite(values) & judged[:, None]
    ranks = (np.array(tails.CENTRE) * N_PATHS).astype(int)
    for part in (rows[start : start + _AT_ONCE] for start in range(0, len(rows), _AT_ONCE)):
        paths = _next_paths(model, panel, which[part], places[part], rng)
        centre[:, part], results[:, part] = paths[ranks], tails.from_paths(values[part], paths)
        smooth[part] &= (paths[ranks] < paths[ranks + 1]).all(axis=0)
    for offset, length in zip(offsets, panel.lengths):
        for channel, usable in enumerate(smooth[offset : offset + length].T):
            if len(rows := offset + np.flatnonzero(usable)):
                results[:, rows, channel] = tails.from_errors(
                    values[rows, channel], centre[:, rows, channel], places[rows]
                )

    dates = panel.by_span(lambda one: panel.dates(one, 0, len(one.values)))
    columns = labels(panel, dates) | {"value": values.ravel(), "expected": centre[1].ravel()}
    columns |= dict(zip(("low", "high", "tail_probability"), results.reshape(3, -1)))
    return pd.DataFrame(columns).dropna(subset="value", ignore_index=True)


def _next_paths(
    model: Forecaster, panel: Panel, which: np.ndarray, places: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """`(N_PATHS, values, channels)`, sorted: for each place in a series, from all before it."""
    chosen = [(panel.series[index], place) for index, place in zip(which, places)]
    histories = panel.with_series([series.until(place) for series, place in chosen])
    future = Future(np.array([series.covariates[place, None] for series, place in chosen]))
    forecast = model.forecast(histories, 1, N_PATHS, rng, future=future, joint=False)
    return np.sort(forecast.all_paths[:, :, 0], axis=1).swapaxes(0, 1)
