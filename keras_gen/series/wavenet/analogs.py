"""What the outlook sees of a series: each earlier season, and how like the latest one it is."""

from dataclasses import dataclass

import numpy as np

from keras_gen.series.panel import Panel
from keras_gen.series.wavenet.features import LARGEST, local_units, soft_root

N_LIKENESSES, N_ANALOGS, N_PLAIN, N_SUMMARIES, N_STEP_FEATURES = 7, 3, 8, 13, 7
INPUTS = ("analogs", "likeness", "plain", "step", "summary", "usable")
_MOST_SEASONS, _MOST_VALUES = 21, 4096
_RECENT_SEASONS = 8  # that give the unit of noise


@dataclass(frozen=True)
class Analogs:
    season: int
    n_seasons: int  # before the latest one
    horizon: int

    @property
    def length(self) -> int:
        """How many of the latest values are read."""
        return self.season * (self.n_seasons + 1)

    @property
    def least_past(self) -> int:
        return self.season * min(4, self.n_seasons // 2)

    def inputs(self, context: np.ndarray, steps: np.ndarray) -> tuple[dict, np.ndarray]:
        """For rows of `length` values, and `steps` ahead of them. Also each row's unit of noise."""
        season, recent = self.season, context[:, -_RECENT_SEASONS * self.season :, None]
        unit = local_units(recent, season)[1][:, 0]
        z = (context - context[:, -1:]) / np.where(unit > 0, unit, 1)
        z = np.clip(z, -LARGEST, LARGEST).astype("float32")
        seasons = z.reshape(len(z), -1, season)[:, ::-1].copy()  # the latest first
        levels = _mean(seasons)
        inputs = {
            "likeness": _likeness(seasons, levels),
            "summary": _summary(seasons, levels),
            **self._regressors(seasons, levels, steps),
            "step": np.tile(self._step_features(steps), (len(z), 1, 1)),
        }
        return {name: np.where(x == x, x, np.float32(0)) for name, x in inputs.items()}, unit

    def _regressors(self, seasons: np.ndarray, levels: np.ndarray, steps: np.ndarray) -> dict:
        """For the change over `steps`: three from each earlier season, and a few plain ones."""
        ahead, place = np.divmod(steps[:, None] - 1, self.season)
        back = np.arange(self.n_seasons) - ahead
        then = np.where(back >= 0, seasons[:, np.maximum(back, 0), place], np.nan)
        moved = then - seasons[:, None, 1:, -1]
        lifted = then + (levels[:, :1] - levels[:, 1:])[:, None]
        analogs = np.stack([then, moved, lifted], axis=2)

        growth, level = seasons[:, 0] - seasons[:, 1], _mean(levels)
        drift = _mean((levels[:, :1] - levels[:, 1:]) / np.arange(1, self.n_seasons + 1))
        latest = [_mean(growth[:, -4:]), _mean(growth), growth[:, -1] - growth[:, -2]]
        constant = np.stack([*latest, level, levels[:, 0]], axis=-1)
        nearest = np.minimum(ahead[:, 0], self.n_seasons - 1)
        plain = [
            analogs[:, np.arange(len(steps)), :2, nearest].swapaxes(0, 1),
            np.repeat(constant[:, None], len(steps), axis=1),
            drift[:, None, None] * steps[:, None] / self.season,
        ]
        return {
            "analogs": analogs,
            "usable": np.isfinite(moved),
            "plain": np.concatenate(plain, axis=-1, dtype="float32"),
        }

    def _step_features(self, steps: np.ndarray) -> np.ndarray:
        turn = 2 * np.pi * steps / self.season
        fading = [np.exp((1 - steps) / span) for span in (1.5, 5)]
        ahead = [steps / self.horizon, steps > self.season]
        return np.stack(
            [1 + 0 * turn, np.sin(turn), np.cos(turn), *fading, *ahead], -1, dtype="float32"
        )


def choose_analogs(panel: Panel, season: int, horizon: int) -> Analogs | None:
    """None where the outlook did not help, or would be blind to what WaveNet sees."""
    schema = panel.schema
    n_seasons = min(int(panel.lengths.max()), _MOST_VALUES) // season - 1
    alone = schema.n_channels == 1 and not (schema.n_covariates or schema.n_static)
    if alone and season >= 12 and n_seasons >= 5 and panel.lengths.sum() >= 1500:
        return Analogs(season, min(n_seasons, _MOST_SEASONS), horizon)
    return None


def _likeness(seasons: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """`(rows, earlier seasons, N_LIKENESSES)`."""
    gap = seasons[:, :1] - seasons[:, 1:]
    offset, end = _mean(gap), gap[..., -max(gap.shape[-1] // 4, 1) :]
    distances = map(_log_size, (gap, gap - offset[..., None], np.diff(gap), end))
    # A longer cycle, such as the week in hourly data, shows in how the levels change.
    changes = np.nan_to_num(np.diff(levels))
    spectrum = np.abs(np.fft.rfft(changes, 2 * changes.shape[1])) ** 2
    products = np.fft.irfft(spectrum)[:, : changes.shape[1] + 1]
    correlation = products[:, 1:] / (products[:, :1] + 1e-3)
    return np.stack(
        [soft_root(offset), soft_root(gap[..., -1]), *distances, 3 * correlation], axis=-1
    )


def _summary(seasons: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """`(rows, N_SUMMARIES)`: how rough the series is, and where its level has been."""
    latest, growth = seasons[:, 0], seasons[:, 0] - seasons[:, 1]
    sizes = map(_log_size, (np.diff(growth), np.diff(latest), latest - levels[:, :1]))
    spans = [levels[:, :1], levels[:, 1:2], levels[:, 2:4], levels[:, 4:8]]
    heights = np.stack([_mean(span) for span in spans]) - _mean(levels)
    growths = np.stack([_mean(part) for part in np.array_split(growth, 4, axis=1)])
    known = np.isfinite(levels).mean(axis=1, dtype="float32")
    rows = [*sizes, *soft_root(heights), *soft_root(growths), _log_size(np.diff(levels)), known]
    return np.stack(rows, axis=-1)


def _mean(x: np.ndarray) -> np.ndarray:
    """Along the last axis, without gaps; NaN where there is nothing else."""
    known, ones = x == x, np.ones(x.shape[-1], x.dtype)
    rows = (-1, x.shape[-1])  # one product for all rows is far faster than short sums
    with np.errstate(invalid="ignore"):
        means = np.where(known, x, 0).reshape(rows) @ ones / (known.reshape(rows) @ ones)
    return means.reshape(x.shape[:-1])


def _log_size(x: np.ndarray) -> np.ndarray:
    return np.log(_mean(np.abs(x)) + 0.03)
