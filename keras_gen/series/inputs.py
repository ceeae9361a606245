"""From arrays, lists, DataFrames and files to a `Panel` that a model can take."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io import large
from keras_gen.series import frames
from keras_gen.series.assembly import (
    Piece,
    assemble,
    attach_static,
    index_dates,
    one_per_series,
)
from keras_gen.series.panel import Panel, Schema, series_label
from keras_gen.series.parquet import from_parquet

KEYWORDS = ("time", "value", "id", "channels", "covariates", "static", "sample_weight")


def as_panel(data: Any, schema: Schema | None = None, **keywords: Any) -> Panel:
    """`schema`, from a trained model, supplies the keywords left out and is checked against."""
    for key in keywords:
        checks.option("argument", key, KEYWORDS)
    given = {key: value for key, value in keywords.items() if value is not None}
    sample_weight = given.pop("sample_weight", None)
    if isinstance(data, Panel):
        panel = data
    elif isinstance(data, pd.DataFrame):
        panel = frames.from_frame(data, given, schema)
    elif large.is_parquet(data):
        panel = from_parquet(data, given, schema)
    else:
        if misplaced := [key for key in given if key not in ("covariates", "static")]:
            raise ValueError(f"{misplaced[0]}= names columns, so it needs a DataFrame.")
        panel = _from_arrays(large.as_array(data), given.get("covariates"), schema)
    if given.get("static") is not None and not frames.are_names(given["static"]):
        attach_static(panel, given["static"])
    if sample_weight is not None:
        panel = _weighted(panel, data, sample_weight)
    return panel if schema is None else _conformed(panel, schema)


def _weighted(panel: Panel, data: Any, weights: Any) -> Panel:
    """From a weight for each series, or for each value or row of `data`."""
    nested = np.ndim(weights[:1] if isinstance(weights, list | tuple) else weights) > 1
    checks.weights(np.concatenate(weights) if nested else weights)
    by_row = isinstance(data, pd.DataFrame) and len(weights) == len(data)
    if panel.many and len(weights) == len(panel.series) and not (nested or by_row):
        parts = [np.full((n, 1), weight, float) for n, weight in zip(panel.lengths, weights)]
    else:  # sorted and spaced like the values, just as a covariate would be
        roles = dict(panel.columns)
        known = [name for key in ("covariates", "static") for name in np.ravel(roles.pop(key, []))]
        data = data.drop(columns=known) if isinstance(data, pd.DataFrame) else data
        try:
            spaced = as_panel(
                data, **roles, covariates=list(weights) if nested else np.array(weights)
            )
        except ValueError:
            raise ValueError(
                "sample_weight must hold one weight for each series or value."
            ) from None
        parts = [np.nan_to_num(series.covariates.astype(float)) for series in spaced.series]
    mean = sum(part.sum() for part in parts) / sum(map(np.count_nonzero, parts))
    weighted = [dataclasses.replace(s, weights=w / mean) for s, w in zip(panel.series, parts)]
    return panel.with_series(weighted)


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
        pieces.append((name, values.reshape(len(values), -1), index_dates(item), known))
    channels = list(range(np.shape(items[0])[1])) if np.ndim(items[0]) == 2 else None
    return assemble(pieces, Panel([], many, channels), schema)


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
