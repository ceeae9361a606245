"""The tutorial's own models learn their data, on every backend."""

import json

import numpy as np
import pytest
from scipy.spatial import KDTree

from tests import zoo

import keras  # isort: skip


@pytest.mark.filterwarnings("ignore:Limiting", "ignore:.*non-interactive")
def test_the_tutorials_flow_and_wavenet_are_plain_models_that_learn():
    cells = json.loads((zoo.ROOT / "notebooks" / "7_your_own_model.ipynb").read_text())["cells"]
    setup, flow, wavenet = ("".join(c["source"]) for c in cells if c["cell_type"] == "code")
    names = {}
    exec("\n".join([setup, flow.replace("epochs=10", "epochs=1"), wavenet]), names)
    assert names["Flow"].__bases__ == names["SmallWaveNet"].__bases__ == (keras.Model,)

    points, tree = names["points"], KDTree(names["points"])
    blob = np.random.default_rng(0).multivariate_normal(points.mean(0), np.cov(points.T), 5000)
    assert tree.query(names["samples"])[0].mean() < 0.6 * tree.query(blob)[0].mean()
    assert KDTree(names["samples"]).query(points)[0].max() < 0.6
    truth = names["sunspots"][-22:]
    assert np.abs(names["middle"] - truth).mean() < np.abs(truth.median() - truth).mean()
    assert truth.between(names["low"], names["high"]).mean() > 0.5
