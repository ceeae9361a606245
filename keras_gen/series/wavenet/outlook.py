"""A second, small network that forecasts each step of the horizon directly.

A model of the next value learns little about where a series is in two seasons' time, and its
errors add up along a path. So the paths are moved toward this forecast.
"""

import functools

import keras
import numpy as np
from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.layers.initializers import dense, weight
from keras_gen.series.wavenet import analogs as sizes
from keras_gen.series.wavenet.analogs import Analogs
from keras_gen.series.wavenet.features import soft_root

_N_POOLS, _N_UNITS = 4, 48
_RECENCY_GAIN = 4  # it has far to move in a short training
_N_POOLED = _N_POOLS * sizes.N_ANALOGS
_N_REGRESSORS = _N_POOLED + sizes.N_PLAIN


class Outlook(keras.Layer):
    """Pools the earlier seasons by attention, and predicts each change as a mix of regressors."""

    def __init__(self, analogs: Analogs, rng: np.random.Generator) -> None:
        super().__init__(dtype="float32")
        layer = functools.partial(dense, dtype="float32")
        self.likeness = layer(sizes.N_LIKENESSES, 16, rng, use_bias=False)
        self.ages = weight(self, np.zeros((analogs.n_seasons, 16)))
        self.attention = layer(16, _N_POOLS, rng, gain=0.3, use_bias=False)
        fading = np.outer(np.arange(analogs.n_seasons), np.geomspace(0.02, 0.5, _N_POOLS))
        self.recency = weight(self, -fading / _RECENCY_GAIN)
        width = sizes.N_SUMMARIES + _N_POOLS * sizes.N_LIKENESSES
        self.summary = layer(width, _N_UNITS, rng, activation="silu")
        self.of_series = layer(_N_UNITS, _N_UNITS, rng)
        self.of_step = layer(_N_REGRESSORS + sizes.N_STEP_FEATURES, _N_UNITS, rng, use_bias=False)
        self.hidden = layer(_N_UNITS, _N_UNITS, rng, activation="silu")
        self.last = layer(_N_UNITS, _N_REGRESSORS, rng, gain=0, use_bias=False)
        self.usual_change = weight(self, np.zeros(sizes.N_STEP_FEATURES))
        start = np.zeros((sizes.N_STEP_FEATURES, _N_REGRESSORS))
        start[0, : _N_POOLED + 1] = [*[0.2 / _N_POOLS] * _N_POOLED, 0.4]
        self.usual_mix = weight(self, start)
        self.built = True

    @property
    def no_decay(self) -> list[keras.Variable]:
        """What is left when weight decay has done its work: a linear forecast."""
        return [self.recency, self.usual_mix, self.usual_change]

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        """The median change from the latest value, `(rows, steps)`."""
        likeness, usable, step = inputs["likeness"], inputs["usable"], inputs["step"]
        n_steps, n_seasons = usable.shape[1:]
        logits = (
            self.attention(ops.silu(self.likeness(likeness) + self.ages))
            + _RECENCY_GAIN * self.recency
        )
        weights = ops.exp(ops.clip(logits, -20.0, 20.0)) * ops.max(usable, axis=1)[..., None]
        regressors = ops.reshape(
            inputs["analogs"] * usable[:, :, None], (-1, sizes.N_ANALOGS * n_steps, n_seasons)
        )
        sums = ops.reshape(
            ops.matmul(regressors, weights), (-1, n_steps, sizes.N_ANALOGS, _N_POOLS)
        )
        pooled = sums / (ops.matmul(usable, weights)[:, :, None] + 1e-12)
        pooled = ops.reshape(pooled, (-1, n_steps, _N_POOLED))
        regressors = ops.concatenate([pooled, inputs["plain"]], axis=-1)

        shares = weights / (ops.sum(weights, axis=1, keepdims=True) + 1e-12)
        typical = ops.matmul(ops.swapaxes(shares, 1, 2), likeness)
        typical = ops.reshape(typical, (-1, _N_POOLS * sizes.N_LIKENESSES))
        series = self.of_series(self.summary(ops.concatenate([inputs["summary"], typical], -1)))
        h = ops.silu(
            series[:, None] + self.of_step(ops.concatenate([soft_root(regressors, ops), step], -1))
        )
        mix = self.last(h + self.hidden(h)) + ops.matmul(step, self.usual_mix)
        return ops.sum(mix * regressors, axis=-1) + ops.sum(step * self.usual_change, axis=-1)

    def at_origins(self, batch: dict[str, Tensor]) -> Tensor:
        """The same for a training batch, whose first axes are `(windows, origins)`."""
        rows = {
            name: ops.reshape(batch[name], (-1, *batch[name].shape[2:])) for name in sizes.INPUTS
        }
        return ops.reshape(self(rows), (-1, *batch["change"].shape[1:]))


def outlook_loss(batch: dict[str, Tensor], predicted: Tensor) -> Tensor:
    """A smoothed absolute error."""
    return ops.mean(batch["counted"] * ops.sqrt(ops.square(predicted - batch["change"]) + 0.25))
