"""The options of the commands on tables."""

from argparse import ArgumentParser
from typing import Any

from keras_gen.cli.arguments.shared import TABLE, add_command, add_output, add_reading, pair


def add_commands(commands: Any) -> None:
    def command(
        name: str, summary: str, model: bool = False, table: bool = False, rows: bool = False
    ) -> ArgumentParser:
        new = add_command(commands, name, "tables", summary)
        if model:
            new.add_argument("model", help="a .keras file")
        if table:
            new.add_argument("table", help=TABLE)
            add_reading(new)
        if rows:
            add_output(new)
        return new

    add = command("fit", "learn a model of a table", table=True).add_argument
    add("-o", "--out", required=True, help="the .keras file to write")
    add("--epochs", type=int, help="default: chosen from the data")
    add(
        "--min-count",
        type=int,
        default=5,
        metavar="N",
        help="hide categories and extremes that fewer rows or people hold (default: 5)",
    )
    add(
        "--rules",
        action="append",
        metavar="RULE",
        help="auto (the default), none, a rule such as 'a <= b', or 'not RULE'; may be repeated",
    )

    sample = command("sample", "draw new rows from a model", model=True, rows=True)
    add = sample.add_argument
    add("-n", type=int, help="how many rows (default: 1000, or as many as --given-rows has)")
    add(
        "--given",
        type=pair,
        action="append",
        default=[],
        metavar="COL=VALUE",
        help="fix a column to a value or a range LOW..HIGH; repeat it to allow several values",
    )
    add("--given-rows", dest="table", metavar="TABLE", help="a table with values for each row")
    add_reading(sample)

    add = command("impute", "fill the gaps of a table", True, True, True).add_argument
    add("--draws", type=int, help="write this many filled copies, numbered in a column 'draw'")

    command("score", "add each row's surprise, and its log density if it has one", True, True, True)

    add = command("evaluate", "compare a model's rows with held-out rows", True, True).add_argument
    add(
        "--train",
        metavar="TABLE",
        help="the training rows, to check for copied rows and rare values",
    )
    add("--target", metavar="COL", help="a column to predict from synthetic rows")
    add("--report", metavar="HTML", help="default: report.html, or the next free number")
