"""Checks on users' input, and the limits past which work is refused."""

import math
import numbers
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

MAX_COLUMNS = 2_000
MAX_CONDITION_VALUES = 100_000
MAX_CATEGORIES = 1_000
MAX_ORDER = 2_000
MAX_HORIZON = 1_000_000
MAX_PATHS = 1_000_000
MAX_SAMPLES = 1_000_000_000
MAX_SOLVER_STEPS = 100_000
MAX_RESULT_VALUES = 1_000_000_000


class NotTrainedError(ValueError, RuntimeError):
    """The model has no weights worth using yet."""


class DivergenceError(ValueError, RuntimeError):
    """Training or sampling left the finite numbers."""


def count(name: str, value: Any, limit: float = math.inf, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    if int(value) > limit:
        raise ValueError(f"{name} is {int(value):,}, above the limit of {limit:,}.")
    return int(value)


def optional_count(name: str, value: Any, limit: float = math.inf, least: int = 1) -> int | None:
    return None if value is None else count(name, value, limit, least)


def option(name: str, value: Any, valid: Collection[Any]) -> Any:
    if not any(type(value) is type(choice) and value == choice for choice in valid):
        raise ValueError(f"Unknown {name} {value!r}. Choose from: {listing(valid)}.")
    return value


def listing(items: Collection[Any], most: int = 50) -> str:
    shown = ", ".join(repr(plain(item)) for item in list(items)[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def plain(value: Any) -> Any:
    """A NumPy scalar as its Python value; anything else unchanged."""
    return value.item() if isinstance(value, np.generic) else value


def distinct_columns(names: Any) -> None:
    if names.has_duplicates:
        raise ValueError(f"Two columns are named {names[names.duplicated()][0]!r}.")


def result_size(*shape: int) -> None:
    if math.prod(shape) > MAX_RESULT_VALUES:
        raise ValueError(
            f"The result would hold {math.prod(shape):,} numbers (shape {shape}), above the "
            f"limit of {MAX_RESULT_VALUES:,}. Ask for it in parts."
        )


def numeric(name: str, values: Any) -> np.ndarray:
    """`values` as an array of real numbers. An array of numbers is not copied."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"got values of type {array.dtype}")
        return array if array.dtype.kind in "fiu" else array.astype("float64")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


def one_per_row(name: str, values: np.ndarray, n_rows: int) -> np.ndarray:
    if len(values) != n_rows:
        raise ValueError(f"{name} has {len(values)} rows, but the data has {n_rows}.")
    return values


def weights(values: Any) -> np.ndarray:
    """A `sample_weight` as float64."""
    array = finite_rows("sample_weight", values).astype("float64")
    if array.ndim > 1 or array.min() < 0 or not array.any():
        raise ValueError("sample_weight must be a flat list, with none below 0 and some above.")
    return array


def row_chunks(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Consecutive pieces of a few megabytes, each with the number of its first row."""
    size = max(2**20 // max(math.prod(array.shape[1:]), 1), 1)
    for start in range(0, len(array), size):
        yield start, array[start : start + size]


def finite_rows(name: str, values: Any) -> np.ndarray:
    """`values` as a non-empty array of finite numbers with one example per row."""
    array = numeric(name, values)
    if array.ndim == 0:
        raise ValueError(f"{name} must have one row per example; got the single value {values!r}.")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}.")
    for start, chunk in row_chunks(array):
        if not np.isfinite(chunk).all():
            place = tuple(np.argwhere(~np.isfinite(chunk))[0])
            kind = "NaN" if np.isnan(chunk[place]) else "an infinite value"
            raise ValueError(f"{name} holds {kind} in row {start + place[0]}; it must be finite.")
    return array
