"""A progress bar on standard error, where it cannot mix with data."""

import sys
from typing import Any

import keras
from tqdm import tqdm


class ProgressBar(keras.callbacks.Callback):
    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title
        self.bar: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        if hasattr(self.model, "describe_columns"):
            print(self.model.describe_columns(), file=sys.stderr)
        self.bar = tqdm(
            desc=self.title,
            total=self.params["epochs"],
            bar_format="{l_bar}{bar:25}| epoch {n}/{total} [{elapsed}{postfix}]",
            mininterval=0.1 if sys.stderr.isatty() else 10,
        )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.bar.set_postfix_str(f"loss {logs['loss']:.4g}", refresh=False)
        self.bar.update(epoch + 1 - self.bar.n)

    def on_train_end(self, logs: Any = None) -> None:
        self.bar.total = self.bar.n  # it may have stopped early
        self.close()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def with_progress(title: str, *callbacks: keras.callbacks.Callback) -> dict[str, Any]:
    """Arguments for `fit`."""
    return {"verbose": 0, "callbacks": [ProgressBar(title), *callbacks]}
