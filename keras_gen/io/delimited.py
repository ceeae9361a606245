"""CSV and its kin. The first rows show the dialect and the header; Arrow reads the records."""

import contextlib
import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from keras_gen.io import grid
from keras_gen.io.cells import POOL, in_threads, some
from keras_gen.io.columns import kind_of_cell

_START = 2**16  # bytes
_BLOCK = 2**20
_NO_DELIMITER = "\x1f"
# What can be read in one way only, a cell to a line. Of the numbers, one has to be a fraction that
# is no version and has no thousands. Whole numbers are missing here, since Arrow reads 007 as 7.
_PLAIN = {
    re.compile(
        r"(?=[\s\S]*?(?:\.(?:0\d\n|\d{4})|\b0\.\d{3}|-\d+\.\d\d?\n))"
        r"(?:(?:-?(?!0\d)\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)?\n)+"
    ): pa.float64(),
    re.compile(r"(?:\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d:\d\d)?\n+)+"): pa.timestamp("us"),
    re.compile(r"(?:(?:[Tt]rue|TRUE|[Ff]alse|FALSE)\n+)+"): pa.bool_(),
}


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quote: str | None = '"'
    escape: str | None = None
    multiline: bool = True  # whether a cell may hold a line break, which slows Arrow down

    def rows(self, data: bytes) -> Iterator[grid.Row]:
        """For the few rows that are looked at, and for line numbers, which Arrow does not give."""
        csv.field_size_limit(2**31 - 1)
        text = io.TextIOWrapper(pa.BufferReader(data), "utf-8", newline="")
        reader = csv.reader(
            text, delimiter=self.delimiter, quotechar=self.quote, escapechar=self.escape
        )
        return ((reader.line_num, row) for row in reader)

    def sample(self, data: bytes) -> list[list[str]]:
        head = grid.head_of(self.rows(data))
        return [row for _, row in head if any(row) and not row[0].startswith("#")]


def read_delimited(data: bytes, options: Any) -> grid.Grid:
    """`data` may be a mapped file. `options` is the `Reader`."""
    data = _as_utf8(data, options.encoding)
    delimiter = options.delimiter or _delimiter(data)
    delimiter = _NO_DELIMITER if delimiter == "none" else delimiter
    data = _unpadded(data, delimiter)
    dialect = _dialect(data, delimiter, options.quote)
    head = grid.head_of(dialect.rows(data))
    as_r_writes = delimiter == "\t" or b'\n"' in data[:_START]
    names, start = grid.find_header(head, options.header, row_names=as_r_writes)
    width = len(names)
    first = [row for line, row in head if line > start and len(row) == width]
    if width > 1 and delimiter == "," and not options.delimiter:
        _require_several_cells([",".join(row) for _, row in head if len(row) == width])
    table = pa.py_buffer(data)[: grid.table_end(_last_rows(data, dialect), width, len(data))]

    def records() -> Iterator[grid.Row]:
        rows = ((line, row) for line, row in dialect.rows(data) if line > start)
        return (r for r in rows if width == 1 or len(r[1]) > 1 or "".join(r[1]).strip())

    def line_of(row: int) -> str:
        return f"line {next(itertools.islice(records(), row, None))[0]}"

    # Arrow is faster if plain values are never text. Another spelling later needs a second pass.
    as_text = options.keep_cells or options.types or options.decimal or not first
    text = [pa.string()] * width
    for types in (text,) if as_text else (list(map(_plain_type, zip(*first))), text):
        with contextlib.suppress(pa.ArrowInvalid):
            columns = _columns(table, dialect, start, types)
            floats = [chunk for c in columns if c.type == pa.float64() for chunk in c.chunks]
            if not some(pc.is_inf(pa.chunked_array(floats, pa.float64()))):
                return grid.Grid(names, columns, line_of, first, delimiter)
    for line, row in records():
        if row and len(row) != width:
            raise ValueError(
                f"line {line} has {len(row)} fields, but the table has {width}. Correct the line, "
                "name the separator with --delimiter, or say --delimiter none for one column."
            )
    raise ValueError("the file has a header but no rows." if not first else "a row is too long.")


def _plain_type(cells: tuple[str, ...]) -> pa.DataType:
    text = "\n".join(cells) + "\n"
    return next((kind for plain, kind in _PLAIN.items() if plain.fullmatch(text)), pa.string())


def _columns(
    table: pa.Buffer, dialect: _Dialect, start: int, kinds: list[pa.DataType]
) -> list[pa.ChunkedArray]:
    types, width = {str(place): kind for place, kind in enumerate(kinds)}, len(kinds)
    block = 16 * _BLOCK if dialect.multiline or width > 256 else _BLOCK  # a row must fit into it
    return arrow_csv.read_csv(
        table,
        arrow_csv.ReadOptions(skip_rows=start, column_names=list(types), block_size=block),
        arrow_csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            escape_char=dialect.escape or False,
            newlines_in_values=dialect.multiline,
            ignore_empty_lines=width > 1,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        arrow_csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True),
        POOL,
    ).columns


def _as_utf8(data: bytes, encoding: str) -> bytes:
    if encoding.lower() in ("utf-8", "utf8"):  # unless a byte-order mark says otherwise
        encoding = json.detect_encoding(data[:4])
    try:
        data = data if encoding == "utf-8" else str(data, encoding).encode()
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}.") from None
    if b"\r\r\n" in data[:_START] or b"\n" not in data[:_START]:  # doubled, or an old Mac's
        return re.sub(rb"\r\r?\n|\r", b"\n", data)
    return data


def _regularity(rows: list[list[str]]) -> float:
    """The share of the rows that have the usual number of fields, if that is more than one."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0) / max(len(rows), 1)


def _share_of_data(row: list[str]) -> float:
    return sum(kind_of_cell(cell.strip()) != "word" for cell in row) / len(row)


def _delimiter(data: bytes) -> str:
    """The one that gives the most regular table, and then the most numbers and dates."""
    samples = {d: _Dialect(d).sample(data) for d in ",;\t|" if d.encode() in data[:_START]}
    scores = {
        delimiter: (_regularity(rows), _share_of_data(rows[-1][:40]))
        for delimiter, rows in samples.items()
        if _regularity(rows) >= 0.5 or _regularity(rows[:3]) == 1
    }
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise ValueError(f"{best[0]!r} or {best[1]!r} could part the columns. Say --delimiter.")
    return best[0] if best else " " if _is_spaced(data) else ","


def _require_several_cells(lines: list[str]) -> None:
    """A file in which every line is like 1,234 or "Lee, Al" may be one column without a name."""
    values = all(kind_of_cell(line) in ("number", "date") for line in lines)
    if lines and (values or all(re.fullmatch(r"[^\d,]+, [^\d,]+", line) for line in lines)):
        raise ValueError(
            f"{lines[0]!r} could be one cell or several. Say --delimiter , for several, or "
            "--delimiter none for one."
        )


def _is_spaced(data: bytes) -> bool:
    """Whether spaces part the lines into columns, most of which hold numbers or dates."""
    rows = _Dialect(" ").sample(_unpadded(data[:_START].rpartition(b"\n")[0], " "))
    if _regularity(rows[1:]) < 0.9:
        return False
    kinds = {kind_of_cell(" ".join(row)) for row in rows[1:]}
    if "word" in kinds and _share_of_data(rows[-1]) > 0.5:
        return True
    if "date" not in kinds and _share_of_data(rows[-1]) and len(rows[0]) > 1:
        raise ValueError(
            f"{' '.join(rows[-1])!r} could be one cell or several. Say --delimiter ' ' for "
            "several, or --delimiter none for one."
        )
    return False


def _unpadded(data: bytes, delimiter: str) -> bytes:
    """Without the spaces that Arrow would take for empty cells, or for the start of a cell."""
    d = re.escape(delimiter)
    around_quotes = rf'(?<![^{d}\r\n]) *("(?:[^"]|"")*") *(?![^{d}\r\n])'
    repeated = r'(?m)("[^"]*")|^ +| +(?=\s|$)'
    padding = re.compile((repeated if delimiter == " " else around_quotes).encode())
    start = data[:_START]
    is_padded = delimiter == " " or (b'"' in start and padding.sub(rb"\1", start) != start)
    return padding.sub(rb"\1", data) if is_padded else data


def _dialect(data: bytes, delimiter: str, quote: str | None) -> _Dialect:
    """Standard CSV wherever that fits the whole file."""
    mark, start, d = None if quote == "none" else quote or '"', data[:_START], re.escape(delimiter)
    standard = _Dialect(delimiter, mark)
    choices = [_Dialect(delimiter, mark, multiline=False), standard]
    if b"\\" in start:
        choices.append(_Dialect(delimiter, mark, escape="\\"))
        choices.sort(key=lambda dialect: -_regularity(dialect.sample(data)))
    single = rf"(?m)(^|{d})'[^=+@'\n-][^'\n]*'({d}|\r?$)"  # '=A1 is a formula kept as text
    if not quote and b"'" in start and re.search(single.encode(), start):
        choices.insert(2 if f'{delimiter}"'.encode() in start else 0, _Dialect(delimiter, "'"))
    if not quote and delimiter == "\t":  # many a TSV knows no quoting
        choices.append(_Dialect(delimiter, None))
    fitting = (
        c
        for c in choices
        if (_stray_quote(data, c, bool(quote)) is None if c.multiline else _quotes_plainly(data, c))
    )
    if (dialect := next(fitting, None)) is None:
        _refuse_quote(data[: _stray_quote(data, standard, bool(quote))], "does not close its cell")
    takes_in_a_row = rb'"(?<![^\t\n]")(?=[^"]*\t)[^"]*\n'
    if not quote and dialect == _Dialect("\t") and (cell := re.search(takes_in_a_row, data)):
        _refuse_quote(data[: cell.start()], "takes in a row (--quote '\"' allows that)")
    return dialect


def _quotes_plainly(data: bytes, dialect: _Dialect) -> bool:
    """Whether quotation marks only enclose whole cells of one line. Quicker than `_stray_quote`."""
    if not dialect.quote or data.find(dialect.quote.encode()) < 0:
        return True
    quote, is_edge = ord(dialect.quote), np.zeros(256, bool)
    is_edge[[quote, *f"{dialect.delimiter}\r\n".encode()]] = True

    def is_plain(lines: np.ndarray) -> bool:
        marks = np.flatnonzero(lines == quote)
        beside = lines.take(np.r_[marks[::2] - 1, marks[1::2] + 1], mode="clip")
        inside = np.minimum.reduceat(lines, marks)[::2]  # the lowest byte of each cell
        return len(marks) % 2 == 0 and bool(is_edge[beside].all() & (inside > ord("\r")).all())

    ends = [data.find(b"\n", place) + 1 or len(data) for place in range(_BLOCK, len(data), _BLOCK)]
    return all(in_threads(is_plain, np.split(np.frombuffer(data, "uint8"), ends)))


def _refuse_quote(before: bytes, fault: str) -> NoReturn:
    line = before.count(b"\n") + 1
    raise ValueError(
        f"line {line} opens a quotation mark that {fault}. Say --quote none if such marks are text."
    )


def _stray_quote(data: bytes, dialect: _Dialect, trusted: bool) -> int | None:
    """Where a cell opens a quotation mark and does not end with one. Arrow would join rows."""
    if not dialect.quote or data.find(dialect.quote.encode()) < 0:
        return None
    d, q = re.escape(dialect.delimiter), dialect.quote
    text = rf"[^{q}\\]++|\\[\s\S]" if dialect.escape else f"[^{q}]++"
    # Two marks that stand alone in their cells, on different lines, mean "as above".
    no_ditto = "" if trusted else rf"(?!(?:\r?\n[^{q}]*{d}|{d}[^{q}]*\n(?:[^{q}]*{d})?){q})"
    quoted_cell = rf"{q}{no_ditto}(?:{text}|{q}{q})*+{q}(?![^{d}\r\n])"
    within_a_cell = rf"(?<=[^{d}\r\n]){q}"
    fine: Any = re.match(f"(?:{text}|{within_a_cell}|{quoted_cell})*+".encode(), data)
    return fine.end() if fine.end() < len(data) else None


def _last_rows(data: bytes, dialect: _Dialect) -> Iterator[grid.Row]:
    """From the end backward, each with its offset, until a cell of several lines."""
    end = len(data)
    while end:
        start = data.rfind(b"\n", 0, end - 1) + 1
        if dialect.quote and data[start:end].count(dialect.quote.encode()) % 2:
            return
        yield start, [cell for _, row in dialect.rows(data[start:end]) for cell in row]
        end = start
