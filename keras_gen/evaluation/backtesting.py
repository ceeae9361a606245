"""Score forecasts on the last windows of each series, beside naive forecasts."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from keras_gen import checks
from keras_gen.seeds import generator
from keras_gen.series.forecast import Forecast
from keras_gen.series.inputs import as_panel
from keras_gen.series.panel import Packed, Panel

LEVELS = np.arange(1, 10) / 10
COVERAGE = 0.8  # between the first and the last level


@dataclass
class Backtest:
    summary: pd.DataFrame  # a row for each model; MASE, sMAPE (%), wQL and coverage
    by_horizon: pd.DataFrame  # the same for each model and step ahead
    forecasts: list[Forecast]  # one for each window, earliest first
    season: int

    def __repr__(self) -> str:
        return self.summary.to_string(float_format="{:.4g}".format)

    def plot(self) -> Any:
        from keras_gen.plots.series import scores_by_horizon

        return scores_by_horizon(self.by_horizon, COVERAGE)


def backtest(
    model: Any,
    series: Any,
    horizon: int,
    windows: int = 3,
    n_paths: int = 100,
    seed: int | None = 0,
    *,
    season: int | None = None,
    nonnegative: bool = True,
    fit: dict[str, Any] | None = None,
    **keywords: Any,
) -> Backtest:
    """Forecast the last `windows` stretches of `horizon` values, each from all before it.

    A fresh copy of `model` is fitted once, with the arguments `fit`, on the data before the first
    origin. `season`, for MASE and the seasonal naive forecast, is by default the model's or the
    dates'. Other keywords describe the data, as in `fit`.
    """
    checks.count("horizon", horizon, checks.MAX_HORIZON)
    checks.count("windows", windows)
    checks.count("n_paths", n_paths, checks.MAX_PATHS)
    remembered = model.schema.columns if model.schema and isinstance(series, pd.DataFrame) else {}
    panel = as_panel(
        series, **{**remembered, **{k: v for k, v in keywords.items() if v is not None}}
    )
    checks.result_size(windows, len(panel.series), n_paths, horizon, panel.schema.n_channels)
    season = checks.optional_count("season", season) or getattr(model, "season", None)
    season = season or panel.season
    origins = panel.lengths - horizon * np.arange(windows, 0, -1)[:, None]
    for one, first in zip(panel.series, origins[0]):
        if first < season + 2:
            raise ValueError(
                f"{panel.label(one)} is too short: it has {len(one.values)} values, and {windows} "
                f"windows of {horizon} with season {season} need {windows * horizon + season + 2}."
            )
    copy = model.fresh_copy()
    copy.fit(_before_any_origin(panel, origins[0]), **{"verbose": 0, **(fit or {})})

    values, everyone = panel.packed, np.arange(len(panel.series))
    covariates = Packed.of([one.covariates for one in panel.series])
    rng = generator(seed)
    forecasts, truths, scales = [], [], []
    quantiles: dict[str, list] = {type(copy).__name__: [], "naive": [], "seasonal naive": []}
    for stops in origins:
        history, future = panel.until(stops), None
        if panel.schema.n_covariates:
            future = covariates.windows(everyone, stops, horizon)
            future = future if panel.many else future[0]
        forecast = copy.forecast(
            history, horizon, n_paths, rng.integers(2**31), future=future, nonnegative=nonnegative
        )
        forecasts.append(forecast)
        truths.append(values.windows(everyone, stops, horizon))
        scales.append([naive_error(one.values, season) for one in history.series])
        naive = [
            np.stack([_naive(s.values, lag, horizon) for s in history.series], 1)
            for lag in (1, season)
        ]
        for name, result in zip(quantiles, [forecast.all_quantiles(LEVELS), *naive]):
            quantiles[name].append(result)

    truth, scale = np.concatenate(truths), np.concatenate(scales)[:, None]
    joined = {name: np.concatenate(parts, axis=1) for name, parts in quantiles.items()}
    summary = pd.DataFrame({name: scores(truth, q, scale) for name, q in joined.items()}).T
    steps = pd.RangeIndex(1, horizon + 1, name="horizon")
    by_horizon = {
        name: pd.DataFrame(scores(truth, q, scale, (0, 2)), steps) for name, q in joined.items()
    }
    return Backtest(
        summary.rename_axis("model"), pd.concat(by_horizon, names=["model"]), forecasts, season
    )


def _before_any_origin(panel: Panel, origins: np.ndarray) -> Panel:
    """With dates, no series may show the model a time that another is tested on."""
    if panel.spacing is None:
        return panel.until(origins)
    earliest = min(panel.dates(one, stop, stop + 1)[0] for one, stop in zip(panel.series, origins))
    stops = [
        (panel.dates(one, 0, stop) < earliest).sum() for one, stop in zip(panel.series, origins)
    ]
    usable = [one.until(stop) for one, stop in zip(panel.series, stops) if stop >= origins.min()]
    return panel.with_series(usable)


def naive_error(values: np.ndarray, season: int) -> np.ndarray:
    """The scale of MASE, by channel; NaN where it is zero."""
    errors = np.abs(values[season:] - values[:-season])
    total = np.nansum(errors, axis=0)
    return np.where(total > 0, total, np.nan) / np.maximum(np.isfinite(errors).sum(axis=0), 1)


def _naive(values: np.ndarray, season: int, horizon: int) -> np.ndarray:
    """Quantiles of a random walk from season to season, with Gaussian steps."""
    steps, frame = np.arange(horizon), pd.DataFrame(values[-50 * season :], dtype="float64")
    filled = frame.groupby(frame.index % season).ffill().ffill().bfill().to_numpy()
    spread = naive_error(values, season) * np.sqrt(np.pi / 2)
    spread = np.nan_to_num(spread) * np.sqrt(steps // season + 1)[:, None]
    return filled[-season:][steps % season] + ndtri(LEVELS)[:, None, None] * spread


def scores(truth: np.ndarray, quantiles: np.ndarray, scale: np.ndarray, axis: Any = None) -> dict:
    """`truth` is `(forecasts, horizon, channels)`, and `quantiles` adds an axis of `LEVELS`."""
    median, errors = quantiles[len(LEVELS) // 2], truth - quantiles
    levels = LEVELS[:, None, None, None]
    pinball = np.maximum(levels * errors, (levels - 1) * errors).mean(axis=0)
    covered = np.where(np.isnan(truth), np.nan, (quantiles[0] <= truth) & (truth <= quantiles[-1]))
    size = np.abs(truth) + np.abs(median)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all of it a gap
        return {
            "MASE": np.nanmean(np.abs(truth - median) / scale, axis),
            "sMAPE": 200 * np.nanmean(np.abs(truth - median) / np.where(size == 0, 1, size), axis),
            "wQL": 2 * np.nansum(pinball, axis) / np.nansum(np.abs(truth), axis),
            "coverage": np.nanmean(covered, axis),
        }
