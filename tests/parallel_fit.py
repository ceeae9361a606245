"""Run by test_distributed: fits every model on two CPU devices, or as one of two processes."""

import contextlib
import os
import sys

import numpy as np

from tests import zoo

import keras  # isort: skip

scope = contextlib.nullcontext
if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    scope, replicas = strategy.scope, strategy.num_replicas_in_sync
else:
    if "RANK" in os.environ:
        keras.distribution.initialize()
    distribution = keras.distribution.DataParallel(devices=keras.distribution.list_devices("cpu"))
    keras.distribution.set_distribution(distribution)
    replicas = distribution.num_model_replicas

results = {"replicas": replicas}
for name in zoo.PARALLEL:
    entry = zoo.ALL[name]
    with scope():
        model = entry.make()
    model.fit(entry.data, batch_size=64, **zoo.QUICK)
    results[name] = zoo.trained_result(name, model)
np.savez(f"{sys.argv[1]}/rank_{os.environ.get('RANK', 0)}.npz", **results)
