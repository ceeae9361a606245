"""Write files so that a kill or a full disk leaves the previous version whole."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from keras_gen import checks

_EXCEL_ROWS = 1_048_575
# A spreadsheet runs text that starts with one of these. A lone sign or a plain number is safe.
_FORMULA = re.compile(r"(?![+-]?(\d[\d.,]*([eE][+-]?\d+)?)?$)[=+\-@\t\r]")


def check_output(path: str | Path, inputs: Sequence[str | Path | None] = ()) -> None:
    """Refuse a path that cannot be written, or that is one of `inputs`."""
    path = Path(path)
    if path.is_dir():
        raise ValueError(f"Cannot write {path}: it is a folder.")
    for source in map(Path, filter(None, inputs)):
        both_exist = path.exists() and source.exists()
        if path.samefile(source) if both_exist else path.resolve() == source.resolve():
            raise ValueError(f"Cannot write {path}: this command also uses it as another file.")
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"Cannot write {path}: it is read-only.")
    try:
        with contextlib.nullcontext() if _is_stream(path) else _scratch_beside(path):
            pass
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}.") from None


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _scratch_beside(path: Path) -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".writing-")


@contextlib.contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """A scratch path of the same name, which takes the place of `path` once it is complete."""
    path = Path(path)
    if _is_stream(path):  # a device or a pipe must not be replaced
        yield path
        return
    with _scratch_beside(path) as folder:
        scratch = Path(folder) / path.name
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path.resolve())


def write_table(parts: Iterable[pd.DataFrame], path: str | Path | None) -> None:
    """Write consecutive parts of one table, in the format that the name of `path` asks for.

    None means CSV on standard output. CSV, TSV and Parquet hold one part in memory at a time.
    """
    if path is None:
        sys.stdout.writelines(_as_text(parts, ","))
        sys.stdout.flush()
        return
    suffix = Path(path).suffix.lower()
    with atomic(path) as scratch:
        if suffix == ".parquet":
            _write_parquet(parts, scratch)
        elif suffix == ".xlsx":
            _write_excel(parts, scratch)
        elif suffix == ".npy":
            with scratch.open("wb") as binary:
                np.save(binary, checks.numeric("A table saved as .npy", pd.concat(parts)))
        else:
            with scratch.open("w", encoding="utf-8", newline="") as file:
                file.writelines(_as_text(parts, "\t" if suffix == ".tsv" else ","))


def _as_text(parts: Iterable[pd.DataFrame], separator: str) -> Iterator[str]:
    for index, part in enumerate(parts):
        yield _without_formulas(part).to_csv(sep=separator, index=False, header=index == 0)


def unguarded(text: str) -> str:
    """Undoes the apostrophe that keeps a formula text."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text[1:]) else text


def _without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    def guard(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    table = table.copy(deep=False)
    for name in table.select_dtypes(include=["object", "string", "category"]):
        if any(guard(value) is not value for value in table[name].unique()):
            table[name] = table[name].astype(object).map(guard)
    return table.rename(columns=guard)


def _write_parquet(parts: Iterable[pd.DataFrame], path: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    with contextlib.ExitStack() as stack:
        writer = None
        for part in parts:
            table = pyarrow.Table.from_pandas(part, preserve_index=False)
            writer = writer or stack.enter_context(parquet.ParquetWriter(path, table.schema))
            writer.write_table(table.cast(writer.schema))


def _write_excel(parts: Iterable[pd.DataFrame], path: Path) -> None:
    collected: list[pd.DataFrame] = []
    for part in parts:
        collected.append(part)
        checks.count("The number of rows of an Excel sheet", sum(map(len, collected)), _EXCEL_ROWS)
    table = pd.concat(collected)
    for name in table.select_dtypes(include="datetimetz"):  # Excel has no time zones
        table[name] = table[name].astype("str")
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        table.to_excel(writer, index=False)
        for row in writer.book.active.iter_rows():
            for cell in row:
                if cell.data_type == "f":
                    cell.data_type = "s"
