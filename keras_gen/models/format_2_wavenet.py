"""WaveNets from files of formats 1 and 2: they forecast as they did, and do not train.

Only loading imports this. Its constants, the names of its layers and the order of its random
draws are those that the files were made with, so none of them may change.
"""

import functools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import keras
import numpy as np
from keras import ops

from keras_gen.backend.compiling import Function, Tensor, compiled, to_numpy
from keras_gen.backend.tiles import for_each_tile, padded
from keras_gen.configurable import register
from keras_gen.layers import WaveNetBlock
from keras_gen.layers.heads import HEADS
from keras_gen.models.forecaster import Forecaster
from keras_gen.models.wavenet import WaveNet
from keras_gen.series.panel import Packed, Panel, Schema

_LARGEST_INPUT, _LARGEST_CHANGE = 1e4, 1e3  # in units of noise
_SMALL_TILE, _LARGE_TILE = 128, 2048  # each tile of paths has random numbers of its own
_LEAST_PATHS = 16  # to tell where their median is


@dataclass(frozen=True)
class Lags:
    season: int
    n_seasons: int

    @property
    def seasonal(self) -> np.ndarray:
        """Counted back from the value to predict."""
        return self.season * (np.arange(self.n_seasons) + (1 if self.season > 1 else 2))

    @property
    def recent(self) -> np.ndarray:
        return np.arange(min(self.season, 4) if self.season > 1 else 4)


@dataclass(frozen=True)
class Analogs:
    """The earlier seasons that the outlook reads, and how far ahead it looks."""

    season: int
    n_seasons: int
    horizon: int


@dataclass(frozen=True)
class Architecture:
    """The state in a file. Format 1 lacks the last three fields."""

    schema: Schema
    head: str
    lags: Lags
    dilations: list[int]
    n_units: int
    cycles: list[str]  # of the calendar
    centre: np.ndarray  # of the covariates, then the static ones
    scale: np.ndarray
    widening: list[float] = field(default_factory=list)  # of the paths, by step of the horizon
    bounded: bool = False  # whether the network's features are
    analogs: Analogs | None = None  # if there is an outlook
    steered: bool = False  # whether the paths are moved toward it

    @property
    def context_length(self) -> int:
        lags = self.lags
        reach = int(max(lags.seasonal[-1], lags.season + lags.recent[-1]))
        return max(sum(self.dilations) + reach + 1, 64 * (lags.season == 1))


@keras.saving.register_keras_serializable("keras_gen", "WaveNet")
class Format2WaveNet(Forecaster[Architecture]):
    """A `WaveNet` of version 0.2.0 or earlier."""

    state_type = Architecture

    def __init__(
        self,
        season: int | None = None,
        head: str = "auto",
        n_units: int | None = None,
        n_layers: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        self.season, self.head, self.n_units, self.n_layers = season, head, n_units, n_layers

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"format": 2}

    def fresh_copy(self) -> Any:
        """A `WaveNet` of today's design, with the same arguments."""
        return WaveNet(**self.arguments())

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            "This WaveNet is from version 0.2.0 or earlier. It forecasts as it did, but cannot be "
            "trained or evaluated. To train, make a new kg.WaveNet."
        )

    fit = adapt = evaluate = batches = _refuse

    def build(self, input_shape: Any = None) -> None:
        self.blocks = Blocks(self.state, dtype=self.dtype_policy)
        self.outlook: Any = self.state.analogs and Outlook(self.state.analogs)

    @property
    def adjusts(self) -> bool:
        return False

    def check_history(self, panel: Panel) -> None:
        if self.state.cycles and panel.spacing is None:
            raise ValueError("This model uses the calendar, so it needs series with dates.")
        for series in panel.series if self.blocks.head.discrete else []:
            if any(((chunk < 0) | (chunk % 1 > 0)).any() for chunk in series.chunks()):
                label = panel.label(series).lower()
                raise ValueError(f"This model's head takes counts, but {label} holds other values.")

    def simulate(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        state, paths = self.state, self._paths(history, future, n_paths, rng)
        steps = np.arange(future.shape[1])
        if self.blocks.head.discrete:
            return np.abs(np.round(paths))
        if state.analogs and state.steered:
            near, enough = min(state.analogs.horizon, len(steps)), paths
            if n_paths < _LEAST_PATHS:
                enough = self._paths(history, future[:, :near], _LEAST_PATHS, rng)
            outlooks = [self._outlook(one.values[:, 0], state.analogs) for one in history.series]
            gap = np.stack(outlooks)[:, :near] - np.median(enough[:, :, :near, 0], axis=1)
            nearest = np.minimum(steps, near - 1)
            share = (0.3 + 0.01 * nearest) * np.exp((nearest - steps) / near)
            paths += (np.nan_to_num(gap)[:, nearest] * share)[:, None, :, None]
        if state.widening:
            factors = np.take(state.widening, steps, mode="clip")[:, None]
            paths += (factors - 1) * (paths - np.median(paths, axis=1, keepdims=True))
        return paths

    def next_values(self, panel: Panel) -> list[np.ndarray]:
        self.check_history(panel)
        inputs, head = Inputs(self.state, panel), self.blocks.head
        which = np.repeat(np.arange(len(panel.series)), panel.lengths)
        ends, parts = np.concatenate([1 + np.arange(n) for n in panel.lengths]), []
        for start in range(0, len(which), _SMALL_TILE):
            rows = np.minimum(start + np.arange(_SMALL_TILE), len(which) - 1)
            parts.append(next(self._run(inputs, which[rows], ends[rows], head.mean)))
        return np.split(np.concatenate(parts), np.cumsum(panel.lengths))[:-1]

    def _paths(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        state, head, (n_series, horizon, _) = self.state, self.blocks.head, future.shape
        tails = [one.tail(state.context_length, history.spacing) for one in history.series]
        recent = history.with_series(tails)
        inputs, transport = Inputs(state, recent, future), self._compiled(head.transport)
        even = n_paths + n_paths % 2  # a mirrored pair must not span two series
        n_rows, seed = n_series * even, rng.integers(2**63)
        size = _SMALL_TILE if n_rows <= 4 * _SMALL_TILE else _LARGE_TILE
        paths = np.empty((n_rows, horizon, state.schema.n_channels))

        def generate(tile: slice) -> None:
            rng = np.random.default_rng([seed, tile.start])

            def draw(parameters: np.ndarray) -> np.ndarray:
                noise = head.draw_noise(rng, parameters.shape[:-1])
                change = head.draw(to_numpy(transport(parameters, noise)), rng)
                return np.clip(change, -_LARGEST_CHANGE, _LARGEST_CHANGE)

            which = np.minimum(tile.start + np.arange(size), n_rows - 1) // even
            values = self._run(inputs, which, recent.lengths[which], draw)
            for step in range(horizon):
                paths[tile, step] = next(values)[: tile.stop - tile.start]

        for_each_tile(generate, n_rows, size)
        return paths.reshape(n_series, even, horizon, -1)[:, :n_paths]

    def _run(
        self, inputs: "Inputs", which: np.ndarray, ends: np.ndarray, change: Function
    ) -> Iterator[np.ndarray]:
        """The values of series `which` from `ends` on, each moved by `change(parameters)`."""
        state, n_rows, length = self.state, len(which), self.state.context_length
        context = inputs.values.windows(which, ends - length, length)
        centre, unit = _local_units(context, state.lags.season)
        if self.blocks.head.discrete:
            unit = np.maximum(unit, 0.1)
        divisor, step = np.where(unit > 0, unit, 1), self._compiled(self.blocks.step)
        offset, unit_32 = padded(centre / divisor, n_rows), padded(divisor, n_rows)
        z = ((context.swapaxes(0, 1) - centre) / divisor).astype("float32")

        # Each block's latest inputs. The zeros are out of reach by the end of the context.
        zeros = np.zeros((n_rows, state.n_units), "float32")
        queues = [deque([zeros] * dilation, dilation) for dilation in state.dilations]
        past: deque[np.ndarray] = deque(maxlen=length)  # the latest first
        value, latest, time = z[0], np.zeros_like(z[0]), -length  # `time` counts from `ends`
        while True:
            past.appendleft(value)
            latest, time = np.where(np.isnan(value), latest, value), time + 1
            if time >= -sum(state.dilations):
                regressors, side = inputs.at(which, ends + time, past, latest)
                earlier = np.stack([queue[0] for queue in queues])
                now, parameters = step(earlier, regressors, side, latest + offset, unit_32)
                for queue, features in zip(queues, to_numpy(now)):
                    queue.append(features)
            if time < 0:
                value = z[time]
            else:
                value = latest + change(to_numpy(parameters))
                yield centre + unit * value
                value = value.astype("float32")

    def _outlook(self, values: np.ndarray, analogs: Analogs) -> np.ndarray:
        """The median of each step; NaN if the series has too little past."""
        season, length = analogs.season, analogs.season * (analogs.n_seasons + 1)
        context = np.concatenate([np.full(length, np.nan), values[-length:]])[-length:]
        if np.isfinite(context).sum() < season * min(4, analogs.n_seasons // 2):
            return np.full(analogs.horizon, np.nan)
        unit = _local_units(context[None, -8 * season :, None], season)[1].item()
        z = np.clip((context - context[-1]) / (unit or 1), -_LARGEST_INPUT, _LARGEST_INPUT)
        inputs = _outlook_inputs(z.reshape(-1, season)[::-1], analogs.horizon)
        inputs = [np.nan_to_num(x).astype("float32") for x in inputs]
        return context[-1] + unit * to_numpy(self._compiled(self.outlook.changes)(*inputs))

    def _compiled(self, method: Function) -> Function:
        return self.cached(method.__name__, lambda: compiled(method, self))


# The class above is saved under WaveNet's name, so that a process that has never imported this
# module can open its files. The name must still lead to WaveNet, which tells them by their format.
register(WaveNet)


class Inputs:
    """What the network is told of a panel."""

    def __init__(self, state: Architecture, panel: Panel, future: np.ndarray | None = None) -> None:
        n, timed = state.schema.n_covariates, []
        for i, series in enumerate(panel.series):
            covariates = np.vstack([series.covariates, *([] if future is None else [future[i]])])
            columns = [(covariates - state.centre[:n]) / state.scale[:n]]
            if state.cycles and panel.spacing:
                dates = panel.dates(series, 0, len(covariates))
                columns.append(_calendar(dates, state.cycles))
            timed.append(np.hstack(columns, dtype="float32"))
        self.state, self.values, self.timed = state, panel.packed, Packed.of(timed)
        self.static = (panel.static - state.centre[n:]) / state.scale[n:]

    def at(
        self, which: np.ndarray, times: np.ndarray, past: deque, latest: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The regressors of each channel, and the other inputs, for the values at `times`."""
        n = self.state.schema.n_covariates
        before, now = self.timed.windows(which, times - 1, 2).swapaxes(0, 1)
        change = (now - before)[:, :n]
        parts = [now[:, :n], change, np.isnan(change), now[:, n:], self.static[which]]
        known = np.nan_to_num(np.hstack(parts, dtype="float32"))
        effects = np.repeat(known[:, None, : 2 * n], latest.shape[1], axis=1)
        side = np.hstack([np.isfinite(past[0]), known])
        return np.concatenate([_regressors(self.state.lags, past, latest), effects], -1), side


class Blocks(keras.Layer):
    """Predicts the next change as a mix of the regressors, with weights that depend on the past."""

    def __init__(self, state: Architecture, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        schema, units, policy = state.schema, state.n_units, self.dtype_policy
        channels, self.bounded = schema.n_channels, state.bounded
        n_regressors = 2 * state.lags.n_seasons + 7 + 2 * schema.n_covariates
        n_known = 3 * schema.n_covariates + schema.n_static + 4 * len(state.cycles)
        self.first = _dense(channels * (n_regressors + 1) + n_known, units, dtype=policy)
        stack = [WaveNetBlock(dilation, 0, dtype=policy) for dilation in state.dilations]
        for block in stack:
            block.build((None, None, units))
        self.gates, self.mixes = [b.gate for b in stack], [b.mix for b in stack]
        self.stack = stack
        self.hidden = _dense(units, 2 * units, activation="silu", dtype=policy)
        head = HEADS[state.head](channels, project=False, antithetic=True, seed=0)
        self.last = _dense(2 * units, channels * (n_regressors + 2 + len(head.initial_shape)))
        self.head = head
        head.build((None, 2 * units))
        self.built = True

    def step(
        self, earlier: Tensor, regressors: Tensor, side: Tensor, level: Tensor, unit: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From each block's input one dilation ago: its input now, and the head's parameters."""
        n_rows, channels, n = regressors.shape
        squashed = ops.reshape(_soft_root(regressors, ops), (n_rows, -1))
        h, now = self.first(ops.concatenate([squashed, side], axis=-1)), []
        for index, block in enumerate(self.stack):
            now.append(ops.cast(h, "float32"))
            h = block.step(ops.cast(earlier[index], h.dtype), h)
        if self.bounded:
            h = h * ops.rsqrt(1 + ops.mean(ops.square(h), axis=-1, keepdims=True) / 4)
        features = ops.cast(self.hidden(h), "float32")
        outputs = ops.reshape(self.last(features), (n_rows, channels, -1))
        change = ops.sum(outputs[..., :n] * regressors, axis=-1) + outputs[..., n]
        raw = [change[..., None], outputs[..., n + 1 : n + 2], 4 * outputs[..., n + 2 :]]
        raw = ops.concatenate(raw, axis=-1)
        return ops.stack(now), self.head(features, raw=raw, offset=level, unit=unit)


class Outlook(keras.Layer):
    """Forecasts each step directly, from the earlier seasons of one series, pooled by attention."""

    def __init__(self, analogs: Analogs) -> None:
        super().__init__(dtype="float32")
        weight = functools.partial(self.add_weight, initializer="zeros")
        self.likeness = _dense(7, 16, use_bias=False)
        self.ages = weight((analogs.n_seasons, 16))
        self.attention = _dense(16, 4, use_bias=False)
        self.recency = weight((analogs.n_seasons, 4))
        self.summary = _dense(41, 48, activation="silu")
        self.of_series = _dense(48, 48)
        self.of_step = _dense(27, 48, use_bias=False)
        self.hidden = _dense(48, 48, activation="silu")
        self.last = _dense(48, 20, use_bias=False)
        self.usual_change, self.usual_mix = weight((7,)), weight((7, 20))
        self.built = True

    def changes(self, *inputs: Tensor) -> Tensor:
        """The median change from the latest value at each step, given `_outlook_inputs`."""
        analogs, usable, plain, likeness, summary, step = inputs
        logits = self.attention(ops.silu(self.likeness(likeness) + self.ages)) + 4 * self.recency
        weights = ops.exp(ops.clip(logits, -20.0, 20.0)) * ops.max(usable, axis=0)[:, None]
        sums = ops.matmul(analogs * usable[:, None], weights)
        pooled = sums / (ops.matmul(usable, weights)[:, None] + 1e-12)
        regressors = ops.concatenate([ops.reshape(pooled, (-1, 12)), plain], axis=-1)
        shares = weights / (ops.sum(weights, axis=0) + 1e-12)
        typical = ops.ravel(ops.matmul(ops.transpose(shares), likeness))
        series = self.of_series(self.summary(ops.concatenate([summary, typical])[None]))
        steps = self.of_step(ops.concatenate([_soft_root(regressors, ops), step], axis=-1))
        h = ops.silu(series + steps)
        mix = self.last(h + self.hidden(h)) + ops.matmul(step, self.usual_mix)
        return ops.sum(mix * regressors, axis=-1) + ops.sum(step * self.usual_change, axis=-1)


def _dense(n_inputs: int, n_outputs: int, dtype: Any = "float32", **kwargs: Any) -> keras.Layer:
    layer = keras.layers.Dense(n_outputs, kernel_initializer="zeros", dtype=dtype, **kwargs)
    layer.build((None, n_inputs))
    return layer


def _regressors(lags: Lags, past: deque, latest: np.ndarray) -> np.ndarray:
    """`past[k]` is the value k steps ago, and `latest` the last that is no gap."""
    levels = np.stack([past[lag - 1] - latest for lag in lags.seasonal])
    moves = np.stack([past[lag - 1] - past[lag] for lag in lags.seasonal])
    drifts = (moves - levels) / lags.seasonal[:, None, None].astype("float32")
    growths = np.stack([past[k] - past[k + lags.season] for k in lags.recent])
    level, move, drift, growth = (
        np.nan_to_num(_mean(x, axis=0)) for x in (levels, moves, drifts, growths)
    )
    levels, moves = (np.where(np.isnan(x), m, x) for x, m in ((levels, level), (moves, move)))
    growth = growth + levels[0] if lags.season > 1 else growth
    changes = np.nan_to_num([latest - past[1], past[1] - past[2]])
    regressors = np.stack([*levels, *moves, level, move, drift, growth, *changes, -latest], -1)
    return np.clip(regressors, -_LARGEST_INPUT, _LARGEST_INPUT)


def _outlook_inputs(seasons: np.ndarray, horizon: int) -> list[np.ndarray]:
    """`seasons` has one in each row, the latest first."""
    (n, season), steps = seasons[1:].shape, np.arange(1, horizon + 1)
    levels, latest, gap = _mean(seasons), seasons[0], seasons[0] - seasons[1:]
    growth, rise = gap[0], levels[0] - levels[1:]

    # Regressors for each step: three from each earlier season, and eight plain ones.
    ahead, place = np.divmod(steps[:, None] - 1, season)
    back = np.arange(n) - ahead
    then = np.where(back >= 0, seasons[np.maximum(back, 0), place], np.nan)
    moved = then - seasons[1:, -1]
    analogs = np.stack([then, moved, then + rise], axis=1)
    nearest = analogs[steps - 1, :2, np.minimum(ahead[:, 0], n - 1)]
    growths = [_mean(growth[-4:]), _mean(growth), growth[-1] - growth[-2]]
    constant = np.tile([*growths, _mean(levels), levels[0]], (horizon, 1))
    drift = _mean(rise / np.arange(1, n + 1)) * steps / season
    plain = np.column_stack([nearest, constant, drift])

    # How like the latest season each earlier one is.
    offset, end = _mean(gap), gap[:, -max(season // 4, 1) :]
    distances = map(_log_size, (gap, gap - offset[:, None], np.diff(gap), end))
    products = np.fft.irfft(np.abs(np.fft.rfft(np.nan_to_num(np.diff(levels)), 2 * n)) ** 2)
    correlation = products[1 : n + 1] / (products[0] + 1e-3)
    likeness = np.stack([*_soft_root(np.stack([offset, gap[:, -1]])), *distances, 3 * correlation])

    # How rough the series is, and where its level has been.
    sizes = map(_log_size, (np.diff(growth), np.diff(latest), latest - levels[0]))
    heights = [_mean(span) - _mean(levels) for span in np.split(levels[:8], [1, 2, 4])]
    roots = _soft_root(np.array([*heights, *map(_mean, np.array_split(growth, 4))]))
    summary = np.array([*sizes, *roots, _log_size(np.diff(levels)), np.isfinite(levels).mean()])

    turn, fading = 2 * np.pi * steps / season, [np.exp((1 - steps) / span) for span in (1.5, 5)]
    step = [np.ones(horizon), np.sin(turn), np.cos(turn), *fading, steps / horizon, steps > season]
    return [analogs, np.isfinite(moved), plain, likeness.T, summary, np.column_stack(step)]


def _local_units(context: np.ndarray, season: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the recent seasonal-naive error of each `(time, channels)` window."""
    anchor = np.nan_to_num(np.fmax.reduce(context, axis=1))  # so that a constant's spread is 0
    centre = anchor + np.nan_to_num(_mean(context - anchor[:, None], axis=1))
    spread = np.nan_to_num(_mean(np.abs(context - centre[:, None]), axis=1))
    errors = np.abs(context[:, season:] - context[:, :-season])
    weights, known = np.exp(np.linspace(-3, 0, context.shape[1]))[season:], np.isfinite(errors)
    error = weights @ np.nan_to_num(errors) / np.maximum(weights @ known, 1e-300)
    return centre, np.where(known.sum(axis=1) >= 2, np.maximum(error, 1e-3 * spread), spread)


def _mean(x: np.ndarray, axis: int = -1) -> np.ndarray:
    """Without gaps; NaN where there is nothing else."""
    with np.errstate(invalid="ignore"):
        return np.nansum(x, axis) / np.isfinite(x).sum(axis, dtype=x.dtype)


def _log_size(x: np.ndarray) -> np.ndarray:
    return np.log(_mean(np.abs(x)) + 0.03)


def _soft_root(x: Any, xp: Any = np) -> Any:
    return x / xp.sqrt(xp.sqrt(1 + x * x))


def _calendar(dates: Any, cycles: list[str]) -> np.ndarray:
    """Two harmonics of the place of each date in each of `cycles`."""
    days = (dates.tz_localize(None).to_numpy() - np.datetime64("1970-01-05")) / np.timedelta64(
        1, "D"
    )
    lengths = {"day": 1, "week": 7, "year": 365.2425}
    turns = np.stack([days / lengths[cycle] for cycle in cycles], axis=1) % 1
    return np.hstack([wave(k * 2 * np.pi * turns) for k in (1, 2) for wave in (np.sin, np.cos)])
