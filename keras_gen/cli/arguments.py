"""The commands and their options. Imports nothing heavy, so that --help is instant."""

import argparse
from typing import NoReturn

from keras_gen import __version__
from keras_gen.backend.selection import BACKENDS

_TABLE = "a CSV, TSV, Parquet, Excel or .npy file, or - for standard input"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See {self.prog} --help.\n")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected COLUMN=VALUE, got {text!r}")
    return name.strip(), value.strip()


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


def _seed(text: str) -> int:
    if not text.isdigit():
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 0, got {text!r}")
    return int(text)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading files (needed only where a file is ambiguous)"
    ).add_argument
    add("--encoding", default="utf-8", help="such as cp1252 or utf-16 (default: utf-8)")
    add(
        "--delimiter",
        type=lambda text: "\t" if text in ("tab", r"\t") else text,
        help="one character, or tab",
    )
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--dates", choices=["dmy", "mdy"], help="whether the day or the month comes first")
    add(
        "--type",
        type=_pair,
        action="append",
        default=[],
        metavar="COL=KIND",
        help="number, integer, category, boolean, date or ignore; may be repeated",
    )


def _add_series(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", metavar="SERIES", help=_TABLE)
    add("--horizon", type=int, required=True, help="how many steps to forecast")
    add("--season", type=int, help="steps in a cycle (default: from the dates)")
    add("--time", help="the column of dates or step numbers")
    add("--value", help="the column to forecast (default: y, or every numeric column)")
    add("--id", help="the column that names each series")
    add("--paths", type=int, default=100, help="sampled paths per series (default: 100)")
    add("--allow-negative", action="store_true", help="do not floor never-negative series at zero")
    add("--plot", metavar="PNG", help="write a picture")


def make_parser() -> Parser:
    parser = Parser(prog="keras-gen", description="Generative models for tables and time series.")
    parser.add_argument("--version", action="version", version=f"keras-gen {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str,
        module: str,
        summary: str,
        model: bool = False,
        table: bool = False,
        rows: bool = False,
    ) -> Parser:
        new = commands.add_parser(name, help=summary, description=summary)
        new.set_defaults(module=module)
        if model:
            new.add_argument("model", help="a .keras file")
        if table:
            new.add_argument("table", help=_TABLE)
        if rows:
            new.add_argument(
                "-o", "--out", help=".csv, .tsv, .parquet, .xlsx or .npy (default: standard output)"
            )
        new.add_argument("--backend", choices=BACKENDS, help="default: KERAS_BACKEND, else jax")
        new.add_argument("--seed", type=_seed, help="makes the output repeatable")
        if table or module == "series":
            _add_reading(new)
        if module == "series":
            _add_series(new)
        return new

    add = command(
        "demo", "demo", "train a flow and an autoregression, and draw pictures"
    ).add_argument
    add("--out", default="keras-gen-demo", metavar="DIR", help="where the pictures go")

    add = command("fit", "tables", "learn a model of a table", table=True).add_argument
    add("-o", "--out", required=True, help="the .keras file to write")
    add("--epochs", type=int, help="default: chosen from the data")

    add = command(
        "sample", "tables", "draw new rows from a model", model=True, rows=True
    ).add_argument
    add("-n", type=int, default=1000, help="how many rows (default: 1000)")
    add(
        "--given",
        type=_pair,
        action="append",
        default=[],
        metavar="COL=VALUE",
        help="fix a column; may be repeated",
    )

    add = command("impute", "tables", "fill the gaps of a table", True, True, True).add_argument
    add("--draws", type=int, help="write this many filled copies, numbered in a column 'draw'")

    command("score", "tables", "add the log density of each row", True, True, True)

    add = command(
        "evaluate", "tables", "compare a model's rows with held-out rows", True, True
    ).add_argument
    add("--train", metavar="TABLE", help="the training rows, to check for copying")
    add("--target", metavar="COL", help="a column to predict from synthetic rows")
    add("--report", metavar="HTML", help="default: report.html, or the next free number")

    add = command("forecast", "series", "forecast one or many series", rows=True).add_argument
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

    add = command(
        "backtest", "series", "score forecasts on the end of each series", rows=True
    ).add_argument
    add("--model", default="wavenet", help="ar, wavenet (the default), or a .keras file to refit")
    add("--windows", type=int, default=3, help="how many origins (default: 3)")
    add("--by-horizon", action="store_true", help="a row for each step ahead")
    return parser
