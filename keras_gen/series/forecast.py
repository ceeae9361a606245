"""The result of a forecast: joint sample paths, and summaries of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_gen.series.panel import Panel


class Forecast:
    """Paths `(n_paths, horizon)`; many series add a first axis, and channels a last one."""

    # `kg.forecast` leaves here the model that it used, and a line on what it did.
    model: Any = None
    method = ""

    def __init__(self, paths: np.ndarray, history: Panel) -> None:
        self.all_paths = paths  # always (series, n_paths, horizon, channels)
        self.history = history
        self.paths = history.shaped(paths)
        self.horizon = paths.shape[2]
        self.ids = [series.name for series in history.series]

    def __repr__(self) -> str:
        return f"Forecast(series={len(self.ids)}, horizon={self.horizon}, paths={self.paths.shape})"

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
        # With this method a new value falls below the q quantile of few paths with chance q.
        return np.quantile(self.all_paths, levels, axis=1, method="weibull")

    @property
    def dates(self) -> pd.Index | list[pd.Index]:
        """The dates that follow each series, or without dates the positions."""
        return self._all_dates() if self.history.many else self._all_dates()[0]

    def _all_dates(self) -> list[pd.Index]:
        panel = self.history
        return [panel.dates(s, n, n + self.horizon) for s, n in zip(panel.series, panel.lengths)]

    def to_frame(self, quantiles: Sequence[float] = (0.1, 0.5, 0.9)) -> pd.DataFrame:
        """One row for each series, date and channel: `mean`, then `q0.1` and so on."""
        panel, dates = self.history, self._all_dates()
        n_channels, columns = self.all_paths.shape[-1], {}
        if panel.many:
            columns["unique_id"] = pd.Index(self.ids).repeat(self.horizon * n_channels)
        columns["ds"] = dates[0].append(dates[1:]).repeat(n_channels)
        if panel.channels:
            columns["channel"] = panel.channels * (self.horizon * len(self.ids))
        columns["mean"] = self.all_paths.mean(axis=1).ravel()
        for level, values in zip(quantiles, self.all_quantiles(quantiles)):
            columns[f"q{level:g}"] = values.ravel()
        return pd.DataFrame(columns)

    def plot(self, most: int = 6, history: int | None = None) -> Any:
        """A fan chart of the first `most` series or channels, after `history` past values."""
        from keras_gen.plots.series import FAN_LEVELS, Fan, fan_charts

        panel, fans = self.history, []
        quantiles = self.all_quantiles(FAN_LEVELS)
        for index, channel in list(np.ndindex(len(self.ids), quantiles.shape[-1]))[:most]:
            series, end = panel.series[index], panel.lengths[index]
            start = max(end - (history or max(4 * self.horizon, 50)), 0)
            names = [series.name] if panel.many or isinstance(series.name, str) else []
            names = [*names[: panel.many], panel.channels[channel]] if panel.channels else names
            dates = panel.dates(series, start, end + self.horizon)
            past, future = series.values[start:, channel], quantiles[:, index, :, channel]
            fans.append(Fan(", ".join(map(str, names)), dates, past, future))
        return fan_charts(fans)
