"""Which values a fit leaves out, to learn whether it gains."""

import numpy as np

_SHARE_OF_SERIES, _LEAST_SERIES, _MOST_SERIES = 0.25, 32, 256
_MOST_VALUES = 4096
_LATEST = 0.05  # of a series: its end, which matters most and so is never left out


def held_out_stretches(lengths: np.ndarray, season: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the values begin and end that are no targets of training, in each series."""
    n_chosen = np.clip(_SHARE_OF_SERIES * len(lengths), _LEAST_SERIES, _MOST_SERIES)
    chosen = np.random.default_rng(0).permutation(len(lengths)) < n_chosen
    sizes = np.minimum(_MOST_VALUES // chosen.sum(), lengths // 5) * chosen
    ends = lengths - np.clip(_LATEST * lengths, 1, 2 * max(season, 12)).astype(int)
    return ends - sizes, ends
