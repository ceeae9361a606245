"""Output heads: from a network's features to a distribution over each channel's value."""

import math
from statistics import NormalDist
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Tensor, to_numpy
from keras_gen.configurable import register
from keras_gen.flows.matching import FlowMatcher
from keras_gen.flows.solvers import Midpoint
from keras_gen.layers.initializers import dense
from keras_gen.layers.velocity import ResidualVelocity, velocity_inputs, velocity_shapes
from keras_gen.seeds import Seed, generator

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
_LOG_SCALES = (-7.0, 5.0)
_GAIN = 0.1  # not 0: after features that start at zero too, no gradient would ever flow
_OCTILES = [NormalDist().inv_cdf(k / 8) for k in range(1, 8)]


class Head(keras.Layer):
    """The last layer of a network that predicts a distribution: value = location + scale · z.

    It maps features `(..., width)` to parameters `(..., channels, k)`: the location, the log of the
    scale, then those of z. A subclass says how z is distributed, in `standard_loss` and
    `standard_sample`, and in `initial_shape` if z has parameters.

    Args:
        channels: The number of values to predict at each position.
        project: Whether a dense layer makes the parameters. If not, `call` is given them as `raw`.
        antithetic: Whether neighbours along the first axis draw opposite noise, where the head
            has any that is symmetric. Among paths of one series, that steadies the median.
        seed: Fixes the first weights.

    Attributes:
        initial_shape: The raw parameters of z before training.
        discrete: Whether the values are counts.

    Example:
        >>> class LaplaceHead(kg.layers.Head):
        ...     def standard_loss(self, z, shape):
        ...         return keras.ops.abs(z) + 0.693147
        ...     def standard_sample(self, shape, rng):
        ...         return rng.laplace(size=shape.shape[:-1])
        >>> head = LaplaceHead(channels=3)
        >>> parameters = head(np.zeros((5, 16)))
        >>> tuple(parameters.shape)
        (5, 3, 2)
    """

    initial_shape: tuple[float, ...] = ()
    discrete = False

    def __init__(
        self,
        channels: int = 1,
        project: bool = True,
        antithetic: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.channels = checks.count("channels", channels)
        self.project = project
        self.antithetic = antithetic
        self.seed = seed

    def build(self, features_shape: tuple) -> None:
        if self.project:
            start = np.tile([0, 0, *self.initial_shape], self.channels).astype("float32")
            rng = generator(self.seed)
            self.dense = dense(features_shape[-1], len(start), rng, _GAIN, dtype="float32")
            self.dense.bias.assign(start)

    def call(
        self,
        features: Tensor,
        targets: Tensor = None,
        raw: Tensor = None,
        offset: Tensor = None,
        unit: Tensor = None,
    ) -> Tensor:
        """With `targets`, their mean loss is added to the model's.

        A model that rescales its data says how: the user's value is (offset + value) · unit.
        """
        if self.project:
            raw = ops.stack(ops.split(self.dense(features), self.channels, axis=-1), axis=-2)
        location, log_scale = raw[..., :1], ops.clip(raw[..., 1:2], *_LOG_SCALES)
        offset = ops.zeros_like(location) if offset is None else offset[..., None]
        unit = ops.ones_like(location) if unit is None else unit[..., None]
        parameters = ops.concatenate([location, log_scale, raw[..., 2:]], axis=-1)
        parameters = self.constrain(parameters, features, offset, unit)
        if targets is not None:
            self.add_loss(ops.mean(self.loss(targets, parameters)))
        return parameters

    def constrain(
        self, parameters: Tensor, features: Tensor, offset: Tensor, unit: Tensor
    ) -> Tensor:
        """Whatever else `loss` and `sample` need of the parameters."""
        return parameters

    def standard_loss(self, z: Tensor, shape: Tensor) -> Tensor:
        """What a subclass implements, on tensors: -log p(z).

        Args:
            z: `(..., channels)`.
            shape: Its parameters, along one more axis.

        Returns:
            `(..., channels)`.
        """
        raise NotImplementedError

    def standard_sample(self, shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """What a subclass implements, on arrays: draws of z.

        Args:
            shape: Its parameters, `(..., channels, n)`.
            rng: The source of all noise.

        Returns:
            `(..., channels)`.
        """
        raise NotImplementedError

    def loss(self, y: Tensor, parameters: Tensor, noise: Tensor = None) -> Tensor:
        """The negative log likelihood of each value.

        Args:
            y: The values, `(..., channels)`.
            parameters: What the head gave.
            noise: For a head whose loss is random, what `draw_noise` gave.

        Returns:
            A tensor `(..., channels)`.

        Example:
            >>> round(float(keras.ops.mean(head.loss(np.ones((5, 3)), parameters))), 2)
            1.69
        """
        z = _standardized(y, parameters)
        return self.standard_loss(z, parameters[..., 2:]) + parameters[..., 1]

    def mean(self, parameters: Tensor) -> np.ndarray:
        """The mean of each value.

        Args:
            parameters: What the head gave.

        Returns:
            An array `(..., channels)`.

        Example:
            >>> head.mean(parameters).shape
            (5, 3)
        """
        return ops.convert_to_numpy(parameters)[..., 0]

    def sample(self, parameters: Tensor, seed: Seed = None) -> np.ndarray:
        """One draw of each value.

        Args:
            parameters: What the head gave.
            seed: A number or a NumPy generator, which makes the draws repeatable.

        Returns:
            An array `(..., channels)`.

        Example:
            >>> head.sample(parameters, seed=0).shape
            (5, 3)
        """
        rng, parameters = generator(seed), ops.convert_to_tensor(parameters, "float32")
        noise = ops.convert_to_tensor(self.draw_noise(rng, tuple(parameters.shape[:-1])))
        return self.draw(to_numpy(self.transport(parameters, noise)), rng)

    # `sample` in three steps, so that a model can compile the middle one, which is on tensors.

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.zeros((*shape[:-1], 1), "float32")

    def transport(self, parameters: Tensor, noise: Tensor) -> Tensor:
        return parameters

    def draw(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        z = self.standard_sample(parameters[..., 2:], rng)
        return parameters[..., 0] + np.exp(parameters[..., 1]) * z

    def draw_at(
        self, parameters: np.ndarray, scores: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Like `draw`, but high where the unit Gaussian `scores` are, which series can share."""
        draws = np.sort([self.draw(parameters, rng) for _ in range(len(_OCTILES) + 1)], axis=0)
        return np.take_along_axis(draws, np.searchsorted(_OCTILES, scores)[None], axis=0)[0]

    def _paired(self, draws: np.ndarray) -> np.ndarray:
        if self.antithetic:
            draws[1::2] = -draws[:-1:2]
        return draws

    def get_config(self) -> dict[str, Any]:
        names = ("channels", "project", "antithetic", "seed")
        return super().get_config() | {name: getattr(self, name) for name in names}


def _standardized(y: Tensor, parameters: Tensor) -> Tensor:
    return (_shaped(y, parameters) - parameters[..., 0]) * ops.exp(-parameters[..., 1])


def _shaped(y: Tensor, parameters: Tensor) -> Tensor:
    """Without its axis of channels, `y` would be broadcast against the whole batch."""
    return ops.reshape(ops.cast(y, "float32"), ops.shape(parameters[..., 0]))


def _gaussian_loss(z: Tensor) -> Tensor:
    return 0.5 * ops.square(z) + _LOG_ROOT_2PI


def _pick(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    cumulative = np.exp(logits - logits.max(axis=-1, keepdims=True)).cumsum(axis=-1)
    return (cumulative < rng.random((*logits.shape[:-1], 1)) * cumulative[..., -1:]).sum(axis=-1)


@register
class GaussianHead(Head):
    """A Gaussian. Its parameters are the mean and the log of the standard deviation.

    Its arguments and methods are those of `Head`.

    Example:
        >>> tuple(kg.layers.GaussianHead(channels=3)(np.zeros((5, 16))).shape)
        (5, 3, 2)
    """

    def standard_loss(self, z: Tensor, shape: Tensor) -> Tensor:
        return _gaussian_loss(z)

    def standard_sample(self, shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._paired(rng.standard_normal(shape.shape[:-1]))


@register
class StudentTHead(Head):
    """Student's t, for values with outliers. It learns its 2.1 to 32 degrees of freedom.

    Its arguments and methods are those of `Head`.

    Example:
        >>> tuple(kg.layers.StudentTHead(channels=3)(np.zeros((5, 16))).shape)
        (5, 3, 3)
    """

    initial_shape = (0.0,)

    def constrain(
        self, parameters: Tensor, features: Tensor, offset: Tensor, unit: Tensor
    ) -> Tensor:
        df = 2.1 + 30 * ops.sigmoid(parameters[..., 2:] - 2)
        return ops.concatenate([parameters[..., :2], df], axis=-1)

    def standard_loss(self, z: Tensor, shape: Tensor) -> Tensor:
        df = shape[..., 0]
        normaliser = ops.lgamma(df / 2) - ops.lgamma((df + 1) / 2) + 0.5 * ops.log(math.pi * df)
        return normaliser + (df + 1) / 2 * ops.log1p(ops.square(z) / df)

    def standard_sample(self, shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # Bailey's polar method uses the same draws whatever df is, unlike `rng.standard_t`.
        df = shape[..., 0]
        radius, angle = 1 - rng.random((2, *df.shape), "float32")
        radius = np.abs(self._paired(radius))
        return np.sqrt(df * (radius ** (-2 / df) - 1)) * self._paired(np.cos(2 * np.pi * angle))

    def draw_at(
        self, parameters: np.ndarray, scores: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The quantiles at `scores`, in a close approximation."""
        location, log_scale, df = np.moveaxis(parameters, -1, 0)
        size = np.sqrt(df * np.expm1(scores**2 * (df - 1.5) / (df - 1) ** 2))
        return location + np.exp(log_scale) * np.copysign(size, scores)


@register
class MixtureHead(Head):
    """Four Gaussians, for skew or several modes. z has their logits, means and log scales.

    Its arguments and methods are those of `Head`.

    Example:
        >>> tuple(kg.layers.MixtureHead(channels=3)(np.zeros((5, 16))).shape)
        (5, 3, 14)
    """

    initial_shape = (0, 0, 0, 0, -1, -0.3, 0.3, 1, -0.3, -0.7, -0.7, -0.3)

    def standard_loss(self, z: Tensor, shape: Tensor) -> Tensor:
        logits, means, log_scales = ops.split(shape, 3, axis=-1)
        log_scales = ops.maximum(log_scales, -6.0)
        each = _gaussian_loss((z[..., None] - means) * ops.exp(-log_scales)) + log_scales
        return -ops.logsumexp(ops.log_softmax(logits) - each, axis=-1)

    def standard_sample(self, shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        logits, *rest = np.split(shape, 3, axis=-1)
        chosen = _pick(logits, rng)[..., None]
        mean, log_scale = (np.take_along_axis(part, chosen, -1)[..., 0] for part in rest)
        noise = self._paired(rng.standard_normal(mean.shape))
        return mean + np.exp(np.clip(log_scale, -6, 3)) * noise

    def mean(self, parameters: Tensor) -> np.ndarray:
        parameters = ops.convert_to_numpy(parameters)
        logits, means, _ = np.split(parameters[..., 2:], 3, axis=-1)
        shares = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return parameters[..., 0] + np.exp(parameters[..., 1]) * np.average(means, -1, shares)


@register
class NegativeBinomialHead(Head):
    """A negative binomial, for counts. Its first parameter is their mean.

    The others are that mean and the size in counts, and the offset and the unit of the values.

    Its arguments and methods are those of `Head`.

    Example:
        >>> head = kg.layers.NegativeBinomialHead()
        >>> counts = head.sample(head(np.zeros((50, 16))), seed=0)
        >>> bool((counts == counts.round()).all())
        True
    """

    discrete = True

    def constrain(
        self, parameters: Tensor, features: Tensor, offset: Tensor, unit: Tensor
    ) -> Tensor:
        level = ops.softplus(4 * (offset + parameters[..., :1])) / 4 + 1e-4
        size = ops.square(level + 0.5) * ops.exp(-2 * parameters[..., 1:2])
        size = 1e-2 + size / (1 + size / 1e4)
        unit = unit * ops.ones_like(size)
        return ops.concatenate([level - offset, unit * level, size, offset, unit], axis=-1)

    def loss(self, y: Tensor, parameters: Tensor, noise: Tensor = None) -> Tensor:
        _, mean, size, offset, unit = ops.unstack(parameters, 5, axis=-1)
        count = ops.stop_gradient(
            ops.maximum(ops.round(unit * (offset + _shaped(y, parameters))), 0.0)
        )
        choices = ops.lgamma(size) + ops.lgamma(count + 1) - ops.lgamma(count + size)
        return choices + size * ops.log1p(mean / size) + count * ops.log1p(size / mean)

    def draw(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        _, mean, size, offset, unit = np.moveaxis(parameters.astype("float64"), -1, 0)
        return rng.poisson(np.minimum(rng.gamma(size, mean / size), 1e15)) / unit - offset


@register
class QuantizedHead(Head):
    """A softmax over 128 bins of z, finest near zero, for any shape of one value.

    Its loss is that of the bin, plus a Gaussian one that trains the location and the scale.

    Its arguments and methods are those of `Head`.

    Example:
        >>> tuple(kg.layers.QuantizedHead(channels=3)(np.zeros((5, 16))).shape)
        (5, 3, 130)
    """

    _BINS, _EDGE = 128, 3.5  # the bins are even in arcsinh(z)
    initial_shape = tuple(np.maximum(-0.5 * np.sinh(np.linspace(-_EDGE, _EDGE, _BINS)) ** 2, -12))

    def standard_loss(self, z: Tensor, shape: Tensor) -> Tensor:
        place = (ops.arcsinh(ops.stop_gradient(z)) / self._EDGE + 1) / 2
        bins = ops.cast(ops.clip(place * self._BINS, 0, self._BINS - 1), "int32")
        chosen = ops.sum(ops.one_hot(bins, self._BINS) * ops.log_softmax(shape), axis=-1)
        return _gaussian_loss(z) - chosen

    def standard_sample(self, shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        place = (_pick(shape, rng) + rng.random(shape.shape[:-1])) / self._BINS
        return np.sinh((2 * place - 1) * self._EDGE)


@register
class FlowHead(Head):
    """Any shape, over all channels jointly, by flow matching given the features.

    Its loss is the flow's, plus a Gaussian one that trains the location and the scale. That loss
    has weights, so train the head with `targets=`, or with its `loss` in `compute_loss`.

    Its arguments and methods are those of `Head`.

    Example:
        >>> head, x, y = kg.layers.FlowHead(channels=2), keras.Input((16,)), keras.Input((2,))
        >>> model = keras.Model([x, y], head(x, targets=y))  # compile it without a loss
        >>> head.sample(head(np.zeros((5, 16))), seed=0).shape
        (5, 2)
    """

    _MATCHER, _STEPS = FlowMatcher(time_power=1.5, gaussian_skip=True), 8

    def build(self, features_shape: tuple) -> None:
        super().build(features_shape)
        channels = self.channels
        self.network = ResidualVelocity(
            channels, max(64, 2 * channels), 2, self.seed, dtype="float32"
        )
        self.network.build(velocity_shapes((channels,), features_shape[-1]))
        self.seeds = keras.random.SeedGenerator(self.seed) if self.project else None

    def constrain(
        self, parameters: Tensor, features: Tensor, offset: Tensor, unit: Tensor
    ) -> Tensor:
        shared = ops.repeat(features[..., None, :], self.channels, axis=-2)
        return ops.concatenate([parameters, shared], axis=-1)

    def _velocity(self, x: Tensor, t: Tensor, parameters: Tensor) -> Tensor:
        output = self.network(velocity_inputs(x, t, _rows(parameters[..., 0, 2:])))
        return self._MATCHER.velocity(output, x, t)

    def loss(self, y: Tensor, parameters: Tensor, noise: Tensor = None) -> Tensor:
        """`noise` is from `draw_noise`. Without it, Keras draws some."""
        z, path = _standardized(y, parameters), self._MATCHER.path
        x_1 = _rows(ops.stop_gradient(z))
        if noise is None:
            x_0 = keras.random.normal(ops.shape(x_1), seed=self.seeds)
            t = keras.random.uniform((ops.shape(x_1)[0], 1), seed=self.seeds)
        else:
            x_0, t = _rows(noise)[:, :-1], _rows(noise)[:, -1:]
        velocity = self._velocity(path.interpolate(x_0, x_1, t), t, parameters)
        error = ops.reshape(velocity - path.velocity(x_0, x_1, t), ops.shape(z))
        return _gaussian_loss(z) + parameters[..., 1] + ops.square(error)

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """A Gaussian for each channel, then a uniform time."""
        parts = rng.standard_normal(shape, "float32"), rng.random((*shape[:-1], 1), "float32")
        return np.concatenate(parts, axis=-1)

    def transport(self, parameters: Tensor, noise: Tensor) -> Tensor:
        z = Midpoint().integrate(
            lambda x, t: self._velocity(x, t, parameters),
            _rows(noise)[:, :-1],
            self._MATCHER.time_grid(self._STEPS),
        )
        z = ops.reshape(z, ops.shape(parameters[..., :1]))
        return ops.concatenate([parameters[..., :2], z], axis=-1)

    def standard_sample(self, shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return shape[..., 0]


def _rows(tensor: Tensor) -> Tensor:
    return ops.reshape(tensor, (-1, tensor.shape[-1]))


@register
class NegativeLogLikelihood(keras.Loss):
    """The loss of a head, for `compile`. Targets are `(..., channels)`.

    Args:
        head: The model's last layer.

    Example:
        >>> head = kg.layers.GaussianHead()
        >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(8, "tanh"), head])
        >>> model.compile("adam", kg.layers.NegativeLogLikelihood(head))
        >>> x = np.random.default_rng(0).normal(size=(32, 3))
        >>> history = model.fit(x, x.sum(axis=1), verbose=0)
        >>> head.sample(model(x)).shape
        (32, 1)
    """

    def __init__(self, head: Head, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.head = head.from_config({**head.get_config(), "project": False})
        self.head.build((None, 1))
        if self.head.weights:  # a loaded model could not share them with its loss
            raise ValueError(
                f"The loss of a {type(head).__name__} has weights. Call the head with targets=, "
                "or call its `loss` in `compute_loss`."
            )

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.mean(self.head.loss(y_true, y_pred), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"head": keras.saving.serialize_keras_object(self.head)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "NegativeLogLikelihood":
        return cls(**{**config, "head": keras.saving.deserialize_keras_object(config["head"])})


HEADS: dict[str, type[Head]] = {
    "gaussian": GaussianHead,
    "student_t": StudentTHead,
    "mixture": MixtureHead,
    "negative_binomial": NegativeBinomialHead,
    "quantized": QuantizedHead,
    "flow": FlowHead,
}
