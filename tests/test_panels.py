"""Series as businesses keep them: ids, transactions, bad series, categories and totals."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import keras_gen as kg
from keras_gen.series.inputs import as_panel

pytestmark = pytest.mark.once
DAYS = pd.date_range("2021-01-04", periods=140)  # twenty weeks, from a Monday
WEEK = np.array([0.7, 0.8, 0.9, 1.0, 1.1, 1.6, 0.9])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def long(values, dates=DAYS):
    """A row of `values` for each series; two series are one shop."""
    index = np.arange(len(values)).repeat(len(dates))
    columns = {
        "shop": np.char.add("s", (index // 2).astype(str)),
        "item": np.array(["a", "b"])[index % 2],
    }
    return pd.DataFrame({**columns, "date": np.tile(dates, len(values)), "sold": np.ravel(values)})


@pytest.fixture
def sales(rng):
    return long(100 * np.resize(WEEK, 140) * rng.lognormal(0, 0.05, (6, 140)))


def forecast(data, horizon=7, **options):
    return kg.WaveNet().forecast(data, horizon, seed=0, **options)


def test_several_columns_name_a_series_and_are_found(sales):
    result = forecast(sales.assign(note=sales["item"] + "!").sample(frac=1, random_state=0))
    assert sorted(result.ids) == [(f"s{k}", item) for k in range(3) for item in "ab"]
    assert list(result.to_frame())[:3] == ["shop", "item", "ds"]
    np.testing.assert_allclose(result.median, np.tile(100 * WEEK, (6, 1)), 0.07)
    indexed = forecast(sales.set_index(["shop", "item", "date"])["sold"])
    np.testing.assert_allclose(indexed.median, forecast(sales).median)
    assert result.plot(series=("s1", "b")).axes[0].get_title("left") == "s1, b"


@pytest.mark.parametrize("name", ["WaveNet", "CausalConvAR"])
def test_a_new_series_borrows_the_season_and_harms_none(name, sales):
    new = long([50 * WEEK[5:]], DAYS[-2:]).assign(shop="new")
    before, after = (
        kg.forecast(x, 7, 400, seed=0, model=getattr(kg, name)(), verbose=0)
        for x in (sales, pd.concat([sales, new]))
    )
    np.testing.assert_allclose(after.median[:6], before.median, 0.02)
    np.testing.assert_allclose(after.median[6], 50 * WEEK, 0.15)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"date": DAYS[3]}, "has a duplicate date: 2021-01-07"),
        ({"date": pd.Timestamp("2201")}, "has irregular spacing"),
        ({"sold": np.inf}, "has an infinite value at 2021-05-23"),
    ],
)
def test_one_bad_series_is_named_and_stops_no_other(change, message, sales):
    expected = forecast(sales).median[:5]
    sales.loc[len(sales) - 1, list(change)] = list(change.values())
    with pytest.warns(match=rf"\('s2', 'b'\) {message}"):
        result = forecast(sales)
    assert list(result.skipped) == [("s2", "b")]
    np.testing.assert_allclose(result.median, expected, 1e-5)
    with pytest.warns(match="lack"):
        result.total()
    with pytest.raises(ValueError, match=message):
        forecast(sales[-140:][["date", "sold"]])


def test_a_fault_in_many_series_stops_all_and_a_list_keeps_its_places(sales):
    with pytest.raises(ValueError, match="duplicate date.*every=.* 2 more series"):
        forecast(sales, id="shop", value="sold")
    with pytest.warns(match="Series 1 is empty"):
        median = forecast([np.full(20, 3.0), [np.nan], np.full(20, 5.0)], 1).median
    np.testing.assert_array_equal(median[:, 0], [3, np.nan, 5])


@pytest.fixture
def receipts(rng):
    minutes = rng.integers(9 * 60, 18 * 60, 4000).astype("m8[m]")
    times = DAYS[rng.integers(140, size=4000)] + minutes
    item = rng.choice(["common", "rare"], 4000, p=[0.98, 0.02])
    return pd.DataFrame({"at": times, "item": item, "price": rng.integers(1, 9, 4000)})


@pytest.mark.parametrize(
    ("every", "rule"), [("D", "D"), ("W", "W"), ("W-FRI", "W-FRI"), ("M", "MS")]
)
def test_transactions_are_summed_like_pandas_without_incomplete_periods(every, rule, receipts):
    panel = as_panel(receipts, id="item", value="price", every=every, absent="zero")
    sums = receipts.pivot_table("price", "at", "item", "sum").resample(rule).sum()
    sums = sums[1:-1] if every in ("W-FRI", "M") else sums
    assert bool(panel.notes) == (every in ("W-FRI", "M"))
    for series in panel.series:
        found = pd.Series(series.values[:, 0], panel.dates(series, 0, len(series.values)))
        assert found.index[-1] == sums.index[-1]
        np.testing.assert_array_equal(found.reindex(sums.index, fill_value=0), sums[series.name])


def test_absent_rows_are_asked_about_only_where_they_could_be_zeros(receipts, sales):
    daily = receipts.groupby(["item", receipts["at"].dt.normalize()])["price"].sum()
    with pytest.raises(ValueError, match="'rare' has.*absent='zero'.*absent='gap'"):
        forecast(daily)
    zero, gap = (forecast(daily, absent=absent).mean[1].mean() for absent in ("zero", "gap"))
    assert zero == pytest.approx(daily["rare"].sum() / 140, rel=0.25)
    assert gap == pytest.approx(daily["rare"].mean(), rel=0.2)
    counted = as_panel(receipts, value="count", every="W")
    assert counted.series[0].values.sum() == 4000
    assert np.isnan(as_panel(sales.drop(range(3, 130, 20))).series[0].values).sum() == 7


def test_columns_that_end_early_start_their_forecast_with_the_others(sales):
    wide = sales.pivot(index="date", columns=["shop", "item"], values="sold").set_axis(
        range(6), axis=1
    )
    wide.iloc[-2:, 0] = wide.iloc[40:, 1] = np.nan
    result = forecast(wide)
    assert {dates[0] for dates in result.dates} == {DAYS[-1] + pd.Timedelta(days=1)}
    np.testing.assert_allclose(result.median, np.tile(100 * WEEK, (6, 1)), 0.12)
    with pytest.raises(ValueError, match=r"\('s2', 'b'\) ends at 2021-05-22.*absent="):
        forecast(sales[:-1]).total()
    assert forecast(sales[:-1], absent="gap").total().median == pytest.approx(600 * WEEK, rel=0.05)


def test_static_covariates_go_by_name_or_are_refused(sales, rng):
    shops = pd.DataFrame({"shop": ["s2", "s0", "s1"], "kind": ["mall", "street", "street"]})
    assert as_panel(sales[::-1], static=shops).static[:, 0].tolist() == [1, 1, 0, 0, 0, 0]
    assert as_panel(sales, id=["shop", "item"], static="item").static[:, 0].tolist() == [0, 1] * 3
    with pytest.raises(ValueError, match="not have them in order"):
        as_panel(sales[::-1], static=np.arange(6))
    series = list(rng.normal(size=(3, 50)))
    model = kg.CausalConvAR(1).solve(series, static=[1, 2, 4])
    assert model.panel(series).static[:, 0].tolist() == [1, 2, 4]
    with pytest.raises(ValueError, match="static="):
        model.forecast(series[::-1], 2)


@pytest.mark.parametrize("name", ["WaveNet", "CausalConvAR"])
def test_a_category_known_in_advance_has_its_effect(name, rng):
    offer = rng.choice(np.array([None, "flyer", "half price"]), 143, p=[0.7, 0.15, 0.15])
    offer[-3:] = ["half price", None, "flyer"]
    sold = 50 + 10 * (offer == "flyer") + 40 * (offer == "half price") + rng.normal(0, 1, 143)
    table = pd.DataFrame({"day": pd.date_range("2021", periods=143), "offer": offer, "sold": sold})
    past, future = table[:140], table[100:].drop(columns="sold")
    result = kg.forecast(past, 3, future=future, model=getattr(kg, name)(), verbose=0, seed=0)
    np.testing.assert_allclose(result.median, [90, 50, 60], 0.07)
    with pytest.raises(ValueError, match="'Flyer' in column 'offer'"):
        result.model.forecast(past, 3, future=future.replace("flyer", "Flyer"))


@pytest.mark.parametrize("model", [kg.WaveNet, lambda: kg.CausalConvAR(4)], ids=["net", "ar"])
def test_a_covariate_known_in_the_past_helps_as_far_as_it_leads(model, rng):
    orders = rng.normal(size=403)
    table = pd.DataFrame(
        {"orders": orders[3:], "sent": 20 + 3 * orders[:-3] + rng.normal(0, 0.3, 400)}
    )
    result = kg.forecast(table, 6, 400, 0, past_covariates="orders", model=model(), verbose=0)
    np.testing.assert_allclose(result.median[:3], 20 + 3 * orders[-3:], atol=0.3)
    width = np.diff(result.quantile([0.1, 0.9]), axis=0)[0] / (2 * stats.norm.ppf(0.9))
    np.testing.assert_allclose(width, [0.3] * 3 + [3] * 3, 0.25)


@pytest.mark.parametrize("shared", [0.0, 0.6])
@pytest.mark.parametrize("name", ["WaveNet", "CausalConvAR"])
def test_totals_have_the_spread_of_series_that_move_together(name, shared, rng):
    shocks = shared**0.5 * rng.normal(size=300) + (1 - shared) ** 0.5 * rng.normal(size=(16, 300))
    x = list(signal.lfilter([1], [1, -0.5], shocks))
    model = kg.WaveNet(1) if name == "WaveNet" else kg.CausalConvAR(1).solve(x)
    total = model.forecast(x, 4, 1000, seed=0).total()
    truth = np.sqrt((16 + 16 * 15 * shared) * np.cumsum(0.25 ** np.arange(4)))
    np.testing.assert_allclose(total.paths.std(axis=0), truth, 0.2)


def test_totals_sum_paths_over_groups_and_steps(sales):
    result = forecast(sales, 15)
    weekly = result.total(by="item", steps=7)
    assert weekly.ids == ["a", "b"] and list(weekly.dates[0].day) == [24, 31]
    np.testing.assert_allclose(weekly.paths[1, :, 1], result.paths[1::2, :, 7:14].sum(axis=(0, 2)))
    np.testing.assert_allclose(result.total().paths, result.paths.sum(axis=0))
    np.testing.assert_allclose(result.total(steps=15).paths[..., 0], result.paths.sum(axis=2))
    assert result.total({name: name[0] == "s0" for name in result.ids}).ids == [True, False]
    row = result.summary().set_index(["shop", "item"]).loc[("s0", "a")]
    assert row["before"] == pytest.approx(sales["sold"][125:140].sum())
    assert len(weekly.plot().axes) == 2
    quick = forecast(sales, 15, joint=False)
    np.testing.assert_allclose(quick.quantile([0.1, 0.9]), result.quantile([0.1, 0.9]), 1e-5)
    with pytest.raises(ValueError, match="joint=False"):
        quick.total()


def test_a_backtest_takes_series_of_any_span(sales, monkeypatch):
    new, gone = (
        long([[50.0] * 3], days).assign(shop=s)
        for s, days in (("new", DAYS[-9:-6]), ("gone", DAYS[:3]))
    )
    table, fits, fit = pd.concat([sales[:-1], new, gone]), [], kg.CausalConvAR.solve
    monkeypatch.setattr(kg.CausalConvAR, "fit", lambda self, x, **_: fits.append(x) or fit(self, x))
    result = kg.backtest(kg.CausalConvAR(), table, 7, 2)
    assert fits[0].lengths.tolist() == [126] * 6 + [3] and list(result.skipped) == [("gone", "a")]
    frame = result.frame.merge(
        table, "left", left_on=["shop", "item", "ds"], right_on=["shop", "item", "date"]
    )
    np.testing.assert_array_equal(frame["y"], frame["sold"])
    assert ((frame["ds"] - frame["origin"]).dt.days == frame["horizon"]).all() and len(frame) == 91
    own = frame.query("shop == 's1' and item == 'a'")
    bias = own["mean"].sum() / own["y"].sum() - 1
    assert result.by_series.loc[("s1", "a"), "bias"] == pytest.approx(bias)
    assert result.summary.loc["CausalConvAR", "MASE"] < 0.9


def test_a_column_with_a_stray_word_is_not_dropped_in_silence():
    wide = pd.DataFrame({"north": np.arange(140.0), "south": [*range(139), "n.a"]}, DAYS)
    assert "not forecast: 'south'" in kg.forecast(wide, 1, verbose=0).method


def test_a_day_of_returns_does_not_undo_the_floor_but_a_signed_series_has_none(rng):
    sold = rng.poisson(0.7, 140)
    plain = forecast(np.where(np.arange(140) == 50, 0, sold)).paths
    np.testing.assert_array_equal(forecast(np.where(np.arange(140) == 50, -1, sold)).paths, plain)
    assert forecast(sold * rng.choice([-1, 1], 140)).quantile(0.05).max() < 0


@pytest.mark.parametrize("name", ["WaveNet", "CausalConvAR"])
def test_a_shop_sells_nothing_on_its_day_off_while_the_others_open(name, rng):
    sales = long(rng.poisson(5, (4, 280)), pd.date_range(end=DAYS[-1], periods=280))
    is_off = (sales["shop"] == "s0") & (sales["date"].dt.day_of_week == 6)
    is_unborn = (sales["item"] == "b") & (sales["date"] < DAYS[-5])  # a Wednesday
    kept = sales[~is_off & ~is_unborn & (sales["date"] < DAYS[-2])]
    options = dict(absent="zero", seed=0, verbose=0, model=getattr(kg, name)())
    frame = kg.forecast(kept, 14, **options).to_frame()
    is_off = (frame["shop"] == "s0") & (frame["ds"].dt.day_of_week == 6)
    assert is_off.sum() == 4 and ((frame["mean"] == 0) == is_off).all()


def test_sums_over_a_lead_time_of_slow_items_are_about_as_wide_as_the_truth(rng):
    paths = forecast(list(rng.poisson(0.15, (12, 400))), 14, n_paths=200).paths
    ratios = paths.sum(axis=2).var(axis=1) / paths.var(axis=1).sum(axis=1)
    assert 0.9 < np.median(ratios) < 2.5  # 1 if the rate were known


def test_a_picture_takes_a_part_of_a_name_and_leaves_the_nights_out(sales, rng):
    titles = [axis.get_title("left") for axis in forecast(sales).plot(series="s1").axes]
    assert titles == ["s1, a", "s1, b"]
    hours = pd.date_range("2021-01-04", periods=24 * 28, freq="h")
    calls = pd.Series(rng.normal(100, 5, len(hours)), hours).between_time("9:00", "16:00")
    for line in forecast(calls, 16).plot().axes[0].lines:
        x, y = line.get_data()
        drawn = np.isfinite(y[1:] + y[:-1])
        assert drawn.sum() >= 14 and (np.diff(x)[drawn] == np.timedelta64(1, "h")).all()


def test_a_csv_file_is_read_and_one_quantile_needs_no_list(sales, tmp_path):
    sales.to_csv(tmp_path / "sales.csv", index=False)
    frame = forecast(tmp_path / "sales.csv").to_frame(0.9)
    np.testing.assert_allclose(frame["q0.9"], forecast(sales).quantile(0.9).ravel(), 1e-5)


def test_a_wrong_model_or_an_unused_season_is_refused(sales):
    with pytest.raises(ValueError, match="model must be None, .* got 'ar'"):
        kg.forecast(sales, 7, model="ar")
    with pytest.raises(ValueError, match="model must be None, .* got a DataFrame"):
        kg.backtest(sales, 7, 3)
    with pytest.raises(ValueError, match=r"CausalConvAR\(season=2\)"):
        kg.anomalies(sales, model=kg.CausalConvAR(), season=2)
