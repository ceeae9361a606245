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
    """Sample paths of the future, and their summaries. `kg.forecast` and the models make it.

    Shapes are given for one series. Many series add a first axis, and channels a last one.

    Attributes:
        ids: The names of the series; tuples where several columns name them.
        horizon: The number of steps.
        skipped: By name, why each other series was left out.
        model: The model that `kg.forecast` used.
        method: The line in which `kg.forecast` said what it did.

    Example:
        >>> economy = kg.datasets.macrodata()[["realcons", "realinv"]]  # two quarterly series
        >>> forecast = kg.forecast(economy, horizon=8, verbose=0)
        >>> forecast.ids
        ['realcons', 'realinv']
        >>> forecast.paths.shape, forecast.mean.shape, forecast.median.shape
        ((2, 100, 8), (2, 8), (2, 8))
        >>> print(forecast.dates[0][0].date())
        2009-10-01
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
        self.ids, self.skipped = history.names, history.skipped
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
        """`(n_paths, horizon)`. Each is one possible future, across steps and series."""
        self._require_joint()
        return self.history.shaped(self.all_paths)

    @property
    def mean(self) -> np.ndarray:
        """`(horizon,)`. Unlike medians, means add up."""
        return self.history.shaped(self.all_paths.mean(axis=1))

    @property
    def median(self) -> np.ndarray:
        """`(horizon,)`."""
        return self.quantile(0.5)

    def quantile(self, q: float | Sequence[float]) -> np.ndarray:
        """The value that each step stays below with the chance `q`.

        Args:
            q: A number from 0 to 1, or several.

        Returns:
            `(horizon,)`. Several `q` add a first axis.

        Example:
            >>> low, high = forecast.quantile([0.1, 0.9])  # the 80% interval
            >>> low.shape, bool((low < high).all())
            ((2, 8), True)
        """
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
        """The open dates that follow, or without dates the positions. Many series give a list."""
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

        Returns:
            A `Forecast` with a series for each group, and `horizon // steps` steps.

        Example:
            >>> forecast.total().paths.shape  # both series together
            (100, 8)
            >>> forecast.total(steps=4).paths.shape  # each of them by year
            (2, 100, 2)
        """
        self._require_joint()
        paths, history = self.all_paths, self.history
        width = checks.count("steps", 1 if steps is None else steps, self.horizon)
        if by is not None or steps is None:
            paths, history = _by_group(paths, history, [] if by is None else by)
        blocks = paths[:, :, : self.horizon // width * width]
        paths = blocks.reshape(*paths.shape[:2], -1, width, paths.shape[3]).sum(axis=3)
        return Forecast(paths, history, width=width * self._width)

    def to_frame(self, quantiles: float | Sequence[float] = LEVELS) -> pd.DataFrame:
        """The forecast as a long table.

        Args:
            quantiles: Those that get a column.

        Returns:
            A row for each series, date and channel. The date is `ds`, and a series' name is
            `unique_id`, or else its several id columns.

        Example:
            >>> list(forecast.to_frame([0.05, 0.95]))
            ['unique_id', 'ds', 'mean', 'q0.05', 'q0.95']
        """
        columns = labels(self.history, self._all_dates())
        columns["mean"] = self.all_paths.mean(axis=1).ravel()
        levels = np.atleast_1d(quantiles)
        for level, values in zip(levels, self.all_quantiles(levels)):
            columns[f"q{level:g}"] = values.ravel()
        return pd.DataFrame(columns)

    def summary(self, quantiles: float | Sequence[float] = LEVELS) -> pd.DataFrame:
        """The sum of each series over the whole horizon.

        Args:
            quantiles: Those that get a column.

        Returns:
            A row for each series, largest first. `before` is its sum over as many past steps.

        Example:
            >>> list(forecast.summary())
            ['unique_id', 'before', 'mean', 'q0.1', 'q0.5', 'q0.9']
        """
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
        dates = panel.dates(series, start, end)
        values = series.values[start:, : self.all_paths.shape[3]]
        kept = np.flatnonzero(~panel.is_closed(dates)) if panel.closes else np.arange(len(dates))
        kept = kept[len(kept) - min(len(kept) // width, n) * width :]
        return dates[kept[::width]], values[kept].reshape(-1, width, values.shape[1]).sum(axis=1)

    def plot(self, most: int = 6, history: int | None = None, series: Any = None) -> Any:
        """Fan charts: the history, the median, and the 50%, 80% and 95% intervals.

        Args:
            most: The number of charts. They show the largest series.
            history: The number of past steps to show.
            series: A name, or a list of names, to show instead. A part of a name, such as a shop,
                stands for all series that have it.

        Returns:
            A matplotlib figure.

        Example:
            >>> forecast.plot(series="realinv").savefig("investment.png")
        """
        from keras_gen.plots.series import fan_charts, largest_fans

        if series is None:
            return largest_fans(self.fans(most, history), len(self.ids), most)
        return fan_charts(self._fans(self._named(series), history))

    def _named(self, wanted: Any) -> list[int]:
        """The series with these names, or with one of them as a part of their name."""
        found = []
        for name in map(checks.plain, wanted if isinstance(wanted, list) else [wanted]):
            part_of = [
                i for i, own in enumerate(self.ids) if isinstance(own, tuple) and name in own
            ]
            found += part_of or [self.ids.index(checks.option("series", name, self.ids))]
        return found

    def fans(self, most: int = 6, history: int | None = None) -> list:
        """What `plot` needs of the `most` largest series, which stay in their order."""
        sizes = np.abs(self.all_paths.mean(axis=(1, 2, 3)))
        return self._fans(np.sort(np.argsort(-sizes, kind="stable")[:most]).tolist(), history)

    def _fans(self, chosen: list[int], history: int | None) -> list:
        from keras_gen.plots.series import FAN_LEVELS, Fan

        panel, ahead, fans = self.history, self._all_dates(), []
        quantiles = np.quantile(self.all_paths[chosen], FAN_LEVELS, axis=1, method=self._method)
        season = panel.shared.season // self._width if panel.shared else 1
        for row, index in enumerate(chosen):
            one, size = panel.series[index], abs(self.all_paths[index].mean())
            dates, past = self._past(one, history or max(4 * self.horizon, 2 * season, 50))
            named = panel.many or isinstance(one.name, str) and not panel.channels
            for channel in range(quantiles.shape[-1]):
                names = listed(one.name) * named + (panel.channels or [])[channel : channel + 1]
                title, future = ", ".join(map(str, names)), quantiles[:, row, :, channel]
                fans.append(Fan(title, dates.append(ahead[index]), past[:, channel], future, size))
        return fans


def labels(panel: Panel, dates: list[pd.Index]) -> dict[str, Any]:
    """The first columns of a frame with a row for each series, each of its `dates` and channel."""
    n_channels, columns = len(panel.channels or [0]), {}
    ids, names = panel.id_columns, panel.names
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
    ids, names = panel.id_columns, panel.names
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
