"""Training batches for flow matching."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.flows.arrays import Array, flat, numbers
from keras_gen.flows.bases import Base
from keras_gen.flows.conditions import Conditions, Inputs, label_rows
from keras_gen.flows.couplings import Coupling, Paired
from keras_gen.flows.matching import FlowMatcher
from keras_gen.flows.observations import Observations, by_name, column_names
from keras_gen.flows.scaling import Scaler
from keras_gen.flows.support import Support
from keras_gen.io.large import as_array, is_parquet, parquet_parts
from keras_gen.training.batches import Batch
from keras_gen.training.rows import RowDataset

_MOST_VALUES = 2**18


@dataclass(frozen=True)
class Pairing:
    """How rows of data become pairs of ends, in the network's units."""

    scaler: Scaler
    conditions: Conditions
    matcher: FlowMatcher = field(default_factory=FlowMatcher)
    coupling: Coupling = field(default_factory=Coupling)
    base: Base | None = None
    support: Support = field(default_factory=Support)
    columns: list[str] | None = None
    has_gaussians: bool = False
    row_share: float = 0.0  # of the training set, where its size decides a penalty on the weights

    def encode(self, x: np.ndarray) -> np.ndarray:
        return self.scaler.encode(flat(x)).reshape(x.shape).astype("float32")

    def draw_base(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if self.base is None:
            return rng.standard_normal(shape, "float32")
        return self.encode(examples("A draw of the base", self.base.sample(rng, shape), shape[1:]))

    def draw_ends(self, rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        z = self.encode(self.support.dequantized(x, rng))
        if self.has_gaussians and (constant := self.scaler.scale == 0).any():
            # A Gaussian would narrow for ever on a constant. The scaler brings that back anyhow.
            z += constant.reshape(x.shape[1:]) * rng.standard_normal(x.shape, "float32")
        return z


class CouplingDataset(RowDataset):
    """Batches `({"x_0", "x_1", "t"}, velocity)`, each drawn afresh from the rows of `x`.

    By itself it pairs raw rows with Gaussian draws along straight lines. A model trains on a copy
    with its own path, coupling and scaling, which `model.batches(dataset)` shows.

    Args:
        x: `(n, *shape)`, or the path of a `.npy` or Parquet file.
        batch_size: The number of rows in a batch.
        n_batches: The number of batches in an epoch.
        seed: Fixes the batches.
        condition: One for each row. Rows whose condition is not finite are dropped and counted.
        label: A class for each row.
        x_0: A second data set, to start from.
        sample_weight: How often each row is drawn.

    Example:
        >>> inputs, velocity = kg.CouplingDataset(np.zeros((10, 2)), batch_size=4, seed=0)[0]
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
        self.columns = column_names(next(parquet_parts(x), None) if is_parquet(x) else x)
        x = as_array(x)
        self.condition = None if condition is None else Observations.read(condition).as_numpy()
        self.x_0 = None if x_0 is None else checks.numeric("x_0", by_name("x_0", x_0, self.columns))
        self.x = checks.numeric("x", x)
        self.label = label_rows(label, len(self.x) if self.x.ndim else 0)
        if self.condition is not None and not (kept := usable(self.condition, self.x)).all():
            self.x, self.condition = self.x[kept], self.condition[kept]
            self.label, self.x_0, sample_weight = (
                np.asarray(each)[kept] if each is not None and len(each) == len(kept) else each
                for each in (self.label, self.x_0, sample_weight)
            )
        self.x = examples("x", self.x)
        self.x_0 = None if x_0 is None else examples("x_0", self.x_0, self.x.shape[1:])
        super().__init__(len(self.x), sample_weight, batch_size, n_batches, seed, **kwargs)
        checks.count("The number of values in an example", self.x[0].size, checks.MAX_COLUMNS)
        self.row_size = self.x[0].size
        if self.condition is not None:
            size = self.condition.values[0].size
            checks.count("The number of values in a condition", size, checks.MAX_CONDITION_VALUES)
            self.row_size += size // 8  # a draw of many large conditions would leave the cache
        is_ragged = self.condition is not None and self.condition.lengths is not None
        conditions = Conditions.learn(self.condition, self.label, summary="own" * is_ragged)
        self.pairing = Pairing(Scaler.identity(self.x[0].size), conditions)
        self.codes = conditions.codes(self.label)

    def paired_by(self, pairing: Pairing) -> Self:
        x, x_0, condition = self.x, self.x_0, self.condition
        if isinstance(pairing.coupling, Paired) and (x_0 is None or len(x_0) != len(x)):
            raise ValueError(f"coupling='paired' needs x_0= with {len(x)} rows, like the data.")
        x, x_0 = (reordered("x", each, self.columns, pairing.columns) for each in (x, x_0))
        if condition is not None:
            names = pairing.conditions.columns
            values = reordered("condition", condition.values, condition.columns, names)
            condition = replace(condition, values=values, columns=names)
        return self.replace(
            x=x,
            x_0=x_0,
            columns=pairing.columns,
            condition=pairing.conditions.checked(condition, self.label),
            codes=pairing.conditions.codes(self.label),
            pairing=pairing,
        )

    def some_rows(self, most: int) -> tuple[np.ndarray, Inputs]:
        """Flat, in the network's units, and with the inputs of their conditions."""
        rng, most = np.random.default_rng(0), min(most, max(_MOST_VALUES // self.row_size, 1000))
        rows = np.sort(rng.choice(self.n_rows, min(most, self.n_rows), replace=False))
        rows = rows if self.rows is None else self.rows[rows]
        ends = flat(self.pairing.draw_ends(rng, self.x[rows]))
        return ends.astype("float64"), self._encoded(rows)

    def for_validation(self) -> Self:
        # Averaging over a few held-out rows would lower their loss but tell nothing more.
        matcher = replace(self.pairing.matcher, reference_size=0)
        pairing = replace(self.pairing, matcher=matcher, row_share=0.0)
        return super().for_validation().replace(pairing=pairing)

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        pairing, rows = self.pairing, self.draw_rows(rng)
        x_1, inputs = pairing.draw_ends(rng, self.x[rows]), self._conditions(rng, rows)
        x_0 = pairing.coupling.pair(self._starts(rng, rows), x_1, rng, inputs.get("condition"))
        t = pairing.matcher.draw_times(rng, len(rows), self.batch_size)
        if pairing.matcher.path.noisy:
            inputs["noise"] = rng.standard_normal(x_1.shape, "float32")
        if pairing.has_gaussians:
            inputs["row_share"] = np.full_like(t, pairing.row_share)
        target = pairing.matcher.target(x_0, x_1, t, inputs.get("noise"))
        return {"x_0": x_0, "x_1": x_1, "t": t, **inputs}, target

    def _starts(self, rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
        if self.x_0 is None:
            return self.pairing.draw_base(rng, (len(rows), *self.x.shape[1:]))
        if not isinstance(self.pairing.coupling, Paired):
            rows = rng.integers(len(self.x_0), size=len(rows))
        return self.pairing.encode(self.x_0[rows])

    def _encoded(self, rows: np.ndarray) -> Inputs:
        condition = None if self.condition is None else self.condition[rows]
        codes = None if self.codes is None else self.codes[rows]
        return self.pairing.conditions.encode(condition, codes)

    def _conditions(self, rng: np.random.Generator, rows: np.ndarray) -> Inputs:
        if not (conditions := self.pairing.conditions).width:
            return {}
        inputs, shown = self._encoded(rows), rng.random((len(rows), 1)) >= conditions.dropout
        return {**inputs, "condition": inputs["condition"] * shown}


def usable(condition: Observations, x: np.ndarray) -> np.ndarray:
    """Dropping by the condition alone leaves the distribution given any other as it is."""
    if not (condition.values.ndim and condition.values.size and x.ndim):
        checks.finite_rows("x", x)
        checks.finite_rows("condition", condition.values)
    kept = checks.one_per_row("condition", condition.usable, len(x))
    if not kept.any():
        raise ValueError("condition holds NaN or an infinite value in every row.")
    if not kept.all():
        warnings.warn(
            f"Dropped {(~kept).sum():,} of {len(kept):,} rows, whose condition is empty or holds "
            f"NaN or an infinite value (first: row {kept.argmin()}).",
            stacklevel=2,
        )
    return kept


def reordered(what: str, x: Any, own: list[str] | None, wanted: list[str] | None) -> Any:
    """With the columns `wanted` along its last axis, where both have names."""
    if x is None or None in (own, wanted) or own == wanted:
        return x
    return x[..., by_name(what, pd.Series(range(x.shape[-1]), own), wanted).to_numpy()]


def examples(name: str, values: Any, shape: tuple[int, ...] | None = None) -> Array:
    """Finite rows, or a tensor; a flat list is one number per example."""
    array = numbers(name, values)
    array = array[:, None] if len(array.shape) == 1 and shape in (None, (1,)) else array
    if shape is not None and tuple(array.shape[1:]) != shape:
        wanted = ", ".join(map(str, ("n", *shape)))
        raise ValueError(f"{name} must have shape ({wanted}); got {tuple(array.shape)}.")
    return array
