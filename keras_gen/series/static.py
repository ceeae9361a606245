"""Give each series its static covariates, and whatever else comes once for each series."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.series import encoding
from keras_gen.series.panel import Panel
from keras_gen.series.roles import listed


def by_position(panel: Panel, items: Any, what: str) -> list[Any]:
    """The item of each series, from one for each as they were given."""
    names = panel.names
    n_given = panel.n_listed or len(names) + len(panel.skipped)
    if len(items) != n_given:
        raise ValueError(f"There are {n_given} series, but {what} for {len(items)}.")
    if panel.n_listed:
        return [items[name] for name in names]
    shuffled = "id" in panel.columns and not pd.Index(names).is_monotonic_increasing
    if shuffled or panel.skipped:
        raise ValueError(
            f"Which series each part of {what} belongs to is not clear: "
            + ("the table does not have them in order. " if shuffled else "some were left out. ")
            + "Give it as columns of a DataFrame, beside the names of the series."
        )
    return list(items)


def attach(panel: Panel, static: Any) -> Panel:
    """From a frame or a `Series` by name, or from an array by position."""
    if isinstance(static, pd.DataFrame | pd.Series):
        return attach_table(panel, _by_name(panel, pd.DataFrame(static)))
    rows = checks.finite_rows("static", static)
    return _with_rows(panel, np.array(by_position(panel, rows, "static")) if panel.many else rows)


def attach_table(panel: Panel, table: pd.DataFrame) -> Panel:
    """Its rows are in the order of the series."""
    counts: dict[str, pd.Series] = {}
    encoding.count_levels(table, list(table), counts)
    categories = encoding.categories_of(counts) | panel.categories
    rows = checks.finite_rows("static", encoding.encoded(table, list(table), categories))
    return _with_rows(dataclasses.replace(panel, categories=categories), rows)


def _with_rows(panel: Panel, rows: np.ndarray) -> Panel:
    rows = rows.reshape(len(panel.series), -1).astype("float64")
    return panel.with_series([dataclasses.replace(s, static=r) for s, r in zip(panel.series, rows)])


def _by_name(panel: Panel, table: pd.DataFrame) -> pd.DataFrame:
    ids, names = listed(panel.columns.get("id", "unique_id")), panel.names
    if shared := [name for name in ids if name in table]:  # as shops, for all their items
        places = [ids.index(name) for name in shared]
        table = table.set_index(shared)
        if len(ids) > 1:
            names = [
                tuple(n[i] for i in places) if len(shared) > 1 else n[places[0]] for n in names
            ]
    rows = table.index.get_indexer(names) if table.index.is_unique else None
    if rows is None:
        raise ValueError(f"static has two rows for {table.index[table.index.duplicated()][0]!r}.")
    if missing := [name for name, row in zip(names, rows) if row < 0]:
        raise ValueError(f"static has no row indexed by the series {checks.listing(missing)}.")
    return table.iloc[rows]
