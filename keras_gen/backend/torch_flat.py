"""Update all weights as one tensor. On a small network, torch's cost is per tensor."""

import types
from typing import Any

import keras
import torch

from keras_gen.backend.devices import DEFAULT_OPTIMIZER

_ELEMENTWISE = ("Adam", "SGD", "RMSprop")


def flat_optimizer(optimizer: keras.Optimizer, weights: list[keras.Variable]) -> Any:
    """A stand-in for `optimizer` in `train_step`, or itself if it could tell the weights apart.

    A twin of it updates one flat variable. The weights and the optimizer's own variables become
    views of the twin's, so they are always up to date.
    """
    module, name = type(optimizer).__module__, type(optimizer).__name__
    if not (module.startswith("keras.") and name in _ELEMENTWISE and weights):
        return optimizer
    may_exempt = optimizer.weight_decay and optimizer.name != DEFAULT_OPTIMIZER  # some from decay
    if optimizer.clipnorm or may_exempt or any(w.constraint for w in weights):
        return optimizer
    flat = keras.Variable(_joined([weight.value.detach() for weight in weights]), name="flat")
    twin = optimizer.from_config(optimizer.get_config())
    twin.build([flat])
    groups = [(flat, weights)]
    for whole in twin.variables:  # "iteration", "flat_momentum", ...
        ending = whole.name.removeprefix("flat")
        groups.append((whole, [part for part in optimizer.variables if part.name.endswith(ending)]))
    if not all(_fill(whole, parts) for whole, parts in groups):
        return optimizer
    for whole, parts in groups:
        views = whole.value.data.view(-1).split([part.value.numel() for part in parts])
        for part, view in zip(parts, views):
            view.copy_(part.value.data.reshape(-1))
            part.value.data = view.view(part.value.shape)

    def apply(grads: list, variables: list) -> None:
        grads = [torch.zeros_like(v.value) if g is None else g for g, v in zip(grads, variables)]
        twin.apply([_joined(grads)], [flat])

    return types.SimpleNamespace(apply=apply, scale_loss=twin.scale_loss)


def _joined(tensors: list) -> torch.Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _fill(whole: keras.Variable, parts: list[keras.Variable]) -> bool:
    size = sum(part.value.numel() for part in parts)
    return size == whole.value.numel() and all(part.dtype == whole.dtype for part in parts)
