"""`fit` as Keras users expect it."""

import numpy as np
import pytest

import keras_gen as kg
from keras_gen.backend.devices import adam
from tests import zoo

import keras  # isort: skip

small_flow = zoo.flow()


def test_the_users_choices_stand_and_the_rest_is_tuned():
    flow, optimizer = small_flow(), keras.optimizers.SGD(0.01)
    flow.compile(optimizer)
    history = flow.fit(zoo.POINTS, epochs=2, steps_per_epoch=150, verbose=0)
    assert flow.optimizer is optimizer
    assert int(optimizer.iterations.numpy()) == 300  # no overshoot
    assert history.history["loss"][-1] > 0  # JAX would report 0 without a loss

    flow.compile(optimizer, steps_per_execution=5, jit_compile=False)
    flow.fit(zoo.POINTS, **zoo.QUICK)
    assert (flow.steps_per_execution, flow.jit_compile) == (5, False)


def test_batch_callbacks_see_every_batch_and_change_nothing():
    seen = []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: seen.append(batch)
    )
    watched, fused, eager = small_flow(), small_flow(), small_flow()
    eager.compile(run_eagerly=True)
    watched.fit(zoo.POINTS, callbacks=[watch], **zoo.QUICK)
    assert seen == 2 * list(range(10))
    for other in (fused, eager):
        other.fit(zoo.POINTS, **zoo.QUICK)
        np.testing.assert_allclose(other.sample(5, seed=0), watched.sample(5, seed=0), atol=1e-4)


def test_callbacks_can_stop_save_and_set_the_learning_rate(tmp_path):
    flow = small_flow()
    flow.compile(keras.optimizers.SGD(0.1))
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 * (epoch == 0)),
        keras.callbacks.EarlyStopping("val_loss", patience=2),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
    ]
    history = flow.fit(
        zoo.POINTS, epochs=9, validation_data=zoo.POINTS[:50], callbacks=callbacks, verbose=0
    )
    assert len(history.epoch) == 3
    assert (
        len(set(history.history["val_loss"])) == 1
    )  # the weights are still, and the noise is fixed
    loaded = kg.load(tmp_path / "best.keras")
    assert isinstance(loaded.optimizer, keras.optimizers.SGD)
    np.testing.assert_array_equal(loaded.sample(4, seed=0), flow.sample(4, seed=0))


@pytest.mark.parametrize("accumulate", [None, pytest.param(4, marks=pytest.mark.once)])
def test_two_fits_with_the_users_optimizer_equal_one(accumulate):
    flows = [small_flow(), small_flow()]
    for flow, parts in zip(flows, ([4], [2, 2])):
        flow.compile(keras.optimizers.Adam(0.01, gradient_accumulation_steps=accumulate))
        for epochs in parts:
            flow.fit(
                kg.CouplingDataset(zoo.POINTS, seed=0), epochs=epochs, steps_per_epoch=10, verbose=0
            )
    np.testing.assert_array_equal(*(flow.sample(4, seed=0) for flow in flows))


def test_a_model_can_be_saved_after_evaluate(tmp_path):
    flow = small_flow()
    flow.fit(kg.CouplingDataset(zoo.POINTS), **zoo.QUICK)
    loss = flow.evaluate(zoo.POINTS, verbose=0)
    flow.save(tmp_path / "flow.keras")
    assert kg.load(tmp_path / "flow.keras").evaluate(zoo.POINTS, verbose=0) == pytest.approx(loss)


def test_a_second_fit_keeps_the_scaling():
    flow = zoo.MODELS["flow"].trained()
    centre = flow.state.scaler.centre.copy()
    flow.fit(zoo.POINTS + 1, **zoo.QUICK)
    np.testing.assert_array_equal(flow.state.scaler.centre, centre)


def test_a_diverging_fit_says_what_to_change_and_loses_nothing():
    model = kg.CausalConvAR(2, standardize=False).solve(zoo.SERIES)
    before = model.coefficients
    model.compile(keras.optimizers.SGD(10.0))
    with pytest.raises(ValueError, match="diverged.*learning rate"):
        model.fit(zoo.SERIES, epochs=3, steps_per_epoch=50, verbose=0)
    np.testing.assert_array_equal(model.coefficients, before)


class OwnBatches(keras.utils.PyDataset):
    def __init__(self, keys, dtype):
        super().__init__()
        self.inputs, self.target = kg.CouplingDataset(zoo.POINTS, 64, seed=0)[0]
        self.inputs = {key: self.inputs[key].astype(dtype) for key in keys}

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.inputs, self.target


def test_key_order_and_float64_do_not_change_the_loss():
    losses = []
    for keys, dtype in ((["x_0", "x_1", "t"], "float32"), (["t", "x_1", "x_0"], "float64")):
        flow = zoo.flow(network="mlp", standardize=False)()
        losses.append(flow.fit(OwnBatches(keys, dtype), epochs=2, verbose=0).history["loss"])
    np.testing.assert_allclose(*losses, rtol=1e-5)
    assert losses[0][0] > 2  # swapped inputs would give away the target


def test_dropout_in_a_users_network_is_drawn_afresh():
    x, t = keras.Input((2,), name="x"), keras.Input((1,), name="t")
    dropout = keras.layers.Dropout(0.5, seed=0)
    network = keras.Model({"x": x, "t": t}, keras.layers.Dense(2)(dropout(x * t)))
    flow = kg.FlowMatching(network=network)
    flow.fit(zoo.POINTS, **zoo.QUICK)
    after_one = dropout.seed_generator.state.numpy().copy()
    flow.fit(zoo.POINTS, **zoo.QUICK)
    assert (dropout.seed_generator.state.numpy() != after_one).any()


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": zoo.POINTS}, "no y"),
        ({"conditions": zoo.POINTS}, "Unknown argument.*'condition'"),
        ({"validation_split": 1.5}, "validation_split"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"validation_data": np.zeros((5, 3))}, r"shape \(2,\)"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        small_flow().fit(zoo.POINTS, **arguments)


def test_single_batches_work_after_a_fused_fit_and_fit_works_after_them():
    flow = zoo.MODELS["flow"].trained()
    inputs, velocity = flow.batches(zoo.POINTS, 64)[0]
    error = np.mean((flow.predict_on_batch(inputs) - velocity) ** 2)
    assert flow.test_on_batch(inputs, velocity) == pytest.approx(error, rel=1e-4)
    assert flow.train_on_batch(inputs, velocity) == pytest.approx(error, rel=1e-4)
    assert int(flow.optimizer.iterations.numpy()) == 21
    flow.fit(zoo.POINTS, **zoo.QUICK)
    assert flow.progress.steps == 40


@pytest.mark.parametrize(
    "kind",
    ["Adam", "RMSprop", "Lamb", "default"] if keras.backend.backend() == "torch" else ["Adam"],
)
def test_the_fast_loop_equals_keras_own_steps(kind):
    results = []
    for fast in (True, False):
        flow, dataset = zoo.flow(network="mlp")(), kg.CouplingDataset(zoo.POINTS, 32, seed=0)
        if kind == "default":
            flow.compile(adam(learning_rate=0.01, weight_decay=2.0))
        else:
            flow.compile(getattr(keras.optimizers, kind)(0.01, global_clipnorm=0.5))
        flow.adapt(dataset)
        batches = flow.batches(dataset)
        for start in (0, 5):
            if fast:
                flow.fit(dataset, epochs=1, steps_per_epoch=5, verbose=0)
            else:
                [flow.train_on_batch(*batches[step]) for step in range(start, start + 5)]
            flow.optimizer.learning_rate = 0.03
        results.append([v.numpy().ravel() for v in (*flow.weights, *flow.optimizer.variables)])
    np.testing.assert_allclose(*map(np.concatenate, results), 1e-3, 1e-5)
