"""Columns of a table as numbers. A category becomes a column of 0 and 1 for each further level."""

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.series.roles import is_numeric

MOST_LEVELS = 32  # the rarer ones count as the most common

Categories = dict[str, list[str]]  # the levels of each column, the most common first


def _words(column: pd.Series) -> pd.Series:
    """An empty cell is a level too, as in a column that names events."""
    return column.astype(object).where(column.notna(), "").astype("str").str.strip()


def count_levels(frame: pd.DataFrame, names: list, counts: dict[str, pd.Series]) -> None:
    """Add this part of a table to `counts`."""
    for name in names:
        if str(name) in counts or not is_numeric(frame[name]):
            more = _words(frame[name]).value_counts()
            counts[str(name)] = more.add(counts.get(str(name), 0), fill_value=0)


def categories_of(counts: dict[str, pd.Series]) -> Categories:
    ranked = {
        n: c.sort_index().sort_values(ascending=False, kind="stable") for n, c in counts.items()
    }
    return {name: levels.index.tolist() for name, levels in ranked.items()}


def encoded_names(names: list, categories: Categories) -> list[str]:
    return [
        f"{name}={level}" if str(name) in categories else str(name)
        for name in names
        for level in categories.get(str(name), ["", ""])[1:MOST_LEVELS]
    ]


def encoded(frame: pd.DataFrame, names: list, categories: Categories) -> np.ndarray:
    parts = [np.empty((len(frame), 0))]
    for name in names:
        if (levels := categories.get(str(name))) is not None:
            codes = pd.Index(levels).get_indexer(_words(frame[name]))
            parts.append(codes[:, None] == np.arange(1, min(len(levels), MOST_LEVELS)))
        elif is_numeric(frame[name]):
            parts.append(frame[name].to_numpy("float64", na_value=np.nan)[:, None])
        else:
            raise ValueError(
                f"Column {name!r} is not numeric. If it holds the dates or the names of the "
                "series, pass it as time= or id=; or name the column to forecast as value=."
            )
    return np.hstack(parts)


def require_known_levels(frame: pd.DataFrame, names: list, categories: Categories) -> None:
    for name in names:
        if (levels := categories.get(str(name))) and (
            new := set(_words(frame[name])) - set(levels)
        ):
            raise ValueError(
                f"future has {min(new)!r} in column {name!r}, whose effect was never seen. "
                f"Choose from: {checks.listing(levels)}."
            )
