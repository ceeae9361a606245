"""Measures of a synthetic table, on a plain numeric form that owes nothing to the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from keras_gen.evaluation.distances import classifier_accuracy, one_thread
from keras_gen.tables.columns import OTHER, Column, spelling

_MOST_LEVELS = 200
_LEAST_COUNT = 10  # rows of a category, below which it tells a classifier nothing


@dataclass
class Features:
    """Numbers and dates as floats, and categories by rank of frequency; NaN in gaps."""

    columns: dict[Any, Column]
    levels: dict[Any, pd.Index]

    @classmethod
    def learn(cls, tables: list[pd.DataFrame], columns: dict[Any, Column]) -> "Features":
        """Levels are chosen on all `tables` alike: those frequent in one would give it away."""
        levels, n = {}, min(map(len, tables))
        for name in (name for name, column in columns.items() if column.is_label):
            counts = pd.concat([words(table[name].iloc[:n]) for table in tables]).value_counts()
            frequent = (counts >= _LEAST_COUNT) | (len(counts) <= _LEAST_COUNT)
            levels[name] = counts.index[frequent & (counts.index != OTHER)][:_MOST_LEVELS]
        return cls(columns, levels)

    @property
    def kinds(self) -> dict[Any, str]:
        return {name: column.kind for name, column in self.columns.items()}

    @property
    def categorical(self) -> np.ndarray:
        return np.array([name in self.levels for name in self.columns])

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        """Rare and unknown categories share the rank after the last. Dates are in days."""
        matrix = np.full((len(table), len(self.columns)), np.nan)
        for place, (name, column) in enumerate(self.columns.items()):
            if name in self.levels:
                ranks = self.levels[name].get_indexer(words(table[name]))
                known = table[name].notna().to_numpy()
                matrix[known, place] = np.where(ranks < 0, len(self.levels[name]), ranks)
            else:
                matrix[:, place] = column.quantities(column.numbers(table[name], strict=False))
        return matrix

    def accuracy(self, a: np.ndarray, b: np.ndarray, people: Any = None) -> float:
        """`people` is a pair: the person behind each row of `a`, and of `b`."""
        n = min(len(a), len(b))
        both = self.filled(np.concatenate([a[:n], b[:n]]))
        people = people and np.concatenate([own[:n] for own in people])
        return classifier_accuracy(both[:n], both[n:], self.categorical, people)

    def filled(self, matrix: np.ndarray) -> np.ndarray:
        """Gaps as a value of their own: below all numbers, or after all categories."""
        lowest = np.nan_to_num(np.fmin.reduce(matrix, axis=0))
        marks = np.where(self.categorical, _MOST_LEVELS + 1, lowest - 1 - 1e-6 * np.abs(lowest))
        return np.where(np.isnan(matrix), marks, matrix)

    def points(self, matrix: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Z-scored numbers and one-hot categories, for distances."""
        parts = []
        for values, known, name in zip(matrix.T, reference.T, self.kinds):
            if name in self.levels:
                parts.append(values[:, None] == np.arange(len(self.levels[name]) + 1))
            elif len(known := known[~np.isnan(known)]):
                z = np.nan_to_num((values - known.mean()) / (known.std() or 1))
                parts.append(np.column_stack([z, np.isnan(values)]))
        return np.hstack(parts, dtype="float64")


def words(values: pd.Series) -> pd.Series:
    values = values.dropna().astype(object)
    return values.map({value: spelling(value) for value in values.unique()}).astype("str")


def column_distance(real: np.ndarray, synthetic: np.ndarray, categorical: bool) -> float:
    """Total variation for categories, else the Kolmogorov-Smirnov distance; gaps count."""
    values = np.unique(np.concatenate([real, synthetic]))
    a, b = (np.searchsorted(np.sort(x), values, "right") / len(x) for x in (real, synthetic))
    return float(
        np.abs(np.diff(a - b, prepend=0)).sum() / 2 if categorical else np.abs(a - b).max()
    )


def associations(matrix: np.ndarray, reference: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """Cramér's V, corrected for bias, of each pair of columns; numbers are cut into eighths."""
    codes = []
    for values, known, is_category in zip(matrix.T, reference.T, categorical):
        cuts = np.arange(30) if is_category else np.quantile(known, np.arange(1, 8) / 8)
        codes.append(np.unique(np.searchsorted(cuts, values), return_inverse=True)[1])
    result, n = np.eye(len(codes)), len(matrix)
    for i, j in zip(*np.triu_indices(len(codes), 1)):
        rows, columns = int(codes[i].max()) + 1, int(codes[j].max()) + 1
        counts = np.bincount(codes[i] * columns + codes[j], minlength=rows * columns).reshape(
            rows, columns
        )
        excess = (
            (counts**2 / np.outer(counts.sum(1), counts.sum(0))).sum()
            - 1
            - (rows - 1) * (columns - 1) / (n - 1)
        )
        result[i, j] = result[j, i] = np.sqrt(max(excess, 0) / max(min(rows, columns) - 1, 1))
    return result


def usefulness(features: Features, target: int, train: np.ndarray, test: np.ndarray) -> float:
    """AUC or R², on `test`, of trees that learn column `target` from `train`."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.metrics import roc_auc_score

    train, test = (rows[~np.isnan(rows[:, target])] for rows in (train, test))
    if min(len(train), len(test)) < 2:
        return np.nan
    others = np.arange(train.shape[1]) != target
    x = features.filled(np.concatenate([train, test]))[:, others]
    kind = (
        HistGradientBoostingClassifier
        if features.categorical[target]
        else HistGradientBoostingRegressor
    )
    trees = kind(
        categorical_features=features.categorical[others], early_stopping=False, random_state=0
    )
    with one_thread():
        trees.fit(x[: len(train)], train[:, target])
        x, truth = x[len(train) :], test[:, target]
        if not features.categorical[target]:
            return float(trees.score(x, truth))
        # Each class against the rest. One that was never seen in training cannot be ranked.
        chances = dict(zip(trees.classes_, trees.predict_proba(x).T))
    if len(classes := np.unique(truth)) < 2:
        return np.nan
    return float(np.mean([roc_auc_score(truth == c, chances.get(c, 0 * truth)) for c in classes]))


@dataclass
class Copying:
    """Whether samples lie nearer to the training rows than to other real rows.

    Attributes:
        nearest_share: The share of samples whose nearest real row is a training row.
        expected_share: What fresh real rows would give: the training rows' share of all.
        identical_share: The share of samples that equal a training row.
        real_identical_share: The share of held-out rows that do.
        flagged: Whether either share is clearly above what it is compared with.
    """

    nearest_share: float
    expected_share: float
    identical_share: float
    real_identical_share: float
    flagged: bool


def copying(
    features: Features, synthetic: np.ndarray, train: np.ndarray, held_out: np.ndarray
) -> Copying:
    from sklearn.neighbors import NearestNeighbors

    real = features.points(np.concatenate([train, held_out]), train)
    # Rows of categories are often equally near. A little noise lets each win as often.
    real += np.random.default_rng(0).normal(0, 1e-5, real.shape)
    drawn, expected = features.points(synthetic, train), len(train) / len(real)
    nearest = NearestNeighbors(n_neighbors=1).fit(real).kneighbors(drawn)[1]
    share = float(np.mean(nearest < len(train)))
    noise = np.sqrt(expected * (1 - expected) * (1 / len(drawn) + 1 / len(train)))
    seen = {row.tobytes() for row in np.nan_to_num(train, nan=np.inf) + 0.0}
    same, real_same = (
        float(np.mean([row.tobytes() in seen for row in np.nan_to_num(rows, nan=np.inf) + 0.0]))
        for rows in (synthetic, held_out)
    )
    chance = 3 * np.sqrt(max(real_same * (1 - real_same), 1 / len(held_out)) / len(held_out))
    near = share - expected > max(0.2 * (1 - expected), 3 * noise)
    return Copying(
        share, expected, same, real_same, bool(near or same > real_same + max(0.02, chance))
    )
