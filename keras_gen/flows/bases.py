"""Samplers for a flow to start from, in place of the Gaussian."""

import math

import numpy as np

from keras_gen.configurable import Configurable, register
from keras_gen.flows.arrays import flat, library


class Base(Configurable):
    """A distribution in your units. Subclass it, and register it with Keras to save it.

    Example:
        >>> class Laplace(kg.Base):
        ...     def sample(self, rng, shape):
        ...         return rng.laplace(size=shape)
        ...     def log_prob(self, x):
        ...         return -abs(x).sum(1) - x.shape[1] * np.log(2).item()
        >>> flow = kg.FlowMatching(base=Laplace())
    """

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw from it.

        Args:
            rng: For all randomness.
            shape: `(n, *shape of one example)`.

        Returns:
            An array of that shape.
        """
        raise NotImplementedError

    def log_prob(self, x: np.ndarray) -> np.ndarray:
        """Its log density, without which a flow has none.

        Args:
            x: `(n, *shape)`; a tensor if the flow's `log_prob` was given one.

        Returns:
            `(n,)`.
        """
        raise ValueError(
            f"This flow has no density, because its base, {type(self).__name__}, has no log_prob."
        )


@register
class UniformBase(Base):
    """Every coordinate uniform.

    Args:
        low: In your units.
        high: Likewise.

    Example:
        >>> np.exp(kg.UniformBase(0, 2).log_prob(np.array([[1, 1], [1, 3]]))).tolist()
        [0.25, 0.0]
    """

    def __init__(self, low: float = -1.0, high: float = 1.0) -> None:
        if not low < high:
            raise ValueError(f"low must be below high; got {low!r} and {high!r}.")
        self.low = low
        self.high = high

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(self.low, self.high, shape)

    def log_prob(self, x: np.ndarray) -> np.ndarray:
        xp, x = library(x), flat(x)
        inside = xp.all(xp.logical_and(x >= self.low, x <= self.high), axis=1)
        return xp.where(inside, -x.shape[1] * math.log(self.high - self.low), -np.inf)
