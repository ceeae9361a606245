"""The loss of models whose `call` already gives one."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from keras_gen.backend.compiling import Function, Tensor, compiled, to_numpy
from keras_gen.training.batches import SeededDataset


@keras.saving.register_keras_serializable("keras_gen")
class WeightedLoss(keras.Loss):
    """The mean of the losses in `y_pred`, each weighed by its entry in `y_true`."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.mean(y_true * y_pred, axis=-1)


def loss_on(
    model: keras.Model, dataset: SeededDataset, weigh: Function = lambda inputs: 1.0
) -> Callable[[], float]:
    """A function that gives the model's own loss on all of `dataset`, at its current weights."""
    batches = [keras.tree.flatten(dataset[index]) for index in range(len(dataset))]
    structure, loss = dataset[0], model.default_loss()

    def batch_loss(*leaves: Tensor) -> Tensor:
        inputs, target = keras.tree.pack_sequence_as(structure, leaves)
        by_row = ops.reshape(loss.call(target, model(inputs)), (target.shape[0], -1))
        return ops.mean(weigh(inputs) * by_row)

    function = compiled(batch_loss, model)
    return lambda: float(np.mean([to_numpy(function(*batch)) for batch in batches]))
