"""Open a model file without running any code from it."""

import json
import zipfile
from pathlib import Path
from typing import Any

import keras

import keras_gen
from keras_gen.training import allowlist
from keras_gen.training.saving import check_format

_MODELS = ("FlowMatching", "TabularFlow", "CausalConvAR", "WaveNet")


def load(path: str | Path, custom_objects: dict[str, Any] | None = None) -> Any:
    """Open a saved model, on whichever backend is in use, without running code from the file.

    Args:
        path: A `.keras` file that `model.save` or the command wrote.
        custom_objects: By name, classes and functions of yours that are not registered.

    Returns:
        The model, ready to sample, to forecast or to go on training.

    Example:
        >>> kg.CausalConvAR(order=2).solve(kg.datasets.sunspots()).save("ar.keras")
        >>> kg.load("ar.keras").coefficients.round(2)
        array([ 1.39, -0.69])
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f"Cannot load {path}: no such file.")
    try:
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
            if archive.testzip():
                raise zipfile.BadZipFile
    except Exception:
        raise ValueError(
            f"Cannot load {path}: it is truncated, damaged or not a model file."
        ) from None
    if (
        not isinstance(config, dict)
        or not isinstance(config.get("config"), dict)
        or "format" not in config["config"]
    ):
        raise ValueError(
            f"Cannot load {path}: it does not hold a keras_gen model. A plain Keras "
            " model opens with keras.models.load_model, after importing keras_gen.layers."
        )
    check_format(config["config"]["format"])
    for name in _MODELS:
        getattr(keras_gen, name)  # importing a model registers it, and its parts
    try:
        if reason := allowlist.refusal(config, custom_objects):
            raise ValueError(f"{reason}.")
        return keras.saving.load_model(path, custom_objects, safe_mode=True)
    except Exception as error:
        cause: BaseException = error
        while cause.__context__ and "could not be deserialized" in str(cause):
            cause = cause.__context__
        lines = [line for line in str(cause).splitlines() if line.strip()]
        first = 1 if "could not be loaded" in lines[0] else 0  # Keras' heading names no cause
        reason = lines[first].strip().split(" Full object config")[0]
        raise ValueError(f"Cannot load {path}: {reason}") from error
