"""A generative model of a table with mixed columns and gaps."""

import dataclasses
import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Tensor
from keras_gen.configurable import register
from keras_gen.flows.density import Density, gaussian_log_prob
from keras_gen.flows.integration import Integrator
from keras_gen.flows.matching import FlowMatcher
from keras_gen.io.columns import KINDS
from keras_gen.io.names import chosen_name
from keras_gen.layers import ResidualVelocity
from keras_gen.layers.fourier import features_at, significant_frequencies
from keras_gen.models.base import GenerativeModel
from keras_gen.models.flow_matching import (
    LEARNING_RATE,
    LOW_DIMENSION,
    N_FREQUENCIES,
    REFERENCE_SIZE,
    default_steps,
)
from keras_gen.seeds import Seed, generator
from keras_gen.tables.columns import Column, fill_gaps
from keras_gen.tables.dataset import TableDataset
from keras_gen.tables.encoding import Encoding
from keras_gen.tables.network import Gains, TableField
from keras_gen.tables.source import Source, as_frame, follow, learn_encoding
from keras_gen.training.plan import Job, Plan, Selection, epoch_length
from keras_gen.training.rows import hold_out

# A "narrow" table has at most LOW_DIMENSION inputs, and is treated much as FlowMatching would.
# The network. Saved files rely on its gains.
GAINS = Gains(
    one_hot_height=2.0,  # categories settle a little before numbers do
    most_signal_to_noise=6.0,  # beyond it a category is plain to see
    given_numbers=3.0,  # they get inputs of their own, or their pull is learned too slowly
    pairs=0.3,  # of the direct links between categories, which would overshoot at full rate
    most_paired_levels=2500,  # those links grow with the square of this
)
TINY_UP_TO = 4  # inputs, which need depth more than width
TINY_SIZE, SMALL_SIZE, LARGE_SIZE = (64, 4), (96, 3), (192, 3)  # units and layers
LARGE_FROM = 5000  # rows: fewer cannot pay for the large network
# Training
LEAST_ROWS = 5  # one of them is held out
BATCH_SIZE, SMALL_BATCH_SIZE, SMALL_UP_TO = 512, 256, 1000  # a larger batch would repeat rows
LEAST_STEPS = 2000  # dependence between categories takes that long, however few the rows
NARROW_STEPS, WIDE_STEPS = 1.8, 0.95  # times a flow's budget: narrow tables show finer detail
NARROW_GIVEN, WIDE_GIVEN = 0.25, 0.5  # of rows with given columns: few columns have few patterns
DECAY_ROWS, MOST_DECAY = 240, 2.0  # decay is this over the rows, so that few are not memorised
CELLS_PER_ROW = 2  # weighted rows that cover half of all combinations are a cross-tabulation
TOLERANCE, PATIENCE = 0.015, 5  # the noise of the held-out loss; epochs
# Sampling
SOLVER_STEPS = 12  # a few more than a flow, since categories settle abruptly
PREDICTION_DRAWS = 32  # their mean has a sixth of a draw's noise

_PART_VALUES = 2**21


@dataclass(frozen=True)
class TableState:
    encoding: Encoding
    n_units: int
    n_layers: int
    log_shares: np.ndarray  # of each level of each slot
    frequencies: np.ndarray | None  # of the Fourier features
    exact_sine: bool = False  # not in files of formats 1 and 2


@register
class TabularFlow(GenerativeModel[TableState]):
    """Flow matching on the rows of a DataFrame, trained so that any columns can be given.

    Numbers become normal scores, and categories and gaps one-hot vectors. `fit` takes a DataFrame
    or the path of a file, and optionally a `sample_weight` for each row.

    Args:
        types: Overrides of inferred column types: "number", "integer", "category", "boolean",
            "date" or "ignore". Identifiers and free text are ignored by default.
        n_units, n_layers: The size of the network; chosen from the data if None.
        seed: Fixes the first weights and the batches.
    """

    state_type = TableState
    data_keywords = ("sample_weight",)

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

    # What is learned from the data

    def prepare(self, x: Any, **keywords: Any) -> Source:
        return x if isinstance(x, Source) else Source.of(x, **keywords)

    def adapt(self, x: Any) -> None:
        """Start afresh, with this table's columns and a network that suits it."""
        source = self.prepare(x)
        _require_rows(source)
        encoding = learn_encoding(source.frame, self.types)
        sample = source.frame.iloc[:: len(source.frame) * encoding.size // 2**24 + 1]
        vectors = encoding.vectors(encoding.codes(sample), np.random.default_rng(0))
        n, narrow = len(encoding.numeric), encoding.size <= LOW_DIMENSION
        log_shares = np.log((vectors[:, n:].sum(axis=0) + 0.5) / len(vectors))
        frequencies = None
        if narrow and n > 1:
            frequencies = significant_frequencies(vectors[:, :n], N_FREQUENCIES)
        units, layers = SMALL_SIZE if narrow or source.n_rows < LARGE_FROM else LARGE_SIZE
        units, layers = TINY_SIZE if encoding.size <= TINY_UP_TO else (units, layers)
        units = max(
            units, min(32 * math.ceil(1.5 * encoding.n_slots / 32), 1024)
        )  # wider than a row
        size = self.n_units or units, self.n_layers or layers
        self.restart(TableState(encoding, *size, log_shares, frequencies, exact_sine=True))
        if unasked := [name for name in encoding.ignored if name not in self.types]:
            print(
                f"Not learned, and left out of samples, as identifiers or free text: "
                f"{checks.listing(unasked)}. Give a column a type to have it learned.",
                file=sys.stderr,
            )

    @property
    def column_types(self) -> dict[Any, str]:
        """The type of each column, with "ignore" for those that were not learned."""
        learned = {column.name: column.kind for column in self.state.encoding.columns}
        return learned | dict.fromkeys(self.state.encoding.ignored, "ignore")

    def describe_columns(self) -> str:
        return "Columns: " + ", ".join(f"{name} ({k})" for name, k in self.column_types.items())

    @property
    def _narrow(self) -> bool:
        return self.state.encoding.size <= LOW_DIMENSION

    @property
    def matcher(self) -> FlowMatcher:
        stable = self._narrow and not self.state.encoding.level_counts
        power = 2 if self._narrow else 1
        return FlowMatcher(
            time_power=power, gaussian_skip=True, reference_size=REFERENCE_SIZE * stable
        )

    # The network

    def build(self, input_shape: Any = None) -> None:
        state, policy = self.state, self.dtype_policy
        fourier = features_at(state.frequencies, state.exact_sine)
        network = ResidualVelocity(
            state.encoding.size, state.n_units, state.n_layers, self.seed, fourier, dtype=policy
        )
        self.field = TableField(
            state.encoding, network, state.log_shares, self.matcher, GAINS, dtype=policy
        )

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        """For a batch of `batches`: the velocities of its numbers, then its categories' logits."""
        x_1, t = inputs["x_1"], inputs["t"]
        ends = inputs["x_0"], ops.multiply(x_1, self.field.heights)
        return self.field(self.matcher.path.interpolate(*ends, t), t, x_1, inputs["given"])

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """Squared error for numbers and cross-entropy for categories, over the slots not given."""
        return self.reduce_loss(self.field.losses(y, y_pred), sample_weight)

    # Training

    def batches(self, x: Any, batch_size: int | None = None, **keywords: Any) -> TableDataset:
        source, encoding = self.prepare(x, **keywords), self.state.encoding
        return TableDataset(
            encoding,
            source.codes(encoding),
            source.sample_weight,
            self.matcher,
            NARROW_GIVEN if self._narrow else WIDE_GIVEN,
            batch_size or (SMALL_BATCH_SIZE if source.n_rows <= SMALL_UP_TO else BATCH_SIZE),
            self.seed,
        )

    def plan(self, job: Job) -> Plan:
        _require_rows(job.data)
        if job.verbose and not self.trained:
            print(self.describe_columns(), file=sys.stderr)
        # The network works on normal scores, so it can go on when the numbers have moved.
        encoding = follow(self.state.encoding, job.data.frame)
        self.set_state(dataclasses.replace(self.state, encoding=encoding))
        rows = self.batches(job.data, job.batch_size)
        steps = default_steps(rows.n_rows) * (NARROW_STEPS if self._narrow else WIDE_STEPS)
        steps, decay = max(int(steps), LEAST_STEPS), min(DECAY_ROWS / rows.n_rows, MOST_DECAY)
        rows = rows.replace(n_batches=epoch_length(steps))
        few = rows.n_rows * encoding.n_slots < self.count_params()
        if rows.totals is not None and encoding.n_combinations <= CELLS_PER_ROW * job.data.n_rows:
            few, decay = False, 0.0  # a table of counts: its weights are all there is to learn
        rows, validation, watched = hold_out(rows, self.held_out(job), job.validation_split, few)
        selection = watched and Selection(self.loss_on(watched, self._nats), TOLERANCE, PATIENCE)
        return Plan(rows, steps, LEARNING_RATE, decay, validation=validation, selection=selection)

    def _nats(self, x: dict[str, Tensor], y: Tensor, y_pred: Tensor) -> Tensor:
        """Cross-entropy is in nats already. Only a table of numbers needs weights."""
        matcher, losses = self.matcher, self.field.losses(y, y_pred)
        return matcher.likelihood_weights(x["t"]) * losses if matcher.reference_size else losses

    # Sampling

    def sample(
        self,
        n: int,
        given: Mapping[Any, Any] | None = None,
        seed: Seed = None,
        steps: int | None = None,
    ) -> pd.DataFrame:
        """Exactly `n` new rows. `given` fixes columns to values, and the rest follow suit."""
        self.require_trained()
        checks.result_size(
            checks.count("n", n, checks.MAX_SAMPLES), len(self.state.encoding.columns)
        )
        return pd.concat(self.sample_parts(n, given, seed, steps), ignore_index=True)

    def sample_parts(
        self,
        n: int,
        given: Mapping[Any, Any] | None = None,
        seed: Seed = None,
        steps: int | None = None,
    ) -> Iterator[pd.DataFrame]:
        """The rows of `sample`, a part at a time, for more rows than fit in memory."""
        self.require_trained()
        checks.count("n", n, checks.MAX_SAMPLES)
        encoding, rng = self.state.encoding, generator(seed)
        fixed = dict(self._given_value(name, value) for name, value in (given or {}).items())
        codes = encoding.codes(pd.DataFrame(fixed, index=[0]))
        for place, slot in enumerate(encoding.flagged, start=len(encoding.valued)):
            if encoding.valued[slot].name not in fixed:
                codes[..., place] = np.nan
        size = self._part_size()
        for start in range(0, n, size):
            part = encoding.table(
                self._complete(codes.repeat(min(size, n - start), axis=0), rng, steps)
            )
            for name, value in fixed.items():
                part[name] = value.repeat(len(part)).set_axis(part.index)
            yield part

    def _given_value(self, name: Any, value: Any) -> tuple[Any, pd.Series]:
        """The column's own name, and the value in the column's dtype."""
        columns: dict[Any, Column] = {c.name: c for c in self.state.encoding.columns}
        column = columns[chosen_name("column", name, columns)]
        if np.ndim(value):
            raise ValueError(f"given takes one value for each column; got {value!r} for {name!r}.")
        return column.name, column.exactly(value)

    def impute(
        self,
        table: Any,
        draws: int | None = None,
        seed: Seed = None,
        steps: int | None = None,
    ) -> pd.DataFrame | list[pd.DataFrame]:
        """A copy of `table` with each gap drawn given the rest of its row; or `draws` copies.

        Observed cells, and columns that were not learned, pass through unchanged.
        """
        self.require_trained()
        rng, n_draws = generator(seed), checks.optional_count("draws", draws) or 1
        copies = self._filled(table, n_draws, lambda codes: self._complete(codes, rng, steps))
        return copies[0] if draws is None else copies

    def predictions(self, x: Any) -> pd.DataFrame:
        """The table with each gap filled by about its median, or by its likeliest category."""
        rng = np.random.default_rng(0)

        def average(codes: np.ndarray) -> np.ndarray:
            draws = (self._complete(codes, rng, None) for _ in range(PREDICTION_DRAWS))
            return sum(draws, np.zeros(1)) / PREDICTION_DRAWS

        return self._filled(x, 1, average)[0]

    def _filled(self, table: Any, n_copies: int, complete: Any) -> list[pd.DataFrame]:
        encoding, frame, size = self.state.encoding, as_frame(table), self._part_size()
        encoding.require_columns(frame)
        checks.result_size(n_copies, *frame.shape)
        codes = encoding.codes(frame)
        codes[..., len(encoding.valued) :] = 0  # ask for rows without gaps
        rows = np.flatnonzero(np.isnan(codes[:, 0]).any(axis=1))
        copies, wanted = [frame.copy() for _ in range(n_copies)], np.tile(rows, n_copies)
        if not len(rows):
            return copies
        parts = (complete(codes[wanted[i : i + size]]) for i in range(0, len(wanted), size))
        drawn = pd.concat(map(encoding.table, parts), ignore_index=True)
        for draw, copy in enumerate(copies):
            part = drawn.iloc[draw * len(rows) : (draw + 1) * len(rows)].set_axis(rows)
            for column in encoding.valued:
                copy[column.name] = fill_gaps(frame[column.name], part[column.name])
        return copies

    def _part_size(self) -> int:
        return min(max(_PART_VALUES // self.state.encoding.size // 1024, 1), 128) * 1024

    def _times(self, steps: int | None) -> np.ndarray:
        return self.matcher.time_grid(SOLVER_STEPS if steps is None else steps)

    def _complete(
        self, codes: np.ndarray, rng: np.random.Generator, steps: int | None
    ) -> np.ndarray:
        """Encoded rows whose slots are drawn where `codes` has NaN."""
        encoding = self.state.encoding
        known, given = encoding.vectors(codes, rng), ~np.isnan(codes[:, 0])
        integrator = self.cached(
            "sample", lambda: Integrator(self.field.velocity, self, self.state.n_units)
        )
        ends = integrator(
            rng.standard_normal(known.shape, "float32"), self._times(steps), [known, given]
        )
        return np.where(given[:, encoding.slot_of_input], known, ends)

    def log_prob(self, table: Any, steps: int | None = None, seed: int | None = 0) -> np.ndarray:
        """The log density of each row of a table whose columns are all continuous."""
        self.require_trained()
        encoding, frame = self.state.encoding, as_frame(table)
        if reasons := [
            f"{c.name!r} {c.why_no_density}" for c in encoding.columns if c.why_no_density
        ]:
            raise ValueError(
                f"Only continuous numbers have a density, and here {'; '.join(reasons[:8])}."
            )
        encoding.require_columns(frame)
        parts = []
        for column in encoding.numeric:
            assert column.marginal
            numbers = checks.finite_rows(
                f"Column {column.name!r}", column.numbers(frame[column.name])
            )
            parts.append(column.marginal.score_and_log_slope(numbers))
        z, log_slopes = np.transpose(parts, (1, 2, 0))
        density = self.cached(
            "density", lambda: Density(self.field.velocity, self, self.state.n_units)
        )
        nothing = np.broadcast_to(np.float32(0), z.shape)
        start, change = density(z, self._times(steps), [nothing, nothing], seed=seed)
        return gaussian_log_prob(start) + change + log_slopes.sum(axis=1)


def _require_rows(source: Source) -> None:
    if source.n_rows < LEAST_ROWS:
        raise ValueError(f"The table has {source.n_rows} rows; at least {LEAST_ROWS} are needed.")
