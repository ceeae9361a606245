"""Which column of a series file is the time, which the id, and which are covariates."""

from typing import Any

import pandas as pd
from pandas.api.types import is_integer_dtype

from keras_gen import checks
from keras_gen.cli.files import say

_TIME_NAMES = {
    "ds",
    "t",
    "time",
    "timestamp",
    "date",
    "year",
    "month",
    "week",
    "day",
    "hour",
    "period",
    "step",
    "index",
}
_ID_NAMES = {"unique_id", "id", "series", "series_id", "item_id"}


def column_roles(
    table: pd.DataFrame, given: dict[str, Any], future: pd.DataFrame | None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table without a saved row index, and the keywords that describe it."""
    roles, first = dict(given), table.columns[0]
    dated = list(table.select_dtypes(include=["datetime", "datetimetz"]))
    counts_rows = is_integer_dtype(table[first]) and (table[first].diff().iloc[1:] == 1).all()
    is_index = counts_rows and table.shape[1] > 1 and first not in roles.values()
    if is_index and dated and str(first).lower() in ("column_1", "index", "id", "unnamed: 0"):
        table, is_index = table.drop(columns=first), False

    def free(names: Any) -> list:
        return [name for name in names if name not in roles.values() and table.shape[1] > 1]

    if "time" not in roles:
        counters = free(
            n for n in table if str(n).lower() in _TIME_NAMES and is_integer_dtype(table[n])
        )
        candidates = dated or counters or [first] * bool(is_index)
        if len(candidates) > 1 and "ds" not in candidates:
            raise ValueError(
                f"Several columns could hold the time: {checks.listing(candidates)}. Name one "
                "with --time, or join them into one column of dates."
            )
        if candidates:
            roles["time"] = "ds" if "ds" in candidates else candidates[0]
    if "id" not in roles:
        words = free(table.select_dtypes(include=["object", "string", "category"]))
        repeats = (
            "time" in roles and roles["time"] in table and table[roles["time"]].duplicated().any()
        )
        named = free(name for name in table if str(name).lower() in _ID_NAMES)
        candidates = [
            name for name in named or words * bool(repeats) if table[name].duplicated().any()
        ]
        if len(candidates) == 1:
            roles["id"] = candidates[0]
    if future is not None:
        roles["covariates"] = [name for name in free(future) if future[name].notna().any()]
    unused = free(table.select_dtypes(include=["object", "string", "category"]))
    if unused and "time" in roles and not {"value", "channels"} & roles.keys():
        say(f"Not numbers, so not forecast: {checks.listing(unused)}")
        table = table.drop(
            columns=[name for name in unused if name not in roles.get("covariates", [])]
        )
    if guessed := [f"{key} = {roles[key]!r}" for key in roles if key not in given]:
        say(f"Columns: {', '.join(guessed)}")
    return table, roles
