"""The steps of a series: which dates are steps, and which follow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas import offsets

from keras_gen.series.calendars import Holidays

SECOND, DAY = 10**6, 86_400 * 10**6  # in microseconds
BUSINESS_MONTHS = {
    "first business day of the month": offsets.BMonthBegin(0),
    "last business day of the month": offsets.BMonthEnd(0),
}
# The most days in a unit, and by how many a weekend or a holiday may move a date.
_DAYS_AND_SLACK = {"time": (1, 0), "day": (1, 0), "week": (7, 2), "half month": (16, 3)}
_MONTH_DAYS_AND_SLACK = (31, 4)


@dataclass(frozen=True)
class Spacing:
    """`step` units: "number", "time" (microseconds), "day", "week", "half month" or a month.

    The opening days, each with all opening hours, are the grid. A holiday or the evening of a short
    day stays on it, so that seasons keep their length, and is closed.
    """

    unit: str
    step: int = 1
    day: int = 1  # of the month, where 31 is its end; or of the week, where 0 is Monday
    utc: bool = False  # whether days are those of UTC, and not those of the local clock
    open: tuple[int, ...] = ()  # the steps of a week in seconds from Monday, if not all are
    shut: tuple[tuple[int, int], ...] = ()  # those that are closed, each since its last stamp
    holidays: Holidays | None = None

    def __post_init__(self) -> None:
        if self.unit == "business day":  # in files of formats 1 and 2
            vars(self).update(unit="day", open=tuple(range(0, 5 * 86_400, 86_400)))

    def __str__(self) -> str:
        if self.unit == "time":
            return str(pd.Timedelta(microseconds=self.step))
        if self.unit == "number":
            return str(self.step)
        if self.unit in BUSINESS_MONTHS:
            return f"{self.step} month{'s' * (self.step > 1)} ({self.unit})"
        return f"{self.step} {self.unit}{'s' * (self.step > 1)}"

    @property
    def _opening(self) -> tuple[np.ndarray, np.ndarray]:
        """The days of the week, and the seconds of the day, that make the grid."""
        days, seconds = np.divmod(self.open or range(0, 7 * 86_400, 86_400), 86_400)
        return np.unique(days), np.unique(seconds)

    @property
    def season(self) -> int:
        """The number of steps in the shortest usual cycle, or 1."""
        if self.open:
            return len(self._opening[self.unit == "time"])
        if self.unit == "day":
            return {1: 7, 7: 52, 14: 26, 28: 13}.get(self.step, 1)
        cycles = {"number": [], "time": [DAY, DAY // 24, DAY // 1440], "week": [52]}
        cycles["half month"] = [24]
        fitting = [c // self.step for c in cycles.get(self.unit, [12]) if c % self.step == 0]
        return next((season for season in fitting if season <= 1440), 1)

    @property
    def long_season(self) -> int | None:
        """A week of opening hours. 1 where a season of 24 is no day, and so has no week."""
        if self.open and self.unit == "time":
            return len(self.open)
        return 1 if self.unit == "half month" else None

    # From dates to steps, and back

    @property
    def _is_even(self) -> bool:
        return self.unit == "number" or (self.unit == "time" and not self.open)

    @property
    def stride(self) -> int:
        """The ticks in a step."""
        return 1 if self.open else self.step

    def local(self, dates: Any) -> Any:
        """Without a zone. Where steps are days or longer, without the clock too."""
        dates = dates.tz_convert("UTC") if self.utc and dates.tz else dates
        dates = dates.tz_localize(None).as_unit("us")
        return dates if self.unit == "time" else dates.normalize()

    def grid(self, first: Any, n_days: int) -> pd.DatetimeIndex:
        """Each tick, in local time, from a month before `first` until `n_days` and one more."""
        start = self.local(first).normalize() - pd.Timedelta(days=40)
        days = pd.date_range(start, periods=n_days + 120, unit="us")
        if self.unit in ("day", "time"):
            weekdays, seconds = self._opening
            days = days[days.day_of_week.isin(weekdays)].to_numpy()
            return pd.DatetimeIndex((days[:, None] + seconds.astype("m8[s]")).ravel())
        if self.unit == "week":
            return days[days.day_of_week == self.day]
        if self.unit in BUSINESS_MONTHS:
            return days[days.is_month_start] + BUSINESS_MONTHS[self.unit]
        chosen = days.day == np.minimum(self.day, days.days_in_month)
        return days[chosen | (days.day == 15) & (self.unit == "half month")]

    def ticks(self, dates: pd.Index, origin: Any) -> tuple[np.ndarray, np.ndarray]:
        """The nearest ticks, counted from some time before `origin`, and by how many days off.

        That is infinite for a date that is too far from every tick.
        """
        if self._is_even:
            return stamps(dates), np.zeros(len(dates))
        local = self.local(dates)
        grid = self.grid(origin, (local.max() - self.local(origin)).days)
        ticks = grid.get_indexer(local, "nearest")
        off = np.abs(grid[ticks] - local).to_numpy() / np.timedelta64(1, "D")
        slack = _DAYS_AND_SLACK.get(self.unit, _MONTH_DAYS_AND_SLACK)[1]
        return ticks, np.where(off > slack, np.inf, off)

    def dates(self, first: Any, positions: np.ndarray) -> pd.Index:
        """The dates `positions` steps after `first`. Days and months keep its clock."""
        units = positions * self.stride
        if self.unit == "number":
            return pd.Index(first + units)
        if self._is_even:
            return pd.DatetimeIndex([first]).as_unit("us").repeat(len(units)) + units.astype(
                "m8[us]"
            )
        n_days = _DAYS_AND_SLACK.get(self.unit, _MONTH_DAYS_AND_SLACK)[0]
        grid = self.grid(first, 7 * n_days * units.max(initial=0) // (len(self.open) or 7))
        start = pd.DatetimeIndex([self.local(first)]).as_unit("us")  # pandas 2 would take ns
        dates = grid[grid.get_indexer(start, "nearest")[0] + units]
        clock = first.tz_convert("UTC") if self.utc and first.tz else first
        dates = dates + (clock.tz_localize(None) - self.local(first)).as_unit("us")
        dates = dates.tz_localize(clock.tz, np.ones(len(dates), bool), "shift_forward")
        return dates.tz_convert(first.tz) if first.tz else dates

    def require_kind(self, dates: pd.Index, name: str) -> None:
        if (self.unit == "number") == isinstance(dates, pd.DatetimeIndex):
            raise ValueError(f"{name} must be timed by steps of {self}, like the training data.")

    # Closures and holidays

    @property
    def within_days(self) -> bool:
        """Whether no step is longer than a day, so that a day can be closed."""
        return self.step <= {"day": 1, "time": DAY}.get(self.unit, 0)

    @property
    def closes(self) -> bool:
        """Whether some steps of the grid are known to be closed."""
        return bool(self.shut or self.holidays and self.within_days)

    def is_closed(self, dates: pd.Index) -> np.ndarray:
        closed = np.zeros(len(dates), bool)
        if self.shut:
            local, (slots, since) = self.local(dates), np.array(self.shut).T
            which = pd.Index(slots).get_indexer(seconds_of_week(local))
            closed |= (which >= 0) & (stamps(local) > since[which])
        if self.holidays and self.within_days:
            closed |= self.holidays.is_closed(self.local(dates))
        return closed

    @property
    def effect_names(self) -> list[str]:
        return self.holidays.effect_names if self.holidays else []

    def effects(self, dates: pd.Index) -> np.ndarray:
        """`(dates, effect_names)`. A week that is dated Friday to Sunday ends on that day."""
        assert self.holidays
        days = self.local(dates).normalize()
        n_days = 1 if self.within_days else self.step * (7 if self.unit == "week" else 1)
        before = n_days - 1 if days[0].day_of_week >= 4 else 0
        return self.holidays.effects(days - pd.Timedelta(days=before), n_days)


def stamps(times: pd.Index) -> np.ndarray:
    """Whole numbers as they are, and dates in microseconds."""
    if isinstance(times, pd.DatetimeIndex):
        return times.as_unit("us").asi8
    return times.to_numpy("int64")


def from_stamps(numbers: np.ndarray, like: pd.Index) -> pd.Index:
    if not isinstance(like, pd.DatetimeIndex):
        return pd.Index(numbers)
    dates = pd.DatetimeIndex(numbers.astype("M8[us]"))
    return dates.tz_localize("UTC").tz_convert(like.tz) if like.tz else dates


def seconds_of_week(local: pd.Index) -> np.ndarray:
    return (stamps(local) + 3 * DAY) % (7 * DAY) // SECOND  # 1970 began on a Thursday
