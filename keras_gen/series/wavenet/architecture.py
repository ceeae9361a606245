"""What WaveNet learns from its data before training, and how windows become its inputs."""

from dataclasses import dataclass, field

import numpy as np

from keras_gen.io.large import joined
from keras_gen.layers.heads import HEADS
from keras_gen.series.panel import Packed, Panel, Schema, Series
from keras_gen.series.units import centre_and_scale, stride_for
from keras_gen.series.wavenet.analogs import Analogs
from keras_gen.series.wavenet.features import Lags, forward_filled, local_units

_LEAST_CONTEXT = 64  # without a season, the lags alone are too few to measure the noise
_ROWS_AT_ONCE = 2**16
_COUNT_UNIT = 0.1  # the least noise of counts, so that a run of zeros can end


@dataclass(frozen=True)
class Architecture:
    """Saved with the weights."""

    schema: Schema
    head: str  # its name, or nothing if it is the user's own
    lags: Lags
    dilations: list[int]
    n_units: int
    cycles: list[str]  # of the calendar
    centre: np.ndarray  # of the covariates, then the static ones
    scale: np.ndarray
    widening: list[float] = field(default_factory=list)  # of the paths, by step of the horizon
    bounded: bool = False  # whether the state is; not in files of format 1
    analogs: Analogs | None = None  # if there is an outlook
    steered: bool = False  # whether the paths are moved toward it
    discrete: bool = False  # whether a head of the user's own takes counts

    @property
    def takes_counts(self) -> bool:
        return HEADS[self.head].discrete if self.head else self.discrete

    @property
    def reach(self) -> int:
        """How many positions before the latest one the convolutions read."""
        return sum(self.dilations)

    @property
    def receptive_field(self) -> int:
        return max(self.reach + self.lags.reach + 1, _LEAST_CONTEXT * (self.lags.season == 1))

    @property
    def n_regressors(self) -> int:
        return self.lags.n_regressors + 2 * self.schema.n_covariates

    @property
    def n_known(self) -> int:
        return 3 * self.schema.n_covariates + self.schema.n_static + 4 * len(self.cycles)

    def units(self, context: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centre, unit = local_units(context, self.lags.season)
        return centre, np.maximum(unit, _COUNT_UNIT) if self.takes_counts else unit

    def inputs(self, regressors: np.ndarray, observed: np.ndarray, known: np.ndarray) -> dict:
        """Each covariate and its change is a regressor too, for every channel."""
        n = 2 * self.schema.n_covariates
        if n:
            effects = np.broadcast_to(known[..., None, :n], (*regressors.shape[:-1], n))
            regressors = np.concatenate([regressors, effects], axis=-1)
        side = np.concatenate([observed, known], axis=-1, dtype="float32")
        return {"regressors": np.ascontiguousarray(regressors, "float32"), "side": side}

    def window_inputs(self, z: np.ndarray, known: np.ndarray) -> tuple[dict, np.ndarray]:
        """The inputs from `reach` before the end of the context on, and the latest values."""
        first, end = self.receptive_field - self.reach - 1, z.shape[1]
        latest = forward_filled(z)[:, first:]
        regressors = self.lags.regressors(lambda k: z[:, first - k : end - k], latest)
        return self.inputs(regressors, np.isfinite(z[:, first:]), known), latest


class Known:
    """What is known of each time in advance: covariates, static covariates and the calendar."""

    def __init__(
        self, architecture: Architecture, panel: Panel, covariates: list[np.ndarray]
    ) -> None:
        if architecture.cycles and panel.spacing is None:
            raise ValueError("This model uses the calendar, so it needs series with dates.")
        self._n = n = architecture.schema.n_covariates
        centre, scale = architecture.centre, architecture.scale
        self._static = (panel.static - centre[n:]) / scale[n:]

        def timed(series: Series, start: int, part: np.ndarray) -> np.ndarray:
            columns = [(part - centre[:n]) / scale[:n]]
            if architecture.cycles and panel.spacing:
                dates = panel.dates(series, start, start + len(part))
                columns.append(panel.spacing.calendar(dates, architecture.cycles))
            return np.hstack(columns, dtype="float32")

        parts = (
            timed(series, start, whole[start : start + _ROWS_AT_ONCE])
            for series, whole in zip(panel.series, covariates)
            for start in range(0, len(whole), _ROWS_AT_ONCE)
        )
        self._timed = Packed(joined(parts), map(len, covariates))

    def windows(
        self, which: np.ndarray, starts: np.ndarray, length: int, hidden: np.ndarray | None = None
    ) -> np.ndarray:
        """For each position, what is known of the next. Covariates before `hidden` are not."""
        n, timed = self._n, self._timed.windows(which, starts, length + 1)
        if hidden is not None:
            timed[np.arange(length + 1) < hidden[:, None], :n] = np.nan
        now, change = timed[:, 1:, :n], np.diff(timed[..., :n], axis=1)
        static = np.repeat(self._static[which, None], length, axis=1)
        parts = [now, change, np.isnan(change), timed[:, 1:, n:], static]
        return np.nan_to_num(np.concatenate(parts, axis=-1, dtype="float32"), copy=False)


def choose_architecture(
    panel: Panel, head: str, season: int | None, n_units: int | None, n_layers: int | None
) -> Architecture:
    longest = int(panel.lengths.max())
    season = season or panel.season
    season = season if longest >= season + 4 else 1
    lags = Lags(season, int(np.clip(longest // season - 1, 1, 7)))
    n_layers = n_layers or int(np.clip(np.log2(min(max(3 * season, 16), longest)), 2, 6))
    stride = stride_for(int(panel.lengths.sum()))
    covariates = np.vstack([series.covariates[::stride] for series in panel.series])
    units = zip(centre_and_scale(covariates), centre_and_scale(panel.static))
    centre, scale = (np.concatenate(pair) for pair in units)
    cycles = panel.spacing.cycles(longest) if panel.spacing else []
    n_units = n_units or max(32, min(4 * panel.schema.n_channels, 256))
    dilations = [2 ** (layer % 10) for layer in range(n_layers)]
    return Architecture(
        panel.schema, head, lags, dilations, n_units, cycles, centre, scale, bounded=True
    )


def not_counts(values: np.ndarray) -> np.ndarray:
    return (values < 0) | (values % 1 > 0)


def are_sparse_counts(panel: Panel, zero_share: float) -> bool:
    chunks = [chunk for series in panel.series for chunk in series.chunks()]
    zeros = sum(int((chunk == 0).sum()) for chunk in chunks)
    many = zeros > zero_share * panel.lengths.sum() * panel.schema.n_channels
    return many and not any(not_counts(chunk).any() for chunk in chunks)
