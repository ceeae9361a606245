"""Velocity networks. Each maps `{"x", "t"}`, and `"condition"` if there is one, to an output."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.backend.elu import through_elu_layers
from keras_gen.layers import NumpyUniform, dense, weight

Inputs = dict[str, Tensor]
_TIME_FEATURES = 3


def _flat(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, math.prod(x.shape[1:])))


def _time_and_condition(inputs: Inputs) -> list[Tensor]:
    """Time with finer features near t = 1, where the velocity changes fastest."""
    t = inputs["t"]
    features = [2 * t - 1, ops.exp(5 * (t - 1)), ops.exp(25 * (t - 1))]
    return [*features, inputs["condition"]] if "condition" in inputs else features


class MLP(keras.Layer):
    """The founding network: ELU layers on `[x, t]`."""

    def __init__(
        self, size: int, n_conditions: int, n_units: int, n_layers: int, rng: np.random.Generator
    ) -> None:
        super().__init__(autocast=False)
        widths = [size + 1 + n_conditions] + [n_units] * n_layers
        self.hidden = [dense(width, n_units, rng) for width in widths[:-1]]
        self.last = dense(n_units, size, rng, dtype="float32")
        self.built = True

    def call(self, inputs: Inputs) -> Tensor:
        extra = [inputs["condition"]] if "condition" in inputs else []
        h = ops.concatenate([_flat(inputs["x"]), inputs["t"], *extra], axis=1)
        return through_elu_layers(h, self.hidden, self.last)


class ResidualMLP(keras.Layer):
    """Residual SiLU layers on x, t, and waves of x that fade in as the noise leaves.

    `frequencies` is `(k, n_waves)`, in radians per unit, over the first k columns of x.
    The output starts at zero.
    """

    def __init__(
        self,
        size: int,
        n_conditions: int,
        n_units: int,
        n_layers: int,
        rng: np.random.Generator,
        frequencies: np.ndarray | None = None,
        n_outputs: int | None = None,
    ) -> None:
        super().__init__(autocast=False)
        self.frequencies = None
        width = size + _TIME_FEATURES + n_conditions
        if frequencies is not None:
            width += 2 * frequencies.shape[1]
            self.frequencies = weight(self, frequencies, trainable=False, autocast=False)
        self.first = dense(width, n_units, rng)
        self.hidden = [dense(n_units, n_units, rng) for _ in range(n_layers)]
        self.last = dense(n_units, n_outputs or size, rng, gain=0, dtype="float32")
        self.built = True

    def call(self, inputs: Inputs) -> Tensor:
        x = _flat(inputs["x"])
        features = [x, *_time_and_condition(inputs)]
        if self.frequencies is not None:
            turns = ops.matmul(x[:, : self.frequencies.shape[0]], self.frequencies / (2 * math.pi))
            fade = ops.sum(ops.square(self.frequencies), axis=0) / -8
            visible = ops.exp(ops.maximum(fade * ops.square(1 - inputs["t"]), -20.0))
            features += [visible * _wave(turns), visible * _wave(turns + 0.25)]
        h = self.first(ops.concatenate(features, axis=1))
        for layer in self.hidden:
            h = h + layer(ops.silu(h))
        return self.last(ops.silu(h))


def _wave(turns: Tensor) -> Tensor:
    """Nearly sin(2π turns). XLA has no vectorised sine on a CPU."""
    u = turns - ops.stop_gradient(ops.round(turns))
    square = u * u
    return u * (0.25 - square) * (24.8 - 54.4 * square)


def choose_frequencies(z: np.ndarray, n_waves: int = 32) -> np.ndarray:
    """Random waves at which standardised rows `z` have more power than chance gives.

    So sharp data gets fine waves, and few rows get only coarse ones, which cannot memorise.
    """
    rng = np.random.default_rng(0)
    z = z[rng.permutation(len(z))[:8192]].astype("float32")
    lengths = np.geomspace(1, 100, 1024)
    directions = rng.normal(size=(z.shape[1], len(lengths)))
    waves = (directions / np.linalg.norm(directions, axis=0) * lengths).astype("float32")
    phases = z @ waves
    power = (np.cos(phases).sum(axis=0) ** 2 + np.sin(phases).sum(axis=0) ** 2) / len(z)
    chances = np.where(power > 9, lengths, 0.0)  # chance alone passes 9 once in 8,000 tries
    chances[:n_waves] += 1e-6
    return waves[:, rng.choice(len(lengths), n_waves, replace=False, p=chances / chances.sum())]


class ConvNet(keras.Layer):
    """Residual convolutions for small images or signals, channels last.

    Time, the condition and a summary of the whole image shift every layer's channels.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        n_conditions: int,
        n_units: int,
        n_layers: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(autocast=False)
        self.image_shape = image_shape(shape)
        *grid, channels = self.image_shape
        self.first = dense(9 * channels, n_units, rng)
        self.places = self.add_weight((*grid, n_units), NumpyUniform(rng))
        self.context = dense(_TIME_FEATURES + n_conditions, 2 * n_units, rng, activation="silu")
        self.shifts = [dense(3 * n_units, 2 * n_units, rng) for _ in range(n_layers)]
        self.hidden = [dense(9 * n_units, n_units, rng) for _ in range(n_layers)]
        self.last = dense(n_units, channels, rng, gain=0, dtype="float32")
        self.built = True

    def call(self, inputs: Inputs) -> Tensor:
        context = self.context(ops.concatenate(_time_and_condition(inputs), axis=1))
        h = self.first(_patches(ops.reshape(inputs["x"], (-1, *self.image_shape))))
        h = h + ops.cast(self.places, h.dtype)
        for shifts, layer in zip(self.shifts, self.hidden):
            summary = ops.concatenate([context, ops.mean(ops.silu(h), axis=(1, 2))], axis=1)
            gain, shift = ops.split(shifts(summary)[:, None, None], 2, axis=-1)
            h = h + layer(_patches(ops.silu(h * (1 + gain) + shift)))
        return self.last(ops.silu(h))


def image_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if not 1 <= len(shape) <= 3:
        raise ValueError(
            "network='conv' takes examples of shape (length,), (height, width) or "
            f"(height, width, channels); got {shape}."
        )
    return (*shape, 1, 1)[:3]


def _patches(image: Any) -> Tensor:
    """The 3 × 3 neighbours of each pixel side by side: `Conv2D` is slow inside a fused loop."""
    _, height, width, _ = image.shape
    image = ops.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    shifted = [image[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
    return ops.concatenate(shifted, axis=-1)
