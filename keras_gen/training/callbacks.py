"""The callbacks that `fit` adds to the user's, and what it has to know of those."""

import contextlib
import math
import signal
import threading
from collections.abc import Iterator
from typing import Any

import keras

from keras_gen import checks
from keras_gen.training.plan import Selection
from keras_gen.training.saving import Progress

_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


def needs_every_batch(callback: keras.callbacks.Callback) -> bool:
    saves = isinstance(callback, keras.callbacks.ModelCheckpoint | keras.callbacks.BackupAndRestore)
    if saves and type(callback).__module__.startswith("keras."):
        return callback.save_freq != "epoch"
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook)
        for hook in _BATCH_HOOKS
    )


def sets_learning_rate(callback: keras.callbacks.Callback) -> bool:
    return isinstance(
        callback, keras.callbacks.ReduceLROnPlateau | keras.callbacks.LearningRateScheduler
    )


class Guard(keras.callbacks.Callback):
    """Counts the steps, stops a diverging fit, and holds Ctrl-C back until weights are whole."""

    def __init__(self, progress: Progress, steps_per_call: int) -> None:
        super().__init__()
        self.progress = progress
        self.steps_per_call = steps_per_call
        self.started = False
        self.interrupts = 0

    @contextlib.contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        def defer(*_: Any) -> None:
            self.interrupts += 1
            if self.interrupts > 1:  # a second Ctrl-C acts at once
                raise KeyboardInterrupt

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

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Not at a batch's end: Keras would then wait for each loss before it draws the next batch.
        if self.interrupts:
            raise KeyboardInterrupt
        self.started = self.progress.trained = True
        self.progress.steps += self.steps_per_call

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            raise checks.DivergenceError(
                f"Training diverged: the loss was {logs['loss']} in epoch {epoch + 1}. Check that "
                "the batches are finite and standardised, lower the learning rate, or clip the "
                "gradients. The model is back to what it was before this fit."
            )


class KeepBest(keras.callbacks.Callback):
    """Ends on the averaged weights that score best, and stops when they no longer improve.

    `EarlyStopping` cannot serve: it forgets its best weights when a fit is resumed. These live in
    `progress`, which a backup holds.
    """

    def __init__(self, selection: Selection, progress: Progress, may_stop: bool) -> None:
        super().__init__()
        self.selection = selection
        self.progress = progress
        self.may_stop = may_stop

    def on_train_begin(self, logs: Any = None) -> None:
        if self.selection.margin is not None and not self.progress.trained:
            self._consider(self.selection.score() - self.selection.margin * self.may_stop)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        model, current = self.model, self.model.get_weights()
        model.optimizer.finalize_variable_values(model.trainable_weights)
        self._consider(self.selection.score())
        model.set_weights(current)
        if self.may_stop and self.progress.epochs_since_best >= self.selection.patience:
            model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        if self.progress.best_weights:
            self.model.set_weights(self.progress.best_weights)

    def _consider(self, score: float) -> None:
        progress = self.progress
        best = math.inf if progress.best_score is None else progress.best_score
        if score <= best + self.selection.tolerance:
            progress.best_score = min(score, best)
            progress.best_weights, progress.epochs_since_best = self.model.get_weights(), 0
        else:
            progress.epochs_since_best += 1
