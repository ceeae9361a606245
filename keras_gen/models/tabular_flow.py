"""A generative model of a table with mixed columns and gaps."""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Function, Tensor, compiled
from keras_gen.configurable import register
from keras_gen.flows.density import Density, gaussian_log_prob
from keras_gen.flows.integration import Integrator
from keras_gen.flows.matching import FlowMatcher
from keras_gen.io.columns import KINDS
from keras_gen.layers import ResidualMLP, ResidualVelocity
from keras_gen.layers.fourier import features_at, significant_frequencies
from keras_gen.models.base import GenerativeModel
from keras_gen.models.flow_matching import (
    LOW_DIMENSION,
    N_FREQUENCIES,
    REFERENCE_SIZE,
    default_steps,
)
from keras_gen.seeds import Seed, generator
from keras_gen.tables import format_2_network, imputation, network
from keras_gen.tables.columns import fill_gaps, interpreted
from keras_gen.tables.conditions import Conditions, read_conditions
from keras_gen.tables.dataset import TableDataset
from keras_gen.tables.drawing import Drawer
from keras_gen.tables.encoding import Arrays, Encoding
from keras_gen.tables.holders import MIN_COUNT
from keras_gen.tables.rule_text import parse
from keras_gen.tables.rulebook import as_texts, without_dropped
from keras_gen.tables.sampling import Sampler
from keras_gen.tables.schema import CELLS_PER_ROW, Schema, follow, learn_schema, table_codes
from keras_gen.tables.source import Source, as_frame
from keras_gen.tables.summary import column_types, summary
from keras_gen.tables.surprise import surprise
from keras_gen.training.plan import Job, Plan, Selection, epoch_length
from keras_gen.training.rows import hold_out

# A "narrow" table has at most LOW_DIMENSION inputs, and is treated much as FlowMatching would.
# The networks
TINY_UP_TO = 4  # inputs, which need depth more than width
TINY_SIZE, LEAST_UNITS, N_LAYERS = (64, 4), 96, 3  # of the flow
UNITS_PER_NUMBER, MOST_UNITS = 14, 256  # numbers that depend on each other need the width
LARGE_FROM = 5000  # rows: fewer cannot pay for more than the least units
CATEGORY_UNITS, CATEGORY_LAYERS, MANY_LEVELS = 64, 2, 200  # so many levels get twice the units
# Training
LEAST_ROWS = 5  # one of them is held out
BATCH_SIZE, NARROW_BATCH_SIZE = 256, 512  # many small steps gain more, except for fine detail
LEARNING_RATE, NARROW_LEARNING_RATE = 0.012, 0.005  # at LEAST_UNITS
LEAST_STEPS = 2000  # dependence between categories takes that long, however few the rows
NARROW_STEPS = 1.8  # times a flow's budget: narrow tables show finer detail
STEPS_PER_NUMBER, WIDE_STEPS = 0.14, (0.7, 2.0)  # the same, and its limits
NARROW_GIVEN, WIDE_GIVEN = 0.25, 0.5  # of rows with given columns: few columns have few patterns
DECAY_ROWS, MOST_DECAY = 240, 2.0  # decay is this over the rows, so that few are not memorised
TOLERANCE, PATIENCE = 0.015, 5  # the noise of the held-out loss; epochs
CATEGORY_GAIN = 0.001  # later weights that gain less on held-out rows mostly memorise
# Sampling
SOLVER_STEPS, NARROW_SOLVER_STEPS = 5, 12  # more change nothing that a classifier can see
CALIBRATION_ROWS = (4096, 20_480)  # four for each real row, within these limits
PREDICTION_DRAWS = 33  # their median has a fifth of a draw's noise


@dataclass(frozen=True)
class TableState:
    encoding: Encoding
    n_units: int
    n_layers: int
    log_shares: np.ndarray  # of each level of each slot
    frequencies: np.ndarray | None  # of the Fourier features
    schema: Schema = field(default_factory=Schema)
    quantiles: np.ndarray | None = None  # of the flow's own scores, by which they are calibrated

    @property
    def is_old(self) -> bool:
        """From a file of format 1 or 2."""
        return not self.schema.names


@register
class TabularFlow(GenerativeModel[TableState]):
    """A model of the rows of a table, for synthetic copies, conditional draws and imputation.

    Categories are drawn one after another, and then numbers by flow matching on their normal
    scores. Identifiers are made up, rare values are hidden, and rules between columns are kept.
    `fit` takes a DataFrame or the path of a file, and optionally a `sample_weight` for each row.

    Args:
        types: Overrides of inferred column types: "number", "integer", "category", "boolean",
            "date", "time", "identifier" or "ignore".
        n_units: The width of the flow's network; chosen from the data if None.
        n_layers: Its number of residual layers; chosen from the data if None.
        seed: Fixes the first weights and the batches.
        min_count: A category or an extreme number that fewer rows hold, or fewer people where
            rows repeat them, is neither stored nor returned. 1 keeps all.
        rules: "auto" finds them, and `()` keeps none. A list states them, as in
            `["start <= end"]`; it may hold "auto", and "not ..." for a found rule to drop.
        **kwargs: Those of `keras.Model`, such as `name` and `dtype`.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> orders = pd.DataFrame({
        ...     "email": [f"buyer{i}@shop.example" for i in range(300)],
        ...     "shop": rng.choice(["north", "south"], 300),
        ...     "price": rng.lognormal(3, 0.5, 300).round(2),
        ...     "quantity": rng.integers(1, 5, 300),
        ... })
        >>> orders["total"] = (orders["price"] * orders["quantity"]).round(2)
        >>> model = kg.TabularFlow(seed=0)
        >>> history = model.fit(orders, epochs=1, verbose=0)
        >>> rows = model.sample(100, seed=0)
        >>> rows.shape, bool(rows["email"].isin(orders["email"]).any())
        ((100, 5), False)
    """

    state_type = TableState
    data_keywords = ("sample_weight",)

    def __init__(
        self,
        types: Mapping[Any, str] | None = None,
        n_units: int | None = None,
        n_layers: int | None = None,
        seed: int | None = None,
        min_count: int = MIN_COUNT,
        rules: str | Sequence[str] = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        pairs = dict(types or {}).items()
        self.type_pairs = tuple((name, checks.option("column type", k, KINDS)) for name, k in pairs)
        self.n_units = checks.optional_count("n_units", n_units)
        self.n_layers = checks.optional_count("n_layers", n_layers)
        self.min_count = checks.count("min_count", min_count)
        self.rule_texts = as_texts(rules)

    @property
    def types(self) -> dict[Any, str]:
        """The types that were asked for. `column_types` has the inferred ones too.

        Returns:
            A dictionary from column names to types.

        Example:
            >>> kg.TabularFlow(types={"guest": "identifier"}).types
            {'guest': 'identifier'}
        """
        return {name: kind for name, kind in self.type_pairs}

    def arguments(self, **renamed: Any) -> dict[str, Any]:
        # As pairs, since JSON would turn the name 0 into "0".
        types = [list(pair) for pair in self.types.items()]
        return super().arguments(types=types, rules=list(self.rule_texts))

    # What is learned from the data

    def prepare(self, x: Any, **keywords: Any) -> Source:
        return x if isinstance(x, Source) else Source.of(x, **keywords)

    def adapt(self, x: Any) -> None:
        """Start afresh, with this table's columns and rules, and networks that suit it.

        The first `fit` does this itself. Call it to see what would be found, without training.

        Args:
            x: A DataFrame, or the path of a file.

        Example:
            >>> untrained = kg.TabularFlow()
            >>> untrained.adapt(orders)
            >>> untrained.column_types["email"]
            'identifier'
        """
        source = self.prepare(x)
        _require_rows(source)
        encoding, schema = learn_schema(source, self.types, self.min_count, self.rule_texts)
        sample = Source.of(source.frame.iloc[:: len(source.frame) // 50_000 + 1])
        points = encoding.points(table_codes(sample, encoding, schema), np.random.default_rng(0))
        n, narrow = len(encoding.numeric), encoding.size <= LOW_DIMENSION
        counts = [
            np.bincount(levels[~np.isnan(levels)].astype(int), minlength=size) + 0.5
            for levels, size in zip(points.T[n:], encoding.level_counts)
        ]
        log_shares = np.log(np.concatenate([[], *(count / count.sum() for count in counts)]))
        frequencies = None
        if narrow and n > 1:
            frequencies = significant_frequencies(np.nan_to_num(points[:, :n]), N_FREQUENCIES)
        units = min(UNITS_PER_NUMBER * n, MOST_UNITS) * (source.n_rows >= LARGE_FROM)
        units, layers = max(32 * round(units / 32), LEAST_UNITS, _wider_than(n)), N_LAYERS
        units, layers = TINY_SIZE if encoding.size <= TINY_UP_TO else (units, layers)
        size = self.n_units or units, self.n_layers or layers
        self.restart(TableState(encoding, *size, log_shares, frequencies, schema))
        source.adapted = True

    @property
    def column_types(self) -> dict[Any, str]:
        """The type of each column.

        Returns:
            A dictionary from column names to types, with "ignore" for those that are left out.

        Example:
            >>> list(model.column_types.values())
            ['identifier', 'category', 'number', 'integer', 'number']
        """
        return column_types(self.state.encoding, self.state.schema)

    def describe_columns(self) -> str:
        """What was done with each column, and the rules, as `fit` says it.

        Returns:
            A few lines of text.

        Example:
            >>> print(model.describe_columns())
            Columns: shop (category), price (number), quantity (integer), total (number)
            Identifiers, made up in samples: email (email)
            Hidden: categories and extremes of fewer than 5 people (by email)
            Rules: total = price * quantity
        """
        return summary(self.state.encoding, self.state.schema, self.min_count, self.types)

    @property
    def rules(self) -> list[str]:
        """The rules that samples keep. Assign a list to add or drop some, also after `fit`.

        Returns:
            A list of texts. Before `fit`, it is the `rules` argument.

        Example:
            >>> model.rules
            ['total = price * quantity']
            >>> model.rules = [*model.rules, "quantity <= total"]
        """
        if not self.has_state:
            return list(self.rule_texts)
        return [rule.text for rule in self.state.schema.rulebook.rules]

    @rules.setter
    def rules(self, rules: str | Sequence[str]) -> None:
        texts = as_texts(rules)
        if self.has_state:
            schema, columns = self.state.schema, {c.name: c for c in self.state.encoding.visible}
            known = {rule.text: rule for rule in schema.rulebook.rules}
            kept = [
                known.get(t) or parse(t, columns, None) for t in without_dropped(texts, list(known))
            ]
            schema = dataclasses.replace(schema, rulebook=schema.rulebook.keeping_only(kept))
            self.set_state(dataclasses.replace(self.state, schema=schema))
        self.rule_texts = texts

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "rules":  # Keras would wrap the list, and track it as if it held layers
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def _narrow(self) -> bool:
        return self.state.encoding.size <= LOW_DIMENSION

    @property
    def matcher(self) -> FlowMatcher:
        stable = self._narrow and not self.state.encoding.level_counts
        power = 2 if self._narrow else 1 if self.state.is_old else 1.5
        return FlowMatcher(
            time_power=power, gaussian_skip=True, reference_size=REFERENCE_SIZE * stable
        )

    # The networks

    def build(self, input_shape: Any = None) -> None:
        state, policy, encoding = self.state, self.dtype_policy, self.state.encoding
        n, fourier = len(encoding.numeric), features_at(state.frequencies, not state.is_old)
        if state.is_old:
            old = ResidualVelocity(
                encoding.size, state.n_units, state.n_layers, 0, fourier, dtype=policy
            )
            self.field = format_2_network.Format2Field(
                encoding, old, state.log_shares, self.matcher, dtype=policy
            )
            return
        if n:
            flow = ResidualVelocity(
                n, state.n_units, state.n_layers, self.seed, fourier, dtype=policy
            )
            self.numbers = network.Numbers(
                encoding, flow, self.matcher, state.log_shares, state.schema.n_rows, dtype=policy
            )
        if encoding.level_counts:
            units = CATEGORY_UNITS * (1 + (len(state.log_shares) > MANY_LEVELS))
            units = min(max(units, _wider_than(len(encoding.level_counts))), self.n_units or 1024)
            layers = min(CATEGORY_LAYERS, state.n_layers)
            logits = ResidualMLP(
                len(state.log_shares), units, layers, self.seed + 1, zero_output=True, dtype=policy
            )
            self.categories = network.Categories(encoding, logits, state.log_shares, dtype=policy)

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        """For a batch of `batches`: the velocities of its numbers, then its categories' logits."""
        t, outputs = inputs["t"], []
        z, levels, shown = (inputs.get(key, t[:, :0]) for key in ("x_1", "levels", "shown"))
        if self.state.encoding.numeric:
            x_t = self.matcher.path.interpolate(inputs["x_0"], z, t)
            outputs.append(self.numbers(x_t, t, levels, z, inputs["given"]))
        if self.state.encoding.level_counts:
            outputs.append(self.categories(inputs["shown_levels"], z, shown))
        return ops.concatenate(outputs, axis=1)

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """Squared error for numbers and cross-entropy for categories, over the slots not given."""
        return self.reduce_loss(self._slot_losses(y, y_pred), sample_weight)

    def _slot_losses(self, y: Tensor, y_pred: Tensor) -> Tensor:
        n = len(self.state.encoding.numeric)
        losses = [ops.square(y_pred[:, :n] - y[:, :n])] if n else []
        if self.state.encoding.level_counts:
            losses.append(self.categories.losses(y[:, n:], y_pred[:, n:]))
        return ops.concatenate(losses, axis=1)

    def compute_metrics(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> Any:
        """A user's metrics see the loss of each slot as the error of a prediction of zero."""
        if self._choices.get("metrics") or self._choices.get("weighted_metrics"):
            y, y_pred = ops.zeros_like(y), self._slot_losses(y, y_pred)
        return super().compute_metrics(x, y, y_pred, sample_weight)

    # Training

    def batches(self, x: Any, batch_size: int | None = None, **keywords: Any) -> TableDataset:
        self._require_new()
        source, state = self.prepare(x, **keywords), self.state
        large = self._narrow and source.n_rows > 2 * NARROW_BATCH_SIZE
        return TableDataset(
            state.encoding,
            table_codes(source, state.encoding, state.schema),
            source.sample_weight,
            self.matcher,
            NARROW_GIVEN if self._narrow else WIDE_GIVEN,
            batch_size or (NARROW_BATCH_SIZE if large else BATCH_SIZE),
            self.seed,
            state.schema.rulebook.source_slots(state.encoding),
            None if source.path else state.schema.people(source.frame),
        )

    def _require_new(self) -> None:
        if self.state.is_old:
            raise ValueError(
                "A table model from keras_gen 0.2 or earlier only samples and imputes. It may also "
                "hold real identifiers and rare values: fit a new TabularFlow."
            )

    def plan(self, job: Job) -> Plan:
        self._require_new()
        _require_rows(source := job.data)
        if job.verbose and not self.trained:
            print(self.describe_columns(), file=sys.stderr)
        if not source.adapted:  # the networks work on normal scores, so the numbers may have moved
            state = self.state
            encoding, schema = follow(
                source, state.encoding, state.schema, self.min_count, self.rule_texts
            )
            self.set_state(dataclasses.replace(state, encoding=encoding, schema=schema))
        encoding, rows = self.state.encoding, self.batches(source, job.batch_size)
        wide_steps = np.clip(STEPS_PER_NUMBER * len(encoding.numeric), *WIDE_STEPS)
        steps = default_steps(rows.n_rows) * (NARROW_STEPS if self._narrow else wide_steps)
        steps, decay = max(int(steps), LEAST_STEPS), min(DECAY_ROWS / rows.n_rows, MOST_DECAY)
        rate = LEARNING_RATE * min(LEAST_UNITS / self.state.n_units, 1) ** 0.5
        rows = rows.replace(n_batches=epoch_length(steps))
        few = rows.n_rows * encoding.n_slots < self.count_params()
        if rows.totals is not None and encoding.n_combinations <= CELLS_PER_ROW * source.n_rows:
            few, decay = False, 0.0  # a table of counts: its weights are all there is to learn
        rows, validation, watched = hold_out(rows, self.held_out(job), job.validation_split, few)
        selection = None
        if watched:
            score = functools.partial(self._score, self.loss_on(watched, self._nats))
            selection = Selection(score, TOLERANCE, PATIENCE)
        rate = NARROW_LEARNING_RATE if self._narrow else rate
        # Weights shift the scores on purpose, and a narrow table's flow is exact enough.
        calibrates = encoding.numeric and source.sample_weight is None and not self._narrow
        finish = self._calibrate if calibrates else None
        self.set_state(dataclasses.replace(self.state, quantiles=None))
        return Plan(rows, steps, rate, decay, validation, selection, finish)

    def _score(self, loss: Callable[[], float]) -> float:
        """Categories are memorised long before numbers are learned, so they keep their own best.

        Where the present weights are not clearly better, the best go in for `KeepBest` to take.
        """
        score, best, encoding = loss(), self.progress.best_weights, self.state.encoding
        if not (best and encoding.level_counts):
            return score
        present, own = self.categories.get_weights(), set(map(id, self.categories.weights))
        self.categories.set_weights([w for w, v in zip(best, self.weights) if id(v) in own])
        if (earlier := loss()) < score + CATEGORY_GAIN:
            return earlier
        self.categories.set_weights(present)
        return score

    def _calibrate(self) -> None:
        """Each column's scores should come out standard normal. Note how they do come out."""
        encoding, n = self.state.encoding, np.clip(4 * self.state.schema.n_rows, *CALIBRATION_ROWS)
        points = self._complete(encoding.codes({}, n), np.random.default_rng(0), self._times(None))
        quantiles = network.score_quantiles(encoding, points)
        self.set_state(dataclasses.replace(self.state, quantiles=quantiles))

    def _nats(self, x: dict[str, Tensor], y: Tensor, y_pred: Tensor) -> Tensor:
        """Cross-entropy is in nats already. Only a table of numbers needs weights."""
        matcher, losses = self.matcher, self._slot_losses(y, y_pred)
        return matcher.likelihood_weights(x["t"]) * losses if matcher.reference_size else losses

    # Sampling

    def sample(
        self, n: int | None = None, given: Any = None, seed: Seed = None, steps: int | None = None
    ) -> pd.DataFrame:
        """Exactly `n` new rows, which keep the rules.

        Args:
            n: How many. With a `given` DataFrame, a multiple of its rows; by default one for each.
            given: A dictionary from columns to a value, a range `(low, high)`, a list of values,
                or None for a gap. Or a DataFrame of such cells, with a row for each sample; its
                gaps are free. The other columns follow suit.
            seed: Fixes the rows.
            steps: Of the solver.

        Returns:
            A DataFrame of shape `(n, columns)`, without the ignored columns.

        Raises:
            ValueError: If what is given is unknown, far out of range, or contradicts a rule. The
                odd row of a DataFrame that contradicts one is kept, and named in a warning.

        Example:
            >>> rows = model.sample(50, given={"shop": "north", "price": (10, 20)}, seed=0)
            >>> set(rows["shop"]), bool(rows["price"].between(10, 20).all())
            ({'north'}, True)
            >>> model.sample(given=pd.DataFrame({"quantity": [1, 4]}))["quantity"].tolist()
            [1, 4]
        """
        self.require_trained()
        checks.result_size(n := _row_count(n, given), len(self.state.encoding.columns))
        return pd.concat(self.sample_parts(n, given, seed, steps), ignore_index=True)

    def sample_parts(
        self, n: int | None = None, given: Any = None, seed: Seed = None, steps: int | None = None
    ) -> Iterator[pd.DataFrame]:
        """The rows of `sample`, a part at a time, for more rows than fit in memory.

        Args:
            n: How many in all.
            given: As in `sample`.
            seed: Fixes the rows.
            steps: Of the solver.

        Returns:
            An iterator of DataFrames of shape `(rows, columns)`.

        Example:
            >>> sum(len(part) for part in model.sample_parts(1000))
            1000
        """
        self.require_trained()
        state, drawer = self.state, self._drawer(generator(seed), steps)
        n, conditions = _row_count(n, given), read_conditions(given, state.encoding, state.schema)
        yield from Sampler(drawer, state.schema).parts(n, conditions)

    def impute(
        self,
        table: Any,
        draws: int | None = None,
        seed: Seed = None,
        steps: int | None = None,
    ) -> pd.DataFrame | list[pd.DataFrame]:
        """A copy of `table` with each gap drawn given the rest of its row.

        Observed cells, identifiers, ignored columns and gaps that a rule implies stay as they are.

        Args:
            table: A DataFrame or the path of a file, with the model's columns.
            draws: How many copies. They differ by the model's own uncertainty too, so Rubin's
                rules can pool estimates from them.
            seed: Fixes the draws.
            steps: Of the solver.

        Returns:
            A DataFrame with the shape and index of `table`, or with `draws` a list of them.

        Example:
            >>> filled = model.impute(orders[:3].assign(total=np.nan), seed=0)
            >>> bool(np.allclose(filled["total"], orders["total"][:3]))
            True
        """
        frame, numbers = self._read(table, n_draws := checks.optional_count("draws", draws) or 1)
        drawer = self._drawer(generator(seed), steps, beyond=not self.state.is_old)
        numbers = imputation.from_other_rows(numbers, self.state.schema, frame)
        filled = imputation.impute(drawer, numbers, n_draws, correct=not self.state.is_old)
        copies = [self._filled(frame, copy, drawer) for copy in filled]
        return copies[0] if draws is None else copies

    def predictions(self, x: Any) -> pd.DataFrame:
        """What `predict` gives: each gap filled by about its median, or its likeliest category.

        Args:
            x: A DataFrame or the path of a file, with the model's columns.

        Returns:
            A DataFrame with the shape and index of `x`.

        Example:
            >>> int(model.predict(orders[:3].assign(shop=None))["shop"].count())
            3
        """
        frame, numbers = self._read(x, PREDICTION_DRAWS)
        drawer = self._drawer(np.random.default_rng(0), None)
        return self._filled(frame, imputation.typical(drawer, numbers, PREDICTION_DRAWS), drawer)

    def _read(self, table: Any, n_copies: int = 1) -> tuple[pd.DataFrame, Arrays]:
        self.require_trained()
        self.state.encoding.require_columns(frame := as_frame(table))
        checks.result_size(n_copies, *frame.shape)
        return frame, self.state.encoding.numbers(frame, strict=False)

    def _filled(self, frame: pd.DataFrame, numbers: Arrays, drawer: Drawer) -> pd.DataFrame:
        copy, schema = frame.copy(), self.state.schema
        drawn = Sampler(drawer, schema).table(numbers, Conditions(len(frame)))
        for column in drawer.encoding.visible:
            if not (values := interpreted(frame[column.name], column.kind)).hasnans:
                continue
            if column.is_label:
                values = fill_gaps(
                    values, imputation.rare_labels(column, values, numbers, schema, drawer.rng)
                )
            copy[column.name] = fill_gaps(values, drawn[column.name])
        return copy

    def _times(self, steps: int | None) -> np.ndarray:
        usual = NARROW_SOLVER_STEPS if self._narrow or self.state.is_old else SOLVER_STEPS
        return self.matcher.time_grid(usual if steps is None else steps)

    def _drawer(self, rng: np.random.Generator, steps: int | None, beyond: bool = False) -> Drawer:
        state, times = self.state, self._times(steps)
        complete = functools.partial(self._complete, rng=rng, times=times)
        if state.is_old:
            integrator = self.cached(
                "sample", lambda: Integrator(self.field.velocity, self, state.n_units)
            )
            complete = functools.partial(
                format_2_network.complete, state.encoding, integrator, times, rng=rng
            )
        return Drawer(state.encoding, state.schema.rulebook, complete, rng, beyond)

    def _compiled(self, name: str) -> Function:
        return self.cached(name, lambda: compiled(getattr(self, name), self))

    def _complete(
        self, codes: np.ndarray, rng: np.random.Generator, times: np.ndarray
    ) -> np.ndarray:
        """Points whose slots are drawn where `codes` has NaN."""
        encoding, width = self.state.encoding, self.state.n_units
        points, n = encoding.points(codes, rng), len(encoding.numeric)
        if encoding.level_counts:
            network.draw_levels(encoding, self._compiled("categories"), points, rng)
        if n:
            levels, z, known = network.inputs(encoding, points)
            x, voided = rng.standard_normal(z.shape, "float32"), encoding.voided(points)[:, :n]
            integrator = self.cached("sample", lambda: Integrator(self.numbers, self, width // 4))
            ends = integrator(x, times, [levels, z, known | voided])
            ends = network.calibrated(ends, self.state.quantiles)
            points[:, :n] = np.where(known, z, np.where(voided, x, ends))
        return points

    # Scoring

    def surprise(self, table: Any) -> np.ndarray:
        """An anomaly score for each row of any types: about its negative log likelihood.

        Unlikely values and combinations raise it, and so do broken rules. Identifiers and ignored
        columns do not count.

        Args:
            table: A DataFrame or the path of a file, with the model's columns.

        Returns:
            An array of shape `(rows,)`. It ranks rows, and is no density.

        Example:
            >>> rows = orders[:20].copy()
            >>> rows.loc[7, "total"] += 10
            >>> int(model.surprise(rows).argmax())
            7
        """
        (_, numbers), state = self._read(table), self.state
        self._require_new()
        logits, velocity = (
            network.in_tiles(lambda *x, name=name: self._compiled(name)(*x), state.n_units)
            for name in ("categories", "numbers")
        )
        return surprise(
            state.encoding, state.schema.rulebook, numbers, state.schema.n_rows, logits, velocity
        )

    def log_prob(self, table: Any, steps: int | None = None, seed: int | None = 0) -> np.ndarray:
        """The log density of each row of a table whose columns are all continuous.

        Args:
            table: A DataFrame or the path of a file, with the model's columns and no gaps.
            steps: Of the solver.
            seed: Fixes the estimate of the divergence, in a table of many columns.

        Returns:
            An array of shape `(rows,)`, in nats.

        Example:
            >>> points = pd.DataFrame(rng.normal(size=(200, 2)), columns=["x", "y"])
            >>> smooth = kg.TabularFlow(seed=0)
            >>> history = smooth.fit(points, epochs=1, verbose=0)
            >>> smooth.log_prob(points[:3]).shape
            (3,)
        """
        self.require_trained()
        encoding, frame = self.state.encoding, as_frame(table)
        if reason := self.why_no_density:
            raise ValueError(
                f"Only continuous numbers have a density, and here {reason}. Rank rows by surprise."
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
        nothing, is_old = np.broadcast_to(np.float32(0), z.shape), self.state.is_old
        velocity = self.field.velocity if is_old else self.numbers
        density = self.cached("density", lambda: Density(velocity, self, self.state.n_units))
        context = [nothing, nothing] if is_old else [nothing[:, :0], nothing, nothing]
        start, change = density(z, self._times(steps or NARROW_SOLVER_STEPS), context, seed=seed)
        return gaussian_log_prob(start) + change + log_slopes.sum(axis=1)

    @property
    def why_no_density(self) -> str:
        """Why `log_prob` would refuse.

        Returns:
            The reasons, or an empty text if the model has a density.

        Example:
            >>> model.why_no_density
            "'shop' is of type category; 'quantity' is of type integer"
        """
        columns = self.state.encoding.columns
        return "; ".join(
            [f"{c.name!r} {c.why_no_density}" for c in columns if c.why_no_density][:8]
        )


def _wider_than(n_slots: int) -> int:
    return min(32 * math.ceil(1.5 * n_slots / 32), 1024) * (n_slots > 32)


def _row_count(n: int | None, given: Any) -> int:
    if isinstance(given, pd.DataFrame):
        if given.empty or (n is not None and checks.count("n", n) % len(given)):
            raise ValueError(
                f"given has {len(given)} rows, so n must be None or a multiple of that; got {n}."
            )
        n = n or len(given)
    return checks.count("n", n, checks.MAX_SAMPLES)


def _require_rows(source: Source) -> None:
    if source.n_rows < LEAST_ROWS:
        raise ValueError(f"The table has {source.n_rows} rows; at least {LEAST_ROWS} are needed.")
