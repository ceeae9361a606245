"""The tail probability of each value of a series, from its one-step forecast.

A forecast's own tails allow for outliers and shifts, and so would find none of them surprising.
Only its centre is used. The tails are those of a Student's t, fitted to the ordinary errors.
"""

import numpy as np
from scipy import special

BAND = 0.01  # the tail probability at the ends of the band
CENTRE = (0.1, 0.5, 0.9)  # the quantiles that errors are measured by
UNUSUAL_SHARE, LEAST_UNUSUAL = 0.01, 3  # of the errors count only as larger than the others
# What is tried, and its log prior
_FREEDOMS, _FREEDOM_PRIOR = np.array([1e3, 15, 8, 5, 3]), np.array([0, -1, -1.5, -2, -2.5])
_SCALES, _SCALE_WIDTH = np.exp(np.linspace(-1.5, 1, 126)), 0.15


def from_errors(values: np.ndarray, centre: np.ndarray, n_before: np.ndarray) -> np.ndarray:
    """The low and high ends of the band, and the probabilities. `centre` is `(CENTRE, values)`."""
    below, above = np.diff(centre, axis=0)
    errors = np.abs(values - centre[1]) / np.where(values > centre[1], above, below)
    freedom, scale = _fit(np.sort(errors))
    # A spread that was judged from few values is itself in doubt.
    width, freedom = scale * special.stdtrit(freedom, CENTRE[2]), 1 / (1 / freedom + 1 / n_before)
    scale = width / special.stdtrit(freedom, CENTRE[2])
    reach = scale * special.stdtrit(freedom, 1 - BAND / 2)
    chances = 2 * special.stdtr(freedom, -errors / scale)
    return np.stack([centre[1] - reach * below, centre[1] + reach * above, chances])


def _fit(errors: np.ndarray) -> tuple[float, float]:
    """The likeliest degrees of freedom and scale, for sorted errors."""
    errors = errors[:: len(errors) // 4000 + 1]
    n_unusual = min(max(int(UNUSUAL_SHARE * len(errors)), LEAST_UNUSUAL), len(errors) - 1)
    df = _FREEDOMS[:, None]
    scales = _SCALES / special.stdtrit(df, CENTRE[2])
    z = errors[: len(errors) - n_unusual] / scales[..., None]
    norm = np.log(np.sqrt(df) * scales) + special.betaln(0.5, df / 2)
    scores = -(df + 1) / 2 * np.log1p(z**2 / df[..., None]).sum(axis=2) - z.shape[2] * norm
    scores += n_unusual * np.log(special.stdtr(df, -z[..., -1]) + 1e-300)
    scores += _FREEDOM_PRIOR[:, None] - (np.log(_SCALES) / _SCALE_WIDTH) ** 2 / 2
    best = np.unravel_index(scores.argmax(), scores.shape)
    return _FREEDOMS[best[0]], scales[best]


def from_paths(values: np.ndarray, paths: np.ndarray) -> np.ndarray:
    """Like `from_errors`, for forecasts that repeat values, as of counts. `paths` is sorted."""
    n = len(paths)

    def above(paths: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Beyond the paths, the chance falls as fast as it does over their last hundredth."""
        scale = (paths[-1] - paths[-n // 100]) / np.log(2 * n / 100)
        beyond = np.maximum(values - paths[-1], 0)
        within = ((paths >= values).sum(axis=0) + 0.5) / (n + 1)
        return within * np.exp(-beyond / np.maximum(scale, beyond / 500 + 1e-300))

    chances = np.minimum(2 * np.minimum(above(paths, values), above(-paths[::-1], -values)), 1)
    return np.stack([paths[int(n * BAND / 2) - 1], paths[-int(n * BAND / 2)], chances])
