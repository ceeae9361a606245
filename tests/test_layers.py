"""The public layers, in a user's own models."""

import numpy as np
import pytest
from scipy import stats

import keras_gen as kg
from keras_gen.backend import kernels
from keras_gen.layers.heads import HEADS
from tests import zoo

import keras  # isort: skip

once = pytest.mark.once
array = keras.ops.convert_to_numpy
X = np.random.default_rng(0).standard_normal((2, 9, 3), "float32")


def scrambled(layer):
    rng = np.random.default_rng(0)
    layer.set_weights([rng.normal(0, 0.5, weights.shape) for weights in layer.get_weights()])
    return layer


@pytest.mark.parametrize(("width", "dilation"), [(1, 1), (3, 1), (2, 4)])
def test_the_causal_layer_equals_conv1d(width, dilation):
    ours = kg.layers.CausalConv1D(4, width, dilation)
    theirs = keras.layers.Conv1D(4, width, padding="causal", dilation_rate=dilation)
    for layer in (ours, theirs):
        layer.build(X.shape)
    np.testing.assert_allclose(array(scrambled(ours)(X)), array(scrambled(theirs)(X)), atol=1e-5)


def test_the_fast_kernels_and_their_gradients_equal_keras_own():
    ops, x = keras.ops, keras.ops.convert_to_tensor(3 * X[..., None])
    kernel = ops.convert_to_tensor(X[0].reshape(3, 3, 1, 3))
    for ours, theirs in (
        (kernels.elu, ops.elu),
        (kernels.sine, lambda turns: ops.sin(2 * np.pi * turns)),
        (lambda x: kernels.conv(x, kernel), lambda x: ops.conv(x, kernel)),
    ):
        np.testing.assert_allclose(array(ours(x)), array(theirs(x)), atol=2e-5)
        np.testing.assert_allclose(array(ops.grad(ours)(x)), array(ops.grad(theirs)(x)), atol=2e-3)


def test_a_block_is_causal_and_its_step_equals_its_call():
    block = kg.layers.WaveNetBlock(dilation_rate=4)
    block.build(X.shape)
    whole, x = array(scrambled(block)(X)), keras.ops.convert_to_tensor(X)
    np.testing.assert_allclose(array(block.step(x[:, 2], x[:, 6])), whole[:, 6], atol=1e-5)
    changed = array(block(X + (np.arange(9) == 2)[:, None].astype("float32")))
    assert list(np.flatnonzero(np.abs(changed - whole).max(axis=(0, 2)) > 1e-6)) == [2, 6]


def test_blurred_fourier_features_are_their_mean_under_noise():
    layer, x = kg.layers.FourierFeatures(5, scale=2, seed=0), X[0, :1]
    sharp, phases = array(layer(x)), x @ layer.get_weights()[0]
    np.testing.assert_allclose(sharp, np.hstack([np.sin(phases), np.cos(phases)]), atol=2e-5)
    noisy = x + 0.3 * np.random.default_rng(0).standard_normal((50_000, 3), "float32")
    blurred = array(layer(x, blur=np.full((1, 1), 0.3, "float32")))
    np.testing.assert_allclose(blurred[0], array(layer(noisy)).mean(axis=0), atol=0.015)


def saved_and_loaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


@pytest.mark.parametrize("name", [n if n == "flow" else pytest.param(n, marks=once) for n in HEADS])
def test_a_functional_model_of_the_layers_trains_and_is_saved_whole(name, tmp_path):
    inputs, head = keras.Input((None, 2)), HEADS[name](channels=2, seed=0)
    h = keras.layers.Concatenate()([inputs, kg.layers.FourierFeatures(3)(inputs)])
    h = kg.layers.WaveNetBlock(2)(kg.layers.CausalConv1D(8, 3)(h))
    h, x = h + kg.layers.ResidualMLP(8, 8, 1)(h), np.random.default_rng(0).poisson(3, (64, 10, 2))
    x = x.astype("float32")
    if name == "flow":
        with pytest.raises(ValueError, match="targets="):
            kg.layers.NegativeLogLikelihood(head)
        model, loss = keras.Model(inputs, head(h, targets=inputs)), None
    else:
        model, loss = keras.Model(inputs, head(h)), kg.layers.NegativeLogLikelihood(head)
    model.compile(keras.optimizers.Adam(0.02), loss)
    losses = model.fit(x, x, batch_size=8, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]
    loaded = saved_and_loaded(model, tmp_path)
    np.testing.assert_array_equal(array(loaded(x)), array(model(x)))
    draws = (each.layers[-1].sample(each(x), seed=0) for each in (loaded, model))
    np.testing.assert_array_equal(*draws)
    assert loaded.evaluate(x, x, verbose=0) == pytest.approx(model.evaluate(x, x, verbose=0), 0.2)


@once
def test_residual_networks_learn_behind_a_relu():
    first, second = (kg.layers.ResidualMLP(n, 8, 1, seed=n) for n in (4, 1))
    model = keras.Sequential([keras.Input((2,)), first, keras.layers.ReLU(), second])
    model.compile(keras.optimizers.Adam(0.02), "mse")
    x = np.random.default_rng(0).normal(size=(256, 2))
    assert model.fit(x, x[:, :1], epochs=10, verbose=0).history["loss"][-1] < 0.1


@once
@pytest.mark.parametrize(
    "make",
    [
        lambda: kg.layers.MLPVelocity(8, 2),
        lambda: kg.layers.ConvVelocity(4, 1),
        lambda: kg.layers.ResidualVelocity(16, 8, 1, fourier=kg.layers.FourierFeatures(3)),
    ],
)
def test_a_velocity_layer_can_be_a_flows_network(make, tmp_path):
    flow = kg.FlowMatching(network=make())
    flow.fit(zoo.IMAGES, **zoo.QUICK)
    scrambled(flow).save(tmp_path / "flow.keras")
    loaded = kg.load(tmp_path / "flow.keras")
    np.testing.assert_array_equal(loaded.sample(3, 2, seed=0), flow.sample(3, 2, seed=0))


def head_and_parameters(kind, n):
    head = kind(project=False)
    raw = np.tile(np.array([0.3, -0.2, *head.initial_shape], "float32"), (n, 1, 1))
    offset, unit = np.full((2, n, 1), [[[2.0]], [[1.5]]], "float32")
    return head, head(np.zeros((n, 4), "float32"), raw=raw, offset=offset, unit=unit)


@pytest.mark.parametrize(
    "kind",
    [*map(HEADS.get, ["gaussian", "student_t", "mixture", "negative_binomial"]), zoo.LaplaceHead],
)
def test_a_head_samples_from_its_own_likelihood(kind):
    grid = np.arange(60) / 1.5 - 2 if kind.discrete else np.linspace(-40, 40, 8001)
    head, parameters = head_and_parameters(kind, len(grid))
    loss = head.loss(keras.ops.convert_to_tensor(grid[:, None], "float32"), parameters)
    shares = np.exp(-array(loss))[:, 0] * (1 if kind.discrete else 0.01)
    assert shares.sum() == pytest.approx(1, abs=1e-3)
    assert head.mean(array(parameters))[0, 0] == pytest.approx(shares @ grid, abs=0.01)
    draws = np.sort(head.sample(head_and_parameters(kind, 20_000)[1], seed=0)[:, 0])
    assert np.abs(np.searchsorted(draws, grid + 1e-4) / len(draws) - shares.cumsum()).max() < 0.015


@once
def test_the_student_t_loss_equals_scipys():
    head, parameters = head_and_parameters(kg.layers.StudentTHead, 5)
    y, (location, log_scale, df) = X[0, :5, :1], array(parameters)[0, 0]
    expected = -stats.t(df, location, np.exp(log_scale)).logpdf(y)
    for shaped in (y, y[:, 0]):  # a flat one must not be broadcast
        np.testing.assert_allclose(array(head.loss(shaped, parameters)), expected, 1e-4)


@once
def test_a_head_learns_after_a_network_whose_output_starts_at_zero():
    x, head = np.random.default_rng(0).normal(size=(256, 3)), kg.layers.GaussianHead(seed=0)
    model = keras.Sequential(
        [keras.Input((3,)), kg.layers.ResidualMLP(8, 16, 1, seed=0, zero_output=True), head]
    )
    model.compile(keras.optimizers.Adam(0.02), kg.layers.NegativeLogLikelihood(head))
    model.fit(x, x[:, 0], epochs=5, verbose=0)
    assert np.corrcoef(array(head.mean(model(x)))[:, 0], x[:, 0])[0, 1] > 0.9
