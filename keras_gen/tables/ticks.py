"""Dates as whole numbers of months, days or microseconds, and back."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from keras_gen.io.dates import parse_dates

_MEAN_MONTH = 365.2425 / 12


def as_dates(values: pd.Series, dtype: str = "") -> pd.Series:
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if not types.is_datetime64_any_dtype(values):
        values = parse_dates(values.astype("str").reset_index(drop=True), None)
    zone = zone_of(dtype)
    if zone is None:
        return values
    return values.dt.tz_convert(zone) if values.dt.tz else values.dt.tz_localize(zone)


def zone_of(dtype: str) -> Any:
    return (
        pd.DatetimeTZDtype.construct_from_string(dtype).tz
        if "datetime64" in dtype and "," in dtype
        else None
    )


def date_form(dates: pd.Series) -> str:
    if (dates != dates.dt.normalize()).any():
        return "time"
    if dates.dt.is_month_start.all():
        return "month start"
    return "month end" if dates.dt.is_month_end.all() else "day"


def to_ticks(dates: pd.Series, form: str) -> np.ndarray:
    if form == "time":
        return pd.DatetimeIndex(dates).as_unit("us").asi8
    local = dates.dt.tz_localize(None).to_numpy()
    return local.astype("M8[D]" if form == "day" else "M8[M]").astype("int64")


def from_ticks(ticks: pd.Series, form: str, dtype: str) -> pd.Series:
    unit, zone = {"time": "us", "day": "D"}.get(form, "M"), zone_of(dtype)
    stamps = ticks.to_numpy().astype(f"M8[{unit}]")
    if form == "month end":
        stamps = (stamps + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
    dates = pd.Series(stamps.astype("M8[us]"), ticks.index)
    if zone is None:
        return dates
    if form == "time":
        return dates.dt.tz_localize("UTC").dt.tz_convert(zone)
    return dates.dt.tz_localize(
        zone, ambiguous=np.ones(len(dates), bool), nonexistent="shift_forward"
    )


def month_days(months: np.ndarray, form: str) -> np.ndarray:
    """The day, counted from 1970, on which each month starts or ends. NaN stays NaN."""
    end = form == "month end"
    whole = np.nan_to_num(months, posinf=0, neginf=0).astype("int64") + end
    return np.where(
        np.isfinite(months), whole.astype("M8[M]").astype("M8[D]").astype(int) - end, months
    )


def day_months(days: np.ndarray, form: str) -> np.ndarray:
    """The inverse of `month_days`, with fractions for the days between."""
    months = np.round((days + (form == "month end")) / _MEAN_MONTH) - (form == "month end")
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(days), months + (days - month_days(months, form)) / 31, days)
