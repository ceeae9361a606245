"""Column names as people type them: case, padding and separators may differ."""

import functools
import re
from collections.abc import Collection
from typing import Any

from keras_gen import checks


@functools.lru_cache(2 * checks.MAX_COLUMNS, typed=True)
def _folded(name: Any) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


def matching_name(name: Any, names: Collection[Any]) -> Any:
    """`name` itself if it is among `names`, else the only one like it, else None."""
    if name in names:
        return name
    alike = [candidate for candidate in names if _folded(candidate) == _folded(name)]
    return alike[0] if len(alike) == 1 else None


def chosen_name(what: str, name: Any, names: Collection[Any]) -> Any:
    """The matching name, or an error that lists the choices."""
    match = matching_name(name, names)
    return checks.option(what, name, list(names)) if match is None else match
