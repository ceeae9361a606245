"""What every model promises."""

import signal
import zipfile

import numpy as np
import pytest

import keras_gen as kg
from tests import matrix, zoo
from tests.test_old_wavenets import ASKED as OLD_WAVENETS

import keras  # isort: skip

every_model = pytest.mark.parametrize("name", zoo.MODELS)
HERE = keras.backend.backend()


@every_model
def test_fit_needs_no_compile_and_lowers_the_loss(name):
    entry = zoo.MODELS[name]
    model = entry.make()
    history = model.fit(entry.data, epochs=4, steps_per_epoch=25, validation_split=0.2, verbose=0)
    assert isinstance(model, keras.Model)
    assert isinstance(history, keras.callbacks.History)
    assert history.epoch == [0, 1, 2, 3]
    untrained = entry.make()
    untrained.compile(keras.optimizers.SGD(0.0))
    assert history.history["loss"][-1] < untrained.fit(entry.data, **zoo.QUICK).history["loss"][0]
    assert np.isfinite(history.history["val_loss"]).all()


@zoo.flow_everywhere
def test_a_seed_fixes_training_and_sampling(name):
    entry, model = zoo.MODELS[name], zoo.trained(name)
    np.testing.assert_array_equal(entry.output(entry.trained()), entry.output(model))
    assert not np.allclose(entry.output(model, seed=1), entry.output(model), equal_nan=True)


@zoo.flow_everywhere
def test_an_untrained_model_says_so(name):
    entry = zoo.MODELS[name]
    with pytest.raises(ValueError, match="not trained yet"):
        entry.output(entry.make())


@zoo.flow_everywhere
def test_samples_follow_the_weights(name, tmp_path):
    entry = zoo.MODELS[name]
    model = entry.trained()
    first = entry.output(model)
    model.save_weights(tmp_path / "first.weights.h5")
    model.fit(entry.data[:100], **zoo.QUICK)
    second = entry.output(model)
    assert not np.array_equal(first, second, equal_nan=True)
    model.set_weights([weights * 0.5 for weights in model.get_weights()])
    assert not np.allclose(second, entry.output(model), equal_nan=True)
    model.load_weights(tmp_path / "first.weights.h5")
    np.testing.assert_array_equal(entry.output(model), first)


@zoo.flow_everywhere
def test_a_loaded_model_trains_on_like_the_original(name, tmp_path):
    entry = zoo.MODELS[name]
    model = entry.trained()
    model.save(tmp_path / "model.keras")
    assert sorted(zipfile.ZipFile(tmp_path / "model.keras").namelist()) == [
        "config.json",
        "metadata.json",
        "model.weights.h5",
    ]
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.fit(entry.data, **zoo.QUICK)
    np.testing.assert_array_equal(entry.output(loaded), entry.output(model))


def test_files_give_the_same_samples_and_loss_on_the_next_backend(tmp_path):
    other = matrix.BACKENDS[(matrix.BACKENDS.index(HERE) + 1) % 3]
    matrix.require_backend(other)
    # The backends share the variants: each is trained on one, and loaded on the next.
    names = [*zoo.MODELS, *list(zoo.VARIANTS)[matrix.BACKENDS.index(HERE) :: 3]]
    for name in names:
        zoo.trained(name).save(tmp_path / f"{name}.keras")
    run = zoo.run_python("-m", "tests.reload", tmp_path, *names, backend=other)
    assert run.returncode == 0, run.stderr
    there = np.load(tmp_path / "results.npz")
    for name in names:
        model, entry = zoo.trained(name), zoo.ALL[name]
        np.testing.assert_allclose(there[name], entry.output(model), 1e-3, 1e-3, err_msg=name)
        if name in zoo.MODELS:
            assert there[f"{name} loss"] == pytest.approx(
                model.evaluate(entry.data, verbose=0), 1e-4
            )
            pays = other == "jax" or (other == "tensorflow" and name != "wavenet")
            assert there[f"{name} jit"] == pays


FIXTURES = zoo.ROOT / "tests" / "fixtures"


@pytest.mark.once
@pytest.mark.parametrize(
    "file",
    [
        file
        for file in sorted(FIXTURES.glob("format_*/*.keras"))
        if f"{file.parent.name}/{file.stem}" not in OLD_WAVENETS
    ],
    ids=lambda file: f"{file.parent.name} {file.stem}",
)
def test_files_of_each_format_keep_their_samples(file, tmp_path):
    """Also once they are saved again, in today's format."""
    entry = zoo.ALL[file.stem.replace("_", " ")]
    kg.load(file).save(tmp_path / "again.keras")
    output = entry.output(kg.load(tmp_path / "again.keras"))
    np.testing.assert_allclose(output, np.load(file.with_suffix(".npy")), 1e-4, 1e-4)


def test_an_old_file_keeps_its_optimizer_and_its_place_in_the_batches():
    model = keras.saving.load_model(FIXTURES / "format_2" / "compiled.keras")
    slots = np.concatenate([variable.numpy().ravel() for variable in model.optimizer.variables])
    np.testing.assert_array_equal(slots, np.load(FIXTURES / "format_2" / "compiled_slots.npy"))
    assert model.progress.steps == 20


class InterruptAt(keras.callbacks.Callback):
    def __init__(self, epoch):
        super().__init__()
        self.epoch = epoch

    def on_epoch_begin(self, epoch, logs=None):
        if epoch == self.epoch:
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    "name",
    ["flow", *(pytest.param(n, marks=pytest.mark.once) for n in [*zoo.MODELS, "simulator"][1:])],
)
def test_an_interrupted_fit_is_usable_and_resumes_to_the_same_result(name, tmp_path):
    entry, options = zoo.ALL[name], {"epochs": 4, "steps_per_epoch": 10, "verbose": 0}
    model = entry.make()
    with pytest.raises(KeyboardInterrupt):
        backup = keras.callbacks.BackupAndRestore(str(tmp_path))
        model.fit(entry.data, callbacks=[backup, InterruptAt(2)], **options)
    assert entry.loss(model) == pytest.approx(entry.loss(entry.trained()), rel=0.1)

    resumed, backup = entry.make(), keras.callbacks.BackupAndRestore(str(tmp_path))
    assert resumed.fit(entry.data, callbacks=[backup], **options).epoch == [2, 3]
    np.testing.assert_array_equal(entry.output(resumed), entry.output(entry.trained(**options)))


@pytest.mark.parametrize(
    ("name", "policy"),
    [
        ("flow", "mixed_bfloat16"),
        *(pytest.param(n, "mixed_float16", marks=pytest.mark.once) for n in ("wavenet", "table")),
    ],
)
def test_mixed_precision_gives_nearly_the_same_loss(name, policy):
    entry = zoo.MODELS[name]
    keras.config.set_dtype_policy(policy)
    try:
        model = entry.trained()
    finally:
        keras.config.set_dtype_policy("float32")
    assert any(layer.compute_dtype != "float32" for layer in model.layers)
    expected = zoo.trained(name).evaluate(entry.data, verbose=0)
    assert model.evaluate(entry.data, verbose=0) == pytest.approx(expected, rel=0.05)
    half, full = (np.nanmean(entry.output(each)) for each in (model, zoo.trained(name)))
    assert half == pytest.approx(full, rel=0.05, abs=0.1)
