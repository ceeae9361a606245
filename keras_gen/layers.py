"""Layers that the models share."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen.backend.compiling import Tensor, numpy_zeros


class NumpyUniform(keras.initializers.Initializer):
    """Glorot-uniform weights drawn by NumPy, so that a seed means the same on every backend."""

    def __init__(self, rng: np.random.Generator, gain: float = 1.0) -> None:
        self.rng = rng
        self.gain = gain

    def __call__(self, shape: tuple[int, ...], dtype: str | None = None) -> np.ndarray:
        fans = np.prod(shape[:-2]) * (shape[-2] + shape[-1])
        limit = self.gain * np.sqrt(6 / fans)
        return self.rng.uniform(-limit, limit, shape).astype(dtype or "float32")


def weight(layer: keras.Layer, values: np.ndarray, **kwargs: Any) -> keras.Variable:
    """A new weight of `layer` that starts at `values`."""
    return layer.add_weight(values.shape, lambda shape, dtype: values.astype(dtype), **kwargs)


def dense(
    n_inputs: int, n_outputs: int, rng: np.random.Generator, gain: float = 1.0, **kwargs: Any
) -> keras.layers.Dense:
    """A built `Dense` layer."""
    initializers = {"kernel_initializer": NumpyUniform(rng, gain), "bias_initializer": numpy_zeros}
    layer = keras.layers.Dense(n_outputs, **initializers, **kwargs)
    layer.build((None, n_inputs))
    return layer


def soft_root(x: Any) -> Any:
    """Like x near zero, and like its square root far from it."""
    return x * ops.rsqrt(ops.sqrt(1 + ops.square(x)))


class CausalConv(keras.Layer):
    """`Conv1D(padding="causal")` as shifted slices and one matmul, ten times faster in a scan.

    The kernel is `(width, channels, filters)`, oldest input first.
    """

    def __init__(
        self,
        channels: int,
        filters: int,
        width: int,
        rng: np.random.Generator,
        dilation: int = 1,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.dilation = dilation
        self.reach = (width - 1) * dilation
        self.kernel = self.add_weight((width, channels, filters), NumpyUniform(rng), name="kernel")
        self.bias = weight(self, np.zeros(filters), name="bias") if use_bias else None
        self.built = True

    def call(self, x: Tensor, pad: bool = True) -> Tensor:
        """Without `pad`, the first `reach` positions, which lack a full past, are left out."""
        if pad:
            x = ops.pad(x, [(0, 0), (self.reach, 0), (0, 0)])
        starts = range(0, self.reach + 1, self.dilation)
        return self.mix([x[:, start : (start - self.reach) or None] for start in starts])

    def mix(self, taps: Sequence[Tensor]) -> Tensor:
        """The output where the inputs under the kernel are `taps`, oldest first."""
        kernel = ops.reshape(ops.cast(self.kernel, self.compute_dtype), (-1, self.kernel.shape[-1]))
        output = ops.matmul(ops.cast(ops.concatenate(taps, axis=-1), self.compute_dtype), kernel)
        return output if self.bias is None else output + ops.cast(self.bias, self.compute_dtype)
