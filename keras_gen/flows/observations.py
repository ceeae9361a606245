"""Conditions as users give them: vectors, frames, and sets or series of any lengths."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.backend.compiling import to_numpy
from keras_gen.flows.arrays import Array, is_tensor, library
from keras_gen.io.names import matching_name

N_LAGS = 4  # autocorrelations among a series' statistics; its convolutions see further
MOST_CORRELATED = 8  # channels; the number of pairs grows with their square
_LEAST_SPREAD = 1e-4


def column_names(table: Any) -> list[str] | None:
    """Of a frame, or of one of its rows."""
    names = list(table.index if isinstance(table, pd.Series) else getattr(table, "columns", []))
    named = names and all(isinstance(name, str) for name in names)
    return names if named and len(set(names)) == len(names) else None


def by_name(what: str, table: Any, names: list[str] | None) -> Any:
    """The columns `names` of a frame, or of one of its rows. What has no names is left as it is."""
    if names is None or (own := column_names(table)) is None:
        return table
    matches = [matching_name(name, own) for name in names]
    if None in matches:
        raise ValueError(
            f"{what} has no column {names[matches.index(None)]!r}. The flow was trained on "
            f"{checks.listing(names)}; got {checks.listing(own)}."
        )
    return table[matches]


@dataclass(frozen=True)
class Observations:
    """One condition in each row of `values`. With `lengths`, their first axis is padded with 0."""

    values: Array
    lengths: np.ndarray | None = None
    columns: list[str] | None = None

    @classmethod
    def read(cls, condition: Any, columns: list[str] | None = None) -> Self:
        """Frames are put in the order of `columns`, or of the first. NaN is let through."""
        if is_tensor(condition):
            return cls(condition)
        parts = condition
        if isinstance(parts, pd.Series | np.ndarray) and parts.dtype == object and parts.ndim:
            parts = list(parts)
        if not (isinstance(parts, list | tuple) and parts and np.ndim(parts[0])):
            own = column_names(condition) if isinstance(condition, pd.DataFrame) else None
            values = checks.numeric("condition", by_name("condition", condition, columns))
            return cls(values, None, columns or own)
        if isinstance(parts[0], pd.DataFrame):
            columns = columns or column_names(parts[0])
        parts = [checks.numeric("condition", by_name("condition", x, columns)) for x in parts]
        if len({x.shape[1:] if x.ndim else None for x in parts}) > 1:
            shapes = checks.listing(sorted({x.shape for x in parts}), 4)
            raise ValueError(f"Conditions may differ only in their length; got shapes {shapes}.")
        lengths = np.array([len(x) for x in parts])
        if lengths.min() == lengths.max():
            return cls(np.stack(parts), None, columns)
        checks.result_size(*(shape := (len(parts), lengths.max(), *parts[0].shape[1:])))
        values = np.zeros(shape)
        values[np.arange(shape[1]) < lengths[:, None]] = np.concatenate(parts)
        return cls(values, lengths, columns)

    def as_numpy(self) -> Self:
        return replace(self, values=to_numpy(self.values)) if is_tensor(self.values) else self

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        lengths = None if self.lengths is None else self.lengths[rows]
        return replace(self, values=self.values[rows], lengths=lengths)

    @property
    def mask(self) -> Array:
        """`(rows, length)`: 1 where there is a value."""
        if self.lengths is None:
            return library(self.values).ones_like(self.values[:, :, 0])
        return (np.arange(self.values.shape[1]) < self.lengths[:, None]).astype("float32")

    @property
    def usable(self) -> np.ndarray:
        """Which rows are finite, and not empty."""
        axes = tuple(range(1, self.values.ndim))
        finite = [np.isfinite(part).all(axis=axes) for _, part in checks.row_chunks(self.values)]
        return np.concatenate(finite) & (self.lengths is None or self.lengths > 0)

    def with_channels(self) -> Self:
        """`(rows, length, channels)`."""
        if len(self.values.shape) not in (2, 3):
            raise ValueError(
                "A set or a series must have the shape (length,) or (length, channels); got "
                f"{tuple(self.values.shape[1:])} for each."
            )
        return replace(self, values=self.values[..., None]) if self.values.ndim == 2 else self

    def padded(self, length: int) -> Self:
        """To exactly that length, which none may exceed."""
        own = self.values.shape[1]
        lengths = np.full(len(self), own) if self.lengths is None else self.lengths
        gaps = [(0, 0), (0, max(length - own, 0))] + [(0, 0)] * (self.values.ndim - 2)
        return replace(self, values=np.pad(self.values[:, :length], gaps), lengths=lengths)


def masked_mean(x: Array, mask: Array) -> Array:
    """From `(rows, length, channels)` to `(rows, channels)`."""
    xp = library(x)
    return xp.matmul(mask[:, None], x)[:, 0] / xp.maximum(xp.sum(mask, axis=1)[:, None], 1.0)


def standardised(x: Array, mask: Array) -> tuple[Array, Array, Array]:
    """Each row by its own mean and spread, with zeros in the padding; and those two."""
    mean = masked_mean(x, mask)
    centred = (x - mean[:, None]) * mask[..., None]
    spread = library(x).sqrt(masked_mean(centred * centred, mask) + _LEAST_SPREAD**2)
    return centred / spread[:, None], mean, spread


def statistics(x: Array, mask: Array, ordered: bool) -> Array:
    """The usual ones of each set or series, which a network would only learn roughly."""
    xp, (z, mean, spread) = library(x), standardised(x, mask)
    parts = [xp.log(xp.sum(mask, axis=1))[:, None], mean, xp.log(spread)]
    parts += [mean + spread * extreme(z, axis=1) for extreme in (xp.min, xp.max)]
    if 1 < (channels := x.shape[2]) <= MOST_CORRELATED:
        parts += [masked_mean(z[..., :i] * z[..., i, None], mask) for i in range(1, channels)]
    if ordered:
        before = xp.pad(z, [(0, 0), (N_LAGS, 0), (0, 0)])
        lagged = [before[:, N_LAGS - lag : -lag] for lag in range(1, N_LAGS + 1)]
        later = mask * xp.pad(mask, [(0, 0), (1, 0)])[:, :-1]
        last = mask - xp.pad(mask, [(0, 0), (0, 1)])[:, 1:]
        parts += [masked_mean(z * earlier, mask) for earlier in lagged]
        parts += [xp.log(masked_mean((z - lagged[0]) ** 2, later) + _LEAST_SPREAD) / 2]
        parts += [x[:, 0], masked_mean(x, last)]
    return xp.concatenate(parts, axis=1)
