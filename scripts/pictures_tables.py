"""The pictures of the manual's page on tables."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import keras_gen as kg
from keras_gen.plots.style import MODEL, REAL, panels, styled

IMAGES = Path(__file__).parent.parent / "docs" / "images"


@styled
def table_samples(model: Any, train: Any) -> Any:
    light = {"sex": "female", "body_mass_g": (3000, 3600)}
    tables = {
        "real": train,
        "synthetic": model.sample(len(train), seed=0),
        "given: female, 3,000 to 3,600 g": model.sample(100, light, seed=0),
    }
    figure, axes = panels(3, 3, (3.4, 3), sharex=True, sharey=True)
    colours = {"Adelie": REAL, "Chinstrap": MODEL, "Gentoo": "#3b82b8"}
    for axis, (title, rows) in zip(axes, tables.items()):
        for species, colour in colours.items():
            own = rows[rows["species"] == species]
            axis.scatter(own["bill_length_mm"], own["bill_depth_mm"], 9, colour, label=species)
        axis.set_title(title, loc="left")
        axis.set_xlabel("bill length (mm)")
    axes[0].set_ylabel("bill depth (mm)")
    axes[2].legend(loc="lower left", frameon=False)
    return figure


@styled
def table_imputation(model: Any, held_out: Any) -> Any:
    copies = model.impute(held_out.assign(body_mass_g=np.nan), draws=100, seed=0)
    low, middle, high = np.quantile([c["body_mass_g"] for c in copies], [0.1, 0.5, 0.9], axis=0)
    figure, (axis,) = panels(1, 1, (5.5, 3.4))
    axis.axline((4000, 4000), slope=1, color=REAL, linewidth=0.8)
    spans = [middle - low, high - middle]
    axis.errorbar(held_out["body_mass_g"], middle, spans, fmt=".", color=MODEL, linewidth=0.6)
    axis.set(xlabel="hidden mass (g)", ylabel="imputed, with 80% interval")
    return figure


def table_pictures() -> None:
    penguins = kg.datasets.penguins().sample(frac=1, random_state=0)
    model = kg.TabularFlow(seed=0)
    model.fit(penguins[:250], verbose=0)
    for draw, rows in ((table_samples, penguins[:250]), (table_imputation, penguins[250:])):
        draw(model, rows).savefig(path := IMAGES / f"{draw.__name__}.png", dpi=80)
        Image.open(path).convert("RGB").quantize(64).save(path, optimize=True)
        plt.close("all")


if __name__ == "__main__":
    table_pictures()
