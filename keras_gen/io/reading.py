"""One reader for every table: CSV, TSV, Parquet, Excel, .npy and standard input."""

import csv
import io
import sys
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io.columns import typed_columns
from keras_gen.io.grid import Rows, table_of_text
from keras_gen.io.names import matching_name

_SNIFFED_CHARACTERS = 2**14


def read_table(
    source: str | Path,
    *,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    types: Mapping[str, str] | None = None,
    names: Collection[Any] = (),
) -> pd.DataFrame:
    """A file, or "-" for standard input, as a DataFrame of numbers, booleans, dates and text.

    Each option left at None is worked out; where the file is ambiguous, the error names the
    option to give. `decimal` is "." or ","; `dates` is "dmy" or "mdy"; `types` maps columns to
    "number", "integer", "category", "boolean", "date" or "ignore". Columns that equal one of
    `names` but for case and spacing take that spelling.
    """
    path = Path(source)
    if str(source) != "-" and (path.is_dir() or not path.exists()):
        raise ValueError(
            f"Cannot read {path}: {'it is a folder' if path.is_dir() else 'no such file'}."
        )
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".npy"):
            table = pd.read_parquet(path) if suffix == ".parquet" else _array_table(path)
            named_index = any(name is not None for name in table.index.names)
            table = table.reset_index(drop=not named_index)
        else:
            if suffix in (".xlsx", ".xlsm"):
                rows = _sheet_rows(path)
            else:
                rows, delimiter = _text_rows(source, encoding, delimiter)
            text = table_of_text(rows, header)
            kinds = {
                matching_name(name, text.columns) or name: k for name, k in (types or {}).items()
            }
            table = typed_columns(text, kinds, decimal, dates, point_is_usual=delimiter != ";")
            table = table.reset_index(drop=True)
    except (ValueError, EOFError, zipfile.BadZipFile, csv.Error) as error:
        raise ValueError(f"{'Standard input' if str(source) == '-' else path}: {error}") from None
    return table.rename(columns=lambda name: matching_name(name, names) or name)


def _text_rows(source: str | Path, encoding: str, delimiter: str | None) -> tuple[Rows, str]:
    import clevercsv

    content = sys.stdin.buffer.read() if str(source) == "-" else Path(source).read_bytes()
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
        if "\0" in text:
            raise UnicodeError
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}.") from None
    except UnicodeError:
        raise ValueError(
            f"the file is not {encoding} text. Name its encoding, as in --encoding cp1252 or "
            "--encoding utf-16. (Excel and Parquet files are known by their extension.)"
        ) from None
    if delimiter is None and text.strip():
        dialect = clevercsv.Sniffer().sniff(text[:_SNIFFED_CHARACTERS], delimiters=",;\t|")
        delimiter = dialect.delimiter if dialect else None
    delimiter = delimiter or ","
    if len(delimiter) != 1:
        raise ValueError(f"the delimiter must be one character; got {delimiter!r}.")
    reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
    rows = {reader.line_num: row for row in reader}  # noqa: B035
    if '"' in text and text.count('"') % 2 and "\n" in "".join(rows[reader.line_num]):
        start = max((line for line in rows if line < reader.line_num), default=0) + 1
        raise ValueError(f"line {start} opens a quotation mark that is never closed.")
    return rows, delimiter


def _sheet_rows(path: Path) -> Rows:
    """The fullest sheet, as text."""
    import openpyxl

    with path.open("rb") as file:
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except KeyError:
            raise ValueError("the file is not an Excel workbook.") from None
        sheets = [list(sheet.iter_rows(values_only=True)) for sheet in book.worksheets]
    rows = max(sheets, key=lambda sheet: sum(cell is not None for row in sheet for cell in row))
    width = max(map(len, rows), default=0)
    return {
        number: ["" if cell is None else str(cell) for cell in row] + [""] * (width - len(row))
        for number, row in enumerate(rows, start=1)
    }


def _array_table(path: Path) -> pd.DataFrame:
    array = np.load(path, allow_pickle=False)
    if array.dtype.names:
        return pd.DataFrame(array)
    if array.ndim not in (1, 2):
        raise ValueError(f"a table needs an array of 1 or 2 dimensions; got shape {array.shape}.")
    table = pd.DataFrame(checks.numeric("The array", array))
    return table.rename(columns=lambda index: f"column_{index + 1}")
