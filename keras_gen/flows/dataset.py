"""Training batches for flow matching."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from keras_gen import checks
from keras_gen.flows.bases import Base
from keras_gen.flows.conditions import Conditions, condition_rows, label_rows
from keras_gen.flows.couplings import Coupling, Paired
from keras_gen.flows.matching import FlowMatcher
from keras_gen.flows.scaling import Scaler
from keras_gen.io.large import as_array
from keras_gen.training.batches import Batch
from keras_gen.training.rows import RowDataset


@dataclass(frozen=True)
class Pairing:
    """How rows of data become pairs of ends, in the network's units."""

    scaler: Scaler
    conditions: Conditions
    matcher: FlowMatcher = field(default_factory=FlowMatcher)
    coupling: Coupling = field(default_factory=Coupling)
    base: Base | None = None

    def draw_base(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if self.base is None:
            return rng.standard_normal(shape, "float32")
        draws = examples("A draw of the base", self.base.sample(rng, shape), shape[1:])
        return self.scaler.encode(draws).astype("float32")


class CouplingDataset(RowDataset):
    """Batches `({"x_0", "x_1", "t"}, velocity)`, each drawn afresh from the rows of `x`.

    By itself it pairs raw rows with Gaussian draws along straight lines. A model trains on a copy
    with its own path, coupling and scaling, which `model.batches(dataset)` shows.

    Args:
        x: `(n, *shape)`, or the path of a `.npy` or Parquet file.
        batch_size, n_batches: The size of a batch, and of an epoch.
        seed: Fixes the batches.
        condition, label, x_0, sample_weight: As in `FlowMatching.fit`.

    >>> inputs, velocity = CouplingDataset(np.zeros((10, 2)), batch_size=4, seed=0)[0]
    >>> inputs["t"].shape, velocity.shape
    ((4, 1), (4, 2))
    """

    def __init__(
        self,
        x: Any,
        batch_size: int = 512,
        n_batches: int = 1000,
        seed: int | None = None,
        *,
        condition: Any = None,
        label: Any = None,
        x_0: Any = None,
        sample_weight: Any = None,
        **kwargs: Any,
    ) -> None:
        self.x = examples("x", as_array(x))
        super().__init__(len(self.x), sample_weight, batch_size, n_batches, seed, **kwargs)
        self.row_size = self.x[0].size
        self.x_0 = None if x_0 is None else examples("x_0", x_0, self.x.shape[1:])
        self.condition = condition_rows(condition, len(self.x))
        self.label = label_rows(label, len(self.x))
        unscaled = None if self.condition is None else Scaler.identity(self.condition.shape[1])
        conditions = Conditions.learn(unscaled, self.label, dropout=0)
        self.pairing = Pairing(Scaler.identity(self.row_size), conditions)
        self.codes = conditions.codes(self.label)

    def paired_by(self, pairing: Pairing) -> Self:
        pairing.conditions.check(self.condition, self.label)
        if isinstance(pairing.coupling, Paired) and (
            self.x_0 is None or len(self.x_0) != len(self.x)
        ):
            raise ValueError(
                f"coupling='paired' needs x_0= with {len(self.x)} rows, like the data."
            )
        return self.replace(pairing=pairing, codes=pairing.conditions.codes(self.label))

    def for_validation(self) -> Self:
        # Averaging over a few held-out rows would lower their loss but tell nothing more.
        matcher = replace(self.pairing.matcher, reference_size=0)
        return super().for_validation().replace(pairing=replace(self.pairing, matcher=matcher))

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        pairing, rows = self.pairing, self.draw_rows(rng)
        x_1 = pairing.scaler.encode(self.x[rows]).astype("float32")
        condition = self._conditions(rng, rows)
        x_0 = pairing.coupling.pair(self._starts(rng, rows), x_1, rng, condition)
        t = pairing.matcher.draw_times(rng, len(rows), self.batch_size)
        noise = rng.standard_normal(x_1.shape, "float32") if pairing.matcher.path.noisy else None
        inputs = {"x_0": x_0, "x_1": x_1, "t": t, "noise": noise, "condition": condition}
        inputs = {key: value for key, value in inputs.items() if value is not None}
        return inputs, pairing.matcher.target(x_0, x_1, t, noise)

    def _starts(self, rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
        if self.x_0 is None:
            return self.pairing.draw_base(rng, (len(rows), *self.x.shape[1:]))
        if not isinstance(self.pairing.coupling, Paired):
            rows = rng.integers(len(self.x_0), size=len(rows))
        return self.pairing.scaler.encode(self.x_0[rows]).astype("float32")

    def _conditions(self, rng: np.random.Generator, rows: np.ndarray) -> np.ndarray | None:
        conditions = self.pairing.conditions
        if not conditions.width:
            return None
        chosen = [None if part is None else part[rows] for part in (self.condition, self.codes)]
        return conditions.encode(*chosen) * (rng.random((len(rows), 1)) >= conditions.dropout)


def examples(name: str, values: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Finite rows; a flat list is one number per example."""
    array = checks.finite_rows(name, values)
    array = array[:, None] if array.ndim == 1 and shape in (None, (1,)) else array
    if shape is not None and array.shape[1:] != shape:
        wanted = ", ".join(map(str, ("n", *shape)))
        raise ValueError(f"{name} must have shape ({wanted}); got {array.shape}.")
    return array
