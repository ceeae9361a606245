"""Whether a column identifies someone, by its own values and its header."""

import functools
import importlib
import pkgutil
from collections.abc import Collection
from typing import Any

import pandas as pd
from pandas.api import types

from keras_gen.io.dates import DATE
from keras_gen.io.numbers import NUMBER
from keras_gen.tables import headers
from keras_gen.tables.made_up import as_text, is_whole, skeletons

NEARLY_ALL = 0.9
_SOME = 0.3  # of a column's values: e-mails among phone numbers and notes are still e-mails
MANY_KEYS = 10  # fewer different values are answers or groups, whatever the header says
_MOST = 0.6  # of names are in Faker's lists; of places and brands, fewer
_AFTER_STREET = (
    "st|street|ave|avenue|rd|road|lane|ln|dr|drive|blvd|boulevard|way|court|ct|place|apt|suite"
)
_BEFORE_STREET = r"rue|avenue|boulevard|chemin|calle|avenida|via|viale|piazza|rua|ul\.|ulica|ул\."
_STREET_END = r"straße|strasse|str\.|weg|platz|gasse|allee|straat|laan|gatan|vägen|vej|gade"
_ADDRESSES = (
    rf"\d+\w?,? .*\w (?:{_AFTER_STREET})\b.*",
    rf"\d+\w?,? (?:{_BEFORE_STREET}) .*|(?:{_BEFORE_STREET}) \D+\d.*",
    rf"\D+(?:{_STREET_END}) \d.*",
)
_PHONES = r"\+\d[\d ().-]{7,}|\(?\d{3}\)?[ .-]?\d{3}[ .-]\d{4}(?: ?x\d+)?|0\d{1,4}[ /-]\d[\d -]{5,}"
_ACCOUNTS = r"\d{3}-\d\d-\d{4}|(?:\d{4}[ -]){3}\d{3,4}|[A-Z]{2}\d\d ?[A-Z\d]{4}(?: ?\d){7}[A-Z\d ]*"
_BY_VALUE = (
    ("email", r".*[^@\s]@[^@\s]+\.\w{2,}.*"),
    ("ip", r"(?:\d{1,3}\.){3}\d{1,3}"),
    ("address", f"(?is){'|'.join(_ADDRESSES)}"),
    ("code", f"{_PHONES}|{_ACCOUNTS}"),
)
_HASH = r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{24,}|(?:[\da-f]{2}:){5}[\da-f]{2}"
_UNSPACED_NAME = "[\u4e00-\u9fff\uac00-\ud7a3]{2,4}"  # Chinese or Korean, after a one-sign surname


@functools.cache
def _known(kind: str) -> frozenset[str]:
    """Faker's "first_names" or "last_names", of all languages."""
    people = importlib.import_module("faker.providers.person")
    modules = pkgutil.iter_modules(people.__path__, f"{people.__name__}.")
    providers = (importlib.import_module(module.name).Provider for module in modules)
    lists = (getattr(p, name) for p in providers for name in dir(p) if name.endswith(kind))
    return frozenset(n.lower() for names in lists if isinstance(names, Collection) for n in names)


def _recognised(words: pd.Series, kind: str) -> float:
    return words.str.lower().map(_known(kind).__contains__).mean()


def identifier_form(known: pd.Series) -> str:
    """The form of `Identifier` that a column without gaps has, or nothing if it is none."""
    if types.is_float_dtype(known) and not is_whole(known):
        return ""
    distinct = known.drop_duplicates()
    text, name = as_text(distinct.iloc[:: len(distinct) // 1000 + 1]), known.name
    unique = len(distinct) > max(NEARLY_ALL * len(known), 2)
    many = unique or len(distinct) >= MANY_KEYS
    whole = text.str.fullmatch(r"-?\d+").all()
    if _are_measured(text):
        return ""
    if not whole:
        for form, pattern in _BY_VALUE:
            if text.str.fullmatch(pattern).mean() > _SOME:
                return form
        if form := _worded_form(text, name, many):
            return form
    if headers.says(name, headers.PHONES) and (text.str.count(r"\d") >= 7).mean() > 0.5:
        return "code"
    if headers.is_thing(name) or not many:
        long = text.str.len().median() >= 5 and is_code(text)
        return "code" if long and headers.is_person(name) else ""
    if headers.is_person(name) and not headers.says(name, headers.MEASURES):
        return "code" if whole or is_code(text) or text.str.len().max() <= 4 else "user name"
    if headers.is_key(name) and not headers.says(name, headers.MEASURES):
        # A number or a code that repeats is more often a count or a class than a key.
        surely = not headers.says(name, headers.NUMBERS)
        long = text.str.len().median() >= 7
        if unique or ((surely or long) and (whole or is_code(text))):
            return "code"
    if whole:
        return "code" if _is_serial(distinct, text, len(known)) else ""
    return "code" if text.str.fullmatch(_HASH).all() or (unique and is_code(text)) else ""


def is_code(text: pd.Series) -> bool:
    """Whether values are short, with digits, and of a few shapes."""
    coded = text.str.contains(r"\d") & ~text.str.contains(r"[A-Za-z]{2} +[A-Za-z]{2}|[a-z]{4} ")
    shapes = skeletons(text).str.replace("x+", "x", regex=True).value_counts(normalize=True)
    coded &= ~text.str.fullmatch(NUMBER) | text.str.fullmatch(r"[\d +-]+")  # "$1,200" is none
    return coded.mean() > 0.8 and shapes.iloc[:3].sum() > 0.8 and not _are_measured(text)


def _are_measured(text: pd.Series) -> bool:
    return text.str.fullmatch(rf"{DATE}|-?\d*\.\d+", case=False).mean() > 0.5


def _worded_form(text: pd.Series, name: Any, many: bool) -> str:
    words, letters = headers.words(name), text.str.count(r"\d").eq(0).mean() > NEARLY_ALL
    spaced = text.str.contains(r"\S,? \S").mean() > 0.5
    if headers.says(name, headers.ADDRESSES) and not headers.is_thing(name) and many and spaced:
        return "address"
    if not letters:
        return ""
    if part := headers.name_part(name):
        return part
    if headers.is_thing(name) or text.str.count(" ").median() > 4:
        return ""
    capitals = text.str[:1].map(str.islower).mean() < 1 - NEARLY_ALL
    if headers.is_person(name) and ("name" in words or (many and capitals)):
        return "name" if spaced or "name" in words and "user" not in words else "last name"
    plain = [word for word in words if word != "full"] == ["name"]
    if plain and not text.map(str.isascii).any():
        return "name"
    if not (plain or (spaced and len(text) >= 3) or (many and capitals)):
        return ""
    if text.str.fullmatch(_UNSPACED_NAME).all():
        return "name" if _recognised(text.str[0], "last_names") > 0.8 else ""
    parts = text.str.replace(r"^[^,]*, *|\b(?:Mr|Mrs|Ms|Miss|Dr|Prof)\.? +", "", regex=True)
    parts = parts.str.split(" ")
    first = max(_recognised(parts.str[place], "first_names") for place in (0, -1))
    # Many names are in no list, so a plain header has to do.
    if first > (_SOME if plain else _MOST):
        return "name" if spaced else "first name"
    if (plain and capitals and many) or _recognised(text, "last_names") > _MOST:
        return "name" if spaced else "last name"
    return ""


def _is_serial(distinct: pd.Series, text: pd.Series, n_rows: int) -> bool:
    """Whole numbers that count rows, or are long and of one length; but no amounts."""
    if headers.says(distinct.name, headers.MEASURES) or text.str.startswith("-").any():
        return False
    lengths, unique = text.str.len(), len(distinct) >= (1 if n_rows < 100 else 0.99) * n_rows
    if lengths.min() == lengths.max() and len(distinct) >= 20:
        is_round = text.str.endswith("00").mean() > 0.5
        if lengths.min() >= (8 if unique else 9) and not is_round:
            return True
    if not unique or n_rows < 3 or lengths.max() > 18:
        return False
    numbers = pd.to_numeric(distinct.astype(object))
    span = int(numbers.max()) - int(numbers.min())
    return (span < n_rows and numbers.is_monotonic_increasing) or (
        n_rows >= 20 and span < 2 * n_rows
    )
