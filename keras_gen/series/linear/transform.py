"""What a shrunk autoregression does to series before it regresses: logs, gaps, jumps, padding."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from keras_gen.io.large import joined
from keras_gen.series.panel import Panel, Series

LATEST = 2000  # values that decide on logs
LOG_EVIDENCE = 1.0  # nats by which logs must win, as coefficients are easier to read in levels
EXTREME_SHARE = 0.02  # of the values at each end are outside the range: fewer than one month in 12
SPIKE_RANGES = 1.0  # a lone value is cut to so many ranges beyond the range
LEAST_FOR_JUMPS = 20  # values: fewer say too little about what is usual
SHIFT_RATIO = 3.0  # a change so many times any other is a shift of level,
LEAST_AFTER_SHIFT = 3  # once so many values have followed it


@dataclass(frozen=True)
class Transform:
    season: int
    logs: list[bool] | None = None  # of each channel; None if each series decides for itself

    def logged(self, panel: Panel) -> np.ndarray:
        """`(series, channels)`: whether the regression is on logs."""
        return np.array([self.logs or suits_logs(s.values, self.season) for s in panel.series])

    def paddings(self, panel: Panel, order: int) -> np.ndarray:
        """Enough values before each series that all after its first season can be targets."""
        return order - np.minimum(self.season, panel.lengths - 1)

    def apply(self, panel: Panel, paddings: np.ndarray, robust: bool = True) -> Panel:
        """The first season repeats backward. Filled gaps weigh nothing as targets.

        If `robust`, spikes are cut and a shift is spliced: one such square outweighs all others.
        """
        logged, stops = self.logged(panel), np.cumsum(panel.lengths + paddings)
        robust = robust and not panel.series[0].covariates.shape[1]  # they might explain a jump
        parts = (self._rows(*each, robust) for each in zip(panel.series, logged, paddings))
        rows = joined(chunk for part in parts for chunk in part)
        channels, series = logged.shape[1], []
        for one, part in zip(panel.series, np.split(rows, stops[:-1])):
            values, covariates, weights = np.split(part, [channels, -1], axis=1)
            series.append(
                dataclasses.replace(one, values=values, covariates=covariates, weights=weights)
            )
        return panel.with_series(series)

    def _rows(
        self, series: Series, logs: np.ndarray, padding: int, robust: bool
    ) -> Iterator[np.ndarray]:
        """Values, covariates and weights side by side, a part at a time."""
        start = 0
        for chunk in series.chunks():
            values, span = np.array(chunk, "float64"), slice(start, start + len(chunk))
            weights = 1.0 * np.isfinite(values).all(axis=1, keepdims=True)
            if series.weights is not None:
                weights *= series.weights[span]
            for channel, log in zip(values.T, logs):
                known = np.isfinite(channel)
                if log:
                    channel[known] = _log(channel[known])
                if robust:
                    channel[known] = without_spikes(channel[known])
                _fill(channel, self.season)
                if robust and (shift := _shift(channel)) is not None:
                    _splice(channel, shift, self.season)
            rows = np.hstack([values, series.covariates[span], weights])
            if not start:
                yield rows[np.minimum(np.arange(-padding, 0) % self.season, len(rows) - 1)]
            yield rows
            start = span.stop


def suits_logs(values: np.ndarray, season: int, least: float = LOG_EVIDENCE) -> list[bool]:
    """For each channel, whether its changes are clearly likelier as ratios than as differences."""

    def spread(changes: np.ndarray) -> float:
        return np.abs(changes - np.median(changes)).mean() + 1e-300

    def decide(x: np.ndarray) -> bool:
        known = np.isfinite(x[season:] - x[:-season])
        if (shift := _shift(x)) is not None:  # one change must not decide
            known[max(shift - season, 0) : shift] = False
        after, before = x[season:][known], x[:-season][known]
        if len(after) < 2 or (x <= 0).any():
            return False
        in_logs = np.log(spread(np.log(after / before))) + np.log(after).mean()
        return bool(len(after) * (np.log(spread(after - before)) - in_logs) > least)

    return [decide(channel) for channel in np.asarray(values[-LATEST:], "float64").T]


def without_spikes(values: np.ndarray) -> np.ndarray:
    """Cuts each value that is far outside the range while its neighbours are not."""
    if len(values) < LEAST_FOR_JUMPS:
        return values
    ranked, extreme = np.sort(values), 1 + int(EXTREME_SHARE * len(values))
    low, high = ranked[extreme], ranked[-1 - extreme]
    margin = SPIKE_RANGES * (high - low) or np.inf
    cut = np.clip(values, low - margin, high + margin)
    far = np.concatenate([[False], cut != values, [False]])
    return np.where(far[:-2] | far[2:], values, cut)


def _shift(values: np.ndarray) -> int | None:
    """Where a new level begins, if one does."""
    if len(values) < LEAST_FOR_JUMPS:
        return None
    changes = np.nan_to_num(np.abs(np.diff(values)))
    second, first = np.argpartition(changes, -2)[-2:]
    lone = changes[first] > SHIFT_RATIO * changes[second]
    return int(first) + 1 if lone and len(changes) - first >= LEAST_AFTER_SHIFT else None


def _splice(values: np.ndarray, shift: int, season: int) -> None:
    """In place: the values before the shift move to the new level."""
    usual = values[shift - season] - values[shift - season - 1] if shift > season else 0
    values[:shift] += values[shift] - values[shift - 1] - usual


def _log(values: np.ndarray) -> np.ndarray:
    """A model that was fitted on logs may later meet a zero: it counts as the least value."""
    if len(values) and values.max() <= 0:
        raise ValueError("The model was fitted on logs, but this series has no positive value.")
    return np.log(np.maximum(values, values.min(where=values > 0, initial=np.inf)))


def _fill(values: np.ndarray, season: int) -> None:
    """In place: each gap takes the last known value, moved by the mean seasonal pattern."""
    known = np.isfinite(values)
    if known.all() or not known.any():
        return
    times, mean = np.arange(len(values)), values[known].mean()
    phases = times % season
    sums, counts = (np.bincount(phases[known], w, season) for w in (values[known] - mean, None))
    pattern = (sums / np.maximum(counts, 1))[phases]
    last = np.maximum.accumulate(np.where(known, times, known.argmax()))
    values[:] = values[last] + (pattern - pattern[last])
