"""Flow matching: learn the velocity that carries a base distribution to the data."""

import functools
import math
import operator
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Tensor, compiled, to_numpy, torch_any_batch
from keras_gen.backend.tiles import padded
from keras_gen.configurable import register, resolve
from keras_gen.flows import distillation
from keras_gen.flows.arrays import Array, as_tensor, flat, is_tensor, library, per_row
from keras_gen.flows.bases import Base
from keras_gen.flows.conditions import Conditions, Inputs
from keras_gen.flows.coordinates import Coordinates
from keras_gen.flows.couplings import COUPLINGS, Coupling
from keras_gen.flows.dataset import CouplingDataset, Pairing, examples
from keras_gen.flows.density import Density, gaussian_log_prob
from keras_gen.flows.distillation import JumpDataset
from keras_gen.flows.exporting import Sampler
from keras_gen.flows.gaussian import Gaussian, LinearFit
from keras_gen.flows.integration import Integrator
from keras_gen.flows.matching import FlowMatcher
from keras_gen.flows.observations import by_name
from keras_gen.flows.paths import PATHS, Path, along_batch
from keras_gen.flows.scaling import Scaler, extremes, representative_rows
from keras_gen.flows.simulation import SimulationDataset, from_stream
from keras_gen.flows.solvers import Solver
from keras_gen.flows.support import Support, checked_bounds, opened
from keras_gen.flows.truncation import NO_BOUND
from keras_gen.layers import ConvVelocity, MLPVelocity, ResidualVelocity
from keras_gen.layers.encoder import ConditionEncoder
from keras_gen.layers.fourier import features_at, significant_frequencies
from keras_gen.layers.summaries import SUMMARIES, Summary
from keras_gen.layers.velocity import image_shape, velocity_inputs, velocity_shapes
from keras_gen.models.base import GenerativeModel
from keras_gen.seeds import Seed, generator
from keras_gen.training.plan import Job, Plan, Selection, epoch_length
from keras_gen.training.rows import hold_out
from keras_gen.training.streams import Stream

# Scaling
ROWS_TO_WHITEN = 3  # per dimension: with fewer, the correlations are mostly noise
MAX_SHIFT = 5.0  # in spreads: a later fit does not reach data that lies further off
# The network
LOW_DIMENSION = 8  # up to here, Fourier features, late times and stable targets pay
N_FREQUENCIES = 32  # half as many again are only a little sharper, and slower
FIXED_SIZES = {"mlp": (64, 8), "conv": (24, 3)}  # the classic recipe's; enough for 8 × 8 digits
NARROW_UP_TO = 4  # inputs, for which 64 units do; more get 128
WIDE_FROM = 200_000  # rows, which can pay for twice the units
CONDITION_DROPOUT = 0.1  # enough to learn the unconditional field that guidance needs
# Given a vector, a set or a series
GAUSSIANS_UP_TO = 32  # dimensions: a Gaussian's parameters grow with their square
GAUSSIAN_UNITS, WIDE_GAUSSIANS_FROM = 64, 50_000  # rows; on fewer, a wider network overfits
GAUSSIAN_STEPS, GAUSSIAN_LEARNING_RATE = 2, 0.01  # times as many
GAUSSIAN_WEIGHT = 0.25  # of its likelihood in the loss; more, and modes are learned late
# Nats for each squared weight, shared among all rows. So it fades as they grow in number, and it
# holds back only the weights that the likelihood does not need.
ENCODER_PRIOR, FIELD_PRIOR = 20.0, 2.0
FRESH_ROWS = 100_000  # what a simulator counts as: with no penalty at all, weights grow wild
FRESH_STEPS = 6000  # in place of those by the number of rows
REGRESSION_ROWS, TEMPERING_ROWS = 10_000, 1000  # at most; more would change little
MODE_FREQUENCIES = (2.0, 4.0, 8.0)  # along each axis; without them a second mode may be missed
MOST_ERROR = 8.0  # in spreads: the flow is not taught by rows that its Gaussian misses by more
# Training
BATCH_SIZE, CONV_BATCH_SIZE = 512, 64  # an image costs many times what a point does
VECTOR_BATCH_SIZE, SUMMARY_BATCH_SIZE = 256, 128  # more steps pay better than larger ones
REFERENCE_SIZE = 256  # rows over which a target is averaged; the cost grows with it
STEPS_PER_ROOT_ROW, LEAST_STEPS, MOST_STEPS = 52, 1000, 30_000  # more rows support finer detail
CONDITIONAL_STEPS = 3  # times as many: there is a distribution for each condition
LEARNING_RATE = 0.005  # at 64 units; it falls with the root of the width
STABLE_LEARNING_RATE = 0.008  # stable targets are less noisy, and bear more
ROWS_PER_WEIGHT = 0.5  # with fewer the network could memorise, so some are held out
TOLERANCE, PATIENCE = 0.01, 5  # the noise of the held-out score, in nats per dimension; epochs
# Sampling
SMOOTH_STEPS, ROUGH_STEPS = 10, 25  # of the solver: twice as many gain little
# Distilling
STUDENT_UNITS = 128  # at least: a jump is a rougher function than a velocity
STUDENT_STEPS, STUDENT_LEARNING_RATE = 8000, 0.004  # enough to match the datasaurus' teacher
TEACHER_STEPS, TEACHER_VALUES = 16, 2**21  # more exact than a default sample; 8 MB a jump

_CHUNK_VALUES = 2**19


def default_steps(n_rows: int) -> int:
    return int(np.clip(STEPS_PER_ROOT_ROW * math.sqrt(n_rows), LEAST_STEPS, MOST_STEPS))


@dataclass(frozen=True)
class FlowState:
    shape: tuple[int, ...]  # of an example
    scaler: Scaler
    conditions: Conditions
    n_units: int
    n_layers: int
    frequencies: np.ndarray | None = None  # of the Fourier features
    starts_from_data: bool = False
    jumps: list[float] = field(default_factory=list)  # a distilled flow's times, from 0 to 1
    exact_sine: bool = False  # not in files of formats 1 and 2
    support: Support = field(default_factory=Support)
    columns: list[str] | None = None
    gaussians: LinearFit | None = None  # if there is one for each condition: where they start
    encoder_units: int = GAUSSIAN_UNITS
    temperature: float = 1.0  # the spread of the Gaussian base

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@register
class FlowMatching(GenerativeModel[FlowState]):
    """A continuous flow trained by flow matching (Lipman et al. 2023).

    A network v(x, t) learns the velocity of x_t = α(t) x_1 + σ(t) x_0, where x_0 is drawn from
    the base and x_1 from the data. Following v from t = 0 to 1 turns the base into the data.

    `fit` takes `(n, *shape)` examples, and for each of them optionally a `condition`, a class
    `label`, a `sample_weight`, and `x_0`, a second data set to start from. Or it takes a function
    `simulate(rng, n)`, which gives fresh examples and their conditions.

    Results are float64 arrays in your units. Given backend tensors, `log_prob`, `run`, `invert`,
    `step` and `velocity` give tensors with gradients.

    Args:
        n_units: The width of the network; chosen from the data if None.
        n_layers: Its depth, likewise.
        network: "residual", "mlp" (the classic one), "conv", or a Keras layer that maps
            `{"x", "t"}`, and `"condition"` if there is one, to the shape of x.
        path: "linear", "cosine", "variance_preserving", "brownian_bridge", or a `Path`.
        coupling: "independent", "ot", "sinkhorn", "paired", or a `Coupling`.
        base: A `Base` to start from in place of the Gaussian. For data, use `fit(x, x_0=)`.
        standardize: Whether the network works on rescaled data.
        time_sampling: "uniform", "late" (dense near t = 1) or "auto". Solver steps follow it.
        condition_dropout: How often training hides the condition, which guidance needs.
        seed: Fixes the first weights and the batches.
        bounds: `(low, high)`, each a number, None, or one of those for each column. "auto" finds
            hard edges and positive columns, and None leaves all columns open.
        summary: For conditions that are more than a vector: "set", "series", or a Keras layer that
            maps a batch of them to a batch of vectors.

    Example:
        >>> x = kg.datasets.eight_gaussians(500, seed=0)
        >>> flow = kg.FlowMatching(n_units=16, n_layers=1, seed=0)
        >>> history = flow.fit(pd.DataFrame(x, columns=["a", "b"]), epochs=1, verbose=0)
        >>> flow.columns, flow.support[:, 0].tolist()
        (['a', 'b'], [-inf, inf])
        >>> flow.sample(10).shape, flow.log_prob(x).shape
        ((10, 2), (500,))
    """

    state_type = FlowState
    data_keywords = ("condition", "label", "x_0", "sample_weight")
    dataset_type = (CouplingDataset, JumpDataset)
    field: keras.Layer
    encoder: ConditionEncoder | None

    def __init__(
        self,
        n_units: int | None = None,
        n_layers: int | None = None,
        network: str | keras.Layer = "residual",
        path: str | Path = "linear",
        coupling: str | Coupling = "independent",
        base: Base | None = None,
        standardize: bool = True,
        time_sampling: str = "auto",
        condition_dropout: float | None = None,
        seed: int | None = None,
        bounds: Any = "auto",
        summary: str | keras.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        if not isinstance(summary, keras.Layer | None):
            checks.option("summary", summary, SUMMARIES)
        if not isinstance(network, keras.Layer):
            checks.option("network", network, ("residual", "mlp", "conv"))
        if not isinstance(base, Base | None):
            raise ValueError(
                "base must be None (a Gaussian) or a keras_gen.Base, such as UniformBase(); got "
                f"{type(base).__name__}. To start from a second data set, call fit(x, x_0=...)."
            )
        if condition_dropout is not None and not 0 <= condition_dropout < 1:
            raise ValueError(f"condition_dropout must lie in [0, 1); got {condition_dropout!r}.")
        self.n_units = checks.optional_count("n_units", n_units)
        self.n_layers = checks.optional_count("n_layers", n_layers)
        self.network = network
        self.probability_path = resolve("path", path, PATHS, Path)
        self.coupling = resolve("coupling", coupling, COUPLINGS, Coupling)
        self.base = base
        self.standardize = standardize
        self.time_sampling = checks.option(
            "time_sampling", time_sampling, ("auto", "uniform", "late")
        )
        self.condition_dropout = condition_dropout
        self.bounds = checked_bounds(bounds)
        self.summary_network = summary

    def arguments(self, **renamed: Any) -> dict[str, Any]:
        # Keras owns the attributes `path` and `summary`.
        return super().arguments(path=self.probability_path, summary=self.summary_network)

    # What is learned from the data

    def _gathered(self, x: Any, most_parts: int | None) -> Any:
        x = super()._gathered(x, most_parts)
        return from_stream(x, most_parts, self.seed) if isinstance(x, Stream) and x.has_pairs else x

    def prepare(self, x: Any, **keywords: Any) -> Any:
        if isinstance(x, self.dataset_type):
            return x
        if not callable(x):
            return CouplingDataset(x, seed=self.seed, **keywords)
        if keywords:
            raise ValueError(f"A simulator gives all of the data; got {checks.listing(keywords)}.")
        return SimulationDataset(x, seed=self.seed)

    def prepare_validation(self, validation_data: Any, data: Any) -> Any:
        """x, or a tuple of x and what `fit` got as condition, label and x_0."""
        x, *rest = validation_data if isinstance(validation_data, tuple) else (validation_data,)
        names = [name for name in self.data_keywords[:3] if getattr(data, name, None) is not None]
        if len(rest) - len(names) not in (0, 1) and not isinstance(x, CouplingDataset):
            raise ValueError(
                f"validation_data must be ({', '.join(['x', *names])}), like the data."
            )
        return self.prepare(x, **dict(zip([*names, "sample_weight"], rest)))

    def adapt(self, x: Any, **keywords: Any) -> None:
        """Start afresh, with the scaling and the size of network that suit this data."""
        data = self.prepare(x, **keywords)
        if data.x_0 is not None and self.base is not None:
            raise ValueError("A flow starts from base= or from x_0=, not from both.")
        shape, size, conditions = data.x.shape[1:], data.x[0].size, self._conditions(data)
        is_plain = self.standardize and self.base is None and data.x_0 is None
        support = Support.learn(
            data.x, self.bounds, is_plain and len(shape) == 1 and self.network != "conv"
        )
        is_plain &= self.network == "residual" and type(self.coupling) is Coupling
        has_gaussians = is_plain and data.condition is not None and size <= GAUSSIANS_UP_TO
        scaler, frequencies, gaussians = self._scaler(data, support, has_gaussians), None, None
        if has_gaussians:
            box, scaler = scaler.box, replace(scaler, box=None)
            pairing = Pairing(scaler, conditions, support=support, has_gaussians=True)
            z, inputs = data.paired_by(pairing).some_rows(REGRESSION_ROWS)
            gaussians = LinearFit.of(z, inputs["condition"], box)
        # Frequencies come from the marginal, which says little about the shape given a vector.
        if self.network == "residual" and size <= LOW_DIMENSION and data.condition is None:
            rows = support.dequantized(representative_rows(data.x), generator(0))
            frequencies = significant_frequencies(scaler.encode(rows), N_FREQUENCIES)
        if has_gaussians and size <= LOW_DIMENSION:
            frequencies = np.kron(np.eye(size), MODE_FREQUENCIES)
        n_rows = FRESH_ROWS if isinstance(data, SimulationDataset) else data.n_rows
        wide = GAUSSIAN_UNITS * (1 + (n_rows >= WIDE_GAUSSIANS_FROM))
        units, layers = self._network_size(size, conditions.width, n_rows)
        if has_gaussians:
            units, layers = self.n_units or max(GAUSSIAN_UNITS, 4 * size), self.n_layers or 3
        state = FlowState(
            shape, scaler, conditions, units, layers, frequencies, data.x_0 is not None
        )
        self.restart(
            replace(
                state,
                exact_sine=True,
                support=support,
                columns=data.columns,
                gaussians=gaussians,
                encoder_units=self.n_units or wide,
            )
        )

    def _scaler(self, data: CouplingDataset, support: Support, has_gaussians: bool) -> Scaler:
        x, starts, shape = data.x, data.x_0, data.x.shape[1:]
        bounds = np.array([support.low, support.high])
        if self.base is not None:
            starts = self.base.sample(generator(0), (1000, *shape))
        support.require("x", ends := extremes(x))
        rows = support.dequantized(representative_rows(x), generator(0))
        if starts is not None:  # one map for both ends, so that distances between them keep meaning
            support.require("the base", starts := representative_rows(starts))
            ends = extremes(rows := np.concatenate([rows, starts]))
        if not self.standardize:
            return Scaler.identity(math.prod(shape)).bounded(bounds)
        ours = isinstance(self.network, str)
        if self.network == "conv" or (len(shape) > 1 and not ours):
            channels = image_shape(shape)[-1] if len(shape) <= 3 else shape[-1]
            return Scaler.linear(rows, ends, channels).bounded(bounds)
        scaler = Scaler.linear(rows, ends)
        if starts is not None or type(self.coupling) is not Coupling:
            return scaler.bounded(bounds)
        scaler = scaler.compressed(rows).bounded(bounds)
        if has_gaussians:  # which do the rest
            return scaler
        can_whiten = ours and 1 < rows.shape[1] <= len(rows) / ROWS_TO_WHITEN
        return scaler.refitted(rows).whitened(rows) if can_whiten else scaler.refitted(rows)

    def _conditions(self, data: CouplingDataset) -> Conditions:
        summary, dropout = self.summary_network, self.condition_dropout
        if summary is not None and data.condition is None:
            raise ValueError("A summary network needs observations: pass condition= to fit.")
        if isinstance(summary, keras.Layer):
            summary = summary.kind if isinstance(summary, Summary) else "own"
        if summary and type(self.coupling).match is not Coupling.match:
            raise ValueError("With a summary network, coupling must be 'independent' or 'paired'.")
        if dropout is None:  # hiding a vector adds a flag, which a user's network would not expect
            dropout = CONDITION_DROPOUT * (isinstance(self.network, str) or data.label is not None)
        return Conditions.learn(data.condition, data.label, dropout, self.standardize, summary)

    def _network_size(self, size: int, n_conditions: int, n_rows: int) -> tuple[int, int]:
        units = (64 if size + n_conditions <= NARROW_UP_TO else 128) * (1 + (n_rows >= WIDE_FROM))
        units = min(max(units, 64 * math.ceil(1.5 * size / 64)), 1024)  # wider than the data
        layers = 4 if n_conditions or size <= LOW_DIMENSION else 3
        if isinstance(self.network, str):
            units, layers = FIXED_SIZES.get(self.network, (units, layers))
        return self.n_units or units, self.n_layers or layers

    @property
    def _batch_size(self) -> int:
        if self.network == "conv":
            return CONV_BATCH_SIZE
        if self.state.conditions.summarised and not self.state.jumps:
            return SUMMARY_BATCH_SIZE
        return VECTOR_BATCH_SIZE if self.state.gaussians else BATCH_SIZE

    @property
    def columns(self) -> list[str] | None:
        """The names of the columns, if the flow was trained on a frame."""
        return self.state.columns

    @property
    def support(self) -> np.ndarray:
        """`(2, *shape)`: the lower and upper bounds, given or found. Open ends are infinite."""
        state = self.state
        ends = [np.broadcast_to(end, state.size) for end in (state.support.low, state.support.high)]
        return np.reshape(ends, (2, *state.shape))

    @property
    def matcher(self) -> FlowMatcher:
        state = self.state
        low = self.network == "residual" and state.size <= LOW_DIMENSION
        late = self.time_sampling == "late" or (self.time_sampling == "auto" and low)
        from_gaussian = self.base is None and not (state.starts_from_data or state.jumps)
        independent = from_gaussian and type(self.coupling) is Coupling
        stable = low and independent and not (self.probability_path.noisy or state.conditions.width)
        return FlowMatcher(
            self.probability_path,
            time_power=2 if late else 1,
            gaussian_skip=independent and self.network in ("residual", "conv"),
            reference_size=REFERENCE_SIZE * stable,
        )

    @property
    def _pairing(self) -> Pairing:
        state = self.state
        parts = state.scaler, state.conditions, self.matcher, self.coupling, self.base
        return Pairing(*parts, state.support, state.columns, bool(state.gaussians))

    # The network

    def build(self, input_shape: Any = None) -> None:
        """Before `adapt`, from the shape of x or of a batch: a `fit` on data then builds anew."""
        if not self.has_state:
            self.set_state(self._unscaled(input_shape))
        state, summary = self.state, self.summary_network
        self.encoder, n_features = None, state.conditions.width
        if state.gaussians or summary is not None:
            if isinstance(summary, str):
                summary = SUMMARIES[summary](seed=self.seed, dtype=self.dtype_policy)
            parts = state.conditions, summary, state.gaussians, state.encoder_units, self.seed + 1
            self.encoder = ConditionEncoder(*parts, dtype=self.dtype_policy)
            n_features = self.encoder.n_features
            if state.jumps:  # a student keeps its teacher's
                self.encoder.trainable = False
        size: dict[str, Any] = {"n_units": state.n_units, "n_layers": state.n_layers}
        size.update(seed=self.seed, dtype=self.dtype_policy)
        if self.network == "residual":
            fourier = features_at(state.frequencies, state.exact_sine)
            self.field = ResidualVelocity(state.size, fourier=fourier, **size)
        elif isinstance(self.network, str):
            self.field = (MLPVelocity if self.network == "mlp" else ConvVelocity)(**size)
        else:
            self.field, x = self.network, ops.zeros((2, *state.shape))
            t, condition = ops.zeros((2, 1)), ops.zeros((2, n_features))
            if (shape := tuple(self.field(velocity_inputs(x, t, condition)).shape)) != x.shape:
                raise ValueError(
                    f"The network must return the shape of x, (batch, *{state.shape}); "
                    f"it returned (batch, *{shape[1:]})."
                )
        if not self.field.built:
            self.field.build(velocity_shapes(state.shape, n_features))

    def _unscaled(self, input_shape: Any) -> FlowState:
        if input_shape is None or self.summary_network is not None:
            raise ValueError(
                "To build before adapt or fit, give the shape of x: (None, *shape). A flow with a "
                "summary network has to adapt first."
            )
        shapes = input_shape if isinstance(input_shape, dict) else {"x": input_shape}
        shape = tuple((shapes.get("x_1") or shapes["x"])[1:])
        size, width = math.prod(shape), shapes.get("condition", (0,))[-1]
        conditions = Conditions(Scaler.identity(width) if width else None, [], 0.0)
        sizes = self._network_size(size, width, n_rows=0)
        return FlowState(shape, Scaler.identity(size), conditions, *sizes, exact_sine=True)

    def call(self, inputs: Inputs, training: bool = False) -> Tensor | dict[str, Tensor]:
        """The velocity at time `"t"` and at `"x"`, or between `"x_0"` and `"x_1"`.

        All is in the network's units, as in `batches`. `velocity` works in yours. Where each
        condition has its Gaussian, `"x_1"` is first standardised by that, so the result is a
        dictionary: the `"velocity"` at `"x"`, its `"target"`, and the Gaussian's `"log_prob"`.
        """
        if not isinstance(inputs, dict):
            raise ValueError('A flow is called on a dictionary: {"x", "t"} or {"x_0", "x_1", "t"}.')
        inputs = {key: ops.cast(value, "float32") for key, value in inputs.items()}
        t, features = inputs["t"], inputs.get("features", inputs.get("condition"))
        gaussian: Gaussian | None = None
        if self.encoder and "features" not in inputs:
            features, gaussian = self._split(self.encoder(inputs, training=training))
        if "x" in inputs:
            return self._velocity(inputs["x"], t, features, training)
        path, noise = self.probability_path, inputs.get("noise")
        x_0, x_1 = inputs["x_0"], inputs["x_1"]
        if gaussian is None:
            return self._velocity(path.interpolate(x_0, x_1, t, noise), t, features, training)
        z, slopes = gaussian.encode(flat(x_1))
        log_prob = gaussian_log_prob(z) + ops.sum(slopes, axis=1)
        penalty = ENCODER_PRIOR * _squares(self.encoder) + FIELD_PRIOR * _squares(self.field)
        nats = penalty * ops.mean(inputs.get("row_share", 0.0)) - ops.mean(log_prob)
        self.add_loss(GAUSSIAN_WEIGHT * nats / self.state.size)
        x_1 = ops.reshape(ops.stop_gradient(ops.clip(z, -MOST_ERROR, MOST_ERROR)), ops.shape(x_1))
        x, target = path.interpolate(x_0, x_1, t, noise), path.velocity(x_0, x_1, t, noise)
        velocity = self._velocity(x, t, features, training)
        return {"x": x, "velocity": velocity, "target": target, "log_prob": log_prob}

    def _split(self, encoded: Array) -> tuple[Array, Gaussian | None]:
        """The encoder's output, as features and a Gaussian."""
        if not (self.encoder and (start := self.state.gaussians)):
            return encoded, None
        n = self.encoder.n_parameters
        return encoded[:, n:], Gaussian(encoded[:, :n], self.state.size, start.box)

    def _velocity(self, x: Tensor, t: Tensor, features: Tensor, training: bool = False) -> Tensor:
        seen = distillation.end_of_jump(t, self.state.jumps) if self.state.jumps else t
        output = self.field(velocity_inputs(x, seen, features), training=training)
        return self.matcher.velocity(ops.cast(output, "float32"), x, t)

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Any = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """The mean squared error of the velocity, unless another loss was compiled."""
        y, y_pred = _compared(y, y_pred)
        if self.loss is not None:
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        return self.reduce_loss(ops.square(y_pred - ops.cast(y, "float32")), sample_weight)

    def compute_metrics(self, x: Any, y: Tensor, y_pred: Any, sample_weight: Tensor = None) -> Any:
        """Compiled metrics compare the velocity with its target."""
        return super().compute_metrics(x, *_compared(y, y_pred), sample_weight)

    # Training

    def batches(self, x: Any, batch_size: int | None = None, **keywords: Any) -> Any:
        data, state = self.prepare(x, **keywords), self.state
        batch_size = batch_size or (data.batch_size if data is x else self._batch_size)
        if isinstance(data, JumpDataset) != bool(state.jumps):
            raise ValueError(
                "A distilled flow cannot learn from data. Fit its teacher, then distill."
            )
        if state.jumps:
            return data
        if state.starts_from_data != (data.x_0 is not None):
            needs = "needs" if state.starts_from_data else "was trained without"
            raise ValueError(f"This flow {needs} x_0=, a second data set to start from.")
        share = 1 / (FRESH_ROWS if isinstance(data, SimulationDataset) else data.n_rows)
        data = data.paired_by(replace(self._pairing, row_share=share))
        if data.x.shape[1:] != state.shape:
            raise ValueError(
                f"This flow models examples of shape {state.shape}; got {data.x.shape[1:]}."
            )
        return data.replace(batch_size=batch_size)

    def plan(self, job: Job) -> Plan:
        batch_size = job.batch_size or (None if job.data.given else self._batch_size)
        state, rows = self.state, self.batches(job.data, batch_size)
        if state.jumps:
            return Plan(rows, STUDENT_STEPS, STUDENT_LEARNING_RATE)
        state.scaler.require_fit("x", rows.x, MAX_SHIFT)
        if state.conditions.scaler and not state.conditions.summarised:
            state.conditions.scaler.require_fit("condition", rows.condition.values, MAX_SHIFT)
        if (crossed := state.support.crossed(ends := extremes(rows.x))).any():
            if self.bounds != "auto":
                state.support.require("x", ends)
            self._open_bounds(crossed)
            return self.plan(job)
        is_fresh = isinstance(rows, SimulationDataset)
        steps = FRESH_STEPS if is_fresh else default_steps(rows.n_rows)
        rate = STABLE_LEARNING_RATE if self.matcher.reference_size else LEARNING_RATE
        if state.gaussians:
            steps *= 1 if state.conditions.summarised else GAUSSIAN_STEPS
            rate = GAUSSIAN_LEARNING_RATE
        elif state.conditions.width:
            steps *= CONDITIONAL_STEPS
        if not rows.given:
            rows = rows.replace(n_batches=epoch_length(steps))
        few = not (rows.given or is_fresh) and rows.n_rows < ROWS_PER_WEIGHT * self.count_params()
        rows, validation, watched = hold_out(rows, self.held_out(job), job.validation_split, few)
        selection = None
        if watched is not None:
            margin = 0.0 if self.matcher.gaussian_skip else None
            selection = Selection(self.loss_on(watched, self._nats), TOLERANCE, PATIENCE, margin)
        rate *= math.sqrt(64 / max(state.n_units, state.encoder_units * bool(state.gaussians)))
        finish = functools.partial(self._temper, watched) if state.gaussians else None
        return Plan(rows, steps, rate, validation=validation, selection=selection, finish=finish)

    def _open_bounds(self, which: np.ndarray) -> None:
        """Later data has shown that these were no edges."""

        def unboxed(part: Any) -> Any:
            has_box = part and part.box is not None
            return replace(part, box=opened(part.box, which, NO_BOUND)) if has_box else part

        state = self.state
        low, high = opened(self.support.reshape(2, -1), which)
        support = replace(state.support, low=low, high=high)
        parts = {"scaler": unboxed(state.scaler), "gaussians": unboxed(state.gaussians)}
        self.set_state(replace(state, support=support, **parts))
        self._untracked.functions.clear()  # they have the old bounds compiled in

    def _temper(self, held: CouplingDataset | None) -> None:
        """A network is surer of the rows that it has seen. Widen the base to suit the others."""
        temperature = 1.0
        if held is not None:
            x, inputs = held.some_rows(TEMPERING_ROWS)
            features, gaussian = self._split(self._encode(inputs))
            assert gaussian
            z = np.clip(gaussian.encode(x)[0], -MOST_ERROR, MOST_ERROR)
            starts = self._integrate(z, self.time_grid()[::-1], features)
            spread = np.abs(starts).mean() * math.sqrt(math.pi / 2)  # which outliers hardly move
            temperature = max(float(spread) - 0.5 / math.sqrt(z.size), 1.0)  # less its noise
        self.set_state(replace(self.state, temperature=temperature))

    def _nats(self, x: Inputs, y: Tensor, y_pred: Any) -> Tensor:
        """About the negative log likelihood of each value."""
        weights = along_batch(self.matcher.likelihood_weights(x["t"]), y, ops)
        if not isinstance(y_pred, dict):
            return weights * ops.square(y_pred - y)
        # The Gaussian's is known, so only what the flow gains on it has to be estimated.
        untrained = self.matcher.velocity(0.0, y_pred["x"], x["t"])
        own, plain = (ops.square(v - y_pred["target"]) for v in (y_pred["velocity"], untrained))
        return weights * (own - plain) - ops.mean(y_pred["log_prob"]) / self.state.size

    # Sampling

    def time_grid(self, steps: int | None = None) -> np.ndarray:
        """The times at which the solver's steps begin and end.

        Args:
            steps: How many; by default 10, or 25 for a network or a path that is less smooth.

        Returns:
            `(steps + 1,)`, from 0 to 1.

        Example:
            >>> flow.time_grid(2).tolist()
            [0.0, 0.75, 1.0]
        """
        self.require_trained()
        if jumps := self.state.jumps:
            if steps not in (None, len(jumps) - 1):
                raise ValueError(f"This flow is distilled to {len(jumps) - 1} steps; got {steps}.")
            return np.array(jumps)
        smooth = self.network == "residual" and self.probability_path.smooth
        default = SMOOTH_STEPS if smooth else ROUGH_STEPS
        return self.matcher.time_grid(default if steps is None else steps)

    def sample(
        self,
        n: int | None = None,
        steps: int | None = None,
        solver: str | Solver | None = None,
        seed: Seed = None,
        *,
        condition: Any = None,
        label: Any = None,
        x_0: Any = None,
        guidance: float = 1.0,
        tolerance: float = 1e-5,
    ) -> np.ndarray:
        """Draw new examples.

        Args:
            n: How many, for each condition.
            steps: Of the solver.
            solver: "euler", "midpoint" (the default), "heun", "rk4", "dopri5" or a `Solver`.
            seed: Gives the same samples on every backend.
            condition: One, or m of them. One unlike those of training gives a warning.
            label: One class, or m of them.
            x_0: Points to carry, in place of n draws of the base.
            guidance: Above 1, it trades variety for a closer match to the condition.
            tolerance: Of a solver that picks its own steps, such as "dopri5".

        Returns:
            `(n, *shape)`, or `(m, n, *shape)` for m conditions or labels.

        Example:
            >>> flow.sample(3, steps=20, seed=0).shape
            (3, 2)
        """
        options = {"solver": solver, "guidance": guidance, "tolerance": tolerance}
        return self._generate(n, x_0, self.time_grid(steps), condition, label, seed, **options)

    def trajectories(
        self,
        n: int | None = None,
        steps: int | None = None,
        solver: str | Solver | None = None,
        seed: Seed = None,
        *,
        condition: Any = None,
        label: Any = None,
        x_0: Any = None,
        **options: Any,
    ) -> np.ndarray:
        """Like `sample`, with the state at every time of `time_grid`.

        Args:
            n: How many, for each condition.
            steps: Of the solver.
            solver: As in `sample`.
            seed: With the same one, the last states are those of `sample`.
            condition: One, or m of them.
            label: Likewise.
            x_0: Points to carry, in place of n draws of the base.
            **options: `guidance` and `tolerance`.

        Returns:
            `(n, steps + 1, *shape)`, after an axis for the conditions if there are several.

        Example:
            >>> flow.trajectories(3, steps=4).shape
            (3, 5, 2)
        """
        options.update(solver=solver, every_state=True)
        return self._generate(n, x_0, self.time_grid(steps), condition, label, seed, **options)

    def predictions(self, x: Any, **options: Any) -> np.ndarray:
        """Where the flow carries the points `x`, with one condition for all or one for each."""
        return self._carry(_plain(x), self.time_grid(), **options)

    def run(
        self, x: Any, steps: int | None = None, solver: Any = None, **options: Any
    ) -> np.ndarray:
        """Carry given points of the base to the data.

        Args:
            x: `(n, *shape)`, inside the bounds.
            steps: Of the solver.
            solver: As in `sample`.
            **options: Those of `sample`. A condition or label is one for all rows, or one for each.

        Returns:
            Every state: `(n, steps + 1, *shape)`.

        Example:
            >>> flow.run([[0, 0]], steps=4).shape
            (1, 5, 2)
        """
        return self._carry(x, self.time_grid(steps), solver=solver, every_state=True, **options)

    def invert(
        self, x: Any, steps: int | None = None, solver: Any = None, **options: Any
    ) -> np.ndarray:
        """Carry data back to the base.

        Args:
            x: `(n, *shape)`, inside the bounds.
            steps: Of the solver.
            solver: As in `sample`.
            **options: Those of `sample`. A condition or label is one for all rows, or one for each.

        Returns:
            `(n, *shape)`: the points from which `run` reaches `x`.

        Example:
            >>> starts = flow.invert(x[:3], steps=50)
            >>> np.allclose(flow.run(starts, steps=50)[:, -1], x[:3], atol=0.01)
            True
        """
        self._require_field("cannot run backward")
        return self._carry(x, self.time_grid(steps)[::-1], solver=solver, **options)

    def step(self, x: Any, t: float, dt: float, solver: Any = None, **options: Any) -> np.ndarray:
        """Take one solver step.

        Args:
            x: `(n, *shape)`, inside the bounds.
            t: Their time.
            dt: The length of the step, which may be negative.
            solver: As in `sample`.
            **options: Those of `sample`. A condition or label is one for all rows, or one for each.

        Returns:
            `(n, *shape)`: the points at `t + dt`.

        Example:
            >>> flow.step(x[:3], t=0.5, dt=0.1).shape
            (3, 2)
        """
        self._require_field("takes no single steps")
        if np.ptp(t) != 0 or not 0 <= np.min(t) <= 1 or not -1e-6 <= np.min(t) + dt <= 1 + 1e-6:
            raise ValueError(f"t must be one time, with t and t + dt in [0, 1]; got {t} and {dt}.")
        times = np.clip(float(np.min(t)) + np.array([0, dt]), 0, 1)
        return self._carry(x, times, solver=solver, **options)

    def velocity(
        self, x: Any, t: float, *, condition: Any = None, label: Any = None, **options: Any
    ) -> np.ndarray:
        """dx/dt, in your units. It is zero outside the bounds.

        Args:
            x: `(n, *shape)`.
            t: One time, from 0 to 1.
            condition: One for all rows, or one for each.
            label: Likewise.
            **options: `guidance`.

        Returns:
            `(n, *shape)`.

        Example:
            >>> keras.ops.is_tensor(flow.velocity(keras.ops.zeros((3, 2)), t=0.5))
            True
        """
        self._require_field("has no velocity")
        x, space = self._located(x, condition, label, options.get("guidance", 1.0))
        z = space.encode(x)
        slope = self._integrate(z, np.array([t, t + 1.0]), space.features, "euler", **options) - z
        return self._shaped(library(z).where(space.support.outside(x), 0.0, space.rate(z, slope)))

    def log_prob(
        self,
        x: Any,
        steps: int | None = None,
        solver: str | Solver = "rk4",
        seed: int | None = 0,
        *,
        condition: Any = None,
        label: Any = None,
        divergence: str = "auto",
        probes: int = 8,
        tolerance: float = 1e-5,
    ) -> np.ndarray:
        """The log density of each row: that of the base, less the divergence along the way.

        Args:
            x: `(n, *shape)`. A frame's columns are matched by name.
            steps: Of the solver.
            solver: As in `sample`.
            seed: Fixes the probes.
            condition: One for all rows, or one for each.
            label: Likewise.
            divergence: "exact", "hutchinson" (unbiased), or "auto": exact up to 16 dimensions.
            probes: The number of random directions in Hutchinson's estimate.
            tolerance: Of a solver that picks its own steps.

        Returns:
            `(n,)`, in nats; minus infinity outside the bounds.

        Example:
            >>> near, far = flow.log_prob([[4, 0], [12, 0]])
            >>> bool(near > far)
            True
        """
        self._require_field("has no density")
        state = self.state
        if state.starts_from_data:
            raise ValueError("This flow has no density: it starts from a data set, which has none.")
        if self.base is not None:
            self.base.log_prob(np.zeros((1, *state.shape)))  # fail before the work
        x, space = self._located(x, condition, label)
        density = self.cached("density", lambda: Density(self._flat_field, self, state.n_units))
        context, log_jacobian = (
            [space.features] * bool(state.conditions.width),
            space.log_jacobian(x),
        )
        options = divergence, probes, seed, solver, tolerance
        start, change = density(space.encode(x), self.time_grid(steps), context, *options)
        if self.base is None:
            log_base = gaussian_log_prob(start / state.temperature)
            return log_base - state.size * math.log(state.temperature) + change + log_jacobian
        start = space.decode(start)
        log_base = self.base.log_prob(self._shaped(start)) - space.log_jacobian(start)
        return log_base + change + log_jacobian

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        *,
        steps: int | None = None,
        solver: str | Solver | None = None,
        label: Any = None,
        **kwargs: Any,
    ) -> None:
        """Write the sampler for use without keras_gen, as Keras' `export` does.

        It takes `noise`, `(batch, *shape)` of unit Gaussian draws, and a conditional flow also a
        `condition` for each row. It gives samples in your units, in float32. With a `base` or
        `x_0`, `noise` holds the points to start from.

        Args:
            filepath: Where to.
            format: One of Keras'. On PyTorch, use "torch".
            verbose: As in Keras.
            input_signature: For a set or series of another length than the longest in training.
            steps: Of the solver, which must have fixed ones.
            solver: As in `sample`.
            label: The class to export, if the flow has classes.
            **kwargs: For Keras.

        Example:
            >>> flow.export("sampler")  # doctest: +SKIP
        """
        state, times = self.state, self.time_grid(steps)

        def sample(noise: Tensor, condition: Tensor) -> Tensor:
            space = self._space(condition, label, as_tensors=True)[0]
            z, space = flat(noise), space.map(lambda rows: per_row(rows, noise))
            z = space.encode(z) if self.base or state.starts_from_data else state.temperature * z
            return self._shaped(space.decode(self._integrate(z, times, space.features, solver)))

        shapes = {"noise": state.shape}
        if (given := state.conditions).scaler:
            shapes["condition"] = (
                given.summarised.shape if given.summarised else (given.vector_size,)
            )
        specs = [keras.InputSpec("float32", (None, *shape), name=n) for n, shape in shapes.items()]
        if format == "torch":  # or it would take one row alone
            kwargs.setdefault("dynamic_shapes", [torch_any_batch()] * len(input_signature or specs))
        sampler = Sampler(sample, [self.field, *filter(None, [self.encoder])])
        sampler.export(filepath, format, verbose, input_signature or specs, **kwargs)

    def distill(
        self,
        steps: int = 2,
        seed: int | None = None,
        *,
        condition: Any = None,
        label: Any = None,
        x_0: Any = None,
        batch_size: int | None = None,
        **fit_arguments: Any,
    ) -> "FlowMatching":
        """Train a new flow that follows this one in a few network calls.

        Args:
            steps: The number of those calls.
            seed: Of the new flow.
            condition: Examples of what it will be asked for, if this flow is conditional.
            label: Likewise.
            x_0: Likewise, if this flow starts from data.
            batch_size: For its training.
            **fit_arguments: For its `fit`.

        Returns:
            A flow that only samples: it has no density, inverse or guidance.

        Example:
            >>> flow.distill(steps=2, epochs=1, verbose=0).trajectories(3).shape
            (3, 3, 2)
        """
        self._require_field("cannot be distilled again")
        state, steps = self.state, checks.count("steps", steps, 16)
        student = self.from_config({**self.get_config(), "seed": seed, "name": None})
        rng, n = generator(student.seed), int(np.clip(TEACHER_VALUES // state.size, 8192, 400_000))
        asked = self._space(_plain(condition), label)[0]
        chosen = rng.integers(len(asked.features), size=n)
        space = asked.map(lambda rows: rows[chosen])
        features, x_0 = space.features.astype("float32"), self._given_starts(x_0)
        jumps = FlowMatcher(time_power=2).time_grid(steps)
        states = distillation.states_at(
            jumps,
            self._shaped(self._starts(rng, space, None if x_0 is None else rng.choice(x_0, n))),
            lambda z, times: self._integrate(z, times, features),
            max(TEACHER_STEPS // steps, 2),
        )
        units = state.n_units if self.network == "conv" else max(state.n_units, STUDENT_UNITS)
        student.restart(replace(state, n_units=units, jumps=jumps.tolist()))
        student.ensure_built()
        if self.encoder and student.encoder:
            student.encoder.set_weights(self.encoder.get_weights())
        size = batch_size or student._batch_size
        student.fit(JumpDataset(states, jumps, features, size, student.seed), **fit_arguments)
        return student

    def _require_field(self, lack: str) -> None:
        self.require_trained()
        if self.state.jumps:
            raise ValueError(f"A distilled flow {lack}: it only jumps. Use the flow it came from.")

    def _given_starts(self, x_0: Any) -> np.ndarray | None:
        if x_0 is None and self.state.starts_from_data:
            raise ValueError("This flow starts from a data set: pass its points as x_0=.")
        return None if x_0 is None else self._points("x_0", _plain(x_0), inside=True)

    def _starts(self, rng: np.random.Generator, space: Coordinates, x_0: Any) -> np.ndarray:
        if x_0 is None:
            draws = self._pairing.draw_base(rng, (len(space.features), *self.state.shape))
            return self.state.temperature * flat(draws)
        return space.encode(x_0)

    def _points(self, name: str, x: Any, inside: bool) -> Array:
        """As flat rows."""
        state = self.state
        x = flat(examples(name, by_name(name, x, state.columns), state.shape))
        if inside and not is_tensor(x):
            state.support.require(name, x)
        return x

    def _shaped(self, x: Array) -> Array:
        return library(x).reshape(x, (-1, *x.shape[1:-1], *self.state.shape))

    def _space(
        self, condition: Any, label: Any, guidance: float = 1.0, as_tensors: bool = False
    ) -> tuple[Coordinates, bool]:
        """With a row for each condition asked for; and whether several were passed."""
        state = self.state
        inputs, many = state.conditions.query(condition, label)
        encoded = inputs.get("condition", np.zeros((1, 0)))
        if self.encoder and as_tensors:
            encoded = self.encoder({key: as_tensor(value) for key, value in inputs.items()})
        elif self.encoder:
            encoded = self._encode(inputs)
        features, gaussian = self._split(encoded)
        if gaussian and guidance != 1:
            gaussian = gaussian.guided(guidance)
        return Coordinates(state.scaler, state.support, features, gaussian), many

    def _encode(self, inputs: Inputs) -> np.ndarray:
        names, n_rows = sorted(inputs), len(inputs["condition"])
        encoder: keras.Layer = self.encoder

        def make() -> Any:
            return compiled(lambda *tensors: encoder(dict(zip(names, tensors))), self)

        encode, row_size = self.cached("encode", make), sum(x[0].size for x in inputs.values())
        size = 1 if n_rows == 1 else int(np.clip(_CHUNK_VALUES // 8 // row_size, 1, 256))
        parts = [
            to_numpy(encode(*(padded(inputs[name][start : start + size], size) for name in names)))
            for start in range(0, n_rows, size)
        ]
        return np.concatenate(parts, dtype="float64")[:n_rows]

    def _located(
        self, x: Any, condition: Any, label: Any, guidance: float = 1.0, inside: bool = False
    ) -> tuple[Array, Coordinates]:
        """Flat rows, each with its condition. They are tensors if `x` or the condition is one."""
        x, as_tensors = self._points("x", x, inside), is_tensor(x, condition)
        x = as_tensor(x) if as_tensors else x
        space = self._space(condition, label, guidance, as_tensors)[0]
        return x, space.map(lambda rows: per_row(rows, x))

    def _carry(
        self, x: Any, times: np.ndarray, condition: Any = None, label: Any = None, **options: Any
    ) -> Array:
        x, space = self._located(x, condition, label, options.get("guidance", 1.0), inside=True)
        if not is_tensor(x):
            checks.result_size(*x.shape, len(times) if options.get("every_state") else 1)
        states = self._integrate(space.encode(x), times, space.features, **options)
        return self._shaped(space.decode(states))

    def _generate(
        self,
        n: Any,
        x_0: Any,
        times: np.ndarray,
        condition: Any,
        label: Any,
        seed: Seed,
        **options: Any,
    ) -> np.ndarray:
        """Works in chunks, so that it needs the memory of the result plus a constant."""
        state, rng = self.state, generator(seed)
        x_0 = self._given_starts(x_0)
        if x_0 is not None and n not in (None, len(x_0)):
            raise ValueError(f"n is {n}, but x_0 has {len(x_0)} rows.")
        n = checks.count("n", n, checks.MAX_SAMPLES) if x_0 is None else len(x_0)
        asked, many = self._space(_plain(condition), label, options.get("guidance", 1.0))
        m, states = len(asked.features), (len(times),) if options.get("every_state") else ()
        checks.result_size(m, n, *states, state.size)
        result = np.empty((m * n, *states, state.size))
        width = result[0].size * (state.size if asked.gaussian else 1) + asked.features[0].size // 4
        chunk = max(_CHUNK_VALUES // width // 4096, 1) * 4096
        for start in range(0, len(result), chunk):
            rows = np.arange(start, min(start + chunk, len(result)))
            space = asked.map(operator.itemgetter(rows // n))
            z = self._starts(rng, space, None if x_0 is None else x_0[rows % n])
            result[rows] = space.decode(self._integrate(z, times, space.features, **options))
            if not np.isfinite(result[start : start + chunk]).all():
                raise checks.DivergenceError(
                    "The samples are not finite: the condition lies too far from those of "
                    "training. Check its units, and the order of its columns."
                )
        return result.reshape(*[m] * many, n, *states, *state.shape)

    def _integrate(
        self,
        z: Array,
        times: np.ndarray,
        features: Array,
        solver: str | Solver | None = None,
        guidance: float = 1.0,
        **options: Any,
    ) -> Array:
        """Carry flat rows, in the network's units, through `times`."""
        state = self.state
        context = [features] if state.conditions.width else []
        if guidance != 1:
            if not (context and state.conditions.dropout and np.isfinite(guidance)) or state.jumps:
                raise ValueError(
                    "guidance must be a finite number, and needs a conditional flow that was "
                    "trained with condition_dropout above 0 and is not distilled."
                )
            context.append(guidance * library(z).ones_like(z[:, :1]))
        if state.jumps and solver not in (None, "euler"):
            raise ValueError(
                f"A distilled flow makes its own jumps; it takes no solver {solver!r}."
            )
        width = state.n_units * (state.size if self.network == "conv" else 1)
        integrator = self.cached("sample", lambda: Integrator(self._flat_field, self, width))
        solver = solver or ("euler" if state.jumps else "midpoint")
        return integrator(z, times, context, solver, **options)

    def _flat_field(
        self, x: Tensor, t: Tensor, features: Tensor = None, guidance: Tensor = None
    ) -> Tensor:
        velocity = flat(self._velocity(self._shaped(x), t, features))
        if guidance is None:
            return velocity
        free = self._flat_field(x, t, 0 * features)
        return free + guidance * (velocity - free)


def _squares(layer: keras.Layer) -> Tensor:
    return sum(ops.sum(ops.square(w)) for w in layer.trainable_weights if w.ndim > 1)


def _compared(y: Tensor, y_pred: Any) -> tuple[Tensor, Tensor]:
    return (y_pred["target"], y_pred["velocity"]) if isinstance(y_pred, dict) else (y, y_pred)


def _plain(x: Any) -> Any:
    return to_numpy(x) if is_tensor(x) else x
