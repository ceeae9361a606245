"""Options that several commands have."""

import argparse
from argparse import ArgumentParser
from typing import Any

from keras_gen.backend.selection import BACKENDS

TABLE = "a CSV, TSV, Parquet, Excel or .npy file, or - for standard input"


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected COLUMN=VALUE, got {text!r}")
    return name.strip(), value.strip()


def _seed(text: str) -> int:
    if not text.isdigit():
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 0, got {text!r}")
    return int(text)


def add_command(commands: Any, name: str, module: str, summary: str) -> ArgumentParser:
    """It runs the function `name` of that module of `cli`."""
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(module=module)
    parser.add_argument("--backend", choices=BACKENDS, help="default: as in Python, usually jax")
    parser.add_argument("--seed", type=_seed, help="makes the output repeatable")
    return parser


def add_output(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--out",
        help=".csv, .tsv, .csv.gz, .parquet, .xlsx or .npy (default: standard output)",
    )


def add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading files (needed only where a file is ambiguous)"
    ).add_argument
    add("--encoding", default="utf-8", help="such as cp1252 (default: utf-8)")
    add(
        "--delimiter",
        type=lambda text: "\t" if text in ("tab", r"\t") else text,
        help="one character, tab, or none for a single column",
    )
    add("--quote", choices=['"', "'", "none"], metavar="MARK", help="\" or ' or none")
    add("--sheet", help="the name of a workbook's sheet (default: the fullest)")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--dates", choices=["dmy", "mdy", "ymd", "my"], help="the order of day, month and year")
    add(
        "--type",
        type=pair,
        action="append",
        default=[],
        metavar="COL=KIND",
        help="number, integer, category, boolean, date, time, identifier or ignore; repeatable",
    )
