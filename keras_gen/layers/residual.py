"""A residual network of dense layers."""

from typing import Any

import keras
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Tensor
from keras_gen.configurable import register
from keras_gen.layers.initializers import dense
from keras_gen.seeds import generator


@register
class ResidualMLP(keras.Layer):
    """A dense layer, then `n_layers` times h + Dense(silu(h)), then a dense output.

    It maps `(..., features)` to `(..., n_outputs)`.

    Args:
        n_outputs: The size of the output, which is float32 also under mixed precision.
        n_units: The width.
        n_layers: The number of residual layers.
        seed: Fixes the first weights.
        zero_output: Whether the output starts at zero, as suits a correction to something else.
            A ReLU or another network behind it could then never learn.

    Example:
        >>> tuple(kg.layers.ResidualMLP(2, n_units=16, n_layers=2)(np.ones((5, 3))).shape)
        (5, 2)
    """

    def __init__(
        self,
        n_outputs: int,
        n_units: int = 64,
        n_layers: int = 4,
        seed: int | None = None,
        zero_output: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.n_outputs = checks.count("n_outputs", n_outputs)
        self.n_units = checks.count("n_units", n_units)
        self.n_layers = checks.count("n_layers", n_layers)
        self.seed = seed
        self.zero_output = zero_output

    def build(self, input_shape: Any) -> None:
        units, rng, policy = self.n_units, generator(self.seed), self.dtype_policy
        self.first = dense(input_shape[-1], units, rng, dtype=policy)
        self.hidden = [dense(units, units, rng, dtype=policy) for _ in range(self.n_layers)]
        gain = 0 if self.zero_output else 1
        self.last = dense(units, self.n_outputs, rng, gain=gain, dtype="float32")

    def call(self, inputs: Any) -> Tensor:
        h = self.first(inputs)
        for layer in self.hidden:
            h = h + layer(ops.silu(h))
        return self.last(ops.silu(h))

    def get_config(self) -> dict[str, Any]:
        names = ("n_outputs", "n_units", "n_layers", "seed", "zero_output")
        return super().get_config() | {name: getattr(self, name) for name in names}
