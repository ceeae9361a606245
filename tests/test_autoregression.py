import numpy as np
import pandas as pd
import pytest
from statsmodels.api import WLS
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa.api import VAR, AutoReg
from statsmodels.tsa.ar_model import ar_select_order

import keras_gen as kg

import keras  # isort: skip

once = pytest.mark.once
SUNSPOTS = kg.datasets.sunspots().to_numpy()
MACRO = np.log(kg.datasets.macrodata()[["realgdp", "realcons", "realinv"]]).diff().dropna()


def simulated(n, coefficients, seed=0):
    return kg.datasets.ar_series(n + 100, coefficients, (0,) * len(coefficients), 1.0, seed)[100:]


def test_the_founding_recipe_recovers_its_coefficients():
    model = kg.CausalConvAR(order=2, intercept=False, standardize=False, seed=0)
    model.compile(optimizer=keras.optimizers.SGD(1e-3), loss=kg.ShiftedMSE(order=2))
    windows = kg.WindowDataset(
        kg.datasets.ar_series(seed=0), length=5, stride=5, batch_size=5, seed=0
    )
    model.fit(windows, epochs=1000, verbose=0)
    np.testing.assert_allclose(model.get_weights()[0].ravel(), [0.5, -0.4], rtol=1e-5)
    np.testing.assert_allclose(model.coefficients, [-0.4, 0.5], rtol=1e-5)
    fresh = kg.datasets.ar_series(start=(-20, 35), seed=1)
    np.testing.assert_allclose(model.one_step(fresh), [np.nan, np.nan, *fresh[2:]], atol=1e-3)


def test_shifted_mse_compares_each_output_with_the_next_value():
    values, outputs = np.random.default_rng(0).standard_normal((2, 4, 7, 2), "float32")
    expected = np.mean((outputs[:, 2:-1] - values[:, 3:]) ** 2)
    assert float(kg.ShiftedMSE(order=3)(values, outputs)) == pytest.approx(expected, rel=1e-5)


@once
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-8, 0), (1e9, 0), (1, 1e9)])
def test_a_plain_fit_reaches_least_squares_in_any_units(scale, offset):
    model = kg.CausalConvAR(order=2)
    model.fit(SUNSPOTS * scale + offset, verbose=0)
    np.testing.assert_allclose(model.coefficients, [1.39181, -0.69029], atol=1e-4)
    intercept = (model.intercept - offset * (1 - model.coefficients.sum())) / scale
    assert intercept == pytest.approx(14.907, abs=1e-3)


@pytest.mark.parametrize("batch_size", [None, 3])
def test_a_plain_fit_equals_solve_with_channels_covariates_and_a_unit_root(batch_size):
    rng = np.random.default_rng(0)
    series = [rng.normal(size=(n, 2)).cumsum(axis=0) for n in (300, 170)]
    covariates = [rng.normal(5, 2, (n, 1)) for n in (300, 170)]
    fitted, solved = kg.CausalConvAR(3), kg.CausalConvAR(3).solve(series, covariates=covariates)
    fitted.fit(series, covariates=covariates, batch_size=batch_size, verbose=0)
    np.testing.assert_allclose(
        fitted.statistics().table["coefficient"],
        solved.statistics().table["coefficient"],
        atol=1e-3,
    )


@pytest.mark.parametrize("counts", [False, True])
def test_a_plain_fit_equals_solve_on_a_trend_however_coarse_the_matmuls(counts, monkeypatch):
    def ten_bits(x):  # as TF32 rounds, give or take
        return keras.ops.cast(keras.ops.cast(x, "float16"), "float32")

    call, rng = kg.CausalConvAR.call, np.random.default_rng(0)
    monkeypatch.setattr(kg.CausalConvAR, "call", lambda self, x: ten_bits(call(self, ten_bits(x))))
    series = rng.poisson(50, 5000).cumsum() if counts else np.arange(5000) + rng.normal(size=5000)
    fitted, solved = kg.CausalConvAR(), kg.CausalConvAR().solve(series)
    fitted.fit(series, verbose=0)
    paths = [model.forecast(series, 10, seed=0).paths for model in (fitted, solved)]
    np.testing.assert_array_equal(*paths)
    assert paths[0][:, -1].mean() == pytest.approx(series[-1] * 5010 / 5000, rel=1e-3)


@once
@pytest.mark.parametrize("optimizer", [None, "sgd"])
def test_sample_weights_give_weighted_least_squares(optimizer):
    series, rng = simulated(400, (0.6,)), np.random.default_rng(0)
    weights = rng.exponential(size=400) * (series > 0)
    expected = (
        WLS(series[1:], np.column_stack([np.ones(399), series[:-1]]), weights[1:]).fit().params
    )
    dates, order = pd.date_range("2020", periods=400), rng.permutation(400)
    model = kg.CausalConvAR(1)
    model.compile(optimizer and keras.optimizers.SGD(0.4))
    model.fit(
        pd.Series(series, dates).iloc[order],
        sample_weight=weights[order],
        epochs=200 if optimizer else 1,
        verbose=0,
    )
    np.testing.assert_allclose([model.intercept, *model.coefficients], expected, 1e-4)


@once
def test_a_series_of_weight_zero_is_left_out():
    one, other = simulated(300, (0.6,)), simulated(300, (-0.6,), 1)
    model = kg.CausalConvAR(1).solve([one, other], sample_weight=[3, 0])
    np.testing.assert_allclose(model.coefficients, kg.CausalConvAR(1).solve(one).coefficients)


def test_solve_puts_its_answer_in_the_kernel():
    x = MACRO.to_numpy()
    model = kg.CausalConvAR(2, standardize=False).solve(x)
    by_kernel = keras.ops.convert_to_numpy(model(x[None].astype("float32")))[0]
    np.testing.assert_allclose(by_kernel[1:-1], VAR(x).fit(2).fittedvalues, atol=1e-6)
    np.testing.assert_allclose(model.predict(x), by_kernel, atol=1e-6)
    np.testing.assert_allclose(model.one_step(x)[2:], VAR(x).fit(2).fittedvalues, atol=1e-12)


@once
@pytest.mark.parametrize(
    ("series", "order", "trend", "exog"),
    [
        (SUNSPOTS, 9, "c", None),
        (kg.datasets.nile().to_numpy(float), 2, "n", None),
        (MACRO["realgdp"].to_numpy(), 3, "c", MACRO.iloc[:, 1:].to_numpy()),
        (np.random.default_rng(0).normal(size=3000).cumsum().cumsum(), 3, "c", None),
    ],
)
def test_statistics_equal_autoreg(series, order, trend, exog):
    ours = (
        kg.CausalConvAR(order, intercept=trend == "c").solve(series, covariates=exog).statistics()
    )
    theirs = AutoReg(series, order, trend, exog=exog).fit()
    terms = ours.table.index
    table = ours.table.loc[
        [*terms[~terms.str.startswith("cov")], *terms[terms.str.startswith("cov")]]
    ]
    for column, expected in (
        ("coefficient", theirs.params),
        ("std_error", theirs.bse),
        ("p_value", theirs.pvalues),
    ):
        np.testing.assert_allclose(table[column], expected, rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(
        [ours.aic, ours.bic, ours.noise_covariance[0, 0]],
        [theirs.aic, theirs.bic, theirs.sigma2],
        1e-8,
    )
    np.testing.assert_allclose(np.abs(ours.roots), np.sort(np.abs(theirs.roots)), 1e-8)
    assert ours.stationary == (np.abs(theirs.roots) > 1).all()
    test = acorr_ljungbox(theirs.resid, [order + 10], model_df=order).iloc[0]
    np.testing.assert_allclose(ours.ljung_box[["statistic", "p_value"]].iloc[0], test, 1e-6)
    assert "lag 2" in repr(ours)


@once
def test_statistics_equal_var():
    model, theirs = (
        kg.CausalConvAR(3).solve(MACRO, channels=list(MACRO)),
        VAR(MACRO.to_numpy()).fit(3),
    )
    ours = model.statistics()
    np.testing.assert_allclose(model.coefficients, theirs.coefs, 1e-8)
    np.testing.assert_allclose(model.intercept, theirs.intercept, 1e-8)
    np.testing.assert_allclose(ours.table["std_error"], theirs.stderr.T.ravel(), 1e-8)
    np.testing.assert_allclose(ours.table["p_value"], theirs.pvalues.T.ravel(), 1e-8)
    np.testing.assert_allclose(ours.noise_covariance, theirs.sigma_u, 1e-8)
    np.testing.assert_allclose([ours.aic, ours.bic], [theirs.aic, theirs.bic], 1e-8)
    assert ours.table.loc[("realinv", "realcons lag 1"), "coefficient"] == pytest.approx(
        theirs.coefs[0, 2, 1]
    )


@once
@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_order_selection_uses_one_common_sample(criterion):
    for series in (SUNSPOTS, simulated(150, (0.5, -0.3, 0.2))):
        model = kg.CausalConvAR("auto", max_order=20, criterion=criterion).solve(series)
        assert model.order == max(ar_select_order(series, 20, criterion).ar_lags)


@once
def test_pooling_shares_coefficients_and_keeps_each_series_scale():
    alike = [simulated(n, (0.7,), seed) for seed, n in enumerate((80, 200, 140))]
    design = np.column_stack([np.ones(417), np.concatenate([x[:-1] for x in alike])])
    expected = np.linalg.lstsq(design, np.concatenate([x[1:] for x in alike]))[0]
    model = kg.CausalConvAR(1).solve(alike)
    np.testing.assert_allclose([model.intercept, *model.coefficients], expected, 1e-9)

    unlike = [simulated(500, (0.7,), 3), 1e4 * simulated(900, (0.7,), 4) + 1e6]
    model = kg.CausalConvAR(1).solve(unlike)
    assert model.coefficients[0] == pytest.approx(0.7, abs=0.1)
    spreads = model.forecast(unlike, 1, 2000, seed=0, nonnegative=False).paths.std(axis=(1, 2))
    np.testing.assert_allclose(spreads, [1, 1e4], rtol=0.2)


@once
def test_the_variance_of_a_sum_over_paths_matches_theory():
    series = simulated(50_000, (0.8,))
    paths = kg.CausalConvAR(1).solve(series).forecast(series, 10, 20_000, seed=0).paths
    assert paths.sum(axis=1).var() == pytest.approx(
        np.sum(np.cumsum(0.8 ** np.arange(10)) ** 2), rel=0.05
    )


@once
def test_intervals_from_short_series_cover_what_they_claim():
    """With 25 values this needs the uncertainty of the coefficients."""
    model, covered = kg.CausalConvAR(2), []
    for seed in range(600):
        past, future = np.split(simulated(30, (0.5, 0.2), seed), [25])
        low, high = (
            model.solve(past).forecast(past, 5, 200, seed, nonnegative=False).quantile([0.05, 0.95])
        )
        covered.append((low <= future) & (future <= high))
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.9, atol=0.04)


@once
def test_covariates_act_at_their_own_time():
    rng = np.random.default_rng(0)
    covariate = rng.normal(size=500)
    series = 3 * covariate + rng.normal(0, 0.01, 500)
    forecast = (
        kg.CausalConvAR(1)
        .solve(series, covariates=covariate)
        .forecast(series, 3, future=[1, 0, -2], seed=0)
    )
    np.testing.assert_allclose(forecast.mean, [3, 0, -6], atol=0.02)


@once
def test_gaps_in_dated_series_are_left_out_of_the_regression():
    series = kg.datasets.co2()
    rows = pd.concat([series.shift(2), series.shift(1), series], axis=1).dropna().to_numpy()
    expected = np.linalg.lstsq(np.column_stack([rows[:, 1::-1], np.ones(len(rows))]), rows[:, 2])[0]
    for data in (series, series.dropna()):
        np.testing.assert_allclose(kg.CausalConvAR(2).solve(data).coefficients, expected[:2], 1e-8)


@once
def test_no_stale_statistic_is_reported(tmp_path):
    model = kg.CausalConvAR(2).solve(SUNSPOTS)
    model.save(tmp_path / "ar.keras")
    pd.testing.assert_frame_equal(
        kg.load(tmp_path / "ar.keras").statistics().table,
        model.statistics().table,
        check_exact=True,
    )
    model.set_weights([0 * weights for weights in model.get_weights()])
    assert not model.coefficients.any()
    with pytest.raises(ValueError, match="stale"):
        model.statistics()


@once
@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: kg.CausalConvAR(5).fit([1.0, 2, 3]), "too short.*at least 5"),
        (lambda: kg.CausalConvAR(300).solve(simulated(400, (0.5,))), "too short for order 300"),
        (
            lambda: kg.CausalConvAR(max_order=300).solve(simulated(400, (0.5,))),
            "too short for order 300",
        ),
        (lambda: kg.CausalConvAR(1).fit([1, 2, np.nan, 4, 5, 6]), "NaN at position 2"),
        (lambda: kg.CausalConvAR(1).solve([1, 2, 3, np.inf, 5, 6]), "infinite value at position 3"),
        (lambda: kg.CausalConvAR(1).fit([]), "empty"),
        (lambda: kg.CausalConvAR(1).fit(np.zeros((2, 2, 2, 2))), "1-D, or time × channels"),
        (lambda: kg.CausalConvAR(0), "at least 1"),
        (lambda: kg.CausalConvAR(10**6), "limit"),
        (lambda: kg.CausalConvAR(5).fit(kg.WindowDataset(SUNSPOTS, 5)), "length 5 are too short"),
        (lambda: kg.CausalConvAR(2).solve(SUNSPOTS).forecast([1.0], 3), "too short"),
        (lambda: kg.CausalConvAR(2).solve(SUNSPOTS).forecast(np.ones((9, 2)), 3), "2 channels"),
        (lambda: kg.CausalConvAR(2).solve(SUNSPOTS).forecast(SUNSPOTS, 10**5, 10**5), "limit"),
        (lambda: kg.CausalConvAR(2).solve(np.ones(30)).statistics(), "constant"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@once
@pytest.mark.parametrize("loss", ["mse", keras.losses.MeanSquaredError(), kg.ShiftedMSE(3)])
def test_a_misaligned_loss_is_refused(loss):
    model = kg.CausalConvAR(2)
    model.compile("adam", loss)
    with pytest.raises(ValueError, match=r"ShiftedMSE\(order=2\)"):
        model.fit(SUNSPOTS)
