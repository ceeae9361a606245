"""A table as the networks see it: normal scores, categories, and flags for gaps and spikes."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from keras_gen import checks
from keras_gen.tables.columns import Column
from keras_gen.tables.groups import draw_levels

Arrays = dict[Any, np.ndarray]  # by the name of their column
NO_GAP = -1  # the code of a flag that is unknown, but is not to be a gap


@dataclass(frozen=True)
class Encoding:
    """A row has one *slot* for each numeric column, each column with levels, and each flag.

    A column's flag is 0 for an ordinary value, 1 for a gap if it has any, and then its spikes.
    A *code* of a row is `(2, slots)`: for a number the range of its normal score, as a share of
    the distribution; for the others the level twice; NaN where it is unknown. A *point* is
    `(slots,)`, with one score in place of each range.

    Attributes:
        ignored: The columns that are not learned, identifiers among them.
    """

    columns: list[Column]
    ignored: list[str | int]

    @functools.cached_property
    def by_name(self) -> dict[Any, Column]:
        return {column.name: column for column in self.columns}

    @functools.cached_property
    def visible(self) -> list[Column]:
        return [column for column in self.columns if not column.hidden]

    @functools.cached_property
    def numeric(self) -> list[Column]:
        return [column for column in self.columns if column.marginal and not column.levels]

    @functools.cached_property
    def levelled(self) -> list[Column]:
        return [column for column in self.columns if column.n_levels]

    @functools.cached_property
    def valued(self) -> list[Column]:
        return self.numeric + self.levelled

    @functools.cached_property
    def flagged(self) -> list[int]:
        """The slots of the columns that have a flag."""
        return [slot for slot, c in enumerate(self.valued) if c.has_gaps or c.spikes]

    @functools.cached_property
    def level_counts(self) -> list[int]:
        levels = [
            c.n_levels if c.groups is None else int(c.groups.max()) + 1 for c in self.levelled
        ]
        flagged = (self.valued[slot] for slot in self.flagged)
        return levels + [1 + column.has_gaps + len(column.spikes) for column in flagged]

    @functools.cached_property
    def slot_of_input(self) -> np.ndarray:
        widths = [1] * len(self.numeric) + self.level_counts
        return np.repeat(np.arange(len(widths)), widths)

    @property
    def size(self) -> int:
        return len(self.slot_of_input)

    @property
    def n_slots(self) -> int:
        return len(self.valued) + len(self.flagged)

    @property
    def level_order(self) -> np.ndarray:
        """The slots with levels as they are drawn: flags first, since they can void a value."""
        return np.roll(np.arange(len(self.numeric), self.n_slots), len(self.flagged))

    @property
    def n_combinations(self) -> float:
        """How many different rows there could be."""
        return math.inf if self.numeric else math.prod(self.level_counts)

    def require_columns(self, table: pd.DataFrame, allow_extra: bool = False) -> None:
        """Columns that were not learned may be there or not."""
        names = [column.name for column in self.visible]
        missing = [name for name in names if name not in table.columns]
        extra = [name for name in table.columns if name not in names + self.ignored]
        if missing or (extra and not allow_extra):
            problems = [f"it lacks {checks.listing(missing)}"] * bool(missing)
            problems += [f"it has {checks.listing(extra)}, unknown to the model"] * bool(extra)
            raise ValueError(f"The table's columns differ from the model's: {'; '.join(problems)}.")

    def numbers(self, table: pd.DataFrame, strict: bool = True) -> Arrays:
        return {c.name: c.numbers(table[c.name], strict) for c in self.visible}

    def codes(self, numbers: Arrays, n_rows: int) -> np.ndarray:
        """`(rows, 2, slots)`. Nothing is known of a column that `numbers` lacks, not even gaps."""
        codes = np.full((n_rows, 2, self.n_slots), np.nan, "float32")
        flag_slots = dict(zip(self.flagged, range(len(self.valued), self.n_slots)))
        for slot, column in enumerate(self.valued):
            if (x := numbers.get(column.name)) is None:
                continue
            flags = np.isnan(x) * 1
            for flag, spike in enumerate(column.spikes, start=1 + column.has_gaps):
                flags[np.isclose(x, spike, 1e-12, 0)] = flag
            if slot in flag_slots:
                unknown = np.isnan(x) & (not column.has_gaps)
                codes[..., flag_slots[slot]] = np.where(unknown, np.nan, flags)[:, None]
            codes[flags == 0, :, slot] = _code(column, x[flags == 0])
        return codes

    def points(self, codes: np.ndarray, rng: np.random.Generator, edge: float = 0.0) -> np.ndarray:
        """Ties are spread at random over their range. Shares stay `edge` away from 0 and 1."""
        n, points = len(self.numeric), codes[:, 0].copy()
        low, high = codes[:, 0, :n], codes[:, 1, :n]
        shares = low + (high - low) * rng.random(low.shape, "float32")
        edge = max(edge, 1e-6)  # much nearer, and float32 would round a share to 1
        points[:, :n] = ndtri(np.clip(shares, edge, 1 - edge))
        return points

    def voided(self, points: np.ndarray) -> np.ndarray:
        """Where a flag says that a slot has no ordinary value."""
        voided = np.zeros(points.shape, bool)
        voided[:, self.flagged] = points[:, len(self.valued) :] > 0
        return voided

    def decode(
        self, points: np.ndarray, rng: np.random.Generator, beyond: bool = False
    ) -> tuple[Arrays, Arrays]:
        """Each column's numbers, and its gaps. A gap has a number too, in case a rule needs one.

        With `beyond`, numbers may pass the ends of their column.
        """
        numbers, gaps = {}, {}
        for values, column in zip(points.T, self.valued):
            gaps[column.name] = np.zeros(len(points), bool)
            if column.n_levels:
                x = values.astype(int)
                x = x if column.groups is None else draw_levels(column, x, rng)
                numbers[column.name] = x * 1.0 if column.is_label else np.array(column.levels)[x]
            elif marginal := column.rest or column.marginal:
                numbers[column.name] = marginal.value(values, beyond)
        for slot, flags in zip(self.flagged, points.T[len(self.valued) :].astype(int)):
            column = self.valued[slot]
            gaps[column.name] = (flags == 1) & column.has_gaps
            for flag, spike in enumerate(column.spikes, start=1 + column.has_gaps):
                numbers[column.name][flags == flag] = spike
        return numbers, gaps


def _code(column: Column, x: np.ndarray) -> np.ndarray:
    if column.is_label:
        seen = np.arange(column.n_levels) if column.groups is None else column.groups
        return np.append(seen, np.nan)[x.astype(int), None]
    if column.levels:
        return np.searchsorted(np.convolve(np.array(column.levels, float), [0.5, 0.5])[1:-1], x)[
            :, None
        ]
    marginal = column.rest or column.marginal
    assert marginal
    return ndtr(np.stack(marginal.score_range(x), axis=1))
