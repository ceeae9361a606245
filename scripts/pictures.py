"""The pictures of the manual. Each shows the results of the code that precedes it on its page."""

import contextlib
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

from keras_gen.plots.style import MODEL, REAL, panels, styled

DOCS = Path(__file__).resolve().parent.parent / "docs"
PAGES = "flows posteriors forecasting business-data tables training adding-a-model ../README"
Names = dict[str, Any]


def own_model(names: Names) -> None:
    series, paths = ((3 * (names[key] + 2)) ** 2 for key in ("series", "paths"))
    (axis,) = panels(1, 1, (8, 3))[1]
    axis.plot(np.arange(1930, 2009), series[-79:], color=REAL, linewidth=1)
    axis.plot(np.arange(2008, 2039), paths[:12, 19:, 0].T, color=MODEL, linewidth=0.8, alpha=0.6)
    axis.set_title("sunspots", loc="left")


def _penguins(axis: Any, rows: Any, title: str) -> None:
    for species, colour in {"Adelie": REAL, "Chinstrap": MODEL, "Gentoo": "#3b82b8"}.items():
        own = rows[rows["species"] == species]
        axis.scatter(own["bill_length_mm"], own["bill_depth_mm"], 9, colour, label=species)
    axis.set_title(title, loc="left")


def table_samples(names: Names) -> None:
    model, train, light = names["model"], names["train"], (3000, 3600)
    axes = panels(3, 3, (3.4, 3), sharex=True, sharey=True)[1]
    _penguins(axes[0], train, "real")
    _penguins(axes[1], names["rows"][: len(train)], "synthetic")
    given = model.sample(100, {"sex": "female", "body_mass_g": light}, seed=0)
    _penguins(axes[2], given, "given: female, 3,000 to 3,600 g")
    axes[0].set(xlabel="bill length (mm)", ylabel="bill depth (mm)")
    axes[2].legend(loc="lower left", frameon=False)


def table_imputation(names: Names) -> None:
    masses = [copy["body_mass_g"] for copy in names["copies"]]
    low, middle, high = np.quantile(masses, [0.1, 0.5, 0.9], axis=0)
    (axis,) = panels(1, 1, (5.5, 3.4))[1]
    axis.axline((4000, 4000), slope=1, color=REAL, linewidth=0.8)
    truth, spans = names["held_out"]["body_mass_g"], [middle - low, high - middle]
    axis.errorbar(truth, middle, spans, fmt=".", color=MODEL, linewidth=0.6)
    axis.set(xlabel="hidden mass (g)", ylabel="imputed, with 80% interval")


def losses(names: Names) -> None:
    (axis,) = panels(1, 1, (5.5, 3))[1]
    for name, colour in (("loss", MODEL), ("val_loss", REAL)):
        values = names["history"].history[name]
        axis.plot(np.arange(len(values)) + 1, values, ".-", color=colour, label=name)
    axis.set(xlabel="epoch")
    axis.legend(frameon=False)


def overview(names: Names) -> None:
    axes, forecast, co2 = panels(4, 4, (2.9, 2.7))[1], names["forecast"], names["co2"][-200:]
    for axis, key, title in ((axes[0], "points", "a flow"), (axes[3], "draws", "a posterior")):
        axis.scatter(*names[key].T, s=1, color=MODEL, linewidths=0)
        axis.set_title(title, loc="left")
    ahead, band = np.arange(len(forecast.median)), forecast.quantile([0.1, 0.9])
    axes[1].plot(np.arange(-len(co2), 0), co2, color=REAL, linewidth=1)
    axes[1].plot(ahead, forecast.median, color=MODEL, linewidth=1)
    axes[1].fill_between(ahead, *band, color=MODEL, alpha=0.3, linewidth=0)
    axes[1].set_title("a forecast", loc="left")
    _penguins(axes[2], names["rows"][:400], "synthetic penguins")
    for axis in axes:
        axis.set(xticks=[], yticks=[])


# The pictures that a page's own code does not draw.
DRAWN_HERE = {f.__name__: f for f in (own_model, table_samples, table_imputation, losses, overview)}


def draw(page: Path) -> None:
    """Runs the page up to its last picture, and saves the figure that precedes each."""
    names: Names = {}
    *parts, _ = re.split(r"!\[.*?\]\(\S*images/(\w+)\.png\)", page.read_text())
    for text, name in zip(parts[::2], parts[1::2]):
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), names)
        if name in DRAWN_HERE:
            styled(DRAWN_HERE[name])(names)
        plt.savefig(file := DOCS / "images" / f"{name}.png", dpi=80)
        Image.open(file).convert("RGB").quantize(64).save(file, optimize=True)
        plt.close("all")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for stem in sys.argv[1:] or PAGES.split():
            draw(DOCS / f"{stem}.md")
