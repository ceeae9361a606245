"""Training batches for flow matching."""

import dataclasses
from typing import Any, Self

import numpy as np

from keras_gen import checks
from keras_gen.flow.conditions import Conditions, condition_rows, label_rows
from keras_gen.flow.couplings import Paired
from keras_gen.flow.paths import combine
from keras_gen.flow.recipe import Recipe
from keras_gen.flow.scaling import Scaler, flat
from keras_gen.flow.targets import AVERAGED_ROWS, averaged_velocity, stratified_times
from keras_gen.io.large import as_array
from keras_gen.training.batches import Batch
from keras_gen.training.rows import RowDataset


class CouplingDataset(RowDataset):
    """Batches `({"x_0", "x_1", "t"}, velocity)`, each drawn afresh from the rows of `x`.

    It holds raw data. Path, coupling and scaling come from the model that it trains; until then
    they are linear, independent and none. `x_0` is a second data set to start from.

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
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size, n_batches, seed, **kwargs)
        self.x = examples("x", as_array(x))
        self.x_0 = None if x_0 is None else examples("x_0", x_0, self.x.shape[1:])
        self.condition = condition_rows(condition, len(self.x))
        self.label = label_rows(label, len(self.x))
        self.n_rows = len(self.x)
        conditions = Conditions.learn(self.condition, self.label, dropout=0, standardize=False)
        self.follow(Recipe(Scaler.identity(self.x[0].size), conditions))

    def follow(self, recipe: Recipe) -> None:
        recipe.conditions.check(self.condition, self.label)
        if isinstance(recipe.coupling, Paired) and (
            self.x_0 is None or len(self.x_0) != len(self.x)
        ):
            raise ValueError(
                f"coupling='paired' needs x_0= with {len(self.x)} rows, like the data."
            )
        self.recipe = recipe
        self.codes = recipe.conditions.codes(self.label)
        self.batches_per_draw = max(2**15 // (self.batch_size * self.x[0].size), 1)
        self.forget_drawn()

    def hold_out(self, n_held: int) -> Self:
        held = super().hold_out(n_held)
        # Averaging over a few held-out rows would lower their loss but tell nothing more.
        held.follow(dataclasses.replace(self.recipe, average_targets=False))
        return held

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        recipe, n = self.recipe, self.batch_size * self.batches_per_draw
        rows = self.draw_rows(rng, n)
        x_1 = recipe.scaler.encode(self.x[rows]).astype("float32")
        condition = self._conditions(rng, rows)
        x_0 = recipe.coupling.pair(self._starts(rng, rows), x_1, rng, condition)
        t = stratified_times(rng, n, self.batch_size, recipe.late_times)
        noise = rng.standard_normal(x_1.shape, "float32") if recipe.path.noisy else None
        time = t.reshape(n, *[1] * (x_1.ndim - 1))
        if recipe.average_targets and self.batch_size % AVERAGED_ROWS == 0:
            velocity = averaged_velocity(recipe.path, flat(x_0), flat(x_1), t).reshape(x_1.shape)
        else:
            velocity = combine(recipe.path.rates(time, np), x_1, x_0, noise)
        inputs = {"x_0": x_0, "x_1": x_1, "t": t, "noise": noise, "condition": condition}
        return {key: value for key, value in inputs.items() if value is not None}, velocity

    def _starts(self, rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
        recipe, shape = self.recipe, (len(rows), *self.x.shape[1:])
        if self.x_0 is None:
            return draw_base(recipe, rng, shape)
        if not isinstance(recipe.coupling, Paired):
            rows = rng.integers(len(self.x_0), size=len(rows))
        return recipe.scaler.encode(self.x_0[rows]).astype("float32")

    def _conditions(self, rng: np.random.Generator, rows: np.ndarray) -> np.ndarray | None:
        conditions = self.recipe.conditions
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


def draw_base(recipe: Recipe, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Draws of the base in the network's units."""
    if recipe.base is None:
        return rng.standard_normal(shape, "float32")
    draws = examples("A draw of the base", recipe.base.sample(rng, shape), shape[1:])
    return recipe.scaler.encode(draws).astype("float32")
