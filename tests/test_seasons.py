import numpy as np
import pytest

import keras_gen as kg
from keras_gen.series.inputs import as_panel
from keras_gen.series.seasons import find_season

pytestmark = pytest.mark.once


def season_of(data):
    return find_season(as_panel(data))


def wave(n, period):
    return np.sin(2 * np.pi * np.arange(n) / period + 1)


@pytest.mark.parametrize("period", [7, 10, 12, 24, 45, 52, 100])
def test_three_cycles_of_a_clear_pattern_are_enough(period):
    rng = np.random.default_rng(0)
    pattern = np.tile(rng.normal(size=period), 3)
    assert (
        season_of(pattern + 0.05 * np.arange(3 * period) + rng.normal(0, 0.1, 3 * period)) == period
    )


@pytest.mark.parametrize(
    ("signal", "season"),
    [
        (wave(24, 4), 4),
        (wave(1000, 24) + 2 * (np.arange(1000) % 168 < 48), 24),
        (wave(1100, 7) + 3 * wave(1100, 365), 7),
        (wave(120, 12) + 2 * wave(120, 6), 12),
        (wave(260, 365.25 / 7), 52),
    ],
)
def test_the_season_is_the_shortest_true_period(signal, season):
    assert season_of(signal + np.random.default_rng(0).normal(0, 0.2, len(signal))) == season


@pytest.mark.parametrize("lags", [(0, 0), (0.7, 0), (1, 0), (2, -1), (1.6, -0.85)])
def test_noise_walks_trends_and_drifting_cycles_have_no_season(lags):
    series = [
        kg.datasets.ar_series(n + 50, lags, (0, 0), 1.0, seed)[50:]
        for seed, n in enumerate([14, 40, 150, 600] * 5)
    ]
    assert {season_of(one) for one in [*series, series]} == {1}


def test_gaps_growth_channels_and_lengths_do_not_hide_a_season():
    rng = np.random.default_rng(0)
    sales = np.exp(0.05 * np.arange(96) + 0.3 * wave(96, 12) + rng.normal(0, 0.1, 96))
    sales[rng.random(96) < 0.15] = np.nan
    assert season_of(sales) == 12
    assert season_of(np.column_stack([rng.normal(size=96), sales])) == 12
    assert season_of([sales[:5], rng.normal(size=200), np.ones(30), sales]) == 12


def test_a_panel_shows_a_season_too_faint_for_any_one_series():
    rng = np.random.default_rng(0)
    series = [0.7 * wave(48, 12) + rng.normal(size=48) for _ in range(24)]
    assert np.median([season_of(one) for one in series]) == 1
    assert season_of(series) == 12


@pytest.mark.parametrize("series", [[3.0], np.ones(50), np.arange(50.0), kg.datasets.sunspots()])
def test_a_value_a_constant_a_line_and_the_sunspots_have_no_season(series):
    assert season_of(np.asarray(series)) == 1


def test_a_season_without_any_noise_is_found():
    assert season_of([1, 2, 3, 4] * 10) == 4
    assert season_of(wave(100, 12)) == 12
