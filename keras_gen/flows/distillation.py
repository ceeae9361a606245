"""Few-step sampling: a student learns the teacher's average velocity over each of a few jumps."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.flows.arrays import flat
from keras_gen.training.batches import Batch, SeededDataset


def end_of_jump(t: Tensor, jumps: list[float]) -> Tensor:
    """The student sees when its jump lands, so its features are as fine as the result must be."""
    lengths = zip(jumps, np.diff(jumps).tolist())
    return sum(ops.cast(t >= start - 1e-4, "float32") * length for start, length in lengths)


def states_at(
    jumps: np.ndarray,
    z: np.ndarray,
    carry: Callable[[np.ndarray, np.ndarray], np.ndarray],
    steps: int,
) -> np.ndarray:
    """`(n, len(jumps), *shape)`: where `carry(rows, times)` takes `z`, in `steps` for each jump."""
    states = [flat(z).astype("float32")]
    for start, end in pairwise(jumps):
        states.append(carry(states[-1], np.linspace(start, end, steps + 1)))
    return np.stack(states, axis=1).reshape(len(z), len(jumps), *z.shape[1:])


class JumpDataset(SeededDataset):
    """The teacher's `states`, as one jump of each of some random rows."""

    def __init__(
        self,
        states: np.ndarray,
        jumps: np.ndarray,
        features: np.ndarray,
        batch_size: int,
        seed: int,
    ) -> None:
        super().__init__(batch_size, 500, seed)
        self.states = states
        self.jumps = jumps
        self.features = features

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        rows = rng.integers(len(self.states), size=self.batch_size)
        jump = np.arange(self.batch_size) % (len(self.jumps) - 1)
        start, end = self.states[rows, jump], self.states[rows, jump + 1]
        inputs = {"x": start, "t": self.jumps[jump, None]}
        if self.features.size:
            inputs["features"] = self.features[rows]
        return inputs, ((end - start).T / np.diff(self.jumps)[jump]).T
