"""Simulators of sets and series whose posteriors a grid gives exactly."""

from typing import Any

import numpy as np

Simulations = tuple[np.ndarray, list[np.ndarray]]


def gaussian_sets(rng: np.random.Generator, n: int) -> Simulations:
    """5 to 100 values, with an unknown mean and spread."""
    theta = np.column_stack([rng.normal(0, 2, n), rng.uniform(0.5, 2, n)])
    return theta, [
        rng.normal(m, s, (size, 1)) for (m, s), size in zip(theta, rng.integers(5, 101, n))
    ]


def gaussian_posterior(x: np.ndarray) -> np.ndarray:
    mean, sd = np.meshgrid(np.linspace(-8, 8, 641), np.linspace(0.5, 2, 101))
    squares = x.var() + (x.mean() - mean) ** 2
    return moments(-(mean**2) / 8 - len(x) * (np.log(sd) + squares / (2 * sd**2)), mean, sd)


def autoregressions(rng: np.random.Generator, n: int) -> Simulations:
    """50 to 200 steps of an AR(2)."""
    theta = rng.uniform(-0.6, [0.6, 0.35], (n, 2))
    x = np.pad(rng.normal(size=(200, n)), [(2, 0), (0, 0)])
    for t in range(2, 202):
        x[t] += theta[:, 0] * x[t - 1] + theta[:, 1] * x[t - 2]
    return theta, [x[2 : 2 + size, i] for i, size in enumerate(rng.integers(50, 201, n))]


def autoregression_posterior(x: np.ndarray) -> np.ndarray:
    first, second = np.meshgrid(np.linspace(-0.6, 0.6, 150), np.linspace(-0.6, 0.35, 150))
    lags = np.stack([np.pad(x, (lag, 0))[: len(x)] for lag in range(3)])
    weights = np.stack([1 + 0 * first, -first, -second], axis=-1)
    return moments(-np.sum(weights @ (lags @ lags.T) * weights, axis=-1) / 2, first, second)


def moments(log_density: np.ndarray, *axes: np.ndarray) -> np.ndarray:
    """The mean, then the spread, along each axis of a grid."""
    weights = np.exp(log_density - log_density.max())
    means = [np.average(axis, weights=weights) for axis in axes]
    variances = [np.average((x - mean) ** 2, weights=weights) for x, mean in zip(axes, means)]
    return np.array([means, np.sqrt(variances)])


SUMMARISED = {
    "set": (gaussian_sets, gaussian_posterior),
    "series": (autoregressions, autoregression_posterior),
}


def errors_of(flow: Any, summary: str, n: int) -> tuple[np.ndarray, np.ndarray]:
    """On `n` fresh observations: of each width as a share, and of each mean in exact spreads."""
    simulate, exact = SUMMARISED[summary]
    observed = simulate(np.random.default_rng(1), n)[1]
    draws = flow.sample(4000, condition=observed, seed=0)
    means, spreads = np.stack([exact(x) for x in observed], axis=1)
    return np.abs(draws.std(axis=1) / spreads - 1), np.abs(draws.mean(axis=1) - means) / spreads
