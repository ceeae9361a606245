"""A series that is too short to show its season takes that of the others."""

import dataclasses

import numpy as np

from keras_gen.series.panel import Panel

LEAST_CYCLES, MOST_CYCLES = 2, 12  # that a series needs of its own, and that it lends
LEAST_LENDERS, MOST_LENDERS = 3, 200
LEAST_FACTOR = 0.05  # dividing by less would only blow up noise
LEAST_TO_OBJECT = 6  # values, from which a series can show that the pattern is not its own


def shared_pattern(panel: Panel, season: int) -> np.ndarray | None:
    """The mean of a series at each place of the panel's season, over its level."""
    long = np.flatnonzero(panel.lengths >= LEAST_CYCLES * season)
    if season == 1 or not panel.spacing or panel.channels or len(long) == len(panel.series):
        return None
    patterns, window = [], np.ones(season)
    for index in long[:: len(long) // MOST_LENDERS + 1]:
        x = panel.series[index].values[-MOST_CYCLES * season :, 0]
        sums, counts = (np.convolve(a, window, "valid") for a in (np.nan_to_num(x), np.isfinite(x)))
        middle = season // 2 + np.arange(len(sums))
        known, places = np.isfinite(x[middle]), (panel.ends[index] - len(x) + middle) % season
        parts = x[middle], sums / np.maximum(counts, 1)
        values, levels = (np.bincount(places[known], part[known], season) for part in parts)
        if (levels > 0).all() and not (x < 0).any():
            patterns.append(values / levels / np.mean(values / levels))
    if len(patterns) < LEAST_LENDERS:
        return None
    mean = np.mean(patterns, axis=0)
    chance = np.var(patterns, axis=0, ddof=1).mean() / len(patterns)
    return 1 + (mean - 1) * max(1 - chance / (mean.var() + 1e-12), 0)


class Borrowers:
    """Takes the pattern out of the short series of a panel, and puts it into their paths."""

    def __init__(self, panel: Panel, pattern: np.ndarray | None) -> None:
        self.panel, self._pattern, self._whole = panel, pattern, dict[int, bool]()
        if pattern is None:
            return
        series = list(panel.series)
        for index in np.flatnonzero(panel.lengths < LEAST_CYCLES * len(pattern)).tolist():
            x = np.array(series[index].values, float)
            places = (series[index].start + np.arange(len(x))) % len(pattern)
            own = x[:, 0].copy()
            x[:, 0] /= np.maximum(pattern[places], LEAST_FACTOR)
            if not (own < 0).any() and _is_no_rougher(x[:, 0], own):
                self._whole[index] = bool((own == 0).any() and not (own % 1 > 0).any())
                series[index] = dataclasses.replace(series[index], values=x)
        self.panel = panel.with_series(series)

    def restore(self, paths: np.ndarray, steps: np.ndarray, rng: np.random.Generator) -> None:
        """In place, for paths at `(series, horizon)` steps after the ends."""
        for index, whole in self._whole.items():
            assert self._pattern is not None
            own = paths[index, ..., 0]
            own *= self._pattern[(self.panel.ends[index] + steps[index]) % len(self._pattern)]
            if whole:  # counts, rounded so as to keep their mean
                np.floor(own + rng.random(own.shape), out=own)


def _is_no_rougher(adjusted: np.ndarray, own: np.ndarray) -> bool:
    known = np.isfinite(own)
    if known.sum() < LEAST_TO_OBJECT or not own[known].any():
        return True
    after, before = (np.abs(np.diff(x[known])).mean() / x[known].mean() for x in (adjusted, own))
    return bool(after <= 1.2 * before)
