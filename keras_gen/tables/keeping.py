"""Make drawn rows keep the rules, by constraint propagation.

The columns are settled one by one. Each keeps its draw if the rules allow that, given the columns
before it, and else takes a near value that they do allow. A formula's last column has just one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_gen.tables.cells import Cells
from keras_gen.tables.columns import Column
from keras_gen.tables.rules import MISSING, PRESENT, Formula, Mapping, Order, Rule, Schedule

_SWEEPS = 4  # after each column: bounds that are still moving by then only creep
_MOST_CANDIDATES = 300_000  # thirty years of hours


def keep(rules: Sequence[Rule], cells: Cells, rng: np.random.Generator) -> None:
    """Settles every cell. Where rules contradict each other, the later one wins."""
    cells.changed = set(cells.values)
    for name in settling_order(rules):
        for _ in range(_SWEEPS):
            changed, cells.changed = cells.changed, set()
            for rule in rules:
                if not changed.isdisjoint(rule.names):
                    rule.narrow(cells)
        for rule in (r for r in rules if isinstance(r, Formula) and r.guided == name):
            solved = cells.rounded(name, rule.solved(name, cells.values))
            rows = cells.present(rule.names) & ~cells.settled[name] & ~np.isnan(solved)
            cells.values[name] = np.where(rows, solved, cells.values[name])
        x = _within_bounds(cells, name, rng)
        mappings = [r for r in rules if isinstance(r, Mapping) and r.source == name]
        schedules = [r for r in rules if isinstance(r, Schedule) and r.source == name]
        cells.settle(name, _suiting(mappings, schedules, cells, name, x, rng) if mappings else x)
    for rule in rules:  # for the gaps that the last column implies
        if isinstance(rule, Mapping) and rule.source in cells.changed:
            rule.narrow(cells)


def settling_order(rules: Sequence[Rule]) -> list[Any]:
    """Keys, then factors, then the rest; but each after what has to precede it."""

    def rank(rule: Rule) -> int:
        if isinstance(rule, Formula):
            return 1 if any(len(term.factors) > 1 for term in rule.terms) else 2
        return 3 if isinstance(rule, Order) else 0

    ranked, order, seen = sorted(rules, key=rank), [], set()
    edges = [edge for rule in ranked for edge in rule.precedence]

    def visit(name: Any) -> None:
        if name not in seen:
            seen.add(name)
            for first in (first for first, then in edges if then == name):
                visit(first)
            order.append(name)

    for name in [first for first, _ in edges] + [name for rule in ranked for name in rule.names]:
        visit(name)
    return order


def _within_bounds(cells: Cells, name: Any, rng: np.random.Generator) -> np.ndarray:
    """A draw outside its bounds lands up to as far inside, so that none pile up at the edge."""
    x, column = cells.values[name], cells.columns[name]
    low, high = cells.low[name], cells.high[name]
    edge = np.clip(x, low, high)
    if not (moved := (edge != x) & (low < high)).any():
        return edge
    inward = np.sign(edge - x) * np.minimum(np.abs(edge - x), high - low) * rng.random(len(x))
    inside = cells.rounded(name, edge + inward)
    if column.levels:
        level = _nearest(_candidates(column), inside, low, high)
        inside = np.where(np.isnan(level), inside, level)
    return np.where(moved, inside.clip(low, high), edge)


def _suiting(
    mappings: list[Mapping],
    schedules: list[Schedule],
    cells: Cells,
    name: Any,
    x: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """`x`, with another value where it implies what its targets can no longer be."""
    column, every = cells.columns[name], slice(None)
    fits = np.all([_fits(m.implied(x), cells, m.target, every) for m in mappings], axis=0)
    for schedule in schedules:
        fits &= ~schedule.check({name: x}, cells.columns)[1]
    rows = np.flatnonzero(~fits & ~cells.decided(name) & ~cells.gaps[name])
    if not len(rows):
        return x
    candidates, x = _candidates(column), x.copy()
    for schedule in schedules:
        candidates = candidates[~schedule.check({name: candidates}, cells.columns)[1]]
    implied = [mapping.implied(candidates) for mapping in mappings]
    facts = (cells.low, cells.high, cells.gaps, cells.fixed_gaps)
    cases = np.stack([fact[m.target][rows] for m in mappings for fact in facts], axis=1)
    case = np.unique(cases, axis=0, return_inverse=True)[1].ravel()
    for alike in np.split(rows[np.argsort(case)], np.cumsum(np.bincount(case))[:-1]):
        allowed = np.all(
            [_fits(i, cells, m.target, alike[0]) for i, m in zip(implied, mappings)], 0
        )
        if not allowed.any():
            continue
        if column.is_label and column.counts is not None:
            weights = column.counts * allowed
            if weights[: len(column.levels)].any():  # rare labels fit only by being unknown
                weights[len(column.levels) :] = 0
            x[alike] = rng.choice(candidates, len(alike), p=weights / weights.sum())
            continue
        low, high, old = cells.low[name][alike], cells.high[name][alike], x[alike]
        # A time stays as far past the hour as it was.
        past = (old + 1e-9) % (1 / 24) - 1e-9 if _is_moment(column) else 0.0
        near = _nearest(candidates[allowed], old - past, low - past, high - past)
        goal = near + (near + past - old) * rng.random(len(alike))
        near = _nearest(candidates[allowed], goal, low - past, high - past)
        x[alike] = np.where(np.isnan(near), old, cells.rounded(name, near + past))
    return x


def _fits(implied: np.ndarray, cells: Cells, target: Any, rows: Any) -> np.ndarray:
    low, high, gap, fixed = (
        f[target][rows] for f in (cells.low, cells.high, cells.gaps, cells.fixed_gaps)
    )
    noise = 1e-12 * np.maximum(np.abs(low), np.abs(high))
    outside = np.isfinite(implied) & ~gap & ((implied < low - noise) | (implied > high + noise))
    return ~(outside | (fixed & (implied == np.where(gap, PRESENT, MISSING))))


def _is_moment(column: Column) -> bool:
    return column.date_form == "time" and column.step < 1 / 24 and not column.levels


def _candidates(column: Column) -> np.ndarray:
    """Sorted quantities that the column can have. Of a moment in time, each hour."""
    if column.is_label:
        return np.arange(column.n_levels, dtype=float)
    if column.levels:
        return column.quantities(np.array(column.levels))
    assert column.marginal
    (low, high), step = column.ends, column.step
    if _is_moment(column):
        return np.arange(np.floor(24 * low), 24 * high + 1e-6)[:_MOST_CANDIDATES] / 24
    n = min(round((high - low) / step) + 1 if step else np.inf, _MOST_CANDIDATES)
    return column.quantities(column.rounded(np.linspace(*column.marginal.ends, int(n))))


def _nearest(values: np.ndarray, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Among the sorted `values` within the bounds; NaN if there is none."""
    first, last = np.searchsorted(values, low - 1e-9), np.searchsorted(values, high + 1e-9) - 1
    places = np.searchsorted((values[1:] + values[:-1]) / 2, x).clip(first, last)
    return np.where(first <= last, values[places.clip(0, len(values) - 1)], np.nan)
