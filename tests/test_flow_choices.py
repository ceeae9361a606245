"""Paths, couplings, conditions and densities against closed forms."""

import functools
import itertools

import numpy as np
import pytest
from scipy import stats

import keras_gen as kg
from keras_gen.flows.matching import FlowMatcher
from keras_gen.flows.paths import PATHS, LinearPath
from tests import zoo

import keras  # isort: skip

once = pytest.mark.once


@once
@pytest.mark.parametrize("path", [*(make() for make in PATHS.values()), LinearPath(0.1)])
def test_a_paths_rates_are_its_derivatives(path):
    t = np.linspace(0.02, 0.98, 20)
    for ahead, behind, rate in zip(
        path.coefficients(t + 1e-6, np), path.coefficients(t - 1e-6, np), path.rates(t, np)
    ):
        np.testing.assert_allclose((ahead - behind) / 2e-6, rate, rtol=1e-5, atol=1e-7)
    assert path.coefficients(0.0, np)[:2] == pytest.approx((0, 1), abs=0.01)
    assert path.coefficients(1.0, np)[:2] == pytest.approx((1, 0), abs=0.11)


class ReturnsX(keras.Model):
    def call(self, inputs):
        return inputs["x"]


@pytest.mark.parametrize("name", PATHS)
@pytest.mark.parametrize("shape", [(3,), (3, 3), (3, 3, 3)])
def test_time_runs_along_the_batch(name, shape):
    """The batch is as long as every other axis, so a wrong broadcast would not raise."""
    dataset = kg.CouplingDataset(np.random.default_rng(0).normal(size=(9, *shape)), 3, seed=0)
    flow, path = kg.FlowMatching(network=ReturnsX(), path=name), PATHS[name]()
    flow.build((None, *shape))
    inputs, velocity = flow.batches(dataset)[0]
    x_t = keras.ops.convert_to_numpy(flow(inputs))
    for row, t in enumerate(inputs["t"][:, 0]):
        ends = inputs["x_1"][row], inputs["x_0"][row], inputs.get("noise", 0 * x_t)[row]
        for result, weights in ((x_t, path.coefficients(t, np)), (velocity, path.rates(t, np))):
            np.testing.assert_allclose(
                result[row], sum(w * end for w, end in zip(weights, ends)), atol=1e-5
            )


@once
@pytest.mark.parametrize("path", ["cosine", "variance_preserving", "brownian_bridge"])
def test_each_path_learns_two_modes(path):
    rng = np.random.default_rng(0)
    x = rng.choice([-2, 2], 3000) + rng.normal(0, 0.3, 3000)
    flow = kg.FlowMatching(path=path, seed=0)
    flow.fit(x, verbose=0)
    assert stats.ks_2samp(flow.sample(3000, seed=0)[:, 0], x).statistic < 0.05


@once
def test_averaged_targets_keep_the_optimum_and_lower_the_noise():
    rng, t = np.random.default_rng(0), np.full((256 * 40, 1), 0.7, "float32")
    x_0, x_1 = rng.standard_normal((2, len(t), 1), "float32")
    x_t, averaged = 0.7 * x_1 + 0.3 * x_0, FlowMatcher(reference_size=256).target(x_0, x_1, t)
    truth = x_t * 0.4 / 0.58
    assert np.polyfit(x_t[:, 0], averaged[:, 0], 1)[0] == pytest.approx(0.4 / 0.58, abs=0.02)
    assert np.var(averaged - truth) < 0.05 * np.var(x_1 - x_0 - truth)


@once
@pytest.mark.parametrize("seed", range(5))
def test_optimal_transport_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    x_0, x_1 = rng.normal(size=(2, 6, 2))
    best = min(((x_0[list(order)] - x_1) ** 2).sum() for order in itertools.permutations(range(6)))
    assert ((kg.OptimalTransport().pair(x_0, x_1, rng) - x_1) ** 2).sum() == pytest.approx(best)


@once
def test_sinkhorn_lies_between_and_keeps_the_base():
    rng = np.random.default_rng(0)
    x_0, x_1 = rng.normal(size=(12_800, 2)), kg.datasets.eight_gaussians(12_800, 0) / 3
    pairs = [
        coupling.pair(x_0, x_1, rng)
        for coupling in (kg.OptimalTransport(), kg.Sinkhorn(), kg.Coupling())
    ]
    exact, entropic, independent = (((pair - x_1) ** 2).mean() for pair in pairs)
    assert exact < entropic < independent / 4
    assert stats.ks_2samp((pairs[1] ** 2).sum(1), (x_0**2).sum(1)).statistic < 0.02


@once
@pytest.mark.parametrize("classes", [True, False])
def test_transport_leaves_each_condition_the_whole_base(classes):
    rng = np.random.default_rng(0)
    condition = rng.choice([0.0, 1.0], (12_800, 1)) if classes else rng.random((12_800, 1))
    x_1 = 4 * condition + rng.normal(size=condition.shape)
    x_0 = kg.OptimalTransport().pair(rng.normal(size=x_1.shape), x_1, rng, condition)
    assert abs(x_0[condition > 0.5].mean()) < 0.05


@once
def test_transport_straightens_paths_and_does_not_harm_classes():
    x = kg.datasets.eight_gaussians(4000, seed=0)
    label, excess, distance = x[:, 0] + 0.3 * x[:, 1] > 0, {}, {}
    for coupling in ("independent", "ot"):
        flow = kg.FlowMatching(coupling=coupling, seed=0)
        flow.fit(x, label=label, epochs=10, steps_per_epoch=100, verbose=0)
        paths = flow.trajectories(1000, 40, seed=0, label=True)
        energy = ((np.diff(paths, axis=1) ** 2).sum(2) / np.diff(flow.time_grid(40))).sum(1).mean()
        excess[coupling] = energy / ((paths[:, -1] - paths[:, 0]) ** 2).sum(1).mean() - 1
        distance[coupling] = kg.mmd(x[label], paths[:, -1]).value
    assert excess["ot"] < excess["independent"] / 3
    assert distance["ot"] < distance["independent"] + 0.003


@once
def test_given_pairs_are_carried_to_their_partners():
    x_0 = np.random.default_rng(0).normal(size=(2000, 2))
    flow = kg.FlowMatching(coupling="paired", seed=0)
    flow.fit(x_0 @ [[0, 1], [-1, 0]] + 5, x_0=x_0, verbose=0)
    np.testing.assert_allclose(flow.sample(x_0=[[1, 0], [0, 1]]), [[5, 6], [4, 5]], atol=0.05)


@once
def test_conditional_samples_and_densities_match_the_closed_form():
    rng = np.random.default_rng(0)
    theta = rng.normal(size=(5000, 1))
    flow = kg.FlowMatching(seed=0)
    flow.fit(theta, condition=100 * (theta + rng.normal(size=theta.shape)), epochs=8, verbose=0)
    samples = flow.sample(4000, seed=0, condition=[[-100], [0], [150]])
    assert samples.shape == (3, 4000, 1)
    np.testing.assert_allclose(samples.mean(axis=(1, 2)), [-0.5, 0, 0.75], atol=0.08)
    np.testing.assert_allclose(samples.std(axis=(1, 2)), 0.5**0.5, atol=0.06)
    np.testing.assert_allclose(
        flow.log_prob([0, 1], condition=[100]), stats.norm(0.5, 0.5**0.5).logpdf([0, 1]), atol=0.1
    )
    free, guided = (flow.sample(4000, seed=0, condition=[150], guidance=w) for w in (0, 3))
    assert (free.mean(), free.std()) == pytest.approx((0, 1), abs=0.08)
    assert guided.mean() == pytest.approx(1.125, abs=0.1)  # of the prior times the likelihood cubed


@functools.cache
def fitted(scale):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.standard_t(2, 500), rng.normal(size=500)]) @ [[1, 0], [0.5, 2]]
    flow = kg.FlowMatching(n_units=16, n_layers=1, seed=0)
    flow.fit(scale * x, epochs=1, steps_per_epoch=100, verbose=0)
    return flow


def test_a_density_integrates_to_one():
    first, second = 3 * np.sinh(np.linspace(-7, 7, 90)), 3 * np.sinh(np.linspace(-6, 6, 90))
    grid = np.stack(np.meshgrid(first, second, indexing="ij"), axis=-1)
    density = np.exp(fitted(1).log_prob(grid.reshape(-1, 2))).reshape(90, 90)
    assert np.gradient(first) @ density @ np.gradient(second) == pytest.approx(1, abs=0.02)


@once
def test_scaling_the_data_shifts_the_log_density():
    x = fitted(1).sample(20, seed=0)
    np.testing.assert_allclose(
        fitted(10).log_prob(10 * x), fitted(1).log_prob(x) - 2 * np.log(10), atol=1e-3
    )


def test_hutchinson_and_the_adaptive_solver_agree_with_the_exact_density():
    flow = zoo.trained("flow")
    x = flow.sample(10, seed=0)
    exact = flow.log_prob(x, steps=40)
    estimate = flow.log_prob(x, 2, divergence="hutchinson", probes=10_000)
    np.testing.assert_allclose(estimate, flow.log_prob(x, 2), atol=0.03)
    np.testing.assert_allclose(flow.log_prob(x, solver="dopri5"), exact, atol=0.01)


@once
def test_a_correlated_gaussian_in_50_dimensions():
    rng = np.random.default_rng(0)
    mixing = np.eye(50) + rng.normal(size=(50, 50)) / 10
    x, fresh = np.split(rng.normal(size=(5200, 50)) @ mixing, [5000])
    flow = kg.FlowMatching(seed=0)
    flow.fit(x, epochs=2, verbose=0)
    truth = stats.multivariate_normal(cov=mixing.T @ mixing).logpdf(fresh)
    assert abs(np.mean(truth - flow.log_prob(fresh))) < 0.5


@once
def test_a_base_with_a_density_passes_it_on():
    flow = zoo.trained("bridge")
    axis = np.linspace(-9, 9, 150)
    density = np.exp(
        flow.log_prob(np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2), steps=6)
    )
    assert density.sum() * (axis[1] - axis[0]) ** 2 == pytest.approx(1, abs=0.04)


@once
def test_distances_match_theory_and_have_floors():
    real, same = np.random.default_rng(0).normal(size=(2, 2000, 1))
    assert kg.wasserstein(real, same + 2).value == pytest.approx(2, abs=0.15)
    assert kg.c2st(real, same + 2).value == pytest.approx(stats.norm.cdf(1), abs=0.03)
    expected = np.mean(
        [
            (1 + 2 / w) ** -0.5 * 2 * (1 - np.exp(-2 / (w + 2)))
            for w in 0.91 / np.array([1, 16, 256])
        ]
    )
    assert kg.mmd(real, same + 2).value == pytest.approx(expected, rel=0.15)
    for measure, floor in ((kg.wasserstein, 0.15), (kg.mmd, 0.003), (kg.c2st, 0.54)):
        assert max(measure(real, same)) < floor
