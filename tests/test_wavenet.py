import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import keras_gen as kg
from keras_gen.series.wavenet import batches, validation
from tests import zoo

import keras  # isort: skip

once = pytest.mark.once


def fitted(series, fit=None, **options):
    model = kg.WaveNet(seed=0, **options)
    model.fit(series, **{"verbose": 0, **(fit or {})})
    return model


@pytest.fixture(scope="module")
def scrambled():
    """Random weights and biases, so that every input matters."""
    model, rng = zoo.MODELS["wavenet"].trained(), np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.2, weights.shape) for weights in model.get_weights()])
    model.set_state(dataclasses.replace(model.state, widening=[]))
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

    def draw(self, parameters, rng):
        drawn.append(parameters[0])
        return rng.normal(size=parameters.shape[:-1])

    monkeypatch.setattr(kg.layers.StudentTHead, "draw", draw)
    path = scrambled.forecast(zoo.SERIES[:length], 80, 1, seed=0, nonnegative=False).paths[0]
    windows = kg.WindowDataset(np.append(zoo.SERIES[:length], path), 81, batch_size=1)
    inputs, *_ = batches.Windows(windows.panel, scrambled.state)(
        np.zeros(1, int), np.array([length - 1]), 80
    )
    full = scrambled(keras.tree.map_structure(np.float32, inputs))["parameters"]
    np.testing.assert_allclose(drawn, keras.ops.convert_to_numpy(full)[0], 1e-4, 2e-4)


@pytest.mark.parametrize(
    "name", ["wavenet", *(pytest.param(n, marks=once) for n in ("counts", "own head"))]
)
def test_predict_gives_the_mean_of_each_one_step_forecast(name):
    model, series = zoo.trained(name), zoo.ALL[name].data
    pasts = [series[: time + 1] for time in (40, 99, 159)]
    means = model.forecast(pasts, 1, 20_000, seed=0, nonnegative=False).mean[:, 0]
    np.testing.assert_allclose(model.predict(series)[[40, 99, 159]], means, atol=0.05)


@once
def test_the_latest_values_are_learned():
    other = fitted(
        zoo.SERIES + 5 * (np.arange(160) == 159), zoo.QUICK, season=4, n_units=8, n_layers=2
    )
    for ours, theirs in zip(other.get_weights(), zoo.trained("wavenet").get_weights()):
        assert (ours != theirs).any()


@once
def test_held_out_values_are_no_targets():
    model = zoo.trained("outlook")
    panel, held = model.panel(zoo.WEEKLY[0]), (np.array([300]), np.array([400]))
    windows = batches.covering_windows(panel, model.state, 4, seed=0)
    windows = windows.cut(np.array([299]), np.array([399 - windows.length]))
    bound = batches.bind(windows, panel, model.state, model.blocks.head.draw_noise, held_out=held)
    assert not any(bound[index][2].any() for index in range(len(bound)))
    assert batches.bind(windows, panel, model.state, model.blocks.head.draw_noise)[0][2].all()


@once
def test_weights_decide_which_series_count():
    rng = np.random.default_rng(0)
    series = [kg.datasets.ar_series(400, (a,), (0,), 1.0, rng) for a in (0.9, -0.9)]
    for weights, slope in (([1, 0], 0.9), ([0, 1], -0.9)):
        predicted = fitted(series, {"sample_weight": weights, **zoo.QUICK}, n_layers=2).predict(
            series
        )
        which = weights.index(1)
        assert np.std(predicted[which] - slope * series[which]) < 0.5
        assert np.std(predicted[1 - which] + slope * series[1 - which]) > 1


@once
@pytest.mark.parametrize("head", ["gaussian", "mixture", "quantized", "flow"])
def test_only_flexible_heads_capture_two_modes(head):
    rng = np.random.default_rng(0)
    series = np.cumsum(rng.choice([-1, 1], 3000) + rng.normal(0, 0.1, 3000))
    paths = (
        fitted(series, head=head, n_units=16, n_layers=2)
        .forecast(series, 5, 400, seed=0, nonnegative=False)
        .paths
    )
    between = np.mean(np.abs(np.diff(paths)) < 0.5)
    assert between > 0.3 if head == "gaussian" else between < 0.06


@once
def test_the_flow_head_samples_channels_jointly():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(2000, 1)) + rng.normal(0, 0.2, (2000, 2))
    paths = (
        fitted(series, head="flow", n_units=16, n_layers=2)
        .forecast(series, 1, 1000, seed=0)
        .paths[:, 0]
    )
    assert np.corrcoef(paths.T)[0, 1] > 0.85


@once
def test_counts_with_many_zeros_stay_counts():
    series = np.random.default_rng(0).poisson(np.tile([0.3, 0.3, 0.3, 4], (20, 60)))
    paths = fitted(list(series), season=4, n_layers=2).forecast(list(series), 4, 200, seed=0).paths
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
    assert model.state.lags.season == 12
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
        regressors = size * np.random.default_rng(0).normal(size=(8, 4, 1, 21)).astype("float32")
        blocks, side = scrambled.blocks, np.ones((8, 4, 1), "float32")
        state = blocks.state(keras.ops.convert_to_tensor(regressors), side, blocks.window_taps)
        return np.abs(keras.ops.convert_to_numpy(state)).max()

    assert state(1e4) < 2 * state(1e2)


@once
@pytest.mark.parametrize("spread", [0.5, 1, 2])
def test_calibration_brings_intervals_near_their_claim(spread):
    rng, model = np.random.default_rng(0), zoo.trained("wavenet")
    panel = model.panel(list(rng.normal(size=(60, 200))))
    holdout = validation.Holdout(panel, np.full(60, 100), model.state)
    paths = rng.normal(0, spread, (len(holdout.truth), 200, holdout.horizon, 1))
    widened = validation.widen(paths, holdout.widening(paths).tolist())
    assert widened.std() == pytest.approx(1, abs=0.25 if spread != 1 else 0.01)
