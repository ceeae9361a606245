"""Every model on every backend: speed, memory, quality and agreement."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measuring import in_process, peak_megabytes, timed

import keras_gen as kg
from keras_gen.backend.selection import installed_backends

MODELS = ("FlowMatching", "CausalConvAR", "WaveNet", "TabularFlow")
TITLES = {
    "start_s": "start-up (s)",
    "compile_s": "compiling (s)",
    "step_ms": "training step (ms)",
    "samples_per_ms": "samples a millisecond",
    "peak_mb": "peak memory (MB)",
    "quality": "C2ST or MASE",
}


def _data(name: str) -> tuple[Any, Any]:
    """What to train on, and what to judge by."""
    if name == "FlowMatching":
        return kg.datasets.datasaurus(10_000, seed=0), kg.datasets.datasaurus(10_000, seed=1)
    if name == "TabularFlow":
        table = kg.datasets.penguins().sample(frac=1, random_state=0)
        return table[:240], table[240:]
    return kg.datasets.co2()[:-52], kg.datasets.co2()[-52:]


def _draw(model: Any, data: Any, n: int) -> np.ndarray:
    if hasattr(model, "forecast"):
        return model.forecast(data, 52, n // 52, seed=0).paths
    return pd.DataFrame(model.sample(n, seed=0)).select_dtypes("number").to_numpy(float)


def _quality(model: Any, data: Any, held_out: Any) -> float:
    if hasattr(model, "forecast"):
        errors = model.forecast(data, 52, seed=0).median - held_out
        return errors.abs().mean() / data.diff(52).abs().mean()
    if isinstance(model, kg.TabularFlow):
        return kg.evaluate(model, held_out, verbose=False).c2st
    return kg.c2st(held_out, model.sample(len(held_out), seed=0)).value


def measure(name: str, path: str, launched: float) -> dict[str, float]:
    """Trains with default settings. The first backend's model is kept at `path` for the others."""
    model = getattr(kg, name)(seed=0)
    start_up = time.time() - launched

    import keras

    data, held_out = _data(name)
    ends = [time.perf_counter()]
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    history = model.fit(data, verbose=0, callbacks=[clock])
    epoch = np.median(np.diff(ends)[1:])
    _draw(model, data, 52_000)
    result = {
        "start_s": start_up,
        "compile_s": ends[1] - ends[0] - epoch,
        "step_ms": 1000 * epoch / history.params["steps"],
        "samples_per_ms": 52 / timed(lambda: _draw(model, data, 52_000))[0],
        "peak_mb": peak_megabytes(),
        "quality": _quality(model, data, held_out),
    }
    expected = Path(path).with_suffix(".npy")
    if not expected.exists():
        model.save(path)
        np.save(expected, _draw(model, data, 1040))
    gaps = np.abs(_draw(kg.load(path), data, 1040) - np.load(expected))
    return {**result, "disagreement": np.nanmax(gaps / np.nanstd(np.load(expected), axis=0))}


def chart(table: pd.DataFrame) -> Any:
    from keras_gen.plots.style import panels

    figure, axes = panels(len(TITLES), 3, (3.7, 2.6), sharey=True)
    for axis, (column, title) in zip(axes, TITLES.items()):
        values = table[column].unstack(sort=False)
        values.plot.barh(ax=axis, title=title, legend=False, ylabel="", logx=column.endswith("ms"))
    axes[0].invert_yaxis()
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--backends", nargs="+", default=installed_backends())
    parser.add_argument(
        "--out", type=Path, default=Path("backends"), help="writes OUT.json and OUT.png"
    )
    args, rows = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        for name in args.models:
            for backend in args.backends:
                arguments = name, f"{folder}/{name}.keras", time.time()
                rows[name, backend] = in_process(
                    "compare_backends", "measure", *arguments, backend=backend
                )
    table = pd.DataFrame(rows).T.rename_axis(["model", "backend"])
    print(table.to_string(float_format="{:.3g}".format))
    table.reset_index().to_json(args.out.with_suffix(".json"), orient="records", indent=2)
    chart(table).savefig(args.out.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    main()
