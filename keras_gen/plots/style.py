"""What all pictures share."""

import math
from typing import Any

import matplotlib.pyplot as plt

REAL, MODEL = "#33383d", "#d9622b"
# Users' names must not be read as TeX.
styled = plt.rc_context(
    {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
)


def panels(n: int, per_row: int, size: tuple[float, float], **options: Any) -> tuple[Any, list]:
    columns = min(n, per_row)
    rows = math.ceil(n / columns)
    figure, axes = plt.subplots(
        rows,
        columns,
        figsize=(size[0] * columns, size[1] * rows),
        squeeze=False,
        layout="constrained",
        **options,
    )
    for unused in axes.flat[n:]:
        unused.remove()
    return figure, list(axes.flat[:n])
