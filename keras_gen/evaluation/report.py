"""One self-contained HTML page about a synthetic table."""

import base64
import io
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from keras_gen.io.writing import atomic
from keras_gen.plots import tables
from keras_gen.tables.columns import spelling

_SHOWN_LEVELS = 8
_SHOWN_PAIRS = 5


def write_report(quality: Any, path: str | Path) -> None:
    real, synthetic = quality.associations()
    gaps = np.triu((real - synthetic).abs(), 1)
    pairs = [
        (real.index[i], real.index[j], real.iloc[i, j], synthetic.iloc[i, j])
        for i, j in zip(*np.unravel_index(np.argsort(-gaps, axis=None)[:_SHOWN_PAIRS], gaps.shape))
        if i < j
    ]
    template = files("keras_gen").joinpath("evaluation/report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        quality=quality,
        columns=[
            _column(quality, place, name) for place, name in enumerate(quality.features.kinds)
        ],
        dependence=_picture(tables.dependence(real, synthetic)),
        pairs=pairs,
        examples=[[_cell(value) for value in row] for row in quality.examples.to_numpy()],
    )
    with atomic(path) as scratch:
        scratch.write_text(page, "utf-8")


def _column(quality: Any, place: int, name: Any) -> dict[str, Any]:
    both, kind = [quality.real[:, place], quality.synthetic[:, place]], quality.features.kinds[name]
    column = {"name": name, "kind": kind, "distance": quality.column_distances[name]}
    column["missing"] = [np.isnan(values).mean() for values in both]
    known = quality.features.columns[name]  # it holds no rare value, so the page shows none
    if name in quality.features.levels:
        common = set(map(spelling, known.levels))
        ranks = [
            rank for rank, level in enumerate(quality.features.levels[name]) if level in common
        ]
        ranks = ranks[:_SHOWN_LEVELS]
        column["levels"] = [
            (quality.features.levels[name][rank], *(np.mean(v == rank) for v in both))
            for rank in ranks
        ]
        if any(rest := [np.mean(~np.isin(values, ranks) & ~np.isnan(values)) for values in both]):
            column["levels"].append(("(all others)", *rest))
    elif min(column["missing"]) < 1 and not known.is_empty:
        scale = {"date": 86_400e6, "time": 24}.get(kind, 1)  # microseconds, or hours
        real, synthetic = (scale * values[~np.isnan(values)].clip(*known.ends) for values in both)
        column["picture"] = _picture(tables.histograms(real, synthetic, kind == "date"))
    return column


def _cell(value: Any) -> str:
    return "" if pd.isna(value) else str(value).removesuffix(" 00:00:00")


def _picture(figure: Any) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    plt.close(figure)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
