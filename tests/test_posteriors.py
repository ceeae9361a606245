"""Posteriors against closed forms, and the check of their calibration."""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import keras_gen as kg
from scripts.exact_posteriors import SUMMARISED, errors_of, gaussian_sets, moments
from tests import zoo

import keras  # isort: skip

pytestmark = pytest.mark.once
SMALL = {"n_units": 8, "n_layers": 1, "seed": 0}


@functools.cache
def trained(summary):
    flow = kg.FlowMatching(summary=summary, seed=0)
    flow.fit(SUMMARISED[summary][0], epochs=6, verbose=0)
    return flow


@pytest.mark.parametrize("summary", SUMMARISED)
def test_summary_networks_give_the_exact_posterior(summary):
    """After a part of the default training. docs/performance.md has the tails of the errors."""
    widths, means = errors_of(trained(summary), summary, 20)
    assert widths.max() < 0.15
    assert np.sqrt(np.mean(means**2)) < 0.2


def test_a_set_has_no_order_and_its_neighbours_do_not_matter():
    flow, (x, longer) = trained("set"), np.split(np.random.default_rng(0).normal(size=100), [20])
    alone = flow.sample(50, condition=x[:, None], seed=0)
    assert alone.shape == (50, 2)
    np.testing.assert_allclose(flow.sample(50, condition=x[::-1], seed=0), alone, atol=1e-3)
    np.testing.assert_allclose(flow.sample(50, condition=[x, longer], seed=0)[0], alone, atol=1e-3)


def test_a_trained_posterior_passes_the_check():
    theta, observed = gaussian_sets(np.random.default_rng(2), 400)
    assert kg.calibration(trained("set"), theta, observed, seed=0).verdict == "pass"
    assert kg.calibration(trained("set"), theta, observed[::-1], seed=0).verdict == "fail"


def test_a_posterior_is_cut_off_at_the_edge_of_a_uniform_prior():
    rng = np.random.default_rng(0)
    theta, flow = rng.uniform(-1, 1, (4000, 3)), kg.FlowMatching(seed=0)
    flow.fit(theta, condition=rng.normal(theta, 0.3), epochs=3, verbose=0)
    observed = np.array([-1.2, 0, 0.9])
    exact = stats.truncnorm((-1 - observed) / 0.3, (1 - observed) / 0.3, observed, 0.3)
    draws = flow.sample(4000, condition=observed, seed=0)
    assert np.abs(draws).max() <= 1
    assert stats.kstest(exact.cdf(draws).ravel(), "uniform").statistic < 0.05
    errors = flow.log_prob(draws[:100], condition=observed) - exact.logpdf(draws[:100]).sum(axis=1)
    assert np.abs(errors).mean() < 0.2
    assert flow.log_prob([[0, 0, 1.01]], condition=observed) == -np.inf


def test_counts_from_one_to_a_million():
    rng = np.random.default_rng(0)
    theta, flow = rng.uniform(0, 14, 5000), kg.FlowMatching(seed=0)
    flow.fit(theta, condition=rng.poisson(np.exp(theta)), epochs=8, verbose=0)
    grid = np.linspace(0, 14, 5000)
    for count in (10, 1000):
        (mean,), (spread,) = moments(stats.poisson(np.exp(grid)).logpmf(count), grid)
        draws = flow.sample(2000, condition=count, seed=0)
        assert draws.mean() == pytest.approx(mean, abs=0.3 * spread)
        assert draws.std() == pytest.approx(spread, rel=0.2)


def test_an_observation_unlike_the_simulated_ones_is_flagged():
    rng = np.random.default_rng(0)
    theta, flow = rng.uniform(0, 6.3, 2200), kg.FlowMatching(**SMALL)
    ring = np.column_stack([np.cos(theta), np.sin(theta)]) + rng.normal(0, 0.02, (2200, 2))
    flow.fit(theta[:2000], condition=ring[:2000], **zoo.QUICK)
    with warnings.catch_warnings(action="error"):
        flow.sample(1, condition=ring[2000:])
    for strange in ([0, 0], [30, 0]):  # in the hole, and far outside
        with pytest.warns(UserWarning, match="The condition is unlike any"):
            flow.sample(1, condition=strange)
    with pytest.warns(UserWarning, match=r"Of 2 conditions, 1 \(first: number 1\)"):
        trained("set").sample(1, condition=[ring[:50, 0], ring[:, 0]])  # far too many values


def test_failed_simulations_are_dropped_and_counted():
    (theta, observed), flows = kg.datasets.two_moons(300, seed=0), []
    broken = observed.copy()
    broken[[3, 7], [0, 1]] = np.nan, np.inf
    flows = [kg.FlowMatching(**SMALL) for _ in range(2)]
    with pytest.warns(UserWarning, match="Dropped 2 of 300 rows"):
        flows[0].fit(theta, condition=broken, **zoo.QUICK)
    flows[1].fit(np.delete(theta, [3, 7], 0), condition=np.delete(observed, [3, 7], 0), **zoo.QUICK)
    np.testing.assert_array_equal(*(f.sample(5, condition=observed[0], seed=0) for f in flows))


def test_columns_are_matched_by_name(tmp_path):
    theta, observed = kg.datasets.two_moons(300, seed=0)
    theta = pd.DataFrame(theta * [1, 50], columns=["a", "b"])
    observed, flow = pd.DataFrame(observed, columns=["u", "v"]), kg.FlowMatching(**SMALL)
    flow.fit(theta, condition=observed, **zoo.QUICK)
    expected = flow.log_prob(theta.to_numpy(), condition=observed.to_numpy())
    turned = theta[["b", "a"]].assign(note="extra"), observed[["v", "u"]]
    np.testing.assert_array_equal(flow.log_prob(turned[0], condition=turned[1]), expected)
    one = flow.log_prob(theta[:1], condition=turned[1].iloc[0])
    assert one == pytest.approx(expected[0], abs=1e-3)
    losses = [
        flow.evaluate(x[:], condition=c, verbose=0)
        for x, c in ((theta, observed), (theta[["b", "a"]], turned[1]))
    ]
    assert losses[0] == losses[1]
    with pytest.raises(ValueError, match="no column 'b'"):
        flow.log_prob(theta.rename(columns={"b": "c"}), condition=observed)


class Fresh(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return noisy_copies(self.rng, 100)


def noisy_copies(rng, n):
    theta = rng.normal(size=(n, 1))
    return theta, rng.normal(theta)


@pytest.mark.parametrize(
    "source",
    [
        lambda: noisy_copies,
        lambda: kg.SimulationDataset(noisy_copies, 64, seed=0),
        Fresh,
        lambda: (noisy_copies(np.random.default_rng(i), 500) for i in range(10)),
    ],
    ids=["function", "dataset", "PyDataset", "generator"],
)
def test_each_kind_of_simulator_trains(source):
    flow = kg.FlowMatching(**SMALL)
    flow.fit(source(), epochs=1, steps_per_epoch=200, verbose=0)
    draws = flow.sample(4000, condition=1.0, seed=0)
    assert (draws.mean(), draws.std()) == pytest.approx((0.5, 0.5**0.5), abs=0.08)


def test_simulations_are_fresh_and_follow_the_seed():
    first, again, other = (kg.SimulationDataset(noisy_copies, 64, seed=seed) for seed in (0, 0, 1))
    rows = [set(d[step][0]["x_1"][:, 0]) for d, step in ((first, 0), (first, 500), (other, 0))]
    assert not rows[0] & (rows[1] | rows[2])
    assert set(again[500][0]["x_1"][:, 0]) == rows[1]


def test_a_users_summary_network_gets_the_condition_in_its_own_shape():
    rng = np.random.default_rng(0)
    theta = rng.normal(size=(2000, 1))
    images = rng.normal(theta[..., None, None], 4, (2000, 4, 4, 1))
    layers = [keras.Input((4, 4, 1)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)]
    flow = kg.FlowMatching(summary=keras.Sequential(layers), seed=0)
    flow.fit(theta, condition=images, epochs=2, verbose=0)
    draws = flow.sample(2000, condition=images[:20], seed=0)
    np.testing.assert_allclose(
        draws.mean(axis=(1, 2)), images[:20].mean(axis=(1, 2, 3)) / 2, atol=0.2
    )
    assert draws.std(axis=1).mean() == pytest.approx(0.5**0.5, abs=0.06)
    assert flow.sample(3, condition=images[0]).shape == (3, 1)


def exact_draws(seed, n=500):
    """Two correlated parameters, each with a prior of spread 1 and a posterior of 0.6."""
    rng = np.random.default_rng(seed)
    means, root = rng.normal(0, 0.8, (n, 1, 2)), 0.6 * np.array([[1, 0.9], [0, 0.19**0.5]])
    errors = rng.normal(size=(n, 201, 2)) @ root
    return means[:, 0] + errors[:, 0], means, errors[:, 1:]


def test_exact_posteriors_pass():
    results = [kg.calibration(m + e, theta, seed=0) for theta, m, e in map(exact_draws, range(20))]
    assert [result.problems for result in results] == [[]] * 20
    np.testing.assert_allclose(
        np.mean([r.coverage for r in results], (0, 1)), [0.5, 0.8, 0.95], 0.03
    )
    recovery = sum(result.recovery for result in results).mean() / 20
    np.testing.assert_allclose(recovery, [0.8, 0.6, 0.64, 0, 1], atol=0.03)


@pytest.mark.parametrize(
    ("spoil", "finding"),
    [
        (lambda means, errors: means + 0.75 * errors, "too narrow"),
        (lambda means, errors: means + 1.35 * errors, "too wide"),
        (
            lambda means, errors: means + errors + [0, 0.2],
            "1 is shifted: it is 0.[23].? spreads too high",
        ),
        (lambda means, errors: 0.7 * means + 1.1 * errors, "shifted toward the middle"),
        (lambda means, errors: means + errors * [1, -1], "correlations"),
        (lambda means, errors: errors / 0.6, "no better than the prior"),
    ],
)
def test_wrong_posteriors_fail(spoil, finding):
    theta, *parts = exact_draws(0)
    result = kg.calibration(spoil(*parts), theta, seed=0)
    assert result.verdict == "fail"
    assert pd.Series(result.problems).str.contains(finding).any(), result.problems


def test_pictures_show_the_ranks_and_the_draws():
    theta, means, errors = exact_draws(0)
    result = kg.calibration(means + errors, pd.DataFrame(theta, columns=["a", "$b"]), seed=0)
    axes = result.plot().axes
    assert [axis.get_title() for axis in axes[:2]] == ["a", "$b"]
    np.testing.assert_allclose(axes[3].lines[0].get_ydata()[40], result.coverage[0.8]["$b"])
    _, below, _ = kg.plots.pairs(errors[0], truth=[0.1, 0.2], names=["a", "b"]).axes
    np.testing.assert_array_equal(below.collections[0].get_offsets(), errors[0])
    assert (below.get_xlabel(), below.lines[0].get_xydata().tolist()) == ("a", [[0.1, 0.2]])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: kg.FlowMatching(summary="bag"), "'set', 'series'"),
        (lambda: kg.FlowMatching(summary="set").fit(zoo.POINTS), "needs observations"),
        (lambda: kg.FlowMatching().fit(gaussian_sets), "needs a summary network"),
        (lambda: kg.FlowMatching().fit([1, 2], condition=[np.nan] * 2), "every row"),
        (lambda: kg.FlowMatching().fit([1, 2], condition=np.ones((2, 100_001))), "100,000"),
        (lambda: kg.FlowMatching().fit(noisy_copies, validation_split=0.1), "fresh"),
        (lambda: trained("set").sample(1, condition=np.ones((2, 5, 3))), r"\(length, 1\)"),
        (lambda: trained("set").sample(1, condition=[1, np.nan]), "NaN"),
        (lambda: kg.calibration(np.ones((10, 99, 1)), np.ones(10)), "at least 50"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@pytest.mark.parametrize("blur", [0, 0.02])
def test_a_right_posterior_of_a_discrete_parameter_passes_and_a_wrong_one_fails(blur):
    rng = np.random.default_rng(0)
    theta = np.c_[rng.integers(2, size=400), rng.normal(size=400)]
    x = theta + rng.normal(size=(400, 2)) * [0.25, 1]
    chance = 1 / (1 + np.exp((0.5 - x[:, :1]) / 0.25**2))
    smooth = rng.normal(x[:, 1:] / 2, 0.5**0.5, (400, 200))

    def problems(chance):
        flags = rng.normal(rng.random((400, 200)) < chance, blur)
        return kg.calibration(np.dstack([flags, smooth]), theta, seed=0).problems

    assert problems(chance) == []
    assert "Parameter 0" in problems(chance / 3)[0]
