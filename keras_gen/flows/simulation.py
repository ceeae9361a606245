"""Training batches from a simulator, which is run afresh for each few of them."""

from collections.abc import Callable
from typing import Any, Self

import keras
import numpy as np

from keras_gen import checks
from keras_gen.flows.dataset import CouplingDataset, examples
from keras_gen.flows.observations import Observations, by_name
from keras_gen.seeds import resolve_seed
from keras_gen.training.batches import Batch, SeededDataset
from keras_gen.training.streams import Stream

Simulator = Callable[[np.random.Generator, int], Any]
N_FIRST = 5000  # simulations, from which the scaling and the bounds are learned
USES = 4  # of a simulation, on average: too few to memorise it, and a quarter of the cost
_MOST_BATCHES, _VALUES_PER_DRAW = 32, 2**20
_FIRST_SEED = 2**32 - 1  # beyond the number of any block of batches


class SimulationDataset(CouplingDataset):
    """Batches of fresh simulations. `FlowMatching.fit` makes one from a function by itself.

    Each batch depends only on the seed and on the step, so that a fit can be resumed. Simulations
    that hold NaN are dropped, and so are those that are longer than any of the first 5,000.

    Args:
        simulate: `simulate(rng, n)` gives `n` parameters and their `n` observations, as a pair.
            It should draw from `rng`, a NumPy generator. Without observations, it gives one array.
        batch_size: The number of simulations in a batch.
        n_batches: The number of batches in an epoch.
        seed: Fixes the simulations.

    Example:
        >>> def simulate(rng, n):
        ...     theta = rng.normal(size=(n, 1))
        ...     return theta, theta + rng.normal(size=(n, 3))
        >>> inputs, _ = kg.SimulationDataset(simulate, batch_size=8, seed=0)[0]
        >>> inputs["x_1"].shape, inputs["condition"].shape
        ((8, 1), (8, 3))
    """

    def __init__(
        self,
        simulate: Simulator,
        batch_size: int = 256,
        n_batches: int = 1000,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.simulate, seed = simulate, resolve_seed(seed)
        x, condition = self._pairs(np.random.default_rng([seed, _FIRST_SEED]), N_FIRST)
        super().__init__(x, batch_size, n_batches, seed, condition=condition, **kwargs)

    def _pairs(self, rng: np.random.Generator, n: int) -> tuple[Any, Any]:
        result = self.simulate(rng, n)
        if isinstance(result, tuple) and len(result) != 2:
            raise ValueError(f"simulate must give (parameters, observations); got {len(result)}.")
        return result if isinstance(result, tuple) else (result, None)

    @property
    def batches_per_draw(self) -> int:
        size = self.row_size if self.condition is None else self.condition.values[0].size
        return int(np.clip(_VALUES_PER_DRAW // (self.batch_size * size), 1, _MOST_BATCHES))

    def split(self, n_held: int) -> tuple[Self, Self]:
        raise ValueError("Simulations are fresh, so need no validation_split. Leave it out.")

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        n = self.batch_size * max(self.batches_per_draw // USES, 1)
        x, condition = self._pairs(rng, n)
        x, given = checks.numeric("x", by_name("x", x, self.columns)), None
        if self.condition is not None:
            given = Observations.read(condition, self.condition.columns).as_numpy()
            kept = checks.one_per_row("condition", given.usable, len(x))
            if self.condition.lengths is not None:
                given = given.padded(longest := self.condition.values.shape[1])
                kept &= np.asarray(given.lengths) <= longest
            if not kept.any():
                raise ValueError(f"None of {len(x):,} simulations in a row was finite.")
            x, given = x[kept], self.pairing.conditions.checked(given[kept], None)
        x = examples("x", x, self.x.shape[1:])
        return CouplingDataset.draw(self.replace(x=x, condition=given, n_rows=len(x)), rng, step)


def from_stream(stream: Stream, most_parts: int | None, seed: int) -> Simulator | CouplingDataset:
    """Pairs of parameters and observations: a simulator if they are fresh, or else all of them."""
    source = stream.items
    is_seeded = isinstance(source, SeededDataset)
    if not isinstance(source, keras.utils.PyDataset) or (
        not is_seeded and np.array_equal(source[0][0], stream.first[0])
    ):
        x, condition = _joined(stream.parts(most_parts))
        return CouplingDataset(x, seed=seed, condition=condition)

    def simulate(rng: np.random.Generator, n: int) -> tuple[Any, Any]:
        first, size = int(rng.integers(2**31)), len(stream.first[0])
        steps = range(first, first - (-n // size))
        item = source.batch if is_seeded else lambda i: source[i % (source.num_batches or 2**31)]
        return _joined(list(map(item, steps)))

    return simulate


def _joined(parts: list[Any]) -> tuple[np.ndarray, Any]:
    xs, conditions = zip(*parts)
    if all(
        np.shape(each[0]) == np.shape(conditions[0][0]) and hasattr(each, "shape")
        for each in conditions
    ):
        return np.concatenate(xs), np.concatenate(conditions)
    return np.concatenate(xs), [row for each in conditions for row in each]
