"""Spreadsheets, read by calamine."""

import re
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
import python_calamine as calamine

from keras_gen import checks
from keras_gen.io import grid
from keras_gen.io.names import chosen_name


def read_workbook(path: Path, sheet: str | None, header: bool | None) -> grid.Grid:
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            sheets = {name: _values(book, name, path) for name in _candidates(book, sheet)}
            name = _fullest(sheets)
            index, values = book.sheet_names.index(name), sheets[name]
    except calamine.CalamineError as error:
        raise ValueError(f"the file is not a workbook that can be read ({error}).") from None
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        book_xml, sheet_xml = _xml(path, index)
        _require_results(book_xml, sheet_xml)
        values += [[""] * len(values[0])] * (_last_written_row(sheet_xml) - len(values))
    rows = [list(map(str, row)) for row in values]
    names, start = grid.find_header(grid.head_of(enumerate(rows, 1)), header, row_names=False)
    end = grid.table_end(reversed(list(enumerate(rows))), len(names), len(rows))
    columns = [
        pa.array([row[place] or None for row in rows[start:end]], pa.string())
        for place in range(len(names))
    ]
    values = values[start:end]
    return grid.Grid(
        names, columns, lambda row: f"line {start + row + 1}", values[:400], "", values
    )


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


def _xml(path: Path, index: int) -> tuple[bytes, bytes]:
    """Of the workbook and of one sheet, for what calamine does not tell."""
    with zipfile.ZipFile(path) as archive:
        book = archive.read("xl/workbook.xml")
        sheet = ElementTree.fromstring(book).findall(".//{*}sheet")[index]
        key = next(value for name, value in sheet.items() if name.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        return book, archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def _last_written_row(xml: bytes) -> int:
    """calamine leaves out gaps at the end. An empty row that only carries a format is no gap."""
    rows = re.findall(rb'<row r="(\d+)"(?: ?/?>(?!<c )|[^>]*><c r="\w+"(?![^>]* s="))', xml)
    return int(rows[-1]) if rows else 0


def _require_results(book: bytes, xml: bytes) -> None:
    """A program that writes formulas stores no result, or 0. calamine shows neither as a fault."""
    nothing = rb"<v ?/>|<v></v>|" + b"<v>0</v>" * (b'fullCalcOnLoad="1"' in book)
    formula = rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:%b)?</c>' % nothing
    if b"<f" in xml and (cell := re.search(formula, xml)):
        raise ValueError(
            f"cell {cell[1].decode()} holds a formula without its result. Open the workbook in a "
            "spreadsheet program, recalculate it and save it."
        )
