"""WaveNet's network: gated, residual, dilated causal convolutions (van den Oord et al. 2016)."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from keras_gen.autoregressive.wavenet.architecture import Architecture
from keras_gen.autoregressive.wavenet.heads import HEADS, Prediction
from keras_gen.backend.compiling import Tensor
from keras_gen.layers import CausalConv, dense, soft_root

_SHAPE_GAIN = 4.0  # the shape of the noise has far to move in a short training
# Given a block's number and its input, the input one dilation ago and now, lined up.
Taps = Callable[[int, Tensor], tuple[Tensor, Tensor]]


class Blocks(keras.Layer):
    """Predicts the next change as a mix of the guesses, with weights that depend on the past."""

    def __init__(self, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__(autocast=False)
        self.dilations = tuple(architecture.dilations)
        self.bounded = architecture.bounded
        channels, units = architecture.schema.n_channels, architecture.n_units
        head, n_guesses = HEADS[architecture.head], architecture.n_guesses
        self.first = dense(channels * (n_guesses + 1) + architecture.n_known, units, rng)
        self.gates = [CausalConv(units, 2 * units, 2, rng, dilation) for dilation in self.dilations]
        self.mixes = [dense(units, units, rng) for _ in self.dilations]
        self.hidden = dense(units, 2 * units, rng, activation="silu")
        n_outputs = n_guesses + 2 + len(head.first_parameters)
        self.last = dense(2 * units, channels * n_outputs, rng, gain=0, dtype="float32")
        self.head = head(channels, 2 * units, rng)
        self.built = True

    @property
    def spared(self) -> list[keras.Variable]:
        """What is left when weight decay has done its work: a linear forecast and its noise."""
        return [self.last.bias, *self.head.weights]

    def start_from(self, weights: np.ndarray, log_spread: np.ndarray) -> None:
        """Begin as the linear forecast with `weights`, `(channels, guesses)`."""
        extra = np.tile(self.head.first_parameters, (len(weights), 1))
        bias = np.column_stack([weights, 0 * log_spread, log_spread, extra / _SHAPE_GAIN])
        self.last.bias.assign(bias.ravel().astype("float32"))

    def state(self, guesses: Tensor, side: Tensor, taps: Taps) -> Tensor:
        width = guesses.shape[-2] * guesses.shape[-1]
        squashed = ops.reshape(soft_root(guesses), (-1, *guesses.shape[1:-2], width))
        h = self.first(ops.concatenate([squashed, side], axis=-1))
        for index, (gate, mix) in enumerate(zip(self.gates, self.mixes)):
            before, h = taps(index, h)
            signal, opening = ops.split(gate.mix([before, h]), 2, axis=-1)
            h = h + mix(ops.tanh(signal) * ops.sigmoid(opening))
        if self.bounded:  # or one wild value could make the next ones wilder still
            h = h * ops.rsqrt(1 + ops.mean(ops.square(h), axis=-1, keepdims=True) / 4)
        return ops.cast(self.hidden(h), "float32")

    def window_taps(self, index: int, h: Tensor) -> tuple[Tensor, Tensor]:
        return h[:, : -self.dilations[index]], h[:, self.dilations[index] :]

    def predict(
        self, state: Tensor, guesses: Tensor, level: Tensor, unit: Tensor, noise: Tensor
    ) -> Prediction:
        channels, n = guesses.shape[-2:]
        outputs = self.last(state)
        outputs = ops.reshape(
            outputs, (-1, *state.shape[1:-1], channels, outputs.shape[-1] // channels)
        )
        change = ops.sum(outputs[..., :n] * guesses, axis=-1) + outputs[..., n]
        log_spread = ops.clip(outputs[..., n + 1], -7.0, 5.0)
        return Prediction(
            change, log_spread, _SHAPE_GAIN * outputs[..., n + 2 :], level, unit, state, noise
        )
