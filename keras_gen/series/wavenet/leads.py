"""Covariates that are known only in the past, as far as they lead their series.

What their earlier values explain is taken out. They are forecast too, so each path gets the effect
of their last known values first, and then that of a future of its own.
"""

import dataclasses

import numpy as np

from keras_gen.series.masked import interpolated, mean, tail
from keras_gen.series.panel import Panel, Series
from keras_gen.series.wavenet.context import CONTEXT
from keras_gen.series.wavenet.effects import Effects, Splines

LONGEST_LEAD = 14  # steps


class Leads:
    """Their effects, fitted to each series of a panel.

    Attributes:
        rest: The panel's own channels, less the effects.
        leaders: Each past covariate of each series, as a series.
    """

    def __init__(self, panel: Panel, season: int) -> None:
        self._effects, rest, leaders = [], [], []
        for series in (series.tail(CONTEXT, None) for series in panel.series):
            x, past = np.split(np.array(series.values.T, float), [-panel.n_past])
            leaders += [_with_values(series, row[None]) for row in past]
            known, past = np.isfinite(x), interpolated(past, np.isfinite(past))
            z = np.where(known, x - mean(np.nan_to_num(x), known), 0)
            scale = mean(np.abs(z), known) + 1e-300
            lagged = np.repeat(
                _lagged(tail(past, past.shape[1] + LONGEST_LEAD, "edge"))[None], len(x), 0
            )
            effects = Effects((z / scale).astype("float32"), known, Splines(lagged), season, lag=1)
            rest.append(_with_values(series, x - scale * effects.past))
            self._effects.append((effects, scale, tail(past, LONGEST_LEAD, "edge")))
        self.rest = dataclasses.replace(panel, series=rest, n_past=0)
        self.leaders = dataclasses.replace(self.rest, series=leaders, channels=None)

    def effects(self, paths: np.ndarray) -> np.ndarray:
        """`(series, paths, steps, channels)`, from the paths of the `leaders`."""
        results = []
        for (effects, scale, last), own in zip(self._effects, np.split(paths, len(self._effects))):
            own = own[..., 0].swapaxes(0, 1)
            lagged = _lagged(np.dstack([np.repeat(last[None], len(own), axis=0), own]))
            rows = np.repeat(lagged.reshape(1, -1, lagged.shape[2]), len(scale), axis=0)
            results.append((scale * effects.at(rows)).T.reshape(*lagged.shape[:2], -1))
        return np.stack(results)


def _with_values(series: Series, rows: np.ndarray) -> Series:
    return dataclasses.replace(series, values=np.ascontiguousarray(rows.T))


def _lagged(x: np.ndarray) -> np.ndarray:
    """`(..., time, covariates × lags)` from `(..., covariates, LONGEST_LEAD + time)`."""
    windows = np.lib.stride_tricks.sliding_window_view(x[..., :-1], LONGEST_LEAD, axis=-1)
    return windows.swapaxes(-3, -2).reshape(*x.shape[:-2], windows.shape[-2], -1)
