"""What a record of sales shows that its numbers alone would hide: returns, and days off."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from keras_gen.series.panel import Packed, Panel, Series
from keras_gen.series.regularity import LEAST_WEEKS

RETURNS = 0.1  # for each zero, and for each sale: so few negative values do not undo the floor
LEAST_MISSED = 20  # days with a sale that a day of the week would have had, at the others' rate
_WEEKS, _SERIES_AT_ONCE = 53, 2048


def without_returns(panel: Panel) -> Panel:
    """In a series that piles up at zero, a step whose returns outweigh its sales is a zero too.

    One such step would otherwise cost the series its floor, and its reading as counts.
    """

    def floored(series: Series) -> Series:
        def count(compare: Any) -> int:
            return sum(int(compare(chunk[:, 0], 0).sum()) for chunk in series.chunks())

        below = count(np.less)
        if not below or below > RETURNS * min(count(np.equal), count(np.greater)):
            return series
        values = np.array(series.values)
        values[:, 0] = np.maximum(values[:, 0], 0)
        return dataclasses.replace(series, values=values)

    return panel if panel.channels else panel.with_series(list(map(floored, panel.series)))


def days_off(panel: Panel, season: int) -> dict[Any, np.ndarray]:
    """By name, the days of the week on which a series' shop, or its item, has never sold.

    The dates cannot show them where other shops are open, and a new item has had too few weeks.
    """
    spacing = panel.spacing
    if panel.channels or not spacing or (spacing.unit, spacing.step) != ("day", 1):
        return {}
    if season != spacing.season or season == 1:
        return {}
    known, sold = _by_weekday(panel, season)
    names, closed = panel.names, np.zeros(known.shape, bool)
    for keys in zip(*names) if len(panel.id_columns) > 1 else [names]:
        groups = pd.factorize(pd.Index(keys, tupleize_cols=False))[0]
        days, sales = (pd.DataFrame(x).groupby(groups) for x in (known, sold))
        weeks, days, sales = (x.to_numpy() for x in (days.max(), days.sum(), sales.sum()))
        rate = sales.sum(axis=1) / np.maximum((days * (sales > 0)).sum(axis=1), 1)
        missed = (sales == 0) * rate[:, None] * days
        closed |= ((missed >= LEAST_MISSED) & (weeks >= LEAST_WEEKS))[groups]
    return {name: days for name, days in zip(names, closed) if days.any()}


def _by_weekday(panel: Panel, season: int) -> np.ndarray:
    """`(2, series, season)`: how many values of the last year are known, and how many are not 0."""
    counts, length = np.zeros((2, len(panel.series), season), int), _WEEKS * season
    for which in np.array_split(
        np.arange(len(panel.series)), counts.shape[1] // _SERIES_AT_ONCE + 1
    ):
        latest = Packed.of([panel.series[index].values[-length:] for index in which])
        stops = latest.lengths + -panel.ends[which] % season  # at the end of a week of the panel
        values = latest.windows(which - which[0], stops - length, length)[..., 0]
        values = values.reshape(len(which), _WEEKS, season)
        counts[:, which] = np.isfinite(values).sum(axis=1), (np.abs(values) > 0).sum(axis=1)
    return counts
