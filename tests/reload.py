"""Run by the contract tests in a fresh process: what each saved model in a folder gives here."""

import sys
from pathlib import Path

import numpy as np

import keras_gen as kg
from tests import zoo

folder, results = Path(sys.argv[1]), {}
for name in sys.argv[2:]:
    model, entry = kg.load(folder / f"{name}.keras"), zoo.ALL[name]
    results[name] = entry.output(model)
    if name in zoo.MODELS:
        results[f"{name} loss"] = model.evaluate(entry.data, verbose=0)
        results[f"{name} jit"] = bool(model.jit_compile)
np.savez(folder / "results.npz", **results)
