import numpy as np
import pytest

import keras_gen as kg
from keras_gen.flows import solvers
from keras_gen.flows.integration import Integrator
from tests import zoo

import keras  # isort: skip


def integrate(solver, steps, calls=None):
    """dx/dt = x² (1 + t) / 3, from x = 1."""

    def field(x, t):
        if calls is not None:
            calls.append(t)
        return x * x * (1 + t) / 3

    x = 1.0
    for index in range(steps):
        x, _ = solvers.SOLVERS[solver]().step(field, x, index / steps, 1 / steps)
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
    integrator = Integrator(lambda x, t, rate: rate * x * t, keras.layers.Identity())
    x, rate = np.ones((3000, 1)), np.linspace(-3, 3, 3000)[:, None]
    times = np.linspace(0, 1, 21)
    states = integrator(x, times, [rate], solver, every_state=True)
    np.testing.assert_allclose(states[..., 0], np.exp(rate * times**2 / 2), rtol=1e-4)
    np.testing.assert_allclose(integrator(states[:, -1], times[::-1], [rate], solver), x, rtol=1e-4)


@pytest.mark.parametrize(("solver", "message"), [("dopri5", "no headway"), ("euler", "NaN")])
def test_nan_raises_and_does_not_hang(solver, message):
    integrator = Integrator(lambda x, t: keras.ops.sqrt(x - 2), keras.layers.Identity())
    with pytest.raises(ValueError, match=message):
        integrator(np.ones((2, 1)), np.linspace(0, 1, 3), solver=solver)


@keras.saving.register_keras_serializable("tests")
class Ralston(kg.Solver):
    stages, weights = ((2 / 3,),), (1 / 4, 3 / 4)


@pytest.mark.once
@pytest.mark.parametrize("solver", [Ralston(), "tests>Ralston"])
def test_a_solver_of_ones_own_is_used(solver):
    flow, x, t, dt = zoo.trained("mlp"), zoo.POINTS[:5], 0.2, 0.6
    first = flow.velocity(x, t)
    second = flow.velocity(x + 2 / 3 * dt * first, t + 2 / 3 * dt)
    expected = x + dt * (first + 3 * second) / 4
    np.testing.assert_allclose(flow.step(x, t, dt, solver), expected, atol=1e-5)
    assert not np.allclose(flow.step(x, t, dt), expected, atol=1e-5)


def test_a_solver_integrates_tensors():
    end = kg.RK4().integrate(lambda x, t: x * t, np.ones((4, 3)), np.linspace(0, 1, 11))
    np.testing.assert_allclose(keras.ops.convert_to_numpy(end), np.exp(0.5), rtol=1e-5)
