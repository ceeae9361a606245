"""Standard units for the columns of a series."""

import numpy as np


def centre_and_scale(values: np.ndarray, centred: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Of each column, from at most about 100,000 rows. Any near values would do as well."""
    rows = np.ma.masked_invalid(np.asarray(values[:: len(values) // 100_003 + 1], "float64"))
    centre = rows.mean(axis=0).filled(0) * centred
    scale = np.sqrt(((rows - centre) ** 2).mean(axis=0).filled(0))
    return centre, np.where(scale > 1e-14 * np.abs(centre), scale, 1.0)
