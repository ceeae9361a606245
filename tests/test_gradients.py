"""Tensors in, tensors out: gradients against differences of the NumPy results, and export."""

import functools

import numpy as np
import pytest

import keras_gen as kg
from tests import matrix, zoo

import keras  # isort: skip

BACKEND = keras.backend.backend()
RNG = np.random.default_rng(0)
THETA = np.column_stack([RNG.uniform(-1, 1, 500), RNG.lognormal(size=500)])
OBSERVED = RNG.normal(THETA)


@functools.cache
def posterior():
    flow = kg.FlowMatching(8, 1, bounds=([-1, 0], [1, None]), seed=0)
    flow.fit(THETA, condition=OBSERVED, epochs=1, steps_per_epoch=50, verbose=0)
    return flow


def gradient(function, x):
    """Of the sum, by the framework's own means."""
    x = keras.ops.convert_to_tensor(x.astype("float32"))
    if BACKEND == "jax":
        import jax

        return jax.jit(jax.grad(lambda x: function(x).sum()))(x)
    if BACKEND == "torch":
        import torch

        return torch.autograd.grad(function(x.requires_grad_()).sum(), x)[0]
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: posterior().velocity(x, 0.7, condition=OBSERVED[0]),
        lambda x: posterior().run(x, 2, condition=OBSERVED[:3]),
        lambda x: posterior().invert(x, 2, condition=OBSERVED[0]),
        lambda x: posterior().log_prob(x, 2, "midpoint", condition=OBSERVED[0]),
        lambda x: posterior().log_prob(THETA[:3], 2, "midpoint", condition=x),
        lambda x: zoo.trained("flow").log_prob(x, 1, "midpoint"),
        lambda x: zoo.trained("mlp").log_prob(x, 1, "euler"),
    ],
    ids=["velocity", "run", "invert", "log_prob", "likelihood", "prior", "mlp"],
)
def test_gradients_equal_differences(function):
    x = np.array([[0.0, 1], [-0.8, 0.4], [0.5, 2]])
    result = function(keras.ops.convert_to_tensor(x.astype("float32")))
    assert keras.ops.is_tensor(result)
    np.testing.assert_allclose(keras.ops.convert_to_numpy(result), function(x), 2e-3, 2e-3)
    changes = [function(x + step) - function(x - step) for step in 3e-3 * np.eye(2)]
    expected = np.reshape(changes, (2, 3, -1)).sum(axis=2).T / 6e-3
    np.testing.assert_allclose(
        keras.ops.convert_to_numpy(gradient(function, x)), expected, 0.02, 5e-3
    )


def test_the_exported_sampler_gives_the_same_samples(tmp_path):
    flow, noise = posterior(), np.random.default_rng(0).standard_normal((5, 2), "float32")
    inputs = noise, np.tile(OBSERVED[0], (5, 1)).astype("float32")
    if BACKEND == "torch":
        import torch

        flow.export(path := tmp_path / "sampler.pt2", "torch", verbose=False, steps=2)
        served = torch.export.load(path).module()(*map(torch.tensor, inputs)).detach()
    else:
        matrix.require_backend("tensorflow")
        import tensorflow as tf

        flow.export(tmp_path / "sampler", verbose=False, steps=2)
        loaded = tf.saved_model.load(tmp_path / "sampler")  # it owns the weights
        served = loaded.serve(*inputs)
    np.testing.assert_allclose(served, flow.sample(5, 2, seed=0, condition=OBSERVED[0]), 1e-3, 1e-3)
