"""From windows of series to the network's inputs, for training and for forecasting alike."""

from dataclasses import dataclass, field

import numpy as np

from keras_gen.series.masked import mean, tail
from keras_gen.series.panel import Panel, Schema
from keras_gen.series.wavenet.context import LARGEST, Context, Periods, context_length, periods_of
from keras_gen.series.wavenet.units import Units

_RECENT_COVARIATES = 28  # steps, whose mean a covariate is compared with


@dataclass(frozen=True)
class Setting:
    """What a WaveNet learns from its data before training. It is saved with the weights."""

    schema: Schema
    season: int
    # Of the covariates, then of the static ones. They are empty where no effects are learned.
    centre: np.ndarray = field(default_factory=lambda: np.zeros(0))
    scale: np.ndarray = field(default_factory=lambda: np.zeros(0))
    long_season: int | None = None  # if not the usual one, as in a week of opening hours

    @property
    def periods(self) -> Periods:
        return (self.season, self.long_season) if self.long_season else periods_of(self.season)

    @property
    def n_known(self) -> int:
        return 2 * self.schema.n_covariates + self.schema.n_static + 1 if len(self.centre) else 0


class Origins:
    """Histories `(batch, time, channels)` that end at their origins, and their covariates."""

    def __init__(
        self,
        setting: Setting,
        values: np.ndarray,
        covariates: np.ndarray,
        static: np.ndarray,
        horizon: int,
        as_counts: bool = False,
    ) -> None:
        self.setting, self.channels = setting, values.shape[2]
        self._static, self._latest = static, covariates[:, -_RECENT_COVARIATES:].swapaxes(1, 2)
        self.context = Context(
            self.rows(values), self._each(covariates), setting.periods, horizon, as_counts
        )

    def rows(self, x: np.ndarray) -> np.ndarray:
        """`(batch, time, channels)` as the context has it: `(batch × channels, time)`."""
        return x.swapaxes(1, 2).reshape(-1, x.shape[1])

    def batch(self, rows: np.ndarray) -> np.ndarray:
        """The reverse of `rows`; further axes stay."""
        return rows.reshape(-1, self.channels, *rows.shape[1:]).swapaxes(1, 2)

    def _each(self, x: np.ndarray) -> np.ndarray:
        return np.repeat(x, self.channels, axis=0)

    def history(self, reach: int) -> dict[str, np.ndarray]:
        context = self.context
        parts = {
            "summary": context.summary[:, None],
            "recent": tail(context.adjusted, reach + 2, "edge"),
            "seen": tail(context.known, reach + 2),
            "level": context.trend.level,
            "unit": np.clip(context.units.unit * context.noise, 1e-30, 1e30),
        }
        return {name: self.batch(x).astype("float32") for name, x in parts.items()}

    def ahead(self, steps: np.ndarray, covariates: np.ndarray) -> dict[str, np.ndarray]:
        """For `(batch, steps)` after the origins, with their `(batch, steps, n)` covariates."""
        parts = self.context.ahead(self._each(steps), self._each(covariates))
        return {name: self.batch(x) for name, x in parts.items()} | {
            "known": self._known(covariates)
        }

    def baseline(self, steps: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        return self.context.baseline(self._each(steps), self._each(covariates))

    def backward(self, x: np.ndarray, future: np.ndarray, marked: bool) -> np.ndarray:
        """`(batch, paths, steps, channels)` from the first step on, as in `Context.backward`."""
        n, n_paths, horizon, _ = x.shape
        baseline = self.baseline(np.tile(np.arange(1, horizon + 1), (n, 1)), future)
        rows = np.moveaxis(x, 3, 1).reshape(-1, n_paths, horizon)
        values = self.context.backward(rows, baseline, marked)
        return np.moveaxis(values.reshape(n, -1, n_paths, horizon), 1, 3)

    def _known(self, covariates: np.ndarray) -> np.ndarray:
        """For effects that series share: covariates against their past, or without it the mean."""
        setting, (*shape, n) = self.setting, covariates.shape
        if not setting.n_known:
            return np.zeros((*shape, 1), "float32")
        seen = np.isfinite(self._latest)
        usual, has_past = (
            mean(np.nan_to_num(self._latest), seen).mT,
            seen.any(axis=(1, 2))[:, None, None],
        )
        changes = (covariates - usual) / setting.scale[:n] * has_past
        levels = (covariates - setting.centre[:n]) / setting.scale[:n] * ~has_past
        static = np.hstack(
            [(self._static - setting.centre[n:]) / setting.scale[n:], ~has_past[:, 0] * (n > 0)]
        )
        parts = [changes, levels, np.repeat(static[:, None], shape[1], axis=1)]
        return np.clip(np.nan_to_num(np.concatenate(parts, axis=-1, dtype="float32")), -10, 10)

    def example(
        self, steps: np.ndarray, covariates: np.ndarray, later: np.ndarray, span: int, reach: int
    ) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """Inputs, targets and which of them count. The first `span` steps follow one another."""
        targets = self.batch(
            self.context.forward(self.rows(later), self.baseline(steps, covariates))
        )
        usable = self.context.known.any(axis=1, keepdims=True) & ~self.context.units.fixed
        observed = np.isfinite(targets) & self.batch(usable)
        targets = np.clip(np.where(observed, targets, 0), -10 * LARGEST, 10 * LARGEST).astype(
            "float32"
        )
        inputs = {**self.history(reach), **self.ahead(steps, covariates)}
        inputs.update(values=targets[:, :span], observed=observed[:, :span].astype("float32"))
        judged = (observed & self.batch(self.context.units.intermittent)).astype("float32")
        inputs["is_zero"] = np.where(later == 0, judged, -judged)  # 0 where that is not asked
        counted = judged * self.batch(self.context.units.counts) * later > 0
        inputs["excess"] = np.where(counted, np.minimum(later - 1, 1e6), -1).astype("float32")
        return inputs | {"linked": np.ones((len(steps), 1, 1, 1), "float32")}, targets, observed


class Histories:
    """Cuts `Origins` out of a panel."""

    def __init__(self, setting: Setting, panel: Panel, as_counts: bool) -> None:
        self.setting, self.panel, self.as_counts = setting, panel, as_counts
        self.values, self.channels = panel.packed, panel.schema.n_channels
        self.covariates = panel.covariates

    def until(
        self, which: np.ndarray, stops: np.ndarray, horizon: int, hidden: np.ndarray | None = None
    ) -> Origins:
        """Of the series `which`, before `stops`. Where `hidden`, past covariates are left out."""
        most = context_length(self.setting.periods)
        length = int(np.clip(np.minimum(stops, self.values.lengths[which]).max(), 1, most))
        values, covariates = (
            x.windows(which, stops - length, length) for x in (self.values, self.covariates)
        )
        if hidden is not None:
            covariates[hidden] = np.nan
        return Origins(
            self.setting, values, covariates, self.panel.static[which], horizon, self.as_counts
        )

    def kinds(self) -> list[str]:
        """Whether each channel of each series is forecast in logs, as counts or in levels."""
        lengths = self.values.lengths
        values = self.values.windows(
            np.arange(len(lengths)), lengths - lengths.max(), lengths.max()
        )
        units = Units(np.concatenate(values.mT), self.setting.season, self.as_counts)
        return np.select([units.logs, units.counts], ["in logs", "as counts"], "in levels")[
            :, 0
        ].tolist()
