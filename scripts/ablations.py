"""Time a default job with each speed trick, and with stock Keras in its place."""

import argparse
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from measuring import in_process, timed

import keras_gen as kg

# For each trick: the job in which it counts most, and the backends on which it is used.
TRICKS = {
    "fused steps": ("points", ("jax", "tensorflow", "torch")),
    "XLA loop": ("points", ("tensorflow",)),
    "replay": ("points", ("torch",)),
    "flat update": ("points", ("torch",)),
    "sine": ("points", ("jax", "tensorflow")),
    "ELU": ("classic", ("jax", "tensorflow")),
    "convolution": ("digits", ("jax", "tensorflow")),
}


def _take_out(trick: str) -> None:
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
    setattr(*stock[trick])


def seconds(job: str, without: str | None) -> float:
    if without:
        _take_out(without)
    if job == "digits":
        from sklearn.datasets import load_digits

        digits, flow = load_digits(), kg.FlowMatching(network="conv", seed=0)
        return timed(lambda: flow.fit(digits.images, label=digits.target, epochs=1, verbose=0))[0]
    flow = kg.FlowMatching(network="mlp" if job == "classic" else "residual", seed=0)
    return timed(lambda: flow.fit(kg.datasets.datasaurus(20_000, seed=0), verbose=0))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tricks", nargs="*", default=TRICKS, help=", ".join(TRICKS))
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for trick in args.tricks:
        job, backends = TRICKS[trick]
        for backend in backends:
            runs = [  # in turns, since the speed of a machine drifts
                [
                    in_process("ablations", "seconds", job, out, backend=backend)
                    for out in (None, trick)
                ]
                for _ in range(args.repeats)
            ]
            kept, out = np.median(runs, axis=0)
            print(f"{trick} on {backend}: {kept:.1f} s, and {out:.1f} s without", flush=True)


if __name__ == "__main__":
    main()
