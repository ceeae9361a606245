"""The files that a command reads and writes."""

import sys
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from keras_gen import checks
from keras_gen.io.columns import KINDS
from keras_gen.io.reading import read_table
from keras_gen.io.writing import atomic, check_output

_SUFFIXES = {"model": (".keras",), "picture": (".png", ".svg", ".pdf", ".jpg")}


def say(message: str) -> None:
    print(message, file=sys.stderr)


def check_outputs(args: Namespace, **outputs: str | None) -> None:
    """Before any work. Each keyword names a kind of file."""
    used = [getattr(args, name, None) for name in ("table", "train", "future", "model")]
    for kind, path in outputs.items():
        if path is None:
            continue
        check_output(path, used)
        if kind in _SUFFIXES and Path(path).suffix not in _SUFFIXES[kind]:
            raise ValueError(
                f"Cannot write {path}: a {kind} must end in {checks.listing(_SUFFIXES[kind])}."
            )
        used.append(path)


def given_types(args: Namespace) -> dict[str, str]:
    return {name: checks.option("column type", kind, KINDS) for name, kind in args.type}


def read(
    args: Namespace, source: str, names: Collection[Any] = (), types: Any = None
) -> pd.DataFrame:
    options = {
        key: getattr(args, key) for key in ("encoding", "delimiter", "header", "decimal", "dates")
    }
    return read_table(source, types={**(types or {}), **given_types(args)}, names=names, **options)


def save_picture(figure: Any, path: str | Path) -> None:
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=120)
