"""Fill gaps so that estimates pooled over the draws are unbiased, with honest intervals.

A network's draws are shrunk toward independence and know nothing of its own error. So each copy
is corrected by regressions on a Bayesian bootstrap (Rubin 1981) of the table's observed cells:

- Where the network predicts a column clearly better than a linear model, its draws stay, and move
  by the regression of its errors.
- Elsewhere the column is drawn from the linear model, by chained equations (van Buuren 2007).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax

from keras_gen.tables.columns import Column
from keras_gen.tables.conditions import Conditions
from keras_gen.tables.drawing import Drawer
from keras_gen.tables.encoding import Arrays
from keras_gen.tables.rules import MISSING, Mapping
from keras_gen.tables.schema import Schema

_LEAST_OBSERVED, _ROWS_PER_FEATURE = 30, 4  # with fewer, a regression is worse than none
_TEST_ROWS, _TEST_DRAWS = 1000, 8  # on which the network and the linear model are compared
_MARGIN = 0.05  # of the score: the network may have been trained on these very rows
_SWEEPS = 8
_MOST_DUMMIES, _MOST_ROWS = 20, 20_000


def impute(drawer: Drawer, numbers: Arrays, n_draws: int, correct: bool = True) -> list[Arrays]:
    """Copies of `numbers` with draws in their gaps, apart from the gaps that rules imply."""
    filler = _Filler(drawer, numbers)
    if not len(rows := filler.rows):
        return [numbers] * n_draws
    copies, drawn = [], filler.draw(filler.observed[np.tile(rows, n_draws)])
    for draw in range(n_draws):
        copies.append({name: x.copy() for name, x in numbers.items()})
        for name, x in drawn.items():
            copies[-1][name][rows] = x[draw * len(rows) : (draw + 1) * len(rows)]
    models = [m for column in filler.columns if correct and (m := filler.model(column, copies[0]))]
    return [filler.corrected(copy, models) for copy in copies] if models else copies


def from_other_rows(numbers: Arrays, schema: Schema, table: pd.DataFrame) -> Arrays:
    """What a person never changes, or a rare key determines, is known from its other rows."""
    keys = [(table[r.source].to_numpy(), r.target) for r in schema.rulebook.lookups]
    if (people := schema.people(table)) is not None:
        keys += [(people, name) for name in schema.identities[0].shared or []]
    numbers = dict(numbers)
    for key, name in keys:
        known = pd.Series(numbers[name]).groupby(key, sort=False).transform("first")
        numbers[name] = np.where(np.isnan(numbers[name]), known, numbers[name])
    return numbers


def rare_labels(
    column: Column, values: pd.Series, numbers: Arrays, schema: Schema, rng: np.random.Generator
) -> pd.Series:
    """For gaps that drew a rare label: one of the table's own that fits, by row position."""
    rows = np.flatnonzero(numbers[column.name] == len(column.levels))
    targets = [rule.target for rule in schema.rulebook.lookups if rule.source == column.name]
    rows = rng.permutation(rows)
    alike = values.reset_index(drop=True)[rows].astype(object)
    facts = [np.zeros(len(rows)), *(numbers[name][rows] for name in targets)]
    return alike.groupby(facts).ffill().groupby(facts).bfill()


def typical(drawer: Drawer, numbers: Arrays, n_draws: int) -> Arrays:
    """`numbers` with the median, or for labels the mode, of many draws in each gap."""
    copies, centre = impute(drawer, numbers, n_draws, correct=False), {}
    for name in numbers:
        draws = np.array([copy[name] for copy in copies])
        if drawer.encoding.by_name[name].is_label:
            centre[name] = np.where(
                (mode := stats.mode(np.nan_to_num(draws, nan=-1)).mode) < 0, np.nan, mode
            )
        else:
            centre[name] = np.sort(draws, axis=0)[n_draws // 2]
    filler = _Filler(drawer, numbers)
    return filler.settled(centre) if len(filler.rows) else centre


@dataclass(frozen=True)
class _Model:
    """Of a column with gaps. `errors` are the network's at the `tested` rows, if it is used."""

    column: Column
    tested: np.ndarray
    errors: np.ndarray | None


class _Filler:
    def __init__(self, drawer: Drawer, numbers: Arrays) -> None:
        known = {name: ~np.isnan(x) for name, x in numbers.items()}
        self.drawer, self.rng = drawer, drawer.rng
        self.observed = Conditions(len(next(iter(known.values()))), numbers, known)
        self.columns = [column for column in drawer.encoding.visible if not column.is_empty]
        self.rows = np.flatnonzero(~np.all([known[c.name] for c in self.columns], axis=0))

    def draw(self, conditions: Conditions) -> Arrays:
        """As if no gap were there, unless a rule says that the value does not apply."""
        encoding, conditions = self.drawer.encoding, conditions[np.arange(conditions.n)]
        filled = {c.name: ~conditions.fixed[c.name] for c in self.columns}
        for rule in self.drawer.rulebook.rules:
            if isinstance(rule, Mapping) and rule.results is not None and MISSING in rule.results:
                key = conditions.numbers[rule.source]
                implied = rule.implied(encoding.by_name[rule.source].quantities(key)) == MISSING
                conditions.fixed[rule.target] |= implied
                filled[rule.target] &= ~implied & ~np.isnan(key)
        conditions.present = filled
        return self.drawer.draw(conditions)[0]

    def features(self, numbers: Arrays, without: Column) -> np.ndarray:
        """Standardised numbers and dummies, which are 0 in gaps, after a constant."""
        parts = []
        for column in self.columns:
            x = numbers[column.name]
            if column is without:
                continue
            if column.is_label and column.counts is not None:
                levels = np.argsort(-column.counts, kind="stable")[1 : _MOST_DUMMIES + 1]
                parts += [np.where(np.isnan(x), np.nan, x == level) for level in levels]
            else:
                parts.append(x)
        x = np.ma.masked_invalid(np.array(parts).reshape(-1, self.observed.n).T)
        return np.column_stack([np.ones(len(x)), ((x - x.mean(axis=0)) / x.std(axis=0)).filled(0)])

    def model(self, column: Column, completed: Arrays) -> _Model | None:
        y, known = self.observed.numbers[column.name], self.observed.fixed[column.name]
        few_levels = 1 < column.n_levels <= _MOST_DUMMIES
        spiked = column.marginal and column.marginal.spiked  # a regression would smear the spike
        suits = few_levels if column.n_levels else not spiked
        if not suits or np.isnan(completed[column.name][~known]).all():
            return None
        x, rows = self.features(completed, column), np.flatnonzero(known)
        if len(rows) < max(_LEAST_OBSERVED, _ROWS_PER_FEATURE * x.shape[1]):
            return None
        tested = self.rng.permutation(rows)[:_TEST_ROWS]

        def network_draws(numbers: Arrays) -> np.ndarray:
            fixed = {name: ~np.isnan(v) & (name != column.name) for name, v in numbers.items()}
            hidden = numbers | {column.name: np.full(len(y), np.nan)}
            draws = self.draw(Conditions(len(y), hidden, fixed)[np.tile(tested, _TEST_DRAWS)])
            return draws[column.name].reshape(_TEST_DRAWS, -1)

        linear = np.array([self.linear_draws(column, x, tested) for _ in range(_TEST_DRAWS)])
        theirs, ours = (_scores(column, d, y[tested]) for d in (linear, network_draws(completed)))
        gains = theirs - ours
        if np.nanmean(gains) <= _MARGIN * theirs.mean() + 2 * np.nanstd(gains) / np.sqrt(
            len(gains)
        ):
            return _Model(column, tested, None)
        if column.n_levels:
            return None
        errors = np.nan_to_num(y[tested] - network_draws(self.observed.numbers).mean(axis=0))
        return _Model(column, tested, errors)

    def linear_draws(self, column: Column, x: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """From a regression, or for levels a discriminant analysis, on a bootstrap of the rows."""
        rows = self.rng.permutation(np.flatnonzero(self.observed.fixed[column.name]))[:_MOST_ROWS]
        y, weights = self.observed.numbers[column.name][rows], self.rng.exponential(size=len(rows))
        if column.n_levels:
            levels, codes = np.unique(y, return_inverse=True)
            members = np.eye(len(levels))[codes]
            means = _regress(members, x[rows], weights)
            within = (x[rows] - means[codes]) * np.sqrt(weights / weights.sum())[:, None]
            slopes = np.linalg.solve(within.T @ within + np.eye(x.shape[1]) / len(rows), means.T)
            logits = (
                x[wanted] @ slopes - (means * slopes.T).sum(axis=1) / 2 + np.log(weights @ members)
            )
            logits[:, (levels >= column.n_levels) & column.is_label] = -np.inf
            return levels[
                (
                    softmax(logits, axis=1).cumsum(axis=1)[:, :-1]
                    < self.rng.random((len(wanted), 1))
                ).sum(axis=1)
            ]
        slopes = _regress(x[rows], y, weights)
        residuals = (y - x[rows] @ slopes) * np.sqrt(len(rows) / (len(rows) - x.shape[1]))
        return x[wanted] @ slopes + self.rng.choice(
            residuals, len(wanted), p=weights / weights.sum()
        )

    def corrected(self, copy: Arrays, models: list[_Model]) -> Arrays:
        gaps = {
            m.column.name: np.flatnonzero(
                ~self.observed.fixed[m.column.name] & ~np.isnan(copy[m.column.name])
            )
            for m in models
        }
        for model in models:
            if model.errors is not None:
                x, own = self.features(self.observed.numbers, model.column), gaps[model.column.name]
                weights = self.rng.exponential(size=len(model.tested))
                copy[model.column.name][own] += x[own] @ _regress(
                    x[model.tested], model.errors, weights
                )
        linear = [model.column for model in models if model.errors is None]
        for column in linear * (_SWEEPS if len(linear) > 1 else 1):
            own = gaps[column.name]
            copy[column.name][own] = self.linear_draws(column, self.features(copy, column), own)
        return self.settled(copy)

    def settled(self, copy: Arrays) -> Arrays:
        """With the rules kept once more. A row that they cannot mend goes back to the network."""
        drawer, rows, observed = self.drawer, self.rows, self.observed[self.rows]
        numbers = drawer.rulebook.completed(drawer.encoding, {n: x[rows] for n, x in copy.items()})
        numbers = {
            c.name: numbers.get(c.name, np.full(len(rows), np.nan)) for c in drawer.encoding.valued
        }
        gaps = {name: np.isnan(x) for name, x in numbers.items()}
        settled = drawer.settle(
            {name: np.nan_to_num(x) for name, x in numbers.items()}, gaps, observed
        )
        again = np.flatnonzero(drawer.broken(settled, observed)[1])
        redrawn: dict[Any, Any] = self.draw(observed[again]) if len(again) else {}
        for name, x in settled.items():
            x[again] = redrawn.get(name, [])
            copy[name][rows] = x
        return copy


def _regress(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = x.T * weights
    return np.linalg.solve(weighted @ x + 1e-6 * np.eye(x.shape[1]), weighted @ y)


def _scores(column: Column, draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The CRPS of each row, or for labels the Brier score. Lower is better."""

    def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a != b) * 1.0 if column.is_label else np.abs(a - b)

    among = distance(draws[:, None], draws).sum(axis=(0, 1)) / (len(draws) * (len(draws) - 1))
    return distance(draws, truth).mean(axis=0) - among / 2
