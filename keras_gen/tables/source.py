"""From a user's table, in memory or in a file, to its encoding and its codes."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io import large
from keras_gen.io.names import chosen_name
from keras_gen.io.reading import read_table
from keras_gen.tables.columns import Column
from keras_gen.tables.encoding import Encoding
from keras_gen.tables.inference import infer_kind, learn_column


@dataclass(frozen=True)
class Source:
    """`frame` is the table; or, of the Parquet file at `path`, enough to show what it holds."""

    frame: pd.DataFrame
    path: Any
    n_rows: int
    sample_weight: Any = None

    @classmethod
    def of(cls, table: Any, sample_weight: Any = None) -> "Source":
        if large.is_parquet(table):
            frame = as_frame(large.parquet_sample(table))
            return cls(frame, table, large.parquet_rows(table), sample_weight)
        frame = as_frame(table)
        return cls(frame, None, len(frame), sample_weight)

    def codes(self, encoding: Encoding) -> np.ndarray:
        encoding.require_columns(self.frame)
        if self.path is None:
            return encoding.codes(self.frame)
        return large.spill(map(encoding.codes, large.parquet_parts(self.path)))


def as_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, np.ndarray) and table.ndim > 2:
        raise ValueError(f"A table has rows and columns; got an array of shape {table.shape}.")
    frame = read_table(table) if isinstance(table, str | Path) else pd.DataFrame(table)
    if frame.empty:
        raise ValueError(f"The table is empty: its shape is {frame.shape}.")
    checks.count("The number of columns", frame.shape[1], checks.MAX_COLUMNS)
    if frame.columns.has_duplicates:
        raise ValueError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}.")
    if odd := [name for name in frame if not isinstance(checks.plain(name), str | int)]:
        raise ValueError(f"Column names must be text or whole numbers; got {odd[0]!r}.")
    return frame


def learn_encoding(table: pd.DataFrame, types: dict[Any, str]) -> Encoding:
    kinds = {chosen_name("column", name, table.columns): kind for name, kind in types.items()}
    kinds = {checks.plain(name): kinds.get(name) or infer_kind(table[name]) for name in table}
    columns = [learn_column(table[name], kind) for name, kind in kinds.items() if kind != "ignore"]
    encoding = Encoding(columns, [name for name, kind in kinds.items() if kind == "ignore"])
    encoding.check_size()
    return encoding


def follow(encoding: Encoding, table: pd.DataFrame) -> Encoding:
    """The same slots, with each number's range, rounding and distribution taken from `table`."""
    encoding.require_columns(table)
    return Encoding([_follow(c, table[c.name]) for c in encoding.columns], encoding.ignored)


def _follow(column: Column, values: pd.Series) -> Column:
    if column.is_label or values.isna().all():
        return column  # `codes` refuses an unknown category
    if column.marginal and not column.levels:
        learned = learn_column(values, column.kind)
        return dataclasses.replace(learned, levels=[], has_gaps=column.has_gaps)
    numbers = column.numbers(values)
    if (new := ~np.isin(numbers, column.levels) & ~np.isnan(numbers)).any():
        raise ValueError(
            f"Column {column.name!r} has {checks.plain(values[new].iloc[0])!r}, but the model was "
            f"built for only {len(column.levels)} other values there. Call adapt on the new table "
            "to start afresh, or make a new model."
        )
    return column
