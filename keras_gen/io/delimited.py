"""CSV and its kin. Arrow reads a regular table; Python's csv reads the rest, and finds faults."""

import csv
import io
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from keras_gen.io import grid
from keras_gen.io.cells import Array, byte_range, every, some
from keras_gen.io.columns import GAPS, kind_of_cell
from keras_gen.io.numbers import Marks

_SNIFFED_CHARACTERS = 2**14


class _LooseQuote(ValueError):
    """A quotation mark that seems to be text."""


@dataclass(frozen=True)
class _File:
    source: Any  # a path or a buffer
    encoding: str
    delimiter: str = ","
    quote: str = '"'
    escape: str = ""
    padded: bool = False  # with spaces outside its quotation marks
    trusts_quotes: bool = False

    def text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(pa.input_stream(self.source, None), self.encoding, newline="")

    def rows(self) -> Iterator[grid.Row]:
        csv.field_size_limit(2**31 - 1)
        with self.text() as text:
            reader = csv.reader(
                text,
                delimiter=self.delimiter,
                quotechar=self.quote or None,
                quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
                escapechar=self.escape or None,
                skipinitialspace=self.padded,
                strict=not self.padded,
            )
            line = 0
            try:
                for row in reader:
                    if reader.line_num > line + 1 and not self.trusts_quotes:
                        self._require_one_row(row, line + 1)
                    yield (line := reader.line_num), row
            except csv.Error:
                raise _LooseQuote(
                    f"line {line + 1} opens a quotation mark that does not close its cell. Correct "
                    "it, or say --quote none if such marks are text."
                ) from None

    def _require_one_row(self, row: list[str], line: int) -> None:
        """Where each line of a record is a whole row, its quotation marks may be text."""
        lines = re.split(r"\r\n?|\n", self.delimiter.join(row).removesuffix("\n"))
        if len(row) == 1 or {text.count(self.delimiter) for text in lines} != {len(row) - 1}:
            return
        ends = self.delimiter + "\r\n"
        if any(len(cell) > 1 and cell[0] in ends and cell[-1] in ends for cell in row):
            raise csv.Error  # two ditto marks
        if self.padded or self.delimiter == "\t":
            raise ValueError(
                f"line {line} opens a quotation mark that takes in the next row. Say --quote none "
                "if such marks are text, or --quote '\"' if the cell has several lines."
            )

    def n_widths(self) -> float:
        """How many lengths the first rows have: 1 in a regular table."""
        try:
            return len({len(row) for _, row in grid.head_of(self.rows()) if row})
        except ValueError:
            return math.inf


def read_delimited(
    source: Any,
    encoding: str,
    delimiter: str | None,
    quote: str | None,
    header: bool | None,
    decimal: str | None,
    may_be_float: Callable[[str], bool],
) -> grid.Grid:
    """`source` is a path or an Arrow buffer. Columns that `may_be_float` need not stay text."""
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError(f"the delimiter must be one character; got {delimiter!r}.")
    if encoding.lower() in ("utf-8", "utf8"):  # unless a byte-order mark says otherwise
        with pa.input_stream(source, None) as stream:
            encoding = json.detect_encoding(stream.read(4))
    try:
        with _File(source, encoding).text() as text:
            lines = text.readlines(_SNIFFED_CHARACTERS)
        if lines[1:2] == ["\r\n"] and lines[0].endswith("\r"):  # Windows line ends, made twice
            with pa.input_stream(source, None) as stream:
                source = pa.py_buffer(stream.read().replace(b"\r\r\n", b"\n"))
        file = _dialect(_File(source, encoding), lines, delimiter, quote)
        # Unquoted, the delimiter may be part of a number.
        glue = "" if lines and lines[-1].startswith('"') else file.delimiter.strip()
        try:
            return _grid(file, header, decimal, may_be_float, glue)
        except _LooseQuote:
            if quote or file.delimiter != "\t":  # many a TSV knows no quoting
                raise
            return _grid(replace(file, quote=""), header, decimal, may_be_float, glue)
    except UnicodeError:
        raise ValueError(
            f"the file is not {encoding.removesuffix('-sig')} text. Name its encoding, as in "
            "--encoding cp1252. (Workbooks, Parquet, .gz, .bz2 and .xz are known by their names.)"
        ) from None
    except LookupError as error:
        if "encoding" not in str(error):
            raise
        raise ValueError(f"unknown encoding {encoding!r}.") from None


def _dialect(file: _File, lines: list[str], delimiter: str | None, quote: str | None) -> _File:
    lines = [line for line in lines if line.strip() and line[0] != "#"] or lines
    sample = "".join(lines)
    bare = re.sub(r'"[^"]*"', "", sample).splitlines()
    common = [d for d in ",;\t|" if 2 * sum(d in line for line in bare) >= max(len(bare), 1)]
    choices = [delimiter] if delimiter else common or [" " if _is_spaced(lines) else ","]
    if len(choices) > 1:
        choices = [d for d in choices if replace(file, delimiter=d).n_widths() == 1] or choices
    file = replace(file, delimiter=choices[0])
    # CleverCSV takes 0.1 s to import, so it is asked only where standard CSV leaves a doubt.
    single_quotes = re.search(f"(?m)(^|{re.escape(file.delimiter)} ?)'[^=+@-]", sample)
    if len(choices) > 1 or single_quotes or ("\\" in sample and file.n_widths() > 1):
        import clevercsv

        if found := clevercsv.Sniffer().sniff(sample, choices):
            mark = "'" if single_quotes and found.quotechar == "'" else '"'
            file = replace(file, delimiter=found.delimiter or choices[0], quote=mark)
            if found.escapechar == "\\":  # only if that mends something, since it drops each \
                file = min(file, replace(file, escape="\\"), key=_File.n_widths)
    if quote:
        file = replace(file, quote="" if quote == "none" else quote, trusts_quotes=True)
    d, q = re.escape(file.delimiter), file.quote or '"'
    padded = file.delimiter == " " or re.search(f"{d} +{q}[^{q}{d}\r\n]|[^{q}{d}]{q} +{d}", sample)
    return replace(file, padded=bool(padded))


def _is_spaced(lines: list[str]) -> bool:
    """Whether spaces part these lines into columns, of which one holds numbers."""
    rows = list(csv.reader(map(str.strip, lines), delimiter=" ", skipinitialspace=True))
    lengths = {len(row) for row in rows[1:]}
    if len(lengths) != 1 or min(lengths) < 2 or len(rows[0]) < max(min(lengths) - 1, 2):
        return False
    kinds = {kind_of_cell(line.strip()) for line in lines[1:]}
    if kinds == {"number"}:
        raise ValueError(
            f"{lines[1].strip()!r} could be one number or several. Say --delimiter ' ' for "
            "several, or --delimiter , for one."
        )
    return "word" in kinds and "number" in map(kind_of_cell, rows[-1])


def _grid(
    file: _File,
    header: bool | None,
    decimal: str | None,
    may_be_float: Callable[[str], bool],
    glue: str,
) -> grid.Grid:
    rows = file.rows()
    head = grid.head_of(rows)
    names, start = grid.find_header(head, header, glue)
    records = [row for line, row in head if line > start and len(row) == len(names)]
    marks = Marks.of_file(decimal, itertools.chain(*records), file.delimiter)
    floats = [
        may_be_float(name) and _are_measurements(cells, marks.usual)
        for name, cells in zip(names, zip(*records))
    ]
    columns = _regular_columns(file, floats, start, marks) if records else None
    if columns is None:
        rest = (row for row in itertools.chain(head, rows) if row[0] > start)
        columns, lines = grid.collect(rest, names)
        return grid.Grid(names, columns, lines.__getitem__, marks)

    def line(row: int) -> int:
        found = (n for n, cells in file.rows() if n > start and (cells or len(names) == 1))
        return next(itertools.islice(found, row, None))

    return grid.Grid(names, columns, line, marks)


def _are_measurements(cells: tuple[str, ...], mark: str | None) -> bool:
    """Whether these show a column to be plain fractions, and neither codes nor versions."""
    text = "\n".join(cell for cell in cells if cell not in GAPS) + "\n"
    if not mark or mark not in text or not re.search(r"-|,|\.(0\d|\d{3})", text):
        return False
    return bool(re.fullmatch(rf"(?: *-?(?!0\d)\d+(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?\n)+", text))


def _regular_columns(
    file: _File, floats: list[bool], start: int, marks: Marks, multiline: bool = False
) -> list | None:
    """None where Arrow fails, or may have passed over something."""
    if file.padded or file.escape or not file.delimiter.isascii():
        return None
    types = {str(place): pa.float64() if f else pa.string() for place, f in enumerate(floats)}
    try:
        columns = arrow_csv.read_csv(
            pa.input_stream(file.source, None),
            arrow_csv.ReadOptions(
                skip_rows=start,
                column_names=list(types),
                block_size=max(2**20, 2**12 * len(types)),
                encoding=file.encoding.removesuffix("-sig"),
            ),
            arrow_csv.ParseOptions(
                delimiter=file.delimiter,
                quote_char=file.quote or False,
                newlines_in_values=multiline,
                ignore_empty_lines=len(types) > 1,
            ),
            arrow_csv.ConvertOptions(
                column_types=types, null_values=list(GAPS), decimal_point=marks.usual or "."
            ),
        ).columns
    except pa.ArrowInvalid:  # line breaks in cells cost a quarter more time, so they come second
        return None if multiline else _regular_columns(file, floats, start, marks, True)
    last = [str(cell.as_py()) if (cell := column[-1]).is_valid else "" for column in columns]
    if not any(map(str.strip, last)) or grid.is_note(last, len(last)):
        return None
    numbers, text = (
        pa.chunked_array([c for column in columns if column.type == t for c in column.chunks], t)
        for t in (pa.float64(), pa.string())
    )
    if not every(pc.is_finite(numbers)) or _may_hold_rows(text, file.delimiter, len(types)):
        return None
    return columns


def _may_hold_rows(text: Array, delimiter: str, width: int) -> bool:
    """Arrow lets a stray quotation mark swallow the rows up to the next one."""
    for chunk in text.chunks:
        if byte_range(chunk)[0] <= ord("\r"):
            broken = chunk.filter(pc.match_substring_regex(chunk, "[\r\n]"))
            if some(pc.greater_equal(pc.count_substring(broken, delimiter), width - 1)):
                return True
    return False
