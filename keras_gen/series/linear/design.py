"""Choose the scaling, the pooling and the order of an autoregression from its data."""

import contextlib
import dataclasses

import numpy as np

from keras_gen import checks
from keras_gen.series.jumps import LEAST_AFTER_SHIFT, without_spike
from keras_gen.series.linear import least_squares, shrinkage
from keras_gen.series.linear.least_squares import Design
from keras_gen.series.linear.statistics import growth
from keras_gen.series.linear.transform import LATEST, Transform, channels_in_logs
from keras_gen.series.panel import Panel
from keras_gen.series.seasons import find_season
from keras_gen.series.units import CLEAR_LOG_EVIDENCE, centre_and_scale, stride_for

SEASONS, HOURLY_SEASONS = 2, 7  # that least squares may look back over: hourly data has a week too
SHRUNK_SEASONS = 7  # shrinkage makes a long past cheap
MOST_SEASONAL_ORDER = 200  # unless one season is longer: the cost grows with its square
LEAST_SEASONS = 1.5  # in the longest series, to learn anything from season to season
COCHRANE_ORCUTT_STEPS = 3
# Plain least squares is kept where it needs no help
LEAST_PLAIN_LENGTH = 100  # in fewer values the criteria miss a faint season
NEW_LEVEL = 4.0  # standard deviations from the mean, for a shift too recent to show in the roots
RECENT = 20  # values, which are left out of that mean
ROWS_PER_COEFFICIENT = 20  # then estimating adds a twentieth to the squared error
DICKEY_FULLER = 16  # its normalised bias, which about 3% of random walks exceed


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


def _schwert(panel: Panel) -> int:
    """Schwert's rule for how many lags the data can tell apart."""
    return int(12 * (panel.lengths.sum() / 100) ** 0.25)


def longest_order(panel: Panel, season: int) -> int:
    """Schwert's rule or a few seasons, within what the data can bear."""
    total, channels = int(panel.lengths.sum()), panel.schema.n_channels
    n_seasons = HOURLY_SEASONS if season == 24 else SEASONS
    seasonal = min(n_seasons * season + 2, max(season + 2, MOST_SEASONAL_ORDER))
    wanted = max(_schwert(panel), seasonal)
    bearable = min(total // (3 * channels + 2), int(np.median(panel.lengths)) // 2)
    return max(min(wanted, bearable, checks.MAX_ORDER // channels), 1)


def choose_design(panel: Panel, order: int, intercept: bool, standardize: bool) -> Design:
    channels = panel.schema.n_channels
    checks.count("order × channels", order * channels, 2 * checks.MAX_ORDER)
    panel.require_length(order + 1, f"order {order}")
    centre, scale = _overall_units(panel, intercept)
    if not standardize:
        return Design(order, intercept, 0 * centre, 0 * scale + 1, channels)
    pooled = Design(order, intercept, centre, scale, channels)
    if len(panel.series) == 1:
        return pooled
    separate = dataclasses.replace(pooled, per_series=True)
    return min(pooled, separate, key=lambda design: _bic_in_user_units(design, panel))


def _overall_units(panel: Panel, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    stride = stride_for(int(panel.lengths.sum()))
    parts = [(s.values[::stride], s.covariates[::stride], s.static) for s in panel.series]
    rows = np.vstack([np.hstack([v, c, np.tile(s, (len(v), 1))]) for v, c, s in parts])
    return centre_and_scale(rows, centred)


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
        n_rows = sum(int((~np.isnan(block).any(axis=0)).sum()) for _, block in design.blocks(panel))
        if given_limit or design.order == 1 or n_rows > 2 * design.n_regressors:
            break
        design = dataclasses.replace(design, order=design.order // 2)
    require_rows(design, n_rows, per_regressor=1 + (design.order > 1))
    return dataclasses.replace(design, order=least_squares.best_order(design, panel, criterion))


def automatic_design(panel: Panel, season: int, criterion: str) -> Design:
    """Plain least squares for long stationary series, and otherwise shrinkage."""
    if panel.lengths.min() >= LEAST_PLAIN_LENGTH and _is_tame(panel, season):
        with contextlib.suppress(ValueError):  # gaps can leave too few rows
            plain = choose_design(panel, longest_order(panel, season), True, True)
            plain = with_best_order(plain, panel, criterion, given_limit=False)
            # Dates give a season even where the values show none.
            if _needs_no_shrinkage(plain, panel) and (season == 1 or find_season(panel) == 1):
                return dataclasses.replace(plain, follows_volatility=True)
    longest, channels = int(panel.lengths.max()), panel.schema.n_channels
    season = season if longest >= LEAST_SEASONS * season else 1
    most = min(longest // 2, MOST_SEASONAL_ORDER // channels)
    if season == 1:
        order = max(min(max(_schwert(panel), shrinkage.LEVEL_LAGS), most), 1)
    else:
        level_lags = min(shrinkage.LEVEL_LAGS, season - 1)
        order = level_lags + season * max(min(SHRUNK_SEASONS, (most - level_lags) // season), 1)
    return shrunk_design(panel, order, season)


def shrunk_design(panel: Panel, order: int, season: int) -> Design:
    channels, many = panel.schema.n_channels, len(panel.series) > 1
    checks.count("order × channels", order * channels, 2 * checks.MAX_ORDER)
    transform = Transform(
        season, None if many else channels_in_logs(panel.series[0].values, season)
    )
    design = Design(order, True, np.zeros(0), np.zeros(0), channels, many, True, transform)
    prepared = design.prepared(panel)
    centre, scale = _overall_units(prepared, True)
    changes = np.array([design.mean_change(one.values) for one in prepared.series])
    spreads = np.array([centre_and_scale(one.values)[1] for one in prepared.series])
    ratio = max(float(np.median(spreads / changes)), 1.0) if many else 1.0
    scale[:channels] = ratio * changes.mean(axis=0)
    design = dataclasses.replace(design, centre=centre, scale=scale, changes_in_scale=ratio)
    if many and panel.schema.n_covariates and not transform.logged(panel).any():
        # In units of their own, series could not share an effect that is the same in the user's.
        pooled = dataclasses.replace(design, per_series=False)
        with contextlib.suppress(ValueError):  # too few rows to tell
            design = min(design, pooled, key=lambda one: _bic_in_user_units(one, prepared))
    return _with_passing_effects(design, prepared, season) if panel.schema.n_covariates else design


def _with_passing_effects(design: Design, prepared: Panel, season: int) -> Design:
    """Regression with autoregressive errors (Cochrane and Orcutt), where that fits better.

    Otherwise the lags would bring a holiday back in each of the weeks that follow.
    """
    tried, timed = [], slice(1, 1 + prepared.schema.n_covariates)
    for _ in range(COCHRANE_ORCUTT_STEPS):
        factor, counts = design.factor(prepared)
        weights = shrinkage.solution(design, season, factor, counts.sum(), len(counts))[0]
        tried.append((np.trace(least_squares.residual_products(factor, weights)), design))
        design = dataclasses.replace(design, passing=weights[timed])
    return min(tried, key=lambda pair: pair[0])[1]


def _is_tame(panel: Panel, season: int) -> bool:
    """Whether most series have no spike, no new level, and noise that ignores their level."""

    def jumps(x: np.ndarray) -> bool:
        earlier, latest = x[:-RECENT], x[-LEAST_AFTER_SHIFT:]
        if not len(earlier):
            return True
        moved = np.abs(latest.mean() - earlier.mean()) > NEW_LEVEL * earlier.std()
        return bool(moved or (without_spike(x[None]) != x).any())

    def wild(values: np.ndarray) -> bool:
        known = (channel[np.isfinite(channel)] for channel in values.T)
        return any(map(jumps, known)) or any(channels_in_logs(values, season, CLEAR_LOG_EVIDENCE))

    return bool(np.mean([wild(one.values[-LATEST:]) for one in panel.series]) < 0.5)


def _needs_no_shrinkage(design: Design, panel: Panel) -> bool:
    """Whether there are rows enough, and the augmented Dickey-Fuller test rejects a unit root."""
    factor, counts = design.factor(panel)
    weights = least_squares.solution(factor, design.n_regressors)
    lags = design.lag_matrices(weights)
    pull = np.abs(1 - np.linalg.eigvals(lags.sum(axis=0))).min()
    delay = np.abs(1 + np.linalg.eigvals(np.tensordot(np.arange(design.order), lags, 1))).max()
    statistic = np.median(counts) * pull / max(delay, 1)
    enough = counts.sum() >= ROWS_PER_COEFFICIENT * design.n_regressors
    return bool(enough and statistic > DICKEY_FULLER and growth(design, weights) < 1)
