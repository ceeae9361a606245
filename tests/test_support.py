"""Bounds, edges and rounding."""

import numpy as np
import pytest
from scipy import stats

import keras_gen as kg
from keras_gen.flows.truncation import from_line, to_line
from tests import zoo

pytestmark = pytest.mark.once
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (1.5, 1e9), (-0.01, 0.01), (-1e9, 1e9)])
def test_the_map_turns_a_truncated_gaussian_into_a_whole_one(low, high):
    truth, levels = stats.truncnorm(low, high), np.linspace(0.02, 0.98, 25)
    u = truth.ppf(levels)
    z, slopes = to_line(u, u - low, high - u)
    np.testing.assert_allclose(stats.norm.cdf(z), levels, atol=0.005)
    np.testing.assert_allclose(from_line(z, low + 0 * z, high + 0 * z), u, atol=1e-9)
    ahead, behind = (from_line(z + side, low + 0 * z, high + 0 * z) for side in (1e-5, -1e-5))
    np.testing.assert_allclose(slopes, np.log(2e-5 / (ahead - behind)), atol=1e-5)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (RNG.uniform(-3, 2.5, 2000), [-3, 2.5]),
        (RNG.normal(size=2000), [-np.inf, np.inf]),
        (RNG.triangular(-1, 0, 1, 2000), [-np.inf, np.inf]),
        (RNG.lognormal(size=2000), [0, np.inf]),
        (-RNG.lognormal(size=2000), [-np.inf, 0]),
        (5 + RNG.exponential(size=2000), [5, np.inf]),
        (RNG.beta(3, 2, 2000), [0, 1]),
        (RNG.integers(1, 7, 2000), [0.5, 6.5]),
        (RNG.poisson(1, 2000), [0, np.inf]),
    ],
)
def test_edges_are_found_and_tails_are_left_alone(x, expected):
    flow = kg.FlowMatching()
    flow.adapt(x)
    assert flow.support[:, 0].tolist() == expected


def test_an_edge_that_is_not_round_lies_just_beyond_the_true_one():
    flow = kg.FlowMatching()
    flow.adapt(np.random.default_rng(0).uniform(-np.e, np.pi, 5000))
    np.testing.assert_allclose(flow.support[:, 0], [-np.e - 0.02, np.pi + 0.02], atol=0.02)


@pytest.mark.parametrize("conditional", [False, True])
def test_samples_stay_inside_and_the_density_integrates_to_one(conditional):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.beta(1, 3, 500), 2 + rng.exponential(size=500)])
    given, asked = ({"condition": c} if conditional else {} for c in (rng.normal(x), [0, 2]))
    flow = kg.FlowMatching(16, 1, bounds=([0, 2], [1, None]), seed=0)
    flow.fit(x, **given, epochs=1, steps_per_epoch=100, verbose=0)
    samples = flow.sample(20_000, seed=0, **asked)
    assert (samples >= [0, 2]).all() and samples[:, 0].max() <= 1
    grid = np.stack(np.meshgrid(*((np.arange(n) + 0.5) / n for n in (50, 100))), -1).reshape(-1, 2)
    points = np.column_stack([grid[:, 0], 2 + 15 * grid[:, 1] ** 2])
    mass = np.exp(flow.log_prob(points, **asked)) * 30 * grid[:, 1] / len(grid)
    assert mass.sum() == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(mass @ points, samples.mean(axis=0), rtol=0.03)
    assert (flow.log_prob([[-0.1, 3], [0.5, 1.9]], **asked) == -np.inf).all()


@pytest.mark.parametrize("conditional", [False, True])
def test_a_second_fit_opens_a_found_bound_but_not_a_given_one(conditional):
    x = np.random.default_rng(0).uniform(size=1000)
    given, asked = ({"condition": c} if conditional else {} for c in (x[::-1], 0.5))
    found, fixed = (kg.FlowMatching(16, 1, bounds=b, seed=0) for b in ("auto", (0, 1)))
    found.fit(x, **given, epochs=1, steps_per_epoch=200, verbose=0)
    found.fit(1.5 * x, **given, epochs=2, steps_per_epoch=200, verbose=0)
    assert found.support[:, 0].tolist() == [0, np.inf]
    assert stats.kstest(found.sample(2000, seed=0, **asked)[:, 0] / 1.5, "uniform").statistic < 0.08
    fixed.adapt(x, **given)
    with pytest.raises(ValueError, match="outside this flow's bounds"):
        fixed.fit(1.5 * x, **given)


def test_whole_minutes_get_a_smooth_density():
    x, flow = np.random.default_rng(0).normal(20, 2, 1000).round(), kg.FlowMatching(seed=0)
    flow.fit(x, verbose=0)
    grid = np.arange(17, 23, 0.25)
    np.testing.assert_allclose(flow.log_prob(grid), stats.norm(20, 2.02).logpdf(grid), atol=0.25)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: kg.FlowMatching(bounds=(1, 0)), "low below high"),
        (lambda: kg.FlowMatching(bounds="on"), "'auto', None or"),
        (lambda: kg.FlowMatching(bounds=([0] * 3, None)).fit(zoo.POINTS), r"shape \(2,\)"),
        (lambda: kg.FlowMatching(bounds=(0, 1)).fit([0.5, 1.5]), "holds 1.5, outside"),
        (lambda: kg.FlowMatching().fit(np.ones((3, 2001))), "limit of 2,000"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()
