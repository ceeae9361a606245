"""The commands on tables."""

import itertools
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import keras_gen as kg
from keras_gen import checks
from keras_gen.cli.files import check_outputs, given_types, read, read_given, say
from keras_gen.io.large import is_parquet
from keras_gen.io.names import chosen_name
from keras_gen.io.writing import write_table

_PART_ROWS = 2**17
_USUAL_ROWS = 1000


def fit(args: Namespace) -> None:
    check_outputs(args, model=args.out)
    checks.optional_count("--epochs", args.epochs)
    checks.count("--min-count", args.min_count)
    rules = [text for text in args.rules or ["auto"] if text != "none"]
    types, source = given_types(args), Path(args.table)
    if is_parquet(source) and source.is_file():  # read in parts
        data, fingerprint = source, f"{source.stat().st_size} {source.stat().st_mtime}".encode()
    else:
        data = read(args, args.table)
        fingerprint = (
            pd.util.hash_pandas_object(data).to_numpy().tobytes() + str(list(data)).encode()
        )

    from keras_gen.cli.resuming import resumable

    model = kg.TabularFlow(types, seed=args.seed, min_count=args.min_count, rules=rules)
    with resumable(model, args, fingerprint, args.out) as options:
        model.fit(data, epochs=args.epochs, **options)
    say(f"Saved {args.out}")


def _load(args: Namespace, points_too: bool = False) -> Any:
    model = kg.load(args.model)
    if not isinstance(model, (kg.TabularFlow, kg.FlowMatching) if points_too else kg.TabularFlow):
        raise ValueError(
            f"{args.command} needs a model of a table, from `keras-gen fit`; {args.model} holds "
            f"a {type(model).__name__}."
        )
    return model


def _columns(model: Any) -> dict[str, Any]:
    """How to read a file for this model. It reads times, and dates such as 20240131, itself."""
    types = getattr(model, "column_types", {})
    for column in model.state.encoding.columns if types else ():
        if column.notation:
            types[column.name] = "category" if column.dtype in ("str", "object") else "integer"
    return {"names": list(types), "types": types}


def sample(args: Namespace) -> None:
    check_outputs(args, table=args.out)
    checks.optional_count("-n", args.n, checks.MAX_SAMPLES)
    model = _load(args, points_too=not (args.given or args.table))
    if not isinstance(model, kg.TabularFlow):
        return write_table(_point_parts(model, args.n or _USUAL_ROWS, args.seed), args.out)
    given = _given(model, args.given)
    if args.table:
        rows = read(args, args.table, **_columns(model))
        for name, value in given.items():
            rows[name] = pd.Series([value] * len(rows), rows.index, object)
        return write_table(model.sample_parts(args.n, rows, args.seed), args.out)
    write_table(model.sample_parts(args.n or _USUAL_ROWS, given, args.seed), args.out)


def _given(model: Any, pairs: list[tuple[str, str]]) -> dict[Any, Any]:
    """Several values of a column are a list, and LOW..HIGH is a range where there is an order."""
    types, values = model.column_types, defaultdict(list)
    for label, text in pairs:
        name = chosen_name("column", label, types)
        is_range = ".." in text and types[name] in ("number", "integer", "date", "time")
        value = tuple(end or None for end in text.split("..")) if is_range else text or None
        values[name].append(value)
    for name, own in values.items():
        if len(own) > 1 and any(isinstance(value, tuple) for value in own):
            raise ValueError(f"--given takes one range for {name!r}, or else several values.")
    return {name: own if len(own) > 1 else own[0] for name, own in values.items()}


def _point_parts(flow: Any, n: int, seed: int | None) -> Iterator[pd.DataFrame]:
    rng = np.random.default_rng(seed)
    for start in range(0, n, _PART_ROWS):
        points = flow.sample(min(_PART_ROWS, n - start), seed=rng)
        names = flow.columns or [f"column_{i + 1}" for i in range(points[0].size)]
        yield pd.DataFrame(points.reshape(len(points), -1), columns=names)


def impute(args: Namespace) -> None:
    check_outputs(args, table=args.out)
    model = _load(args)
    given = read_given(args, args.table, **_columns(model))
    filled = model.impute(given.table, args.draws, args.seed)
    if args.draws is None:
        filled = [filled]
    else:
        filled = [_with_column(copy, "draw", draw) for draw, copy in enumerate(filled, start=1)]
    write_table((given.restore(copy, args.out) for copy in filled), args.out)


def score(args: Namespace) -> None:
    check_outputs(args, table=args.out)
    model = _load(args, points_too=True)
    given = read_given(args, args.table, **_columns(model))
    table, scores, is_table = given.table, {}, isinstance(model, kg.TabularFlow)
    if not is_table or not model.why_no_density or model.state.is_old:
        scores["log_density"] = model.log_prob(table, seed=args.seed or 0)
    if is_table and not model.state.is_old:
        scores["surprise"] = model.surprise(table)
    for name, values in scores.items():
        table = _with_column(table, name, values)
    write_table([given.restore(table, args.out)], args.out)


def _with_column(table: pd.DataFrame, name: str, values: Any) -> pd.DataFrame:
    while name in table:  # never in place of the user's own column
        name += "_"
    return table.assign(**{name: values})


def evaluate(args: Namespace) -> None:
    if args.report is None:  # a file that the user did not name is never replaced
        names = (f"report-{n}.html" if n > 1 else "report.html" for n in itertools.count(1))
        args.report = next(name for name in names if not Path(name).exists())
    check_outputs(args, report=args.report)
    model = _load(args)
    held_out, train = (
        path and read(args, path, **_columns(model)) for path in (args.table, args.train)
    )
    kg.evaluate(model, held_out, train, args.target, args.report, args.seed or 0)
    say(f"Wrote {args.report}")
