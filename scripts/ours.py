"""Our side of each benchmark. Each job takes the data folder and a seed."""

import functools
import os
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np
import pandas as pd
import protocols
from measuring import HERE, first_and_later, timed, wall_and_cpu
from series_data import Task, tasks
from simulators import TASKS

import keras_gen as kg

import keras  # isort: skip

Result = dict[str, Any]


def founding_flow(x: np.ndarray, seed: int) -> tuple[Any, float, float]:
    """The flow, the seconds that it took, and its last loss."""
    flow = kg.FlowMatching(n_units=64, n_layers=8, network="mlp", standardize=False, seed=seed)
    schedule = keras.optimizers.schedules.CosineDecay(0.01, 20_000)
    flow.compile(
        keras.optimizers.Adam(schedule, global_clipnorm=1), keras.losses.MeanSquaredError()
    )
    batches = kg.CouplingDataset(x, batch_size=512, n_batches=20_000, seed=seed)
    seconds, history = timed(lambda: flow.fit(batches, epochs=20, steps_per_epoch=1000, verbose=0))
    return flow, seconds, history.history["loss"][-1]


def founding(folder: str, seed: int) -> Result:
    flow, seconds, loss = founding_flow(kg.datasets.datasaurus(10_000, seed=seed), seed)
    return {"fit_s": seconds, "loss": loss, **first_and_later(lambda: flow.sample(5000, steps=100))}


def default_flow(folder: str, seed: int) -> Result:
    x, truth = kg.datasets.datasaurus(20_000, seed=seed), protocols.true_dinosaur()
    flow = kg.FlowMatching(seed=seed)
    seconds, fresh = timed(lambda: flow.fit(x, verbose=0))[0], truth[:50_000]
    return {
        "fit_s": seconds,
        **first_and_later(lambda: flow.sample(5000)),
        "TV": protocols.total_variation(flow.sample(50_000, seed=seed), truth),
        "NLL_gap": np.mean(protocols.dinosaur_log_density(fresh) - flow.log_prob(fresh)),
    }


def posterior(folder: str, seed: int, task: str) -> Result:
    theta, observed = protocols.simulations(task, seed)
    flow = kg.FlowMatching(seed=seed, bounds=TASKS[task][1])
    times = wall_and_cpu(lambda: flow.fit(theta, condition=observed, verbose=0))
    accuracies = [
        protocols.posterior_c2st(reference, flow.sample(10_000, condition=observation, seed=seed))
        for observation, reference in protocols.reference_posteriors(folder, task)
    ]
    return {**times, "C2ST": np.mean(accuracies)}


def _table(name: str, folder: str, seed: int) -> Result:
    (train, held_out), model = protocols.table(folder, name), kg.TabularFlow(seed=seed)
    fit = functools.partial(model.fit, verbose=0)
    scores = protocols.table_scores(train, held_out, fit, lambda n: model.sample(n, seed=seed))
    if name == "adult":
        women = held_out[held_out["sex"] == "Female"]
        drawn = model.sample(len(women), {"sex": "Female"}, seed)
        scores["C2ST_women"] = protocols.table_c2st(women, drawn)
    return scores


adult = functools.partial(_table, "adult")
default_credit = functools.partial(_table, "default_credit")
shoppers = functools.partial(_table, "shoppers")


def autoregression(folder: str, seed: int) -> Result:
    x, model = protocols.long_autoregression(), kg.CausalConvAR

    def estimates() -> np.ndarray:
        return model(order=24).solve(x).statistics().table[["coefficient", "std_error"]].to_numpy()

    return {**first_and_later(estimates), "estimates": estimates().T.ravel().tolist()}


def cold_start(folder: str, seed: int) -> Result:
    def seconds(*arguments: str) -> float:
        command = [sys.executable, *arguments]
        run = functools.partial(subprocess.run, cwd=HERE.parent, capture_output=True, check=True)
        return timed(lambda: run(command))[0]

    line = "-m keras_gen forecast data/co2.csv --horizon 52".split()  # noqa: SIM905
    with tempfile.TemporaryDirectory() as os.environ["KERAS_HOME"]:  # so nothing is cached yet
        ours, again, keras_alone = seconds(*line), seconds(*line), seconds("-c", "import keras")
    return {
        "command_s": ours,
        "again_s": again,
        "import_keras_s": keras_alone,
        "ratio": ours / keras_alone,
    }


def forecasts(folder: str, seed: int, suite: str, method: str) -> protocols.Scores:
    """The scores of one of `METHODS` on each task of `suite`."""
    return protocols.score_tasks(tasks(suite, folder), lambda task: METHODS[method](task, seed))


def _quantiles(model: Any, task: Task, seed: int) -> np.ndarray:
    known = {} if task.future is None else {"covariates": task.covariates, "future": task.future}
    forecast = model.forecast(task.train, task.horizon, n_paths=100, seed=seed, **known)
    return forecast.quantile(protocols.LEVELS)


def unfitted(task: Task, seed: int) -> np.ndarray:
    return _quantiles(kg.WaveNet(season=task.season, seed=seed), task, seed)


def fitted(task: Task, seed: int) -> np.ndarray:
    model = kg.WaveNet(season=task.season, seed=seed)
    if task.covariates is None:
        model.fit(task.train, verbose=0)
    else:  # prices: the later histories hold the days to forecast
        model.fit(task.train[:1], covariates=task.covariates[:1], verbose=0)
    return _quantiles(model, task, seed)


def linear(task: Task, seed: int) -> np.ndarray:
    return _quantiles(kg.CausalConvAR(season=task.season, seed=seed).solve(task.train), task, seed)


def single_forecast(task: Task, horizon: int, seed: int) -> Any:
    """As a user would ask: with dates if there are any, or else with the season."""
    (values,) = task.train
    if task.dates is None:
        return kg.forecast(values, horizon, season=task.season, seed=seed)
    return kg.forecast(pd.Series(values, task.dates[: len(values)]), horizon, seed=seed)


def single(task: Task, seed: int) -> np.ndarray:
    return single_forecast(task, task.horizon, seed).quantile(protocols.LEVELS)[:, None]


METHODS = {"unfitted": unfitted, "fitted": fitted, "linear": linear, "single": single}
