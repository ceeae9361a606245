"""Find the table among the rows of a file: drop titles and blanks, and find the header."""

from collections import Counter

import pandas as pd

from keras_gen import checks
from keras_gen.io.columns import MISSING, looks_like_data

Rows = dict[int, list[str]]  # by line number
_LOOKED_AT = 200
_TOTALS = ("total", "totals", "grand total", "sum")


def table_of_text(rows: Rows, header: bool | None) -> pd.DataFrame:
    """Stripped text under its column names, indexed by line number."""
    rows = {line: row for line, row in rows.items() if any(map(str.strip, row))}
    if not rows:
        raise ValueError("the file is empty.")
    lines, titles = _without_titles_and_notes(rows)
    first = [cell.strip() for cell in rows[lines[0]]]
    checks.count("The number of columns", len(first), checks.MAX_COLUMNS)
    for line in lines:
        row = rows[line]
        if len(row) != len(first):
            if len(row) < _used(first) or _used(row) > len(first):
                raise ValueError(
                    f"line {line} has {len(row)} fields, but line {lines[0]} has {len(first)}. "
                    "Correct the line, or name the separator with --delimiter."
                )
            rows[line] = (row + [""] * len(first))[: len(first)]
    table = pd.DataFrame([rows[line] for line in lines], lines, dtype="str")
    table = table.apply(lambda column: column.str.strip())
    table = table.loc[:, (table != "").any()]

    if len(table) > 2 and _is_total(table):
        table = table.iloc[:-1]

    if header is None:
        header = _has_header(table.iloc[:_LOOKED_AT])
    if not header and titles and table.shape[1] == 2 and table.iloc[:, 1].str.isdigit().all():
        raise ValueError(
            "this is either one column with decimal commas, or two columns without names. Say "
            "--delimiter ';' for the first, or give both columns a name."
        )
    names = table.iloc[0] if header else [""] * table.shape[1]
    table.columns = [name or f"column_{place}" for place, name in enumerate(names, start=1)]
    if table.columns.has_duplicates:
        raise ValueError(f"two columns are named {table.columns[table.columns.duplicated()][0]!r}.")
    if len(table) == header:
        raise ValueError("the file has a header but no rows.")
    return table.iloc[int(header) :]


def _used(row: list[str]) -> int:
    """The number of fields up to the last one that is filled."""
    return max((place for place, cell in enumerate(row, start=1) if cell.strip()), default=0)


def _without_titles_and_notes(rows: Rows) -> tuple[list[int], list[int]]:
    """The lines of the table, and those above it: words that fill less than a row does."""
    lines = list(rows)
    sample = [rows[line] for line in lines[:_LOOKED_AT]]
    counts = Counter(map(_used, sample))
    width = max(counts, key=lambda used: (counts[used], used))
    fields = Counter(map(len, sample)).most_common(1)[0][0]

    def is_prose(line: int, alone: bool) -> bool:
        row = rows[line]
        words = [cell.strip() for cell in row if cell.strip()]
        if len(row) < min(fields, width):
            return not looks_like_data(words[0])
        sparse = _used(row) < width and (len(words) == 1 or 2 * len(words) < width)
        return sparse and alone and not looks_like_data(words[0])

    start = 0
    while start < len(lines) - 1:
        line, below = lines[start], lines[start + 1]
        # In one column, only a blank line or more words below tell a title from the header.
        lone_title = width == 1 and not looks_like_data(rows[below][0]) and below > line + 1
        if not (is_prose(line, alone=True) or (lone_title and start < 3 and _is_numeric(sample))):
            break
        start += 1
    end = len(lines)
    for place in range(len(lines) - 1, max(start, len(lines) - 10), -1):
        if not is_prose(lines[place], alone=True):
            break
        if lines[place] > lines[place - 1] + 1 or rows[lines[place]][0].startswith("#"):
            end = place  # notes count as such only after a blank line
    return lines[start:end], lines[:start]


def _is_total(table: pd.DataFrame) -> bool:
    """Whether the last row is one word, such as "Total" and seen nowhere else, and numbers."""
    words = {
        name: cell for name, cell in table.iloc[-1].items() if cell and not looks_like_data(cell)
    }
    return table.shape[1] > len(words) == 1 and all(
        cell.lower().rstrip(":") in _TOTALS and (table[name] == cell).sum() == 1
        for name, cell in words.items()
    )


def _is_numeric(sample: list[list[str]]) -> bool:
    return sum(looks_like_data(row[0]) for row in sample) > len(sample) / 2


def _has_header(table: pd.DataFrame) -> bool:
    """A word above numbers or dates is a name; a row that looks like those below it is data."""
    names = data = 0
    for _, column in table.items():
        top, below = column.iloc[0], column.iloc[1:][~column.iloc[1:].str.lower().isin(MISSING)]
        if len(below) and below.map(looks_like_data).mean() > 0.5:
            names += not looks_like_data(top) and top.lower() not in MISSING
            data += looks_like_data(top)
        else:
            data += bool(top) and (below == top).any()
    if names or not data:
        return True
    top = table.iloc[0][table.iloc[0] != ""].tolist()
    # pandas names unnamed columns 0, 1, 2, ...
    return len(top) > 1 and top == [str(place) for place in range(len(top))]
