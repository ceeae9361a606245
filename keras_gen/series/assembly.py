"""From the pieces of each series to a checked, evenly spaced `Panel`."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.series.panel import Panel, Schema, Series, series_label
from keras_gen.series.spacing import Spacing, infer_spacing

# A series before its dates are checked: name, values, dates, covariates.
Piece = tuple[Any, np.ndarray, pd.Index | None, np.ndarray | None]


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


def index_dates(item: Any) -> pd.Index | None:
    index = getattr(item, "index", None)
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    return index if isinstance(index, pd.DatetimeIndex) else None


def assemble(pieces: list[Piece], form: Panel, schema: Schema | None) -> Panel:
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


def attach_static(panel: Panel, static: Any) -> None:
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
