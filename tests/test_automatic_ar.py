"""`CausalConvAR` with its defaults, and the bound on the paths of any autoregression."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import keras_gen as kg
from keras_gen import checks
from keras_gen.io import large
from keras_gen.series import units

once = pytest.mark.once


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def wave(n, period=12):
    return np.sin(2 * np.pi * np.arange(n) / period)


def forecast(series, horizon, order="auto", **keywords):
    model = kg.CausalConvAR(order).solve(series)
    return model.forecast(series, horizon, 400, seed=0, **keywords)


def shop(n=84, seed=0):
    """Sales that grow by 2% a month, and treble in December."""
    expected = 1000 * 1.02 ** np.arange(n) * np.where(np.arange(n) % 12 == 11, 3, 1)
    return expected * np.exp(0.05 * noise(n, seed=seed)), expected


@once
@pytest.mark.parametrize("dated", [False, True])
def test_a_long_stationary_series_gets_plain_least_squares(dated):
    series = 100 + kg.datasets.ar_series(2000, (0.5, 0.3), (0, 0), 1.0, 0)
    series = pd.Series(series, pd.date_range("2020", periods=2000)) if dated else series
    model = kg.CausalConvAR().solve(series)
    np.testing.assert_array_equal(model.coefficients, kg.CausalConvAR(2).solve(series).coefficients)
    assert not model.statistics().shrunk


@once
def test_a_cycle_is_stationary_and_a_walk_in_noise_is_not():
    assert kg.CausalConvAR().solve(kg.datasets.sunspots()).order == 9
    walks = [noise(1000, seed=seed).cumsum() + 5 * noise(1000, seed=9) for seed in range(5)]
    assert sum(kg.CausalConvAR().solve(walk).statistics().shrunk for walk in walks) >= 4


@once
def test_a_season_too_faint_for_the_criterion_is_kept():
    median = forecast(0.5 * wave(1040, 52) + noise(1040), 52, nonnegative=False).median
    assert np.corrcoef(median, wave(52, 52))[0, 1] > 0.3


@once
def test_a_growing_season_is_found_and_followed_in_logs():
    sales, expected = shop()
    model = kg.CausalConvAR().solve(sales[:72])
    np.testing.assert_allclose(model.forecast(sales[:72], 12, seed=0).median, expected[72:], 0.12)
    assert "in logs, shrunk" in repr(model.statistics())
    lags = np.log(sales[-2 : -2 - model.order : -1])
    by_hand = np.exp(model.intercept + model.coefficients @ lags)
    assert model.one_step(sales)[-1] == pytest.approx(by_hand)
    assert model.predict(sales)[-2] == pytest.approx(by_hand)


def test_a_shrunk_model_fits_as_it_solves_and_survives_saving(tmp_path):
    sales, model = shop()[0], kg.CausalConvAR()
    model.fit(sales, verbose=0)
    model.save(tmp_path / "ar.keras")
    loaded = kg.load(tmp_path / "ar.keras")
    paths = loaded.forecast(sales, 12, 400, seed=0).paths
    np.testing.assert_array_equal(paths, forecast(sales, 12).paths)
    pd.testing.assert_frame_equal(loaded.statistics().table, model.statistics().table)
    assert loaded.solve(shop(200)[0]).order == model.order


@once
def test_validation_scores_only_the_held_out_values():
    walk = (noise(200) * np.repeat([1, 0.01], [190, 10])).cumsum()
    losses = kg.CausalConvAR().fit(walk, validation_split=0.05, verbose=0).history
    assert 0 < losses["val_loss"][0] < 0.01 * losses["loss"][0]


@once
def test_each_series_of_a_panel_gets_logs_or_levels_and_a_new_one_does_no_harm():
    (sales, growing), steady = shop(), 5 * wave(84)
    panel = [sales[:72], (steady + 0.3 * noise(84, seed=1))[:72], np.array([40.0])]
    result = forecast(panel, 12)
    np.testing.assert_allclose(result.median[0], growing[72:], rtol=0.25)
    np.testing.assert_allclose(result.median[1], steady[72:], atol=1.2)
    np.testing.assert_allclose(result.median[2], 40, rtol=0.2)


@once
def test_gaps_do_not_cost_a_long_order_its_rows():
    truth = 20 + 0.02 * np.arange(414) + 3 * wave(414, 7)
    series = pd.Series(truth + 0.2 * noise(414), pd.date_range("2020", periods=414))[:400]
    series.iloc[5::11] = np.nan
    np.testing.assert_allclose(forecast(series, 14).median, truth[400:], atol=0.5)


@once
def test_covariates_and_other_channels_survive_shrinkage():
    price, lead = noise(83, seed=1), noise(81, seed=2).cumsum()
    sales = 0.1 * np.arange(83) + 3 * price + 0.1 * noise(83)
    model = kg.CausalConvAR().solve(sales[:80], covariates=price[:80])
    future = model.forecast(sales[:80], 1, seed=0, future=[20], covariates=price[:80])
    assert future.median[0] == pytest.approx(68, abs=3)
    pair = np.column_stack([lead[1:], lead[:-1] + 0.05 * noise(80)])
    assert forecast(pair, 1).median[0, 1] == pytest.approx(lead[-1], abs=0.2)


@once
def test_intervals_follow_recent_volatility():
    sizes = np.repeat([1.0, 4.0, 1.0, 4.0], 200)
    walk = (sizes * noise(800)).cumsum()
    model = kg.CausalConvAR().solve(walk)
    for stop in (600, 800):
        low, high = model.forecast(walk[:stop], 1, 2000, 0, nonnegative=False).quantile([0.1, 0.9])
        assert (high - low)[0] == pytest.approx(2.563 * sizes[stop - 1], rel=0.35)


@once
def test_an_outlier_at_the_end_fades():
    series = 50 + 5 * wave(120) + noise(120)
    series[-1] = 5000
    result = forecast(series, 24)
    assert result.paths.max() < 100
    np.testing.assert_allclose(result.median[12:23], 50 + 5 * wave(11), atol=4)


@once
@pytest.mark.parametrize("since", [3, 20])
def test_a_shift_of_level_is_followed(since):
    truth = 50 + 5 * wave(324) + 100 * (np.arange(324) >= 300 - since)
    np.testing.assert_allclose(forecast((truth + noise(324))[:300], 24).median, truth[300:], atol=4)


@once
@pytest.mark.parametrize(
    "series", [[42.0], [42.0, 42.0], 42 + np.r_[[0] * 60, 9 * noise(30)].cumsum()[::-1]]
)
def test_little_evidence_of_noise_is_not_certainty(series):
    model = kg.CausalConvAR()
    model.fit(series, verbose=0)
    low, median, high = model.forecast(series, 1, 400, seed=0).quantile([0.1, 0.5, 0.9])[:, 0]
    assert median == pytest.approx(42, abs=2)
    assert 0.7 < high - low < 42


@once
def test_short_series_stay_near_naive():
    for seed in range(20):
        years = 100 + 5 * noise(14, seed=seed).cumsum()
        np.testing.assert_allclose(forecast(years, 6).median, years[-1], atol=25)
    result = forecast(noise(20, 10), 20)
    assert np.abs(result.median).max() < 3
    assert np.abs(result.paths).max() < 30


@once
def test_intervals_of_short_random_walks_cover_what_they_claim():
    walks = noise(200, 36).cumsum(axis=1)
    low, high = np.stack(
        [forecast(walk[:30], 6, nonnegative=False).quantile([0.1, 0.9]) for walk in walks], 1
    )
    assert np.mean((low <= walks[:, 30:]) & (walks[:, 30:] <= high)) == pytest.approx(0.8, abs=0.06)


@once
@pytest.mark.parametrize("order", [1, 3, "auto"])
def test_growth_continues_at_first_and_never_explodes(order):
    truth = 1.05 ** np.arange(110)
    result = forecast(truth[:100] * np.exp(0.002 * noise(100)), 5000, order)
    np.testing.assert_allclose(result.median[:10], truth[100:], rtol=0.05)
    assert result.paths.max() < 25 * truth[99]


@once
def test_a_quickening_trend_goes_on_rising():
    co2 = kg.datasets.co2()
    assert 10 < forecast(co2, 520).median[-1] - co2.iloc[-1] < 30


@once
def test_a_mapped_walk_is_never_held_in_memory(tmp_path, monkeypatch):
    def small_chunks(array):
        return ((start, array[start : start + 2**13]) for start in range(0, len(array), 2**13))

    monkeypatch.setattr(checks, "row_chunks", small_chunks)
    monkeypatch.setattr(large, "_MOST_BYTES_IN_MEMORY", 2**18)
    file, walk = tmp_path / "walk.npy", noise(2**20).cumsum()
    np.save(file, walk)
    monkeypatch.setattr(units, "_ENOUGH_ROWS", 10_007)
    kg.CausalConvAR().solve(walk[:50])  # so that imports do not count
    tracemalloc.start()
    paths = forecast(file, 1, nonnegative=False).paths
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.7 * file.stat().st_size  # about 4 MB of it do not grow with the file
    assert (paths - walk[-1]).std() == pytest.approx(1, abs=0.2)


@once
def test_a_single_path_is_as_plausible_as_one_of_many():
    series = 1000 + np.cumsum(5 + noise(60))
    model = kg.CausalConvAR().solve(series)
    firsts = [model.forecast(series, 1, 1, seed=seed).paths[0, 0] for seed in range(10)]
    np.testing.assert_allclose(firsts, series[-1] + 5, atol=12)


@once
def test_series_that_share_a_drift_share_its_error():
    paths = forecast(list(np.cumsum(2 + noise(30, 40), axis=1) - 200), 10).paths
    assert np.corrcoef(paths[..., -1]).mean() > 0.5  # though their noise is independent
