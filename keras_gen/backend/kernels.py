"""Operations that XLA runs slowly on a CPU, in forms that it runs fast.

Anywhere else each is Keras' own. docs/performance.md has what they gain.
"""

import itertools
import math
from typing import Any

from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.backend.devices import NAME, on_cpu

# A minimax fit of sin(2πu) / u as a polynomial in u², for |u| <= 1/2. It errs by 6e-6.
_SINE = (6.283056, -41.331214, 81.366816, -74.478006, 32.781402)


def xla_on_cpu() -> bool:
    return NAME != "torch" and on_cpu()


def elu(x: Tensor) -> Tensor:
    return _elu_by_exp(x) if NAME == "jax" and on_cpu() else ops.elu(x)


@ops.custom_gradient
def _elu_by_exp(x: Tensor) -> tuple[Tensor, Any]:
    """XLA does not vectorise expm1. The slope is read off the output, which spares a second exp."""
    y = ops.where(x > 0, x, ops.exp(x) - 1)
    return y, lambda upstream: (ops.minimum(y, 0.0) + 1) * upstream


def sine(turns: Tensor) -> Tensor:
    """sin(2π turns), which XLA does not vectorise either."""
    if not xla_on_cpu():
        return ops.sin(2 * math.pi * turns)
    u = turns - ops.stop_gradient(ops.round(turns))
    result = _SINE[-1]
    for coefficient in _SINE[-2::-1]:
        result = result * (u * u) + coefficient
    return result * u


def conv(x: Tensor, kernel: Tensor, dilation: int = 1) -> Tensor:
    """`ops.conv` without padding, channels last. Inside a fused loop, slices and a matmul win."""
    if not xla_on_cpu():
        return ops.conv(x, kernel, data_format="channels_last", dilation_rate=dilation)
    *widths, _, filters = kernel.shape
    shifts = [
        [slice(tap * dilation, (tap + 1 - width) * dilation or None) for tap in range(width)]
        for width in widths
    ]
    taps = [x[:, *window] for window in itertools.product(*shifts)]
    return ops.matmul(ops.concatenate(taps, axis=-1), ops.reshape(kernel, (-1, filters)))
