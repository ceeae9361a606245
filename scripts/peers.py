"""The peers' side of each benchmark. Runs in the environment of peer-requirements.txt."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import protocols
from measuring import first_and_later, timed

from keras_gen import datasets

Result = dict[str, Any]


def founding(folder: str, seed: int) -> Result:
    import torch
    from flow_matching.path import CondOTProbPath
    from flow_matching.solver import ODESolver

    torch.manual_seed(seed)
    data, path = torch.tensor(datasets.datasaurus(10_000, seed=seed)).float(), CondOTProbPath()
    hidden = [
        layer for width in [3] + [64] * 7 for layer in (torch.nn.Linear(width, 64), torch.nn.ELU())
    ]
    network = torch.nn.Sequential(*hidden, torch.nn.Linear(64, 2))
    optimizer = torch.optim.Adam(network.parameters(), 0.01, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20_000)

    def velocity(x: Any, t: Any) -> Any:
        return network(torch.cat([x, t.reshape(-1, 1).expand(len(x), 1)], dim=1))

    def train() -> None:
        for _ in range(20_000):
            batch = path.sample(
                torch.randn(512, 2), data[torch.randint(len(data), (512,))], torch.rand(512)
            )
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(velocity(batch.x_t, batch.t), batch.dx_t).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
            optimizer.step()
            schedule.step()

    def sample() -> Any:
        return ODESolver(velocity).sample(torch.randn(5000, 2), step_size=0.01, method="midpoint")

    return {"fit_s": timed(train)[0], **first_and_later(sample)}


def adult(folder: str, seed: int) -> Result:
    from ctgan import TVAE

    (train, held_out), model = protocols.adult(folder), TVAE()
    model.set_random_state(seed)
    words = list(train.select_dtypes(exclude="number"))
    seconds = timed(lambda: model.fit(train.reset_index(drop=True), words))[0]
    return {"fit_s": seconds, "C2ST": protocols.table_c2st(held_out, model.sample(len(held_out)))}


def autoregression(folder: str, seed: int) -> Result:
    from statsmodels.tsa.ar_model import AutoReg

    x = protocols.long_autoregression()

    def estimates() -> np.ndarray:
        result = AutoReg(x, 24).fit()
        return np.concatenate([result.params, result.bse])

    return {**first_and_later(estimates), "estimates": estimates().tolist()}


def _long(series: list) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame({"unique_id": i, "ds": np.arange(len(y)), "y": y})
        for i, y in enumerate(series)
    )


def _nhits(seed: int) -> Any:
    from neuralforecast import NeuralForecast
    from neuralforecast.losses.pytorch import MQLoss
    from neuralforecast.models import NHITS

    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "default_root_dir": tempfile.gettempdir(),
    }
    loss = MQLoss(quantiles=protocols.LEVELS.tolist())
    network = NHITS(
        h=48,
        input_size=240,
        scaler_type="robust",
        loss=loss,
        max_steps=1000,
        random_seed=seed,
        **quiet,
    )
    return NeuralForecast([network], freq=1)


def _quantiles(predictions: pd.DataFrame) -> np.ndarray:
    return predictions.filter(like="NHITS").to_numpy().T.reshape(9, -1, 48)


def m4_hourly(folder: str, seed: int) -> Result:
    (train, test), model = protocols.m4_hourly(folder), _nhits(seed)
    frame = _long(train)

    def fit_and_forecast() -> np.ndarray:
        model.fit(frame)
        return _quantiles(model.predict())

    seconds, quantiles = timed(fit_and_forecast)
    return {"fit_s": seconds, **protocols.forecast_scores(train, test, quantiles, 24)}


def m4_earlier(folder: str, seed: int) -> Result:
    def fit(train: list) -> Callable:
        model = _nhits(seed)
        model.fit(_long(train))
        return lambda past: _quantiles(model.predict(_long(past)))

    return protocols.earlier_m4_scores(folder, fit)
