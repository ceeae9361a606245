"""Which backend runs, and where it cannot."""

import json
import os
import sys
import warnings

import pytest

from keras_gen.backend import forks, selection
from keras_gen.cli import main
from tests import zoo

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("variable", "configured", "expected"),
    [
        ("", "tensorflow", "jax"),
        ("", "torch", "torch"),
        ("", "absent", "jax"),
        ("tensorflow", "torch", "tensorflow"),
    ],
)
def test_python_and_the_command_agree(tmp_path, monkeypatch, variable, configured, expected):
    (tmp_path / "keras.json").write_text(json.dumps({"backend": configured}))
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    monkeypatch.setattr(selection, "installed_backends", lambda: list(selection.BACKENDS))
    for choose in (selection.select_backend, lambda: main._choose_backend(None)):
        monkeypatch.setenv("KERAS_BACKEND", variable)
        choose()
        assert (os.environ["KERAS_BACKEND"] or configured) == expected


def test_a_forked_worker_gets_a_message(monkeypatch):
    flow = zoo.trained("flow")
    flow.sample(3)
    monkeypatch.setattr(forks, "_owner", os.getppid())  # as a fork leaves it
    with pytest.raises(RuntimeError, match="forked.*spawn"):
        flow.sample(3)


@pytest.mark.parametrize(("inherited", "level"), [("1", "3"), ("0", "0")])
def test_the_command_hides_the_backends_logs_unless_asked(monkeypatch, inherited, level):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", inherited)
    assert main.main(["sample", "absent.keras"]) == 1
    assert os.environ["TF_CPP_MIN_LOG_LEVEL"] == level


def test_a_deprecated_call_of_ours_fails_a_test_even_within_a_command(monkeypatch):
    def sample(args):
        warnings.warn_explicit("old", DeprecationWarning, "x.py", 1, "keras_gen.series.spacing")

    monkeypatch.setattr("keras_gen.cli.tables.sample", sample)
    with pytest.raises(DeprecationWarning):
        main.main(["sample", "absent.keras"])
