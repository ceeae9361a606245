"""Flow matching, wired once: for points, for tables and for the flow head."""

from dataclasses import dataclass, field

import numpy as np

from keras_gen import checks
from keras_gen.backend.compiling import Tensor
from keras_gen.flows.arrays import flat
from keras_gen.flows.paths import LinearPath, Path


@dataclass(frozen=True)
class FlowMatcher:
    """Which times are trained on and stepped through, and what the network has to predict.

    Args:
        path: From the base to the data.
        time_power: t = 1 - (1 - u)^power for uniform u. Above 1, times crowd near t = 1, where
            detail appears.
        gaussian_skip: Whether the network only adds to the exact field between unit Gaussians,
            so that an output of zero is the Gaussian fit.
        reference_size: The number of rows over which each target is averaged, or 0. That lowers
            its noise and keeps the optimum ("stable targets": Xu, Tong and Jaakkola 2023). It
            needs independent pairs, a Gaussian base and no condition.
    """

    path: Path = field(default_factory=LinearPath)
    time_power: float = 1.0
    gaussian_skip: bool = False
    reference_size: int = 0

    def times(self, fractions: np.ndarray) -> np.ndarray:
        return 1 - (1 - fractions) ** self.time_power

    def time_grid(self, steps: int) -> np.ndarray:
        """Where `steps` solver steps begin and end."""
        steps = checks.count("steps", steps, checks.MAX_SOLVER_STEPS)
        return self.times(np.linspace(0, 1, steps + 1))

    def draw_times(self, rng: np.random.Generator, n: int, batch_size: int) -> np.ndarray:
        """`(n, 1)`, stratified: in each batch, one from each of its equally likely slices."""
        fractions = (np.arange(n) % batch_size + rng.random(n)) / batch_size
        return self.times(fractions).astype("float32")[:, None]

    def target(
        self, x_0: np.ndarray, x_1: np.ndarray, t: np.ndarray, noise: np.ndarray | None = None
    ) -> np.ndarray:
        """The velocity to learn at each row's x_t."""
        if self.reference_size:
            ends = _expected_ends(self.path, flat(x_0), flat(x_1), t, self.reference_size)
            x_0, x_1 = (end.reshape(x_1.shape) for end in ends)
        return self.path.velocity(x_0, x_1, t, noise, np)

    def velocity(self, output: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        """From what the network gave."""
        return output + self.path.gaussian_velocity(x_t, t) if self.gaussian_skip else output

    def likelihood_weights(self, t: np.ndarray) -> np.ndarray:
        """Weights that turn the loss into nats per dimension, up to a constant.

        Memorising shows near t = 1, which the plain loss hardly notices (Kingma and Gao 2023).
        """
        per_draw = self.time_power * (1 - t) ** (1 - 1 / self.time_power)
        return t / (1.005 - t) * per_draw  # finite at t = 1


def _expected_ends(
    path: Path, x_0: np.ndarray, x_1: np.ndarray, t: np.ndarray, group_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """E[x_0 | x_t] and E[x_1 | x_t], where x_1 may be any row of its group."""
    alpha, sigma, _ = path.coefficients(t, np)
    x_t, usable = alpha * x_1 + sigma * x_0, sigma > 0.01  # below, float32 is too coarse
    sigma = np.maximum(sigma, 0.01)
    squares = [np.sum(x * x, axis=1, keepdims=True) for x in (x_t, x_1)]
    # log N(x_t; α x_1, σ²) for every pair of rows is the product of these two.
    left = np.hstack([alpha * x_t, -squares[0] / 2, -alpha * alpha / 2]) / (sigma * sigma)
    right = np.hstack([x_1, np.ones_like(t), squares[1]])
    sums = np.empty_like(right)
    for start in range(0, len(t), group_size):
        group = slice(start, start + group_size)
        weights = left[group] @ right[group].T
        np.matmul(np.exp(np.clip(weights, -60, 0, weights), weights), right[group], sums[group])
    mean = sums[:, :-2] / sums[:, -2:-1]
    return np.where(usable, (x_t - alpha * mean) / sigma, x_0), np.where(usable, mean, x_1)
