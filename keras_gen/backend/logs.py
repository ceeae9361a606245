"""Keep a backend's native logs out of a command's output."""

import contextlib
import os

_LEVEL = "TF_CPP_MIN_LOG_LEVEL"


def silence_logs(backend: str) -> None:
    """Before the backend is imported. TF_CPP_MIN_LOG_LEVEL=0 keeps the logs."""
    if os.environ.get(_LEVEL) == "0":
        return
    os.environ[_LEVEL] = "3"  # a notebook that has imported JAX passes on 1, unasked
    if backend != "tensorflow":
        return
    # TensorFlow 2.20 announces its first compilation at any level, so that is done unseen.
    import tensorflow as tf

    stderr = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        with contextlib.suppress(tf.errors.OpError):  # Metal has no XLA
            tf.function(lambda x: x + 1, jit_compile=True, autograph=False)(tf.zeros(()))
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
