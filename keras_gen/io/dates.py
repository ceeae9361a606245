"""The usual spellings of dates, read without guessing which field is the day or the year."""

import contextlib
import datetime
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_gen.io.cells import Array, Cells, cast, distinct, every, looked_up, to_series

ORDERS = ("dmy", "mdy", "ymd", "my")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
_YEAR = r"(?:\d{4}|\d\d)"
_DAY = "|".join(
    [
        r"\d{4}[-/.]\d\d?[-/.]\d\d?",
        rf"\d\d?[-/]\d\d?[-/]{_YEAR}|\d\d?\. ?\d\d?\. ?\d{{4}}|\d\d\.\d\d\.\d\d",  # not 1.2.10
        r"[12]\d{3}(?:[-/]|-?M)(?:0[1-9]|1[0-2])|(?:0?[1-9]|1[0-2])/[12]\d{3}",
        rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:\d\d?(?:st|nd|rd|th)?[-/. ]*{_MONTH}"
        rf"[-/, ]*|{_MONTH}[- ]\d\d?(?:st|nd|rd|th)?[-, ]+){_YEAR}",
        rf"{_MONTH}[- ]{_YEAR}|\d{{4}}[- ]{_MONTH}(?:[- ]\d\d?)?",
        r"\d{4}[- ]?(?:Q[1-4]|W[0-5]\d(?:-[1-7])?)|Q[1-4][- /]?\d{4}",
    ]
)
_CLOCK = r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?"
DATE = f"(?:{_DAY})(?:(?:T|,? +){re.sub(r'[(](?![?])', '(?:', _CLOCK)}|T[0-2][0-9])?"
SERIAL_ORIGIN = pd.Timestamp("1899-12-30")


def parse_dates(cells: pd.Series, order: str | None) -> pd.Series:
    """Text as dates. `order` is one of `ORDERS`, or None to work it out."""
    return to_series(dates_of_text(Cells.of(cells), order), cells)


def dates_of_text(cells: Cells, order: str | None) -> Array:
    first = next((cell.as_py() for cell in cells.text if cell.is_valid), "")
    zone = "".join(re.findall(r"(?<=:\d\d)[.\d]*(Z|[+-]\d\d:\d\d)$", first))
    if not zone or every(pc.ends_with(cells.text, zone)):
        zone = "UTC" if zone in ("Z", "+00:00") else zone
        for unit in ("us", "ns"):
            if (dates := cast(cells.text, pa.timestamp(unit, zone or None))) is not None:
                return dates
    if (numbers := cast(cells.text, pa.float64())) is not None:
        if (dates := dates_of_numbers(numbers.to_pandas())) is None:
            cells.refuse("dates", first)
        return pa.array(dates)
    # Days and clock times recur, so each is read once.
    text = distinct(cells.text)
    parts = pc.extract_regex(text, r"(?s)^(?P<day>.*?)(?:(?:T|,? +)(?P<clock>\d\d?:.*))?$")
    day, clock = (pc.ascii_lower(part).dictionary_encode() for part in parts.flatten())

    def cell_of(place: int) -> str:
        return text[pc.index(day.indices, place).as_py()].as_py()

    days = _days(day.dictionary.to_pylist(), order, cells, cell_of)[day.indices.to_numpy()]
    clocks = np.array([_clock(time) for time in clock.dictionary.to_pylist()], float)
    times, offsets = clocks[clock.indices.to_numpy()].T
    cells.require("dates", text, pa.array(~np.isnan(times)))
    zoned, stamps = ~np.isnan(offsets), days + times.astype("m8[us]")
    cells.require(f"times with{'out' * (not zoned[0])} a zone", text, pa.array(zoned == zoned[0]))
    # Daily values across a change of the clocks keep their local time.
    if not zoned[0] or (np.ptp(offsets) and not np.ptp(times)):
        return looked_up(cells.text, text, pa.array(stamps))
    fixed = datetime.timezone(datetime.timedelta(minutes=0 if np.ptp(offsets) else offsets[0]))
    return looked_up(
        cells.text, text, pa.array(stamps - offsets.astype("m8[m]"), pa.timestamp("us", fixed))
    )


def _clock(text: str) -> tuple[float, float]:
    """Microseconds into the day, and the zone's minutes east of Greenwich; NaN if there is none."""
    if not (match := re.fullmatch(_CLOCK, text or "0:00", re.I)):
        return np.nan, np.nan
    hour, minute, second = (float(part or 0) for part in match.groups()[:3])
    if match[4] and hour <= 12:
        hour = hour % 12 + 12 * (match[4] == "pm")
    seconds, digits = 3600 * hour + 60 * minute + second, re.sub(r"\D", "", match[5] or "")
    offset = (60 * int(digits[:2] or 0) + int(digits[2:] or 0)) * (-1 if "-" in text else 1)
    valid = minute < 60 and second < 60 and seconds <= 86_400  # 24:00 ends the day
    return round(seconds * 1e6) if valid else np.nan, offset if match[5] else np.nan


def _days(
    texts: list[str], order: str | None, cells: Cells, cell_of: Callable[[Any], str]
) -> np.ndarray:
    """The one reading that fits all of `texts`, which are distinct and in the file's order."""
    known = re.compile(rf"{_DAY}|\d\d?\.\d\d?\.\d\d|\d{{8}}", re.I)
    usable = [text if known.fullmatch(text) else "" for text in texts]
    orders = [order] if order in ORDERS[:3] else ["dmy", "mdy", "ymd"]
    readings = {o: np.array([_day(text, o) for text in usable], "M8[D]") for o in orders}
    best = min(orders, key=lambda o: np.isnat(readings[o]).sum())
    days = readings[best]
    if np.isnat(days).any():
        cells.refuse("dates", cell_of(np.isnat(days).argmax()))
    if order != "my" and re.fullmatch(rf"{_MONTH}[- ]\d\d", texts[0]):
        readings["md"] = np.array([_day(text, "md") for text in usable], "M8[D]")
    for other, rival in readings.items():
        if np.isnat(rival).any() or (rival == days).all():
            continue
        steps, cell = np.diff(rival).astype(int), cells.show(cell_of((rival != days).argmax()))
        # The year usually comes last, so another place for it must bring the dates closer.
        closer = np.abs(steps).sum() < np.abs(np.diff(days).astype(int)).sum()
        in_order = re.fullmatch(r"\d\d-\d\d-\d\d", texts[0]) and len(set(np.sign(steps))) <= 1
        if other == "md" and closer:
            raise ValueError(
                f"in column {cells.name!r}, {cell}, which could end in a year or in a day. Say "
                f"--dates my for a year; else add the year, or say --type '{cells.name}=category'."
            )
        # Dots always put the day before the month.
        if (other == "ymd" and (closer or in_order)) or (other == "mdy" and "." not in texts[0]):
            valid = [f"--dates {o}" for o in orders if not np.isnat(readings[o]).any()]
            raise ValueError(
                f"in column {cells.name!r}, {cell}, and no value shows the order of day, month "
                f"and year. Say {' or '.join(valid)}."
            )
    if np.ptp(days).astype(int) > 95 * 365 and not any(re.search(r"\d{4}", t) for t in texts):
        raise ValueError(
            f"in column {cells.name!r}, {cells.show(cell_of(days.argmax()))}, whose century is "
            "unclear. Write the years with four digits."
        )
    return days


def _day(text: str, order: str) -> datetime.date | None:
    """`order` settles only what the spelling leaves open. "md" reads Mar 01 as a day."""
    numbers = re.findall(r"(?<=q)\d|\d+", text)
    with contextlib.suppress(ValueError, KeyError):
        if re.search(r"w\d", text):
            year, week, weekday = map(int, [*numbers, 1][:3])
            return datetime.date.fromisocalendar(year, week, weekday)
        if len(text) == 8 and text.isdigit():
            return datetime.date.fromisoformat(text)
        if name := re.search("|".join(_MONTHS), text):
            numbers.insert(1, str(_MONTHS.index(name[0]) + 1))
            order = "md" if order == "md" else "ymd" if order == "ymd" else "dmy"
            order = "dmy" if len(numbers[-1]) == 4 else order
        if len(numbers) == 2 and order == "md":
            return datetime.date(2000, int(numbers[1]), int(numbers[0]))
        if len(numbers) == 2:
            numbers, order = [*(numbers if name else sorted(numbers, key=len)[::-1]), "1"], "ymd"
        fields = dict(zip("ymd" if numbers and len(numbers[0]) == 4 else order, numbers))
        year, month = int(fields["y"]), int(fields["m"])
        if len(fields["y"]) == 2:  # Excel's rule, moved on ten years
            year += 2000 if year < 40 else 1900
        elif len(fields["y"]) != 4:
            return None
        return datetime.date(year, 3 * month - 2 if "q" in text else month, int(fields["d"]))
    return None


def are_serials(numbers: pd.Series) -> bool:
    """Whether all are a spreadsheet's day numbers, from 1927 to 2091."""
    return bool(numbers.min() >= 10_000 and numbers.max() < 70_000)


def dates_of_numbers(numbers: pd.Series) -> pd.Series | None:
    """20200131, 202001, 2020, or a spreadsheet's 43861. None for anything else."""
    if are_serials(numbers):
        return (SERIAL_ORIGIN + pd.to_timedelta((numbers * 86_400).round(), "s")).dt.as_unit("us")
    known = numbers.dropna()
    for compact, digits in (("%Y%m%d", 10**4), ("%Y%m", 10**2), ("%Y", 1)):
        if (known.between(1700 * digits, 2200 * digits) & (known % 1 == 0)).all():
            dates = pd.to_datetime(
                known.astype("int64").astype("str"), format=compact, errors="coerce"
            )
            return dates.reindex(numbers.index) if dates.notna().all() else None
    return None
