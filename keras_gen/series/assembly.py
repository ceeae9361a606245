"""From the rows of a table, in any order and any number of parts, to a checked `Panel`.

A `Survey` finds where each series starts and ends. A second pass puts each row in its place.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io import large
from keras_gen.series import absence, regularity, static
from keras_gen.series.encoding import encoded, encoded_names
from keras_gen.series.panel import Panel, Schema, Series, series_label
from keras_gen.series.roles import COUNT, Columns
from keras_gen.series.survey import Survey

MOST_STEPS_PER_DATE = 20  # beyond that, a date is wrong or the rows are transactions
_IN_MEMORY = 2**22  # numbers


def assemble(
    parts: Callable[[], Iterable[pd.DataFrame]],
    columns: Columns,
    form: Panel,
    schema: Schema | None,
) -> Panel:
    """`form` is the panel without its series."""
    absent = checks.option("absent", columns.keywords.get("absent"), (None, *absence.ABSENT))
    survey = Survey(parts(), columns)
    spacing = survey.spacing(schema.spacing if schema else None)
    categories = survey.categories | (schema.categories if schema else {})
    panel = dataclasses.replace(form, spacing=spacing, categories=categories)
    panel.n_past = len(encoded_names(columns.past, categories))
    if columns.words and columns.values != ["y"]:
        panel.notes = [f"not numbers, so not forecast: {checks.listing(columns.words)}"]
    if spacing:
        panel.closed = regularity.closed_days(spacing, survey.dates).tolist()
    table = _Table(survey, panel, to_the_end=bool(absent))
    for part in parts():
        table.place(part)
    panel.series, absences = table.series()
    if absent == "zero":
        for series, rows in zip(panel.series, absences):
            absence.fill_zeros(series, rows, len(columns.values))
    faults = {
        name: f"{series_label(name, bool(columns.ids))} {why}" for name, why in table.faults.items()
    }
    if not absent and len(faults) <= len(panel.series):
        absence.require_no_doubt(panel, absences)
    panel = panel.without(faults)
    if columns.static:
        codes = [survey.codes[series.name] for series in panel.series]
        panel = static.attach_table(panel, survey.static.loc[codes])
    if spacing and spacing.effect_names:
        effects = panel.by_span(lambda one: spacing.effects(panel.dates(one, 0, len(one.values))))
        for one, more in zip(panel.series, effects):
            one.covariates = np.hstack([one.covariates, more]) if one.covariates.size else more
    if columns.wide:
        panel = panel.with_series(
            [_column(panel, i, name) for i, name in enumerate(columns.values)]
        )
    return panel


class _Table:
    """All series end to end, a row for each step; on disk if they are large."""

    def __init__(self, survey: Survey, panel: Panel, to_the_end: bool) -> None:
        self.survey, self.panel, self.names = survey, panel, list(survey.codes)
        self.faults: dict[Any, str] = {}
        self.lengths, self.starts = survey.counts, -survey.counts * bool(survey.columns.ids)
        self.origin: Any = None if survey.dates is None else survey.dates[0]
        self.firsts: np.ndarray = self.starts  # the tick at which each series begins
        if panel.spacing:
            self._measure(to_the_end)
        self.offsets, n_rows = np.cumsum(self.lengths) - self.lengths, int(self.lengths.sum())
        columns = survey.columns
        width = len(
            columns.values + encoded_names(columns.past + columns.covariates, panel.categories)
        )
        checks.result_size(n_rows, width)
        self.numbers, self.taken = _nans(n_rows, width), np.zeros(n_rows, bool)
        self.summed = _nans(n_rows, width - len(columns.values) if survey.periods else 0)
        self.counted = np.zeros(len(self.names), int)

    def _measure(self, to_the_end: bool) -> None:
        survey, spacing = self.survey, self.panel.spacing
        assert spacing and survey.dates is not None
        self.firsts, lasts, ticks = (
            spacing.ticks(x, self.origin)[0] for x in (survey.firsts, survey.lasts, survey.dates)
        )
        self.starts = (self.firsts - self.firsts.min()) // spacing.stride
        self.lengths = ((lasts.max() if to_the_end else lasts) - self.firsts) // spacing.stride + 1
        jumps, n_dates = np.diff(ticks, prepend=ticks[0]) // spacing.stride, len(ticks)
        at = int(jumps.argmax())
        fault = (
            f"has irregular spacing: {survey.dates[at - 1]} is followed by {survey.dates[at]}, but "
            f"the usual step is {spacing}. Correct the dates, or sum the rows with every= and "
            "absent=."
        )
        if not to_the_end:
            for code in np.flatnonzero(
                self.lengths > MOST_STEPS_PER_DATE * np.maximum(survey.counts, n_dates)
            ):
                self.faults[self.names[code]], self.lengths[code] = fault, 0
        elif jumps[at] > max(jumps.sum() / 2, MOST_STEPS_PER_DATE, 2 * n_dates):
            raise ValueError(f"The data {fault}")  # it would prolong all series

    def place(self, part: pd.DataFrame) -> None:
        codes, times = self.survey.places(part)
        columns, spacing = self.survey.columns, self.panel.spacing
        if columns.values == [COUNT] and COUNT not in part:
            part = part.assign(**{COUNT: 1})
        known = encoded(part, columns.past + columns.covariates, self.panel.categories)
        numbers = np.hstack([encoded(part, columns.values, {}), known])

        def refuse(wrong: np.ndarray, fault: str) -> None:
            rows = np.flatnonzero(wrong)
            for row in rows[np.unique(codes[rows], return_index=True)[1]]:
                self.faults.setdefault(self.names[codes[row]], fault.format(times[row]))  # type: ignore[index]

        if spacing and times is not None:
            which, distinct = pd.factorize(times)
            ticks, off = (x[which] for x in spacing.ticks(distinct, self.origin))
            places, between = np.divmod(ticks - self.firsts[codes], spacing.stride)
            fits = np.isfinite(off) & (between == 0)
            refuse(~fits, f"has irregular spacing: {{}} is not on its steps of {spacing}. " + _SUM)
            fits &= places < self.lengths[codes]
        else:  # rows count from the start of their series
            places = self.counted[codes] + pd.Series(codes).groupby(codes).cumcount().to_numpy()
            self.counted += np.bincount(codes, minlength=len(self.names))
            fits = np.ones(len(part), bool)
        if not fits.all():
            codes, places, numbers, times = codes[fits], places[fits], numbers[fits], times[fits]  # type: ignore[index]
        rows = self.offsets[codes] + places
        if self.survey.periods:
            self._add(rows, numbers)
        else:
            refuse(self.taken[rows] | pd.Index(rows).duplicated(), _DUPLICATE)
            self.numbers[rows] = numbers
        self.taken[rows] = True

    def _add(self, rows: np.ndarray, numbers: np.ndarray) -> None:
        groups = pd.DataFrame(numbers).groupby(rows)
        sums, n_values = groups.sum(min_count=1), len(self.survey.columns.values)
        counts = groups.count().to_numpy()[:, n_values:]
        for table, more in ((self.numbers, sums.to_numpy()), (self.summed, counts)):
            old = table[sums.index]
            table[sums.index] = np.where(np.isnan(old), more, old + np.nan_to_num(more))

    def series(self) -> tuple[list[Series], list[np.ndarray]]:
        """Those without faults, and which of their open steps had no row."""
        survey, panel, found = self.survey, self.panel, list[Series]()
        n_values, absences = len(survey.columns.values), list[np.ndarray]()
        first, last = self.starts.min(), (self.starts + self.lengths).max()
        if survey.periods:
            self.numbers[:, n_values:] /= np.maximum(self.summed, 1)
            early, late = survey.periods.cut_short()
            first, last = first + early, last - late
            panel.notes += ["its last period is not complete, and so is forecast"] * late
        dates = [None] * len(self.names)
        if panel.spacing:
            which, distinct = pd.factorize(survey.firsts)
            dates = distinct.astype(object).to_numpy()[which]
        split = n_values + panel.n_past
        spans = zip(self.names, self.offsets.tolist(), self.lengths.tolist(), self.starts.tolist())
        for (name, offset, length, start), date in zip(spans, dates):
            rows = slice(offset, offset + min(length, last - start))
            values, known = self.numbers[rows, :split], self.numbers[rows, split:]
            one, absent = Series(name, values, known, date, start=start), ~self.taken[rows]
            if start < first and len(values):
                one, absent = one.tail(len(values) - 1, panel.spacing), absent[1:]
            if not len(one.values):
                self.faults.setdefault(name, "has no rows in a complete period.")
            if name not in self.faults:
                found.append(one)
                absences.append(absent)
        if panel.closes and found:
            open_steps = panel.with_series(found).open_steps()
            absences = [absent & is_open for absent, is_open in zip(absences, open_steps)]
        return found, absences


_SUM = "Correct the date, or sum the rows with every=."
_DUPLICATE = (
    "has a duplicate date: {}. Name the columns that tell series apart as id=, sum the rows with "
    "every='D', 'W' or 'M', or keep one row for each date."
)


def _nans(n_rows: int, width: int) -> np.ndarray:
    small = n_rows * width <= _IN_MEMORY
    return np.full((n_rows, width), np.nan) if small else large.nan_on_disk(n_rows, width)


def _column(panel: Panel, index: int, name: Any) -> Series:
    """One of a wide table, from its first value on. All end together."""
    (whole,) = panel.series
    values = whole.values[:, index, None]
    past = whole.values[:, whole.values.shape[1] - panel.n_past :]
    one = dataclasses.replace(
        whole, name=name, values=np.hstack([values, past]) if past.size else values
    )
    first = int(np.isfinite(values).argmax())
    return one.tail(len(values) - first, panel.spacing) if first else one
