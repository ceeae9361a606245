"""How far apart the values of a series are, inferred from dates that may have gaps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

_DAY = 86_400 * 10**6  # in microseconds, the unit of "time"
_MONTH_UNITS = ("month", "first business day of the month", "last business day of the month")
MOST_GAPS_PER_VALUE = 20


@dataclass(frozen=True)
class Spacing:
    """`step` units: "number", "time", "day", "business day", or one of the months."""

    unit: str
    step: int = 1
    day: int = 1  # of the month; 31 means its end

    def __str__(self) -> str:
        if self.unit == "time":
            return str(pd.Timedelta(microseconds=self.step))
        return f"{self.step}" if self.unit == "number" else f"{self.step} × {self.unit}"

    @property
    def season(self) -> int:
        """The number of steps in the shortest usual cycle, or 1."""
        if self.unit == "day":
            return {1: 7, 7: 52, 14: 26, 28: 13}.get(self.step, 1)
        cycles = {"number": [], "time": [_DAY, _DAY // 24, _DAY // 1440], "business day": [5]}
        fitting = [c // self.step for c in cycles.get(self.unit, [12]) if c % self.step == 0]
        return next((season for season in fitting if season <= 1440), 1)

    def ticks(self, dates: pd.Index) -> np.ndarray:
        """Dates as whole numbers of units."""
        if self.unit == "number":
            return dates.to_numpy("int64")
        if self.unit == "time":
            return dates.as_unit("us").asi8
        days = dates.tz_localize(None).to_numpy().astype("M8[D]")
        if self.unit == "business day":
            return np.busday_count(np.datetime64("1970-01-01"), days)
        return days.astype("M8[D]" if self.unit == "day" else "M8[M]").astype("int64")

    def dates(self, first: Any, positions: np.ndarray) -> pd.Index:
        """The dates `positions` steps after `first`. Days and months keep the local clock."""
        units = positions * self.step
        if self.unit == "number":
            return pd.Index(first + units)
        if self.unit == "time":
            return first + pd.to_timedelta(units, unit="us")
        local = first.tz_localize(None).to_datetime64()
        start = local.astype("M8[D]")
        if self.unit == "day":
            days = start + units
        elif self.unit == "business day":
            days = np.busday_offset(start, units, roll="forward")
        else:
            days = self._in_months(start.astype("M8[M]") + units)
        return pd.DatetimeIndex(days + (local - start)).tz_localize(
            first.tz, ambiguous=np.ones(len(days), bool), nonexistent="shift_forward"
        )

    def _in_months(self, months: np.ndarray) -> np.ndarray:
        first, last = months.astype("M8[D]"), (months + 1).astype("M8[D]") - 1
        if self.unit == "month":
            return np.minimum(first + (self.day - 1), last)
        if self.unit == _MONTH_UNITS[1]:
            return np.busday_offset(first, 0, roll="forward")
        return np.busday_offset(last, 0, roll="backward")

    def require_kind(self, dates: pd.Index, name: str) -> None:
        if (self.unit == "number") == isinstance(dates, pd.DatetimeIndex):
            raise ValueError(f"{name} must be timed by steps of {self}, like the training data.")

    def positions(self, dates: pd.Index, name: str) -> np.ndarray:
        """The step at which each of the sorted, distinct `dates` falls."""
        self.require_kind(dates, name)
        ticks = self.ticks(dates)
        positions = (ticks - ticks[0]) // self.step
        wrong, jumps = np.asarray(self.dates(dates[0], positions) != dates), np.diff(positions)
        sparse = len(jumps) > 2 and np.mean(jumps == 1) < 0.5
        if wrong.any() or sparse or positions[-1] > MOST_GAPS_PER_VALUE * len(dates):
            place = int(np.argmax(wrong[1:] if wrong.any() else jumps)) + 1
            raise ValueError(
                f"{name} has irregular spacing: {dates[place - 1]} is followed by {dates[place]}, "
                f"but the usual step is {self}. Correct the dates, or resample the series."
            )
        return positions

    def calendar(self, dates: pd.Index, cycles: list[str]) -> np.ndarray:
        """Two harmonics of the place of each date in each of `cycles`."""
        local = dates.tz_localize(None).to_numpy()
        days = (local - np.datetime64("1970-01-05")) / np.timedelta64(1, "D")
        turns = np.stack([days / CYCLE_DAYS[cycle] for cycle in cycles], axis=1) % 1
        return np.hstack([wave(k * 2 * np.pi * turns) for k in (1, 2) for wave in (np.sin, np.cos)])


CYCLE_DAYS = {"day": 1, "week": 7, "year": 365.2425}


def infer_spacing(all_dates: list[pd.Index]) -> Spacing:
    """The spacing that most neighbouring dates have."""
    usable = [dates[:5000] for dates in all_dates if len(dates) > 1][:200]
    if not usable:
        raise ValueError("Each series has a single date, which is too short to show a spacing.")

    def with_usual_step(unit: str, day: int = 1) -> Spacing:
        jumps = np.concatenate([np.diff(Spacing(unit).ticks(dates)) for dates in usable])
        return Spacing(unit, max(_most_common(jumps), 1), day)

    if not isinstance(usable[0], pd.DatetimeIndex):
        return with_usual_step("number")
    clock = with_usual_step("time")
    if clock.step < 23 * _DAY // 24 or 2 * _DAY > clock.step > 25 * _DAY // 24:
        return clock
    daily, dates = with_usual_step("day"), usable[0].append(usable[1:])
    if daily.step == 1:
        spans_a_weekend = any((np.diff(Spacing("day").ticks(d)) >= 3).any() for d in usable)
        return Spacing("business day") if spans_a_weekend and dates.day_of_week.max() < 5 else daily
    jumps = np.concatenate([np.diff(daily.ticks(d)) for d in usable])
    months = [with_usual_step("month", 31), with_usual_step("month", _most_common(dates.day))]
    months += [with_usual_step(unit) for unit in _MONTH_UNITS[1:]]
    days = dates.tz_localize(None).to_numpy().astype("M8[D]")
    shares = [np.mean(month._in_months(days.astype("M8[M]")) == days) for month in months]
    monthly = daily.step >= 28 and (max(shares) == 1 or (jumps % daily.step).any())
    return months[np.argmax(shares)] if monthly and max(shares) > 0.5 else daily


def _most_common(values: Any) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[np.argmax(counts)])
