"""One reader for every table: CSV and its kin, workbooks, Parquet, .npy and standard input."""

import contextlib
import functools
import lzma
import mmap
import re
import sys
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_gen import checks
from keras_gen.io import large
from keras_gen.io.cells import Array, Cells, in_threads, some, to_frame
from keras_gen.io.columns import KINDS, convert, kind_of_cell, may_change
from keras_gen.io.dates import ORDERS
from keras_gen.io.delimited import read_delimited
from keras_gen.io.grid import Grid
from keras_gen.io.names import matching_name
from keras_gen.io.numbers import Marks
from keras_gen.io.writing import COMPRESSIONS, unguarded

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|totaal|totale):?")
_UNREADABLE = (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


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
    """Read a file as a DataFrame of numbers, booleans, dates and text.

    Each option left at None is worked out. Where the file can be read in two ways, the error
    names the option that settles it.

    Args:
        source: A CSV or TSV file (also as .gz, .bz2 or .xz), a workbook, a Parquet file or
            folder, a .npy file, or "-" for standard input.
        encoding: The encoding of a text file, such as "cp1252". A byte-order mark is obeyed.
        delimiter: One character, or "none" for a file of one column.
        quote: The quotation mark, double or single, or "none".
        sheet: The name of a workbook's sheet; by default the fullest that is not hidden.
        header: Whether the first row holds the names of the columns.
        decimal: The decimal mark, "." or ",".
        dates: The order of day, month and year: "dmy", "mdy" or "ymd"; or "my" for Mar-01 as
            March 2001.
        types: Maps columns to "number", "integer", "category", "boolean", "date", "time",
            "identifier" or "ignore".
        names: Columns that equal one of these but for case and spacing take that spelling.

    Returns:
        A DataFrame of shape `(n_rows, n_columns)`. Whole numbers and booleans with gaps have
        pandas' nullable types. Columns without a name are `column_1`, `column_2` and so on.

    Raises:
        ValueError: If the file is missing, broken or ambiguous.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("sales.csv").write_text("day;shop;amount\\n13.01.2024;007;1.234,50\\n")
        >>> table = kg.read_table("sales.csv")
        >>> print(table["day"][0].date(), table["shop"][0], table["amount"][0])
        2024-01-13 007 1234.5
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
        if self.delimiter is not None and not re.fullmatch(r"none|[\1-\t !#-~]", self.delimiter):
            raise ValueError(f"The delimiter must be one ASCII character; got {self.delimiter!r}.")
        for kind in self.types.values():
            checks.option("column type", kind, KINDS)
        path, piped = Path(source), str(source) == "-"
        shown = "Standard input" if piped else path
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
        except UnicodeError:
            raise ValueError(
                f"{shown}: the file is not {self.encoding} text. Name its encoding, as in "
                "--encoding cp1252. (Workbooks, Parquet and .gz files are known by their names.)"
            ) from None
        except _UNREADABLE as error:
            raise ValueError(f"{shown}: {error}") from None
        spelled = {name: matching_name(name, self.names) for name in table} if self.names else {}
        uses = Counter(spelled.values())
        clear = {name: new for name, new in spelled.items() if new is not None and uses[new] == 1}
        return table.rename(columns=clear) if clear else table, cells

    def _grid(self, path: Path, piped: bool) -> Grid:
        if path.suffix.lower() in _WORKBOOKS:
            from keras_gen.io.workbook import read_workbook

            return read_workbook(path, self.sheet, self.header)
        content = sys.stdin.buffer.read() if piped else _content(path)
        grid = read_delimited(content, self)
        if isinstance(content, mmap.mmap) and sys.platform != "win32":
            content.madvise(mmap.MADV_DONTNEED)  # only a message would read it again
        return grid

    def _frames(self, grid: Grid) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        places = [p for p, name in enumerate(grid.names) if name or _is_used(grid.columns[p])]
        names = [_name(grid.names[p]) or f"column_{n}" for n, p in enumerate(places, start=1)]
        if len(set(names)) < len(names):
            raise ValueError(f"two columns are named {max(names, key=names.count)!r}.")
        if not len(grid.columns[0]):
            raise ValueError("the file has a header but no rows.")
        kinds = {matching_name(name, names): kind for name, kind in self.types.items()}
        evidence = grid.first if any(c.type == pa.string() for c in grid.columns) else ()
        texts = (cell for row in evidence for cell in row if isinstance(cell, str))
        marks = Marks.of_file(self.decimal, texts, grid.delimiter)
        n_rows = len(grid.columns[0]) - _ends_in_totals(grid.columns, marks)
        columns, given = [grid.columns[place][:n_rows] for place in places], None
        grid.columns.clear()  # so that text, which is larger than its values, is freed as it goes
        if self.keep_cells and grid.values:
            given = pd.DataFrame(grid.values[:n_rows], dtype=object)[places].set_axis(names, axis=1)
        elif self.keep_cells:
            given = to_frame(columns, names)

        def interpret(n: int) -> None:
            typed = [str(r[places[n]]) for r in grid.values if isinstance(r[places[n]], float)]
            cells = Cells(names[n], columns[n], grid.line, typed)
            columns[n] = convert(cells, kinds.get(names[n]), marks, self.dates)

        in_threads(interpret, [n for n, c in enumerate(columns) if may_change(names[n], c)])
        table, spacers = to_frame(columns, names), _spacers(columns)
        if spacers is not None:
            table = table[~spacers].reset_index(drop=True)
            given = given if given is None else given[~spacers].reset_index(drop=True)
        return table, given


def _content(path: Path) -> Any:
    """A plain file is mapped, which saves a copy. A pipe and an empty file cannot be."""
    opener = COMPRESSIONS.get(path.suffix.lower(), open)
    with opener(path, "rb") as file:
        if opener is open and path.is_file() and path.stat().st_size:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return file.read()


def _ends_in_totals(columns: list[Array], marks: Marks) -> bool:
    """Whether the last row starts with "Total", among data or beside a column's sum."""
    labels = next((column for column in columns if column[-1].is_valid), None)
    if labels is None or labels.type != pa.string() or len(labels) < 3 or len(columns) == 1:
        return False
    word = labels[-1].as_py()
    if not _TOTAL.fullmatch(word.strip()) or some(pc.equal(labels[:-1], word)):
        return False
    if kind_of_cell(labels[0].as_py() or "") in ("number", "date"):
        return True
    for column in (c for c in columns if c.type in (pa.string(), pa.float64())):
        with contextlib.suppress(ValueError):
            values = convert(Cells("", column, str), "number", marks, None).to_pandas()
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
