"""Rules between columns: how each is checked, and what it says of cells that are still open.

All work on quantities (see `Column`), with NaN in gaps. Rules are data; none holds code.
"""

from collections.abc import Mapping as ByName
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from keras_gen.tables.cells import Cells, Interval
from keras_gen.tables.columns import Column
from keras_gen.tables.encoding import Arrays

Name = str | int
Verdicts = tuple[np.ndarray, np.ndarray]  # the rows that a rule applies to, and those that break it
MISSING, PRESENT = np.inf, -np.inf  # what a `Mapping` can imply besides a value
PARTS = (
    "date",
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "day of year",
    "weekday",
    "hour",
    "minute",
)


class Order(msgspec.Struct, tag=True, frozen=True):
    """`low <= high`, or `low < high`."""

    text: str
    low: Name
    high: Name
    strict: bool = False

    @property
    def names(self) -> list[Name]:
        return [self.low, self.high]

    @property
    def precedence(self) -> list[tuple[Name, Name]]:
        return []

    def check(self, x: Arrays, columns: ByName[Any, Column]) -> Verdicts:
        gap, noise = x[self.high] - x[self.low], _noise(x[self.high])
        return ~np.isnan(gap), gap <= noise if self.strict else gap < -noise

    def narrow(self, cells: Cells) -> None:
        rows, steps = cells.present(self.names), [cells.columns[n].step for n in self.names]
        margin = self.strict * max(min(steps) / 2, 1e-9 * np.ptp(cells.columns[self.high].ends))
        cells.restrict(self.high, rows, cells.low[self.low] + margin, np.inf)
        cells.restrict(self.low, rows, -np.inf, cells.high[self.high] - margin)


def _noise(x: np.ndarray) -> np.ndarray:
    return 1e-14 * np.abs(x)


class Factor(msgspec.Struct, frozen=True):
    """(shift + scale × column) ** power."""

    name: Name
    power: int = 1
    shift: float = 0.0
    scale: float = 1.0

    def of(self, x: np.ndarray) -> np.ndarray:
        return (self.shift + self.scale * x) ** self.power


class Term(msgspec.Struct, frozen=True):
    coefficient: float
    factors: tuple[Factor, ...] = ()

    def of(self, x: Arrays) -> Any:
        return self.coefficient * np.prod([f.of(x[f.name]) for f in self.factors], axis=0)


class Formula(msgspec.Struct, tag=True, frozen=True):
    """`target` is the sum of the `terms`, rounded like its column. No column appears twice.

    Attributes:
        last: The column to work out from the others. The widest suffers least from their errors.
        slack: How far real rows may be off, where the inputs were rounded too.
        wraps: Whether it is a time of day, which starts again at midnight.
    """

    text: str
    target: Name
    terms: tuple[Term, ...]
    last: Name
    slack: float = 0.0
    wraps: bool = False

    @property
    def names(self) -> list[Name]:
        return [self.target, *(factor.name for term in self.terms for factor in term.factors)]

    @property
    def precedence(self) -> list[tuple[Name, Name]]:
        return [(name, self.last) for name in self.names if name != self.last]

    @property
    def is_linear(self) -> bool:
        return all([f.power for f in term.factors] in ([], [1]) for term in self.terms)

    def value(self, x: Arrays) -> np.ndarray:
        with np.errstate(all="ignore"):
            total = sum(term.of(x) for term in self.terms)
            return np.where(np.isfinite(total), total % 1 if self.wraps else total, np.nan)

    def check(self, x: Arrays, columns: ByName[Any, Column]) -> Verdicts:
        error, step = x[self.target] - self.value(x), columns[self.target].step
        with np.errstate(all="ignore"):
            size = sum(np.abs(term.of(x)) for term in self.terms)
        error = np.abs((error + 0.5) % 1 - 0.5 if self.wraps else error)
        # Numbers without a grid may have been through single precision.
        return ~np.isnan(error), error > step / 2 + self.slack + size * (1e-12 if step else 1e-6)

    def narrow(self, cells: Cells) -> None:
        rows, (target, *inputs) = cells.present(self.names), self.names
        known = rows & np.all([cells.decided(name) for name in inputs], axis=0)
        exact = cells.rounded(target, self.value(cells.low))
        cells.restrict(target, known, exact, exact)
        if self.wraps:
            return self._narrow_around_midnight(cells, rows)
        self._divide(cells, rows & cells.decided(target))
        half = 0.49 * cells.columns[target].step  # short of a tie, which rounds either way
        factors = [[_bounds(cells, f) for f in term.factors] for term in self.terms]
        terms = [Interval.product(t.coefficient, own) for t, own in zip(self.terms, factors)]
        total = sum(terms, Interval(-half, half))
        cells.restrict(target, rows & ~known, *total)
        wanted = Interval(cells.low[target] - half, cells.high[target] + half)
        for place, (term, own) in enumerate(zip(self.terms, factors)):
            rest = sum(terms[:place] + terms[place + 1 :], Interval(0.0, 0.0))
            for index, f in enumerate(term.factors):
                others = Interval.product(term.coefficient, own[:index] + own[index + 1 :])
                base = ((wanted + rest * -1.0) * others.power(-1)).root(f.power)
                cells.restrict(f.name, rows, *(base + Interval(-f.shift, -f.shift)) * (1 / f.scale))

    def _narrow_around_midnight(self, cells: Cells, rows: np.ndarray) -> None:
        """A time goes on the clock face, and a duration as near to its draw as it can."""
        for term in (term for term in self.terms if term.factors):
            name, day = term.factors[0].name, abs(1 / term.coefficient)
            ready = rows & np.all([cells.decided(n) for n in self.names if n != name], axis=0)
            rest = self.value({**cells.low, name: np.zeros(len(rows))})
            x = (cells.low[self.target] - rest) / term.coefficient
            start = -1e-9 if cells.columns[name].kind == "time" else cells.values[name] - day / 2
            x = cells.rounded(name, start + (x - start) % day)
            cells.restrict(name, ready, x, x)

    def _divide(self, cells: Cells, rows: np.ndarray) -> None:
        """Of a known product, the coarser factor takes the nearest value that divides it."""
        factors = [f for term in self.terms for f in term.factors]
        if len(self.terms) > 1 or [f.power for f in factors] != [1, 1]:
            return
        fine, coarse = sorted(factors, key=lambda f: cells.coarseness(f.name))
        rows = rows & ~cells.decided(fine.name) & ~cells.decided(coarse.name)
        total, step = cells.low[self.target], cells.columns[coarse.name].step
        for distance in sorted(range(-50, 51), key=abs) if step else ():
            if not rows.any():
                break
            x = {self.target: total, coarse.name: cells.values[coarse.name] + distance * step}
            with np.errstate(all="ignore"):
                share = total / (self.terms[0].coefficient * coarse.of(x[coarse.name]))
                x[fine.name] = cells.rounded(fine.name, (share - fine.shift) / fine.scale)
                applies, broken = self.check(x, cells.columns)
            fits = (
                rows & applies & ~broken & cells.allows(coarse.name, x) & cells.allows(fine.name, x)
            )
            cells.restrict(coarse.name, fits, x[coarse.name], x[coarse.name])
            rows = rows & ~fits


def _bounds(cells: Cells, f: Factor) -> Interval:
    own = Interval(cells.low[f.name], cells.high[f.name])
    return (own * f.scale + Interval(f.shift, f.shift)).power(f.power)


class Mapping(msgspec.Struct, tag=True, frozen=True):
    """`source`, or a `part` of that date, implies something of `target`.

    Attributes:
        keys, results: Sorted values, and what each implies: a value, `MISSING` or `PRESENT`. Other
            values imply nothing. Without them, the target equals the part.
        banded: Whether the keys are the edges between the results.
        leads: Whether the target is drawn first, and the source moved to suit it.
    """

    text: str
    source: Name
    target: Name
    keys: np.ndarray | None = None
    results: np.ndarray | None = None
    banded: bool = False
    part: str = ""
    zone: str = ""
    leads: bool = False

    @property
    def names(self) -> list[Name]:
        return [self.source, self.target]

    @property
    def precedence(self) -> list[tuple[Name, Name]]:
        return [(self.target, self.source) if self.leads else (self.source, self.target)]

    def implied(self, x: np.ndarray) -> np.ndarray:
        """NaN where nothing is."""
        x = date_part(x, self.part, self.zone) if self.part else x
        if self.keys is None or self.results is None:
            return x
        if self.banded:
            return np.where(np.isnan(x), np.nan, self.results[np.searchsorted(self.keys, x)])
        places = np.searchsorted(self.keys, x - _noise(x)).clip(max=len(self.keys) - 1)
        return np.where(np.abs(self.keys[places] - x) <= _noise(x), self.results[places], np.nan)

    def check(self, x: Arrays, columns: ByName[Any, Column]) -> Verdicts:
        implied, actual = self.implied(x[self.source]), x[self.target]
        valued, gaps = np.isfinite(implied) & ~np.isnan(actual), np.isnan(actual)
        wrong_gap = ((implied == MISSING) & ~gaps) | ((implied == PRESENT) & gaps)
        return valued | np.isinf(implied), wrong_gap | (
            valued & ~np.isclose(implied, actual, 1e-12, 0)
        )

    def narrow(self, cells: Cells) -> None:
        if (rows := cells.decided(self.source) & ~cells.gaps[self.source]).any():
            implied = self.implied(np.where(rows, cells.low[self.source], np.nan))
            cells.restrict(self.target, np.isfinite(implied), implied, implied)
            cells.set_gaps(self.target, np.isinf(implied), implied == MISSING)


class Schedule(msgspec.Struct, tag=True, frozen=True):
    """A date falls only on some weekdays or hours. A hidden column of that part keeps it so."""

    text: str
    source: Name
    part: str
    allowed: tuple[int, ...]
    zone: str = ""

    @property
    def names(self) -> list[Name]:
        return [self.source]

    @property
    def precedence(self) -> list[tuple[Name, Name]]:
        return []

    def check(self, x: Arrays, columns: ByName[Any, Column]) -> Verdicts:
        parts = date_part(x[self.source], self.part, self.zone)
        return ~np.isnan(parts), ~np.isnan(parts) & ~np.isin(parts, self.allowed)

    def narrow(self, cells: Cells) -> None:
        """Nothing: its dates are no interval."""


Rule = Order | Formula | Mapping | Schedule


def date_part(days: np.ndarray, part: str, zone: str = "") -> np.ndarray:
    """Of days since 1970, which with a `zone` are in UTC. Monday is 0."""
    known, parts = np.isfinite(days), np.full(len(days), np.nan)
    dates = pd.DatetimeIndex(np.round(days[known] * 86_400_000).astype("int64").astype("M8[ms]"))
    if zone:
        dates = dates.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    if part == "date":
        parts[known] = dates.to_numpy().astype("M8[D]").astype("int64")
    else:
        parts[known] = (
            dates.isocalendar()["week"]
            if part == "week"
            else getattr(dates, part.replace(" ", "_"))
        )
    return parts
