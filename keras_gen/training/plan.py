"""How a model wants to be trained where the user has not said."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.backend.devices import clip_after_summing

_MOST_FUSED_STEPS = 100
_MOST_FUSED_BYTES = 2**24


@dataclass
class Job:
    """The arguments of one `fit` or `evaluate` that decide which batches it sees."""

    data: Any
    extras: dict[str, Any]  # the model's own keywords, such as `condition`
    batch_size: int | None = None
    validation_data: Any = None
    validation_split: float = 0.0
    verbose: bool = False
    may_hold_out: bool = False  # whether stopping is ours to decide


@dataclass
class Plan:
    """A model's answer to a `Job`."""

    dataset: Any
    steps: int  # the default budget
    optimizer: Callable[[int], keras.Optimizer]  # from the number of steps that will be run
    validation: Any = None
    score: Callable[[], float] | None = None  # of the current weights on held-out data
    tolerance: float = 0.0  # a change of that score that may be noise
    head_start: float | None = None  # if the untrained weights are sound: the lead to beat them by
    patience: int = 5
    finish: Callable[[], None] | None = None


def epoch_length(steps: int) -> int:
    """About a twentieth of the default budget, in whole hundreds: batches are drawn afresh."""
    return 100 * max(round(steps / 2000), 1)


def fused_steps(steps_per_epoch: int, batch: Any) -> int:
    """The most steps per call that divide the epoch; Keras would overshoot it otherwise."""
    size = sum(4 * math.prod(leaf.shape) for leaf in keras.tree.flatten(batch))
    most = max(min(_MOST_FUSED_STEPS, _MOST_FUSED_BYTES // size), 1)
    return max(k for k in range(1, most + 1) if steps_per_epoch % k == 0)


class WarmupDecay(keras.optimizers.schedules.LearningRateSchedule):
    """Rises over the first 2% of `steps`, then falls in a straight line to zero."""

    def __init__(self, peak: float, steps: int) -> None:
        self.peak = peak
        self.steps = steps

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        rising, falling = (step + 1) / (0.02 * self.steps + 1), 1 - step / self.steps
        return self.peak * ops.maximum(ops.minimum(rising, falling), 0.0)

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "steps": self.steps}


def adam(
    peak: float, weight_decay: float | None = None, spared: Sequence[keras.Variable] = ()
) -> Callable[[int], keras.Optimizer]:
    """Adam with weights averaged over about the last 2% of the steps."""

    def make(steps: int) -> keras.Optimizer:
        optimizer = keras.optimizers.Adam(
            WarmupDecay(peak, steps),
            beta_2=0.99,
            weight_decay=weight_decay,
            global_clipnorm=1.0,
            use_ema=True,
            ema_momentum=1 - 1 / (1 + 0.02 * steps),
        )
        optimizer.exclude_from_weight_decay(list(spared))
        clip_after_summing(optimizer)
        return optimizer

    return make
