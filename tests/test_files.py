"""Files as people save them, and writes that lose nothing."""

import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import keras_gen as kg
from keras_gen.io.writing import atomic, check_output, write_table
from tests import zoo

pytestmark = pytest.mark.once
CLEAN = "day,amount,code,city\n2020-01-13,1234.5,007,Köln\n"
CLEAN += "2020-02-01,,012,Oslo\n2020-03-02,-0.25,100,Oslo\n"
EXPECTED = {
    "day": list(pd.to_datetime(["2020-01-13", "2020-02-01", "2020-03-02"])),
    "amount": [1234.5, np.nan, -0.25],
    "code": ["007", "012", "100"],
    "city": ["Köln", "Oslo", "Oslo"],
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return kg.read_table(tmp_path / "t.csv", **options)

    return read


def assert_expected(table):
    pd.testing.assert_frame_equal(table, pd.DataFrame(EXPECTED), check_dtype=False)


def with_dates(*dates):
    return (
        CLEAN.replace("2020-01-13", dates[0])
        .replace("2020-02-01", dates[1])
        .replace("2020-03-02", dates[2])
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "(0.25)"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",,", ",N/A,"),
        CLEAN.replace(",,", ",-,"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("day,amount", " Day ,AMOUNT"),
        "Sales, by day\n\n" + CLEAN + "\nSource: the shop\n",
        "Sales,,,\n" + CLEAN,
        CLEAN + "Total,1234.25,,\n",
        CLEAN.replace("-0.25", "0.25-"),
        with_dates("13/01/2020", "01/02/2020", "02/03/2020"),
        with_dates("1/13/20", "2/1/20", "3/2/20"),
        with_dates("13.01.2020", "01.02.2020", "02.03.2020"),
        with_dates("13 Jan 2020", "1-Feb-2020", '"March 2, 2020"'),
        with_dates("2020/01/13 00:00", "2020/2/1 00:00", "2020/03/02 00:00"),
    ],
)
def test_a_variant_reads_like_the_clean_file(read, content):
    assert_expected(read(content, names=list(EXPECTED)))


def test_a_file_without_a_header_loses_no_row(read):
    assert_expected(read(CLEAN.split("\n", 1)[1]).set_axis(list(EXPECTED), axis=1))


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".xlsx"])
def test_what_is_written_reads_back(suffix, tmp_path):
    table = pd.DataFrame(EXPECTED)
    write_table([table[:1], table[1:]], tmp_path / f"t{suffix}")
    assert_expected(kg.read_table(tmp_path / f"t{suffix}"))


@pytest.mark.parametrize(
    ("content", "message", "option", "first"),
    [
        (
            "d\n01/02/2020\n03/04/2020\n",
            "line 2.*--dates",
            {"dates": "mdy"},
            pd.Timestamp("2020-01-02"),
        ),
        ('a,b\n"1,234",x\n"2,500",y\n', "'1,234'.*--decimal", {"decimal": "."}, 1234),
        ("a;b\n1.234;x\n2.500;y\n", "'1.234'.*--decimal", {"decimal": ","}, 1234),
        ("v\n1,5\n2,25\n3,1\n", "--delimiter", {"delimiter": ";"}, 1.5),
        ("a\nKöln\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, "Köln"),
        ("a\nKöln\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, "Köln"),
        (
            "a,b\n1,x\n2,x\nten,y\n4,y\n",
            "column 'a' holds numbers, but line 4 has 'ten'",
            {"types": {"a": "category"}},
            "1",
        ),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(read, content, message, option, first):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **option).iloc[0, 0] == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        (CLEAN + "2020-04-01,3\n" + CLEAN[21:], "line 5 has 2 fields"),
        (CLEAN + "2020-04-01,3,5,001,Rome\n", "line 5 has 5 fields"),
        (CLEAN.replace("Köln", '"Köln'), "line 2 opens a quotation mark"),
        (with_dates("13/01/2020", "01/14/2020", "15/01/2020"), "line 3 has '01/14/2020'"),
    ],
)
def test_a_broken_file_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_words_that_look_missing_are_kept_where_they_are_answers(read):
    table = read("country,pain\nNA,None\nDE,Mild\n,NA\n")
    assert table.fillna("gap").to_dict("list") == {
        "country": ["NA", "DE", "gap"],
        "pain": ["None", "Mild", "gap"],
    }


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
    with pytest.raises(OSError, match="No space"):
        zoo.trained("ar").save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "before"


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
