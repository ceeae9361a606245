"""The commands on time series."""

import contextlib
import hashlib
import itertools
import re
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd

import keras_gen as kg
from keras_gen import checks
from keras_gen.cli.arguments import make_parser
from keras_gen.cli.arguments.series import settle
from keras_gen.cli.files import check_outputs, given_types, read, save_picture, say
from keras_gen.io.large import is_parquet
from keras_gen.io.writing import write_table
from keras_gen.series.forecast import Forecast
from keras_gen.series.future import known_columns
from keras_gen.series.inputs import TIMING
from keras_gen.series.panel import Panel
from keras_gen.series.roles import NAMING, listed

_NAMED = ("ar", "wavenet")
_KEYWORD = re.compile(rf"(?<= )({'|'.join([*NAMING, *TIMING, 'future'])})=(?=[\s',.]|$)('?)")


def _command(work: Callable[[Namespace], None]) -> Callable[[Namespace], None]:
    """It is given its file and its columns, and its errors name flags in place of keywords."""

    def run(args: Namespace) -> None:
        settle(args)
        if args.table is None:
            make_parser().error("the following arguments are required: SERIES")
        try:
            work(args)
        except ValueError as error:
            raise ValueError(_KEYWORD.sub(_flag, str(error))) from error

    return run


def _flag(keyword: re.Match) -> str:
    return f"--{keyword[1].replace('_', '-')} {keyword[2]}".rstrip()


def _model(args: Namespace) -> Any:
    checks.count("--horizon", getattr(args, "horizon", 1), checks.MAX_HORIZON)
    checks.count("--paths", getattr(args, "paths", 1), checks.MAX_PATHS)
    checks.optional_count("--season", args.season, checks.MAX_ORDER)
    if args.model in _NAMED:
        kind = kg.CausalConvAR if args.model == "ar" else kg.WaveNet
        return kind(season=args.season, seed=args.seed)
    if not args.model.endswith(".keras"):
        checks.option("--model", args.model, (*_NAMED, "FILE.keras"))
    model = kg.load(args.model)
    if not hasattr(model, "forecast"):
        raise ValueError(f"{args.model} holds a {type(model).__name__}, which does not forecast.")
    return model


def _read_series(args: Namespace, model: Any) -> tuple[Panel, pd.DataFrame | None]:
    given = {key: value for key in (*NAMING, *TIMING) if (value := getattr(args, key, None))}
    remembered = model.schema.columns if model.schema else {}
    names = [n for roles in (remembered, given) for key in NAMING for n in listed(roles.get(key))]
    names += ["ds", "y", "unique_id"]
    table: Any = args.table  # read in parts, whatever its size
    if args.type or not is_parquet(table):
        ignored = [name for name, kind in given_types(args).items() if kind == "ignore"]
        table = read(args, args.table, names).drop(columns=ignored, errors="ignore")
        names = list(table)
    future = read(args, args.future, names) if getattr(args, "future", None) else None
    panel = model.panel(table, known=known_columns(future), **given)
    if found := [f"{key} = {value!r}" for key, value in panel.columns.items() if key not in given]:
        say(f"Columns: {', '.join(found)}")
    _report(panel.skipped)
    return panel, future


def _report(skipped: dict[Any, str]) -> None:
    for fault in itertools.islice(skipped.values(), 20):
        say(f"Left out: {fault}")
    if len(skipped) > 20:
        say(f"Left out: {len(skipped) - 20:,} more series.")


@_command
def forecast(args: Namespace) -> None:
    check_outputs(args, table=args.out, model=args.save, picture=args.plot)
    model = _model(args)
    panel, future = _read_series(args, model)

    from keras_gen.cli.progress import with_progress
    from keras_gen.cli.resuming import resumable
    from keras_gen.forecasting import Request

    request = Request.of(model, panel, args.horizon, args.paths, future, {})
    checks.optional_count("--steps", args.steps, args.horizon)
    for name in args.by or []:
        checks.option("id column", name, panel.id_columns)
    training: Any = contextlib.nullcontext(with_progress("Training"))
    if args.save:
        training = resumable(model, args, _fingerprint(panel), args.save)
    with training as options:
        say(request.prepare(**options))
        if args.save and not model.has_state:  # so that the file knows the columns and the season
            model.adapt(panel)

    summed, levels = args.by is not None or args.steps, list(itertools.chain(*args.quantiles))
    options = {"joint": bool(summed), "nonnegative": not args.allow_negative}
    parts: Iterable[Forecast] = request.forecasts(args.seed, whole=args.by is not None, **options)
    parts = (part.total(args.by, args.steps) if summed else part for part in parts)
    parts = _plotted(parts, args.plot) if args.plot else parts
    write_table((part.to_frame(levels) for part in parts), args.out)


def _fingerprint(panel: Panel) -> bytes:
    digest = hashlib.sha256()
    for series in panel.series:
        digest.update(series.values.tobytes() + series.covariates.tobytes())
    return digest.digest()


def _plotted(parts: Iterable[Forecast], path: str) -> Iterator[Forecast]:
    """The same parts. After the last, there is a picture of the largest series of all."""
    from keras_gen.plots.series import largest_fans

    fans, n_series = [], 0
    for part in parts:
        fans += part.fans()
        n_series += len(part.ids)
        yield part
    save_picture(largest_fans(fans, n_series), path)


@_command
def backtest(args: Namespace) -> None:
    check_outputs(args, table=args.out, picture=args.plot)
    model = _model(args)
    panel, _ = _read_series(args, model)

    from keras_gen.cli.progress import with_progress

    result = kg.backtest(
        None if args.model == "wavenet" else model,
        panel,
        args.horizon,
        args.windows,
        args.paths,
        args.seed,
        season=args.season,
        nonnegative=not args.allow_negative,
        fit=with_progress("Training"),
    )
    _report(
        {n: f"Series {n!r}. {why}" for n, why in result.skipped.items() if n not in panel.skipped}
    )
    if args.plot:
        save_picture(result.plot(), args.plot)
    table = getattr(result, args.show)
    write_table([table if args.show == "frame" else table.round(6).reset_index()], args.out)


@_command
def anomalies(args: Namespace) -> None:
    check_outputs(args, table=args.out, picture=args.plot)
    model = _model(args)
    panel, _ = _read_series(args, model)

    from keras_gen.cli.progress import with_progress

    found = kg.anomalies(panel, model=model, seed=args.seed or 0, **with_progress("Training"))
    chances = found["tail_probability"].dropna()
    say(
        f"{(chances < 0.01).sum():,} of {len(chances):,} values have a tail probability under "
        f"0.01; chance alone gives about {len(chances) / 100:,.0f}."
    )
    if args.plot:
        save_picture(kg.plots.anomalies(found), args.plot)
    write_table([found], args.out)
