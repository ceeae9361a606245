"""Data larger than memory: read in parts, and kept on disk as a memory-mapped array."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks

_PART_VALUES = 2**20
_SAMPLE_VALUES = 2**21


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
    from pyarrow import parquet

    shape = parquet.read_metadata(path)
    share = _SAMPLE_VALUES / max(shape.num_rows * shape.num_columns, 1)
    if share >= 1:
        return pd.read_parquet(path).reset_index(drop=True)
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
