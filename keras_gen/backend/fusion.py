"""Run Keras' own training step many times per call, in each backend's fastest way."""

from collections.abc import Callable
from typing import Any

import keras

from keras_gen.backend.compiling import layer_supports_xla
from keras_gen.backend.devices import NAME, on_cpu, replica_count

# Level 1 compiles sooner, and runs as fast.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 1,
}


def default_jit(model: keras.Model) -> bool | str:
    """XLA where it exists: "auto" would leave it off on TensorFlow's CPU."""
    if NAME == "tensorflow":
        return replica_count(model) == 1 and layer_supports_xla(model)
    return "auto"


def can_fuse(model: keras.Model) -> bool:
    """Keras' fused loop fails under a TensorFlow strategy with several replicas."""
    return not model.run_eagerly and (NAME != "tensorflow" or replica_count(model) == 1)


def trains_on_stacks(model: keras.Model) -> bool:
    """Whether each item fed to `fit` should be `steps_per_execution` stacked batches."""
    return NAME == "tensorflow" and model.jit_compile and model.steps_per_execution > 1


def fused_train_function(model: keras.Model) -> Callable[..., Any] | None:
    """A faster `train_function` for our own datasets, or None where Keras' is the best."""
    if trains_on_stacks(model):
        return _xla_loop(model)
    if replica_count(model) > 1 or model.run_eagerly:
        return None
    if NAME == "jax" and on_cpu() and model.jit_compile and model.steps_per_execution > 1:
        return _wide_scan(model)
    if NAME == "torch":
        from keras_gen.backend.torch_replay import replayed_train_function

        return None if model.jit_compile else replayed_train_function(model)
    return None


def _wide_scan(model: keras.Model) -> Callable[[Any, Any], Any]:
    """The same scan as Keras', but allowed to use 512-bit vectors where the CPU has them."""
    import jax

    def scan(state: Any, batches: Any) -> tuple:
        state, logs = jax.lax.scan(lambda *both: model.train_step(*both)[::-1], state, batches)
        return jax.tree.map(lambda values: values[-1], logs), state

    run = jax.jit(scan, donate_argnums=0, compiler_options=_CPU_OPTIONS)
    return lambda state, iterator: run(state, next(iterator))


def _xla_loop(model: keras.Model) -> Callable[[Any], dict]:
    """Keras loops outside XLA on TensorFlow, which doubles the cost of a small step."""
    import tensorflow as tf

    @tf.function(jit_compile=True, autograph=False)
    def train_on_stack(stack: Any) -> dict:
        def step(index: Any) -> list:
            model.train_step(keras.tree.map_structure(lambda leaf: leaf[index], stack))
            return [index + 1]

        tf.while_loop(lambda index: index < model.steps_per_execution, step, [0])
        return model.get_metrics_result()

    return lambda iterator: train_on_stack(next(iterator))
