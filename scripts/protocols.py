"""The data and the measures of the benchmarks, shared by our runs and the peers'."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import timed
from numpy.typing import ArrayLike
from scipy.special import logsumexp, ndtri
from series_data import Task
from simulators import TASKS

from keras_gen import datasets

Scores = dict[str, dict[str, float]]  # by task, then by measure
LEVELS = np.arange(1, 10) / 10
ADULT_COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income"
)


def total_variation(samples: np.ndarray, truth: np.ndarray) -> float:
    """Half the L1 distance between histograms with bins of 0.2 from -5.5 to 5.5, plus overflow."""
    edges = [np.concatenate([[-np.inf], np.linspace(-5.5, 5.5, 56), [np.inf]])] * 2
    ours, theirs = (np.histogram2d(x[:, 0], x[:, 1], edges)[0] / len(x) for x in (samples, truth))
    return np.abs(ours - theirs).sum() / 2


def true_dinosaur() -> np.ndarray:
    return datasets.datasaurus(1_000_000, seed=1000)


def dinosaur_log_density(x: np.ndarray) -> np.ndarray:
    squares = ((x[:, None] - datasets.datasaurus_points()) ** 2).sum(axis=2)
    return logsumexp(-squares / 0.02, axis=1) - np.log(142 * 2 * np.pi * 0.01)


def simulations(task: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    return TASKS[task][0](np.random.default_rng(seed), 10_000)


def reference_posteriors(folder: str, task: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each observation, and its reference samples."""
    observations = pd.read_csv(Path(folder, f"{task}_observations.csv")).to_numpy()
    reference = pd.read_csv(Path(folder, f"{task}_reference.csv.gz")).to_numpy()
    return [(row[1:], reference[reference[:, 0] == row[0], 1:]) for row in observations]


def posterior_c2st(reference: np.ndarray, samples: np.ndarray) -> float:
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.neural_network import MLPClassifier

    rows = (np.concatenate([reference, samples]) - reference.mean(axis=0)) / reference.std(axis=0)
    labels, folds = np.arange(len(rows)) >= len(reference), KFold(5, shuffle=True, random_state=1)
    classifier = MLPClassifier((10 * rows.shape[1],) * 2, max_iter=10_000, random_state=1)
    return cross_val_score(classifier, rows.astype("float32"), labels, cv=folds, n_jobs=-1).mean()


def table(folder: str, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training rows and the held-out rows of "adult", "default_credit" or "shoppers"."""
    if name == "adult":
        path = Path(folder, "adult.data")
        rows = pd.read_csv(path, names=ADULT_COLUMNS.split(), skipinitialspace=True)
    else:
        rows = pd.read_csv(Path(folder, f"{name}.csv.gz")).drop(columns="ID", errors="ignore")
    rows, cut = rows.sample(frac=1, random_state=0), int(0.8 * len(rows))
    return rows[:cut], rows[cut:]


def table_scores(
    train: pd.DataFrame, held_out: pd.DataFrame, fit: Callable, sample: Callable
) -> dict[str, float]:
    """The time of `fit(train)` and of the first `sample(100_000)`, and how good its rows are."""
    fit_s = timed(lambda: fit(train))[0]
    sample_s, samples = timed(lambda: sample(100_000))
    samples = samples[: len(held_out)].astype(held_out.dtypes)
    return {
        "fit_s": fit_s,
        "sample_s": sample_s,
        "C2ST": table_c2st(held_out, samples),
        "nearest_share": nearest_row_share(samples, train, held_out),
    }


def table_c2st(real: pd.DataFrame, samples: pd.DataFrame) -> float:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import cross_val_score

    rows = pd.concat([real, samples], ignore_index=True)
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    labels = np.arange(len(rows)) >= len(real)
    return cross_val_score(
        HistGradientBoostingClassifier(random_state=0), rows, labels, cv=3
    ).mean()


def nearest_row_share(samples: pd.DataFrame, train: pd.DataFrame, held_out: pd.DataFrame) -> float:
    from sklearn.neighbors import NearestNeighbors

    rows, numbers = pd.concat([train, held_out, samples]), list(train.select_dtypes("number"))
    rows[numbers] = (rows[numbers] - train[numbers].mean()) / train[numbers].std()
    real, drawn = np.split(pd.get_dummies(rows).to_numpy(float), [len(train) + len(held_out)])
    return np.mean(NearestNeighbors(n_neighbors=1).fit(real).kneighbors(drawn)[1] < len(train))


def long_autoregression() -> np.ndarray:
    from scipy.signal import lfilter

    polynomial = np.zeros(25)
    polynomial[[0, 1, 2, 24]] = 1, -0.6, 0.2, -0.3
    return 10 + lfilter([1], polynomial, np.random.default_rng(0).normal(size=1_000_000))


def naive_error(values: np.ndarray, season: int) -> float:
    """The in-sample error of seasonal naive."""
    return np.nanmean(np.abs(values[season:] - values[:-season]))


def seasonal_naive(task: Task) -> np.ndarray:
    """The quantiles of a random walk from season to season with Gaussian steps, as in backtests."""
    season, steps = task.season, np.arange(task.horizon)

    def last_season(values: np.ndarray) -> np.ndarray:
        filled = pd.Series(values).groupby(np.arange(len(values)) % season).ffill().ffill()
        return filled.to_numpy()[-season:]

    medians = np.array([last_season(x)[steps % season] for x in task.train])
    spreads = np.sqrt(np.pi / 2) * np.array([naive_error(x, season) for x in task.train])
    return medians + ndtri(LEVELS)[:, None, None] * np.outer(spreads, np.sqrt(steps // season + 1))


def forecast_scores(task: Task, quantiles: np.ndarray) -> dict[str, float]:
    """`quantiles` is `(LEVELS, series, horizon)`. Gaps in the truth do not count."""
    known, levels = np.isfinite(task.test), LEVELS[:, None, None]
    errors = np.where(known, task.test - quantiles, 0)
    pinball = 2 * np.maximum(levels * errors, (levels - 1) * errors).mean(axis=0)
    scales = known.sum(axis=1) * [naive_error(x, task.season) for x in task.train]
    return {
        "loss": np.mean(pinball.sum(axis=1) / scales),
        "MASE": np.mean(np.abs(errors[4]).sum(axis=1) / scales),
        "wQL": pinball.sum() / (np.nansum(np.abs(task.test)) or np.nan),
        "coverage": np.mean(((errors[0] >= 0) & (errors[-1] <= 0))[known]),
    }


def score_tasks(tasks: dict[str, Task], forecast: Callable[[Task], np.ndarray]) -> Scores:
    """The scores of the quantiles that `forecast` gives for each task, and its seconds."""
    scores = {}
    for name, task in tasks.items():
        seconds, quantiles = timed(functools.partial(forecast, task))
        scores[name] = {**forecast_scores(task, quantiles), "seconds": seconds}
    return scores


def geometric_mean(ratios: ArrayLike) -> float:
    return np.exp(np.mean(np.log(np.asarray(ratios))))
