"""The commands and their options. Imports nothing heavy, so that --help is instant."""

import argparse
from typing import NoReturn

from keras_gen import __version__
from keras_gen.cli.arguments import series, tables
from keras_gen.cli.arguments.shared import add_command


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See {self.prog} --help.\n")


def make_parser() -> Parser:
    parser = Parser(prog="keras-gen", description="Generative models for tables and time series.")
    parser.add_argument("--version", action="version", version=f"keras-gen {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    demo = add_command(
        commands, "demo", "demo", "train a flow and an autoregression, and draw pictures"
    )
    demo.add_argument(
        "--out", default="keras-gen-demo", metavar="DIR", help="where the pictures go"
    )
    tables.add_commands(commands)
    series.add_commands(commands)
    return parser
