"""Run Keras' own training step many times per call, in each backend's fastest way."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_gen.backend.compiling import supports_xla
from keras_gen.backend.devices import NAME, on_cpu, replica_count

_MOST_STEPS = 100
_MOST_BYTES = 2**24
_FUNCTIONS = ("train_function", "test_function", "predict_function")


def default_jit(model: keras.Model, xla_pays: bool) -> bool | str:
    """Keras' own choice, except that it would leave XLA off on TensorFlow's CPU."""
    return supports_xla(model) if xla_pays and NAME == "tensorflow" and on_cpu() else "auto"


def steps_per_call(model: keras.Model, steps_per_epoch: int, batch: Any) -> int:
    """The most that divide the epoch; Keras would overshoot it otherwise."""
    if model.run_eagerly or (NAME == "tensorflow" and replica_count(model) > 1):
        return 1  # Keras' fused loop fails under a strategy with several replicas
    size = sum(4 * math.prod(leaf.shape) for leaf in keras.tree.flatten(batch) if leaf is not None)
    most = max(min(_MOST_STEPS, _MOST_BYTES // size), 1)
    return max(k for k in range(1, most + 1) if steps_per_epoch % k == 0)


@contextlib.contextmanager
def fused(model: keras.Model, steps: int, ours: bool, cache: dict) -> Iterator[int | None]:
    """Within this, `fit` takes `steps` at a call. Afterwards the model is as Keras made it.

    With batches that are `ours`, so all of one shape, a faster `train_function` may stand in for
    Keras'. This yields the number of batches that it wants stacked in each item, if any.
    """
    plain_cpu = on_cpu() and replica_count(model) == 1 and not model.run_eagerly
    faster = ours and plain_cpu and hasattr(model, "train_function")
    stacks = faster and NAME == "tensorflow" and model.jit_compile and steps > 1
    if (key := ("fused", steps, faster)) not in cache:
        cache[key] = dict.fromkeys(_FUNCTIONS) | {"steps_per_execution": steps}
        if stacks:
            cache[key]["train_function"] = _xla_loop(model, steps)
    if faster and NAME == "torch" and not model.jit_compile:
        from keras_gen.backend.torch_replay import replayed_train_function

        cache[key]["train_function"] = replayed_train_function(model)  # weights may have moved
    before = _exchange(model, cache[key])
    try:
        yield steps if stacks else None
    finally:
        cache[key] = _exchange(model, before)


def _exchange(model: keras.Model, attributes: dict[str, Any]) -> dict[str, Any]:
    before = {name: getattr(model, name, None) for name in attributes}
    for name, value in attributes.items():
        setattr(model, name, value)
    return before


def _xla_loop(model: keras.Model, steps: int) -> Callable[[Any], dict]:
    """Keras loops outside XLA on TensorFlow, which is slow on a small network."""
    import tensorflow as tf

    @tf.function(jit_compile=True, autograph=False)
    def train_on_stack(stack: Any) -> dict:
        def step(index: Any) -> list:
            model.train_step(keras.tree.map_structure(lambda leaf: leaf[index], stack))
            return [index + 1]

        tf.while_loop(lambda index: index < steps, step, [0])
        return model.get_metrics_result()

    return lambda iterator: train_on_stack(next(iterator))
