"""WaveNet's batches and its starting point."""

from typing import Any

import numpy as np

from keras_gen.autoregressive.series.panel import Panel
from keras_gen.autoregressive.wavenet.architecture import Architecture, Known
from keras_gen.autoregressive.wavenet.heads import HEADS, draw_noise
from keras_gen.autoregressive.wavenet.steering import origin_batches
from keras_gen.autoregressive.windows import WindowDataset
from keras_gen.training.batches import Batch

_TARGETS_PER_BATCH = 2048
_LEAST_PAST = 3


def covering_windows(
    panel: Panel,
    architecture: Architecture,
    batch_size: int | None,
    seed: int,
    first_targets: Any = 0,
) -> WindowDataset:
    """A window is the last value of a past, and then the values to predict from it."""
    longest = int((panel.lengths - first_targets).max())
    span = int(np.clip(min(4 * architecture.lags.season, longest // 8), 8, 96))
    n_targets = int((panel.lengths - first_targets).sum())
    batch_size = batch_size or max(min(_TARGETS_PER_BATCH, n_targets) // span, 8)
    dataset = WindowDataset(panel, span + 1, max(n_targets // 2**21, 1), batch_size, seed)
    least_past = np.minimum(architecture.lags.season + _LEAST_PAST, panel.lengths // 2)
    first_starts = np.maximum(first_targets, np.maximum(least_past, 2)) - 1
    dataset.cut(first_starts, panel.lengths - 1 - span // 2)
    return dataset


def bind(dataset: WindowDataset, panel: Panel, architecture: Architecture) -> WindowDataset:
    """Make `dataset` add each window's past, and scale by that past alone, as a forecast does."""
    if dataset.length < 2:
        raise ValueError("Windows of length 1 are too short: they hold nothing to predict.")
    field, reach, span = architecture.receptive_field, architecture.reach, dataset.length - 1
    values = panel.packed
    known = Known(architecture, panel, [series.covariates for series in panel.series])
    analogs = architecture.analogs
    draw_origins = origin_batches(analogs, values) if analogs else None

    def encode(which: np.ndarray, starts: np.ndarray, rng: np.random.Generator) -> Batch:
        raw = values.windows(which, starts + 1 - field, field + span)
        centre, unit = architecture.units(raw[:, :field])
        usable, unit = unit > 0, np.where(unit > 0, unit, 1)
        z = np.clip((raw - centre) / unit, -1e6, 1e6).astype("float32")
        # Past covariates are optional in a forecast, so some windows go without.
        hidden = (reach + 1) * (rng.random(len(which)) < 0.25)
        side = known.windows(which, starts - reach, reach + span + 1, hidden)
        inputs, latest = architecture.window_inputs(z, side)
        target = z[:, field:]
        weights = np.isfinite(target) & usable
        inputs["change"] = np.where(weights, target - latest[:, reach:-1], 0)
        inputs["level"], inputs["unit"] = latest[:, reach:-1] + centre / unit, unit
        if HEADS[architecture.head].takes_noise:
            inputs["noise"] = draw_noise(rng, target.shape)
        if draw_origins:
            inputs["outlook"] = draw_origins(len(which), rng)
        return inputs, weights / max(weights.mean(), 0.1)

    dataset.encode_with(encode)
    return dataset


def linear_start(dataset: WindowDataset, architecture: Architecture, n_targets: int) -> tuple:
    """A sparse, robust regression of the change on the guesses, and its log spread, by channel."""
    batches = [dataset.batch(step) for step in range(8)]
    guesses = np.concatenate([x["guesses"][:, architecture.reach : -1] for x, _ in batches])
    changes = np.concatenate([x["change"] for x, _ in batches])
    usable = np.concatenate([weights > 0 for _, weights in batches])
    results = []
    for channel in range(changes.shape[-1]):
        x, y = (
            a[:, :, channel][usable[..., channel]].astype("float64") for a in (guesses, changes)
        )
        results.append(_robust_regression(x, y, min(n_targets, len(y))))
    return tuple(map(np.array, zip(*results)))


def _robust_regression(x: np.ndarray, y: np.ndarray, n_distinct: int) -> tuple[np.ndarray, float]:
    weights = np.zeros(x.shape[1])
    if not len(y):
        return weights, 0.0
    sizes = np.mean(x * x, axis=1)
    for _ in range(3):  # wild rows, in their guesses or in their errors, count for less
        errors = np.abs(y - x @ weights)
        trust = 1 / (1 + (errors / max(errors.mean(), 1e-3)) ** 2 / 12)
        trust /= 1 + sizes / (100 * max(np.median(sizes), 1))
        weights = _stepwise((x.T * trust) @ x, (x.T * trust) @ y, trust @ (y * y), n_distinct)
    return weights, float(np.log(max(1.1 * np.abs(y - x @ weights).mean(), 1e-3)))


def _stepwise(gram: np.ndarray, moments: np.ndarray, total: float, n: int) -> np.ndarray:
    """Adds guesses one by one while they clearly pay, so that a random walk gets none."""
    gram = gram + np.diag(1e-6 * np.diag(gram) + 1e-9)
    chosen: list[int] = []
    error, weights = total, np.zeros(len(gram))
    while len(chosen) < len(gram):
        trials = [[*chosen, j] for j in range(len(gram)) if j not in chosen]
        fits = [np.linalg.solve(gram[np.ix_(trial, trial)], moments[trial]) for trial in trials]
        errors = [total - fit @ moments[trial] for trial, fit in zip(trials, fits)]
        best = int(np.argmin(errors))
        if errors[best] >= error * (n + 1) ** (-2 / n):  # twice the penalty of BIC
            break
        chosen, error = trials[best], errors[best]
        weights[chosen] = fits[best]
    return weights
