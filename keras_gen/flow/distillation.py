"""Few-step sampling: a student learns the teacher's average velocity over each of a few jumps."""

import dataclasses
from typing import Any

import numpy as np
from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.flow.conditions import per_row
from keras_gen.flow.dataset import draw_base, examples
from keras_gen.flow.sampling import integrate
from keras_gen.flow.scaling import flat
from keras_gen.training.batches import Batch, SeededDataset
from keras_gen.training.plan import Job, Plan, adam

Flow = Any  # a FlowMatching, which imports this module
_STEPS = 8_000
_TEACHER_VALUES = 2**21
_TEACHER_STEPS = 16


def end_of_jump(t: Tensor, jumps: list[float]) -> Tensor:
    """The student sees when its jump lands, so its waves are as fine as the result must be."""
    lengths = zip(jumps, np.diff(jumps).tolist())
    return sum(ops.cast(t >= start - 1e-4, "float32") * length for start, length in lengths)


class JumpDataset(SeededDataset):
    """The teacher's `states`, `(n, len(jumps), *shape)`, as one random jump of random rows."""

    def __init__(
        self,
        states: np.ndarray,
        jumps: np.ndarray,
        conditions: np.ndarray,
        batch_size: int,
        seed: int,
    ) -> None:
        super().__init__(batch_size, 500, seed)
        self.states = states
        self.jumps = jumps
        self.conditions = conditions

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        rows = rng.integers(len(self.states), size=self.batch_size)
        jump = np.arange(self.batch_size) % (len(self.jumps) - 1)
        start, end = self.states[rows, jump], self.states[rows, jump + 1]
        inputs = {"x_t": start, "t": self.jumps[jump, None]}
        if self.conditions.size:
            inputs["condition"] = self.conditions[rows]
        return inputs, ((end - start).T / np.diff(self.jumps)[jump]).T


def distill(teacher: Flow, steps: int, seed: int | None, fit_arguments: dict[str, Any]) -> Flow:
    layout, config = teacher.learned, teacher.get_config()
    del config["name"]
    student = teacher.from_config({**config, "seed": seed})
    rng = np.random.default_rng(student.seed)
    n = min(max(_TEACHER_VALUES // layout.size, 8192), 400_000)
    x_0, condition, label = (fit_arguments.pop(key, None) for key in ("x_0", "condition", "label"))
    conditions = layout.conditions.query(condition, label)[0]
    conditions = per_row(conditions[rng.integers(len(conditions), size=n)], n)
    if layout.starts_from_data and x_0 is None:
        raise ValueError("This flow starts from a data set: pass it to distill as x_0=.")
    if x_0 is None:
        z = draw_base(teacher.recipe, rng, (n, *layout.shape))
    else:
        z = layout.scaler.encode(rng.choice(examples("x_0", x_0, layout.shape), n))

    jumps = 1 - np.linspace(1, 0, steps + 1) ** 2
    states = [flat(z).astype("float32")]
    for start, end in zip(jumps, jumps[1:]):
        times = np.linspace(start, end, max(_TEACHER_STEPS // steps, 2) + 1)
        states.append(integrate(teacher, states[-1], times, conditions))
    stacked = np.stack(states, axis=1).reshape(n, steps + 1, *layout.shape)

    # A jump is a rougher function than a velocity, so the student is wider.
    wider = layout.n_units if teacher.network == "conv" else max(layout.n_units, 128)
    student.adopt(dataclasses.replace(layout, n_units=wider, jumps=jumps.tolist()))
    batch_size = fit_arguments.pop("batch_size", 64 if teacher.network == "conv" else 512)
    student.fit(JumpDataset(stacked, jumps, conditions, batch_size, student.seed), **fit_arguments)
    return student


def plan_student(student: Flow, job: Job) -> Plan:
    if not isinstance(job.data, JumpDataset):
        raise ValueError("A distilled flow cannot learn from data. Fit its teacher, then distill.")
    return Plan(job.data, _STEPS, adam(0.004))
