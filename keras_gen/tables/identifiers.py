"""Find the columns that identify someone, and which of them belong to the same people."""

import functools
import importlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from keras_gen.io.dates import DATE
from keras_gen.tables import headers
from keras_gen.tables.made_up import NAME_FORMS, Identifier, as_text, is_whole, skeletons

NEARLY_ALL = 0.9
_SOME = 0.3  # of a column's values: e-mails among phone numbers and notes are still e-mails
_MANY_KEYS = 10  # fewer different values are answers or groups, whatever the header says
_LOCALES = "en_US en_GB en_IN de_DE es_ES fr_FR it_IT nl_NL pl_PL pt_BR ru_RU sv_SE tr_TR"
_STREET = (
    "st|street|ave|avenue|rd|road|lane|ln|dr|drive|blvd|boulevard|way|court|ct|place|apt|suite"
)
_BY_VALUE = (
    ("email", r".*[^@\s]@[^@\s]+\.\w{2,}.*"),
    ("ip", r"(?:\d{1,3}\.){3}\d{1,3}"),
    ("address", rf"(?is)\d+\w?,? .*\w (?:{_STREET})\b.*|\D+(?:straße|strasse|str\.|weg) \d+.*"),
    (
        "code",
        r"\+\d[\d ().-]{7,}|\(?\d{3}\)?[ .-]?\d{3}[ .-]\d{4}(?: ?x\d+)?|0\d{1,4}[ /-]\d[\d -]{5,}",
    ),  # phones
    (
        "code",
        r"\d{3}-\d\d-\d{4}|(?:\d{4}[ -]){3}\d{3,4}|[A-Z]{2}\d\d ?[A-Z\d]{4}(?: ?\d){7}[A-Z\d ]*",
    ),  # accounts
)
_HASH = r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{24,}|(?:[\da-f]{2}:){5}[\da-f]{2}"


@functools.cache
def _first_names() -> frozenset[str]:
    modules = (importlib.import_module(f"faker.providers.person.{x}") for x in _LOCALES.split())
    return frozenset(name.lower() for module in modules for name in module.Provider.first_names)


def identifier_form(known: pd.Series) -> str:
    """The form of `Identifier` that a column without gaps has, or nothing if it is none."""
    if types.is_float_dtype(known) and not is_whole(known):
        return ""
    distinct = known.drop_duplicates()
    text, name = as_text(distinct.iloc[:: len(distinct) // 1000 + 1]), known.name
    unique = len(distinct) > max(NEARLY_ALL * len(known), 2)
    many = unique or len(distinct) >= _MANY_KEYS
    whole = text.str.fullmatch(r"-?\d+").all()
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
        surely = not {"no", "nr", "num", "number", "code", "index", "idx"} & set(
            headers.words(name)
        )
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
    measured = text.str.match(rf"{DATE}|-?\d*\.\d+$", case=False).mean() > 0.5
    return not measured and coded.mean() > 0.8 and shapes.iloc[:3].sum() > 0.8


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
    plain = [word for word in words if word != "full"] in (["name"], ["names"], ["nombre"], ["nom"])
    capitals = (text.str[:1] != text.str[:1].str.lower()).mean() > NEARLY_ALL
    if headers.is_person(name) and ("name" in words or (many and capitals)):
        return "name" if spaced or "name" in words and "user" not in words else "last name"
    if plain and not text.map(str.isascii).any():
        return "name"
    if not (plain or (spaced and len(text) >= 3)):
        return ""
    first = text.str.replace(r"^[^,]*, *|\b(?:Mr|Mrs|Ms|Miss|Dr|Prof)\.? +", "", regex=True)
    recognised = first.str.lower().str.split().str[0].isin(_first_names()).mean()
    # Names from other parts of the world are not recognised, so a plain header has to do.
    if plain and (recognised > _SOME or (capitals and many)):
        return "name" if spaced else "first name" if recognised > _SOME else "last name"
    return "name" if recognised > 0.6 else ""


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


def determines(key: np.ndarray, value: np.ndarray, share: float = 0.95) -> bool:
    """Whether rows that repeat a key also repeat its value. Both are codes, with -1 in gaps."""
    known = (key >= 0) & (value >= 0)
    keys = len(np.unique(key[known]))
    pairs = len(np.unique(key[known] * (value.max() + 1) + value[known]))
    return known.sum() > keys and pairs - keys <= (1 - share) * (known.sum() - keys)


@dataclass
class Identity:
    """Identifiers that go together, such as the number, the name and the phone of a customer.

    Attributes:
        sizes: How many of these people have 1, 2, 3 or more rows; empty if each row has a new one.
        shared: For the people whom the table is about: the columns that their rows agree on.
        of_person: For others: whether all rows of a person have the same one.
    """

    identifiers: list[Identifier]
    sizes: list[int] = field(default_factory=list)
    shared: list[str | int] | None = None
    of_person: bool = False


@dataclass
class Group:
    """The columns of an `Identity`, and the number of each row's holder; -1 in gaps."""

    names: list[Any]
    key: list[Any]  # those of the names that tell the holders apart
    codes: np.ndarray
    personal: bool

    @property
    def count(self) -> int:
        return self.codes.max() + 1

    @property
    def n_repeats(self) -> int:
        return (self.codes >= 0).sum() - self.count

    @property
    def repeats(self) -> bool:
        return self.count < NEARLY_ALL * (self.codes >= 0).sum()


def groups(table: pd.DataFrame, forms: dict[Any, str]) -> list[Group]:
    """The identifiers by who holds them. The people whom the table is about come first."""
    codes = {name: pd.factorize(table[name])[0] for name in forms}
    parts = [name for name, form in forms.items() if form in NAME_FORMS[1:]]
    singles = [
        Group(
            [name],
            [name],
            codes[name],
            form != "code" or headers.is_person(name) or headers.says(name, headers.PHONES),
        )
        for name, form in forms.items()
        if name not in parts
    ]
    found: list[Group] = []
    for new in sorted(singles, key=lambda group: -group.count):
        for group in found:
            both_unique = not (group.repeats or new.repeats)
            if both_unique or (
                determines(group.codes, new.codes) and determines(new.codes, group.codes, 0.8)
            ):
                # Even where few return, one person's many rows must count as one holder.
                if both_unique and new.personal and new.n_repeats > group.n_repeats:
                    group.key, group.codes = new.key, new.codes
                group.names, group.personal = (
                    group.names + new.names,
                    group.personal or new.personal,
                )
                break
        else:
            found.append(new)
    loose: list[Any] = []
    for name in parts:  # many share a first name, so it goes with the fewest people that explain it
        owners = [g for g in found if g.repeats and determines(g.codes, codes[name])]
        owners = [g for g in found if g.personal and not g.repeats] + owners
        (owners[-1].names if owners else loose).append(name)
    if loose:
        together = table.groupby(loose, sort=False, observed=True).ngroup().fillna(-1)
        found.append(Group(loose, loose, together.to_numpy("int64"), True))
    return sorted(
        found,
        key=lambda group: (not group.personal, not (group.personal or group.repeats), -group.count),
    )


def tied_forms(table: pd.DataFrame, forms: dict[Any, str], free: list[Any]) -> dict[Any, str]:
    """Identifiers among the `free` columns that only their ties to other columns give away."""
    people = [g for g in groups(table, forms) if g.repeats and g.personal and g.count >= _MANY_KEYS]
    traits = [name for name in table if headers.says(name, headers.TRAITS)]
    tied = {}
    for name in free:
        if headers.says(name, headers.MEASURES | headers.TRAITS) or not (people or traits):
            continue
        codes, distinct = pd.factorize(table[name])
        if len(distinct) < _MANY_KEYS:
            continue
        text = as_text(pd.Series(distinct[:1000]))
        is_number = pd.to_numeric(text, errors="coerce").notna().all()
        if is_number and not text.str.fullmatch(rf"\d{{{max(len(text.iloc[0]), 6)}}}").all():
            continue  # an amount can be one person's too
        one_to_one = any(
            determines(g.codes, codes) and determines(codes, g.codes, NEARLY_ALL) for g in people
        )
        has_traits = (
            not headers.is_thing(name)
            and len(distinct) >= 2 * _MANY_KEYS
            and len(distinct) < len(table) / 2
            and any(
                table[t].nunique() > 1 and determines(codes, pd.factorize(table[t])[0], 0.99)
                for t in traits
            )
        )
        if one_to_one or (has_traits and is_code(text)):
            tied[name] = "code" if is_code(text) else "user name"
    return tied
