"""Whether one column determines another. Columns come as codes from 0, with -1 in gaps."""

import numpy as np

MOST_COLUMNS, MOST_ROWS = 150, 50_000  # that are searched, pair by pair


def modes(key: np.ndarray, value: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each key that occurs: its rows, its most frequent value, and the rows with that."""
    rows, width = (key >= 0) & (value >= 0), value.max(initial=0) + 1
    pairs, counts = np.unique(key[rows] * width + value[rows], return_counts=True)
    if not len(pairs):
        return pairs, pairs, pairs
    starts = np.flatnonzero(np.diff(pairs // width, prepend=-1))
    best = np.maximum.reduceat(counts * width + pairs % width, starts)
    return np.add.reduceat(counts, starts), best % width, best // width


def misfits(key: np.ndarray, value: np.ndarray) -> int:
    """The rows that lack their key's most frequent value."""
    sizes, _, agreeing = modes(key, value)
    return (sizes - agreeing).sum()


def clearly_free(key: np.ndarray, value: np.ndarray) -> bool:
    """A quick look, which rules out most pairs of columns."""
    return misfits(key[:300], value[:300]) > 20


def determines(key: np.ndarray, value: np.ndarray, share: float = 0.95) -> bool:
    """Whether this `share` of the rows that repeat a key also repeat its value."""
    sizes, _, agreeing = modes(key, value)
    repeats = (sizes - 1).sum()
    return repeats > 0 and (agreeing - 1).sum() >= share * repeats
