"""The callbacks that every `fit` adds to the user's."""

import contextlib
import math
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_gen import checks

_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


def needs_every_batch(callback: keras.callbacks.Callback) -> bool:
    saves = isinstance(callback, keras.callbacks.ModelCheckpoint | keras.callbacks.BackupAndRestore)
    if saves and type(callback).__module__.startswith("keras."):
        return callback.save_freq != "epoch"
    if getattr(callback, "accepts_fused_steps", False):
        return False
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook)
        for hook in _BATCH_HOOKS
    )


class Guard(keras.callbacks.Callback):
    """Stops a diverging fit, and holds Ctrl-C back until the weights are whole."""

    def __init__(self) -> None:
        super().__init__()
        self.interrupted = False

    @contextlib.contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        def defer(*_: Any) -> None:
            if self.interrupted:  # a second Ctrl-C acts at once
                raise KeyboardInterrupt
            self.interrupted = True

        in_charge = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if in_charge:
            signal.signal(signal.SIGINT, defer)
        try:
            yield
        finally:
            if in_charge:
                signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.interrupted:
            raise KeyboardInterrupt

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self.interrupted:
            raise KeyboardInterrupt

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            raise checks.DivergenceError(
                f"Training diverged: the loss was {logs['loss']} in epoch {epoch + 1}. Lower the "
                "learning rate, clip the gradients, or keep standardize=True. The weights are "
                "back to what they were before this fit."
            )


class KeepBest(keras.callbacks.Callback):
    """Ends on the averaged weights with the lowest `score`; stops after `patience` epochs.

    Later weights are preferred unless they score worse by more than `tolerance`, since a small
    held-out set is noisy and further training usually helps.
    """

    def __init__(self, score: Callable[[], float], patience: float, tolerance: float) -> None:
        super().__init__()
        self.score = score
        self.patience = patience
        self.tolerance = tolerance

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        model, current = self.model, self.model.get_weights()
        model.optimizer.finalize_variable_values(model.trainable_weights)
        self.consider(model)
        model.set_weights(current)
        if model.progress.epochs_since_best >= self.patience:
            model.stop_training = True

    def consider(self, model: Any, bonus: float = 0.0) -> None:
        progress, score = model.progress, self.score() - bonus
        best = math.inf if progress.best_score is None else progress.best_score
        if score <= best + self.tolerance:
            progress.best_score = min(score, best)
            progress.best_weights, progress.epochs_since_best = model.get_weights(), 0
        else:
            progress.epochs_since_best += 1

    def on_train_end(self, logs: Any = None) -> None:
        if self.model.progress.best_weights:
            self.model.set_weights(self.model.progress.best_weights)
