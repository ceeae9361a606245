"""One way to compile a function of tensors on every backend."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_gen.backend.devices import NAME, on_cpu
from keras_gen.backend.forks import claim_backend

Tensor = Any
Function = Callable[..., Any]

# Tracing touches state on the layers, so one thread traces at a time.
_TRACING = threading.RLock()


def compiled(function: Function, layer: keras.Layer) -> Function:
    """Compile `function`, which takes arrays or tensors and reads the weights of `layer`.

    The result always sees the current weights, and may be called from several threads.
    """
    claim_backend()
    if getattr(layer, "run_eagerly", False):
        return lambda *arrays: function(*map(keras.ops.convert_to_tensor, arrays))
    make = {"jax": _jax_function, "tensorflow": _tensorflow_function, "torch": _torch_function}
    by_shape: dict[tuple, Function] = {}

    def call(*arrays: Tensor) -> Any:
        claim_backend()
        shapes = tuple(tuple(array.shape) for array in arrays)
        if shapes not in by_shape:
            with _TRACING:
                if shapes not in by_shape:
                    by_shape[shapes] = make[NAME](function, layer, arrays)
        return by_shape[shapes](*arrays)

    return call


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Like `ops.convert_to_numpy`, without its copy. The result may be read-only."""
    return tensor.detach().cpu().numpy() if hasattr(tensor, "detach") else np.asarray(tensor)


def supports_xla(layer: keras.Layer) -> bool:
    """Whether Keras would allow it: it does not on Metal or with op determinism, say."""
    probe = keras.Model()
    probe.inner = layer
    with warnings.catch_warnings(action="ignore"):
        probe.jit_compile = True
    return probe.jit_compile


def torch_any_batch() -> dict[int, Any]:
    """For `torch.export`: an input whose first axis may have any length."""
    import torch

    return {0: torch.export.Dim.DYNAMIC}


def _jax_function(function: Function, layer: keras.Layer, example: tuple) -> Function:
    import jax

    variables = layer.variables

    def stateless(values: list[Tensor], *arrays: Tensor) -> Any:
        with keras.StatelessScope(list(zip(variables, values)), collect_losses=True):
            return function(*arrays)

    def values() -> list[Tensor]:
        return [variable.value for variable in variables]

    executable = jax.jit(stateless).lower(values(), *example).compile()
    return lambda *arrays: executable(values(), *arrays)


def _tensorflow_function(function: Function, layer: keras.Layer, example: tuple) -> Function:
    import tensorflow as tf

    turned_off = getattr(layer, "compiled", False) and not layer.jit_compile
    xla = supports_xla(layer) and not turned_off
    graph = tf.function(function, jit_compile=xla, autograph=False)
    concrete = graph.get_concrete_function(*map(tf.convert_to_tensor, example))
    return lambda *arrays: concrete(*map(tf.convert_to_tensor, arrays))


def _torch_function(function: Function, layer: keras.Layer, example: tuple) -> Function:
    import torch

    from keras_gen.backend.torch_replay import record

    device = keras.ops.zeros(()).device

    def tensors(arrays: tuple) -> list[Tensor]:
        return [
            torch.tensor(array, device=device) if isinstance(array, np.ndarray) else array
            for array in arrays
        ]

    with torch.no_grad():
        graph = record(function, tensors(example)) if on_cpu() else None
    run = graph or torch.no_grad()(function)
    return lambda *arrays: run(*tensors(arrays))
