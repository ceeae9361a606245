"""From a flow's arguments and its data to a layout and a training plan."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np

from keras_gen.flow.conditions import Conditions
from keras_gen.flow.dataset import CouplingDataset
from keras_gen.flow.networks import choose_frequencies, image_shape
from keras_gen.flow.recipe import (
    LOW_DIMENSION,
    Layout,
    default_steps,
    likelihood_weights,
    network_size,
)
from keras_gen.flow.scaling import Scaler, representative_rows
from keras_gen.training.losses import loss_on
from keras_gen.training.plan import Job, Plan, adam, epoch_length
from keras_gen.training.rows import rows_to_watch

Flow = Any  # a FlowMatching, which imports this module


def plan_flow(flow: Flow, job: Job) -> Plan:
    if is_foreign(job.data):
        if not flow.built:
            flow.build({key: value.shape for key, value in job.data[0][0].items()})
        steps = default_steps(10_000, conditional=False)
        return Plan(job.data, steps, adam(0.005), job.validation_data)

    data = dataset_of(flow, job)
    plain = data is not job.data
    if job.validation_split and not plain:
        raise ValueError("validation_split needs plain data; pass validation_data instead.")
    if not flow.progress.trained:
        flow.adopt(_layout(flow, data))
    bind(flow, data)
    steps = default_steps(len(data.x), flow.learned.conditions.width > 0)
    plan = Plan(data, steps, adam(0.005 * math.sqrt(64 / flow.learned.n_units)), tolerance=0.01)
    if plain:
        data.n_batches = epoch_length(steps)

    if job.validation_data is not None:
        plan.validation = held_out(flow, _validation_job(job))
    watched = rows_to_watch(plan, job, plain and 3 <= data.n_rows < flow.count_params() / 2)
    if watched and not is_foreign(watched):
        plan.score = loss_on(flow, watched, likelihood_weights(data.recipe.late_times))
        plan.head_start = 0.0 if flow.starts_as_gaussian else None
    return plan


def is_foreign(data: Any) -> bool:
    """A dataset of the user's own, whose batches are trained on as they are."""
    return isinstance(data, keras.utils.PyDataset) and not isinstance(data, CouplingDataset)


def dataset_of(flow: Flow, job: Job) -> CouplingDataset:
    if not isinstance(job.data, CouplingDataset):
        batch_size = job.batch_size or (64 if flow.network == "conv" else 512)
        return CouplingDataset(job.data, batch_size, seed=flow.seed, **job.extras)
    if job.batch_size or any(value is not None for value in job.extras.values()):
        raise ValueError("Give batch_size, condition, label and x_0 to the CouplingDataset itself.")
    return job.data


def bind(flow: Flow, data: CouplingDataset) -> None:
    layout = flow.learned
    if data.x.shape[1:] != layout.shape:
        raise ValueError(
            f"This flow models examples of shape {layout.shape}; got {data.x.shape[1:]}."
        )
    if layout.starts_from_data != (data.x_0 is not None):
        needs = "needs" if layout.starts_from_data else "was trained without"
        raise ValueError(f"This flow {needs} x_0=, a second data set to start from.")
    data.follow(flow.recipe)


def held_out(flow: Flow, job: Job) -> Any:
    if is_foreign(job.data):
        return job.data
    data = dataset_of(flow, job)
    bind(flow, data)
    return data if data is job.data else data.for_validation()


def _validation_job(job: Job) -> Job:
    """`validation_data` is x, or a tuple of x and what `fit` got as condition, label and x_0."""
    given = job.validation_data
    x, *rest = given if isinstance(given, tuple) else (given,)
    names = [name for name, value in job.extras.items() if value is not None]
    if len(rest) != len(names) and not isinstance(x, keras.utils.PyDataset):
        raise ValueError(f"validation_data must be ({', '.join(['x', *names])}), like the data.")
    return Job(x, dict(zip(names, rest)))


def _layout(flow: Flow, data: CouplingDataset) -> Layout:
    if data.x_0 is not None and flow.base is not None:
        raise ValueError("A flow starts from base= or from x_0=, not from both.")
    shape, own_network = data.x.shape[1:], isinstance(flow.network, str)
    dropout = flow.condition_dropout
    if dropout is None:  # hiding a vector adds a flag, which a user's network would not expect
        dropout = 0.1 if own_network or data.label is not None else 0.0
    conditions = Conditions.learn(data.condition, data.label, dropout, flow.standardize)
    scaler = _scaler(flow, data)
    if flow.built:  # called on a batch before any data: the layers stay
        return dataclasses.replace(flow.learned, scaler=scaler)
    units, layers = network_size(flow.network, math.prod(shape), conditions.width, len(data.x))
    layout = Layout(shape, scaler, conditions, flow.n_units or units, flow.n_layers or layers)
    layout.starts_from_data = data.x_0 is not None
    # The waves come from the marginal, which says little about the shape given a vector.
    if flow.network == "residual" and layout.size <= LOW_DIMENSION and data.condition is None:
        layout.frequencies = choose_frequencies(scaler.encode(representative_rows(data.x)))
    return layout


def _scaler(flow: Flow, data: CouplingDataset) -> Scaler:
    shape = data.x.shape[1:]
    if not flow.standardize:
        return Scaler.identity(math.prod(shape))
    starts = data.x_0
    if flow.base is not None:
        starts = flow.base.sample(np.random.default_rng(0), (1000, *shape))
    x = data.x
    if starts is not None:  # one map for both ends, so that distances between them keep meaning
        x = np.concatenate([representative_rows(x), representative_rows(starts)])
    if flow.network == "conv" or (len(shape) > 1 and not isinstance(flow.network, str)):
        return Scaler.linear(x, channels=image_shape(shape)[-1] if len(shape) <= 3 else shape[-1])
    if starts is None and flow.pairs_at_random:
        return Scaler.gaussianizing(x, whiten=isinstance(flow.network, str))
    return Scaler.linear(x)
