"""Time a default job with each speed trick, and with stock Keras in its place."""

import argparse
import math
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
from measuring import in_process, timed
from ours import founding_flow

import keras_gen as kg

# For each trick: the backends on which it is used, and the job in which it counts most there.
TRICKS = {
    "fused steps": {"jax": "founding", "tensorflow": "points", "torch": "points"},
    "XLA loop": {"tensorflow": "founding"},
    "replay": {"torch": "points"},
    "flat update": {"torch": "points"},
    "sine": {"jax": "points", "tensorflow": "points"},
    "ELU": {"jax": "founding"},
    "convolution": {"jax": "digits", "tensorflow": "digits"},
}


def _without(trick: str) -> Any:
    from keras import ops

    from keras_gen.backend import fusion, kernels, torch_flat

    stock: dict[str, tuple[Any, str, Callable]] = {
        "fused steps": (fusion, "steps_per_call", lambda *_: 1),
        "XLA loop": (fusion, "replica_count", lambda _: 0),  # so that it is no plain CPU
        "replay": (fusion, "replica_count", lambda _: 0),
        "flat update": (torch_flat, "flat_optimizer", lambda optimizer, _: optimizer),
        "sine": (kernels, "sine", lambda turns: ops.sin(2 * math.pi * turns)),
        "ELU": (kernels, "elu", ops.elu),
        "convolution": (kernels, "conv", ops.conv),
    }
    return mock.patch.object(*stock[trick])


def _seconds(job: str) -> float:
    if job == "digits":
        from sklearn.datasets import load_digits

        digits, flow = load_digits(), kg.FlowMatching(network="conv", seed=0)
        return timed(lambda: flow.fit(digits.images, label=digits.target, epochs=1, verbose=0))[0]
    if job == "founding":
        return founding_flow(kg.datasets.datasaurus(10_000, seed=0), 0)[1]
    flow = kg.FlowMatching(seed=0)
    return timed(lambda: flow.fit(kg.datasets.datasaurus(20_000, seed=0), verbose=0))[0]


def pairs(trick: str, job: str, repeats: int) -> list[tuple[float, float]]:
    """Seconds with the trick and without, in turns, since the speed of a machine drifts."""
    without = _without(trick)

    def pair() -> tuple[float, float]:
        kept = _seconds(job)
        with without:
            return kept, _seconds(job)

    return [pair() for _ in range(repeats)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tricks", nargs="*", default=TRICKS, help=", ".join(TRICKS))
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for trick in args.tricks:
        for backend, job in TRICKS[trick].items():
            runs = np.array(
                in_process("ablations", "pairs", trick, job, args.repeats, backend=backend)
            )
            ratios = runs[:, 1] / runs[:, 0]
            print(
                f"{trick}, {backend}: {np.median(ratios):.2f}× without", ratios.round(2), flush=True
            )


if __name__ == "__main__":
    main()
