"""What each column of a table is, and how its values become numbers and come back."""

import dataclasses
import datetime
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from keras_gen import checks
from keras_gen.io.dates import DATE, parse_dates
from keras_gen.tabular.marginals import Marginal, grid_step

Level = bool | int | float | str
_FEW_LEVELS = 20
_NEARLY_ALL = 0.9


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
            return _ticks(as_dates(values, self.dtype), self.date_form) - self.origin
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
            return _dates(x.round().astype("int64") + self.origin, self.date_form, self.dtype)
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


def as_dates(values: pd.Series, dtype: str = "") -> pd.Series:
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if not types.is_datetime64_any_dtype(values):
        values = parse_dates(values.astype("str").reset_index(drop=True), None)
    zone = _zone(dtype)
    if zone is None:
        return values
    return values.dt.tz_convert(zone) if values.dt.tz else values.dt.tz_localize(zone)


def _zone(dtype: str) -> Any:
    return (
        pd.DatetimeTZDtype.construct_from_string(dtype).tz
        if "datetime64" in dtype and "," in dtype
        else None
    )


def _date_form(dates: pd.Series) -> str:
    if (dates != dates.dt.normalize()).any():
        return "time"
    if dates.dt.is_month_start.all():
        return "month start"
    return "month end" if dates.dt.is_month_end.all() else "day"


def _ticks(dates: pd.Series, form: str) -> np.ndarray:
    if form == "time":
        return pd.DatetimeIndex(dates).as_unit("us").asi8
    local = dates.dt.tz_localize(None).to_numpy()
    return local.astype("M8[D]" if form == "day" else "M8[M]").astype("int64")


def _dates(ticks: pd.Series, form: str, dtype: str) -> pd.Series:
    unit, zone = {"time": "us", "day": "D"}.get(form, "M"), _zone(dtype)
    stamps = ticks.to_numpy().astype(f"M8[{unit}]")
    if form == "month end":
        stamps = (stamps + 1).astype("M8[D]") - 1
    dates = pd.Series(stamps.astype("M8[us]"), ticks.index)
    if zone is None:
        return dates
    if form == "time":
        return dates.dt.tz_localize("UTC").dt.tz_convert(zone)
    return dates.dt.tz_localize(
        zone, ambiguous=np.ones(len(dates), bool), nonexistent="shift_forward"
    )


def infer_kind(values: pd.Series) -> str:
    """Identifiers and free text are "ignore"."""
    known = values.dropna().infer_objects()
    if known.empty:
        return "number"
    if types.is_bool_dtype(known):
        return "boolean"
    if types.is_datetime64_any_dtype(known) or isinstance(known.iloc[0], datetime.date | pd.Period):
        return "date"
    if types.is_integer_dtype(known):
        return "ignore" if _is_row_key(known) else "integer"
    if types.is_float_dtype(known) or types.infer_dtype(known) == "decimal":
        return "number"
    if types.is_timedelta64_dtype(known) or types.is_complex_dtype(known):
        raise ValueError(f"Column {values.name!r} has type {known.dtype}; convert it to numbers.")
    text = known.astype("str")
    sample = text.iloc[:: len(text) // 2000 + 1]
    if sample.str.fullmatch(DATE, case=False).all():
        return "date"
    has_strays = 0.9 < pd.to_numeric(sample, errors="coerce").notna().mean() < 1
    if has_strays and known.dtype != "category" and not sample.str.match(r"0\d").any():
        return "number"  # so that the stray word is reported
    return "ignore" if text.nunique() > max(_NEARLY_ALL * len(text), 2) else "category"


def _is_row_key(values: pd.Series) -> bool:
    """Distinct, and counting, named like a key, or far too long and even for a measurement."""
    if len(values) < 3 or values.nunique() < (1 if len(values) < 100 else 0.99) * len(values):
        return False
    name = str(values.name)
    words = name.lower().replace("-", "_").replace(" ", "_").replace(".", "_").split("_")
    named = words[-1] in ("id", "key", "index", "no", "nr", "number", "code") or words[0] == "id"
    dense = int(values.max()) - int(values.min()) < 2 * len(values)
    long_code = values.min() >= 10**7 and len(str(values.min())) == len(str(values.max()))
    counting = len(values) >= 20 and (
        dense or values.is_monotonic_increasing and values.diff().median() <= 10
    )
    return (
        named
        or name.endswith(("Id", "ID"))
        or bool(counting or (long_code and len(values) >= 20))
        or list(values) == list(range(values.iloc[0], values.iloc[0] + len(values)))
    )


def learn_column(values: pd.Series, kind: str) -> Column:
    known = values.dropna()
    column = Column(checks.plain(values.name), kind, str(values.dtype), len(known) < len(values))
    if isinstance(values.dtype, pd.CategoricalDtype) and column.is_label:
        column.categories = [_level(value) for value in values.cat.categories]
        column.ordered = bool(values.cat.ordered)
    if known.empty:
        return column
    if column.is_label:
        column.levels = _levels(known, kind)
        if types.is_datetime64_any_dtype(known):
            column.dtype = "str"
        return column

    if kind == "date":
        dates = as_dates(known)
        if type(known.iloc[0]) is datetime.date:
            column.dtype = "date"
        elif not isinstance(values.dtype, pd.PeriodDtype):
            column.dtype = str(dates.dtype)
        column.date_form = _date_form(dates)
        column.origin = int(_ticks(dates, column.date_form).min())
    else:
        numbers = as_numbers(known)
        if kind == "integer" and (wrong := numbers % 1 != 0).any():
            raise ValueError(
                f"Column {values.name!r} is not all integers: it has {numbers[wrong].iloc[0]}."
            )
        if kind == "integer":
            column.origin = int(numbers.min())
        if not types.is_numeric_dtype(values) or (
            kind == "number" and not types.is_float_dtype(values)
        ):
            column.dtype = "Int64" if kind == "integer" else "float64"
    x = column.numbers(known)
    column.decimals, step = grid_step(x)
    distinct = np.unique(x)
    column.marginal = Marginal.learn(x, step)
    if len(distinct) == 1 or len(distinct) <= min(_FEW_LEVELS, len(x) // 10):
        column.levels = distinct.tolist()  # a few recurring values are learned like categories
    return column


def _level(value: Any) -> Level:
    value = checks.plain(value)
    return value if isinstance(value, Level) else str(value)


def _levels(known: pd.Series, kind: str) -> list[Level]:
    levels = sorted({spelling(v): _level(v) for v in known.unique()}.values(), key=spelling)
    if len(levels) > (2 if kind == "boolean" else checks.MAX_CATEGORIES):
        limit = (
            "a boolean has 2" if kind == "boolean" else f"the limit is {checks.MAX_CATEGORIES:,}"
        )
        raise ValueError(
            f"Column {known.name!r} has {len(levels):,} different values, and {limit}. Merge the "
            f"rare ones, or leave it out with the type 'ignore' (--type '{known.name}=ignore')."
        )
    return levels
