"""All that a model learns of a table apart from its weights: columns, identities and rules."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.io import large
from keras_gen.io.names import chosen_name
from keras_gen.tables import headers
from keras_gen.tables.columns import Column
from keras_gen.tables.dependence import determines
from keras_gen.tables.encoding import Arrays, Encoding
from keras_gen.tables.groups import MOST_GROUPS, learn_groups
from keras_gen.tables.holders import Holders
from keras_gen.tables.identifiers import identifier_form, is_code
from keras_gen.tables.identities import Group, Identity, groups, holder_codes, tied_kinds
from keras_gen.tables.inference import POOLED_FROM, infer_kind, learn_column, without_spikes
from keras_gen.tables.made_up import Identifier, as_text
from keras_gen.tables.rule_text import Evidence
from keras_gen.tables.rulebook import Rulebook, hidden_columns, learn_links, learn_rules, quantities
from keras_gen.tables.source import Source, is_nested

MOST_INPUTS = 10_000
_START_AFRESH = "Call adapt on the new table to start afresh, or make a new model."
_COULD_BE_KEYS = ("category", "integer", "number", "ignore")  # whole numbers with gaps are floats
CELLS_PER_ROW = 2  # weighted rows that cover half of all combinations are a cross-tabulation


@dataclass(frozen=True)
class Schema:
    """What goes with an `Encoding`. Files of formats 1 and 2 have an empty one.

    Attributes:
        names: The columns of a sample, in order.
        person: The columns that tell people apart, if holders are counted by them.
    """

    names: list[str | int] = field(default_factory=list)
    identities: list[Identity] = field(default_factory=list)
    rulebook: Rulebook = field(default_factory=Rulebook)
    person: list[str | int] = field(default_factory=list)
    n_rows: int = 0

    @property
    def identifiers(self) -> dict[Any, Identifier]:
        return {i.name: i for identity in self.identities for i in identity.identifiers}

    def people(self, table: pd.DataFrame) -> np.ndarray | None:
        """The number of each row's person. A row without an identifier is a person of its own."""
        if not self.person or not set(self.person) <= set(table):
            return None
        codes = holder_codes(table[self.person])
        return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def learn_schema(
    source: Source, types: dict[Any, str], min_count: int, rules: Sequence[str], only: Any = None
) -> tuple[Encoding, Schema]:
    """With `only`, other columns count just where they tell people apart."""
    table = source.frame
    declared = {chosen_name("column", name, table.columns): kind for name, kind in types.items()}
    for name in () if only is None else table.columns.difference([*only, *declared], sort=False):
        known = table[name].dropna().infer_objects()
        if known.empty or is_nested(known) or not identifier_form(known):
            declared[name] = "ignore"
    for name in table:
        if declared.get(name) != "ignore" and is_nested(table[name]):
            raise ValueError(
                f"Column {name!r} holds lists or other nested values. Spread them over columns, "
                "turn them into text, or leave the column out with the type 'ignore'."
            )
    kinds = {checks.plain(name): declared.get(name) or infer_kind(table[name]) for name in table}
    free = [n for n, k in kinds.items() if k in _COULD_BE_KEYS and n not in declared]
    searched = table[[name for name in kinds if declared.get(name) != "ignore"]]
    kinds |= tied_kinds(searched, _forms(table, kinds), free)
    forms = _forms(table, kinds)

    found = groups(table, forms)
    about_people = (
        found and (found[0].personal or found[0].repeats) and found[0].count >= 2 * min_count
    )
    schema = Schema(person=found[0].key if about_people else [], n_rows=source.n_rows)
    holders = _holders(source, schema, min_count)
    learned = [name for name, kind in kinds.items() if kind not in ("ignore", "identifier")]
    columns = [learn_column(table[name], kinds[name], holders) for name in learned]
    # Words that are all rare are free text.
    columns = [c for c in columns if c.levels or c.stand_in or not c.n_pooled or c.name in declared]
    encoding = Encoding(columns, [name for name in kinds if name not in [c.name for c in columns]])
    if all(column.is_empty for column in columns):
        raise ValueError(
            "The table has nothing to learn: every column is empty, an identifier, free text, or "
            "has only rare values. Give a column a type, or lower min_count."
        )

    numbers = encoding.numbers(table, strict=False)
    for column in columns:
        if column.n_levels > MOST_GROUPS:
            others = [(c, numbers[c.name]) for c in columns if c is not column and not c.is_empty]
            column.groups = learn_groups(column, numbers[column.name], others)
    evidence = Evidence(encoding.by_name, quantities(encoding, numbers), holders)
    kept = learn_rules(rules, evidence)
    links = learn_links(kept, evidence, with_cycles=bool(rules))
    hidden = [column for column in hidden_columns(links, evidence) if not column.is_empty]
    links = [link for link in links if link.target in [column.name for column in hidden]]
    encoding = Encoding(columns + hidden, encoding.ignored)
    checks.count("The number of numeric columns plus categories", encoding.size, MOST_INPUTS)
    return encoding, dataclasses.replace(
        schema,
        names=[name for name in kinds if name in forms or name in numbers],
        identities=_identities(source, found, forms, numbers, holders),
        rulebook=Rulebook(kept, links),
    )


def _forms(table: pd.DataFrame, kinds: dict[Any, str]) -> dict[Any, str]:
    return {name: _form(table[name]) for name, kind in kinds.items() if kind == "identifier"}


def _form(values: pd.Series) -> str:
    """Of a column that is known to hold identifiers."""
    known = values.dropna().infer_objects()
    if known.empty:
        return "code"
    if pd.api.types.is_datetime64_any_dtype(known):
        raise ValueError(
            f"Column {values.name!r} holds dates: give it the type 'date' or 'ignore'."
        )
    text = as_text(known.iloc[:2000])
    if (form := identifier_form(known)) or is_code(text):
        return form or "code"
    if text.str.contains(r"\d").mean() > 0.5:
        return "address"
    return "name" if text.str.contains(" ").mean() > 0.5 else "last name"


def _holders(source: Source, schema: Schema, min_count: int) -> Holders:
    table, weights = source.frame, source.sample_weight
    counts = weights is not None and source.path is None and not (weights % 1).any()
    if counts and math.prod(table.nunique().tolist()) <= CELLS_PER_ROW * len(table):
        return Holders(min_count, sizes=weights)
    if source.n_rows < 2 * min_count:
        raise ValueError(
            f"The table has {source.n_rows} rows, too few to hide values that fewer than "
            f"{min_count} hold. Lower min_count, or give it at least {2 * min_count} rows."
        )
    return Holders(min_count, schema.people(table))


def _identities(
    source: Source, found: list[Group], forms: dict[Any, str], numbers: Arrays, holders: Holders
) -> list[Identity]:
    identities = []
    for group in found:
        identity = Identity([_identifier(source, name, forms[name]) for name in group.names])
        identities.append(identity)
        people = found[0]
        nested = group is not people and people.repeats
        # A person's own keys, such as orders, are new in each row: none then has two owners.
        theirs = nested and group.count > people.count and determines(group.codes, people.codes)
        if not group.repeats or theirs:
            continue
        sizes = np.sort(np.bincount(group.codes[group.codes >= 0]))
        identity.sizes = np.bincount(sizes.clip(max=sizes[-holders.min_count :][0]))[1:].tolist()
        identity.of_person = bool(nested and determines(people.codes, group.codes))
        if group is people:
            identity.shared = [name for name, x in numbers.items() if _is_personal(group.codes, x)]
    return identities


def _is_personal(people: np.ndarray, x: np.ndarray) -> bool:
    """Not merely because nearly all rows have the same value."""
    codes = np.unique(x, return_inverse=True)[1]
    shuffled = np.random.default_rng(0).permutation(codes)
    return determines(people, codes, 0.99) and not determines(people, shuffled, 0.95)


def _identifier(source: Source, name: Any, form: str) -> Identifier:
    if source.path is None:
        return Identifier.learn(source.frame[name], name, form)
    parts = (part[name] for part in source.parts())
    return Identifier.learn(source.frame[name], name, form, parts, source.n_rows)


def table_codes(source: Source, encoding: Encoding, schema: Schema) -> np.ndarray:
    encoding.require_columns(source.frame)

    def codes(part: pd.DataFrame) -> np.ndarray:
        numbers = schema.rulebook.completed(encoding, encoding.numbers(part, strict=False))
        return encoding.codes(numbers, len(part))

    return codes(source.frame) if source.path is None else large.spill(map(codes, source.parts()))


def follow(
    source: Source, encoding: Encoding, schema: Schema, min_count: int, rules: Sequence[str]
) -> tuple[Encoding, Schema]:
    """The same slots, with each number's distribution and each rule's facts from `source`."""
    table = source.frame
    encoding.require_columns(table)
    holders = _holders(source, schema, min_count)
    visible = Encoding([_follow(c, table[c.name], holders) for c in encoding.visible], [])
    evidence = Evidence(
        visible.by_name, quantities(visible, visible.numbers(table, False)), holders
    )
    kept = learn_rules(rules, evidence, [rule.text for rule in schema.rulebook.rules])
    rulebook = schema.rulebook.keeping_only(kept)
    hidden = [column for column in encoding.columns if column.hidden]
    identities = [
        dataclasses.replace(
            identity,
            identifiers=[
                _identifier(source, i.name, i.form) if i.name in table else i
                for i in identity.identifiers
            ],
        )
        for identity in schema.identities
    ]
    schema = dataclasses.replace(schema, identities=identities, rulebook=rulebook)
    return Encoding(visible.columns + hidden, encoding.ignored), schema


def _follow(column: Column, values: pd.Series, holders: Holders) -> Column:
    if column.is_empty or (learned := learn_column(values, column.kind, holders)).is_empty:
        return column
    if not column.n_levels:
        return _follow_numbers(column, learned, values, holders)
    numbers = column.numbers(values)
    new = numbers == len(column.levels) if column.is_label else ~np.isin(numbers, column.levels)
    new &= ~np.isnan(numbers)
    codes = pd.factorize(values[new])[0]
    common = holders[new].common(codes)[codes]
    if common.any() or (new.mean() >= POOLED_FROM and not column.n_pooled):
        value = checks.plain(values[new].iloc[common.argmax()])
        raise ValueError(
            f"Column {column.name!r} has {value!r}, but the model was built for only "
            f"{len(column.levels)} other values there. {_START_AFRESH}"
        )
    return dataclasses.replace(
        column, stand_in=column.stand_in and (learned.stand_in or column.stand_in)
    )


def _follow_numbers(column: Column, learned: Column, values: pd.Series, holders: Holders) -> Column:
    """The spikes have slots, so they stay what they were."""
    spikes = np.array(column.spikes) + (column.origin - learned.origin)
    x = learned.numbers(values, strict=False)
    if len(spikes) and (np.nanmax(x) < spikes.min() or np.nanmin(x) > spikes.max()):
        raise ValueError(
            f"Column {column.name!r} has moved off its frequent values. {_START_AFRESH}"
        )
    rest = without_spikes(learned, x, spikes, holders)
    return dataclasses.replace(
        learned, levels=[], counts=None, has_gaps=column.has_gaps, spikes=spikes.tolist(), rest=rest
    )


def sex_column(encoding: Encoding) -> tuple[Any, np.ndarray] | None:
    """The column that says who is a woman, and which of its levels do."""
    for column in encoding.levelled:
        if column.is_label and headers.says(column.name, frozenset({"sex", "gender"})):
            women = [
                str(v).lower() in ("f", "female", "woman", "women", "w") for v in column.levels
            ]
            if any(women):
                return column.name, np.flatnonzero(women)
    return None
