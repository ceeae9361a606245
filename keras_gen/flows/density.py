"""The change of log density along a flow (Chen et al. 2018; Grathwohl et al. 2019)."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Function, Tensor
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
        z: np.ndarray,
        times: np.ndarray,
        context: Sequence[np.ndarray] = (),
        divergence: str = "auto",
        n_probes: int = 8,
        seed: int | None = 0,
        solver: str | Solver = "rk4",
        tolerance: float = 1e-5,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where each row started, and its log density now less its log density there."""
        size, rng = z.shape[1], generator(seed)
        checks.option("divergence", divergence, ("auto", "exact", "hutchinson"))
        exact = divergence == "exact" or (divergence == "auto" and size <= _EXACT_UP_TO)
        n_probes = size if exact else checks.count("probes", n_probes)
        starts, changes = np.empty_like(z), np.empty(len(z))
        chunk = max(2**21 // (size * n_probes), 1)
        for first in range(0, len(z), chunk):
            rows = slice(first, first + chunk)
            n = len(z[rows])
            if exact:
                probes = np.tile(np.eye(size), (n, 1))
            else:
                probes = rng.choice([-1, 1], (n * n_probes, size)) / np.sqrt(n_probes)
            state = np.hstack([z[rows], np.zeros((n, 1))])
            # Each probe travels as a row of its own, so one compiled step serves any number.
            state, *extras = (a.repeat(n_probes, 0) for a in (state, *(c[rows] for c in context)))
            end = self._integrator(state, times[::-1], [probes, *extras], solver, tolerance)
            starts[rows] = end[::n_probes, :-1]
            changes[rows] = end[:, -1].reshape(n, n_probes).sum(axis=1)
        return starts, changes

    def _field_and_divergence(
        self, state: Tensor, t: Tensor, probe: Tensor, *context: Tensor
    ) -> Tensor:
        x = state[:, :-1]
        velocity = self._field(x, t, *context)
        change = ops.grad(lambda x: self._field(x, t, *context) * probe)(x)
        return ops.concatenate([velocity, ops.sum(change * probe, 1, keepdims=True)], axis=1)


def gaussian_log_prob(z: np.ndarray) -> np.ndarray:
    return -0.5 * np.sum(z**2 + np.log(2 * np.pi), axis=1)
