"""Steps without a row: zeros, or gaps?"""

import numpy as np
import pandas as pd

from keras_gen.series.panel import Panel, Series

ABSENT = ("zero", "gap")
LEAST_SHARE = 0.02  # of a series' steps; fewer change its forecast little either way
NEAR_ZERO, NOT_FAR = 1.5, 6.0  # usual changes from the least value
OFTEN, MOSTLY = 0.2, 0.5  # of the rows are followed by an absence
RECORDED = 0.1  # values of 0 or less for each absent row, in data that records its zeros
_JUDGED = 2**16  # the latest steps of a series


def fill_zeros(series: Series, absent: np.ndarray, n_targets: int) -> None:
    """In place. Covariates stay as they last were, or zeros could teach nothing about them."""
    series.values[absent, :n_targets] = 0
    for known in (series.values[:, n_targets:], series.covariates):
        if known.size:
            known[absent] = pd.DataFrame(known).ffill().to_numpy()[absent]


def require_no_doubt(panel: Panel, absences: list[np.ndarray]) -> None:
    """Absent rows are gaps, unless they could well be zeros, or are most of the steps."""
    pairs = [(s, s.values[-_JUDGED:, 0], a[-_JUDGED:]) for s, a in zip(panel.series, absences)]
    n_absent = sum(absent.sum() for *_, absent in pairs)
    if not n_absent:
        return
    recorded = sum((values <= 0).sum() for _, values, _ in pairs) > RECORDED * n_absent
    for series, values, absent in pairs:
        known = values[np.isfinite(values)]
        if absent.mean() <= LEAST_SHARE or len(known) < 2:
            continue
        followed = ((absent[1:] & ~absent[:-1]).sum() - 1) / len(known)
        reach = NOT_FAR if followed > OFTEN else NEAR_ZERO
        near = known.min() <= reach * np.abs(np.diff(known)).mean()
        piled_up = np.sum(known == known.min()) > 1 + absent.sum() / 2  # as counts do at 1
        likely = near or piled_up or "every" in panel.columns
        if followed > MOSTLY or likely and not recorded:
            first = len(series.values) - len(absent) + int(absent.argmax())
            raise ValueError(
                f"{panel.label(series)} has irregular spacing: {absent.sum():,} of its "
                f"{len(absent):,} steps of {panel.spacing} have no row, the first at "
                f"{panel.dates(series, first, first + 1)[0]}. Say absent='zero' if nothing "
                "happened then, as in a list of sales, or absent='gap' if the values are unknown."
            )
