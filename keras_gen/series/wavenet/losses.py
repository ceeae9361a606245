"""What WaveNet is trained on: the quantiles of later values, and the likelihood of the next."""

from statistics import NormalDist

import numpy as np
from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.series.wavenet.intermittence import USUAL_MIX
from keras_gen.series.wavenet.network import DENSITY, SCORES, median_and_spread

LEVELS = np.array([NormalDist().cdf(score) for score in SCORES], "float32")
_WEIGHTS = np.float32(DENSITY**0.5 / (DENSITY**0.5).sum())  # the tails count, though they are rare
_PER_SPREAD = 0.2  # the pinball loss that a calibrated forecast can expect
_FURTHEST = 30  # spreads; it limits the loss of an outlier, and leaves its gradient as it is


def quantile_loss(y: Tensor, quantiles: Tensor) -> Tensor:
    """The pinball loss of each value in units of its forecast's spread, plus the log of that.

    So easy and hard forecasts count alike, and a difference is about one of log CRPS.
    """
    spread = ops.stop_gradient(median_and_spread(quantiles)[1])
    errors = (y[..., None] - quantiles) / spread[..., None]
    errors = errors - ops.stop_gradient(errors - ops.clip(errors, -_FURTHEST, _FURTHEST))
    pinball = ops.maximum(ops.multiply(LEVELS, errors), ops.multiply(LEVELS - 1, errors))
    return ops.sum(ops.multiply(pinball, _WEIGHTS), axis=-1) / _PER_SPREAD + ops.log(spread)


def intermittence_loss(inputs: dict[str, Tensor], logs: Tensor) -> Tensor:
    """The cross-entropy of zero or not, plus the Poisson loss of a count's excess over 1."""
    is_zero, excess, (odds, size) = inputs["is_zero"], inputs["excess"], ops.unstack(logs, axis=-1)
    usual = inputs["step"][..., -len(USUAL_MIX)]
    weight = ops.cast(excess >= 0, "float32") * ops.sigmoid(-usual)  # so large counts weigh alike
    poisson = weight * ops.exp(size) - ops.minimum(excess * weight, _FURTHEST) * (size - usual)
    return ops.abs(is_zero) * ops.softplus(-is_zero * odds) + poisson
