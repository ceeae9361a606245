"""Turns vectors, class labels, sets and series into the inputs of a network."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.flows.arrays import Array, flat, is_tensor, library, like, numbers, per_row
from keras_gen.flows.novelty import NovelConditionWarning, Novelty
from keras_gen.flows.observations import Observations, statistics
from keras_gen.flows.scaling import Scaler, extremes, representative_rows

Inputs = dict[str, Array]
_SAMPLE_ROWS, _SAMPLE_VALUES = 10_000, 2**22


def label_rows(label: Any, n_rows: int) -> np.ndarray | None:
    if label is None:
        return None
    label = np.asarray(label)
    if label.ndim != 1:
        raise ValueError(f"label must hold one class per row; got shape {label.shape}.")
    if pd.isna(label).any():
        raise ValueError(f"label is missing (NaN) in row {np.argmax(pd.isna(label))}.")
    return checks.one_per_row("label", label, n_rows)


@dataclass(frozen=True)
class Summarised:
    """How observations reach a summary network."""

    kind: str  # "set", "series", or "own" for a user's layer
    shape: tuple[int, ...]  # of the longest
    masked: bool  # whether their lengths may differ
    scaler: Scaler  # along the last axis

    @classmethod
    def learn(cls, kind: str, given: Observations, standardize: bool) -> "Summarised":
        masked = kind != "own" or given.lengths is not None
        given = given.with_channels() if masked else given
        values = given.values if given.values.ndim > 1 else given.values[:, None]
        pooled = values[given.mask > 0] if masked else values.reshape(-1, values.shape[-1])
        scaler = Scaler.of(pooled) if standardize else Scaler.identity(pooled.shape[1])
        return cls(kind, values.shape[1:], masked, scaler)

    def checked(self, given: Observations) -> Observations:
        """With the axes that the network has."""
        if len(given.values.shape) == len(self.shape) and self.shape[-1] == 1:
            given = replace(given, values=given.values[..., None])
        own = tuple(given.values.shape[1:])
        if own[self.masked :] != self.shape[self.masked :] or not own:
            wanted = ", ".join(map(str, ["length"] * self.masked + [*self.shape[self.masked :]]))
            raise ValueError(f"Each condition must have shape ({wanted}); got {own}.")
        if given.lengths is not None and not self.masked:
            raise ValueError(f"This flow's summary network takes only the shape {self.shape}.")
        if self.kind == "own" and own[0] > self.shape[0]:
            raise ValueError(f"This flow's summary network takes at most {self.shape[0]} values.")
        return given

    def is_one(self, condition: Any, values: Array) -> bool:
        """Whether `condition`, which reads as `values`, asks for a single distribution."""
        rank, one_channel = len(values.shape), self.shape[-1] == 1
        if rank != len(self.shape):
            return rank < len(self.shape)
        is_list = isinstance(condition, list | tuple) and isinstance(condition[0], np.ndarray)
        return not (one_channel and (values.shape[-1] > 1 or is_list))

    def inputs(self, given: Observations) -> Inputs:
        values = self.scaler.encode(given.values)
        if not self.masked:
            return {"observations": values}
        (mask,) = like(values, given.mask)
        return {"observations": values * mask[..., None], "mask": mask}

    def statistics(self, inputs: Inputs) -> Array:
        values = inputs["observations"]
        if len(self.shape) == 1:
            return values
        if self.masked:
            return statistics(values, inputs["mask"], ordered=self.kind != "set")
        values = values.reshape(len(values), -1, self.shape[-1])
        return statistics(values, np.ones(values.shape[:2]), ordered=True)


@dataclass(frozen=True)
class Conditions:
    """The layout of the input "condition": the scaled vector, the one-hot class, and a flag.

    All zeros means "none". Beside a summary network, the vector holds statistics of the inputs
    "observations" and "mask", unless the network is the user's.
    """

    scaler: Scaler | None
    classes: list[bool | int | float | str]
    dropout: float  # how often training hides the condition, for classifier-free guidance
    summarised: Summarised | None = None
    columns: list[str] | None = None
    novelty: Novelty | None = None

    @classmethod
    def learn(
        cls,
        given: Observations | None,
        labels: Any,
        dropout: float = 0.0,
        standardize: bool = False,
        summary: str | None = None,
    ) -> "Conditions":
        classes = [] if labels is None else [checks.plain(name) for name in pd.unique(labels)]
        checks.count("The number of classes", len(classes), checks.MAX_CATEGORIES, least=0)
        self = cls(None, sorted(classes, key=str), dropout)
        if given is None:
            return self
        if summary:
            size = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // given.values[0].size, 1000))
            sample = given[np.sort(np.random.default_rng(0).permutation(len(given))[:size])]
            self = replace(self, summarised=Summarised.learn(summary, sample, standardize))
        vectors = self.vectors(sample if summary else given)
        if not standardize:
            return replace(self, scaler=Scaler.identity(vectors.shape[1]), columns=given.columns)
        scaler = Scaler.of(vectors)
        z = scaler.encode(representative_rows(vectors)[:_SAMPLE_ROWS])
        novelty = Novelty.learn(z, scaler.encode(extremes(vectors)))
        return replace(self, scaler=scaler, columns=given.columns, novelty=novelty)

    @property
    def vector_size(self) -> int:
        is_own = self.summarised and self.summarised.kind == "own"
        return 0 if self.scaler is None or is_own else len(self.scaler.centre)

    @property
    def _flagged(self) -> bool:
        needed = self.summarised is not None or (self.dropout > 0 and self.vector_size > 0)
        return needed and not self.classes

    @property
    def width(self) -> int:
        return self.vector_size + len(self.classes) + self._flagged

    def checked(self, given: Observations | None, labels: Any) -> Observations | None:
        """`given` in the form that the rest takes."""
        size = self.vector_size
        expected = "" if self.summarised else f" of shape ({size},) or (m, {size})"
        if given is None and self.scaler:
            raise ValueError(f"This flow is conditional: pass condition={expected}.")
        if labels is None and self.classes:
            raise ValueError(f"This flow needs label=, one of {checks.listing(self.classes)}.")
        if given is not None and not self.scaler:
            raise ValueError("This flow was trained without a condition, so it takes none.")
        if labels is not None and not self.classes:
            raise ValueError("This flow was trained without labels, so it takes no label.")
        if given is None:
            return None
        if self.summarised:
            return self.summarised.checked(given)
        if (own := self.vectors(given).shape[1]) != size:
            raise ValueError(f"condition must be{expected}; got {own} values for each.")
        return given

    def vectors(self, given: Observations) -> Array:
        """Unscaled."""
        if summarised := self.summarised:
            return summarised.statistics(summarised.inputs(summarised.checked(given)))
        if given.lengths is not None:
            raise ValueError(
                "These conditions differ in length, which needs a summary network: "
                "FlowMatching(summary='set') if their order means nothing, or else 'series'."
            )
        return flat(given.values)

    def codes(self, labels: np.ndarray | None) -> np.ndarray | None:
        if labels is None:
            return None
        codes = pd.Index(self.classes, dtype=object).get_indexer(labels.astype(object))
        if (codes < 0).any():
            checks.option("label", checks.plain(labels[np.argmin(codes)]), self.classes)
        return codes

    def encode(self, given: Observations | None, codes: np.ndarray | None) -> Inputs:
        inputs, parts = {}, []
        if given is not None and self.summarised:
            inputs = self.summarised.inputs(given)
        if given is not None and self.scaler and self.vector_size:
            vectors = self.summarised.statistics(inputs) if self.summarised else self.vectors(given)
            parts.append(self.scaler.encode(vectors))
        if codes is not None:
            parts.append(np.float32(codes[:, None] == np.arange(len(self.classes))))
        if self._flagged:
            parts.append(np.ones((1, 1)))
        if given is not None:
            parts = [per_row(part, given.values) for part in parts]
        return {**inputs, "condition": library(parts[0]).concatenate(parts, axis=1)}

    def query(self, condition: Any, label: Any) -> tuple[Inputs, bool]:
        """The inputs for each condition asked for, and whether several were passed."""
        given, many = (None, False) if condition is None else self._asked(condition)
        labels = None if label is None else label_rows(np.atleast_1d(label), np.size(label))
        given = self.checked(given, labels)
        if not self.width:
            return {}, False
        if given is not None and not is_tensor(given.values):
            self._warn_if_novel(given)
            if labels is not None and len(given) == 1:
                given = given[[0] * len(labels)]
            if self.summarised and self.summarised.masked:  # so that few lengths are compiled
                longest, is_own = given.values.shape[1], self.summarised.kind == "own"
                length = self.summarised.shape[0] if is_own else 2 ** (longest - 1).bit_length()
                given = given.padded(max(length, 16 * (not is_own)))
        return self.encode(given, self.codes(labels)), many or np.ndim(label) > 0

    def _asked(self, condition: Any) -> tuple[Observations, bool]:
        given = Observations.read(condition, self.columns)
        values = given.values if len(given.values.shape) else given.values[None]
        values = numbers("condition", values)
        if given.lengths is not None:
            checks.count("The length of each condition", given.lengths.min())
            return given, True
        if self.summarised:
            one = self.summarised.is_one(condition, values)
        else:
            one = len(values.shape) == 1 and (self.vector_size > 1 or values.shape[0] == 1)
        return replace(given, values=values[None] if one else values), not one

    def _warn_if_novel(self, given: Observations) -> None:
        if not (self.novelty and self.scaler):
            return
        vectors, constant = self.vectors(given), self.scaler.scale == 0
        flags = self.novelty.flags(self.scaler.encode(vectors))
        flags |= ~np.isclose(vectors[:, constant], self.scaler.centre[constant], atol=0).all(axis=1)
        if flags.any():
            which = (
                f"Of {len(flags)} conditions, {flags.sum()} (first: number {flags.argmax()}) are"
            )
            warnings.warn(
                f"{'The condition is' if len(flags) == 1 else which} unlike any that the flow was "
                "trained on, so its answer is a guess. Check the units and the length, or widen "
                "the prior or the simulator.",
                NovelConditionWarning,
                stacklevel=2,
            )
