"""What a shrunk autoregression does to series before it regresses: logs, gaps, jumps, padding."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from keras_gen.io.large import joined
from keras_gen.series.jumps import find_shift, without_spike
from keras_gen.series.panel import Panel, Series
from keras_gen.series.units import LOG_EVIDENCE, log_offsets, suits_logs

LATEST = 2000  # values that decide on logs


@dataclass(frozen=True)
class Transform:
    season: int
    logs: list[bool] | None = None  # of each channel; None if each series decides for itself

    def logged(self, panel: Panel) -> np.ndarray:
        """`(series, channels)`: whether the regression is on logs. Zeros alone have none."""
        chosen = [self.logs or channels_in_logs(s.values, self.season) for s in panel.series]
        moved = [(np.abs(s.values[-LATEST:]) > 0).any(axis=0) for s in panel.series]
        return np.logical_and(chosen, moved)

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
            for channel in np.flatnonzero(logs):
                known = np.isfinite(values[:, channel])
                values[known, channel] = _log(values[known, channel])
            values = without_spike(values.T).T if robust else values
            for channel in values.T:
                _fill(channel, self.season)
            for channel, shift in zip(values.T, find_shift(values.T)[0][:, 0]) if robust else []:
                if shift:
                    _splice(channel, shift, self.season)
            rows = np.hstack([values, series.covariates[span], weights])
            if not start:
                yield rows[np.minimum(np.arange(-padding, 0) % self.season, len(rows) - 1)]
            yield rows
            start = span.stop


def channels_in_logs(values: np.ndarray, season: int, least: float = LOG_EVIDENCE) -> list[bool]:
    rows = without_spike(np.array(values[-LATEST:].T, "float64"))
    positive = suits_logs(rows, season, least)[:, 0] & ~(values[-LATEST:] <= 0).any(axis=0)
    return (positive | (log_offsets(rows, season)[:, 0] > 0)).tolist()


def _splice(values: np.ndarray, shift: int, season: int) -> None:
    """In place: the values before the shift move to the new level."""
    usual = values[shift - season] - values[shift - season - 1] if shift > season else 0
    values[:shift] += values[shift] - values[shift - 1] - usual


def _log(values: np.ndarray) -> np.ndarray:
    """A zero counts as the least positive value."""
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
