"""Cached generation: each block remembers its last inputs, so every step costs the same."""

from collections.abc import Callable

import numpy as np
from keras import ops

from keras_gen.backend.compiling import Function, Tensor, to_numpy
from keras_gen.backend.tiles import for_each_tile, padded
from keras_gen.series.panel import Panel
from keras_gen.series.wavenet.architecture import Architecture, Known
from keras_gen.series.wavenet.blocks import Blocks
from keras_gen.series.wavenet.features import forward_filled

# The same on every backend and device, since each tile has random numbers of its own.
_SMALL_TILE, _LARGE_TILE = 128, 2048
_PRIMED_AT_ONCE = 32
_KNOWN_AT_ONCE = 64
_LARGEST_CHANGE = 1e3  # in units of noise: a long run can drift, but not overflow


class Generator:
    def __init__(self, blocks: Blocks, compiled: Function) -> None:
        self.blocks = blocks
        self.prime = compiled(self._prime)
        self.step = compiled(self._step)

    def _prime(self, regressors: Tensor, side: Tensor) -> Tensor:
        """Each block's inputs before the last position, oldest first, block after block."""
        remembered = []

        def taps(index: int, h: Tensor) -> tuple[Tensor, Tensor]:
            remembered.append(h[:, -self.blocks.dilations[index] - 1 : -1])
            return self.blocks.window_taps(index, h)

        self.blocks.state(regressors, side, taps)
        return ops.cast(ops.concatenate(remembered, axis=1), "float32")

    def _step(
        self,
        before: Tensor,
        regressors: Tensor,
        side: Tensor,
        level: Tensor,
        unit: Tensor,
        noise: Tensor,
    ) -> tuple:
        now = []

        def taps(index: int, h: Tensor) -> tuple[Tensor, Tensor]:
            now.append(ops.cast(h, "float32"))
            return ops.cast(before[index], h.dtype), h

        state = self.blocks.state(regressors, side, taps)
        parameters = self.blocks.predict(state, regressors, level, unit)
        return ops.stack(now), self.blocks.head.transport(parameters, noise)

    def __call__(
        self,
        architecture: Architecture,
        history: Panel,
        future: np.ndarray,
        n_paths: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        n_series, horizon, _ = future.shape
        field, everyone = architecture.receptive_field, np.arange(n_series)
        recent = history.with_series([one.tail(field, history.spacing) for one in history.series])
        ends = recent.lengths
        context = recent.packed.windows(everyone, ends - field, field)
        known = Known(
            architecture,
            recent,
            [np.vstack([s.covariates, f]) for s, f in zip(recent.series, future)],
        )
        centre, unit = architecture.units(context)
        z = ((context - centre) / np.where(unit > 0, unit, 1)).astype("float32")

        memory = []
        for start in range(0, n_series, _PRIMED_AT_ONCE):
            rows = np.minimum(np.arange(start, start + _PRIMED_AT_ONCE), n_series - 1)
            side = known.windows(rows, ends[rows] - architecture.reach - 1, architecture.reach + 1)
            inputs, _ = architecture.window_inputs(z[rows], side)
            memory.append(to_numpy(self.prime(inputs["regressors"], inputs["side"])))
        primed, last = np.concatenate(memory).swapaxes(0, 1), forward_filled(z)[:, -1]

        wanted, n_paths = n_paths, n_paths + n_paths % 2  # a mirrored pair must not span two series
        n_rows = n_series * n_paths
        paths, seed = np.empty((n_rows, horizon, z.shape[2])), rng.integers(2**63)
        size = _SMALL_TILE if n_rows <= 4 * _SMALL_TILE else _LARGE_TILE

        def generate(tile: slice) -> None:
            rows = np.minimum(np.arange(tile.start, tile.start + size), n_rows - 1) // n_paths
            which = np.arange(rows[0], rows[-1] + 1)

            def known_from(t: int) -> np.ndarray:
                part = known.windows(which, ends[which] - 1 + t, min(_KNOWN_AT_ONCE, horizon - t))
                return part.swapaxes(0, 1)[:, rows - rows[0]]

            values = z[:, -architecture.lags.reach - 1 :].swapaxes(0, 1).take(rows, axis=1)
            start = values, primed.take(rows, axis=1), last[rows], centre[rows, 0], unit[rows, 0]
            self._run(
                architecture,
                *start,
                known_from,
                paths[tile],
                np.random.default_rng([seed, tile.start]),
            )

        for_each_tile(generate, n_rows, size)
        return paths.reshape(n_series, n_paths, horizon, -1)[:, :wanted]

    def _run(
        self,
        architecture: Architecture,
        values: np.ndarray,
        memory: np.ndarray,
        latest: np.ndarray,
        centre: np.ndarray,
        unit: np.ndarray,
        known_from: Callable[[int], np.ndarray],
        paths: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """Fill `paths`. `values` and each block's part of `memory` are rings, oldest first."""
        head = self.blocks.head
        dilations, size = np.array(architecture.dilations), len(latest)
        firsts, divisor = np.cumsum(dilations) - dilations, np.where(unit > 0, unit, 1)
        offset, unit_32 = padded(centre / divisor, size), padded(divisor, size)

        def past(k: int) -> np.ndarray:
            return values[(t - 1 - k) % len(values)]

        for t in range(paths.shape[1]):
            if t % _KNOWN_AT_ONCE == 0:
                known = known_from(t)
            regressors = architecture.lags.regressors(past, latest)
            inputs = architecture.inputs(
                regressors, np.isfinite(past(0)), known[t % _KNOWN_AT_ONCE]
            )
            noise = head.draw_noise(rng, latest.shape)
            slots, level = firsts + t % dilations, latest + offset
            outputs = self.step(
                memory[slots], inputs["regressors"], inputs["side"], level, unit_32, noise
            )
            memory[slots], parameters = map(to_numpy, outputs)
            change = head.draw(parameters, rng)
            value = latest + np.clip(change, -_LARGEST_CHANGE, _LARGEST_CHANGE)
            latest = values[t % len(values)] = value.astype("float32")
            paths[:, t] = (centre + unit * value)[: len(paths)]
