"""The pictures of the manual's pages on time series. Each is what that page's own code draws."""

import re
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

from keras_gen.plots.style import MODEL, REAL, panels, styled

DOCS = Path(__file__).parent.parent / "docs"
PAGES = ("forecasting.md", "business-data.md", "adding-a-model.md")


@styled
def own_model(names: dict[str, Any]) -> None:
    """Its page draws nothing itself."""
    series, paths = ((3 * (names[key] + 2)) ** 2 for key in ("series", "paths"))
    (axis,) = panels(1, 1, (8, 3))[1]
    axis.plot(np.arange(1930, 2009), series[-79:], color=REAL, linewidth=1)
    axis.plot(np.arange(2008, 2039), paths[:12, 19:, 0].T, color=MODEL, linewidth=0.8, alpha=0.6)
    axis.set_title("sunspots", loc="left")


def series_pictures() -> None:
    """Runs each page up to its last picture, and saves the figure that precedes each."""
    for page in PAGES:
        names: dict[str, Any] = {}
        *parts, _ = re.split(r"!\[.*?\]\((images/(\w+)\.png)\)", (DOCS / page).read_text())
        for text, file, name in zip(parts[::3], parts[1::3], parts[2::3]):
            exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), names)
            if name == "own_model":
                own_model(names)
            plt.savefig(DOCS / file, dpi=80)
            Image.open(DOCS / file).convert("RGB").quantize(64).save(DOCS / file, optimize=True)
            plt.close("all")


if __name__ == "__main__":
    series_pictures()
