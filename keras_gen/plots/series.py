"""Pictures of forecasts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from keras_gen.plots.style import MODEL, REAL, panels, styled

FAN_LEVELS = (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)


@dataclass
class Fan:
    title: str
    dates: pd.Index  # of the past, then of the future
    past: np.ndarray
    quantiles: np.ndarray  # (FAN_LEVELS, horizon)


@styled
def fan_charts(fans: list[Fan]) -> Any:
    figure, axes = panels(len(fans), 2, (8, 3.4) if len(fans) == 1 else (6, 2.6))
    for axis, fan in zip(axes, fans):
        dated = isinstance(fan.dates, pd.DatetimeIndex)
        dates, n = fan.dates.tz_localize(None) if dated else fan.dates, len(fan.past)
        bands = np.column_stack([np.full(len(FAN_LEVELS), fan.past[-1]), fan.quantiles])
        axis.plot(dates[:n], fan.past, color=REAL, linewidth=1)
        axis.plot(dates[n - 1 :], bands[3], color=MODEL, linewidth=1.2, label="median")
        for level, (name, alpha) in enumerate([("95%", 0.12), ("80%", 0.2), ("50%", 0.3)]):
            lower, upper = bands[level], bands[-1 - level]
            axis.fill_between(
                dates[n - 1 :], lower, upper, color=MODEL, alpha=alpha, linewidth=0, label=name
            )
        axis.set_title(fan.title, loc="left")
        if dated:
            axis.xaxis.set_major_formatter(ConciseDateFormatter(axis.xaxis.get_major_locator()))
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
