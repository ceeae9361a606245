"""WaveNet's direct forecast, and how it moves the paths."""

import copy
import dataclasses

import numpy as np
import pytest

import keras_gen as kg
from keras_gen.series.wavenet.analogs import Analogs
from keras_gen.series.wavenet.steering import Steering
from tests import zoo

once = pytest.mark.once


def steered(model, on=True):
    twin = copy.copy(model)
    twin.set_state(dataclasses.replace(model.state, steered=on, widening=[]))
    return twin


def medians(model, series):
    steering = Steering(model.state.analogs, model.outlook, lambda function: function)
    return steering.medians(model.panel(series))


def paths(model, series, horizon=48, n_paths=16):
    return model.forecast(series, horizon, n_paths, seed=0, nonnegative=False).paths


@once
def test_the_regressors_read_the_right_seasons():
    x, steps = np.random.default_rng(0).normal(size=30), np.array([1, 5, 6, 10])
    x[17] = np.nan
    inputs, unit = Analogs(season=5, n_seasons=5, horizon=10).inputs(x[None], steps)
    for (i, step), k in [(pair, k) for pair in enumerate(steps) for k in range(1, 6)]:
        place = 29 + step - 5 * k
        usable = place < 30 and place != 17
        assert inputs["usable"][0, i, k - 1] == usable
        if usable:
            expected = x[place] - x[29], x[place] - x[29 - 5 * k]
            found = inputs["analogs"][0, i, :2, k - 1] * unit[0]
            np.testing.assert_allclose(found, expected, atol=1e-5)


@once
def test_it_finds_the_week_in_hourly_data():
    past, truth = [x[:-48] for x in zoo.WEEKLY], np.array(zoo.WEEKLY)[:, -48:]
    model = kg.WaveNet(season=24, n_units=8, n_layers=2, seed=0)
    model.fit(past, verbose=0)
    outlook = medians(model, past)
    assert model.state.steered
    assert np.abs(outlook - truth).mean() < 0.2  # noise alone: 0.08; the day before: 1.1


def test_paths_move_together_toward_it_and_less_so_beyond_it():
    model, series = zoo.trained("outlook"), zoo.WEEKLY[0]
    plain, moved = (paths(steered(model, on), series, 400) for on in (False, True))
    shift = (moved - plain)[0]
    gap = medians(model, series)[0] - np.median(plain, axis=0)[:48]
    np.testing.assert_allclose(moved - plain, np.tile(shift, (16, 1)), atol=1e-9)
    assert ((shift[:48] / gap > 0) & (shift[:48] / gap < 1)).all()
    assert abs(shift[-1]) < 0.01 * abs(shift[47])


@once
def test_a_single_path_keeps_its_noise():
    model, copies = steered(zoo.trained("outlook")), [zoo.WEEKLY[0]] * 400
    alone, together = paths(model, copies, 48, 1)[:, 0], paths(model, copies[0], 48, 400)
    assert alone.std(axis=0).mean() == pytest.approx(together.std(axis=0).mean(), rel=0.15)


@once
def test_it_follows_the_units_and_reads_only_the_receptive_field():
    model, series = steered(zoo.trained("outlook")), zoo.WEEKLY[0]
    expected, first = paths(model, series), 672 - model.receptive_field
    np.testing.assert_allclose(paths(model, 1e8 * series - 1e9) / 1e8 + 10, expected, atol=1e-3)
    np.testing.assert_array_equal(paths(model, series + (first - 1 == zoo.HOURS)), expected)
    assert (paths(model, series + (first == zoo.HOURS)) != expected).any()


@once
def test_odd_histories_are_left_alone_or_continued():
    model, series = zoo.trained("outlook"), zoo.WEEKLY[0]
    gappy = np.where(np.random.default_rng(0).random(672) < 0.3, np.nan, series)
    histories = [series[:30], np.full(600, 4.0), gappy]
    plain, moved = (paths(steered(model, on), histories) for on in (False, True))
    np.testing.assert_array_equal(moved[:2], plain[:2])
    assert 0 < np.abs(moved[2] - plain[2]).max() < 3
