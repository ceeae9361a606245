"""Line up the covariates of the forecast period with each series."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.series import encoding, roles
from keras_gen.series.inputs import as_rows, one_per_series
from keras_gen.series.panel import Panel
from keras_gen.series.periods import Periods
from keras_gen.series.static import by_position


@dataclass
class Future:
    """Covariates that are lined up already."""

    values: np.ndarray  # (series, horizon, covariates), of the open steps


def known_columns(future: Any) -> list:
    """The columns of `future` that could be covariates."""
    return list(future.columns[future.notna().any()]) if isinstance(future, pd.DataFrame) else []


def line_up(future: Any, panel: Panel, horizon: int) -> Future:
    if isinstance(future, Future):
        return future
    shape = (horizon, panel.schema.n_given)
    if future is None and shape[1]:
        raise ValueError(
            f"The model uses covariates: pass future= of shape {shape} per series. Those that are "
            "not known in advance belong in past_covariates=."
        )
    if future is not None and not shape[1]:
        raise ValueError("The model was trained without covariates, so it takes no future=.")
    if future is None:
        values = np.empty((len(panel.series), *shape))
    elif isinstance(future, pd.DataFrame | pd.Series):
        values = _from_frame(pd.DataFrame(future), panel, horizon)
    else:
        separate = one_per_series(future, panel.many)
        parts = by_position(panel, future, "future") if separate else [future] * len(panel.series)
        values = _stacked([as_rows("future", part) for part in parts], panel, horizon)
    if (spacing := panel.spacing) and spacing.effect_names:
        effects = panel.by_span(lambda one: spacing.effects(panel.dates_after(one, horizon)))
        values = np.concatenate([values, effects], axis=2)
    return Future(values)


def _stacked(parts: list[np.ndarray], panel: Panel, horizon: int) -> np.ndarray:
    shape = (horizon, panel.schema.n_given)
    for series, part in zip(panel.series, parts):
        if part.shape != shape:
            raise ValueError(
                f"{panel.label(series)} needs future covariates of shape {shape}, one row for "
                f"each step of the horizon; got {part.shape}."
            )
        checks.finite_rows("future", part)
    return np.stack(parts).astype("float64")


def _from_frame(frame: pd.DataFrame, panel: Panel, horizon: int) -> np.ndarray:
    """It may have more dates than are needed, and one row for many series."""
    keywords, frame = panel.columns, roles.flat(frame, panel.columns)
    all_ids = roles.listed(keywords.get("id", "unique_id"))
    ids = [name for name in all_ids if name in frame]
    names = roles.listed(keywords.get("covariates"))
    time = roles.listed(keywords.get("time"))
    if not time or not set(time) <= set(frame.columns):
        free = [name for name in frame if name not in ids + names]
        time = roles.find_time(frame, free, ids)
    names = names or [name for name in frame if name not in ids + time]
    if missing := [name for name in names if name not in frame]:
        raise ValueError(
            f"future lacks the covariates {checks.listing(missing)}. If they are not known in "
            "advance, they belong in past_covariates=."
        )
    encoding.require_known_levels(frame, names, panel.categories)
    numbers = encoding.encoded(frame, names, panel.categories)
    columns = roles.Columns(time, ids, [None], [], [], [], {}, roles.has_times(frame.index))
    (codes, keys), times = columns.names(frame), columns.times(frame)
    wanted = [_part_of(series.name, all_ids, ids) for series in panel.series]
    code_of = {key: code for code, key in enumerate(keys)}
    groups = np.array([code_of.get(key, -1) for key in wanted])
    if times is None or panel.spacing is None:
        rows = pd.Series(codes).groupby(codes).indices
        return _stacked([numbers[rows.get(group, [])] for group in groups], panel, horizon)

    times = Periods(keywords["every"]).labels(times) if "every" in keywords else times
    panel.spacing.require_kind(times, "future")
    ahead = panel.dates_ahead(horizon)
    dates = ahead[0].append(ahead[1:])
    if isinstance(times, pd.DatetimeIndex) and (times.tz is None) != (dates.tz is None):
        raise ValueError(
            "The dates of future need a time zone if, and only if, the series' have one."
        )
    times = times.tz_convert(dates.tz) if getattr(times, "tz", None) else times
    origin = min(times.min(), dates.min())
    (ticks, off), (wanted_ticks, _) = (panel.spacing.ticks(x, origin) for x in (times, dates))
    fits = np.isfinite(off)
    by_step = pd.DataFrame(numbers[fits]).groupby([codes[fits], ticks[fits]])
    if "every" not in keywords and (by_step.nunique() > 1).any(axis=None):
        raise ValueError("future has rows that differ for the same series and date.")
    found = by_step.mean().reindex(
        pd.MultiIndex.from_arrays([groups.repeat(horizon), wanted_ticks])
    )
    if (wrong := ~np.isfinite(found.to_numpy()).all(axis=1)).any():
        row = int(wrong.argmax())
        raise ValueError(
            f"{panel.label(panel.series[row // horizon])} needs future covariates for "
            f"{dates[row]}, but future has none for it then."
        )
    return _stacked(list(found.to_numpy().reshape(len(groups), horizon, -1)), panel, horizon)


def _part_of(name: Any, all_ids: list, ids: list) -> Any:
    """What a series' name has in the columns `ids`."""
    parts = [part for part, key in zip(name if len(all_ids) > 1 else [name], all_ids) if key in ids]
    return tuple(parts) if len(parts) > 1 else parts[0] if parts else None
