"""Score forecasts on the last windows of each series, beside naive forecasts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from keras_gen import checks
from keras_gen.forecasting import chosen_model, train_if_it_pays
from keras_gen.seeds import generator
from keras_gen.series.forecast import Forecast, labels
from keras_gen.series.future import Future
from keras_gen.series.inputs import TIMING
from keras_gen.series.panel import Panel

LEVELS = np.arange(1, 10) / 10
COVERAGE = 0.8  # between the first and the last level
LEAST_LASTING = 0.25  # of the series reach the last window, where all are of one time


@dataclass
class Backtest:
    """What `kg.backtest` found. The measures are MASE, sMAPE (%), wQL, coverage and bias.

    Attributes:
        summary: The measures of the model, of naive and of seasonal naive, a row for each.
        by_horizon: The same for each step ahead.
        by_series: The model's measures on each series, with the worst MASE first.
        frame: Each forecast of the model, beside its `origin` and the truth `y`.
        forecasts: The `Forecast` of each window, earliest first.
        season: That of MASE and of seasonal naive.
        skipped: By name, why a series was not tested.

    Example:
        >>> result = kg.backtest(kg.CausalConvAR(2), kg.datasets.sunspots(), horizon=5)
        >>> result.frame.shape, len(result.forecasts)
        ((15, 8), 3)
        >>> result.plot().savefig("scores.png")
    """

    summary: pd.DataFrame
    by_horizon: pd.DataFrame
    by_series: pd.DataFrame
    frame: pd.DataFrame
    forecasts: list[Forecast]
    season: int
    skipped: dict[Any, str]

    def __repr__(self) -> str:
        skipped = f"\nNot tested: {checks.listing(self.skipped, 5)}" if self.skipped else ""
        return self.summary.to_string(float_format="{:.4g}".format) + skipped

    def plot(self) -> Any:
        """Each measure by the number of steps ahead, for the model and both naive forecasts.

        Returns:
            A matplotlib figure.
        """
        from keras_gen.plots.series import scores_by_horizon

        return scores_by_horizon(self.by_horizon.drop(columns="bias"), COVERAGE)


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
    """Forecast the last `windows` stretches of `horizon` steps, each from all before it.

    Args:
        model: None, to do what `kg.forecast` does. Or a model, of which a fresh copy is fitted
            once, on the data before the first window.
        series: One series or many, in any form that `kg.forecast` takes.
        horizon: The number of steps in a window.
        windows: The number of windows.
        n_paths: The number of paths of each forecast.
        seed: Makes the result repeatable.
        season: For MASE and the seasonal naive forecast; by default the model's or the dates'.
        nonnegative: Whether the paths of a series that was never negative are floored at zero.
        fit: Arguments for `fit`, such as `{"epochs": 5}`.
        **keywords: They describe the series, as in `kg.forecast`. Covariates count as known in
            advance, unless they are `past_covariates`.

    Returns:
        A `Backtest`, which prints as its `summary`.

    Example:
        >>> result = kg.backtest(None, kg.datasets.co2(), horizon=26, windows=2)
        >>> list(result.summary.index), list(result.summary)
        (['WaveNet', 'naive', 'seasonal naive'], ['MASE', 'sMAPE', 'wQL', 'coverage', 'bias'])
    """
    checks.count("horizon", horizon, checks.MAX_HORIZON)
    checks.count("windows", windows)
    checks.count("n_paths", n_paths, checks.MAX_PATHS)
    copy = chosen_model(model, season if model is None else None, seed).fresh_copy()
    remembered = model.schema.columns if model is not None and model.schema else {}
    remembered = {
        k: v for k, v in remembered.items() if k in TIMING or isinstance(series, pd.DataFrame)
    }
    panel = copy.panel(series, **remembered | {k: v for k, v in keywords.items() if v is not None})
    checks.result_size(windows, len(panel.series), n_paths, horizon, panel.schema.n_channels)
    season = (
        checks.optional_count("season", season) or getattr(copy, "season", None) or panel.season
    )
    origins, taught = _origins(panel, horizon, windows)
    if origins[0].max() < season + 2:
        longest = panel.series[panel.lengths.argmax()]
        raise ValueError(
            f"{panel.label(longest)} is too short: it has {len(longest.values)} values, and "
            f"{windows} windows of {horizon} with season {season} need "
            f"{windows * horizon + season + 2}."
        )
    training = _until(panel, taught, taught > 0, copy.least_history)[1]
    if model is None:
        train_if_it_pays(copy, training, fit or {})
    else:
        copy.fit(training, **{"verbose": 0, **(fit or {})})

    rng, tested = generator(seed), []
    for stops in origins:
        which, history = _until(
            panel, stops, (stops > 0) & (stops < panel.lengths), copy.least_history
        )
        if len(which):
            steps = history.steps_ahead(horizon)
            truth, future = _after(panel, which, stops[which], steps)
            forecast = copy.forecast(
                history, horizon, n_paths, rng, future=future, nonnegative=nonnegative
            )
            tested.append(_Window(forecast, which, truth, steps))
    return _scored(type(copy).__name__, panel, tested, season)


@dataclass
class _Window:
    forecast: Forecast
    which: np.ndarray  # the numbers of its series
    truth: np.ndarray  # (series, horizon, channels)
    steps: np.ndarray  # (series, horizon) after the origin; closed ones are skipped


def _origins(panel: Panel, horizon: int, windows: int) -> tuple[np.ndarray, np.ndarray]:
    """How many values each series has before each window, and how many of them a fit may see.

    The origins are common to all, unless few series last until the end: then each has its own.
    """
    ends, starts = panel.ends, panel.starts
    back = horizon * np.arange(windows, 0, -1)[:, None]
    if panel.spacing and panel.spacing.unit == "number" and not starts.any():  # each counts its own
        return ends - back, ends - back[0]
    if np.mean(ends > ends.max() - horizon) >= LEAST_LASTING:
        ends = 0 * ends + ends.max()
    if panel.closes:
        earlier, stops = np.append(0, np.cumsum(panel.is_open)), ends - starts.min()
        back = stops + 1 - np.searchsorted(earlier, earlier[stops] - back, "right")
    origins = ends - back
    # No series may show the model a time that another is tested on.
    earliest = origins[0].min(where=origins[0] > starts, initial=ends.max())
    return origins - starts, np.minimum(origins[0], earliest) - starts


def _until(
    panel: Panel, stops: np.ndarray, wanted: np.ndarray, least: int
) -> tuple[np.ndarray, Panel]:
    """The `wanted` series that have enough values before their stops."""
    cut = {index: panel.series[index].until(stops[index]) for index in np.flatnonzero(wanted)}
    cut = {index: series for index, series in cut.items() if series.n_known >= least}
    return np.array(list(cut), int), panel.with_series(list(cut.values()))


def _after(
    panel: Panel, which: np.ndarray, stops: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, Future]:
    values, known = (
        np.take_along_axis(rows.windows(which, stops, steps.max() + 1), steps[..., None], axis=1)
        for rows in (panel.packed, panel.covariates)
    )
    return values[..., : values.shape[2] - panel.n_past], Future(known)


def _scored(name: str, panel: Panel, windows: list[_Window], season: int) -> Backtest:
    truth = np.concatenate([window.truth for window in windows])
    pasts = [s.values[:, : truth.shape[2]] for w in windows for s in w.forecast.history.series]
    steps = np.concatenate([window.steps for window in windows])
    scale = np.array([naive_error(values, season) for values in pasts])[:, None]
    mean = np.concatenate([window.forecast.all_paths.mean(axis=1) for window in windows])
    quantiles = np.concatenate([window.forecast.all_quantiles(LEVELS) for window in windows], 1)
    models = {name: (quantiles, mean)}
    for label, lag in (("naive", 1), ("seasonal naive", season)):
        naive = np.stack([_naive(values, lag, ahead) for values, ahead in zip(pasts, steps)], 1)
        models[label] = naive, naive[len(LEVELS) // 2]
    terms = {label: _terms(truth, *parts, scale) for label, parts in models.items()}

    def scores(groups: np.ndarray, each: pd.DataFrame) -> pd.DataFrame:
        means = each.groupby(np.broadcast_to(groups, truth.shape).ravel()).mean()
        size = means.pop("size").replace(0, np.nan)
        return means.assign(wQL=means["wQL"] / size, bias=means["bias"] / size)

    ahead = np.arange(1, truth.shape[1] + 1)[:, None]
    summary = pd.concat({label: scores(np.zeros(1), each) for label, each in terms.items()})
    by_horizon = {label: scores(ahead, each) for label, each in terms.items()}
    which = np.concatenate([window.which for window in windows])[:, None, None]
    by_series = scores(which, terms[name])
    by_series["seasonal naive MASE"] = scores(which, terms["seasonal naive"])["MASE"]
    names = [panel.series[index].name for index in by_series.index]
    by_series.index = pd.Index(names)
    ids = panel.columns.get("id")
    by_series.index.names = ids if by_series.index.nlevels > 1 else ["unique_id"]
    tested, why = set(names), "It has no values both before and after an origin."
    untested = {series.name: why for series in panel.series if series.name not in tested}
    return Backtest(
        summary.droplevel(1).rename_axis("model"),
        pd.concat(by_horizon, names=["model", "horizon"]),
        by_series.sort_values("MASE", ascending=False, kind="stable"),
        pd.concat([_tidy(window) for window in windows], ignore_index=True),
        [window.forecast for window in windows],
        season,
        panel.skipped | untested,
    )


def _tidy(window: _Window) -> pd.DataFrame:
    history, frame = window.forecast.history, window.forecast.to_frame()
    _, horizon, channels = window.truth.shape
    lasts = history.by_span(lambda one: history.dates(one, len(one.values) - 1, len(one.values)))
    more = {
        "origin": labels(history, lasts)["ds"].repeat(horizon),
        "horizon": np.resize(np.arange(1, horizon + 1).repeat(channels), len(frame)),
        "y": window.truth.ravel(),
    }
    for name, values in more.items():
        frame.insert(frame.columns.get_loc("mean"), name, values)
    return frame


def naive_error(values: np.ndarray, season: int) -> np.ndarray:
    """The scale of MASE, by channel; NaN where it is zero or was never seen."""
    errors = np.abs(values[season:] - values[:-season])
    total = np.nansum(errors, axis=0)
    return np.where(total > 0, total, np.nan) / np.maximum(np.isfinite(errors).sum(axis=0), 1)


def _naive(values: np.ndarray, season: int, steps: np.ndarray) -> np.ndarray:
    """Quantiles of a random walk from season to season, with Gaussian steps."""
    season = season if len(values) >= season else 1
    last = values[-season:]
    if np.isnan(last).any():
        frame = pd.DataFrame(values, dtype="float64")
        last = frame.groupby(frame.index % season).ffill().ffill().bfill().to_numpy()[-season:]
    spread = naive_error(values, season) * np.sqrt(np.pi / 2)
    spread = np.nan_to_num(spread) * np.sqrt(steps // season + 1)[:, None]
    return last[steps % season] + ndtri(LEVELS)[:, None, None] * spread


def _terms(
    truth: np.ndarray, quantiles: np.ndarray, mean: np.ndarray, scale: np.ndarray
) -> pd.DataFrame:
    """What each value adds to each measure; NaN in gaps. `quantiles` has an axis of `LEVELS`."""
    median, errors = quantiles[len(LEVELS) // 2], truth - quantiles
    levels, size = LEVELS[:, None, None, None], np.abs(truth) + np.abs(median)
    terms = {
        "MASE": np.abs(truth - median) / scale,
        "sMAPE": 200 * np.abs(truth - median) / np.where(size == 0, 1, size),
        "wQL": 2 * np.maximum(levels * errors, (levels - 1) * errors).mean(axis=0),
        "coverage": (quantiles[0] <= truth) * (truth <= quantiles[-1]) + 0 * truth,
        "bias": mean - truth,
        "size": np.abs(truth),
    }
    return pd.DataFrame({name: values.ravel() for name, values in terms.items()})
