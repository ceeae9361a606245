"""The usual spellings of dates, read without guessing the order of day and month."""

import re

import pandas as pd

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = (
    r"(?:(?:T|,? +)\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)?)?"
)
_DAY_AND_MONTH = r"(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4}|\d\d)"
_QUARTER = r"\d{4}[- ]?Q[1-4]|Q[1-4][- /]?\d{4}"
_ZONE = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
DATE = "|".join(
    [
        rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_CLOCK}",
        _DAY_AND_MONTH.replace("(", "(?:") + _CLOCK,
        r"[12]\d{3}(?:[-/]|-?M)(?:0[1-9]|1[0-2])|\d{1,2}/[12]\d{3}",
        rf"(?:[a-z]+day,? |[a-z]{{3}},? )?(?:\d{{1,2}}[-. ]*{_MONTH}|{_MONTH} \d{{1,2}})"
        rf"[-, ]+(?:\d{{4}}|\d\d){_CLOCK}",
        rf"{_MONTH}[- ](?:\d{{4}}|\d\d)|\d{{4}}[- ]{_MONTH}",
        _QUARTER,
    ]
)


def are_serials(cells: pd.Series) -> bool:
    """Whether all are a spreadsheet's day numbers, from 1927 to 2091."""
    return len(cells) > 0 and cells.str.fullmatch(r"[1-6]\d{4}(?:\.\d+)?").all()


def parse_dates(cells: pd.Series, order: str | None) -> pd.Series:
    """`cells` is text without gaps, indexed by line. `order` is "dmy", "mdy" or None."""
    if are_serials(cells):
        return pd.to_datetime(cells.astype(float), unit="D", origin="1899-12-30").dt.round("s")
    distinct = cells.drop_duplicates()
    dates = _to_datetime(_year_first(distinct, order))
    if (
        wrong := dates.isna() | ~distinct.str.fullmatch(rf"{DATE}|\d{{4}}|\d{{8}}", case=False)
    ).any():
        line = wrong.idxmax()
        raise ValueError(
            f"column {cells.name!r} holds dates, but line {line} has {cells[line]!r}. Correct it, "
            f"leave it empty, or say --type '{cells.name}=category'."
        )
    return dates.iloc[pd.Index(distinct).get_indexer(cells)].set_axis(cells.index)


def _year_first(cells: pd.Series, order: str | None) -> pd.Series:
    if cells.str.match(r"\d{4}-\d\d-\d\d").all():
        return cells
    cells = cells.str.replace(r"(?i)^Q([1-4])[- /]?(\d{4})$", r"\2Q\1", regex=True)
    cells = cells.str.replace(r"(?i)^(\d{4})[- ]Q", r"\1Q", regex=True)
    cells = cells.str.replace(r"^(\d{4})-?M(\d\d)$", r"\1-\2", regex=True)
    cells = cells.str.replace(
        rf"(?i)^({_MONTH})[- ](\d\d)$", lambda m: f"{m[1]} {_year(m[2])}", regex=True
    )
    parts = cells.str.extract(rf"^{_DAY_AND_MONTH}\b").dropna()
    if parts.empty:
        return cells
    first, second = parts[0].astype(int), parts[2].astype(int)
    if order is None:
        if (first > 12).any() or (second > 12).any():
            order = "dmy" if (first > 12).sum() >= (second > 12).sum() else "mdy"
        elif (parts[1] == ".").all() or (first == second).all():  # dots always put the day first
            order = "dmy"
        else:
            line = (first != second).idxmax()
            raise ValueError(
                f"in column {cells.name!r}, {cells[line]!r} (line {line}) could have the day or "
                "the month first. Say --dates dmy or --dates mdy."
            )
    day, month = (1, 3) if order == "dmy" else (3, 1)

    def rewrite(match: re.Match) -> str:
        valid = int(match[month]) <= 12  # or pandas would swap the two in silence
        return f"{_year(match[4])}-{match[month]:0>2}-{match[day]:0>2}" if valid else "invalid"

    return cells.str.replace(rf"^{_DAY_AND_MONTH}\b", rewrite, regex=True)


def _year(digits: str) -> int:
    """Two digits follow Excel's rule, moved on ten years: 1940 to 2039."""
    year = int(digits)
    return year if len(digits) == 4 else year + (2000 if year < 40 else 1900)


def _to_datetime(cells: pd.Series) -> pd.Series:
    zones = cells.str.extract(r":\d\d(?:\.\d+)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)$")[0]
    several_zones = zones.nunique(dropna=False) > 1
    if several_zones:
        local = _to_datetime(cells.str.replace(_ZONE, r"\1", regex=True))
        if local.dt.time.nunique() == 1:  # daily values across a change of the clocks
            return local
    iso = cells.str.match(r"\d{4}-\d\d-\d\d(?:$|[T ]\d\d:[\d:.+Z-]+$)").all()
    return pd.to_datetime(
        cells, format="ISO8601" if iso else "mixed", errors="coerce", utc=several_zones
    )
