"""Velocity networks.

Each maps a dictionary to the shape of its `"x"`, `(batch, *shape)`. `"t"` is `(batch, 1)`, and the
optional `"condition"` is `(batch, c)`. So each can be the `network` of a `FlowMatching`.
"""

import math
from typing import Any

import keras
from keras import ops

from keras_gen import checks
from keras_gen.backend import kernels
from keras_gen.backend.compiling import Tensor
from keras_gen.configurable import register
from keras_gen.layers.fourier import FourierFeatures
from keras_gen.layers.initializers import GlorotUniform, dense
from keras_gen.layers.residual import ResidualMLP
from keras_gen.seeds import generator, next_seed

Inputs = dict[str, Tensor]
Shapes = dict[str, tuple]
_TIME_FEATURES = 3


def velocity_inputs(x: Tensor, t: Tensor, condition: Tensor = None) -> Inputs:
    given = condition is not None and condition.shape[-1] > 0
    return {"x": x, "t": t, "condition": condition} if given else {"x": x, "t": t}


def velocity_shapes(shape: tuple[int, ...], n_conditions: int) -> Shapes:
    return {"x": (None, *shape), "t": (None, 1), "condition": (None, n_conditions)}


def _sizes(shapes: Shapes) -> tuple[int, int]:
    """Of an example, and of its condition."""
    return math.prod(shapes["x"][1:]), shapes.get("condition", (0,))[-1]


def _flat(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, math.prod(x.shape[1:])))


def _like(output: Tensor, x: Tensor) -> Tensor:
    return ops.reshape(output, (-1, *x.shape[1:]))


def _time_and_condition(inputs: Inputs) -> list[Tensor]:
    """Time with finer features near t = 1, where the velocity changes fastest."""
    t = inputs["t"]
    features = [2 * t - 1, ops.exp(5 * (t - 1)), ops.exp(25 * (t - 1))]
    return [*features, inputs["condition"]] if "condition" in inputs else features


class _Velocity(keras.Layer):
    def __init__(self, n_units: int, n_layers: int, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.n_units = checks.count("n_units", n_units)
        self.n_layers = checks.count("n_layers", n_layers)
        self.seed = seed

    def get_config(self) -> dict[str, Any]:
        names = ("n_units", "n_layers", "seed")
        return super().get_config() | {name: getattr(self, name) for name in names}


@register
class MLPVelocity(_Velocity):
    """The network of the classic recipe: ELU layers on `[x, t]`.

    It maps `{"x", "t"}`, and optionally a `"condition"`, to the shape of x.

    Args:
        n_units: The width.
        n_layers: The depth.
        seed: Fixes the first weights.

    Example:
        >>> inputs = {"x": keras.ops.ones((5, 2)), "t": keras.ops.ones((5, 1))}
        >>> tuple(kg.layers.MLPVelocity()(inputs).shape)
        (5, 2)
    """

    def __init__(
        self, n_units: int = 64, n_layers: int = 8, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(n_units, n_layers, seed, **kwargs)

    def build(self, input_shape: Shapes) -> None:
        (size, n_conditions), rng = _sizes(input_shape), generator(self.seed)
        widths = [size + 1 + n_conditions] + [self.n_units] * (self.n_layers - 1)
        self.hidden = [dense(width, self.n_units, rng, dtype=self.dtype_policy) for width in widths]
        self.last = dense(self.n_units, size, rng, dtype="float32")

    def call(self, inputs: Inputs) -> Tensor:
        extra = [inputs["condition"]] if "condition" in inputs else []
        h = ops.concatenate([_flat(inputs["x"]), inputs["t"], *extra], axis=1)
        for layer in self.hidden:
            h = kernels.elu(layer(h))
        return _like(self.last(h), inputs["x"])


@register
class ResidualVelocity(ResidualMLP):
    """A `ResidualMLP` on x, t, the condition, and Fourier features that fade in as t grows.

    It maps `{"x", "t"}`, and optionally a `"condition"`, to the shape of x.

    Args:
        n_outputs: The size of an example.
        n_units: The width.
        n_layers: The depth.
        seed: Fixes the first weights.
        fourier: `FourierFeatures` of x, or None. If they are built, then of its first columns.

    Example:
        >>> inputs = {"x": keras.ops.ones((5, 2)), "t": keras.ops.ones((5, 1))}
        >>> tuple(kg.layers.ResidualVelocity(2, fourier=kg.layers.FourierFeatures())(inputs).shape)
        (5, 2)
    """

    def __init__(
        self,
        n_outputs: int,
        n_units: int = 64,
        n_layers: int = 4,
        seed: int | None = None,
        fourier: FourierFeatures | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs = {"autocast": False, "zero_output": True, **kwargs}
        super().__init__(n_outputs, n_units, n_layers, seed, **kwargs)
        self.fourier = fourier

    def build(self, input_shape: Shapes) -> None:
        size, n_conditions = _sizes(input_shape)
        width = size + _TIME_FEATURES + n_conditions
        if self.fourier is not None:
            if not self.fourier.built:
                self.fourier.build((None, size))
            self.frequencies = self.fourier.frequencies
            width += 2 * self.fourier.n_frequencies
        super().build((None, width))

    def call(self, inputs: Inputs) -> Tensor:
        x = _flat(inputs["x"])
        features = [x, *_time_and_condition(inputs)]
        if self.fourier is not None:
            blur = (1 - inputs["t"]) / 2
            features.append(self.fourier(x[:, : self.frequencies.shape[0]], blur=blur))
        return _like(super().call(ops.concatenate(features, axis=1)), inputs["x"])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"fourier": keras.saving.serialize_keras_object(self.fourier)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ResidualVelocity":
        fourier = keras.saving.deserialize_keras_object(config["fourier"])
        return cls(**{**config, "fourier": fourier})


@register
class ConvVelocity(_Velocity):
    """Residual 3 × 3 convolutions for small images or signals, channels last.

    Time, the condition and a summary of the whole image scale and shift every layer's channels.
    It maps `{"x", "t"}`, and optionally a `"condition"`, to the shape of x.

    Args:
        n_units: The width.
        n_layers: The depth.
        seed: Fixes the first weights.

    Example:
        >>> inputs = {"x": keras.ops.ones((5, 4, 4)), "t": keras.ops.ones((5, 1))}
        >>> tuple(kg.layers.ConvVelocity(8, 1)(inputs).shape)
        (5, 4, 4)
    """

    def __init__(
        self, n_units: int = 24, n_layers: int = 3, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(n_units, n_layers, seed, **kwargs)

    def build(self, input_shape: Shapes) -> None:
        *grid, channels = image_shape(input_shape["x"][1:])
        units, rng, depth = self.n_units, generator(self.seed), range(self.n_layers)
        width, policy = _TIME_FEATURES + _sizes(input_shape)[1], self.dtype_policy
        self.first = dense(9 * channels, units, rng, dtype=policy)
        self.places = self.add_weight((*grid, units), GlorotUniform(next_seed(rng)))
        self.context = dense(width, 2 * units, rng, activation="silu", dtype=policy)
        self.shifts = [dense(3 * units, 2 * units, rng, dtype=policy) for _ in depth]
        self.hidden = [dense(9 * units, units, rng, dtype=policy) for _ in depth]
        self.last = dense(units, channels, rng, gain=0, dtype="float32")

    def call(self, inputs: Inputs) -> Tensor:
        x = inputs["x"]
        context = self.context(ops.concatenate(_time_and_condition(inputs), axis=1))
        h = _convolved(ops.reshape(x, (-1, *image_shape(x.shape[1:]))), self.first)
        h = h + ops.cast(self.places, h.dtype)
        for shifts, layer in zip(self.shifts, self.hidden):
            summary = ops.concatenate([context, ops.mean(ops.silu(h), axis=(1, 2))], axis=1)
            gain, shift = ops.split(shifts(summary)[:, None, None], 2, axis=-1)
            h = h + _convolved(ops.silu(h * (1 + gain) + shift), layer)
        return _like(self.last(ops.silu(h)), x)


def image_shape(shape: Any) -> tuple[int, ...]:
    if not 1 <= len(shape) <= 3:
        raise ValueError(
            "network='conv' takes examples of shape (length,), (height, width) or "
            f"(height, width, channels); got {tuple(shape)}."
        )
    return (*shape, 1, 1)[:3]


def _convolved(image: Tensor, layer: keras.layers.Dense) -> Tensor:
    """`layer` on the 3 × 3 neighbours of each pixel."""
    image, kernel, bias = (
        ops.cast(x, layer.compute_dtype) for x in (image, layer.kernel, layer.bias)
    )
    image = ops.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return kernels.conv(image, ops.reshape(kernel, (3, 3, -1, layer.units))) + bias
