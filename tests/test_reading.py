"""Files as people save them give the clean result, or a message that names the cause."""

import datetime
import decimal
import zipfile

import dateutil.tz
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import keras_gen as kg
from keras_gen.io import large
from keras_gen.io.columns import as_times, interpret
from keras_gen.io.writing import write_table

pytestmark = pytest.mark.once
T = pd.Timestamp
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
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("ö", "o\u0308"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",,", ",NA,").replace(",", "   "),
        CLEAN.replace(",Oslo", ', "Oslo"'),
        CLEAN.replace("Oslo", "'Oslo'").replace("Köln", "'Köln'"),
        CLEAN.replace("\n", ",\n").replace("city,", "city"),
        CLEAN.replace("city\n", "city\n,EUR,,\n"),
        CLEAN.replace("city\n", "city\n[UTC],(kg),-,-\n"),
        "sep=,\n" + CLEAN,
        "# " + CLEAN,
        "# made on 2024-01-01, by us\n# v2\n" + CLEAN + "# end\n",
        "Exported,2024-01-01,,\nBy,us,,\n,,,\n" + CLEAN + ",,,\nSource: the shop,,,\n",
        "Order,,Place,\n" + CLEAN,
        with_dates("2020-W03", "2020-W05-6", "2020 W10"),
        with_dates("2020-01-12 24:00", "2020-01-31 24:00:00", "2020-03-02 12:00 AM"),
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


@pytest.mark.parametrize(
    ("content", "message", "option", "first"),
    [
        (
            "d\n01/02/2020\n03/04/2020\n",
            "line 2.*--dates",
            {"dates": "mdy"},
            T("2020-01-02"),
        ),
        ('a,b\n"1,234",x\n"2,500",y\n', "'1,234'.*--decimal", {"decimal": "."}, 1234),
        ("a;b\n1.234;x\n2.500;y\n", "'1.234'.*--decimal", {"decimal": ","}, 1234),
        ("v\n1,5\n2,25\n3,1\n", "--delimiter", {"delimiter": ";"}, 1.5),
        ("1,5\n2,25\n3,1\n", "'1,5' could be one cell", {"delimiter": "none"}, 1.5),
        ("1,5\n2,25\n3,1\n", "--delimiter ,", {"delimiter": ","}, 1),
        ("$1,234.50\n$2,500\n", "--delimiter none", {"delimiter": "none"}, 1234.5),
        ("Jan 5, 2020\nJan 6, 2020\n", "--delimiter none", {"delimiter": "none"}, T("2020-01-05")),
        (
            "Lee, Al\nYu, Bo\n",
            "--delimiter none",
            {"delimiter": "none", "header": False},
            "Lee, Al",
        ),
        ("tags\na;b\nc;d\n", "--delimiter none", {"delimiter": "none"}, "a;b"),
        ("tags\na|b|c\nd|e|f\n", "--delimiter none", {"delimiter": "none"}, "a|b|c"),
        ("name\nLee, Al\nYu, Bo\n", "--delimiter none", {"delimiter": "none"}, "Lee, Al"),
        ("room name\nRoom 1\nRoom 2\n", "--delimiter none", {"delimiter": "none"}, "Room 1"),
        ("Staff\nname,city\nAl,Oslo\n", "--header", {"header": True}, "Al"),
        ("a, b;c\nd, e;f\n", "--delimiter", {"delimiter": ";"}, "d, e"),
        ("a\nKöln\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, "Köln"),
        (
            "d\n21-03-01\n21-03-02\n",
            "--dates dmy or --dates ymd",
            {"dates": "ymd"},
            T("2021-03-01"),
        ),
        ("d\n18-12-31\n19-12-31\n", "--dates ymd", {"dates": "ymd"}, T("2018-12-31")),
        ("d\n21/03/01\n21/03/09\n21/03/04\n", "--dates ymd", {"dates": "ymd"}, T("2021-03-01")),
        ("d\nMar 01\nMar 02\n", "--dates my", {"dates": "my"}, T("2001-03-01")),
        ("d\nMar 01\nMar 02\n", "d=category", {"types": {"d": "category"}}, "Mar 01"),
        ("a b\n100 200\n300 400\n", "--delimiter ' '", {"delimiter": " "}, 100),
        ("a b\n100 200\n300 400\n", "--delimiter none", {"delimiter": "none"}, 100200),
        ("a,b\n12%,x\n0.15,y\n", "line 3 has '0.15'", {"types": {"a": "category"}}, "12%"),
        ("a,b\n$5,x\n€5,y\n", "line 3 has '€5'", {"types": {"a": "category"}}, "$5"),
        ('a,b\n"Hi" she said,1\nx,2\n', "--quote none", {"quote": "none"}, '"Hi" she said'),
        ('a,b\nx,"\ny,"\nz,q\n', "line 2.*--quote none", {"quote": "none"}, "x"),
        ('a\tb\nx\t"Hi\ny\t5"\n', "--quote none", {"quote": "none"}, "x"),
        ("q,0.1,0.5,0.9\nA,5,7,8\nB,6,8,11\n", "--header", {"header": True}, "A"),
        ("c,2019,2020\nA,1900,2000\nB,2010,1850\n", "--header", {"header": True}, "A"),
        ("10,20,30\n4,9,2\n5,1,7\n", "--header or --no-header", {"header": True}, 4),
        ("1.5,oops,2.5\n4,9,2\n5,1,7\n", "--no-header", {"header": True}, 4),
        ("0\n1.5\n2.5\n", "--header", {"header": True}, 1.5),
        (
            'a,b\n1.234,"1,2"\n2.500,"3,4"\n',
            "--decimal",
            {"decimal": ".", "types": {"b": "category"}},
            1.234,
        ),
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
        ("d,y\n2020-01-01,1,5\n2020-01-02,2,25\n", "line 1 has one field less"),
        ("d\n15-Mar-38\n15-Mar-41\n", "century"),
        ("d\n2020-01-01 10:00Z\n2020-01-01 11:00\n", "with a zone, but line 3"),
        ("x,y\n0.125,1\n\n0.25,2\ninf,3\n", "finite numbers, but line 5"),
        ('x,y\n1,"a\nb"\n\n2,c\nten,d\n', "line 6 has 'ten'"),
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


def as_lists(table):
    return {name: [None if pd.isna(v) else v for v in column] for name, column in table.items()}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        # Gaps keep their rows
        ("y\n1.5\n\n2.5\n\n", {"y": [1.5, None, 2.5]}),
        ("y\r\r\n1.5\r\r\n2.5\r\r\n", {"y": [1.5, 2.5]}),
        ('y\n\n1.5\n""\n', {"y": [None, 1.5, None]}),
        ("a,b\n0.1,0.2\n,\n0.3,\n", {"a": [0.1, None, 0.3], "b": [0.2, None, None]}),
        ("a,b\n1,x\n\n2,y\n,\n", {"a": [1, 2, None], "b": ["x", "y", None]}),
        ("a,b\n1,x\n2,y\n,\n,\n,\n", {"a": [1, 2], "b": ["x", "y"]}),
        ("c,n\nred,1\n#000,\n", {"c": ["red", "#000"], "n": [1, None]}),
        ("a;b\n1;2\n3;5\n\nOne\nTwo\nThree\nFour\n", {"a": [1, 3], "b": [2, 5]}),
        ("sales to date\n43831\n", {"sales to date": [43831]}),
        # Headers
        ("a,b\n\n,x\n1,y\n2,z\n", {"a": [None, 1, 2], "b": ["x", "y", "z"]}),
        ("land,2019,2020\nA,1,2\nB,4,5\n", {"land": ["A", "B"], "2019": [1, 4], "2020": [2, 5]}),
        ("id,2020-01\nA,1\nB,4\n", {"id": ["A", "B"], "2020-01": [1, 4]}),
        ('x,y\n"1",1,2\n"2",3,4\n', {"column_1": [1, 2], "x": [1, 3], "y": [2, 4]}),
        (
            "x\ty\nr1\ta\tb\nr2\tc\td\n",
            {"column_1": ["r1", "r2"], "x": ["a", "c"], "y": ["b", "d"]},
        ),
        (
            "status,other\nopen,x\nshut,other\n",
            {"status": ["open", "shut"], "other": ["x", "other"]},
        ),
        ("p,x\ne,x\np,y\n", {"column_1": ["p", "e", "p"], "column_2": ["x", "x", "y"]}),
        ("2019,5.5\n2020,6.5\n", {"column_1": [2019, 2020], "column_2": [5.5, 6.5]}),
        (",y\n0,5.5\n1,6.5\n", {"column_1": [0, 1], "y": [5.5, 6.5]}),
        (",y\nA,\nB,6.5\n", {"column_1": ["A", "B"], "y": [None, 6.5]}),
        ("Sales\n\ny\n1\n2\n", {"y": [1, 2]}),
        # The whole dialect
        ('a,b\n"x\\"y",1\nr\\,s,2\n', {"a": ['x"y', "r,s"], "b": [1, 2]}),
        ("a,b\n'x, y',1\n'z',2\n", {"a": ["x, y", "z"], "b": [1, 2]}),
        ('a\tb\nx\t"\ny\t"\nz\tq\n', {"a": ["x", "y", "z"], "b": ['"', '"', "q"]}),
        ('a,b\n1,"x\ny, z"\n2,w\n', {"a": [1, 2], "b": ["x\ny, z", "w"]}),
        ("a,b\nC:\\x\\,1\nC:\\y\\,2\n", {"a": ["C:\\x\\", "C:\\y\\"], "b": [1, 2]}),
        ('a,b\n"x\\,y",1\n', {"a": ["x\\,y"], "b": [1]}),
        ("a b\n1.5 200\n2.5 400\n", {"a": [1.5, 2.5], "b": [200, 400]}),
        ("full name\nAnn Lee\nBo Yu\n", {"full name": ["Ann Lee", "Bo Yu"]}),
        # Totals
        ("firm,n\nBP,3\nEni,4\nTotal,7\n", {"firm": ["BP", "Eni"], "n": [3, 4]}),
        ("firm,n\nBP,3\nEni,4\nTotal,9\n", {"firm": ["BP", "Eni", "Total"], "n": [3, 4, 9]}),
    ],
)
def test_no_row_name_or_cell_is_lost(read, content, expected):
    assert as_lists(read(content)) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3.1", "3.10", "3.9"], None),
        (["1.2.10", "1.3.11", "2.1.12"], None),
        (["008.45", "250.0", "250.00"], None),
        (["Mon, 13 Jan 2020 10:00:00 GMT"], [T("2020-01-13 10:00Z")]),
        (["Na", "Nan", "Null"], None),
        (["2020-01-13T10", "2020-01-13T11"], [T("2020-01-13 10:00"), T("2020-01-13 11:00")]),
        (["2009-10", "2010-11"], None),
        (["+4930123456", "+4930654321"], None),
        (["Marketing 2020", "Decade 2010"], None),
        (["2.5", "2.50", "2.05"], [2.5, 2.5, 2.05]),
        (["123456789012345678", ""], [123456789012345678, None]),
        (["$1,234", "-$5", "0"], [1234, -5, 0]),
        (["1,23,456.5", "−7"], [123456.5, -7]),
        (["12%", "0", "-3 %"], [12, 0, -3]),
        (["15-Mar-65", "1-Apr-05"], [T("1965-03-15"), T("2005-04-01")]),
        (["Dec-19", "Jan-20"], [T("2019-12-01"), T("2020-01-01")]),
        (["15/03/21", "16/03/21"], [T("2021-03-15"), T("2021-03-16")]),
        (["99-12-31", "00-01-01"], [T("1999-12-31"), T("2000-01-01")]),
        (["Q1 1991", "1991Q2"], [T("1991-01-01"), T("1991-04-01")]),
        (["1/13/2020 1:05 PM", ""], [T("2020-01-13 13:05"), None]),
        (
            ["2020-03-29 01:00+01:00", "2020-03-29 03:00+02:00"],
            [T("2020-03-29 00:00Z"), T("2020-03-29 01:00Z")],
        ),
        (["2020-03-29 00:00+01:00", "2020-03-30 00:00+02:00"], [T("2020-03-29"), T("2020-03-30")]),
    ],
)
def test_a_column_reads_alike_in_a_file_and_in_memory(read, cells, expected):
    table = read("c\tk\n" + "".join(f"{cell}\tx\n" for cell in cells))
    assert as_lists(table)["c"] == (expected or cells)
    pd.testing.assert_series_equal(interpret(pd.Series(cells, name="c")), table["c"])


@pytest.mark.parametrize("delimiter", ",;")
def test_an_empty_column_holds_no_dates_and_costs_no_row(read, delimiter):
    table = read("a,b\n,\nx,\n".replace(",", delimiter))
    assert len(table) == 2 and table["b"].dtype == float


def test_an_identifier_stays_text(read):
    table = read("id,n\n1.50,1\nNA,2\n0.125,3\n", types={"ID": "identifier"})
    assert table["id"].tolist() == ["1.50", "NA", "0.125"]


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        ("0.5,007,x", [0.5, "007", "x"]),
        ('"1,234.5",7,"a\nb, c, d"', [1234.5, 7, "a\nb, c, d"]),
        ('0.5,7,"Hi" she said', "line 5002 opens a quotation mark"),
        ("oops,7,x", "line 5002 has 'oops'"),
        ('0.5,7,"x\n0.5,7,y\n0.5,7,"z', "line 5002 opens a quotation mark"),
    ],
)
def test_the_end_of_a_long_file_counts_like_its_start(read, last, outcome):
    content = "x,n,w\n" + "0.125,12,word\n" * 5000 + last + "\n"
    if isinstance(outcome, str):
        with pytest.raises(ValueError, match=outcome):
            read(content)
    else:
        table = read(content)
        assert len(table) == 5001 and table.iloc[-1].tolist() == outcome
        table.iloc[0, 0] = 1.0  # Arrow's own memory is read-only


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        ("0.5,2020-02-03,False", [0.5, T("2020-02-03"), False]),
        ("0.5,13 Jan 2020,False", [0.5, T("2020-01-13"), False]),
        ("NA,NA,NA", [None] * 3),
        ("inf,2020-02-03,False", "finite numbers, but line 60002 has 'inf'"),
        ("0.5,2020-02-30,False", "dates, but line 60002"),
        ('0.5,2020-02-03,"Fal"se', "line 60002 opens a quotation mark"),
    ],
)
def test_plain_values_may_give_way_to_others_in_a_later_block(read, last, outcome):
    content = "x,day,paid,w\n" + '0.125,2020-01-13,True,"a, b"\n' * 60_000 + last + ",c\n"
    if isinstance(outcome, str):
        with pytest.raises(ValueError, match=outcome):
            read(content)
    else:
        assert as_lists(read(content)[-2:]) == {
            name: [first, value]
            for name, first, value in zip(
                ["x", "day", "paid", "w"], [0.125, T("2020-01-13"), True, "a, b"], [*outcome, "c"]
            )
        }


def test_a_wide_table_keeps_its_order_and_gaps(read):
    table = read("c,a,b\n0.125,,-1.5\n0.375,0.625,-2.5\n")
    assert as_lists(table) == {"c": [0.125, 0.375], "a": [None, 0.625], "b": [-1.5, -2.5]}
    table.iloc[0, 0] = 1.0


@pytest.mark.parametrize("row", ['"a\nb\nc\nd"', '0.125,"a\n0.5,b\n0.5,c"'])
def test_cells_of_several_lines_survive_the_ends_of_blocks(read, row):
    header = "x,w" if "," in row else "w"
    table = read(f"{header}\n" + f"{row}\n" * 300_000)
    assert len(table) == 300_000 and set(table["w"]) == {row.split('"')[1]}


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path / "t.xlsx")
    return path / "t.xlsx"


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))


def test_what_a_workbook_has_typed_stays_typed(tmp_path):
    rows = [
        ["a", "b", "c", "d"],
        [1.234, "2,5", 1.234, T("2020-02-01")],
        [2.345, "3,5", "1,5", "13/01/2020"],
    ]
    assert as_lists(kg.read_table(workbook(tmp_path, data=rows))) == {
        "a": [1.234, 2.345],
        "b": [2.5, 3.5],
        "c": [1.234, 1.5],
        "d": [T("2020-02-01"), T("2020-01-13")],
    }


def test_the_sheet_is_the_fullest_visible_one_and_is_read_whole(tmp_path):
    data, other = [["a", "b"], [1, 2], [3, 4]], [["x", "y", "z"]] * 9
    path = workbook(tmp_path, notes=[["Read me"]], hidden=other, data=data)
    rewrite(path, b'ref="A1:B3"', b'ref="A1:A2"')
    assert as_lists(kg.read_table(path)) == {"a": [1, 3], "b": [2, 4]}
    path = workbook(tmp_path, first=data, second=data[:2])
    with pytest.raises(ValueError, match="'first', 'second'.*--sheet"):
        kg.read_table(path)
    assert len(kg.read_table(path, sheet="Second")) == 1


def test_gaps_at_the_end_of_a_sheet_are_rows_but_formats_are_not(tmp_path):
    table, path = pd.DataFrame({"y": [1.5, None, 2.5, None, None]}), tmp_path / "t.xlsx"
    write_table([table], path)
    assert as_lists(kg.read_table(path)) == as_lists(table)
    table.to_excel(path, index=False, engine="openpyxl")
    book = openpyxl.load_workbook(path)
    assert as_lists(kg.read_table(path)) == as_lists(table)
    book.active["A20"].number_format = "0.00"
    book.active.row_dimensions[30].height = 40
    book.save(path)
    assert len(kg.read_table(path)) <= len(table)


def test_a_formula_needs_its_result(tmp_path):
    path = workbook(tmp_path, data=[["a", "b"], [1, "=A2*2"]])
    with pytest.raises(ValueError, match="cell B2 holds a formula without its result"):
        kg.read_table(path)
    rewrite(path, b"</f>", b"</f><v>2</v><!---->")
    rewrite(path, b"<!----><v />", b"")
    assert as_lists(kg.read_table(path)) == {"a": [1], "b": [2]}
    with pytest.raises(ValueError, match="line 3 has '#DIV/0!'"):
        kg.read_table(workbook(tmp_path, data=[["a"], [1], ["#DIV/0!"], [2]]))


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    table = pd.DataFrame({"shop": ["A", "A", "B", "B"], "t": [1, 2, 1, 2], "y": [5, 6, 7, 8]})
    table.set_index(["shop", "t"]).to_excel(tmp_path / "t.xlsx")
    assert as_lists(kg.read_table(tmp_path / "t.xlsx")) == as_lists(table)


@pytest.mark.parametrize("index", [pd.RangeIndex(1990, 1993), pd.Index([5, 3, 9])])
def test_parquet_gives_plain_types_whole_or_in_parts(tmp_path, monkeypatch, index):
    zone = dateutil.tz.tzoffset(None, 3600)
    table = pd.DataFrame(
        {
            "money": [decimal.Decimal("1.10"), None, decimal.Decimal("0.07")],
            "day": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
            "code": pd.array([2**60 + 1, None, 3], pd.ArrowDtype(pa.int64())),
            "time": pd.date_range("2020", periods=3, tz=zone),
            "text": ["1", "2", "NA"],
        },
        index.rename("year"),
    )
    table.to_parquet(tmp_path / "t.parquet")
    whole = kg.read_table(tmp_path / "t.parquet")
    assert as_lists(whole) == as_lists(table.reset_index()) | {
        "money": [1.1, None, 0.07],
        "day": list(pd.date_range("2020", periods=3)),
    }
    assert [dtype.kind for dtype in whole.dtypes] == list("ifMiMO")
    pd.testing.assert_frame_equal(large.parquet_sample(tmp_path / "t.parquet"), whole)
    monkeypatch.setattr(large, "_PART_VALUES", 12)
    parts = list(large.parquet_parts(tmp_path / "t.parquet"))
    assert len(parts) == 2 and as_lists(pd.concat(parts)) == as_lists(whole)


def test_a_partitioned_table_keeps_its_keys(tmp_path):
    table = pd.DataFrame({"y": [1.5, 2.5, 3.5], "shop": ["007", "007", "7"], "year": [1, 2, 1]})
    table.to_parquet(tmp_path / "sales", partition_cols=["shop", "year"])
    assert as_lists(kg.read_table(tmp_path / "sales")) == as_lists(table)
    assert as_lists(pd.concat(large.parquet_parts(tmp_path / "sales"))) == as_lists(table)


MONTHS, WEEKS = (pd.date_range("1991-02-04", periods=30, freq=freq) for freq in ("MS", "7D"))
QUARTERS = pd.date_range("1991", periods=30, freq="QS")


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (WEEKS.strftime("%Y-%m-%d"), WEEKS),
        (WEEKS.date, WEEKS),
        (pd.array(WEEKS.date, pd.ArrowDtype(pa.date32())), WEEKS),
        (pd.array(WEEKS, pd.ArrowDtype(pa.timestamp("s"))), WEEKS),
        (WEEKS.strftime("%G W%V"), WEEKS),
        (WEEKS.strftime("%G-W%V"), WEEKS),
        (WEEKS.strftime("%Y%m%d").astype(int), WEEKS),
        (MONTHS.to_period("M"), MONTHS),
        (MONTHS.strftime("%Y %b"), MONTHS),
        (np.round(MONTHS.year + (MONTHS.month - 1) / 12, 2), MONTHS),
        (np.round(MONTHS.year + (MONTHS.month - 0.5) / 12, 3), MONTHS),
        (MONTHS.year + MONTHS.month / 100, MONTHS),
        (QUARTERS.to_period("Q").strftime("%Y Q%q"), QUARTERS),
        (1991 + np.arange(30) / 4, QUARTERS),
        (np.round(1991 + np.arange(300) / 52, 3), pd.date_range("1991", periods=300, freq="7D")),
        (np.round(1991 + np.arange(300) / 365, 3), pd.date_range("1991", periods=300)),
        ([1991.0, 1992.0], [1991, 1992]),
        (["1", "2"], [1, 2]),
    ],
)
def test_times(column, expected):
    for form in (pd.Series(column), pd.Series(column).astype("category")):
        assert list(as_times(form[::-1])) == list(expected)[::-1]


@pytest.mark.parametrize(
    ("name", "numbers", "expected"),
    [
        ("Day", [43831, 43832], [T("2020-01-01"), T("2020-01-02")]),
        ("OrderDate", ["43831.5", "43832"], [T("2020-01-01 12:00"), T("2020-01-02")]),
        ("t", [43831, 43862, 43891], list(pd.date_range("2020", periods=3, freq="MS"))),
        ("t", [43831, 43832, 43833], [43831, 43832, 43833]),
    ],
)
def test_day_numbers_are_dates_but_steps_are_not(name, numbers, expected):
    assert list(as_times(pd.Series(numbers, name=name))) == expected


def test_uneven_fractions_are_no_times():
    with pytest.raises(ValueError, match="row 1 has 1991.1"):
        as_times(pd.Series([1991.1, 1991.13, 1991.175, 1991.7]))
