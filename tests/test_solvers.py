import numpy as np
import pytest

from keras_gen import solvers

import keras  # isort: skip


def integrate(solver, steps, calls=None):
    """dx/dt = x² (1 + t) / 3, from x = 1."""

    def field(x, t):
        if calls is not None:
            calls.append(t)
        return x * x * (1 + t) / 3

    x = 1.0
    for index in range(steps):
        x, _ = solvers.step(field, x, index / steps, 1 / steps, solvers.SOLVERS[solver])
    return abs(x - 2)


@pytest.mark.once
@pytest.mark.parametrize(
    ("solver", "order", "stages"),
    [("euler", 1, 1), ("midpoint", 2, 2), ("heun", 2, 2), ("rk4", 4, 4), ("dopri5", 5, 7)],
)
def test_order_of_convergence_and_number_of_calls(solver, order, stages):
    calls = []
    measured = np.log2(integrate(solver, 32, calls) / integrate(solver, 64))
    assert order - 0.25 < measured < order + 0.75  # dopri5's leading error term is tiny
    assert len(calls) == 32 * stages


@pytest.mark.parametrize("solver", ["rk4", "dopri5"])
def test_forward_and_backward_match_the_closed_form(solver):
    integrator = solvers.Integrator(lambda x, t, rate: rate * x * t, keras.layers.Identity())
    x, rate = np.ones((3000, 1)), np.linspace(-3, 3, 3000)[:, None]
    times = np.linspace(0, 1, 21)
    states = integrator(x, times, [rate], solver, every_state=True)
    np.testing.assert_allclose(states[..., 0], np.exp(rate * times**2 / 2), rtol=1e-4)
    np.testing.assert_allclose(integrator(states[:, -1], times[::-1], [rate], solver), x, rtol=1e-4)


@pytest.mark.parametrize(("solver", "message"), [("dopri5", "no headway"), ("euler", "NaN")])
def test_nan_raises_and_does_not_hang(solver, message):
    integrator = solvers.Integrator(lambda x, t: keras.ops.sqrt(x - 2), keras.layers.Identity())
    with pytest.raises(ValueError, match=message):
        integrator(np.ones((2, 1)), np.linspace(0, 1, 3), solver=solver)
