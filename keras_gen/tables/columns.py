"""What each column of a table is, and how its values become numbers and come back."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from keras_gen import checks
from keras_gen.tables.marginals import Marginal
from keras_gen.tables.ticks import as_dates, from_ticks, to_ticks

Level = bool | int | float | str


@dataclass
class Column:
    """A column has `levels`, learned as categories, or a `marginal`; an empty one has neither."""

    name: str | int
    kind: str
    dtype: str
    has_gaps: bool = False
    levels: list[Level] = field(default_factory=list)
    marginal: Marginal | None = None
    decimals: int | None = None
    origin: int = 0  # subtracted first, since dates and large integers outgrow a float
    date_form: str = ""  # "month start", "month end", "day" or "time"
    categories: list[Level] | None = None  # of a pandas Categorical, used or not
    ordered: bool = False

    def numbers(self, values: pd.Series) -> np.ndarray:
        """Float64 with NaN in gaps: the quantity, or for categories the number of the level."""
        missing, numbers = values.isna().to_numpy(), np.full(len(values), np.nan)
        if not missing.all():
            known = values[~missing]
            numbers[~missing] = self._codes(known) if self.is_label else self._quantities(known)
        return numbers

    @property
    def is_label(self) -> bool:
        return self.kind in ("category", "boolean")

    def _codes(self, values: pd.Series) -> np.ndarray:
        rows, distinct = pd.factorize(values)
        by_text = {spelling(level): code for code, level in enumerate(self.levels)}
        for value in distinct:
            if spelling(value) not in by_text:
                checks.option(f"value of column {self.name!r}:", checks.plain(value), self.levels)
        return np.array([by_text[spelling(value)] for value in distinct])[rows]

    def _quantities(self, values: pd.Series) -> np.ndarray:
        if self.kind == "date":
            return to_ticks(as_dates(values, self.dtype), self.date_form) - self.origin
        numbers = as_numbers(values)
        if types.is_integer_dtype(numbers):
            return np.array(numbers.astype(object) - self.origin, "float64")
        return numbers.to_numpy("float64") - self.origin

    def restore(self, numbers: np.ndarray) -> pd.Series:
        """The inverse of `numbers`, rounded like the column and in its dtype."""
        known = pd.Series(numbers).dropna()
        if self.is_label:
            values = pd.Series(
                np.array(self.levels, object)[known.to_numpy(int)], known.index, object
            )
        else:
            values = self._from_quantities(known)
        dtype: Any = self.dtype
        if self.categories is not None:
            dtype = pd.CategoricalDtype(self.categories, self.ordered)
        elif dtype == "date":
            values, dtype = values.dt.date, object
        return values.astype(dtype).reindex(range(len(numbers)))

    def exactly(self, value: Any) -> pd.Series:
        """One value that a user gives, in the column's dtype and not rounded to its grid."""
        number = self.numbers(pd.Series([value], name=self.name, dtype=object).infer_objects())
        if np.isnan(number[0]):
            if not self.has_gaps:
                raise ValueError(
                    f"Column {self.name!r} is never missing, so it cannot be given so."
                )
            return self.restore(number)
        if self.is_label:
            return self.restore(number)
        if self.marginal is None or (self.kind == "integer" and number[0] % 1):
            raise ValueError(f"Column {self.name!r} ({self.kind}) cannot hold {value!r}.")
        low, high = self.marginal.value(np.array([-np.inf, np.inf]))
        if not low - (high - low) / 2 - 1e-9 <= number[0] <= high + (high - low) / 2 + 1e-9:
            seen = " to ".join(map(str, self.restore(np.array([low, high]))))
            raise ValueError(f"{value!r} is far outside the range of column {self.name!r}, {seen}.")
        return dataclasses.replace(self, marginal=None, decimals=None).restore(number)

    @property
    def why_no_density(self) -> str:
        if self.kind != "number":
            return f"is of type {self.kind}"
        if self.has_gaps or self.marginal is None:
            return "has gaps"
        return "repeats a few values" if self.levels or self.marginal.spiked else ""

    def _from_quantities(self, x: pd.Series) -> pd.Series:
        if self.marginal and (step := self.marginal.step):
            low = self.marginal.values[0] + step / 2
            x = low + np.round((x - low) / step) * step
        if self.kind == "date":
            return from_ticks(x.round().astype("int64") + self.origin, self.date_form, self.dtype)
        if self.kind == "integer":
            return x.round().astype("int64") + self.origin
        return x if self.decimals is None else x.round(self.decimals) + 0.0


def spelling(value: Any) -> str:
    """One text for 3, 3.0 and "3", and for True and "true"."""
    value = checks.plain(value)
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return text.lower() if text.lower() in ("true", "false") else text


def as_numbers(values: pd.Series) -> pd.Series:
    if values.dtype in ("float32", "float16", "Float32"):  # by their shortest decimal spelling
        values = values.astype("str")
    numbers = pd.to_numeric(
        values.astype(object) if values.dtype == "category" else values, errors="coerce"
    )
    if (wrong := ~np.isfinite(numbers.to_numpy("float64", na_value=np.nan))).any():
        raise ValueError(
            f"Column {values.name!r} must hold finite numbers, but row {values.index[wrong][0]} "
            f"has {checks.plain(values[wrong].iloc[0])!r}. Correct it, or give the column the type "
            "'category'."
        )
    return numbers


def fill_gaps(column: pd.Series, drawn: pd.Series) -> pd.Series:
    """`drawn` is indexed by row position."""
    gaps = column.isna().to_numpy()
    if not gaps.any():
        return column
    values, filled = drawn[np.flatnonzero(gaps)], column.reset_index(drop=True)
    try:
        filled[gaps] = values.astype(object) if column.dtype == "category" else values
    except (TypeError, ValueError):  # such as words into a column that was all NaN
        filled = filled.astype(object).mask(gaps, values.astype(object)).infer_objects()
    return filled.set_axis(column.index)
