import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import keras_gen as kg
from keras_gen.autoregressive.wavenet import heads, training
from tests import zoo

import keras  # isort: skip

once = pytest.mark.once


def fitted(series, fit=None, **options):
    model = kg.WaveNet(seed=0, **options)
    model.fit(series, verbose=0, **(fit or {}))
    return model


@pytest.fixture(scope="module")
def scrambled():
    """Random weights and biases, so that every input matters."""
    model, rng = zoo.MODELS["wavenet"].trained(), np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.2, weights.shape) for weights in model.get_weights()])
    model.learned = dataclasses.replace(model.learned, widening=[])
    return model


def test_exactly_the_receptive_field_matters(scrambled):
    def paths(changed):
        series = zoo.SERIES + 5 * (np.arange(160) == changed)
        return scrambled.forecast(series, 2, 4, seed=0, nonnegative=False).paths

    first = 160 - scrambled.receptive_field
    np.testing.assert_array_equal(paths(first - 1), paths(None))
    assert all((paths(place) != paths(None)).any() for place in range(first, 160))


@pytest.mark.parametrize("length", [5, 160])
def test_cached_generation_equals_the_full_pass(scrambled, length, monkeypatch):
    drawn = []

    def sample(self, prediction, rng):
        drawn.append((prediction.change[0], prediction.log_spread[0]))
        return rng.normal(size=prediction.change.shape)

    monkeypatch.setattr(heads.StudentT, "sample", sample)
    path = scrambled.forecast(zoo.SERIES[:length], 80, 1, seed=0, nonnegative=False).paths[0]
    windows = kg.WindowDataset(np.append(zoo.SERIES[:length], path), 81, batch_size=1)
    windows.cut(np.array([length - 1]), np.array([length - 1]))
    inputs, _ = training.bind(windows, windows.panel, scrambled.learned)[0]
    full = scrambled.predictions(keras.tree.map_structure(keras.ops.convert_to_tensor, inputs))
    for cached, expected in zip(np.transpose(drawn, (1, 0, 2)), (full.change, full.log_spread)):
        np.testing.assert_allclose(cached, keras.ops.convert_to_numpy(expected)[0], atol=2e-4)


def head_and_prediction(name, n):
    head = heads.HEADS[name](1, 4, np.random.default_rng(0))
    parameters = np.tile(np.array(head.first_parameters, "float32"), (n, 1, 1))
    values = [np.full((n, 1), value, "float32") for value in (0.3, -0.2, 2.0, 1.5)]
    tensors = map(keras.ops.convert_to_tensor, (*values[:2], parameters, *values[2:]))
    return head, heads.Prediction(*tensors)


@pytest.mark.parametrize("name", ["gaussian", "student_t", "mixture", "negative_binomial"])
def test_a_head_samples_from_its_own_likelihood(name):
    counts = name == "negative_binomial"
    grid = np.arange(60) / 1.5 - 2 if counts else np.linspace(-40, 40, 8001)
    head, prediction = head_and_prediction(name, len(grid))
    loss = head.loss(prediction, keras.ops.convert_to_tensor(grid[:, None], "float32"))
    cumulative = np.exp(-keras.ops.convert_to_numpy(loss)).cumsum() * (1 if counts else 0.01)
    assert cumulative[-1] == pytest.approx(1, abs=1e-3)

    head, p = head_and_prediction(name, 20_000)
    arrays = map(
        keras.ops.convert_to_numpy, (p.change, p.log_spread, head.for_sampling(p), p.level, p.unit)
    )
    draws = np.sort(head.sample(heads.Prediction(*arrays), np.random.default_rng(0))[:, 0])
    assert np.abs(np.searchsorted(draws, grid + 1e-4) / len(draws) - cumulative).max() < 0.015


@once
@pytest.mark.parametrize("head", ["gaussian", "mixture", "quantized", "flow"])
def test_only_flexible_heads_capture_two_modes(head):
    rng = np.random.default_rng(0)
    series = np.cumsum(rng.choice([-1, 1], 3000) + rng.normal(0, 0.1, 3000))
    paths = fitted(series, head=head).forecast(series, 5, 400, seed=0, nonnegative=False).paths
    between = np.mean(np.abs(np.diff(paths)) < 0.5)
    assert between > 0.3 if head == "gaussian" else between < 0.06


@once
def test_the_flow_head_samples_channels_jointly():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(2000, 1)) + rng.normal(0, 0.2, (2000, 2))
    paths = fitted(series, head="flow").forecast(series, 1, 1000, seed=0).paths[:, 0]
    assert np.corrcoef(paths.T)[0, 1] > 0.85


@once
def test_counts_with_many_zeros_stay_counts():
    series = np.random.default_rng(0).poisson(np.tile([0.3, 0.3, 0.3, 4], (20, 60)))
    paths = fitted(list(series), season=4).forecast(list(series), 4, 200, seed=0).paths
    assert (paths == paths.round()).all()
    np.testing.assert_allclose(paths.mean(axis=(0, 1)), [0.3, 0.3, 0.3, 4], 0.03, 0.08)
    assert np.mean(paths[..., 0] == 0) == pytest.approx(stats.poisson(0.3).pmf(0), abs=0.04)


@once
def test_many_series_with_gaps_scales_and_covariates_get_calibrated_intervals():
    rng, t = np.random.default_rng(0), np.arange(406)
    promotions = rng.random((60, 406, 1)) < 0.2
    truth = 3 * np.sin(t * np.pi / 3) + 4 * promotions[..., 0] + rng.normal(size=(60, 406))
    scales, starts = 10 ** rng.uniform(-3, 6, 60), rng.integers(0, 300, 60)
    gappy = np.where(rng.random(truth.shape) < 0.03, np.nan, truth) * scales[:, None]
    series, past = (
        [one[start:400] for one, start in zip(part, starts)] for part in (gappy, promotions)
    )
    model = fitted(series, {"covariates": past}, season=6)
    for keywords in ({"covariates": past}, {}):
        forecast = model.forecast(series, 6, 200, seed=0, future=promotions[:, 400:], **keywords)
        low, median, high = forecast.quantile([0.05, 0.5, 0.95]) / scales[:, None]
        assert np.abs(median - truth[:, 400:]).mean() < (
            1.05 if keywords else 1.2
        )  # noise alone gives 0.8
        assert np.mean((low < truth[:, 400:]) & (truth[:, 400:] < high)) == pytest.approx(
            0.9, abs=0.05
        )


@once
def test_static_covariates_tell_series_apart():
    drift = np.tile([-1.0, 1.0], 30)
    series = list((drift[:, None] + np.random.default_rng(0).normal(0, 3, (60, 60))).cumsum(axis=1))
    model = fitted(series, {"static": drift, "epochs": 10})
    down, up = (
        model.forecast(series[0], 10, seed=0, static=[s], nonnegative=False).mean[-1]
        for s in (-1, 1)
    )
    assert up - down > 8  # 20 in truth


@once
@pytest.mark.parametrize("length", [60, 400])
def test_a_random_walk_is_forecast_about_as_well_as_naively(length):
    walks = np.random.default_rng(length).normal(size=(301, length + 12)).cumsum(axis=1)
    median = (
        fitted(walks[0, :length])
        .forecast(list(walks[1:, :length]), 12, seed=0, nonnegative=False)
        .median
    )
    errors = (
        np.abs(guess - walks[1:, length:]).mean() for guess in (median, walks[1:, length - 1, None])
    )
    assert next(errors) < 1.1 * next(errors)


@once
def test_one_short_series_with_a_strong_trend():
    t = np.arange(84)
    series = 5 * t + 20 * np.sin(t * np.pi / 6) + np.random.default_rng(0).normal(0, 2, 84)
    dated = pd.Series(series, pd.date_range("2000-01", periods=84, freq="MS"))
    model = fitted(dated[:72])
    assert model.learned.lags.season == 12
    assert (
        np.abs(model.forecast(dated[:72], 12, seed=0).median - series[72:]).mean() < 6
    )  # seasonal naive: 60


@once
def test_odd_histories_are_continued():
    model = zoo.trained("wavenet")
    forecast = model.forecast(
        [np.full(30, 4.0), zoo.SERIES[:2], np.append(zoo.SERIES, [np.nan] * 4)], 4, 500, seed=0
    )
    assert (forecast.paths[0] == 4).all()
    assert forecast.paths[1].std() > 0
    np.testing.assert_allclose(
        forecast.median[2], model.forecast(zoo.SERIES, 8, 500, seed=0).median[4:], atol=0.4
    )
    assert np.abs(model.forecast(zoo.SERIES, 3000, 2, seed=0).paths).max() < 1e3


@once
def test_mistakes_are_named():
    with pytest.raises(ValueError, match="too short.*at least 48"):
        kg.WaveNet(season=24).fit(np.arange(30.0))
    with pytest.raises(ValueError, match="takes counts.*2.5 at position 1"):
        kg.WaveNet(head="negative_binomial").fit([1, 2.5] * 20)
    with pytest.raises(ValueError, match="'student_t', 'mixture'"):
        kg.WaveNet(head="laplace")
    with pytest.raises(ValueError, match="needs series with dates"):
        zoo.trained("calendar").forecast(zoo.SERIES, 2, future=[0, 0])


def test_a_wild_past_cannot_make_the_network_wilder_without_limit(scrambled):
    def state(size):
        guesses = size * np.random.default_rng(0).normal(size=(8, 4, 1, 21)).astype("float32")
        blocks, side = scrambled.blocks, np.ones((8, 4, 1), "float32")
        state = blocks.state(keras.ops.convert_to_tensor(guesses), side, blocks.window_taps)
        return np.abs(keras.ops.convert_to_numpy(state)).max()

    assert state(1e4) < 2 * state(1e2)


@once
def test_one_wild_stretch_in_all_series_widens_intervals_by_less_than_it_asks():
    rng = np.random.default_rng(0)
    walks = (rng.normal(size=(200, 200)) * np.where(np.arange(200) < 192, 1, 5)).cumsum(axis=1)
    assert 1.1 < max(fitted(list(walks)).learned.widening) < 2.1
