"""Time series that do not fit in memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import keras_gen as kg
from keras_gen.io import large
from keras_gen.series.inputs import as_panel
from tests import zoo

pytestmark = pytest.mark.once


@pytest.fixture
def little_memory(monkeypatch):
    for name in ("_PART_VALUES", "_SAMPLE_VALUES", "_MOST_BYTES_IN_MEMORY"):
        monkeypatch.setattr(large, name, 300)


def long_frame(dates=None):
    rng = np.random.default_rng(0)
    dates = pd.date_range("2021-03-01", periods=150, tz="Europe/Oslo") if dates is None else dates
    parts = [
        pd.DataFrame({"unique_id": name, "ds": dates[start:], "size": float(start)})
        for name, start in (("b", 0), ("a", 20), ("c", 70))
    ]
    frame = pd.concat(parts, ignore_index=True).drop(index=[5, 200, 201])
    return frame.assign(y=rng.normal(size=len(frame)), price=rng.normal(size=len(frame)))


LONG = long_frame()
WIDE = LONG.pivot(index="ds", columns="unique_id", values="y")
FORMS = {
    "long": (LONG, {"covariates": "price", "static": "size"}),
    "by date": (LONG.sort_values("ds", kind="stable"), {"channels": ["y", "price"]}),
    "backward": (LONG[::-1], {}),
    "months": (long_frame(pd.date_range("2000", periods=150, freq="ME")), {}),
    "numbered": (long_frame(np.arange(150) * 5), {}),
    "undated": (LONG.sort_values("ds", kind="stable").drop(columns="ds"), {}),
    "wide": (WIDE, {}),
    "wide, with a covariate": (WIDE.assign(price=np.arange(len(WIDE))), {"covariates": "price"}),
    "weekly sums": (
        LONG.assign(kind=np.resize(["x", "y", "z"], len(LONG))).sample(frac=1, random_state=0),
        {"every": "W", "absent": "zero", "covariates": "kind", "calendar": "NO"},
    ),
    "wide, undated": (WIDE.reset_index(drop=True), {}),
    "one": (pd.DataFrame({"level": np.arange(400.0)}), {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_parquet_file_in_parts_equals_its_dataframe(form, little_memory, tmp_path):
    frame, keywords = FORMS[form]
    frame.to_parquet(tmp_path / "series.parquet")
    found, expected = (as_panel(data, **keywords) for data in (tmp_path / "series.parquet", frame))
    bare = {"series": [], "columns": {}}  # in the file, a dated index is a column
    assert vars(found.with_series([])) | bare == vars(expected.with_series([])) | bare
    for one, other in zip(found.series, expected.series, strict=True):
        np.testing.assert_allclose(one.values, other.values)  # summed in another order
        np.testing.assert_equal(vars(one) | {"values": 0}, vars(other) | {"values": 0})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ds": 0}, "'c' has a duplicate date: 0"),
        ({"ds": 742}, "'c' has irregular spacing: 742"),
        ({"ds": 5 * 10**9}, "'c' has irregular spacing"),
        ({"y": np.inf}, "'c' has an infinite value at 745"),
    ],
)
def test_a_fault_late_in_the_file_is_named(change, message, little_memory, tmp_path):
    frame = long_frame(np.arange(150) * 5 - 350 * ("ds" in change and change["ds"] == 0))
    frame.loc[frame.index[-1], list(change)] = list(change.values())
    frame.to_parquet(tmp_path / "series.parquet")
    with pytest.warns(match=message):
        assert list(as_panel(tmp_path / "series.parquet").skipped) == ["c"]


def test_statistics_from_disk_equal_those_from_memory(request, tmp_path):
    expected = kg.CausalConvAR(order=3).solve(LONG).statistics()
    request.getfixturevalue("little_memory")
    LONG.to_parquet(tmp_path / "series.parquet")
    found = kg.CausalConvAR(order=3).solve(tmp_path / "series.parquet").statistics()
    pd.testing.assert_frame_equal(found.table, expected.table)
    pd.testing.assert_frame_equal(found.ljung_box, expected.ljung_box)


@pytest.mark.parametrize("shape", [(2**24,), (4, 2**22, 1)])
@pytest.mark.parametrize("name", ["ar", "wavenet"])
def test_a_mapped_array_is_never_held_in_memory(name, shape, tmp_path):
    np.save(tmp_path / "series.npy", np.random.default_rng(0).normal(size=shape))
    model, file = zoo.MODELS[name].make(), tmp_path / "series.npy"
    tracemalloc.start()
    model.solve(file) if name == "ar" else model.fit(file, **zoo.QUICK)
    spread = model.forecast(file, 1, 1000, seed=0).paths.std()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * file.stat().st_size
    assert spread == pytest.approx(1, abs=0.4)
