"""Judge and calibrate a model by whole forecasts of held-out values, not by one-step loss."""

import numpy as np

from keras_gen.series.panel import Panel
from keras_gen.series.wavenet.architecture import Architecture

_MOST_ORIGINS = 256
_MOST_HELD_SERIES = 64


def default_horizon(season: int) -> int:
    return int(np.clip(2 * season, 8, 48))


def held_out_stretches(panel: Panel, season: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the values begin and end that are no targets of training, in each series.

    They lie just before the latest values, which matter most and so are learned. Most series of
    a large panel have none.
    """
    lengths, horizon = panel.lengths, default_horizon(season)
    chosen = np.random.default_rng(0).permutation(len(lengths)) < _MOST_HELD_SERIES
    sizes = np.minimum(horizon * max(_MOST_ORIGINS // len(lengths), 1), lengths // 6)
    room = lengths - sizes - season - 8
    sizes = np.where(chosen & (room >= 0), sizes, 0)
    ends = lengths - np.minimum(np.maximum(room, 1), np.minimum(sizes, horizon))
    return ends - sizes, ends


class Holdout:
    """Forecast origins within the held-out part of each series, and what followed them."""

    def __init__(self, panel: Panel, cuts: np.ndarray, architecture: Architecture) -> None:
        season, field = architecture.lags.season, architecture.receptive_field
        cuts = np.maximum(cuts, np.minimum(season + 4, panel.lengths // 2))
        tails = panel.lengths - cuts
        horizon = self.horizon = int(min(default_horizon(season), max(tails.max(), 1)))
        stride = max(int(tails.sum()) // _MOST_ORIGINS, 1)
        origins = [
            (series, origin)
            for series, cut, end in zip(panel.series, cuts, panel.lengths)
            for origin in range(cut, end - min(horizon, end - cut) // 2, stride)
            if np.isfinite(series.values[origin - 1]).all()
        ]
        origins = origins[:: len(origins) // (2 * _MOST_ORIGINS) + 1]
        self.standard_error = (horizon / max(tails.sum(), 1)) ** 0.5  # 1 / √(separate forecasts)
        self.history = panel.with_series([series.until(origin) for series, origin in origins])

        def following(part: np.ndarray, origin: int) -> np.ndarray:
            ahead = part[origin : origin + horizon].astype("float64")
            return np.pad(ahead, [(0, horizon - len(ahead)), (0, 0)], constant_values=np.nan)

        self.truth = np.array([following(s.values, origin) for s, origin in origins])
        self.future = np.array([following(s.covariates, origin) for s, origin in origins])
        contexts = (one.values[None, -field:].astype("float64") for one in self.history.series)
        self.units = np.array([architecture.units(context)[1][0] for context in contexts])

    def score(self, paths: np.ndarray) -> float:
        """The log of the typical CRPS, in units of each series' recent noise."""
        n, ordered = paths.shape[1], np.sort(paths, axis=1)
        spread = np.tensordot(ordered, 2 * np.arange(n) - n + 1, (1, 0)) / (n * (n - 1))
        crps = np.abs(paths - self.truth[:, None]).mean(axis=1) - spread
        scaled = np.log1p(crps / np.where(self.units > 0, self.units, np.inf))
        return float(np.log(np.nanmean(scaled) + 1e-9))

    def widening(self, paths: np.ndarray) -> np.ndarray:
        """How much wider, at each step, 80% intervals had to be; near 1 on little evidence."""
        low, median, high = np.quantile(paths, [0.1, 0.5, 0.9], axis=1, method="weibull")
        half = np.where(self.truth > median, high - median, median - low)
        needed = np.abs(self.truth - median) / np.where(half > 0, half, np.nan)
        steps = np.arange(self.horizon)
        thirds = [part for part in np.array_split(steps, 3) if np.isfinite(needed[:, part]).any()]
        if not thirds:
            return np.ones(self.horizon)
        factors = np.clip([np.nanquantile(needed[:, part], 0.8) for part in thirds], 0.5, 3)
        # Only what noise cannot explain counts. Series often move together, so some always remains.
        logs, error = np.log(factors), self.standard_error
        logs = np.maximum(logs - 0.06 - 0.15 * error, 0) + np.minimum(logs + 0.1 + error, 0)
        return np.interp(steps, [part.mean() for part in thirds], np.exp(logs))


def widen(paths: np.ndarray, widening: list[float]) -> np.ndarray:
    """Stretch `(series, paths, horizon, channels)` about the median, in place."""
    if widening:
        factors = np.array(widening)[np.minimum(np.arange(paths.shape[2]), len(widening) - 1)]
        for part in paths:
            part += (factors[:, None] - 1) * (part - np.median(part, axis=0))
    return paths
