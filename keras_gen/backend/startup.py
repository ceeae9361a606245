"""A quick start for a process of our own. In a user's program these would be for them to choose."""

import atexit
import gc
import os
import sys

from keras_gen.backend.selection import keras_home

_CACHE_BYTES = 100_000_000


def speed_up(backend: str) -> None:
    """Before the backend is imported."""
    gc.set_threshold(100_000)  # importing makes a million objects, and next to no garbage
    if backend != "torch":  # whose bindings would then report leaks
        atexit.register(gc.freeze)  # the last collections would take half a second
    if backend != "tensorflow":  # Keras would import it to save a model, just to check types
        sys.modules.setdefault("tensorflow", None)  # type: ignore[arg-type]
    if backend == "jax" and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(keras_home() / "keras_gen_cache")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
