"""Gradient descent for an autoregression: its batches, and an optimizer that ignores units."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen.autoregressive.linear.least_squares import Design
from keras_gen.autoregressive.series.panel import Packed, Panel
from keras_gen.autoregressive.windows import WindowDataset
from keras_gen.backend.compiling import Tensor
from keras_gen.training.batches import Batch

_BATCH_VALUES = 2**21


class PreconditionedSGD(keras.optimizers.SGD):
    """SGD with the gradient multiplied by a fixed matrix, over the rows of all variables.

    With the inverse Hessian, descent is as quick near a unit root as anywhere else.
    """

    def __init__(self, matrix: np.ndarray, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.matrix = matrix.astype("float32")

    def apply(self, grads: list[Tensor], trainable_variables: Any = None) -> None:
        rows = [ops.reshape(grad, (-1, grad.shape[-1])) for grad in grads]
        mixed = ops.matmul(self.matrix, ops.concatenate(rows))
        ends = np.cumsum([part.shape[0] for part in rows]).tolist()
        parts = [mixed[start:end] for start, end in zip([0, *ends], ends)]
        shaped = [ops.reshape(part, grad.shape) for part, grad in zip(parts, grads)]
        super().apply(shaped, trainable_variables)


def span_and_count(panel: Panel, design: Design) -> tuple[int, int]:
    """The number of targets in a window, and of windows that cover them all."""
    span = int(min(max(64, 4 * design.order), max(panel.lengths.max() - design.order, 1)))
    return span, int(np.ceil(np.maximum(panel.lengths - design.order, 1) / span).sum())


def covering_windows(
    panel: Panel, design: Design, batch_size: int | None, seed: int, first_targets: Any = 0
) -> WindowDataset:
    """Windows that overlap by the order, so that each value is a target exactly once."""
    span, n_windows = span_and_count(panel, design)
    most = max(_BATCH_VALUES // ((span + design.order) * design.n_regressors), 1)
    length = design.order + span
    dataset = WindowDataset(panel, length, span, batch_size or min(n_windows, most), seed)
    first_starts = np.maximum(first_targets - design.order + 0 * panel.lengths, 0)
    dataset.cut(first_starts, panel.lengths - length)
    return dataset


def bind(dataset: WindowDataset, panel: Panel, design: Design) -> WindowDataset:
    """Make `dataset` give standard units, and NaN for each target with an incomplete past."""
    order, channels, length = design.order, design.n_channels, dataset.length
    if length <= order:
        raise ValueError(f"Windows of length {length} are too short for order {order}.")
    values = panel.packed
    covariates = Packed.of([series.covariates for series in panel.series])
    centres, scales = (part[:, None] for part in design.units(panel))

    def encode(which: np.ndarray, starts: np.ndarray, _: Any) -> Batch:
        static = np.repeat(panel.static[which, None], length, axis=1)
        # The output at t predicts t + 1, so it is given the covariates of t + 1.
        parts = [
            values.windows(which, starts, length),
            covariates.windows(which, starts + 1, length),
        ]
        z = (np.concatenate([*parts, static], axis=2) - centres[which]) / scales[which]
        missing = np.isnan(z[..., :channels]).any(axis=2).cumsum(axis=1)
        missing = np.pad(missing, [(0, 0), (1, 0)])
        incomplete = missing[:, order + 1 :] > missing[:, : length - order]
        incomplete |= np.isnan(z[:, order - 1 : -1, channels:]).any(axis=2)
        targets = z[..., :channels].copy()
        targets[:, order:][incomplete] = np.nan
        return np.nan_to_num(z), targets

    dataset.encode_with(encode)
    return dataset
