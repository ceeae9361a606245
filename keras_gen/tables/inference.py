"""Work out the type of a column, and learn what its values look like."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from keras_gen import checks
from keras_gen.io.dates import DATE
from keras_gen.tables.columns import Column, Level, as_numbers, spelling
from keras_gen.tables.marginals import Marginal, grid_step
from keras_gen.tables.ticks import as_dates, date_form, to_ticks

_FEW_LEVELS = 20
_NEARLY_ALL = 0.9
_KEY_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|no|nr|number|code)$|^id[\W_])|I[dD]$")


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
    """Distinct, and counting, named like a key, or long codes of one length."""
    n, low, high = len(values), int(values.min()), int(values.max())
    if n < 3 or values.nunique() < (1 if n < 100 else 0.99) * n:
        return False
    counts = high - low < n and values.is_monotonic_increasing
    fills_its_range = high - low < 2 * n
    long_codes = low >= 10**7 and len(str(low)) == len(str(high))
    named = _KEY_NAME.search(str(values.name))
    return bool(named or counts or (n >= 20 and (fills_its_range or long_codes)))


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
        column.date_form = date_form(dates)
        column.origin = int(to_ticks(dates, column.date_form).min())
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
