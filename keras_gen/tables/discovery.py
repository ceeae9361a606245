"""Find the rules that nearly all real rows keep, and that chance would not have kept."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from keras_gen.tables.columns import Column
from keras_gen.tables.dependence import MOST_COLUMNS, MOST_ROWS, clearly_free, misfits, modes
from keras_gen.tables.formulas import find_formulas
from keras_gen.tables.holders import MIN_COUNT
from keras_gen.tables.rule_text import EXCEPTIONS, Evidence, literals, own_zone, quoted
from keras_gen.tables.rules import PARTS, Formula, date_part

_FORMULA_ROWS = 5000
_OF_CHANCE = 0.05  # a rule is broken at most this often, relative to shuffled columns
_FALSE_FINDS = 1e-3  # the chance of any rule in a table of independent columns
_MOST_BANDS = 20
_LEAST_SUPPORT = 0.02  # of the rows: a smaller group may agree on a value by mere tendency
_SHARP_EDGE = 20  # rows just inside an order for each exception to it
_ZONE_NAMES = (
    "America/New_York America/Chicago America/Denver America/Los_Angeles America/Anchorage "
    "America/Halifax America/Mexico_City America/Sao_Paulo America/Santiago Europe/London "
    "Europe/Berlin Europe/Athens Europe/Moscow Asia/Jerusalem Asia/Kolkata Australia/Adelaide "
    "Australia/Sydney Pacific/Auckland"
)
_ZONES = _ZONE_NAMES.split() + [f"Etc/GMT{hours:+}" for hours in range(-14, 13) if hours]


def discover(evidence: Evidence) -> list[str]:
    rng, n_rows = np.random.default_rng(0), len(next(iter(evidence.x.values())))
    varied = [name for name, c in evidence.columns.items() if not c.is_empty][:MOST_COLUMNS]
    columns = {
        name: evidence.columns[name]
        for name in varied
        if abs(evidence.columns[name].origin * evidence.columns[name].step) < 2**50
        or evidence.columns[name].kind == "date"
    }
    if not columns:
        return []
    evidence = Evidence(columns, {name: evidence.x[name] for name in columns}, evidence.holders)
    evidence = evidence[rng.permutation(n_rows)[:MOST_ROWS]]
    search = _Search(evidence, rng)
    parts = list(search.date_parts())
    formulas = [
        rule
        for rule in find_formulas(evidence[np.arange(min(n_rows, _FORMULA_ROWS))], rng)
        if not search.explained(rule)
    ]
    for rule in formulas:
        search.link(*rule.names)
    mappings = [*search.lookups(), *search.bands(), *search.gaps(), *search.implications()]
    return [
        *search.orders(),
        *(rule.text for rule in formulas),
        *parts,
        *search.schedules(),
        *mappings,
    ]


class _Search:
    """`linked` holds the pairs of columns that some rule already ties together."""

    def __init__(self, evidence: Evidence, rng: np.random.Generator) -> None:
        self.evidence, self.columns, self.rng = evidence, evidence.columns, rng
        self.linked: set[frozenset] = set()
        self.part_of: dict[Any, set[Any]] = {}  # the dates that each column is a part of
        self.shown_parts: set[tuple[Any, str]] = set()  # of dates, in columns of their own
        self.copies: set[Any] = set()  # keys that only spell another key differently
        self.codes = {name: _codes(evidence.known(name)) for name in self.columns}
        self.keys = [name for name, column in self.columns.items() if len(column.levels) > 1]
        # So many rows have to keep a rule that shuffling would have made them break.
        self.enough = -np.log(_FALSE_FINDS / max(len(self.columns) ** 2, 10))

    def link(self, *names: Any) -> None:
        self.linked.update(map(frozenset, itertools.combinations(names, 2)))

    def is_linked(self, a: Any, b: Any) -> bool:
        return a == b or {a, b} in self.linked

    def explained(self, rule: Formula) -> bool:
        """As when a time is its hour plus its minute."""
        return any(
            all(n == date or date in self.part_of.get(n, ()) for n in rule.names)
            for date in rule.names
        )

    def holds(self, broken: float, by_chance: float, rows: float) -> bool:
        return by_chance >= self.enough and broken <= min(EXCEPTIONS * rows, _OF_CHANCE * by_chance)

    def pairs(self, key: np.ndarray, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where both codes are known, and once for each person."""
        rows = (key >= 0) & (value >= 0) & self.evidence.holders.once(key, value)
        return key[rows], value[rows]

    def determines(self, key: np.ndarray, value: np.ndarray) -> bool:
        if clearly_free(key, value):
            return False
        key, value = self.pairs(key, value)
        by_chance = misfits(key, self.rng.permutation(value))
        return self.holds(misfits(key, value), by_chance, len(key))

    def date_parts(self) -> Iterator[str]:
        for date, column in self.columns.items():
            if column.kind not in ("date", "time"):
                continue
            zone = self._local_zone(column)
            said = f"{quoted(date)} in {zone}" if zone != own_zone(column) else quoted(date)
            names = (
                PARTS[-2:]
                if column.kind == "time"
                else PARTS[: None if column.date_form == "time" else -2]
            )
            parts = {part: date_part(self.evidence.x[date], part, zone) for part in names}
            codes = {part: _codes(x) for part, x in parts.items()}
            for name in self.columns:
                if name != date and (text := self._part(name, parts, codes, column)):
                    self.part_of.setdefault(name, set()).add(date)
                    self.shown_parts.add((date, text.removeprefix("is the ")))
                    yield f"{quoted(name)} {text} of {said}"
            self.link(date, *(name for name, dates in self.part_of.items() if date in dates))

    def _part(self, name: Any, parts: dict, codes: dict, date: Column) -> str:
        column, x = self.columns[name], self.evidence.x[name]
        for part, values in () if column.is_label else parts.items():
            if part == "date" and (date.date_form != "time" or column.date_form == "time"):
                continue
            rows = ~np.isnan(x + values)
            by_chance = (x[rows] != self.rng.permutation(values[rows])).sum()
            if self.holds((x[rows] != values[rows]).sum(), by_chance, rows.sum()):
                return f"is the {part}"
        for part in ("year", "quarter", "month", "weekday", "hour") if column.levels else ():
            if part in codes and self.determines(codes[part], self.codes[name]):
                return f"follows the {part}"
        return ""

    def _local_zone(self, column: Column) -> str:
        """Times in UTC often stand beside local hours and days."""
        if own_zone(column) != "UTC":
            return own_zone(column)
        x = self.evidence.x[column.name][:1000]
        others = [
            v[:1000]
            for n, v in self.evidence.x.items()
            if n != column.name and not self.columns[n].is_label
        ]

        def agreement(zone: str) -> float:
            parts = (date_part(x, part, zone) for part in ("hour", "day", "date"))
            shares = (max((np.mean(part == v) for v in others), default=0) for part in parts)
            return sum(share for share in shares if share > 0.4)

        return max(["UTC", *_ZONES], key=agreement)

    def schedules(self) -> Iterator[str]:
        for name, column in self.columns.items():
            for part, counts in cycles(self.evidence, column).items():
                # Parts that are expected so often would have been seen.
                expected = counts[counts > 0].min() * (counts == 0).sum()
                if expected >= self.enough and (name, part) not in self.shown_parts:
                    allowed = ", ".join(map(str, np.flatnonzero(counts)))
                    yield f"the {part} of {quoted(name)} is {allowed}"

    def lookups(self) -> Iterator[str]:
        for key in sorted(self.keys, key=lambda name: not self.columns[name].is_label):
            found = [
                name
                for name in (() if key in self.copies else self.columns)
                if not self.is_linked(key, name)
                and self.determines(self.codes[key], self.codes[name])
            ]
            for name in found:
                self.link(key, name)
                if name in self.keys and self.determines(self.codes[name], self.codes[key]):
                    self.copies.add(name)
                yield f"{quoted(key)} determines {quoted(name)}"

    def bands(self) -> Iterator[str]:
        measures = [
            name for name, column in self.columns.items() if not (column.is_label or column.levels)
        ]
        for name in measures:
            x = self.evidence.x[name]
            order = np.argsort(x, kind="stable")[: (~np.isnan(x)).sum()]
            for band in self.keys:
                if (
                    self.is_linked(name, band)
                    or band in self.copies
                    or len(self.columns[band].levels) > _MOST_BANDS
                ):
                    continue
                rows = order[self.codes[band][order] >= 0]
                codes = self.codes[band][rows]
                changes = np.flatnonzero(np.diff(codes))
                if (
                    len(changes) != len(self.columns[band].levels) - 1
                    or (np.diff(x[rows])[changes] == 0).any()
                ):
                    continue
                distinct = codes[np.unique(x[rows], return_index=True)[1]]
                telling = len(distinct) - np.bincount(distinct).max(initial=0) >= self.enough / 2
                if telling and len(distinct) > 2 * len(changes):
                    self.link(name, band)
                    yield f"{quoted(band)} is a band of {quoted(name)}"

    def _implied(
        self,
        key: Any,
        event: np.ndarray,
        rows: np.ndarray,
        limit: float,
        boldness: float,
        eligible: Any = True,
    ) -> np.ndarray:
        """The levels of `key` that nearly always come with `event`, among `rows`."""
        codes, happens = self.pairs(np.where(rows, self.codes[key], -1), event * 1)
        sizes, chance = np.bincount(codes), 1 - happens.sum() / max(len(happens), 1)
        misses = sizes - np.bincount(codes, happens)
        levels = np.flatnonzero(
            (misses <= np.minimum(sizes * min(EXCEPTIONS, _OF_CHANCE * chance), limit))
            & (sizes >= self.evidence.holders.min_count)
        )
        if len(levels):
            levels = np.intersect1d(levels, self.codes[key][rows & eligible])
        return levels[
            stats.binom.logcdf(misses[levels], sizes[levels], chance) < -boldness * self.enough
        ]

    def _where(self, key: Any, levels: np.ndarray) -> str:
        values = np.unique(self.evidence.known(key))[levels]
        return f"where {quoted(key)} is {literals(self.columns[key], values)}"

    def _covering(
        self, options: list[tuple[Any, np.ndarray, Any]]
    ) -> Iterator[tuple[Any, np.ndarray, Any]]:
        """Of `(key, levels, ...)`, those that cover rows which wider ones do not."""
        masks = [np.isin(self.codes[key], levels) for key, levels, _ in options]
        covered = np.zeros(len(masks[0]) if masks else 0, bool)
        for place in np.argsort([-mask.sum() for mask in masks], kind="stable"):
            if (masks[place] & ~covered).sum() >= max(
                self.evidence.holders.min_count, 0.2 * masks[place].sum()
            ):
                covered |= masks[place]
                yield options[place]

    def gaps(self) -> Iterator[str]:
        for name in (name for name, column in self.columns.items() if column.has_gaps):
            gaps = np.isnan(self.evidence.x[name])
            every = np.ones_like(gaps)
            keys = [k for k in self.keys if k != name and k not in self.copies]
            options = [(key, self._implied(key, gaps, every, np.inf, 1), None) for key in keys]
            for key, levels, _ in self._covering(options):
                yield f"{quoted(name)} is missing {self._where(key, levels)}"
                if len(others := self._implied(key, ~gaps, every, 0, 0.5)):
                    yield f"{quoted(name)} is present {self._where(key, others)}"

    def implications(self) -> Iterator[str]:
        """A value that some levels always come with. A few exceptions may be what matters most."""
        limit, frequent, wide = MIN_COUNT - 1, {}, {}
        for name, column in self.columns.items():
            if name not in self.copies and (len(column.levels) > 1 or column.spikes):
                codes, values = self.codes[name], np.unique(self.evidence.known(name))
                spikes = np.isclose(
                    column.from_quantities(values)[:, None], column.spikes, 1e-12, 0
                )
                frequent[name] = spikes.any(axis=1) | bool(column.levels)
                sizes = np.bincount(codes + 1)[codes + 1]
                is_key = (self.evidence.x[name] == 0) | bool(column.levels)  # no calls, no minutes
                wide[name] = is_key & (sizes >= _LEAST_SUPPORT * len(codes))
        for name in frequent:
            column, codes, options = self.columns[name], self.codes[name], []
            values = np.unique(self.evidence.known(name))
            for key in (key for key in frequent if not self.is_linked(key, name)):
                steady = _steady_values(self.codes[key], codes, limit, self.enough)
                steady = steady[frequent[name][steady]]
                if len(steady) and self._comparable(name, key) and self._order(name, key):
                    continue  # "hits <= tries" says that there are none without a try
                for code in steady:
                    levels = self._implied(key, codes == code, codes >= 0, limit, 3, wide[key])
                    options.append((key, levels, code))
            for key, levels, code in self._covering(options):
                value = literals(column, [values[code]])
                yield f"{quoted(name)} is {value} {self._where(key, levels)}"

    def _comparable(self, *names: Any) -> bool:
        columns = [self.columns[name] for name in names]
        kinds = {column.kind for column in columns}
        measures = all(not c.is_label and len(c.levels) not in (1, 2) for c in columns)
        return measures and (len(kinds) == 1 or kinds == {"number", "integer"})

    def orders(self) -> Iterator[str]:
        names = list(self.columns)
        pairs = (pair for pair in itertools.permutations(names, 2) if self._comparable(*pair))
        found = {pair: sign for pair in pairs if (sign := self._order(*pair))}
        for (low, high), sign in found.items():
            chained = any(
                (low, n) in found
                and (n, high) in found
                and (n, low) not in found
                and (high, n) not in found
                for n in names
            )
            if not (chained or (high, low) in found or self.is_linked(low, high)):
                yield f"{quoted(low)} {sign} {quoted(high)}"

    def _order(self, low: Any, high: Any) -> str:
        a, b = self.evidence.x[low], self.evidence.x[high]
        if (a[:200] > b[:200]).sum() > 12:
            return ""
        rows = ~np.isnan(a + b) & self.evidence.holders.once(a, b)
        a, b = a[rows], b[rows]
        gaps = b - a
        by_chance = (len(a) - np.searchsorted(np.sort(a), b, "right")).sum() / max(len(a), 1)
        misses = -gaps[gaps < 0]
        if by_chance < 0.05 * len(a) or not self.holds(len(misses), by_chance, len(a)):
            return ""
        # A rule's exceptions are strays beyond a sharp edge; a mere tendency has a tail.
        inside = (gaps >= 0) & (b != 0)
        if len(misses) and (inside & (gaps <= np.median(misses))).sum() < _SHARP_EDGE * len(misses):
            return ""
        # An age is below a weight by accident: it has another unit, and never comes up against it.
        one, other = self.columns[low], self.columns[high]
        alike = one.kind in ("date", "time") or one.decimals == other.decimals
        if not alike and (inside & (gaps <= 0.05 * np.abs(b))).mean() < _LEAST_SUPPORT:
            return ""
        step = max(one.step, other.step)
        strict = not (gaps == 0).any() and (np.abs(gaps - step) < step / 2).sum() >= self.enough
        return "<" if strict else "<="


def cycles(evidence: Evidence, column: Column) -> dict[str, np.ndarray]:
    """The rows on each weekday and hour of a date, where those are far from even."""
    if column.kind != "date" or column.levels or column.date_form not in ("day", "time"):
        return {}
    x, found = evidence.x[column.name], {}
    x = x[~np.isnan(x) & evidence.holders.once(x)]
    for part, period, unit in (("weekday", 7, 1), ("hour", 24, 1 / 24)):
        on_grid = column.step >= unit * period or (part == "hour" and column.date_form == "day")
        if np.ptp(column.ends) >= 4 * period * unit and not on_grid:
            counts = np.bincount(date_part(x, part, own_zone(column)).astype(int), minlength=period)
            uneven = np.abs(counts / len(x) - 1 / period).sum() / 2
            if uneven > 0.05 and stats.chisquare(counts).pvalue < 1e-6:
                found[part] = counts
    return found


def _codes(x: np.ndarray) -> np.ndarray:
    """The rank of each value among the distinct ones, and -1 in gaps."""
    return np.where(np.isnan(x), -1, np.unique(x, return_inverse=True)[1])


def _steady_values(key: np.ndarray, value: np.ndarray, limit: int, least: float) -> np.ndarray:
    sizes, values, agreeing = modes(key, value)
    steady = sizes - agreeing <= np.minimum(limit, EXCEPTIONS * sizes)
    return np.unique(values[steady & (sizes >= least / 2)])
