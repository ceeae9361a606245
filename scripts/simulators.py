"""Six tasks of sbibm (Lueckmann et al. 2021). Each gives `n` parameters and their observations."""

from collections.abc import Callable

import numpy as np

from keras_gen import datasets

Pairs = tuple[np.ndarray, np.ndarray]


def two_moons(rng: np.random.Generator, n: int) -> Pairs:
    return datasets.two_moons(n, int(rng.integers(2**31)))


def gaussian_linear_uniform(rng: np.random.Generator, n: int) -> Pairs:
    theta = rng.uniform(-1, 1, (n, 10))
    return theta, rng.normal(theta, 0.1**0.5)


def gaussian_mixture(rng: np.random.Generator, n: int) -> Pairs:
    theta = rng.uniform(-10, 10, (n, 2))
    return theta, rng.normal(theta, rng.choice([1, 0.1], (n, 1)))


def slcp(rng: np.random.Generator, n: int) -> Pairs:
    theta, (a, b) = rng.uniform(-3, 3, (n, 5)), rng.normal(size=(2, 4, n))
    correlation = np.tanh(theta[:, 4])
    b = correlation * a + np.sqrt(1 - correlation**2) * b
    pairs = np.stack([a, b], axis=2) * theta[:, 2:4] ** 2 + theta[:, :2]
    return theta, np.hstack(list(pairs))


def sir(rng: np.random.Generator, n: int) -> Pairs:
    theta = rng.lognormal(np.log([0.4, 0.125]), [0.5, 0.2], (n, 2))
    beta, gamma = theta.T

    def of_logs(s: np.ndarray, i: np.ndarray) -> list[np.ndarray]:
        return [-beta * i, beta * s - gamma]

    infected = _solution(of_logs, [1 - 1e-6, 1e-6], n, 17.0, 50)[1]
    return theta, rng.binomial(1000, infected).astype(float)


def lotka_volterra(rng: np.random.Generator, n: int) -> Pairs:
    theta = rng.lognormal([-0.125, -3, -0.125, -3], 0.5, (n, 4))
    alpha, beta, gamma, delta = theta.T

    def of_logs(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        return [alpha - beta * y, delta * x - gamma]

    both = np.hstack(list(_solution(of_logs, [30, 1], n, 2.1, 100)))
    return theta, rng.lognormal(np.log(np.clip(both, 1e-10, 1e4)), 0.1)


def _solution(rates: Callable, start: list[float], n: int, gap: float, steps: int) -> np.ndarray:
    """`(2, n, 10)`: two positive quantities at ten times, by RK4 on the `rates` of their logs."""

    def slope(logs: np.ndarray) -> np.ndarray:
        return gap / steps * np.array(rates(*np.exp(logs)))

    states = [np.log(start)[:, None] * np.ones(n)]
    for _ in range(9):
        state = states[-1]
        for _ in range(steps):
            first = slope(state)
            second = slope(state + first / 2)
            third = slope(state + second / 2)
            state = state + (first + 2 * second + 2 * third + slope(state + third)) / 6
        states.append(state)
    return np.exp(np.stack(states, axis=2))


# Each simulator, and the bounds of its prior.
TASKS = {
    "two_moons": (two_moons, (-1, 1)),
    "gaussian_linear_uniform": (gaussian_linear_uniform, (-1, 1)),
    "gaussian_mixture": (gaussian_mixture, (-10, 10)),
    "slcp": (slcp, (-3, 3)),
    "sir": (sir, (0, np.inf)),
    "lotka_volterra": (lotka_volterra, (0, np.inf)),
}
