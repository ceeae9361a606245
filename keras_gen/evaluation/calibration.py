"""Simulation-based calibration (Talts et al. 2018): are true values where posteriors put them?"""

import itertools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from keras_gen import checks
from keras_gen.flows.arrays import flat
from keras_gen.flows.dataset import examples, usable
from keras_gen.flows.novelty import NovelConditionWarning
from keras_gen.flows.observations import Observations, by_name, column_names
from keras_gen.plots import posteriors
from keras_gen.seeds import Seed, generator
from keras_gen.tables.marginals import grid_step

LEVELS = (0.5, 0.8, 0.95)
LEAST_SIMULATIONS, LEAST_DRAWS = 50, 20
FALSE_ALARMS = 0.005  # the chance that an exact posterior fails
# With enough simulations every network is measurably off. Less than this does not matter.
SHIFT, WIDTH, SHAPE = 0.2, 1.15, 0.1  # in posterior spreads; a ratio; a share of the ranks
LEAST_GAIN = 0.02  # of the prior's error, which the posterior has to remove for some parameter


@dataclass(frozen=True, repr=False)
class Calibration:
    """What `kg.calibration` found. Print it for a table and the verdict.

    Attributes:
        ranks: `(simulations, parameters)`: the share of the draws below each true value. They are
            uniform if the posterior is right.
        coverage: For each parameter, how often its central 50%, 80% and 95% intervals hold it.
        recovery: For each parameter: the `correlation` of the true values with the posterior
            means; their `rmse`; the `contraction`, which is the share of the prior's variance that
            is gone; the `bias` in posterior spreads; and the `width` over the right one.
        problems: A sentence for each fault. There are none if the verdict is "pass".
        truth: `(simulations, parameters)`.
        intervals: `(3, simulations, parameters)`: the posteriors' 10%, 50% and 90% quantiles.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> means = rng.normal(size=(300, 1))
        >>> theta = rng.normal(means, 0.5)
        >>> result = kg.calibration(rng.normal(means[:, None], 0.5, (300, 200, 1)), theta)
        >>> result.verdict, result.ranks.shape
        ('pass', (300, 1))
    """

    ranks: np.ndarray
    coverage: pd.DataFrame
    recovery: pd.DataFrame
    problems: list[str]
    truth: np.ndarray
    intervals: np.ndarray

    @property
    def verdict(self) -> str:
        """Either "pass" or "fail"."""
        return "fail" if self.problems else "pass"

    @property
    def passed(self) -> bool:
        """Whether the verdict is "pass"."""
        return not self.problems

    def __repr__(self) -> str:
        coverage = self.coverage.rename(columns=lambda level: f"{level:.0%} covers")
        table = self.recovery.join(coverage).to_string(float_format="{:.3g}".format)
        head = f"Verdict: {self.verdict}, on {len(self.ranks):,} simulations"
        return "\n".join([head, *self.problems, table])

    def plot(self) -> Any:
        """For each parameter: its ranks, its coverage, and its recovery.

        Returns:
            A matplotlib figure. Grey bands show what chance allows.

        Example:
            >>> len(result.plot().axes)
            3
        """
        return posteriors.calibration(self.ranks, self.truth, self.intervals, self.coverage.index)


def calibration(
    flow: Any, theta: Any, condition: Any = None, n_draws: int = 200, seed: Seed = None
) -> Calibration:
    """Check a posterior on simulations that it was not trained on.

    It fails if it is too narrow, too wide, shifted or of the wrong shape for some parameter, if
    its correlations are wrong, or if it says no more than the prior. A fault has to be both beyond
    chance and large enough to matter: a shift of 0.2 spreads, or 15% of the width. A few hundred
    simulations show such faults; fewer show only larger ones.

    Args:
        flow: A trained `FlowMatching`, anything else with its `sample`, or draws of shape
            `(simulations, draws, parameters)` from any method.
        theta: `(simulations, parameters)`, drawn from the prior; at least 50.
        condition: The observation of each, in any form that `fit` takes.
        n_draws: From each posterior.
        seed: Fixes the draws.

    Returns:
        The ranks, coverage and recovery, with a verdict and a plot.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> means = rng.normal(size=(300, 1))
        >>> too_sure = rng.normal(means[:, None], 0.2, (300, 200, 1))
        >>> kg.calibration(too_sure, rng.normal(means, 0.5)).problems[0][:30]
        'Parameter 0 is too narrow: it '
    """
    rng, names = generator(seed), getattr(flow, "columns", None) or column_names(theta)
    truth = flat(examples("theta", np.asarray(by_name("theta", theta, names))))
    if hasattr(flow, "sample"):
        truth, draws = _draws(flow, truth, condition, n_draws, rng)
    else:
        draws = checks.one_per_row(
            "The array of draws", checks.finite_rows("draws", flow), len(truth)
        )
    checks.count("The number of simulations", len(truth), least=LEAST_SIMULATIONS)
    draws = draws.reshape(len(truth), draws.shape[1] if draws.ndim > 1 else 1, -1)
    checks.count("The number of draws", draws.shape[1], least=LEAST_DRAWS)
    if draws.shape[2] != truth.shape[1]:
        raise ValueError(
            f"theta has {truth.shape[1]} columns, but the draws have {draws.shape[2]}."
        )
    index = pd.Index(names or range(truth.shape[1]), name="parameter")

    truth, draws = _rounded_alike(truth, draws)
    ranks = _ranks(truth, draws, rng)
    scores, means = stats.norm.ppf(ranks), draws.mean(axis=1)
    coverage = {level: (np.abs(ranks - 0.5) < level / 2).mean(axis=0) for level in LEVELS}
    with np.errstate(divide="ignore", invalid="ignore"):  # a constant parameter
        recovery = {
            "correlation": _correlations(truth, means),
            "rmse": np.sqrt(np.mean((means - truth) ** 2, axis=0)),
            "contraction": 1 - draws.var(axis=1).mean(axis=0) / truth.var(axis=0),
            "bias": -scores.mean(axis=0),
            "width": 1 / scores.std(axis=0),
        }
    problems = _problems(truth, draws, ranks, index, rng)
    intervals = np.quantile(draws, [0.1, 0.5, 0.9], axis=1)
    frames = pd.DataFrame(coverage, index), pd.DataFrame(recovery, index)
    return Calibration(ranks, *frames, problems, truth, intervals)


def _draws(
    flow: Any, truth: np.ndarray, condition: Any, n_draws: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The true values and the draws of the simulations that did not fail."""
    if condition is None:
        raise ValueError("Pass the observations that were simulated from theta as condition.")
    kept = usable(Observations.read(condition).as_numpy(), truth)
    if not kept.all():
        is_list = isinstance(condition, list | tuple)
        condition = list(itertools.compress(condition, kept)) if is_list else condition[kept]
    checks.count("The number of simulations", kept.sum(), least=LEAST_SIMULATIONS)
    n_draws = checks.count("n_draws", n_draws, least=LEAST_DRAWS)
    # Of many simulations one is odd, and the ranks judge it too.
    with warnings.catch_warnings(action="ignore", category=NovelConditionWarning):
        return truth[kept], np.asarray(flow.sample(n_draws, condition=condition, seed=rng))


def _rounded_alike(truth: np.ndarray, draws: np.ndarray) -> list[np.ndarray]:
    """A flow is smooth, so its draws of a discrete parameter only stand for the nearest value."""
    steps, least = np.array([grid_step(column)[1] for column in truth.T]), truth.min(axis=0)
    unit = np.where(steps, steps, 1)
    return [np.where(steps, least + np.round((x - least) / unit) * unit, x) for x in (truth, draws)]


def _ranks(truth: np.ndarray, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Ties are broken at random, so that right ones are exactly uniform between 0 and 1."""
    below, equal = ((compare(draws, truth[:, None])).sum(axis=1) for compare in (np.less, np.equal))
    return (below + rng.random(truth.shape) * (equal + 1)) / (draws.shape[1] + 1)


def _correlations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = a - a.mean(axis=0), b - b.mean(axis=0)
    return (a * b).mean(axis=0) / (a.std(axis=0) * b.std(axis=0) + 1e-300)


def _problems(
    truth: np.ndarray, draws: np.ndarray, ranks: np.ndarray, names: pd.Index, rng: Any
) -> list[str]:
    n, size = truth.shape
    chance = FALSE_ALARMS / (4 * size + 1)
    noise, scores = stats.norm.isf(chance / 2) / np.sqrt(n), stats.norm.ppf(ranks)
    # An error that follows the estimate cancels in the mean, as when the prior counts too much.
    drifts = _correlations(scores, stats.rankdata(np.median(draws, axis=1), axis=0))
    problems = []
    for name, own, score, drift in zip(names, ranks.T, scores.T, drifts):
        shift, width, covered = -score.mean(), 1 / score.std(), np.mean(np.abs(own - 0.5) < 0.4)
        faults = []
        if abs(shift) > max(SHIFT, noise * score.std()):
            faults += [
                f"is shifted: it is {abs(shift):.2g} spreads too {_word(shift, 'high', 'low')}"
            ]
        elif abs(drift) > max(SHIFT, noise):
            faults += [f"is shifted {_word(drift, 'toward', 'away from')} the middle of the prior"]
        if abs(np.log(width)) > max(np.log(WIDTH), 1.1 * noise / np.sqrt(2)):
            kind = _word(width - 1, "wide", "narrow")
            faults += [f"is too {kind}: it has {covered:.0%} of true values in its 80% interval"]
        if not faults and _is_uneven(own, chance):
            faults += ["has the wrong shape: its ranks are uneven"]
        problems += [f"Parameter {name!r} {fault}." for fault in faults]
    if 1 < size < draws.shape[1] / 2 and not problems:
        joint = _ranks(*_distances(truth, draws), rng)[:, 0]
        problems += ["The correlations between parameters are wrong."] * _is_uneven(joint, chance)
    if not _is_informative(truth, draws):
        problems.append("The posterior is no better than the prior: it ignores the observations.")
    return problems


def _word(sign: float, above: str, below: str) -> str:
    return above if sign > 0 else below


def _is_uneven(ranks: np.ndarray, chance: float) -> bool:
    test = stats.kstest(ranks, "uniform")
    return bool(test.statistic > SHAPE and test.pvalue < chance)


def _distances(truth: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mahalanobis distances. The truth counts in the covariance, so that it is like any draw."""
    points = np.concatenate([truth[:, None], draws], axis=1)
    points = points - np.median(points, axis=1, keepdims=True)  # so a certain value is exactly 0
    points = (points - points.mean(axis=1, keepdims=True)) / (points.std(1, keepdims=True) + 1e-300)
    axes, sizes, _ = np.linalg.svd(points, full_matrices=False)
    distances = np.sum(axes * axes * (sizes[:, None] > 1e-9), axis=2, keepdims=True).round(12)
    return distances[:, 0], distances[:, 1:]


def _is_informative(truth: np.ndarray, draws: np.ndarray) -> bool:
    """Whether the draws lie nearer to their own true values than to those of other simulations."""
    # Near misses count most, or modes on either side of zero would hide what was learned.
    own, other = (
        np.sqrt(np.abs(draws - values[:, None])).mean(axis=1)
        for values in (truth, np.roll(truth, len(truth) // 2, axis=0))
    )
    gains = (other - own) / (other.mean(axis=0) + 1e-300)
    noise = stats.norm.isf(FALSE_ALARMS / truth.shape[1]) * gains.std(axis=0) / np.sqrt(len(truth))
    return bool((gains.mean(axis=0) > np.maximum(noise, LEAST_GAIN)).any())
