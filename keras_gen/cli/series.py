"""The commands on time series."""

import contextlib
import itertools
from argparse import Namespace
from typing import Any

import pandas as pd

import keras_gen as kg
from keras_gen import checks
from keras_gen.cli.files import check_outputs, given_types, read, save_picture, say
from keras_gen.cli.roles import column_roles
from keras_gen.io.writing import write_table
from keras_gen.series.inputs import as_panel
from keras_gen.series.panel import Panel

_NAMED = ("ar", "wavenet")


def _check_sizes(args: Namespace) -> None:
    checks.count("--horizon", args.horizon, checks.MAX_HORIZON)
    checks.count("--paths", args.paths, checks.MAX_PATHS)
    checks.optional_count("--season", args.season, checks.MAX_ORDER)


def _saved_model(args: Namespace) -> Any:
    if args.model in _NAMED:
        return None
    if not args.model.endswith(".keras"):
        checks.option("--model", args.model, (*_NAMED, "FILE.keras"))
    model = kg.load(args.model)
    if not hasattr(model, "forecast"):
        raise ValueError(f"{args.model} holds a {type(model).__name__}, which does not forecast.")
    return model


def _read_series(args: Namespace, saved: Any) -> tuple[Panel, pd.DataFrame | None]:
    schema = saved and saved.schema
    given = {key: getattr(args, key) for key in ("time", "value", "id") if getattr(args, key)}
    remembered = schema.columns if schema else {}
    names = [
        "ds",
        "y",
        "unique_id",
        *given.values(),
        *(v for v in remembered.values() if isinstance(v, str)),
    ]
    table = read(args, args.table, names)
    table = table.drop(
        columns=[n for n, kind in given_types(args).items() if kind == "ignore"], errors="ignore"
    )
    future = read(args, args.future, list(table)) if getattr(args, "future", None) else None
    usable = {
        key: name for key, name in remembered.items() if not isinstance(name, str) or name in table
    }
    table, roles = column_roles(table, {**usable, **given}, future)
    return as_panel(table, schema, **roles), future


def _new_model(name: str, args: Namespace) -> Any:
    kind = kg.CausalConvAR if name == "ar" else kg.WaveNet
    return kind(season=args.season, seed=args.seed)


def forecast(args: Namespace) -> None:
    _check_sizes(args)
    check_outputs(args, table=args.out, model=args.save, picture=args.plot)
    saved = _saved_model(args)
    panel, future = _read_series(args, saved)
    model = saved or _new_model(args.model, args)

    from keras_gen.cli.progress import with_progress
    from keras_gen.cli.resuming import resumable

    training: Any = contextlib.nullcontext(with_progress("Training"))
    if args.save:
        fingerprint = b"".join(s.values.tobytes() + s.covariates.tobytes() for s in panel.series)
        training = resumable(model, args, fingerprint, args.save)
    with training as options:
        options.update(future=future, nonnegative=not args.allow_negative, model=model)
        result = kg.forecast(panel, args.horizon, args.paths, args.seed, **options)
        say(result.method)
        if args.save and not model.has_state:  # so that the file knows the columns and the season
            model.adapt(panel)
    if args.plot:
        save_picture(result.plot(), args.plot)
    write_table([result.to_frame(list(itertools.chain(*args.quantiles)))], args.out)


def backtest(args: Namespace) -> None:
    _check_sizes(args)
    check_outputs(args, table=args.out, picture=args.plot)
    saved = _saved_model(args)
    panel, _ = _read_series(args, saved)

    from keras_gen.cli.progress import with_progress

    result = kg.backtest(
        saved or _new_model(args.model, args),
        panel,
        args.horizon,
        args.windows,
        args.paths,
        args.seed,
        season=args.season,
        nonnegative=not args.allow_negative,
        fit=with_progress("Training"),
    )
    if args.plot:
        save_picture(result.plot(), args.plot)
    write_table(
        [(result.by_horizon if args.by_horizon else result.summary).round(6).reset_index()],
        args.out,
    )
