"""Our side of each benchmark. Each job takes the data folder and a seed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import protocols
from measuring import first_and_later, timed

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


def two_moons(folder: str, seed: int) -> Result:
    (theta, observed), flow = kg.datasets.two_moons(10_000, seed), kg.FlowMatching(seed=seed)
    seconds = timed(lambda: flow.fit(theta, condition=observed, verbose=0))[0]
    accuracies = [
        protocols.two_moons_c2st(reference, flow.sample(10_000, condition=observation, seed=seed))
        for observation, reference in protocols.two_moons_tasks(folder)
    ]
    return {"fit_s": seconds, "C2ST": np.mean(accuracies)}


def adult(folder: str, seed: int) -> Result:
    (train, held_out), model = protocols.adult(folder), kg.TabularFlow(seed=seed)
    seconds = timed(lambda: model.fit(train, verbose=0))[0]
    samples, women = model.sample(len(held_out), seed=seed), held_out[held_out["sex"] == "Female"]
    return {
        "fit_s": seconds,
        "C2ST": protocols.table_c2st(held_out, samples),
        "nearest_share": protocols.nearest_row_share(samples, train, held_out),
        "C2ST_women": protocols.table_c2st(
            women, model.sample(len(women), {"sex": "Female"}, seed)
        ),
    }


def autoregression(folder: str, seed: int) -> Result:
    x, model = protocols.long_autoregression(), kg.CausalConvAR

    def estimates() -> np.ndarray:
        return model(order=24).solve(x).statistics().table[["coefficient", "std_error"]].to_numpy()

    return {**first_and_later(estimates), "estimates": estimates().T.ravel().tolist()}


def _forecasts(train: list, test: np.ndarray, season: int, seed: int) -> Result:
    model = kg.WaveNet(season=season, seed=seed)

    def fit_and_forecast() -> np.ndarray:
        model.fit(train, verbose=0)
        return model.forecast(train, test.shape[1], n_paths=100, seed=seed).quantile(
            protocols.LEVELS
        )

    seconds, quantiles = timed(fit_and_forecast)
    return {"fit_s": seconds, **protocols.forecast_scores(train, test, quantiles, season)}


def m4_hourly(folder: str, seed: int) -> Result:
    return _forecasts(*protocols.m4_hourly(folder), 24, seed)


def m4_earlier(folder: str, seed: int) -> Result:
    def fit(train: list) -> Callable:
        model = kg.WaveNet(season=24, seed=seed)
        model.fit(train, verbose=0)
        return lambda past: model.forecast(past, 48, seed=seed).quantile(protocols.LEVELS)

    return protocols.earlier_m4_scores(folder, fit)


def tourism(folder: str, seed: int) -> Result:
    return _forecasts(*protocols.tourism_quarterly(), 4, seed)
