"""Peak memory on JAX for a file and for one ten times as large."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import anonymous_peak, environment
from sweep import points, series, table

SHORT_FIT = "fit({!r}, epochs=1, steps_per_epoch=100, verbose=0)"
# The model and what it does; the file, and its maker at a scale.
JOBS = (
    ("FlowMatching()." + SHORT_FIT, "x.npy", lambda scale: points(2_000_000 * scale)),
    ("TabularFlow()." + SHORT_FIT, "x.parquet", lambda scale: table(1_000_000 * scale)),
    ("CausalConvAR(24).solve({!r})", "x.npy", lambda scale: points(2_000_000 * scale)),
    ("CausalConvAR(24).solve({!r})", "x.parquet", lambda scale: series(100, 20_000 * scale, "h")),
)


def peak(call: str, name: str, data: np.ndarray | pd.DataFrame) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        if isinstance(data, pd.DataFrame):
            data.to_parquet(path)
        else:
            np.save(path, data)
        code = f"import keras_gen as kg; kg.{call.format(str(path))}"
        with subprocess.Popen([sys.executable, "-c", code], env=environment("jax")) as run:
            return anonymous_peak(run)


if __name__ == "__main__":
    for call, name, make in JOBS:
        peaks = (f"{peak(call, name, make(scale)):.0f} MB" for scale in (1, 10))
        print(call.format(name), *peaks, sep="  ", flush=True)
