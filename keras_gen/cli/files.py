"""The files that a command reads and writes."""

import sys
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from keras_gen import checks
from keras_gen.io.columns import KINDS
from keras_gen.io.given import Given
from keras_gen.io.reading import Reader
from keras_gen.io.writing import atomic, check_output, check_table_name

_SUFFIXES = {"model": (".keras",), "picture": (".png", ".svg", ".pdf", ".jpg")}
_READING = ("encoding", "delimiter", "quote", "sheet", "header", "decimal", "dates")


def say(message: str) -> None:
    print(message, file=sys.stderr)


def check_outputs(args: Namespace, **outputs: str | None) -> None:
    """Before any work. Each keyword names a kind of file."""
    used = [getattr(args, name, None) for name in ("table", "train", "future", "model")]
    for kind, path in outputs.items():
        if path is None:
            continue
        check_output(path, used)
        if kind == "table":
            check_table_name(path)
        if kind in _SUFFIXES and Path(path).suffix not in _SUFFIXES[kind]:
            raise ValueError(
                f"Cannot write {path}: a {kind} must end in {checks.listing(_SUFFIXES[kind])}."
            )
        used.append(path)


def given_types(args: Namespace) -> dict[str, str]:
    return {name: checks.option("column type", kind, KINDS) for name, kind in args.type}


def _reader(args: Namespace, names: Collection[Any], types: Any, keep_cells: bool) -> Reader:
    options = {key: getattr(args, key) for key in _READING}
    kinds = {**(types or {}), **given_types(args)}
    return Reader(**options, types=kinds, names=names, keep_cells=keep_cells)


def read(
    args: Namespace, source: str, names: Collection[Any] = (), types: Any = None
) -> pd.DataFrame:
    return _reader(args, names, types, keep_cells=False).read(source)[0]


def read_given(
    args: Namespace, source: str, names: Collection[Any] = (), types: Any = None
) -> Given:
    """For a command that passes its table through: `table` to work on, `restore` to write."""
    return Given(*_reader(args, names, types, keep_cells=True).read(source))


def save_picture(figure: Any, path: str | Path) -> None:
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=120)
