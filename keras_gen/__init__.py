"""Generative models for points, tables and time series, on Keras 3."""

from importlib import import_module
from typing import Any

from keras_gen.backend.selection import select_backend

__version__ = "0.3.0"

# Exports load on first use, so that `keras-gen --help` loads no framework.
_SUBMODULES = ("datasets", "layers", "plots")
_EXPORTS = {
    "models.flow_matching": ["FlowMatching"],
    "models.tabular_flow": ["TabularFlow"],
    "models.causal_conv_ar": ["CausalConvAR"],
    "models.wavenet": ["WaveNet"],
    "models.base": ["GenerativeModel"],
    "models.forecaster": ["Forecaster"],
    "training.batches": ["SeededDataset"],
    "training.plan": ["Job", "Plan", "Selection"],
    "flows.dataset": ["CouplingDataset"],
    "flows.simulation": ["SimulationDataset"],
    "flows.paths": ["Path", "LinearPath", "CosinePath", "VariancePreservingPath", "BrownianBridge"],
    "flows.couplings": ["Coupling", "OptimalTransport", "Sinkhorn"],
    "flows.bases": ["Base", "UniformBase"],
    "flows.solvers": ["Solver", "Euler", "Midpoint", "Heun", "RK4", "Dopri5"],
    "series.windows": ["WindowDataset"],
    "series.alignment": ["ShiftedMSE"],
    "series.panel": ["Panel", "Schema"],
    "series.forecast": ["Forecast"],
    "evaluation.distances": ["c2st", "mmd", "wasserstein"],
    "evaluation.backtesting": ["backtest"],
    "evaluation.anomalies": ["anomalies"],
    "evaluation.calibration": ["calibration"],
    "evaluation.quality": ["evaluate"],
    "io.reading": ["read_table"],
    "forecasting": ["forecast"],
    "loading": ["load"],
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted([*_HOME, *_SUBMODULES])

select_backend()


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOME:
        return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
