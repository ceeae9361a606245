"""Times that are written as numbers: steps, day numbers, 20200131, and years with a fraction."""

import re

import numpy as np
import pandas as pd

from keras_gen.io.dates import are_serials, dates_of_numbers

_DAYS_IN_YEAR = 365.25
_CALENDAR_NAME = re.compile(r"(?i)date|day|week|month|quarter|year|period")


def times_of_numbers(column: pd.Series) -> pd.Index:
    if not column.hasnans and are_serials(column):
        # Steps can be as large as day numbers, so the name or the calendar has to speak for days.
        dates = pd.DatetimeIndex(dates_of_numbers(column))
        monthly = dates.is_month_start.all() or dates.is_month_end.all()
        if _CALENDAR_NAME.search(str(column.name)) or (monthly and dates.normalize().nunique() > 2):
            return dates
    numbers = column.to_numpy("float64", na_value=np.nan)
    if (wrong := ~np.isfinite(numbers) | (numbers != np.floor(numbers))).any():
        if (dates := _dates_of_years(numbers)) is not None:
            return dates.rename(column.name)
        raise ValueError(
            f"Column {column.name!r} must hold dates, whole numbers or evenly spaced years, but "
            f"row {wrong.argmax() + 1} has {column.iloc[wrong.argmax()]}."
        )
    whole = column.astype("int64").reset_index(drop=True)
    dates = dates_of_numbers(whole) if (whole > 10**5).all() else None  # 20200131, 202001
    return pd.Index(whole if dates is None else dates)


def _dates_of_years(years: np.ndarray) -> pd.DatetimeIndex | None:
    """Starts of months where the years fall on months, else evenly spaced dates, else None."""
    points, rows = np.unique(years, return_inverse=True)
    if not 1000 <= points[0] <= points[-1] < 3000:
        return None
    months = _months(points)
    dates = _even_dates(points) if months is None else (months - 1970 * 12).astype("M8[M]")
    return None if dates is None else pd.DatetimeIndex(dates.astype("M8[us]")[rows])


def _months(points: np.ndarray) -> np.ndarray | None:
    whole = np.floor(points).astype("int64")
    for scale, periods in ((10, 4), (100, 12)):  # 1991.4 for a quarter, 1871.12 for a month
        number = np.round((points - whole) * scale, 6)
        if set(number) == set(range(1, periods + 1)):
            return 12 * whole + (number.astype("int64") - 1) * (12 // periods)
    months = np.floor(12 * points + 0.25)  # at the start of a month, or in its middle
    if np.diff(months).all() and np.ptp(12 * points - months) < 0.2:
        return months.astype("int64")
    return None


def _even_dates(points: np.ndarray) -> np.ndarray | None:
    gaps = np.diff(points)
    usual = gaps[gaps < 1.75 * gaps.min()].mean()  # a mean, since the years are rounded
    steps = np.round(gaps / usual)
    if np.abs(gaps - steps * usual).max() > min(0.35 * usual, 1 / _DAYS_IN_YEAR):
        return None
    ticks = np.r_[0, steps.cumsum()]
    days = _DAYS_IN_YEAR * np.ptp(points) / ticks[-1]
    # A year of 52 weeks or of 365 days is meant as whole weeks or days.
    unit = 1440 if abs(days - round(days)) < 0.01 * days else 1
    step, start = (
        unit * round(span * 1440 / unit) for span in (days, points[0] % 1 * _DAYS_IN_YEAR)
    )
    minutes = (start + step * ticks).astype("m8[m]")
    return np.datetime64(str(int(points[0]))) + minutes if step else None
