"""Input that comes piece by piece: generators, and the datasets of Keras, TensorFlow and torch."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

_MOST_VALUES = 2**28


@dataclass(frozen=True)
class Stream:
    items: Any
    first: Any

    @classmethod
    def of(cls, x: Any) -> "Stream | None":
        if isinstance(x, keras.utils.PyDataset):
            return cls(x, x[0])
        if not (
            isinstance(x, Iterator) or hasattr(x, "element_spec") or hasattr(x, "batch_sampler")
        ):
            return None
        if (first := next(iter(x), None)) is None:
            raise ValueError("The generator or dataset is empty.")
        if isinstance(x, Iterator):
            x = (item for item in itertools.chain([first], x))
        return cls(x, first)

    @property
    def has_batches(self) -> bool:
        """Whether the items are `(inputs, targets)`, for Keras to take as they are."""
        return isinstance(self.first, Mapping) or (self._is_wrapped and len(self.first) > 1)

    @property
    def has_pairs(self) -> bool:
        """Whether the items are two arrays, where a batch would start with a dictionary."""
        return self._is_wrapped and len(self.first) == 2 and not isinstance(self.first[0], Mapping)

    @property
    def _is_wrapped(self) -> bool:
        """A torch loader gives lists where others give tuples."""
        return isinstance(self.first, list if hasattr(self.items, "batch_sampler") else tuple)

    def parts(self, most: int | None) -> list[Any]:
        """The first `most` items, which are pieces of plain data."""
        parts, size = [], 0
        for part in itertools.islice(self.items, most):
            parts.append(part := part[0] if self._is_wrapped and not self.has_pairs else part)
            pieces = [part[0], *part[1]] if self.has_pairs else [part]
            if (size := size + sum(math.prod(np.shape(x)) for x in pieces)) > _MOST_VALUES:
                raise ValueError(
                    f"The generator gave over {_MOST_VALUES:,} values. If it is endless, pass "
                    "steps_per_epoch; if not, write the data to a file and pass its path."
                )
        return parts


def n_batches(batches: Any) -> int | None:
    try:
        return len(batches)
    except TypeError:
        return None
