"""All that the network sees of a history, whatever its length, season and scale.

Each row is put in its own units, and loses its covariates' effects, a shift of level and its
seasonal patterns. What is left is described by summaries, and continued by simple forecasts: the
regressors.
"""

import numpy as np

from keras_gen.series.jumps import find_shift
from keras_gen.series.masked import (
    continued,
    fading,
    interpolated,
    log_size,
    mean,
    means,
    tail,
)
from keras_gen.series.wavenet import seasonal, trend
from keras_gen.series.wavenet.effects import Effects, Splines
from keras_gen.series.wavenet.intermittence import N_ESTIMATES, Intermittence
from keras_gen.series.wavenet.units import Units

CONTEXT = 2048  # values that are read, unless three long seasons are more
N_REGRESSORS = trend.N_REGRESSORS + 2 * seasonal.N_REGRESSORS + 8
N_SUMMARIES, N_STEP_FEATURES = 127, 15 + N_ESTIMATES
LARGEST = 1e3  # in units of noise: keeps one wild value from overflowing the network
FURTHEST = 1024  # steps; the network was shown no forecast beyond

Periods = tuple[int, int]


def periods_of(season: int) -> Periods:
    """The season, and the longer one that goes with it: a year to a week, a week to a day."""
    return season, {5: 261, 6: 313, 7: 365}.get(season, 7 * season if season % 24 == 0 else 1)


def context_length(periods: Periods) -> int:
    return max(CONTEXT, 3 * max(periods))


class Context:
    """Of `(rows, time)` values that end at the origin, and their `(rows, time, n)` covariates.

    Attributes:
        summary: `(rows, N_SUMMARIES)`.
        adjusted: `(rows, time)`, what is left, in units of noise; it ends at 0.
    """

    def __init__(
        self,
        values: np.ndarray,
        covariates: np.ndarray,
        periods: Periods,
        horizon: int,
        as_counts: bool = False,
    ) -> None:
        known = self.known = np.isfinite(values)
        units = self.units = Units(values, periods[0], as_counts)
        values = units.tamed
        x = np.where(known, units.forward(values), 0).astype("float32")
        splines = Splines(covariates)
        self._effects = Effects(x, known, splines, periods[0], lag=1)
        x, past = x - self._effects.past, np.arange(1 - x.shape[1], 1)[None]
        # What covariates explain from season to season, beyond that from step to step
        self._slow = Effects(x, known, splines, periods[0], lag=max(periods[0], 4))
        self._intermittence = Intermittence(units, periods[0])
        start, shift = find_shift(np.where(known, x, np.nan))
        age = x.shape[1] - start
        raw, patterns = interpolated(x + shift * (past <= -age), known), []
        x = raw
        for period in periods:
            patterns.append(seasonal.pattern(x, known, period))
            if patterns[-1].any():
                x = interpolated(x - continued(patterns[-1], past), known)

        inside = np.maximum.accumulate(known, axis=1)
        span, moved = inside.sum(axis=1, keepdims=True), inside[:, :-1].astype("float32")
        recent = fading(x.shape[1] - 1, (64,))
        noise, rough = (means(np.abs(np.diff(a)), moved, recent) for a in (x, raw))
        # A series that fits exactly, or that has stopped, could still move as it once did.
        least = 0.02 * mean(np.abs(np.diff(raw)), moved) + 1e-4
        self.noise = np.where(
            units.constant | units.counts & (noise == 0), 1, np.maximum(noise, least)
        )
        self.noise = self.noise.astype("float32")
        self._last, self._patterns = x[:, -1:], [pattern / self.noise for pattern in patterns]
        x = self.adjusted = (x - self._last) / self.noise
        self.trend = trend.Trend(x, known, horizon)
        self._seasons = [seasonal.Season(x, known, pattern) for pattern in self._patterns]
        self._span, self._season = span, periods[0]

        still = np.diff(tail(raw, 9, "edge")) == 0
        effects = [e.past - mean(e.past, known) for e in (self._effects, self._slow)]
        effects = [np.arcsinh(np.sqrt(mean(e * e, known)) / self.noise) for e in effects]
        facts = [units.logs, units.counts, units.nonnegative, units.constant, 3 * units.zeros]
        facts += [np.log(np.maximum(span, 1)) - 4, 3 / np.maximum(span, 1)]
        facts += [3 - 3 * mean(known.astype("float32"), inside), still.mean(axis=1, keepdims=True)]
        facts += [np.log(units.unit * self.noise) * (units.logs | units.counts) / 2]
        facts += [units.intermittent, np.sign(shift), np.arcsinh(np.abs(shift) / self.noise)]
        facts += [(shift != 0) * 3 / np.sqrt(age), log_size(rough / self.noise), *effects]
        parts = [*facts, self.trend.summary, *(season.summary for season in self._seasons)]
        self.summary = np.hstack(parts, dtype="float32")

    def baseline(self, steps: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """What was taken out, at `(rows, steps)` after the origin, in units of noise."""
        seasons = sum(continued(pattern, steps) for pattern in self._patterns)
        return seasons + (self._last + self._effects.at(covariates)) / self.noise

    def forward(self, values: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        """Later values, on the scale of `adjusted`."""
        return self.units.forward(values) / self.noise - baseline

    def backward(self, x: np.ndarray, baseline: np.ndarray, marked: bool) -> np.ndarray:
        """`(rows, paths, steps)` on the scale of `adjusted`, in the user's units.

        If `marked`, an intermittent row is zero where it is -inf, and nowhere else.
        """
        z = (x + baseline[:, None]) * self.noise[..., None].astype("float64")
        values = self.units.backward(z.reshape(len(x), -1))
        if marked:
            rows, counts = self.units.intermittent[:, 0], self.units.counts[:, 0]
            positive = np.maximum(values[rows], self.units.least_positive[rows])
            values[rows] = positive * np.isfinite(values[rows])
            values[counts] = np.round(values[counts])
        return values.reshape(x.shape)

    def ahead(self, steps: np.ndarray, covariates: np.ndarray) -> dict[str, np.ndarray]:
        """The network's inputs for `(rows, steps)` after the origin, with their covariates."""
        trends, spreads = self.trend.regressors(steps)
        seasons, places = zip(*(season.regressors(steps) for season in self._seasons))
        units, baseline = self.units, self.baseline(steps, covariates)
        zero = -units.origin / (units.unit * self.noise) - baseline
        typical = np.sqrt(spreads[..., 0] * spreads[..., 1])
        # Zero matters only to a series that is near it and cannot cross it.
        floor = zero * np.exp(-np.abs(zero) / (6 * typical)) * (units.nonnegative & ~units.logs)
        effects = [e.changes(covariates, steps, self._season) for e in (self._effects, self._slow)]
        effects = np.dstack(effects) / self.noise[..., None]
        regressors = np.dstack([trends, *seasons, floor, effects, typical])
        near = np.minimum(steps, FURTHEST)
        distance = [np.log(near) - 2, 2 / near, np.arcsinh(near / np.maximum(self._span, 1))]
        features = [np.clip(np.log(spreads), -4, 4), *places]
        inputs = {
            "regressors": np.clip(regressors, -LARGEST, LARGEST),
            "step": np.dstack([*distance, *features, self._intermittence.estimates(steps)]),
            "spreads": spreads,
            "zero": np.clip(zero, -1e9, 1e9),
        }
        return {name: x.astype("float32", copy=False) for name, x in inputs.items()}
