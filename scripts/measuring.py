"""Timing, and running one job in a process of its own."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def wall_and_cpu(work: Callable[[], Any]) -> dict[str, float]:
    start = time.process_time()
    return {"fit_s": timed(work)[0], "fit_cpu_s": time.process_time() - start}


def first_and_later(work: Callable[[], Any]) -> dict[str, float]:
    """The first call compiles. Later ones are timed by the median of five."""
    first = timed(work)[0]
    return {"first_call_s": first, "call_s": sorted(timed(work)[0] for _ in range(5))[2]}


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def anonymous_peak(process: subprocess.Popen) -> float:
    """The most megabytes that it holds until it ends, without mapped files. It needs Linux."""
    peak = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")[2]
        peak = max(peak, int((status or "0").split()[0]))
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{process.args!r} failed.")
    return peak / 1024


def environment(backend: str) -> dict[str, str]:
    settings = {"KERAS_BACKEND": backend, "PYTHONPATH": str(HERE.parent), "MPLBACKEND": "agg"}
    return {**os.environ, **settings, "TF_CPP_MIN_LOG_LEVEL": "3"}


def in_process(
    module: str, job: str, *arguments: Any, backend: str = "jax", python: str = sys.executable
) -> Any:
    """The result of `module.job(*arguments)`. Arguments and result travel as JSON."""
    call = f"{module}.{job}(*json.loads(input()))"
    code = f"import json, {module}; print('\\n' + json.dumps({call}, default=float))"
    run = subprocess.run(
        [python, "-c", code],
        input=json.dumps(arguments),
        env=environment(backend),
        cwd=HERE,
        capture_output=True,
        text=True,
    )
    if run.returncode:
        raise RuntimeError(f"{module}.{job} failed on {backend}:\n{run.stderr[-3000:]}")
    return json.loads(run.stdout.splitlines()[-1])
