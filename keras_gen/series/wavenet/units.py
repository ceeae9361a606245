"""Logs or levels, and a unit: what makes series of any size look alike to one network."""

import numpy as np

from keras_gen.series.wavenet.masked import mean

ZERO_SHARE = 0.1  # whole numbers with more zeros than this are forecast as counts
HEADROOM = 2.0  # above this many times the largest value, logs go on as a straight line
LOG_EVIDENCE = 1.0  # in nats: by how much logs have to explain the history better than levels
LEAST_OTHERS = 12  # values, to tell that one more is out of place, or will be the same
LONE_NOISE = 0.2  # of its size: the unit of a series that has only had one value


class Units:
    """An increasing map of each row, to 0 at its last value and changes of about 1.

    Attributes:
        logs, counts, nonnegative: `(rows, 1)`, what each row is.
        constant, fixed: Whether it never changed, and for so long that it will not.
        tamed: The values, with a lone extreme drawn in.
        unit: `(rows, 1)`, of the values or of their logs.
    """

    def __init__(self, values: np.ndarray, season: int, as_counts: bool) -> None:
        known = np.isfinite(values)
        n = np.maximum(known.sum(axis=1, keepdims=True), 1)
        self.nonnegative = ~(values < 0).any(axis=1, keepdims=True)
        self.zeros = (values == 0).sum(axis=1, keepdims=True) / n
        whole = ~(np.abs(values - np.round(values)) > 0).any(axis=1, keepdims=True)
        self.counts = self.nonnegative & whole & (self.zeros > ZERO_SHARE) | as_counts
        values = self.tamed = _tamed(values, known)
        low, high = (np.nan_to_num(f.reduce(values, 1, keepdims=True)) for f in (np.fmin, np.fmax))
        filled = np.where(known, values, high)
        positive = (low > 0) & (high > 1.01 * low) & (not as_counts)
        self._knee = np.where(positive, HEADROOM * high, 1)
        self._least = np.where(positive, 1e-3 * low, 1)
        self.logs = positive & _logs_fit_better(
            np.where(positive, filled / self._knee, 1), known, season
        )

        warped = self._warped(filled)
        last = known.shape[1] - 1 - known[:, ::-1].argmax(axis=1)
        self.origin = warped[np.arange(len(values)), last, None]
        spread = mean(np.abs(warped - self.origin), known)
        lone = LONE_NOISE * np.where(high != 0, np.abs(high), 1)
        self.constant = spread == 0
        self.fixed = self.constant & (n > LEAST_OTHERS)
        self.unit = np.where(self.constant, lone, spread)
        self.unit = np.where(self.counts, np.maximum(self.unit, 1 / (n + 1)), self.unit)

    def _warped(self, values: np.ndarray) -> np.ndarray:
        if not self.logs.any():
            return values
        ratio = np.maximum(values, self._least) / self._knee
        return np.where(self.logs, np.where(ratio > 1, ratio - 1, np.log(ratio)), values)

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Of `(rows, time)`."""
        return np.clip((self._warped(values) - self.origin) / self.unit, -1e9, 1e9)

    def backward(self, z: np.ndarray) -> np.ndarray:
        """Of `(rows, anything)`."""
        values, logs = self.origin + self.unit * ~self.fixed * z, self.logs[:, 0]
        warped = values[logs]
        values[logs] = self._knee[logs] * (np.exp(np.minimum(warped, 0)) + np.maximum(warped, 0))
        return values


def _tamed(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """No single value lies further from all the others than they lie from one another."""
    if values.shape[1] < LEAST_OTHERS:
        return values
    low = np.partition(np.where(known, values, np.inf), 1, axis=1)[:, 1:2]
    high = np.partition(np.where(known, values, -np.inf), -2, axis=1)[:, -2:-1]
    judged = (known.sum(axis=1, keepdims=True) > LEAST_OTHERS) & (low < high)
    low, high = np.where(judged, low, 0), np.where(judged, high, 0)
    return np.where(judged, np.clip(values, 2 * low - high, 2 * high - low), values)


def _logs_fit_better(values: np.ndarray, known: np.ndarray, season: int) -> np.ndarray:
    """By the Laplace likelihood of changes from step to step, and from season to season."""
    logs, gains = np.log(np.maximum(values, 1e-300)), []
    for lag in {1, season}:
        pairs = known[:, lag:] & known[:, :-lag]
        plain, logged = (mean(np.abs(x[:, lag:] - x[:, :-lag]), pairs) for x in (values, logs))
        jacobian = mean(logs[:, lag:] + logs[:, :-lag], pairs) / 2
        gain = np.log((plain + 1e-300) / (logged + 1e-300)) - jacobian
        gains.append(gain * pairs.sum(axis=1, keepdims=True))
    return np.mean(gains, axis=0) > LOG_EVIDENCE
