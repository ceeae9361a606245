"""WaveNet's network: gated, residual, dilated causal convolutions (van den Oord et al. 2016)."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.layers import Head, WaveNetBlock
from keras_gen.layers.initializers import dense
from keras_gen.seeds import next_seed
from keras_gen.series.wavenet.architecture import Architecture
from keras_gen.series.wavenet.features import soft_root

_SHAPE_GAIN = 4.0  # the shape of the noise has far to move in a short training
# Given a block's number and its input, the input one dilation ago and now, lined up.
Taps = Callable[[int, Tensor], tuple[Tensor, Tensor]]


class Blocks(keras.Layer):
    """Predicts the next change as a mix of the regressors, with weights that depend on the past."""

    def __init__(
        self, architecture: Architecture, head: Head, rng: np.random.Generator, **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.dilations = tuple(architecture.dilations)
        self.bounded = architecture.bounded
        channels, units = architecture.schema.n_channels, architecture.n_units
        n_inputs, policy = channels * (architecture.n_regressors + 1), self.dtype_policy
        self.first = dense(n_inputs + architecture.n_known, units, rng, dtype=policy)
        stack = [WaveNetBlock(rate, next_seed(rng), dtype=policy) for rate in self.dilations]
        for block in stack:
            block.build((None, None, units))
        # Model files hold the blocks' weights under these two names, and in this order.
        self.gates, self.mixes = [b.gate for b in stack], [b.mix for b in stack]
        self.stack = stack
        self.hidden = dense(units, 2 * units, rng, activation="silu", dtype=policy)
        n_outputs = architecture.n_regressors + 2 + len(head.initial_shape)
        self.last = dense(2 * units, channels * n_outputs, rng, gain=0, dtype="float32")
        self.head = head
        head.build((None, 2 * units))
        self.built = True

    @property
    def no_decay(self) -> list[keras.Variable]:
        """What is left when weight decay has done its work: a linear forecast and its noise."""
        return [self.last.bias, *self.head.weights]

    def start_from(self, weights: np.ndarray, log_scale: np.ndarray) -> None:
        """Begin as the linear forecast with `weights`, `(channels, regressors)`."""
        extra = np.tile(self.head.initial_shape, (len(weights), 1))
        bias = np.column_stack([weights, 0 * log_scale, log_scale, extra / _SHAPE_GAIN])
        self.last.bias.assign(bias.ravel().astype("float32"))

    def state(self, regressors: Tensor, side: Tensor, taps: Taps) -> Tensor:
        width = regressors.shape[-2] * regressors.shape[-1]
        squashed = ops.reshape(soft_root(regressors, ops), (-1, *regressors.shape[1:-2], width))
        h = self.first(ops.concatenate([squashed, side], axis=-1))
        for index, block in enumerate(self.stack):
            h = block.step(*taps(index, h))
        if self.bounded:  # or one wild value could make the next ones wilder still
            h = h * ops.rsqrt(1 + ops.mean(ops.square(h), axis=-1, keepdims=True) / 4)
        return ops.cast(self.hidden(h), "float32")

    def window_taps(self, index: int, h: Tensor) -> tuple[Tensor, Tensor]:
        return h[:, : -self.dilations[index]], h[:, self.dilations[index] :]

    def predict(self, state: Tensor, regressors: Tensor, level: Tensor, unit: Tensor) -> Tensor:
        """The head's parameters of the next change. `level` is the latest value over `unit`."""
        channels, n = regressors.shape[-2:]
        outputs = self.last(state)
        outputs = ops.reshape(
            outputs, (-1, *state.shape[1:-1], channels, outputs.shape[-1] // channels)
        )
        change = ops.sum(outputs[..., :n] * regressors, axis=-1) + outputs[..., n]
        raw = [change[..., None], outputs[..., n + 1 : n + 2], _SHAPE_GAIN * outputs[..., n + 2 :]]
        return self.head(state, raw=ops.concatenate(raw, axis=-1), offset=level, unit=unit)
