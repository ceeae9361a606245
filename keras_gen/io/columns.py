"""Decide what each column of text holds. Where that is ambiguous, say so rather than guess."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io.dates import DATE, are_serials, parse_dates
from keras_gen.io.writing import unguarded

KINDS = ("number", "integer", "category", "boolean", "date", "identifier", "ignore")
# Among words, "None", "?" and "-" may well be answers; among numbers and dates they are not.
_MISSING_WORDS = {"", "na", "n/a", "n.a.", "nan", "nat", "null", "#n/a", "<na>", "\\n"}
MISSING = _MISSING_WORDS | {"none", "nil", "missing", "?", "-", "--", "–", "—", ".", ".."}
_BOOLEANS = {"true": True, "false": False}
_LOOSE_BOOLEANS = {
    **_BOOLEANS,
    "yes": True,
    "no": False,
    "y": True,
    "n": False,
    "1": True,
    "0": False,
}
_SYMBOLS = "^[$€£¥] ?| ?[$€£¥%]$"


def _number(decimal: str) -> str:
    point, group = re.escape(decimal), f"[{',' if decimal == '.' else '.'} ']"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    return rf"[+-]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?|[iI]nf(?:inity)?)"


_ANY_NUMBER = f"(?:{_number('.')}|{_number(',')})"


def looks_like_data(cell: str) -> bool:
    """Whether `cell` is a number, a date or a boolean."""
    bare = re.sub(_SYMBOLS, "", cell.strip().replace("−", "-"))
    return bool(re.fullmatch(f"{_ANY_NUMBER}|{DATE}", bare, re.I)) or bare.lower() in _BOOLEANS


def _bare(cells: pd.Series) -> pd.Series:
    """Numbers without their currency, typographic signs or accountants' brackets."""
    if not cells.str.contains(r"[^\d.,eE+-]|-$").any():
        return cells
    cells = cells.str.replace("−", "-").str.replace("[\u00a0\u202f\u2009]", " ", regex=True)
    cells = cells.str.replace("’", "'").str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    cells = cells.str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)
    return cells.str.replace("^-[$€£¥]", "-", regex=True).str.replace(_SYMBOLS, "", regex=True)


def typed_columns(
    text: pd.DataFrame,
    kinds: Mapping[str, str],
    decimal: str | None = None,
    dates: str | None = None,
    point_is_usual: bool = True,
) -> pd.DataFrame:
    """`text` is stripped, and indexed by line number. `kinds` overrides what is inferred."""
    checks.option("decimal mark", decimal, (None, ".", ","))
    checks.option("date order", dates, (None, "dmy", "mdy"))
    present = {name: cells[~cells.str.lower().isin(MISSING)] for name, cells in text.items()}
    kinds = {name: kinds.get(name) or _kind(cells) for name, cells in present.items()}
    numbers = {n: _bare(cells) for n, cells in present.items() if kinds[n] in ("number", "integer")}
    marks = _decimal_marks(numbers, decimal, point_is_usual)
    columns = {}
    for name, cells in present.items():
        if name in numbers:
            refuse_strays(cells, numbers[name].str.fullmatch(_number(marks[name])), "numbers")
            values = _numbers(numbers[name], marks[name], nullable=len(cells) < len(text))
        elif kinds[name] == "date":
            values = parse_dates(cells, dates)
        elif kinds[name] == "boolean":
            values = cells.str.lower().map(_LOOSE_BOOLEANS)
            refuse_strays(cells, values.notna(), "true and false")
            values = values.astype("boolean" if len(cells) < len(text) else bool)
        elif kinds[name] == "identifier":
            values = text[name][text[name] != ""]
        else:
            values = _words(text[name])
        columns[unguarded(name)] = values.reindex(text.index)
    return pd.DataFrame(columns)


def _kind(cells: pd.Series) -> str:
    if cells.empty:
        return "number"
    sample = cells.iloc[:: len(cells) // 2000 + 1]
    if sample.str.lower().isin(_BOOLEANS).mean() > 0.9:
        return "boolean"
    if re.search(r"(^|[\W_])date($|[\W_])", str(cells.name), re.I) and are_serials(sample):
        return "date"
    for kind, pattern, bare in (("date", DATE, sample), ("number", _ANY_NUMBER, _bare(sample))):
        matches = bare.str.fullmatch(pattern, case=False)
        # Many different words make a column of codes; a few are strays, to be reported.
        if matches.mean() >= 0.5 and (matches.mean() > 0.9 or sample[~matches].nunique() <= 3):
            is_code = kind == "number" and cells.str.fullmatch(r"0\d+|\d{19,}").any()
            return "category" if is_code else kind
    return "category"


def refuse_strays(cells: pd.Series, fine: pd.Series, holds: str) -> None:
    if not fine.all():
        line = fine.idxmin()
        raise ValueError(
            f"column {cells.name!r} holds {holds}, but line {line} has {cells[line]!r}. Correct "
            f"it, leave it empty, or say --type '{cells.name}=category'."
        )


def _decimal_marks(
    columns: dict[str, pd.Series], decimal: str | None, point_is_usual: bool
) -> dict[str, str]:
    """1,234 reads two ways; other values of the column or of the file have to settle it."""
    if decimal:
        return dict.fromkeys(columns, decimal)
    marks, undecided = {}, {}
    for name, cells in columns.items():
        point, comma = (cells.str.fullmatch(_number(mark)).sum() for mark in ".,")
        if point != comma:
            marks[name] = "." if point > comma else ","
        else:
            undecided[name] = cells[cells.str.contains("[.,]")]
    shown = set(marks.values())
    for name, cells in undecided.items():
        if len(shown) == 1:
            marks[name] = next(iter(shown))
        elif cells.empty or (point_is_usual and not shown and not cells.str.contains(",").any()):
            marks[name] = "."
        else:
            raise ValueError(
                f"in column {name!r}, {cells.iloc[0]!r} (line {cells.index[0]}) could have a "
                "decimal mark or a thousands separator. Say --decimal . or --decimal ,"
            )
    return marks


def _numbers(cells: pd.Series, decimal: str, nullable: bool) -> pd.Series:
    cells = cells.str.replace(f"[{',' if decimal == '.' else '.'} ']", "", regex=True)
    if len(cells) and cells.str.fullmatch(r"[+-]?\d{1,18}").all():
        return cells.str.lstrip("+").astype("int64").astype("Int64" if nullable else "int64")
    values = cells.str.replace(",", ".").astype("float64")
    refuse_strays(cells, np.isfinite(values), "finite numbers")
    return values


def _words(cells: pd.Series) -> pd.Series:
    missing = cells.str.lower().isin(_MISSING_WORDS)
    if not missing.all() and cells[~missing].str.fullmatch("[A-Z]{2}").all():
        missing &= cells != "NA"  # Namibia, or North America
    words = cells[~missing]
    return words.map(unguarded) if words.str.startswith("'").any() else words


def as_times(column: pd.Series) -> pd.Index:
    """A time column as dates or whole numbers."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return pd.DatetimeIndex(column.dt.to_timestamp())
    if pd.api.types.is_datetime64_any_dtype(column):
        return pd.DatetimeIndex(column)
    column = column.set_axis(range(1, len(column) + 1))
    if not pd.api.types.is_numeric_dtype(column):
        dates = parse_dates(column.dropna().astype("str").str.strip(), None)
        return pd.DatetimeIndex(dates.reindex(column.index))
    if (wrong := column.isna() | (column % 1 != 0)).any():
        raise ValueError(
            f"Column {column.name!r} must hold dates or whole numbers, but row {wrong.idxmax()} "
            f"has {column[wrong].iloc[0]}."
        )
    whole = column.astype("int64")
    for compact, digits in (("%Y%m%d", 10**4), ("%Y%m", 10**2)):  # 20200131, 202001
        if whole.between(1800 * digits, 2200 * digits).all():
            dates = pd.to_datetime(whole.astype("str"), format=compact, errors="coerce")
            if dates.notna().all():
                return pd.DatetimeIndex(dates)
    return pd.Index(whole)
