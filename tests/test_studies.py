"""Questions about the past: anomalies, and studies of a vector autoregression."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa.api import VAR, AutoReg

import keras_gen as kg

pytestmark = pytest.mark.once
NAMES = ["realgdp", "realcons", "realinv"]


@pytest.fixture(scope="module")
def models():
    growth = np.log(kg.datasets.macrodata()[NAMES]).diff().dropna().reset_index(drop=True)
    growth *= [1, 100, 0.1]
    return kg.CausalConvAR(3).solve(growth, channels=NAMES), VAR(growth).fit(3)


@pytest.mark.parametrize("orthogonal", [False, True])
def test_impulse_responses_and_their_errors_equal_statsmodels(orthogonal, models):
    found, expected = models[0].impulse_responses(8, orthogonal), models[1].irf(8)
    effects = expected.orth_irfs if orthogonal else expected.irfs
    np.testing.assert_allclose(found["effect"], effects.ravel(), 1e-8, 1e-14)
    np.testing.assert_allclose(found["std_error"], expected.stderr(orthogonal).ravel(), 1e-7, 1e-14)
    assert found.loc[(2, "realinv", "realcons"), "effect"] == pytest.approx(effects[2, 2, 1])
    np.testing.assert_allclose(
        found["high"] - found["low"], 2 * 1.959964 * found["std_error"], 1e-6
    )
    assert len(kg.plots.impulse_responses(found).axes) == 9


def test_variance_shares_equal_statsmodels(models):
    expected = models[1].fevd(6).decomp.reshape(-1, 3)
    np.testing.assert_allclose(models[0].variance_shares(6), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("cause", "effect"), [("realinv", "realgdp"), (NAMES[1:], "realgdp"), ("realcons", NAMES[::2])]
)
def test_granger_tests_equal_statsmodels(cause, effect, models):
    expected = models[1].test_causality(effect, cause)
    assert list(models[0].granger(cause, effect)) == pytest.approx(
        [expected.test_statistic, expected.pvalue, *expected.df], 1e-7
    )


def test_a_shrunk_model_has_no_exact_tests():
    model = kg.CausalConvAR().solve(kg.datasets.macrodata()[NAMES], channels=NAMES)
    with pytest.raises(ValueError, match="shrunk.*order"):
        model.granger("realgdp", "realinv")


def test_ljung_box_equals_statsmodels(models):
    x = kg.datasets.sunspots().to_numpy()
    pairs = [(kg.CausalConvAR(3).solve(x), AutoReg(x, 3).fit().resid[:, None])]
    for model, residuals in [*pairs, (models[0], models[1].resid.to_numpy())]:
        found = model.statistics().ljung_box
        expected = [acorr_ljungbox(r, [found["lags"].iloc[0]], model_df=3) for r in residuals.T]
        np.testing.assert_allclose(found[["statistic", "p_value"]], pd.concat(expected), 1e-7)


def clean(n_series, length):
    noise = signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(n_series, length)))
    return 50 + 4 * np.sin(2 * np.pi * np.arange(length) / 12) + noise


def test_one_in_a_hundred_clean_values_falls_under_a_hundredth():
    chances = kg.anomalies(list(clean(16, 400)), season=12)["tail_probability"].dropna()
    assert 0.006 < np.mean(chances < 0.01) < 0.015
    assert np.mean(chances < 0.2) == pytest.approx(0.2, abs=0.025)


@pytest.mark.parametrize("model", [kg.WaveNet, kg.CausalConvAR])
def test_planted_spikes_and_shifts_are_found(model):
    x = pd.Series(clean(1, 200)[0], pd.date_range("2000", periods=200, freq="MS"))
    x.iloc[[60, 100]] += [7, -7]
    x.iloc[150:] += 8
    x.iloc[30] = np.nan
    found = kg.anomalies(x, model=model()).set_index("ds")
    assert list(found) == ["value", "expected", "low", "high", "tail_probability"]
    assert (
        len(found) == 199 and (found.loc[x.index[[60, 100, 150]], "tail_probability"] < 0.01).all()
    )
    assert (found["tail_probability"] < 0.01).sum() < 12
    assert len(kg.plots.anomalies(found.reset_index()).axes) == 1


def test_a_spike_does_not_hide_smaller_ones_after_it():
    x = clean(1, 200)[0]
    x[[100, 104, 120, 150]] += [30, 7, 7, 7]
    found = kg.anomalies(x, season=12)
    assert set(found.nsmallest(4, "tail_probability").index) == {100, 104, 120, 150}
    widths = found["high"] - found["low"]
    assert widths[106:120].median() < 1.3 * widths[80:100].median()
