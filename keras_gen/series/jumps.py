"""Lone spikes and shifts of level. Left in, one of them would outweigh the rest of its series.

Each function takes `(rows, time)`, with NaN in gaps.
"""

import numpy as np

LEAST_OTHERS = 12  # values, to tell that one more is out of place
SHIFT_RATIO = 2.0  # a shift is so many times any other change, and the range that follows it
LEAST_AFTER_SHIFT, MOST_AFTER_SHIFT = 3, 20  # values that show the new level


def without_spike(values: np.ndarray) -> np.ndarray:
    """No single value lies further from all the others than they lie from one another."""
    if values.shape[1] < LEAST_OTHERS:
        return values
    known = np.isfinite(values)
    low = np.partition(np.where(known, values, np.inf), 1, axis=1)[:, 1:2]
    high = np.partition(np.where(known, values, -np.inf), -2, axis=1)[:, -2:-1]
    judged = (known.sum(axis=1, keepdims=True) > LEAST_OTHERS) & (low < high)
    low, high = np.where(judged, low, 0), np.where(judged, high, 0)
    return np.where(judged, np.clip(values, 2 * low - high, 2 * high - low), values)


def find_shift(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`(rows, 1)`: where a new level begins, and how much higher it is. Both are 0 without one."""
    rows, length = np.arange(len(values))[:, None], values.shape[1]
    if length <= LEAST_OTHERS:
        return 0 * rows, np.zeros(rows.shape, values.dtype)
    changes = np.nan_to_num(np.diff(values))
    starts = np.abs(changes).argmax(axis=1)[:, None] + 1
    sizes, others = changes[rows, starts - 1], np.partition(np.abs(changes), -2, axis=1)[:, -2:-1]
    after = values[rows, np.minimum(starts + np.arange(MOST_AFTER_SHIFT), length - 1)]
    spread = np.fmax.reduce(after, axis=1) - np.fmin.reduce(after, axis=1)
    found = np.abs(sizes) > SHIFT_RATIO * np.maximum(others, spread[:, None])
    found &= (others > 0) & (length - starts >= LEAST_AFTER_SHIFT)
    found &= np.isfinite(values).sum(axis=1, keepdims=True) > LEAST_OTHERS
    return starts * found, sizes * found
