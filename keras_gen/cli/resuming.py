"""Fit so that Ctrl-C or a kill loses at most an epoch."""

import hashlib
from argparse import Namespace
from pathlib import Path
from typing import Any

import keras

from keras_gen.cli.files import say
from keras_gen.cli.progress import with_progress


def fit_resumably(
    model: Any, data: Any, args: Namespace, fingerprint: bytes, out: str, **options: Any
) -> None:
    """The backup is named after the data and the options, so that only the same job resumes it."""
    job = hashlib.sha256(fingerprint + repr(sorted(vars(args).items())).encode()).hexdigest()[:12]
    backup, partial = Path(f"{out}.backup-{job}"), Path(out).with_suffix(".partial.keras")
    resuming = backup.exists()
    if resuming:
        say(f"Resuming from {backup}")
    callback = keras.callbacks.BackupAndRestore(str(backup))
    try:
        model.fit(data, **with_progress("Training", callback), **options)
    except KeyboardInterrupt:
        if not model.trained:
            raise
        model.save(partial)
        raise KeyboardInterrupt(
            f"The model so far is in {partial}. Run the same command again to resume."
        ) from None
    model.save(out)
    if resuming:
        partial.unlink(missing_ok=True)
