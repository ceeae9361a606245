"""Judge synthetic rows against real rows that the model has not seen."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.evaluation import table_measures as measures
from keras_gen.io.names import chosen_name
from keras_gen.io.writing import check_output
from keras_gen.seeds import generator
from keras_gen.tables.inference import infer_kind
from keras_gen.tables.source import as_frame

_LEAST_ROWS = 20
_MOST_ROWS = 10_000
_MOST_TRAINING_ROWS = 50_000
_MOST_PAIRED_COLUMNS = 100


@dataclass
class Usefulness:
    target: Any
    measure: str
    synthetic: float  # on held-out rows, of trees trained on synthetic rows
    real: float  # of trees trained on real rows


@dataclass
class Quality:
    c2st: float
    floor: float  # real rows against real rows
    shuffled: float  # real rows against themselves with each column shuffled
    n_rows: int
    column_distances: dict[Any, float]
    usefulness: Usefulness | None
    copying: measures.Copying | None
    features: measures.Features = field(repr=False)
    real: np.ndarray = field(repr=False)
    synthetic: np.ndarray = field(repr=False)

    @property
    def verdict(self) -> str:
        """ "good", "fair" or "fail"."""
        noise = 2 * np.sqrt(0.25 / (2 * self.n_rows))
        excess, shuffled = self.c2st - 0.5, self.shuffled - 0.5
        like_shuffled = shuffled > max(0.05, 1.5 * noise) and excess > max(shuffled * 0.6, noise)
        if like_shuffled or excess > 0.25 + noise or (self.copying and self.copying.flagged):
            return "fail"
        return "good" if excess <= max(0.05, noise) else "fair"

    @property
    def passed(self) -> bool:
        return self.verdict != "fail"

    def findings(self) -> list[str]:
        worst = max(self.column_distances, key=self.column_distances.__getitem__)
        lines = [
            f"A classifier tells synthetic from real rows {self.c2st:.1%} of the time "
            f"(real against real: {self.floor:.1%}; shuffled columns: {self.shuffled:.1%}; "
            f"{self.n_rows:,} rows each).",
            f"The column that differs most is {worst!r}, by {self.column_distances[worst]:.3f}.",
        ]
        if use := self.usefulness:
            lines.append(
                f"Predicting {use.target!r} on held-out rows: {use.measure} {use.synthetic:.3f} "
                f"when trained on synthetic rows, {use.real:.3f} on real rows."
            )
        if copy := self.copying:
            lines.append(
                f"{'Training rows are being copied' if copy.flagged else 'No sign of copying'}: "
                f"the nearest real row is a training row for {copy.nearest_share:.1%} of samples "
                f"({copy.expected_share:.1%} expected), and {copy.identical_share:.1%} equal one "
                f"({copy.real_identical_share:.1%} of held-out rows do)."
            )
        else:
            lines.append("Copying was not checked: that needs the training rows.")
        return lines

    def __str__(self) -> str:
        return "\n".join([f"Verdict: {self.verdict}", *self.findings()])

    def associations(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Cramér's V of each pair of columns, real and synthetic."""
        n, names = len(self.real), list(self.features.kinds)[:_MOST_PAIRED_COLUMNS]
        both = self.features.filled(np.concatenate([self.real, self.synthetic]))[:, : len(names)]
        real, synthetic = (
            pd.DataFrame(
                measures.associations(rows, both[:n], self.features.categorical), names, names
            )
            for rows in (both[:n], both[n : 2 * n])
        )
        return real, synthetic


def evaluate(
    model: Any,
    held_out: Any,
    train: Any = None,
    target: Any = None,
    report: str | Path | None = None,
    seed: int | None = 0,
    verbose: bool = True,
) -> Quality:
    """Compare a `TabularFlow`, or a DataFrame of synthetic rows, with `held_out` real rows.

    `train`, all the rows that the model was fitted on, adds a check for copying. `target` adds
    how well that column is predicted after training on synthetic rows. `report` is an HTML file.
    """
    if report is not None:
        check_output(report)
    real, train = as_frame(held_out), None if train is None else as_frame(train)
    if len(real) < _LEAST_ROWS:
        raise ValueError(f"Evaluating needs at least {_LEAST_ROWS} held-out rows; got {len(real)}.")
    kinds = _kinds(model, [real] if train is None else [real, train])
    if target is not None:
        target = chosen_name("target", target, kinds)
        if len(kinds) == 1:
            raise ValueError(f"There is no other column to predict {target!r} from.")

    rng, features = generator(seed), measures.Features.learn(real, kinds)
    n_wanted = int(np.clip(len(real if train is None else train), 1000, _MOST_ROWS))
    drawn = model if isinstance(model, pd.DataFrame) else model.sample(n_wanted, seed=seed)

    def rows(table: pd.DataFrame, share: float) -> np.ndarray:
        return features.matrix(table.iloc[rng.permutation(len(table))[: round(share * len(table))]])

    held, synthetic = rows(real, _MOST_ROWS / len(real)), rows(drawn, _MOST_ROWS / len(drawn))
    half = len(held) // 2
    learned, tested, copying = held[:half], held[half:], None
    if train is not None:
        learned, tested = rows(train, _MOST_TRAINING_ROWS / len(train)), held
        copying = measures.copying(
            features, synthetic, learned, rows(real, len(learned) / len(train))
        )
    usefulness = None
    if target is not None:
        place, n = list(kinds).index(target), min(len(learned), len(synthetic))
        results = (
            measures.usefulness(features, place, x[:n], tested) for x in (synthetic, learned)
        )
        usefulness = Usefulness(target, "accuracy" if target in features.levels else "R²", *results)

    filled = features.filled(np.concatenate([held, synthetic])).T
    distances = {
        name: measures.column_distance(
            values[: len(held)], values[len(held) :], name in features.levels
        )
        for name, values in zip(kinds, filled)
    }
    c2st, floor = features.accuracy(held, synthetic), features.accuracy(tested, learned)
    shuffled = features.accuracy(tested, rng.permuted(learned, axis=0))
    n_rows = min(len(held), len(synthetic))
    quality = Quality(
        c2st, floor, shuffled, n_rows, distances, usefulness, copying, features, held, synthetic
    )
    if verbose:
        print(quality)
    if report is not None:
        from keras_gen.evaluation.report import write_report

        write_report(quality, report)
    return quality


def _kinds(model: Any, tables: list[pd.DataFrame]) -> dict[Any, str]:
    if isinstance(model, pd.DataFrame):
        for table in tables:
            if missing := [name for name in as_frame(model) if name not in table]:
                raise ValueError(f"The real rows lack the columns {checks.listing(missing)}.")
        kinds = {name: infer_kind(tables[-1][name]) for name in model}
    elif hasattr(type(model), "column_types"):
        kinds = model.column_types
        for table in tables:
            model.state.encoding.require_columns(table)
    else:
        raise ValueError(
            f"evaluate takes a TabularFlow or a DataFrame; got {type(model).__name__}."
        )
    return {name: kind for name, kind in kinds.items() if kind != "ignore"}
