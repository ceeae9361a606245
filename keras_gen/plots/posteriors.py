"""Pictures of posteriors, and of their calibration."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_gen import checks
from keras_gen.plots.style import MODEL, REAL, panels, styled

MOST_PARAMETERS = 12
_MOST_POINTS = 3000


@styled
def pairs(
    samples: Any, truth: Any = None, names: Sequence[str] | None = None, prior: Any = None
) -> Any:
    """A pair plot: each parameter's histogram, and below them the draws of each two.

    Args:
        samples: `(n, parameters)`, with at most 12 of those. A frame gives its names.
        truth: `(parameters,)`, values to mark.
        names: One for each parameter, such as `flow.columns`.
        prior: `(m, parameters)`, draws to show in grey behind the others.

    Returns:
        A matplotlib figure.

    Example:
        >>> draws = np.random.default_rng(0).normal(size=(500, 3))
        >>> len(kg.plots.pairs(draws, truth=[0, 0, 0], names=["a", "b", "c"]).axes)
        6
    """
    names = list(getattr(samples, "columns", [])) if names is None else list(names)
    sets = {MODEL: _columns("samples", samples, names)}
    size = checks.count("The number of parameters", sets[MODEL].shape[1], MOST_PARAMETERS)
    if prior is not None:
        sets = {"0.7": _columns("prior", prior, names), **sets}
    marks = np.zeros((0, size)) if truth is None else _columns("truth", truth, names).reshape(1, -1)
    names = names or [f"θ{index}" for index in range(size)]
    if {len(names), *(x.shape[1] for x in (marks, *sets.values()))} != {size}:
        raise ValueError(f"truth, names and prior must each have the {size} parameters of samples.")
    # The outermost draws would squeeze the rest into a corner.
    ends = np.vstack([marks, *(np.quantile(x, [0.002, 0.998], axis=0) for x in sets.values())])
    limits = np.array([ends.min(axis=0), ends.max(axis=0)]).T
    limits += np.where(np.ptp(limits, axis=1), np.ptp(limits, axis=1), 1)[:, None] * [-0.04, 0.04]
    figure, axes = panels(size * size, size, (2.1, 2.1) if size > 1 else (4, 3), sharex="col")
    for (row, column), axis in zip(np.ndindex(size, size), axes):
        if column > row:
            axis.remove()
            continue
        for colour, x in sets.items():
            if row == column:
                axis.hist(x[:, row], 50, range=tuple(limits[row]), density=True, color=colour)
            else:
                points = x[:_MOST_POINTS, [column, row]].T
                axis.scatter(*points, s=3, color=colour, alpha=0.4, linewidths=0)
        axis.set(xlim=limits[column], xlabel=names[column] if row == size - 1 else "")
        if row == column:
            axis.vlines(marks[:, row], *axis.get_ylim(), color=REAL, linewidth=1)
            axis.set_yticks([])
        else:
            axis.plot(marks[:, column], marks[:, row], "+", color=REAL, markersize=12)
            axis.set(ylim=limits[row], ylabel="" if column else names[row])
            axis.tick_params(labelleft=not column)
    return figure


def _columns(what: str, values: Any, names: list[str]) -> np.ndarray:
    labels = getattr(values, "columns", getattr(values, "index", ()))
    if names and hasattr(values, "loc") and set(names) <= set(labels):
        values = values[names]
    array = checks.finite_rows(what, np.atleast_1d(values))
    if array.ndim > 2:
        raise ValueError(f"{what} must have shape (n, parameters); got {array.shape}.")
    return array.reshape(len(array), -1)


@styled
def calibration(ranks: np.ndarray, truth: np.ndarray, intervals: np.ndarray, names: Any) -> Any:
    """A column of three panels for each parameter, or for the first 12."""
    from scipy.stats import binom

    n, size, bins = len(ranks), min(len(names), MOST_PARAMETERS), 10 if len(ranks) < 400 else 20
    figure, axes = panels(3 * size, size, (3.0, 2.4))
    levels = np.linspace(0, 1, 51)
    for index, name in enumerate(names[:size]):
        top, middle, bottom = axes[index::size]
        top.axhspan(*binom.interval(0.99, n, 1 / bins), color="0.85")
        top.hist(ranks[:, index], bins, range=(0, 1), histtype="step", color=MODEL, linewidth=1.5)
        top.set(title=name, xlabel="rank of the true value", ylabel="simulations")
        covered = (np.abs(ranks[:, index, None] - 0.5) <= levels / 2).mean(axis=0)
        band = np.array(binom.interval(0.99, n, levels)) / n
        middle.fill_between(levels, *band, color="0.85")
        middle.plot(levels, covered, color=MODEL)
        middle.set(xlabel="interval", ylabel="covers")
        true, (low, median, high) = truth[:300, index], intervals[:, :300, index]
        bottom.vlines(true, low, high, color=MODEL, alpha=0.25, linewidth=1)
        bottom.scatter(true, median, s=4, color=MODEL, linewidths=0)
        bottom.axline((true.mean(),) * 2, slope=1, color=REAL, linewidth=0.8)
        bottom.set(xlabel="true value", ylabel="median, 80% interval")
    return figure
