"""Find the spacing of dates that have gaps: the step, the opening days and hours, the holidays."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from keras_gen.series.calendars import LEAST_DENSITY, Holidays
from keras_gen.series.spacing import BUSINESS_MONTHS, DAY, SECOND, Spacing, seconds_of_week, stamps

# What a date costs, where two neighbours that are one step apart earn 1
OFF_GRID, MOVED = 3.0, 0.1
MOST_CHANCE = 0.01  # that any day or hour has no rows though it is open
LEAST_WEEKS = 3  # to call a day of the week closed, unless it is the weekend
SHUT_WEEKS = 8  # to call one closed that was open before
MOST_CLOSED = 0.1  # of the opening days; more days without rows are not holidays


def find_step(dates: pd.Index, series: np.ndarray) -> Spacing:
    """The best for distinct `dates`, which are sorted by the numbers of their `series` and time."""
    together = np.diff(series) == 0
    if not together.any():
        raise ValueError("Each series has a single date, which is too short to show a spacing.")

    def usual(ticks: np.ndarray) -> int:
        return max(_most_common(np.diff(ticks)[together]), 1)

    def score(spacing: Spacing, ticks: np.ndarray, off: np.ndarray) -> float:
        jumps = np.diff(ticks)[together]
        wrong = np.isinf(off).sum() + ((jumps % spacing.step != 0) | (jumps == 0)).sum()
        return (jumps == spacing.step).sum() - OFF_GRID * wrong - MOVED * (off > 0).sum()

    scores: dict[Spacing, float] = {}
    for unit in _units(dates, usual(stamps(dates))):
        ticks, off = unit.ticks(dates, dates.min())
        for step in (usual(ticks), max(int(np.gcd.reduce(np.diff(ticks)[together])), 1)):
            spacing = dataclasses.replace(unit, step=step)
            scores[spacing] = score(spacing, ticks, off)
    return max(scores, key=scores.__getitem__)


def _units(dates: pd.Index, usual: int) -> list[Spacing]:
    """Those that may suit. Of two that suit alike, the first is taken."""
    if not isinstance(dates, pd.DatetimeIndex):
        return [Spacing("number")]
    if usual < 0.9 * DAY:
        return [Spacing("time")]
    by_utc = len(np.unique(stamps(dates) % DAY)) == 1
    utc = by_utc and len(np.unique(stamps(dates.tz_localize(None)) % DAY)) > 1
    days, units = Spacing("day", utc=utc).local(dates), list[tuple[str, int]]()
    if usual > 27 * DAY:
        units += [("month", 31), ("month", _most_common(days.day))]
        units += [(name, 1) for name in BUSINESS_MONTHS]
    elif usual > 12 * DAY:
        units += [("half month", 1), ("half month", 31)]
    units += [("day", 1), *[("week", _most_common(days.day_of_week))] * (usual > 6 * DAY)]
    return [*(Spacing(unit, 1, day, utc) for unit, day in units), Spacing("time")]


def _slot_length(spacing: Spacing) -> int:
    """That of a step, if steps have their places in the week; else 0."""
    length = spacing.step if spacing.unit == "time" else DAY
    return length if spacing.within_days and not (DAY % length or length % (60 * SECOND)) else 0


def with_opening(spacing: Spacing, dates: pd.Index) -> Spacing:
    """Without the days and hours on which none of the sorted, distinct `dates` falls."""
    if not (length := _slot_length(spacing)):
        return spacing
    local = spacing.local(dates).unique()
    if (np.diff(stamps(local)) % length).any():  # as where steps of hours ignore summer time
        return spacing
    steps = pd.date_range(local.min(), local.max(), freq=pd.Timedelta(microseconds=length))
    slots, seen = pd.Series(seconds_of_week(steps)), pd.Series(steps.isin(local))
    week = (slots[0] + np.arange(0, 7 * DAY, length) // SECOND) % (7 * 86_400)
    density = seen[slots.isin(slots[seen])].mean()

    def never(places: Any, least: Any) -> pd.Index:
        """Places that were passed at least so often, and always missed by more than chance."""
        passed = seen.groupby(places).agg(["any", "size"])
        unlikely = (len(passed) - 1) * (1 - density) ** passed["size"] < MOST_CHANCE
        return passed.index[~passed["any"] & unlikely & (passed["size"] >= least)]

    whole_day, weekend = DAY // length, never(slots // 86_400 >= 5, 2 * DAY // length)
    closed = np.isin(week // 86_400 >= 5, weekend)
    closed |= np.isin(week // 86_400, never(slots // 86_400, LEAST_WEEKS * whole_day))
    closed |= np.isin(week % 86_400, never(slots % 86_400, LEAST_WEEKS))
    if not closed.any():
        return spacing
    return dataclasses.replace(spacing, open=tuple(np.sort(week[~closed]).tolist()))


def with_shut_steps(spacing: Spacing, dates: pd.Index) -> Spacing:
    """With the steps of the week that have long had no row, while the others had theirs."""
    if not (length := _slot_length(spacing)):
        return spacing
    local = spacing.local(dates).unique()
    first = max(local.min(), local.max() - pd.Timedelta(weeks=SHUT_WEEKS, microseconds=-length))
    steps = pd.date_range(first, local.max(), freq=pd.Timedelta(microseconds=length))
    seen = pd.Series(steps.isin(local)).groupby(seconds_of_week(steps)).agg(["mean", "size"])
    seen = seen.loc[seen.index.intersection(spacing.open)] if spacing.open else seen
    if seen["size"].min() < LEAST_WEEKS:
        return spacing
    density = seen["mean"][seen["mean"] > 0].mean()
    unlikely = len(seen) * (1 - density) ** seen["size"] < MOST_CHANCE
    shut = seen.index[(seen["mean"] == 0) & unlikely & (density >= LEAST_DENSITY)]
    lasts = pd.Series(stamps(local)).groupby(seconds_of_week(local)).max()
    lasts = lasts.reindex(shut, fill_value=np.iinfo("int64").min)
    return dataclasses.replace(spacing, shut=tuple(zip(shut.tolist(), lasts.tolist())))


def with_holidays(spacing: Spacing, dates: pd.Index, calendar: str) -> Spacing:
    if spacing.unit == "number":
        raise ValueError("calendar= needs dates, but the times are plain numbers.")
    days, with_rows = _days(spacing, dates)
    holidays = Holidays.learn(calendar, days, with_rows if spacing.within_days else days)
    # A month's holidays are a part of its season.
    matter = spacing.within_days or spacing.unit in ("day", "week")
    return dataclasses.replace(spacing, holidays=holidays if matter else None)


def _days(spacing: Spacing, dates: pd.Index) -> tuple[pd.Index, pd.Index]:
    """The opening days from the first date to the last, and those that have rows."""
    with_rows = spacing.local(dates).normalize().unique()
    days = pd.date_range(with_rows.min(), with_rows.max(), unit="us")
    weekdays = np.array(spacing.open, int) // 86_400
    return days[days.day_of_week.isin(weekdays)] if spacing.open else days, with_rows


def closed_days(spacing: Spacing, dates: pd.Index) -> pd.Index:
    """In data with opening days, a few that have no row at all are holidays, named or not."""
    if not (spacing.open or spacing.shut):
        return pd.DatetimeIndex([])
    days, with_rows = _days(spacing, dates)
    missing = days.difference(with_rows)
    missing = (
        missing[~spacing.is_closed(missing)] if spacing.unit == "day" and len(missing) else missing
    )
    return missing if len(missing) <= MOST_CLOSED * len(days) else missing[:0]


def _most_common(values: Any) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[np.argmax(counts)])
