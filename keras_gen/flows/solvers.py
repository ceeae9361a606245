"""Explicit Runge-Kutta methods for dx/dt = field(x, t). Each class holds its Butcher tableau."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.configurable import Configurable, register

Field = Callable[[Tensor, Tensor], Tensor]


class Solver(Configurable):
    """Subclass, and set `stages` and `weights`.

    Attributes:
        stages: The rows of the tableau's matrix, from the second on.
        weights: How much each stage's slope counts in the step.
        error: How much each counts in an estimate of the step's error. With it, a model picks
            its own steps to meet a tolerance.
        order: Of accuracy. Only the choice of steps needs it.

    Example:
        >>> class Ralston(kg.Solver):
        ...     stages, weights = ((2 / 3,),), (1 / 4, 3 / 4)
        >>> float(Ralston().integrate(lambda x, t: 2 * t, [[0.0]], [0, 1])[0, 0])
        1.0
    """

    stages: tuple[tuple[float, ...], ...] = ()
    weights: tuple[float, ...]
    error: tuple[float, ...] = ()
    order = 2

    def step(self, field: Field, x: Tensor, t: Tensor, dt: Tensor) -> tuple[Tensor, Tensor | None]:
        """The state at `t + dt`, and its error where the tableau estimates one."""
        slopes = [field(x, t)]

        def change(weights: Sequence[float]) -> Tensor:
            terms = [weight * slope for weight, slope in zip(weights, slopes) if weight]
            return dt * sum(terms[1:], terms[0])

        for row in self.stages:
            slopes.append(field(x + change(row), t + sum(row) * dt))
        return x + change(self.weights), change(self.error) if self.error else None

    def integrate(self, field: Field, x: Tensor, times: Iterable[float]) -> Tensor:
        """Solve dx/dt = field(x, t), with gradients.

        Args:
            field: Of tensors; its t is `(batch, 1)`.
            x: `(batch, ...)`, at the first time.
            times: One step goes from each to the next.

        Returns:
            The tensor at the last time.
        """
        x = ops.convert_to_tensor(x, "float32")
        ones = ops.ones((ops.shape(x)[0], 1))
        for start, end in pairwise(map(float, times)):
            x, _ = self.step(field, x, start * ones, end - start)
        return x


@register
class Euler(Solver):
    """One call of the field for each step; first order.

    Example:
        >>> round(float(kg.Euler().integrate(lambda x, t: x, [[1.0]], [0, 1])[0, 0]), 3)  # for e
        2.0
    """

    weights = (1,)
    order = 1


@register
class Midpoint(Solver):
    """Two calls for each step; second order. The default for sampling.

    Example:
        >>> round(float(kg.Midpoint().integrate(lambda x, t: x, [[1.0]], [0, 1])[0, 0]), 3)  # for e
        2.5
    """

    stages = ((1 / 2,),)
    weights = (0, 1)


@register
class Heun(Solver):
    """Two calls for each step, at its ends; second order.

    Example:
        >>> round(float(kg.Heun().integrate(lambda x, t: x, [[1.0]], [0, 1])[0, 0]), 3)  # for e
        2.5
    """

    stages = ((1,),)
    weights = (1 / 2, 1 / 2)


@register
class RK4(Solver):
    """Four calls for each step; fourth order. The default for densities.

    Example:
        >>> round(float(kg.RK4().integrate(lambda x, t: x, [[1.0]], [0, 1])[0, 0]), 3)  # for e
        2.708
    """

    stages = ((1 / 2,), (0, 1 / 2), (0, 0, 1))
    weights = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
    order = 4


@register
class Dopri5(Solver):
    """Fifth order, with an error by which a model picks its steps (Dormand and Prince 1980).

    Example:
        >>> round(float(kg.Dopri5().integrate(lambda x, t: x, [[1.0]], [0, 1])[0, 0]), 3)  # for e
        2.718
    """

    weights = (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)
    stages = (
        (1 / 5,),
        (3 / 40, 9 / 40),
        (44 / 45, -56 / 15, 32 / 9),
        (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
        (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
        weights,
    )
    error = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
    order = 5


SOLVERS = {solver.__name__.lower(): solver for solver in (Euler, Midpoint, Heun, RK4, Dopri5)}
