"""Record torch operations once and replay them without Keras' Python in between.

Small networks spend half their time in that Python. `torch.compile` removes it too, but takes
longer to compile than a default fit takes to run.
"""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import keras
import torch

from keras_gen.backend import torch_flat


def record(function: Callable[..., Any], example: Sequence[Any]) -> Callable[..., Any] | None:
    """The operations of `function` on inputs shaped like `example`.

    None where Python reads a tensor's value (a branch, a random seed), since a replay would be
    wrong, and where torch has no `make_fx`, which it calls experimental.
    """
    try:
        from torch.fx.experimental.proxy_tensor import make_fx

        module = make_fx(lambda *tensors: function(*tensors))(*[x.clone() for x in example])
    except (ImportError, AttributeError, RuntimeError):
        return None
    # A plain namespace in place of the module, whose attributes are slow to look up.
    names = [node.target for node in module.graph.find_nodes(op="get_attr")]
    tensors = types.SimpleNamespace(**{name: getattr(module, name) for name in names})
    return torch.inference_mode()(functools.partial(type(module).forward, tensors))


def replayed_train_function(model: keras.Model) -> Callable[[list], dict]:
    """Keras' own `train_step`, recorded on the first batch. All have its shape."""
    steps: list[Callable[[Any], dict]] = []

    def train_function(batches: list) -> dict:
        if not steps:
            steps.append(_recorded_step(model, batches[0]))
        return [steps[0](batch) for batch in batches][-1]

    return train_function


def _recorded_step(model: keras.Model, example: Any) -> Callable[[Any], dict]:
    def step(*leaves: Any) -> dict:
        return model.train_step(keras.tree.pack_sequence_as(example, leaves))

    optimizer = model.optimizer
    variables = [*model.variables, *optimizer.variables, *model.metrics_variables]
    before = [variable.value.detach().clone() for variable in variables]
    model.optimizer = torch_flat.flat_optimizer(optimizer, model.trainable_weights)
    try:
        replay = record(step, keras.tree.flatten(example))
    finally:
        model.optimizer = optimizer
    for variable, value in zip(variables, before):  # recording has run the step
        variable.assign(value)
    return model.train_step if replay is None else lambda batch: replay(*keras.tree.flatten(batch))
