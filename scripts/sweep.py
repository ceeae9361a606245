"""Time every feature on each backend at a tenth of, at, and at ten times its usual size."""

import argparse
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measuring import environment, in_process, peak_megabytes, timed

import keras_gen as kg
from keras_gen.backend.selection import installed_backends

Jobs = Iterator[tuple[str, Callable[[], Any]]]
COMMANDS = (
    "--help",
    "fit table.csv -o table.keras",
    "sample table.keras -n 1000",
    "impute table.keras gaps.csv",
    "evaluate table.keras table.csv",
    "score table.keras table.csv",
    "forecast series.csv --horizon 14",
    "backtest series.csv --horizon 14",
    "anomalies one.csv",
)


def points(n: int) -> np.ndarray:
    """A noisy helix."""
    rng = np.random.default_rng(0)
    turn = rng.uniform(0, 12, n)
    return np.column_stack([np.cos(turn), np.sin(turn), turn]) + rng.normal(0, 0.1, (n, 3))


def table(n: int) -> pd.DataFrame:
    rng, frame = np.random.default_rng(0), pd.DataFrame(points(n), columns=["x", "y", "z"])
    floor = frame["z"].round().astype(int)
    return frame.assign(
        floor=floor.map("floor {}".format),
        visits=rng.poisson(5 + 3 * floor.abs()),
        open=frame["x"] > 0,
    )


def series(n: int, length: int = 400, step: str = "D") -> pd.DataFrame:
    rng, dates = np.random.default_rng(0), pd.date_range("2020-01-01", periods=length, freq=step)
    walks = rng.normal(size=(n, length)).cumsum(axis=1)
    walks += rng.normal(0, 3, (n, 7))[:, dates.day_of_week]
    return pd.DataFrame(
        {"unique_id": np.arange(n).repeat(length), "ds": np.tile(dates, n), "y": walks.ravel()}
    )


def with_gaps(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)


def flow_jobs(scale: float, folder: Path) -> Jobs:
    x, flow = points(int(10_000 * scale)), kg.FlowMatching(seed=0)
    yield "fit", lambda: flow.fit(x, verbose=0)
    yield "sample", lambda: flow.sample(10 * len(x))
    yield "sample another n", lambda: flow.sample(10 * len(x) + 1)
    yield "log_prob", lambda: flow.log_prob(x)
    flow.save(folder / "flow.keras")
    yield "load", lambda: kg.load(folder / "flow.keras")
    for coupling in ("independent", "ot", "sinkhorn"):
        fit = kg.FlowMatching(coupling=coupling).fit
        yield (
            f"500 steps, {coupling}",
            functools.partial(fit, x, epochs=1, steps_per_epoch=500, verbose=0),
        )


def table_jobs(scale: float, folder: Path) -> Jobs:
    frame, model = table(int(10_000 * scale)), kg.TabularFlow(seed=0)
    yield "fit", lambda: model.fit(frame, verbose=0)
    yield "sample", lambda: model.sample(len(frame))
    yield "sample another n", lambda: model.sample(len(frame) + 1)
    yield "impute", lambda: model.impute(with_gaps(frame))
    yield "evaluate", lambda: kg.evaluate(model, frame[::5], frame, "open", verbose=False)


def series_jobs(scale: float, folder: Path) -> Jobs:
    frame, net, linear = series(int(100 * scale)), kg.WaveNet(seed=0), kg.CausalConvAR()
    yield "AR solve", lambda: linear.solve(frame)
    yield "AR fit", lambda: kg.CausalConvAR().fit(frame, verbose=0)
    yield "AR forecast", lambda: linear.forecast(frame, 28)
    yield "WaveNet fit", lambda: net.fit(frame, verbose=0)
    yield "WaveNet forecast", lambda: net.forecast(frame, 28)
    yield "WaveNet, 1 series, long", lambda: net.forecast(frame[:400], int(1000 * scale), 10)
    yield "AR backtest", lambda: kg.backtest(linear, frame, 14)


def measure(group: str, scale: float) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        seconds = {
            name: timed(job)[0] for name, job in globals()[f"{group}_jobs"](scale, Path(folder))
        }
    return {**seconds, "peak MB": peak_megabytes()}


def cold_starts(backend: str, scale: float) -> dict[str, float]:
    n = int(10_000 * scale)
    files = {
        "table": table(n),
        "gaps": with_gaps(table(n)),
        "series": series(n // 100),
        "one": series(1, n // 25),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in files.items():
            frame.to_csv(f"{folder}/{name}.csv", index=False)
        settings = {**environment(backend), "KERAS_HOME": folder}  # so nothing is cached yet
        run = functools.partial(
            subprocess.run, cwd=folder, env=settings, capture_output=True, check=True
        )
        lines = {
            "import keras": ["-c", "import keras"],
            **{c: ["-m", "keras_gen", *c.split()] for c in COMMANDS},
        }
        return {
            name: timed(functools.partial(run, [sys.executable, *line]))[0]
            for name, line in lines.items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=["flow", "table", "series", "commands"])
    parser.add_argument("--backends", nargs="+", default=installed_backends())
    parser.add_argument("--scales", nargs="+", type=float, default=[0.1, 1, 10])
    args = parser.parse_args()
    for group in args.groups:
        columns = {
            (backend, f"{scale:g}×"): cold_starts(backend, scale)
            if group == "commands"
            else in_process("sweep", "measure", group, scale, backend=backend)
            for backend in args.backends
            for scale in args.scales
        }
        print(
            f"{group} (seconds)",
            pd.DataFrame(columns).round(2).to_string(),
            "",
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
