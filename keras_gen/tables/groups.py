"""A column with many categories shows the network only groups of similar ones.

So the network does not grow with them. Within a group, a category is drawn by its frequency.
"""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from keras_gen.tables.columns import Column

MOST_GROUPS = 100  # the most frequent half of these are single categories
_MOST_FEATURES = 64


def learn_groups(
    column: Column, codes: np.ndarray, others: list[tuple[Column, np.ndarray]]
) -> np.ndarray:
    """The group of each level, by k-means on what its rows hold in the `others`."""
    from sklearn.cluster import KMeans

    assert column.counts is not None
    n, rows = column.n_levels, codes < column.n_levels
    features = [np.zeros(len(codes)), *(f for other, x in others for f in _features(other, x))]
    places = codes[rows].astype(int)
    sums = np.stack([np.bincount(places, f[rows], n) for f in features], axis=1)
    profiles = sums / np.maximum(np.bincount(places, minlength=n), 1)[:, None]
    profiles = profiles[:, np.argsort(-profiles.var(axis=0))[:_MOST_FEATURES]]

    order = np.argsort(-column.counts, kind="stable")
    frequent = order[: MOST_GROUPS // 2]
    alone = frequent[column.counts[frequent] > column.counts.sum() / (2 * MOST_GROUPS)]
    rest, groups = np.setdiff1d(order, alone), np.empty(n, int)
    groups[alone] = np.arange(len(alone))
    sample = profiles[rest[:: len(rest) // 20_000 + 1]]
    n_groups = min(MOST_GROUPS - len(alone), len(np.unique(sample, axis=0)))
    clusters = KMeans(n_groups, max_iter=20, random_state=0).fit(sample)
    groups[rest] = len(alone) + clusters.predict(profiles[rest])
    return np.unique(groups, return_inverse=True)[1].astype("int16")


def _features(column: Column, x: np.ndarray) -> list[np.ndarray]:
    if not column.is_label:
        return [np.nan_to_num(ndtri(rankdata(x, nan_policy="omit") / (len(x) + 1)))]
    assert column.counts is not None
    return [2.0 * (x == level) for level in np.argsort(-column.counts)[: MOST_GROUPS // 2]]


def draw_levels(column: Column, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A level from each of `groups`."""
    assert column.groups is not None and column.counts is not None
    order = np.argsort(column.groups, kind="stable")
    sizes = np.bincount(column.groups, column.counts)
    rows = np.cumsum(sizes)[groups] - sizes[groups] * (1 - rng.random(len(groups)))
    return order[np.searchsorted(np.cumsum(column.counts[order]), rows, "right")]
