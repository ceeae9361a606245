"""Pictures of time series."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from keras_gen.plots.style import MODEL, REAL, panels, styled

FAN_LEVELS = (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)


@dataclass
class Fan:
    title: str
    dates: pd.Index  # of the past, then of the future
    past: np.ndarray
    quantiles: np.ndarray  # (FAN_LEVELS, horizon)
    size: float = 0.0  # of its series, to find the largest


def _timed(axis: Any, dates: pd.Index, table: pd.DataFrame) -> pd.DataFrame:
    """`table` by its `dates`, with an empty row wherever a night or a weekend is skipped."""
    if not isinstance(dates, pd.DatetimeIndex):
        return table.set_axis(dates)
    axis.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
    axis.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    steps = dates[1:] - dates[:-1]
    usual = steps.median()
    closed = dates[:-1][(steps > 2 * usual) & (usual < pd.Timedelta(hours=12))]
    table = pd.concat([table.set_axis(dates), pd.DataFrame(index=closed)])
    return table.sort_index(kind="stable").tz_localize(None)


def _with_legend(figure: Any, axis: Any) -> Any:
    handles, labels = axis.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure


def largest_fans(fans: list[Fan], n_series: int, most: int = 6) -> Any:
    """The `most` largest, where `fans` hold those of `n_series`."""
    if n_series <= most:
        return fan_charts(fans[:most])
    largest = sorted(fans, key=lambda fan: -fan.size)[:most]
    return fan_charts(largest, f"The largest of {n_series:,} series")


@styled
def fan_charts(fans: list[Fan], title: str = "") -> Any:
    figure, axes = panels(len(fans), 2, (8, 3.4) if len(fans) == 1 else (6, 2.6))
    for axis, fan in zip(axes, fans):
        joined = np.full((len(fan.past), len(FAN_LEVELS)), np.nan)
        joined[-1:] = fan.past[-1:, None]  # the fan opens from the last value
        table = pd.DataFrame(np.vstack([joined, fan.quantiles.T]))
        table = _timed(axis, fan.dates, table.assign(past=pd.Series(fan.past, dtype=float)))
        axis.plot(table["past"], color=REAL, linewidth=1)
        axis.plot(table[3], color=MODEL, linewidth=1.2, label="median")
        for level, (name, alpha) in enumerate([("95%", 0.12), ("80%", 0.2), ("50%", 0.3)]):
            band = table[level], table[len(FAN_LEVELS) - 1 - level]
            axis.fill_between(table.index, *band, color=MODEL, alpha=alpha, linewidth=0, label=name)
        axis.set_title(fan.title, loc="left")
    if title:
        figure.suptitle(title)
    return _with_legend(figure, axes[0])


@styled
def scores_by_horizon(scores: pd.DataFrame, coverage: float) -> Any:
    """`scores` is indexed by model and horizon, with a column for each measure."""
    figure, axes = panels(scores.shape[1], 4, (3.1, 3))
    for axis, measure in zip(axes, scores):
        for (name, line), colour in zip(
            scores[measure].groupby(level=0, sort=False), (MODEL, REAL, "#4c8fc0")
        ):
            axis.plot(line.droplevel(0), ".-", color=colour, label=name, markersize=3)
        axis.set(title=measure, xlabel="steps ahead")
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes[-1].axhline(coverage, color="0.6", linestyle=":")
    axes[-1].set(ylim=(0, 1.02), title=f"coverage of {coverage:.0%} intervals")
    return _with_legend(figure, axes[0])


@styled
def anomalies(found: pd.DataFrame, below: float = 0.01, most: int = 6) -> Any:
    """Series inside their 99% intervals, with the unlikely values marked.

    Args:
        found: What `kg.anomalies` gave.
        below: The tail probability under which a value is marked.
        most: The number of series. Those with the least likely values are shown.

    Returns:
        A matplotlib figure.

    Example:
        >>> kg.plots.anomalies(kg.anomalies(kg.datasets.nile())).savefig("nile.png")
    """
    keys = [name for name in found.columns[: found.columns.get_loc("value")] if name != "ds"]
    groups = list(found.groupby(keys, sort=False)) if keys else [((), found)]
    groups.sort(key=lambda group: group[1]["tail_probability"].fillna(1).min())
    figure, axes = panels(min(len(groups), most), 1, (10, 3.4 if len(groups) == 1 else 2.2))
    for axis, (names, rows) in zip(axes, groups):
        rows = _timed(axis, pd.Index(rows["ds"]), rows.loc[:, "value":])
        dates, odd = rows.index, rows["tail_probability"] < below
        axis.plot(dates, rows["value"], color=REAL, linewidth=0.8)
        sizes = 6 * np.minimum(-np.log10(rows["tail_probability"][odd]), 10)
        axis.scatter(
            dates[odd], rows["value"][odd], sizes, MODEL, zorder=3, label=f"under {below:g}"
        )
        axis.set_ylim(*axis.get_ylim())  # the first intervals are very wide
        band = {"color": "#4c8fc0", "alpha": 0.25, "linewidth": 0, "label": "99% expected"}
        axis.fill_between(dates, rows["low"], rows["high"], **band)
        axis.set_title(", ".join(map(str, names)), loc="left")
    return _with_legend(figure, axes[0])


@styled
def impulse_responses(responses: pd.DataFrame) -> Any:
    """A grid with a row for each response and a column for each impulse.

    Args:
        responses: What `CausalConvAR.impulse_responses` gave.

    Returns:
        A matplotlib figure.

    Example:
        >>> var = kg.CausalConvAR(1).solve(kg.datasets.macrodata()[["infl", "unemp"]].to_numpy())
        >>> len(kg.plots.impulse_responses(var.impulse_responses(10)).axes)
        4
    """
    groups = responses.groupby(level=["response", "impulse"], sort=False)
    figure, axes = panels(len(groups), round(len(groups) ** 0.5), (3.2, 2.2), sharex=True)
    for axis, ((response, impulse), rows) in zip(axes, groups):
        steps = rows.index.get_level_values("step")
        axis.axhline(0, color="0.6", linewidth=0.8)
        axis.plot(steps, rows["effect"], color=MODEL)
        axis.fill_between(steps, rows["low"], rows["high"], color=MODEL, alpha=0.2, linewidth=0)
        axis.set_title(f"{impulse} → {response}", loc="left")
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure
