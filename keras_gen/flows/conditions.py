"""Turns vectors and class labels into the one `condition` input of a network."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.flows.scaling import Scaler, flat


def condition_rows(condition: Any, n_rows: int) -> np.ndarray | None:
    if condition is None:
        return None
    return checks.one_per_row("condition", flat(checks.finite_rows("condition", condition)), n_rows)


def label_rows(label: Any, n_rows: int) -> np.ndarray | None:
    if label is None:
        return None
    label = np.asarray(label)
    if label.ndim != 1:
        raise ValueError(f"label must hold one class per row; got shape {label.shape}.")
    if pd.isna(label).any():
        raise ValueError(f"label is missing (NaN) in row {np.argmax(pd.isna(label))}.")
    return checks.one_per_row("label", label, n_rows)


@dataclass
class Conditions:
    """The layout: the scaled vector, the one-hot class, and a flag. All zeros means "none"."""

    scaler: Scaler | None
    classes: list[bool | int | float | str]
    dropout: float  # how often training hides the condition, for classifier-free guidance

    @classmethod
    def learn(cls, scaler: Scaler | None, labels: Any, dropout: float) -> "Conditions":
        classes = [] if labels is None else [checks.plain(name) for name in pd.unique(labels)]
        checks.count("The number of classes", len(classes), checks.MAX_CATEGORIES, least=0)
        return cls(scaler, sorted(classes, key=str), dropout)

    @property
    def vector_size(self) -> int:
        return 0 if self.scaler is None else len(self.scaler.centre)

    @property
    def _flagged(self) -> bool:
        return self.dropout > 0 and self.vector_size > 0 and not self.classes

    @property
    def width(self) -> int:
        return self.vector_size + len(self.classes) + self._flagged

    def check(self, vectors: np.ndarray | None, labels: np.ndarray | None) -> None:
        expected = f"({self.vector_size},) or (m, {self.vector_size})"
        if vectors is None and self.vector_size:
            raise ValueError(f"This flow is conditional: pass condition= of shape {expected}.")
        if labels is None and self.classes:
            raise ValueError(f"This flow needs label=, one of {checks.listing(self.classes)}.")
        if vectors is not None and not self.vector_size:
            raise ValueError("This flow was trained without a condition, so it takes none.")
        if labels is not None and not self.classes:
            raise ValueError("This flow was trained without labels, so it takes no label.")
        if vectors is not None and vectors.shape[1] != self.vector_size:
            raise ValueError(
                f"condition must have shape {expected}; got {vectors.shape[1]} values for each."
            )

    def codes(self, labels: np.ndarray | None) -> np.ndarray | None:
        if labels is None:
            return None
        codes = pd.Index(self.classes, dtype=object).get_indexer(labels.astype(object))
        if (codes < 0).any():
            checks.option("label", checks.plain(labels[np.argmin(codes)]), self.classes)
        return codes

    def encode(self, vectors: np.ndarray | None, codes: np.ndarray | None) -> np.ndarray:
        parts = []
        if self.scaler is not None and vectors is not None:
            parts.append(self.scaler.encode(vectors))
        if codes is not None:
            parts.append(codes[:, None] == np.arange(len(self.classes)))
        if self._flagged:
            parts.append(np.ones((len(parts[0]), 1)))
        return np.concatenate(parts, axis=1, dtype="float32")

    def query(self, condition: Any, label: Any) -> tuple[np.ndarray, bool]:
        """One encoded row for each condition asked for, and whether several were passed."""
        vectors = labels = None
        many = np.ndim(label) > 0
        if condition is not None:
            vectors = checks.finite_rows("condition", np.atleast_1d(condition))
            is_column = self.vector_size == 1 and len(vectors) > 1
            many |= vectors.ndim > 1 or is_column
            vectors = flat(vectors) if vectors.ndim > 1 or is_column else vectors[None]
        if label is not None:
            labels = label_rows(np.atleast_1d(label), np.size(label))
        self.check(vectors, labels)
        if not self.width:
            return np.zeros((1, 0), "float32"), False
        if vectors is not None and labels is not None:
            n_rows = len(vectors) if len(labels) == 1 else len(labels)
            vectors, labels = per_row(vectors, n_rows), per_row(labels, n_rows)
        return self.encode(vectors, self.codes(labels)), many


def per_row(conditions: np.ndarray, n_rows: int) -> np.ndarray:
    if len(conditions) not in (1, n_rows):
        raise ValueError(
            f"Expected one condition, or one for each of the {n_rows} rows; got {len(conditions)}."
        )
    return np.broadcast_to(conditions, (n_rows, *conditions.shape[1:]))
