"""Spreadsheets, read by calamine."""

import datetime
import itertools
import re
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import python_calamine as calamine

from keras_gen import checks
from keras_gen.io import grid
from keras_gen.io.names import chosen_name
from keras_gen.io.numbers import Marks


def read_workbook(
    path: Path, sheet: str | None, header: bool | None, decimal: str | None
) -> grid.Grid:
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            sheets = {name: _values(book, name, path) for name in _candidates(book, sheet)}
            name = _fullest(sheets)
            if path.suffix.lower() in (".xlsx", ".xlsm"):
                _require_results(path, book.sheet_names.index(name))
    except calamine.CalamineError as error:
        raise ValueError(f"the file is not a workbook that can be read ({error}).") from None
    values = dict(enumerate(sheets[name], start=1))
    rows = [(line, list(map(_text, row))) for line, row in values.items()]
    head = grid.head_of(iter(rows))
    names, start = grid.find_header(head, header)
    columns, lines = grid.collect(rows[start:], names)
    cells = itertools.chain(*sheets[name][start : len(head)])
    marks = Marks.of_file(decimal, (cell for cell in cells if isinstance(cell, str)), "")
    return grid.Grid(names, columns, lines.__getitem__, marks, values)


def _candidates(book: Any, sheet: str | None) -> list[str]:
    if sheet is not None:
        return [chosen_name("sheet", sheet, book.sheet_names)]
    shown = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
    return [s.name for s in book.sheets_metadata if (s.typ, s.visible) == shown]


def _values(book: Any, name: str, path: Path) -> list[list]:
    """A cell that is merged downward, as a group's name often is, counts in each of its rows."""
    merges = path.suffix.lower() != ".ods"
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if merges else []:
        for row in rows[top + 1 : bottom + 1] if left == right else []:
            row[left : left + 1] = rows[top][left : left + 1]
    left = sheet.start[1] if sheet.start else 0
    return [[_value(cell) for cell in row[left:]] for row in rows]


def _value(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return int(cell)
    return cell.value if isinstance(cell, calamine.CellError) else cell


def _text(cell: Any) -> str:
    if isinstance(cell, datetime.timedelta):  # as a spreadsheet shows it
        minutes, seconds = divmod(round(abs(cell).total_seconds()), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell)


def _fullest(sheets: dict[str, list[list]]) -> str:
    """Notes and lists beside the data are passed over, but not another table like it."""
    sizes = {name: sum(len(row) - row.count("") for row in rows) for name, rows in sheets.items()}
    if not any(sizes.values()):
        raise ValueError("the file is empty.")
    name = max(sizes, key=sizes.__getitem__)
    first = {n: next((row for row in rows if "" not in row), n) for n, rows in sheets.items()}
    if len(alike := [n for n in sheets if first[n] == first[name] or sizes[n] == sizes[name]]) > 1:
        raise ValueError(f"the sheets {checks.listing(alike)} are alike. Name one with --sheet.")
    return name


def _require_results(path: Path, index: int) -> None:
    """A program that writes formulas stores no result, or 0. calamine shows neither as a fault."""
    with zipfile.ZipFile(path) as archive:
        book = archive.read("xl/workbook.xml")
        sheet = ElementTree.fromstring(book).findall(".//{*}sheet")[index]
        key = next(value for name, value in sheet.items() if name.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    nothing = rb"<v ?/>|<v></v>|" + b"<v>0</v>" * (b'fullCalcOnLoad="1"' in book)
    formula = rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:%b)?</c>' % nothing
    if b"<f" in xml and (cell := re.search(formula, xml)):
        raise ValueError(
            f"cell {cell[1].decode()} holds a formula without its result. Open the workbook in a "
            "spreadsheet program, recalculate it and save it."
        )
