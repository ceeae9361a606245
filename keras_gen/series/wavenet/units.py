"""Logs or levels, and a unit: what makes series of any size look alike to one network."""

import numpy as np

from keras_gen.series.jumps import LEAST_OTHERS, without_spike
from keras_gen.series.masked import mean
from keras_gen.series.units import log_offsets, suits_logs

ZERO_SHARE = 0.1  # a series with more zeros, and nothing below, is intermittent
HEADROOM = 2.0  # above this many times the largest value, logs go on as a straight line
LONE_NOISE = 0.2  # of its size: the unit of a series that has only had one value


class Units:
    """An increasing map of each row, to 0 at its last value and changes of about 1.

    Attributes:
        logs, nonnegative, intermittent: `(rows, 1)`, what each row is.
        counts: Whether it is intermittent and in whole numbers.
        constant, fixed: Whether it never changed, and for so long that it will not.
        tamed: The values, with a lone extreme drawn in.
        unit: `(rows, 1)`, of the values or of their logs.
    """

    def __init__(self, values: np.ndarray, season: int, as_counts: bool) -> None:
        known, self.tamed = np.isfinite(values), without_spike(values)
        self._offset = log_offsets(self.tamed, season) * (not as_counts)
        values = values + self._offset
        n = np.maximum(known.sum(axis=1, keepdims=True), 1)
        self.nonnegative = ~(values < 0).any(axis=1, keepdims=True)
        self.zeros = (values == 0).sum(axis=1, keepdims=True) / n
        whole = ~(np.abs(values - np.round(values)) > 0).any(axis=1, keepdims=True)
        self.intermittent = self.nonnegative & (self.zeros > ZERO_SHARE)
        self.counts = self.intermittent & whole | as_counts
        values = self.tamed + self._offset
        self.least_positive = values.min(axis=1, keepdims=True, where=values > 0, initial=np.inf)
        self.least_positive = np.where(whole, 1, self.least_positive)
        low, high = (np.nan_to_num(f.reduce(values, 1, keepdims=True)) for f in (np.fmin, np.fmax))
        filled = np.where(known, values, high)
        positive = (low > 0) & (high > 1.01 * low) & (not as_counts)
        self._knee = np.where(positive, HEADROOM * high, 1)
        self._least = np.where(positive, 1e-3 * low, 1)
        self.logs = positive & suits_logs(values, season)

        warped = self._warped(filled)
        last = known.shape[1] - 1 - known[:, ::-1].argmax(axis=1)
        self.origin = warped[np.arange(len(values)), last, None]
        spread = mean(np.abs(warped - self.origin), known)
        lone = LONE_NOISE * np.where(high != 0, np.abs(high), 1)
        self.constant = spread == 0
        self.fixed = self.constant & (n > LEAST_OTHERS)
        self.intermittent &= ~self.fixed
        self.unit = np.where(self.constant, lone, spread)
        self.unit = np.where(self.counts, np.maximum(self.unit, 1 / (n + 1)), self.unit)

    def _warped(self, values: np.ndarray) -> np.ndarray:
        if not self.logs.any():
            return values
        ratio = np.maximum(values, self._least) / self._knee
        return np.where(self.logs, np.where(ratio > 1, ratio - 1, np.log(ratio)), values)

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Of `(rows, time)`."""
        return np.clip((self._warped(values + self._offset) - self.origin) / self.unit, -1e9, 1e9)

    def backward(self, z: np.ndarray) -> np.ndarray:
        """Of `(rows, anything)`."""
        values, logs = self.origin + self.unit * ~self.fixed * z, self.logs[:, 0]
        warped = values[logs]
        values[logs] = self._knee[logs] * (np.exp(np.minimum(warped, 0)) + np.maximum(warped, 0))
        return values - self._offset
