"""How many people hold a value, which decides whether a model may keep it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

MIN_COUNT = 5  # the usual threshold of statistical offices


@dataclass(frozen=True)
class Holders:
    """Who stands behind each row.

    Attributes:
        min_count: A value with fewer holders is rare.
        people: The number of each row's person, where rows repeat people.
        sizes: How many each row stands for, in a table of counts.
    """

    min_count: int = MIN_COUNT
    people: np.ndarray | None = None
    sizes: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> "Holders":
        people, sizes = (a if a is None else a[rows] for a in (self.people, self.sizes))
        return replace(self, people=people, sizes=sizes)

    def once(self, *columns: np.ndarray) -> np.ndarray:
        """A mask of the rows in which a person shows these values for the first time."""
        if self.people is None:
            return np.ones(len(columns[0]), bool)
        return ~pd.DataFrame(dict(enumerate([self.people, *columns]))).duplicated().to_numpy()

    def count(self, codes: np.ndarray) -> np.ndarray:
        """The holders of each of the codes 0, 1, 2 and so on."""
        return np.bincount(codes, self.once(codes) * (1 if self.sizes is None else self.sizes))

    def common(self, codes: np.ndarray) -> np.ndarray:
        return self.count(codes) >= self.min_count

    def highest(self, x: np.ndarray) -> float:
        """The greatest value that `min_count` holders reach; NaN if there are not so many."""
        order = np.argsort(-x, kind="stable")
        return next(iter(x[order][self[order]._so_far(len(x)) >= self.min_count]), np.nan)

    def _so_far(self, n: int) -> np.ndarray:
        return np.cumsum(self.once(np.zeros(n)) * (1 if self.sizes is None else self.sizes))
