"""Carry points along a trained flow, from and to the user's units."""

from typing import Any

import numpy as np

from keras_gen import checks
from keras_gen.flow.conditions import per_row
from keras_gen.flow.dataset import draw_base, examples
from keras_gen.flow.scaling import flat
from keras_gen.solvers import Integrator

Flow = Any  # a FlowMatching, which imports this module
_CHUNK_VALUES = 2**19


def integrate(
    flow: Flow,
    z: np.ndarray,
    times: np.ndarray,
    conditions: np.ndarray,
    solver: str | None = None,
    guidance: float = 1.0,
    **options: Any,
) -> np.ndarray:
    """Carry flat rows, in the network's units and with encoded conditions, through `times`."""
    layout = flow.learned
    context = [conditions] if layout.conditions.width else []
    if guidance != 1:
        if not (context and layout.conditions.dropout and np.isfinite(guidance)) or layout.jumps:
            raise ValueError(
                "guidance must be a finite number, and needs a conditional flow that was "
                "trained with condition_dropout above 0 and is not distilled."
            )
        context.append(np.full((len(z), 1), guidance))
    if layout.jumps and solver not in (None, "euler"):
        raise ValueError(f"A distilled flow makes its own jumps; it takes no solver {solver!r}.")
    width = layout.n_units * (layout.size if flow.network == "conv" else 1)
    integrator = flow.cached("sample", lambda: Integrator(flow.flat_field, flow, width))
    solver = solver or ("euler" if layout.jumps else "midpoint")
    return integrator(z, times, context, solver, **options)


def encoded(flow: Flow, x: Any, condition: Any, label: Any) -> tuple[np.ndarray, np.ndarray]:
    layout = flow.learned
    z = flat(layout.scaler.encode(examples("x", x, layout.shape)))
    return z, per_row(layout.conditions.query(condition, label)[0], len(z))


def carry(
    flow: Flow,
    x: Any,
    times: np.ndarray,
    solver: Any,
    condition: Any = None,
    label: Any = None,
    **options: Any,
) -> np.ndarray:
    z, conditions = encoded(flow, x, condition, label)
    checks.result_size(*z.shape, len(times) if options.get("every_state") else 1)
    states = flow.learned.scaler.decode(integrate(flow, z, times, conditions, solver, **options))
    return states.reshape(*states.shape[:-1], *flow.learned.shape)


def generate(
    flow: Flow,
    n: Any,
    x_0: Any,
    times: np.ndarray,
    condition: Any,
    label: Any,
    seed: Any,
    **options: Any,
) -> np.ndarray:
    """Works in chunks, so that it needs the memory of the result plus a constant."""
    layout, rng = flow.learned, np.random.default_rng(seed)
    if x_0 is not None:
        x_0 = examples("x_0", x_0, layout.shape)
        if n not in (None, len(x_0)):
            raise ValueError(f"n is {n}, but x_0 has {len(x_0)} rows.")
    elif layout.starts_from_data:
        raise ValueError("This flow starts from a data set: pass the points to carry as x_0=.")
    n = checks.count("n", n, checks.MAX_SAMPLES) if x_0 is None else len(x_0)
    conditions, many = layout.conditions.query(condition, label)
    states = (len(times),) if options.get("every_state") else ()
    checks.result_size(len(conditions), n, *states, layout.size)
    result = np.empty((len(conditions) * n, *states, layout.size))
    chunk = max(_CHUNK_VALUES // result[0].size // 4096, 1) * 4096
    for start in range(0, len(result), chunk):
        rows = np.arange(start, min(start + chunk, len(result)))
        if x_0 is None:
            z = draw_base(flow.recipe, rng, (len(rows), *layout.shape))
        else:
            z = layout.scaler.encode(x_0[rows % n])
        ends = integrate(flow, flat(z), times, conditions[rows // n], **options)
        result[start : start + chunk] = layout.scaler.decode(ends)
    return result.reshape(*[len(conditions)] * many, n, *states, *layout.shape)
