"""The seasonal pattern of each row, and the other ways in which it might go on."""

import numpy as np

from keras_gen.series.masked import continued, log_size, mean, tail

DECAYS = (0.02, 0.5, 0.75, 0.9, 1.0)  # from one cycle to the one before, in the other profiles
N_REGRESSORS, N_SUMMARIES = len(DECAYS) + 11, 2 * len(DECAYS) + 9
_DECAY = 0.85  # the same, in the pattern that is taken out
_MOST_CYCLES = 40
_TESTED_CYCLES = 4


def _cycles(x: np.ndarray, known: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
    """`x` less its moving average as `(rows, cycles, period)`, latest first, and what is known."""
    n_cycles = min(-(-x.shape[1] // period), _MOST_CYCLES)
    length, rows = n_cycles * period, np.arange(len(x))[:, None]
    x, known = tail(x, length, "edge"), tail(known, length)
    first, last = known.argmax(axis=1)[:, None], length - period
    known, first = known & (first < last), np.minimum(first, last)
    sums = np.pad(np.cumsum(x, axis=1, dtype="float64"), [(0, 0), (1, 0)])
    averages = ((sums[:, period:] - sums[:, :-period]) / period).astype("float32")
    wanted = np.arange(length) - period // 2
    starts, reach = np.clip(wanted, first, last), np.clip(last - first, 1, period)
    # Where the window cannot be centred, the average goes on at the slope of that end.
    early = averages[rows, np.minimum(first + reach, last)] - averages[rows, first]
    late = averages[:, -1:] - averages[rows, np.maximum(last - reach, 0)]
    slopes = np.where(wanted > starts, late, early) / reach
    rest = (x - averages[rows, starts] - (wanted - starts) * slopes) * known
    shape = (len(x), n_cycles, period)
    return rest.reshape(shape)[:, ::-1].astype("float32"), known.reshape(shape)[:, ::-1].astype(
        "float32"
    )


def _profiles(cycles: np.ndarray, known: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`(rows, profiles, period)`, for `(profiles, cycles)` weights."""
    weights = np.where(weights > 0, np.maximum(weights, 1e-12), 0).astype("float32")
    return weights @ cycles / np.maximum(weights @ known, 1e-20)


def _blurred(x: np.ndarray, reach: int, mode: str) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (reach, reach)], mode)  # type: ignore[call-overload]
    shifted = [padded[:, k : k + x.shape[1]] for k in range(2 * reach + 1)]
    return sum(shifted[1:], shifted[0]) / len(shifted)


def pattern(x: np.ndarray, known: np.ndarray, period: int) -> np.ndarray:
    """`(rows, period)`, starting after the origin: the harmonics that stand out from the noise."""
    if period == 1 or x.shape[1] <= period:
        return np.zeros((len(x), period), "float32")
    cycles, known = _cycles(x, known, period)
    weights = (_DECAY ** np.arange(cycles.shape[1], dtype="float32"))[None]
    profile = _profiles(cycles, known, weights)
    errors = (cycles - profile) * known
    limit = 4 * mean(np.abs(errors).reshape(len(x), -1), known.reshape(len(x), -1))[..., None]
    errors = np.clip(errors, -limit, limit)  # one outlier must not come back every season
    spectrum = np.fft.rfft((profile + _profiles(errors, known, weights))[:, 0])
    shares = known.mean(axis=2)
    total, squares = shares @ weights.T, shares @ weights.T**2
    spare = total**2 - squares  # 0 with one cycle, which cannot tell its pattern from noise
    noise = (weights @ np.abs(np.fft.rfft(errors)) ** 2)[:, 0]
    noise = noise * squares / np.maximum(spare * total, 1e-6)
    power = np.abs(spectrum) ** 2 + 1e-12
    alone = 3 * _blurred(noise, 1, "edge") / power
    in_band = 1.4 * _blurred(noise, 3, "edge") / _blurred(power, 3, "edge")
    gain = np.clip(1 - np.minimum(alone, np.maximum(in_band, noise / power / 2)), 0, 1)
    gain = gain * np.clip(spare / 0.5, 0, 1)
    gain[:, 0] = 0
    return np.fft.irfft(spectrum * gain, period).astype("float32")


class Season:
    """Corrections of the `pattern` that was taken out of `x`, and how well each has done.

    Attributes:
        summary: `(rows, N_SUMMARIES)`.
    """

    def __init__(self, x: np.ndarray, known: np.ndarray, taken_out: np.ndarray) -> None:
        n_rows, period = taken_out.shape
        self.period, self._x = period, tail(x, 2 * period + 1, "edge")
        self._span = x.shape[1] - known.argmax(axis=1)[:, None]
        self._usable = (self._span > period) & (period > 1)
        self._table = np.zeros((n_rows, period, len(DECAYS) + 3), "float32")
        self._swelling = np.zeros((n_rows, 1, 3), "float32")
        self.summary = np.zeros((n_rows, N_SUMMARIES), "float32")
        if not self._usable.any():
            return
        cycles, known = _cycles(x, known, period)
        ages = np.arange(cycles.shape[1])
        profiles = _profiles(cycles, known, np.array(DECAYS)[:, None] ** ages)
        smooth = _blurred(profiles[:, 1], 1 + period // 48, "wrap")
        sizes = _profiles(np.abs(cycles), known, 0.95 ** ages[None])[:, 0]
        uneven = np.log((sizes + 0.05) / (sizes.mean(axis=1, keepdims=True) + 0.05))
        self._table = np.dstack([profiles.swapaxes(1, 2), smooth, taken_out, uneven])
        self._swelling = _swelling(cycles, known, taken_out)
        size = taken_out.std(axis=1, keepdims=True)
        own = [
            log_size(size),
            np.arcsinh(3 * size * self._swelling[:, 0]),
            log_size(np.abs(np.diff(taken_out)).mean(axis=1)),
        ]
        counts = [np.log(self._span[:, 0] / period), np.full(n_rows, np.log(period) / 2)]
        self.summary = np.column_stack([*own, *counts, _errors(cycles, known)]) * self._usable

    def regressors(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`(rows, steps, N_REGRESSORS)`, and what else is known of each step."""
        table, x, period = continued(self._table, steps), self._x, self.period
        at_origin = np.broadcast_to(self._table[:, -1:, [0, 2]], (*steps.shape, 2))
        latest, earlier = continued(x[:, -period:], steps), continued(x[:, 1 : period + 1], steps)
        twice = self._span > 2 * period
        naive = [latest, latest - x[:, period, None], earlier * twice, (earlier - x[:, :1]) * twice]
        turn = 2 * np.pi * (steps % period) / period
        place = [np.sin(turn), np.cos(turn), steps > period, steps % period == 0, table[..., -1]]
        swollen, usable = table[..., -2:-1] * self._swelling, self._usable[..., None]
        swollen[..., -1] *= 3 + 4 * np.tanh(steps / (4 * period))  # cycles of growth
        return np.dstack([table[..., :-1], swollen, at_origin, *naive]) * usable, np.dstack(
            place
        ) * usable


def _swelling(cycles: np.ndarray, known: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """How much stronger than `shape` the last cycle was, and the last few; and its growth."""
    energy = (known @ shape[..., None] ** 2)[..., 0]
    excess = (cycles @ shape[..., None])[..., 0] / (energy + 1)
    ages, seen = np.arange(cycles.shape[1], dtype="float32"), known.mean(axis=2)
    weights = 0.9**ages * seen
    centred = mean(ages + 0 * seen, weights) - ages
    growth = mean(centred * excess, weights) / (mean(centred**2, weights) + 1)
    return np.hstack([excess[:, :1], mean(excess, 0.6**ages * seen), growth])[:, None]


def _errors(cycles: np.ndarray, known: np.ndarray) -> np.ndarray:
    """How well each decay foresaw the latest cycles, and their changes, against no correction."""
    n_tested = min(_TESTED_CYCLES * (1 + 2 * (cycles.shape[2] < 12)), cycles.shape[1])
    back = np.arange(cycles.shape[1]) - np.arange(n_tested)[:, None] - 1
    weights = (back >= 0) * np.array(DECAYS)[:, None, None] ** np.maximum(back, 0)
    foreseen = _profiles(cycles, known, weights.reshape(-1, back.shape[1]))
    tested = cycles[:, None, :n_tested]
    errors = np.concatenate(
        [tested, tested - foreseen.reshape(len(cycles), len(DECAYS), n_tested, -1)], axis=1
    )
    errors = errors[:, :, ::-1].reshape(*errors.shape[:2], -1)
    counted = known[:, :n_tested][:, ::-1].reshape(len(cycles), -1, 1)
    sizes = [np.abs(errors) @ counted, np.abs(np.diff(errors)) @ (counted[:, 1:] * counted[:, :-1])]
    logs = log_size(np.dstack(sizes) / np.maximum(counted.sum(axis=1, keepdims=True), 1))
    return np.hstack([logs[:, 0], 3 * (logs[:, 1:] - logs[:, :1]).reshape(len(cycles), -1)])
