"""What a flow learns from its data before training: scaling, network size and budget."""

import math
from dataclasses import dataclass, field

import numpy as np
from keras import ops

from keras_gen.backend.compiling import Function, Tensor
from keras_gen.flow.bases import Base
from keras_gen.flow.conditions import Conditions
from keras_gen.flow.couplings import Coupling
from keras_gen.flow.paths import LinearPath, Path
from keras_gen.flow.scaling import Scaler

LOW_DIMENSION = 8  # up to here, waves of x and late times pay off


@dataclass
class Layout:
    """Saved with the weights."""

    shape: tuple[int, ...]
    scaler: Scaler
    conditions: Conditions
    n_units: int
    n_layers: int
    frequencies: np.ndarray | None = None
    starts_from_data: bool = False
    jumps: list[float] = field(default_factory=list)  # a distilled flow's times, from 0 to 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass
class Recipe:
    """All that a dataset needs from the flow that it trains."""

    scaler: Scaler
    conditions: Conditions
    path: Path = field(default_factory=LinearPath)
    coupling: Coupling = field(default_factory=Coupling)
    base: Base | None = None
    late_times: bool = False
    average_targets: bool = False


def warp(u: np.ndarray, late: bool) -> np.ndarray:
    """Even fractions `u` as times; `late` crowds them near t = 1, where detail appears."""
    return 1 - (1 - u) ** 2 if late else u


def likelihood_weights(late: bool) -> Function:
    """Weights over t that turn the loss into nats per dimension, up to a constant.

    Memorising shows near t = 1, which the plain loss hardly notices (Kingma and Gao 2023).
    """

    def weigh(inputs: dict[str, Tensor]) -> Tensor:
        t = inputs["t"]
        return t / (1.005 - t) * (2 * ops.sqrt(1 - t) if late else 1)

    return weigh


def network_size(network: str, size: int, n_conditions: int, n_rows: int) -> tuple[int, int]:
    """Units and layers."""
    if network == "mlp":
        return 64, 8
    if network == "conv":
        return 24, 3
    units = 64 if size + n_conditions <= 4 else 128
    units *= 2 if n_rows >= 200_000 else 1
    return min(
        max(units, 64 * math.ceil(1.5 * size / 64)), 1024
    ), 4 if n_conditions or size <= LOW_DIMENSION else 3


def default_steps(n_rows: int, conditional: bool) -> int:
    steps = min(max(52 * math.sqrt(n_rows), 1000), 30_000)
    return int(steps * (3 if conditional else 1))
