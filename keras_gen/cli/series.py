"""The commands on time series."""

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
    if args.model in (None, *_NAMED):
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
    if name == "wavenet":
        return kg.WaveNet(args.season, seed=args.seed)
    return kg.CausalConvAR(season=args.season, seed=args.seed)


def _better_model(args: Namespace, panel: Panel) -> str:
    from keras_gen.cli.progress import with_progress

    shortest = int(panel.lengths.min())
    horizon = max(min(args.horizon, shortest // 5), 1)
    windows = min(max(shortest // (5 * horizon), 1), max(30 // len(panel.series), 1), 8)
    losses, refusals = {}, []
    for name in _NAMED:
        try:
            fit = with_progress(f"Validating {name}")
            model = _new_model(name, args)
            result = kg.backtest(model, panel, horizon, windows, seed=args.seed, season=1, fit=fit)
            losses[name] = result.summary["wQL"].fillna(0).iloc[0]
        except ValueError as refusal:
            refusals.append(f" {name} could not be validated: {refusal}")
    best = min(losses, key=losses.__getitem__, default="ar")
    figures = "".join(f" {name}: wQL {loss:.4g}." for name, loss in losses.items())
    say(f"Picked {best}, on the last {windows} × {horizon} values.{figures}{''.join(refusals)}")
    return best


def forecast(args: Namespace) -> None:
    _check_sizes(args)
    check_outputs(args, table=args.out, model=args.save, picture=args.plot)
    model = _saved_model(args)
    panel, future = _read_series(args, model)
    checks.result_size(len(panel.series), args.paths, args.horizon)
    if model is None:
        from keras_gen.series.future import future_covariates

        future_covariates(future, panel, panel.schema, args.horizon)  # refuse before training
        model = _trained(args.model or _better_model(args, panel), args, panel)
    if args.save:
        model.save(args.save)
    options = {"future": future, "nonnegative": not args.allow_negative}
    result = model.forecast(panel, args.horizon, args.paths, args.seed, **options)
    if args.plot:
        save_picture(result.plot(), args.plot)
    write_table([result.to_frame(list(itertools.chain(*args.quantiles)))], args.out)


def _trained(name: str, args: Namespace, panel: Panel) -> Any:
    from keras_gen.cli.progress import with_progress
    from keras_gen.cli.resuming import fit_resumably

    model = _new_model(name, args)
    if name == "ar":
        say(f"Solved an autoregression of order {model.solve(panel).order}.")
    elif args.save:
        fingerprint = b"".join(s.values.tobytes() + s.covariates.tobytes() for s in panel.series)
        fit_resumably(model, panel, args, fingerprint, args.save)
    else:
        model.fit(panel, **with_progress("Training"))
    return model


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
