"""Write a table back with the cells that were given as they were, and new ones like them."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_string_dtype
from pandas.tseries.api import guess_datetime_format

from keras_gen.io.dates import SERIAL_ORIGIN
from keras_gen.io.numbers import CURRENCY, SPACE, UNIT
from keras_gen.io.writing import unguarded


@dataclass(frozen=True)
class Given:
    """`table` was read from `cells`: a CSV's text, or what a workbook or Parquet file has typed."""

    table: pd.DataFrame
    cells: pd.DataFrame

    def restore(self, result: pd.DataFrame, path: str | Path | None) -> pd.DataFrame:
        """`result`, which is `table` with gaps filled or columns added, to be written to `path`."""
        suffix, columns = Path(path or "").suffix.lower(), {}
        for name, new in result.reset_index(drop=True).items():
            if name in self.table:
                cells = self.cells.iloc[:, self.table.columns.get_loc(name)]
                name, new = cells.name, _column(self.table[name], cells, new, suffix)
            while name in columns:
                name += "_"
            columns[name] = new
        return pd.DataFrame(columns)


def _column(values: pd.Series, cells: pd.Series, new: pd.Series, suffix: str) -> pd.Series:
    filled = values.isna() & new.notna()
    if pd.api.types.infer_dtype(cells[values.notna()]) in ("string", "empty"):
        # A format with types takes the values, unless they would drop a unit.
        unit = values.dtype.kind in "if" and re.search(UNIT, "".join(map(str, cells.dropna())))
        typed = suffix == ".npy" or (suffix in (".parquet", ".xlsx") and not unit)
        return new if typed and not is_string_dtype(values.dtype) else _merged(values, cells, new)
    if suffix in (".npy", ".parquet"):  # a column of these has a single type
        mixed = cells.dtype == object and cells.dropna().map(type).nunique() > 1
        return new if filled.any() or mixed or suffix == ".npy" else cells
    return cells.astype(object).mask(filled, new.astype(object)) if filled.any() else cells


def _merged(values: pd.Series, cells: pd.Series, new: pd.Series) -> pd.Series:
    """Text: the given cells, with each new value in the spelling of the column."""
    text = cells.astype(object).map(lambda cell: unguarded(str(cell)), na_action="ignore")
    known, filled = values.notna(), values.isna() & new.notna()
    text = text.where(known | (text != ""))
    if not filled.any():
        return text
    firsts = known & ~values.duplicated()
    seen = dict(zip(values[firsts], text[firsts].map(str.strip)))
    spell = _speller(values[firsts], list(seen.values()))
    return text.astype(object).mask(
        filled, new[filled].astype(object).map(lambda value: seen.get(value) or spell(value))
    )


def _speller(values: pd.Series, text: list[str]) -> Callable[[Any], str]:
    if text and values.dtype.kind == "M":
        return _date_speller(values, text)
    if not text or values.dtype.kind not in "if":
        return str
    before = re.search(f"^[-−(]?({CURRENCY}{SPACE}?)", text[0])
    after = re.search(rf"\d-?({SPACE}?{UNIT})", text[0])
    fractions = (cell for cell, value in zip(text, values) if value % 1)
    mark = (re.findall("[.,]", next(fractions, "")) or ".")[-1]

    def spell(value: Any) -> str:
        digits = str(abs(value)) if value % 1 else str(abs(int(value)))
        dressed = (
            before[1] if before else "",
            digits.replace(".", mark),
            after[1] if after else "",
        )
        return "-" * (value < 0) + "".join(dressed)

    return spell


def _date_speller(values: pd.Series, text: list[str]) -> Callable[[Any], str]:
    if re.fullmatch(r"\d{5}(\.\d+)?", text[0]):
        return lambda date: np.format_float_positional(
            (date - SERIAL_ORIGIN) / pd.Timedelta(days=1), 6, trim="-"
        )
    with warnings.catch_warnings(action="ignore"):
        for form in filter(None, (guess_datetime_format(text[0], dayfirst=d) for d in (0, 1))):
            dates = pd.to_datetime(text, format=form, errors="coerce", utc="%z" in form)
            if "%z" not in form and (dates == values.dt.tz_localize(None).to_numpy()).all():
                return lambda date: date.strftime(form)
    return lambda date: str(date).removesuffix(" 00:00:00")
