"""`kg.read_table` against `pandas.read_csv`, both with their defaults: time and peak memory.

    python scripts/reading_benchmark.py [--megabytes 50 500] [--runs 3]

Each reading runs in a new process. The clock starts after the imports.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measuring import in_process, peak_megabytes, timed

READERS = ("pandas", "keras_gen")
_DISTINCT_ROWS = 200_000


def orders(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Whole numbers, dates, fractions with gaps, quoted words, booleans and identifiers."""
    return pd.DataFrame(
        {
            "order": rng.integers(10**6, 10**8, n),
            "day": pd.Timestamp("2015") + pd.to_timedelta(rng.integers(0, 3000, n), "D"),
            "price": np.where(rng.random(n) < 0.05, np.nan, rng.gamma(2, 30, n).round(2)),
            "quantity": rng.integers(0, 100, n),
            "score": rng.normal(size=n),
            "city": rng.choice(["Oslo", "Washington, DC", "Köln", "Lima"], n),
            "paid": rng.random(n) < 0.9,
            "customer": [f"c{number:x}" for number in rng.integers(10**9, size=n)],
        }
    )


def numbers(rng: np.random.Generator, n: int, width: int = 10) -> pd.DataFrame:
    return pd.DataFrame(rng.normal(size=(n, width)).round(6)).add_prefix("x")


def write(kind: str, megabytes: int, path: str) -> None:
    """The rows repeat after `_DISTINCT_ROWS`, since writing is far slower than reading."""
    rng = np.random.default_rng(0)
    if kind == "wide":
        return numbers(rng, 200, 1500).to_csv(path, index=False)
    table = (orders if kind == "orders" else numbers)(rng, _DISTINCT_ROWS)
    header, body = table.to_csv(index=False).encode().split(b"\n", 1)
    copies, rest = divmod(megabytes * 10**6, len(body))
    with open(path, "wb") as file:
        file.writelines([header + b"\n", *[body] * copies, body[: body.rfind(b"\n", 0, rest) + 1]])


def read(reader: str, path: str) -> dict[str, Any]:
    from keras_gen import read_table

    before, cpu = peak_megabytes(), time.process_time()
    seconds, table = timed(lambda: (pd.read_csv if reader == "pandas" else read_table)(path))
    cpu, peak = time.process_time() - cpu, peak_megabytes()
    return {"s": seconds, "CPU s": cpu, "peak MB": peak, "added MB": peak - before, "n": table.size}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, nargs="+", default=[50, 500])
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    print(f"pandas {pd.__version__}; medians of {args.runs} runs; pandas, ours, and the ratio")
    jobs = [(kind, size) for size in args.megabytes for kind in ("orders", "numbers")]
    for kind, size in [*jobs, ("wide", 0)]:
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder) / "table.csv")
            in_process("reading_benchmark", "write", kind, size, path)  # a peak is inherited
            runs = [
                [in_process("reading_benchmark", "read", reader, path) for reader in READERS]
                for _ in range(args.runs)
            ]
        assert len({result["n"] for run in runs for result in run}) == 1
        figures = []
        for key in ("s", "CPU s", "peak MB", "added MB"):
            peer, ours = (statistics.median(r[key] for r in results) for results in zip(*runs))
            figures.append(f"{key} {peer:.4g}, {ours:.4g}, {ours / max(peer, 1e-9):.2f}x")
        print(f"{kind} {f'{size} MB' if size else '200 x 1,500'}: {'; '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
