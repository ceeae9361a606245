"""Probability paths: x_t = α(t) x_1 + σ(t) x_0 + γ(t) ε, from the base at t = 0 to data at t = 1.

Each method takes the array library `xp`, NumPy or `keras.ops`, so that a path is written once.
"""

import math
from typing import Any

from keras import ops

from keras_gen.configurable import Configurable, register

Triple = tuple[Any, Any, Any]


class Path(Configurable):
    """x_t = α(t) x_1 + σ(t) x_0 + γ(t) ε. Subclass it, and register it with Keras to save it.

    Attributes:
        noisy: Whether γ is not zero.
        smooth: Whether a few even steps follow it well.

    Example:
        >>> class Quadratic(kg.Path):
        ...     def coefficients(self, t, xp):
        ...         return t * t, 1 - t * t, 0.0
        ...     def rates(self, t, xp):
        ...         return 2 * t, -2 * t, 0.0
        >>> x_0, x_1, t = np.zeros((1, 1)), np.ones((1, 1)), np.full((1, 1), 0.5)
        >>> Quadratic().interpolate(x_0, x_1, t, xp=np).item()
        0.25
        >>> Quadratic().velocity(x_0, x_1, t, xp=np).item()
        1.0
    """

    noisy = False
    smooth = True

    def coefficients(self, t: Any, xp: Any) -> Triple:
        """α, σ and γ.

        Args:
            t: Times, of any shape.
            xp: The library for any functions of them.

        Returns:
            Three numbers, or arrays like `t`.
        """
        raise NotImplementedError

    def rates(self, t: Any, xp: Any) -> Triple:
        """Their derivatives by t.

        Args:
            t: Times, of any shape.
            xp: The library for any functions of them.

        Returns:
            Three numbers, or arrays like `t`.
        """
        raise NotImplementedError

    def interpolate(self, x_0: Any, x_1: Any, t: Any, noise: Any = None, xp: Any = ops) -> Any:
        """x_t.

        Args:
            x_0: `(batch, ...)`, from the base.
            x_1: From the data, of the same shape.
            t: `(batch, 1)`.
            noise: ε, if the path is noisy.
            xp: `keras.ops` or NumPy.

        Returns:
            The shape of `x_1`.
        """
        return _combine(self.coefficients(along_batch(t, x_1, xp), xp), x_1, x_0, noise)

    def velocity(self, x_0: Any, x_1: Any, t: Any, noise: Any = None, xp: Any = ops) -> Any:
        """dx_t/dt, which is the target of flow matching.

        Args:
            x_0: `(batch, ...)`, from the base.
            x_1: From the data, of the same shape.
            t: `(batch, 1)`.
            noise: ε, if the path is noisy.
            xp: `keras.ops` or NumPy.

        Returns:
            The shape of `x_1`.
        """
        return _combine(self.rates(along_batch(t, x_1, xp), xp), x_1, x_0, noise)

    def gaussian_velocity(self, x: Any, t: Any, xp: Any = ops) -> Any:
        """The exact field at `x` when x_0 and x_1 are independent unit Gaussians."""
        t = along_batch(t, x, xp)
        values, rates = self.coefficients(t, xp), self.rates(t, xp)
        return sum(v * r for v, r in zip(values, rates)) / sum(v * v for v in values) * x


def along_batch(t: Any, x: Any, xp: Any) -> Any:
    return t if len(t.shape) == len(x.shape) else xp.reshape(t, (-1, *[1] * (len(x.shape) - 1)))


def _combine(weights: Triple, x_1: Any, x_0: Any, noise: Any) -> Any:
    alpha, sigma, gamma = weights
    mixed = alpha * x_1 + sigma * x_0
    return mixed if noise is None else mixed + gamma * noise


@register
class LinearPath(Path):
    """A straight line: x_t = t x_1 + (1 - t) x_0 (Lipman et al. 2023).

    Args:
        noise_floor: How much of the base is left at the end.

    Example:
        >>> kg.LinearPath().coefficients(0.25, np)
        (0.25, 0.75, 0.0)
    """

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
    """A quarter circle: α = sin(πt/2) and σ = cos(πt/2) (Albergo and Vanden-Eijnden 2023).

    Example:
        >>> np.round(kg.CosinePath().coefficients(0.5, np), 2).tolist()
        [0.71, 0.71, 0.0]
    """

    def coefficients(self, t: Any, xp: Any) -> Triple:
        return xp.sin(math.pi / 2 * t), xp.cos(math.pi / 2 * t), 0.0

    def rates(self, t: Any, xp: Any) -> Triple:
        alpha, sigma, _ = self.coefficients(t, xp)
        return math.pi / 2 * sigma, -math.pi / 2 * alpha, 0.0


@register
class VariancePreservingPath(Path):
    """The diffusion path with a linear β schedule (Song et al. 2021).

    Args:
        beta_min: The rate of noising next to the data.
        beta_max: That next to the base.

    Example:
        >>> flow = kg.FlowMatching(path=kg.VariancePreservingPath(beta_max=10))
    """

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
    """A straight line with noise of size `sigma` √(t (1 - t)) around it (Tong et al. 2024).

    Args:
        sigma: In standardised units.

    Example:
        >>> flow = kg.FlowMatching(path=kg.BrownianBridge(0.1), coupling="ot")
    """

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
