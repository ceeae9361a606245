"""Arithmetic on rows with gaps. Time runs along the last axis, and each row ends at its origin."""

import numpy as np


def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each row, keeping the axis; 0 where nothing has weight."""
    total = weights.sum(axis=-1, keepdims=True)
    # Not einsum: over an empty axis it reads memory that is not its own.
    return np.vecdot(values, weights)[..., None] / np.maximum(total, 1e-20)


def fading(length: int, half_lives: tuple[float, ...]) -> np.ndarray:
    """`(length, half_lives)` weights, of which the last is 1."""
    ages = np.arange(length - 1, -1, -1)[:, None]
    return np.exp2(-np.minimum(ages / np.array(half_lives), 40), dtype="float32")


def means(values: np.ndarray, known: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One for each column of `weights`."""
    return (values * known) @ weights / np.maximum(known @ weights, 1e-20)


def interpolated(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Gaps are bridged by straight lines, and the ends are held."""
    if known.all():
        return values
    length = values.shape[1]
    t, rows = np.arange(length, dtype="int32"), np.arange(len(values))[:, None]
    before = np.maximum.accumulate(np.where(known, t, -1), axis=1)
    after = np.minimum.accumulate(np.where(known, t, length)[:, ::-1], axis=1)[:, ::-1]
    before = np.where(before < 0, after, before) % length
    after = np.where(after == length, before, after)
    share = ((t - before) / np.maximum(after - before, 1)).astype(values.dtype)
    values = np.where(known, values, 0)
    start = values[rows, before]
    return start + share * (values[rows, after] - start)


def tail(values: np.ndarray, length: int, mode: str = "constant") -> np.ndarray:
    """The last `length`, padded in front as by `np.pad`."""
    missing = length - values.shape[-1]
    if missing <= 0:
        return values[..., values.shape[-1] - length :]
    return np.pad(values, [*[(0, 0)] * (values.ndim - 1), (missing, 0)], mode)  # type: ignore[call-overload]


def by_place(x: np.ndarray, season: int) -> np.ndarray:
    """`(..., season, cycles)` from `(..., time)`, padded in front with zeros."""
    return tail(x, -(-x.shape[-1] // season) * season).reshape(*x.shape[:-1], -1, season).mT


def continued(profile: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """`(rows, period, ...)` at `steps` after the origin, which may lie before it too."""
    return profile[np.arange(len(profile))[:, None], (steps - 1) % profile.shape[1]]


def log_size(size: np.ndarray) -> np.ndarray:
    """A size in units of noise, as an input of the network."""
    return np.log(size + np.float32(0.01))
