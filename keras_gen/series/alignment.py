"""The alignment rule: the output at position t predicts the value at position t + 1."""

from typing import Any

import keras
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Tensor
from keras_gen.configurable import register


def aligned(values: Tensor, outputs: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """Each value that has `order` values before it, and the output that predicts it.

    `outputs` ends where `values` does; it may lack the first `order - 1` positions.
    """
    return values[:, order:], outputs[:, order - values.shape[1] - 1 : -1]


@register
class ShiftedMSE(keras.Loss):
    """The mean squared error between `output[order - 1 : -1]` and `input[order:]`.

    No value predicts itself, and positions that saw padding do not count. Nor do NaN targets.
    Both arguments of the loss are `(batch, time, channels)`.

    Args:
        order: The number of values that an output has seen.

    Example:
        >>> x = np.arange(5, dtype="float32").reshape(1, 5, 1)
        >>> float(kg.ShiftedMSE(order=2)(x, x + 1))  # each output is the next value
        0.0
    """

    def __init__(self, order: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.order = checks.count("order", order, checks.MAX_ORDER)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        target, prediction = aligned(y_true, y_pred, self.order)
        error = ops.where(ops.isnan(target), 0.0, target - prediction)
        return ops.mean(ops.square(error), axis=tuple(range(2, len(error.shape))))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "order": self.order}
