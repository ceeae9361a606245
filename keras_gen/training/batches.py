"""Batches as pure functions of a seed and the number of the training step.

Backends peek at a dataset a different number of times, so a batch must not depend on what was
drawn before it. That also lets an interrupted fit go on with exactly the batches it missed.
"""

import copy
from typing import Any, Self

import keras
import numpy as np

from keras_gen import checks
from keras_gen.seeds import resolve_seed
from keras_gen.training.saving import Progress

Batch = tuple[Any, ...]
VALIDATION_BATCHES = 8


class SeededDataset(keras.utils.PyDataset):
    """A dataset whose batches go on for ever. Subclass it, and implement `draw`.

    Args:
        batch_size: The number of examples in a batch.
        n_batches: The number of batches in an epoch.
        seed: Fixes the batches.

    Attributes:
        given: Whether a user passed it to a model, which then keeps its length, seed and rows.

    Example:
        >>> class Noise(kg.SeededDataset):
        ...     def draw(self, rng, step):
        ...         x = rng.normal(size=(self.batch_size, 2))
        ...         return {"x": x}, x
        >>> Noise(batch_size=4, n_batches=10, seed=0)[7][1].shape
        (4, 2)
    """

    given = False

    def __init__(
        self, batch_size: int, n_batches: int, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.batch_size = checks.count("batch_size", batch_size)
        self.n_batches = checks.count("n_batches", n_batches)
        self.seed = resolve_seed(seed)
        self._drawn: tuple[int, list[Batch]] = (-1, [])

    @property
    def batches_per_draw(self) -> int:
        """Drawing many small batches in one go is several times faster than one by one."""
        return 1

    def draw(self, rng: np.random.Generator, step: int) -> Batch:
        """Make a batch, from nothing that may change but these arguments.

        Args:
            rng: Seeded for this step.
            step: The number of the training step.

        Returns:
            `(inputs, targets)`, and optionally weights. If `batches_per_draw` is raised, that many
            batches, joined along their first axis.
        """
        raise NotImplementedError

    def replace(self, **attributes: Any) -> Self:
        """A shallow copy with other attributes: a user's dataset is never changed."""
        other = copy.copy(self)
        other.__dict__.update(attributes, _drawn=(-1, []))
        return other

    def for_validation(self) -> Self:
        """A copy with a few batches, whose noise is always the same."""
        return self if self.given else self.replace(n_batches=VALIDATION_BATCHES, seed=0)

    def batch(self, step: int) -> Batch:
        block, place = divmod(step, self.batches_per_draw)
        drawn = self._drawn
        if drawn[0] != block:
            joined = self.draw(np.random.default_rng([self.seed, block]), step - place)
            drawn = self._drawn = (block, _split(joined, self.batches_per_draw))
        return drawn[1][place]

    def __len__(self) -> int:
        return self.n_batches

    def __getitem__(self, index: int) -> Batch:
        if not 0 <= index < self.n_batches:
            raise IndexError(f"Batch {index} is outside this dataset of {self.n_batches}.")
        return self.batch(index)


def _split(batch: Any, n: int) -> list[Any]:
    """`n` equal parts of a nest of arrays, as float32."""
    if isinstance(batch, dict):
        return [dict(zip(batch, part)) for part in _split(tuple(batch.values()), n)]
    if isinstance(batch, tuple):
        return list(zip(*(_split(item, n) for item in batch)))
    return list(np.asarray(batch, "float32").reshape(n, len(batch) // n, *batch.shape[1:]))


class Feed(keras.utils.PyDataset):
    """What `fit` really reads: the batches of `dataset` from step `start` on, in order.

    Keras deals items out to `shards` processes in turn, so each gets its part of every batch.
    With `stack`, an item is that many batches along a new first axis.
    """

    def __init__(self, dataset: SeededDataset, shards: int, stack: int | None) -> None:
        super().__init__()
        self.dataset = dataset
        self.shards = shards
        self.stack = stack
        self.start = 0

    def starter(self, progress: Progress) -> keras.callbacks.Callback:
        """Sets `start`. As the last callback, it does so after any backup has been restored."""
        return keras.callbacks.LambdaCallback(
            on_train_begin=lambda logs: setattr(self, "start", progress.steps)
        )

    @property
    def num_batches(self) -> None:
        return None

    def __getitem__(self, index: int) -> Batch:
        if self.stack:
            first = self.start + index * self.stack
            batches = map(self.dataset.batch, range(first, first + self.stack))
            return keras.tree.map_structure(lambda *leaves: np.stack(leaves), *batches)
        step, shard = divmod(index, self.shards)
        batch = self.dataset.batch(self.start + step)
        return batch if self.shards == 1 else _split(batch, self.shards)[shard]
