"""WaveNet's batches and its starting point."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_gen.series.panel import Panel
from keras_gen.series.wavenet.architecture import Architecture, Known
from keras_gen.series.wavenet.steering import origin_batches
from keras_gen.series.windows import WindowDataset
from keras_gen.training.batches import Batch

_TARGETS_PER_BATCH = 2048
_LEAST_PAST = 3
_WITHOUT_COVARIATES = 0.25  # of the windows: past covariates are optional in a forecast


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
    return dataset.cut(first_starts, panel.lengths - 1 - span // 2)


class Windows:
    """Adds each window's past, and scales by that past alone, as a forecast does."""

    def __init__(self, panel: Panel, architecture: Architecture) -> None:
        self.architecture = architecture
        self.values = panel.packed
        self.known = Known(architecture, panel, [series.covariates for series in panel.series])

    def __call__(
        self, which: np.ndarray, starts: np.ndarray, span: int, hidden: np.ndarray | None = None
    ) -> tuple[dict, np.ndarray, np.ndarray, np.ndarray]:
        """The inputs, the `span` changes after each start, and their origins and unit.

        The last two are in the user's units. A constant past has the unit 0.
        """
        architecture = self.architecture
        field, reach = architecture.receptive_field, architecture.reach
        raw = self.values.windows(which, starts + 1 - field, field + span)
        centre, unit = architecture.units(raw[:, :field])
        divisor = np.where(unit > 0, unit, 1)
        z = np.clip((raw - centre) / divisor, -1e6, 1e6).astype("float32")
        side = self.known.windows(which, starts - reach, reach + span + 1, hidden)
        inputs, latest = architecture.window_inputs(z, side)
        latest = latest[:, reach:-1]
        inputs["level"], inputs["unit"] = latest + centre / divisor, divisor
        return inputs, z[:, field:] - latest, centre + unit * latest, unit


def bind(
    dataset: WindowDataset,
    panel: Panel,
    architecture: Architecture,
    draw_noise: Callable[..., np.ndarray],
    with_outlook: bool = False,
    held_out: tuple[np.ndarray, np.ndarray] | None = None,
) -> WindowDataset:
    """A copy that gives `(inputs, changes, weights)`. No target lies in `held_out`."""
    if dataset.length < 2:
        raise ValueError("Windows of length 1 are too short: they hold nothing to predict.")
    span, windows = dataset.length - 1, Windows(panel, architecture)

    def weigh(which: np.ndarray, firsts: np.ndarray, n: int) -> np.ndarray:
        weights = np.ones((len(which), n, 1))
        if panel.weights is not None:
            weights = np.nan_to_num(panel.weights.windows(which, firsts, n))
        if held_out is not None:
            places, (cuts, ends) = firsts[:, None] + np.arange(n), held_out
            weights[(cuts[which, None] <= places) & (places < ends[which, None])] = 0
        return weights

    analogs = architecture.analogs if with_outlook else None
    draw_origins = analogs and origin_batches(analogs, panel.packed, weigh)

    def encode(which: np.ndarray, starts: np.ndarray, rng: np.random.Generator) -> Batch:
        hidden = (architecture.reach + 1) * (rng.random(len(which)) < _WITHOUT_COVARIATES)
        inputs, changes, _, unit = windows(which, starts, span, hidden)
        weights = (np.isfinite(changes) & (unit > 0)) * weigh(which, starts + 1, span)
        inputs["noise"] = draw_noise(rng, changes.shape)
        if draw_origins:
            inputs["outlook"] = draw_origins(len(which), rng)
        return inputs, np.where(weights > 0, changes, 0), weights / max(weights.mean(), 0.1)

    return dataset.replace(encoder=encode)


def linear_start(dataset: WindowDataset, architecture: Architecture, n_targets: int) -> tuple:
    """A sparse, robust regression of the change, and its log scale, by channel."""
    batches = [dataset.batch(step) for step in range(8)]
    regressors = np.concatenate([x["regressors"][:, architecture.reach : -1] for x, *_ in batches])
    changes, weights = (np.concatenate([batch[i] for batch in batches]) for i in (1, 2))
    results = []
    for channel in range(changes.shape[-1]):
        usable = weights[..., channel] > 0
        x, y, w = (
            a[:, :, channel][usable].astype("float64") for a in (regressors, changes, weights)
        )
        results.append(_robust_regression(x, y, w, min(n_targets, len(y))))
    return tuple(map(np.array, zip(*results)))


def _robust_regression(
    x: np.ndarray, y: np.ndarray, row_weights: np.ndarray, n_distinct: int
) -> tuple[np.ndarray, float]:
    weights = np.zeros(x.shape[1])
    if not len(y):
        return weights, 0.0
    sizes = np.mean(x * x, axis=1)
    for _ in range(3):  # wild rows, in their regressors or in their errors, count for less
        errors = np.abs(y - x @ weights)
        trust = row_weights / (1 + (errors / max(errors.mean(), 1e-3)) ** 2 / 12)
        trust /= 1 + sizes / (100 * max(np.median(sizes), 1))
        weights = _stepwise((x.T * trust) @ x, (x.T * trust) @ y, trust @ (y * y), n_distinct)
    return weights, float(
        np.log(max(1.1 * np.average(np.abs(y - x @ weights), weights=row_weights), 1e-3))
    )


def _stepwise(gram: np.ndarray, moments: np.ndarray, total: float, n: int) -> np.ndarray:
    """Adds regressors one by one while they clearly pay, so that a random walk gets none."""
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
