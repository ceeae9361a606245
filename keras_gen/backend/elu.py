"""Dense ELU layers in the form that each backend runs fastest. None vectorises expm1."""

import math
from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.backend.devices import NAME


def through_elu_layers(h: Tensor, layers: Sequence[Any]) -> Tensor:
    if NAME != "jax":
        for layer in layers:
            h = _elu(layer(h))
        return h
    h = ops.transpose(h)  # with the batch last, XLA needs no transposes for the gradients
    for layer in layers:
        h, kernel, bias = (ops.cast(x, layer.compute_dtype) for x in (h, layer.kernel, layer.bias))
        h = _elu(ops.matmul(ops.transpose(kernel), h) + bias[:, None])
    return ops.transpose(h)


@ops.custom_gradient
def _elu(x: Tensor) -> tuple[Tensor, Any]:
    """Its slope is read off the output, which spares a second exponential."""
    if NAME == "torch":
        positive = ops.relu(x)
        y = ops.exp2((x - positive) * math.log2(math.e)) - 1 + positive
    else:
        y = ops.where(x > 0, x, ops.exp(x) - 1)

    def gradient(*arguments: Tensor, upstream: Tensor = None) -> Tensor:
        slope = y - ops.relu(y) + 1 if NAME == "torch" else ops.minimum(y, 0.0) + 1
        return slope * (arguments[0] if upstream is None else upstream)

    return y, gradient
