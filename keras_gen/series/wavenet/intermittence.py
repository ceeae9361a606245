"""How often an intermittent series is zero, and by how much a count exceeds 1 when it is not.

Quantiles alone would blur both, and so give small counts a wrong mean.
"""

import numpy as np

from keras_gen.series.masked import by_place, continued, fading, mean
from keras_gen.series.wavenet.units import Units

HALF_LIVES = (np.inf, 32, 8, 2)  # in steps
DECAYS = (1.0, 0.8)  # from one cycle to the one before
USUAL_MIX = np.array([1, 0.3, 0.1, 0, 1, 0], "float32")  # of the estimates, before training
N_ESTIMATES = 2 * len(USUAL_MIX)


class Intermittence:
    """Simple estimates of the log odds of a zero, then of the log of that excess.

    The first of each is over all of the history. The others say how it differs lately, and at each
    place in the season. They are 0 for rows to which they do not apply.
    """

    def __init__(self, units: Units, season: int) -> None:
        self._table = np.zeros((len(units.tamed), season, 2, len(USUAL_MIX)), "float32")
        if not (rows := units.intermittent[:, 0]).any():
            return
        x = units.tamed[rows]
        odds = _log_ratios(np.array([x == 0, x > 0], "float32"), season)
        excess = np.array([np.fmax(np.minimum(x, 1e6) - 1, 0), x > 0], "float32")
        table = np.stack([odds, _log_ratios(excess, season) * units.counts[rows, None]], axis=2)
        table[..., len(HALF_LIVES)] *= _seasonal_share(x, season)[..., None]
        self._table[rows] = table

    def estimates(self, steps: np.ndarray) -> np.ndarray:
        """`(rows, steps, N_ESTIMATES)`."""
        return continued(self._table, steps).reshape(*steps.shape, -1)


def _log_ratios(parts: np.ndarray, season: int) -> np.ndarray:
    """`(rows, season, estimates)`, from a numerator and a denominator `(2, rows, time)`."""
    lately, places = parts @ fading(parts.shape[2], HALF_LIVES), by_place(parts, season)
    seasonal = places @ np.array(DECAYS) ** np.arange(places.shape[3])[::-1, None]
    sums = np.concatenate([np.repeat(lately[:, :, None], season, axis=2), seasonal], axis=3)
    # Each starts from about one more value, which is like all of them together.
    usual = sums[..., :1] + np.array([0.25, 0.5])[:, None, None, None]
    sums = sums + usual / np.maximum(2 * usual[1], usual.sum(axis=0) / 4)
    sums[..., :1] = usual
    logs = np.log(sums[0] / sums[1])
    logs[..., 1:] -= logs[..., :1]
    return logs


def _seasonal_share(x: np.ndarray, season: int) -> np.ndarray:
    """`(rows, 1)`: how much of the differences between the places of a season is not chance."""
    known = by_place(np.isfinite(x), season)
    roots = by_place(
        np.sqrt(np.nan_to_num(x / np.fmax.reduce(x, axis=1, keepdims=True).clip(1e-300))), season
    )
    means, counts = mean(roots, known), known.sum(axis=2)
    within = ((roots - means) ** 2 * known).sum(axis=(1, 2))
    between = ((means[..., 0] - mean(means[..., 0], counts)) ** 2 * counts).sum(axis=1)
    n_places = (counts > 0).sum(axis=1)
    spare = counts.sum(axis=1) - n_places
    chance = within / np.maximum(spare, 1) * (n_places - 1)
    return (np.clip(1 - chance / (between + 1e-12), 0, 1) * (spare > 0) * (n_places > 1))[:, None]
