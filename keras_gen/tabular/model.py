"""A generative model of a table with mixed columns and gaps."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.backend.compiling import Tensor
from keras_gen.flow.density import Density, gaussian_log_prob
from keras_gen.flow.recipe import warp
from keras_gen.io.columns import KINDS
from keras_gen.io.names import chosen_name
from keras_gen.solvers import Integrator
from keras_gen.tabular import planning
from keras_gen.tabular.columns import Column
from keras_gen.tabular.network import TableField
from keras_gen.training.losses import WeightedLoss
from keras_gen.training.model import GenerativeModel
from keras_gen.training.plan import Job, Plan

_PART_VALUES = 2**21
_SOLVER_STEPS = 12


@keras.saving.register_keras_serializable("keras_gen")
class TabularFlow(GenerativeModel):
    """Flow matching on the rows of a DataFrame, trained so that any columns can be given.

    Args:
        types: Overrides of inferred column types: "number", "integer", "category", "boolean",
            "date" or "ignore". Identifiers and free text are ignored by default.
        n_units, n_layers: The size of the network; chosen from the data if None.
        seed: Fixes the first weights and the batches.
    """

    Learned = planning.TableLayout

    def __init__(
        self,
        types: Mapping[Any, str] | None = None,
        n_units: int | None = None,
        n_layers: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        pairs = dict(types or {}).items()
        self.type_pairs = tuple((name, checks.option("column type", k, KINDS)) for name, k in pairs)
        self.n_units = checks.optional_count("n_units", n_units)
        self.n_layers = checks.optional_count("n_layers", n_layers)

    @property
    def types(self) -> dict[Any, str]:
        return {name: kind for name, kind in self.type_pairs}

    def arguments(self, **renamed: Any) -> dict[str, Any]:
        # As pairs, since JSON would turn the name 0 into "0".
        return super().arguments(types=[list(pair) for pair in self.types.items()])

    @property
    def column_types(self) -> dict[Any, str]:
        """The type of each column, with "ignore" for those that were not learned."""
        if not self.built:
            self.require_trained()
        learned = {column.name: column.kind for column in self.learned.encoding.columns}
        return learned | dict.fromkeys(self.learned.encoding.ignored, "ignore")

    def describe_columns(self) -> str:
        return "Columns: " + ", ".join(f"{name} ({k})" for name, k in self.column_types.items())

    def make_layers(self) -> None:
        layout, rng = self.learned, np.random.default_rng(self.seed)
        self.field = TableField(
            layout.encoding,
            layout.n_units,
            layout.n_layers,
            rng,
            layout.frequencies,
            layout.log_shares,
        )

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        """The loss of each row and slot of a training batch."""
        return self.field(inputs)

    def default_loss(self) -> keras.Loss:
        return WeightedLoss()

    def plan(self, job: Job) -> Plan:
        is_new = not self.built
        plan, encoding = planning.plan_table(self, job), self.learned.encoding
        if is_new and job.verbose:
            print(self.describe_columns(), file=sys.stderr)
        if is_new and (unasked := [name for name in encoding.ignored if name not in self.types]):
            print(
                f"Not learned, and left out of samples, as identifiers or free text: "
                f"{checks.listing(unasked)}. Give a column a type to have it learned.",
                file=sys.stderr,
            )
        return plan

    def held_out_batches(self, job: Job) -> Any:
        self.require_trained()
        return planning.held_out(self, job.data)

    def sample(
        self,
        n: int,
        given: Mapping[Any, Any] | None = None,
        seed: int | None = None,
        steps: int | None = None,
    ) -> pd.DataFrame:
        """Exactly `n` new rows. `given` fixes columns to values, and the rest follow suit."""
        self.require_trained()
        checks.result_size(
            checks.count("n", n, checks.MAX_SAMPLES), len(self.learned.encoding.columns)
        )
        return pd.concat(self.sample_parts(n, given, seed, steps), ignore_index=True)

    def sample_parts(
        self,
        n: int,
        given: Mapping[Any, Any] | None = None,
        seed: int | None = None,
        steps: int | None = None,
    ) -> Iterator[pd.DataFrame]:
        """The rows of `sample`, a part at a time, for more rows than fit in memory."""
        self.require_trained()
        checks.count("n", n, checks.MAX_SAMPLES)
        encoding, rng = self.learned.encoding, np.random.default_rng(seed)
        fixed = dict(self._given_value(name, value) for name, value in (given or {}).items())
        codes = encoding.codes(pd.DataFrame(fixed, index=[0]))
        for place, slot in enumerate(encoding.flagged, start=len(encoding.valued)):
            if encoding.valued[slot].name not in fixed:
                codes[..., place] = np.nan
        size = self._part_size()
        for start in range(0, n, size):
            part = self._complete(codes.repeat(min(size, n - start), axis=0), rng, steps)
            for name, value in fixed.items():
                part[name] = value.repeat(len(part)).set_axis(part.index)
            yield part

    def _given_value(self, name: Any, value: Any) -> tuple[Any, pd.Series]:
        """The column's own name, and the value in the column's dtype."""
        columns: dict[Any, Column] = {c.name: c for c in self.learned.encoding.columns}
        column = columns[chosen_name("column", name, columns)]
        if np.ndim(value):
            raise ValueError(f"given takes one value for each column; got {value!r} for {name!r}.")
        return column.name, column.exactly(value)

    def impute(
        self,
        table: Any,
        draws: int | None = None,
        seed: int | None = None,
        steps: int | None = None,
    ) -> pd.DataFrame | list[pd.DataFrame]:
        """A copy of `table` with each gap drawn given the rest of its row; or `draws` copies.

        Observed cells, and columns that were not learned, pass through unchanged.
        """
        self.require_trained()
        encoding, frame = self.learned.encoding, planning.as_frame(table)
        encoding.require_columns(frame)
        n_draws = checks.optional_count("draws", draws) or 1
        checks.result_size(n_draws, *frame.shape)
        codes = encoding.codes(frame)
        codes[..., len(encoding.valued) :] = 0  # ask for rows without gaps
        rows = np.flatnonzero(np.isnan(codes[:, 0]).any(axis=1))
        copies = [frame.copy() for _ in range(n_draws)]
        rng, size = np.random.default_rng(seed), self._part_size()
        if len(rows):
            wanted = np.tile(rows, n_draws)
            parts = [
                self._complete(codes[wanted[i : i + size]], rng, steps)
                for i in range(0, len(wanted), size)
            ]
            drawn = pd.concat(parts, ignore_index=True)
            for draw, copy in enumerate(copies):
                part = drawn.iloc[draw * len(rows) : (draw + 1) * len(rows)].set_axis(rows)
                for column in encoding.valued:
                    copy[column.name] = _filled(frame[column.name], part[column.name])
        return copies[0] if draws is None else copies

    def _part_size(self) -> int:
        return min(max(_PART_VALUES // self.learned.encoding.size // 1024, 1), 128) * 1024

    def _times(self, steps: int | None) -> np.ndarray:
        steps = checks.optional_count("steps", steps, checks.MAX_SOLVER_STEPS) or _SOLVER_STEPS
        return warp(np.linspace(0, 1, steps + 1), late=self.learned.encoding.is_small)

    def _complete(
        self, codes: np.ndarray, rng: np.random.Generator, steps: int | None
    ) -> pd.DataFrame:
        """Rows whose slots are drawn where `codes` has NaN."""
        encoding = self.learned.encoding
        known, given = encoding.vectors(codes, rng), ~np.isnan(codes[:, 0])
        integrator = self.cached(
            "sample", lambda: Integrator(self.field.velocity, self, self.learned.n_units)
        )
        ends = integrator(
            rng.standard_normal(known.shape, "float32"), self._times(steps), [known, given]
        )
        return encoding.table(np.where(given[:, encoding.slot_of_input], known, ends))

    def log_prob(self, table: Any, steps: int | None = None, seed: int | None = 0) -> np.ndarray:
        """The log density of each row of a table whose columns are all continuous."""
        self.require_trained()
        encoding, frame = self.learned.encoding, planning.as_frame(table)
        if reasons := [
            f"{c.name!r} {c.why_no_density}" for c in encoding.columns if c.why_no_density
        ]:
            raise ValueError(
                f"Only continuous numbers have a density, and here {'; '.join(reasons[:8])}."
            )
        encoding.require_columns(frame)
        parts = []
        for column in encoding.numeric:
            numbers = checks.finite_rows(
                f"Column {column.name!r}", column.numbers(frame[column.name])
            )
            parts.append(column.marginal.score_and_log_slope(numbers))
        z, log_slopes = np.transpose(parts, (1, 2, 0))
        density = self.cached(
            "density", lambda: Density(self.field.velocity, self, self.learned.n_units)
        )
        nothing = np.broadcast_to(np.float32(0), z.shape)
        start, change = density(z, self._times(steps), [nothing, nothing], seed=seed)
        return gaussian_log_prob(start) + change + log_slopes.sum(axis=1)


def _filled(column: pd.Series, drawn: pd.Series) -> pd.Series:
    """`drawn` is indexed by row position."""
    gaps = column.isna().to_numpy()
    if not gaps.any():
        return column
    values, filled = drawn[np.flatnonzero(gaps)], column.reset_index(drop=True)
    try:
        filled[gaps] = values.astype(object) if column.dtype == "category" else values
    except (TypeError, ValueError):  # such as words into a column that was all NaN
        filled = filled.astype(object).mask(gaps, values.astype(object)).infer_objects()
    return filled.set_axis(column.index)
