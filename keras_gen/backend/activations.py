"""ELU in the form that each backend vectorises: none of them does so for expm1."""

import math
from typing import Any

from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.backend.devices import NAME


@ops.custom_gradient
def elu(x: Tensor) -> tuple[Tensor, Any]:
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
