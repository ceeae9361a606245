"""Code that serves NumPy arrays, in float64, and backend tensors, which keep their gradients."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen import checks

Array = Any  # of either kind


def is_tensor(*values: Any) -> bool:
    return any(isinstance(x, keras.Variable) or ops.is_tensor(x) for x in values)


def library(x: Array) -> Any:
    return ops if is_tensor(x) else np


def as_tensor(x: Array) -> Array:
    return ops.cast(x if is_tensor(x) else ops.convert_to_tensor(np.array(x, "float32")), "float32")


def like(x: Array, *constants: Array) -> list[Array]:
    """The `constants` in a form that can be computed with `x`."""
    return list(map(as_tensor, constants) if is_tensor(x) else constants)


def numbers(name: str, values: Any) -> Array:
    """A tensor as float32; anything else as an array of finite rows."""
    return as_tensor(values) if is_tensor(values) else checks.finite_rows(name, values)


def flat(x: Array) -> Array:
    size = math.prod(x.shape[1:])
    return ops.reshape(x, (-1, size)) if is_tensor(x) else x.reshape(len(x), size)


def per_row(conditions: Array, x: Array) -> Array:
    """One row of `conditions` for each row of `x`."""
    n_rows, given = x.shape[0], conditions.shape[0]
    if isinstance(n_rows, int) and isinstance(given, int) and given not in (1, n_rows):
        raise ValueError(
            f"Expected one condition, or one for each of the {n_rows} rows; got {given}."
        )
    if not is_tensor(x):
        return np.broadcast_to(conditions, (n_rows, *conditions.shape[1:]))
    return ops.broadcast_to(as_tensor(conditions), (ops.shape(x)[0], *conditions.shape[1:]))
