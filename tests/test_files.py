"""Writes that lose nothing, and model files from elsewhere."""

import json
import os
import zipfile

import openpyxl
import pandas as pd
import pytest

import keras_gen as kg
from keras_gen.io.writing import atomic, check_output, write_table
from tests import zoo

pytestmark = pytest.mark.once


def test_formulas_stay_text(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "@x", "-2+3", "-", "plain"], "n": [-1, 2, 3, 4, 5]})
    for suffix in (".csv", ".xlsx"):
        write_table([table], tmp_path / f"t{suffix}")
        assert kg.read_table(tmp_path / f"t{suffix}").to_dict("list") == table.to_dict("list")
    assert (tmp_path / "t.csv").read_text().split()[:5] == [
        "'=name,n",
        "'=1+1,-1",
        "'@x,2",
        "'-2+3,3",
        "-,4",
    ]
    assert {cell.data_type for cell in openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]} == {
        "s"
    }


def test_a_failed_write_leaves_the_previous_file(tmp_path, monkeypatch):
    path = tmp_path / "model.keras"
    path.write_text("before")
    with pytest.raises(KeyboardInterrupt), atomic(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(kg.CausalConvAR, "save_own_variables", full_disk)
    with pytest.raises(OSError, match="No space.*model.keras"):
        zoo.trained("ar").save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "before"


def test_the_next_write_clears_up_after_a_killed_one_but_not_after_a_live_one(tmp_path):
    code = "import os, sys; from keras_gen.io.writing import atomic\n"
    code += "with atomic(sys.argv[1]) as scratch: scratch.write_text('half'); os._exit(9)"
    zoo.run_python("-c", code, tmp_path / "killed.csv")
    assert len(list(tmp_path.glob(".writing-*"))) == 1
    with atomic(tmp_path / "a.csv") as live:
        live.write_text("whole")
        write_table([pd.DataFrame({"x": [1]})], tmp_path / "b.csv")
    assert sorted(os.listdir(tmp_path)) == ["a.csv", "b.csv"]
    assert (tmp_path / "a.csv").read_text() == "whole"


def test_an_output_may_not_be_the_input(tmp_path):
    (tmp_path / "in.csv").touch()
    (tmp_path / "link.csv").symlink_to(tmp_path / "in.csv")
    for path, message in (
        ("link.csv", "also uses it"),
        ("no/out.csv", "does not exist"),
        (".", "is a folder"),
    ):
        with pytest.raises(ValueError, match=message):
            check_output(tmp_path / path, [tmp_path / "in.csv"])


def rewritten(tmp_path, change):
    zoo.trained("flow").save(tmp_path / "good.keras")
    with (
        zipfile.ZipFile(tmp_path / "good.keras") as good,
        zipfile.ZipFile(tmp_path / "bad.keras", "w") as bad,
    ):
        config = json.loads(good.read("config.json"))
        change(config["config"])
        for name in good.namelist():
            bad.writestr(name, json.dumps(config) if name == "config.json" else good.read(name))
    return tmp_path / "bad.keras"


def keras_object(module, name, **config):
    return {"module": module, "class_name": name, "config": config, "registered_name": None}


SET_EPSILON = {"module": "keras.backend", "class_name": "function", "config": "set_epsilon"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.update(format=99), "newer than format 3"),
        (lambda config: config.pop("format"), "does not hold a keras_gen model"),
        (
            lambda config: config.update(
                network={"class_name": "__lambda__", "config": {"value": ""}}
            ),
            "lambda",
        ),
        (
            lambda config: config.update(
                base={"module": "os", "class_name": "function", "config": "getcwd"}
            ),
            "Cannot load",
        ),
        *(
            (lambda config, layer=layer: config.update(network=layer), message)
            for layer, message in (
                (keras_object("keras.layers", "Lambda", function=SET_EPSILON), "Lambda"),
                (keras_object("keras.layers", "Activation", activation=SET_EPSILON), "set_epsilon"),
                (keras_object("keras.layers", "TFSMLayer", filepath="."), "TFSMLayer"),
                (keras_object("keras.callbacks", "CSVLogger", filename="log"), "CSVLogger"),
            )
        ),
    ],
)
def test_a_foreign_or_newer_file_gets_one_line(tmp_path, change, message):
    with pytest.raises(ValueError, match=message) as caught:
        kg.load(rewritten(tmp_path, change))
    assert "\n" not in str(caught.value)


def test_a_truncated_file_gets_one_line(tmp_path):
    path = rewritten(tmp_path, dict)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="truncated"):
        kg.load(path)
