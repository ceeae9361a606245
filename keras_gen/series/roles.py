"""Which columns of a table hold the time, the names of the series, their values and covariates."""

import datetime
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype, is_numeric_dtype

from keras_gen import checks
from keras_gen.io.cells import plain_column
from keras_gen.io.columns import as_times
from keras_gen.io.dates import DATE

NAMING = ("time", "value", "id", "channels", "covariates", "past_covariates", "static")
_TIME_NAMES = {"t", "time", "timestamp", "date", "year", "month", "week", "day", "hour", "period"}
_TIME_NAMES |= {"step"}
_PARTS = ("year", "quarter", "month", "week", "day", "hour", "minute")
_ID_NAMES = {"id", "series", "series_id", "item_id"}
_ROW_NUMBERS = {"column_1", "index", "id", "unnamed: 0", "rownames"}
_YEARS = (1500, 2200)
COUNT = "count"  # as the value, where no column has this name: each row counts as 1


@dataclass
class Columns:
    time: list  # several are the parts of a date
    ids: list
    values: list
    covariates: list
    past: list
    static: list
    keywords: dict[str, Any]  # as they were given or found, for later data
    indexed: bool = False  # whether the index holds the times
    words: list = field(default_factory=list)  # those that would be series, if they were numbers

    @property
    def wide(self) -> bool:
        return len(self.values) > 1 and "channels" not in self.keywords

    def names(self, frame: pd.DataFrame) -> tuple[np.ndarray, list]:
        """The number of each row's series, and their names in order of appearance."""
        if not self.ids:
            return np.zeros(len(frame), int), self.values[:1]
        return factorized(frame, self.ids)

    def times(self, frame: pd.DataFrame) -> pd.Index | None:
        if len(self.time) > 1:
            times = _from_parts(frame[self.time])
        elif self.time or self.indexed:
            times = as_times(frame[self.time[0]] if self.time else frame.index.to_series())
        else:
            return None
        if times.hasnans:
            raise ValueError(f"Row {np.argmax(times.isna()) + 1} has no date.")
        return times


def factorized(frame: pd.DataFrame, ids: list) -> tuple[np.ndarray, list]:
    """Several columns give tuples as names."""
    codes = frame.groupby(ids, sort=False, observed=True).ngroup()
    if codes.hasnans:
        row = int(np.argmax(codes.isna()))
        raise ValueError(f"Row {row + 1} has no {frame[ids].iloc[row].isna().idxmax()!r}.")
    firsts = frame[ids][~codes.duplicated().to_numpy()]
    columns = [firsts[name].tolist() for name in ids]
    return codes.to_numpy(), columns[0] if len(ids) == 1 else list(zip(*columns))


def listed(names: Any) -> list:
    return [] if names is None else list(names) if isinstance(names, list | tuple) else [names]


def are_names(value: Any) -> bool:
    return all(isinstance(name, str) for name in listed(value))


def flat(frame: pd.DataFrame, keywords: dict[str, Any]) -> pd.DataFrame:
    """In pandas' usual types, and with an index of several levels or a named role as columns."""
    named = [name for key in ("time", "id") for name in listed(keywords.get(key))]
    wanted = frame.index.nlevels > 1 or frame.index.name in named
    frame = (
        frame.reset_index()
        if wanted and not frame.columns.isin(frame.index.names).any()
        else frame.copy(deep=False)
    )
    checks.distinct_columns(frame.columns)
    for name in frame.columns[
        [dtype.kind == "O" or isinstance(dtype, pd.ArrowDtype) for dtype in frame.dtypes]
    ]:
        frame[name] = plain_column(frame[name]).array
    return frame


def find_columns(frame: pd.DataFrame, keywords: dict[str, Any], known: Collection = ()) -> Columns:
    """What `keywords` leave unsaid comes from the columns' names and types.

    Of the columns `known` in the future, those without another role are the covariates.
    """
    if frame.empty:
        raise ValueError("The DataFrame of series is empty.")
    keywords, summed = dict(keywords), "every" in keywords
    taken = [name for key in NAMING for name in listed(keywords.get(key))]
    for name in taken:
        checks.option("column", name, [*frame.columns, *[COUNT] * summed])
    values = listed(keywords.get("channels", keywords.get("value")))
    free = [name for name in frame if name not in taken]
    ids = listed(keywords.get("id")) or ["unique_id"] * ("unique_id" in free)
    time = listed(keywords.get("time")) or find_time(frame, free, ids, bool(values))
    indexed = not time and has_times(frame.index)
    if not (time or indexed) and frame.shape[1] > 1:
        time = [name for name in frame.columns[:1] if name in free and _counts_rows(frame[name])]
    free = [name for name in free if name not in (*time, *ids)]
    columns = Columns(time, ids, values, [], [], [], keywords, indexed)
    if not ids and not summed:
        columns.ids = _find_ids(frame, free, columns.times(frame))
    free = [name for name in free if name not in columns.ids]

    found = {
        "time": time,
        "id": columns.ids,
        "covariates": [n for n in known if n in free and not _is_clock(frame, n)],
    }
    for key, names in found.items():
        if names and key not in keywords:
            keywords[key] = names[0] if len(names) == 1 and key != "covariates" else names
    columns.covariates, columns.past, columns.static = (listed(keywords.get(k)) for k in NAMING[4:])
    if not values:
        values = [n for n in free if n not in columns.covariates and not _is_clock(frame, n)]
        numbers = [name for name in values if is_numeric(frame[name])]
        if numbers and (time or indexed):
            values, columns.words = numbers, [name for name in values if name not in numbers]
        is_long = columns.ids or time == ["ds"]
        columns.values = ["y"] if "y" in values and is_long else values
    if not columns.values or (columns.wide and columns.ids):
        raise ValueError(
            "Name the column to forecast as value=, from: "
            f"{checks.listing(columns.values or frame.columns)}."
        )
    return columns


def is_numeric(column: pd.Series) -> bool:
    return is_numeric_dtype(column.infer_objects()) or column.isna().all()


def _holds_dates(column: pd.Series) -> bool:
    if is_numeric_dtype(column) or not len(first := column.head(100).dropna()):
        return False
    cell = first.iloc[0]
    is_text = isinstance(cell, str) and re.fullmatch(DATE, cell.strip(), re.I)
    return bool(is_text or isinstance(cell, datetime.date | pd.Period))


def _are_years(numbers: Any) -> bool:
    return bool(len(numbers) and _YEARS[0] <= numbers.min() and numbers.max() <= _YEARS[1])


def has_times(index: pd.Index) -> bool:
    """Dates, or years. Other numbers, which are mostly those of rows, need the name of a time."""
    if not is_numeric_dtype(index):
        return index.nlevels == 1 and _holds_dates(index.to_series())
    steps = np.diff(np.unique(index)) if _are_years(index) else np.zeros(0)
    evenly = len(steps) > 0 and steps.max() < 1.5 * steps.min()
    named = str(index.name).lower() in _TIME_NAMES
    return bool(evenly or named and (is_integer_dtype(index) or _are_years(index)))


def find_time(frame: pd.DataFrame, free: list, ids: list, value_is_named: bool = False) -> list:
    if "ds" in free:
        return ["ds"]
    dated = [name for name in free if frame[name].dtype.kind == "M"]
    if not dated and has_times(frame.index):
        return []
    dated = dated or [name for name in free if _holds_dates(frame[name])]
    parts = {str(name).lower(): name for name in free if str(name).lower() in _PARTS}
    if not dated and "year" in parts and parts.keys() & {"quarter", "month", "week"}:
        weekly = "week" in parts and "day" not in parts
        unused = {"quarter", "month"} if weekly else {"quarter", "week"} if "month" in parts else ()
        return [parts[part] for part in _PARTS if part in parts and part not in unused]
    if not dated and frame.shape[1] > 1:
        named = [name for name in free if str(name).lower() in _TIME_NAMES]
        named = [name for name in named if is_numeric_dtype(frame[name])]
        dated = [n for n in named if is_integer_dtype(frame[n]) or _are_years(frame[n])]
        if value_is_named:  # then one that repeats, as the months of a year do, is just a column
            words = ids or [name for name in free if not is_numeric(frame[name])]
            dated = [
                n for n in dated if _are_years(frame[n]) or not frame.duplicated([*words, n]).any()
            ]
    if len(dated) > 1:
        raise ValueError(
            f"Several columns could hold the time: {checks.listing(dated)}. Name one as time=."
        )
    return dated


def _counts_rows(column: pd.Series) -> bool:
    return is_integer_dtype(column) and bool((column.diff().iloc[1:] == 1).all())


def _is_clock(frame: pd.DataFrame, name: Any) -> bool:
    """Whether this is a saved row index or one more time, which nobody wants forecast."""
    word, column = str(name).lower(), frame[name]
    if frame.shape[1] == 1 or not is_numeric_dtype(column):
        return False
    if word in _ROW_NUMBERS:
        return _counts_rows(column)
    is_part = word in _PARTS and is_integer_dtype(column)
    return is_part or word in _TIME_NAMES and (column.is_monotonic_increasing or _are_years(column))


def _find_ids(frame: pd.DataFrame, free: list, times: pd.Index | None) -> list:
    """The fewest columns of words that tell apart the rows of each time."""
    named = [n for n in free if str(n).lower() in _ID_NAMES and frame[n].duplicated().any()]
    if times is None or not times.has_duplicates:
        return named[:1]
    ids = named + [name for name in free if name not in named and not is_numeric(frame[name])]

    def n_repeats(names: list) -> int:
        return frame[names].set_axis(times).reset_index(names=[None]).duplicated().sum()

    ids = [name for name in ids if not frame[name].hasnans and frame[name].duplicated().any()]
    least = n_repeats(ids)
    for name in ids[::-1]:
        if n_repeats(others := [other for other in ids if other != name]) == least:
            ids = others
    return ids if ids and frame.duplicated(ids).mean() > 0.3 else []


def _from_parts(parts: pd.DataFrame) -> pd.DatetimeIndex:
    """A year and its quarter, month or ISO week, then perhaps the day and the clock."""
    words = [str(name).lower() for name in parts]
    if len(words) == 2 and not any(map(is_numeric, (parts[name] for name in parts))):
        return as_times(parts.iloc[:, 0].astype("str") + " " + parts.iloc[:, 1].astype("str"))
    if not set(words) <= set(_PARTS):
        words = ["year", "month", "day", "hour", "minute"][: len(words)]
    numbers = parts.set_axis(words, axis=1).reset_index(drop=True)
    for word in [word for word in words if not is_numeric_dtype(numbers[word])]:
        text = numbers[word].astype("str").str.strip()
        months = pd.to_datetime(text.str[:3], format="%b", errors="coerce").dt.month
        numbers[word] = months.fillna(pd.to_numeric(text.str.lstrip("QqWwMm"), errors="coerce"))
    if "week" in words:  # the 4th of January is always in the first
        fourth = pd.to_datetime(numbers[["year"]].assign(month=1, day=4), errors="coerce")
        days = 7 * (numbers["week"] - 1) - fourth.dt.day_of_week
        return pd.DatetimeIndex(fourth + pd.to_timedelta(days, "D"))
    if "quarter" in words:
        numbers["month"] = 3 * numbers.pop("quarter") - 2
    return pd.DatetimeIndex(pd.to_datetime({"day": 1, **numbers}, errors="coerce"))
