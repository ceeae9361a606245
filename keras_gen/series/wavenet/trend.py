"""Levels, slopes and autoregressions of rows that have no season left. Their last value is 0."""

import numpy as np

from keras_gen.series.masked import fading, log_size, mean, means, tail

# Half-lives, in steps
LEVELS = (1, 2, 4, 8, 16, 64, np.inf)
LINES = (2, 5, 12, 40, np.inf)
DRIFTS = (3, 12, np.inf)
VOLATILITIES = (2, 8, 32, np.inf)
MEDIANS = (3, 7, 21)  # of so many values
LAGS = (2, 3, 4, 8, 16, 32, 64, 128)  # over which changes are measured
ORDER = 12  # of the autoregressions
N_REGRESSORS = len(LEVELS) + len(MEDIANS) + 2 * len(LINES) + len(DRIFTS) + 5
_LARGEST_CHANGE = 8  # in units of noise; a larger one is a shift, and says nothing of the drift
_FITTED = 384  # values that the autoregressions are fitted to


class Trend:
    """Simple forecasts of `x`, each of which stays bounded at any horizon.

    Attributes:
        summary: `(rows, features)`: how rough, persistent and steep each row is.
        level: `(rows, 1)`, the mean over the long run.
    """

    def __init__(self, x: np.ndarray, known: np.ndarray, horizon: int) -> None:
        length = x.shape[1]
        inside = np.maximum.accumulate(known, axis=1).astype("float32")
        span, weight = inside.sum(axis=1, keepdims=True), known.astype("float32")
        paired = np.pad(weight[:, 1:] * weight[:, :-1], [(0, 0), (1, 0)])
        volatility = means(
            np.abs(np.diff(x, prepend=x[:, :1])), paired, fading(length, VOLATILITIES)
        )
        x, spikes = _without_spikes(x, paired)
        changes = np.clip(np.diff(x, prepend=x[:, :1]), -_LARGEST_CHANGE, _LARGEST_CHANGE)
        after_first = np.pad(inside[:, :-1], [(0, 0), (1, 0)])

        levels = means(x, weight, fading(length, LEVELS))
        ends, slopes = _lines(x, weight)
        drifts = means(changes, after_first, fading(length, DRIFTS))
        usual = mean(np.clip(changes - drifts[:, -1:], -1.5, 1.5), after_first) + drifts[:, -1:]
        medians = [np.median(tail(x, n, "edge"), axis=1, keepdims=True) for n in MEDIANS]
        spiked = [mean(spikes, weight), mean(np.abs(spikes), weight)]
        self.level = levels[:, -2:-1]
        self._flat = np.hstack([levels, *medians, tail(x, 2, "edge")[:, :1], ends, spiked[0]])
        self._slopes = np.hstack([slopes, drifts, usual])
        # A slope goes on for a few times as long as it has been seen.
        self._reach = np.minimum(8 * np.array([*LINES, *DRIFTS, np.inf], "float32"), 3 * span + 1)

        centred = np.vstack([x - levels[:, -1:], changes - drifts[:, -1:]])
        valid = np.vstack([inside, after_first])
        centred = (centred * valid)[:, -_FITTED:]
        coefficients, partial, noise = burg(centred, valid[:, -_FITTED:])
        ahead, responses = np.split(_continued(coefficients, centred, horizon), 2)
        n = len(x)
        ahead[:n] += levels[:, -1:]
        ahead[n:], responses[n:] = np.cumsum(ahead[n:], axis=1), np.cumsum(responses[n:], axis=1)
        # No error exceeds the spread of the values, or that of the changes once for each step.
        most = 2 * np.sqrt(mean(centred**2, valid[:, -_FITTED:])) * np.ones(horizon, "float32")
        most[n:] *= np.arange(1, horizon + 1)
        spreads = np.minimum(np.sqrt(np.cumsum(responses**2, axis=1)) * noise, most)
        spreads[:n] += 0.1
        spreads[n:] += 0.1 * np.sqrt(np.arange(1, horizon + 1))
        self._ahead = np.dstack([ahead[:n], ahead[n:], spreads[:n], spreads[n:]])

        rest = changes - drifts[:, -1:]
        roughness = [mean(np.abs(rest), after_first), np.sqrt(mean(rest**2, after_first))]
        spread = np.sqrt(means((x - levels[:, -1:]) ** 2, weight, fading(length, (16, np.inf))))
        sizes = [volatility, *roughness, spread, spiked[1], noise[:n], noise[n:]]
        shape = [
            mean(np.clip(rest, -3, 3) ** 3, after_first),
            mean(np.tanh(8 * changes), after_first),
        ]
        shape += [mean(np.tanh(centred[:n] / (spread[:, 1:] + 0.01)), valid[:n, -_FITTED:]) * 5]
        signed = np.hstack([self._flat, self._slopes * np.sqrt(self._reach), *shape])
        self.summary = np.hstack(
            [
                log_size(np.hstack(sizes)),
                _variogram(x, inside, drifts[:, -1:]),
                np.arcsinh(signed),
                2 * partial[:n],
                2 * partial[n:],
            ]
        )

    def regressors(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`(rows, steps, N_REGRESSORS)`, and the errors expected with and without a unit root."""
        ahead = self._ahead[np.arange(len(steps))[:, None], steps - 1]
        flat = np.repeat(self._flat[:, None], steps.shape[1], axis=1)
        reach = self._reach[:, None]
        rising = self._slopes[:, None] * reach * np.tanh(steps[..., None].astype("float32") / reach)
        return np.dstack([flat, rising, ahead[..., :2]]), ahead[..., 2:]


def _without_spikes(x: np.ndarray, paired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values far from both neighbours are drawn in. Also what was taken off."""
    padded = np.pad(x, [(0, 0), (1, 1)], "edge")
    before, after = padded[:, :-2], padded[:, 2:]
    jumps = np.abs(x - before)
    limit = 4 * mean(np.minimum(jumps, 3 * mean(jumps, paired)), paired)
    calm = np.clip(x, np.minimum(before, after) - limit, np.maximum(before, after) + limit)
    return calm, x - calm


def _lines(x: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each weighted least-squares line ends, and its slope."""
    t = np.arange(1 - x.shape[1], 1, dtype="float32")[:, None]
    fade = fading(x.shape[1], LINES)
    total = np.maximum(weight @ fade, 1e-20)
    time, square = weight @ (fade * t) / total, weight @ (fade * t * t) / total
    level, product = (x * weight) @ fade / total, (x * weight) @ (fade * t) / total
    slopes = (product - time * level) / (np.maximum(square - time**2, 0) + 0.1)
    return level - slopes * time, slopes


def _variogram(x: np.ndarray, inside: np.ndarray, drift: np.ndarray) -> np.ndarray:
    """The size of changes over each of `LAGS`, drift aside; 0 for those that were never seen."""
    x, inside, columns = x[:, -1024:], inside[:, -1024:], []
    for lag in LAGS:
        seen = inside[:, :-lag]
        size = mean(np.abs(x[:, lag:] - x[:, :-lag] - lag * drift), seen)
        columns.append(log_size(size) * seen.any(axis=1, keepdims=True))
    return np.hstack(columns)


def burg(x: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Stable coefficients, lag 1 first; the partial correlations; and the size of the noise."""
    x, valid = tail(x, max(x.shape[1], ORDER + 1)), tail(valid, max(x.shape[1], ORDER + 1))
    count, forward, backward = valid.sum(axis=1, keepdims=True) + 1, x, x
    coefficients, partial = np.zeros((2, len(x), ORDER), "float32")
    variance = mean(x * x, valid)
    for m in range(ORDER):
        both = valid[:, : -m - 1]
        forward, backward = forward[:, 1:] * both, backward[:, :-1] * both
        energy = np.vecdot(forward, forward) + np.vecdot(backward, backward)
        r = (2 * np.vecdot(forward, backward) / (energy + 1e-4 * count[:, 0]))[:, None]
        r = r * r**2 / (r**2 + (1 + m / 3) * (1 - r**2 + 1e-3) / count)  # chance ones shrink away
        r = np.clip(r * np.minimum(both.sum(axis=1, keepdims=True) / 6, 1), -0.999, 0.999)
        forward, backward = forward - r * backward, backward - r * forward
        coefficients[:, :m] -= r * coefficients[:, :m][:, ::-1]
        coefficients[:, m] = partial[:, m] = r[:, 0]
        variance = variance * (1 - r**2)
    return coefficients, partial, np.sqrt(variance)


def _continued(coefficients: np.ndarray, x: np.ndarray, horizon: int) -> np.ndarray:
    """The rows of `x` going on without noise, and below them the responses to one shock."""
    n, oldest_first = len(x), np.tile(coefficients[:, ::-1], (2, 1)).T.astype("float64")
    values = np.zeros((ORDER + horizon, 2 * n))
    values[:ORDER, :n], values[ORDER, n:] = tail(x, ORDER).T, 1
    for t in range(horizon):
        values[t + ORDER] += np.einsum("kn,kn->n", oldest_first, values[t : t + ORDER])
    return np.clip(values[ORDER:].T, -1e4, 1e4).astype("float32")
