"""Line up the covariates of the forecast period with each series."""

from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.series import frames
from keras_gen.series.assembly import one_per_series
from keras_gen.series.panel import Panel, Schema


def future_covariates(future: Any, panel: Panel, schema: Schema, horizon: int) -> np.ndarray:
    """`(series, horizon, covariates)`."""
    shape = (horizon, schema.n_covariates)
    if future is None:
        if schema.n_covariates:
            raise ValueError(
                f"The model uses covariates: pass future= of shape {shape} per series."
            )
        return np.empty((len(panel.series), *shape))
    if not schema.n_covariates:
        raise ValueError("The model was trained without covariates, so it takes no future=.")
    if isinstance(future, pd.DataFrame | pd.Series):
        parts = _from_frame(pd.DataFrame(future), panel, schema, horizon)
    else:
        parts = one_per_series(future, len(panel.series), panel.many)
    for series, part in zip(panel.series, parts):
        if part.shape != shape:
            raise ValueError(
                f"{panel.label(series)} needs future covariates of shape {shape}, one row for "
                f"each step of the horizon; got {part.shape}."
            )
        checks.finite_rows("future", part)
    return np.stack(parts).astype("float64")


def _from_frame(frame: pd.DataFrame, panel: Panel, schema: Schema, horizon: int) -> list:
    given = {key: panel.columns[key] for key in ("time", "id") if panel.columns.get(key) in frame}
    time, key = frames.frame_columns(frame, given)
    names = schema.columns.get("covariates") or [name for name in frame if name not in (time, key)]
    names = [names] if isinstance(names, str) else list(names)
    if missing := [name for name in names if name not in frame]:
        raise ValueError(f"future lacks the covariates {checks.listing(missing)}.")
    dates, numbers = frames.frame_dates(frame, time), frames.frame_numbers(frame, names)
    groups = {} if key is None else frame.groupby(key, observed=True).indices
    parts = []
    for series in panel.series:
        rows = np.arange(len(frame)) if key is None else groups.get(series.name, np.arange(0))
        if dates is not None and panel.spacing is not None and len(rows) == horizon:
            rows = rows[dates[rows].argsort()]
            wanted = panel.dates(series, len(series.values), len(series.values) + horizon)
            if (wrong := np.flatnonzero(dates[rows] != wanted)).size:
                raise ValueError(
                    f"{panel.label(series)} needs future covariates for {wanted[wrong[0]]}, but "
                    f"the date in that place is {dates[rows][wrong[0]]}."
                )
        parts.append(numbers[rows])
    return parts
