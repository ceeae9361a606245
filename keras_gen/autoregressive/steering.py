"""Train the outlook beside WaveNet, and move WaveNet's paths toward it."""

from collections.abc import Callable

import numpy as np

from keras_gen.autoregressive.analogs import INPUTS, Analogs
from keras_gen.autoregressive.panel import Packed, Panel
from keras_gen.backend.compiling import Function, to_numpy

LEAST_PATHS = 16  # to tell where their median is
_STEPS_PER_ORIGIN = 8
_VALUES_PER_BATCH = 2**16
_FORECAST_AT_ONCE = 64


def origin_batches(analogs: Analogs, values: Packed) -> Callable[[int, np.random.Generator], dict]:
    """A function that draws a few forecast origins for each of n windows, and what followed."""
    counts = np.maximum(values.lengths - analogs.least_past, 1)
    ends, length = np.cumsum(counts), analogs.length

    def draw(n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        per_window = max(min(_VALUES_PER_BATCH // length, 64) // n, 1)
        chosen = rng.integers(ends[-1], size=n * per_window)
        which = np.searchsorted(ends, chosen, side="right")
        origins = analogs.least_past + chosen - (ends - counts)[which]
        raw = values.windows(which, origins - length, length + analogs.horizon)[..., 0]
        steps = 1 + rng.choice(analogs.horizon, _STEPS_PER_ORIGIN, replace=False)
        inputs, unit = analogs.inputs(raw[:, :length], steps)
        change = (raw[:, length - 1 + steps] - raw[:, [length - 1]]) / np.where(unit, unit, np.nan)
        inputs["change"] = np.clip(np.nan_to_num(change), -1e6, 1e6)
        inputs["counted"] = np.isfinite(change)
        return {name: x.reshape(n, per_window, *x.shape[1:]) for name, x in inputs.items()}

    return draw


def medians(analogs: Analogs, outlook: Function, history: Panel) -> np.ndarray:
    """The outlook of each series, `(series, horizon)`; NaN where it has too little past."""
    length, steps, parts = analogs.length, np.arange(1, analogs.horizon + 1), []
    recent = Packed([series.values[-length:] for series in history.series])
    for start in range(0, len(history.series), _FORECAST_AT_ONCE):
        rows = np.minimum(np.arange(start, start + _FORECAST_AT_ONCE), len(history.series) - 1)
        context = recent.windows(rows, recent.lengths[rows] - length, length)[..., 0]
        inputs, unit = analogs.inputs(context, steps)
        change = to_numpy(outlook(*(inputs[name] for name in INPUTS)))
        enough = np.isfinite(context).sum(axis=1, keepdims=True) >= analogs.least_past
        parts.append(np.where(enough, context[:, -1:] + unit * change, np.nan))
    return np.concatenate(parts)[: len(history.series)]


def shifts(outlook: np.ndarray, paths: np.ndarray, horizon: int) -> np.ndarray:
    """What to add to `(series, paths, steps, 1)` to bring their median toward the outlook.

    It counts for more as the paths' errors add up, and fades beyond its own horizon.
    """
    known = min(outlook.shape[1], horizon)
    gap = np.nan_to_num(outlook[:, :known] - np.median(paths[:, :, :known, 0], axis=1))
    steps = np.minimum(np.arange(horizon), known - 1)
    trust = (0.3 + 0.01 * steps) * np.exp((steps - np.arange(horizon)) / known)
    return (gap[:, steps] * trust)[:, None, :, None]
