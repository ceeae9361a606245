"""Find the table among the rows of a file: its header, and the titles and notes around it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from keras_gen import checks
from keras_gen.io.cells import Array
from keras_gen.io.columns import kind_of_cell
from keras_gen.io.numbers import Marks

Row = tuple[int, list[str]]  # the number of its last line, and its cells
_LOOKED_AT = 40  # rows and columns
_BATCH_CELLS = 2**18
_UNIT = re.compile(
    r"[(\[].*[)\]]|[%$€£¥‰]|°.?|[a-zµμ]{1,4}[23²³]?/\w{1,4}|[kcmµμn]?[gmls][23²³]?|[kMG]?(?:Wh?|Hz)"
    r"|[hkM]?Pa|[hKV]|min|sec|lbs?|ft|mph|pp[mb]|deg ?[CF]?|pcs|USD|EUR|GBP|days|years"
)


@dataclass
class Grid:
    """The cells of a table. A column is text that is null where empty, or already floats."""

    names: list[str]
    columns: list[Array]
    line: Callable[[int], int]  # of a row
    marks: Marks
    values: Mapping[int, Sequence] = field(default_factory=dict)  # a workbook's rows, by line


def head_of(rows: Iterator[Row]) -> list[Row]:
    """Enough of the first rows to show the layout."""
    head, n_cells = [], 0
    for row in rows:
        head.append(row)
        n_cells += len(row[1])
        if len(head) >= 400 or (n_cells > 8000 and len(head) >= 12):
            break
    return head


def find_header(head: list[Row], header: bool | None, glue: str = "") -> tuple[list[str], int]:
    """A name or "" for each field, and the number of lines above the first record.

    `glue` is the delimiter, if it may stand inside a cell for want of quotation marks.
    """
    lines = [line for line, row in head if any(map(str.strip, row))]
    rows = [list(map(str.strip, row)) for _, row in head if any(map(str.strip, row))]
    if not rows:
        raise ValueError("the file is empty.")
    last = rows[-_LOOKED_AT:]
    lengths = Counter(map(len, [row for row in last if _has_data(row)] or last))
    width = max(lengths, key=lambda length: (lengths[length], length))
    checks.count("The number of columns", width, checks.MAX_COLUMNS)
    sample = [row for row in rows[1:][-_LOOKED_AT:] if len(row) == width] or last
    kinds = _data_columns(sample)
    used = sum(map(any, zip(*sample)))

    top = _first_of_table(rows, lines, kinds, width, used)
    names, below = rows[top], [row for row in rows[top + 1 :][:_LOOKED_AT] if len(row) == width]
    above = rows[top - 1] if top and lines[top - 1] + 1 == lines[top] else []
    # Right above the data, a short or sparse row is no title but the header.
    seems_header = _has_header(names, below, kinds)
    is_record = seems_header is False or (not kinds and 1 < _filled(above) == width - 1)
    if above and width - 1 <= len(above) <= width and is_record and header is not False:
        top, names, below, header = top - 1, above, [names, *below], True
    if (header := seems_header if header is None else header) is None:
        raise ValueError(
            f"line {lines[top]} could hold names or values. Say --header or --no-header."
        )
    if not header:
        return [""] * width, max((line for line, _ in head if line < lines[top]), default=0)
    if len(names) == width - 1 and any(row[-1] for row in below):
        _require_row_names(below, glue, lines[top])
        names = ["", *names]
    names = [names[0].removeprefix("# "), *names[1:]]
    has_units = len(rows) > top + 2 and _are_units(rows[top + 1], kinds)
    return (names + [""] * width)[: max(width, _reach(names))], lines[top + has_units]


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _reach(row: list[str]) -> int:
    """The number of fields up to the last one that is filled."""
    return next((place for place in range(len(row), 0, -1) if row[place - 1].strip()), 0)


def _has_data(row: list[str]) -> bool:
    return any(kind_of_cell(cell) not in ("word", "gap") for cell in row[:_LOOKED_AT])


def _data_columns(rows: list[list[str]]) -> dict[int, str]:
    """The places of the columns that hold mostly numbers, dates or booleans, and which."""
    kinds = {}
    for place, column in zip(range(_LOOKED_AT), zip(*rows)):
        counts = Counter(map(kind_of_cell, column))
        kind = max(("number", "date", "boolean"), key=counts.__getitem__)
        if counts[kind] >= max(counts["word"], 1):
            kinds[place] = kind
    return kinds


def _misfits(row: list[str], kinds: dict[int, str]) -> int:
    """How many cells differ in kind from the data below them, as names do."""
    return sum(kind_of_cell(row[p]) not in (k, "gap") for p, k in kinds.items() if p < len(row))


def _fits(row: list[str], kinds: dict[int, str]) -> list[str]:
    return [row[p] for p, kind in kinds.items() if p < len(row) and kind_of_cell(row[p]) == kind]


def _first_of_table(
    rows: list[list[str]], lines: list[int], kinds: dict[int, str], width: int, used: int
) -> int:
    """Past titles and comments, and past any other rows above one that names every column."""

    def is_title(row: list[str]) -> bool:
        above_index = not row[0] and _filled(row) == used - 1  # as pandas writes a header
        if len(row) >= width and (above_index or _fits(row, kinds)):
            return False
        is_comment = row[0].startswith("#") and not rows[-1][0].startswith("#")
        is_short = len(row) < min(width, used) and kind_of_cell(row[0]) in ("word", "gap")
        return is_comment or is_short or _filled(row) == 1 < used

    top = next((place for place, row in enumerate(rows) if not is_title(row)), 0)
    for place, row in enumerate(rows[top:-1], top):
        if not kinds or 2 * len(_fits(row, kinds)) > len(kinds):
            break
        stands_out = _filled(row) > _filled(rows[top]) or lines[place] > lines[place - 1] + 1
        if stands_out and _misfits(row, kinds) == len(kinds) and not _are_units(row, kinds):
            top = place
    return top


def _has_header(top: list[str], below: list[list[str]], kinds: dict[int, str]) -> bool | None:
    """A word above data is a name; a row like those below it is data. None if in doubt."""
    alike, names = _fits(top, kinds), _misfits(top, kinds)
    if not alike:
        recurring = sum(cell in column for cell, column in zip(top, zip(*below)) if cell)
        return bool(names) or 2 * recurring <= _filled(top)
    numbers, *others = (_floats(_fits(row, kinds)) for row in [top, *below])
    steps = _steps(numbers)
    counted = [cell for cell in top if cell] == list(map(str, range(_filled(top))))  # by pandas
    years = _are_years(numbers) and 2 * sum(map(_are_years, others)) <= len(others)
    ordered = len(numbers) > 1 and (min(steps) > 0 or max(steps) < 0)
    whole = all(number.is_integer() for number in numbers)
    if names >= len(alike) or (ordered and whole and (names or years or counted)):
        return True
    evenly = [len(row) > 2 and len(_steps(row)) == 1 for row in [numbers, *others]]
    doubts = [
        names,
        ordered and evenly[0] and not any(evenly[1:]),
        _are_years(numbers) and steps == {1} and steps not in map(_steps, others),
        years and len(top) > len(kinds) and not any(map(_are_years, others)),
        counted and below and all("." in row[0] for row in below),
    ]
    return None if any(doubts) else False


def _floats(cells: list[str]) -> list[float]:
    return list(map(float, cells)) if all(c.replace(".", "", 1).isdecimal() for c in cells) else []


def _steps(numbers: list[float]) -> set[float]:
    return {round(after - before, 9) for before, after in zip(numbers, numbers[1:])}


def _are_years(numbers: list[float]) -> bool:
    return bool(numbers) and all(
        1800 <= number <= 2100 and number.is_integer() for number in numbers
    )


def _require_row_names(rows: list[list[str]], glue: str, line: int) -> None:
    """R gives the column of row names no name. But the field too many may be half of 1,5."""
    columns = list(zip(*rows))
    split = glue and any(
        all(kind_of_cell(a + glue + b) == "number" for a, b in zip(left, right))
        or (len(columns) == 2 and not _has_data(list(right)))
        for left, right in zip(columns, columns[1:])
    )
    if split or len(set(columns[0])) < len(rows):
        raise ValueError(
            f"line {line} has one field less than the lines below it. Give each column a name, "
            "say --no-header if the line is a title, or name the separator: one column with "
            "decimal commas needs --delimiter ';'."
        )


def _are_units(row: list[str], kinds: dict[int, str]) -> bool:
    """Words above the data alone: one of them a unit, or all beside an empty first cell."""
    words = {p: cell for p, cell in enumerate(row[:_LOOKED_AT]) if kind_of_cell(cell) != "gap"}
    units = {place for place, cell in words.items() if _UNIT.fullmatch(cell)}
    if _has_data(row) or not words.keys() & kinds.keys() or words.keys() - kinds.keys() - units:
        return False
    return bool(units & kinds.keys()) or (not row[0] and (0 in kinds or len(words) > 1))


def is_note(row: list[str], width: int) -> bool:
    """Prose where the table has several columns."""
    words = [cell.strip() for cell in row if cell.strip()]
    if len(row) < width:
        return bool(words) and kind_of_cell(words[0]) == "word"
    return len(words) == 1 < width and bool(re.search(r"^[#*]|: |\S \S+ \S+ \S", words[0]))


def collect(rows: Iterable[Row], names: list[str]) -> tuple[list[Array], np.ndarray]:
    """The records among `rows` as columns of text, and their lines."""
    batches, held, size = [], [], max(_BATCH_CELLS // len(names), 2000)
    for row in rows:
        held.append(row)
        if len(held) == 2 * size:  # the later half may hold notes
            batches.append(_batch(held[:size], names))
            del held[:size]
    batches.append(_batch(_without_footer(held, len(names)), names))
    columns = [pa.chunked_array(parts) for parts in zip(*(batch for batch, _ in batches))]
    return columns, np.concatenate([lines for _, lines in batches])


def _without_footer(rows: list[Row], width: int) -> list[Row]:
    """Notes count as such after an empty row. One row of gaps is a record, but more are padding."""
    end = len(rows)
    for place in range(len(rows) - 1, -1, -1):
        row = rows[place][1]
        if not _reach(row) or (is_note(row, width) and row[0].startswith(("#", "```"))):
            end = place
        elif not is_note(row, width):
            break
    gaps = [line for line, row in rows[end:] if row and (len(row) >= width or _reach(row))]
    if width == 1:  # a gap that was written on purpose is in quotation marks
        return [row for row in rows if row[0] <= max(gaps, default=0)] if gaps else rows[:end]
    is_record = len(gaps) == 1 and gaps[0] == rows[end][0] and not _reach(rows[end][1])
    return rows[: end + is_record]


def _batch(rows: list[Row], names: list[str]) -> tuple[list[Array], np.ndarray]:
    width, lines, records = len(names), [], []
    for line, row in rows:
        if len(row) != width:
            if width > 1 and len(row) < 2 and not _reach(row):
                continue
            if _reach(row) > width or (_reach(row) and len(row) < (_reach(names) or width)):
                raise ValueError(
                    f"line {line} has {len(row)} fields, but the table has {width}. Correct the "
                    "line, or name the separator with --delimiter."
                )
            row = (row + [""] * width)[:width]
        lines.append(line)
        records.append(row)
    columns = list(zip(*records)) or [()] * width
    text = [pa.array([cell or None for cell in column], pa.string()) for column in columns]
    return text, np.array(lines, "int64")
