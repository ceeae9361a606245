"""Carry many rows along a field: compiled, in tiles, with fixed or adaptive steps."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Function, Tensor, compiled, to_numpy
from keras_gen.backend.gradients import scan
from keras_gen.backend.tiles import for_each_tile, padded, tile_size
from keras_gen.configurable import resolve
from keras_gen.flows.arrays import as_tensor, is_tensor, like
from keras_gen.flows.solvers import SOLVERS, Solver

_MAX_ADAPTIVE_STEPS = 2_000


class Integrator:
    """Moves rows along `field(x, t, *context)`, a function of tensors that uses `layer`.

    `x` is `(rows, size)`, `t` is `(rows, 1)`, and each array of `context` has a row for each row.
    """

    def __init__(self, field: Function, layer: keras.Layer, row_width: int = 64) -> None:
        self._field = field
        self._layer = layer
        self._row_width = row_width
        self._steps: dict[tuple, Function] = {}

    def __call__(
        self,
        x: np.ndarray,
        times: np.ndarray,
        context: Sequence[np.ndarray] = (),
        solver: str | Solver = "midpoint",
        tolerance: float = 1e-5,
        every_state: bool = False,
    ) -> np.ndarray:
        """The last state, or with `every_state` all of them as `(rows, len(times), size)`.

        A tensor gives a tensor, through operations that the caller can differentiate and compile.
        """
        solver = resolve("solver", solver, SOLVERS, Solver)
        if is_tensor(x):
            return self._on_tensors(x, times, like(x, *context), solver, every_state)
        if not tolerance > 0:
            raise ValueError(f"tolerance must be positive; got {tolerance!r}.")
        key = type(solver), repr(solver.get_config())
        if key not in self._steps:
            self._steps[key] = compiled(self._step_function(solver), self._layer)
        advance, size = self._steps[key], tile_size(len(x), self._row_width)
        if solver.error and not every_state:
            times = times[[0, -1]]
        spans = _spans(times)
        states = np.empty((len(x), len(times) if every_state else 1, x.shape[1]), "float32")
        states[:, 0] = x

        def integrate(tile: slice) -> None:
            state, n_rows = padded(x[tile], size), tile.stop - tile.start
            extras = [padded(array[tile], size) for array in context]
            for index, span in enumerate(spans, start=1):
                if solver.error:
                    state = _adaptive(
                        advance, np.asarray(state), span, extras, tolerance, solver.order
                    )
                else:
                    state = advance(state, span, *extras)
                if every_state or index == len(spans):
                    rows = state if solver.error else to_numpy(state)
                    states[tile, index if every_state else 0] = rows[:n_rows]

        for_each_tile(integrate, len(x), size)
        if not np.isfinite(states).all():
            raise checks.DivergenceError(
                "The solver reached NaN or infinite values. Check that the inputs lie near the "
                "training data, use more steps, or train again with a lower learning rate."
            )
        return states if every_state else states[:, 0]

    def _on_tensors(
        self, x: Tensor, times: np.ndarray, context: list, solver: Solver, every_state: bool
    ) -> Tensor:
        if solver.error:
            raise ValueError(
                f"{type(solver).__name__} picks its own steps, which it cannot do on tensors. "
                "Use a solver with fixed steps, such as 'rk4', or pass NumPy arrays."
            )
        step = self._step_function(solver)
        states = scan(lambda x, span: step(x, span, *context), x, as_tensor(_spans(times)))
        return ops.stack([x, *states], axis=1) if every_state else states[-1]

    def _step_function(self, solver: Solver) -> Function:
        def one_step(x: Tensor, span: Tensor, *context: Tensor) -> Tensor:
            t = span[0] * ops.ones_like(x[:, :1])
            x, error = solver.step(lambda x, t: self._field(x, t, *context), x, t, span[1])
            return x if error is None else (x, error)

        return one_step


def _spans(times: np.ndarray) -> np.ndarray:
    return np.stack([times[:-1], np.diff(times)], axis=1).astype("float32")


def _adaptive(
    advance: Function,
    x: np.ndarray,
    span: np.ndarray,
    context: list[np.ndarray],
    tolerance: float,
    order: int,
) -> np.ndarray:
    """Cross `span` in steps that keep the error of every row under `tolerance`."""
    t, remaining = float(span[0]), float(span[1])
    dt = np.copysign(0.1, remaining)
    for _ in range(_MAX_ADAPTIVE_STEPS):
        dt = min(dt, remaining, key=abs)
        proposal, error = map(to_numpy, advance(x, np.array([t, dt], "float32"), *context))
        ratio = np.sqrt(np.mean((error / (1 + np.abs(x))) ** 2, axis=1)).max() / tolerance
        if ratio <= 1:
            x, t, remaining = proposal, t + dt, remaining - dt
            if remaining == 0:
                return x
        dt *= np.clip(0.9 * max(ratio, 1e-9) ** (-1 / order), 0.2, 5) if np.isfinite(ratio) else 0.2
        if abs(dt) < 1e-9:
            break
    raise checks.DivergenceError(
        f"The adaptive solver made no headway at t = {t:.4g} within {_MAX_ADAPTIVE_STEPS} steps: "
        "the velocity is NaN or too steep there. Raise tolerance, or train again."
    )
