"""Probability paths: x_t = α(t) x_1 + σ(t) x_0 + γ(t) ε, from the base at t = 0 to data at t = 1.

Each method takes the array library `xp`, NumPy or `keras.ops`, so that a path is written once.
"""

import math
from typing import Any, TypeVar

import keras

from keras_gen import checks

Triple = tuple[Any, Any, Any]
Choice = TypeVar("Choice")
register = keras.saving.register_keras_serializable("keras_gen")


class Configurable:
    """Saved as its attributes, which have to be the arguments of its constructor."""

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**config)


def resolve(name: str, choice: Any, named: dict[str, Any], kind: type[Choice]) -> Choice:
    """The object that `choice` is, or names."""
    return choice if isinstance(choice, kind) else named[checks.option(name, choice, named)]()


class Path(Configurable):
    """Subclass, register with Keras, and set `noisy` if γ is not zero."""

    noisy = False
    smooth = True  # whether a few even steps follow it well

    def coefficients(self, t: Any, xp: Any) -> Triple:
        """α, σ and γ."""
        raise NotImplementedError

    def rates(self, t: Any, xp: Any) -> Triple:
        """Their derivatives by t."""
        raise NotImplementedError

    def gaussian_gain(self, t: Any, xp: Any) -> Any:
        """The exact velocity is this times x when x_0 and x_1 are independent unit Gaussians."""
        values, rates = self.coefficients(t, xp), self.rates(t, xp)
        return sum(v * r for v, r in zip(values, rates)) / sum(v * v for v in values)


def combine(weights: Triple, x_1: Any, x_0: Any, noise: Any) -> Any:
    alpha, sigma, gamma = weights
    mixed = alpha * x_1 + sigma * x_0
    return mixed if noise is None else mixed + gamma * noise


@register
class LinearPath(Path):
    """A straight line that ends with `noise_floor` of the base left (Lipman et al. 2023)."""

    def __init__(self, noise_floor: float = 0.0) -> None:
        if not 0 <= noise_floor < 1:
            raise ValueError(f"noise_floor must lie in [0, 1); got {noise_floor!r}.")
        self.noise_floor = noise_floor

    def coefficients(self, t: Any, xp: Any) -> Triple:
        return t, 1 - (1 - self.noise_floor) * t, 0.0

    def rates(self, t: Any, xp: Any) -> Triple:
        return 1.0, self.noise_floor - 1.0, 0.0


@register
class CosinePath(Path):
    """A quarter circle (Albergo and Vanden-Eijnden 2023)."""

    def coefficients(self, t: Any, xp: Any) -> Triple:
        return xp.sin(math.pi / 2 * t), xp.cos(math.pi / 2 * t), 0.0

    def rates(self, t: Any, xp: Any) -> Triple:
        alpha, sigma, _ = self.coefficients(t, xp)
        return math.pi / 2 * sigma, -math.pi / 2 * alpha, 0.0


@register
class VariancePreservingPath(Path):
    """The diffusion path with a linear β schedule (Song et al. 2021)."""

    smooth = False
    _END = 1e-3  # σ' is infinite at diffusion time 0, so the path stops just short

    def __init__(self, beta_min: float = 0.1, beta_max: float = 20.0) -> None:
        if not 0 < beta_min <= beta_max:
            raise ValueError(f"Need 0 < beta_min <= beta_max; got {beta_min!r} and {beta_max!r}.")
        self.beta_min = beta_min
        self.beta_max = beta_max

    def coefficients(self, t: Any, xp: Any) -> Triple:
        s = 1 - t + self._END
        integral = s * (self.beta_min + s * (self.beta_max - self.beta_min) / 2)
        return xp.exp(-integral / 2), xp.sqrt(-xp.expm1(-integral)), 0.0

    def rates(self, t: Any, xp: Any) -> Triple:
        alpha, sigma, _ = self.coefficients(t, xp)
        beta = self.beta_min + (1 - t + self._END) * (self.beta_max - self.beta_min)
        return alpha * beta / 2, -alpha * alpha * beta / (2 * sigma), 0.0


@register
class BrownianBridge(Path):
    """A straight line with noise of size `sigma` √(t (1 - t)) around it (Tong et al. 2024)."""

    noisy = True
    smooth = False
    _END = 1e-3  # keeps γ' finite at both ends

    def __init__(self, sigma: float = 0.3) -> None:
        if not sigma > 0:
            raise ValueError(f"sigma must be positive; got {sigma!r}.")
        self.sigma = sigma

    def coefficients(self, t: Any, xp: Any) -> Triple:
        return t, 1 - t, self.sigma * xp.sqrt(t * (1 - t) + self._END)

    def rates(self, t: Any, xp: Any) -> Triple:
        return 1.0, -1.0, self.sigma**2 * (0.5 - t) / self.coefficients(t, xp)[2]


PATHS = {
    "linear": LinearPath,
    "cosine": CosinePath,
    "variance_preserving": VariancePreservingPath,
    "brownian_bridge": BrownianBridge,
}
