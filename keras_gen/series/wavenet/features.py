"""What WaveNet sees of a series: regressors for the next change, in units of recent noise.

They do not depend on the level or the scale of the series, so one network serves many.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

LARGEST = 1e4  # in units of noise: keeps one wild value from overflowing the network


@dataclass(frozen=True)
class Lags:
    """Which past values the regressors read: the same point of each of `n_seasons` seasons."""

    season: int
    n_seasons: int

    @functools.cached_property
    def seasonal(self) -> list[int]:
        """Counted back from the value to predict."""
        first = 1 if self.season > 1 else 2
        return [self.season * k for k in range(first, first + self.n_seasons)]

    @functools.cached_property
    def recent(self) -> range:
        return range(min(self.season, 4) if self.season > 1 else 4)

    @property
    def reach(self) -> int:
        """How many values before the latest one are read."""
        return max(self.seasonal[-1], self.season + self.recent[-1])

    @property
    def n_regressors(self) -> int:
        return 2 * self.n_seasons + 7

    def regressors(self, past: Callable[[int], np.ndarray], latest: np.ndarray) -> np.ndarray:
        """`(..., n_regressors)`, where `past(k)` is the series k steps ago, NaN in gaps.

        `latest` is the last value that is not a gap. Zero is the recent mean.
        """
        n, season = self.n_seasons, self.season
        regressors = np.empty((self.n_regressors, *latest.shape), "float32")
        for k, lag in enumerate(self.seasonal):
            np.subtract(past(lag - 1), latest, regressors[k])  # go where it went then
            np.subtract(past(lag - 1), past(lag), regressors[n + k])  # move as it moved then
        levels, moves, others = regressors[:n], regressors[n : 2 * n], regressors[2 * n :]
        drifts = (moves - levels) / np.reshape(self.seasonal, (n, *[1] * latest.ndim)).astype(
            "float32"
        )
        growths = np.stack([past(k) - past(k + season) for k in self.recent])
        others[0], others[1], others[2] = _fill(levels), _fill(moves), _fill(drifts)
        others[3] = _fill(growths) + levels[0] if season > 1 else _fill(growths)
        others[4] = np.nan_to_num(latest - past(1))
        others[5] = np.nan_to_num(past(1) - past(2))
        others[6] = -latest
        return np.moveaxis(np.clip(regressors, -LARGEST, LARGEST, regressors), 0, -1)


def _fill(stack: np.ndarray) -> np.ndarray:
    """Replace NaN by the mean along the first axis, or by zero. Returns that mean."""
    mean = stack.mean(axis=0)
    if np.isnan(mean).any():
        missing = np.isnan(stack)
        np.copyto(stack, 0, where=missing)
        mean = stack.sum(axis=0) / np.maximum(len(stack) - missing.sum(axis=0, dtype="float32"), 1)
        np.copyto(stack, mean, where=missing)
    return mean


def local_units(context: np.ndarray, season: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the seasonal-naive error of each `(time, channels)` window, keeping axes.

    The error weighs recent values most. It is 0 only for a window that is constant.
    """
    weights = np.exp(np.linspace(-3, 0, context.shape[1]))[None]
    even = np.ones_like(weights)

    def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        known = ~np.isnan(values)
        return weights @ np.where(known, values, 0) / np.maximum(weights @ known, 1e-300)

    anchor = np.nan_to_num(np.fmax.reduce(context, axis=1, keepdims=True))
    centre = anchor + mean(context - anchor, even)
    spread = mean(np.abs(context - centre), even)
    errors = np.abs(context[:, season:] - context[:, :-season])
    enough = np.isfinite(errors).sum(axis=1, keepdims=True) >= 2
    return centre, np.where(
        enough, np.maximum(mean(errors, weights[:, season:]), 1e-3 * spread), spread
    )


def soft_root(x: Any, xp: Any = np) -> Any:
    """Like x near zero, and like its square root far from it. `xp` is NumPy or `keras.ops`."""
    return x / xp.sqrt(xp.sqrt(1 + x * x))


def forward_filled(z: np.ndarray) -> np.ndarray:
    """Each gap of `(batch, time, channels)` holds the last value before it, or zero."""
    missing = np.isnan(z)
    if not missing.any():
        return z
    last = np.maximum.accumulate(np.where(missing, 0, np.arange(z.shape[1])[:, None]), axis=1)
    return np.nan_to_num(np.take_along_axis(z, last, axis=1))
