"""The distribution of the next value around the predicted change, in units of recent noise.

A head's `loss` works on tensors. Its `sample` works on arrays and draws with NumPy, so that a
seed gives the same paths on every backend. Parameters lie along the last axis, after channels.
"""

import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen import solvers
from keras_gen.backend.compiling import Tensor
from keras_gen.flow.networks import ResidualMLP
from keras_gen.flow.paths import LinearPath, combine

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


@dataclass
class Prediction:
    """What the network says of the next change, and what a head may need besides."""

    change: Tensor
    log_spread: Tensor
    parameters: Tensor
    level: Tensor  # the latest value over `unit`
    unit: Tensor  # the recent noise, in the user's units
    state: Tensor = None
    noise: Tensor = None  # Gaussian, one for each channel, then a uniform time


class Gaussian(keras.Layer):
    first_parameters: tuple[float, ...] = ()
    takes_noise = False
    symmetric = True  # whether widening paths about their median keeps their shape

    def __init__(self, channels: int, state_size: int, rng: np.random.Generator) -> None:
        super().__init__(dtype="float32")
        self.built = True

    def loss(self, p: Prediction, change: Tensor) -> Tensor:
        """The negative log likelihood of each channel."""
        return 0.5 * ops.square(_residual(p, change)) + p.log_spread + _LOG_ROOT_2PI

    def for_sampling(self, p: Prediction) -> Tensor:
        """The parameters that `sample` gets."""
        return p.parameters

    def sample(self, p: Prediction, rng: np.random.Generator) -> np.ndarray:
        return p.change + np.exp(p.log_spread) * self.residuals(p, rng)

    def residuals(self, p: Prediction, rng: np.random.Generator) -> np.ndarray:
        return _mirrored(rng.standard_normal(p.change.shape))


def _mirrored(draws: np.ndarray) -> np.ndarray:
    """Each odd path takes the opposite of its neighbour's draw, which steadies the median."""
    draws[1::2] = -draws[:-1:2]
    return draws


def _residual(p: Prediction, change: Tensor) -> Tensor:
    return (change - p.change) * ops.exp(-p.log_spread)


class StudentT(Gaussian):
    first_parameters = (0.0,)

    def for_sampling(self, p: Prediction) -> Tensor:
        return 2.1 + 30 * ops.sigmoid(p.parameters - 2)  # degrees of freedom; the variance exists

    def loss(self, p: Prediction, change: Tensor) -> Tensor:
        df = self.for_sampling(p)[..., 0]
        normaliser = ops.lgamma(df / 2) - ops.lgamma((df + 1) / 2) + 0.5 * ops.log(math.pi * df)
        tail = (df + 1) / 2 * ops.log1p(ops.square(_residual(p, change)) / df)
        return normaliser + tail + p.log_spread

    def residuals(self, p: Prediction, rng: np.random.Generator) -> np.ndarray:
        # Bailey's polar method uses the same draws whatever df is, unlike `rng.standard_t`.
        radius, angle = 1 - rng.random((2, *p.change.shape), "float32")
        df, radius = p.parameters[..., 0], np.abs(_mirrored(radius))
        return np.sqrt(df * (radius ** (-2 / df) - 1)) * _mirrored(np.cos(2 * np.pi * angle))


def _pick(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    cumulative = np.exp(logits - logits.max(axis=-1, keepdims=True)).cumsum(axis=-1)
    return (cumulative < rng.random((*logits.shape[:-1], 1)) * cumulative[..., -1:]).sum(axis=-1)


class Mixture(Gaussian):
    """Four Gaussians: their logits, then offsets, then log spreads."""

    first_parameters = (0, 0, 0, 0, -1, -0.3, 0.3, 1, -0.3, -0.7, -0.7, -0.3)
    symmetric = False

    def loss(self, p: Prediction, change: Tensor) -> Tensor:
        logits, offsets, log_spreads = ops.split(p.parameters, 3, axis=-1)
        log_spreads = ops.maximum(log_spreads, -6.0)
        z = (_residual(p, change)[..., None] - offsets) * ops.exp(-log_spreads)
        parts = ops.log_softmax(logits) - 0.5 * ops.square(z) - log_spreads
        return p.log_spread + _LOG_ROOT_2PI - ops.logsumexp(parts, axis=-1)

    def residuals(self, p: Prediction, rng: np.random.Generator) -> np.ndarray:
        logits, *rest = np.split(p.parameters, 3, axis=-1)
        chosen = _pick(logits, rng)[..., None]
        offset, log_spread = (np.take_along_axis(part, chosen, -1)[..., 0] for part in rest)
        return offset + np.exp(np.clip(log_spread, -6, 3)) * super().residuals(p, rng)


class NegativeBinomial(Gaussian):
    """Counts. The spread is how far their variance exceeds a Poisson's."""

    symmetric = False

    def for_sampling(self, p: Prediction) -> Tensor:
        mean = p.unit * (ops.softplus(4 * (p.level + p.change)) / 4 + 1e-4)
        size = ops.square(mean / p.unit + 0.5) * ops.exp(-2 * p.log_spread)
        return ops.stack([mean, 1e-2 + size / (1 + size / 1e4)], axis=-1)

    def loss(self, p: Prediction, change: Tensor) -> Tensor:
        mean, size = ops.unstack(self.for_sampling(p), 2, axis=-1)
        count = ops.maximum(ops.round(p.unit * (p.level + change)), 0.0)
        choices = ops.lgamma(size) + ops.lgamma(count + 1) - ops.lgamma(count + size)
        return choices + size * ops.log1p(mean / size) + count * ops.log1p(size / mean)

    def sample(self, p: Prediction, rng: np.random.Generator) -> np.ndarray:
        mean, size = np.moveaxis(p.parameters.astype("float64"), -1, 0)
        return rng.poisson(np.minimum(rng.gamma(size, mean / size), 1e15)) / p.unit - p.level


class Quantized(Gaussian):
    """A softmax over bins of the Gaussian head's residual, finest near zero."""

    _BINS, _EDGE = 128, 3.5  # the bins are even in arcsinh(residual)
    first_parameters = tuple(
        np.maximum(-0.5 * np.sinh(np.linspace(-_EDGE, _EDGE, _BINS)) ** 2, -12)
    )
    symmetric = False

    def loss(self, p: Prediction, change: Tensor) -> Tensor:
        place = (ops.arcsinh(ops.stop_gradient(_residual(p, change))) / self._EDGE + 1) / 2
        bins = ops.cast(ops.clip(place * self._BINS, 0, self._BINS - 1), "int32")
        chosen = ops.sum(ops.one_hot(bins, self._BINS) * ops.log_softmax(p.parameters), axis=-1)
        return super().loss(p, change) - chosen

    def residuals(self, p: Prediction, rng: np.random.Generator) -> np.ndarray:
        place = (_pick(p.parameters, rng) + rng.random(p.change.shape)) / self._BINS
        return np.sinh((2 * place - 1) * self._EDGE)


class Flow(Gaussian):
    """Flow matching on the Gaussian head's residuals, over all channels jointly."""

    takes_noise = True
    symmetric = False
    _PATH, _STEPS = LinearPath(), 8

    def __init__(self, channels: int, state_size: int, rng: np.random.Generator) -> None:
        keras.Layer.__init__(self, dtype="float32")
        self.network = ResidualMLP(channels, state_size, max(64, 2 * channels), 2, rng)
        self.built = True

    def _velocity(self, x: Tensor, t: Tensor, state: Tensor) -> Tensor:
        output = self.network({"x": x, "t": t, "condition": state})
        return output + self._PATH.gaussian_gain(t, ops) * x

    def loss(self, p: Prediction, change: Tensor) -> Tensor:
        x_1, noise, state = map(_rows, (ops.stop_gradient(_residual(p, change)), p.noise, p.state))
        x_0, t = noise[:, :-1], noise[:, -1:]
        x_t = combine(self._PATH.coefficients(t, ops), x_1, x_0, None)
        error = self._velocity(x_t, t, state) - combine(self._PATH.rates(t, ops), x_1, x_0, None)
        return super().loss(p, change) + ops.reshape(ops.square(error), ops.shape(change))

    def for_sampling(self, p: Prediction) -> Tensor:
        x, times = p.noise[:, :-1], 1 - np.linspace(1, 0, self._STEPS + 1) ** 1.5
        for t, dt in zip(times.tolist(), np.diff(times).tolist()):
            x, _ = solvers.step(
                lambda x, t: self._velocity(x, t, p.state),
                x,
                ops.full_like(x[:, :1], t),
                dt,
                solvers.SOLVERS["midpoint"],
            )
        return x[..., None]

    def residuals(self, p: Prediction, rng: np.random.Generator) -> np.ndarray:
        return p.parameters[..., 0]


def _rows(tensor: Tensor) -> Tensor:
    return ops.reshape(tensor, (-1, tensor.shape[-1]))


def draw_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """For changes of `shape`, the `noise` of a `Prediction`."""
    gaussian, time = rng.standard_normal(shape, "float32"), rng.random((*shape[:-1], 1), "float32")
    return np.concatenate([gaussian, time], axis=-1)


HEADS: dict[str, Any] = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "mixture": Mixture,
    "negative_binomial": NegativeBinomial,
    "quantized": Quantized,
    "flow": Flow,
}
