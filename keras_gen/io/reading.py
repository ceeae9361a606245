"""One reader for every table: CSV and its kin, workbooks, Parquet, .npy and standard input."""

import functools
import lzma
import re
import sys
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_gen import checks
from keras_gen.io import large
from keras_gen.io.cells import Array, Cells, some, to_frame
from keras_gen.io.columns import KINDS, NUMERIC, convert, kind_of_cell
from keras_gen.io.dates import ORDERS
from keras_gen.io.delimited import read_delimited
from keras_gen.io.grid import Grid
from keras_gen.io.names import matching_name
from keras_gen.io.writing import COMPRESSIONS, unguarded

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|totaal|totale):?")
_UNREADABLE = (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_ROWS_WORTH_THREADS = 50_000


def read_table(
    source: str | Path,
    *,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    quote: str | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    types: Mapping[str, str] | None = None,
    names: Collection[Any] = (),
) -> pd.DataFrame:
    """A file, or "-" for standard input, as a DataFrame of numbers, booleans, dates and text.

    Each option left at None is worked out; where the file is ambiguous, the error names the
    option to give.

    Args:
        quote: The quotation mark, or "none".
        sheet: The name of a workbook's sheet; by default the fullest that is not hidden.
        decimal: "." or ",".
        dates: "dmy", "mdy" or "ymd"; or "my" for Mar-01 as March 2001.
        types: Maps columns to "number", "integer", "category", "boolean", "date", "identifier"
            or "ignore".
        names: Columns that equal one of these but for case and spacing take that spelling.
    """
    reader = Reader(encoding, delimiter, quote, sheet, header, decimal, dates, types or {}, names)
    return reader.read(source)[0]


@dataclass(frozen=True)
class Reader:
    """The options of `read_table`. With `keep_cells`, it also gives the cells as they stand."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    quote: str | None = None
    sheet: str | None = None
    header: bool | None = None
    decimal: str | None = None
    dates: str | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    names: Collection[Any] = ()
    keep_cells: bool = False

    def read(self, source: str | Path) -> tuple[pd.DataFrame, Any]:
        checks.option("quotation mark", self.quote, (None, '"', "'", "none"))
        checks.option("decimal mark", self.decimal, (None, ".", ","))
        checks.option("date order", self.dates, (None, *ORDERS))
        for kind in self.types.values():
            checks.option("column type", kind, KINDS)
        path, piped = Path(source), str(source) == "-"
        if not piped and (not path.exists() or (path.is_dir() and not large.is_parquet(path))):
            cause = "it is a folder without Parquet files" if path.exists() else "no such file"
            raise ValueError(f"Cannot read {path}: {cause}.")
        try:
            if large.is_parquet(path):
                table = large.read_parquet(path)
                cells = large.read_parquet(path, plain=False) if self.keep_cells else None
            elif path.suffix.lower() == ".npy":
                table = cells = _array_table(path)
            else:
                table, cells = self._frames(self._grid(path, piped))
        except _UNREADABLE as error:
            raise ValueError(f"{'Standard input' if piped else path}: {error}") from None
        if self.names:
            spelled = [matching_name(name, self.names) for name in table]
            clear = {
                n: s for n, s in zip(table, spelled) if s is not None and spelled.count(s) == 1
            }
            table = table.rename(columns=clear)
        return table, cells

    def _grid(self, path: Path, piped: bool) -> Grid:
        suffix, source = path.suffix.lower(), path
        if suffix in _WORKBOOKS:
            from keras_gen.io.workbook import read_workbook

            return read_workbook(path, self.sheet, self.header, self.decimal)
        if piped:
            source = pa.py_buffer(sys.stdin.buffer.read())
        elif suffix in COMPRESSIONS or not path.is_file():  # a pipe can be read only once
            with COMPRESSIONS.get(suffix, open)(path, "rb") as file:
                source = pa.py_buffer(file.read())
        others = [name for name, kind in self.types.items() if kind not in NUMERIC]

        def may_be_float(name: str) -> bool:
            if self.keep_cells or not others:
                return not self.keep_cells
            return bool(name) and matching_name(_name(name), others) is None

        options = self.encoding, self.delimiter, self.quote, self.header, self.decimal
        return read_delimited(source, *options, may_be_float)

    def _frames(self, grid: Grid) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        places = [p for p, name in enumerate(grid.names) if name or _is_used(grid.columns[p])]
        names = [_name(grid.names[p]) or f"column_{n}" for n, p in enumerate(places, start=1)]
        if len(set(names)) < len(names):
            raise ValueError(f"two columns are named {max(names, key=names.count)!r}.")
        n_rows = len(grid.columns[0])
        if not n_rows:
            raise ValueError("the file has a header but no rows.")
        kinds = {matching_name(name, names): kind for name, kind in self.types.items()}
        n_rows -= self._ends_in_totals(grid)
        rows = [grid.values[grid.line(row)] for row in range(n_rows)] if grid.values else []

        def column(place: int, name: str) -> Array:
            typed = [str(row[place]) for row in rows if isinstance(row[place], float)]
            text = grid.columns[place][:n_rows]
            if not self.keep_cells:
                grid.columns[place] = None  # frees the text, which is larger than its values
            cells = Cells(name, text, lambda row: f"line {grid.line(row)}", typed)
            return convert(cells, kinds.get(name), grid.marks, self.dates)

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            each = pool.map if n_rows >= _ROWS_WORTH_THREADS else map
            columns = list(each(column, places, names))
        spacers = _spacers(columns)
        frames = [to_frame(columns, names), None]
        if self.keep_cells and rows:
            frames[1] = pd.DataFrame(rows, dtype=object)[places].set_axis(names, axis=1)
        elif self.keep_cells:
            frames[1] = to_frame([grid.columns[place][:n_rows] for place in places], names)
        if spacers is not None:
            frames = [f if f is None else f[~spacers].reset_index(drop=True) for f in frames]
        return frames[0], frames[1]

    def _ends_in_totals(self, grid: Grid) -> bool:
        """Whether the last row says "Total", and does so among data or beside a column's sum."""
        words = {
            place: cell
            for place, column in enumerate(grid.columns)
            if column.type == pa.string()
            and kind_of_cell(cell := (column[-1].as_py() or "").strip()) == "word"
        }
        if len(grid.columns[0]) < 3 or len(words) != 1 or len(grid.columns) == 1:
            return False
        ((place, word),) = words.items()
        above = grid.columns[place][:-1]
        if not _TOTAL.fullmatch(word) or some(pc.equal(above, word)):
            return False
        if kind_of_cell(above[0].as_py() or "") in ("number", "date"):
            return True
        for column in grid.columns:
            try:
                values = convert(Cells("", column, str), "number", grid.marks, None).to_pandas()
            except ValueError:
                continue
            if values.iloc[-1] and np.isclose(values.iloc[:-1].sum(), values.iloc[-1], rtol=5e-3):
                return True
        return False


def _name(cell: str) -> str:
    return unicodedata.normalize("NFC", unguarded(cell))


def _is_used(column: Array) -> bool:
    return column.type != pa.string() or some(pc.match_substring_regex(column, r"\S"))


def _spacers(columns: list[Array]) -> np.ndarray | None:
    """The empty rows of a table in which every other row has a date. They are no records."""
    undated = {c.null_count for c in columns if pa.types.is_timestamp(c.type)} - {0}
    if not undated or len(columns) == 1:
        return None
    empty = np.asarray(functools.reduce(pc.and_, map(pc.is_null, columns)))
    return empty if empty.sum() in undated else None


def _array_table(path: Path) -> pd.DataFrame:
    array = np.load(path, allow_pickle=False)
    if array.dtype.names:
        return pd.DataFrame(array)
    if array.ndim not in (1, 2):
        raise ValueError(f"a table needs an array of 1 or 2 dimensions; got shape {array.shape}.")
    table = pd.DataFrame(checks.numeric("The array", array))
    return table.rename(columns=lambda index: f"column_{index + 1}")
