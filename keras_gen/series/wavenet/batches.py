"""WaveNet's batches: origins in the user's series, or in simulated ones."""

from collections.abc import Callable

import keras
import numpy as np

from keras_gen.series.masked import continued
from keras_gen.series.panel import Panel, Schema
from keras_gen.series.simulator import simulate
from keras_gen.series.wavenet.context import CONTEXT, FURTHEST
from keras_gen.series.wavenet.inputs import Histories, Origins, Setting
from keras_gen.series.windows import WindowDataset
from keras_gen.training.batches import Batch, SeededDataset

SPAN, N_FAR = 12, 10  # targets after an origin: all of the first steps, and a few of the later ones
_WITHOUT_COVARIATES = 0.15  # of the windows: past covariates are optional in a forecast


def draw_steps(rng: np.random.Generator, n: int, span: int, horizon: int) -> np.ndarray:
    far = np.exp(rng.uniform(np.log(span + 1), np.log(horizon + 1), (n, N_FAR))).astype(int)
    return np.hstack([np.tile(np.arange(1, span + 1), (n, 1)), np.clip(far, span + 1, horizon)])


def windows_between(
    panel: Panel, firsts: np.ndarray, ends: np.ndarray, batch_size: int, seed: int
) -> WindowDataset:
    """One for each value from `firsts` to before `ends` as the first target."""
    stride = max(int((ends - firsts).sum()) // 2**21, 1)  # bounds the memory of their order
    dataset = WindowDataset(panel, SPAN + 1, stride, batch_size, seed)
    return dataset.cut(np.maximum(firsts, 1) - 1, ends - 2, least=0)


def bind(
    dataset: WindowDataset,
    histories: Histories,
    reach: int,
    draw_noise: Callable[..., np.ndarray],
    counts: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> WindowDataset:
    """A copy that gives `(inputs, targets, weights)`. A window starts with a history's last value.

    `counts` says, from the numbers of their series and their places, which values are targets.
    """
    if dataset.length < 2:
        raise ValueError("Windows of length 1 are too short: they hold nothing to predict.")
    span, panel = dataset.length - 1, histories.panel
    horizon = max(int(np.clip(panel.lengths.max() // 8, 2 * SPAN, FURTHEST // 4)), span + 1)

    def encode(which: np.ndarray, starts: np.ndarray, rng: np.random.Generator) -> Batch:
        steps, stops = draw_steps(rng, len(which), span, horizon), starts + 1
        origins = histories.until(
            which, stops, horizon, rng.random(len(which)) < _WITHOUT_COVARIATES
        )
        covariates, later = (
            continued(x.windows(which, stops, horizon), steps)
            for x in (histories.covariates, histories.values)
        )
        inputs, targets, observed = origins.example(steps, covariates, later, span, reach)
        weights = (
            observed * counts(which[:, None], starts[:, None] + steps).astype(float)[..., None]
        )
        if panel.weights is not None:
            weights = weights * np.nan_to_num(
                continued(panel.weights.windows(which, stops, horizon), steps)
            )
        inputs["noise"] = draw_noise(rng, inputs["values"].shape)
        return inputs, targets, weights / max(weights.mean(), 0.02)

    return dataset.replace(encoder=encode)


# For each season: its share of the simulated series, and the range of their usual lengths.
_SEASONS = {
    1: (0.27, 10, 90),
    4: (0.14, 14, 200),
    12: (0.24, 24, 500),
    5: (0.04, 20, CONTEXT),
    7: (0.08, 20, CONTEXT),
    24: (0.09, 100, CONTEXT),
    48: (0.02, 200, CONTEXT),
    52: (0.06, 60, CONTEXT),
    0: (0.06, 20, 1000),  # any other
}
_OTHER_SEASONS = (2, 3, 6, 8, 10, 13, 20, 26, 30, 60, 96, 144, 168, 288, 365)
_PASSES = 2  # over each series: making one costs more than learning from it
_ALIKE = 96  # series that are simulated together, with one season and length
_UNLINKED = 0.1  # of the series: the decoder has to work too beside convolutions that are new


class SimulatedDataset(SeededDataset):
    """Pretraining batches. Each mixes all seasons and lengths."""

    def __init__(self, reach: int, batch_size: int, n_batches: int, seed: int) -> None:
        super().__init__(batch_size, n_batches, seed)
        self.reach = reach

    @property
    def batches_per_draw(self) -> int:
        return min(96, self.n_batches)

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        n = self.batches_per_draw * self.batch_size // _PASSES
        groups = [self._group(rng) for _ in range(-(-n // _ALIKE))]
        order = np.concatenate([rng.permutation(n) for _ in range(_PASSES)])
        return keras.tree.map_structure(lambda *parts: np.concatenate(parts)[order], *groups)

    def _group(self, rng: np.random.Generator) -> Batch:
        def log_uniform(low: float, high: float) -> int:
            return round(np.exp(rng.uniform(np.log(low), np.log(high))))

        season = int(rng.choice(list(_SEASONS), p=[share for share, *_ in _SEASONS.values()]))
        history = log_uniform(*((60, CONTEXT) if rng.random() < 0.1 else _SEASONS[season][1:]))
        days = 0  # in a week of opening hours
        if not season:
            season = int(rng.choice(_OTHER_SEASONS))
            history = min(max(history, season * log_uniform(1, 6)), CONTEXT)
            days = int(rng.integers(5, 8)) * (5 < season <= 30 and rng.random() < 0.5)
            history = min(history * max(days // 2, 1), CONTEXT)
        setting = Setting(Schema(), season, long_season=season * days)
        usual = int(np.clip(history // 4, 2 * SPAN, 96))
        horizon = log_uniform(usual, FURTHEST) if rng.random() < 0.25 else usual
        n_covariates = int(rng.integers(1, 4)) * (rng.random() < 0.1)
        values, covariates = simulate(rng, _ALIKE, history, horizon, setting.periods, n_covariates)

        values, steps = values[..., None], draw_steps(rng, _ALIKE, SPAN, horizon)
        static = np.zeros((_ALIKE, 0))
        origins = Origins(setting, values[:, :history], covariates[:, :history], static, horizon)
        known, later = (continued(x[:, history:], steps) for x in (covariates, values))
        inputs, targets, observed = origins.example(steps, known, later, SPAN, self.reach)
        inputs["linked"][rng.random(_ALIKE) < _UNLINKED] = 0
        inputs["noise"] = np.zeros((_ALIKE, SPAN, 1), "float32")
        return inputs, targets, observed
