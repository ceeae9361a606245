"""What WaveNet is shown: its simulated series, and its readings of a history."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from statsmodels.regression.linear_model import burg

from keras_gen.series.simulator import simulate
from keras_gen.series.wavenet import seasonal, trend
from keras_gen.series.wavenet.batches import SimulatedDataset
from keras_gen.series.wavenet.context import Context, periods_of
from keras_gen.series.wavenet.units import Units

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("error::RuntimeWarning")]


@given(
    st.integers(0, 999), st.sampled_from([1, 2, 7, 12, 24]), st.integers(1, 400), st.integers(0, 2)
)
def test_a_history_reads_the_same_however_it_is_padded(seed, season, length, n_covariates):
    periods, steps = periods_of(season), np.tile([1, 2, 9], (4, 1))
    values, known = simulate(np.random.default_rng(seed), 4, length, 3, periods, n_covariates)

    def read(padding):
        past = [x[:, :length] for x in (values, known)]
        past = [np.concatenate([np.full((4, padding, *x.shape[2:]), np.nan), x], 1) for x in past]
        context = Context(*past, periods, 9)
        return [context.summary, *context.ahead(steps, known[:, length:]).values()]

    for plain, padded in zip(read(0), read(50)):
        np.testing.assert_allclose(plain, padded, 0.01, 0.01, equal_nan=False)


@given(st.integers(0, 999))
def test_units_invert_also_far_above_the_history(seed):
    values = np.exp(np.random.default_rng(seed).normal(0, 0.3, (8, 100)).cumsum(axis=1))
    units, later = Units(values, 1, False), values * np.linspace(0.5, 50, 100)
    assert units.logs.any()
    np.testing.assert_allclose(units.backward(units.forward(later)), later, 1e-9, 1e-9)


def test_the_autoregression_is_burgs():
    x = signal.lfilter([1], [1, -1.2, 0.6], np.random.default_rng(0).normal(size=20_000))
    coefficients, _, noise = trend.burg(np.float32([x]), np.ones((1, len(x)), "float32"))
    expected, variance = burg(x, trend.ORDER, demean=False)
    np.testing.assert_allclose(coefficients[0], expected, atol=0.02)
    assert noise[0, 0] ** 2 == pytest.approx(variance, rel=0.01)


def test_a_pattern_is_found_beside_a_trend_and_gaps_but_not_in_noise():
    rng, t = np.random.default_rng(0), np.arange(120)
    shape = rng.normal(0, 3, 12)
    x = np.float32([0.5 * t + shape[t % 12], 0 * t] + rng.normal(0, 0.3, (2, 120)))
    found = seasonal.pattern(x, rng.random(x.shape) > 0.1, 12)
    np.testing.assert_allclose(found[0], shape - shape.mean(), atol=0.3)
    assert found[1].std() < 0.05


def test_pretraining_batches_depend_on_their_seed_and_step_alone():
    first, again, other = (SimulatedDataset(15, 8, 4, seed) for seed in (0, 0, 1))
    first.batch(0)
    np.testing.assert_equal(first.batch(9), again.batch(9))
    assert not np.array_equal(first.batch(9)[1], other.batch(9)[1])
