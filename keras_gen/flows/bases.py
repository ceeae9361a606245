"""Samplers for a flow to start from, in place of the Gaussian."""

import math

import numpy as np

from keras_gen.configurable import Configurable, register
from keras_gen.flows.arrays import flat, library


class Base(Configurable):
    """A distribution in the user's units. Subclass, and register with Keras to save it."""

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draws of shape `(n, *shape of one example)`."""
        raise NotImplementedError

    def log_prob(self, x: np.ndarray) -> np.ndarray:
        """The log density of each row. Optional."""
        raise ValueError(
            f"This flow has no density, because its base, {type(self).__name__}, has no log_prob."
        )


@register
class UniformBase(Base):
    """Every coordinate uniform between `low` and `high`."""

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
