"""Choose the scaling, the pooling and the order of an autoregression from its data."""

import dataclasses

import numpy as np

from keras_gen import checks
from keras_gen.series.linear import least_squares
from keras_gen.series.linear.least_squares import Design
from keras_gen.series.panel import Panel
from keras_gen.series.units import centre_and_scale, stride_for


def require_no_gaps(panel: Panel) -> None:
    """Without dates, NaN is more likely a mistake than a gap."""
    for series in panel.series if panel.spacing is None else []:
        for start, chunk in checks.row_chunks(series.values):
            if np.isnan(chunk).any():
                raise ValueError(
                    f"{panel.label(series)} holds NaN at position "
                    f"{start + np.argwhere(np.isnan(chunk))[0, 0]}. CausalConvAR takes gaps only "
                    "in series with dates; WaveNet takes them anywhere."
                )


def require_rows(design: Design, n_rows: int, per_regressor: int = 1) -> None:
    least = per_regressor * design.n_regressors + 1
    if n_rows < least:
        raise ValueError(
            f"The data is too short for order {design.order}: {n_rows} values have a complete "
            f"past, and {design.n_regressors} coefficients per channel need at least {least}. "
            "Lower the order."
        )


def longest_order(panel: Panel, season: int, n_seasons: int, most_seasonal: int) -> int:
    """Schwert's rule or `n_seasons`, within what the data can bear."""
    total, channels = int(panel.lengths.sum()), panel.schema.n_channels
    seasonal = min(n_seasons * season + 2, max(season + 2, most_seasonal))
    wanted = max(int(12 * (total / 100) ** 0.25), seasonal)
    bearable = min(total // (3 * channels + 2), int(panel.lengths.min()) // 2)
    return max(min(wanted, bearable, checks.MAX_ORDER // channels), 1)


def choose_design(panel: Panel, order: int, intercept: bool, standardize: bool) -> Design:
    channels = panel.schema.n_channels
    checks.count("order × channels", order * channels, 2 * checks.MAX_ORDER)
    panel.require_length(order + 1, f"order {order}")
    stride = stride_for(int(panel.lengths.sum()))
    parts = [(s.values[::stride], s.covariates[::stride], s.static) for s in panel.series]
    rows = np.vstack([np.hstack([v, c, np.tile(s, (len(v), 1))]) for v, c, s in parts])
    centre, scale = centre_and_scale(rows, intercept)
    if not standardize:
        return Design(order, intercept, 0 * centre, 0 * scale + 1, channels)
    pooled = Design(order, intercept, centre, scale, channels)
    if len(panel.series) == 1:
        return pooled
    separate = dataclasses.replace(pooled, per_series=True)
    return min(pooled, separate, key=lambda design: _bic_in_user_units(design, panel))


def _bic_in_user_units(design: Design, panel: Panel) -> float:
    """Series share their units unless they clearly differ in level or in scale."""
    factor, counts = design.factor(panel)
    require_rows(design, counts.sum())
    weights = least_squares.solution(factor, design.n_regressors)
    products = least_squares.residual_products(factor, weights)
    extra = 2 * design.n_channels * len(counts) * design.per_series
    log_scales = np.log(design.units(panel)[1][:, : design.n_channels]).sum(axis=1)
    return least_squares.criterion("bic", products, counts.sum(), extra) + 2 * counts @ log_scales


def with_best_order(design: Design, panel: Panel, criterion: str, given_limit: bool) -> Design:
    """`design.order` is the largest to try. Our own limit shrinks where gaps leave few rows."""
    while True:
        n_rows = sum((~np.isnan(block).any(axis=0)).sum() for _, block in design.blocks(panel))
        if given_limit or design.order == 1 or n_rows > 2 * design.n_regressors:
            break
        design = dataclasses.replace(design, order=design.order // 2)
    require_rows(design, n_rows, per_regressor=1 + (design.order > 1))
    return dataclasses.replace(design, order=least_squares.best_order(design, panel, criterion))
