"""A table's rules, and the hidden columns that let the networks follow them."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.tables.columns import Column
from keras_gen.tables.discovery import cycles, discover
from keras_gen.tables.encoding import Arrays, Encoding
from keras_gen.tables.formulas import reach
from keras_gen.tables.inference import learn_column
from keras_gen.tables.rule_text import (
    EXCEPTIONS,
    Evidence,
    own_zone,
    parse,
    spread,
)
from keras_gen.tables.rules import Factor, Formula, Mapping, Order, Rule, Term

Link = Formula | Mapping
_MOST_BROKEN = 0.5  # of the real rows: beyond it, a user's rule is surely a slip
_TIGHT = 0.5  # a gap narrower than this, relative to its ends, is lost in their errors
_OFTEN_EQUAL = 0.05


@dataclass(frozen=True)
class Rulebook:
    """`links` define the hidden columns: the gap of a tight order, and the cycles of a date."""

    rules: list[Rule] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)

    @property
    def all(self) -> list[Rule]:
        """In rising strength: links, orders, and the others with the first of them last."""
        return [*self.links, *sorted(self.rules[::-1], key=lambda r: not isinstance(r, Order))]

    @property
    def lookups(self) -> list[Mapping]:
        mappings = [rule for rule in self.rules if isinstance(rule, Mapping)]
        return [rule for rule in mappings if _is_full(rule) and not (rule.part or rule.banded)]

    def hidden(self, x: Arrays) -> Arrays:
        """The quantities of those hidden columns whose sources are in `x`."""
        return {
            link.target: _hidden_values(link, x)
            for link in self.links
            if all(name in x for name in link.names if name != link.target)
        }

    def completed(self, encoding: Encoding, numbers: Arrays) -> Arrays:
        """`numbers`, and those of the hidden columns."""
        return numbers | (self.hidden(quantities(encoding, numbers)) if self.links else {})

    def source_slots(self, encoding: Encoding) -> dict[int, list[int]]:
        slots = {column.name: slot for slot, column in enumerate(encoding.valued)}
        return {slots[k.target]: [slots[n] for n in k.names if n != k.target] for k in self.links}

    def breaches(
        self, encoding: Encoding, numbers: Arrays
    ) -> Iterator[tuple[Rule, np.ndarray, np.ndarray]]:
        """Each rule, the rows that it applies to, and those that break it."""
        x = quantities(encoding, numbers) if self.rules else {}
        for rule in self.rules:
            if all(name in x for name in rule.names):
                yield rule, *rule.check(x, encoding.by_name)

    def keeping_only(self, rules: list[Rule]) -> "Rulebook":
        """Without the links of dropped orders. Their columns are still drawn, and then unused."""
        orders = [set(rule.names) for rule in rules if isinstance(rule, Order)]
        links = [k for k in self.links if isinstance(k, Mapping) or set(k.names[1:]) in orders]
        return Rulebook(rules, links)


def _hidden_values(link: Link, x: Arrays) -> np.ndarray:
    if isinstance(link, Mapping):
        return link.implied(x[link.source])
    # Equal gaps must come out equal, whatever the subtraction has left in the last digits.
    size = np.nanmax(np.abs(x[link.last]), initial=1e-200)
    return link.value(x).round(13 - int(np.log10(size)))


def quantities(encoding: Encoding, numbers: Arrays) -> Arrays:
    return {name: encoding.by_name[name].quantities(x) for name, x in numbers.items()}


def as_texts(rules: Any) -> tuple[str, ...]:
    """The `rules` argument of a model, checked."""
    texts = list(rules) if pd.api.types.is_list_like(rules) else [rules]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(
            f"rules must be 'auto', a list of texts such as 'a <= b', or (); got {rules!r}."
        )
    return tuple(text.strip() for text in texts)


def without_dropped(texts: Sequence[str], automatic: Sequence[str]) -> list[str]:
    """With `automatic` for "auto", and without those that another text puts "not" before."""
    listed = [own for text in texts for own in (automatic if text == "auto" else [text])]
    kept = [text for text in dict.fromkeys(listed) if not text.startswith("not ")]
    for text in texts:
        if text.startswith("not "):
            kept.remove(checks.option("rule", text[4:].strip(), kept))
    return kept


def learn_rules(
    texts: Sequence[str], evidence: Evidence, earlier: Sequence[str] | None = None
) -> list[Rule]:
    """For "auto", the `earlier` rules that still hold, or else those that can be found."""
    if earlier is None:
        wanted = without_dropped(texts, discover(evidence) if "auto" in texts else [])
    else:
        wanted = list(earlier)
    rules = []
    for text in wanted:
        try:
            rule = parse(text, evidence.columns, evidence)
        except ValueError:
            if text in texts:
                raise
            continue  # all its values are rare
        share = evidence.broken_share(rule)
        if text in texts and share > _MOST_BROKEN:
            raise ValueError(f"The rule {text!r} is broken by {share:.0%} of the table's own rows.")
        if text in texts or share <= 2 * EXCEPTIONS:  # it was found on a sample
            rules.append(rule)
    uses = Counter(name for rule in rules if isinstance(rule, Formula) for name in rule.names)
    return [_guided(r, uses, evidence) if isinstance(r, Formula) else r for r in rules]


def _guided(rule: Formula, uses: Counter, evidence: Evidence) -> Formula:
    """A narrow ratio guides one of its wide inputs: the one that fewest other formulas need."""
    if rule.is_linear or len(rule.terms) > 1:
        return rule
    with np.errstate(all="ignore"):
        logs = {f.name: spread(np.log(f.of(evidence.x[f.name]))) for f in rule.terms[0].factors}
        own = spread(np.log(evidence.x[rule.target]))
    wide = [name for name in logs if logs[name] > 1.5 * own and not evidence.columns[name].levels]
    guided = min(wide, key=lambda name: (uses[name], -logs[name]), default=None)
    return msgspec.structs.replace(rule, guided=guided)


def learn_links(rules: list[Rule], evidence: Evidence, with_cycles: bool) -> list[Link]:
    links: list[Link] = []
    # Columns that formulas tie together. A second tie between two would leave nothing free.
    tied = [set(rule.names) for rule in rules if isinstance(rule, Formula)]
    in_formulas = set().union(*tied)
    looked_up = {rule.target for rule in rules if isinstance(rule, Mapping) and _is_full(rule)}
    orders = [r for r in rules if isinstance(r, Order) and not looked_up & set(r.names)]
    for order in sorted(orders, key=lambda order: _looseness(order, evidence)):
        if _looseness(order, evidence) < _TIGHT and order.high not in reach(order.low, tied):
            tied.append(set(order.names))
            links.append(_gap(order, in_formulas, evidence))
    moved = {link.last for link in links if isinstance(link, Formula)} | looked_up
    for name, column in evidence.columns.items():
        shown = [r.part for r in rules if isinstance(r, Mapping) and r.source == name]
        for part in cycles(evidence, column) if with_cycles and name not in moved else ():
            if part not in shown:
                hidden = f"the {part} of {name!r}"
                links.append(
                    Mapping("", name, hidden, part=part, zone=own_zone(column), leads=True)
                )
    return links


def _is_full(rule: Mapping) -> bool:
    return rule.results is None or len(np.unique(rule.results)) > 1


def _looseness(order: Order, evidence: Evidence) -> float:
    low, high = evidence.x[order.low], evidence.x[order.high]
    if evidence.columns[order.low].levels and evidence.columns[order.high].levels:
        return np.inf  # the network tells their levels apart
    spikes = evidence.columns[order.low].quantities(
        np.array(evidence.columns[order.low].spikes[:1])
    )
    equal = np.mean((low == high) & ~np.isin(low, spikes) & (low != 0))
    looseness = spread(high - low) / (min(spread(low), spread(high)) or np.nan)
    return min(
        np.nan_to_num(looseness, nan=np.inf), 0.9 * _TIGHT if equal > _OFTEN_EQUAL else np.inf
    )


def _gap(order: Order, in_formulas: set, evidence: Evidence) -> Formula:
    terms = Term(1.0, (Factor(order.high),)), Term(-1.0, (Factor(order.low),))
    # The end that no formula needs follows the other. Else the later, unless it is the narrower.
    widths = {
        order.low: spread(evidence.x[order.low]),
        order.high: 1.2 * spread(evidence.x[order.high]),
    }
    last = max(widths, key=lambda name: (name not in in_formulas, widths[name]))
    return Formula("", f"{order.high!r} less {order.low!r}", terms, last)


def hidden_columns(links: list[Link], evidence: Evidence) -> list[Column]:
    columns = []
    for name, x in Rulebook([], links).hidden(evidence.x).items():
        values = pd.Series(np.where(x < 0, np.nan, x), name=name)  # without the exceptions
        column = learn_column(values, "number", evidence.holders, most_levels=24)
        columns.append(dataclasses.replace(column, has_gaps=False, hidden=True))
    return columns
