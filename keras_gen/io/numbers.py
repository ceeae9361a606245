"""The usual spellings of numbers, read without guessing the decimal mark."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from keras_gen.io.cells import (
    Array,
    Cells,
    byte_range,
    cast,
    distinct,
    every,
    looked_up,
    matches,
    some,
)

CURRENCY = "[$€£¥₹]"
UNIT = "[$€£¥₹%]"
SPACE = "[ \u00a0\u202f\u2009]"
_GROUP = {".": "[, \u00a0\u202f\u2009'’]", ",": "[. \u00a0\u202f\u2009'’]"}
_DIGITS = {
    mark: rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d\d){many}(?:{_GROUP[mark]}\d{{3}})+)(?:[{mark}]\d*)?"
    rf"|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    for mark, many in ((".", "*"), (",", "{0}"))  # India groups by two, as in 1,23,456
}


def _dressed(digits: str) -> str:
    """With a unit, and one sign: in front, behind, or as accountants' brackets."""
    before, after = f"(?:{CURRENCY}{SPACE}?)?", f"(?:{SPACE}?{UNIT})?"
    return rf"(?:[+−-]?{before}{digits}|{before}(?:[+−-]{digits}|{digits}-)){after}" + (
        rf"|{before}\({before}{digits}{after}\)"
    )


NUMBER = _dressed(f"(?:{_DIGITS['.']}|{_DIGITS[',']}|(?i:inf|infinity))")


@dataclass(frozen=True)
class Marks:
    """`given` is the user's decimal mark. Else `likely` gives it for 1.234 and for 1,234."""

    given: str | None = None
    likely: Mapping[str, str] = field(default_factory=lambda: {".": "."})

    @classmethod
    def of_file(cls, given: str | None, cells: Iterable[str], delimiter: str) -> "Marks":
        """What the first cells of a file show: 0.125, 1.5 and 1,234.5 can be read only one way.

        Failing that, 1.234 has a point, except among semicolons or as a workbook's text.
        """
        text = "\n".join(cells)
        sure = r"(?m)^[^\w\n.,]*(?:[\d{1}]*\d[{0}](?:\d\d?|\d{{4,}})|0[{0}]\d+)[^\w\n.,]*$"
        shown = "".join(marks[0] for marks in (".,", ",.") if re.search(sure.format(*marks), text))
        likely = {".": shown, ",": shown} if len(shown) == 1 else {}
        if delimiter == "," and shown == ",":  # "1,2" may be a list, and is too weak to scale 1.234
            del likely["."]
        elif delimiter == "," or (delimiter not in (";", "") and not shown):
            likely["."] = "."
        return cls(given, likely)

    @property
    def usual(self) -> str | None:
        return self.given or self.likely.get(".")


def plain_numbers(text: Array, marks: Marks) -> Array | None:
    """None unless Arrow reads a finite number in every cell."""
    if text.null_count < len(text) and (whole := cast(text, pa.int64())) is not None:
        return whole
    if marks.usual == "," and not some(pc.match_substring(text, ".")):
        text = pc.replace_substring(text, ",", ".")
    elif marks.usual != ".":
        return None
    numbers = cast(text, pa.float64())
    return numbers if numbers is not None and every(pc.is_finite(numbers)) else None


def are_codes(text: Array) -> bool:
    """Whether reading these as numbers would lose something: 007, +4930123456, or 3.1 and 3.10."""
    first = "\n".join(filter(None, text[:400].to_pylist()))
    if "." not in first and "," not in first:
        odd = text.filter(pc.or_(pc.less(text, "1"), pc.greater(pc.binary_length(text), 18)))
        code = r"0[\dx]\w*|\+\d{8,}|9\d{18}|\d{20,}"
        if re.search(r"\dE\d", first) or some(matches(distinct(odd), code)):
            return True
    no_version = r"[^\d.\n]|\.(0\d|\d{3})"
    padded = re.search(r"(?m)^0\d", first)  # diagnoses, such as 008.45, 250.0 and 250.00
    if byte_range(text)[0] > ord(".") or (re.search(no_version, first) and not padded):
        return False
    text = distinct(text)
    tens = text.filter(matches(text, r"\d+\.\d0"))
    merges = some(pc.is_in(pc.utf8_slice_codeunits(tens, 0, -1), text))
    return merges and bool(padded or not some(pc.match_substring_regex(text, no_version)))


def parse_numbers(cells: Cells, marks: Marks) -> Array:
    if (numbers := plain_numbers(cells.text, marks)) is not None:
        return numbers
    text = distinct(cells.text)
    cells.require("numbers", text, matches(text, NUMBER))
    typed = pc.is_in(text, pa.array(cells.typed, pa.string()))
    fits = {m: pc.or_(typed, matches(text, _dressed(_DIGITS[m]))) for m in ".,"}
    mark = marks.given or _decimal_mark(cells, text.filter(pc.invert(typed)), fits, marks)
    cells.require("finite numbers", text, fits[mark])
    _require_one_unit(cells, text)
    bare = pc.replace_substring_regex(text, rf"{_GROUP[mark]}|{UNIT}|^\+|\)", "")
    bare = pc.replace_substring_regex(bare, r"^[(−](.*)|(.*)-$", r"-\1\2")
    bare = pc.if_else(typed, text, pc.replace_substring(bare, ",", "."))
    if (numbers := plain_numbers(bare, Marks())) is None:
        cells.require("finite numbers", text, pc.is_finite(bare.cast(pa.float64())))
    return looked_up(cells.text, text, numbers)


def _decimal_mark(cells: Cells, text: Array, fits: dict[str, Array], marks: Marks) -> str:
    """1,234 reads two ways; other values of the column or of the file have to settle it."""
    point, comma = (fits[mark].true_count for mark in ".,")
    marked = text.filter(pc.match_substring_regex(text, "[.,]"))[:1].to_pylist()
    if point != comma or point < len(fits["."]) or not marked:
        return "." if point >= comma else ","
    if re.search("[$£]", marked[0]) and "," in marked[0]:
        return "."
    if mark := marks.likely.get("." if "." in marked[0] else ","):
        return mark
    raise ValueError(
        f"in column {cells.name!r}, {cells.show(marked[0])}, which could have a decimal mark or a "
        "thousands separator. Say --decimal . or --decimal ,"
    )


def _require_one_unit(cells: Cells, text: Array) -> None:
    """5 beside $5 is in dollars, but 0.15 beside 12% may be 15% or 0.15%. Zero needs no unit."""
    units = distinct(pc.struct_field(pc.extract_regex(text, f"(?P<unit>{UNIT})"), 0)).to_pylist()
    if units:
        fine = f".*[{units[0]}].*|" + ("[0.,]+" if units[0] == "%" else f"[^{UNIT[1:]}*")
        cells.require(f"numbers in {units[0]}", text, matches(text, fine))
