"""An MLP of ELU layers in the form that each backend runs fastest. None vectorises expm1."""

import math
from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.backend.devices import NAME

_NARROW = 4


def through_elu_layers(h: Tensor, hidden: Sequence[Any], last: Any) -> Tensor:
    if NAME != "jax":
        for layer in hidden:
            h = _elu(layer(h))
        return last(h)
    h = ops.transpose(h)  # with the batch last, XLA needs no transposes for the gradients
    for layer in hidden:
        h = _elu(_batch_last(layer, h))
    return ops.transpose(_batch_last(last, h))


def _batch_last(layer: Any, h: Tensor) -> Tensor:
    """A matmul with a narrow side costs as much as a square one, so those are written as sums."""
    h, kernel, bias = (ops.cast(x, layer.compute_dtype) for x in (h, layer.kernel, layer.bias))
    n_inputs, n_outputs = kernel.shape
    if n_inputs <= _NARROW:
        product = sum(kernel[i, :, None] * h[i] for i in range(n_inputs))
    elif n_outputs <= _NARROW:
        product = ops.stack([ops.sum(kernel[:, j, None] * h, axis=0) for j in range(n_outputs)])
    else:
        product = ops.matmul(ops.transpose(kernel), h)
    return product + bias[:, None]


@ops.custom_gradient
def _elu(x: Tensor) -> tuple[Tensor, Any]:
    """Its slope is read off the output, which spares a second exponential."""
    if NAME == "torch":
        import torch

        y = torch.clamp_min(torch.exp2(x.clamp_max(0) * math.log2(math.e)) - 1, x)
        return y, lambda *_, upstream: torch.ops.aten.elu_backward(upstream, 1, 1, 1, True, y)
    y = ops.where(x > 0, x, ops.exp(x) - 1)
    return y, lambda upstream: (ops.minimum(y, 0.0) + 1) * upstream
