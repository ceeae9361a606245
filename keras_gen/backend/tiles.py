"""Work through many rows in tiles of a few fixed sizes.

A tile fits the CPU's cache, tiles run side by side, and a new row count compiles nothing new.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from keras_gen.backend.devices import NAME, on_cpu, one_thread_per_operation, thread_count

_SMALL_TILE = 64
_NUMBERS_PER_TILE = 64 * (512 if NAME == "jax" else 1280)  # a call costs more on the others


def tile_size(n_rows: int, row_width: int = 64) -> int:
    """Rows per tile, where a row takes about `row_width` numbers inside the network."""
    numbers = _NUMBERS_PER_TILE if on_cpu() else 2**23
    large = max(numbers // row_width, 256 if row_width <= 1024 else _SMALL_TILE)
    return _SMALL_TILE if n_rows <= _SMALL_TILE else large


def padded(rows: np.ndarray, size: int) -> np.ndarray:
    """`rows` as float32, with the last one repeated up to `size`."""
    rows = np.ascontiguousarray(rows, "float32")
    return rows if len(rows) == size else rows[np.minimum(np.arange(size), len(rows) - 1)]


def for_each_tile(work: Callable[[slice], None], n_rows: int, size: int) -> None:
    tiles = [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
    if len(tiles) == 1 or thread_count() == 1:
        for tile in tiles:
            work(tile)
        return
    with one_thread_per_operation(), ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(work, tiles))
