"""An autoregression's batches."""

import math
from typing import Any

import numpy as np

from keras_gen.series.linear.least_squares import Design
from keras_gen.series.panel import Panel
from keras_gen.series.windows import WindowDataset
from keras_gen.training.batches import Batch

_BATCH_VALUES = 2**21
_LEAST_SPAN = 64  # targets in a window: each window repeats `order` values


def covering_windows(
    panel: Panel,
    design: Design,
    batch_size: int | None,
    seed: int,
    first_targets: Any = 0,
    replicas: int = 1,
) -> WindowDataset:
    """Windows that overlap by the order, so that each value is a target exactly once."""
    order, n_targets = design.order, np.maximum(panel.lengths - design.order, 1)
    span = int(min(max(_LEAST_SPAN, 4 * order), n_targets.max()))
    most = max(_BATCH_VALUES // ((span + order) * design.n_regressors), 1)
    own_size = replicas * math.ceil(min(np.ceil(n_targets / span).sum(), most) / replicas)
    dataset = WindowDataset(panel, order + span, span, batch_size or own_size, seed)
    first_starts = np.maximum(first_targets - order + 0 * panel.lengths, 0)
    return dataset.cut(first_starts, panel.lengths - dataset.length)


def bind(dataset: WindowDataset, panel: Panel, design: Design) -> WindowDataset:
    """A copy that gives standard units, and NaN for each target with an incomplete past."""
    order, channels, length = design.order, design.n_channels, dataset.length
    if length <= order:
        raise ValueError(f"Windows of length {length} are too short for order {order}.")
    values = panel.packed
    covariates = panel.covariates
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
        own = slice(channels, channels + panel.schema.n_covariates)
        now = covariates.windows(which, starts, length) - centres[which][..., own]
        z[..., :channels] -= design.effects(now / scales[which][..., own])
        if panel.weights is None:
            return np.nan_to_num(z), targets
        weights = panel.weights.windows(which, starts + order, length - order)[..., 0]
        return np.nan_to_num(z), targets, np.nan_to_num(weights)

    return dataset.replace(encoder=encode)
