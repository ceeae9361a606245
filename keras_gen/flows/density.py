"""The change of log density along a flow (Chen et al. 2018; Grathwohl et al. 2019)."""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Function, Tensor
from keras_gen.backend.gradients import with_slope
from keras_gen.flows.arrays import Array, as_tensor, is_tensor, library, like
from keras_gen.flows.integration import Integrator
from keras_gen.flows.solvers import Solver
from keras_gen.seeds import generator

_EXACT_UP_TO = 16  # dimensions: the exact divergence costs a pass for each


class Density:
    """Carries rows back to the base, and adds up the divergence of `field` on the way."""

    def __init__(self, field: Function, layer: keras.Layer, row_width: int) -> None:
        self._field = field
        self._integrator = Integrator(self._field_and_divergence, layer, 2 * row_width)

    def __call__(
        self,
        z: Array,
        times: np.ndarray,
        context: Sequence[np.ndarray] = (),
        divergence: str = "auto",
        n_probes: int = 8,
        seed: int | None = 0,
        solver: str | Solver = "rk4",
        tolerance: float = 1e-5,
    ) -> tuple[Array, Array]:
        """Where each row started, and its log density now less its log density there."""
        size, rng = z.shape[1], generator(seed)
        checks.option("divergence", divergence, ("auto", "exact", "hutchinson"))
        exact = divergence == "exact" or (divergence == "auto" and size <= _EXACT_UP_TO)
        n_probes = size if exact else checks.count("probes", n_probes)

        def probes(n: int) -> np.ndarray:
            if exact:
                return np.tile(np.eye(size), (n, 1))
            return rng.choice([-1, 1], (n * n_probes, size)) / np.sqrt(n_probes)

        def carried(z: Array, probes: Array, *context: Array) -> Array:
            # Each probe travels as a row of its own, so one compiled step serves any number.
            xp = library(z)
            state = xp.pad(z, [(0, 0), (0, 1)])
            state, *extras = (xp.repeat(x, n_probes, axis=0) for x in like(z, state, *context))
            end = self._integrator(state, times[::-1], [probes, *extras], solver, tolerance)
            return end[::n_probes, :-1], xp.sum(xp.reshape(end[:, -1], (-1, n_probes)), axis=1)

        if is_tensor(z):  # whose number of rows may not be known yet
            return carried(z, ops.tile(as_tensor(probes(1)), (ops.shape(z)[0], 1)), *context)
        starts, changes = np.empty_like(z), np.empty(len(z))
        chunk = max(2**21 // (size * n_probes), 1)
        for first in range(0, len(z), chunk):
            rows = slice(first, first + chunk)
            extras = [probes(len(z[rows])), *(c[rows] for c in context)]
            starts[rows], changes[rows] = carried(z[rows], *extras)
        return starts, changes

    def _field_and_divergence(
        self, state: Tensor, t: Tensor, probe: Tensor, *context: Tensor
    ) -> Tensor:
        velocity, change = with_slope(lambda x: self._field(x, t, *context), state[:, :-1], probe)
        return ops.concatenate([velocity, change], axis=1)


def gaussian_log_prob(z: Array) -> Array:
    return -0.5 * library(z).sum(z * z + math.log(2 * math.pi), axis=1)
