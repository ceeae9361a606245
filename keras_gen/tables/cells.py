"""The cells of rows that are being settled: what was drawn, and the bounds that rules have set."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_gen.tables.columns import Column
from keras_gen.tables.encoding import Arrays

FAR = 1e100  # stands for no bound: unlike infinity, zero times it is zero


@dataclass(frozen=True)
class Interval:
    """Interval arithmetic, row by row."""

    low: Any
    high: Any

    def __iter__(self) -> Iterator[Any]:
        return iter((self.low, self.high))

    def __add__(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def __mul__(self, other: "Interval | float") -> "Interval":
        ends = [a * b for a in self for b in (other if isinstance(other, Interval) else [other])]
        low, high = functools.reduce(np.minimum, ends), functools.reduce(np.maximum, ends)
        return Interval(np.clip(low, -FAR, FAR), np.clip(high, -FAR, FAR))

    @staticmethod
    def product(coefficient: float, factors: Iterable["Interval"]) -> "Interval":
        return functools.reduce(Interval.__mul__, factors, Interval(coefficient, coefficient))

    def power(self, power: int) -> "Interval":
        whole = Interval.product(1.0, [self] * abs(power)) if abs(power) > 1 else self
        if power > 0:
            return whole
        apart = (whole.low > 0) | (whole.high < 0)  # from zero
        low, high = (np.where(apart, end, 1.0) for end in whole)
        return Interval(np.where(apart, 1 / high, -FAR), np.where(apart, 1 / low, FAR))

    def root(self, power: int) -> "Interval":
        """Undoes `power`, for positive numbers if it is beyond ±1."""
        whole = self.power(1 if power > 0 else -1)
        if abs(power) == 1:
            return whole
        return Interval(*(np.maximum(end, 0) ** (1 / abs(power)) for end in whole))


class Cells:
    """Quantities by column. A cell is *settled* once it was given or accepted.

    Attributes:
        values, gaps: The draws, and whether each is a gap after all.
        low, high: What a cell can still be; at first its column's `ends`.
        fixed_gaps: Where the user has said whether there is a gap.
        ties: Whether half a cent may be rounded either way, as it may have been in given cells.
        changed: The columns whose bounds have moved.
    """

    def __init__(
        self,
        columns: Mapping[Any, Column],
        values: Arrays,
        gaps: Arrays,
        given: Arrays,
        fixed_gaps: Arrays,
        ends: Mapping[Any, np.ndarray],
        ties: bool,
    ) -> None:
        self.columns, self.values, self.gaps, self.fixed_gaps = columns, values, gaps, fixed_gaps
        self.settled = {name: given[name].copy() for name in values}
        self.low = {name: np.where(given[name], x, ends[name][0]) for name, x in values.items()}
        self.high = {name: np.where(given[name], x, ends[name][1]) for name, x in values.items()}
        self.ties = ties
        self.changed: set[Any] = set()

    def present(self, names: list[Any]) -> np.ndarray:
        return ~np.any([self.gaps[name] for name in names], axis=0)

    def decided(self, name: Any) -> np.ndarray:
        return self.low[name] == self.high[name]

    def allows(self, name: Any, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        """For `x` with several values for each of `rows`."""
        noise = 1e-12 * np.abs(x)
        return (self.low[name][rows, None] <= x + noise) & (
            x - noise <= self.high[name][rows, None]
        )

    def rounding(self, name: Any) -> float:
        """How far a formula's value may be from its target. A hidden gap is exact."""
        column = self.columns[name]
        return 0 if column.hidden else column.step * (0.5 if self.ties else 0.49)

    def rounded(self, name: Any, x: np.ndarray, direction: int = 0) -> np.ndarray:
        column, near = self.columns[name], np.abs(x) < 1e17
        numbers = column.rounded(column.from_quantities(np.where(near, x, 0)), direction)
        return np.where(near, column.quantities(numbers), x)

    def restrict(self, name: Any, rows: np.ndarray, low: Any, high: Any) -> None:
        """Where the new bounds miss the old, they win: a rule counts for more than a range."""
        rows = rows & ~self.settled[name] & ~np.isnan(low + high)
        rows &= (low > self.low[name]) | (high < self.high[name])
        if not rows.any():
            return
        low, high = (np.broadcast_to(end, rows.shape)[rows] for end in (low, high))
        up, down = self.rounded(name, low, 1), self.rounded(name, high, -1)
        if (between := up > down).any():  # two points of the grid
            up[between] = down[between] = self.rounded(name, (low + high)[between] / 2)
        for ends in (self.low[name], self.high[name]):
            new = np.clip(ends[rows], up, down)
            if not np.array_equal(new, ends[rows]):
                ends[rows] = new
                self.changed.add(name)

    def set_gaps(self, name: Any, rows: np.ndarray, gaps: np.ndarray) -> None:
        rows = rows & ~self.fixed_gaps[name] & (gaps != self.gaps[name])
        if rows.any():
            self.gaps[name][rows] = gaps[rows]
            self.changed.add(name)

    def settle(self, name: Any, values: np.ndarray) -> None:
        self.values[name], self.low[name], self.high[name] = values, values.copy(), values.copy()
        self.settled[name][:] = True
        self.changed.add(name)
