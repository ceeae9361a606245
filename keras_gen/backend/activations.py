"""ELU in the form that each backend vectorises: none of them does so for expm1."""

import math
from typing import Any

from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.backend.devices import NAME


def elu(x: Tensor, training: bool = False) -> Tensor:
    if training:  # only then, because JAX has no jvp of a custom gradient
        return _elu_with_cheap_slope(x)
    if NAME == "torch":
        positive = ops.relu(x)
        return ops.exp2((x - positive) * math.log2(math.e)) - 1 + positive
    return ops.where(x > 0, x, ops.exp(ops.minimum(x, 0.0)) - 1)


@ops.custom_gradient
def _elu_with_cheap_slope(x: Tensor) -> tuple[Tensor, Any]:
    y = elu(x)

    def gradient(*arguments: Tensor, upstream: Tensor = None) -> Tensor:
        return (y - ops.relu(y) + 1) * (arguments[0] if upstream is None else upstream)

    return y, gradient
