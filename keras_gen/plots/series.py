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


def _time_axis(axis: Any, dates: pd.Index) -> pd.Index:
    if not isinstance(dates, pd.DatetimeIndex):
        return dates
    axis.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
    axis.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return dates.tz_localize(None)


@styled
def fan_charts(fans: list[Fan], title: str = "") -> Any:
    figure, axes = panels(len(fans), 2, (8, 3.4) if len(fans) == 1 else (6, 2.6))
    for axis, fan in zip(axes, fans):
        dates, n = _time_axis(axis, fan.dates), len(fan.past)
        joined = np.tile(fan.past[-1:], (len(FAN_LEVELS), 1))
        bands, ahead = np.hstack([joined, fan.quantiles]), dates[max(n - 1, 0) :]
        axis.plot(dates[:n], fan.past, color=REAL, linewidth=1)
        axis.plot(ahead, bands[3], color=MODEL, linewidth=1.2, label="median")
        for level, (name, alpha) in enumerate([("95%", 0.12), ("80%", 0.2), ("50%", 0.3)]):
            lower, upper = bands[level], bands[-1 - level]
            axis.fill_between(
                ahead, lower, upper, color=MODEL, alpha=alpha, linewidth=0, label=name
            )
        axis.set_title(fan.title, loc="left")
    if title:
        figure.suptitle(title)
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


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
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return figure


@styled
def anomalies(found: pd.DataFrame, below: float = 0.01, most: int = 6) -> Any:
    """From `kg.anomalies`: the `most` series with the least likely values, marked if `below`."""
    keys = [name for name in found.columns[: found.columns.get_loc("value")] if name != "ds"]
    groups = list(found.groupby(keys, sort=False)) if keys else [((), found)]
    groups.sort(key=lambda group: group[1]["tail_probability"].fillna(1).min())
    figure, axes = panels(min(len(groups), most), 1, (10, 3.4 if len(groups) == 1 else 2.2))
    for axis, (names, rows) in zip(axes, groups):
        dates, odd = _time_axis(axis, pd.Index(rows["ds"])), rows["tail_probability"] < below
        axis.plot(dates, rows["value"], color=REAL, linewidth=0.8)
        sizes = 6 * np.minimum(-np.log10(rows["tail_probability"][odd]), 10)
        axis.scatter(
            dates[odd], rows["value"][odd], sizes, MODEL, zorder=3, label=f"under {below:g}"
        )
        axis.set_ylim(*axis.get_ylim())  # the first intervals are very wide
        band = {"color": "#4c8fc0", "alpha": 0.25, "linewidth": 0, "label": "99% expected"}
        axis.fill_between(dates, rows["low"], rows["high"], **band)
        axis.set_title(", ".join(map(str, names)), loc="left")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return figure


@styled
def impulse_responses(responses: pd.DataFrame) -> Any:
    """From `CausalConvAR.impulse_responses`: a row for each response, a column for each impulse."""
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
