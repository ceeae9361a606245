"""What is written reads back equal, and what is passed through comes back as it was given."""

import datetime
import functools
import gzip
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import keras_gen as kg
from keras_gen.io.given import Given
from keras_gen.io.reading import Reader
from keras_gen.io.writing import write_table
from tests.test_reading import as_lists

pytestmark = pytest.mark.once
# Text has no type in CSV, so it is made to hold a word; the reader trims padding.
TEXT = st.tuples(*[st.text(",;|\t\n\"'\\ =#-%.1é", max_size=4)] * 2).map("zq".join).map(str.strip)
NAMES = ["", " in €", ", net", ' "x"', "\nper day"]
YEARS = datetime.datetime(1950, 1, 1), datetime.datetime(2050, 1, 1)
CELLS = [
    (st.integers(-(10**14), 10**14), "Int64"),
    (st.floats(-1e12, 1e12).map(lambda x: float(f"{x:.15g}")), "float64"),
    (st.integers(0, 10**5).map(lambda n: n / 1000), "float64"),
    (st.booleans(), "boolean"),
    (st.datetimes(*YEARS).map(lambda time: time.replace(microsecond=0)), "datetime64[us]"),
    (TEXT.filter(lambda text: text[0] != "'"), "string"),
]
WRITERS = {
    "pandas.csv": lambda table, path: table.to_csv(path, index=False),
    "pandas.tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "german.csv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "pandas.xlsx": lambda table, path: table.to_excel(path, index=False),
    "pandas.parquet": lambda table, path: table.to_parquet(path),
    **dict.fromkeys(
        ["ours.csv", "ours.tsv.gz", "ours.xlsx", "ours.parquet"],
        lambda table, path: write_table([table[:1], table[1:]], path),
    ),
}


@st.composite
def tables(draw):
    """The last row has no gaps, and no other is all gaps beside dates: those are padding."""
    n, columns = draw(st.integers(1, 8)), {}
    for place, (cells, dtype) in enumerate(
        draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4))
    ):
        values = [*draw(st.lists(cells | st.none(), min_size=n, max_size=n)), draw(cells)]
        columns[f"c{place}{draw(st.sampled_from(NAMES))}"] = pd.Series(values, dtype=dtype)
    table = pd.DataFrame(columns)
    dated = table.shape[1] > 1 and any(dtype.kind == "M" for dtype in table.dtypes)
    return table.dropna(how="all") if dated else table


@pytest.mark.parametrize("name", WRITERS)
def test_a_frame_reads_back_equal_or_is_refused(tmp_path, name):
    equal = []

    @given(tables())
    def check(table):
        assume(table.shape[1] > 1 or not re.search("german|tsv", name))  # it shows no delimiter
        WRITERS[name](table, tmp_path / name)
        try:
            back = kg.read_table(tmp_path / name)
        except ValueError as error:
            if "--decimal" not in str(error):
                return equal.append(False)
            back = kg.read_table(tmp_path / name, decimal="," if "german" in name else ".")
        assert as_lists(back) == as_lists(table)
        equal.append(True)

    check()
    assert np.mean(equal) > 0.8


def test_a_workbook_holds_any_text_and_every_digit(tmp_path):
    table = pd.DataFrame(
        {
            "text": ["one\vtwo", "#REF!", "a\rb", "_x0041_"],
            "x": [0.1 + 0.2, 1 / 3, 1e-300, 2.0],
            "code": [2**60 + 1, 2, 3, 4],
            "old": pd.to_datetime(["1850-01-01", "1900-01-01", "2000-01-01", None]),
        }
    )
    for name in ("t.xlsx", "t.csv"):
        write_table([table], tmp_path / name)
        assert as_lists(kg.read_table(tmp_path / name)) == as_lists(table)
    assert {c.data_type for c in openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]} == {"s"}
    with pytest.raises(ValueError, match="32,767"):
        write_table([pd.DataFrame({"text": ["x" * 40_000]})], tmp_path / "t.xlsx")


def test_the_name_gives_the_format(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("os.linesep", "\r\n")
    table = pd.DataFrame({"a": [1], "b": [2]})
    write_table([table], tmp_path / "t.csv.gz")
    write_table([table], None)
    written = gzip.decompress((tmp_path / "t.csv.gz").read_bytes()).decode()
    assert written == capsys.readouterr().out == "a,b\n1,2\n"
    with pytest.raises(ValueError, match="not written as .json"):
        write_table([table], tmp_path / "t.json")


GIVEN = """\
Day,version,rate,price,element,paid,note
13/01/2020,3.10,-15%,"1.234,50 €",Na,yes,N/A
,3.1,,,,,
01/02/2020,,12%,"2,00 €",K,no, padded
"""
FILLS = {"day": pd.Timestamp("2020-03-04"), "version": "3.10", "rate": 13, "price": 7.25}
FILLS |= {"element": "Na", "paid": True}


def passed_through(source, out, fills, **options):
    given = Given(*Reader(keep_cells=True, **options).read(source))
    write_table([given.restore(given.table.fillna(fills).assign(draw=1), out)], out)
    return out


def test_given_cells_come_back_and_new_ones_look_like_them(tmp_path):
    (tmp_path / "in.csv").write_text(GIVEN, "utf-8")
    options = {"names": ["day"], "types": {"paid": "boolean"}}
    out = passed_through(tmp_path / "in.csv", tmp_path / "out.csv", FILLS, **options)
    assert out.read_text("utf-8").splitlines() == [
        "Day,version,rate,price,element,paid,note,draw",
        '13/01/2020,3.10,-15%,"1.234,50 €",Na,yes,N/A,1',
        '04/03/2020,3.1,13%,"7,25 €",Na,yes,,1',
        '01/02/2020,3.10,12%,"2,00 €",K,no, padded,1',
    ]
    out = passed_through(tmp_path / "in.csv", tmp_path / "out.parquet", FILLS, **options)
    second = [FILLS["day"], "3.1", "13%", "7,25 €", "Na", True]
    assert pd.read_parquet(out).iloc[1, :6].tolist() == second


@pytest.mark.parametrize("suffix", [".xlsx", ".csv", ".parquet"])
def test_typed_cells_come_back_typed(tmp_path, suffix):
    table = pd.DataFrame({"x": [1.234, None, 2.0], "size": [8, "XL", 10], "n": [1, 2, 3]})
    table.to_excel(tmp_path / "in.xlsx", index=False)
    read_excel = functools.partial(pd.read_excel, engine="openpyxl")
    out = passed_through(
        tmp_path / "in.xlsx", tmp_path / f"out{suffix}", {"x": 0.5}, types={"size": "category"}
    )
    back = {".xlsx": read_excel, ".csv": pd.read_csv, ".parquet": pd.read_parquet}[suffix](out)
    sizes = [8, "XL", 10] if suffix == ".xlsx" else ["8", "XL", "10"]
    assert as_lists(back) == {"x": [1.234, 0.5, 2], "size": sizes, "n": [1, 2, 3], "draw": [1] * 3}
