"""Generative models for points, tables and time series, on Keras 3."""

from importlib import import_module
from typing import Any

from keras_gen.backend.selection import select_backend

__version__ = "0.2.0"

# Exports load on first use, so that `keras-gen --help` loads no framework.
_SUBMODULES = ("datasets", "plots")
_EXPORTS = {
    "flow.model": ["FlowMatching"],
    "flow.dataset": ["CouplingDataset"],
    "flow.paths": ["Path", "LinearPath", "CosinePath", "VariancePreservingPath", "BrownianBridge"],
    "flow.couplings": ["Coupling", "OptimalTransport", "Sinkhorn"],
    "flow.bases": ["Base", "UniformBase"],
    "autoregressive.linear.model": ["CausalConvAR"],
    "autoregressive.windows": ["WindowDataset"],
    "autoregressive.alignment": ["ShiftedMSE"],
    "autoregressive.wavenet.model": ["WaveNet"],
    "autoregressive.forecast": ["Forecast"],
    "tabular.model": ["TabularFlow"],
    "evaluation.distances": ["c2st", "mmd", "wasserstein"],
    "evaluation.backtesting": ["backtest"],
    "evaluation.quality": ["evaluate"],
    "io.reading": ["read_table"],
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
