"""What kind of device runs the models, and how training is spread over devices."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import keras

NAME: str = keras.backend.backend()
DEFAULT_OPTIMIZER = "default_adam"


@functools.cache
def on_cpu() -> bool:
    if NAME == "jax":
        import jax

        return jax.default_backend() == "cpu"
    if NAME == "tensorflow":
        import tensorflow as tf

        return not tf.config.list_logical_devices("GPU")
    return keras.ops.zeros(()).device.type == "cpu"


def thread_count() -> int:
    """How many tiles are worth running at once."""
    if not on_cpu():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 8)


@contextlib.contextmanager
def one_thread_per_operation() -> Iterator[None]:
    """Keep torch from splitting each small operation while tiles already fill the cores."""
    if NAME != "torch":
        yield
        return
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def replica_count(model: keras.Model) -> int:
    """The number of devices, in all processes, that share each training batch."""
    if NAME == "tensorflow":
        return model.distribute_strategy.num_replicas_in_sync
    distribution = keras.distribution.distribution()
    return distribution.num_model_replicas if distribution else 1


def shard_count() -> int:
    """The number of processes among which Keras deals out the items of a dataset."""
    distribution = keras.distribution.distribution()
    return distribution.num_data_shards if distribution and distribution.auto_shard_dataset else 1


def device_scope(model: keras.Model) -> contextlib.AbstractContextManager:
    """The scope in which the model's weights and optimizer have to be created."""
    if NAME == "tensorflow" and replica_count(model) > 1:
        return model.distribute_strategy.scope()
    return contextlib.nullcontext()


def adam(**options: Any) -> keras.Optimizer:
    """Keras' Adam. Under tf.distribute it would clip each replica's part of the gradient alone."""
    options["name"] = DEFAULT_OPTIMIZER
    if NAME != "tensorflow":
        return keras.optimizers.Adam(**options)
    import tensorflow as tf

    if (replicas := tf.distribute.get_strategy().num_replicas_in_sync) == 1:
        return keras.optimizers.Adam(**options)

    class Adam(keras.optimizers.Adam):
        def apply(self, grads: list, trainable_variables: list | None = None) -> None:
            # Keras sums once more after clipping, a factor that Adam cancels.
            sums = tf.distribute.get_replica_context().all_reduce("SUM", list(grads))
            super().apply(sums, trainable_variables)

    return Adam(epsilon=1e-7 * replicas, **options)


def forget_restored_epoch(model: keras.Model) -> None:
    """After `BackupAndRestore`, every later fit would skip epochs too. Keras has no public cure."""
    model._initial_epoch = None
