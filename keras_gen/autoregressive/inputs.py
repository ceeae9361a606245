"""From arrays, lists and DataFrames to a `Panel`."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.autoregressive.panel import Panel, Schema, Series, series_label
from keras_gen.autoregressive.spacing import Spacing, infer_spacing
from keras_gen.io.columns import as_times
from keras_gen.io.large import as_array

KEYWORDS = ("time", "value", "id", "channels", "covariates", "static")
# A series before its dates are checked: name, values, dates, covariates.
Piece = tuple[Any, np.ndarray, pd.Index | None, np.ndarray | None]


def as_panel(data: Any, schema: Schema | None = None, **keywords: Any) -> Panel:
    """`schema`, from a trained model, supplies the keywords left out and is checked against."""
    for key in keywords:
        checks.option("argument", key, KEYWORDS)
    given = {key: value for key, value in keywords.items() if value is not None}
    if isinstance(data, Panel):
        panel = data
    elif isinstance(data, pd.DataFrame):
        remembered = {} if schema is None else schema.columns
        present = {key: names for key, names in remembered.items() if _has(data, names)}
        panel = _from_frame(data, {**present, **given}, schema)
    else:
        if misplaced := [key for key in given if key not in ("covariates", "static")]:
            raise ValueError(f"{misplaced[0]}= names columns, so it needs a DataFrame.")
        panel = _from_arrays(as_array(data), given.get("covariates"), schema)
    if given.get("static") is not None and not _are_names(given["static"]):
        _attach_static(panel, given["static"])
    return panel if schema is None else _conformed(panel, schema)


def _listed(names: Any) -> list:
    return [] if names is None else list(names) if isinstance(names, list | tuple) else [names]


def _are_names(value: Any) -> bool:
    return all(isinstance(name, str) for name in _listed(value))


def _has(frame: pd.DataFrame, names: Any) -> bool:
    return all(name in frame.columns for name in _listed(names))


def _from_arrays(data: Any, covariates: Any, schema: Schema | None) -> Panel:
    nested = isinstance(data, list | tuple) and len(data) > 0 and np.ndim(data[0]) > 0
    many = nested or (isinstance(data, np.ndarray) and data.ndim == 3)
    items = list(data) if many else [data]
    if not items:
        raise ValueError("The list of series is empty.")
    pieces: list[Piece] = []
    for index, (item, known) in enumerate(zip(items, one_per_series(covariates, len(items), many))):
        name = index if many or getattr(item, "name", None) is None else item.name
        values = checks.numeric(series_label(name, many), item)
        if values.ndim not in (1, 2) or values.size == 0:
            problem = "is empty" if values.size == 0 else "must be 1-D, or time × channels"
            raise ValueError(f"{series_label(name, many)} {problem}; its shape is {values.shape}.")
        pieces.append((name, values.reshape(len(values), -1), _index_dates(item), known))
    channels = list(range(np.shape(items[0])[1])) if np.ndim(items[0]) == 2 else None
    return _assemble(pieces, Panel([], many, channels), schema)


def one_per_series(covariates: Any, n_series: int, many: bool) -> list[Any]:
    """A 2-D array for each series, from one for all, or a list of them."""
    if covariates is None:
        return [None] * n_series
    listed = isinstance(covariates, list | tuple) and np.ndim(covariates[0]) > 0
    separate = many and (listed or np.ndim(covariates) == 3)
    if separate and len(covariates) != n_series:
        raise ValueError(f"There are {n_series} series, but covariates for {len(covariates)}.")
    items = covariates if separate else [covariates] * n_series
    arrays = [np.atleast_1d(checks.numeric("covariates", item)) for item in items]
    return [array[:, None] if array.ndim == 1 else array for array in arrays]


def _index_dates(item: Any) -> pd.Index | None:
    index = getattr(item, "index", None)
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    return index if isinstance(index, pd.DatetimeIndex) else None


def frame_columns(frame: pd.DataFrame, given: dict[str, Any]) -> tuple[Any, Any]:
    """The names of the time column and the id column; either may be None."""
    dated = list(frame.select_dtypes(include=["datetime", "datetimetz"]))
    time = given.get("time", "ds" if "ds" in frame else None)
    if time is None and len(dated) > 1:
        raise ValueError(f"Several columns hold dates: {checks.listing(dated)}. Name one as time=.")
    time = dated[0] if time is None and dated else time
    return time, given.get("id", "unique_id" if "unique_id" in frame else None)


def frame_dates(frame: pd.DataFrame, time: Any) -> pd.Index | None:
    dates = _index_dates(frame) if time is None else as_times(frame[time])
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


def _from_frame(frame: pd.DataFrame, given: dict[str, Any], schema: Schema | None) -> Panel:
    if frame.empty:
        raise ValueError("The DataFrame of series is empty.")
    named = {k: v for k, v in given.items() if k not in ("covariates", "static") or _are_names(v)}
    for name in (name for names in named.values() for name in _listed(names)):
        checks.option("column", name, list(frame.columns))
    time, key = frame_columns(frame, given)
    covariates, static = _listed(named.get("covariates")), _listed(named.get("static"))
    values = _listed(named.get("channels", named.get("value")))
    if not values:
        values = [name for name in frame if name not in (time, key, *covariates, *static)]
        values = ["y"] if "y" in values and (key is not None or time == "ds") else values
    wide = len(values) > 1 and "channels" not in named
    if not values or (wide and key is not None):
        raise ValueError(
            f"Name the column to forecast as value=, from: {checks.listing(frame.columns)}."
        )
    if key is not None and frame[key].isna().any():
        raise ValueError(f"Row {np.argmax(frame[key].isna()) + 1} has no {key!r}.")

    dates, numbers = frame_dates(frame, time), frame_numbers(frame, values)
    known = frame_numbers(frame, covariates)
    if "covariates" in given and not covariates:
        known = one_per_series(given["covariates"], 1, many=False)[0]
        if len(known) != len(frame):
            raise ValueError(f"covariates has {len(known)} rows, but the data has {len(frame)}.")
    groups: dict[Any, np.ndarray] = {values[0]: np.arange(len(frame))}
    if key is not None:
        groups = frame.groupby(key, sort=False, observed=True).indices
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
    form = Panel([], wide or key is not None, values if "channels" in named else None, None, named)
    panel = _assemble(pieces, form, schema)
    if static:
        _attach_static(panel, frame_numbers(frame, static)[[rows[0] for rows in groups.values()]])
    return panel


def _observed_span(values: np.ndarray, dates: pd.Index | None, name: Any) -> np.ndarray:
    """The rows from a wide column's first value to its last: the rest is padding."""
    order = np.arange(len(values)) if dates is None else dates.argsort(kind="stable")
    observed = np.flatnonzero(~np.isnan(values[order]))
    if not len(observed):
        raise ValueError(f"Series {name!r} is empty.")
    return order[observed[0] : observed[-1] + 1]


def _assemble(pieces: list[Piece], form: Panel, schema: Schema | None) -> Panel:
    checks.count("The number of channels", pieces[0][1].shape[1], checks.MAX_COLUMNS)
    spacing: Spacing | None = None
    if all(dates is not None for _, _, dates, _ in pieces):
        known_spacing = schema.spacing if schema else None
        spacing = known_spacing or infer_spacing([p[2].unique().sort_values() for p in pieces])  # type: ignore[union-attr]
    series = [_regular(piece, spacing, series_label(piece[0], form.many)) for piece in pieces]
    for one in series:
        sizes = [(s.values.shape[1], s.covariates.shape[1]) for s in (one, series[0])]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"{form.label(one)} has (channels, covariates) = {sizes[0]}; "
                f"the first has {sizes[1]}."
            )
    return dataclasses.replace(form, series=series, spacing=spacing)


def _regular(piece: Piece, spacing: Spacing | None, label: str) -> Series:
    """Sorted by date, with NaN at skipped dates."""
    name, values, dates, known = piece
    known = np.empty((len(values), 0)) if known is None else known
    if known.ndim != 2 or len(known) != len(values):
        raise ValueError(
            f"{label} has {len(values)} values, but covariates of shape {known.shape}."
        )
    for part, what in ((values, "value"), (known, "covariate")):
        for start, chunk in checks.row_chunks(part):
            if np.isinf(chunk).any():
                row = start + np.argwhere(np.isinf(chunk))[0, 0]
                place = f"position {row}" if dates is None else dates[row]
                raise ValueError(f"{label} has an infinite {what} at {place}.")
    if spacing is None or dates is None:
        return Series(name, values, known)
    if dates.has_duplicates:
        raise ValueError(
            f"{label} has a duplicate date: {dates[dates.duplicated()][0]}. Keep one row for each "
            "date, or name the column that tells series apart as id=."
        )
    order = dates.argsort()
    positions = spacing.positions(dates[order], label)
    both = np.full((positions[-1] + 1, values.shape[1] + known.shape[1]), np.nan)
    both[positions] = np.hstack([values, known])[order]
    values, known = np.split(both, [values.shape[1]], axis=1)
    return Series(name, values, known, dates[order[0]])


def _attach_static(panel: Panel, static: Any) -> None:
    if isinstance(static, pd.DataFrame):
        static = static.set_index("unique_id") if "unique_id" in static else static
        names = [series.name for series in panel.series]
        if missing := [name for name in names if name not in static.index]:
            raise ValueError(f"static has no row indexed by the series {checks.listing(missing)}.")
        static = static.loc[names]
    rows = checks.finite_rows("static", static)
    if len(rows) != len(panel.series) and panel.many:
        raise ValueError(f"static has {len(rows)} rows, but there are {len(panel.series)} series.")
    for series, row in zip(panel.series, rows.reshape(len(panel.series), -1)):
        series.static = row.astype("float64")


def _conformed(panel: Panel, schema: Schema) -> Panel:
    """Fill in what the model remembers, and refuse what it cannot take."""
    conformed = []
    for series in panel.series:
        series, label = dataclasses.replace(series), panel.label(series)
        if schema.n_covariates and not series.covariates.shape[1]:
            series.covariates = np.full((len(series.values), schema.n_covariates), np.nan)
        same_series = len(panel.series) == len(schema.static_by_name) or isinstance(
            series.name, str
        )
        if not len(series.static) and same_series:
            series.static = np.array(schema.static_by_name.get(str(series.name), []))
        for what, size, wanted in (
            ("channels", series.values.shape[1], schema.n_channels),
            ("covariates", series.covariates.shape[1], schema.n_covariates),
            ("static covariates (static=)", len(series.static), schema.n_static),
        ):
            if size != wanted:
                raise ValueError(f"{label} has {size} {what}, but the model expects {wanted}.")
        conformed.append(series)
    return panel.with_series(conformed)
