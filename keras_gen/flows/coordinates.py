"""Between the user's units and those in which the flow moves, which may depend on the condition."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from keras import ops

from keras_gen.flows.arrays import Array, is_tensor, library
from keras_gen.flows.gaussian import Gaussian
from keras_gen.flows.scaling import Scaler
from keras_gen.flows.support import Support


@dataclass(frozen=True)
class Coordinates:
    """Rows are flat. `features` are for the velocity network; they and `gaussian` go by row."""

    scaler: Scaler
    support: Support
    features: Array
    gaussian: Gaussian | None

    def map(self, function: Callable[[Array], Array]) -> "Coordinates":
        """With the rows that `function` picks."""
        gaussian = self.gaussian and replace(
            self.gaussian, parameters=function(self.gaussian.parameters)
        )
        return replace(self, features=function(self.features), gaussian=gaussian)

    def encode(self, x: Array) -> Array:
        z = self.scaler.encode(self.support.clip(x))
        return self.gaussian.encode(z)[0] if self.gaussian else z

    def decode(self, z: Array) -> Array:
        """`z` may have an axis of times after that of the rows."""
        if gaussian := self.gaussian:
            if len(z.shape) == 3:
                gaussian = replace(gaussian, parameters=gaussian.parameters[:, None])
            z = gaussian.decode(z)
        return self.support.clip(self.scaler.decode(z))

    def log_jacobian(self, x: Array) -> Array:
        """Of `encode`, for each row; minus infinity outside the bounds."""
        xp, inside = library(x), self.support.clip(x)
        total = self.scaler.log_jacobian(inside)
        if self.gaussian:
            total = total + xp.sum(self.gaussian.encode(self.scaler.encode(inside))[1], axis=1)
        return xp.where(xp.any(self.support.outside(x), axis=1), -np.inf, total)

    def rate(self, z: Array, slope: Array) -> Array:
        """How fast the decoded `z` moves, if `z` moves at `slope`."""
        if is_tensor(z):
            return ops.jvp(self.decode, (z,), (slope,))[1]
        return (self.decode(z + 1e-3 * slope) - self.decode(z - 1e-3 * slope)) / 2e-3
