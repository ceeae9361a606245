"""A user's table, in memory or in a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io import large
from keras_gen.io.reading import read_table


@dataclass
class Source:
    """`frame` is the table; or, of the Parquet file at `path`, enough to show what it holds.

    Attributes:
        adapted: Whether the model has just learned its columns from this very table.
    """

    frame: pd.DataFrame
    path: Any
    n_rows: int
    sample_weight: Any = None
    adapted: bool = False

    @classmethod
    def of(cls, table: Any, sample_weight: Any = None) -> "Source":
        if large.is_parquet(table):
            frame, n_rows = as_frame(large.parquet_sample(table)), large.parquet_rows(table)
            source = cls(frame, None if large.parquet_fits(table) else table, n_rows)
        else:
            source = cls(frame := as_frame(table), None, len(frame))
        if sample_weight is not None:
            weights = checks.weights(sample_weight)
            source.sample_weight = checks.one_per_row("sample_weight", weights, source.n_rows)
        return source

    def parts(self) -> Iterator[pd.DataFrame]:
        return iter([self.frame]) if self.path is None else large.parquet_parts(self.path)


def as_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, np.ndarray) and table.ndim > 2:
        raise ValueError(f"A table has rows and columns; got an array of shape {table.shape}.")
    frame = read_table(table) if isinstance(table, str | Path) else pd.DataFrame(table)
    if frame.empty:
        raise ValueError(f"The table is empty: its shape is {frame.shape}.")
    checks.count("The number of columns", frame.shape[1], checks.MAX_COLUMNS)
    checks.distinct_columns(frame.columns)
    if odd := [name for name in frame if not isinstance(checks.plain(name), str | int)]:
        raise ValueError(f"Column names must be text or whole numbers; got {odd[0]!r}.")
    return frame


def is_nested(values: pd.Series) -> bool:
    """Whether cells hold lists, dictionaries or arrays."""
    if values.dtype != object and not isinstance(values.dtype, pd.ArrowDtype):
        return False
    return not all(map(pd.api.types.is_scalar, values.dropna().astype(object)))
