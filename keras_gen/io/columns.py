"""Decide what a column of text holds. Where that is ambiguous, say so rather than guess."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_gen.io.cells import (
    Array,
    Cells,
    byte_range,
    cast,
    distinct,
    every,
    looked_up,
    matches,
    plain_column,
    some,
    to_series,
)
from keras_gen.io.dates import DATE, are_serials, dates_of_numbers, dates_of_text
from keras_gen.io.numbers import NUMBER, Marks, are_codes, parse_numbers, plain_numbers
from keras_gen.io.times import times_of_numbers
from keras_gen.io.writing import unguarded

KINDS = ("number", "integer", "category", "boolean", "date", "time", "identifier", "ignore")
# Among words, "Na", "None" and "-" may well be answers; among numbers and dates they are not.
_GAPS_IN_WORDS = {"", "NA", "N/A", "n/a", "n.a.", "NaN", "nan", "NaT", "NULL", "null", "#N/A"}
_GAPS_IN_WORDS |= {"<NA>", "\\N"}
GAPS = {
    spelling
    for gap in (*_GAPS_IN_WORDS, "none", "nil", "missing", "?", "-", "--", "–", "—", ".", "..")
    for spelling in (gap, gap.lower(), gap.upper(), gap.capitalize())
}
_TRUE, _FALSE = ("true", "yes", "y", "t", "1"), ("false", "no", "n", "f", "0")
_NUMERIC = (pa.int64(), pa.float64())
_SAMPLE = 400
_NAMED_DATE = re.compile(r"(?i)(?<![a-z])(?<!to.)date(?![a-z])")  # but not "sales to date"


def kind_of_cell(cell: str) -> str:
    """One of "number", "date", "boolean", "gap" and "word"."""
    if cell in GAPS:
        return "gap"
    if cell.lower() in ("true", "false"):
        return "boolean"
    # The usual cases first, since the full patterns take 10 ms to compile.
    if cell.removeprefix("-").replace(".", "", 1).isdigit():
        return "number"
    if not re.match(r"(?i)[^a-z]|q\d|inf|[a-z]{3,9}\W+(\d|[a-z]{3,9}\W+\d)", cell):
        return "word"
    if re.fullmatch(r"\d{4}-\d\d-\d\d", cell):
        return "date"
    if re.fullmatch(NUMBER, cell):
        return "number"
    return "date" if re.fullmatch(DATE, cell, re.I) else "word"


def interpret(column: pd.Series, kind: str | None = None) -> pd.Series:
    """A column of text as numbers, booleans, dates or text, just as a file's would be read."""
    return to_series(convert(Cells.of(column), kind, Marks(), None), column)


def as_times(column: pd.Series) -> pd.Index:
    """A time column as dates or whole numbers."""
    if column.dtype.kind not in "Miuf":  # times recur, so each is read once
        rows, values = pd.factorize(column, use_na_sentinel=False)
        known = plain_column(pd.Series(np.asarray(values), name=column.name).infer_objects())
        if isinstance(known.dtype, pd.PeriodDtype):
            known = known.dt.to_timestamp()
        elif known.dtype.kind not in "Miuf":
            cells = replace(Cells.of(known), place=lambda i: f"row {(rows == i).argmax() + 1}")
            kind = "date" if cast(cells.text, pa.float64()) is None else "number"
            known = to_series(convert(cells, kind, Marks(), None), known)
        column = known.take(rows)
    column = plain_column(column)
    return pd.DatetimeIndex(column) if column.dtype.kind == "M" else times_of_numbers(column)


def may_change(name: str, column: Array) -> bool:
    """Whether `convert` has anything to decide."""
    return column.type == pa.string() or bool(_NAMED_DATE.search(name))


def convert(cells: Cells, kind: str | None, marks: Marks, order: str | None) -> Array:
    """`kind` overrides what is inferred; `order` is that of day, month and year."""
    values = cells.text
    if values.type == pa.string():  # plain numbers need no sample, and no search for gaps
        values = plain_numbers(values, marks) if kind in (None, "number", "integer") else None
        if values is None or (kind is None and are_codes(cells.text)):
            values = _tidied(cells, kind, marks, order)
    if kind is None and _NAMED_DATE.search(str(cells.name)) and values.type in _NUMERIC:
        numbers = values.to_pandas()
        return pa.array(dates_of_numbers(numbers)) if are_serials(numbers) else values
    return values


def _tidied(cells: Cells, kind: str | None, marks: Marks, order: str | None) -> Array:
    text = cells.text
    if byte_range(text)[0] <= ord(" "):
        text = pc.ascii_trim(text, " \t\r\n\0")
    if (kind := kind or _kind(text)) in ("category", "time", "identifier", "ignore"):
        return _words(text, keep_spelling=kind == "identifier")
    cells = replace(cells, text=_without(text, GAPS))
    if kind == "date":
        return dates_of_text(cells, order)
    if kind != "boolean":
        return parse_numbers(cells, marks)
    words = distinct(cells.text)
    lower = pc.ascii_lower(words)
    cells.require("true and false", words, pc.is_in(lower, pa.array(_TRUE + _FALSE)))
    return looked_up(cells.text, words, pc.is_in(lower, pa.array(_TRUE)))


def _without(text: Array, gaps: set[str]) -> Array:
    is_gap = pc.is_in(text, pa.array(gaps, pa.string()))
    return pc.if_else(is_gap, None, text) if some(is_gap) else text


def _sample(text: Array) -> Counter[str]:
    """In slices, since `take` would first join the chunks."""
    starts = range(0, len(text), max(len(text) // 8, _SAMPLE // 8))
    cells = (cell for start in starts for cell in text[start : start + _SAMPLE // 8].to_pylist())
    return Counter(cell for cell in cells if cell and cell not in GAPS)


def _kind(text: Array) -> str:
    sample = _sample(text)
    if len(text) > _SAMPLE and sample.total() < _SAMPLE // 4:  # mostly gaps
        sample = _sample(_without(text, GAPS).drop_null())
    if not sample:  # a column of nothing but "None" may mean it
        return "number" if _without(text, _GAPS_IN_WORDS).null_count == len(text) else "category"
    kinds = {cell: kind_of_cell(cell) for cell in sample}
    for kind in ("number", "boolean", "date"):
        strays = [count for cell, count in sample.items() if kinds[cell] != kind]
        # Many different words make a column of codes; a few are strays, to be reported.
        few = kind != "boolean" and len(strays) <= 3
        if sum(strays) <= (0.5 if few else 0.1) * sample.total():
            if kind == "number":
                return "category" if are_codes(_without(text, GAPS)) else kind
            return "category" if _are_seasons(set(sample)) else kind
    return "category"


def _are_seasons(cells: set[str]) -> bool:
    """Such as 2009-10 and 2010-11, which are no months."""
    years = (re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", cell) for cell in cells)
    return len(cells) > 1 and all(y and (int(y[2]) - int(y[1])) % 100 == 1 for y in years)


def _words(text: Array, keep_spelling: bool) -> Array:
    words = _without(text, {""} if keep_spelling else _GAPS_IN_WORDS)
    if not keep_spelling and text.null_count < words.null_count < len(words):
        regions = "[A-Z]{2}|EMEA|APAC|LATAM"  # NA is Namibia, or North America
        if every(matches(words[:_SAMPLE], regions)) and every(matches(words, regions)):
            words = _without(text, _GAPS_IN_WORDS - {"NA"})
    low, high = byte_range(words)
    guarded = low <= ord("'") and some(pc.starts_with(words, "'"))
    accents = "[\u0300-\u036f]"  # apart from their letters, as macOS writes them
    if guarded or (high >= 0xCC and some(pc.match_substring_regex(words, accents))):
        keys = distinct(words)
        plain = [unguarded(key) for key in keys.to_pylist()]
        plain = plain if keep_spelling else [unicodedata.normalize("NFC", key) for key in plain]
        return looked_up(words, keys, pa.array(plain, pa.string()))
    return words
