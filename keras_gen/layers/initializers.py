"""First weights drawn by NumPy, so that a seed means the same on every backend."""

import math
from typing import Any

import keras
import numpy as np

from keras_gen.configurable import register
from keras_gen.seeds import generator, next_seed


@register
class GlorotUniform(keras.initializers.Initializer):
    def __init__(self, seed: int | None = None, gain: float = 1.0) -> None:
        self.seed = seed
        self.gain = gain

    def __call__(self, shape: tuple[int, ...], dtype: str | None = None) -> np.ndarray:
        limit = self.gain * math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
        return generator(self.seed).uniform(-limit, limit, shape).astype(dtype or "float32")

    def get_config(self) -> dict[str, Any]:
        return {"seed": self.seed, "gain": self.gain}


@register
class Zeros(keras.initializers.Initializer):
    """Keras' own would compile a program for each shape."""

    def __call__(self, shape: tuple[int, ...], dtype: str | None = None) -> np.ndarray:
        return np.zeros(shape, dtype or "float32")


def weight(layer: keras.Layer, values: np.ndarray, **kwargs: Any) -> keras.Variable:
    """A new weight of `layer` that starts at `values`."""
    return layer.add_weight(values.shape, lambda shape, dtype: values.astype(dtype), **kwargs)


def dense(
    n_inputs: int, n_outputs: int, rng: np.random.Generator, gain: float = 1.0, **kwargs: Any
) -> keras.layers.Dense:
    """A built `Dense` layer."""
    initializer = GlorotUniform(next_seed(rng), gain)
    layer = keras.layers.Dense(
        n_outputs, kernel_initializer=initializer, bias_initializer=Zeros(), **kwargs
    )
    layer.build((None, n_inputs))
    return layer
