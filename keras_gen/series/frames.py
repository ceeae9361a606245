"""Which columns of a DataFrame are what, and the series that they hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io.columns import as_times
from keras_gen.series.assembly import (
    Piece,
    assemble,
    attach_static,
    index_dates,
    one_per_series,
)
from keras_gen.series.panel import Panel, Schema


@dataclass
class Columns:
    time: Any
    key: Any  # tells the series of a long table apart
    values: list
    covariates: list
    static: list
    named: dict[str, Any]  # the keywords that name columns

    @property
    def wide(self) -> bool:
        return len(self.values) > 1 and "channels" not in self.named

    def empty_panel(self) -> Panel:
        channels = self.values if "channels" in self.named else None
        return Panel([], self.wide or self.key is not None, channels, None, self.named)

    def keys(self, frame: pd.DataFrame) -> pd.Series:
        if frame[self.key].isna().any():
            raise ValueError(f"Row {np.argmax(frame[self.key].isna()) + 1} has no {self.key!r}.")
        return frame[self.key]


def find_columns(frame: pd.DataFrame, given: dict[str, Any], schema: Schema | None) -> Columns:
    """What `given` leaves unsaid comes from `schema`, or from the columns' names and types."""
    if frame.empty:
        raise ValueError("The DataFrame of series is empty.")
    remembered = {} if schema is None else schema.columns
    given = {k: v for k, v in remembered.items() if set(_listed(v)) <= set(frame.columns)} | given
    named = {k: v for k, v in given.items() if k not in ("covariates", "static") or are_names(v)}
    for name in (name for names in named.values() for name in _listed(names)):
        checks.option("column", name, list(frame.columns))
    time, key = frame_columns(frame, given)
    covariates, static = _listed(named.get("covariates")), _listed(named.get("static"))
    values = _listed(named.get("channels", named.get("value")))
    if not values:
        values = [name for name in frame if name not in (time, key, *covariates, *static)]
        values = ["y"] if "y" in values and (key is not None or time == "ds") else values
    columns = Columns(time, key, values, covariates, static, named)
    if not values or (columns.wide and key is not None):
        raise ValueError(
            f"Name the column to forecast as value=, from: {checks.listing(frame.columns)}."
        )
    return columns


def from_frame(frame: pd.DataFrame, given: dict[str, Any], schema: Schema | None) -> Panel:
    columns = find_columns(frame, given, schema)
    values, wide = columns.values, columns.wide
    dates, numbers = frame_dates(frame, columns.time), frame_numbers(frame, values)
    known = frame_numbers(frame, columns.covariates)
    if "covariates" in given and not columns.covariates:
        known = one_per_series(given["covariates"], 1, many=False)[0]
        if len(known) != len(frame):
            raise ValueError(f"covariates has {len(known)} rows, but the data has {len(frame)}.")
    groups: dict[Any, np.ndarray] = {values[0]: np.arange(len(frame))}
    if columns.key is not None:
        groups = frame.groupby(columns.keys(frame), sort=False, observed=True).indices
    elif wide:
        groups = {name: _observed_span(numbers[:, i], dates, name) for i, name in enumerate(values)}
    pieces: list[Piece] = [
        (
            checks.plain(name),
            numbers[rows, i : i + 1] if wide else numbers[rows],
            None if dates is None else dates[rows],
            known[rows],
        )
        for i, (name, rows) in enumerate(groups.items())
    ]
    panel = assemble(pieces, columns.empty_panel(), schema)
    if columns.static:
        firsts = [rows[0] for rows in groups.values()]
        attach_static(panel, frame_numbers(frame, columns.static)[firsts])
    return panel


def _listed(names: Any) -> list:
    return [] if names is None else list(names) if isinstance(names, list | tuple) else [names]


def are_names(value: Any) -> bool:
    return all(isinstance(name, str) for name in _listed(value))


def frame_columns(frame: pd.DataFrame, given: dict[str, Any]) -> tuple[Any, Any]:
    """The names of the time column and the id column; either may be None."""
    dated = list(frame.select_dtypes(include=["datetime", "datetimetz"]))
    time = given.get("time", "ds" if "ds" in frame else None)
    if time is None and len(dated) > 1:
        raise ValueError(f"Several columns hold dates: {checks.listing(dated)}. Name one as time=.")
    time = dated[0] if time is None and dated else time
    return time, given.get("id", "unique_id" if "unique_id" in frame else None)


def frame_dates(frame: pd.DataFrame, time: Any) -> pd.Index | None:
    dates = index_dates(frame) if time is None else as_times(frame[time])
    if dates is not None and dates.hasnans:
        raise ValueError(f"Row {np.argmax(dates.isna()) + 1} has no date.")
    return dates


def frame_numbers(frame: pd.DataFrame, names: list) -> np.ndarray:
    for name in names:
        if not pd.api.types.is_numeric_dtype(frame[name].infer_objects()):
            raise ValueError(
                f"Column {name!r} is not numeric. If it holds the dates or the names of the "
                "series, pass it as time= or id=; or name the column to forecast as value=."
            )
    return frame[names].to_numpy("float64", na_value=np.nan)


def _observed_span(values: np.ndarray, dates: pd.Index | None, name: Any) -> np.ndarray:
    """The rows from a wide column's first value to its last: the rest is padding."""
    order = np.arange(len(values)) if dates is None else dates.argsort(kind="stable")
    observed = np.flatnonzero(~np.isnan(values[order]))
    if not len(observed):
        raise ValueError(f"Series {name!r} is empty.")
    return order[observed[0] : observed[-1] + 1]
