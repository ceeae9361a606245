"""Small bundled and simulated data sets. Credits are in data/README.md."""

from pathlib import Path

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.seeds import generator


def _read(name: str, suffix: str = "csv") -> pd.DataFrame:
    root = Path(__file__).parent.parent
    installed = root / "keras_gen_data"  # what a wheel calls the checkout's data/
    return pd.read_csv((installed if installed.is_dir() else root / "data") / f"{name}.{suffix}")


def datasaurus_points(name: str = "dino") -> np.ndarray:
    """The 142 points of one set of the Datasaurus Dozen, scaled to about -5 to 5."""
    table = _read("datasaurus")
    checks.option("datasaurus set", name, list(table["dataset"].unique()))
    return table.loc[table["dataset"] == name, ["x", "y"]].to_numpy() / 10 - 5


def datasaurus(n: int = 10_000, name: str = "dino", seed: int | None = None) -> np.ndarray:
    """`(n, 2)` draws from 142 equal Gaussians with σ = 0.1, one on each of the set's points."""
    rng, points = generator(seed), datasaurus_points(name)
    rows = rng.integers(len(points), size=checks.count("n", n, checks.MAX_SAMPLES))
    return points[rows] + rng.normal(0, 0.1, (n, 2))


def checkerboard(n: int = 10_000, seed: int | None = None) -> np.ndarray:
    """`(n, 2)` points, uniform on the dark squares of a 4 × 4 board from -4 to 4."""
    rng = generator(seed)
    column = rng.integers(4, size=n)
    row = 2 * rng.integers(2, size=n) + column % 2
    return 2 * (np.stack([column, row], axis=1) + rng.random((n, 2))) - 4


def eight_gaussians(n: int = 10_000, seed: int | None = None) -> np.ndarray:
    """`(n, 2)` points from eight Gaussians with σ = 0.3 on a circle of radius 4."""
    rng = generator(seed)
    angle = rng.integers(8, size=n) * np.pi / 4
    return 4 * np.stack([np.cos(angle), np.sin(angle)], axis=1) + rng.normal(0, 0.3, (n, 2))


def two_moons(n: int = 10_000, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Parameters and observations, each `(n, 2)`, of the two moons simulator."""
    rng = generator(seed)
    theta = rng.uniform(-1, 1, (n, 2))
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, n), rng.normal(0.1, 0.01, n)
    first = radius * np.cos(angle) + 0.25 - np.abs(theta[:, 0] + theta[:, 1]) / np.sqrt(2)
    second = radius * np.sin(angle) + (theta[:, 1] - theta[:, 0]) / np.sqrt(2)
    return theta, np.stack([first, second], axis=1)


def ar_series(
    n: int = 100,
    coefficients: tuple[float, ...] = (-0.4, 0.5),
    start: tuple[float, ...] = (50.0, 60.0),
    noise: float = 1e-5,
    seed: int | None = None,
) -> np.ndarray:
    """`n` values of an autoregression: coefficients lag 1 first, `start` oldest first."""
    order = len(coefficients)
    if len(start) != order:
        raise ValueError(f"{order} coefficients need {order} starting values; got {len(start)}.")
    series = generator(seed).normal(0, noise, checks.count("n", n, least=order))
    series[:order] = start
    for t in range(order, n):
        series[t] += series[t - order : t][::-1] @ coefficients
    return series


def penguins() -> pd.DataFrame:
    """344 penguins: species, island, four measurements, sex and year, with a few gaps."""
    return _read("penguins")


def sunspots() -> pd.Series:
    """Yearly sunspot numbers, 1700 to 2008."""
    return _dated("sunspots", "%Y")["sunspots"]


def nile() -> pd.Series:
    """Yearly flow of the Nile, 1871 to 1970."""
    return _dated("nile", "%Y")["volume"]


def co2() -> pd.Series:
    """Weekly CO2 at Mauna Loa in ppm, with 59 gaps."""
    return _dated("co2", "%Y-%m-%d")["co2"]


def macrodata() -> pd.DataFrame:
    """Twelve quarterly series of the US economy."""
    return _dated("macrodata", "%Y-%m-%d")


def pizza() -> pd.DataFrame:
    """A year of invented sales, a row for each of 49,574 pizzas: when, which, and its price."""
    return _read("pizza", "csv.gz")


def _dated(name: str, date_format: str) -> pd.DataFrame:
    table = _read(name)
    dates = pd.to_datetime(table.pop(table.columns[0]).astype("str"), format=date_format)
    return table.set_index(dates.rename("date"))
