"""From a table to its encoding, the size of the network, and a training plan."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.flow.networks import choose_frequencies
from keras_gen.flow.recipe import default_steps, likelihood_weights
from keras_gen.io import large
from keras_gen.io.names import chosen_name
from keras_gen.io.reading import read_table
from keras_gen.tabular.dataset import TableDataset
from keras_gen.tabular.encoding import Encoding
from keras_gen.tabular.inference import infer_kind, learn_column
from keras_gen.training.losses import loss_on
from keras_gen.training.plan import Job, Plan, adam, epoch_length
from keras_gen.training.rows import rows_to_watch

Model = Any  # a TabularFlow, which imports this module
_LEAST_ROWS = 5


@dataclass
class TableLayout:
    """Saved with the weights."""

    encoding: Encoding
    n_units: int
    n_layers: int
    log_shares: np.ndarray  # of each level of each slot
    frequencies: np.ndarray | None


def as_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, np.ndarray) and table.ndim > 2:
        raise ValueError(f"A table has rows and columns; got an array of shape {table.shape}.")
    frame = read_table(table) if isinstance(table, str | Path) else pd.DataFrame(table)
    if frame.empty:
        raise ValueError(f"The table is empty: its shape is {frame.shape}.")
    checks.count("The number of columns", frame.shape[1], checks.MAX_COLUMNS)
    if frame.columns.has_duplicates:
        raise ValueError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}.")
    if odd := [name for name in frame if not isinstance(checks.plain(name), str | int)]:
        raise ValueError(f"Column names must be text or whole numbers; got {odd[0]!r}.")
    return frame


def learn_encoding(table: pd.DataFrame, types: dict[Any, str]) -> Encoding:
    kinds = {chosen_name("column", name, table.columns): kind for name, kind in types.items()}
    kinds = {checks.plain(name): kinds.get(name) or infer_kind(table[name]) for name in table}
    columns = [learn_column(table[name], kind) for name, kind in kinds.items() if kind != "ignore"]
    encoding = Encoding(columns, [name for name, kind in kinds.items() if kind == "ignore"])
    encoding.check_size()
    return encoding


def plan_table(model: Model, job: Job) -> Plan:
    streamed = large.is_parquet(job.data)
    table = as_frame(large.parquet_sample(job.data) if streamed else job.data)
    if len(table) < _LEAST_ROWS:
        raise ValueError(f"The table has {len(table)} rows; at least {_LEAST_ROWS} are needed.")
    encoding = model.learned.encoding if model.built else learn_encoding(table, model.types)
    encoding.require_columns(table)
    if streamed:
        codes = large.spill(map(encoding.codes, large.parquet_parts(job.data)))
    else:
        codes = encoding.codes(table)
    if not model.built:
        model.adopt(_layout(model, encoding, codes))

    n_rows = len(codes)
    steps = max(int(default_steps(n_rows, False) * (1.8 if encoding.is_small else 0.95)), 2000)
    batch_size = job.batch_size or (512 if n_rows > 1000 else 256)
    data = TableDataset(encoding, codes, batch_size, epoch_length(steps), model.seed)
    # Decay lets a small table train long enough to learn dependence without being memorised.
    plan = Plan(data, steps, adam(0.005, weight_decay=min(240 / n_rows, 2)), tolerance=0.015)
    if job.validation_data is not None:
        plan.validation = held_out(model, job.validation_data)
    if watched := rows_to_watch(plan, job, n_rows * encoding.n_slots < model.count_params()):
        weights = [likelihood_weights(late=True)] if data.averages else []
        plan.score = loss_on(model, watched, *weights)
    return plan


def held_out(model: Model, table: Any) -> TableDataset:
    encoding, frame = model.learned.encoding, as_frame(table)
    encoding.require_columns(frame)
    return TableDataset(encoding, encoding.codes(frame)).for_validation()


def _layout(model: Model, encoding: Encoding, codes: np.ndarray) -> TableLayout:
    sample = codes[:: len(codes) * encoding.size // 2**24 + 1]
    vectors, n = encoding.vectors(sample, np.random.default_rng(0)), len(encoding.numeric)
    log_shares = np.log((vectors[:, n:].sum(axis=0) + 0.5) / len(vectors))
    frequencies = choose_frequencies(vectors[:, :n]) if n > 1 and encoding.is_small else None
    if encoding.size <= 4:
        units, layers = 64, 4
    elif len(codes) < 5000 or encoding.is_small:
        units, layers = 96, 3
    else:
        units, layers = 192, 3
    units = max(units, min(32 * math.ceil(1.5 * encoding.n_slots / 32), 1024))
    return TableLayout(
        encoding, model.n_units or units, model.n_layers or layers, log_shares, frequencies
    )
