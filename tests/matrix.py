"""Plain `pytest` runs the suite once for each backend, each in a process of its own.

Tests marked `once` need no particular backend. They are the larger part, so two more processes
share them. The workers write their reports to files, and the first process replays them as one
session.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

BACKENDS = ("jax", "tensorflow", "torch")
REPORTS, SHARE = "KERAS_GEN_TEST_REPORTS", "KERAS_GEN_TEST_SHARE"
ONCE_WORKERS = 2


def require_backend(name):
    """A missing backend is a visible skip locally and a failure in CI."""
    if find_spec(name) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def plugin_for(config):
    backends = config.getoption("backend") or BACKENDS
    if REPORTS in os.environ:
        return Worker(config, os.environ.pop(REPORTS), os.environ.pop(SHARE))
    if len(backends) == 1 and find_spec(backends[0]):  # in this process, so that --pdb works
        os.environ["KERAS_BACKEND"] = backends[0]
    elif not config.option.collectonly:
        return Matrix(config, backends)
    return object()


class Worker:
    def __init__(self, config, path, share):
        self.config, self.path, self.share = config, Path(path), share

    def pytest_collection_modifyitems(self, items):
        files = sorted({item.path for item in items})  # a file's tests share their fixtures

        def share(item):
            once = item.get_closest_marker("once")
            return str(files.index(item.path) % ONCE_WORKERS) if once else ""

        items[:] = [item for item in items if share(item) == self.share]

    def pytest_runtest_logreport(self, report):
        data = self.config.hook.pytest_report_to_serializable(config=self.config, report=report)
        with self.path.open("a") as file:
            file.write(json.dumps(data) + "\n")


class Matrix:
    def __init__(self, config, backends):
        self.config, self.backends = config, backends

    def pytest_collection(self):
        return True

    def pytest_runtestloop(self, session):
        installed = [name for name in self.backends if find_spec(name)]
        for name in self.backends:
            if name not in installed:
                self.report(session, name, f"{name} is not installed", failed=os.environ.get("CI"))
        with tempfile.TemporaryDirectory() as folder:
            shares = [(name, "") for name in installed]
            shares += [(name, str(n)) for name in installed[:1] for n in range(ONCE_WORKERS)]
            workers = {f"{b} {n}".strip(): self.start(b, n, Path(folder)) for b, n in shares}
            try:
                self.follow(session, workers, Path(folder))
            finally:
                for worker in workers.values():
                    worker.kill()
        return True

    def start(self, backend, share, folder):
        name = f"{backend} {share}".strip()
        (folder / name).touch()
        settings = {"KERAS_BACKEND": backend, REPORTS: str(folder / name), SHARE: share}
        # Many tests compile the same small programs.
        settings["JAX_COMPILATION_CACHE_DIR"] = str(folder / "compiled")
        settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        # Compiling is most of the time, above all of the tiny fits that each backend runs.
        settings["XLA_FLAGS"] = f"--xla_backend_optimization_level={1 if share else 0}"
        # The workers share the cores, where idle threads that spin would only get in the way.
        settings.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        settings.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
        command = [sys.executable, "-m", "pytest", *self.config.invocation_params.args]
        with (folder / f"{name}.log").open("w") as log:
            return subprocess.Popen(
                [*command, f"--basetemp={folder / f'{name}-files'}"],
                env={**os.environ, **settings},
                cwd=self.config.invocation_params.dir,
                stdout=log,
                stderr=log,
            )

    def follow(self, session, workers, folder):
        seen, failed = dict.fromkeys(workers, 0), set()
        while seen:
            time.sleep(0.3)
            for name in list(seen):
                code = workers[name].poll()
                lines = (folder / name).read_text().split("\n")[seen[name] : -1]
                seen[name] += len(lines)
                for line in lines:
                    report = self.config.hook.pytest_report_from_serializable(
                        config=self.config, data=json.loads(line)
                    )
                    report.nodeid += f" on {name.split()[0]}"
                    failed.update([name] * report.failed)
                    self.replay(session, report)
                if code is not None:
                    del seen[name]
                    explained = code == pytest.ExitCode.TESTS_FAILED and name in failed
                    if (
                        code not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
                        and not explained
                    ):
                        log = (folder / f"{name}.log").read_text()[-5000:]
                        self.report(
                            session, name, f"The worker ended with code {code}:\n{log}", failed=True
                        )

    def report(self, session, name, message, failed):
        outcome, detail = ("failed", message) if failed else ("skipped", (__file__, 0, message))
        self.replay(
            session,
            pytest.TestReport(f"backend::{name}", (__file__, 0, name), {}, outcome, detail, "call"),
        )

    def replay(self, session, report):
        session.testscollected += report.when == "call" or not report.passed
        self.config.hook.pytest_runtest_logreport(report=report)
