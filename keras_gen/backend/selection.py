"""Choose an installed backend before Keras is imported."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

BACKENDS = ("jax", "tensorflow", "torch")
REQUESTED = os.environ.get("KERAS_BACKEND") or None


def installed_backends() -> list[str]:
    return [name for name in BACKENDS if find_spec(name) is not None]


def _configured_backend() -> str | None:
    home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
    try:
        return json.loads((home / "keras.json").read_text()).get("backend")
    except (OSError, ValueError):
        return None


def select_backend() -> None:
    """Leave a working choice alone; otherwise point Keras at an installed backend.

    Keras writes "tensorflow" into keras.json by itself, installed or not.
    """
    if REQUESTED or "keras" in sys.modules:
        return
    installed = installed_backends()
    if installed and _configured_backend() not in installed:
        os.environ["KERAS_BACKEND"] = installed[0]
