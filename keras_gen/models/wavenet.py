"""A generative model of time series, from dilated causal convolutions."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Function, Tensor, compiled, to_numpy
from keras_gen.backend.tiles import padded
from keras_gen.configurable import register, resolve
from keras_gen.layers.heads import HEADS, Head
from keras_gen.models.forecaster import Forecaster, panel_of
from keras_gen.seeds import generator
from keras_gen.series.alignment import aligned
from keras_gen.series.panel import Panel
from keras_gen.series.wavenet import batches, validation
from keras_gen.series.wavenet.analogs import choose_analogs
from keras_gen.series.wavenet.architecture import (
    Architecture,
    are_sparse_counts,
    choose_architecture,
    not_counts,
)
from keras_gen.series.wavenet.blocks import Blocks
from keras_gen.series.wavenet.generation import Generator
from keras_gen.series.wavenet.outlook import Outlook, outlook_loss
from keras_gen.series.wavenet.steering import LEAST_PATHS, Steering
from keras_gen.series.wavenet.validation import Holdout
from keras_gen.series.windows import WindowDataset
from keras_gen.training.plan import Job, Plan, Selection

LEAST_VALUES = 12  # in the longest series, and two seasons
ZERO_SHARE = 0.1  # with more zeros, a continuous head would collapse onto them
# Training
STEPS_PER_ROOT_VALUE, LEAST_STEPS, MOST_STEPS = 5, 100, 2000  # later steps overfit whole forecasts
SHAPE_STEPS = 3  # times as many for a head that is not symmetric: a shape is slow to learn
N_EPOCHS = 8  # each ends with whole forecasts of the held-out values, which are costly
LEARNING_RATE = 0.004  # a little under a flow's: training starts from a sound linear forecast
# What helps one step ahead on little data harms whole forecasts, so weight decay holds it back.
DECAY, DECAY_VALUES, MOST_DECAY = 3.0, 40_000, 50.0  # the decay, at so many values
# Picking the epoch, by the log of the held-out CRPS
TOLERANCE, PATIENCE = 0.03, 4  # its noise; epochs
MARGIN = (0.2, 0.08)  # over the linear start, by the score's standard error and by its square
HARMLESS = 0.02  # the outlook is used unless it costs more than this, which is likely noise
CALIBRATION_PATHS = 48  # enough for an 80% interval

_VALIDATION_BATCHES = 10
_PREDICTED_AT_ONCE = 256


@register
class WaveNet(Forecaster[Architecture]):
    """One model for many series, trained by likelihood (van den Oord et al. 2016).

    Args:
        season: The number of steps in a cycle. If None it comes from the dates, or is 1.
        head: "gaussian", "student_t", "mixture", "negative_binomial", "quantized", "flow", or a
            `Head`, of which the model makes its own copy. "auto" is "negative_binomial" for
            counts with many zeros, else "student_t".
        n_units, n_layers: The size of the network; chosen from the data if None.
        seed: Fixes the first weights and the batches.
    """

    state_type = Architecture

    def __init__(
        self,
        season: int | None = None,
        head: str | Head = "auto",
        n_units: int | None = None,
        n_layers: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        self.season = checks.optional_count("season", season, checks.MAX_ORDER)
        self.n_units = checks.optional_count("n_units", n_units)
        self.n_layers = checks.optional_count("n_layers", n_layers)
        named = {"auto": None, **HEADS}
        self.head, self._own_head = head if isinstance(head, str) else "", None
        if self.head not in named:
            own = resolve("head", head, named, Head)
            self.head, self._own_head = "", functools.partial(_copy, type(own), own.get_config())

    def arguments(self, **renamed: Any) -> dict[str, Any]:
        return super().arguments(head=self._own_head() if self._own_head else self.head)

    def _new_head(self, name: str, **options: Any) -> Head:
        return (self._own_head or HEADS[name])(**options)

    # What is learned from the data

    def adapt(self, x: Any, **keywords: Any) -> None:
        """Start afresh, with the lags, the head and the size of network that suit this data."""
        panel, name = panel_of(x, **keywords), self.head
        self._require_enough(panel)
        if name == "auto":
            name = "negative_binomial" if are_sparse_counts(panel, ZERO_SHARE) else "student_t"
        head = self._new_head(name)
        chosen = choose_architecture(panel, name, self.season, self.n_units, self.n_layers)
        season, analogs = chosen.lags.season, None
        if head.symmetric:
            analogs = choose_analogs(panel, season, validation.default_horizon(season))
        self.restart(dataclasses.replace(chosen, analogs=analogs, discrete=head.discrete))

    def _require_enough(self, panel: Panel) -> None:
        panel.require_length(1, "WaveNet")
        longest = panel.with_series([max(panel.series, key=lambda series: series.n_known)])
        least = max(LEAST_VALUES, 2 * (self.season or 0))
        longest.require_length(least, f"WaveNet with season {self.season or 1}")

    @property
    def receptive_field(self) -> int:
        """How many of the latest values a forecast depends on."""
        state = self.state
        return max(
            state.receptive_field, state.analogs.length if state.analogs and state.steered else 0
        )

    # The network

    def build(self, input_shape: Any = None) -> None:
        state, rng = self.state, generator(self.seed)
        options = {"channels": state.schema.n_channels, "seed": self.seed}
        options.update(project=False, antithetic=True)
        self.blocks = Blocks(
            state, self._new_head(state.head, **options), rng, dtype=self.dtype_policy
        )
        self.outlook = state.analogs and Outlook(state.analogs, rng)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        if self.built and self.blocks.bounded != self.state.bounded:
            raise ValueError("These weights are of another network: load them into a new WaveNet.")

    def call(self, inputs: dict[str, Any]) -> dict[str, Tensor]:
        """For one of `batches`: the head's `"parameters"` of each change, and `"outlook"`."""
        regressors, order = inputs["regressors"], self.state.reach + 1
        features = self.blocks.state(regressors, inputs["side"], self.blocks.window_taps)
        features, regressors = (aligned(regressors, x, order)[1] for x in (features, regressors))
        outputs = {
            "parameters": self.blocks.predict(features, regressors, inputs["level"], inputs["unit"])
        }
        if self.outlook and "outlook" in inputs:
            outputs["outlook"] = self.outlook.at_origins(inputs["outlook"])
        return outputs

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Any = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """The head's loss of each next value. The outlook's is trained on, but not reported."""
        losses = self.blocks.head.loss(y, y_pred["parameters"], x["noise"])
        losses = losses if sample_weight is None else losses * sample_weight
        if "outlook" in y_pred:
            extra = outlook_loss(x["outlook"], y_pred["outlook"])
            losses = losses + (extra - ops.stop_gradient(extra))
        return self.reduce_loss(losses)

    def compute_metrics(self, x: Any, y: Tensor, y_pred: Any, sample_weight: Tensor = None) -> Any:
        """Compiled metrics compare each change with its predicted location."""
        by_time = None if sample_weight is None else ops.mean(sample_weight, axis=-1)
        return super().compute_metrics(x, y, y_pred["parameters"][..., 0], by_time)

    # Training

    def batches(self, x: Any, batch_size: int | None = None, **keywords: Any) -> WindowDataset:
        return self._windows(self.prepare(x, **keywords), batch_size, self.seed, with_outlook=True)

    def validation_batches(
        self, data: Any, batch_size: int | None = None, first_targets: Any = 0
    ) -> WindowDataset:
        windows = self._windows(data, batch_size, 0, first_targets)
        return (
            windows
            if windows.given
            else windows.replace(n_batches=min(len(windows), _VALIDATION_BATCHES))
        )

    def _windows(
        self, data: Any, batch_size: int | None, seed: int, first_targets: Any = 0, **options: Any
    ) -> WindowDataset:
        panel = self.panel(data)
        self.check_history(panel)
        if not isinstance(data, WindowDataset):
            data = batches.covering_windows(panel, self.state, batch_size, seed, first_targets)
        return batches.bind(data, panel, self.state, self.blocks.head.draw_noise, **options)

    def plan(self, job: Job) -> Plan:
        data, given, cuts = self.split(job)
        panel, plain, stretches = self.panel(data), isinstance(data, Panel), None
        self._require_enough(panel)
        held = None if given is None else self.panel(given)
        keras_validation = None if given is None else self.validation_batches(given, None, cuts)
        if held is None and plain:
            cuts, ends = stretches = validation.held_out_stretches(panel, self.state.lags.season)
            held = panel.until(ends)
        windows = self._windows(
            data, job.batch_size, self.seed, with_outlook=True, held_out=stretches
        )

        n_values, symmetric = int(panel.lengths.sum()), self.blocks.head.symmetric
        if not self.trained:
            self.blocks.start_from(*batches.linear_start(windows, self.state, n_values))
        steps = int(np.clip(STEPS_PER_ROOT_VALUE * math.sqrt(n_values), LEAST_STEPS, MOST_STEPS))
        steps *= 1 if symmetric else SHAPE_STEPS
        if plain:
            windows = windows.replace(n_batches=10 * math.ceil(steps / N_EPOCHS / 10))
        plenty = n_values / DECAY_VALUES
        decay = min(DECAY / max(plenty**0.5, plenty**1.5), MOST_DECAY)
        no_decay = self.blocks.no_decay + (self.outlook.no_decay if self.outlook else [])

        holdout = None if held is None else Holdout(held, cuts + 0 * held.lengths, self.state)
        selection = None
        if holdout and np.isfinite(holdout.truth).any():
            error = holdout.standard_error
            selection = Selection(
                lambda: holdout.score(self._held_out_paths(holdout, LEAST_PATHS)[0]),
                TOLERANCE,
                PATIENCE,
                MARGIN[0] * error + MARGIN[1] * error**2 if symmetric else None,
            )
        finish = functools.partial(
            self._calibrate, holdout if selection and symmetric else None, held
        )
        return Plan(
            windows, steps, LEARNING_RATE, decay, no_decay, keras_validation, selection, finish
        )

    def _held_out_paths(self, holdout: Holdout, n_paths: int) -> tuple[np.ndarray, bool]:
        """Paths, and whether they are steered: they are unless that does clear harm."""
        paths = self._generate(holdout.history, holdout.future, n_paths, np.random.default_rng(0))
        if self.outlook:
            steered = paths + self._steering(holdout.history, paths, holdout.horizon)
            if holdout.score(steered) < holdout.score(paths) + HARMLESS:
                return steered, True
        return paths, False

    def _calibrate(self, holdout: Holdout | None, held: Any) -> None:
        widening, steered = np.ones(0), False
        if holdout:
            paths, steered = self._held_out_paths(holdout, CALIBRATION_PATHS)
            widening = holdout.widening(paths)
        if (widening > 1).any():
            # The held-out stretch may have been wild for all series at once, so ask earlier ones.
            earlier = Holdout(held, held.lengths * 2 // 3, self.state)
            then = earlier.widening(self._held_out_paths(earlier, CALIBRATION_PATHS)[0])
            then = np.maximum(np.interp(range(len(widening)), range(len(then)), then), 1)
            widening = np.minimum(widening, np.sqrt(widening * then))
        self.set_state(dataclasses.replace(self.state, widening=widening.tolist(), steered=steered))

    # Sampling

    def check_history(self, panel: Panel) -> None:
        panel.require_length(1, "WaveNet")
        for series in panel.series if self.state.takes_counts else []:
            for start, chunk in checks.row_chunks(series.values):
                if (wrong := not_counts(chunk)).any():
                    label, place = panel.label(series).lower(), start + np.argwhere(wrong)[0, 0]
                    raise ValueError(
                        f"This model's head takes counts, but {label} holds {chunk[wrong][0]} at "
                        f"position {place}."
                    )

    def simulate(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        state, paths = self.state, self._generate(history, future, n_paths, rng)
        if state.takes_counts:
            return np.abs(np.round(paths, out=paths), out=paths)
        if state.analogs and state.steered:
            near, few = future[:, : state.analogs.horizon], n_paths < LEAST_PATHS
            enough = self._generate(history, near, LEAST_PATHS, rng) if few else paths
            paths += self._steering(history, enough, future.shape[1])
        return validation.widen(paths, state.widening)

    def next_values(self, panel: Panel) -> list[np.ndarray]:
        self.check_history(panel)
        windows, names = batches.Windows(panel, self.state), ("regressors", "side", "level", "unit")
        network = self.cached(
            "predict", lambda: self._compiled(lambda *x: self(dict(zip(names, x)))["parameters"])
        )
        which = np.repeat(np.arange(len(panel.series)), panel.lengths)
        times, size, parts = (
            np.concatenate([np.arange(n) for n in panel.lengths]),
            _PREDICTED_AT_ONCE,
            [],
        )
        for rows in (slice(start, start + size) for start in range(0, len(which), size)):
            inputs, _, latest, unit = windows(which[rows], times[rows], 1)
            parameters = to_numpy(network(*(padded(inputs[name], size) for name in names)))
            parts.append((latest + unit * self.blocks.head.mean(parameters[: len(unit)]))[:, 0])
        return np.split(np.concatenate(parts), np.cumsum(panel.lengths)[:-1])

    def _compiled(self, function: Function) -> Function:
        return compiled(function, self)

    def _generate(self, *arguments: Any) -> np.ndarray:
        """Like `simulate`, before steering and calibration."""
        function = self.cached("paths", lambda: Generator(self.blocks, self._compiled))
        return function(self.state, *arguments)

    def _steering(self, *arguments: Any) -> np.ndarray:
        assert self.state.analogs
        make = functools.partial(Steering, self.state.analogs, self.outlook, self._compiled)
        return self.cached("steering", make)(*arguments)


def _copy(kind: type[Head], config: dict[str, Any], **options: Any) -> Head:
    return kind.from_config({**config, **options})
