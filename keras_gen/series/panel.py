"""One form for every way of passing time series."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io.large import joined
from keras_gen.series.spacing import Spacing


@dataclass
class Series:
    name: Any
    values: np.ndarray  # time × channels, NaN in gaps
    covariates: np.ndarray  # time × covariates, NaN where unknown
    first_date: Any = None
    static: np.ndarray = field(default_factory=lambda: np.zeros(0))
    weights: np.ndarray | None = None  # time × 1, of each value as a target; their mean is 1

    def chunks(self) -> Iterator[np.ndarray]:
        """The values a part at a time, since they may be larger than memory."""
        return (chunk for _, chunk in checks.row_chunks(self.values))

    @property
    def n_known(self) -> int:
        """The number of values in the channel that has fewest."""
        return int(np.min(sum(np.isfinite(chunk).sum(axis=0) for chunk in self.chunks())))

    def until(self, stop: int) -> "Series":
        weights = None if self.weights is None else self.weights[:stop]
        return dataclasses.replace(
            self, values=self.values[:stop], covariates=self.covariates[:stop], weights=weights
        )

    def tail(self, length: int, spacing: Spacing | None) -> "Series":
        start = max(len(self.values) - length, 0)
        first = spacing and spacing.dates(self.first_date, np.array([start]))[0]
        return Series(self.name, self.values[start:], self.covariates[start:], first, self.static)


@dataclass
class Schema:
    """What a model remembers of the form of its training data."""

    n_channels: int = 1
    n_covariates: int = 0
    n_static: int = 0
    spacing: Spacing | None = None
    columns: dict[str, Any] = field(default_factory=dict)  # time=, value=, ... as they were given
    static_by_name: dict[str, list[float]] = field(default_factory=dict)


@dataclass
class Panel:
    series: list[Series]
    many: bool = False  # results get an axis of series
    channels: list[Any] | None = None  # results get an axis of channels
    spacing: Spacing | None = None
    columns: dict[str, Any] = field(default_factory=dict)

    @property
    def schema(self) -> Schema:
        first = self.series[0]
        static = {str(s.name): s.static.tolist() for s in self.series if len(s.static)}
        sizes = first.values.shape[1], first.covariates.shape[1], len(first.static)
        return Schema(*sizes, self.spacing, self.columns, static)

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(series.values) for series in self.series])

    @functools.cached_property
    def static(self) -> np.ndarray:
        return np.stack([series.static for series in self.series])

    @functools.cached_property
    def packed(self) -> "Packed":
        return Packed.of([series.values for series in self.series])

    @functools.cached_property
    def weights(self) -> "Packed | None":
        parts = [series.weights for series in self.series if series.weights is not None]
        return Packed.of(parts) if parts else None

    def with_series(self, series: list[Series]) -> "Panel":
        return dataclasses.replace(self, series=series)

    def until(self, stops: Any) -> "Panel":
        return self.with_series([s.until(stop) for s, stop in zip(self.series, stops)])

    @property
    def season(self) -> int:
        """By the dates, or 1."""
        return self.spacing.season if self.spacing else 1

    def label(self, series: Series) -> str:
        return series_label(series.name, self.many)

    def dates(self, series: Series, start: int, stop: int) -> pd.Index:
        """Without dates, the positions themselves."""
        if self.spacing is None:
            return pd.RangeIndex(start, stop)
        return self.spacing.dates(series.first_date, np.arange(start, stop))

    def require_length(self, least: int, reason: str) -> None:
        for series in self.series:
            if (known := series.n_known) < least:
                raise ValueError(
                    f"{self.label(series)} is too short: it has {known} values, and {reason} "
                    f"needs at least {least}."
                )

    def shaped(self, array: np.ndarray) -> np.ndarray:
        """`(series, ..., channels)` without the axes that the user's input did not have."""
        array = array if self.channels else array[..., 0]
        return array if self.many else array[0]


def series_label(name: Any, many: bool) -> str:
    return f"Series {name!r}" if many else "The series"


class Packed:
    """Arrays of different lengths end to end, for cutting many windows at once."""

    def __init__(self, rows: np.ndarray, lengths: Iterable[int]) -> None:
        self.rows, self.lengths = rows, np.fromiter(lengths, "int64")
        self.offsets = np.cumsum(self.lengths) - self.lengths

    @classmethod
    def of(cls, arrays: list[np.ndarray]) -> "Packed":
        if len(arrays) == 1 and arrays[0].flags.c_contiguous:
            return cls(arrays[0], [len(arrays[0])])
        chunks = (chunk for array in arrays for _, chunk in checks.row_chunks(array))
        return cls(joined(np.asarray(chunk, "float64") for chunk in chunks), map(len, arrays))

    def windows(self, which: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
        """`(len(which), length, columns)`, with NaN before and after each array."""
        places = starts[:, None] + np.arange(length)
        outside = (places < 0) | (places >= self.lengths[which, None])
        windows = self.rows.take(places + self.offsets[which, None], axis=0, mode="clip")
        windows = windows.astype("float64", copy=False)
        windows[outside] = np.nan
        return windows
