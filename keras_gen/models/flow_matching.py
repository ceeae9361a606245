"""Flow matching: learn the velocity that carries a base distribution to the data."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Tensor
from keras_gen.configurable import register, resolve
from keras_gen.flows import distillation
from keras_gen.flows.bases import Base
from keras_gen.flows.conditions import Conditions, per_row
from keras_gen.flows.couplings import COUPLINGS, Coupling
from keras_gen.flows.dataset import CouplingDataset, Pairing, examples
from keras_gen.flows.density import Density, gaussian_log_prob
from keras_gen.flows.distillation import JumpDataset
from keras_gen.flows.integration import Integrator
from keras_gen.flows.matching import FlowMatcher
from keras_gen.flows.paths import PATHS, Path, along_batch
from keras_gen.flows.scaling import Scaler, flat, representative_rows
from keras_gen.flows.solvers import Solver
from keras_gen.layers import ConvVelocity, MLPVelocity, ResidualVelocity
from keras_gen.layers.fourier import features_at, significant_frequencies
from keras_gen.layers.velocity import image_shape, velocity_inputs, velocity_shapes
from keras_gen.models.base import GenerativeModel
from keras_gen.seeds import Seed, generator
from keras_gen.training.plan import Job, Plan, Selection, epoch_length
from keras_gen.training.rows import hold_out

# Scaling
MAX_KURTOSIS = 12.0  # heavier tails are compressed, or a few rows would set the scale
ROWS_TO_WHITEN = 3  # per dimension: with fewer, the correlations are mostly noise
MAX_SHIFT = 5.0  # in spreads: a later fit does not reach data that lies further off
# The network
LOW_DIMENSION = 8  # up to here, Fourier features, late times and stable targets pay
N_FREQUENCIES = 32  # half as many again are only a little sharper, and slower
FIXED_SIZES = {"mlp": (64, 8), "conv": (24, 3)}  # the classic recipe's; enough for 8 × 8 digits
NARROW_UP_TO = 4  # inputs, for which 64 units do; more get 128
WIDE_FROM = 200_000  # rows, which can pay for twice the units
CONDITION_DROPOUT = 0.1  # enough to learn the unconditional field that guidance needs
# Training
BATCH_SIZE, CONV_BATCH_SIZE = 512, 64  # an image costs many times what a point does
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

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@register
class FlowMatching(GenerativeModel[FlowState]):
    """A continuous flow trained by flow matching (Lipman et al. 2023).

    A network v(x, t) learns the velocity of x_t = α(t) x_1 + σ(t) x_0, where x_0 is drawn from
    the base and x_1 from the data. Following v from t = 0 to 1 turns the base into the data.

    `fit` takes `(n, *shape)` examples, and for each of them optionally a `condition` vector, a
    class `label`, a `sample_weight`, and `x_0`, a second data set to start from.

    Args:
        n_units, n_layers: The size of the network; chosen from the data if None.
        network: "residual", "mlp" (the classic one), "conv", or a Keras layer that maps
            `{"x", "t"}`, and `"condition"` if there is one, to the shape of x.
        path: "linear", "cosine", "variance_preserving", "brownian_bridge", or a `Path`.
        coupling: "independent", "ot", "sinkhorn", "paired", or a `Coupling`.
        base: A `Base` to start from in place of the Gaussian. For data, use `fit(x, x_0=)`.
        standardize: Whether the network works on rescaled data.
        time_sampling: "uniform", "late" (dense near t = 1) or "auto". Solver steps follow it.
        condition_dropout: How often training hides the condition, which guidance needs.
        seed: Fixes the first weights and the batches.
    """

    state_type = FlowState
    data_keywords = ("condition", "label", "x_0", "sample_weight")
    dataset_type = (CouplingDataset, JumpDataset)
    field: keras.Layer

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
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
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

    def arguments(self, **renamed: Any) -> dict[str, Any]:
        return super().arguments(path=self.probability_path)  # Keras owns `path`

    # What is learned from the data

    def prepare(self, x: Any, **keywords: Any) -> Any:
        if isinstance(x, self.dataset_type):
            return x
        return CouplingDataset(x, self._batch_size, seed=self.seed, **keywords)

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
        shape, scaler, conditions = data.x.shape[1:], self._scaler(data), self._conditions(data)
        size, frequencies = math.prod(shape), None
        # Frequencies come from the marginal, which says little about the shape given a vector.
        if self.network == "residual" and size <= LOW_DIMENSION and data.condition is None:
            z = scaler.encode(representative_rows(data.x))
            frequencies = significant_frequencies(z, N_FREQUENCIES)
        sizes = self._network_size(size, conditions.width, data.n_rows)
        from_data = data.x_0 is not None
        self.restart(
            FlowState(shape, scaler, conditions, *sizes, frequencies, from_data, exact_sine=True)
        )

    def _scaler(self, data: CouplingDataset) -> Scaler:
        x, starts, shape = data.x, data.x_0, data.x.shape[1:]
        if not self.standardize:
            return Scaler.identity(math.prod(shape))
        if self.base is not None:
            starts = self.base.sample(np.random.default_rng(0), (1000, *shape))
        if starts is not None:  # one map for both ends, so that distances between them keep meaning
            x = np.concatenate([representative_rows(x), representative_rows(starts)])
        ours = isinstance(self.network, str)
        if self.network == "conv" or (len(shape) > 1 and not ours):
            return Scaler.linear(x, image_shape(shape)[-1] if len(shape) <= 3 else shape[-1])
        if starts is not None or type(self.coupling) is not Coupling:
            return Scaler.linear(x)
        return Scaler.gaussianizing(x, MAX_KURTOSIS, ours and len(x) >= ROWS_TO_WHITEN * x[0].size)

    def _conditions(self, data: CouplingDataset) -> Conditions:
        scaler, dropout = None, self.condition_dropout
        if data.condition is not None:
            scaler = Scaler.identity(data.condition.shape[1])
            if self.standardize:
                scaler = Scaler.gaussianizing(data.condition, MAX_KURTOSIS, whiten=False)
        if dropout is None:  # hiding a vector adds a flag, which a user's network would not expect
            dropout = CONDITION_DROPOUT * (isinstance(self.network, str) or data.label is not None)
        return Conditions.learn(scaler, data.label, dropout)

    def _network_size(self, size: int, n_conditions: int, n_rows: int) -> tuple[int, int]:
        units = (64 if size + n_conditions <= NARROW_UP_TO else 128) * (1 + (n_rows >= WIDE_FROM))
        units = min(max(units, 64 * math.ceil(1.5 * size / 64)), 1024)  # wider than the data
        layers = 4 if n_conditions or size <= LOW_DIMENSION else 3
        if isinstance(self.network, str):
            units, layers = FIXED_SIZES.get(self.network, (units, layers))
        return self.n_units or units, self.n_layers or layers

    @property
    def _batch_size(self) -> int:
        return CONV_BATCH_SIZE if self.network == "conv" else BATCH_SIZE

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
        return Pairing(state.scaler, state.conditions, self.matcher, self.coupling, self.base)

    # The network

    def build(self, input_shape: Any = None) -> None:
        """Before `adapt`, from the shape of x or of a batch: a `fit` on data then builds anew."""
        if not self.has_state:
            self.set_state(self._unscaled(input_shape))
        state = self.state
        size: dict[str, Any] = {"n_units": state.n_units, "n_layers": state.n_layers}
        size.update(seed=self.seed, dtype=self.dtype_policy)
        if self.network == "residual":
            fourier = features_at(state.frequencies, state.exact_sine)
            self.field = ResidualVelocity(state.size, fourier=fourier, **size)
        elif isinstance(self.network, str):
            self.field = (MLPVelocity if self.network == "mlp" else ConvVelocity)(**size)
        else:
            self.field, x = self.network, ops.zeros((2, *state.shape))
            t, condition = ops.zeros((2, 1)), ops.zeros((2, state.conditions.width))
            if (shape := tuple(self.field(velocity_inputs(x, t, condition)).shape)) != x.shape:
                raise ValueError(
                    f"The network must return the shape of x, (batch, *{state.shape}); "
                    f"it returned (batch, *{shape[1:]})."
                )
        if not self.field.built:
            self.field.build(velocity_shapes(state.shape, state.conditions.width))

    def _unscaled(self, input_shape: Any) -> FlowState:
        if input_shape is None:
            raise ValueError("To build before adapt or fit, give the shape of x: (None, *shape).")
        shapes = input_shape if isinstance(input_shape, dict) else {"x": input_shape}
        shape = tuple((shapes.get("x_1") or shapes["x"])[1:])
        size, width = math.prod(shape), shapes.get("condition", (0,))[-1]
        conditions = Conditions(Scaler.identity(width) if width else None, [], 0.0)
        sizes = self._network_size(size, width, n_rows=0)
        return FlowState(shape, Scaler.identity(size), conditions, *sizes, exact_sine=True)

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """The velocity at time `"t"` and at `"x"`, or between `"x_0"` and `"x_1"`.

        All is in the network's units, as in `batches`. `velocity` works in yours.
        """
        if not isinstance(inputs, dict):
            raise ValueError('A flow is called on a dictionary: {"x", "t"} or {"x_0", "x_1", "t"}.')
        inputs = {key: ops.cast(value, "float32") for key, value in inputs.items()}
        t, x = inputs["t"], inputs.get("x")
        if x is None:
            ends = inputs["x_0"], inputs["x_1"]
            x = self.probability_path.interpolate(*ends, t, inputs.get("noise"))
        seen = distillation.end_of_jump(t, self.state.jumps) if self.state.jumps else t
        output = self.field(velocity_inputs(x, seen, inputs.get("condition")), training=training)
        return self.matcher.velocity(ops.cast(output, "float32"), x, t)

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """The mean squared error of the velocity, unless another loss was compiled."""
        if self.loss is not None:
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        return self.reduce_loss(ops.square(y_pred - ops.cast(y, "float32")), sample_weight)

    # Training

    def batches(self, x: Any, batch_size: int | None = None, **keywords: Any) -> Any:
        data, state = self.prepare(x, **keywords), self.state
        if isinstance(data, JumpDataset) != bool(state.jumps):
            raise ValueError(
                "A distilled flow cannot learn from data. Fit its teacher, then distill."
            )
        if state.jumps:
            return data
        if data.x.shape[1:] != state.shape:
            raise ValueError(
                f"This flow models examples of shape {state.shape}; got {data.x.shape[1:]}."
            )
        if state.starts_from_data != (data.x_0 is not None):
            needs = "needs" if state.starts_from_data else "was trained without"
            raise ValueError(f"This flow {needs} x_0=, a second data set to start from.")
        return data.paired_by(self._pairing).replace(batch_size=batch_size or data.batch_size)

    def plan(self, job: Job) -> Plan:
        state, rows = self.state, self.batches(job.data, job.batch_size)
        if state.jumps:
            return Plan(rows, STUDENT_STEPS, STUDENT_LEARNING_RATE)
        state.scaler.require_fit("x", rows.x, self._scaler(rows), MAX_SHIFT)
        if state.conditions.scaler and (own := self._conditions(rows).scaler):
            state.conditions.scaler.require_fit("condition", rows.condition, own, MAX_SHIFT)
        steps = default_steps(rows.n_rows) * (CONDITIONAL_STEPS if state.conditions.width else 1)
        if not rows.given:
            rows = rows.replace(n_batches=epoch_length(steps))
        few = not rows.given and rows.n_rows < ROWS_PER_WEIGHT * self.count_params()
        rows, validation, watched = hold_out(rows, self.held_out(job), job.validation_split, few)
        selection = None
        if watched is not None:
            margin = 0.0 if self.matcher.gaussian_skip else None
            selection = Selection(self.loss_on(watched, self._nats), TOLERANCE, PATIENCE, margin)
        rate = STABLE_LEARNING_RATE if self.matcher.reference_size else LEARNING_RATE
        rate *= math.sqrt(64 / state.n_units)
        return Plan(rows, steps, rate, validation=validation, selection=selection)

    def _nats(self, x: dict[str, Tensor], y: Tensor, y_pred: Tensor) -> Tensor:
        return along_batch(self.matcher.likelihood_weights(x["t"]), y, ops) * ops.square(y_pred - y)

    # Sampling

    def time_grid(self, steps: int | None = None) -> np.ndarray:
        """The `steps + 1` times, from 0 to 1, at which the solver's steps begin and end."""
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
            condition, label: One, or m of them.
            x_0: Points to carry, in place of n draws of the base.
            guidance: Above 1, it trades variety for a closer match to the condition.
            tolerance: Of a solver that picks its own steps, such as "dopri5".

        Returns:
            `(n, *shape)`, or `(m, n, *shape)` for m conditions or labels.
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
        """Like `sample`, with the state at every time of `time_grid`: `(n, steps + 1, *shape)`."""
        options.update(solver=solver, every_state=True)
        return self._generate(n, x_0, self.time_grid(steps), condition, label, seed, **options)

    def predictions(self, x: Any, **options: Any) -> np.ndarray:
        """Where the flow carries the points `x`, with one condition for all or one for each."""
        return self._carry(x, self.time_grid(), **options)

    def run(
        self, x: Any, steps: int | None = None, solver: Any = None, **options: Any
    ) -> np.ndarray:
        """Every state from the starting points `x`, with one condition for all or one for each."""
        return self._carry(x, self.time_grid(steps), solver=solver, every_state=True, **options)

    def invert(
        self, x: Any, steps: int | None = None, solver: Any = None, **options: Any
    ) -> np.ndarray:
        """The points of the base that the flow carries to the data `x`."""
        self._require_field("cannot run backward")
        return self._carry(x, self.time_grid(steps)[::-1], solver=solver, **options)

    def step(self, x: Any, t: float, dt: float, solver: Any = None, **options: Any) -> np.ndarray:
        """The points `x` at time `t`, moved on by one solver step of `dt`."""
        self._require_field("takes no single steps")
        if np.ptp(t) != 0 or not 0 <= np.min(t) <= 1 or not -1e-6 <= np.min(t) + dt <= 1 + 1e-6:
            raise ValueError(f"t must be one time, with t and t + dt in [0, 1]; got {t} and {dt}.")
        times = np.clip(float(np.min(t)) + np.array([0, dt]), 0, 1)
        return self._carry(x, times, solver=solver, **options)

    def velocity(
        self, x: Any, t: float, *, condition: Any = None, label: Any = None, **options: Any
    ) -> np.ndarray:
        """dx/dt at the points `x` and the time `t`."""
        self._require_field("has no velocity")
        z, conditions = self._encoded(x, condition, label)
        slope = self._integrate(z, np.array([t, t + 1.0]), conditions, "euler", **options) - z
        ahead, behind = (self.state.scaler.decode(z + side * slope) for side in (1e-3, -1e-3))
        return ((ahead - behind) / 2e-3).reshape(len(z), *self.state.shape)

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
        """The log density of each row of `x`, with one condition for all or one for each.

        `divergence` is "exact", "hutchinson" (unbiased, from `probes` random directions that
        `seed` fixes), or "auto": exact up to 16 dimensions.
        """
        self._require_field("has no density")
        state, scaler = self.state, self.state.scaler
        if state.starts_from_data:
            raise ValueError("This flow has no density: it starts from a data set, which has none.")
        if self.base is not None:
            self.base.log_prob(np.zeros((1, *state.shape)))  # fail before the work
        x = examples("x", x, state.shape)
        (z, conditions), log_jacobian = self._encoded(x, condition, label), scaler.log_jacobian(x)
        density = self.cached("density", lambda: Density(self._flat_field, self, state.n_units))
        context = [conditions] if state.conditions.width else []
        start, change = density(
            z, self.time_grid(steps), context, divergence, probes, seed, solver, tolerance
        )
        if self.base is None:
            return gaussian_log_prob(start) + change + log_jacobian
        start = scaler.decode(start).reshape(x.shape)
        return self.base.log_prob(start) - scaler.log_jacobian(start) + change + log_jacobian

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
        """A new flow that samples in `steps` network calls, trained to follow this one.

        A conditional flow needs `condition=` or `label=`, and one that starts from data `x_0=`:
        examples of what the new flow will be asked for. Other arguments go to `fit`.
        """
        self._require_field("cannot be distilled again")
        state, steps = self.state, checks.count("steps", steps, 16)
        student = self.from_config({**self.get_config(), "seed": seed, "name": None})
        rng, n = generator(student.seed), int(np.clip(TEACHER_VALUES // state.size, 8192, 400_000))
        asked = state.conditions.query(condition, label)[0]
        conditions = asked[rng.integers(len(asked), size=n)]
        x_0 = self._given_starts(x_0)
        jumps = FlowMatcher(time_power=2).time_grid(steps)
        states = distillation.states_at(
            jumps,
            self._starts(rng, n, None if x_0 is None else rng.choice(x_0, n)),
            lambda z, times: self._integrate(z, times, conditions),
            max(TEACHER_STEPS // steps, 2),
        )
        units = state.n_units if self.network == "conv" else max(state.n_units, STUDENT_UNITS)
        student.restart(dataclasses.replace(state, n_units=units, jumps=jumps.tolist()))
        batches = JumpDataset(
            states, jumps, conditions, batch_size or self._batch_size, student.seed
        )
        student.fit(batches, **fit_arguments)
        return student

    def _require_field(self, lack: str) -> None:
        self.require_trained()
        if self.state.jumps:
            raise ValueError(f"A distilled flow {lack}: it only jumps. Use the flow it came from.")

    def _given_starts(self, x_0: Any) -> np.ndarray | None:
        if x_0 is None and self.state.starts_from_data:
            raise ValueError("This flow starts from a data set: pass its points as x_0=.")
        return None if x_0 is None else examples("x_0", x_0, self.state.shape)

    def _starts(self, rng: np.random.Generator, n: int, x_0: np.ndarray | None) -> np.ndarray:
        if x_0 is None:
            return self._pairing.draw_base(rng, (n, *self.state.shape))
        return self.state.scaler.encode(x_0)

    def _encoded(self, x: Any, condition: Any, label: Any) -> tuple[np.ndarray, np.ndarray]:
        state = self.state
        z = flat(state.scaler.encode(examples("x", x, state.shape)))
        return z, per_row(state.conditions.query(condition, label)[0], len(z))

    def _carry(
        self, x: Any, times: np.ndarray, condition: Any = None, label: Any = None, **options: Any
    ) -> np.ndarray:
        z, conditions = self._encoded(x, condition, label)
        checks.result_size(*z.shape, len(times) if options.get("every_state") else 1)
        states = self.state.scaler.decode(self._integrate(z, times, conditions, **options))
        return states.reshape(*states.shape[:-1], *self.state.shape)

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
        conditions, many = state.conditions.query(condition, label)
        states = (len(times),) if options.get("every_state") else ()
        checks.result_size(len(conditions), n, *states, state.size)
        result = np.empty((len(conditions) * n, *states, state.size))
        chunk = max(_CHUNK_VALUES // result[0].size // 4096, 1) * 4096
        for start in range(0, len(result), chunk):
            rows = np.arange(start, min(start + chunk, len(result)))
            z = self._starts(rng, len(rows), None if x_0 is None else x_0[rows % n])
            ends = self._integrate(flat(z), times, conditions[rows // n], **options)
            result[start : start + chunk] = state.scaler.decode(ends)
        return result.reshape(*[len(conditions)] * many, n, *states, *state.shape)

    def _integrate(
        self,
        z: np.ndarray,
        times: np.ndarray,
        conditions: np.ndarray,
        solver: str | Solver | None = None,
        guidance: float = 1.0,
        **options: Any,
    ) -> np.ndarray:
        """Carry flat rows, in the network's units and with encoded conditions, through `times`."""
        state = self.state
        context = [conditions] if state.conditions.width else []
        if guidance != 1:
            if not (context and state.conditions.dropout and np.isfinite(guidance)) or state.jumps:
                raise ValueError(
                    "guidance must be a finite number, and needs a conditional flow that was "
                    "trained with condition_dropout above 0 and is not distilled."
                )
            context.append(np.full((len(z), 1), guidance))
        if state.jumps and solver not in (None, "euler"):
            raise ValueError(
                f"A distilled flow makes its own jumps; it takes no solver {solver!r}."
            )
        width = state.n_units * (state.size if self.network == "conv" else 1)
        integrator = self.cached("sample", lambda: Integrator(self._flat_field, self, width))
        solver = solver or ("euler" if state.jumps else "midpoint")
        return integrator(z, times, context, solver, **options)

    def _flat_field(
        self, x: Tensor, t: Tensor, condition: Tensor = None, guidance: Tensor = None
    ) -> Tensor:
        inputs = velocity_inputs(ops.reshape(x, (-1, *self.state.shape)), t, condition)
        velocity = ops.reshape(self.call(inputs), x.shape)
        if guidance is None:
            return velocity
        free = self._flat_field(x, t, 0 * condition)
        return free + guidance * (velocity - free)
