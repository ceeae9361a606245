"""A table as the flow sees it: normal scores, then one-hot categories, then one-hot gap flags."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from keras_gen import checks
from keras_gen.tables.columns import Column

_MOST_INPUTS = 10_000


@dataclass(frozen=True)
class Encoding:
    """A row has one *slot* for each numeric column, each column with levels, and each gap flag.

    A *code* of a row is `(2, slots)`: for a number the range of its normal score, as a share of
    the distribution; for the others the level twice; NaN where the value is missing.
    """

    columns: list[Column]
    ignored: list[str | int]

    @functools.cached_property
    def numeric(self) -> list[Column]:
        return [column for column in self.columns if column.marginal and not column.levels]

    @functools.cached_property
    def levelled(self) -> list[Column]:
        return [column for column in self.columns if column.levels]

    @functools.cached_property
    def valued(self) -> list[Column]:
        return self.numeric + self.levelled

    @functools.cached_property
    def flagged(self) -> list[int]:
        """The slots of the columns that can be missing."""
        return [slot for slot, column in enumerate(self.valued) if column.has_gaps]

    @functools.cached_property
    def level_counts(self) -> list[int]:
        return [len(column.levels) for column in self.levelled] + [2] * len(self.flagged)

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
    def n_combinations(self) -> float:
        """How many different rows there could be."""
        return math.inf if self.numeric else math.prod(self.level_counts)

    def check_size(self) -> None:
        if not self.valued:
            raise ValueError(
                "The table has nothing to learn: every column is empty, an identifier or free "
                "text. Give a column a type to have it learned."
            )
        checks.count("The number of numeric columns plus categories", self.size, _MOST_INPUTS)

    def require_columns(self, table: pd.DataFrame) -> None:
        """Columns that were not learned may be there or not."""
        names = [column.name for column in self.columns]
        missing = [name for name in names if name not in table.columns]
        extra = [name for name in table.columns if name not in names + self.ignored]
        if missing or extra:
            problems = [f"it lacks {checks.listing(missing)}"] * bool(missing)
            problems += [f"it has {checks.listing(extra)}, unknown to the model"] * bool(extra)
            raise ValueError(f"The table's columns differ from the model's: {'; '.join(problems)}.")

    def codes(self, table: pd.DataFrame) -> np.ndarray:
        """`(rows, 2, slots)`. Columns that `table` lacks count as missing."""
        codes = np.full((len(table), 2, self.n_slots), np.nan, "float32")
        for slot, column in enumerate(self.valued):
            if column.name not in table:
                continue
            numbers = column.numbers(table[column.name])
            known = ~np.isnan(numbers)
            x = numbers[known]
            if column.is_label:
                codes[known, :, slot] = x[:, None]
            elif column.levels:
                codes[known, :, slot] = np.abs(x[:, None] - column.levels).argmin(axis=1)[:, None]
            elif column.marginal:
                codes[known, :, slot] = ndtr(np.stack(column.marginal.score_range(x), axis=1))
        codes[..., len(self.valued) :] = np.isnan(codes[..., self.flagged])
        return codes

    def vectors(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`(rows, size)`. Ties are spread at random over their range.

        A gap holds noise, which tells nothing; its flag says that it is a gap.
        """
        n, vectors = len(self.numeric), np.zeros((len(codes), self.size), "float32")
        low, high, uniform = codes[:, 0], codes[:, 1], rng.random(codes[:, 0].shape, "float32")
        gaps, counts = np.isnan(low), np.array(self.level_counts, int)
        shares = np.where(gaps, uniform, low + (high - low) * uniform)[:, :n]
        vectors[:, :n] = ndtri(np.clip(shares, 1e-6, 1 - 1e-6))
        levels = np.where(gaps[:, n:], uniform[:, n:] * counts, low[:, n:]).astype(int)
        vectors[np.arange(len(codes))[:, None], n + np.cumsum(counts) - counts + levels] = 1
        return vectors

    def table(self, vectors: np.ndarray) -> pd.DataFrame:
        n = len(self.numeric)
        parts = np.split(vectors[:, n:], np.cumsum(self.level_counts), axis=1)[:-1]
        chosen = [part.argmax(axis=1) for part in parts]
        numbers: list[Any] = [c.marginal.value(vectors[:, i]) for i, c in enumerate(self.numeric)]  # type: ignore[union-attr]
        for column, levels in zip(self.levelled, chosen):
            numbers.append(levels * 1.0 if column.is_label else np.array(column.levels)[levels])
        for slot, flags in zip(self.flagged, chosen[len(self.levelled) :]):
            numbers[slot][flags == 1] = np.nan
        by_name = {column.name: values for column, values in zip(self.valued, numbers)}
        nothing = np.full(len(vectors), np.nan)
        return pd.DataFrame({c.name: c.restore(by_name.get(c.name, nothing)) for c in self.columns})
