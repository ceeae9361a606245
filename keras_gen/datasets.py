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


def _generator(n: int, seed: int | None) -> np.random.Generator:
    checks.count("n", n, checks.MAX_SAMPLES)
    return generator(seed)


def datasaurus_points(name: str = "dino") -> np.ndarray:
    """The points of one set of the Datasaurus Dozen, scaled to about -5 to 5.

    Args:
        name: The set, such as "dino", "star" or "bullseye".

    Returns:
        `(142, 2)`.

    Example:
        >>> kg.datasets.datasaurus_points("star").shape
        (142, 2)
    """
    table = _read("datasaurus")
    checks.option("datasaurus set", name, list(table["dataset"].unique()))
    return table.loc[table["dataset"] == name, ["x", "y"]].to_numpy() / 10 - 5


def datasaurus(n: int = 10_000, name: str = "dino", seed: int | None = None) -> np.ndarray:
    """Draws from 142 equal Gaussians with σ = 0.1, one on each of `datasaurus_points`.

    Args:
        n: The number of points.
        name: The set, such as "dino", "star" or "bullseye".
        seed: Makes them repeatable.

    Returns:
        `(n, 2)`.

    Example:
        >>> kg.datasets.datasaurus(500, seed=0).shape
        (500, 2)
    """
    rng, points = _generator(n, seed), datasaurus_points(name)
    rows = rng.integers(len(points), size=n)
    return points[rows] + rng.normal(0, 0.1, (n, 2))


def checkerboard(n: int = 10_000, seed: int | None = None) -> np.ndarray:
    """Points that are uniform on the dark squares of a 4 × 4 board from -4 to 4.

    Args:
        n: The number of points.
        seed: Makes them repeatable.

    Returns:
        `(n, 2)`.

    Example:
        >>> kg.datasets.checkerboard(500, seed=0).shape
        (500, 2)
    """
    rng = _generator(n, seed)
    column = rng.integers(4, size=n)
    row = 2 * rng.integers(2, size=n) + column % 2
    return 2 * (np.stack([column, row], axis=1) + rng.random((n, 2))) - 4


def eight_gaussians(n: int = 10_000, seed: int | None = None) -> np.ndarray:
    """Points from eight Gaussians with σ = 0.3 on a circle of radius 4.

    Args:
        n: The number of points.
        seed: Makes them repeatable.

    Returns:
        `(n, 2)`.

    Example:
        >>> kg.datasets.eight_gaussians(500, seed=0).shape
        (500, 2)
    """
    rng = _generator(n, seed)
    angle = rng.integers(8, size=n) * np.pi / 4
    return 4 * np.stack([np.cos(angle), np.sin(angle)], axis=1) + rng.normal(0, 0.3, (n, 2))


def two_moons(n: int = 10_000, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Runs of the two moons simulator, whose posterior is a pair of crescents.

    Args:
        n: The number of runs.
        seed: Makes them repeatable.

    Returns:
        The parameters, uniform from -1 to 1, and the observations. Each is `(n, 2)`.

    Example:
        >>> theta, observed = kg.datasets.two_moons(500, seed=0)
        >>> theta.shape, observed.shape
        ((500, 2), (500, 2))
    """
    rng = _generator(n, seed)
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
    """A simulated autoregression.

    Args:
        n: The number of values.
        coefficients: Lag 1 first.
        start: The first values, one for each lag, oldest first.
        noise: The standard deviation of each step's Gaussian noise.
        seed: Makes it repeatable.

    Returns:
        `(n,)`.

    Example:
        >>> kg.datasets.ar_series(4, coefficients=(0.5,), start=(8,), noise=0)
        array([8., 4., 2., 1.])
    """
    order = len(coefficients)
    if len(start) != order:
        raise ValueError(f"{order} coefficients need {order} starting values; got {len(start)}.")
    series = generator(seed).normal(0, noise, checks.count("n", n, least=order))
    series[:order] = start
    for t in range(order, n):
        series[t] += series[t - order : t][::-1] @ coefficients
    return series


def penguins() -> pd.DataFrame:
    """Penguins of the Palmer Archipelago, with a few gaps.

    Returns:
        344 rows: species, island, four measurements, sex and year.

    Example:
        >>> kg.datasets.penguins().shape
        (344, 8)
    """
    return _read("penguins")


def sunspots() -> pd.Series:
    """Yearly sunspot numbers, with their cycle of about eleven years.

    Returns:
        A `Series` by date, from 1700 to 2008.

    Example:
        >>> len(kg.datasets.sunspots())
        309
    """
    return _dated("sunspots", "%Y")["sunspots"]


def nile() -> pd.Series:
    """The yearly flow of the Nile, which drops in 1899.

    Returns:
        A `Series` by date, from 1871 to 1970.

    Example:
        >>> len(kg.datasets.nile())
        100
    """
    return _dated("nile", "%Y")["volume"]


def co2() -> pd.Series:
    """Weekly CO2 at Mauna Loa, in ppm.

    Returns:
        A `Series` by date, from 1958 to 2001, with NaN in its gaps.

    Example:
        >>> co2 = kg.datasets.co2()
        >>> len(co2), int(co2.isna().sum())
        (2284, 59)
    """
    return _dated("co2", "%Y-%m-%d")["co2"]


def macrodata() -> pd.DataFrame:
    """Quarterly figures of the US economy.

    Returns:
        A DataFrame by date, from 1959 to 2009, with a column for each of twelve series.

    Example:
        >>> kg.datasets.macrodata().shape
        (203, 12)
    """
    return _dated("macrodata", "%Y-%m-%d")


def pizza() -> pd.DataFrame:
    """A year of invented sales, as a till would record them.

    Returns:
        A row for each of 49,574 pizzas: when, which, and its price.

    Example:
        >>> list(kg.datasets.pizza())
        ['date', 'time', 'name', 'size', 'type', 'price']
    """
    return _read("pizza", "csv.gz")


def _dated(name: str, date_format: str) -> pd.DataFrame:
    table = _read(name)
    dates = pd.to_datetime(table.pop(table.columns[0]).astype("str"), format=date_format)
    return table.set_index(dates.rename("date"))
