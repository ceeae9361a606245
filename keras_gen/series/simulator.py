"""Series as they come in the world, from a seed: all that the shipped WaveNet has ever seen.

A series is a sum of parts. Each has its own chance and a log-uniform size, in units of the usual
one-step noise. The sum is then observed as levels, as a product, or as counts.
"""

from collections.abc import Callable

import numpy as np


class _Draws:
    """Random numbers with one row for each series."""

    def __init__(self, rng: np.random.Generator, n: int, length: int) -> None:
        self.rng, self.n, self.length = rng, n, length

    def uniform(self, low: float, high: float) -> np.ndarray:
        return self.rng.uniform(low, high, (self.n, 1)).astype("float32")

    def size(self, low: float, high: float) -> np.ndarray:
        return np.exp(self.uniform(np.log(low), np.log(high)))

    def chance(self, share: float) -> np.ndarray:
        return self.uniform(0, 1) < share

    def normal(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal((self.n, *(shape or [self.length])), "float32")

    def events(self, rate: np.ndarray | float) -> np.ndarray:
        return self.rng.random((self.n, self.length), "float32") < rate

    def some(self, share: float, make: Callable[["_Draws"], np.ndarray]) -> np.ndarray:
        """What `make` gives for that share of the series, and zero for the others."""
        chosen, result = self.chance(share)[:, 0], np.zeros((self.n, self.length), "float32")
        if chosen.any():
            result[chosen] = make(_Draws(self.rng, int(chosen.sum()), self.length))
        return result

    def shocks(self) -> np.ndarray:
        """Gaussian, or with heavy tails."""
        heaviness, z = self.chance(0.6) * self.size(0.03, 0.7), self.normal()
        return z * (1 + heaviness * z * z) / (1 + 2.5 * heaviness)

    def wandering(self, shortest: float, longest: float) -> np.ndarray:
        """Stationary with variance 1, and a memory of between so many steps."""
        return _stationary(self.normal(), np.exp(-1 / self.size(shortest, longest)))


def _filtered(shocks: np.ndarray, pole: np.ndarray) -> np.ndarray:
    """x[t] = pole · x[t - 1] + shocks[t] along axis 1, in log2(length) passes."""
    x, shift = shocks.astype("complex64" if np.iscomplexobj(pole) else "float32"), 1
    pole = pole.astype(x.dtype)
    while shift < x.shape[1] and np.abs(pole).max(initial=0) > 1e-4:
        x[:, shift:] += pole * x[:, :-shift]
        pole, shift = pole * pole * (np.abs(pole) > 1e-4), 2 * shift
    return x


def _stationary(shocks: np.ndarray, pole: np.ndarray) -> np.ndarray:
    scaled = shocks * np.sqrt(1 - np.abs(pole) ** 2)
    scaled[:, 0] = shocks[:, 0]
    return _filtered(scaled, pole)


def _noise(draw: _Draws, history: int, steady: np.ndarray) -> np.ndarray:
    """Short-lived noise and a random walk, of changing volatility."""
    walk_share = np.where(draw.chance(0.33), 1, draw.chance(0.85) * draw.size(0.01, 1))
    memory = np.where(draw.chance(0.5), 1e6, draw.size(3, 3 * history + 10))
    memory = np.where(steady, draw.size(0.5, history / 20 + 2), memory)
    momentum = np.where(draw.chance(0.45), draw.uniform(0, 0.95), 0)
    walk = _filtered(_stationary(draw.shocks(), momentum), np.exp(-1 / memory))
    noise = draw.shocks()
    noise = np.where(draw.chance(0.15), np.exp(0.6 * np.clip(noise, -4, 4)) * 1.4 - 1.7, noise)
    noise = _stationary(noise, np.where(draw.chance(0.5), draw.uniform(-0.4, 0.9), 0))
    volatility = np.exp(draw.some(0.5, lambda d: d.uniform(0.1, 0.7) * d.wandering(8, 400)))
    steps = np.diff(walk, prepend=np.float32(0)) * volatility
    walk = np.where(memory > 1e5, np.cumsum(steps, axis=1), walk * np.sqrt(volatility))
    total = np.sqrt(walk_share) * walk + np.sqrt(1 - walk_share) * noise * volatility
    return total * np.where(draw.chance(0.04), draw.size(1e-4, 0.1), 1)  # some are nearly exact


def _trend(draw: _Draws, history: int) -> np.ndarray:
    """A drift that is mostly upward, and that wanders, breaks and fades."""
    t, size = np.arange(draw.length, dtype="float32"), draw.size(1, 12) / (history + 5) ** 0.5
    size = size * np.where(draw.chance(0.08), draw.size(1, 20), 1)
    lasting = np.where(draw.chance(0.85), 1, -0.6) * draw.chance(0.88)
    peak, width = history * draw.uniform(-0.3, 1.2), (history + 10) * draw.size(0.25, 8)
    lasting = lasting / np.sqrt(1 + ((t - peak) / width) ** 2) ** np.where(t > peak, 2, 1)
    lasting = np.where(draw.chance(0.05), np.sign(lasting), lasting)  # a straight line
    wander = draw.chance(0.7) * draw.size(0.15, 1.0) * draw.wandering(2, history / 2 + 5)
    breaks = draw.events(draw.chance(0.25) * 1.5 / (history + 10)) * draw.normal()
    breaks = _filtered(breaks, np.exp(-1 / ((history + 10) * draw.size(0.1, 1))))
    return np.cumsum(size * (lasting + wander + breaks), axis=1)


def _cycle(draw: _Draws, history: int) -> np.ndarray:
    """Of a period that nobody states: damped like a business cycle, or nearly exact."""
    period = draw.size(3.5, max(history / 2, 12))
    memory = period * np.where(draw.chance(0.25), draw.size(3, 1e4), draw.size(0.3, 3))
    pole = np.exp(2j * np.pi / period - 1 / memory).astype("complex64")
    wave = _stationary(draw.normal() + 1j * draw.normal(), pole)
    overtone = draw.chance(0.3) * draw.uniform(0, 0.3) * (wave * wave).real
    return draw.size(0.4, 8) * (wave.real + overtone)


def _pattern(draw: _Draws, period: int, n: int) -> np.ndarray:
    """`(series, n, period)` shapes of variance near 1, from smooth to jagged."""
    harmonics = np.arange(1, period // 2 + 1)
    power = harmonics ** -draw.uniform(0.0 if period < 20 else 0.6, 1.6 if period < 20 else 2.6)
    power = power / np.linalg.norm(power, axis=1, keepdims=True)
    parts = draw.normal(n, len(harmonics)) + 1j * draw.normal(n, len(harmonics))
    spectrum = np.pad(parts * power[:, None], [(0, 0), (0, 0), (1, 0)])
    return np.fft.irfft(spectrum, period) * period / 2


def _season(draw: _Draws, period: int, largest: float) -> np.ndarray:
    """A pattern, at times with a peak, whose shape and strength change from cycle to cycle."""
    if period == 1:
        return np.zeros((draw.n, 1))
    n_cycles, start = draw.length // period + 3, draw.rng.integers(period)
    shape = _pattern(draw, period, 1)[:, 0]
    shape = np.where(draw.chance(0.2), np.tanh(2 * shape), shape)
    distance = np.abs(
        (np.arange(period) - draw.uniform(0, period) + period / 2) % period - period / 2
    )
    peak = np.exp(-((distance / (0.5 + draw.size(0.05, period / 12))) ** 4))
    shape = shape + draw.chance(0.3) * draw.size(1, 6) * np.sign(draw.uniform(-0.5, 1)) * peak
    momentum = draw.chance(0.2) * draw.uniform(0.3, 0.98)
    change = _stationary(_pattern(draw, period, n_cycles), momentum[..., None])
    change = _stationary(change, np.exp(-1 / draw.size(1, 60))[..., None])
    change *= np.sqrt((1 - momentum) / (1 + momentum))[..., None]
    if period >= 20:  # so that no cycle starts with a jump
        share = np.arange(period) / period
        change = change[:, :-1] * (1 - share) + change[:, 1:] * share
    cycles = shape[:, None] + (draw.chance(0.8) * draw.size(0.05, 1.0))[..., None] * change
    strength = _stationary(
        draw.wandering(period / 4, 2 * period), np.exp(-1 / period / draw.size(1, 40))
    )
    strength *= draw.chance(0.6) * draw.size(0.03, 0.5) / strength.std(axis=1, keepdims=True)
    season = cycles.reshape(draw.n, -1)[:, start : start + draw.length] * np.exp(strength)
    return draw.size(0.25, largest) * season


def _two_seasons(draw: _Draws, short: int, long: int) -> np.ndarray:
    first = draw.some(0.85, lambda d: _season(d, short, 12 if short < 20 else 100))
    total = first + draw.some(0.5, lambda d: _season(d, long, 8))
    if long > 1 and long % short == 0:  # some days of the week are quieter
        days = (np.arange(draw.length) + draw.rng.integers(long)) // short % (long // short)
        quiet = (days < 2) * draw.chance(0.5) * draw.uniform(0.1, 0.8)
        total = total - quiet * (first - first.min(axis=1, keepdims=True))
    return total


def _accidents(draw: _Draws, history: int) -> np.ndarray:
    """Level shifts, outliers, and shocks that fade."""

    def events(d: _Draws, most: float) -> np.ndarray:
        happen = d.events(np.minimum(d.size(0.5, most) / (history + 10), 0.05))
        # They matter most just before the origin, where they would be too rare to learn from.
        happen |= d.chance(0.15) & (np.arange(d.length) == np.round(history - d.size(0.6, 12)))
        size = d.size(2, 10) * d.size(1, 30) ** d.chance(0.15)
        return happen * (d.normal() + d.uniform(-0.7, 1.2)) * size

    shifts = draw.some(0.2, lambda d: np.cumsum(events(d, 4), axis=1))
    fading = draw.some(0.12, lambda d: _filtered(events(d, 5), np.exp(-1 / d.size(1, 15))))
    return shifts + fading + draw.some(0.3, lambda d: events(d, 12))


def _covariates(draw: _Draws, n: int, periods: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Weather-like ones and promotions, and the sum of their effects, which may bend."""
    columns, total = np.zeros((draw.n, draw.length, n)), np.zeros((draw.n, 1), "float32")
    for index in range(n):
        smooth = draw.wandering(0.5, 60) + draw.chance(0.5) * _season(
            draw, periods[draw.rng.integers(2)], 2
        )
        smooth /= smooth.std(axis=1, keepdims=True) + 1e-6
        switch = 2.5 * (draw.wandering(0.2, 8) > draw.uniform(0.3, 2))
        x = columns[..., index] = np.where(draw.chance(0.35), switch, smooth)
        bend = np.logaddexp(0, 3 * draw.uniform(-1.5, 1.5) * (x - draw.uniform(-1, 1.5))) / 2
        effect = draw.normal(1) * x + draw.chance(0.5) * draw.normal(1) * bend
        slow = _stationary(effect, 1 - draw.size(0.05, 0.7))  # a lasting change does more
        effect = effect + draw.chance(0.4) * draw.uniform(0, 0.6) * slow
        strength = np.exp(draw.size(0.02, 0.4) * draw.wandering(3, 300))
        total = total + draw.chance(0.75) * draw.size(0.3, 6) * effect * strength
    return columns, total


def _observed(
    draw: _Draws, signal: np.ndarray, pattern: np.ndarray, history: int, counted: np.ndarray
) -> np.ndarray:
    """As levels, as a product of the parts, cut off at zero, counted, or only now and then."""
    past = signal[:, :history]
    signal = signal - past.mean(axis=1, keepdims=True)
    spread = past.std(axis=1, keepdims=True) + 1
    growth = signal / spread * np.minimum(draw.size(0.08, 1.5), 0.5 * spread)
    top = growth[:, :history].max(axis=1, keepdims=True) + 1  # nothing compounds for ever
    power = np.where(draw.chance(0.5), 0.01, draw.uniform(0.1, 0.7))  # of a Box-Cox transform
    product = (np.logaddexp(0, 8 + 8 * power * np.minimum(growth, top)) / 8) ** (1 / power)
    product = product * (1 + np.maximum(growth - top, 0))
    levels = signal + spread * np.where(draw.chance(0.75), draw.size(2, 40), draw.normal(1))
    levels = np.where(
        draw.chance(0.1), np.maximum(signal + spread * draw.uniform(-1, 1.5), 0), levels
    )
    positive = levels[:, :history].min(axis=1, keepdims=True) >= 0
    levels = np.where(positive, np.maximum(levels, 0), levels)
    values = np.where(draw.chance(0.62), product, levels).astype("float64")

    pattern = pattern / (pattern.std(axis=1, keepdims=True) + 1e-6)
    busy = np.exp(draw.chance(0.6) * draw.size(0.15, 1.2) * np.clip(pattern, -4, 4))
    calm = np.where(draw.chance(0.65), draw.size(0.005, 0.6), 1)  # then the counting is most noise
    usual = np.where(draw.chance(0.5), draw.size(0.5 / (history + 20), 5), draw.size(0.1, 300))
    rate = (np.minimum(product, 1e4) ** calm * np.where(calm < 1, busy, 1) * usual)[counted]
    shape = np.where(draw.chance(0.45), 1e3, draw.size(0.3, 30))[counted]
    values[counted] = draw.rng.poisson(draw.rng.gamma(shape, rate / shape))

    lumpy = draw.chance(0.03)[:, 0]
    values[lumpy] = _lumps(_Draws(draw.rng, int(lumpy.sum()), draw.length), busy[lumpy])
    return values


def _lumps(draw: _Draws, busy: np.ndarray) -> np.ndarray:
    """Like large orders, or showers: of any size, with nothing in between."""
    rate = draw.size(0.005, 2) * busy * np.exp(draw.size(0.02, 1) * draw.wandering(1, 200))
    shape = draw.size(0.5, 50)
    sizes = draw.size(1, 100) * draw.rng.gamma(shape, 1 / shape, rate.shape)
    return np.where(draw.chance(0.6), np.ceil(sizes), sizes) * draw.events(1 - np.exp(-rate))


def _with_closures(draw: _Draws, values: np.ndarray, history: int, season: int) -> np.ndarray:
    """Zero in a part of each cycle, before a launch, or after an end."""
    t = np.arange(draw.length)
    closed = (t + draw.rng.integers(season)) % season < np.floor(season * draw.uniform(0.1, 0.5))
    closed = closed & draw.chance(0.04) | draw.chance(0.02) & (t < history * draw.uniform(0, 1))
    closed |= draw.chance(0.008) & (t > history * draw.uniform(0.4, 1))
    return np.where(closed & (values[:, :history].min(axis=1, keepdims=True) >= 0), 0, values)


def _recorded(draw: _Draws, values: np.ndarray, history: int) -> np.ndarray:
    """With values that stick, a late start, and gaps. The last of the history is never one."""
    t = np.arange(draw.length)
    fresh = ~draw.events(draw.chance(0.03) * (1 - draw.size(0.01, 0.6)))
    values = np.take_along_axis(values, np.maximum.accumulate(fresh * t, axis=1), axis=1)
    gaps = draw.events(draw.chance(0.08) * draw.size(0.01, 0.4))
    gaps |= draw.chance(0.05) & (
        np.abs(t - draw.uniform(0, history)) < history * draw.size(0.01, 0.2)
    )
    kept = np.where(draw.chance(0.12), draw.size(0.5, history), history * draw.uniform(0.7, 1.1))
    return np.where((gaps | (t < history - kept)) & (t != history - 1), np.nan, values)


def simulate(
    rng: np.random.Generator,
    n_series: int,
    history: int,
    horizon: int,
    periods: tuple[int, int] = (1, 1),
    n_covariates: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Values `(series, history + horizon)`, with NaN in gaps, and their covariates.

    Trends and accidents are sized to show within `history`. Some series have no season at all.
    """
    draw = _Draws(rng, n_series, history + horizon)
    covariates, effects = _covariates(draw, n_covariates, periods)
    steady = draw.chance(0.1 if history < 200 else 0.18)  # like the weather: it goes nowhere
    trend = draw.some(0.92 if history < 200 else 0.7, lambda d: _trend(d, history))
    # A rate that rises by some factor gains more than one that falls by it loses. So for counts
    # to stay the same on average, as the sales of a shop's items do, most have to fall.
    counted = draw.chance(0.2)
    way = np.where(counted & draw.chance(0.72), -1, 1)
    pattern = _two_seasons(draw, *periods) + effects
    signal = _noise(draw, history, steady) + pattern
    signal += ~steady * (way * trend + _accidents(draw, history))
    signal += draw.some(0.18, lambda d: _cycle(d, history))
    values = _observed(draw, signal, pattern, history, counted[:, 0])
    values = _with_closures(draw, values, history, periods[0])
    return _recorded(draw, values, history), covariates
