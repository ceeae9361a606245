"""Noise that series share as far as their past errors went together, so that totals are honest.

This is a multiplier bootstrap. Each path weighs the past dates at random, in the same way for all
series, and a series' noise is its errors on those dates, so weighted. That gives their sample
correlation without a matrix of series by series.
"""

import functools
from collections.abc import Callable

import numpy as np

from keras_gen.series.masked import by_place, mean
from keras_gen.series.panel import Panel

PAST, HALF_LIFE = 256, 64  # dates that count
LAGS = (1, 2, 4, 8, 16)  # errors further ahead are mostly more alike, so each step takes its own
# What all series share grows by so much at each lag: on real panels, errors far ahead were more
# alike than past ones, since one model misses a turn in all series at once.
COMMON_GROWTH = np.array([0, 0.2, 0.35, 0.5, 0.5], "float32")
SMOOTHED = 3  # values, whose mean is the simple forecast that the errors are of
LARGEST = 8.0  # mean errors: one common shock must not decide
OWN_ERRORS = 1.0  # so many more are a series' own, which makes a very short one independent
_MOST_SAMPLED = 128  # series, which show what all share


class SharedNoise:
    """Unit Gaussians for the paths of a panel: independent in time, correlated between series.

    Panels that are given one `common` seed share their noise as well.
    """

    def __init__(
        self,
        panel: Panel,
        season: int,
        n_paths: int,
        rng: np.random.Generator,
        common: int | None = None,
        channels: slice = slice(None),
    ) -> None:
        self._panel, self._season, self._n_paths, self._channels = panel, season, n_paths, channels
        self._alone = common is None and len(panel.series) * panel.schema.n_channels == 1
        self._seed = int(rng.integers(2**63)) if common is None else common
        self._ends = panel.ends - panel.ends.min()
        self._weights = functools.lru_cache(max(2**22 // (PAST * n_paths), 1))(self._draw_weights)
        self._stride = len(panel.series) // _MOST_SAMPLED + 1
        sampled = np.arange(0, len(panel.series), self._stride)
        self._sums = None if self._alone else self._past(sampled).sum(axis=1, keepdims=True)

    def _past(self, which: np.ndarray) -> np.ndarray:
        """`(LAGS, series, channels, PAST)`, where a date has the same place in all series."""
        packed, length = self._panel.packed, max(PAST + 2 * LAGS[-1], 3 * self._season)
        values = packed.windows(which, packed.lengths[which] - length, length)[..., self._channels]
        places = (np.arange(PAST) - self._ends[which, None, None]) % PAST
        return np.take_along_axis(_errors(values.mT, self._season), places[None], axis=3)

    def _loadings(self, which: np.ndarray) -> np.ndarray:
        """`_past`, with more of what the other series share. The norms stay."""
        assert self._sums is not None
        errors, size = self._past(which), np.linalg.norm(self._sums, axis=3, keepdims=True) + 1e-9
        others = self._sums - errors * (which % self._stride == 0)[:, None, None]
        shares = np.vecdot(errors, others)[..., None] / size
        grown = errors + COMMON_GROWTH[:, None, None, None] * shares * self._sums / size
        before, after = (np.linalg.norm(x, axis=3, keepdims=True) for x in (errors, grown))
        return grown * before / (after + 1e-9)

    def _draw_weights(self, date: int) -> np.ndarray:
        rng = np.random.default_rng([self._seed, date])
        return rng.standard_normal((PAST, self._n_paths), "float32")

    def scores(self, which: np.ndarray, rng: np.random.Generator) -> Callable[[int], np.ndarray]:
        """For the series `which`: from a step, 0 first, to its `(series, paths, channels)`."""
        if self._alone:
            return lambda _: rng.standard_normal((1, self._n_paths, 1), "float32")
        loadings, ends = self._loadings(which), self._ends[which]
        own = np.sqrt(np.maximum(1 - np.vecdot(loadings, loadings), 0))[..., None]

        def at(step: int) -> np.ndarray:
            lag = np.searchsorted(LAGS, step + 1, "right") - 1
            scores = own[lag] * rng.standard_normal((*own.shape[1:3], self._n_paths), "float32")
            for end in np.unique(ends):
                rows = ends == end
                shared = loadings[lag, rows].reshape(-1, PAST) @ self._weights(int(end) + step)
                scores[rows] += shared.reshape(-1, *scores.shape[1:])
            return scores.mT

        return at


def _errors(values: np.ndarray, season: int) -> np.ndarray:
    """`(LAGS, series, channels, PAST)` from `(series, channels, time)`; no norm is above 1."""
    positive = ~(values <= 0).any(axis=2, keepdims=True)
    x = _without_season(np.log(values, out=values.copy(), where=positive), season)

    def smoothed(width: int, lag: int) -> np.ndarray:
        ends = x.shape[2] - lag - np.arange(width)
        return np.mean([x[..., end - PAST : end] for end in ends], axis=0)

    errors = np.stack([smoothed(max(lag // 2, 1), 0) - smoothed(SMOOTHED, lag) for lag in LAGS])
    weights = np.isfinite(errors) * np.exp2(np.arange(1 - PAST, 1) / HALF_LIFE)
    errors = np.nan_to_num(errors)
    errors = (errors - mean(errors, weights)) * (weights > 0)
    errors = np.clip(errors / (mean(np.abs(errors), weights) + 1e-300), -LARGEST, LARGEST)
    sizes = (mean(errors**2, weights) + 1e-9) * (weights.sum(axis=3, keepdims=True) + OWN_ERRORS)
    return (errors * np.sqrt(weights / sizes)).astype("float32")


def _without_season(x: np.ndarray, season: int) -> np.ndarray:
    """Less the mean changes at each place in the season, where two seasons show them."""
    changes = np.diff(x, prepend=np.nan)
    changes, known = (by_place(a, season) for a in (np.nan_to_num(changes), np.isfinite(changes)))
    usual = mean(changes, known)[..., 0] * (known.sum(axis=(2, 3)) >= 2 * season)[..., None]
    pattern = np.cumsum(usual - usual.mean(axis=2, keepdims=True), axis=2)
    return x - np.tile(pattern, changes.shape[3])[..., -x.shape[2] :]
