"""Run keras_gen beside its peers, one process at a time. docs/performance.md has the method."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from measuring import in_process

from keras_gen.backend.selection import installed_backends

WITH_PEER = ("founding", "adult", "autoregression", "m4_hourly", "m4_earlier")
QUICK_PEERS = ("founding", "autoregression")  # these run once for each seed
BENCHMARKS = (
    "founding",
    "default_flow",
    "two_moons",
    "adult",
    "autoregression",
    "m4_hourly",
    "tourism",
)
STUDIES = (
    "beyond_the_dinosaur",
    "tails_and_dimensions",
    "path_energy",
    "few_steps",
    "dinosaur_as_table",
    "imputation",
)


def run(job: str, args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """The median over seeds of each figure, for the peer and for each backend."""
    folder, module = str(args.data.resolve()), "studies" if job in STUDIES else "ours"
    runs = defaultdict(list)
    for seed in range(args.seeds):  # in turns, since the speed of a machine drifts
        if job in WITH_PEER and args.peer_python and (seed == 0 or job in QUICK_PEERS):
            runs["peer"].append(in_process("peers", job, folder, seed, python=args.peer_python))
        for backend in args.backends:
            runs[backend].append(in_process(module, job, folder, seed, backend=backend))
    results = {
        who: {key: np.median([one[key] for one in each], 0) for key in each[0]}
        for who, each in runs.items()
    }
    reference = results.get("peer", {}).pop("estimates", None)
    for medians in (results[backend] for backend in args.backends):
        estimates = medians.pop("estimates", None)
        if reference is not None:
            medians["largest_difference"] = np.abs(estimates - reference).max()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", default=BENCHMARKS, help=", ".join((*BENCHMARKS, "m4_earlier", *STUDIES))
    )
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of benchmark files")
    parser.add_argument("--peer-python", help="the Python of an environment with the peers")
    parser.add_argument("--backends", nargs="+", default=installed_backends())
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args, results = parser.parse_args(), {}
    for job in args.jobs:
        results[job] = run(job, args)
        for who, figures in results[job].items():
            print(
                job,
                who,
                *(f"{key}={value:.4g}" for key, value in figures.items()),
                sep="  ",
                flush=True,
            )
    if args.json:
        args.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
