"""Find the table among the rows of a file: its header, and the titles and notes around it."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from keras_gen import checks
from keras_gen.io.cells import Array
from keras_gen.io.columns import kind_of_cell

Row = tuple[int, list[str]]  # where it is in the file, and its cells
_LOOKED_AT = 40  # rows and columns
_UNIT = re.compile(
    r"[(\[].*[)\]]|[%$€£¥‰]|°.?|[a-zµμ]{1,4}[23²³]?/\w{1,4}|[kcmµμn]?[gmls][23²³]?|[kMG]?(?:Wh?|Hz)"
    r"|[hkM]?Pa|[hKV]|min|sec|lbs?|ft|mph|pp[mb]|deg ?[CF]?|pcs|USD|EUR|GBP|days|years"
)


@dataclass
class Grid:
    """The cells of a table. A column is text that is null where empty, or already typed."""

    names: list[str]
    columns: list[Array]
    line: Callable[[int], str]  # of a row, as in "line 7"
    first: Sequence[list]  # some rows, as evidence of the decimal mark
    delimiter: str = ""
    values: Sequence[list] = ()  # the rows of a workbook, with their types


def head_of(rows: Iterator[Row]) -> list[Row]:
    """Enough of the first rows to show the layout."""
    head, n_cells = [], 0
    for row in rows:
        head.append(row)
        n_cells += len(row[1])
        if len(head) >= 400 or (n_cells > 8000 and len(head) >= 12):
            break
    return head


def find_header(head: list[Row], header: bool | None, row_names: bool) -> tuple[list[str], int]:
    """A name or "" for each field, and the number of lines above the first record.

    With `row_names`, the first column may lack its field in the header, as R writes it.
    """
    lines = [line for line, row in head if _filled(row)]
    rows = [list(map(str.strip, row)) for _, row in head if _filled(row)]
    if not rows:
        raise ValueError("the file is empty.")
    last = rows[-_LOOKED_AT:]
    width = max(statistics.multimode(map(len, list(filter(_has_data, last)) or last)))
    checks.count("The number of columns", width, checks.MAX_COLUMNS)
    kinds = _data_columns([row for row in rows[1:][-_LOOKED_AT:] if len(row) == width] or last)
    top = _top(rows, [n for n, (_, row) in enumerate(head) if _filled(row)], kinds, width)
    names, seems_header = rows[top], _has_header(rows, top, kinds)

    # A line of one field is a title only above a sure header. Else it may name the only column.
    lone = [n for n, row in zip(lines, rows[: top + 1]) if len(row) == 1 and row[0][0] != "#"]
    if lone and width > 1 and header is None and not (kinds and seems_header and len(names) > 1):
        raise ValueError(
            f"line {lone[0]} has one field, but later lines have {width}. Say --delimiter none if "
            f"the file is one column. If it is a title, say whether line {lines[top]} holds "
            "names: --header or --no-header."
        )
    if (header := seems_header if header is None else header) is None:
        raise ValueError(
            f"line {lines[top]} could hold names or values. Say --header or --no-header."
        )
    if not header:
        return [""] * width, max((line for line, _ in head if line < lines[top]), default=0)
    below = rows[top + 1 :][:_LOOKED_AT]
    if len(names) == width - 1 and any(any(row[width - 1 :]) for row in below):
        if not row_names or len({row[0] for row in below}) < len(below):
            raise ValueError(
                f"line {lines[top]} has one field less than the lines below it. Give each column "
                "a name, or say --no-header if the line is a title."
            )
        names = ["", *names]
    names = [names[0].removeprefix("# "), *names[1:]] + [""] * (width - len(names))
    has_units = len(rows) > top + 2 and _are_units(rows[top + 1], kinds)
    return names if any(names[width:]) else names[:width], lines[top + has_units]


def _filled(row: list[str]) -> int:
    return sum(map(bool, map(str.strip, row)))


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


def _top(rows: list[list[str]], places: list[int], kinds: dict[int, str], width: int) -> int:
    """The row above the data that names most of it; or else the first row of data.

    `places` numbers the rows with the empty ones counted.
    """

    def fullness(place: int) -> int:
        return _filled(rows[place]) + (not rows[place][0])  # an index often has no name

    def rank(place: int) -> tuple:
        """Among equals, comments and the rows that an empty line sets apart are titles."""
        row = rows[place]
        return _misfits(row, kinds), fullness(place), row[0][:1] != "#", places[place] - place

    whole = [
        place
        for place, row in enumerate(rows)
        if len(row) == width or (len(row) >= max(width - 1, 2) and not row[0].startswith("#"))
    ]
    if not kinds:  # among words, only a cell that stands alone is known for a title
        return next((place for place in whole if fullness(place) > 1), 0)
    is_data = (2 * len(_fits(rows[place], kinds)) > len(kinds) for place in whole)
    data = next(itertools.compress(whole, is_data), whole[-1])
    above = [p for p in whole if p < data and (p == whole[0] or not _are_units(rows[p], kinds))]
    top = max(above, key=rank, default=data)
    if _has_header(rows, top, kinds) is False:
        return min(top, *whole)
    is_under_a_title = fullness(top) < fullness(data)  # a header of years looks like data
    return data if is_under_a_title and _has_header(rows, data, kinds) is not False else top


def _has_header(rows: list[list[str]], place: int, kinds: dict[int, str]) -> bool | None:
    """A word above data is a name; a row like those below it is data. None if in doubt."""
    top, below = rows[place], rows[place + 1 :][:_LOOKED_AT]
    alike, names = _fits(top, kinds), _misfits(top, kinds)
    if not alike:
        recurring = sum(cell in column for cell, column in zip(top, zip(*below)) if cell)
        return bool(names) or 2 * recurring <= _filled(top)
    if names >= len(alike):
        return True
    # Names that are numbers are years, or evenly spaced, and the rows below them are not.
    numbers, *others = (_floats(_fits(row, kinds)) for row in [top, *below])
    years = _are_years(numbers) and 2 * sum(map(_are_years, others)) <= len(others)
    counted = [cell for cell in top if cell] == list(map(str, range(_filled(top))))  # by pandas
    counted = counted and (len(numbers) > 2 or any("." in row[-1] for row in below))
    if len(numbers) > 1 and (counted or (years and _are_ordered(numbers))):
        return True
    spaced = _are_spaced(numbers) and not any(map(_are_spaced, others))
    return None if names or counted or spaced or (years and len(top) > len(kinds)) else False


def _floats(cells: list[str]) -> list[float]:
    return list(map(float, cells)) if all(c.replace(".", "", 1).isdecimal() for c in cells) else []


def _are_years(numbers: list[float]) -> bool:
    return bool(numbers) and all(1800 <= n <= 2100 and n.is_integer() for n in numbers)


def _are_ordered(numbers: list[float]) -> bool:
    return sorted(set(numbers)) in (numbers, numbers[::-1])


def _are_spaced(numbers: list[float]) -> bool:
    """Three or more with one step between them, or years in a row."""
    steps = {round(after - before, 9) for before, after in zip(numbers, numbers[1:])}
    enough = len(numbers) > 2 or (_are_years(numbers) and steps == {1})
    return enough and len(steps) == 1 and steps != {0}


def _are_units(row: list[str], kinds: dict[int, str]) -> bool:
    """Words above the data alone: one of them a unit, or all beside an empty first cell."""
    words = {p: cell for p, cell in enumerate(row[:_LOOKED_AT]) if kind_of_cell(cell) != "gap"}
    units = {place for place, cell in words.items() if _UNIT.fullmatch(cell)}
    if _has_data(row) or not words.keys() & kinds.keys() or words.keys() - kinds.keys() - units:
        return False
    return bool(units & kinds.keys()) or (not row[0] and (0 in kinds or len(words) > 1))


def _is_note(row: list[str], width: int) -> bool:
    """Prose where the table has several columns."""
    words = [cell.strip() for cell in row if cell.strip()]
    if len(row) < width:
        return kind_of_cell(words[0]) == "word"
    return len(words) == 1 < width and bool(re.search(r"^[#*]|: |\S \S+ \S+ \S", words[0]))


def table_end(backward: Iterable[Row], width: int, end: int) -> int:
    """Where the padding starts, or the notes: those follow an empty row, or are comments."""
    footer, n_footer = [], 0
    for place, row in backward:
        is_record = bool(row) if width == 1 else _filled(row) and not _is_note(row, width)
        if is_record:
            break
        footer.append((place, row))
        if not _filled(row) or row[0].startswith(("#", "```") if len(row) < width else "# "):
            n_footer = len(footer)
    rows = [row for _, row in footer[:n_footer] if row]
    is_one_row_of_gaps = len(rows) == 1 and not _filled(rows[0]) and len(rows[0]) == width
    return footer[n_footer - 1][0] if n_footer and not is_one_row_of_gaps else end
