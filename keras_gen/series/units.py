"""The units of a series: logs or levels, a centre and a scale."""

import numpy as np

from keras_gen.series.jumps import find_shift
from keras_gen.series.masked import mean

LOG_EVIDENCE = 1.0  # in nats: by how much logs have to explain a history better than levels
CLEAR_LOG_EVIDENCE = 5.0  # which series that suit levels all but never reach
# For each value, where there are zeros. Sizes that merely vary, as of orders, stay below.
EVIDENCE_WITH_ZEROS = 0.3
_ENOUGH_ROWS = 100_003  # a prime, so that a stride is unlikely to fall in step with a season


def stride_for(n_rows: int) -> int:
    """Every so many rows are enough to find units. Any near values would do as well."""
    return n_rows // _ENOUGH_ROWS + 1


def centre_and_scale(values: np.ndarray, centred: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Of each column."""
    rows = np.ma.masked_invalid(np.asarray(values[:: stride_for(len(values))], "float64"))
    centre = rows.mean(axis=0).filled(0) * centred
    size = np.abs(rows - centre).max(axis=0).filled(0) + 1e-300  # or squares would underflow
    scale = np.sqrt((((rows - centre) / size) ** 2).mean(axis=0).filled(0)) * size
    return centre, np.where(scale > 1e-14 * np.abs(centre), scale, 1.0)


def suits_logs(
    values: np.ndarray, season: int, least: float | np.ndarray = LOG_EVIDENCE
) -> np.ndarray:
    """`(rows, 1)`, by the Laplace likelihood of changes from step to step and season to season."""
    known, positive = np.isfinite(values), ~(values <= 0).any(axis=1, keepdims=True)
    shifted = np.arange(values.shape[1]) >= find_shift(values)[0]
    largest = np.fmax.reduce(values, axis=1, keepdims=True)
    values = np.divide(values, largest, out=np.ones(values.shape), where=known & positive)
    logs, gains = np.log(np.maximum(values, 1e-300)), []
    for lag in {1, season}:
        pairs = known[:, lag:] & known[:, :-lag]
        pairs &= shifted[:, lag:] == shifted[:, :-lag]  # one change of level must not decide
        plain, logged = (mean(np.abs(x[:, lag:] - x[:, :-lag]), pairs) for x in (values, logs))
        jacobian = mean(logs[:, lag:] + logs[:, :-lag], pairs) / 2
        gain = np.log((plain + 1e-300) / (logged + 1e-300)) - jacobian
        gains.append(gain * pairs.sum(axis=1, keepdims=True))
    return positive & (np.mean(gains, axis=0) > least)


def log_offsets(values: np.ndarray, season: int) -> np.ndarray:
    """`(rows, 1)`: what to add so that a row with zeros can go into logs; 0 if it should not.

    In levels, what has fallen from thousands to none would still be expected to move by thousands.
    """
    offsets = np.zeros((len(values), 1))
    if (rows := np.fmin.reduce(values, axis=1) == 0).any():
        x = values[rows]
        least = x.min(axis=1, keepdims=True, where=x > 0, initial=np.inf)
        least[np.isinf(least)] = 1
        needed = EVIDENCE_WITH_ZEROS * (x > 0).sum(axis=1, keepdims=True)
        positive = np.where(x > 0, x + least, np.nan)
        clear = suits_logs(positive, season, np.maximum(needed, CLEAR_LOG_EVIDENCE))
        offsets[rows] = least * (clear & suits_logs(x + least, season))
    return offsets
