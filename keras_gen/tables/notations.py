"""Dates written as numbers, such as 20240131, and times, such as 1745, "5:45 PM" or "72:30"."""

import datetime

import numpy as np
import pandas as pd
from pandas.api import types

from keras_gen.tables import headers

_COMPACT = {"YYYYMMDD": ("%Y%m%d", 10**4), "YYYYMM": ("%Y%m", 10**2)}
_CLOCK = r" *(\d{1,3}):([0-5]\d)(?::([0-5]\d)(?:\.\d+)?)? ?([AP]M|[ap]m)? *"
_DATE_WORDS = frozenset({"date", "day", "month", "period", "dt", "dob", "ym", "yyyymm", "yyyymmdd"})
_TIME_WORDS = frozenset({"time", "clock", "hhmm"})
# Other numbers pass for a date or a clock time about half the time at most, value by value.
_TELLING_VALUES = 20
_MOST = 0.9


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
    """ "time" for Python's own, "HHMM", "HH:MM", "HH:MM:SS", or nothing.

    The last two may end in " AM". With a single H they are durations, which go past 24.
    """
    if isinstance(known.iloc[0], datetime.time):
        return "time"
    if isinstance(known.iloc[0], str) and known.iloc[:100].astype("str").str.contains(":").any():
        return _text_notation(known.drop_duplicates().astype("str"), declared)
    if (x := _whole(known)) is None or x.min() < 0 or x.max() > 2400 or (x % 100 >= 60).any():
        return ""
    # Years and round prices avoid 60 to 99 too, but span few hundreds or have few endings.
    hours, endings = len(np.unique(x // 100)), len(np.unique(x % 100))
    if headers.says(known.name, _TIME_WORDS):
        telling = hours >= 4 and endings >= 3 and len(x) >= _TELLING_VALUES
    else:
        telling = hours >= 6 and endings >= 10 and int((x >= 100).sum()) >= 2 * _TELLING_VALUES
    return "HHMM" if declared or telling else ""


def _text_notation(text: pd.Series, declared: bool) -> str:
    """Among many times, another value is a stray, to be reported. Among few, it is a label."""
    parts = text.str.extract(f"^{_CLOCK}$").dropna(subset=0)
    needed = _MOST if declared or len(text) > _TELLING_VALUES else 1
    if len(parts) < needed * len(text):
        return ""
    hours = "H" if parts[0].astype(int).max() > 24 else "HH"
    return hours + ":MM" + ":SS" * bool(parts[2].count()) + " AM" * bool(parts[3].count())


def is_duration(notation: str) -> bool:
    return notation.startswith("H:")


def read_times(values: pd.Series, notation: str) -> np.ndarray:
    """Seconds since midnight, in any of the notations; NaN where there is no such time."""
    rows, distinct = pd.factorize(values)
    text = pd.Series(distinct).astype("str").str.removesuffix(".0")
    text = text.where(
        text.str.contains(":"),
        text.str.zfill(4).str.replace(r"^(\d\d)(\d\d)$", r"\1:\2", regex=True),
    )
    parts = text.str.extract(f"^{_CLOCK}$")
    hours, minutes, seconds = parts[[0, 1, 2]].astype(float).to_numpy().T
    hours = np.where(parts[3].isna(), hours, hours % 12 + 12 * parts[3].isin(["PM", "pm"]))
    total = 3600 * hours + 60 * minutes + np.nan_to_num(seconds)
    if notation == "H:MM:SS":  # as in a race, where 59:30 comes before 1:02:10
        total[np.isnan(seconds)] /= 60
    return np.where((hours <= 24) | is_duration(notation), total, np.nan)[rows]


def write_times(seconds: pd.Series, notation: str) -> pd.Series:
    seconds = seconds.round().astype("int64")
    hours, minutes = seconds // 3600, seconds // 60 % 60
    if notation == "HHMM":
        return hours * 100 + minutes
    if notation == "time":
        return pd.to_datetime(seconds, unit="s").dt.time
    halves = notation.endswith("AM")
    text = ((hours - 1) % 12 + 1 if halves else hours).astype("str")
    text = text if halves or is_duration(notation) else text.str.zfill(2)
    for field in (minutes, seconds % 60)[: notation.count(":")]:
        text += ":" + field.astype("str").str.zfill(2)
    return text + np.where(hours % 24 < 12, " AM", " PM") if halves else text
