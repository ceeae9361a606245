"""What a user gives to `sample`: values, ranges and lists, for all rows or for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io.columns import kind_of_cell
from keras_gen.io.names import chosen_name
from keras_gen.tables.columns import Column, spelling
from keras_gen.tables.encoding import Arrays, Encoding
from keras_gen.tables.schema import Schema


@dataclass(frozen=True)
class Choice:
    """A range of a column's numbers, or a list of them, in which None is a gap."""

    name: Any
    low: float = -np.inf
    high: float = np.inf
    options: tuple[float | None, ...] = ()

    def admits(self, x: np.ndarray) -> np.ndarray:
        if not self.options:
            return (x >= self.low - 1e-12 * abs(self.low)) & (
                x <= self.high + 1e-12 * abs(self.high)
            )
        return np.isin(x.round(9), np.round(self._values, 9)) | (
            np.isnan(x) & (None in self.options)
        )

    @property
    def _values(self) -> np.ndarray:
        return np.array(self.options, float)

    def draw(self, column: Column, n: int, rng: np.random.Generator) -> np.ndarray:
        """With no regard to other columns."""
        if self.options:
            return rng.choice(self._values, n)
        levels = np.array(column.levels, float)
        if (inside := levels[self.admits(levels)]).size:
            return rng.choice(inside, n)
        assert column.marginal
        ends = np.clip(column.marginal.ends, self.low, self.high)
        low, high = column.rounded(ends[0], 1), column.rounded(ends[1], -1)
        x = column.rounded(rng.uniform(ends[0], ends[1], n))
        return np.clip(x, low, high) if low <= high else np.clip(x, *ends)


@dataclass
class Conditions:
    """Of `n` rows.

    Attributes:
        numbers, fixed: By column, the given numbers with NaN for a gap, and the rows that have one.
        cases: The sets of choices that occur, and `case`, the place of each row's among them.
        present: By column, the rows that are to have some value, and no gap.
        copied: Identifiers that were given, and go into the sample as they are.
        labels: The index of a given frame, for messages.
    """

    n: int
    numbers: Arrays = field(default_factory=dict)
    fixed: Arrays = field(default_factory=dict)
    cases: list[tuple[Choice, ...]] = field(default_factory=lambda: [()])
    case: Any = None
    copied: dict[Any, pd.Series] = field(default_factory=dict)
    present: Arrays = field(default_factory=dict)
    labels: Any = None

    def __getitem__(self, rows: np.ndarray) -> "Conditions":
        numbers, fixed, present = (
            {name: x[rows] for name, x in d.items()}
            for d in (self.numbers, self.fixed, self.present)
        )
        copied = {name: x.iloc[rows].reset_index(drop=True) for name, x in self.copied.items()}
        case, labels = (None if x is None else x[rows] for x in (self.case, self.labels))
        return Conditions(len(rows), numbers, fixed, self.cases, case, copied, present, labels)

    def fix(self, name: Any, rows: Any, numbers: Any) -> None:
        self.numbers.setdefault(name, np.full(self.n, np.nan))[rows] = numbers
        self.fixed.setdefault(name, np.zeros(self.n, bool))[rows] = True


def read_conditions(given: Any, encoding: Encoding, schema: Schema) -> Conditions:
    """One row for a dictionary, where None asks for a gap. In a frame a gap leaves a cell free."""
    is_frame = isinstance(given, pd.DataFrame)
    if not (is_frame or given is None or isinstance(given, Mapping | pd.Series)):
        raise ValueError(f"given must be a dictionary or a DataFrame; got {type(given).__name__}.")
    conditions = Conditions(len(given), labels=given.index) if is_frame else Conditions(1)
    choices: list[list[Choice]] = [[] for _ in range(conditions.n)]
    names = [*(column.name for column in encoding.visible), *schema.identifiers]
    for label, values in () if given is None else given.items():
        cells = values.reset_index(drop=True) if is_frame else pd.Series([values], dtype=object)
        if is_frame and label in encoding.ignored and label not in names:
            continue
        if (name := chosen_name("column", label, names)) in schema.identifiers:
            if not all(map(pd.api.types.is_scalar, cells)):
                raise ValueError(
                    f"Column {name!r} is an identifier: give it one value in each row."
                )
            conditions.copied[name] = cells.infer_objects()
            continue
        column, several = encoding.by_name[name], np.zeros(len(cells), bool)
        for row, cell in enumerate(cells) if cells.dtype == object else ():
            if pd.api.types.is_list_like(cell):
                several[row] = True
                choices[row].append(_choice(column, cell))
        if (rows := ~several & (cells.notna().to_numpy() | (not is_frame))).any():
            conditions.fix(name, rows, _numbers(column, cells[rows], lenient=is_frame))
            if column.is_label and (conditions.numbers[name] == len(column.levels)).any():
                conditions.copied[name] = cells.where(rows)
    if any(choices):
        places = {case: None for case in map(tuple, choices)}
        conditions.cases = list(places)
        numbered = {case: place for place, case in enumerate(places)}
        conditions.case = np.array([numbered[tuple(case)] for case in choices])
    return conditions


def _choice(column: Column, cell: Any) -> Choice:
    """A tuple is a range, where the column has an order."""
    if isinstance(cell, tuple) and not column.is_label:
        if len(cell) != 2 or column.marginal is None:
            raise ValueError(f"A range of column {column.name!r} is (low, high); got {cell!r}.")
        ends = _read(column, pd.Series(list(cell), dtype=object))
        low, high = np.where(np.isnan(ends), [-np.inf, np.inf], ends)
        if low > high or (column.kind == "integer" and np.ceil(low) > high):
            raise ValueError(f"The range {cell!r} of column {column.name!r} is empty.")
        _require_near(column, np.clip(column.marginal.ends, low, high), [cell] * 2)
        return Choice(column.name, low, high)
    if not len(cell := list(cell)):
        raise ValueError(f"The list of values for column {column.name!r} is empty.")
    numbers = _numbers(column, pd.Series(cell, dtype=object), lenient=False)
    return Choice(column.name, options=tuple(None if np.isnan(x) else x for x in numbers))


def _read(column: Column, values: pd.Series) -> np.ndarray:
    for cell in values.unique() if column.kind in ("number", "integer") else ():
        if isinstance(cell, str) and kind_of_cell(cell.strip()) not in ("number", "gap"):
            raise ValueError(f"Column {column.name!r} must hold finite numbers; got {cell!r}.")
    return column.numbers(values.infer_objects().rename(column.name))


def _numbers(column: Column, values: pd.Series, lenient: bool) -> np.ndarray:
    """Real rows have rare labels and extremes, so a frame of them needs to be read `lenient`ly."""
    x = _read(column, values)
    known, cells = ~np.isnan(x), values.tolist()
    if not (known.all() or column.has_gaps):
        raise ValueError(f"Column {column.name!r} is never missing, so it cannot be given so.")
    if column.is_label:
        unknown = x == len(column.levels)
        if unknown.any() and (not lenient or (unknown.all() and not column.n_pooled)):
            raise ValueError(
                f"Column {column.name!r} has no value {spelling(cells[unknown.argmax()])!r}, or it "
                f"is too rare to be kept. Choose from: {checks.listing(column.levels)}."
            )
    elif (
        wrong := known & ((column.marginal is None) | ((column.kind == "integer") & (x % 1 != 0)))
    ).any():
        raise ValueError(
            f"Column {column.name!r} ({column.kind}) cannot hold {cells[wrong.argmax()]!r}."
        )
    elif known.any():
        _require_near(column, x, cells, all if lenient else any)
    return x


def _require_near(column: Column, x: np.ndarray, cells: list, refuses: Any = any) -> None:
    assert column.marginal
    low, high = column.marginal.ends
    # The real rows reach beyond the ends, by more where there are few.
    reach = column.marginal.value(np.array([-4.0, 4.0]), beyond=True)
    margin = (high - low) / 2 + 1e-9
    if refuses(far := (x < min(low - margin, reach[0])) | (x > max(high + margin, reach[1]))):
        seen = " to ".join(map(str, column.restore(np.array([low, high]))))
        raise ValueError(
            f"{cells[far.argmax()]!r} is far outside the range of column {column.name!r}, {seen}."
        )
