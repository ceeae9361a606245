"""Work out the type of a column, and learn what its values look like."""

import dataclasses
import datetime
import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from keras_gen import checks
from keras_gen.io.columns import interpret
from keras_gen.tables import headers, notations
from keras_gen.tables.columns import OTHER, Column, Level, as_numbers, interpreted, spelling
from keras_gen.tables.holders import Holders
from keras_gen.tables.identifiers import NEARLY_ALL, identifier_form, is_code
from keras_gen.tables.made_up import Identifier, as_text, is_whole
from keras_gen.tables.marginals import Marginal, grid_step, snapped, ties
from keras_gen.tables.ticks import as_dates, date_form, to_ticks

FEW_LEVELS = 20
POOLED_FROM = 0.05  # of the rows: fewer can go to the common values without distorting them
# Frequent numbers are learned like categories, which keeps their dependence sharp. The least
# share and rows of one that stands out from its neighbours, and of any other:
LEAST_SPIKE, LEAST_FREQUENT = (0.004, 20), (0.025, 150)
MOST_SPIKES = 24


def infer_kind(values: pd.Series) -> str:
    """Free text is "ignore"."""
    known = values.dropna().infer_objects()
    if known.empty:
        return "number"
    if types.is_bool_dtype(known):
        return "boolean"
    if types.is_datetime64_any_dtype(known) or isinstance(known.iloc[0], datetime.date | pd.Period):
        return "date"
    if types.is_timedelta64_dtype(known) or types.is_complex_dtype(known):
        raise ValueError(f"Column {values.name!r} has type {known.dtype}; convert it to numbers.")
    if notations.date_notation(known):
        return "date"
    if len(times := interpreted(known, "time").dropna()) and notations.time_notation(times):
        return "time"
    if types.is_numeric_dtype(known) or types.infer_dtype(known) == "decimal":
        return _numeric_kind(known)
    return "identifier" if identifier_form(known) else _text_kind(known)


def _text_kind(known: pd.Series) -> str:
    """What a file's column would be. A few different numbers keep their spelling, as labels."""
    text = known.astype("str")
    n_values = text.nunique()
    labels = known.dtype == "category" or n_values <= FEW_LEVELS or headers.is_key(known.name)
    try:
        read = interpret(text).dropna()
    except ValueError:  # for a stray word, or an ambiguous notation
        if not labels:
            raise
        read = text
    if read.dtype.kind == "M":
        return "date"
    if read.dtype.kind in "iuf" and not labels:
        return _numeric_kind(read)
    is_text = n_values > max(NEARLY_ALL * len(text), 2)
    return "ignore" if is_text and not is_code(text.iloc[:: len(text) // 2000 + 1]) else "category"


def _numeric_kind(known: pd.Series) -> str:
    name, is_integer = known.name, types.is_integer_dtype(known)
    if not (is_integer or (types.is_float_dtype(known) and is_whole(known))):
        return "number"
    if identifier_form(known):
        return "identifier"
    coded = headers.is_code_of_things(name)
    too_wide = is_integer and int(known.max()) - int(known.min()) > 2**53  # for a float
    if too_wide or (coded and known.nunique() > FEW_LEVELS):
        return "category"
    return "integer" if is_integer else "number"


def learn_column(
    values: pd.Series, kind: str, holders: Holders, most_levels: int = FEW_LEVELS
) -> Column:
    values = interpreted(values, kind)
    present = values.notna().to_numpy()
    known, holders = values[present], holders[present]
    column = Column(checks.plain(values.name), kind, str(values.dtype), not present.all())
    if known.empty:
        return column
    if column.is_label:
        return _learn_labels(column, known, holders)
    _learn_form(column, known)
    x = column.numbers(known, strict=kind == "time")
    x, holders = x[~np.isnan(x)], holders[~np.isnan(x)]
    if not holders.common(np.zeros(len(x), int)).any():
        return Column(column.name, kind, "float64" if column.notation else column.dtype, True)
    column.decimals, step = grid_step(x)
    x = snapped(x, column.decimals)
    if kind in ("date", "integer"):  # the least value may be rare, so it cannot be the origin
        shift = round(Marginal.learn(x, step, holders).ends[0])
        column.origin, x = column.origin + shift, x - shift
    column.marginal = Marginal.learn(x, step, holders)

    distinct, codes, counts = np.unique(x, return_inverse=True, return_counts=True)
    common = holders.common(codes)
    few = len(distinct) <= max(min(most_levels, len(x) // 10), 2)
    if few and counts[~common].sum() < POOLED_FROM * len(x):  # they are learned like categories
        column.levels, column.counts = distinct[common].tolist(), counts[common]
        return column
    spiked = counts >= max(LEAST_FREQUENT[0] * len(x), LEAST_FREQUENT[1])
    tied = ties(distinct, counts, step)
    spiked[tied] |= counts[tied] >= max(LEAST_SPIKE[0] * len(x), LEAST_SPIKE[1])
    spiked[np.argsort(-counts * spiked, kind="stable")[MOST_SPIKES:]] = False
    column.rest = without_spikes(column, x, spikes := distinct[spiked & common], holders)
    column.spikes = spikes.tolist() if column.rest else []
    return column


def without_spikes(
    column: Column, x: np.ndarray, spikes: np.ndarray, holders: Holders
) -> Marginal | None:
    """None if there are no spikes, or too few other values to hide their extremes."""
    assert column.marginal
    rows = ~np.isin(x, spikes) & ~np.isnan(x)
    enough = holders[rows].count(np.zeros(rows.sum(), int)).sum() >= 4 * holders.min_count
    return (
        Marginal.learn(x[rows], column.marginal.step, holders[rows])
        if len(spikes) and enough
        else None
    )


def _learn_form(column: Column, known: pd.Series) -> None:
    """Sets how quantities are written, and a first origin."""
    if column.kind == "time":
        column.notation = notations.time_notation(known, declared=True)
        if not column.notation:
            raise ValueError(f"Column {column.name!r} must hold times such as 17:45 or 1745.")
    elif column.kind == "date":
        column.notation = notations.date_notation(known, declared=True)
        if column.notation:
            dates = notations.read_dates(known, column.notation).dropna()
        else:
            dates = as_dates(known)
            if type(known.iloc[0]) is datetime.date:
                column.dtype = "date"
            elif not isinstance(known.dtype, pd.PeriodDtype):
                column.dtype = str(dates.dtype)
        column.date_form = date_form(dates)
        column.origin = int(to_ticks(dates, column.date_form).min())
    else:
        numbers, is_integer = as_numbers(known), column.kind == "integer"
        if is_integer and (wrong := numbers.to_numpy("float64") % 1 != 0).any():
            raise ValueError(
                f"Column {column.name!r} is not all integers: it has {numbers[wrong].iloc[0]}."
            )
        if is_integer:
            column.origin = int(numbers.min())
            if int(numbers.max()) - column.origin > 2**53:
                raise ValueError(
                    f"The integers of column {column.name!r} lie too far apart to be kept exactly. "
                    "Give it the type 'identifier', 'category' or 'number'."
                )
        if not types.is_numeric_dtype(known) or not (is_integer or types.is_float_dtype(known)):
            column.dtype = "Int64" if is_integer else "float64"
    if column.dtype == "category":
        column.dtype = "str"


def _level(value: Any) -> Level:
    value = checks.plain(value)
    return value if isinstance(value, Level) else str(value)


def _learn_labels(column: Column, known: pd.Series, holders: Holders) -> Column:
    seen = sorted({spelling(v): _level(v) for v in known.unique().tolist()}.items())
    if column.kind == "boolean" and len(seen) > 2:
        raise ValueError(f"Column {known.name!r} has {len(seen):,} values, and a boolean has 2.")
    levels = [level for _, level in seen]
    codes = dataclasses.replace(column, levels=levels).numbers(known).astype(int)
    common, counts = holders.common(codes), np.bincount(codes)
    column.levels = [level for level, kept in zip(levels, common) if kept]
    column.counts, rare = counts[common], known[~common[codes]]
    if types.is_datetime64_any_dtype(known):
        column.dtype = "str"
    if len(rare) >= POOLED_FROM * len(known) and holders.common(np.zeros_like(codes)).any():
        if (~common).sum() > FEW_LEVELS and is_code(as_text(rare.iloc[:2000])):
            column.stand_in = Identifier.learn(known, column.name, "code")
            column.dtype = column.stand_in.dtype
        if column.stand_in or all(isinstance(level, str) for level in levels):
            column.n_pooled = int((~common).sum())
            column.counts = np.append(column.counts, len(rare))
    if isinstance(known.dtype, pd.CategoricalDtype) and not column.stand_in:
        # The unused steps of a scale tell nothing; any other unused category may be someone's.
        column.ordered, kept, used = bool(known.cat.ordered), set(column.levels), set(levels)
        every = map(_level, known.cat.categories)
        column.categories = [c for c in every if c in kept or (column.ordered and c not in used)]
        column.categories += [OTHER] * bool(column.n_pooled and OTHER not in kept)
    if column.is_empty and re.match("u?int|bool", column.dtype):
        column.dtype = "float64"
    return column
