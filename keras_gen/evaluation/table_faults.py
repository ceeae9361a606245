"""Faults that a classifier hardly notices: broken rules, and real identities or rare values."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from keras_gen.evaluation.table_measures import words
from keras_gen.tables.columns import Column
from keras_gen.tables.encoding import Encoding
from keras_gen.tables.holders import Holders
from keras_gen.tables.made_up import as_text, without_placeholders
from keras_gen.tables.schema import Schema

_CHANCE = 0.001  # below it, a difference is no accident
_GRAVE = 0.1  # of the rows: a rule that more of them break makes the table useless
_COINCIDENT = 0.01  # of the rows: made-up identifiers may meet so many real ones by chance
_FAR_OUT = 0.25  # of a column's range: a value further beyond it stands alone
_NOTE_WORDS = 4


@dataclass
class RuleCheck:
    """How often a rule is broken, among the rows that it applies to.

    Attributes:
        text: The rule.
        real: The share of real rows that break it.
        synthetic: The share of synthetic rows that do.
        is_broken: Whether that is more than chance explains.
    """

    text: str
    real: float
    synthetic: float
    is_broken: bool

    @property
    def is_grave(self) -> bool:
        """Whether it alone makes the verdict "fail"."""
        return self.synthetic > self.real + _GRAVE

    def __str__(self) -> str:
        return f"Broken in {self.synthetic:.1%} of samples (real: {self.real:.1%}): {self.text}."


@dataclass
class Leak:
    """Something real in a synthetic column.

    Attributes:
        column: Its name.
        what: "identifiers", "rare values" or "extreme values".
        rows: A mask of shape `(synthetic rows,)`, of those that hold one.
    """

    column: Any
    what: str
    rows: np.ndarray = field(repr=False)

    @property
    def is_grave(self) -> bool:
        """Whether it alone makes the verdict "fail"."""
        return self.what == "identifiers" and self.rows.mean() > _COINCIDENT

    def __str__(self) -> str:
        count = f"{self.rows.sum():,} of {len(self.rows):,}"
        return f"Real {self.what} of {self.column!r} are in {count} samples."


def _more_often(hits: int, rows: int, real_hits: int, real_rows: int) -> bool:
    """By Fisher's exact test."""
    return (
        hits > 0
        and stats.hypergeom.sf(hits - 1, rows + real_rows, hits + real_hits, rows) < _CHANCE
    )


def rule_checks(
    encoding: Encoding, schema: Schema, real: pd.DataFrame, drawn: pd.DataFrame
) -> list[RuleCheck]:
    def counts(table: pd.DataFrame) -> Iterator[tuple[str, int, int]]:
        numbers = encoding.numbers(table, strict=False)
        for rule, applies, broken in schema.rulebook.breaches(encoding, numbers):
            yield rule.text, broken.sum(), applies.sum()
        for column in (column for column in encoding.visible if column.notation):
            written = table[column.name].notna().to_numpy()
            wrong = written & np.isnan(numbers[column.name])
            yield (
                f"{column.name} is a {column.kind} ({column.notation})",
                wrong.sum(),
                written.sum(),
            )

    return [
        RuleCheck(
            text,
            old / max(n_old, 1),
            new / max(n_new, 1),
            bool(_more_often(new, n_new, old, n_old)),
        )
        for (text, old, n_old), (_, new, n_new) in zip(counts(real), counts(drawn))
    ]


def leaks(
    encoding: Encoding,
    schema: Schema,
    min_count: int,
    real: pd.DataFrame,
    held_out: pd.DataFrame | None,
    drawn: pd.DataFrame,
) -> list[Leak]:
    """With `held_out` rows, `real` is known to be what the maker of `drawn` has seen."""
    found, holders = [], Holders(min_count, schema.people(real))
    for name in (name for name in real if name in drawn):
        column, theirs, ours = encoding.by_name.get(name), real[name], drawn[name]
        if name in schema.identifiers:
            rows = _identifiers(without_placeholders(theirs), ours)
            # Held-out identifiers were unknown to the maker, who could not avoid them.
            chance = 0 if held_out is not None else 5 * _COINCIDENT
            found.append(Leak(name, "identifiers", rows & (rows.mean() > chance)))
        elif column is None or column.is_label:
            unseen = None if held_out is None else held_out.get(name)
            found.append(Leak(name, "rare values", _rare_words(theirs, unseen, ours, holders)))
        elif not column.is_empty:
            found.append(Leak(name, "extreme values", _extremes(column, theirs, ours)))
    return [leak for leak in found if leak.rows.any()]


def _among(values: pd.Series, others: Any, spell: Any) -> np.ndarray:
    rows = np.zeros(len(values), bool)
    rows[values.notna().to_numpy()] = spell(values).isin(others)
    return rows


def _identifiers(real: pd.Series, drawn: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(real.dropna().astype(object), errors="coerce")
    if numbers.notna().all() and numbers.is_unique and numbers.max() < 10 * len(real):
        return np.zeros(len(drawn), bool)  # any table may number its rows from 1
    return _among(drawn, as_text(real).str.lower(), lambda values: as_text(values).str.lower())


def _rare_words(
    real: pd.Series, held_out: pd.Series | None, drawn: pd.Series, holders: Holders
) -> np.ndarray:
    """Not where held-out rows have them as often: then they are common outside the table."""
    codes, distinct = pd.factorize(words(real))
    rare = pd.Series(distinct[~holders[real.notna().to_numpy()].common(codes)])
    rows = _among(drawn, rare, words)
    if held_out is not None:
        outside = _among(held_out, rare, words).sum()
        if not outside or _more_often(rows.sum(), len(drawn), outside, len(held_out)):
            return rows
        rare = rare[~rare.isin(words(held_out))]
    return _among(drawn, rare[rare.str.count(" ") >= _NOTE_WORDS - 1], words)


def _extremes(column: Column, real: pd.Series, drawn: pd.Series) -> np.ndarray:
    x, (low, high) = column.quantities(column.numbers(real, strict=False)), column.ends
    far = np.abs(x - x.clip(low, high)) > max(_FAR_OUT * (high - low), 5 * column.step)
    return np.isin(column.quantities(column.numbers(drawn, strict=False)), x[far])
