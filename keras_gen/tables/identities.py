"""Which identifiers belong to the same people, and the keys that only their ties give away."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from keras_gen.tables import headers
from keras_gen.tables.dependence import (
    MOST_COLUMNS,
    MOST_ROWS,
    clearly_free,
    determines,
    misfits,
    modes,
)
from keras_gen.tables.identifiers import MANY_KEYS, NEARLY_ALL, is_code
from keras_gen.tables.made_up import NAME_FORMS, Identifier, as_text, is_whole, without_placeholders

_TELLING_ROWS = 20  # that agree with their key, and would not by chance
_LONG = 5  # digits: no scale or list of classes needs so many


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
        return int((self.codes >= 0).sum()) - self.count

    @property
    def repeats(self) -> bool:
        return self.count < NEARLY_ALL * int((self.codes >= 0).sum())


def holder_codes(keys: pd.DataFrame) -> np.ndarray:
    """The number of each row's combination of identifiers; -1 if it lacks one."""
    columns = [without_placeholders(keys[name]) for name in keys]
    return keys.groupby(columns, sort=False).ngroup().fillna(-1).to_numpy("int64")


def groups(table: pd.DataFrame, forms: dict[Any, str]) -> list[Group]:
    """The identifiers by who holds them. The people whom the table is about come first."""
    codes = {name: holder_codes(table[[name]]) for name in forms}
    parts = [name for name, form in forms.items() if form in NAME_FORMS[1:]]
    singles = [
        Group([name], [name], codes[name], form != "code" or headers.is_personal(name))
        for name, form in forms.items()
        if name not in parts
    ]
    found: list[Group] = []
    for new in sorted(singles, key=lambda group: -group.count):
        for group in found:
            both_unique = not (group.repeats or new.repeats)
            if both_unique or _one_to_one(group.codes, new.codes):
                # Even where few return, one person's many rows must count as one holder.
                if both_unique and new.personal and new.n_repeats > group.n_repeats:
                    group.key, group.codes = new.key, new.codes
                group.names = group.names + new.names
                group.personal |= new.personal
                break
        else:
            found.append(new)
    loose: list[Any] = []
    for name in parts:  # many share a first name, so it goes with the fewest people that explain it
        owners = [g for g in found if g.repeats and determines(g.codes, codes[name])]
        owners = [g for g in found if g.personal and not g.repeats] + owners
        (owners[-1].names if owners else loose).append(name)
    if loose:
        found.append(Group(loose, loose, holder_codes(table[loose]), True))
    return sorted(
        found,
        key=lambda group: (not group.personal, not (group.personal or group.repeats), -group.count),
    )


def tied_kinds(table: pd.DataFrame, forms: dict[Any, str], free: list[Any]) -> dict[Any, str]:
    """The types of those `free` columns that are keys by their values, whatever their header.

    Values cannot tell a person's key from a product's. So a key is an identifier, unless its
    header or its prefix names a thing.
    """
    table, searched = table.iloc[:MOST_ROWS], table.columns[:MOST_COLUMNS]
    people = [g for g in groups(table, forms) if g.repeats and g.personal and g.count >= MANY_KEYS]
    ranks, kinds = functools.cache(lambda name: _ranks(table[name])), {}
    for name in (name for name in free if not headers.says(name, headers.MEASURES)):
        distinct, n_rows = table[name].dropna().drop_duplicates(), table[name].count()
        has_fractions = distinct.dtype.kind == "f" and not is_whole(distinct)
        if has_fractions or not MANY_KEYS <= len(distinct) < NEARLY_ALL * n_rows:
            continue
        text = as_text(distinct)
        key, arbitrary = ranks(name), _is_arbitrary(text)
        is_amount = not arbitrary and pd.to_numeric(text, errors="coerce").notna().all()
        long = text.str.count(r"\d").median() >= _LONG and len(text) < n_rows / 2
        others = [other for other in searched if other != name] * (name in searched)
        attributes = (_is_attribute(key, ranks(other)) for other in others)
        if not is_amount and any(_one_to_one(g.codes, key) for g in people):
            kinds[name] = "identifier"
        elif arbitrary and len(text) >= 2 * MANY_KEYS and (long or any(attributes)):
            of_things = headers.is_thing(name) or headers.is_thing(text.iloc[0])
            kinds[name] = "category" if of_things else "identifier"
    return kinds


def _ranks(values: pd.Series) -> np.ndarray:
    return pd.factorize(values.astype("str") if values.dtype == object else values, sort=True)[0]


def _is_arbitrary(text: pd.Series) -> bool:
    """Whether distinct values look handed out, and not measured: codes, or evenly spread."""
    if not text.str.fullmatch(r"\d+").all():
        return is_code(text.iloc[:1000]) and pd.to_numeric(text, errors="coerce").isna().any()
    x, lengths = text.astype(float).to_numpy(), text.str.len()
    if text.str.endswith("0").mean() > 0.5 or (x.min() >= 1700 and x.max() < 2100):  # or years
        return False
    if lengths.min() == lengths.max() > _LONG:
        return True
    unevenness = stats.kstest(x, stats.uniform(x.min(), np.ptp(x)).cdf)
    return unevenness.statistic < 0.1 or unevenness.pvalue > 0.05


def _is_attribute(key: np.ndarray, value: np.ndarray) -> bool:
    """Whether each key has its own value, of which the next key's tells nothing.

    An age determines an age group and its own square, but neighbours then agree or rise.
    """
    if clearly_free(key, value) or not determines(key, value, 0.99):
        return False
    if misfits(key, np.random.default_rng(0).permutation(value)) < _TELLING_ROWS:
        return False
    own = modes(key, value)[1]
    steps = np.abs(np.diff(own)).sum()
    return steps > np.abs(np.diff(np.random.default_rng(0).permutation(own))).sum() / 2


def _one_to_one(people: np.ndarray, key: np.ndarray) -> bool:
    return determines(people, key) and determines(key, people, 0.8)  # some are namesakes
