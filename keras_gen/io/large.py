"""Data larger than memory: read in parts, and kept on disk as a memory-mapped array."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks

_PART_VALUES = 2**20


def parquet_parts(path: str | Path) -> Iterator[pd.DataFrame]:
    from pyarrow import parquet

    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        rows = max(_PART_VALUES // len(file.schema_arrow), 1)
        for batch in file.iter_batches(rows, use_threads=False):
            yield batch.to_pandas()


def spill(parts: Iterable[np.ndarray]) -> np.ndarray:
    """The parts joined in a temporary file, which goes when the array does."""
    with tempfile.TemporaryFile() as file:
        for part in parts:
            file.write(np.ascontiguousarray(part).data)
        if not file.tell():
            raise ValueError("The data is empty.")
        file.flush()
        return np.memmap(file, part.dtype, "r").reshape(-1, *part.shape[1:])


def as_array(source: Any) -> Any:
    """The path of a .npy or Parquet file as a memory-mapped array; anything else unchanged."""
    if not isinstance(source, str | Path):
        return source
    if checks.option("file type", Path(source).suffix.lower(), (".npy", ".parquet")) == ".npy":
        return np.load(source, mmap_mode="r", allow_pickle=False)
    return spill(
        checks.numeric(str(source), part).astype("float64") for part in parquet_parts(source)
    )
