"""Data larger than memory: read in parts, and kept on disk as a memory-mapped array."""

import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_gen import checks
from keras_gen.io.cells import plain_column, to_frame

_PART_VALUES = 2**20
_SAMPLE_VALUES = 2**21
_MOST_BYTES_IN_MEMORY = 2**25


def is_parquet(source: Any) -> bool:
    """A Parquet file, or a folder of them, as a partitioned table is."""
    if not isinstance(source, str | Path):
        return False
    path = Path(source)
    if path.is_dir():
        return any(any(path.glob(f"{'*=*/' * depth}*.parquet")) for depth in range(6))
    return path.suffix.lower() == ".parquet"


def _dataset(path: str | Path) -> Any:
    from pyarrow import dataset

    found = dataset.dataset(path, partitioning="hive" if Path(path).is_dir() else None)
    # Arrow would read the folder shop=007 as the number 7.
    codes = set(re.findall(r"([^/=]+)=0\d", "/".join(found.files))) & set(found.schema.names)
    if not (codes and Path(path).is_dir()):
        return found
    keys = [k.with_type(pa.string()) if k.name in codes else k for k in found.partitioning.schema]
    return dataset.dataset(path, partitioning=dataset.partitioning(pa.schema(keys), flavor="hive"))


def _parquet_values(path: str | Path) -> int:
    return parquet_rows(path) * len(_dataset(path).schema)


def parquet_rows(path: str | Path) -> int:
    return _dataset(path).count_rows()


def parquet_fits(path: str | Path) -> bool:
    """Whether the file is small enough to read whole."""
    return _parquet_values(path) <= _SAMPLE_VALUES


def read_parquet(path: str | Path, plain: bool = True) -> pd.DataFrame:
    """A saved index is a column, unless it only numbers the rows. See `plain_column`."""
    return _frame(_dataset(path).to_table(), 0, plain)


def parquet_parts(path: str | Path) -> Iterator[pd.DataFrame]:
    from pyarrow import dataset, parquet

    whole, start = _dataset(path), 0
    for fragment in whole.get_fragments():
        keys = dataset.get_partition_keys(fragment.partition_expression)
        # Mapped, since a row group may exceed memory, and PyArrow 18's `buffer_size` can fail.
        with parquet.ParquetFile(fragment.path, pre_buffer=False, memory_map=True) as file:
            rows = max(_PART_VALUES // len(whole.schema), 1)
            for batch in file.iter_batches(rows, use_threads=False):
                columns = [
                    batch[key.name].cast(key.type)
                    if key.name in batch.schema.names
                    else pa.repeat(pa.scalar(keys.get(key.name), key.type), len(batch))
                    for key in whole.schema
                ]
                yield _frame(pa.table(columns, schema=whole.schema), start, True)
                start += len(batch)


def _frame(table: pa.Table, start: int, plain: bool) -> pd.DataFrame:
    """`table` holds the rows of a file from `start` on."""
    frame = table.to_pandas()
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] is not None:  # a range, which has no column
            rows = start + np.arange(len(frame))
            frame.index = pd.Index(index["start"] + index["step"] * rows, name=index["name"])
    numbers_rows = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    frame = frame.reset_index(drop=numbers_rows or frame.index.name in frame.columns)
    for name, column in frame.items():
        if column.dtype.kind in "fO" and str(name) in table.schema.names:
            stored = table[str(name)]
            if stored.null_count and (
                stored.type == pa.bool_() or pa.types.is_integer(stored.type)
            ):
                frame[name] = to_frame([stored], [0])[0]  # floats would round long codes
    if not plain:
        return frame
    return pd.DataFrame({name: plain_column(c) for name, c in frame.items()}, copy=False)


def parquet_sample(path: str | Path) -> pd.DataFrame:
    """All rows of a small file; of a large one, enough to show what its columns hold.

    That is a random sample, plus a row for each extreme, each gap and each category.
    """
    if parquet_fits(path):
        return read_parquet(path)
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
    if not is_parquet(source):
        checks.option("file type", Path(source).suffix.lower(), (".npy", ".parquet"))
        return np.load(source, mmap_mode="r", allow_pickle=False)
    return spill(
        checks.numeric(str(source), part).astype("float64") for part in parquet_parts(source)
    )
