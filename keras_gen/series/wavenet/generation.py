"""Paths, one value at a time. Each block remembers its last inputs, so every step costs the same.

No path can run away, since the quantiles at the origin bound each step. With `anchored` they do
more: the values of a step are those quantiles, and the draws only decide which path gets which.
"""

from collections.abc import Callable, Iterator
from statistics import NormalDist

import numpy as np
from keras import ops

from keras_gen.backend.compiling import Function, Tensor, to_numpy
from keras_gen.backend.tiles import for_each_tile, padded
from keras_gen.series.wavenet.inputs import Histories, Origins
from keras_gen.series.wavenet.network import (
    N_LAGS,
    SCORES,
    Network,
    median_and_spread,
    position_inputs,
)

LEAST_PATHS = 32  # that are anchored together; fewer would have no tails
# Rows at a call, few and many. They are the same everywhere, so that a seed gives the same paths.
_SERIES, _STEPS, _PATHS = (1, 32), (64, 512), (128, 3200)
_STEPS_AT_ONCE = 64
_MEAN_OF = 100  # quantiles, as in a forecast
_AHEAD = ("regressors", "step", "spreads", "known")
_AT = (
    "median",
    "next_spread",
    "offset",
    "first_spread",
    "unit",
    "level",
    "spread",
    "before",
    "latest",
)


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
        return [self.network.quantiles(code, recent, level, dict(zip(_AHEAD, ahead)))]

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

    def _ahead(
        self, origins: Origins, history: dict, code: np.ndarray, future: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each step: its quantiles `(series, 1, channels, SCORES)`, and where zero lies."""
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
            quantiles = self.decode(*shared, *each)[0].reshape(n_series, n_steps, -1, len(SCORES))
            for step in range(n_steps):
                yield quantiles[:, step, None], ahead["zero"][:, step, None]

    def _run(
        self,
        origins: Origins,
        future: np.ndarray,
        n_paths: int,
        choose: Callable[..., np.ndarray],
        rng: np.random.Generator,
        whole: bool = True,
    ) -> np.ndarray:
        """`choose(parameters, quantiles)` gives each step's `(series, paths, channels)` values.

        With `whole`, those of counts are rounded.
        """
        network, (n_series, horizon, _) = self.network, future.shape
        history = origins.history(network.reach)
        code, condition, *memory = self.encode(
            *(history[k] for k in ("summary", "recent", "seen", "level"))
        )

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
        for t, (quantiles, zero) in enumerate(self._ahead(origins, history, code, future)):
            median, spread = median_and_spread(quantiles, np)
            if t == 0:
                at["first_spread"][:] = at["spread"][:] = spread
            at["median"][:], at["next_spread"][:], at["offset"][:] = median, spread, -zero
            earlier, noise = (
                [ring[t % len(ring)] for ring in rings],
                network.head.draw_noise(rng, shape),
            )
            parameters, *now = self.step(errors, scalars, flags, noise, condition, *earlier)
            for ring, h in zip(rings, now):
                ring[t % len(ring)] = h
            values = paths[:, :, t] = choose(
                parameters.reshape(n_series, n_paths, *parameters.shape[2:]), quantiles
            )
            errors = np.concatenate(
                [(values - median).reshape(*shape, 1), errors[..., :-1]], axis=-1
            )
            at["before"][:], at["latest"][:], at["spread"][:] = at["latest"], values, spread
            flags = np.ones_like(flags)
        steps = np.tile(np.arange(1, horizon + 1), (n_series, 1))
        rows = np.moveaxis(paths, 3, 1).reshape(-1, n_paths, horizon)
        values = origins.context.backward(rows, origins.baseline(steps, future), whole)
        return np.moveaxis(values.reshape(n_series, -1, n_paths, horizon), 1, 3)

    def paths(
        self,
        histories: Histories,
        future: np.ndarray,
        n_paths: int,
        anchored: bool,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """`(series, n_paths, horizon, channels)` after the end of each series."""
        (n_series, horizon, _), panel, head = future.shape, histories.panel, self.network.head
        n_drawn, seed = max(n_paths, LEAST_PATHS * anchored), rng.integers(2**63)
        order, spaced = np.argsort(panel.lengths, kind="stable"), _evenly_spaced(n_drawn)
        result = np.empty((n_series, n_paths, horizon, panel.schema.n_channels))

        def generate(tile: slice) -> None:
            which, rng = order[tile], np.random.default_rng([seed, tile.start])

            def choose(parameters: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
                draws = head.draw(parameters, rng)
                return (
                    _anchored(draws, quantiles, spaced) if anchored else _bounded(draws, quantiles)
                )

            origins = histories.until(which, panel.lengths[which], horizon)
            result[which] = self._run(origins, future[which], n_drawn, choose, rng)[:, :n_paths]

        for_each_tile(generate, n_series, max(_PATHS[1] // (n_drawn * result.shape[3]), 1))
        return result

    def means(self, histories: Histories, anchored: bool) -> np.ndarray:
        """`(values of all series, channels)`: after each, the expected value of the next."""
        lengths, head = histories.panel.lengths, self.network.head
        which = np.repeat(np.arange(len(lengths)), lengths)
        stops = np.concatenate([np.arange(1, n + 1) for n in lengths])
        result, order = np.empty((len(which), histories.panel.schema.n_channels)), stops.argsort()

        spaced = _evenly_spaced(_MEAN_OF)

        def choose(parameters: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
            return spaced @ quantiles[:, 0].mT if anchored else head.mean(parameters)

        def predict(tile: slice) -> None:
            rows, rng = order[tile], np.random.default_rng(0)
            origins = histories.until(which[rows], stops[rows], 1)
            future = histories.covariates.windows(which[rows], stops[rows], 1)
            n = _MEAN_OF if anchored else 1
            result[rows] = self._run(origins, future, n, choose, rng, whole=anchored).mean(
                axis=(1, 2)
            )

        for_each_tile(predict, len(which), 4 * _SERIES[1])
        return result


def _anchored(draws: np.ndarray, quantiles: np.ndarray, spaced: np.ndarray) -> np.ndarray:
    """Evenly spaced quantiles in the order of the `(series, paths, channels)` draws."""
    values = np.empty(draws.shape, "float32")
    np.put_along_axis(values, draws.argsort(axis=1), spaced @ quantiles[:, 0].mT, axis=1)
    return values


def _bounded(draws: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """No further out than twice the outermost quantiles."""
    median = quantiles[..., len(SCORES) // 2]
    return np.clip(draws, *(2 * quantiles[..., end] - median for end in (0, -1)))


def _evenly_spaced(n: int) -> np.ndarray:
    """`(n, SCORES)`: from the network's quantiles to the middles of `n` equal shares."""
    scores = np.array([NormalDist().inv_cdf((i + 0.5) / n) for i in range(n)])
    places = (scores - SCORES[0]) / (SCORES[1] - SCORES[0])
    below = np.clip(places.astype(int), 0, len(SCORES) - 2)
    weights, share = np.zeros((n, len(SCORES)), "float32"), places - below
    weights[np.arange(n), below], weights[np.arange(n), below + 1] = 1 - share, share
    return weights
