"""A generative model of time series, from dilated causal convolutions."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.autoregressive import analogs, steering, validation, wavenet_training
from keras_gen.autoregressive.alignment import aligned
from keras_gen.autoregressive.architecture import Architecture, choose_architecture, not_counts
from keras_gen.autoregressive.blocks import Blocks
from keras_gen.autoregressive.forecaster import Forecaster
from keras_gen.autoregressive.generation import Generator
from keras_gen.autoregressive.heads import HEADS
from keras_gen.autoregressive.outlook import Outlook
from keras_gen.autoregressive.panel import Panel
from keras_gen.autoregressive.windows import WindowDataset
from keras_gen.backend.compiling import Tensor, compiled
from keras_gen.training.losses import WeightedLoss
from keras_gen.training.plan import Job, Plan, adam

_LEAST_VALUES = 12
_HARMLESS = 0.02  # a loss of held-out score that is likely noise


@keras.saving.register_keras_serializable("keras_gen")
class WaveNet(Forecaster):
    """One model for many series, trained by likelihood (van den Oord et al. 2016).

    Args:
        season: The number of steps in a cycle. If None it comes from the dates, or is 1.
        head: "gaussian", "student_t", "mixture", "negative_binomial", "quantized" or "flow".
            "auto" is "negative_binomial" for counts with many zeros, else "student_t".
        n_units, n_layers: The size of the network; chosen from the data if None.
        seed: Fixes the first weights and the batches.
    """

    Learned = Architecture

    def __init__(
        self,
        season: int | None = None,
        head: str = "auto",
        n_units: int | None = None,
        n_layers: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        self.season = checks.optional_count("season", season, checks.MAX_ORDER)
        self.head = checks.option("head", head, ["auto", *HEADS])
        self.n_units = checks.optional_count("n_units", n_units)
        self.n_layers = checks.optional_count("n_layers", n_layers)

    @property
    def receptive_field(self) -> int:
        """How many of the latest values a forecast depends on."""
        self.require_trained()
        learned = self.learned
        return max(learned.receptive_field, learned.analogs.length if learned.steered else 0)

    def make_layers(self) -> None:
        rng = np.random.default_rng(self.seed)
        self.blocks = Blocks(self.learned, rng)
        self.outlook = self.learned.analogs and Outlook(self.learned.analogs, rng)

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        """The loss of each value of each window after its first, `(batch, time, channels)`."""
        losses = self.blocks.head.loss(self.predictions(inputs), inputs["change"])
        if not self.outlook:
            return losses
        extra = self.outlook.training_loss(inputs["outlook"])
        return losses + (extra - ops.stop_gradient(extra))  # trained, but not reported

    def predictions(self, inputs: dict[str, Tensor]) -> Any:
        guesses, order = inputs["guesses"], self.learned.reach + 1
        state = self.blocks.state(guesses, inputs["side"], self.blocks.window_taps)
        (_, state), (_, guesses) = aligned(guesses, state, order), aligned(guesses, guesses, order)
        return self.blocks.predict(
            state, guesses, inputs["level"], inputs["unit"], inputs.get("noise")
        )

    def default_loss(self) -> keras.Loss:
        return WeightedLoss()

    def plan(self, job: Job) -> Plan:
        panel, held, cuts = self.training_and_validation(job)
        self.check_history(panel)
        longest = max(panel.series, key=lambda series: np.isfinite(series.values).sum())
        least = max(_LEAST_VALUES, 2 * (self.season or 0))
        panel.with_series([longest]).require_length(
            least, f"WaveNet with season {self.season or 1}"
        )
        is_new = not self.progress.trained
        plain = not isinstance(job.data, WindowDataset)
        if not self.built:
            self.adopt(self._architecture(panel, rehearsed=plain and job.may_hold_out))
        self.learned = dataclasses.replace(self.learned, widening=[], steered=False)
        season = self.learned.lags.season
        keras_validation = held and self._windows(job.validation_data, held, None, cuts)
        if held is None and plain and job.may_hold_out:
            held, cuts = panel, validation.held_out_cuts(panel, season)
            panel = panel.until(cuts)

        dataset = self._windows(job.data, panel, job.batch_size)
        n_targets = int(panel.lengths.sum())
        if is_new:
            self.blocks.start_from(*wavenet_training.linear_start(dataset, self.learned, n_targets))
        steps = int(np.clip(5 * math.sqrt(n_targets), 100, 2000))
        steps *= 1 if self.blocks.head.symmetric else 3  # a shape takes longer to learn
        if plain:
            dataset.n_batches = 10 * math.ceil(steps / 80)
        # What helps one step ahead on little data harms whole forecasts, so decay holds it back.
        plenty = n_targets / 40_000
        decay = min(3 / max(plenty**0.5, plenty**1.5), 50)
        spared = [self.blocks.last.bias, *self.blocks.head.weights]
        optimizer = adam(0.004, decay, spared + (self.outlook.spared if self.outlook else []))
        plan = Plan(dataset, steps, optimizer, keras_validation, tolerance=0.03, patience=4)
        if held is not None and cuts is not None and job.may_hold_out:
            self._watch(plan, validation.Rehearsal(held, cuts, self.learned))
        return plan

    def _architecture(self, panel: Panel, rehearsed: bool) -> Architecture:
        chosen = choose_architecture(panel, self.head, self.season, self.n_units, self.n_layers)
        if rehearsed and HEADS[chosen.head].symmetric:
            season = chosen.lags.season
            chosen.analogs = analogs.choose_analogs(
                panel, season, validation.default_horizon(season)
            )
        return chosen

    def _watch(self, plan: Plan, rehearsal: validation.Rehearsal) -> None:
        def rehearse(n_paths: int) -> tuple[float, bool, np.ndarray]:
            """The score and the paths: steered, unless that does clear harm."""
            history, rng = rehearsal.history, np.random.default_rng(0)
            paths = self._generate(history, rehearsal.future, n_paths, rng)
            score = rehearsal.score(paths)
            if self.outlook:
                steered = paths + self._shifts(history, paths, rehearsal.horizon)
                if (steered_score := rehearsal.score(steered)) < score + _HARMLESS:
                    return steered_score, True, steered
            return score, False, paths

        def calibrate() -> None:
            _, steered, paths = rehearse(48)
            widening = rehearsal.widening(paths)
            self.learned = dataclasses.replace(self.learned, widening=widening, steered=steered)

        if np.isfinite(rehearsal.truth).any():
            plan.score = lambda: rehearse(steering.LEAST_PATHS)[0]
            if self.blocks.head.symmetric:
                plan.head_start = rehearsal.doubt * (0.2 + 0.08 * rehearsal.doubt)
                plan.finish = calibrate

    def held_out_batches(self, job: Job) -> WindowDataset:
        self.require_trained()
        return self._windows(job.data, self.panel(job.data, **job.extras), job.batch_size, 0)

    def _windows(
        self, data: Any, panel: Panel, batch_size: Any, first_targets: Any = None
    ) -> WindowDataset:
        """With `first_targets` the windows are for validation, and a few of them will do."""
        if not isinstance(data, WindowDataset):
            first = 0 if first_targets is None else first_targets
            seed = self.seed if first_targets is None else 0
            data = wavenet_training.covering_windows(panel, self.learned, batch_size, seed, first)
            data.n_batches = min(data.n_batches, 10)
        return wavenet_training.bind(data, panel, self.learned)

    def check_history(self, panel: Panel) -> None:
        panel.require_length(1, "WaveNet")
        head = self.learned.head if self.built else self.head
        for series in panel.series if head == "negative_binomial" else []:
            if (wrong := not_counts(series.values)).any():
                raise ValueError(
                    f"The negative binomial head takes counts, but {panel.label(series).lower()} "
                    f"holds {series.values[wrong][0]} at position {np.argwhere(wrong)[0, 0]}."
                )

    def simulate(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        paths = self._generate(history, future, n_paths, rng)
        if self.learned.head == "negative_binomial":
            return np.abs(np.round(paths, out=paths), out=paths)
        if self.learned.steered:
            enough = paths
            if n_paths < steering.LEAST_PATHS:
                near = future[:, : self.learned.analogs.horizon]
                enough = self._generate(history, near, steering.LEAST_PATHS, rng)
            paths += self._shifts(history, enough, future.shape[1])
        return validation.widen(paths, self.learned.widening)

    def _generate(self, *arguments: Any) -> np.ndarray:
        return self.cached("generate", lambda: Generator(self))(*arguments)

    def _shifts(self, history: Panel, paths: np.ndarray, horizon: int) -> np.ndarray:
        def on_tensors(*tensors: Tensor) -> Tensor:
            return self.outlook(dict(zip(analogs.INPUTS, tensors)))

        outlook = self.cached("outlook", lambda: compiled(on_tensors, self))
        return steering.shifts(
            steering.medians(self.learned.analogs, outlook, history), paths, horizon
        )
