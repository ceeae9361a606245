"""The shipped weights against processes whose truth is known, and `kg.forecast`."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import keras_gen as kg
from tests import zoo

pytestmark = pytest.mark.once
LEVELS = [0.1, 0.5, 0.9]
DAYS = np.arange(2100)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def forecast(series, horizon, **options):
    return kg.forecast(series, horizon, **{"seed": 0, "verbose": 0, **options})


def unfitted(series, horizon, season=1, **options):
    return kg.WaveNet(season).forecast(list(series), horizon, seed=0, nonnegative=False, **options)


@pytest.mark.parametrize("coefficient", [0.0, 0.7, 1.0])
def test_an_autoregression_gets_nearly_its_true_distribution_and_that_of_its_sums(coefficient, rng):
    x = signal.lfilter([1], [1, -coefficient], rng.normal(size=(64, 400)))
    result, powers = unfitted(x, 8), coefficient ** np.arange(9)
    spread = np.sqrt(np.cumsum(powers[:8] ** 2))
    low, median, high = result.quantile(LEVELS)
    assert np.abs((median - x[:, -1:] * powers[1:]) / spread).mean() < 0.2
    np.testing.assert_allclose((high - low).mean(axis=0), 2 * stats.norm.ppf(0.9) * spread, 0.12)
    low, high = np.quantile(result.paths.sum(axis=2), [0.1, 0.9], axis=1)
    total = np.linalg.norm(np.cumsum(powers[:8]))
    assert np.mean(high - low) == pytest.approx(2 * stats.norm.ppf(0.9) * total, rel=0.2)


def test_quantiles_do_not_depend_on_the_seed_but_paths_do():
    first, second = (forecast(zoo.SERIES, 12, seed=seed) for seed in (1, 2))
    np.testing.assert_array_equal(first.quantile(LEVELS), second.quantile(LEVELS))
    assert not np.allclose(first.paths, second.paths)


def test_a_series_is_forecast_the_same_beside_others(rng):
    short, others = zoo.SERIES[:30], [rng.normal(size=3000), [1.0]]
    alone, beside = (unfitted(x, 6, 4).quantile(LEVELS)[:, 0] for x in ([short], [short, *others]))
    np.testing.assert_allclose(alone, beside, atol=1e-3)
    both = unfitted([np.stack([short, -short], 1)], 6, 4).quantile(LEVELS)[:, 0]
    np.testing.assert_allclose(alone, both[..., 0], atol=1e-3)


def test_exactly_the_receptive_field_matters(rng):
    x, first = rng.normal(size=2100), 2100 - kg.WaveNet(4).receptive_field
    same, before, inside = unfitted([x + (n == DAYS) for n in (-1, first - 1, first)], 2, 4).median
    assert (same == before).all() and (same != inside).any()


@pytest.mark.parametrize("scale", [1e-170, 1e9, 1e150])
def test_forecasts_scale_with_the_data(scale):
    plain, scaled = (
        forecast(x, 5, season=4).quantile(LEVELS) for x in (zoo.SERIES, scale * zoo.SERIES)
    )
    np.testing.assert_allclose(scaled / scale, plain, 1e-4)


def test_two_seasons_stay_near_their_history_for_years(rng):
    truth = 10_000 - 1500 * (DAYS % 7 < 2) + 600 * np.sin(2 * np.pi * DAYS / 365.25)
    births = pd.Series(truth + rng.normal(0, 200, 2100), pd.date_range("1983", periods=2100))
    result = forecast(births[:1735], 3650)
    assert np.abs(result.median[:365] - truth[1735:]).mean() < 150
    assert result.quantile(0.1).min() > 5000 and result.quantile(0.9).max() < 15_000


def test_logs_are_chosen_for_each_series_and_carry_a_peak_only_in_its_month(rng):
    t = np.arange(84)
    shop = np.exp(8 + 0.02 * t + 1.3 * (t % 12 == 11) + rng.normal(0, 0.08, 84))
    plain = 20 + 5 * t + 100 * (t % 12 == 11) + rng.normal(0, 5, 84)
    result = forecast([shop[:72], plain[:72]], 12, season=12)
    assert result.method.endswith("without a fit: season 12, 1 series in levels, 1 series in logs.")
    assert np.abs(np.log(result.median[0] / shop[72:])).mean() < 0.1
    assert np.abs(result.median[1] - plain[72:]).mean() < 8


def test_growth_never_compounds_far_beyond_the_history():
    assert forecast(1.05 ** np.arange(100), 2000).paths.max() < 200 * 1.05**100  # not 1e42 times


def test_a_lone_outlier_fades_and_a_shift_is_followed(rng):
    x = 50 + rng.normal(0, 2, 200)
    wild, shifted = unfitted([np.append(x, 5000), x + 100 * (DAYS[:200] >= 180)], 12).paths
    assert np.abs(np.median(wild, axis=0)[3:] - 50).max() < 4 and wild.max() < 500
    assert np.abs(np.median(shifted, axis=0) - 150).max() < 3


def test_only_a_long_constant_gets_no_width(rng):
    stopped = np.append(rng.normal(10, 1, 100), np.full(30, 10.0))
    result = unfitted([[5.0], stopped, np.full(30, 4.5)], 10)
    low, high = result.quantile([0.1, 0.9])[..., -1]
    assert (high - low)[:2].min() > 0.5 and (result.paths[2] == 4.5).all()


def test_a_gap_at_the_end_is_forecast_through():
    gappy = forecast(np.append(zoo.SERIES, [np.nan] * 3), 4, season=4)
    np.testing.assert_allclose(gappy.median, forecast(zoo.SERIES, 7, season=4).median[3:], 1e-5)


@pytest.mark.parametrize("rates", [[0.03] * 4, [0.3] * 4, [0.3, 0.3, 0.3, 4]])
def test_small_counts_stay_counts_with_the_right_mean(rates, rng):
    paths = unfitted(rng.poisson(np.resize(rates, 360), (64, 360)), 4, 4).paths
    assert (paths == paths.round()).all() and paths.min() == 0
    np.testing.assert_allclose(paths.mean(axis=(0, 1)), rates, 0.1, 0.1 * np.mean(rates))
    np.testing.assert_allclose(
        np.mean(paths == 0, axis=(0, 1)), stats.poisson(rates).pmf(0), 0, 0.03
    )


@pytest.mark.parametrize("rate", [0.5, 2])
def test_a_month_of_steady_counts_is_not_expected_to_grow(rate, rng):
    counts = rng.poisson(rate, (200, 30))
    assert unfitted(counts, 14, 7).paths.mean() == pytest.approx(counts.mean(), rel=0.1)


def test_rare_large_orders_keep_their_chance_and_size(rng):
    paths = unfitted((rng.random((64, 300)) < 0.1) * rng.gamma(20, 2.5, (64, 300)), 4).paths
    assert np.mean(paths > 0) == pytest.approx(0.1, rel=0.15)
    assert paths[paths > 0].mean() == pytest.approx(50, rel=0.15)


def test_a_year_of_days_shows_how_a_covariate_bends(rng):
    heat = 21 + 7 * np.sin(2 * np.pi * DAYS[:365] / 365) + rng.normal(0, 4, 365)
    demand = (
        200 + 6 * np.maximum(heat - 24, 0) + 3 * np.maximum(16 - heat, 0) + rng.normal(0, 4, 365)
    )
    result = forecast(demand, 3, season=7, covariates=heat, future=[10.0, 20.0, 36.0])
    np.testing.assert_allclose(result.median, [218, 200, 272], atol=10)


def test_the_season_is_found_and_said(rng, capsys):
    pattern = np.tile(rng.normal(size=9), 11)
    result = kg.forecast(pattern[:90] + rng.normal(0, 0.2, 90), 9)
    assert capsys.readouterr().err.strip() == result.method and "season 9" in result.method
    np.testing.assert_allclose(result.median, pattern[90:], atol=0.3)


def test_a_fit_is_made_where_there_is_enough_to_learn_from(rng, monkeypatch):
    fits = []
    monkeypatch.setattr(kg.WaveNet, "fit", lambda self, x, **options: fits.append(options))
    many = list(rng.normal(size=(100, 100)))
    assert "without a fit" in forecast(many[:3], 1).method and not fits
    assert "fitted to 10,000 values" in forecast(many, 1).method
    assert "fitted" in forecast(many[0], 1, epochs=3).method and fits[-1]["epochs"] == 3
    with pytest.raises(ValueError, match="argument.*'epoch'"):
        forecast(many[0], 1, epoch=3)


def test_one_shift_of_level_does_not_put_a_series_into_logs():
    t = np.arange(300)
    x = (
        50
        + 4 * np.sin(t * np.pi / 6)
        + np.random.default_rng(0).normal(size=300)
        + 100 * (t >= 280)
    )
    assert kg.WaveNet().describe(x) == "season 12, in levels"


@pytest.mark.parametrize("model", [kg.WaveNet, kg.CausalConvAR])
def test_what_has_fallen_from_thousands_to_none_is_forecast_in_single_figures(model):
    rng = np.random.default_rng(0)
    logs = np.r_[np.full(30, 9.0), np.linspace(9, -1, 20), np.full(5, -1.0)]
    cases = rng.poisson(np.exp(logs + rng.normal(0, 0.7, (8, 55))))
    for history in cases:
        forecast = kg.forecast(history, 3, seed=0, model=model(), verbose=0)
        assert forecast.median.max() < 3 and forecast.mean.max() < 10


def test_zeros_before_a_launch_can_be_judged_by_a_model_in_logs(rng):
    growth = np.exp(np.linspace(-1, 8, 50) + rng.normal(0, 0.2, 50))
    sales = rng.poisson(np.r_[np.zeros(25), growth])
    model = kg.CausalConvAR().solve(sales)
    assert "in logs" in str(model.statistics())
    assert kg.anomalies(sales, model=model)["tail_probability"][:25].min() > 0.01


def test_orders_of_any_size_with_nothing_between_stay_out_of_logs():
    rng = np.random.default_rng(0)
    orders = np.ceil(rng.exponential(100, (50, 150))) * (rng.random((50, 150)) < 0.3)
    assert kg.WaveNet().describe(list(orders)) == "no season, as counts"
