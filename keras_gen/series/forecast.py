"""The result of a forecast: joint sample paths, and summaries of them."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.series.panel import Panel, Series
from keras_gen.series.roles import listed

LEVELS = (0.1, 0.5, 0.9)


class Forecast:
    """Paths `(n_paths, horizon)`; many series add a first axis, and channels a last one.

    Attributes:
        ids: The names of the series; tuples where several columns name them.
        skipped: By name, why each other series was left out.
        model, method: `kg.forecast` leaves here the model that it used, and a line on what it did.
    """

    model: Any = None
    method = ""

    def __init__(
        self,
        paths: np.ndarray,
        history: Panel,
        joint: bool = True,
        stratified: bool = False,
        width: int = 1,
    ) -> None:
        self.all_paths = paths  # always (series, n_paths, horizon, channels)
        self.history, self.horizon = history, paths.shape[2]
        self.ids, self.skipped = [series.name for series in history.series], history.skipped
        self._joint, self._width = joint, width  # the steps of the history that one here sums
        # Each puts a new value below the q quantile with chance q.
        self._method: Any = "hazen" if stratified else "weibull"

    def __repr__(self) -> str:
        sizes = f"series={len(self.ids)}, horizon={self.horizon}, paths={self.all_paths.shape[1]}"
        skipped = f", skipped={checks.listing(self.skipped, 3)}" if self.skipped else ""
        return f"Forecast({sizes}{skipped})"

    def _require_joint(self) -> None:
        if not self._joint:
            raise ValueError("This forecast was made with joint=False, so it has no paths to sum.")

    @property
    def paths(self) -> np.ndarray:
        self._require_joint()
        return self.history.shaped(self.all_paths)

    @property
    def mean(self) -> np.ndarray:
        return self.history.shaped(self.all_paths.mean(axis=1))

    @property
    def median(self) -> np.ndarray:
        return self.quantile(0.5)

    def quantile(self, q: float | Sequence[float]) -> np.ndarray:
        """Shaped like `mean`; several `q` add a first axis."""
        levels = [self.history.shaped(level) for level in self.all_quantiles(np.atleast_1d(q))]
        return np.stack(levels) if np.ndim(q) else levels[0]

    def all_quantiles(self, levels: Any) -> np.ndarray:
        """`(levels, series, horizon, channels)`."""
        if not all(0 <= level <= 1 for level in levels):
            raise ValueError(
                f"Quantiles must lie between 0 and 1; got {np.ravel(levels).tolist()}."
            )
        # Sorting takes a fraction of the time that `np.quantile` needs along a short axis.
        ranked, n = np.sort(self.all_paths, axis=1), self.all_paths.shape[1]
        below, share = np.divmod(np.quantile(np.arange(n), levels, method=self._method), 1)
        low, high = (ranked[:, np.minimum(below.astype(int) + k, n - 1)] for k in (0, 1))
        return np.moveaxis(low + share[:, None, None] * (high - low), 1, 0)

    @property
    def dates(self) -> pd.Index | list[pd.Index]:
        """The open dates that follow each series, or without dates the positions."""
        return self._all_dates() if self.history.many else self._all_dates()[0]

    def _all_dates(self) -> list[pd.Index]:
        dates = self.history.dates_ahead(self.horizon * self._width)
        return dates if self._width == 1 else [each[:: self._width] for each in dates]

    def total(self, by: Any = None, steps: int | None = None) -> "Forecast":
        """The forecast of sums along each path. Quantiles themselves do not add up.

        Args:
            by: The id columns to keep, or a mapping from each series to its group. `[]` sums all
                series, and so does a call without arguments.
            steps: Sum so many steps at a time, dated by their first. Any left over are dropped.

        >>> forecast = kg.forecast(kg.datasets.co2(), 8, verbose=0)
        >>> forecast.total(steps=4).paths.shape
        (100, 2)
        """
        self._require_joint()
        paths, history = self.all_paths, self.history
        width = checks.count("steps", 1 if steps is None else steps, self.horizon)
        if by is not None or steps is None:
            paths, history = _by_group(paths, history, [] if by is None else by)
        blocks = paths[:, :, : self.horizon // width * width]
        paths = blocks.reshape(*paths.shape[:2], -1, width, paths.shape[3]).sum(axis=3)
        return Forecast(paths, history, width=width * self._width)

    def to_frame(self, quantiles: Sequence[float] = LEVELS) -> pd.DataFrame:
        """One row for each series, date and channel: `mean`, then `q0.1` and so on."""
        columns = labels(self.history, self._all_dates())
        columns["mean"] = self.all_paths.mean(axis=1).ravel()
        for level, values in zip(quantiles, self.all_quantiles(quantiles)):
            columns[f"q{level:g}"] = values.ravel()
        return pd.DataFrame(columns)

    def summary(self, quantiles: Sequence[float] = LEVELS) -> pd.DataFrame:
        """A row for each series, largest first: its sum over the horizon, and just `before`."""
        whole = self.total(steps=self.horizon)
        table = whole.to_frame(quantiles).drop(columns="ds")
        sums = [whole._past(series, 1)[1] for series in self.history.series]
        missing = np.full((1, self.all_paths.shape[3]), np.nan)
        before = np.concatenate([part if len(part) else missing for part in sums])
        table.insert(table.columns.get_loc("mean"), "before", before.ravel())
        return table.sort_values("mean", ascending=False, kind="stable", ignore_index=True)

    def _past(self, series: Series, n: int) -> tuple[pd.Index, np.ndarray]:
        """The last `n` open steps of its history, each summed like one of the forecast."""
        panel, width, end = self.history, self._width, len(series.values)
        start = max(end - (2 if panel.closes else 1) * (n + 1) * width, 0)
        dates, values = (
            panel.dates(series, start, end),
            series.values[start:, : self.all_paths.shape[3]],
        )
        kept = np.flatnonzero(~panel.is_closed(dates)) if panel.closes else np.arange(len(dates))
        kept = kept[len(kept) - min(len(kept) // width, n) * width :]
        return dates[kept[::width]], values[kept].reshape(-1, width, values.shape[1]).sum(axis=1)

    def plot(self, most: int = 6, history: int | None = None, series: Any = None) -> Any:
        """Fan charts of the `series` so named, or of the `most` largest, after `history` steps."""
        from keras_gen.plots.series import FAN_LEVELS, Fan, fan_charts

        panel, fans, chosen = self.history, [], list(range(len(self.ids)))
        if series is not None:
            names = series if isinstance(series, list) else [series]
            chosen = [
                self.ids.index(checks.option("series", checks.plain(n), self.ids)) for n in names
            ]
        elif len(self.ids) > most:
            chosen = np.argsort(
                -np.abs(self.all_paths.mean(axis=(1, 2, 3))), kind="stable"
            ).tolist()
        quantiles, ahead = self.all_quantiles(FAN_LEVELS), self._all_dates()
        pairs = [(index, c) for index in chosen for c in range(quantiles.shape[-1])]
        for index, channel in pairs[: None if series is not None else most]:
            one = panel.series[index]
            dates, past = self._past(one, history or max(4 * self.horizon, 50))
            names = listed(one.name) if panel.many or isinstance(one.name, str) else []
            names = [*names * panel.many, panel.channels[channel]] if panel.channels else names
            future = quantiles[:, index, :, channel]
            fans.append(
                Fan(
                    ", ".join(map(str, names)), dates.append(ahead[index]), past[:, channel], future
                )
            )
        some = series is None and len(self.ids) > most
        return fan_charts(fans, f"The largest of {len(self.ids):,} series" if some else "")


def labels(panel: Panel, dates: list[pd.Index]) -> dict[str, Any]:
    """The first columns of a frame with a row for each series, each of its `dates` and channel."""
    n_channels, columns = len(panel.channels or [0]), {}
    ids, names = listed(panel.columns.get("id")), [series.name for series in panel.series]
    if panel.many:
        parts = dict(zip(ids, zip(*names))) if len(ids) > 1 else {"unique_id": names}
        sizes = [len(each) * n_channels for each in dates]
        columns = {
            key: pd.Index(list(part), tupleize_cols=False).repeat(sizes)
            for key, part in parts.items()
        }
    columns["ds"] = dates[0].append(dates[1:]).repeat(n_channels)
    if panel.channels:
        columns["channel"] = panel.channels * (len(columns["ds"]) // n_channels)
    return columns


def _by_group(paths: np.ndarray, panel: Panel, by: Any) -> tuple[np.ndarray, Panel]:
    """Summed paths, and summed histories."""
    ids, names = listed(panel.columns.get("id")), [series.name for series in panel.series]
    if isinstance(by, Mapping | pd.Series):
        if missing := [name for name in names if name not in by]:
            raise ValueError(f"by has no group for the series {checks.listing(missing)}.")
        keys, kept = [checks.plain(by[name]) for name in names], ["group"]
    else:
        kept = [checks.option("id column", name, ids) for name in listed(by)]
        keys = [tuple((n if len(ids) > 1 else [n])[ids.index(key)] for key in kept) for n in names]
        keys = [key if len(kept) > 1 else key[0] if kept else "total" for key in keys]
    if panel.skipped:
        warnings.warn(f"These totals lack {checks.listing(panel.skipped, 5)}.", stacklevel=3)
    members: dict[Any, list[int]] = {}
    for index, key in enumerate(keys):
        members.setdefault(key, []).append(index)
    series = [_summed(panel, key, which, paths.shape[3]) for key, which in members.items()]
    form = {"many": bool(kept), "columns": {"id": kept}, "n_listed": 0, "n_past": 0}
    history = dataclasses.replace(panel, series=series, **form)  # type: ignore[arg-type]
    return np.stack([paths[which].sum(axis=0) for which in members.values()]), history


def _summed(panel: Panel, name: Any, which: list[int], n_channels: int) -> Series:
    early, late = (panel.series[which[f(panel.ends[which])]] for f in (np.argmin, np.argmax))
    if early is not late:
        lasts = [panel.dates(s, len(s.values) - 1, len(s.values))[0] for s in (early, late)]
        raise ValueError(
            f"Series {early.name!r} ends at {lasts[0]} and {late.name!r} at {lasts[1]}, so their "
            "forecasts are of other dates. With absent='zero' or absent='gap', all start together."
        )
    longest = panel.series[which[panel.lengths[which].argmax()]]
    total = np.zeros((len(longest.values), n_channels))
    for index in which:
        total[-panel.lengths[index] :] += panel.series[index].values[:, :n_channels]
    return Series(name, total, total[:, :0], longest.first_date, start=longest.start)
