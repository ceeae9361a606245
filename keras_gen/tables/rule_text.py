"""Rules as the text that users read and write. Text is parsed, and never run."""

import ast
import keyword
import re
import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io.names import chosen_name
from keras_gen.tables.columns import Column
from keras_gen.tables.encoding import Arrays
from keras_gen.tables.holders import Holders
from keras_gen.tables.rules import (
    MISSING,
    PARTS,
    PRESENT,
    Factor,
    Formula,
    Mapping,
    Order,
    Rule,
    Schedule,
    Term,
    date_part,
)
from keras_gen.tables.ticks import zone_of

EXCEPTIONS = 0.01  # of the rows: a rule may have so many and still be found
_QUOTED = re.compile(r"""`(?:[^`]|``)*`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.S)
_PART = rf"the (?P<part>{'|'.join(PARTS)}) of (?P<source>\w+)(?: in (?P<zone>[\w/+-]+))?"
_FORMS = {
    "order": r"(?P<left>\w+) ?(?P<sign>[<>]=?) ?(?P<right>\w+)",
    "formula": r"(?P<target>\w+) ?==? ?(?P<right>.+)",
    "lookup": r"(?P<source>\w+)(?: determines | ?-> ?)(?P<target>\w+)",
    "bands": r"(?P<target>\w+) is a band of (?P<source>\w+)",
    "part": rf"(?P<target>\w+) (?P<verb>is|follows) {_PART}",
    "schedule": rf"{_PART} is (?P<values>[\d, ]+)",
    "implication": r"(?P<target>\w+) is (?P<result>\S+) where (?P<source>\w+) is (?P<values>.+)",
}
_EXAMPLES = (
    "'start <= end', 'total = price * quantity', 'city determines country' or "
    "\"shipped is missing where status is 'cancelled'\""
)
_MOST_TERMS = 200


@dataclass(frozen=True)
class Evidence:
    """The real rows, as quantities."""

    columns: dict[Any, Column]
    x: Arrays
    holders: Holders

    def __getitem__(self, rows: np.ndarray) -> "Evidence":
        return Evidence(self.columns, {n: x[rows] for n, x in self.x.items()}, self.holders[rows])

    def broken_share(self, rule: Rule) -> float:
        applies, broken = rule.check(self.x, self.columns)
        return broken.sum() / max(applies.sum(), 1)

    def known(self, name: Any) -> np.ndarray:
        """Without rare labels, which are many different values under one number."""
        x, column = self.x[name], self.columns[name]
        return np.where(x == len(column.levels), np.nan, x) if column.is_label else x


def quoted(name: Any) -> str:
    plain = isinstance(name, str) and name.isascii() and name.isidentifier()
    return name if plain and not keyword.iskeyword(name) else f"`{str(name).replace('`', '``')}`"


def literals(column: Column, quantities: Any) -> str:
    values = column.restore(column.from_quantities(np.array(quantities, float))).tolist()
    return ", ".join(repr(v if isinstance(v, str | int | float) else str(v)) for v in values)


def expression(terms: Sequence[Term]) -> str:
    def factor(f: Factor) -> str:
        text = quoted(f.name)
        if f.shift:
            text = f"({expression([Term(f.shift), Term(f.scale, (Factor(f.name),))])})"
        return text if abs(f.power) == 1 else f"{text} ** {abs(f.power)}"

    text = ""
    for term in terms:
        above = [factor(f) for f in term.factors if f.power > 0]
        below, size = [factor(f) for f in term.factors if f.power < 0], abs(term.coefficient)
        if above and size and len(f"{1 / size:.10g}") + 4 < len(f"{size:.10g}"):
            below.append(f"{1 / size:.10g}")
        elif size != 1 or not above:
            above.insert(0, f"{size:.12g}")
        body = " / ".join([" * ".join(above), *below])
        text += f" {'-' if term.coefficient < 0 else '+'} {body}"
    return text.removeprefix(" + ").strip()


def parse(text: str, columns: dict[Any, Column], evidence: Evidence | None) -> Rule:
    """The rule that `text` states. What it leaves unsaid, as of a lookup, is in `evidence`."""
    try:
        parser = _Parser(text, columns, evidence)
        for form, pattern in _FORMS.items():
            if match := re.fullmatch(pattern, parser.bare):
                rule = getattr(parser, form)(**match.groupdict())
                if len(set(rule.names)) < len(rule.names):
                    raise ValueError("A column can appear only once.")
                return rule
        raise SyntaxError
    except (SyntaxError, RecursionError, ZeroDivisionError, OverflowError):
        reason = f"Write it like {_EXAMPLES}, with `backticks` around unusual names."
    except ValueError as error:
        reason = str(error)
    raise ValueError(f"Cannot use the rule {text!r}. {reason}")


class _Parser:
    """Has a method for each of `_FORMS`."""

    def __init__(self, text: str, columns: dict[Any, Column], evidence: Evidence | None) -> None:
        self.text, self.columns, self._evidence = text.strip(), columns, evidence
        self.hidden: dict[str, str] = {}

        def hide(match: re.Match) -> str:
            self.hidden[mark := f"_quoted{len(self.hidden)}_"] = match[0]
            return mark

        self.bare = " ".join(_QUOTED.sub(hide, text).split())

    @property
    def evidence(self) -> Evidence:
        if self._evidence is None:
            raise ValueError("It is learned from the data: give it to a new model, and fit that.")
        return self._evidence

    def column(self, word: str, *kinds: str) -> Column:
        name = self.hidden[word][1:-1].replace("``", "`") if word in self.hidden else word
        column = self.columns[chosen_name("column", name, self.columns)]
        if column.is_empty or (kinds and column.kind not in kinds):
            what = "is empty" if column.is_empty else f"has the type {column.kind}"
            raise ValueError(f"Column {column.name!r} {what}.")
        return column

    def measure(self, word: str) -> Column:
        return self.column(word, "number", "integer", "date", "time")

    def values(self, column: Column, text: str) -> np.ndarray:
        words = [word.strip() for word in text.split(",")]
        values = pd.Series(
            [ast.literal_eval(self.hidden[w]) if w in self.hidden else w for w in words]
        )
        numbers = column.numbers(values.rename(column.name))
        if column.is_label and (unknown := numbers == len(column.levels)).any():
            checks.option(
                f"value of column {column.name!r}:", values[unknown].iloc[0], column.levels
            )
        return column.quantities(numbers)

    def order(self, left: str, sign: str, right: str) -> Rule:
        low, high = (self.measure(word).name for word in (left, right)[:: 1 if "<" in sign else -1])
        return Order(self.text, low, high, "=" not in sign)

    def formula(self, target: str, right: str) -> Rule:
        column, terms = self.measure(target), tuple(self._terms(ast.parse(right, mode="eval").body))
        if not any(term.factors for term in terms):
            raise SyntaxError
        wraps = column.wraps and all(len(term.factors) <= 1 for term in terms)
        rule = Formula(self.text, column.name, terms, column.name, wraps=wraps)
        if self._evidence is None:
            return rule
        return fitted_formula(rule, self.evidence)

    def _terms(self, node: ast.expr) -> list[Term]:
        match node:
            case ast.Constant(int() | float() as number):
                return [Term(float(number))]
            case ast.Name(word):
                return [Term(1.0, (Factor(self.measure(word).name),))]
            case ast.UnaryOp(ast.USub(), operand):
                return _times(self._terms(operand), [Term(-1.0)])
            case ast.BinOp(left, ast.Add(), right):
                return self._terms(left) + self._terms(right)
            case ast.BinOp(left, ast.Sub(), right):
                return self._terms(left) + _times(self._terms(right), [Term(-1.0)])
            case ast.BinOp(left, ast.Mult(), right):
                return _times(self._terms(left), self._terms(right))
            case ast.BinOp(left, ast.Div(), right):
                return _times(self._terms(left), _raised(self._terms(right), -1))
            case ast.BinOp(left, ast.Pow(), ast.Constant(2 | 3 as power)):
                return _raised(self._terms(left), int(power.real))
        raise SyntaxError

    def lookup(self, source: str, target: str) -> Rule:
        key, value = self.column(source), self.column(target)
        if not key.levels:
            raise ValueError(f"Column {key.name!r} needs the type 'category' to be a key.")
        return Mapping(
            self.text, key.name, value.name, *self._table(self.evidence.known(key.name), value)
        )

    def _table(self, keys: np.ndarray, target: Column) -> tuple[np.ndarray, np.ndarray]:
        """Each key's most frequent value, where enough people hold the two together."""
        pairs = pd.DataFrame({"key": keys, "value": self.evidence.known(target.name)}).dropna()
        codes = pairs.groupby(["key", "value"]).ngroup().to_numpy()
        pairs["holders"] = self.evidence.holders[pairs.index.to_numpy()].count(codes)[codes]
        pairs = pairs[pairs["holders"] >= self.evidence.holders.min_count]
        pairs = pairs.sort_values(["key", "holders"]).drop_duplicates("key", keep="last")
        if pairs.empty:
            raise ValueError("All its values are rare.")
        return pairs["key"].to_numpy(), pairs["value"].to_numpy()

    def bands(self, target: str, source: str) -> Rule:
        band, number = self.column(target), self.measure(source)
        x, values = self.evidence.x[number.name], self.evidence.known(band.name)
        spans = (
            pd.Series(x)
            .groupby(values)
            .agg(["min", "median", "max"])
            .dropna()
            .sort_values("median")
        )
        if not band.levels or len(spans) < 2:
            raise ValueError(f"Column {band.name!r} must have a few different values.")
        edges = (spans["max"].to_numpy()[:-1] + spans["min"].to_numpy()[1:]) / 2
        edges = np.maximum.accumulate(edges)
        return Mapping(
            self.text, number.name, band.name, edges, spans.index.to_numpy(), banded=True
        )

    def _zone(self, column: Column, zone: str | None) -> str:
        """Only moments in time are kept in UTC; whole days are local already."""
        try:
            if zone:
                return zoneinfo.ZoneInfo(zone).key
        except (KeyError, OSError):
            raise ValueError(f"There is no time zone {zone!r}.") from None
        return own_zone(column)

    def part(self, target: str, verb: str, part: str, source: str, zone: str | None) -> Rule:
        date, column = self.column(source, "date", "time"), self.column(target)
        zone, keys, results = self._zone(date, zone), None, None
        if verb == "follows":
            keys, results = self._table(date_part(self.evidence.x[date.name], part, zone), column)
        else:
            self.measure(target)
        # The network cannot tell the hours or weekdays within a date, but learns them as a column.
        leads = date.kind == "date" and part in ("weekday", "hour")
        return Mapping(
            self.text, date.name, column.name, keys, results, part=part, zone=zone, leads=leads
        )

    def schedule(self, part: str, source: str, zone: str | None, values: str) -> Rule:
        date, allowed = self.column(source, "date"), tuple(map(int, values.split(",")))
        checks.option("part", part, ("weekday", "hour"))
        return Schedule(self.text, date.name, part, allowed, self._zone(date, zone))

    def implication(self, target: str, result: str, source: str, values: str) -> Rule:
        key, column = self.column(source), self.column(target)
        keys, states = np.unique(self.values(key, values)), {"missing": MISSING, "present": PRESENT}
        value = states[result] if result in states else self.values(column, result)[0]
        return Mapping(self.text, key.name, column.name, keys, np.full(len(keys), value))


def own_zone(column: Column) -> str:
    return str(zone_of(column.dtype) or "") if column.date_form == "time" else ""


def fitted_formula(rule: Formula, evidence: Evidence) -> Formula:
    """With its last column, and with slack if the real rows need it."""
    columns = evidence.columns

    def ordered(term: Term) -> Term:
        factors = sorted(term.factors, key=lambda f: -columns[f.name].coarseness)
        return Term(term.coefficient, tuple(factors))

    def stride(term: Term) -> tuple[float, float]:
        step = max((columns[f.name].step for f in term.factors), default=0)
        return abs(term.coefficient) * step, -spread(np.atleast_1d(term.of(evidence.x)))

    # Coarse and narrow inputs are settled first, since the others can make up for them.
    terms = sorted(map(ordered, rule.terms), key=stride, reverse=True)
    rule = msgspec.structs.replace(rule, terms=tuple(terms))
    if not rule.is_linear:
        return rule
    weights = {t.factors[0].name: abs(t.coefficient) for t in rule.terms if t.factors}
    spreads = {name: w * spread(evidence.x[name]) for name, w in weights.items()}
    # A rounded target has lost digits, so an input is last only if it is much the wider.
    spreads[rule.target] = 1.5 * spread(evidence.x[rule.target])
    rule = msgspec.structs.replace(
        rule, last=rule.target if rule.wraps else max(spreads, key=spreads.__getitem__)
    )
    if evidence.broken_share(rule) <= EXCEPTIONS:
        return rule
    slack = sum(w * columns[n].step / 2 for n, w in weights.items() if columns[n].step < 1)
    return msgspec.structs.replace(rule, slack=float(slack))


def spread(x: np.ndarray) -> float:
    """A standard deviation that a few wild values do not move."""
    x = x[np.isfinite(x)]
    return float(np.clip(x, *np.quantile(x, [0.01, 0.99])).std()) if len(x) else 0.0


def _as_factor(terms: list[Term]) -> list[Term]:
    """`1 - discount` as one term."""
    match sorted(terms, key=lambda term: len(term.factors)):
        case [Term(shift, ()), Term(scale, (Factor(name, 1, 0.0, 1.0),))]:
            return [Term(1.0, (Factor(name, 1, shift, scale),))]
    return terms


def _times(left: list[Term], right: list[Term]) -> list[Term]:
    if all(any(term.factors for term in side) for side in (left, right)):
        left, right = _as_factor(left), _as_factor(right)
    checks.count("The number of terms", len(left) * len(right), _MOST_TERMS)
    return [Term(a.coefficient * b.coefficient, a.factors + b.factors) for a in left for b in right]


def _raised(terms: list[Term], power: int) -> list[Term]:
    term, *others = _as_factor(terms)
    if others:
        raise ValueError("A sum of columns cannot be a divisor or be raised to a power.")
    factors = tuple(msgspec.structs.replace(f, power=f.power * power) for f in term.factors)
    return [Term(term.coefficient**power, factors)]
