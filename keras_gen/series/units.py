"""Standard units for the columns of a series."""

import numpy as np

_ENOUGH_ROWS = 100_003  # a prime, so that a stride is unlikely to fall in step with a season


def stride_for(n_rows: int) -> int:
    """Every so many rows are enough to find units. Any near values would do as well."""
    return n_rows // _ENOUGH_ROWS + 1


def centre_and_scale(values: np.ndarray, centred: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Of each column."""
    rows = np.ma.masked_invalid(np.asarray(values[:: stride_for(len(values))], "float64"))
    centre = rows.mean(axis=0).filled(0) * centred
    scale = np.sqrt(((rows - centre) ** 2).mean(axis=0).filled(0))
    return centre, np.where(scale > 1e-14 * np.abs(centre), scale, 1.0)
