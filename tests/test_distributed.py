"""Data-parallel training equals training on one device."""

import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests import zoo

import keras  # isort: skip


def worker_settings():
    """torch has one device per process, so its two devices are two processes over loopback."""
    if keras.backend.backend() != "torch":
        return [{"JAX_NUM_CPU_DEVICES": "2"}]
    with socket.create_server(("127.0.0.1", 0)) as free:
        group = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free.getsockname()[1]),
            "WORLD_SIZE": "2",
        }
    return [
        {**group, "RANK": rank, "LOCAL_RANK": rank, "GLOO_SOCKET_IFNAME": "lo"} for rank in "01"
    ]


def test_two_devices_give_the_result_of_one(tmp_path):
    settings = worker_settings()
    with ThreadPoolExecutor() as pool:
        runs = list(
            pool.map(
                lambda env: zoo.run_python("-m", "tests.parallel_fit", tmp_path, env=env), settings
            )
        )
    for run in runs:
        assert run.returncode == 0, run.stderr[-3000:]
    for name in zoo.PARALLEL:
        expected = zoo.trained_result(name, zoo.ALL[name].trained(batch_size=64))
        for rank in range(len(settings)):
            results = np.load(tmp_path / f"rank_{rank}.npz")
            assert results["replicas"] == 2
            np.testing.assert_allclose(results[name], expected, 1e-3, 1e-3, err_msg=name)
