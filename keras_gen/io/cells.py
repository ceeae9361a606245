"""A column of text in Arrow, and the way from Arrow to pandas."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Array = Any  # an Arrow array, in chunks or not
# Arrow's own allocator takes fresh huge pages, which on a virtual machine cost more than parsing.
POOL = pa.system_memory_pool()


@dataclass(frozen=True)
class Cells:
    """`text` is null in gaps. `place` names a row in a message, as "line 7" does."""

    name: Any
    text: Array
    place: Callable[[int], str]
    typed: Sequence[str] = ()  # the spellings of the fractions that a workbook holds as numbers

    @classmethod
    def of(cls, column: pd.Series) -> "Cells":
        text = pa.array(column.astype("string")).cast(pa.string())
        return cls(column.name, text, lambda row: f"row {row + 1}")

    def show(self, cell: str) -> str:
        return f"{self.place(pc.index(self.text, cell).as_py())} has {cell!r}"

    def refuse(self, holds: str, cell: str) -> NoReturn:
        raise ValueError(
            f"column {self.name!r} holds {holds}, but {self.show(cell)}. Correct it, leave it "
            f"empty, or say --type '{self.name}=category'."
        )

    def require(self, holds: str, cells: Array, fine: Array) -> None:
        if (row := pc.index(fine, False).as_py()) >= 0:
            self.refuse(holds, cells[row].as_py())


def in_threads(function: Callable, items: Iterable) -> list:
    """Like `map`, for work in Arrow or NumPy, which release the interpreter's lock."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, items))


def distinct(values: Array) -> Array:
    return pc.unique(values).drop_null()


def looked_up(text: Array, keys: Array, values: Array) -> Array:
    return values.take(pc.index_in(text, keys))


def matches(text: Array, pattern: str) -> Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def every(flags: Array) -> bool:
    return pc.all(flags, min_count=0).as_py()


def some(flags: Array) -> bool:
    return pc.any(flags, min_count=0).as_py()


def byte_range(text: Array) -> tuple[int, int]:
    """Bounds on the bytes in `text`: a search at a hundredth of the cost of one cell by cell."""
    chunks = [chunk.buffers()[2] for chunk in getattr(text, "chunks", [text])]
    data = [np.frombuffer(chunk, "uint8") for chunk in chunks if chunk]
    return min(map(np.min, data), default=255), max(map(np.max, data), default=0)


def cast(text: Array, kind: pa.DataType) -> Array | None:
    """None unless Arrow reads every cell. It goes on past a failure, so a few cells go first."""
    try:
        text[:4].cast(kind)
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


_NULLABLE = {pa.bool_(): pd.BooleanDtype()} | {
    getattr(pa, name.lower())(): getattr(pd, f"{name}Dtype")()
    for name in (f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))
}


def to_frame(columns: list[Array], names: list) -> pd.DataFrame:
    """In pandas' usual types; whole numbers and booleans with gaps stay exact."""
    if len(columns) > len(columns[0]) and all(c.type == pa.float64() for c in columns):
        # Arrow would spend more on each of these short columns than on its values.
        values = np.array([column.to_numpy(zero_copy_only=False) for column in columns])
        return pd.DataFrame(values.T, columns=names, copy=False)
    table = pa.table(columns, [str(place) for place in range(len(columns))])
    gappy = [str(i) for i, c in enumerate(columns) if c.null_count and c.type in _NULLABLE]
    frame = (table.drop_columns(gappy) if gappy else table).to_pandas(memory_pool=POOL)
    if gappy:
        exact = table.select(gappy).to_pandas(types_mapper=_NULLABLE.get)
        frame = pd.concat([frame, exact], axis=1)[table.column_names]
    frame.columns = names
    return frame


def to_series(values: Array, like: pd.Series) -> pd.Series:
    return to_frame([values], [0])[0].set_axis(like.index).rename(like.name)


def plain_column(column: pd.Series) -> pd.Series:
    """Arrow's types, decimals, `date` objects and dateutil's zones as pandas' usual types."""
    objects = column.dtype == object and pd.api.types.infer_dtype(column) in ("decimal", "date")
    if not (objects or isinstance(column.dtype, pd.ArrowDtype | pd.DatetimeTZDtype)):
        return column
    values = pa.array(column, from_pandas=True)
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("us"))
    elif pa.types.is_decimal(values.type):  # through text, which rounds correctly
        text = values.cast(pa.string())
        values = text.cast(pa.float64()) if (whole := cast(text, pa.int64())) is None else whole
    return to_series(values, column)
