"""The options of the commands on time series."""

import argparse
import os
import re
from typing import Any

from keras_gen.cli.arguments.shared import TABLE, add_command, add_output, add_reading

_COLUMNS = {
    "--time": "the dates or step numbers, or their parts, such as year month",
    "--id": "what names each series",
    "--covariates": "numbers or categories that are known in advance",
    "--past-covariates": "those that are known only in the past",
    "--static": "those that never change within a series",
}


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
    parser.add_argument("table", metavar="SERIES", help=TABLE).required = False  # see `settle`
    parser.add_argument(
        "--model", default="wavenet", help="wavenet (the default), ar, or a .keras file"
    )
    parser.add_argument("--plot", metavar="PNG", help="write a picture")
    add = parser.add_argument_group("describing the series (most of it is found)").add_argument
    add("--value", metavar="COL", help="what to forecast (default: y, or every numeric column)")
    for flag, summary in _COLUMNS.items():
        add(flag, action="append", nargs="+", metavar="COL", help=summary)
    add("--every", metavar="PERIOD", help="sum the rows of each D, W, M, Q, Y, h, 15min, ...")
    add("--absent", choices=["zero", "gap"], help="what a step without a row means")
    add("--calendar", metavar="CODE", help="the holidays of US, DE-BY, NYSE, ...")
    add("--season", type=int, help="steps in a cycle (default: from the dates)")


def settle(args: argparse.Namespace) -> None:
    """Take the file back from a list of columns that it followed, and make one list of each.

    Names follow one another, with or without commas, or each has its own flag.
    """
    keys = [flag[2:].replace("-", "_") for flag in (*_COLUMNS, "--by")]
    given = {key: groups for key in keys if (groups := getattr(args, key, None))}
    longer = [g for key, groups in given.items() for g in groups if len(g) > (key != "by")]
    if args.table is None and longer:
        args.table = max(longer, key=lambda group: _likeness_to_a_file(group[-1])).pop()
    for key, groups in given.items():
        names = [name for group in groups for text in group for name in re.split(r",(?! )", text)]
        setattr(args, key, names[0] if len(names) == 1 and key != "by" else names)


def _likeness_to_a_file(word: str) -> tuple[bool, ...]:
    return word == "-" or os.path.isfile(word), "." in word, os.path.exists(word)


def add_commands(commands: Any) -> None:
    def command(name: str, summary: str, ahead: bool = True) -> argparse.ArgumentParser:
        new = add_command(commands, name, "series", summary)
        add_output(new)
        _add_series(new)
        add_reading(new)
        if ahead:
            add = new.add_argument
            add("--horizon", type=int, required=True, help="how many steps to forecast")
            add("--paths", type=int, default=100, help="sampled paths per series (default: 100)")
            add("--allow-negative", action="store_true", help="do not floor any series at zero")
        return new

    add = command("forecast", "forecast one or many series").add_argument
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
    add(
        "--by",
        action="append",
        nargs="*",
        metavar="COL",
        help="write totals by these id columns; with none, of all",
    )
    add("--steps", type=int, help="write totals over so many steps at a time")

    parser = command("backtest", "score forecasts on the end of each series")
    parser.add_argument("--windows", type=int, default=3, help="how many origins (default: 3)")
    add = parser.add_mutually_exclusive_group().add_argument
    for flag, table, summary in (
        ("--by-horizon", "by_horizon", "a row for each step ahead"),
        ("--by-series", "by_series", "a row for each series"),
        ("--forecasts", "frame", "each forecast beside the truth"),
    ):
        add(flag, action="store_const", dest="show", const=table, default="summary", help=summary)

    command("anomalies", "give the tail probability of each value", ahead=False)
