"""Find the season of series without dates.

Each period is scored by its Bayes factor: that of an autoregression with a trend and a pattern
that repeats exactly, against the same without the pattern. The lags explain random walks and
cycles of drifting phase, so those are no evidence for a season.
"""

import numpy as np

from keras_gen.series.panel import Panel

USUAL = (4, 5, 7, 12, 24, 48, 52, 60, 96, 144, 288, 365)  # the periods of clocks and calendars
USUAL_LOG_ODDS = -3.5  # before the data, against no season
OTHER_LOG_ODDS = -6.0  # less 2 log(period), so that the many long periods share little
USUAL_CYCLES, OTHER_CYCLES = 2, 3  # the fewest that can show a period
ALWAYS_TRIED = 32  # longer unusual periods are tried only where the spectrum points to them
NESTED = 5  # a period that holds so many usual ones is a second season, as a week of days is,
INNER_SHARE = 0.2  # if the shorter one has this share of its log odds: a mere harmonic has less
LAGS = 3  # enough for a cycle on top of a random walk
MEMORY = 16  # one more regressor is the mean of so many values, for a walk hidden in noise
STRENGTHS = 4.0 ** np.arange(7)  # Zellner's g: the pattern's variance over that of its estimate
LEAST_NOISE = 1e-3  # of the changes' variance: without any, the lags alone repeat a short season
MOST_CHANGE, LARGE_CHANGE = 2, 0.98  # so many times that quantile: a jump would hide a season
MOST_VALUES, MOST_SERIES = 1200, 24  # three years of days; more would only cost time


def find_season(panel: Panel) -> int:
    """The number of steps in the shortest cycle that the series share, or 1."""
    values = _latest_values(panel)
    if not values.size:
        return 1
    columns, known = _regression(values)
    log_odds = {1: 0.0}
    for period in sorted({*USUAL, *range(2, ALWAYS_TRIED + 1), *_peaks(columns)}):
        usual = period in USUAL
        cycles = USUAL_CYCLES if usual else OTHER_CYCLES
        enough = known.sum(axis=1) + LAGS >= cycles * period
        if period > 1 and enough.any():
            evidence = _log_bayes_factors(columns[enough], known[enough], period)
            prior = USUAL_LOG_ODDS if usual else OTHER_LOG_ODDS - 2 * np.log(period)
            # Any one series may lack the season of its panel.
            log_odds[period] = prior + (np.logaddexp(evidence, 0) - np.log(2)).sum()
    best = max(log_odds, key=log_odds.__getitem__)
    inner = [p for p in USUAL if NESTED <= p <= best / NESTED]
    inner = [p for p in inner if log_odds[p] > INNER_SHARE * log_odds[best]]
    return max(inner, key=log_odds.__getitem__, default=best)


def _latest_values(panel: Panel) -> np.ndarray:
    """`(series, time)`, padded with NaN. Logs make a multiplicative season additive."""
    rows = []
    for series in panel.series[:: -(-len(panel.series) // MOST_SERIES)]:
        for row in np.asarray(series.values[-MOST_VALUES:, :MOST_SERIES], "float64").T:
            known = row[np.isfinite(row)]
            if len(known) > 2 * LAGS + 2 and np.ptp(known) > 0:
                row = np.log(row) if known.min() > 0 else row
                rows.append((row - np.nanmean(row)) / (np.nanmax(row) - np.nanmin(row) or 1))
    rows = rows[:MOST_SERIES]
    length = max(map(len, rows), default=0)
    return np.array([np.pad(row, (length - len(row), 0), constant_values=np.nan) for row in rows])


def _regression(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centred `(series, time, columns)`: time, lags, their mean, value. And which are known."""
    times = np.arange(values.shape[1])
    filled = np.array([np.interp(times, times[np.isfinite(v)], v[np.isfinite(v)]) for v in values])
    changes = np.diff(filled, prepend=filled[:, :1])
    most = MOST_CHANGE * np.quantile(np.abs(changes), LARGE_CHANGE, axis=1, method="lower")[:, None]
    filled = np.where(most > 0, changes.clip(-most, most), changes).cumsum(axis=1)
    windows = np.lib.stride_tricks.sliding_window_view(filled, LAGS + 1, axis=1)
    trend = np.broadcast_to(times[LAGS:, None] / len(times), (*windows.shape[:2], 1))
    sums = np.pad(filled, [(0, 0), (1, 0)]).cumsum(axis=1)
    starts = np.maximum(times[LAGS:] - MEMORY, 0)
    level = (sums[:, LAGS:-1] - sums[:, starts]) / (times[LAGS:] - starts)
    parts = [trend, windows[..., -2::-1], level[..., None], windows[..., -1:]]
    finite = np.isfinite(values)
    known = finite[:, LAGS:] & (finite.cumsum(axis=1)[:, LAGS:] > LAGS)
    columns = np.concatenate(parts, axis=2) * known[..., None]
    means = columns.sum(axis=1, keepdims=True) / known.sum(axis=1)[:, None, None]
    return (columns - means) * known[..., None], known


def _peaks(columns: np.ndarray) -> list[int]:
    """The periods of the strongest smooth wave, and of the strongest echo of the changes."""
    n = columns.shape[1]
    longest = (n + LAGS) // OTHER_CYCLES
    if longest <= ALWAYS_TRIED:
        return []
    trend, values = columns[..., 0], columns[..., -1]
    slopes = (trend * values).sum(axis=1) / (trend**2).sum(axis=1)
    both = np.stack([values - slopes[:, None] * trend, values - columns[..., 1]])
    levels, changes = (np.abs(np.fft.rfft(both, 16 * MOST_VALUES)) ** 2).sum(axis=1)
    periods = np.arange(ALWAYS_TRIED + 1, longest + 1)
    waves = levels[np.rint(16 * MOST_VALUES / periods).astype(int)]
    wave, echo = (int(periods[s.argmax()]) for s in (waves, np.fft.irfft(changes)[periods]))
    return [wave - 1, wave, wave + 1, echo]  # a few cycles give only a blunt peak


def _log_bayes_factors(columns: np.ndarray, known: np.ndarray, period: int) -> np.ndarray:
    """For each series, averaged over the pattern's number of harmonics and its strength."""

    def by_phase(array: np.ndarray) -> np.ndarray:
        whole = array.shape[1] // period * period
        sums = array[:, :whole].reshape(len(array), -1, period, array.shape[2]).sum(axis=1)
        sums[:, : array.shape[1] - whole] += array[:, whole:]
        return sums

    counts = np.maximum(by_phase(known[..., None]), 1)
    waves = np.fft.rfft(by_phase(columns) / np.sqrt(counts), axis=1, norm="ortho")
    harmonics = np.arange(waves.shape[1])
    sizes = np.where(2 * harmonics % period, 2, 1)
    products = (waves[..., None] * waves[..., None, :].conj()).real * sizes[:, None, None]
    tried = np.unique(np.minimum(2 ** np.arange(period.bit_length()), period // 2))
    explained = products.cumsum(axis=1)[:, tried, None]
    total = columns.swapaxes(1, 2) @ columns
    changes = np.var(columns[..., -1] - columns[..., 1], axis=1)[:, None, None] * known.shape[1]
    total += (LEAST_NOISE * changes + 1e-9) * np.eye(columns.shape[2])
    left = total[:, None, None] - explained * (STRENGTHS / (1 + STRENGTHS))[:, None, None]

    def log_likelihood(gram: np.ndarray) -> np.ndarray:
        """Summed over the number of lags, each coefficient with a prior of width about 1."""
        n, lower = known.sum(axis=1)[:, None, None, None], np.linalg.cholesky(gram) ** 2
        squares = lower[..., -1, :0:-1].cumsum(axis=-1)[..., ::-1]
        spreads = np.log(n * np.diagonal(lower, axis1=-2, axis2=-1)[..., :-1]).cumsum(axis=-1)
        scores = (n - 2 - np.arange(squares.shape[-1])) * np.log(squares) + spreads
        return np.logaddexp.reduce(-scores / 2, axis=-1)

    factors = log_likelihood(left) - log_likelihood(total[:, None, None])
    factors -= (sizes.cumsum()[tried, None] - 1) / 2 * np.log1p(STRENGTHS)
    return np.logaddexp.reduce(factors.reshape(len(columns), -1), axis=1) - np.log(factors[0].size)
