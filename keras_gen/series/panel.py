"""One form for every way of passing time series."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io.large import joined
from keras_gen.series.roles import listed
from keras_gen.series.spacing import Spacing

MOST_FAULTY = 0.2  # of the series; a fault in more of them lies in the request, and stops it
_NONE = np.zeros(0)


@dataclass
class Series:
    name: Any
    values: np.ndarray  # time × channels, NaN in gaps
    covariates: np.ndarray  # time × covariates, NaN where unknown
    first_date: Any = None
    static: np.ndarray = field(default_factory=lambda: _NONE)
    weights: np.ndarray | None = None  # time × 1, of each value as a target; their mean is 1
    start: int = 0  # its first step among the panel's; below 0 where only the ends line up

    def chunks(self) -> Iterator[np.ndarray]:
        """The values a part at a time, since they may be larger than memory."""
        return (chunk for _, chunk in checks.row_chunks(self.values))

    @property
    def n_known(self) -> int:
        """The number of values in the channel that has fewest."""
        return int(np.min(sum(np.isfinite(chunk).sum(axis=0) for chunk in self.chunks())))

    def rows(self, kept: Any, **changes: Any) -> "Series":
        weights = None if self.weights is None else self.weights[kept]
        parts: dict = {"values": self.values[kept], "covariates": self.covariates[kept]}
        return dataclasses.replace(self, **parts, weights=weights, **changes)

    def until(self, stop: int) -> "Series":
        return self.rows(slice(stop))

    def tail(self, length: int, spacing: Spacing | None) -> "Series":
        start = max(len(self.values) - length, 0)
        first = spacing and spacing.dates(self.first_date, np.array([start]))[0]
        return self.rows(slice(start, None), first_date=first, start=self.start + start)


@dataclass
class Schema:
    """What a model remembers of the form of its training data. Take it from `panel.schema`.

    Attributes:
        n_channels: The number of values at each time, with the past covariates.
        n_covariates: The number of those that are known in advance, with holiday effects.
        n_static: The number of static ones.
        spacing: The steps between the dates, if there are any.
        columns: The keywords that described the data, such as `time` and `every`.
        static_by_name: The static covariates of each series.
        categories: The levels of each covariate that holds words.
        n_past: How many of the last channels are covariates known only in the past.

    Example:
        >>> schema = kg.WaveNet().panel(kg.datasets.co2()).schema
        >>> schema.n_channels, str(schema.spacing)
        (1, '7 days')
    """

    n_channels: int = 1
    n_covariates: int = 0
    n_static: int = 0
    spacing: Spacing | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    static_by_name: dict[str, list[float]] = field(default_factory=dict)
    categories: dict[str, list[str]] = field(default_factory=dict)
    n_past: int = 0

    @property
    def n_given(self) -> int:
        """The covariates that are the user's. The others, which come last, are of holidays."""
        return self.n_covariates - len(self.spacing.effect_names if self.spacing else [])


@dataclass(frozen=True)
class Shared:
    """What a model found in all series together, which then holds for any part of them."""

    season: int
    pattern: np.ndarray | None = None  # over the season, for short series to borrow
    days_off: dict[Any, np.ndarray] = field(default_factory=dict)  # by name, over the season


@dataclass
class Panel:
    """Series in the one form that models work on. A model's `panel(data)` makes it.

    Attributes:
        series: Each has a `name`, `values` of shape `(time, channels)` with NaN in gaps,
            `covariates` of shape `(time, covariates)`, and `static` ones.
        many: Whether results get an axis of series.
        channels: The names along the axis of channels, if results get one.
        spacing: The steps between the dates, if there are any.
        columns: The keywords that describe the data, as they were given or found.
        categories: The levels of each covariate that holds words.
        n_past: How many of the last channels are covariates known only in the past.
        n_listed: If the series came in a list, its length. Their names are then their places.
        skipped: By name, why each series was left out.
        notes: What the user should hear about how the data was read.
        closed: Days that were closed, beyond those that the spacing knows.
        compact: Whether closed steps have been taken out of the series.
        shared: The season and whatever else the series share, once a model has found it.

    Example:
        >>> panel = kg.WaveNet().panel(kg.datasets.macrodata()[["realgdp", "cpi"]])
        >>> [(series.name, series.values.shape) for series in panel.series], panel.season
        ([('realgdp', (203, 1)), ('cpi', (203, 1))], 4)
    """

    series: list[Series]
    many: bool = False
    channels: list[Any] | None = None
    spacing: Spacing | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    categories: dict[str, list[str]] = field(default_factory=dict)
    n_past: int = 0
    n_listed: int = 0
    skipped: dict[Any, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    closed: list[Any] = field(default_factory=list)
    compact: bool = False
    shared: Shared | None = None

    @functools.cached_property
    def schema(self) -> Schema:
        first = self.series[0]
        static = {self.key(s): s.static.tolist() for s in self.series if len(s.static)}
        sizes = first.values.shape[1], first.covariates.shape[1], len(first.static)
        return Schema(*sizes, self.spacing, self.columns, static, self.categories, self.n_past)

    def key(self, series: Series) -> str:
        """What a series is known by in later data. A place in a list would be too little."""
        head = f" {series.values[:3, 0].astype('float32').tolist()}" if self.n_listed else ""
        return f"{series.name}{head}"

    @property
    def names(self) -> list:
        return [series.name for series in self.series]

    @property
    def id_columns(self) -> list:
        return listed(self.columns.get("id"))

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(series.values) for series in self.series])

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.array([series.start for series in self.series])

    @functools.cached_property
    def ends(self) -> np.ndarray:
        """The step after the last of each series, among the panel's."""
        return self.starts + self.lengths

    @functools.cached_property
    def static(self) -> np.ndarray:
        return np.stack([series.static for series in self.series])

    @functools.cached_property
    def packed(self) -> "Packed":
        return Packed.of([series.values for series in self.series])

    @functools.cached_property
    def covariates(self) -> "Packed":
        return Packed.of([series.covariates for series in self.series])

    @functools.cached_property
    def weights(self) -> "Packed | None":
        parts = [series.weights for series in self.series if series.weights is not None]
        return Packed.of(parts) if parts else None

    def with_series(self, series: list[Series]) -> "Panel":
        return dataclasses.replace(self, series=series)

    def until(self, stops: Any) -> "Panel":
        return self.with_series([s.until(stop) for s, stop in zip(self.series, stops)])

    def targets(self) -> "Panel":
        """Without the channels that are past covariates."""
        if not self.n_past:
            return self
        series = [dataclasses.replace(s, values=s.values[:, : -self.n_past]) for s in self.series]
        return dataclasses.replace(self, series=series, n_past=0)

    @property
    def season(self) -> int:
        """By the dates, or 1."""
        return self.spacing.season if self.spacing else 1

    def shaped(self, array: np.ndarray) -> np.ndarray:
        """`(series, ..., channels)` like the user's input. In a list, a skipped series is NaN."""
        array = array if self.channels else array[..., 0]
        if self.n_listed and self.skipped:
            array, present = np.full((self.n_listed, *array.shape[1:]), np.nan), array
            array[self.names] = present
        return array if self.many else array[0]

    def by_time(self, parts: list[np.ndarray]) -> Any:
        """`(time, channels)` for each series, like the user's input."""
        if self.skipped:  # nothing would show whose each is
            raise ValueError(next(iter(self.skipped.values())))
        parts = [part[:, : len(self.channels)] if self.channels else part[:, 0] for part in parts]
        return parts if self.many else parts[0]

    # Faults

    def label(self, series: Series) -> str:
        return series_label(series.name, self.many)

    def without(self, faults: dict[Any, str]) -> "Panel":
        """Less the series that `faults` names, with a warning. If they are many, an error."""
        if not faults:
            return self
        kept, first = [s for s in self.series if s.name not in faults], next(iter(faults.values()))
        others = f" {len(faults) - 1:,} more series have faults too." * (len(faults) > 1)
        if not kept or len(faults) > max(MOST_FAULTY * (len(kept) + len(faults)), 1):
            raise ValueError(first + others)
        warnings.warn(f"Left out: {first}{others}", stacklevel=4)
        return dataclasses.replace(self, series=kept, skipped=self.skipped | faults)

    def too_short(self, least: int, reason: str) -> dict[Any, str]:
        return {
            series.name: f"{self.label(series)} is too short: it has {known} values, and {reason} "
            f"needs at least {least}."
            for series in self.series
            if (known := series.n_known) < least
        }

    def require_length(self, least: int, reason: str) -> None:
        """Of one series at least."""
        if len(faults := self.too_short(least, reason)) == len(self.series):
            raise ValueError(next(iter(faults.values())))

    # Dates

    def by_span[T](self, work: Callable[[Series], T]) -> list[T]:
        """`work` for each series, done once for all that have the same dates."""
        keys = [(one.first_date, one.start, len(one.values)) for one in self.series]
        results = {key: work(series) for key, series in dict(zip(keys, self.series)).items()}
        return [results[key] for key in keys]

    def dates(self, series: Series, start: int, stop: int) -> pd.Index:
        """Without dates, the positions themselves."""
        if self.spacing is None:
            return pd.RangeIndex(start, stop) + max(series.start, 0)
        places = self._open(series, 0, stop)[start:] if self.compact else np.arange(start, stop)
        return self.spacing.dates(series.first_date, places)

    def is_closed(self, dates: pd.Index) -> np.ndarray:
        assert self.spacing
        unnamed = self.spacing.local(dates).normalize().isin(self.closed)
        return self.spacing.is_closed(dates) | unnamed

    @property
    def closes(self) -> bool:
        """Whether some steps of the series are closed."""
        return bool(self.spacing and (self.spacing.closes or self.closed)) and not self.compact

    def _open(self, series: Series, start: int, n: int, spare: int = 16) -> np.ndarray:
        """The places of the first `n` open steps from `start` on, where closed ones count too."""
        assert self.spacing
        places = np.arange(start, start + n + spare)
        places = places[~self.is_closed(self.spacing.dates(series.first_date, places))]
        return places[:n] if len(places) >= n else self._open(series, start, n, 4 * spare)

    @functools.cached_property
    def is_open(self) -> np.ndarray:
        """For each step from the first of any series to the last."""
        first = self.series[self.starts.argmin()]
        return ~self.is_closed(self.dates(first, 0, self.ends.max() - first.start))

    def open_steps(self) -> list[np.ndarray]:
        """`is_open` for the steps of each series."""
        offsets = self.starts - self.starts.min()
        return [self.is_open[start : start + n] for start, n in zip(offsets, self.lengths)]

    def _steps_after(self, series: Series, horizon: int) -> np.ndarray:
        end = len(series.values)
        return self._open(series, end, horizon) - end if self.closes else np.arange(horizon)

    def steps_ahead(self, horizon: int) -> np.ndarray:
        """`(series, horizon)`: the first open steps after each end, where the next is 0."""
        return np.array(self.by_span(lambda series: self._steps_after(series, horizon)))

    def dates_after(self, series: Series, horizon: int) -> pd.Index:
        steps, end = self._steps_after(series, horizon), len(series.values)
        dates = self.dates(series, end, end + steps[-1] + 1)
        return dates[steps] if self.closes else dates

    def dates_ahead(self, horizon: int) -> list[pd.Index]:
        return self.by_span(lambda series: self.dates_after(series, horizon))

    def compacted(self) -> "Panel":
        """Without its closed steps."""
        if not self.closes:
            return self
        first = self.starts.min()
        starts = first + np.append(0, np.cumsum(self.is_open))[self.starts - first]
        parts = zip(self.series, self.open_steps(), starts)
        series = [one.rows(is_open, start=start) for one, is_open, start in parts]
        return dataclasses.replace(self, series=series, compact=True)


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
