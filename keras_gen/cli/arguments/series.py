"""The options of the commands on time series."""

import argparse
from typing import Any

from keras_gen.cli.arguments.shared import TABLE, add_command, add_output, add_reading


def _quantiles(text: str) -> list[float]:
    try:
        levels = [float(part) for part in text.split(",")]
    except ValueError:
        levels = []
    if not levels or not all(0 <= level <= 1 for level in levels):
        raise argparse.ArgumentTypeError(
            f"expected numbers from 0 to 1, such as 0.1,0.9; got {text!r}"
        )
    return levels


def _add_series(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", metavar="SERIES", help=TABLE)
    add("--horizon", type=int, required=True, help="how many steps to forecast")
    add("--season", type=int, help="steps in a cycle (default: from the dates)")
    add("--time", help="the column of dates or step numbers")
    add("--value", help="the column to forecast (default: y, or every numeric column)")
    add("--id", help="the column that names each series")
    add("--paths", type=int, default=100, help="sampled paths per series (default: 100)")
    add("--allow-negative", action="store_true", help="do not floor never-negative series at zero")
    add("--plot", metavar="PNG", help="write a picture")


def add_commands(commands: Any) -> None:
    def command(name: str, summary: str) -> argparse.ArgumentParser:
        new = add_command(commands, name, "series", summary)
        add_output(new)
        add_reading(new)
        _add_series(new)
        return new

    add = command("forecast", "forecast one or many series").add_argument
    add("--model", default="wavenet", help="wavenet (the default), ar, or a .keras file")
    add("--save", metavar="FILE", help="keep the model in this .keras file")
    add(
        "--future",
        metavar="TABLE",
        help="covariates for the forecast period; SERIES has their past",
    )
    add(
        "--quantiles",
        type=_quantiles,
        nargs="+",
        default=[[0.1, 0.5, 0.9]],
        help="default: 0.1,0.5,0.9",
    )

    add = command("backtest", "score forecasts on the end of each series").add_argument
    add("--model", default="wavenet", help="ar, wavenet (the default), or a .keras file to refit")
    add("--windows", type=int, default=3, help="how many origins (default: 3)")
    add("--by-horizon", action="store_true", help="a row for each step ahead")
