"""From WaveNet's arguments and its series to an architecture and a training plan."""

import dataclasses
import math
from typing import Any

import numpy as np

from keras_gen.autoregressive.series.panel import Panel
from keras_gen.autoregressive.wavenet import training, validation
from keras_gen.autoregressive.wavenet.analogs import choose_analogs
from keras_gen.autoregressive.wavenet.architecture import Architecture, choose_architecture
from keras_gen.autoregressive.wavenet.heads import HEADS
from keras_gen.autoregressive.wavenet.steering import LEAST_PATHS
from keras_gen.autoregressive.wavenet.validation import Rehearsal
from keras_gen.autoregressive.windows import WindowDataset
from keras_gen.training.plan import Job, Plan, adam

Model = Any  # a WaveNet, which imports this module
_LEAST_VALUES = 12
_CALIBRATION_PATHS = 48
_HARMLESS = 0.02  # a loss of held-out score that is likely noise


def plan_wavenet(model: Model, job: Job) -> Plan:
    panel, held, cuts = model.training_and_validation(job)
    model.check_history(panel)
    longest = panel.with_series([max(panel.series, key=lambda series: series.n_known)])
    least = max(_LEAST_VALUES, 2 * (model.season or 0))
    longest.require_length(least, f"WaveNet with season {model.season or 1}")
    plain = not isinstance(job.data, WindowDataset)
    if not model.built:
        model.adopt(_architecture(model, panel, rehearsed=plain and job.may_hold_out))
    model.learned = dataclasses.replace(model.learned, widening=[], steered=False)
    keras_validation = held and windows(model, job.validation_data, held, None, cuts)
    if held is None and plain and job.may_hold_out:
        held, cuts = panel, validation.held_out_cuts(panel, model.learned.lags.season)
        panel = panel.until(cuts)

    dataset, n_targets = windows(model, job.data, panel, job.batch_size), int(panel.lengths.sum())
    if not model.progress.trained:
        model.blocks.start_from(*training.linear_start(dataset, model.learned, n_targets))
    steps = int(np.clip(5 * math.sqrt(n_targets), 100, 2000))
    steps *= 1 if model.blocks.head.symmetric else 3  # a shape takes longer to learn
    if plain:
        dataset.n_batches = 10 * math.ceil(steps / 80)
    # What helps one step ahead on little data harms whole forecasts, so decay holds it back.
    plenty = n_targets / 40_000
    decay = min(3 / max(plenty**0.5, plenty**1.5), 50)
    spared = model.blocks.spared + (model.outlook.spared if model.outlook else [])
    optimizer = adam(0.004, decay, spared)
    plan = Plan(dataset, steps, optimizer, keras_validation, tolerance=0.03, patience=4)
    if held is not None and job.may_hold_out:
        _watch(model, plan, held, cuts)
    return plan


def windows(
    model: Model, data: Any, panel: Panel, batch_size: int | None, first_targets: Any = None
) -> WindowDataset:
    """With `first_targets` the windows are for validation, and a few of them will do."""
    if not isinstance(data, WindowDataset):
        seed, first = (model.seed, 0) if first_targets is None else (0, first_targets)
        data = training.covering_windows(panel, model.learned, batch_size, seed, first)
        data.n_batches = min(data.n_batches, 10)
    return training.bind(data, panel, model.learned)


def _architecture(model: Model, panel: Panel, rehearsed: bool) -> Architecture:
    chosen = choose_architecture(panel, model.head, model.season, model.n_units, model.n_layers)
    if rehearsed and HEADS[chosen.head].symmetric:
        season = chosen.lags.season
        chosen.analogs = choose_analogs(panel, season, validation.default_horizon(season))
    return chosen


def _watch(model: Model, plan: Plan, held: Panel, cuts: np.ndarray) -> None:
    rehearsal = Rehearsal(held, cuts, model.learned)
    if np.isfinite(rehearsal.truth).any():
        plan.score = lambda: rehearsal.score(_rehearse(model, rehearsal, LEAST_PATHS)[0])
        if model.blocks.head.symmetric:
            plan.head_start = rehearsal.doubt * (0.2 + 0.08 * rehearsal.doubt)
            plan.finish = lambda: _calibrate(model, rehearsal, held)


def _rehearse(model: Model, rehearsal: Rehearsal, n_paths: int) -> tuple[np.ndarray, bool]:
    """Paths, and whether they are steered: they are unless that does clear harm."""
    history, rng = rehearsal.history, np.random.default_rng(0)
    paths = model.generate(history, rehearsal.future, n_paths, rng)
    if model.outlook:
        steered = paths + model.shifts(history, paths, rehearsal.horizon)
        if rehearsal.score(steered) < rehearsal.score(paths) + _HARMLESS:
            return steered, True
    return paths, False


def _calibrate(model: Model, rehearsal: Rehearsal, held: Panel) -> None:
    paths, steered = _rehearse(model, rehearsal, _CALIBRATION_PATHS)
    widening = rehearsal.widening(paths)
    if (widening > 1).any():
        # The held-out stretch may have been wild for all series at once, so ask earlier ones too.
        earlier = Rehearsal(held, held.lengths * 2 // 3, model.learned)
        then = earlier.widening(_rehearse(model, earlier, _CALIBRATION_PATHS)[0])
        then = np.maximum(np.interp(range(len(widening)), range(len(then)), then), 1)
        widening = np.minimum(widening, np.sqrt(widening * then))
    model.learned = dataclasses.replace(model.learned, widening=widening.tolist(), steered=steered)
