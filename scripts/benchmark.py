"""Run keras_gen beside its peers, one process at a time. docs/performance.md has the method."""

import argparse
import functools
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import protocols
from measuring import in_process
from series_data import tasks
from simulators import TASKS

from keras_gen.backend.selection import installed_backends

TABLES = ("adult", "default_credit", "shoppers")
WITH_PEER = ("founding", *TASKS, *TABLES, "autoregression")
QUICK_PEERS = ("founding", "autoregression")  # these run once for each seed
BENCHMARKS = (
    "founding",
    "default_flow",
    *TASKS,
    *TABLES,
    "autoregression",
    "cold_start",
)
# For each job: its suite of series, our method, and the peers.
FORECASTS = {
    "panels": ("panels", "unfitted", ["chronos"]),
    "panels_fitted": ("panels", "fitted", ["chronos"]),
    "panels_linear": ("panels", "linear", ["seasonal_naive"]),
    "singles": ("survey", "single", ["chronos", "auto_ets"]),
    "prices": ("prices", "fitted", ["chronos"]),
}
# These run only when named: no default may be chosen on their series.
CHECKS = {
    "m3": ("m3", "unfitted", ["chronos"]),
    "m3_fitted": ("m3", "fitted", ["chronos"]),
    "singles_check": ("check", "single", ["chronos", "auto_ets"]),
}
STUDIES = (
    "summary_networks",
    "beyond_the_dinosaur",
    "tails_and_dimensions",
    "path_energy",
    "few_steps",
    "dinosaur_as_table",
    "imputation",
    "pooled_slopes",
    "penguin_intervals",
    "anomalies",
    "many_categories",
)


def run(job: str, args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """The median over seeds of each figure, for the peer and for each backend."""
    folder, module = str(args.data.resolve()), "studies" if job in STUDIES else "ours"
    runs = defaultdict(list)
    for seed in range(args.seeds):  # in turns, since the speed of a machine drifts
        call = ("posterior", folder, seed, job) if job in TASKS else (job, folder, seed)
        if job in WITH_PEER and args.peer_python and (seed == 0 or job in QUICK_PEERS):
            runs["peer"].append(in_process("peers", *call, python=args.peer_python))
        for backend in args.backends:
            runs[backend].append(in_process(module, *call, backend=backend))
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


def run_forecasts(job: str, args: argparse.Namespace) -> dict[str, protocols.Scores]:
    """The scores on each task: the peers', and for each backend the median over seeds."""
    (suite, method, peers), folder = (FORECASTS | CHECKS)[job], str(args.data.resolve())
    results = {peer: _peer_scores(peer, suite, folder, args.peer_python) for peer in peers}
    for backend in args.backends:
        runs = [
            pd.DataFrame(
                in_process("ours", "forecasts", folder, seed, suite, method, backend=backend)
            )
            for seed in range(args.seeds)
        ]
        results[backend] = pd.concat(runs).groupby(level=0, sort=False).median().to_dict()
    return {who: scores for who, scores in results.items() if scores}


@functools.cache  # these peers draw no random numbers, so jobs on the same series share a run
def _peer_scores(peer: str, suite: str, folder: str, python: str | None) -> protocols.Scores:
    if peer == "seasonal_naive":
        return protocols.score_tasks(tasks(suite, folder), protocols.seasonal_naive)
    return in_process("peers", peer, folder, suite, python=python) if python else {}


def print_forecasts(job: str, results: dict[str, protocols.Scores], backends: list[str]) -> None:
    """Each side's scores, and their ratios to those of the first peer."""
    tables = {who: pd.DataFrame(scores).T for who, scores in results.items()}
    peer = next((who for who in tables if who not in backends), None)
    for who, table in tables.items():
        seconds = table["seconds"]
        figures = {
            "coverage": table["coverage"].mean(),
            "total_s": seconds.sum(),
            "each_after_first_s": seconds.iloc[1:].mean(),
        }
        if peer and who != peer:
            table[f"loss/{peer}"] = ratios = table["loss"] / tables[peer]["loss"]
            figures[f"loss/{peer}"] = protocols.geometric_mean(ratios)
            figures["worst_ratio"] = ratios.max()
            figures["times_faster"] = tables[peer]["seconds"].sum() / seconds.sum()
        print(f"\n{table.to_string(float_format='{:.4g}'.format)}")
        print_figures(job, who, figures)


def print_figures(job: str, who: str, figures: dict[str, Any]) -> None:
    print(job, who, *(f"{key}={value:.4g}" for key, value in figures.items()), sep="  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = (*BENCHMARKS, *FORECASTS)
    parser.add_argument(
        "jobs", nargs="*", default=usual, help=", ".join((*usual, *CHECKS, *STUDIES))
    )
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of benchmark files")
    parser.add_argument("--peer-python", help="the Python of an environment with the peers")
    parser.add_argument("--backends", nargs="+", default=installed_backends())
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args, results = parser.parse_args(), {}
    for job in args.jobs:
        if job in FORECASTS | CHECKS:
            results[job] = run_forecasts(job, args)
            print_forecasts(job, results[job], args.backends)
        else:
            results[job] = run(job, args)
            for who, figures in results[job].items():
                print_figures(job, who, figures)
    if args.json:
        args.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
