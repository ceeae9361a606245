"""Data larger than memory: read in parts, and kept on disk as a memory-mapped array."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from keras_gen import checks

_PART_VALUES = 2**20
_SAMPLE_VALUES = 2**21
_MOST_BYTES_IN_MEMORY = 2**25


def is_parquet(source: Any) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() == ".parquet"


def _parquet_values(path: str | Path) -> int:
    from pyarrow import parquet

    shape = parquet.read_metadata(path)
    return shape.num_rows * shape.num_columns


def parquet_rows(path: str | Path) -> int:
    from pyarrow import parquet

    return parquet.read_metadata(path).num_rows


def parquet_fits(path: str | Path) -> bool:
    """Whether the file is small enough to read whole."""
    return _parquet_values(path) <= _SAMPLE_VALUES


def parquet_parts(path: str | Path) -> Iterator[pd.DataFrame]:
    from pyarrow import parquet

    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        rows = max(_PART_VALUES // len(file.schema_arrow), 1)
        for batch in file.iter_batches(rows, use_threads=False):
            yield batch.to_pandas()


def parquet_sample(path: str | Path) -> pd.DataFrame:
    """All rows of a small file; of a large one, enough to show what its columns hold.

    That is a random sample, plus a row for each extreme, each gap and each category.
    """
    if parquet_fits(path):
        return pd.read_parquet(path).reset_index(drop=True)
    share = _SAMPLE_VALUES / _parquet_values(path)
    rng, samples, telling = np.random.default_rng(0), [], None
    for part in parquet_parts(path):
        samples.append(part[rng.random(len(part)) < share])
        telling = _telling_rows(pd.concat([telling, part], ignore_index=True))
    sample = pd.concat([*samples, telling], ignore_index=True)
    sampled = len(sample) - len(telling)  # type: ignore[arg-type]
    return sample[~sample.duplicated() | (sample.index < sampled)]


def _telling_rows(table: pd.DataFrame) -> pd.DataFrame:
    rows = set()
    for _, column in table.items():
        rows.add(column.isna().idxmax())
        if len(firsts := column.drop_duplicates().index) <= checks.MAX_CATEGORIES + 1:
            rows.update(firsts)
        elif column.dtype.kind in "fiuM":
            rows.update([column.idxmin(), column.idxmax()])
    return table.loc[sorted(rows)]


def spill(parts: Iterable[np.ndarray], mode: Literal["r", "r+"] = "r") -> np.ndarray:
    """The parts joined in a temporary file, which goes when the array does."""
    with tempfile.TemporaryFile() as file:
        for part in parts:
            file.write(np.ascontiguousarray(part).data)
        if not file.tell():
            raise ValueError("The data is empty.")
        file.flush()
        return np.asarray(np.memmap(file, part.dtype, mode)).reshape(-1, *part.shape[1:])


def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Like `np.concatenate` of parts of one type, but on disk once they are large."""
    held, size, rest = [], 0, iter(parts)
    for part in rest:
        held.append(part)
        size += part.nbytes
        if size > _MOST_BYTES_IN_MEMORY:
            return spill(itertools.chain(held, rest))
    return np.concatenate(held)


def nan_on_disk(n_rows: int, width: int) -> np.ndarray:
    """Writable. Written out in full, so that a full disk is an error now and not a crash later."""
    if not width:
        return np.empty((n_rows, 0))
    part = np.full((max(_PART_VALUES // width, 1), width), np.nan)
    return spill((part[: n_rows - start] for start in range(0, n_rows, len(part))), "r+")


def as_array(source: Any) -> Any:
    """The path of a .npy or Parquet file as a memory-mapped array; anything else unchanged."""
    if not isinstance(source, str | Path):
        return source
    if checks.option("file type", Path(source).suffix.lower(), (".npy", ".parquet")) == ".npy":
        return np.load(source, mmap_mode="r", allow_pickle=False)
    return spill(
        checks.numeric(str(source), part).astype("float64") for part in parquet_parts(source)
    )
