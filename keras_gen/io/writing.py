"""Write files so that a kill or a full disk leaves the previous version whole."""

import bz2
import contextlib
import csv
import datetime
import decimal
import gzip
import io
import lzma
import math
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks

COMPRESSIONS: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# CSV under one of these names would be taken for something else.
_FOREIGN = (
    r"\.(zip|zst|7z|tar|jsonl?|xls[mb]?|ods|feather|arrow|pkl|h5|npz|(xlsx|parquet|npy)\.\w+)$"
)
_EXCEL_ROWS, _EXCEL_CHARACTERS, _EXCEL_DIGITS = 1_048_575, 32_767, 15
# A spreadsheet runs text that starts with one of these. A lone sign or a number is safe.
_FORMULA = re.compile(r"'*(?![+-]?(\d[\d.,]*([eE][+-]?\d+)?%?)?$|-[\d.,'\s%$€£¥₹]+$)[=+\-@\t\r]")
_SCRATCH = ".writing-"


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
        if path.is_file():  # Windows locks a file that is open in Excel
            path.open("rb+").close()
        with contextlib.nullcontext() if _is_stream(path) else _scratch_beside(path):
            pass
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}.") from None


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Held until the block or the process ends. An OSError if another writer holds it."""
    if sys.platform == "win32":  # an open file cannot be deleted
        (folder / _SCRATCH).unlink(missing_ok=True)
        with (folder / _SCRATCH).open("x"):
            yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    """An empty file of the same name in a new folder. Folders of killed writers are removed."""
    parent = path.resolve().parent
    for other in parent.glob(f"{_SCRATCH}*"):
        with contextlib.suppress(OSError):
            if any(other.iterdir()):  # an empty one is about to be claimed
                with _claimed(other):
                    pass
                shutil.rmtree(other)
    folder = parent / f"{_SCRATCH}{secrets.token_hex(6)}"
    # On Windows, a file takes the permissions of a private folder along when it is moved.
    folder.mkdir(0o777 if sys.platform == "win32" else 0o700)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with contextlib.suppress(OSError):  # a file system without locks removes no folder either
            stack.enter_context(_claimed(folder))
        (folder / path.name).touch()
        yield folder / path.name


@contextlib.contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """A scratch path of the same name, which takes the place of `path` once it is complete."""
    path = Path(path)
    if _is_stream(path):  # a device or a pipe must not be replaced
        yield path
        return
    try:
        with _scratch_beside(path) as scratch:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, scratch)
            scratch.replace(path.resolve())
    except OSError as error:
        if error.errno and _SCRATCH in str(error.filename or _SCRATCH):  # name the user's file
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
        raise


def check_table_name(path: str | Path) -> None:
    if foreign := re.search(_FOREIGN, Path(path).name.lower()):
        raise ValueError(
            f"Cannot write {path}: tables are not written as {foreign[0]}. Use .csv, .tsv, "
            ".csv.gz, .parquet, .xlsx or .npy."
        )


def write_table(parts: Iterable[pd.DataFrame], path: str | Path | None) -> None:
    """Write consecutive parts of one table, in the format that the name of `path` asks for.

    None means CSV on standard output. CSV, TSV and Parquet hold one part in memory at a time.
    """
    if path is None:
        sys.stdout.writelines(_as_text(parts, ","))
        sys.stdout.flush()
        return
    check_table_name(path)
    name, suffix = Path(path).name.lower(), Path(path).suffix.lower()
    with atomic(path) as scratch:
        if suffix == ".parquet":
            _write_parquet(parts, scratch)
        elif suffix == ".xlsx":
            _write_excel(parts, scratch)
        elif suffix == ".npy":
            array = checks.numeric("A table saved as .npy", pd.concat(parts))
            _save_whole(lambda file: np.save(file, array), scratch)
        else:
            tabs = ".tsv" in (suffix, Path(name.removesuffix(suffix)).suffix)
            with COMPRESSIONS.get(suffix, open)(
                scratch, "wt", encoding="utf-8", newline=""
            ) as file:
                file.writelines(_as_text(parts, "\t" if tabs else ","))


def _as_text(parts: Iterable[pd.DataFrame], separator: str) -> Iterator[str]:
    for index, part in enumerate(map(_without_formulas, parts)):
        options = {"sep": separator, "index": False, "header": index == 0, "lineterminator": "\n"}
        text = part.to_csv(**options)
        # Before Python 3.13, csv leaves a carriage return in a cell unquoted.
        yield part.to_csv(quoting=csv.QUOTE_ALL, **options) if "\r" in text else text


def unguarded(text: str) -> str:
    """Undoes the apostrophe that keeps a formula text."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    def guard(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    table = table.copy(deep=False)
    for name, column in table.items():
        if column.dtype.kind in "OU":
            cells = column.to_numpy(object) if column.dtype == object else column.unique()
            if any(guard(value) is not value for value in cells):
                table[name] = pd.Series(map(guard, column), column.index, object)
    return table.rename(columns=guard)


def _save_whole(save: Callable[[io.BytesIO], None], path: Path) -> None:
    """Through memory, since NumPy and openpyxl garble the error of a full disk."""
    save(buffer := io.BytesIO())
    path.write_bytes(buffer.getbuffer())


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
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    def cell(value: Any) -> Any:
        value, kind = _excel_value(value)
        if kind is None:
            return value
        new = WriteOnlyCell(sheet, value)
        new.data_type = kind  # or openpyxl takes =A1 for a formula, and #REF! for an error
        return new

    book, n_rows = openpyxl.Workbook(write_only=True), 0
    sheet = book.create_sheet()
    with contextlib.closing(sheet):
        for index, part in enumerate(parts):
            n_rows += len(part)
            if n_rows:
                checks.count("The number of rows of an Excel sheet", n_rows, _EXCEL_ROWS)
            if not index:
                sheet.append([cell(name) for name in part])
            for row in zip(*(column.array for _, column in part.items())):
                sheet.append([cell(value) for value in row])
    _save_whole(book.save, path)


def _excel_value(value: Any) -> tuple[Any, str | None]:
    """With openpyxl's name for its type. What a cell of another type would change becomes text."""
    if pd.isna(value) is True or (isinstance(value, str) and not value):
        return None, None
    if isinstance(value, bool | np.bool_):
        return bool(value), None
    if isinstance(value, int | np.integer) and len(str(abs(int(value)))) <= _EXCEL_DIGITS:
        return int(value), None
    if isinstance(value, float | np.floating | decimal.Decimal) and math.isfinite(value):
        return str(value), "n"  # openpyxl would round it to 16 digits
    if isinstance(value, datetime.date) and value.year > 1900:
        stamp = pd.Timestamp(value)
        if stamp.tz is None and stamp == stamp.floor("ms"):
            return stamp.date() if stamp == stamp.normalize() else stamp.to_pydatetime(), None
    if isinstance(value, datetime.time | datetime.timedelta):
        return value, None
    # XML has no control characters, so Excel spells them _x000B_.
    unusual = r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[\dA-Fa-f]{4}_)"
    text = re.sub(unusual, lambda found: f"_x{ord(found[0]):04X}_", str(value))
    checks.count("The length of a text in an Excel cell", len(text) or 1, _EXCEL_CHARACTERS)
    return text, "s"
