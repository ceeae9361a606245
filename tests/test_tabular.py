import datetime

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import keras_gen as kg
from keras_gen.io import large
from tests import tables, zoo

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
    real, rows = mixed_table().drop(columns="note"), mixed.sample(3000, seed=0)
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
def test_identifiers_and_free_text_are_announced_and_not_stored(mixed, tmp_path):
    assert (mixed.column_types["row_id"], mixed.column_types["note"]) == ("identifier", "ignore")
    mixed.save(tmp_path / "model.keras")
    content = tables.contents(tmp_path / "model.keras")
    assert b"rare" in content and b"secret" not in content
    assert "free text, unless given a type: 'note'" in mixed.describe_columns()
    assert (
        tables.adapted(mixed_table(50), types={"note": "category"}).column_types["note"]
        == "category"
    )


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
def test_ranges_and_frames_of_conditions_match_the_closed_form(gaussian):
    truth = pd.DataFrame(
        stats.multivariate_normal(cov=COVARIANCE, seed=1).rvs(10**5), columns=list("abc")
    )
    rows = gaussian.sample(4000, {"a": (0.5, None), "b": (-1, 0.5)}, seed=0)
    assert rows["a"].min() >= 0.5 and rows["b"].between(-1, 0.5).all()
    np.testing.assert_allclose(
        rows.mean(), truth.query("a > 0.5 and -1 < b < 0.5").mean(), atol=0.08
    )
    given = pd.DataFrame({"a": [1.0, np.nan] * 2000, "c": [np.nan, -2.0] * 2000})
    rows = gaussian.sample(given=given, seed=0)
    pd.testing.assert_frame_equal(rows[["a", "c"]].mask(given.isna()), given)
    np.testing.assert_allclose(
        [rows["b"][::2].mean(), rows["b"][1::2].mean()], [0.8, -1], atol=0.15
    )


@once
def test_surprise_ranks_planted_anomalies_as_well_as_an_isolation_forest(gaussian, mixed):
    from sklearn.ensemble import IsolationForest
    from sklearn.metrics import roc_auc_score

    rng, planted = np.random.default_rng(1), np.arange(1000) < 100
    usual = rng.multivariate_normal(np.zeros(3), COVARIANCE, 1000)
    for odd in (rng.normal(size=(1000, 3)), rng.uniform(-4, 4, (1000, 3))):
        x = np.where(planted[:, None], odd, usual)
        theirs = -IsolationForest(random_state=0).fit(usual).score_samples(x)
        ours = gaussian.surprise(pd.DataFrame(x, columns=list("abc")))
        assert roc_auc_score(planted, ours) > roc_auc_score(planted, theirs)
    rows = mixed_table()[:200]
    rows.loc[0, "price"], rows.loc[1, "group"], rows.loc[2, "grams"] = 5000, "unheard of", 9000
    assert {0, 1, 2} <= set(np.argsort(-mixed.surprise(rows))[:6])


@once
def test_pooled_slopes_are_unbiased_and_their_intervals_honest():
    """The network here knows nothing, which is the worst that shrinkage could do."""
    estimates, covered, model = [], [], None
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=300)
        y = x + rng.normal(size=300)
        table = pd.DataFrame(
            {"x": np.where(rng.random(300) < stats.norm.cdf(y - 0.4), np.nan, x), "y": y}
        )
        model = model or tables.untrained(table)
        fits = [stats.linregress(copy["x"], copy["y"]) for copy in model.impute(table, 10, seed)]
        slopes = [fit.slope for fit in fits]
        variance = np.mean([fit.stderr**2 for fit in fits]) + 1.1 * np.var(slopes, ddof=1)
        estimates.append(np.mean(slopes))
        covered.append(abs(estimates[-1] - 1) < 2.1 * np.sqrt(variance))
    assert np.mean(estimates) == pytest.approx(1, abs=0.03) and np.mean(covered) >= 0.9


@once
def test_many_categories_do_not_grow_the_network_and_keep_their_dependence():
    rng = np.random.default_rng(0)
    shop = np.arange(3000).repeat(6)
    table = pd.DataFrame(
        {"shop": [f"shop {i}" for i in shop], "sales": shop / 100 + rng.normal(size=len(shop))}
    )
    model = fitted(table, {"epochs": 2}, n_units=16)
    rows = model.sample(6000, seed=0)
    assert model.count_params() < 10_000 and rows["shop"].nunique() > 2400
    assert np.corrcoef(rows["shop"].str[5:].astype(int), rows["sales"])[0, 1] > 0.95


@once
def test_an_old_file_samples_and_imputes_but_is_not_trained_further():
    model = kg.load(zoo.ROOT / "tests/fixtures/format_2/table.keras")
    assert model.impute(zoo.TABLE).notna().all().all()
    with pytest.raises(ValueError, match="fit a new TabularFlow"):
        model.fit(zoo.TABLE)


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
    assert filled.drop(columns=["row_id", "note", "extra"]).notna().all().all()
    assert (filled["extra"].isna() == (filled["group"] == "b")).all()
    pd.testing.assert_frame_equal(filled.mask(table.isna().to_numpy()), table)


@once
def test_numbers_written_as_text_are_read_as_in_a_file():
    amounts = np.random.default_rng(0).uniform(900, 3000, 100).round(2)
    table = pd.DataFrame({"amount": ["?"] * 10 + [f"{x:,.2f}" for x in amounts[10:]]})
    filled = tables.untrained(table).impute(table, seed=0)["amount"]
    assert filled.notna().all() and filled[10:].tolist() == amounts[10:].tolist()


def clock(minutes, form):
    return (pd.Timestamp(0) + pd.to_timedelta(minutes, "min")).strftime(form)


@once
def test_times_come_back_in_their_notation_and_range():
    minutes = np.random.default_rng(0).integers(9 * 60, 17 * 60, (5, 300))
    race = 3000 + minutes[3]  # seconds, around an hour
    table = pd.DataFrame(
        {
            "plain": clock(minutes[0], "%H:%M").where(np.arange(300) % 3 > 0, " "),
            "halves": clock(minutes[1], "%I:%M %p").str.lstrip("0"),
            "worked": [f"{m // 12}:{m % 60:02}" for m in minutes[2]],
            "race": pd.to_datetime(race, unit="s").strftime("%H:%M:%S").str.removeprefix("00:"),
            "time": minutes[4] // 60 * 100 + minutes[4] % 60,
        }
    )
    model = fitted(table, {"epochs": 1})
    assert set(model.column_types.values()) == {"time"}
    rows = model.sample(500, seed=0)
    for name, form in (("plain", "%H:%M"), ("halves", "%I:%M %p"), ("time", "%H%M")):
        hours = pd.to_datetime(rows[name].dropna().astype("str").str.zfill(4), format=form).dt.hour
        assert set(hours) == set(range(9, 17))
    assert 0.2 < rows["plain"].isna().mean() < 0.45
    assert pd.to_timedelta(rows["worked"] + ":00").between("45h", "86h").all()
    assert pd.to_timedelta(rows["race"]).between("59min", "67min").all()


@once
def test_a_stray_among_many_times_is_named():
    table = pd.DataFrame({"at": [*clock(np.arange(300), "%H:%M"), "9.12"]})
    with pytest.raises(ValueError, match="'at' holds times.*'9.12'"):
        kg.TabularFlow().adapt(table)


@once
def test_computed_numbers_keep_their_rounding():
    rng = np.random.default_rng(0)
    before, gain = rng.uniform(50, 90, 300).round(1), rng.choice([0.1, 0.3], 300)
    table = pd.DataFrame(
        {"lot": rng.integers(150, size=300) * 0.01, "gain": before + gain - before}
    )
    rows = tables.untrained(table).sample(200, seed=0)
    assert (rows["lot"] == rows["lot"].round(2)).all() and set(rows["gain"]) == {0.1, 0.3}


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
    model = fitted(tmp_path / "table.parquet", zoo.QUICK, min_count=1)
    assert (model.column_types["row_id"], model.column_types["note"]) == ("identifier", "ignore")
    assert len(model.sample(3, {"group": "last", "claims": table["claims"].max()})) == 3


@once
@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda model: model.sample(5, {"colour": "red"}), "'species', 'island'"),
        (lambda model: model.sample(5, {"sex": "other"}), "'female', 'male'"),
        (lambda model: model.sample(5, {"body_mass_g": "heavy"}), "must hold finite numbers"),
        (lambda model: model.sample(5, {"body_mass_g": 1e6}), "far outside the range"),
        (
            lambda model: model.impute(zoo.TABLE.rename(columns={"sex": "s"})),
            "lacks 'sex'; it has 's'",
        ),
        (lambda model: model.log_prob(zoo.TABLE), "'species' is of type category"),
        (lambda _: fitted(pd.DataFrame()), "empty"),
        (lambda _: fitted(pd.DataFrame({"a": [1.5, np.inf] * 5})), "row 1 has inf"),
        (
            lambda _: fitted(pd.DataFrame({"a": [*np.linspace(0, 1, 30), "oops"]})),
            "row 31 has 'oops'",
        ),
        (lambda _: fitted(pd.DataFrame({"a": [[1], [2]] * 9})), "'a' holds lists"),
        (lambda _: fitted(zoo.TABLE[:8]), "too few to hide"),
        (lambda model: model.sample(5, {"year": (2009, 2007)}), "is empty"),
        (lambda model: model.sample(5, zoo.TABLE[:3]), "given has 3 rows"),
        (lambda _: fitted(pd.DataFrame({"id": range(30)})), "nothing to learn"),
        (lambda _: fitted(zoo.TABLE, types={"sex": "colour"}), "'number', 'integer'"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action(zoo.trained("table"))


@once
def test_the_largest_value_of_ten_million_rows_has_a_finite_score():
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=100)})
    model = kg.TabularFlow()
    model.adapt(table)
    largest = np.broadcast_to(np.float32(1), (10**7, 2, 1))
    assert np.isfinite(model.batches(table).replace(codes=largest)[0][0]["x_1"]).all()
