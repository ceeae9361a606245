"""Causal convolutions: the output at time t has seen the inputs up to t, and none after."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_gen import checks
from keras_gen.backend import kernels
from keras_gen.backend.compiling import Tensor
from keras_gen.configurable import register
from keras_gen.layers.initializers import GlorotUniform, Zeros, dense
from keras_gen.seeds import generator, next_seed


@register
class CausalConv1D(keras.Layer):
    """y[t] = bias + Σₖ x[t - k · dilation_rate] @ kernel[-1 - k], with zeros before the start.

    It equals `Conv1D(padding="causal")` without an activation, and suits fused loops on a CPU.
    It maps `(batch, time, channels)` to `(batch, time, filters)`.

    Args:
        filters: The number of output channels.
        kernel_size: The number of inputs under the kernel, which has the oldest first.
        dilation_rate: The distance between those.
        use_bias: Whether there is a bias.
        seed: Fixes the first weights.

    Example:
        >>> tuple(kg.layers.CausalConv1D(4, kernel_size=2)(np.ones((1, 9, 3))).shape)
        (1, 9, 4)
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int = 2,
        dilation_rate: int = 1,
        use_bias: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = checks.count("filters", filters)
        self.kernel_size = checks.count("kernel_size", kernel_size)
        self.dilation_rate = checks.count("dilation_rate", dilation_rate)
        self.use_bias = use_bias
        self.seed = seed
        self.input_spec = keras.InputSpec(ndim=3)

    def build(self, input_shape: tuple) -> None:
        shape = (self.kernel_size, input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape, GlorotUniform(self.seed), name="kernel")
        self.bias = self.add_weight(shape[-1:], Zeros(), name="bias") if self.use_bias else None

    def call(self, x: Tensor) -> Tensor:
        x = ops.pad(x, [(0, 0), ((self.kernel_size - 1) * self.dilation_rate, 0), (0, 0)])
        return self._biased(kernels.conv(x, self._cast(self.kernel), self.dilation_rate))

    def step(self, taps: Sequence[Tensor]) -> Tensor:
        """The output where the inputs under the kernel are `taps`, oldest first."""
        kernel = ops.reshape(self._cast(self.kernel), (-1, self.filters))
        return self._biased(ops.matmul(self._cast(ops.concatenate(taps, axis=-1)), kernel))

    def _biased(self, output: Tensor) -> Tensor:
        return output if self.bias is None else output + self._cast(self.bias)

    def _cast(self, x: Tensor) -> Tensor:
        return ops.cast(x, self.compute_dtype)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:-1], self.filters)

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "kernel_size", "dilation_rate", "use_bias", "seed")
        return super().get_config() | {name: getattr(self, name) for name in names}


class CausalConv(CausalConv1D):
    """Model files name the gates of a WaveNet after this class."""


@register
class WaveNetBlock(keras.Layer):
    """x + Dense(tanh(a) · sigmoid(b)), where a and b are a causal convolution of x, two taps wide.

    Blocks with dilations 1, 2, 4, ... see twice as far back with each (van den Oord et al. 2016).
    It maps `(batch, time, channels)` to the same shape.

    Args:
        dilation_rate: How far back the older tap lies.
        seed: Fixes the first weights.

    Example:
        >>> blocks = keras.Sequential([kg.layers.WaveNetBlock(2**k) for k in range(3)])
        >>> tuple(blocks(np.ones((1, 20, 8))).shape)  # each output has seen 8 inputs
        (1, 20, 8)
    """

    def __init__(self, dilation_rate: int = 1, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dilation_rate = checks.count("dilation_rate", dilation_rate)
        self.seed = seed

    def build(self, input_shape: tuple) -> None:
        width, rng, policy = input_shape[-1], generator(self.seed), self.dtype_policy
        self.gate = CausalConv(2 * width, 2, self.dilation_rate, seed=next_seed(rng), dtype=policy)
        self.gate.build(input_shape)
        self.mix = dense(width, width, rng, dtype=policy)

    def call(self, x: Tensor) -> Tensor:
        return self._gated(x, self.gate(x))

    def step(self, earlier: Tensor, x: Tensor) -> Tensor:
        """The output at `x`, given the input `dilation_rate` steps `earlier`: for generating."""
        return self._gated(x, self.gate.step([earlier, x]))

    def _gated(self, x: Tensor, convolved: Tensor) -> Tensor:
        signal, opening = ops.split(convolved, 2, axis=-1)
        return x + self.mix(ops.tanh(signal) * ops.sigmoid(opening))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"dilation_rate": self.dilation_rate, "seed": self.seed}
