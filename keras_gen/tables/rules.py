"""Rules between columns: how each is checked, and what it says of cells that are still open.

All work on quantities (see `Column`), with NaN in gaps. Rules are data; none holds code.
"""

import itertools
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
_MOST_DIVISORS, _DIVISORS_AT_ONCE = 4096, 32  # steps to either side of a draw
_DAY_PARTS = ("date", "year", "quarter", "month", "week", "day", "day of year", "weekday")
PARTS = (*_DAY_PARTS, "hour", "minute")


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
        with np.errstate(all="ignore"):
            return self.coefficient * np.prod([f.of(x[f.name]) for f in self.factors], axis=0)


class Formula(msgspec.Struct, tag=True, frozen=True):
    """`target` is the sum of the `terms`, rounded like its column. No column appears twice.

    Attributes:
        last: The column to work out from the others. The widest suffers least from their errors.
        guided: Of a narrow ratio of wide columns: the input to work out from the ratio's draw.
        slack: How far real rows may be off, where the inputs were rounded too.
        wraps: Whether it is a time of day, which starts again at midnight.
    """

    text: str
    target: Name
    terms: tuple[Term, ...]
    last: Name
    slack: float = 0.0
    wraps: bool = False
    guided: Name | None = None

    @property
    def names(self) -> list[Name]:
        return [self.target, *(factor.name for term in self.terms for factor in term.factors)]

    @property
    def precedence(self) -> list[tuple[Name, Name]]:
        """Factors first: what is merely added can make up any rest."""
        terms = sorted(self.terms, key=lambda term: -len(term.factors))
        names = [*(factor.name for term in terms for factor in term.factors), self.target]
        names.sort(key=lambda name: name == self.guided)
        # A hidden gap, which has no text, goes before its ends: if one is given, the other follows.
        gap = [] if self.text else [(self.target, name) for name in self.names[1:]]
        return gap + [(name, self.last) for name in names if name != self.last]

    @property
    def is_linear(self) -> bool:
        return all([f.power for f in term.factors] in ([], [1]) for term in self.terms)

    def value(self, x: Arrays) -> np.ndarray:
        with np.errstate(all="ignore"):
            total = sum(term.of(x) for term in self.terms)
            return np.where(np.isfinite(total), total % 1 if self.wraps else total, np.nan)

    def check(self, x: Arrays, columns: ByName[Any, Column]) -> Verdicts:
        error, step = x[self.target] - self.value(x), columns[self.target].step
        size = sum(np.abs(term.of(x)) for term in self.terms)
        error = np.abs((error + 0.5) % 1 - 0.5 if self.wraps else error)
        # Numbers with many decimals, or no grid, may have been cut to single precision.
        cut = columns[self.target].kind == "number" and step < 1e-4
        return ~np.isnan(error), error > step / 2 + self.slack + size * (1e-6 if cut else 1e-12)

    def narrow(self, cells: Cells) -> None:
        rows, (target, *inputs) = cells.present(self.names), self.names
        known = rows & np.all([cells.decided(name) for name in inputs], axis=0)
        value, half = self.value(cells.low), cells.rounding(target)
        if cells.ties:
            cells.restrict(target, known, value - half, value + half)
        else:
            cells.restrict(target, known, exact := cells.rounded(target, value), exact)
        if self.wraps:
            return self._narrow_around_midnight(cells, rows)
        if not self.is_linear and (given := rows & cells.decided(target) & ~known).any():
            n_open = np.sum([~cells.decided(name) for name in inputs], axis=0)
            for pair in itertools.combinations(inputs, 2):
                both = given & (n_open == 2) & ~cells.decided(pair[0]) & ~cells.decided(pair[1])
                fine, coarse = sorted(pair, key=lambda name: cells.columns[name].coarseness)
                self._divide(cells, np.flatnonzero(both), fine, coarse)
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

    def _divide(self, cells: Cells, rows: np.ndarray, fine: Name, coarse: Name) -> None:
        """Of the last two inputs, the coarser takes the nearest value that leaves the other one."""
        step = cells.columns[coarse].step
        for start in range(0, _MOST_DIVISORS if step else 0, _DIVISORS_AT_ONCE):
            rows = rows[(cells.high[coarse] - cells.low[coarse])[rows] >= start * step]
            if not len(rows):
                return
            offsets = np.outer(start + np.arange(_DIVISORS_AT_ONCE), [step, -step]).ravel()
            x = {name: cells.low[name][rows].repeat(len(offsets)) for name in self.names}
            centres = cells.values[coarse].clip(cells.low[coarse], cells.high[coarse])[rows]
            x[coarse] = (centres[:, None] + offsets).ravel()
            x[fine] = cells.rounded(fine, self.solved(fine, x))
            allowed = cells.rounding(self.target) + 1e-12 * np.abs(x[self.target])
            fits = (np.abs(self.value(x) - x[self.target]) <= allowed).reshape(len(rows), -1)
            for name in (fine, coarse):
                fits &= cells.allows(name, rows, x[name].reshape(fits.shape))
            found, chosen = fits.any(axis=1), np.full(len(cells.gaps[coarse]), np.nan)
            chosen[rows[found]] = (centres + offsets[fits.argmax(axis=1)])[found]
            cells.restrict(coarse, ~np.isnan(chosen), chosen, chosen)
            rows = rows[~found]

    def solved(self, name: Name, x: Arrays) -> np.ndarray:
        term, factor = next((t, f) for t in self.terms for f in t.factors if f.name == name)
        others = Term(term.coefficient, tuple(f for f in term.factors if f is not factor))
        with np.errstate(all="ignore"):
            rest = sum(other.of(x) for other in self.terms if other is not term)
            base = ((x[self.target] - rest) / others.of(x)) ** (1 / factor.power)
        return np.where(np.isfinite(base), (base - factor.shift) / factor.scale, np.nan)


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
            else getattr(dates, part.replace("weekday", "day of week").replace(" ", "_"))
        )
    return parts
