"""Train the outlook beside WaveNet, and move WaveNet's paths toward it."""

from collections.abc import Callable

import keras
import numpy as np

from keras_gen.backend.compiling import Function, to_numpy
from keras_gen.series.panel import Packed, Panel
from keras_gen.series.wavenet.analogs import INPUTS, Analogs

LEAST_PATHS = 16  # to tell where their median is
_STEPS_PER_ORIGIN = 8
_VALUES_PER_BATCH = 2**16
_FORECAST_AT_ONCE = 64


def origin_batches(
    analogs: Analogs, values: Packed, weigh: Callable[..., np.ndarray]
) -> Callable[[int, np.random.Generator], dict]:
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
        weights = weigh(which, origins, analogs.horizon)[:, steps - 1, 0]
        inputs["counted"] = np.isfinite(change) * weights
        return {name: x.reshape(n, per_window, *x.shape[1:]) for name, x in inputs.items()}

    return draw


class Steering:
    def __init__(self, analogs: Analogs, outlook: keras.Layer, compiled: Function) -> None:
        self.analogs = analogs
        self.outlook = compiled(lambda *tensors: outlook(dict(zip(INPUTS, tensors))))

    def __call__(self, history: Panel, paths: np.ndarray, horizon: int) -> np.ndarray:
        """What to add to `(series, paths, horizon, 1)` to bring their median toward the outlook.

        It counts for more as the paths' errors add up, and fades beyond its own horizon.
        """
        known = min(self.analogs.horizon, horizon)
        gap = self.medians(history)[:, :known] - np.median(paths[:, :, :known, 0], axis=1)
        steps = np.minimum(np.arange(horizon), known - 1)
        trust = (0.3 + 0.01 * steps) * np.exp((steps - np.arange(horizon)) / known)
        return (np.nan_to_num(gap)[:, steps] * trust)[:, None, :, None]

    def medians(self, history: Panel) -> np.ndarray:
        """The outlook of each series, `(series, steps)`; NaN where it has too little past."""
        analogs, length, n_series = self.analogs, self.analogs.length, len(history.series)
        recent, parts = Packed.of([series.values[-length:] for series in history.series]), []
        for start in range(0, n_series, _FORECAST_AT_ONCE):
            rows = np.minimum(np.arange(start, start + _FORECAST_AT_ONCE), n_series - 1)
            context = recent.windows(rows, recent.lengths[rows] - length, length)[..., 0]
            inputs, unit = analogs.inputs(context, np.arange(1, analogs.horizon + 1))
            change = to_numpy(self.outlook(*(inputs[name] for name in INPUTS)))
            enough = np.isfinite(context).sum(axis=1, keepdims=True) >= analogs.least_past
            parts.append(np.where(enough, context[:, -1:] + unit * change, np.nan))
        return np.concatenate(parts)[:n_series]
