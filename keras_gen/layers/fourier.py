"""Fourier features, which let a small network learn fine detail (Tancik et al. 2020)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.backend import kernels
from keras_gen.backend.compiling import Tensor
from keras_gen.configurable import register
from keras_gen.layers.initializers import weight
from keras_gen.seeds import generator


@register
class FourierFeatures(keras.Layer):
    """[sin(x @ F), cos(x @ F)] for a fixed matrix F of frequencies, in radians per unit.

    Args:
        n_frequencies: The number of columns of F.
        scale: F is drawn from N(0, scale²). `significant_frequencies` picks one from data.
        seed: Fixes F.

    Call arguments:
        x: `(..., features)`.
        blur: Optional, `(..., 1)`. The spread of Gaussian noise around x: the result is its mean
            under that noise, in which the finest features have faded.

    Shapes:
        `(..., features)` to `(..., 2 · n_frequencies)`, in float32.

    Example:
        >>> tuple(kg.layers.FourierFeatures(8, scale=3)(np.ones((5, 2))).shape)
        (5, 16)
    """

    def __init__(
        self, n_frequencies: int = 32, scale: float = 1.0, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})  # a phase needs all its digits
        self.n_frequencies = checks.count("n_frequencies", n_frequencies)
        self.scale = scale
        self.seed = seed

    def build(self, input_shape: tuple) -> None:
        drawn = generator(self.seed).normal(0, self.scale, (input_shape[-1], self.n_frequencies))
        self.frequencies = weight(self, drawn, trainable=False, name="frequencies")

    def call(self, x: Tensor, blur: Tensor = None) -> Tensor:
        turns = ops.matmul(x, self.frequencies / (2 * math.pi))
        features = [self.sine(turns), self.sine(turns + 0.25)]
        if blur is not None:
            rates = ops.sum(ops.square(self.frequencies), axis=0) / -2
            fading = ops.exp(ops.maximum(rates * ops.square(blur), -20.0))  # no denormals
            features = [fading * feature for feature in features]
        return ops.concatenate(features, axis=-1)

    def sine(self, turns: Tensor) -> Tensor:
        return kernels.sine(turns)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:-1], 2 * self.n_frequencies)

    def get_config(self) -> dict[str, Any]:
        names = ("n_frequencies", "scale", "seed")
        return super().get_config() | {name: getattr(self, name) for name in names}


class QuinticFeatures(FourierFeatures):
    """The networks in files of formats 1 and 2 were trained on this rough sine."""

    def sine(self, turns: Tensor) -> Tensor:
        u = turns - ops.stop_gradient(ops.round(turns))
        return u * (0.25 - u * u) * (24.8 - 54.4 * u * u)

    def load_own_variables(self, store: Any) -> None:
        """Those files hold the frequencies only in the layer above, which shares them."""


def significant_frequencies(z: np.ndarray, n_frequencies: int) -> np.ndarray:
    """`(features, n_frequencies)`: random ones at which standardised rows `z` have real power.

    So sharp data gets fine features, and few rows get only coarse ones, which cannot memorise.
    """
    rng = np.random.default_rng(0)
    z = z[rng.permutation(len(z))[:8192]].astype("float32")
    lengths = np.geomspace(1, 100, 1024)
    directions = rng.normal(size=(z.shape[1], len(lengths)))
    tried = (directions / np.linalg.norm(directions, axis=0) * lengths).astype("float32")
    phases = z @ tried
    power = (np.cos(phases).sum(axis=0) ** 2 + np.sin(phases).sum(axis=0) ** 2) / len(z)
    chances = np.where(power > 9, lengths, 0.0)  # chance alone passes 9 once in 8,000 tries
    chances[:n_frequencies] += 1e-6
    chosen = rng.choice(len(lengths), n_frequencies, replace=False, p=chances / chances.sum())
    return tried[:, chosen]


def features_at(frequencies: np.ndarray | None, exact_sine: bool) -> FourierFeatures | None:
    """Built features with the given `(columns, n)` frequencies."""
    if frequencies is None:
        return None
    layer = (FourierFeatures if exact_sine else QuinticFeatures)(frequencies.shape[1], seed=0)
    layer.build((None, len(frequencies)))
    layer.frequencies.assign(frequencies)
    return layer
