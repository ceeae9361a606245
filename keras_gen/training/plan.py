"""What `fit` asks of a model, and the model's answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from keras_gen.backend.devices import adam
from keras_gen.training.batches import SeededDataset

# The default optimizer of every model.
BETA_2 = 0.99  # fits are a few thousand steps, too short for Adam's usual memory of 1,000
CLIP_NORM = 1.0  # one wild batch must not undo the rest
AVERAGED_SHARE = 0.02  # of the steps, at the end, over which the weights are averaged


@dataclass(frozen=True)
class Job:
    """One call of `fit`, as a model's `plan` sees it.

    Attributes:
        data: What the model's `prepare` made of x.
        batch_size: If the user gave one.
        validation_data: Prepared likewise, or None.
        validation_split: As given.
        verbose: Whether the model may print.

    Example:
        >>> kg.Job(np.zeros((10, 2))).batch_size is None
        True
    """

    data: Any
    batch_size: int | None = None
    validation_data: Any = None
    validation_split: float = 0.0
    verbose: bool = False


@dataclass(frozen=True)
class Selection:
    """How the best epoch is picked.

    Attributes:
        score: Of the current weights on held-out data; lower is better.
        tolerance: A rise of the score that may be noise. Within it, later weights are preferred.
        patience: Training stops after this many worse epochs, unless `epochs` was given.
        margin: If the untrained weights are a sound model: by how much training has to beat them.
            If `epochs` was given, they compete without it.

    Example:
        >>> selection = kg.Selection(lambda: 1.0, tolerance=0.01, patience=5)
    """

    score: Callable[[], float]
    tolerance: float
    patience: int
    margin: float | None = None


@dataclass(frozen=True)
class Plan:
    """How a model wants to be trained, where the user has not said.

    Attributes:
        batches: To train on.
        steps: The budget.
        learning_rate: Of the default optimizer, at the start.
        weight_decay: Of the default optimizer.
        validation: The batches that give `val_loss`.
        selection: Without it, the last epoch is kept.
        finish: Called with the final weights in place, also after Ctrl-C.

    Example:
        >>> kg.Plan(kg.CouplingDataset(np.zeros((10, 2))), steps=500, learning_rate=0.01).steps
        500
    """

    batches: Any
    steps: int = 2000
    learning_rate: float = 0.005
    weight_decay: float | None = None
    validation: SeededDataset | None = None
    selection: Selection | None = None
    finish: Callable[[], None] | None = None

    def optimizer(self, steps: int, decays: bool) -> keras.Optimizer:
        """Adam for `steps` steps. If it `decays`, its rate falls in a straight line to zero."""
        falling = keras.optimizers.schedules.PolynomialDecay(self.learning_rate, steps, 0.0)
        return adam(
            learning_rate=falling if decays else self.learning_rate,
            beta_2=BETA_2,
            weight_decay=self.weight_decay,
            global_clipnorm=CLIP_NORM,
            use_ema=True,
            ema_momentum=1 - 1 / (1 + AVERAGED_SHARE * steps),
        )


def epoch_length(steps: int) -> int:
    """About a twentieth of the budget, in whole hundreds: batches are drawn afresh."""
    return 100 * max(round(steps / 2000), 1)
