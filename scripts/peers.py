"""The peers' side of each benchmark. Runs in the environment of peer-requirements.txt."""

import contextlib
import functools
import tempfile
from typing import Any

import numpy as np
import pandas as pd
import protocols
from measuring import first_and_later, timed, wall_and_cpu
from series_data import Task, tasks

from keras_gen import datasets

Result = dict[str, Any]
CONTEXT = 2048  # the most values of a series that a peer is given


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


def posterior(folder: str, seed: int, task: str) -> Result:
    """The time alone: its accuracy is published, and takes longer to measure than to reach."""
    import torch
    from sbi.inference import NPE

    torch.manual_seed(seed)
    pairs = [torch.tensor(x).float() for x in protocols.simulations(task, seed)]
    with tempfile.TemporaryDirectory() as logs, contextlib.chdir(logs):
        trainer = NPE(density_estimator="nsf", show_progress_bars=False).append_simulations(*pairs)
        return wall_and_cpu(trainer.train)


def _table(name: str, folder: str, seed: int) -> Result:
    from mostlyai.engine import TabularARGN

    (train, held_out), model = protocols.table(folder, name), TabularARGN(random_state=seed)
    return protocols.table_scores(train.reset_index(drop=True), held_out, model.fit, model.sample)


adult = functools.partial(_table, "adult")
default_credit = functools.partial(_table, "default_credit")
shoppers = functools.partial(_table, "shoppers")


def autoregression(folder: str, seed: int) -> Result:
    from statsmodels.tsa.ar_model import AutoReg

    x = protocols.long_autoregression()

    def estimates() -> np.ndarray:
        result = AutoReg(x, 24).fit()
        return np.concatenate([result.params, result.bse])

    return {**first_and_later(estimates), "estimates": estimates().tolist()}


def chronos(folder: str, suite: str) -> protocols.Scores:
    import torch
    from chronos import Chronos2Pipeline

    model = Chronos2Pipeline.from_pretrained(
        "amazon/chronos-2", device_map="cpu", dtype=torch.float32
    )

    def forecast(task: Task) -> np.ndarray:
        order = np.argsort([len(x) for x in task.train])  # a batch is padded to its longest
        inputs = [_chronos_input(task, i) for i in order]
        quantiles, _ = model.predict_quantiles(inputs, task.horizon, protocols.LEVELS.tolist())
        return torch.cat(quantiles).numpy()[np.argsort(order)].transpose(2, 0, 1)

    return protocols.score_tasks(tasks(suite, folder), forecast)


def _chronos_input(task: Task, i: int) -> dict[str, Any]:
    def named(columns: np.ndarray) -> dict[str, np.ndarray]:
        return {str(k): column.astype("float32") for k, column in enumerate(columns.T)}

    given: dict[str, Any] = {"target": task.train[i][-CONTEXT:].astype("float32")}
    if task.covariates is not None and task.future is not None:
        given["past_covariates"] = named(task.covariates[i][-CONTEXT:])
        given["future_covariates"] = named(task.future[i])
    return given


def auto_ets(folder: str, suite: str) -> protocols.Scores:
    from statsforecast.models import AutoETS

    widths = [20, 40, 60, 80]
    names = [*(f"lo-{w}" for w in widths[::-1]), "mean", *(f"hi-{w}" for w in widths)]

    def quantiles(values: np.ndarray, task: Task) -> list[np.ndarray]:
        filled = pd.Series(values[-CONTEXT:]).interpolate().dropna()  # it takes no gaps
        result = AutoETS(task.season).forecast(filled.to_numpy(), task.horizon, level=widths)
        return [result[name] for name in names]

    return protocols.score_tasks(
        tasks(suite, folder), lambda task: np.stack([quantiles(x, task) for x in task.train], 1)
    )
