import datetime
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import keras_gen as kg
from keras_gen.io import large
from tests import zoo

once = pytest.mark.once
COVARIANCE = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])


def fitted(table, fit=None, **options):
    model = kg.TabularFlow(seed=0, **options)
    model.fit(table, **{"verbose": 0, **(fit or {})})
    return model


def mixed_table(n=1500):
    rng = np.random.default_rng(0)
    group = rng.choice(["a", "b", "rare"], n, p=[0.6, 0.39, 0.01])
    return pd.DataFrame(
        {
            "row_id": np.arange(n) + 7_000_001,
            "group": group,
            "note": [f"secret note {index}" for index in range(n)],
            "price": np.round(rng.lognormal(3, 0.5, n), 2).astype("float32"),
            "claims": np.where(rng.random(n) < 0.7, 0, rng.exponential(100, n)),
            "grams": (25 * rng.integers(100, 200, n)).astype("int16"),
            "extra": pd.Series(rng.integers(100, 900, n), dtype="Int64").mask(group == "b"),
            "member": rng.random(n) < 0.3,
            "size": pd.Categorical(rng.choice(["S", "L"], n), ["S", "M", "L"], ordered=True),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "moment": pd.Timestamp("2020-01-01", tz="Asia/Tokyo")
            + pd.to_timedelta(rng.integers(0, 10**7, n), "s"),
        }
    )


@pytest.fixture(scope="module")
def mixed():
    return fitted(mixed_table())


@pytest.fixture(scope="module")
def gaussian():
    return fitted(
        pd.DataFrame(
            np.random.default_rng(0).multivariate_normal(np.zeros(3), COVARIANCE, 4000),
            columns=list("abc"),
        )
    )


@once
def test_samples_look_like_the_table(mixed):
    real, rows = mixed_table().drop(columns=["row_id", "note"]), mixed.sample(3000, seed=0)
    pd.testing.assert_series_equal(rows.dtypes, real.dtypes)
    for name in ("price", "claims", "grams", "extra", "day", "moment"):
        assert real[name].min() <= rows[name].min() and rows[name].max() <= real[name].max()
    assert (
        rows["price"].astype("str").astype(float).round(2).astype("float32") == rows["price"]
    ).all()
    assert (rows["grams"] % 25 == 0).all()
    assert (rows["day"] == rows["day"].dt.normalize()).all()
    assert (rows["claims"] == 0).mean() == pytest.approx(0.7, abs=0.04)
    assert rows["claims"][rows["claims"] > 0].isin(real["claims"]).mean() < 0.02
    assert (rows["extra"].isna() == (rows["group"] == "b")).mean() > 0.98


@once
def test_identifiers_and_free_text_are_announced_and_not_stored(mixed, tmp_path, capsys):
    assert [name for name, kind in mixed.column_types.items() if kind == "ignore"] == [
        "row_id",
        "note",
    ]
    mixed.save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"rare" in content and b"secret" not in content
    assert (
        fitted(mixed_table(50), zoo.QUICK, types={"note": "category"}).column_types["note"]
        == "category"
    )
    assert "'row_id'." in capsys.readouterr().err


@once
@pytest.mark.parametrize(
    "given", [{"group": "rare"}, {"price": np.float32(20.5), "member": True}, {"grams": 3001}]
)
def test_given_values_come_back_exactly_n_times(mixed, given):
    rows = mixed.sample(77, given, seed=0)
    assert len(rows) == 77
    assert all((rows[name] == value).all() for name, value in given.items())
    pd.testing.assert_series_equal(rows.dtypes, mixed.sample(77).dtypes)


@once
def test_conditioning_matches_the_closed_form(gaussian):
    rows = gaussian.sample(4000, {"a": 1.0}, seed=0)
    np.testing.assert_allclose(rows[["b", "c"]].mean(), [0.8, 0.3], atol=0.08)
    np.testing.assert_allclose(rows[["b", "c"]].var(), [0.36, 0.91], rtol=0.15)


@once
def test_the_log_density_matches_the_closed_form(gaussian):
    truth = stats.multivariate_normal(cov=COVARIANCE, seed=1)
    x = truth.rvs(1000)
    errors = gaussian.log_prob(pd.DataFrame(x, columns=list("abc"))) - truth.logpdf(x)
    assert abs(errors.mean()) < 0.06 and np.median(np.abs(errors)) < 0.2
    assert gaussian.log_prob(pd.DataFrame({"a": [9], "b": [0], "c": [0]}))[0] < -20


@once
def test_imputation_draws_from_the_conditional(gaussian):
    table = pd.DataFrame({"c": [0.0], "a": [1.0], "b": [np.nan]})
    draws = np.array([copy.loc[0, "b"] for copy in gaussian.impute(table, draws=500, seed=0)])
    weights = np.linalg.solve(COVARIANCE[::2, ::2], COVARIANCE[1, ::2])
    assert draws.mean() == pytest.approx(weights[0], abs=0.1)
    assert draws.var() == pytest.approx(1 - weights @ COVARIANCE[1, ::2], rel=0.25)


@once
def test_imputation_fills_every_gap_and_changes_nothing_else(mixed):
    table = (
        mixed_table(300).astype({"grams": "Int64", "member": "boolean"}).set_axis([5, 3, 3] * 100)
    )
    table = table.mask(np.random.default_rng(1).random(table.shape) < 0.2)
    before, filled = table.copy(), mixed.impute(table, seed=0)
    pd.testing.assert_frame_equal(table, before)
    assert filled.drop(columns=["row_id", "note"]).notna().all().all()
    pd.testing.assert_frame_equal(filled.mask(table.isna().to_numpy()), table)


@once
def test_predict_gives_the_centre_of_the_conditional(gaussian):
    table = pd.DataFrame({"a": [1.0, -1.0] * 20, "b": np.nan, "c": np.nan})
    predicted = gaussian.predict(table)
    np.testing.assert_array_equal(predicted["a"], table["a"])
    assert np.abs(predicted["b"] - 0.8 * table["a"]).mean() < 0.15  # a single draw gives 0.48


@once
def test_a_second_fit_follows_numbers_that_have_moved_and_refuses_new_levels():
    model, table = zoo.MODELS["table"].trained(), zoo.TABLE
    moved = table.assign(bill_depth_mm=table["bill_depth_mm"] + 100.005)
    model.fit(moved, **zoo.QUICK)
    depths = model.sample(2000, seed=0)["bill_depth_mm"].dropna()
    assert stats.ks_2samp(depths, moved["bill_depth_mm"].dropna()).statistic < 0.08
    with pytest.raises(ValueError, match="'year' has 2107"):
        model.fit(table.assign(year=table["year"] + 100), **zoo.QUICK)
    assert model.sample(2000, seed=0)["bill_depth_mm"].dropna().equals(depths)


@once
def test_penguins_are_fitted_and_not_memorised():
    table = zoo.TABLE.sample(frac=1, random_state=0)
    model = fitted(table[:240])
    quality = kg.evaluate(model, table[240:], table[:240], verbose=False)
    assert quality.c2st < 0.62 and not quality.copying.flagged
    homes = [rows["species"] + rows["island"] for rows in (model.sample(2000, seed=0), table)]
    assert homes[0].isin(homes[1]).mean() > 0.9  # independent columns give 0.7
    heavy = model.sample(4000, {"body_mass_g": 5200}, seed=0)
    assert (heavy["species"] == "Gentoo").mean() > 0.9  # all such penguins are


@pytest.mark.parametrize(
    "columns",
    [
        {"a": np.linspace(0, 1, 40) ** 2},
        {"a": ["x", "y"] * 20, "b": [True, None] * 20},
        pytest.param({"same": [2.5] * 40, "word": ["w"] * 40, "empty": [np.nan] * 40}, marks=once),
        pytest.param(
            {
                0: [datetime.date(2020, 1 + i % 12, 1) for i in range(40)],
                1: [2**60 + i % 7 for i in range(40)],
            },
            marks=once,
        ),
    ],
)
def test_unusual_schemas(columns, tmp_path):
    table = pd.DataFrame(columns)
    fitted(table, zoo.QUICK, n_units=8).save(tmp_path / "model.keras")
    rows = kg.load(tmp_path / "model.keras").sample(200, seed=0)
    pd.testing.assert_series_equal(rows.dtypes, table.dtypes)
    for name in table.columns[table.nunique() < 20]:
        assert set(rows[name].dropna()) <= set(table[name].dropna())
        assert rows[name].isna().any() == table[name].isna().any()


@once
def test_a_parquet_file_is_read_in_parts(tmp_path, monkeypatch):
    table = mixed_table().assign(group=["a"] * 1499 + ["last"])
    table.to_parquet(tmp_path / "table.parquet")
    monkeypatch.setattr(large, "_PART_VALUES", 2000)
    monkeypatch.setattr(large, "_SAMPLE_VALUES", 3000)
    monkeypatch.setattr(pd, "read_parquet", None)
    model = fitted(tmp_path / "table.parquet", zoo.QUICK)
    assert model.column_types["row_id"] == model.column_types["note"] == "ignore"
    assert len(model.sample(3, {"group": "last", "claims": table["claims"].max()})) == 3


@once
@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda model: model.sample(5, {"colour": "red"}), "'species', 'island'"),
        (lambda model: model.sample(5, {"sex": "other"}), "'female', 'male'"),
        (lambda model: model.sample(5, {"body_mass_g": "heavy"}), "must hold finite numbers"),
        (lambda model: model.sample(5, {"body_mass_g": 1e6}), "far outside.*2700"),
        (
            lambda model: model.impute(zoo.TABLE.rename(columns={"sex": "s"})),
            "lacks 'sex'; it has 's'",
        ),
        (lambda model: model.log_prob(zoo.TABLE), "'species' is of type category"),
        (lambda _: fitted(pd.DataFrame()), "empty"),
        (lambda _: fitted(pd.DataFrame({"a": [1.5, np.inf] * 5})), "row 1 has inf"),
        (
            lambda _: fitted(pd.DataFrame({"a": [*np.linspace(0, 1, 30), "oops"]})),
            "row 30 has 'oops'",
        ),
        (
            lambda _: fitted(pd.DataFrame({"a": [f"w{i}" for i in range(2000)] * 2})),
            "limit is 1,000",
        ),
        (lambda _: fitted(pd.DataFrame({"id": range(30)})), "nothing to learn"),
        (lambda _: fitted(zoo.TABLE, types={"sex": "colour"}), "'number', 'integer'"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action(zoo.trained("table"))
