"""Fit so that Ctrl-C or a kill loses at most an epoch."""

import contextlib
import hashlib
import shutil
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from keras_gen.cli.files import say
from keras_gen.cli.progress import with_progress


@contextlib.contextmanager
def resumable(model: Any, args: Namespace, fingerprint: bytes, out: str) -> Iterator[dict]:
    """Yields the arguments for a fit of `model`, and then saves it as `out`.

    The backup is named after the data and the options, so that only the same job resumes it.
    """
    job = hashlib.sha256(fingerprint + repr(sorted(vars(args).items())).encode()).hexdigest()[:12]
    backup, partial = Path(f"{out}.backup-{job}"), Path(out).with_suffix(".partial.keras")
    if any(not file.stat().st_size for file in backup.glob("*.json")):  # as a full disk leaves it
        shutil.rmtree(backup)
    resuming = any(backup.glob("*.h5"))
    if resuming:
        say(f"Resuming from {backup}")
    callback = keras.callbacks.BackupAndRestore(str(backup))
    options = with_progress("Training", callback)
    try:
        with contextlib.closing(options["callbacks"][0]):  # or the bar is drawn below an error
            yield options
    except KeyboardInterrupt:
        if not model.trained:
            raise
        model.save(partial)
        raise KeyboardInterrupt(
            f"The model so far is in {partial}. Run the same command again to resume."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            backup.rmdir()  # if no backup was ever written
    model.save(out)
    if resuming:
        partial.unlink(missing_ok=True)
