"""Choose an installed backend before Keras is imported."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

BACKENDS = ("jax", "tensorflow", "torch")


def installed_backends() -> list[str]:
    return [name for name in BACKENDS if find_spec(name) is not None]


def keras_home() -> Path:
    return Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()


def _configured_backend() -> str | None:
    try:
        return json.loads((keras_home() / "keras.json").read_text()).get("backend")
    except (OSError, ValueError, AttributeError):
        return None


def default_backend() -> str:
    """KERAS_BACKEND; else keras.json, if its backend is installed; else JAX.

    "tensorflow" in keras.json does not count, since Keras writes that by itself.
    """
    if requested := os.environ.get("KERAS_BACKEND"):
        return requested
    installed, configured = installed_backends(), _configured_backend()
    if configured in installed and configured != "tensorflow":
        return configured
    return next(iter(installed), "jax")


def select_backend() -> None:
    """Point Keras at the default backend, unless it has chosen already or would choose that."""
    if "keras" not in sys.modules and (name := default_backend()) != _configured_backend():
        os.environ["KERAS_BACKEND"] = name
