"""Remake WaveNet's shipped weights from a seed, on simulated series alone.

An interrupted run goes on from its last epoch when it is started again.
"""

import argparse
import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import keras_gen as kg
from keras_gen.io.writing import atomic
from keras_gen.models.wavenet import SHIPPED
from keras_gen.series.wavenet.batches import SimulatedDataset
from keras_gen.training.batches import Batch

import keras  # isort: skip

STEPS, EPOCH, BATCH_SIZE = 24_576, 1024, 256
LEARNING_RATE, WARM_UP, WEIGHT_DECAY = 0.003, 0.02, 0.02


class Prefetched(SimulatedDataset):
    """Simulates the next batches in a second thread, while the present ones are trained on."""

    def __init__(self, *arguments: int) -> None:
        super().__init__(*arguments)
        self.plain, self.pool = SimulatedDataset(*arguments), ThreadPoolExecutor(1)
        self.start = functools.lru_cache(2)(lambda block: self.pool.submit(self._block, block))

    def _block(self, block: int) -> list[Batch]:
        size = self.batches_per_draw
        return [self.plain.batch(block * size + place) for place in range(size)]

    def batch(self, step: int) -> Batch:
        block, place = divmod(step, self.batches_per_draw)
        return [self.start(block), self.start(block + 1)][0].result()[place]


def pretrain(steps: int, seed: int, backup: Path) -> kg.WaveNet:
    model, length = kg.WaveNet(season=1, seed=seed, weights=None), min(EPOCH, steps)
    model.adapt(np.zeros(2))
    model.build()
    warm_up = int(WARM_UP * steps)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps - warm_up, warmup_target=LEARNING_RATE, warmup_steps=warm_up
    )
    model.compile(keras.optimizers.AdamW(rate, WEIGHT_DECAY, beta_2=0.99, global_clipnorm=1.0))
    model.fit(
        Prefetched(model.network.reach, BATCH_SIZE, length, seed),
        epochs=steps // length,
        callbacks=[keras.callbacks.BackupAndRestore(str(backup))],
        verbose=2,
    )
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(str(SHIPPED)))
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    model = pretrain(args.steps, args.seed, args.out.with_suffix(".backup"))
    with atomic(args.out) as scratch:
        np.savez(scratch, *model.network.get_weights())


if __name__ == "__main__":
    main()
