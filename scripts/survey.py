"""Forecast many real series through `kg.forecast`, rank them, and draw the worst.

The last values of each are held out. It is forecast that far, and very far. The loss is over that
of seasonal naive. The distance is how far the mean or the 80% interval leaves the range of the
history, in units of that range.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import ours
import pandas as pd
import protocols
from series_data import Task, singles

from keras_gen.plots.series import FAN_LEVELS, Fan, fan_charts

PER_PICTURE = 12


@dataclass
class Surveyed:
    task: Task
    figures: dict[str, float]
    fans: dict[str, np.ndarray]  # the quantiles at FAN_LEVELS, for "usual" and "long"


def long_horizon(task: Task) -> int:
    """Ten times the usual. That of daily series, 14, becomes a year."""
    return max(10 * task.horizon, 365 * (task.horizon >= 14))


def distance(history: np.ndarray, lines: np.ndarray) -> float:
    low, high = np.nanmin(history), np.nanmax(history)
    return max(lines.max() - high, low - lines.min(), 0) / (high - low)


def survey(task: Task, seed: int) -> Surveyed:
    usual, long = (ours.single_forecast(task, h, seed) for h in (task.horizon, long_horizon(task)))
    scores = protocols.forecast_scores(task, usual.quantile(protocols.LEVELS)[:, None])
    naive = protocols.forecast_scores(task, protocols.seasonal_naive(task))
    figures, fans = {"loss": scores["loss"] / naive["loss"], "coverage": scores["coverage"]}, {}
    for name, forecast in (("usual", usual), ("long", long)):
        lines = np.vstack([forecast.mean, forecast.quantile([0.1, 0.9])])
        figures[f"{name}_distance"] = distance(task.train[0], lines)
        fans[name] = forecast.quantile(FAN_LEVELS)
    return Surveyed(task, figures, fans)


def draw(results: dict[str, Surveyed], measure: str, path: Path) -> None:
    import matplotlib.pyplot as plt

    fans = []
    for name, result in results.items():
        quantiles = result.fans["long" if measure == "long_distance" else "usual"]
        horizon = quantiles.shape[1]
        past = result.task.train[0][-max(4 * horizon, 60) :]
        title = f"{name[:45]}: {result.figures[measure]:.3g}"
        fans.append(Fan(title, pd.RangeIndex(-len(past), horizon), past, quantiles))
    figure = fan_charts(fans)
    for axis, result in zip(figure.axes, results.values()):
        axis.plot(result.task.test[0], color="#2b6cb0", linewidth=1)
    figure.suptitle(f"Worst by {measure.replace('_', ' ')}; the truth is blue")
    figure.savefig(path, dpi=90)
    plt.close(figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the pictures and the ranking")
    parser.add_argument("--only", default="", help="only the series with this in their name")
    parser.add_argument("--pictures", type=int, default=1, help="for each ranking")
    parser.add_argument("--seed", type=int, default=0)
    args, results = parser.parse_args(), {}
    for name, task in singles("survey").items():
        try:
            if args.only in name:
                results[name] = survey(task, args.seed)
        except ValueError as refusal:
            print(f"REFUSED {name}: {refusal}")
    if not results:
        parser.error("no series was forecast")

    table = pd.DataFrame({name: result.figures for name, result in results.items()}).T
    args.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(args.out / "ranking.csv")
    for measure in ("loss", "usual_distance", "long_distance"):
        ranking = table.sort_values(measure, ascending=False)
        shown = ranking if measure == "loss" else ranking[: args.pictures * PER_PICTURE]
        print(f"\nBy {measure}:\n{shown.to_string(float_format='{:.3g}'.format)}")
        for page, start in zip(range(args.pictures), range(0, len(ranking), PER_PICTURE)):
            worst = {name: results[name] for name in ranking.index[start : start + PER_PICTURE]}
            draw(worst, measure, args.out / f"{measure}_{page + 1}.png")
    loss, coverage = protocols.geometric_mean(table["loss"]), table["coverage"].mean()
    print(f"\n{len(table)} series: loss {loss:.3f} of seasonal naive's, coverage {coverage:.3f}")


if __name__ == "__main__":
    main()
