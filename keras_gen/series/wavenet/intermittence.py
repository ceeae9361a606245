"""How often an intermittent series is zero, and by how much a count exceeds 1 when it is not.

Quantiles alone would blur both, and so give small counts a wrong mean.
"""

import numpy as np

from keras_gen.series.masked import continued, fading, tail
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
        if (rows := units.intermittent[:, 0]).any():
            x = units.tamed[rows]
            self._table[rows, :, 0] = _log_ratios(np.array([x == 0, x > 0], "float32"), season)
        if (rows := rows & units.counts[:, 0]).any():
            x = np.minimum(units.tamed[rows], 1e6)
            self._table[rows, :, 1] = _log_ratios(
                np.array([np.fmax(x - 1, 0), x > 0], "float32"), season
            )

    def estimates(self, steps: np.ndarray) -> np.ndarray:
        """`(rows, steps, N_ESTIMATES)`."""
        return continued(self._table, steps).reshape(*steps.shape, -1)


def _log_ratios(parts: np.ndarray, season: int) -> np.ndarray:
    """`(rows, season, estimates)`, from a numerator and a denominator `(2, rows, time)`."""
    lately = parts @ fading(parts.shape[2], HALF_LIVES)
    cycles = tail(parts, -(-parts.shape[2] // season) * season).reshape(
        *parts.shape[:2], -1, season
    )
    by_place = cycles.mT @ np.array(DECAYS) ** np.arange(cycles.shape[2])[::-1, None]
    sums = np.concatenate([np.repeat(lately[:, :, None], season, axis=2), by_place], axis=3)
    # Each starts from one more value, which is like all of them together.
    usual = sums[..., :1] + np.array([0.25, 0.5])[:, None, None, None]
    sums = sums + usual / np.maximum(usual[1], usual.sum(axis=0) / 4)
    sums[..., :1] = usual
    logs = np.log(sums[0] / sums[1])
    logs[..., 1:] -= logs[..., :1]
    place = len(HALF_LIVES)  # as James and Stein: less what chance alone would give
    chance = np.minimum((1 / sums[..., place]).sum(axis=0), 1).mean(axis=1)
    seen = (logs[..., place] ** 2).mean(axis=1)
    logs[..., place] *= np.clip(1 - chance / (seen + 1e-9), 0, 1)[:, None]
    return logs
