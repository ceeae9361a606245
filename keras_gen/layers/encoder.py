"""What a conditional flow works out once for each condition, and not at every solver step."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.flows.arrays import flat
from keras_gen.flows.conditions import Conditions
from keras_gen.flows.gaussian import LinearFit
from keras_gen.layers.initializers import GlorotUniform, dense, weight
from keras_gen.layers.residual import ResidualMLP
from keras_gen.seeds import generator, next_seed

N_LAYERS, N_FEATURES = 3, 32
# Per unit of the network's output. A mean has to be far more exact than the rest.
_MEAN_GAIN, _SCALE_GAIN, _MIXING_GAIN = 0.3, 0.5, 0.6


class ConditionEncoder(keras.Layer):
    """From the inputs that `Conditions` makes, to the velocity network's `(batch, n_features)`.

    With a linear fit to `start` from, the parameters of a `Gaussian` come first in the result.
    A hidden condition gives zeros.
    """

    def __init__(
        self,
        conditions: Conditions,
        summary: keras.Layer | None,
        start: LinearFit | None,
        n_units: int,
        seed: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.summary, self.n_features, self.n_parameters = summary, conditions.width, 0
        self.can_hide, self.vector_size = conditions.dropout > 0, conditions.vector_size
        if summarised := conditions.summarised:
            example = {"observations": ops.zeros((2, *summarised.shape))}
            example |= {"mask": ops.ones((2, summarised.shape[0]))} if summarised.masked else {}
            self.n_features += self._summarise(example, training=False).shape[1]
        if start:
            rng, size = generator(seed), start.slopes.shape[1]
            self.n_parameters = len(start.constant)
            self.slopes = weight(self, start.slopes, trainable=False, dtype="float32")
            self.constant = weight(self, start.constant, dtype="float32")
            self.linear = dense(self.n_features, 2 * size, rng, 0, use_bias=False, dtype="float32")
            sizes = self.n_parameters + N_FEATURES, n_units, N_LAYERS
            self.network = ResidualMLP(*sizes, next_seed(rng), dtype=self.dtype_policy)
            self.network.build((None, self.n_features))
            # Only the Gaussian starts at zero: features would stay there, under the penalty.
            kernel = GlorotUniform(next_seed(rng))(self.network.last.kernel.shape)
            kernel[:, : self.n_parameters] = 0
            self.network.last.kernel.assign(kernel)
            self.n_features += N_FEATURES + 2 * size
        self.built = True

    def _summarise(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        mask = {"mask": inputs["mask"] > 0} if "mask" in inputs else {}
        assert self.summary is not None
        summary = self.summary(inputs["observations"], training=training, **mask)
        return ops.arcsinh(flat(ops.cast(summary, "float32")))  # tame on a rare observation

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        condition = features = inputs["condition"]
        if self.summary is not None:
            features = ops.concatenate([self._summarise(inputs, training), condition], axis=1)
        if self.n_parameters:
            size, output = self.slopes.shape[1], self.network(features)
            gains = np.repeat([_MEAN_GAIN, _SCALE_GAIN, _MIXING_GAIN / size], [size, size, size**2])
            linear = self.linear(features) + ops.pad(condition @ self.slopes, [(0, 0), (0, size)])
            parameters = ops.multiply(output[:, : self.n_parameters], gains.astype("float32"))
            parameters += ops.pad(linear, [(0, 0), (0, size**2)]) + self.constant
            place = parameters[:, : 2 * size]
            if training:  # the Gaussian learns from its likelihood alone
                place = ops.stop_gradient(place)
            parts = [parameters, place[:, :size], place[:, size:] / 2, output[:, -N_FEATURES:]]
            features = ops.concatenate([*parts, features], axis=1)
        if self.can_hide:
            return features * ops.max(condition[:, self.vector_size :], axis=1, keepdims=True)
        return features
