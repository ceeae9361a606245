"""Paths, one value at a time. Each block remembers its last inputs, so every step costs the same.

No path can run away, since the quantiles at the origin bound each step. With `anchored` they do
more: the values of a step are those quantiles, and the draws only decide which path gets which.
"""

from collections.abc import Callable, Iterator

import numpy as np
from keras import ops

from keras_gen.backend.compiling import Function, Tensor, to_numpy
from keras_gen.backend.tiles import for_each_tile, padded
from keras_gen.series.comovement import SharedNoise
from keras_gen.series.wavenet.inputs import Histories, Origins
from keras_gen.series.wavenet.marginals import Marginals, with_finite_mean
from keras_gen.series.wavenet.network import (
    N_LAGS,
    Network,
    median_and_spread,
    position_inputs,
)

LEAST_PATHS = 32  # that are anchored together; fewer would have no tails
# Rows at a call, few and many. They are the same everywhere, so that a seed gives the same paths.
_SERIES, _STEPS, _PATHS = (1, 32), (64, 512), (128, 3200)
_STEPS_AT_ONCE, _VALUES_AT_ONCE = 64, 2**19
_MEAN_OF = 100  # quantiles, as in a forecast
_AHEAD = ("regressors", "step", "spreads", "known")
_AT: tuple[str, ...] = (
    "median",
    "next_spread",
    "offset",
    "first_spread",
    "unit",
    "level",
    "spread",
)
_AT += ("before", "latest")


def _tiled(function: Function, sizes: tuple[int, int]) -> Function:
    """`function` on arrays of any number of rows, through calls of fixed sizes."""

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        n, channels = len(arrays[0]), arrays[0].shape[2]
        size = sizes[0] if n <= 4 * sizes[0] else max(sizes[1] // channels, sizes[0])
        parts = [
            [
                to_numpy(y)
                for y in function(*(padded(x[start : start + size], size) for x in arrays))
            ]
            for start in range(0, n, size)
        ]
        return [(each[0] if len(each) == 1 else np.concatenate(each))[:n] for each in zip(*parts)]

    return call


class Generator:
    """A network's compiled functions, and the loops around them."""

    def __init__(self, network: Network, compiled: Callable[[Function], Function]) -> None:
        self.network = network
        self.encode = _tiled(compiled(self._encode), _SERIES)
        self.decode = _tiled(compiled(self._decode), _STEPS)
        self.step = _tiled(compiled(self._step), _PATHS)

    def _encode(self, summary: Tensor, recent: Tensor, seen: Tensor, level: Tensor) -> list:
        code, condition, memory = self.network.encode(summary, recent, seen, level)
        return [code, condition, *memory]

    def _decode(self, code: Tensor, recent: Tensor, level: Tensor, *ahead: Tensor) -> list:
        return list(self.network.quantiles(code, recent, level, dict(zip(_AHEAD, ahead))))

    def _step(
        self,
        errors: Tensor,
        scalars: Tensor,
        flags: Tensor,
        noise: Tensor,
        condition: Tensor,
        *earlier: Tensor,
    ) -> list:
        at, now = dict(zip(_AT, ops.unstack(scalars, axis=-1))), []

        def taps(index: int, h: Tensor) -> tuple[Tensor, Tensor]:
            now.append(h)
            return earlier[index], h

        seen, is_forecast = ops.unstack(flags, axis=-1)
        error, change = (
            errors[..., 0] / at["spread"],
            (errors[..., 0] - errors[..., 1]) / at["first_spread"],
        )
        inputs = position_inputs(
            at["latest"], at["before"], at["level"], seen, error, change, is_forecast
        )
        parameters = self.network.next_value(
            self.network.convolve(inputs, condition, taps), errors, at
        )
        return [self.network.head.transport(parameters, noise), *now]

    def _start(self, origins: Origins) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
        history = origins.history(self.network.reach)
        return history, self.encode(*(history[k] for k in ("summary", "recent", "seen", "level")))

    def _ahead(
        self, origins: Origins, history: dict, code: np.ndarray, future: np.ndarray
    ) -> Iterator[Marginals]:
        """For some steps at a time."""
        for start in range(0, future.shape[1], _STEPS_AT_ONCE):
            covariates = future[:, start : start + _STEPS_AT_ONCE]
            n_series, n_steps = covariates.shape[:2]
            ahead = origins.ahead(
                np.tile(start + 1 + np.arange(n_steps), (n_series, 1)), covariates
            )
            shared = (
                np.repeat(x, n_steps, axis=0)
                for x in (code, history["recent"][:, -3:], history["level"])
            )
            each = (
                ahead[name].reshape(n_series * n_steps, 1, *ahead[name].shape[2:])
                for name in _AHEAD
            )
            quantiles, logs = (
                x.reshape(n_series, n_steps, *x.shape[2:]) for x in self.decode(*shared, *each)
            )
            units = origins.context.units
            in_logs = origins.batch(units.logs)[..., None]
            quantiles = np.where(in_logs, with_finite_mean(quantiles, history["unit"]), quantiles)
            odds = np.where(origins.batch(units.intermittent), logs[..., 0], -np.inf)
            one = (
                origins.batch(units.intermittent & units.counts) / history["unit"]
                + 0 * logs[..., 1]
            )
            yield Marginals(quantiles, odds, np.exp(logs[..., 1]), ahead["zero"], one)

    def _marginals(self, origins: Origins, future: np.ndarray, n: int) -> np.ndarray:
        """Like `_run` with anchored draws, but each step's values are in order."""
        history, (code, *_) = self._start(origins)
        parts = [steps.values(n) for steps in self._ahead(origins, history, code, future)]
        return origins.backward(np.concatenate(parts, axis=2), future, marked=True)

    def _run(
        self,
        origins: Origins,
        future: np.ndarray,
        n_paths: int,
        choose: Callable[[int, np.ndarray, Marginals], np.ndarray],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """`choose(step, parameters, marginals)` gives `(series, paths, channels)` values."""
        network, (n_series, horizon, _) = self.network, future.shape
        history, (code, condition, *memory) = self._start(origins)

        def each_path(x: np.ndarray) -> np.ndarray:
            return np.repeat(x, n_paths, axis=0)

        condition, shape = each_path(condition), (n_series * n_paths, 1, origins.channels)
        rings = [[each_path(part[:, [k]]) for k in range(part.shape[1])] for part in memory]
        errors, scalars = (np.zeros((*shape, n), "float32") for n in (N_LAGS, len(_AT)))
        at = dict(zip(_AT, np.moveaxis(scalars.reshape(n_series, n_paths, -1, len(_AT)), -1, 0)))
        at["unit"][:], at["level"][:] = history["unit"], history["level"]
        at["before"][:], at["latest"][:] = history["recent"][:, -2:-1], history["recent"][:, -1:]
        flags = each_path(np.stack([history["seen"][:, -1:], 0 * history["level"]], axis=-1))
        paths = np.empty((n_series, n_paths, horizon, origins.channels), "float32")
        steps = (one for some in self._ahead(origins, history, code, future) for one in some)
        for t, marginals in enumerate(steps):
            median, spread = median_and_spread(marginals.quantiles, np)
            zero = marginals.zero
            if t == 0:
                at["first_spread"][:] = at["spread"][:] = spread
            at["median"][:], at["next_spread"][:], at["offset"][:] = median, spread, -zero
            earlier = [ring[t % len(ring)] for ring in rings]
            noise = network.head.draw_noise(rng, shape)
            parameters, *now = self.step(errors, scalars, flags, noise, condition, *earlier)
            for ring, h in zip(rings, now):
                ring[t % len(ring)] = h
            parameters = parameters.reshape(n_series, n_paths, *parameters.shape[2:])
            values = paths[:, :, t] = choose(t, parameters, marginals)
            values = np.where(np.isneginf(values), zero, values)
            errors = np.concatenate(
                [(values - median).reshape(*shape, 1), errors[..., :-1]], axis=-1
            )
            at["before"][:], at["latest"][:], at["spread"][:] = at["latest"], values, spread
            flags = np.ones_like(flags)
        return paths

    def paths(
        self,
        histories: Histories,
        future: np.ndarray,
        n_paths: int,
        anchored: bool,
        rng: np.random.Generator,
        common: int | None = None,
    ) -> np.ndarray:
        """`(series, n_paths, horizon, channels)` after the ends; `common` is `SharedNoise`'s."""
        panel, head = histories.panel, self.network.head
        n_drawn = max(n_paths, LEAST_PATHS * anchored)
        noise = SharedNoise(panel, histories.setting.season, n_drawn, rng, common)
        seed = int(rng.integers(2**63))

        def draw(which: np.ndarray, origins: Origins, tile: int) -> np.ndarray:
            rng = np.random.default_rng([seed, tile])
            scores = noise.scores(which, rng)

            def choose(step: int, parameters: np.ndarray, marginals: Marginals) -> np.ndarray:
                if anchored:
                    now = scores(step)
                    return marginals.in_order_of(head.draw_at(parameters, now, rng), now)
                if len(panel.series) == 1 and common is None:
                    return marginals.bound(head.draw(parameters, rng))
                return marginals.bound(head.draw_at(parameters, scores(step), rng))

            paths = self._run(origins, future[which], n_drawn, choose, rng)[:, :n_paths]
            values = origins.backward(paths, future[which], marked=anchored)
            counts = origins.batch(origins.context.units.counts)[:, None]
            return np.where(counts, np.abs(np.round(np.maximum(values, 0))), values)

        return _by_tiles(draw, histories, future, n_paths, _PATHS[1] // n_drawn)

    def marginals(self, histories: Histories, future: np.ndarray, n: int) -> np.ndarray:
        """The values of anchored `paths`, without the work of finding which path has which."""

        def spread(which: np.ndarray, origins: Origins, _: int) -> np.ndarray:
            return self._marginals(origins, future[which], n)

        size = min(_VALUES_AT_ONCE // (n * future.shape[1]), 4 * _SERIES[1])
        return _by_tiles(spread, histories, future, n, size)

    def means(self, histories: Histories, anchored: bool) -> np.ndarray:
        """`(values of all series, channels)`: after each, the expected value of the next."""
        lengths, head = histories.panel.lengths, self.network.head
        which = np.repeat(np.arange(len(lengths)), lengths)
        stops = np.concatenate([np.arange(1, n + 1) for n in lengths])
        result, order = np.empty((len(which), histories.channels)), stops.argsort()

        def predict(tile: slice) -> None:
            rows, rng = order[tile], np.random.default_rng(0)
            origins = histories.until(which[rows], stops[rows], 1)
            future = histories.covariates.windows(which[rows], stops[rows], 1)
            if anchored:
                values = self._marginals(origins, future, _MEAN_OF)
            else:
                means = self._run(origins, future, 1, lambda _, p, __: head.mean(p), rng)
                values = origins.backward(means, future, marked=False)
            result[rows] = values.mean(axis=(1, 2))

        for_each_tile(predict, len(which), 4 * _SERIES[1])
        return result


def _by_tiles(
    work: Callable[[np.ndarray, Origins, int], np.ndarray],
    histories: Histories,
    future: np.ndarray,
    n_paths: int,
    n_rows: int,
) -> np.ndarray:
    """`work` on series of like lengths, with about `n_rows` channels in all."""
    (n_series, horizon, _), lengths = future.shape, histories.panel.lengths
    order = np.argsort(lengths, kind="stable")
    result = np.empty((n_series, n_paths, horizon, histories.channels))

    def run(tile: slice) -> None:
        which = order[tile]
        result[which] = work(which, histories.until(which, lengths[which], horizon), tile.start)

    for_each_tile(run, n_series, max(n_rows // histories.channels, 1))
    return result
