"""The few lines in which `fit` says what it did with each column."""

from typing import Any

import numpy as np

from keras_gen import checks
from keras_gen.tables.columns import OTHER, Column
from keras_gen.tables.encoding import Encoding
from keras_gen.tables.schema import Schema

_SHOWN_RULES = 12


def column_types(encoding: Encoding, schema: Schema) -> dict[Any, str]:
    kinds = {column.name: column.kind for column in encoding.visible}
    kinds |= {n: "identifier" if n in schema.identifiers else "ignore" for n in encoding.ignored}
    return {name: kinds[name] for name in schema.names} | kinds


def summary(encoding: Encoding, schema: Schema, min_count: int, declared: Any) -> str:
    kinds = column_types(encoding, schema)
    lines = [
        "Columns: " + ", ".join(f"{column.name} ({column.kind})" for column in encoding.visible)
    ]
    if made_up := [f"{name} ({i.form})" for name, i in schema.identifiers.items()]:
        lines.append(f"Identifiers, made up in samples: {', '.join(made_up)}")
    if unasked := [n for n, kind in kinds.items() if kind == "ignore" and n not in declared]:
        lines.append(f"Left out as free text, unless given a type: {checks.listing(unasked)}")
    if schema.names and min_count > 1:
        holders = f"people (by {', '.join(map(str, schema.person))})" if schema.person else "rows"
        fates = "".join(f"; {c.name}: {_fate(c)}" for c in encoding.visible if _fate(c))
        lines.append(f"Hidden: categories and extremes of fewer than {min_count} {holders}{fates}")
    if texts := [rule.text for rule in schema.rulebook.rules]:
        shown = [text if len(text) <= 100 else f"{text[:97]}..." for text in texts[:_SHOWN_RULES]]
        more = [f"and {len(texts) - _SHOWN_RULES} more"] * (len(texts) > _SHOWN_RULES)
        lines.append(f"Rules: {'; '.join(shown + more)}")
    return "\n".join(lines)


def _fate(column: Column) -> str:
    if column.is_empty:
        return "stays empty"
    if column.marginal and not column.levels and not np.ptp(column.ends):
        return "one value is left"
    if not column.n_pooled or column.counts is None:
        return ""
    share = column.counts[-1] / column.counts.sum()
    return f"{share:.0%} of rows get {'made-up codes' if column.stand_in else repr(OTHER)}"
