"""From drawn numbers to the user's table: people who recur, made-up identifiers, and dtypes."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.tables.columns import OTHER, Column
from keras_gen.tables.conditions import Conditions
from keras_gen.tables.drawing import Drawer
from keras_gen.tables.encoding import Arrays
from keras_gen.tables.identities import Identity
from keras_gen.tables.made_up import Codes, People
from keras_gen.tables.schema import Schema, sex_column

_EXCEPTIONS = 0.05  # of a given frame: real rows have a few, and must be of use as conditions


class Sampler:
    """Draws the parts of one sample. No made-up key appears in two of them."""

    def __init__(self, drawer: Drawer, schema: Schema) -> None:
        self.drawer, self.schema = drawer, schema
        self.encoding, self.rng = drawer.encoding, drawer.rng
        self.makers = [People(identity.identifiers, self.rng) for identity in schema.identities]
        self.stand_ins = {
            c.name: Codes(c.stand_in, self.rng) for c in self.encoding.visible if c.stand_in
        }

    def parts(self, n: int, conditions: Conditions) -> Iterator[pd.DataFrame]:
        """The conditions repeat in turn until there are `n` rows."""
        size = self.drawer.part_size
        for start in range(0, n, size):
            part = conditions[np.arange(start, min(start + size, n)) % conditions.n]
            # Rows with conditions of their own cannot be relied on to be one person's.
            holders = [
                self._holders(identity, part.n, n) if conditions.n == 1 else np.arange(part.n)
                for identity in self.schema.identities
            ]
            numbers = self._numbers(part, holders[0] if holders else None)
            table = self.table(numbers, part) | self._identifiers(numbers, holders)
            for name, cells in part.copied.items():
                table[name] = cells.astype(object).where(cells.notna(), table[name]).infer_objects()
            yield pd.DataFrame({name: table[name] for name in self.schema.names or table})

    def _holders(self, identity: Identity, n_rows: int, n_sample: int) -> np.ndarray:
        """Who has each row. In a sample smaller than the table, each has fewer."""
        if not identity.sizes:
            return np.arange(n_rows)
        shares = np.array(identity.sizes) / sum(identity.sizes)
        seen, sizes = min(n_sample / self.schema.n_rows, 1), np.zeros(0, int)
        while sizes.sum() < n_rows:
            more = self.rng.binomial(
                1 + self.rng.choice(len(shares), sum(identity.sizes), p=shares), seen
            )
            sizes = np.append(sizes, more[more > 0])
        return self.rng.permutation(np.arange(len(sizes)).repeat(sizes)[:n_rows])

    def _numbers(self, conditions: Conditions, people: np.ndarray | None) -> Arrays:
        """A person's later rows are drawn given what they share with the first."""
        shared = self.schema.identities[0].shared if people is not None else None
        if people is None or not shared or people.max() + 1 == conditions.n:
            return self._drawn(conditions)
        firsts = np.unique(people, return_index=True)[1]
        numbers = {name: x[people] for name, x in self._drawn(conditions[firsts]).items()}
        later = np.setdiff1d(np.arange(conditions.n), firsts)
        theirs = conditions[later]
        theirs.cases = [tuple(c for c in case if c.name not in shared) for case in theirs.cases]
        for name in shared:
            theirs.fix(name, slice(None), numbers[name][later])
        drawn, broken = self.drawer.draw(theirs)
        for name, x in drawn.items():
            numbers[name][later[~broken]] = x[~broken]
        return numbers

    def _drawn(self, conditions: Conditions) -> Arrays:
        numbers, broken = self.drawer.draw(conditions)
        if not broken.any():
            return numbers
        breaches = self.drawer.rulebook.breaches(self.encoding, numbers)
        rule, _, rows = max(breaches, key=lambda breach: breach[2].sum())
        given = conditions.fixed or conditions.case is not None
        said = "What is given contradicts" if given else "The other rules contradict"
        said += f" the rule {rule.text!r}"
        if conditions.labels is not None:
            said += ", or another," * bool((rows != broken).any())
            said += f" in rows {checks.listing(conditions.labels[broken].unique().tolist())}"
        if conditions.labels is None or broken.mean() > _EXCEPTIONS:
            raise ValueError(f"{said}. Change it, or take that rule out of the model's rules.")
        warnings.warn(f"{said}. Their cells stay as given, and so break it.", stacklevel=2)
        return numbers

    def table(self, numbers: Arrays, conditions: Conditions) -> dict[Any, pd.Series]:
        table = {}
        for column in self.encoding.visible:
            x = numbers[column.name]
            if column.is_label:
                # A rare label that was given is put back by the caller.
                x = np.where(x < column.n_levels, x, np.nan)
                table[column.name] = column.restore(x, self._rare(column, numbers))
            elif column.name in conditions.fixed or conditions.case is not None:
                on_grid = np.isclose(column.rounded(x), x, 1e-12, 0, equal_nan=True).all()
                table[column.name] = column.restore(x) if on_grid else column.exactly(x)
            else:
                table[column.name] = column.restore(x)
        return table

    def _rare(self, column: Column, numbers: Arrays) -> Any:
        """Made-up codes repeat about as the rare ones did, and keep the lookups on them."""
        if not column.stand_in or column.counts is None:
            return OTHER
        rows = numbers[column.name] == len(column.levels)
        rules = [rule for rule in self.schema.rulebook.lookups if rule.source == column.name]
        facts = np.nan_to_num(
            [np.zeros(rows.sum()), *(numbers[r.target][rows] for r in rules)], nan=np.inf
        )
        order, n_real = np.lexsort(facts), column.counts[-1]
        repeats = (1 - column.n_pooled / n_real) * min(len(order) / n_real, 1)
        is_new = self.rng.random(len(order)) >= repeats
        is_new[1:] |= (facts[:, order[1:]] != facts[:, order[:-1]]).any(axis=0)
        is_new[:1] = True
        codes = self.stand_ins[column.name].take(is_new.sum()).to_numpy(object)
        return codes[(np.cumsum(is_new) - 1)[np.argsort(order)]]

    def _identifiers(self, numbers: Arrays, holders: list[np.ndarray]) -> dict[Any, pd.Series]:
        table: dict[Any, pd.Series] = {}
        sex = sex_column(self.encoding)
        for identity, maker, own in zip(self.schema.identities, self.makers, holders):
            if identity.of_person:
                own = own[holders[0]]
            _, firsts, own = np.unique(own, return_index=True, return_inverse=True)
            if sex and identity is self.schema.identities[0]:
                female = np.isin(numbers[sex[0]][firsts], sex[1])
            else:
                female = self.rng.random(len(firsts)) < 0.5
            table |= {n: x.iloc[own].reset_index(drop=True) for n, x in maker.take(female).items()}
        return table
