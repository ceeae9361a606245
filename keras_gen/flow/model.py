"""Flow matching: learn the velocity that carries a base distribution to the data."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Tensor
from keras_gen.flow import density, distillation, networks, planning, sampling
from keras_gen.flow.bases import Base
from keras_gen.flow.conditions import Conditions
from keras_gen.flow.couplings import COUPLINGS, Coupling
from keras_gen.flow.dataset import examples
from keras_gen.flow.paths import PATHS, Path, combine, resolve
from keras_gen.flow.recipe import LOW_DIMENSION, Layout, Recipe, network_size, warp
from keras_gen.flow.scaling import Scaler
from keras_gen.training.model import GenerativeModel
from keras_gen.training.plan import Job, Plan


@keras.saving.register_keras_serializable("keras_gen")
class FlowMatching(GenerativeModel):
    """A continuous flow trained by flow matching (Lipman et al. 2023).

    Args:
        n_units, n_layers: The size of the network; chosen from the data if None.
        network: "residual", "mlp" (the founding one), "conv", or a Keras model that maps
            `{"x", "t"}`, and `"condition"` if there is one, to the shape of x.
        path: "linear", "cosine", "variance_preserving", "brownian_bridge", or a `Path`.
        coupling: "independent", "ot", "sinkhorn", "paired", or a `Coupling`.
        base: A `Base` to start from in place of the Gaussian. For data, use `fit(x, x_0=)`.
        standardize: Whether the network works on rescaled data.
        time_sampling: "uniform", "late" (dense near t = 1) or "auto". Solver steps follow it.
        condition_dropout: How often training hides the condition, which guidance needs.
        seed: Fixes the first weights and the batches.
    """

    Learned = Layout
    field: keras.Layer
    fit_keywords = ("condition", "label", "x_0")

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

    @property
    def pairs_at_random(self) -> bool:
        return type(self.coupling) is Coupling

    @property
    def starts_as_gaussian(self) -> bool:
        """Whether the default network can start from the exact flow between Gaussians."""
        plain = self.base is None and not self.learned.starts_from_data
        return plain and self.pairs_at_random and self.network in ("residual", "conv")

    @property
    def recipe(self) -> Recipe:
        layout = self.learned
        low = self.network == "residual" and layout.size <= LOW_DIMENSION
        late = self.time_sampling == "late" or (self.time_sampling == "auto" and low)
        average = (
            low
            and self.starts_as_gaussian
            and not (self.probability_path.noisy or layout.conditions.width)
        )
        return Recipe(
            layout.scaler,
            layout.conditions,
            self.probability_path,
            self.coupling,
            self.base,
            late,
            average,
        )

    def plan(self, job: Job) -> Plan:
        if self.learned is not None and self.learned.jumps:
            return distillation.plan_student(self, job)
        return planning.plan_flow(self, job)

    def held_out_batches(self, job: Job) -> Any:
        self.require_trained()
        return planning.held_out(self, job)

    def default_loss(self) -> keras.Loss:
        return keras.losses.MeanSquaredError()

    def learn_shapes(self, input_shape: Any) -> Layout:
        shapes = input_shape if isinstance(input_shape, dict) else {"x_1": input_shape}
        shape, width = tuple(shapes["x_1"][1:]), shapes.get("condition", (0,))[-1]
        conditions = Conditions(Scaler.identity(width) if width else None, [], 0.0)
        units, layers = network_size(self.network, math.prod(shape), width, n_rows=0)
        scaler = Scaler.identity(math.prod(shape))
        return Layout(shape, scaler, conditions, self.n_units or units, self.n_layers or layers)

    def make_layers(self) -> None:
        layout, width = self.learned, self.learned.conditions.width
        sizes = (width, layout.n_units, layout.n_layers, np.random.default_rng(self.seed))
        if self.network == "residual":
            self.field = networks.ResidualMLP(layout.size, *sizes, layout.frequencies)
        elif self.network == "mlp":
            self.field = networks.MLP(layout.size, *sizes)
        elif self.network == "conv":
            self.field = networks.ConvNet(layout.shape, *sizes)
        else:
            self.field = self.network
            x = ops.zeros((2, *layout.shape))
            output = self.field(_inputs(x, ops.zeros((2, 1)), ops.zeros((2, width))))
            if tuple(output.shape) != tuple(x.shape):
                raise ValueError(
                    f"The network must return the shape of x, (batch, *{layout.shape}); "
                    f"it returned (batch, *{tuple(output.shape[1:])})."
                )

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """The velocity at x_t, for a batch of a `CouplingDataset`: in the network's units."""
        inputs = {key: ops.cast(value, "float32") for key, value in inputs.items()}
        t, x_t = inputs["t"], inputs.get("x_t")
        if x_t is None:
            weights = self.probability_path.coefficients(self._like_x(t), ops)
            x_t = combine(weights, inputs["x_1"], inputs["x_0"], inputs.get("noise"))
        return self._velocity(x_t, t, inputs.get("condition"), training)

    def _like_x(self, t: Tensor) -> Tensor:
        return ops.reshape(t, (-1, *[1] * len(self.learned.shape)))

    def _velocity(self, x: Tensor, t: Tensor, condition: Tensor, training: bool = False) -> Tensor:
        jumps = self.learned.jumps
        seen_t = distillation.end_of_jump(t, jumps) if jumps else t
        output = self.field(_inputs(x, seen_t, condition), training=training)
        output = ops.reshape(ops.cast(output, "float32"), (-1, *self.learned.shape))
        if self.starts_as_gaussian and not jumps:
            output = output + self.probability_path.gaussian_gain(self._like_x(t), ops) * x
        return output

    def flat_field(self, x: Tensor, t: Tensor, *context: Tensor) -> Tensor:
        """`context` is nothing, the condition, or the condition and the guidance."""
        shaped = ops.reshape(x, (-1, *self.learned.shape))
        velocity = ops.reshape(self._velocity(shaped, t, context[0] if context else None), x.shape)
        if len(context) < 2:
            return velocity
        free = self.flat_field(x, t, 0 * context[0])
        return free + context[1] * (velocity - free)

    def time_grid(self, steps: int | None = None) -> np.ndarray:
        """The `steps + 1` times, from 0 to 1, at which the solver's steps begin and end."""
        self.require_trained()
        if jumps := self.learned.jumps:
            if steps not in (None, len(jumps) - 1):
                raise ValueError(f"This flow is distilled to {len(jumps) - 1} steps; got {steps}.")
            return np.array(jumps)
        default = 10 if self.network == "residual" and self.probability_path.smooth else 25
        steps = checks.optional_count("steps", steps, checks.MAX_SOLVER_STEPS) or default
        return warp(np.linspace(0, 1, steps + 1), self.recipe.late_times)

    def sample(
        self,
        n: int | None = None,
        steps: int | None = None,
        solver: str | None = None,
        seed: int | None = None,
        *,
        condition: Any = None,
        label: Any = None,
        x_0: Any = None,
        guidance: float = 1.0,
        tolerance: float = 1e-5,
    ) -> np.ndarray:
        """`(n, *shape)` new examples, or `(m, n, *shape)` for m conditions or labels.

        `solver` is "euler", "midpoint" (the default), "heun", "rk4" or "dopri5", which picks its
        own steps to meet `tolerance`. With `x_0`, those points are carried in place of n draws.
        `guidance` above 1 trades variety for a closer match to the condition.
        """
        options = {"solver": solver, "guidance": guidance, "tolerance": tolerance}
        return sampling.generate(
            self, n, x_0, self.time_grid(steps), condition, label, seed, **options
        )

    def trajectories(
        self,
        n: int | None = None,
        steps: int | None = None,
        solver: str | None = None,
        seed: int | None = None,
        *,
        condition: Any = None,
        label: Any = None,
        x_0: Any = None,
        **options: Any,
    ) -> np.ndarray:
        """Like `sample`, with the state at every time of `time_grid`: `(n, steps + 1, *shape)`."""
        options.update(solver=solver, every_state=True)
        return sampling.generate(
            self, n, x_0, self.time_grid(steps), condition, label, seed, **options
        )

    def run(
        self, x: Any, steps: int | None = None, solver: str | None = None, **options: Any
    ) -> np.ndarray:
        """Every state from the starting points `x`, with one condition for all or one for each."""
        return sampling.carry(self, x, self.time_grid(steps), solver, every_state=True, **options)

    def invert(
        self, x: Any, steps: int | None = None, solver: str | None = None, **options: Any
    ) -> np.ndarray:
        """The points of the base that the flow carries to the data `x`."""
        self._require_field("cannot run backward")
        return sampling.carry(self, x, self.time_grid(steps)[::-1], solver, **options)

    def step(
        self, x: Any, t: float, dt: float, solver: str | None = None, **options: Any
    ) -> np.ndarray:
        """The points `x` at time `t`, moved on by one solver step of `dt`."""
        self._require_field("takes no single steps")
        if np.ptp(t) != 0 or not 0 <= np.min(t) <= 1 or not -1e-6 <= np.min(t) + dt <= 1 + 1e-6:
            raise ValueError(f"t must be one time, with t and t + dt in [0, 1]; got {t} and {dt}.")
        return sampling.carry(
            self, x, np.clip(float(np.min(t)) + np.array([0, dt]), 0, 1), solver, **options
        )

    def velocity(self, x: Any, t: float, **options: Any) -> np.ndarray:
        """dx/dt at the points `x` and the time `t`."""
        self._require_field("has no velocity")
        z, conditions = sampling.encoded(
            self, x, options.pop("condition", None), options.pop("label", None)
        )
        slope = (
            sampling.integrate(self, z, np.array([t, t + 1.0]), conditions, "euler", **options) - z
        )
        ahead, behind = (self.learned.scaler.decode(z + side * slope) for side in (1e-3, -1e-3))
        return ((ahead - behind) / 2e-3).reshape(len(z), *self.learned.shape)

    def log_prob(
        self,
        x: Any,
        steps: int | None = None,
        solver: str = "rk4",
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
        layout = self.learned
        if layout.starts_from_data:
            raise ValueError("This flow has no density: it starts from a data set, which has none.")
        if self.base is not None:
            self.base.log_prob(np.zeros((1, *layout.shape)))  # fail before the work
        x = examples("x", x, layout.shape)
        z, conditions = sampling.encoded(self, x, condition, label)
        log_jacobian = layout.scaler.log_jacobian(x)
        integrator = self.cached(
            "density", lambda: density.Density(self.flat_field, self, layout.n_units)
        )
        context = [conditions] if layout.conditions.width else []
        start, change = integrator(
            z, self.time_grid(steps), context, divergence, probes, seed, solver, tolerance
        )
        if self.base is None:
            return density.gaussian_log_prob(start) + change + log_jacobian
        start = layout.scaler.decode(start).reshape(x.shape)
        return self.base.log_prob(start) - layout.scaler.log_jacobian(start) + change + log_jacobian

    def distill(self, steps: int = 2, seed: int | None = None, **fit_arguments: Any) -> Any:
        """A new flow that samples in `steps` network calls, trained to follow this one.

        A conditional flow needs `condition=` or `label=`, and one that starts from data `x_0=`:
        examples of what the new flow will be asked for. Other arguments go to `fit`.
        """
        self._require_field("cannot be distilled again")
        return distillation.distill(self, checks.count("steps", steps, 16), seed, fit_arguments)

    def _require_field(self, lack: str) -> None:
        self.require_trained()
        if self.learned.jumps:
            raise ValueError(f"A distilled flow {lack}: it only jumps. Use the flow it came from.")


def _inputs(x: Tensor, t: Tensor, condition: Tensor) -> dict[str, Tensor]:
    given = condition is not None and condition.shape[-1] > 0
    return {"x": x, "t": t, "condition": condition} if given else {"x": x, "t": t}
