"""From arrays, lists, DataFrames and files to a `Panel` that a model can take."""

import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io import large
from keras_gen.io.reading import read_table
from keras_gen.series import roles, static
from keras_gen.series.assembly import assemble
from keras_gen.series.panel import Panel, Schema, Series, series_label
from keras_gen.series.roles import NAMING, Columns, are_names, listed

TIMING = ("every", "absent", "calendar")
KEYWORDS = (*NAMING, *TIMING, "sample_weight")
_BY_ROW = ("covariates", "past_covariates")


def as_panel(
    data: Any, schema: Schema | None = None, known: Collection = (), **keywords: Any
) -> Panel:
    """`schema`, from a trained model, supplies the keywords left out and is checked against.

    Unless covariates are named, they are those of the columns `known` in the future.
    """
    for key in keywords:
        checks.option("argument", key, KEYWORDS)
    given = {key: value for key, value in keywords.items() if value is not None}
    sample_weight = given.pop("sample_weight", None)
    fixed = None if are_names(given.get("static")) else given.pop("static")
    if isinstance(data, str | Path) and not (large.is_parquet(data) or _is_npy(data)):
        data = read_table(data)
    if isinstance(data, pd.Series) and data.index.nlevels > 1:
        data = data.to_frame("y" if data.name is None else data.name)
    if isinstance(data, Panel):
        panel = data
    elif isinstance(data, pd.DataFrame) or large.is_parquet(data):
        panel = _sound(_from_table(data, given, schema, known))
    else:
        panel = _sound(_from_arrays(large.as_array(data), given, schema))
    if fixed is not None:
        categories = panel.categories | (schema.categories if schema else {})
        panel = static.attach(dataclasses.replace(panel, categories=categories), fixed)
    if sample_weight is not None:
        panel = _weighted(panel, data, sample_weight)
    return panel if schema is None else _conformed(panel, schema)


def _is_npy(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".npy"


def _from_table(
    data: Any, given: dict[str, Any], schema: Schema | None, known: Collection
) -> Panel:
    arrays = {key: given.pop(key) for key in _BY_ROW if not are_names(given.get(key))}
    if not isinstance(data, pd.DataFrame) and large.parquet_fits(data):
        data = large.read_parquet(data)
    if arrays and not isinstance(data, pd.DataFrame):
        raise ValueError(f"With a large Parquet file, {next(iter(arrays))}= must name its columns.")
    head = data if isinstance(data, pd.DataFrame) else next(large.parquet_parts(data))
    present = {*head.columns, *head.index.names, roles.COUNT}
    for key, value in (schema.columns if schema else {}).items():
        if key not in arrays and (key in TIMING or set(listed(value)) <= present):
            given.setdefault(key, value)
    head = roles.flat(head, given)
    columns = roles.find_columns(head, given, () if "covariates" in arrays else known)
    for key, array in arrays.items():
        head = _with_columns(head, columns, key, array)

    def parts() -> Iterator[pd.DataFrame]:
        if isinstance(data, pd.DataFrame):
            return iter([head])
        return (roles.flat(part, given) for part in large.parquet_parts(data))

    channels = columns.values if "channels" in given else None
    form = Panel([], columns.wide or bool(columns.ids), channels, columns=columns.keywords)
    return assemble(parts, columns, form, schema)


def _with_columns(frame: pd.DataFrame, columns: Columns, key: str, more: Any) -> pd.DataFrame:
    """With covariates that came apart from their table, a row for each of its rows."""
    named = (
        isinstance(more, pd.DataFrame)
        and are_names(list(more))
        and not more.columns.isin(frame.columns).any()
    )
    more = pd.DataFrame(more if isinstance(more, pd.DataFrame | pd.Series) else as_rows(key, more))
    if len(more) != len(frame):
        raise ValueError(f"{key} has {len(more)} rows, but the data has {len(frame)}.")
    names = list(more) if named else [f"{key} {i}" for i in range(more.shape[1])]
    setattr(columns, "covariates" if key == "covariates" else "past", names)
    if named:
        columns.keywords[key] = names
    return frame.assign(**{name: more.iloc[:, i].array for i, name in enumerate(names)})


def as_rows(name: str, values: Any) -> np.ndarray:
    array = np.atleast_1d(checks.numeric(name, values))
    return array[:, None] if array.ndim == 1 else array


def one_per_series(covariates: Any, many: bool) -> bool:
    """Whether these are an array for each series, and not one for all."""
    nested = isinstance(covariates, list | tuple) and np.ndim(covariates[0]) > 0
    return many and (nested or np.ndim(covariates) == 3)


def _from_arrays(data: Any, given: dict[str, Any], schema: Schema | None) -> Panel:
    if misplaced := [key for key in given if key not in (*_BY_ROW, *TIMING)]:
        raise ValueError(f"{misplaced[0]}= names columns, so it needs a DataFrame.")
    nested = isinstance(data, list | tuple) and len(data) > 0 and np.ndim(data[0]) > 0
    many = nested or (isinstance(data, np.ndarray) and data.ndim == 3)
    items = list(data) if many else [data]
    if not items:
        raise ValueError("The list of series is empty.")
    known = {}
    for key in [key for key in _BY_ROW if key in given]:
        known[key] = given[key] if one_per_series(given[key], many) else [given[key]] * len(items)
        if len(known[key]) != len(items):
            raise ValueError(f"There are {len(items)} series, but {key} for {len(known[key])}.")
    channels = list(range(np.shape(items[0])[1])) if np.ndim(items[0]) == 2 else None
    panel = Panel([], many, channels, n_listed=len(items) * many)
    for index, item in enumerate(items):
        name = index if many or getattr(item, "name", None) is None else item.name
        values, label = checks.numeric(series_label(name, many), item), series_label(name, many)
        if values.ndim not in (1, 2) or values.size == 0:
            problem = "is empty" if values.size == 0 else "must be 1-D, or time × channels"
            raise ValueError(f"{label} {problem}; its shape is {values.shape}.")
        values = values.reshape(len(values), -1)
        if values.shape[1] != len(channels or [0]):
            raise ValueError(f"{label} has {values.shape[1]} channels, unlike the first.")
        for key, each in known.items():
            if np.ndim(each[index]) not in (1, 2) or len(each[index]) != len(values):
                shape = np.shape(each[index])
                raise ValueError(f"{label} has {len(values)} values, but {key} of shape {shape}.")
        panel.series.append(Series(name, values, np.empty((len(values), 0)), start=-len(values)))

    timing = (schema.columns if schema else {}) | given
    timing = {key: value for key, value in timing.items() if key in TIMING}
    dated = all(isinstance(x, pd.Series | pd.DataFrame) and roles.has_times(x.index) for x in items)
    in_frames = any(isinstance(each[0], pd.DataFrame) for each in known.values())
    if dated or in_frames or given.keys() & TIMING:
        return _through_table(
            panel, [x.index for x in items] if dated else None, known, timing, schema
        )
    for index, series in enumerate(panel.series):
        if "covariates" in known:
            series.covariates = as_rows("covariates", known["covariates"][index])
        if "past_covariates" in known:
            past = as_rows("past_covariates", known["past_covariates"][index])
            series.values, panel.n_past = np.hstack([series.values, past]), past.shape[1]
    return panel


def _through_table(
    panel: Panel, times: list | None, known: dict[str, list], timing: dict, schema: Schema | None
) -> Panel:
    """Arrays with dates or categories are checked as the rows of a long table."""
    frame = pd.DataFrame(np.concatenate([series.values for series in panel.series]))
    columns = Columns([], [], list(frame), [], [], [], timing | {"channels": None}, bool(times))
    if times:
        frame.index = times[0].append(times[1:])
    if panel.many:
        frame[-1], columns.ids = np.repeat(range(len(panel.series)), panel.lengths), [-1]
    for key, each in known.items():
        tables = [
            pd.DataFrame(x if isinstance(x, pd.DataFrame | pd.Series) else as_rows(key, x))
            for x in each
        ]
        frame = _with_columns(frame, columns, key, pd.concat(tables))
    result = assemble(lambda: [frame], columns, panel.with_series([]), schema)
    result.columns = {key: value for key, value in columns.keywords.items() if key != "channels"}
    if not panel.many:
        result.series[0].name = panel.series[0].name
    return result


def _sound(panel: Panel) -> Panel:
    """Without the series that are empty or infinite, whatever form they came in."""
    first, faults = panel.series[0], {}
    checks.count("The number of channels", first.values.shape[1], checks.MAX_COLUMNS)
    n_targets = first.values.shape[1] - panel.n_past
    for series in panel.series:
        sizes = [(s.values.shape[1], s.covariates.shape[1]) for s in (series, first)]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"{panel.label(series)} has (channels, covariates) = {sizes[0]}; "
                f"the first has {sizes[1]}."
            )
        if all(np.isnan(chunk[:, :n_targets]).all() for chunk in series.chunks()):
            faults[series.name] = f"{panel.label(series)} is empty: it has only gaps."
        for part, what in ((series.covariates, "covariate"), (series.values, "value")):
            for start, chunk in checks.row_chunks(part) if part.size else []:
                if np.isinf(chunk).any():
                    row = start + np.argwhere(np.isinf(chunk))[0, 0]
                    place = panel.dates(series, row, row + 1)[0]
                    place = place if panel.spacing else f"position {place}"
                    faults[series.name] = (
                        f"{panel.label(series)} has an infinite {what} at {place}."
                    )
    return panel.without(faults)


def _weighted(panel: Panel, data: Any, weights: Any) -> Panel:
    """From a weight for each series, or for each value or row of `data`."""
    nested = np.ndim(weights[:1] if isinstance(weights, list | tuple) else weights) > 1
    checks.weights(np.concatenate(weights) if nested else weights)
    by_row = isinstance(data, pd.DataFrame) and len(weights) == len(data)
    if (
        panel.many
        and len(weights) == len(panel.series) + len(panel.skipped)
        and not (nested or by_row)
    ):
        each = static.by_position(panel, np.asarray(weights), "sample_weight")
        parts = [np.full((n, 1), weight, float) for n, weight in zip(panel.lengths, each)]
    else:  # sorted and spaced like the values, just as a covariate would be
        keywords = dict(panel.columns)
        unused = [name for key in NAMING[4:] for name in listed(keywords.pop(key, None))]
        data = (
            data.drop(columns=unused, errors="ignore") if isinstance(data, pd.DataFrame) else data
        )
        try:
            spaced = as_panel(
                data, **keywords, covariates=list(weights) if nested else np.array(weights)
            )
        except ValueError:
            raise ValueError(
                "sample_weight must hold one weight for each series or value."
            ) from None
        by_name = {s.name: np.nan_to_num(s.covariates[:, :1].astype(float)) for s in spaced.series}
        parts = [by_name[series.name] for series in panel.series]
    mean = sum(part.sum() for part in parts) / sum(map(np.count_nonzero, parts))
    weighted = [dataclasses.replace(s, weights=w / mean) for s, w in zip(panel.series, parts)]
    return panel.with_series(weighted)


def _conformed(panel: Panel, schema: Schema) -> Panel:
    """Fill in what the model remembers, and refuse what it cannot take."""
    remembered, own = schema.static_by_name, panel.schema
    same_count = len(panel.series) == len(remembered)

    def conformed(series: Series) -> Series:
        series = dataclasses.replace(series)
        if not own.n_given:
            unknown = np.full((len(series.values), schema.n_given), np.nan)
            series.covariates = np.hstack([unknown, series.covariates])
        if not own.n_static and (same_count or not panel.n_listed):
            # Files of formats 1 and 2 know the series of a list only by their places.
            found = remembered.get(panel.key(series), remembered.get(str(series.name), []))
            series.static = np.array(found)
        return series

    if (own.n_given, own.n_static) != (schema.n_given, schema.n_static):
        panel = panel.with_series([conformed(series) for series in panel.series])
        panel.categories = schema.categories
    if "covariates" in schema.columns:  # which `future` is read by
        panel = dataclasses.replace(
            panel, columns={"covariates": schema.columns["covariates"]} | panel.columns
        )
    for series in panel.series:
        for what, size, wanted in (
            ("past covariates", panel.n_past, schema.n_past),
            ("channels", series.values.shape[1], schema.n_channels),
            ("covariates", series.covariates.shape[1], schema.n_covariates),
            ("static covariates (static=)", len(series.static), schema.n_static),
        ):
            if size != wanted:
                label = panel.label(series)
                raise ValueError(f"{label} has {size} {what}, but the model expects {wanted}.")
    return panel
