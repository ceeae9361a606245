import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests import matrix

settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", "")  # or commands would write to the home folder


def pytest_addoption(parser):
    parser.addoption("--backend", action="append", choices=matrix.BACKENDS, help="default: all")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    config.pluginmanager.register(matrix.plugin_for(config))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
