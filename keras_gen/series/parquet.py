"""Series from a Parquet file of any size, with its rows in any order.

One pass finds where each series starts and ends; a second puts each row in its place on disk.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io import large
from keras_gen.series import frames
from keras_gen.series.assembly import attach_static
from keras_gen.series.panel import Panel, Schema, Series
from keras_gen.series.spacing import MOST_GAPS_PER_VALUE, Spacing, infer_spacing

# The `name`, `tick` and `date` of some rows; then their values, covariates and static covariates.
Rows = tuple[pd.DataFrame, list[np.ndarray]]


def from_parquet(path: str | Path, given: dict[str, Any], schema: Schema | None) -> Panel:
    if large.parquet_fits(path):
        return frames.from_frame(pd.read_parquet(path), given, schema)
    head = next(large.parquet_parts(path))
    columns = frames.find_columns(head, given, schema)
    if "covariates" in given and not columns.covariates:
        raise ValueError("With a large Parquet file, covariates= must name its columns.")
    panel = columns.empty_panel()
    panel.spacing = _spacing(head, columns, schema)
    spans = _spans(_rows(path, columns, panel.spacing))
    if columns.wide:
        if empty := [name for name in columns.values if name not in spans.index]:
            raise ValueError(f"Series {empty[0]!r} is empty.")
        spans = spans.loc[columns.values]
    _fill(panel, spans, _rows(path, columns, panel.spacing), columns)
    return panel


def _spacing(head: pd.DataFrame, columns: frames.Columns, schema: Schema | None) -> Spacing | None:
    dates = frames.frame_dates(head, columns.time)
    if dates is None:
        return None
    if schema and schema.spacing:
        return schema.spacing
    keys = np.zeros(len(head)) if columns.key is None else columns.keys(head)
    groups = list(head.groupby(keys, observed=True).indices.values())[:200]
    return infer_spacing([dates[rows].unique().sort_values() for rows in groups])


def _rows(path: str | Path, columns: frames.Columns, spacing: Spacing | None) -> Iterator[Rows]:
    counts = pd.Series(dtype="int64")
    for part in large.parquet_parts(path):
        names = columns.values[0] if columns.key is None else columns.keys(part).to_numpy()
        places = pd.DataFrame({"name": names, "date": 0}, range(len(part)))
        if spacing is None:  # rows count from the start of their series
            earlier = places["name"].map(counts).fillna(0).astype("int64")
            places["tick"] = earlier + places.groupby("name").cumcount()
            counts = counts.add(places["name"].value_counts(), fill_value=0)
        else:
            places["date"] = dates = frames.frame_dates(part, columns.time)
            spacing.require_kind(dates, "The file")
            places["tick"] = spacing.ticks(dates)
        roles = (columns.values, columns.covariates, columns.static)
        values, *known = (frames.frame_numbers(part, role) for role in roles)
        if not columns.wide:
            yield places, [values, *known]
        for name, column in zip(columns.values, values.T) if columns.wide else []:
            seen = ~np.isnan(column)
            yield places[seen].assign(name=name), [x[seen] for x in (column[:, None], *known)]


def _spans(all_rows: Iterator[Rows]) -> pd.DataFrame:
    """For each series, in order of appearance: its first tick and date, last tick and row count."""
    spans = None
    for places, _ in all_rows:
        rows = places.assign(last=places["tick"], count=1).set_index("name")
        groups = pd.concat([spans, rows]).groupby(level=0, sort=False)
        spans = groups.agg({"tick": "min", "date": "min", "last": "max", "count": "sum"})
    return spans


def _fill(
    panel: Panel, spans: pd.DataFrame, all_rows: Iterator[Rows], columns: frames.Columns
) -> None:
    step, firsts = panel.spacing.step if panel.spacing else 1, spans["tick"].to_numpy()
    lengths = (spans["last"].to_numpy() - firsts) // step + 1
    if (sparse := lengths > MOST_GAPS_PER_VALUE * spans["count"].to_numpy()).any():
        raise ValueError(f"Series {spans.index[sparse.argmax()]!r} has irregular spacing.")
    offsets, n_rows = np.cumsum(lengths) - lengths, int(lengths.sum())
    widths = 1 if columns.wide else len(columns.values), len(columns.covariates), 1
    values, known, taken = (large.nan_on_disk(n_rows, width) for width in widths)
    static = np.zeros((len(spans), len(columns.static)))
    for places, numbers in all_rows:
        which = spans.index.get_indexer(places["name"])
        positions, between = np.divmod(places["tick"].to_numpy() - firsts[which], step)
        rows = offsets[which] + positions
        faults = {
            f"has irregular spacing (the usual step is {panel.spacing})": between > 0,
            "has a duplicate date": pd.Index(rows).duplicated() | (taken[rows, 0] == 1),
            "has an infinite value": np.isinf(np.hstack(numbers)).any(axis=1),
        }
        for fault, wrong in faults.items():
            if wrong.any():
                name, date, tick = map(checks.plain, places.iloc[wrong.argmax()])
                raise ValueError(f"Series {name!r} {fault} at {date if panel.spacing else tick}.")
        values[rows], known[rows], static[which], taken[rows] = *numbers, 1
    for name, date, start, end in zip(spans.index, spans["date"], offsets, offsets + lengths):
        first_date = date if panel.spacing else None
        panel.series.append(Series(name, values[start:end], known[start:end], first_date))
    if columns.static:
        attach_static(panel, static)
