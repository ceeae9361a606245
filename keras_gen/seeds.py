"""All noise is drawn with NumPy, so that a seed means the same on every backend."""

import random

import numpy as np

from keras_gen import checks

Seed = int | np.random.Generator | None


def resolve_seed(seed: int | None) -> int:
    """Without a seed, one from `random`: as in Keras, `set_random_seed` then decides."""
    return random.getrandbits(31) if seed is None else checks.count("seed", seed, least=0)


def generator(seed: Seed) -> np.random.Generator:
    return np.random.default_rng(random.getrandbits(128) if seed is None else seed)


def next_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
