"""However `fit` is called, the model is sound or the call is refused, and nothing is lost."""

import copy
import random
import signal

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

import keras_gen as kg
from tests import zoo

import keras  # isort: skip

once = pytest.mark.once
every_model = pytest.mark.parametrize("name", zoo.MODELS)
small_flow = zoo.flow()
same = np.testing.assert_array_equal


def at_epoch_end(action, epoch=1):
    return keras.callbacks.LambdaCallback(on_epoch_end=lambda n, logs: n == epoch and action(logs))


def fail(logs):
    raise OSError("the disk is full")


@pytest.mark.parametrize("name", ["table", pytest.param("wavenet", marks=once)])
def test_a_foreign_loss_is_refused_until_it_is_taken_back(name):
    entry = zoo.MODELS[name]
    model = entry.make()
    model.compile("adam", "mse")
    with pytest.raises(ValueError, match="has a loss of its own"):
        model.fit(entry.data, **zoo.QUICK)
    model.compile(metrics=["mae"])
    assert model.fit(entry.data, **zoo.QUICK).history["mae"][-1] > 0
    np.testing.assert_allclose(entry.output(model), entry.output(zoo.trained(name)), 1e-3)


@once
@pytest.mark.parametrize("name", zoo.MODELS)
def test_the_optimizer_does_not_change_the_network(name):
    model = zoo.ALL[name].make()
    model.compile("adam")
    model.fit(zoo.ALL[name].data, **zoo.QUICK)
    assert [v.shape for v in model.weights] == [v.shape for v in zoo.trained(name).weights]


@once
def test_ones_own_optimizer_does_not_memorise():
    x, fresh = np.split(np.random.default_rng(0).normal(size=(2040, 3)), [40])
    flow = kg.FlowMatching(seed=0)
    flow.compile(keras.optimizers.Adam(0.003))
    flow.fit(x, epochs=30, verbose=0)
    ours, real = (
        np.median(KDTree(x).query(rows)[0]) for rows in (flow.sample(2000, seed=0), fresh)
    )
    assert ours > 0.8 * real


@pytest.mark.parametrize(("name", "shape"), [("flow", (None, 2)), ("ar", (None, 5, 1))])
def test_building_first_changes_nothing(name, shape):
    entry = zoo.MODELS[name]
    model = entry.make()
    model.build(shape)
    model.fit(entry.data, **zoo.QUICK)
    assert model.count_params() == zoo.trained(name).count_params()
    same(entry.output(model), entry.output(zoo.trained(name)))


@once
@every_model
def test_adapt_starts_afresh_and_fit_keeps_what_it_learned(name, tmp_path):
    entry = zoo.MODELS[name]
    model = entry.trained()
    model.adapt(entry.data)
    model.save(tmp_path / "adapted.keras")
    for each in (model, kg.load(tmp_path / "adapted.keras")):
        with pytest.raises(ValueError, match="not trained yet"):
            entry.output(each)
    model.fit(entry.data, **zoo.QUICK)
    same(entry.output(model), entry.output(zoo.trained(name)))


@once
def test_weights_that_were_set_or_stepped_before_fit_are_kept():
    for train in (
        lambda flow: flow.set_weights([weights + 1 for weights in flow.get_weights()]),
        lambda flow: flow.train_on_batch(*kg.CouplingDataset(zoo.POINTS, 8)[0]),
    ):
        flow = small_flow()
        flow.build((None, 2))
        flow.compile(keras.optimizers.SGD(0.1))
        train(flow)
        before, flow.optimizer.learning_rate = flow.get_weights(), 0.0
        flow.fit(zoo.POINTS, **zoo.QUICK)
        np.testing.assert_equal(flow.get_weights(), before)


@zoo.flow_everywhere
def test_a_failed_second_fit_leaves_the_model_as_it_was(name):
    entry = zoo.MODELS[name]
    model, other = entry.trained(), entry.data[:120]
    for arguments in ({"validation_data": np.ones((9, 5))}, {"callbacks": [at_epoch_end(fail)]}):
        with pytest.raises((ValueError, OSError)):
            model.fit(other, **arguments, **zoo.QUICK)
        same(entry.output(model), entry.output(zoo.trained(name)))
    assert model.progress == zoo.trained(name).progress


def test_a_failed_first_fit_leaves_a_new_model():
    flow, optimizer = zoo.flow(network="mlp")(), keras.optimizers.SGD(1e9)
    flow.compile(optimizer)
    with pytest.raises(ValueError, match="diverged"):
        flow.fit(zoo.IMAGES, **zoo.QUICK)
    assert not (flow.built or flow.weights or flow.has_state)
    optimizer.learning_rate, new = 0.01, zoo.flow(network="mlp")()
    new.compile(keras.optimizers.SGD(0.01))
    for each in (flow, new):
        each.fit(zoo.POINTS, **zoo.QUICK)
    same(flow.sample(5, seed=0), new.sample(5, seed=0))


@once
def test_ctrl_c_finishes_a_second_fit_and_twice_undoes_it():
    def interrupt(times):
        callback = at_epoch_end(
            lambda _: [signal.raise_signal(signal.SIGINT) for _ in range(times)], 0
        )
        with pytest.raises(KeyboardInterrupt):
            model.fit(zoo.SERIES, callbacks=[callback], **zoo.QUICK)

    entry = zoo.MODELS["wavenet"]
    model = entry.trained()
    interrupt(2)
    same(entry.output(model), entry.output(zoo.trained("wavenet")))
    interrupt(1)
    assert model.progress.steps == 30 and not model.progress.best_weights


@once
def test_a_fit_after_a_resumed_one_skips_no_epoch(tmp_path):
    with pytest.raises(OSError):
        backup = keras.callbacks.BackupAndRestore(str(tmp_path))
        small_flow().fit(zoo.POINTS, callbacks=[at_epoch_end(fail), backup], **zoo.QUICK)
    flow, backup = small_flow(), keras.callbacks.BackupAndRestore(str(tmp_path))
    assert flow.fit(zoo.POINTS, callbacks=[backup], **zoo.QUICK).epoch == [1]
    assert flow.fit(zoo.POINTS, **zoo.QUICK).epoch == [0, 1]


@once
@pytest.mark.parametrize("make", [small_flow, zoo.MODELS["table"].make])
def test_the_best_epoch_is_kept_however_many_rows_there_are(make):
    model, x = make(), kg.datasets.datasaurus(20_000, seed=0)
    spoil = at_epoch_end(lambda _: model.set_weights([w + 1 for w in model.get_weights()]), 0)
    model.compile(keras.optimizers.SGD(1e-4, clipnorm=1))
    history = model.fit(x, validation_data=x[:500], callbacks=[spoil], **zoo.QUICK).history
    assert history["val_loss"][1] > 2 * history["val_loss"][0]
    assert model.evaluate(x[:500], verbose=0) == pytest.approx(history["val_loss"][0], 1e-4)


@once
def test_a_flow_refuses_data_that_it_could_not_follow():
    with pytest.raises(ValueError, match="Column . of x is too unlike"):
        zoo.trained("flow").fit(zoo.POINTS + [0, 100])
    adapted = small_flow()
    adapted.adapt(zoo.POINTS * [1, 0])
    with pytest.raises(ValueError, match="Column 1 of x is too unlike"):
        adapted.fit(zoo.POINTS)
    with pytest.raises(ValueError, match="Column 0 of condition is too unlike"):
        zoo.trained("transport").fit(zoo.POINTS, condition=1000 * zoo.POINTS[:, :1])


@once
def test_a_checkpoint_learns_new_data_whatever_its_own_fit_had_scored(tmp_path):
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "flow.keras")
    small_flow().fit(zoo.POINTS, validation_data=zoo.POINTS, callbacks=[checkpoint], **zoo.QUICK)
    flow, wider = kg.load(tmp_path / "flow.keras"), 3 * zoo.POINTS
    flow.fit(wider, validation_data=wider, epochs=3, verbose=0)
    np.testing.assert_allclose(flow.sample(2000, seed=0).std(axis=0), wider.std(axis=0), 0.2)


@once
def test_weights_load_into_a_built_model_and_a_failed_load_changes_nothing(tmp_path):
    zoo.trained("flow").save_weights(tmp_path / "flow.weights.h5")
    new, other = zoo.MODELS["flow"].make(), small_flow()
    new.build((None, 2))
    new.load_weights(tmp_path / "flow.weights.h5")
    same(new.sample(3, seed=0), zoo.trained("flow").sample(3, seed=0))
    other.fit(100 * zoo.POINTS, **zoo.QUICK)
    before = other.sample(3, seed=0)
    with pytest.raises(ValueError, match="could not be loaded"):
        other.load_weights(tmp_path / "flow.weights.h5")
    same(other.sample(3, seed=0), before)


def test_the_backends_own_datasets_are_read_and_single_rows_are_refused():
    parts = (part for part in np.split(zoo.POINTS, 3))
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        parts = tf.data.Dataset.from_tensor_slices(zoo.POINTS).batch(100)
    elif keras.backend.backend() == "torch":
        from torch import tensor
        from torch.utils import data

        parts = data.DataLoader(data.TensorDataset(tensor(zoo.POINTS)), 100)
    flow = zoo.MODELS["flow"].make()
    with pytest.raises(ValueError, match=r"several rows.*got shape \(2,\)"):
        flow.fit(row for row in zoo.POINTS)
    flow.fit(parts, **zoo.QUICK)
    same(flow.sample(3, seed=0), zoo.trained("flow").sample(3, seed=0))


@once
def test_set_random_seed_fixes_everything():
    def run(seed):
        keras.utils.set_random_seed(seed)
        flow = kg.FlowMatching(8, 1)
        flow.fit(kg.datasets.datasaurus(100), **zoo.QUICK)
        return [flow.sample(3), zoo.trained("ar").forecast(zoo.SERIES, 2, 3).paths]

    zoo.trained("ar")
    first, second, other = run(1), run(1), run(2)
    random.seed()
    same(first, second)
    assert (np.array(first) != other).all()


def test_callbacks_can_set_the_rate_of_the_default_optimizer():
    flow, plateau = small_flow(), keras.callbacks.ReduceLROnPlateau("loss", 0.5, 0, min_delta=9)
    history = flow.fit(zoo.POINTS, callbacks=[plateau], **{**zoo.QUICK, "epochs": 4})
    rates = np.array(history.history["learning_rate"])
    np.testing.assert_allclose(rates / rates[0], [1, 1, 0.5, 0.25], 1e-5)


@once
@every_model
def test_a_generator_of_parts_trains_like_the_whole(name):
    entry = zoo.MODELS[name]
    parts = [entry.data[:80], entry.data[80:]]
    model, whole = entry.make(), entry.make()
    model.fit((part for part in parts), **zoo.QUICK)
    whole.fit(parts if hasattr(whole, "forecast") else entry.data, **zoo.QUICK)
    same(entry.output(model), entry.output(whole))


@zoo.flow_everywhere
def test_a_generator_of_batches_trains_like_their_dataset(name):
    entry, models = zoo.MODELS[name], []
    for as_generator in (False, True):
        model = entry.make()
        model.adapt(entry.data)
        model.build()
        model.compile(keras.optimizers.SGD(0.01))
        batches = model.batches(entry.data)
        if as_generator:
            model.fit((batches.batch(step) for step in range(20)), **zoo.QUICK)
        else:
            for step in range(20):
                model.train_on_batch(*batches.batch(step))
        models.append(np.concatenate([weights.ravel() for weights in model.get_weights()]))
    np.testing.assert_allclose(*models, atol=1e-5)


@once
@pytest.mark.parametrize("make", [kg.FlowMatching, kg.TabularFlow])
def test_sample_weights_shift_the_distribution(make):
    rng, model = np.random.default_rng(0), make(n_units=32, seed=0)
    x = rng.normal(size=(4000, 1))
    model.fit(x, sample_weight=np.exp(x[:, 0] / 2), epochs=5, verbose=0)  # tilted to N(1/2, 1)
    samples = np.array(model.sample(4000, seed=0))
    assert (samples.mean(), samples.std()) == pytest.approx((0.5, 1), abs=0.1)


@once
def test_a_table_of_counts_keeps_its_shares():
    cells = pd.MultiIndex.from_product([list("abcd"), list("xyz")])
    counts = pd.Series(np.random.default_rng(0).integers(1, 20, 12) ** 2, cells)
    model = kg.TabularFlow(n_units=32, seed=0)
    model.fit(cells.to_frame(index=False), sample_weight=counts, verbose=0)
    shares = model.sample(10_000, seed=0).value_counts(normalize=True).reindex(cells, fill_value=0)
    np.testing.assert_allclose(shares, counts / counts.sum(), atol=0.02)


@once
def test_holding_rows_out_loses_no_heavy_row_and_keeps_its_share():
    weights = np.where(np.arange(100) < 10, 21.0, 1.0)
    kept, held = kg.CouplingDataset(np.arange(100.0), 5000, seed=0, sample_weight=weights).split(45)
    assert held[0][0]["x_1"].min() >= 10
    assert np.mean(kept[0][0]["x_1"] < 10) == pytest.approx(0.7, abs=0.03)


@once
@pytest.mark.parametrize("name", ["flow", "ar", "wavenet"])
def test_a_users_dataset_is_left_as_it_is(name):
    make = kg.CouplingDataset if name == "flow" else lambda x: kg.WindowDataset(x, 9)
    dataset, model = make(zoo.MODELS[name].data), zoo.MODELS[name].make()
    before = copy.deepcopy(dataset[0]), len(dataset)
    model.fit(dataset, validation_data=dataset, validation_steps=2, **zoo.QUICK)
    np.testing.assert_equal((dataset[0], len(dataset)), before)


@once
def test_predict_carries_points_and_gives_velocities_for_batches():
    flow, dataset = zoo.trained("paired"), kg.CouplingDataset(zoo.POINTS, 4, 2, x_0=-zoo.POINTS)
    same(flow.predict(zoo.POINTS), flow.sample(x_0=zoo.POINTS))
    inputs = flow.batches(dataset)[1][0]
    expected = keras.ops.convert_to_numpy(flow(inputs))
    np.testing.assert_allclose(flow.predict(dataset, verbose=0)[4:], expected, atol=1e-5)
    np.testing.assert_allclose(flow.predict(inputs, verbose=0), expected, atol=1e-5)


@once
@pytest.mark.filterwarnings("ignore:The object being serialized")
def test_a_network_that_could_never_be_loaded_is_refused_at_saving(tmp_path):
    x, t = keras.Input((2,), name="x"), keras.Input((1,), name="t")
    output = keras.layers.Dense(2)(keras.layers.Lambda(lambda h: 2 * h)(x * t))
    flow = kg.FlowMatching(network=keras.Model({"x": x, "t": t}, output))
    flow.fit(zoo.POINTS, **zoo.QUICK)
    for action in (lambda: flow.save(tmp_path / "flow.keras"), flow.distill):
        with pytest.raises(ValueError, match="cannot be saved or copied.*Lambda"):
            action()
    assert not list(tmp_path.iterdir())


@once
def test_a_network_of_keras_own_parts_is_loaded(tmp_path):
    x, t = keras.Input((2,), name="x"), keras.Input((1,), name="t")
    inner = keras.Sequential([keras.layers.Dense(4, keras.ops.sin, kernel_regularizer="l2")])
    h = keras.layers.LayerNormalization()(inner(keras.ops.concatenate([x[:, :1] * t, x], axis=1)))
    flow = kg.FlowMatching(network=keras.Model({"x": x, "t": t}, keras.layers.Dense(2)(h)))
    schedule = keras.optimizers.schedules.CosineDecay(0.01, 20)
    flow.compile(keras.optimizers.AdamW(schedule), keras.losses.huber, metrics=["mae"])
    flow.fit(zoo.POINTS, **zoo.QUICK)
    flow.save(tmp_path / "flow.keras")
    same(kg.load(tmp_path / "flow.keras").sample(3, seed=0), flow.sample(3, seed=0))


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="about TensorFlow's XLA")
def test_tensorflow_samples_without_xla_where_keras_turns_it_off():
    code = """
import tensorflow as tf
from tests import zoo
asked, function = [], tf.function
tf.function = lambda *a, **k: asked.append(k.get("jit_compile")) or function(*a, **k)
for _ in range(2):
    asked.clear()
    zoo.MODELS["ar"].trained()
    zoo.kg.load(zoo.ROOT / "tests/fixtures/format_2/mlp.keras").sample(2)
    print(any(asked))
    tf.config.experimental.enable_op_determinism()
"""
    run = zoo.run_python("-c", code)
    assert run.stdout.split() == ["True", "False"], run.stderr
