"""How unlikely each row is, in nats: by its categories, its numbers, and the rules it breaks."""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri

from keras_gen.tables import network
from keras_gen.tables.columns import Column
from keras_gen.tables.encoding import Arrays, Encoding
from keras_gen.tables.rulebook import Rulebook

Network = Callable[..., np.ndarray]
_TIMES = (np.arange(12) + 0.5) / 12 * 0.9  # later ones add noise, and only the finest detail
_RESOLUTION = 0.02  # of a column's range: values this close count as alike
_EDGE = 3.5  # scores beyond it are the marginal's business


def surprise(
    encoding: Encoding,
    rulebook: Rulebook,
    numbers: Arrays,
    n_real: int,
    logits: Network,
    velocity: Network,
) -> np.ndarray:
    """The same row gets the same score in any company."""
    n_rows, n = len(next(iter(numbers.values()))), len(encoding.numeric)
    unseen = np.log(n_real + 1.0)  # the surprise at what no real row has
    total = sum(
        (2 * unseen * broken for *_, broken in rulebook.breaches(encoding, numbers)),
        np.zeros(n_rows),
    )
    numbers = rulebook.completed(encoding, numbers)
    codes = encoding.codes(numbers, n_rows)
    points = codes.mean(axis=1)
    points[:, :n] = ndtri(points[:, :n].clip(ndtr(-_EDGE), ndtr(_EDGE)))
    for column in encoding.valued:
        if column.name in numbers:
            total += _alone(column, numbers[column.name], unseen)

    so_far, starts = np.full_like(points, np.nan), np.cumsum([0, *encoding.level_counts])
    for slot in encoding.level_order:
        own = logits(*network.inputs(encoding, so_far))[:, starts[slot - n] : starts[slot - n + 1]]
        so_far[:, slot] = points[:, slot]
        chosen = own[np.arange(n_rows), np.nan_to_num(points[:, slot]).astype(int)]
        total += np.where(np.isnan(points[:, slot]), 0, logsumexp(own, axis=1) - chosen)
    return total + (_dependence(encoding, points, velocity) if n else 0)


def _alone(column: Column, x: np.ndarray, unseen: float) -> np.ndarray:
    """What the networks do not see: the place within a group or a marginal, and new values."""
    gaps, x = np.isnan(x), np.nan_to_num(x)
    if column.is_label:
        assert column.counts is not None
        within = np.zeros(column.n_levels)
        if column.groups is not None:
            within = np.log(
                np.bincount(column.groups, column.counts)[column.groups] / column.counts
            )
        within[len(column.levels) :] += np.log(max(column.n_pooled, 1))
        own = np.append(within, unseen)[x.astype(int)]
    else:
        marginal = column.rest or column.marginal
        assert marginal
        half = _RESOLUTION * np.ptp(marginal.values) / 2
        low, high = marginal.score_range(x - half)[0], marginal.score_range(x + half)[1]
        outside = np.abs(x - x.clip(*marginal.ends)) / (np.ptp(marginal.values) or 1)
        if column.levels:
            own = unseen * ~np.isin(x.round(9), np.array(column.levels).round(9))
        else:
            own = -np.log(ndtr(high) - ndtr(low) + np.exp(-unseen))
        own = (own + unseen * np.log1p(outside)) * ~np.isin(x, column.spikes)
    return np.where(gaps, unseen * (not column.has_gaps and not column.hidden), own)


def _dependence(encoding: Encoding, points: np.ndarray, velocity: Network) -> np.ndarray:
    """How much worse the flow denoises the scores than if they were independent Gaussians.

    Over time that adds up to the log ratio of the two densities (Kong, Brekelmans and Ver Steeg
    2023). Each noise is used with both signs, which cancels most of its effect.
    """
    levels, z, present = network.inputs(encoding, points)
    voided, total = encoding.voided(points)[:, : z.shape[1]], np.zeros(len(z))
    noises = np.random.default_rng(0).standard_normal((len(_TIMES), z.shape[1]))
    for t, noise in zip(_TIMES, noises):
        for x_0 in (noise, -noise):
            x, target = t * z + (1 - t) * x_0, z - x_0
            ours = velocity(x, np.full((len(z), 1), t), levels, z, voided) - target
            plain = x * (2 * t - 1) / (t * t + (1 - t) ** 2) - target
            total += t / (1 - t) * ((ours**2 - plain**2) * present).sum(axis=1) * _TIMES[0]
    return total
