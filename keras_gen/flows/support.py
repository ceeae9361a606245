"""Where the data can lie, and how coarsely it was recorded."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keras_gen.flows.arrays import Array, flat, library, like
from keras_gen.flows.scaling import extremes, representative_rows

Bounds = str | list[Any] | None
LEAST_TICKS = 4  # repeated values; fewer are more likely classes than rounded measurements
EDGE_ROWS = 100  # outermost rows, from which the shape of an edge is read
EDGE_EVIDENCE = 3.0  # nats by which a hard edge has to beat a tapering one
ROUNDNESS = 2.0  # nats by which a round number has to be nearer than chance would put one
EDGE_GAPS = 10  # the true edge lies this many usual gaps beyond the data once in 22,000 times


def opened(bounds: np.ndarray, which: np.ndarray, far: float = np.inf) -> np.ndarray:
    return np.where(which, [[-far], [far]], bounds)


@dataclass(frozen=True)
class Support:
    """For each column: its bounds, which may be infinite, and its rounding step or 0."""

    low: np.ndarray = field(default_factory=lambda: np.array([-np.inf]))
    high: np.ndarray = field(default_factory=lambda: np.array([np.inf]))
    tick: np.ndarray = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def learn(cls, x: np.ndarray, bounds: Bounds, search: bool) -> "Support":
        """Unless it may `search` the data, it has only the `bounds` that were given."""
        rows = representative_rows(x)
        ticks = find_ticks(rows) if search else np.zeros(rows.shape[1])
        if isinstance(bounds, str) and search:
            low, high = find_bounds(rows, ticks, extremes(x))
        else:
            low, high = given_bounds(None if isinstance(bounds, str) else bounds, x.shape[1:])
        return cls(low, high, ticks)

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).any())

    def outside(self, x: Array) -> Array:
        """Of each value in flat rows."""
        low, high = like(x, self.low, self.high)
        return library(x).logical_or(x < low, x > high)

    def clip(self, x: Array) -> Array:
        if not self.bounded:
            return x
        xp, (low, high) = library(x), like(x, self.low, self.high)
        return xp.where(x < low, low, xp.where(x > high, high, x))

    def require(self, name: str, x: np.ndarray) -> None:
        outside = self.outside(rows := flat(x))
        if (wrong := outside.any(axis=0)).any():
            column = wrong.argmax()
            raise ValueError(
                f"Column {column} of {name} holds {rows[outside[:, column].argmax(), column]:g}, "
                f"outside this flow's bounds, {self.low[column]:g} to {self.high[column]:g}. "
                "Make a flow with other bounds=, or with bounds=None."
            )

    def crossed(self, ends: np.ndarray) -> np.ndarray:
        """`(2, size)`: which bounds the least and the greatest values lie beyond."""
        return np.array([ends[0] < self.low, ends[1] > self.high])

    def dequantized(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each rounded value spread evenly over its step, and folded back at a bound."""
        if not self.tick.any():
            return x
        rows = flat(x) + self.tick * rng.uniform(-0.5, 0.5, (len(x), len(self.tick)))
        return self.clip(2 * self.clip(rows) - rows).reshape(x.shape)


def checked_bounds(bounds: Any) -> Bounds:
    """As they can be saved: plain lists, with None for an open end."""
    if bounds is None or (isinstance(bounds, str) and bounds == "auto"):
        return bounds
    try:
        low, high = (np.array(end, "float64") for end in bounds)
        if isinstance(bounds, str | dict) or (low >= high).any():
            raise ValueError
    except (TypeError, ValueError):
        raise ValueError(
            "bounds must be 'auto', None or (low, high) with low below high. Each end is a number, "
            f"None, or one of those for each column; got {bounds!r}."
        ) from None
    return [np.where(np.isfinite(end), end, np.array(None)).tolist() for end in (low, high)]


def given_bounds(bounds: list[Any] | None, shape: tuple[int, ...]) -> np.ndarray:
    """`(2, size)`."""
    try:
        ends = [np.broadcast_to(np.array(end, "float64"), shape) for end in bounds or [None] * 2]
    except ValueError:
        raise ValueError(f"bounds {bounds!r} do not suit examples of shape {shape}.") from None
    return np.where(np.isnan(ends := flat(np.array(ends))), [[-np.inf], [np.inf]], ends)


def find_ticks(rows: np.ndarray) -> np.ndarray:
    """A usual distance from a repeated value to the nearest other one; 0 where few repeat."""
    ticks = np.zeros(rows.shape[1])
    for index, column in enumerate(rows.T):
        values, counts = np.unique(column, return_counts=True)
        if (counts > 1).sum() >= LEAST_TICKS:
            gaps = np.diff(values, prepend=-np.inf, append=np.inf)
            nearest = np.minimum(gaps[:-1], gaps[1:])[counts > 1]
            ticks[index] = np.quantile(nearest, 0.25, method="lower")
    return ticks * (ticks > 1e-4 * rows.std(axis=0))  # finer ones are those of float32


def find_bounds(rows: np.ndarray, ticks: np.ndarray, extremes: np.ndarray) -> np.ndarray:
    """`(2, columns)`: hard edges, 0 for columns of one sign, and 1 for shares that come near it.

    `rows` may be a sample of the data, whose least and greatest values are `extremes`.
    """
    bounds = given_bounds(None, (rows.shape[1],))
    ordered = np.sort(rows, axis=0)
    for index in np.flatnonzero(extremes[0] < extremes[1]):
        column, tick, (least, most) = ordered[:, index], ticks[index], extremes[:, index]
        low, high = _lower_edge(column, tick), -_lower_edge(-column[::-1], tick)
        lows, highs = [-np.inf, low, 0], [np.inf, high, 0]
        highs += [1] * bool(least >= 0 and most + column.std() > 1)
        bounds[0, index] = max(end for end in lows if end <= least)
        bounds[1, index] = min(end for end in highs if end >= most)
    return bounds


def _lower_edge(ordered: np.ndarray, tick: float) -> float:
    """Where the density jumps from zero, or -inf where it tapers."""
    n, least = min(EDGE_ROWS, len(ordered) // 3), ordered[0]
    if tick and (crowded := (ordered == least).sum()) >= n // 10:
        # Ties hide the gaps, so the first step, which may be half full, is set against the next.
        later = (ordered < least + 3.5 * tick).sum() - crowded
        return least - tick / 2 if crowded >= max(later / 8, 10) else -np.inf
    gaps = np.diff(ordered[: n + 1])
    if n < 10 or not gaps.any():
        return -np.inf if n < 10 else least
    # People choose round limits, so one right beside the data is evidence too.
    gap, width = gaps.mean(), ordered[-1] - least
    units = 10.0 ** np.arange(np.floor(np.log10(gap)), np.floor(np.log10(width)) + 1)
    limits = np.floor(least / units + 1e-9) * units
    roundness = np.log(units / gap) - (least - limits) / gap
    is_round = roundness.max() > ROUNDNESS
    evidence = _evidence(gaps) + 2 * min(_evidence(gaps[: n // 4]), 0) + is_round * roundness.max()
    if evidence < EDGE_EVIDENCE:
        return -np.inf
    if is_round:
        return min(float(f"{limits[roundness.argmax()]:.12g}"), least)
    return least - EDGE_GAPS * max(gap, gaps[:4].mean())  # further, if it may taper after all


def _evidence(gaps: np.ndarray) -> float:
    """The log likelihood ratio of even gaps, against those of a density that rises from zero."""
    if not gaps.any():
        return math.inf
    growth = np.sqrt(np.arange(1, len(gaps) + 1))
    return len(gaps) * math.log(gaps @ growth / gaps.sum()) - np.log(growth).sum()
