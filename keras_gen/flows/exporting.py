"""A flow's sampler as a model of its own, which is what Keras can export."""

from typing import Any

import keras

from keras_gen.backend.compiling import Function, Tensor


class Sampler(keras.Model):
    """Calls `function`, which reads the weights of `parts`."""

    def __init__(self, function: Function, parts: list[keras.Layer], **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.function, self.parts, self.built = function, parts, True

    def call(self, noise: Tensor, condition: Tensor = None) -> Tensor:
        return self.function(noise, condition)
