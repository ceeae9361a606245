"""Every model, with default and with other options, behind one interface."""

import functools
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import keras_gen as kg

import keras  # isort: skip

ROOT = Path(__file__).parent.parent
QUICK = {"epochs": 2, "steps_per_epoch": 10, "verbose": 0}
RNG = np.random.default_rng(0)
POINTS = kg.datasets.datasaurus(300, seed=0)
IMAGES = RNG.normal(size=(40, 4, 4))
SERIES = 10 + 3 * np.sin(np.arange(160) * np.pi / 2) + RNG.normal(size=160)
COUNTS = RNG.poisson(0.8, 160)
COVARIATE = RNG.normal(size=(160, 1))
DATED = pd.Series(SERIES, pd.date_range("2020-01-01", periods=160))
HOURS = np.arange(672)
# Four weeks of hours, each series with a weekly pattern of its own.
WEEKLY = list(
    np.sin(HOURS * np.pi / 12)
    + np.random.default_rng(1).normal(size=(24, 7))[:, HOURS // 24 % 7]
    + np.random.default_rng(2).normal(0, 0.1, (24, 672))
)
SETS = [image.reshape(8, 2)[: 3 + index % 5] for index, image in enumerate(IMAGES)]
TABLE = kg.datasets.penguins()


@dataclass
class Entry:
    make: Callable
    data: object
    fit: dict = field(default_factory=dict)
    ask: dict = field(default_factory=dict)

    def trained(self, **options):
        model = self.make()
        model.fit(self.data, **self.fit, **{**QUICK, **options})
        return model

    def loss(self, model):
        return model.evaluate(self.data, **self.fit, verbose=0)

    def output(self, model, seed=0):
        """Seeded samples as an array of numbers."""
        if hasattr(model, "forecast"):
            return model.forecast(self.data, 6, n_paths=8, seed=seed, **self.ask).paths
        rows = model.sample(**{"n": 8, **self.ask}, seed=seed)
        if isinstance(rows, pd.DataFrame):
            return rows.map(lambda v: len(v) if isinstance(v, str) else v).to_numpy(float)
        return rows


@keras.saving.register_keras_serializable("tests")
class LaplaceHead(kg.layers.Head):
    def standard_loss(self, z, shape):
        return keras.ops.abs(z) + np.log(2).item()

    def standard_sample(self, shape, rng):
        return rng.laplace(size=shape.shape[:-1])


def own_network():
    x, t = keras.Input((2,), name="x"), keras.Input((1,), name="t")
    hidden = keras.layers.Dense(8, "tanh")(keras.layers.Concatenate()([x, t]))
    return keras.Model({"x": x, "t": t}, keras.layers.Dense(2)(hidden))


def own_optimizer():
    model = flow()()
    model.compile(keras.optimizers.Adam(0.01))
    return model


def flow(**options):
    return lambda: kg.FlowMatching(**{"n_units": 8, "n_layers": 1, "seed": 0, **options})


def wavenet(**options):
    return lambda: kg.WaveNet(**{"season": 4, "n_units": 8, "n_layers": 2, "seed": 0, **options})


MODELS = {
    "flow": Entry(lambda: kg.FlowMatching(seed=0), POINTS),
    "ar": Entry(lambda: kg.CausalConvAR(order=2, seed=0), SERIES),
    "wavenet": Entry(wavenet(), SERIES),
    "table": Entry(lambda: kg.TabularFlow(n_units=16, n_layers=1, seed=0), TABLE),
}
VARIANTS = {
    "mlp": Entry(
        flow(network="mlp", standardize=False, path=kg.LinearPath(0.1), time_sampling="late"),
        POINTS,
    ),
    "conv": Entry(
        flow(network="conv", path="cosine", condition_dropout=0.3),
        IMAGES,
        {"label": ["a", "b"] * 20},
        {"label": "b", "guidance": 2.0},
    ),
    "own network": Entry(
        lambda: kg.FlowMatching(network=own_network(), path="variance_preserving"), POINTS
    ),
    "own optimizer": Entry(own_optimizer, POINTS),
    "bridge": Entry(
        flow(
            path=kg.BrownianBridge(0.2), coupling=kg.Sinkhorn(0.1, 32), base=kg.UniformBase(-2, 3)
        ),
        POINTS,
    ),
    "transport": Entry(
        flow(coupling=kg.OptimalTransport(16)),
        POINTS,
        {"condition": POINTS[:, :1]},
        {"condition": [0.5]},
    ),
    "set": Entry(
        flow(summary="set", bounds=(-9, None)),
        POINTS[:40],
        {"condition": SETS},
        {"condition": SETS[0]},
    ),
    "series": Entry(
        flow(summary="series"), POINTS[:40], {"condition": SETS}, {"condition": SETS[:2]}
    ),
    "simulator": Entry(
        flow(), lambda rng, n: kg.datasets.two_moons(n, rng), ask={"condition": [0, 0]}
    ),
    "paired": Entry(flow(coupling="paired"), POINTS, {"x_0": -POINTS}, {"x_0": POINTS[:8]}),
    "var": Entry(
        lambda: kg.CausalConvAR(
            intercept=False, standardize=False, max_order=3, criterion="aic", season=4
        ),
        np.column_stack([SERIES, COUNTS]),
        {"covariates": COVARIATE},
        {"future": COVARIATE[:6]},
    ),
    "pretrained": Entry(
        lambda: kg.WaveNet(seed=0), DATED, {"covariates": COVARIATE}, {"future": COVARIATE[:6]}
    ),
    "mixture": Entry(wavenet(head="mixture"), [SERIES, SERIES[:90]], {"static": [[1.0], [2.0]]}),
    "own head": Entry(wavenet(head=LaplaceHead()), SERIES),
    "counts": Entry(wavenet(head="negative_binomial"), COUNTS),
    "flow head": Entry(wavenet(head="flow"), np.column_stack([SERIES, SERIES[::-1]])),
    "typed table": Entry(
        lambda: kg.TabularFlow({"year": "category", "island": "ignore"}, 8, 1),
        TABLE,
        ask={"given": {"sex": "male"}},
    ),
}
ALL = {**MODELS, **VARIANTS}
# For what the base class does: on every backend for one model, and once for each of the others.
flow_everywhere = pytest.mark.parametrize(
    "name",
    [name if name == "flow" else pytest.param(name, marks=pytest.mark.once) for name in MODELS],
)
PARALLEL = ["flow", "ar", "table", "wavenet"]


def trained_result(name, model):
    """Samples, and every weight."""
    return np.concatenate(
        [part.ravel() for part in (ALL[name].output(model), *model.get_weights())]
    )


@functools.cache
def trained(name):
    """Shared between tests, which must leave it as it is."""
    return ALL[name].trained()


def run_python(*arguments, backend=None, env=None, **options):
    settings = {
        **os.environ,
        "PYTHONPATH": str(ROOT),
        **({"KERAS_BACKEND": backend} if backend else {}),
    }
    command = [sys.executable, *map(str, arguments)]
    options = {"capture_output": True, "text": True, "timeout": 900, **options}
    return subprocess.run(command, env={**settings, **(env or {})}, **options)
