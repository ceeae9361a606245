"""Years with a fraction, as R and climate records write times."""

import numpy as np
import pandas as pd

_DAYS_IN_YEAR = 365.25


def dates_of_years(years: np.ndarray) -> pd.DatetimeIndex | None:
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
