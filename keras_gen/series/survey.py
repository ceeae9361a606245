"""The first pass over the rows of a table: its series, their first and last times, and the spacing.

Nothing that it finds depends on how the rows are cut into parts.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from keras_gen.series import encoding, regularity
from keras_gen.series.periods import Periods
from keras_gen.series.roles import Columns
from keras_gen.series.spacing import Spacing, from_stamps, stamps

# The first series and their earliest rows show the step.
_SAMPLED_SERIES, _SAMPLED_ROWS = 200, 20_000
_MOST_DATES = 2**20  # the earliest, which show when there is business


class Survey:
    """Series are numbered in order of appearance.

    Attributes:
        firsts, lasts, dates: Times: of each series, and all distinct ones. None without any.
        static: The first value that each series has in each static column.
    """

    def __init__(self, parts: Iterable[pd.DataFrame], columns: Columns) -> None:
        self.columns, every = columns, columns.keywords.get("every")
        self.periods = Periods(every) if every else None
        self.codes: dict[Any, int] = {}
        self.counts, self.static = np.zeros(0, int), pd.DataFrame()
        self._levels: dict[str, pd.Series] = {}
        self._spans, self._sample = np.zeros((2, 0), int), np.zeros((2, 0), int)
        self._seen, self._like = np.zeros(0, int), None
        for part in parts:
            self._add(part)
        self.firsts, self.lasts, self.dates = (
            None if self._like is None else from_stamps(x, self._like)
            for x in (*self._spans, self._seen)
        )
        self.categories = encoding.categories_of(self._levels)

    def places(self, part: pd.DataFrame, note: bool = False) -> tuple[np.ndarray, pd.Index | None]:
        """The series and the time of each row."""
        codes, names = self.columns.names(part)
        codes = np.array([self.codes.setdefault(name, len(self.codes)) for name in names])[codes]
        times = self.columns.times(part)
        if self.periods and times is None:
            raise ValueError("every= needs dates. Name their column as time=.")
        return codes, self.periods.labels(times, note) if self.periods else times

    def _add(self, part: pd.DataFrame) -> None:
        (codes, times), columns = self.places(part, note=True), self.columns
        more = len(self.codes) - len(self.counts)
        self.counts = np.pad(self.counts, (0, more)) + np.bincount(codes, minlength=len(self.codes))
        encoding.count_levels(part, columns.covariates + columns.past, self._levels)
        if columns.static:
            found = part[columns.static].groupby(codes).first()
            self.static = (
                self.static.combine_first(found)[columns.static] if self.static.size else found
            )
        if times is None:
            return
        self._like, numbers, limit = times[:0], stamps(times), np.iinfo("int64").max
        self._spans = np.hstack([self._spans, np.tile([[limit], [-limit]], more)])
        np.minimum.at(self._spans[0], codes, numbers)
        np.maximum.at(self._spans[1], codes, numbers)
        self._seen = np.sort(pd.unique(np.append(self._seen, numbers)))[:_MOST_DATES]
        sample = np.hstack([self._sample, np.stack([codes, numbers])[:, codes < _SAMPLED_SERIES]])
        self._sample = sample[:, np.lexsort(sample)[:_SAMPLED_ROWS]]

    def spacing(self, known: Spacing | None) -> Spacing | None:
        """That of a trained model is `known`."""
        calendar = self.columns.keywords.get("calendar")
        if self.dates is None:
            if calendar:
                raise ValueError("calendar= needs dates. Name their column as time=.")
            return None
        spacing = known or regularity.with_opening(self._step(), self.dates)
        spacing.require_kind(self.dates, "The data")
        if len(self.dates) < _MOST_DATES:
            spacing = regularity.with_shut_steps(spacing, self.dates)
        if calendar and not spacing.holidays:
            return regularity.with_holidays(spacing, self.dates, calendar)
        if calendar and spacing.holidays and calendar != spacing.holidays.code:
            raise ValueError(f"The model was trained with calendar={spacing.holidays.code!r}.")
        return spacing

    def _step(self) -> Spacing:
        if self.periods:
            return regularity.find_step(some := self.periods.some(), np.zeros(len(some)))
        codes, numbers = self._sample[:, np.lexsort(self._sample[::-1])]
        new = np.append(True, (np.diff(codes) != 0) | (np.diff(numbers) != 0))
        return regularity.find_step(from_stamps(numbers[new], self.dates), codes[new])
