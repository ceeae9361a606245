"""Loops and derivatives that users can differentiate once more, on every backend."""

from keras import ops

from keras_gen.backend.compiling import Function, Tensor
from keras_gen.backend.devices import NAME


def scan(step: Function, x: Tensor, inputs: Tensor) -> list[Tensor]:
    """The state after each `step(state, input)`. Unrolled, JAX would compile it many times over."""
    if NAME == "jax":
        return ops.unstack(ops.scan(lambda x, each: (step(x, each),) * 2, x, inputs)[1])
    states = [x]
    for each in ops.unstack(inputs):
        states.append(step(states[-1], each))
    return states[1:]


def with_slope(function: Function, x: Tensor, probe: Tensor) -> tuple[Tensor, Tensor]:
    """`function(x)`, and probe · Jacobian · probe for each row, as a column."""
    if NAME == "torch":
        y, change = _torch_pullback(function, x, probe)
    else:  # the compiler merges the two calls
        y, change = function(x), ops.grad(lambda x: function(x) * probe)(x)
    return y, ops.sum(change * probe, axis=1, keepdims=True)


def _torch_pullback(function: Function, x: Tensor, probe: Tensor) -> tuple[Tensor, Tensor]:
    """`ops.grad` would give no value, and would lose the caller's gradients."""
    import torch

    keeps = torch.is_grad_enabled()
    with torch.enable_grad():
        y = function(x := x if x.requires_grad else x.detach().requires_grad_())
    (change,) = torch.autograd.grad(y, x, probe, create_graph=keeps)
    return y if keeps else y.detach(), change
