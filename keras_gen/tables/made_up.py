"""Made-up identifiers that have the form of real ones, and equal none of them."""

import functools
import math
import re
import string
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy.constants import golden

from keras_gen.tables.holders import MIN_COUNT

NAME_FORMS = ("name", "first name", "last name")
_MARKED = 0.75  # of all texts; so a mark makes a guess only a third likelier to be real
_ROOM = 1000  # possible codes for each real one, before a pattern may keep fixed digits
_MOST_COUNTED = 2**31  # codes that are kept apart by counting; more differ by chance
_TELLING_VALUES = 50  # from which the characters seen at a place are all that it can have
_PLACEHOLDER = r"\W*|none|null|n/?a|not[ _](?:applicable|available)|unknown|missing|anonymous|guest"
_CLASSES = (string.digits, string.ascii_uppercase, string.ascii_lowercase)


def is_whole(known: pd.Series) -> bool:
    """Whether floats are integers of 64 bits."""
    x = known.to_numpy("float64")
    return bool((np.abs(x) < 2**63).all() and not (x % 1).any())


def as_text(values: pd.Series) -> pd.Series:
    """Without gaps, and with 17 for 17.0."""
    known = values.dropna().infer_objects()
    if isinstance(known.dtype, pd.CategoricalDtype):
        known = known.astype(known.dtype.categories.dtype)
    if types.is_float_dtype(known) and is_whole(known):
        known = known.astype("int64")
    return known.astype("str").str.strip()


def without_placeholders(values: pd.Series) -> pd.Series:
    """The rows of "unknown" or "anonymous" are not one person's."""
    if types.is_numeric_dtype(values):
        return values
    return values.mask(values.astype("str").str.fullmatch(_PLACEHOLDER, case=False))


def _hashes(text: pd.Series) -> np.ndarray:
    return pd.util.hash_array(text.str.lower().to_numpy(object), categorize=False)


@dataclass
class Identifier:
    """All that is kept of a column of identifiers.

    Attributes:
        form: "code", "email", "user name", "address", "ip" or one of `NAME_FORMS`.
        marks: A Bloom filter with one hash. It marks every real value and most other texts, so
            that real ones can be avoided without being known.
        pattern: For a code, the characters that each place can have.
        style: Of words: "upper", "lower", and "comma" for "Last, First" or a whole address.
        gaps: The share of rows without a value.
    """

    name: str | int
    form: str
    dtype: str
    marks: np.ndarray
    pattern: list[str] = field(default_factory=list)
    style: list[str] = field(default_factory=list)
    gaps: float = 0.0

    @classmethod
    def learn(
        cls,
        values: pd.Series,
        name: Any,
        form: str,
        parts: Iterable[pd.Series] = (),
        n_rows: int = 0,
    ) -> "Identifier":
        """`values` may be a sample of a column of `n_rows`, all of which is in `parts`."""
        values = without_placeholders(values)
        text = as_text(values.drop_duplicates())
        marks = np.zeros(8 * max(max(len(text), n_rows) // 8, 64), bool)
        for part in (text, *map(as_text, parts)):
            marks[_hashes(part) % len(marks)] = True
        # Unmarked places are filled by a seed that only the owner of the data could know.
        free = np.random.default_rng(_hashes(text).sum()).permutation(np.flatnonzero(~marks))
        marks[free[: max(len(free) - round((1 - _MARKED) * len(marks)), 0)]] = True
        dtype = values.dtype
        dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
        identifier = cls(name, form, str(dtype), np.packbits(marks), gaps=values.isna().mean())
        if form == "code":
            identifier.pattern = _pattern(text, types.is_numeric_dtype(dtype))
            identifier.dtype = _roomy(dtype, len(identifier.pattern))
        else:
            has = {"upper": text.str.isupper(), "lower": text.str.islower()}
            has["comma"] = text.str.contains(",")
            identifier.style = [style for style, rows in has.items() if rows.mean() > 0.5]
        return identifier

    def could_be_real(self, text: pd.Series) -> np.ndarray:
        places = _hashes(text) % (8 * len(self.marks))
        return (self.marks[places // 8] >> (7 - places % 8).astype("uint8")) & 1 == 1

    def typed(self, text: pd.Series) -> pd.Series:
        if "upper" in self.style or "lower" in self.style:
            text = text.str.upper() if "upper" in self.style else text.str.lower()
        if types.is_numeric_dtype(types.pandas_dtype(self.dtype)):
            text = text.astype(object).map(float if "." in self.pattern else int)
        return text.astype(self.dtype)


def _roomy(dtype: Any, n_digits: int) -> str:
    """Made-up numbers can be greater than real ones, and a digit or two longer."""
    if not types.is_numeric_dtype(dtype) or dtype.itemsize == 8:
        return str(dtype)
    if types.is_float_dtype(dtype):
        return "float64"
    if 10 ** (n_digits + 2) < 2 ** (8 * dtype.itemsize - 1):
        return str(dtype)
    return "int64" if isinstance(dtype, np.dtype) else "Int64"


def skeletons(text: pd.Series) -> pd.Series:
    """Each value with x for its letters and digits."""
    return text.str.replace(r"[0-9A-Za-z]|[^\x00-\x7f]", "x", regex=True)


def _pattern(text: pd.Series, is_number: bool) -> list[str]:
    shapes = skeletons(text := text[text != ""].iloc[:20_000])
    if text.empty:
        return [string.digits] * 6
    alike = text[shapes == shapes.mode().iloc[-1]]
    seen = ["".join(sorted(set(place))) for place in zip(*alike)]
    wide = [_classes(characters) for characters in seen]
    # A number has to stay one, within 64 bits.
    if text.str.fullmatch(r"\d+" if is_number else r"[1-9]\d*").all():
        if len(seen) in (19, 20):
            return ["12345678", *[string.digits] * 18]
        wide[0], seen[0] = string.digits[1:], seen[0].lstrip("0") or "1"
    fixed = len(alike) >= MIN_COUNT
    pattern = [
        own
        if own.isascii() and (len(alike) >= _TELLING_VALUES or (fixed and len(own) == 1))
        else whole
        for own, whole in zip(seen, wide)
    ]
    # Only the last run of digits is opened up: an earlier one is a year or a prefix.
    run = re.search(r"0+(?=[^0]*$)", "".join("0" if own.isdigit() else "x" for own in seen))
    for place in reversed(range(*run.span())) if run else ():
        if math.prod(map(len, pattern)) < _ROOM * len(text):
            pattern[place] = wide[place]
    return pattern


def _classes(characters: str) -> str:
    if characters.isascii() and not characters.isalnum():
        return characters
    return "".join(kind for kind in _CLASSES if set(kind) & set(characters)) or _CLASSES[1]


class Codes:
    """Draws codes of one pattern, none twice. When they run out, they grow by a digit."""

    def __init__(self, identifier: Identifier, rng: np.random.Generator) -> None:
        self.identifier, self.rng = identifier, rng
        self._start(identifier.pattern)

    def _start(self, pattern: list[str]) -> None:
        self.pattern, self.used = pattern, 0
        sizes = np.cumprod([float(len(place)) for place in pattern[::-1]][:200])
        self.n_counted = int((sizes <= _MOST_COUNTED).sum())
        self.size = int(sizes[self.n_counted - 1])
        # Multiples of a number without a common divisor visit every code once.
        self.first, self.stride = int(self.rng.integers(self.size)), round(self.size / golden)
        while math.gcd(self.stride, self.size) != 1:
            self.stride += 1

    def _candidates(self, n: int) -> pd.Series:
        if self.used == self.size:
            all_counted = self.n_counted == len(self.pattern)
            self._start([*self.pattern, string.digits] if all_counted else self.pattern)
        turns = np.arange(self.used, min(self.used + n, self.size))
        self.used, number = self.used + len(turns), (self.first + turns * self.stride) % self.size
        places = []
        for back, characters in enumerate(self.pattern[::-1]):
            if back < self.n_counted:
                number, chosen = np.divmod(number, len(characters))
            else:
                chosen = self.rng.integers(len(characters), size=len(turns))
            places.append(np.array(list(characters))[chosen])
        return pd.Series(np.stack(places[::-1], axis=1).view(f"U{len(places)}")[:, 0], dtype="str")

    def take(self, n: int) -> pd.Series:
        parts = [pd.Series([], dtype="str")]
        while (lacking := n - sum(map(len, parts))) > 0:
            codes = self._candidates(2 * lacking)
            parts.append(codes[~self.identifier.could_be_real(codes)][:lacking])
        return self.identifier.typed(pd.concat(parts, ignore_index=True))


class People:
    """Draws the identifiers of new people: the name and the e-mail address of each agree."""

    def __init__(self, identifiers: list[Identifier], rng: np.random.Generator) -> None:
        self.identifiers, self.rng, self.count = identifiers, rng, 0
        self.codes = {i.name: Codes(i, rng) for i in identifiers if i.form == "code"}

    @functools.cached_property
    def _names(self) -> dict[str, np.ndarray]:
        from faker.providers.person.en_US import Provider

        lists = {
            "female": ("first name", Provider.first_names_female),
            "male": ("first name", Provider.first_names_male),
            "last": ("last name", Provider.last_names),
        }
        return {key: self._unreal(form, list(names)) for key, (form, names) in lists.items()}

    def _unreal(self, form: str, names: list[str]) -> np.ndarray:
        """Where the real rows have nearly every name, double names are left."""
        for pool in (names, [f"{a}-{b}" for a in names[:100] for b in names[100:200]]):
            text = pd.Series(pool)
            for identifier in self.identifiers:
                if identifier.form == form:
                    text = text[~identifier.could_be_real(text)]
            if len(text) >= 20:
                break
        return text.to_numpy(object)

    def take(self, female: np.ndarray) -> dict[Any, pd.Series]:
        """For as many people as `female` has entries."""
        n, values = len(female), {name: c.take(len(female)) for name, c in self.codes.items()}
        worded = [i for i in self.identifiers if i.form != "code"]
        if worded:
            names = np.empty((2, n), object)
            # A whole name comes first, since it may take several tries. The others follow it.
            whole = next((i for i in worded if i.form == "name"), None)
            self._draw_names(names, female, np.arange(n))
        for i in sorted(worded, key=lambda i: i is not whole):
            own = names if i is whole or i.form != "name" else names.copy()

            def write(rows: np.ndarray, i: Identifier = i, own: np.ndarray = own) -> Any:
                if i.form == "name":
                    self._draw_names(own, female, rows)
                return self._written(i, own[0, rows], own[1, rows], self.count + rows + 1)

            values[i.name] = i.typed(_avoiding(i, write, n))
        self.count += n
        return {i.name: self._with_gaps(i, values[i.name]) for i in self.identifiers}

    def _draw_names(self, names: np.ndarray, female: np.ndarray, rows: np.ndarray) -> None:
        women, men, last = (self.rng.choice(pool, len(rows)) for pool in self._names.values())
        names[:, rows] = np.where(female[rows], women, men), last

    def _written(
        self, identifier: Identifier, first: Any, last: Any, number: np.ndarray
    ) -> np.ndarray:
        def digits(low: int, high: int) -> np.ndarray:
            return self.rng.integers(low, high, len(number)).astype(str).astype(object)

        form, comma = identifier.form, "comma" in identifier.style
        if form == "name":
            return last + ", " + first if comma else first + " " + last
        if form in NAME_FORMS:
            return first if form == "first name" else last
        if form == "ip":
            return "10." + digits(0, 256) + "." + digits(0, 256) + "." + digits(1, 255)
        if form == "address":
            from faker.providers.address.en_US import Provider

            def pick(choices: Any) -> np.ndarray:
                return self.rng.choice(np.array(list(choices), object), len(number))

            surnames = self._names["last"]
            street = digits(1, 9999) + " " + pick(surnames) + " " + pick(Provider.street_suffixes)
            town = pick(surnames) + pick(Provider.city_suffixes) + ", " + pick(Provider.states_abbr)
            return street + ", " + town + " " + digits(10_000, 99_999) if comma else street
        # The running number keeps namesakes apart, and the last two digits give other tries.
        user = first + "." + last + number.astype(str).astype(object) + digits(10, 100)
        if form == "email":  # no mail to this domain reaches anyone (RFC 2606)
            user = user + "@example.org"
        return pd.Series(user).str.lower().to_numpy(object)

    def _with_gaps(self, identifier: Identifier, values: pd.Series) -> pd.Series:
        return values.mask(self.rng.random(len(values)) < identifier.gaps)


def _avoiding(identifier: Identifier, write: Callable[[np.ndarray], Any], n: int) -> pd.Series:
    """`write(rows)`, again for those rows whose text could be real."""
    text, rows = np.empty(n, object), np.arange(n)
    while len(rows):
        text[rows] = write(rows)
        rows = rows[identifier.could_be_real(pd.Series(text[rows]))]
    return pd.Series(text, dtype="str")
