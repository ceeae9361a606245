"""Decide what a column of text holds. Where that is ambiguous, say so rather than guess."""

import functools
import re
import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_gen.io.cells import (
    Array,
    Cells,
    cast,
    distinct,
    every,
    looked_up,
    matches,
    plain_column,
    some,
    to_frame,
)
from keras_gen.io.dates import DATE, are_serials, dates_of_numbers, dates_of_text
from keras_gen.io.numbers import NUMBER, Marks, are_codes, parse_numbers, whole_numbers
from keras_gen.io.writing import unguarded
from keras_gen.io.years import dates_of_years

KINDS = ("number", "integer", "category", "boolean", "date", "identifier", "ignore")
NUMERIC = (None, "number", "integer")
# Among words, "Na", "None" and "-" may well be answers; among numbers and dates they are not.
_GAPS_IN_WORDS = {"", "NA", "N/A", "n/a", "n.a.", "NaN", "nan", "NaT", "NULL", "null", "#N/A"}
_GAPS_IN_WORDS |= {"<NA>", "\\N"}
GAPS = {
    spelling
    for gap in (*_GAPS_IN_WORDS, "none", "nil", "missing", "?", "-", "--", "–", "—", ".", "..")
    for spelling in (gap, gap.lower(), gap.upper(), gap.capitalize())
}
_TRUE, _FALSE = ("true", "yes", "y", "t", "1"), ("false", "no", "n", "f", "0")
_PATTERNS = {"number": NUMBER, "date": f"(?i:{DATE})", "boolean": "(?i:true|false)"}
_SAMPLE = 400


@functools.cache
def _pattern(kind: str) -> re.Pattern:
    return re.compile(_PATTERNS[kind])


def kind_of_cell(cell: str) -> str:
    """ "number", "date", "boolean", "gap" or "word"."""
    if cell in GAPS:
        return "gap"
    if cell.removeprefix("-").replace(".", "", 1).isdigit():
        return "number"
    kinds = ("date", "number") if re.search(r"\d|^.?[iI]nf", cell) else ("boolean",)
    return next((kind for kind in kinds if _pattern(kind).fullmatch(cell)), "word")


def interpret(column: pd.Series, kind: str | None = None) -> pd.Series:
    """A column of text as numbers, booleans, dates or text, just as a file's would be read."""
    values = convert(Cells.of(column), kind, Marks(), None)
    return to_frame([values], [0])[0].set_axis(column.index).rename(column.name)


def convert(cells: Cells, kind: str | None, marks: Marks, order: str | None) -> Array:
    """`kind` overrides what is inferred; `order` is that of day, month and year."""
    values = cells.text if cells.text.type == pa.float64() else None
    if values is None and kind in NUMERIC:
        values = whole_numbers(cells.text)
    if values is None:
        values = _converted(cells, kind, marks, order)
    named_date = re.search(r"(^|[\W_])date($|[\W_])", str(cells.name), re.I)
    if named_date and kind is None and values.type in (pa.int64(), pa.float64()):
        numbers = values.to_pandas()
        return pa.array(dates_of_numbers(numbers)) if are_serials(numbers) else values
    return values


def _converted(cells: Cells, kind: str | None, marks: Marks, order: str | None) -> Array:
    text = pc.ascii_trim(cells.text, " \t\r\n\0")
    cells = replace(cells, text=_without(text, GAPS))
    if kind is None and cells.text.null_count == len(text):  # all "None", say
        kind = "number" if _without(text, _GAPS_IN_WORDS).null_count == len(text) else "category"
    kind = kind or _kind(cells.text)
    if kind in NUMERIC:
        return parse_numbers(cells, marks)
    if kind == "date":
        return dates_of_text(cells, order)
    if kind == "boolean":
        words = distinct(cells.text)
        lower = pc.ascii_lower(words)
        cells.require("true and false", words, pc.is_in(lower, pa.array(_TRUE + _FALSE)))
        return looked_up(cells.text, words, pc.is_in(lower, pa.array(_TRUE)))
    return _words(text, keep_spelling=kind == "identifier")


def _without(text: Array, gaps: set[str]) -> Array:
    is_gap = pc.is_in(text, pa.array(gaps, pa.string()))
    return pc.if_else(is_gap, None, text) if some(is_gap) else text


def _kind(text: Array) -> str:
    known = text.drop_null()
    # Slices, since `take` would first join the chunks.
    starts = range(0, len(known), max(len(known) // 8, _SAMPLE // 8))
    cells = [cell for start in starts for cell in known[start : start + _SAMPLE // 8].to_pylist()]
    sample = pa.array(cells, pa.string())
    for kind in ("number", "boolean", "date"):
        strays = sample[:0]
        if kind != "number" or cast(sample, pa.float64()) is None:
            strays = sample.filter(pc.invert(matches(sample, _PATTERNS[kind])))
        # Many different words make a column of codes; a few are strays, to be reported.
        few = kind != "boolean" and len(distinct(strays)) <= 3
        if len(strays) <= (0.5 if few else 0.1) * len(sample):
            if kind == "number" and whole_numbers(known) is None and are_codes(known):
                return "category"
            return "category" if kind == "date" and _are_seasons(set(cells)) else kind
    return "category"


def _are_seasons(cells: set[str]) -> bool:
    """Such as 2009-10 and 2010-11, which are no months."""
    years = (re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", cell) for cell in cells)
    return len(cells) > 1 and all(y and (int(y[2]) - int(y[1])) % 100 == 1 for y in years)


def _words(text: Array, keep_spelling: bool) -> Array:
    words = _without(text, {""} if keep_spelling else _GAPS_IN_WORDS)
    if words.null_count > text.null_count and words.null_count < len(words):
        regions = "[A-Z]{2}|EMEA|APAC|LATAM"  # NA is Namibia, or North America
        if every(matches(words[:_SAMPLE], regions)) and every(matches(words, regions)):
            words = _without(text, {""} if keep_spelling else _GAPS_IN_WORDS - {"NA"})
    split_accents = not keep_spelling and not every(pc.string_is_ascii(words))
    if some(pc.starts_with(words, "'")) or (split_accents and _has_combining_marks(words)):
        keys = distinct(words)
        plain = [unguarded(key) for key in keys.to_pylist()]
        plain = plain if keep_spelling else [unicodedata.normalize("NFC", key) for key in plain]
        return looked_up(words, keys, pa.array(plain, pa.string()))
    return words


def _has_combining_marks(words: Array) -> bool:
    """As macOS writes accents."""
    return some(pc.match_substring_regex(words, "[\u0300-\u036f]"))


def as_times(column: pd.Series) -> pd.Index:
    """A time column as dates or whole numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    column = plain_column(column.infer_objects().reset_index(drop=True))
    if isinstance(column.dtype, pd.CategoricalDtype):  # from Arrow's dictionaries
        return as_times(column)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    elif column.dtype.kind not in "Miuf":
        text = Cells.of(column).text
        column = interpret(column, "date" if cast(text, pa.float64()) is None else "number")
    if column.dtype.kind == "M":
        return pd.DatetimeIndex(column)
    numbers = column.to_numpy("float64", na_value=np.nan)
    if (wrong := ~np.isfinite(numbers) | (numbers != np.floor(numbers))).any():
        if (dates := dates_of_years(numbers)) is not None:
            return dates.rename(column.name)
        raise ValueError(
            f"Column {column.name!r} must hold dates, whole numbers or evenly spaced years, but "
            f"row {wrong.argmax() + 1} has {column[wrong.argmax()]}."
        )
    whole = column.astype("int64")
    dates = dates_of_numbers(whole) if (whole > 10**5).all() else None  # 20200131, 202001
    return pd.Index(whole if dates is None else dates)
