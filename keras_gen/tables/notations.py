"""Dates written as numbers, such as 20240131, and times of day, such as 1745 or "17:45"."""

import datetime

import numpy as np
import pandas as pd
from pandas.api import types

from keras_gen.tables import headers

_COMPACT = {"YYYYMMDD": ("%Y%m%d", 10**4), "YYYYMM": ("%Y%m", 10**2)}
_CLOCK = r"([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d)(?:\.\d+)?)?"
_DATE_WORDS = frozenset({"date", "day", "month", "period", "dt", "dob", "ym", "yyyymm", "yyyymmdd"})
_TIME_WORDS = frozenset({"time", "clock", "hhmm"})
# Other numbers pass for a date or a clock time about half the time at most, value by value.
_TELLING_VALUES = 20


def _whole(known: pd.Series) -> np.ndarray | None:
    """The distinct values, if all are whole numbers."""
    if types.is_bool_dtype(known) or types.is_datetime64_any_dtype(known):
        return None
    if pd.to_numeric(known.iloc[:20].astype(object), errors="coerce").isna().any():
        return None
    x = pd.to_numeric(pd.Series(known.unique(), dtype=object), errors="coerce").to_numpy(float)
    return x if np.isfinite(x).all() and not (x % 1).any() else None


def date_notation(known: pd.Series, declared: bool = False) -> str:
    """ "YYYYMMDD", "YYYYMM" or nothing."""
    if (x := _whole(known)) is None:
        return ""
    named = declared or headers.says(known.name, _DATE_WORDS)
    for notation, (_, scale) in _COMPACT.items():
        if x.min() >= 1800 * scale and x.max() < 2200 * scale:
            valid = read_dates(pd.Series(x), notation).notna().mean() >= 0.99
            if valid and (named or len(x) >= _TELLING_VALUES):
                return notation
    return ""


def read_dates(values: pd.Series, notation: str) -> pd.Series:
    """NaT where there is no such date."""
    text = values.astype("str").str.removesuffix(".0")
    dates = pd.to_datetime(text, format=_COMPACT[notation][0], errors="coerce")
    return dates.where(text.str.len() == len(notation))


def write_dates(dates: pd.Series, notation: str) -> pd.Series:
    months = dates.dt.year.astype("int64") * 100 + dates.dt.month
    return months if notation == "YYYYMM" else months * 100 + dates.dt.day


def time_notation(known: pd.Series, declared: bool = False) -> str:
    """ "HHMM", "HH:MM", "HH:MM:SS", "time" for Python's own, or nothing."""
    if isinstance(known.iloc[0], datetime.time):
        return "time"
    if isinstance(known.iloc[0], str) and ":" in known.iloc[0]:
        text = known.drop_duplicates().astype("str")
        if not text.str.fullmatch(_CLOCK).all():
            return ""
        return "HH:MM:SS" if text.str.len().max() > 5 else "HH:MM"
    if (x := _whole(known)) is None or x.min() < 0 or x.max() > 2400 or (x % 100 >= 60).any():
        return ""
    # Years and round prices avoid 60 to 99 too, but span few hundreds or have few endings.
    hours, endings = len(np.unique(x // 100)), len(np.unique(x % 100))
    if headers.says(known.name, _TIME_WORDS):
        telling = hours >= 4 and endings >= 3 and len(x) >= _TELLING_VALUES
    else:
        telling = hours >= 6 and endings >= 10 and int((x >= 100).sum()) >= 2 * _TELLING_VALUES
    return "HHMM" if declared or telling else ""


def read_times(values: pd.Series) -> np.ndarray:
    """Seconds since midnight, in any of the notations; NaN where there is no such time."""
    rows, distinct = pd.factorize(values)
    text = pd.Series(distinct).astype("str").str.removesuffix(".0")
    text = text.where(
        text.str.contains(":"), text.str.zfill(4).str.replace(r"(\d\d)$", r":\1", regex=True)
    )
    parts = text.str.extract(f"^{_CLOCK}$").astype(float).fillna({2: 0})
    return (parts.to_numpy() @ [3600, 60, 1])[rows]


def write_times(seconds: pd.Series, notation: str) -> pd.Series:
    seconds = seconds.round().astype("int64")
    if notation == "HHMM":
        return seconds // 3600 * 100 + seconds // 60 % 60
    stamps = pd.to_datetime(seconds, unit="s").dt
    return stamps.time if notation == "time" else stamps.strftime("%H:%M:%S").str[: len(notation)]
