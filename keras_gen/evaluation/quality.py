"""Judge synthetic rows against real rows that the model has not seen."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.evaluation import table_faults as faults
from keras_gen.evaluation import table_measures as measures
from keras_gen.io.names import chosen_name
from keras_gen.io.writing import check_output
from keras_gen.seeds import generator
from keras_gen.tables.holders import MIN_COUNT
from keras_gen.tables.schema import Schema, learn_schema
from keras_gen.tables.source import Source, as_frame

_LEAST_ROWS = 20
_MOST_ROWS = 10_000
_MOST_TRAINING_ROWS = 50_000
_MOST_PAIRED_COLUMNS = 40  # more cannot be labelled in a picture
_EXAMPLES = 5
_SHOWN_FAULTS = 5


@dataclass
class Usefulness:
    """How well boosted trees predict one column of the held-out rows.

    Attributes:
        target: The column.
        measure: "AUC" for a category, else "R²".
        synthetic: The score after training on synthetic rows.
        real: The score after training on as many real rows.
    """

    target: Any
    measure: str
    synthetic: float
    real: float


@dataclass
class Quality:
    """What `evaluate` found. Print it for the verdict and the findings.

    Attributes:
        c2st: How often a classifier tells synthetic from held-out rows; 0.5 is ideal.
        floor: The same for real rows against real rows.
        shuffled: The same for real rows against real rows with each column shuffled.
        n_rows: On each side of the classifier; people, where rows repeat them.
        column_distances: From 0 to 1, by column: total variation for categories, else the
            Kolmogorov-Smirnov distance.
        usefulness: A `Usefulness`, if there was a `target`.
        copying: A `Copying`, if the training rows were given.
        rules: A `RuleCheck` for each rule found in the real rows.
        leaks: A `Leak` for each column that holds real identifiers, rare values or extremes.
        examples: Five synthetic rows without what they leak; none if rows are copied.
        features: How rows became the numbers that were compared.
        real: Those numbers, for the real rows.
        synthetic: Likewise.

    Example:
        >>> x = np.random.default_rng(0).normal(size=600)
        >>> real = pd.DataFrame({"x": x, "sign": np.where(x > 0, "up", "down")})
        >>> shuffled = real[:300].assign(x=x[:300][::-1])
        >>> quality = kg.evaluate(shuffled, real[300:], verbose=False)
        >>> quality.c2st > 0.6
        True
    """

    c2st: float
    floor: float
    shuffled: float
    n_rows: int
    column_distances: dict[Any, float]
    usefulness: Usefulness | None
    copying: measures.Copying | None
    rules: list[faults.RuleCheck]
    leaks: list[faults.Leak]
    examples: pd.DataFrame = field(repr=False)
    features: measures.Features = field(repr=False)
    real: np.ndarray = field(repr=False)
    synthetic: np.ndarray = field(repr=False)

    @property
    def verdict(self) -> str:
        """All checks in one word.

        Returns:
            "good", "fair" or "fail".

        Example:
            >>> quality.verdict
            'fail'
        """
        noise = 2 * np.sqrt(0.25 / (2 * self.n_rows))
        excess, shuffled = self.c2st - 0.5, self.shuffled - 0.5
        differs = excess > max(0.05, noise)
        like_shuffled = differs and shuffled > max(0.05, 1.5 * noise) and excess > 0.6 * shuffled
        found: list[faults.RuleCheck | faults.Leak] = [*self.broken_rules, *self.leaks]
        copied = self.copying and self.copying.flagged
        if like_shuffled or excess > 0.25 + noise or copied or any(f.is_grave for f in found):
            return "fail"
        return "fair" if differs or found else "good"

    @property
    def broken_rules(self) -> list[faults.RuleCheck]:
        """The rules that synthetic rows break clearly more often than real ones.

        Returns:
            A list of `RuleCheck`, the most broken first.

        Example:
            >>> [rule.text for rule in quality.broken_rules]
            ['sign is a band of x']
        """
        return sorted((r for r in self.rules if r.is_broken), key=lambda rule: -rule.synthetic)

    @property
    def passed(self) -> bool:
        """Whether the verdict is "good" or "fair".

        Returns:
            True or False.

        Example:
            >>> quality.passed
            False
        """
        return self.verdict != "fail"

    def findings(self) -> list[str]:
        """What is printed below the verdict.

        Returns:
            A list of sentences.

        Example:
            >>> quality.findings()[-1]
            'Copied rows and rare categories were not checked: that needs the training rows.'
        """
        worst = max(self.column_distances, key=self.column_distances.__getitem__)
        lines = [
            f"A classifier tells synthetic from real rows {self.c2st:.1%} of the time "
            f"(real against real: {self.floor:.1%}; shuffled columns: {self.shuffled:.1%}; "
            f"{self.n_rows:,} rows each).",
            f"The column that differs most is {worst!r}, by {self.column_distances[worst]:.3f}.",
        ]
        for found, what in ((self.leaks, "columns leak"), (self.broken_rules, "rules are broken")):
            lines += map(str, found[:_SHOWN_FAULTS])
            lines += [f"In all, {len(found)} {what}."] * (len(found) > _SHOWN_FAULTS)
        if self.rules and not self.broken_rules:
            lines.append(f"The rules found in the real rows are kept ({len(self.rules)} checked).")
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
            lines.append(
                "Copied rows and rare categories were not checked: that needs the training rows."
            )
        return lines

    def __str__(self) -> str:
        return "\n".join([f"Verdict: {self.verdict}", *self.findings()])

    def associations(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Cramér's V of each pair among the first 40 columns: 0 is independent, 1 determined.

        Returns:
            Two DataFrames of shape `(columns, columns)`: of the real and of the synthetic rows.

        Example:
            >>> [bool(v.loc["x", "sign"] > 0.5) for v in quality.associations()]
            [True, False]
        """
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
    """Judge synthetic rows against real rows that their maker has not seen.

    Columns that only one side has are ignored.

    Args:
        model: A `TabularFlow`, or a DataFrame of synthetic rows from anywhere.
        held_out: At least 20 real rows, as a DataFrame or the path of a file.
        train: All the rows that the model was fitted on. They add checks for copied rows and
            rare categories.
        target: A column. It adds how well that is predicted after training on synthetic rows.
        report: The path of an HTML page to write.
        seed: Fixes the samples, and the choice of rows.
        verbose: Whether to print the verdict and the findings.

    Returns:
        A `Quality`.

    Example:
        >>> penguins = kg.datasets.penguins().sample(frac=1, random_state=0)
        >>> train, held_out = penguins[:250], penguins[250:]
        >>> copy = kg.evaluate(train, held_out, train, verbose=False)  # a cheat
        >>> copy.verdict, copy.copying.flagged
        ('fail', True)
    """
    if report is not None:
        check_output(report)
    real, train = as_frame(held_out), None if train is None else as_frame(train)
    if len(real) < _LEAST_ROWS:
        raise ValueError(f"Evaluating needs at least {_LEAST_ROWS} held-out rows; got {len(real)}.")
    reference, rng = real if train is None else train, generator(seed)
    names, types = _columns(model, [real, reference])
    n_wanted = int(np.clip(len(reference), 1000, _MOST_ROWS))
    drawn = (
        as_frame(model) if isinstance(model, pd.DataFrame) else model.sample(n_wanted, seed=seed)
    )
    min_count = MIN_COUNT if isinstance(model, pd.DataFrame) else model.min_count
    min_count = min(min_count, len(reference) // 2)
    encoding, schema = learn_schema(Source.of(reference), types, min_count, ["auto"], names)
    kinds = {column.name: column for column in encoding.visible}
    if target is not None:
        target = chosen_name("target", target, kinds)
        if len(kinds) == 1:
            raise ValueError(f"There is no other column to predict {target!r} from.")

    def some(table: pd.DataFrame, n: float) -> pd.DataFrame:
        return table.iloc[rng.permutation(len(table))[: round(n)]]

    tables = [some(real, _MOST_ROWS), some(drawn, _MOST_ROWS)]
    tables += [] if train is None else [some(train, _MOST_TRAINING_ROWS)]
    features, people = measures.Features.learn(tables, kinds), _people(schema, tables)
    held, synthetic, *others = map(features.matrix, tables)
    half, copying = len(held) // 2, None
    learned, tested = held[:half], held[half:]
    real_people = people and (people[0][half:], people[0][:half])
    if train is not None:
        learned, tested, real_people = others[0], held, people and (people[0], people[2])
        beside = features.matrix(some(real, len(real) * len(learned) / len(train)))
        copying = measures.copying(features, synthetic, learned, beside)
    usefulness = None
    if target is not None:
        place, n = list(kinds).index(target), min(len(learned), len(synthetic))
        results = (
            measures.usefulness(features, place, x[:n], tested) for x in (synthetic, learned)
        )
        usefulness = Usefulness(target, "AUC" if target in features.levels else "R²", *results)

    filled = features.filled(np.concatenate([held, synthetic])).T
    distances = {
        name: measures.column_distance(x[: len(held)], x[len(held) :], name in features.levels)
        for name, x in zip(kinds, filled)
    }
    c2st = features.accuracy(held, synthetic, people and people[:2])
    floor = features.accuracy(tested, learned, real_people)
    shuffled = features.accuracy(tested, rng.permuted(learned, axis=0), real_people)
    n_rows = min(len(held), len(synthetic), len(np.unique(people[0])) if people else len(held))
    rules = faults.rule_checks(encoding, schema, reference, drawn)
    leaks = faults.leaks(
        encoding, schema, min_count, reference, None if train is None else real, drawn
    )
    examples = _examples(drawn, schema, leaks)[: 0 if copying and copying.flagged else None]
    quality = Quality(
        c2st,
        floor,
        shuffled,
        n_rows,
        distances,
        usefulness,
        copying,
        rules,
        leaks,
        examples,
        features,
        held,
        synthetic,
    )
    if verbose:
        print(quality)
    if report is not None:
        from keras_gen.evaluation.report import write_report

        write_report(quality, report)
    return quality


def _columns(model: Any, tables: list[pd.DataFrame]) -> tuple[list[Any], dict[Any, str]]:
    """The columns to compare, and the types that are known."""
    if isinstance(model, pd.DataFrame):
        if not (names := [name for name in model if all(name in table for table in tables)]):
            raise ValueError(f"The real rows lack the columns {checks.listing(list(model))}.")
        return names, {}
    if not hasattr(type(model), "column_types"):
        raise ValueError(
            f"evaluate takes a TabularFlow or a DataFrame; got {type(model).__name__}."
        )
    for table in tables:
        model.state.encoding.require_columns(table, allow_extra=True)
    types = {name: kind for name, kind in model.column_types.items() if name in tables[-1]}
    names = [name for name, kind in types.items() if kind != "ignore"]
    return names, {} if model.state.is_old else types  # it took identifiers for categories


def _people(schema: Schema, tables: list[pd.DataFrame]) -> list[np.ndarray] | None:
    """The person behind each row, numbered across the tables, if the real rows repeat people."""
    keys = [table.reindex(columns=schema.person).astype(object) for table in tables]
    people = schema.people(pd.concat(keys, ignore_index=True))
    if people is None or not 3 <= len(np.unique(people[: len(keys[0])])) < 0.9 * len(keys[0]):
        return None
    return np.split(people, np.cumsum([len(table) for table in tables])[:-1])


def _examples(drawn: pd.DataFrame, schema: Schema, leaks: list[faults.Leak]) -> pd.DataFrame:
    rows = drawn.iloc[:_EXAMPLES][[name for name in schema.names if name in drawn]].astype(object)
    for leak in leaks:
        if leak.column in rows:
            rows[leak.column] = rows[leak.column].mask(
                leak.rows[:_EXAMPLES], "(real, so not shown)"
            )
    return rows
