"""Pictures of a synthetic table beside a real one."""

from typing import Any

import numpy as np
import pandas as pd

from keras_gen.plots.style import MODEL, REAL, panels, styled


@styled
def histograms(real: np.ndarray, synthetic: np.ndarray, dated: bool = False) -> Any:
    """Of one numeric column, without gaps; dates come as microseconds."""
    figure, (axis,) = panels(1, 1, (3.4, 1.9))
    both = np.concatenate([real, synthetic])
    distinct = np.unique(both)
    low, high = (
        np.quantile(both, [0.001, 0.999])
        if len(distinct) > 1
        else (distinct[0] - 1, distinct[0] + 1)
    )
    edges = np.linspace(
        low, high if high > low else distinct[-1], int(np.clip(len(real) ** 0.5, 8, 40)) + 1
    )
    if 1 < len(distinct) <= 100:  # whole steps to a bin, or the bars would comb
        step = np.diff(distinct).min()
        width = step * np.ceil((edges[1] - edges[0]) / step)
        edges = np.arange(distinct[0] - step / 2, distinct[-1] + width, width)
    shown = edges.astype("M8[us]") if dated else edges
    for values, style in (
        (real, {"color": REAL, "alpha": 0.3, "fill": True}),
        (synthetic, {"color": MODEL, "linewidth": 1.5}),
    ):
        counts = np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0]
        axis.stairs(counts / max(len(values), 1), shown, **style)
    axis.set_yticks([])
    axis.tick_params(labelsize=8, labelrotation=30 * dated)
    axis.spines.left.set_visible(False)
    return figure


@styled
def dependence(real: pd.DataFrame, synthetic: pd.DataFrame) -> Any:
    """Two matrices of association and their difference, with the columns' names."""
    side = 3 + 0.06 * len(real)
    figure, axes = panels(3, 3, (side + 0.6, side + 0.9), sharey=True)
    matrices = {"Real": real, "Synthetic": synthetic, "Difference": (real - synthetic).abs()}
    names = [text if len(text) <= 20 else f"{text[:19]}…" for text in map(str, real.index)]
    for axis, (title, matrix) in zip(axes, matrices.items()):
        image = axis.imshow(matrix, cmap="magma_r", vmin=0, vmax=1, aspect="auto")
        axis.set_title(title)
        axis.set_xticks(range(len(names)), names, rotation=90)
        axis.set_yticks(range(len(names)), names)
        axis.tick_params(labelsize=8)
    figure.colorbar(image, ax=axes, shrink=0.8)
    return figure
