"""Rows of numbers that meet their conditions and keep the rules."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from keras_gen.tables.cells import FAR, Cells
from keras_gen.tables.columns import Column
from keras_gen.tables.conditions import Conditions
from keras_gen.tables.encoding import NO_GAP, Arrays, Encoding
from keras_gen.tables.keeping import keep
from keras_gen.tables.rulebook import Rulebook

_ROUNDS = 10  # that mend under a tenth of the rows whose draws the rules could not reconcile
_LEAST_TRIES = 500  # in a later round, which few rows share
_TRIAL_ROWS, _LEAST_TRIALS = 65_536, 32  # drawn to see which values meet a range or a list
_FEW_HITS, _ENOUGH_HITS = 10, 1000
_PART_VALUES = 2**21


@dataclass(frozen=True)
class Drawer:
    """`complete` takes codes, and gives points with a draw in place of each NaN.

    With `beyond`, numbers may pass the ends of their column, as the values in real gaps do.
    """

    encoding: Encoding
    rulebook: Rulebook
    complete: Callable[[np.ndarray], np.ndarray]
    rng: np.random.Generator
    beyond: bool = False

    @property
    def part_size(self) -> int:
        return min(max(_PART_VALUES // self.encoding.size // 1024, 1), 128) * 1024

    def draw(self, conditions: Conditions) -> tuple[Arrays, np.ndarray]:
        """The visible columns' numbers, and the rows whose conditions break a rule."""
        numbers = {column.name: np.full(conditions.n, np.nan) for column in self.encoding.visible}
        broken, pending = np.zeros(conditions.n, bool), np.ones(conditions.n, bool)
        conditions, tries, stalled = self._chosen(conditions), np.arange(conditions.n), 0
        while (n_pending := pending.sum()) and stalled < _ROUNDS:
            # What is given may be explained only by values beyond the ends, or by a tie.
            wider = stalled >= _ROUNDS // 2 and bool(conditions.fixed)
            drawer = replace(self, beyond=True) if wider else self
            for part in np.array_split(tries, range(self.part_size, len(tries), self.part_size)):
                own = conditions[part]
                drawn = drawer.settle(*self.propose(own), own)
                breaks, mendable = self.broken(drawn, own)
                order = np.argsort(~mendable, kind="stable")  # a row's last try is the one kept
                broken[part[order]], pending[part[order]] = breaks[order], mendable[order]
                for name, x in drawn.items():
                    numbers[name][part[order]] = x[order]
            rows = np.flatnonzero(pending)
            tries = np.tile(rows, _LEAST_TRIES // (len(rows) + 1) + 1)
            stalled += len(rows) > 0.9 * n_pending
        return numbers, broken

    def broken(self, numbers: Arrays, conditions: Conditions) -> tuple[np.ndarray, np.ndarray]:
        """The rows that break a rule, and those of them that another draw could mend."""
        broken, mendable = np.zeros((2, conditions.n), bool)
        for rule, _, rows in self.rulebook.breaches(self.encoding, numbers):
            fixed = [conditions.fixed.get(name, np.zeros_like(rows)) for name in rule.names]
            broken |= rows
            mendable |= rows & ~np.all(fixed, axis=0)
        return broken, mendable

    def codes(self, conditions: Conditions) -> np.ndarray:
        encoding = self.encoding
        codes = encoding.codes(self.rulebook.completed(encoding, conditions.numbers), conditions.n)
        for place, slot in enumerate(encoding.flagged, start=len(encoding.valued)):
            if (name := encoding.valued[slot].name) in conditions.fixed:
                codes[~conditions.fixed[name], :, place] = np.nan
            if name in conditions.present and encoding.valued[slot].has_gaps:
                # Among ordinary values and spikes, the flag is still to be drawn.
                codes[conditions.present[name], :, place] = (
                    NO_GAP if encoding.valued[slot].spikes else 0
                )
        return codes

    def propose(self, conditions: Conditions) -> tuple[Arrays, Arrays]:
        """The networks' numbers and gaps."""
        return self.encoding.decode(self.complete(self.codes(conditions)), self.rng, self.beyond)

    def settle(self, values: Arrays, gaps: Arrays, conditions: Conditions) -> Arrays:
        """The visible columns' numbers: rounded, with the conditions met and the rules kept."""
        columns, nowhere = self.encoding.by_name, np.zeros(conditions.n, bool)
        values = {
            name: columns[name].rounded(x).clip(*self._limits(columns[name]))
            for name, x in values.items()
        }
        given, gaps = dict.fromkeys(values, nowhere), dict(gaps)
        for name in values.keys() & conditions.fixed.keys():
            x, rows = conditions.numbers[name], conditions.fixed[name]
            given[name] = rows & ~np.isnan(x)
            values[name], gaps[name] = (
                np.where(given[name], x, values[name]),
                np.where(rows, np.isnan(x), gaps[name]),
            )
        for name, rows in conditions.present.items():
            gaps[name] = gaps[name] & ~rows
        if rules := self.rulebook.all:
            names = list(dict.fromkeys(name for rule in rules for name in rule.names))
            fixed = {name: conditions.fixed.get(name, nowhere) for name in names}
            ends = {n: columns[n].quantities(self._limits(columns[n])) for n in names}
            drawn = {name: columns[name].quantities(values[name]) for name in names}
            cells = Cells(columns, drawn, gaps, given, fixed, ends, ties=self.beyond)
            keep(rules, cells, self.rng)
            for name in names:
                settled = columns[name].rounded(columns[name].from_quantities(cells.values[name]))
                values[name] = np.where(given[name], values[name], settled)
        nothing = np.full(conditions.n, np.nan)
        return {
            c.name: np.where(gaps[c.name], np.nan, values[c.name]) if c.name in values else nothing
            for c in self.encoding.visible
        }

    def _limits(self, column: Column) -> np.ndarray:
        ends = column.from_quantities(column.ends)
        if column.spikes:
            ends = np.array([min(ends[0], *column.spikes), max(ends[1], *column.spikes)])
        if not self.beyond or column.is_label or column.hidden or column.kind == "time":
            return ends
        # A spike at an end is a bound, and so are 0, 1 and 100 where the values keep to them.
        low, high = ends + column.origin
        lowest = 0 if low >= 0 else -FAR
        highest = next((top for top in (0, 1, 100) if 0.8 * top <= high <= top), FAR)
        wide = np.clip([lowest, highest], low - 2 * (high - low), high + 2 * (high - low))
        return np.where(np.isin(ends, column.spikes), ends, column.rounded(wide - column.origin))

    def _chosen(self, conditions: Conditions) -> Conditions:
        """With one value in place of each range and list, as likely as the model finds it."""
        if conditions.case is None:
            return conditions
        # Rows with the same conditions share their trials.
        facts = [conditions.case, *conditions.numbers.values(), *conditions.fixed.values()]
        table = np.nan_to_num(np.stack(facts, axis=1), nan=FAR)
        _, firsts, kind = np.unique(table, return_index=True, return_inverse=True, axis=0)
        kind = kind.ravel()
        cases, sizes = [conditions.cases[c] for c in conditions.case[firsts]], np.bincount(kind)
        wanted = np.minimum(sizes, _ENOUGH_HITS) * np.array([bool(case) for case in cases])
        hits: list[list[np.ndarray]] = [[] for _ in cases]
        found, tried = np.zeros(len(cases), int), 0
        budget = max(_TRIAL_ROWS, 8 * _LEAST_TRIALS * len(cases))
        while tried < budget and len(lacking := np.flatnonzero(found < wanted)):
            each = max(max(4096, tried) // len(lacking), _LEAST_TRIALS)
            exact = conditions[firsts[lacking].repeat(each)]
            exact.case, tried = None, tried + exact.n
            trial, broken = self.draw(exact)
            for start, k in zip(range(0, exact.n, each), lacking.tolist()):
                own = np.stack([trial[choice.name][start : start + each] for choice in cases[k]])
                met = np.all([choice.admits(x) for choice, x in zip(cases[k], own)], axis=0)
                hits[k].append(own[:, met & ~broken[start : start + each]])
                found[k] += hits[k][-1].shape[1]
        chosen = conditions[np.arange(conditions.n)]
        for k, rows in enumerate(np.split(np.argsort(kind, kind="stable"), sizes.cumsum()[:-1])):
            picks = self.rng.permutation(np.arange(len(rows)) % max(found[k], 1))
            for place, choice in enumerate(cases[k]):
                if found[k] >= min(wanted[k], _FEW_HITS):
                    x = np.concatenate([hit[place] for hit in hits[k]])[picks]
                else:
                    x = choice.draw(self.encoding.by_name[choice.name], len(rows), self.rng)
                chosen.fix(choice.name, rows, x)
        return chosen
