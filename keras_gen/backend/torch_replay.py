"""Record torch operations once and replay them without Keras' Python in between.

Small networks spend half their time in that Python. `torch.compile` removes it too, but takes
longer to compile than a default fit takes to run.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import torch


def record(function: Callable[..., Any], example: Sequence[Any]) -> Callable[..., Any] | None:
    """The operations of `function` on inputs shaped like `example`.

    None where Python reads a tensor's value (a branch, a random seed), since a replay would be
    wrong, and where torch has no `make_fx`, which it calls experimental.
    """
    try:
        from torch.fx.experimental.proxy_tensor import make_fx

        module = make_fx(lambda *tensors: function(*tensors))(*[x.clone() for x in example])
    except (ImportError, RuntimeError):
        return None
    return torch.no_grad()(module.forward)


def replayed_train_function(model: keras.Model) -> Callable[[list], dict]:
    """Keras' own `train_step`, recorded once for each shape of batch."""
    graphs: dict[tuple, Callable[..., Any] | None] = {}

    def record_step(batch: Any) -> Callable[..., Any] | None:
        # Recording runs the step, so its effects are undone.
        variables = [*model.variables, *model.optimizer.variables, *model.metrics_variables]
        before = [variable.value.detach().clone() for variable in variables]
        graph = record(
            lambda *leaves: model.train_step(keras.tree.pack_sequence_as(batch, leaves)),
            keras.tree.flatten(batch),
        )
        for variable, value in zip(variables, before):
            variable.assign(value)
        return graph

    def train_function(batches: list) -> dict:
        for batch in batches:
            leaves = keras.tree.flatten(batch)
            shapes = tuple(leaf.shape for leaf in leaves)
            if shapes not in graphs:
                graphs[shapes] = record_step(batch)
            graph = graphs[shapes]
            logs = graph(*leaves) if graph else model.train_step(batch)
        return logs

    return train_function
