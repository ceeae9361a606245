"""What each column of a table is, and how its values become numbers and come back."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from keras_gen import checks
from keras_gen.io.columns import GAPS, interpret
from keras_gen.tables import notations
from keras_gen.tables.made_up import Identifier
from keras_gen.tables.marginals import Marginal, snapped
from keras_gen.tables.ticks import as_dates, day_months, from_ticks, month_days, to_ticks

Level = bool | int | float | str
_TEXT = ("string", "mixed", "mixed-integer")
OTHER = "(other)"  # stands in for rare words


@dataclass
class Column:
    """A column has `levels`, learned as categories, or a `marginal`; an empty one has neither.

    Its values have three forms. *Numbers* are what the encoding takes: the place of a label among
    the levels, or a quantity less its `origin`. A rare or unknown label has the number
    `len(levels)`. *Quantities* are what rules take: the same, but with the origin, and with dates
    and times in days.
    """

    name: str | int
    kind: str
    dtype: str
    has_gaps: bool = False
    levels: list[Level] = field(default_factory=list)
    marginal: Marginal | None = None
    decimals: int | None = None
    origin: int = 0  # subtracted first, since dates and large integers outgrow a float
    date_form: str = ""  # "month start", "month end", "day" or "time"
    categories: list[Level] | None = None  # of a pandas Categorical
    ordered: bool = False
    notation: str = ""  # of a time, or of a date that is written as a number
    counts: np.ndarray | None = None  # the rows of each level, and then of the pooled rare ones
    n_pooled: int = 0  # rare labels that are learned as one more level
    stand_in: Identifier | None = None  # the form of made-up codes for those
    groups: np.ndarray | None = None  # of many levels: the group that the network sees of each
    spikes: list[float] = field(default_factory=list)  # frequent numbers, learned as categories
    rest: Marginal | None = None  # without the spikes
    hidden: bool = False  # it helps to keep a rule, and is not in the user's table

    @property
    def is_label(self) -> bool:
        return self.kind in ("category", "boolean")

    @property
    def wraps(self) -> bool:
        """Whether it starts anew at midnight."""
        return self.kind == "time" and not notations.is_duration(self.notation)

    @property
    def n_levels(self) -> int:
        return len(self.levels) + bool(self.n_pooled)

    @property
    def is_empty(self) -> bool:
        return not (self.n_levels or self.marginal)

    def numbers(self, values: pd.Series, strict: bool = True) -> np.ndarray:
        """Float64 with NaN in gaps. Unless `strict`, impossible dates and times are NaN too."""
        values = interpreted(values, self.kind)
        missing, numbers = values.isna().to_numpy(), np.full(len(values), np.nan)
        if not missing.all():
            known = values[~missing]
            numbers[~missing] = self._codes(known) if self.is_label else self._measured(known)
        if strict and (wrong := np.isnan(numbers) & ~missing).any():
            raise ValueError(
                f"Column {self.name!r} holds {self.kind}s written as {self.notation}, but has "
                f"{checks.plain(values[wrong].iloc[0])!r}. Correct it, or give the column a type."
            )
        return numbers

    @functools.cached_property
    def _code_of(self) -> dict[str, int]:
        return {spelling(level): code for code, level in enumerate(self.levels)}

    def _codes(self, values: pd.Series) -> np.ndarray:
        rows, distinct = pd.factorize(values)
        codes = [self._code_of.get(spelling(v), len(self.levels)) for v in distinct.tolist()]
        return np.array(codes)[rows]

    def _measured(self, values: pd.Series) -> np.ndarray:
        if self.kind == "time":
            return notations.read_times(values, self.notation)
        if self.kind == "date":
            compact = self.notation and _is_compact(values)
            dates = notations.read_dates(values, self.notation) if compact else values
            ticks = np.full(len(values), np.nan)
            if (valid := dates.notna().to_numpy()).any():
                ticks[valid] = (
                    to_ticks(as_dates(dates[valid], self.dtype), self.date_form) - self.origin
                )
            return ticks
        numbers = as_numbers(values)
        if types.is_integer_dtype(numbers) and max(abs(self.origin), numbers.max()) > 2**52:
            return np.array(numbers.astype(object) - self.origin, "float64")
        return snapped(numbers.to_numpy("float64") - self.origin, self.decimals)

    def quantities(self, numbers: np.ndarray) -> np.ndarray:
        if self.date_form.startswith("month"):
            return month_days(np.round(numbers) + self.origin, self.date_form)
        return (numbers + self.origin) / self._per_day

    def from_quantities(self, quantities: np.ndarray) -> np.ndarray:
        if self.date_form.startswith("month"):
            return day_months(quantities, self.date_form) - self.origin
        return quantities * self._per_day - self.origin

    @property
    def _per_day(self) -> int:
        return 86_400 if self.kind == "time" else 86_400 * 10**6 if self.date_form == "time" else 1

    @property
    def step(self) -> float:
        """The spacing of its quantities, or 0."""
        days = 30.4 if self.date_form.startswith("month") else 1 / self._per_day
        return self.marginal.step * days if self.marginal else 1.0

    @property
    def ends(self) -> np.ndarray:
        """The least and the greatest quantity that is sampled."""
        if self.marginal is None:
            return np.array([0.0, self.n_levels - 1])
        return self.quantities(
            np.array(self.levels)[[0, -1]] if self.levels else np.array(self.marginal.ends)
        )

    @property
    def coarseness(self) -> float:
        return self.step / (np.ptp(self.ends) or 1)

    def rounded(self, numbers: np.ndarray, direction: int = 0) -> np.ndarray:
        """On the column's grid: the nearest, or with a `direction` of 1 or -1 up or down."""
        if not (self.marginal and (step := self.marginal.step)):
            return numbers
        offset = np.round(self.marginal.ends[0] % step, 9) % step
        return offset + np.round((numbers - offset) / step + 0.4999 * direction) * step

    def restore(self, numbers: np.ndarray, rare: Any = OTHER) -> pd.Series:
        """The inverse of `numbers`, rounded like the column and in its dtype."""
        known = pd.Series(numbers).dropna()
        values = self._labels(known, rare) if self.is_label else self._measures(known)
        return values if len(known) == len(numbers) else values.reindex(range(len(numbers)))

    def _labels(self, codes: pd.Series, rare: Any) -> pd.Series:
        dtype: Any = self.dtype
        if self.categories is not None:
            dtype = pd.CategoricalDtype(self.categories, self.ordered)
        places = codes.to_numpy(int)
        if not (pooled := places == len(self.levels)).any():
            levels = pd.Series(self.levels, dtype=object).astype(dtype)
            return levels.take(places).set_axis(codes.index)
        values = np.array([*self.levels, None], object)[places]
        values[pooled] = rare
        return pd.Series(values, codes.index, object).astype(dtype)

    def _measures(self, x: pd.Series) -> pd.Series:
        x = self.rounded(x)
        if self.kind == "time":
            return notations.write_times(x, self.notation).astype(self.dtype)
        if self.kind == "date":
            dates = from_ticks(x.round().astype("int64") + self.origin, self.date_form, self.dtype)
            if self.dtype == "date":
                return dates.dt.date.astype(object)
            x = notations.write_dates(dates, self.notation) if self.notation else dates
        elif self.kind == "integer":
            x = x.round().astype("int64")
            x = (x.astype(object) if self.origin > 2**62 else x) + self.origin
            if self.dtype.lower().lstrip("u") in ("int8", "int16", "int32"):  # a rule may overstep
                limits = np.iinfo(self.dtype.lower())
                x = x.clip(limits.min, limits.max)
        elif self.decimals is not None:
            x = x.round(self.decimals) + 0.0
        return x.astype(self.dtype)

    def exactly(self, numbers: np.ndarray) -> pd.Series:
        """Like `restore`, for what a user gives: it is not rounded to the column's grid."""
        if self.is_label:
            return self.restore(numbers)
        return dataclasses.replace(self, marginal=None, decimals=None).restore(numbers)

    @property
    def why_no_density(self) -> str:
        if self.hidden:
            return "is kept by a rule"
        if self.kind != "number":
            return f"is of type {self.kind}"
        if self.has_gaps or self.marginal is None:
            return "has gaps"
        return "repeats a few values" if self.levels or self.marginal.spiked or self.spikes else ""


def _is_compact(values: pd.Series) -> bool:
    return str(values.iloc[0]).removesuffix(".0").isdigit()


def spelling(value: Any) -> str:
    """One text for 3, 3.0 and "3", and for True and "true"."""
    value = checks.plain(value)
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return text.lower() if text.lower() in ("true", "false") else text


def interpreted(values: pd.Series, kind: str) -> pd.Series:
    """With text read as in a file: "1,200" is a number, and among numbers or dates "?" is a gap."""
    if kind in ("category", "boolean") or types.infer_dtype(values) not in _TEXT:
        return values
    if kind in ("date", "time"):
        return values.mask(values.astype("str").str.strip().isin(GAPS))
    return interpret(values, "number")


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
    """`drawn` is indexed by row position. Where it has a gap too, the gap stays."""
    gaps = column.isna().to_numpy() & drawn.reindex(range(len(column))).notna().to_numpy()
    if not gaps.any():
        return column
    values, filled = drawn[np.flatnonzero(gaps)], column.reset_index(drop=True)
    if types.is_datetime64_any_dtype(values) and types.infer_dtype(column) == "string":
        values = values.astype("str")
    try:
        filled[gaps] = values.astype(object) if column.dtype == "category" else values
    except (TypeError, ValueError):  # such as words into a column that was all NaN
        filled = filled.astype(object).mask(gaps, values.astype(object)).infer_objects()
    return filled.set_axis(column.index)
