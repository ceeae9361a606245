"""WaveNet's network, and what a fit adds to the shipped weights."""

import numpy as np
import pytest
from scipy import stats

import keras_gen as kg
from keras_gen.models.wavenet import shipped
from tests import zoo

import keras  # isort: skip

once = pytest.mark.once


def fitted(series, fit=None, **options):
    model = kg.WaveNet(seed=0, **options)
    model.fit(series, **{"verbose": 0, **(fit or {})})
    return model


def pinball(forecast, truth):
    levels = np.arange(1, 10) / 10
    errors = np.moveaxis(truth - forecast.quantile(levels), 0, -1)
    return np.maximum(levels * errors, (levels - 1) * errors).mean()


def outputs(model, series, origin, span):
    """Of the full pass that training makes, for the window after `origin`."""
    windows = kg.WindowDataset(series, span + 1, batch_size=1).cut(*np.full((2, 1), origin))
    return keras.tree.map_structure(keras.ops.convert_to_numpy, model(model.batches(windows)[0][0]))


@pytest.mark.parametrize(("length", "channels"), [(5, 1), pytest.param(160, 2, marks=once)])
def test_cached_generation_equals_the_full_pass(length, channels, monkeypatch):
    series, rng, drawn = (
        np.stack([zoo.SERIES - 20, -zoo.SERIES[::-1]], 1),
        np.random.default_rng(0),
        [],
    )
    past, model = series[:length, :channels], kg.WaveNet(4, "gaussian", 8, 3, seed=0)
    model.adapt(past)
    model.build()
    model.set_weights([w + rng.normal(0, 0.02, w.shape) for w in model.get_weights()])

    def draw(self, parameters, rng):
        drawn.append(parameters[0, 0])
        return parameters[..., 0] + 0.1 * rng.normal(size=parameters.shape[:-1])

    monkeypatch.setattr(kg.layers.GaussianHead, "draw", draw)
    path = model.forecast(past, 70, 1, seed=0, nonnegative=False).paths[0]
    full = outputs(model, np.vstack([past, path]), length - 1, 70)["parameters"][0]
    np.testing.assert_allclose(drawn, full, 2e-3, 2e-3)


@once
@pytest.mark.parametrize("step", [0, 1, 7, 18])
def test_no_prediction_sees_its_own_value(step):
    jump = 5 * (np.arange(160) >= 101 + step)
    before, after = (
        outputs(zoo.trained("wavenet"), x, 100, 20) for x in (zoo.SERIES, zoo.SERIES + jump)
    )
    np.testing.assert_array_equal(before["quantiles"][:, :20], after["quantiles"][:, :20])
    before, after = before["parameters"][0], after["parameters"][0]
    np.testing.assert_array_equal(before[: step + 1], after[: step + 1])
    assert (before[step + 1] != after[step + 1]).any()


@pytest.mark.parametrize("name", ["wavenet", pytest.param("counts", marks=once)])
def test_predict_gives_the_mean_of_each_one_step_forecast(name):
    model, series = zoo.trained(name), zoo.ALL[name].data
    pasts = [series[: time + 1] for time in (40, 99, 159)]
    means = model.forecast(pasts, 1, 20_000, seed=0, nonnegative=False).mean[:, 0]
    np.testing.assert_allclose(model.predict(series)[[40, 99, 159]], means, atol=0.05)


@once
def test_a_fit_starts_from_the_shipped_weights_unless_told_not_to():
    def start(**options):
        model = kg.WaveNet(4, seed=0, **options)
        model.adapt(zoo.SERIES)
        model.build()
        return model

    for ours, theirs in zip(start().get_weights(), shipped().network.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert not np.array_equal(start(weights=None).get_weights()[0], start().get_weights()[0])


@once
@pytest.mark.parametrize("options", [{"weights": None}, {"head": "mixture"}, {"n_layers": 6}])
def test_parts_that_start_afresh_ask_for_a_fit(options):
    with pytest.raises(ValueError, match="needs a fit"):
        kg.WaveNet(**options).forecast(zoo.SERIES, 3)


@once
def test_all_but_the_held_out_values_are_targets_the_latest_too():
    series, model = np.arange(200.0) ** 2, kg.WaveNet(1, seed=0)
    model.adapt(series)
    windows = model.plan(kg.Job(model.panel(series))).batches
    _, _, weights = windows.encoder(np.zeros(199, int), np.arange(199), np.random.default_rng(0))
    left_out = 1 + np.flatnonzero(weights[:, 0, 0] == 0)
    np.testing.assert_array_equal(left_out, np.arange(150, 190))


@once
def test_a_fit_on_little_data_does_no_harm():
    walks = np.random.default_rng(0).normal(size=(201, 72)).cumsum(axis=1)
    models = fitted(walks[0, :60]), kg.WaveNet(1)
    after, before = (
        pinball(m.forecast(list(walks[1:, :60]), 12, 32, seed=0, nonnegative=False), walks[1:, 60:])
        for m in models
    )
    assert after < 1.02 * before


@once
def test_a_series_without_weight_is_no_target():
    series, model = [zoo.SERIES, zoo.SERIES], kg.WaveNet(4, seed=0)
    model.adapt(series)
    encode = model.batches(series, sample_weight=[0, 1]).encoder
    _, _, weights = encode(np.arange(2), np.full(2, 50), np.random.default_rng(0))
    assert not weights[0].any() and weights[1].all()


@once
def test_a_fit_learns_what_series_share():
    """Short series of the logistic map, whose next value no linear rule can tell."""
    x = np.random.default_rng(0).uniform(0.1, 0.9, (150, 31))
    for t in range(30):
        x[:, t + 1] = 3.8 * x[:, t] * (1 - x[:, t])
    model, fresh = fitted(list(x[:100]), {"epochs": 16}, season=1), x[100:]
    after, before = (
        pinball(m.forecast(list(fresh[:, :30]), 1, seed=0), fresh[:, 30:])
        for m in (model, kg.WaveNet(1))
    )
    assert after < 0.7 * before


@once
@pytest.mark.parametrize("head", ["quantized", "flow"])
def test_flexible_heads_capture_two_modes(head):
    rng = np.random.default_rng(0)
    series = list(np.cumsum(rng.choice([-1, 1], (20, 150)) + rng.normal(0, 0.1, (20, 150)), axis=1))
    models = fitted(series, head=head, season=1), kg.WaveNet(1)
    flexible, plain = (
        np.mean(np.abs(np.diff(m.forecast(series, 5, 32, seed=0, nonnegative=False).paths)) < 0.5)
        for m in models
    )
    assert flexible < 0.08 and plain > 0.25


@once
def test_channels_lead_one_another_and_the_flow_head_gives_them_joint_noise():
    rng = np.random.default_rng(0)
    common = rng.normal(size=1001)
    series = np.stack([common[1:], common[1:], common[:-1]], 1) + rng.normal(0, 0.2, (1000, 3))
    series[-1, :2] = 2
    paths = fitted(series, head="flow").forecast(series, 1, 1000, seed=0).paths[:, 0]
    assert np.corrcoef(paths.T)[0, 1] > 0.85
    assert paths[:, 2].mean() == pytest.approx(2, abs=0.4) and paths[:, 2].std() < 0.5


@once
@pytest.mark.parametrize("head", ["auto", "negative_binomial"])
def test_a_fit_on_counts_gives_counts_with_the_right_zeros(head):
    series = list(np.random.default_rng(0).poisson(np.tile([0.3, 0.3, 0.3, 4], (20, 60))))
    model = fitted(series, season=4, head=head)
    paths = model.forecast(series, 4, 160, seed=0).paths
    assert (paths == paths.round()).all()
    np.testing.assert_allclose(paths.mean(axis=(0, 1)), [0.3, 0.3, 0.3, 4], 0.1, 0.06)
    assert np.mean(paths[..., :3] == 0) == pytest.approx(stats.poisson(0.3).pmf(0), abs=0.04)


@once
def test_many_series_with_gaps_scales_and_covariates_get_calibrated_intervals():
    rng, t = np.random.default_rng(0), np.arange(206)
    promotions = rng.random((60, 206, 1)) < 0.2
    truth = 3 * np.sin(t * np.pi / 3) + 4 * promotions[..., 0] + rng.normal(size=(60, 206))
    scales, starts = 10 ** rng.uniform(-3, 6, 60), rng.integers(0, 100, 60)
    gappy = np.where(rng.random(truth.shape) < 0.03, np.nan, truth) * scales[:, None]
    series, past = (
        [one[start:200] for one, start in zip(part, starts)] for part in (gappy, promotions)
    )
    model, truth = fitted(series, {"covariates": past}, season=6), truth[:, 200:]
    for keywords in ({"covariates": past}, {}):
        forecast = model.forecast(series, 6, 200, seed=0, future=promotions[:, 200:], **keywords)
        low, median, high = forecast.quantile([0.05, 0.5, 0.95]) / scales[:, None]
        assert np.abs(median - truth).mean() < (1.05 if keywords else 1.2)  # noise alone gives 0.8
        assert 0.85 < np.mean((low < truth) & (truth < high)) < 0.97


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
def test_mistakes_are_named():
    with pytest.raises(ValueError, match="too short.*at least 48"):
        kg.WaveNet(season=24, weights=None).fit(np.arange(30.0))
    with pytest.raises(ValueError, match="takes counts.*2.5 at position 1"):
        kg.WaveNet(head="negative_binomial").fit([1, 2.5] * 20)
    with pytest.raises(ValueError, match="'student_t', 'mixture'"):
        kg.WaveNet(head="laplace")
    with pytest.raises(ValueError, match="'simulated' or None"):
        kg.WaveNet(weights="imagenet")
    with pytest.raises(ValueError, match="static covariates.*call fit"):
        kg.WaveNet().forecast(zoo.SERIES, 2, static=[1.0])
