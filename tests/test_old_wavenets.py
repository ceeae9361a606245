"""WaveNets in files of formats 1 and 2 forecast as they did, and do not train."""

import dataclasses

import numpy as np
import pytest

import keras_gen as kg
from tests import zoo

import keras  # isort: skip

FIXTURES = zoo.ROOT / "tests" / "fixtures"
# The series, and the other arguments, of the paths beside each file.
ASKED = {
    "format_1/wavenet": (zoo.SERIES, {}),
    "format_1/mixture": ([zoo.SERIES, zoo.SERIES[:90]], {}),
    "format_2/wavenet": (zoo.SERIES, {}),
    "format_2/compiled": (zoo.SERIES, {}),
    "format_2/calendar": (zoo.DATED, {"future": zoo.COVARIATE[:6]}),
    "format_2/counts": (zoo.COUNTS, {}),
    "format_2/flow_head": (np.column_stack([zoo.SERIES, zoo.SERIES[::-1]]), {}),
    "format_2/outlook": (zoo.WEEKLY[:3], {"nonnegative": False}),
}
once = pytest.mark.once


def load(name):
    return kg.load(FIXTURES / f"{name}.keras")


def assert_keeps_its_paths(model, name):
    series, options = ASKED[name]
    paths = model.forecast(series, 6, n_paths=8, seed=0, **options).paths
    np.testing.assert_allclose(paths, np.load(FIXTURES / f"{name}.npy"), 1e-4, 1e-4)


@pytest.mark.parametrize(
    "name", [name if "outlook" in name else pytest.param(name, marks=once) for name in ASKED]
)
def test_a_file_keeps_its_paths_and_so_does_its_copy(name, tmp_path):
    model = load(name)
    assert_keeps_its_paths(model, name)
    model.save(tmp_path / "again.keras")
    assert_keeps_its_paths(keras.saving.load_model(tmp_path / "again.keras"), name)


@once
def test_a_copy_opens_in_a_fresh_process_and_only_loading_imports_the_old_design(tmp_path):
    load("format_2/outlook").save(tmp_path / "again.keras")
    code = """
import sys, keras_gen as kg, keras
from tests.test_old_wavenets import assert_keeps_its_paths
kg.WaveNet()
assert "keras_gen.models.format_2_wavenet" not in sys.modules
assert_keeps_its_paths(keras.saving.load_model(sys.argv[1]), "format_2/outlook")
assert keras.saving.get_registered_object("keras_gen>WaveNet") is kg.WaveNet
"""
    run = zoo.run_python("-c", code, tmp_path / "again.keras")
    assert run.returncode == 0, run.stderr


def hard_cases():
    """What the files' own paths leave out: gaps, short series, widening, no season, `predict`."""
    x = zoo.WEEKLY[0]
    series = [x, np.where(np.arange(len(x)) % 7 == 3, np.nan, x), x[:1], x[:130], 0 * x + 3]
    outlook, plain, calendar = (load(f"format_2/{n}") for n in ("outlook", "wavenet", "calendar"))
    outlook.set_state(dataclasses.replace(outlook.state, widening=[1.2, 0.8, 1.5]))
    lags = dataclasses.replace(plain.state.lags, season=1)
    plain.set_state(dataclasses.replace(plain.state, lags=lags))
    return {
        "beyond the outlook": outlook.forecast(series, 60, n_paths=3, seed=0).paths[..., ::7],
        "many paths": plain.forecast(series, 4, n_paths=501, seed=0).paths[:, ::50],
        "predict": calendar.predict(zoo.DATED, covariates=zoo.COVARIATE),
    }


@once
def test_hard_cases_keep_their_results():
    expected = np.load(FIXTURES / "format_2" / "wavenet_hard_cases.npz")
    for name, result in hard_cases().items():
        np.testing.assert_allclose(result, expected[name], 1e-4, 1e-4, err_msg=name)


@once
@pytest.mark.parametrize("method", ["fit", "adapt", "evaluate"])
def test_training_is_refused(method):
    with pytest.raises(ValueError, match=r"0\.2\.0 or earlier.*as it did.*new kg\.WaveNet"):
        getattr(load("format_1/wavenet"), method)(zoo.SERIES)


@once
def test_series_that_the_model_cannot_continue_are_refused():
    with pytest.raises(ValueError, match="takes counts"):
        load("format_2/counts").forecast(zoo.SERIES, 6)
    with pytest.raises(ValueError, match="dates"):
        load("format_2/calendar").forecast(zoo.SERIES, 6, future=zoo.COVARIATE[:6])


@once
def test_a_fresh_copy_is_a_new_wavenet_with_the_same_arguments():
    copy = load("format_1/mixture").fresh_copy()
    assert type(copy) is kg.WaveNet
    assert (copy.season, copy.head, copy.n_units, copy.n_layers) == (4, "mixture", 8, 2)
