"""WaveNet's network: gated, dilated causal convolutions (van den Oord et al. 2016), read two ways.

At the origin their state gives the quantiles of any later value. Along a path it gives the
distribution of the next one. Tensors are `(batch, time, channels, features)`.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.layers import Head, WaveNetBlock
from keras_gen.layers.initializers import dense, weight
from keras_gen.seeds import next_seed
from keras_gen.series.wavenet.context import N_REGRESSORS, N_STEP_FEATURES, N_SUMMARIES
from keras_gen.series.wavenet.intermittence import N_ESTIMATES, USUAL_MIX

SCORES = np.linspace(-3.2, 3.2, 17)  # the quantiles that are given, as normal scores
DENSITY = np.exp(-(SCORES**2) / 2) / np.exp(-(SCORES**2) / 2).sum()
N_LAGS = 12  # of a path's own errors, which the next value is regressed on
_WIDTH = 128
_N_INPUTS = 6
_TRUNK = ("encoder", "of_step", "decoder", "to_quantiles")  # the same for every head and size
_CONVOLUTIONS = ("first", "condition", "blocks", "to_code")
_CROSS_LAGS, _CROSS_MEMORIES = 3, (0.3, 2.0, 10.0)  # of one channel's effect on another, in steps
_DRIFT_STEPS = 32  # over which a drift that covariates explain fades
_GAIN = 12.0  # what starts at zero has far to move in a short, gentle fit

# Given a block's number and its input: the input one dilation ago and now, lined up.
Taps = Callable[[int, Tensor], tuple[Tensor, Tensor]]


class Network(keras.Layer):
    """Channels share all weights, except for those that tie them together."""

    def __init__(
        self,
        n_units: int,
        n_layers: int,
        head: Head,
        n_known: int,
        rng: np.random.Generator,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.dilations = tuple(2 ** (layer % 10) for layer in range(n_layers))
        self.reach, channels = sum(self.dilations), head.channels

        def layer(n_inputs: int, n_outputs: int, **options: Any) -> keras.Layer:
            return dense(n_inputs, n_outputs, rng, **{"dtype": self.dtype_policy, **options})

        def output(n_inputs: int, n_outputs: int, **options: Any) -> keras.Layer:
            return layer(n_inputs, n_outputs, gain=0, dtype="float32", **options)

        self.encoder = [
            layer(N_SUMMARIES, 2 * _WIDTH, activation="silu"),
            layer(2 * _WIDTH, _WIDTH),
        ]
        self.of_step = layer(N_REGRESSORS + N_STEP_FEATURES, _WIDTH, use_bias=False)
        self.decoder = [layer(_WIDTH, _WIDTH) for _ in range(2)]
        self.to_quantiles = output(_WIDTH, N_REGRESSORS + N_ESTIMATES + len(SCORES) + 3)

        self.first = layer(_N_INPUTS, n_units, use_bias=False)
        self.condition = layer(_WIDTH, n_units, gain=0.5)
        self.blocks = [
            WaveNetBlock(d, next_seed(rng), dtype=self.dtype_policy) for d in self.dilations
        ]
        for block in self.blocks:
            block.build((None, None, n_units))
        self.to_code = layer(n_units, _WIDTH, gain=0, use_bias=False)
        self.hidden = layer(n_units + 2, n_units, activation="silu")
        self.to_next = output(n_units, N_LAGS + 3)

        self.head, n_shape = head, len(head.initial_shape)
        head.build((None, n_units))
        self.to_shape = output(n_units, n_shape) if n_shape else None
        self.of_known = output(n_known, _WIDTH + 2 * channels, use_bias=False) if n_known else None
        self.ties = []
        if channels > 1:
            sizes = len(_CROSS_MEMORIES) * channels, channels
            self.ties = [output(_CROSS_LAGS * channels, n, use_bias=False) for n in sizes]
            self.identities = weight(self, np.zeros((channels, _WIDTH)), dtype="float32")
        self.built = True

    def start_from(self, other: "Network") -> None:
        """Take those of its weights that mean the same here.

        Beside new parts, most are then frozen: at the rate that those need, they would memorise.
        """
        same_size = (self.dilations, self.first.units) == (other.dilations, other.first.units)
        same_head = type(self.head) is type(other.head)
        frozen = [*_TRUNK, *_CONVOLUTIONS * same_size]
        last = ["hidden", "to_next", *["to_shape"] * same_head] * same_size
        for ours, theirs in zip(self._named(frozen + last), other._named(frozen + last)):
            ours.set_weights(theirs.get_weights())
        if not same_head:  # the quantiles only bound its paths, so they need not learn at all
            frozen += ["condition", "to_code"]
        for layer in [] if same_size and same_head else self._named(frozen):
            layer.trainable = False

    def _named(self, names: list[str]) -> list[keras.Layer]:
        return keras.tree.flatten([getattr(self, name) for name in names])

    # At the origin

    def encode(
        self, summary: Tensor, recent: Tensor, seen: Tensor, level: Tensor, linked: Any = 1.0
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The code of a history, what it adds to each later input, and each block's earlier inputs.

        `recent` holds the last `reach + 2` adjusted values, and `seen` which were no gaps.
        """
        code = _float(self.encoder[1](self.encoder[0](summary)))
        if self.ties:
            code = code + _GAIN * self.identities
        condition, memory = _float(self.condition(code)), []

        def taps(index: int, h: Tensor) -> tuple[Tensor, Tensor]:
            memory.append(h[:, -self.dilations[index] - 1 : -1])
            return self.window_taps(index, h)

        state = self.convolve(self.past_inputs(recent, seen, level), condition, taps)
        return code + linked * _float(self.to_code(state)), condition, memory

    def past_inputs(self, recent: Tensor, seen: Tensor, level: Tensor) -> Tensor:
        zero = ops.zeros_like(recent[:, 1:])
        return position_inputs(recent[:, 1:], recent[:, :-1], level, seen[:, 1:], zero, zero, zero)

    def quantiles(
        self, code: Tensor, recent: Tensor, level: Tensor, ahead: dict
    ) -> tuple[Tensor, Tensor]:
        """For each step of `ahead`: those at `SCORES`, and the two logs of `Intermittence`.

        The median is a mix of the regressors, and each log is a mix of its simple estimates.
        """
        regressors, spreads = ahead["regressors"], ahead["spreads"]
        typical = ops.sqrt(spreads[..., :1] * spreads[..., 1:])
        features = ops.concatenate([soft_root(regressors / typical), ahead["step"]], axis=-1)
        h, median = code + _float(self.of_step(features)), 0.0
        steps = ops.exp(ahead["step"][..., :1] + 2)
        if self.of_known:
            known = _GAIN * self.of_known(ahead["known"])
            shift, drift = ops.split(known[..., _WIDTH:], 2, axis=-1)
            h = h + known[..., None, :_WIDTH] / 3
            median = shift + drift * ops.tanh(steps[..., 0] / _DRIFT_STEPS) * _DRIFT_STEPS
        if self.ties:
            lags = recent[:, -_CROSS_LAGS:] - level
            leads = self._tied(0, ops.transpose(lags, (0, 2, 1))[:, None])
            fading = ops.exp(ops.divide(1 - steps, np.array(_CROSS_MEMORIES, "float32")))
            median = median + ops.sum(leads * fading, axis=-1)
        for layer in self.decoder:
            h = h + _float(layer(ops.silu(h)))
        h = ops.silu(h)
        h = h * ops.rsqrt(1 + ops.mean(h * h, axis=-1, keepdims=True) / 9)  # bounds the outputs
        ends = np.cumsum([N_REGRESSORS, 2, N_ESTIMATES, 2]).tolist()
        mix, gains, shares, logs, gaps = ops.split(self.to_quantiles(h), ends, axis=-1)
        terms = ops.add(shares / 8, np.tile(USUAL_MIX, 2)) * ahead["step"][..., -N_ESTIMATES:]
        logs = logs / 2 + ops.matmul(terms, np.eye(2, dtype="float32").repeat(len(USUAL_MIX), 0))
        median = median + ops.sum(mix * regressors, axis=-1) / 4
        scale = ops.sqrt(
            ops.sum(ops.square(spreads * ops.exp(ops.clip(gains, -9, 9))), axis=-1) / 2
        )
        offsets = ops.matmul(ops.exp(ops.clip(gaps, -9, 6)), _FROM_GAPS)
        return median[..., None] + scale[..., None] * offsets, ops.clip(logs, -15, 15)

    # Along a path

    def convolve(self, inputs: Tensor, condition: Tensor, taps: Taps) -> Tensor:
        h = _float(self.first(inputs)) + condition
        for index, block in enumerate(self.blocks):
            h = _float(block.step(*(ops.cast(x, block.compute_dtype) for x in taps(index, h))))
        return h

    def window_taps(self, index: int, h: Tensor) -> tuple[Tensor, Tensor]:
        return h[:, : -self.dilations[index]], h[:, self.dilations[index] :]

    def next_value(self, state: Tensor, errors: Tensor, at: dict[str, Tensor]) -> Tensor:
        """The head's parameters, given how far the last `N_LAGS` values lay from their medians.

        `at` holds the `latest` value and its `spread`; the `median` and the `next_spread` of the
        value to come; the `first_spread` after the origin; and the head's `offset` and `unit`.
        """
        now, following, first = at["spread"], at["next_spread"], at["first_spread"]
        # What a first-order autoregression with these spreads would carry over.
        carried = ops.sqrt(ops.maximum(following**2 - first**2, 0.0) + 1e-12) / now
        carried, latest = ops.minimum(carried, 1.0), errors[..., 0]
        widening = soft_root((following**2 - now**2) / first**2)
        h = _float(self.hidden(ops.concatenate([state, ops.stack([carried, widening], -1)], -1)))
        expected = at["median"] + carried * latest
        others = [(1 - carried) * latest, at["latest"] - expected, first]
        regressors = ops.concatenate([errors[..., 1:] - errors[..., :1], ops.stack(others, -1)], -1)
        outputs = self.to_next(h)
        location = expected + ops.sum(outputs[..., :-1] * regressors, axis=-1) / 2
        if self.ties:
            location = location + self._tied(1, errors[..., :_CROSS_LAGS])[..., 0]
        raw = [location[..., None], ops.log(first)[..., None] + outputs[..., -1:]]
        if self.to_shape:
            raw.append(ops.add(self.to_shape(h) * 3, np.array(self.head.initial_shape, "float32")))
        features, raw = ops.mean(h, axis=-2), ops.concatenate(raw, axis=-1)
        return self.head(features, raw=raw, offset=at["offset"], unit=at["unit"])

    def _tied(self, index: int, lags: Tensor) -> Tensor:
        """A linear map of all channels' `(batch, time, channels, lags)`, to a few for each."""
        times, channels = lags.shape[1:3]
        flat = ops.reshape(ops.clip(lags, -30, 30), (-1, times, channels * _CROSS_LAGS))
        mixed = self.ties[index](flat) * (_GAIN / (channels / 2) ** 0.5)
        return ops.reshape(mixed, (-1, times, channels, mixed.shape[-1] // channels))

    # Both, on a training batch

    def call(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Each step's `"quantiles"` and `"intermittence"`; the head's first `"parameters"`."""
        recent, seen, level = inputs["recent"], inputs["seen"], inputs["level"]
        code, condition, _ = self.encode(inputs["summary"], recent, seen, level, inputs["linked"])
        quantiles, intermittence = self.quantiles(code, recent, level, inputs)
        span, observed = inputs["values"].shape[1], inputs["observed"]
        median, spread = map(ops.stop_gradient, median_and_spread(quantiles[:, :span]))
        errors, first = (inputs["values"] - median) * observed, spread[:, :1]
        values = ops.concatenate([recent[:, -1:], median + errors], axis=1)
        padded = ops.pad(errors, [(0, 0), (N_LAGS, 0), (0, 0)])
        lags = [padded[:, N_LAGS - k : N_LAGS - k + span] for k in range(1, N_LAGS + 1)]
        changes = (errors - lags[0]) / first
        later = position_inputs(
            values[:, 1:], values[:, :-1], level, observed, errors / spread, changes, 1 + 0 * errors
        )
        sequence = ops.concatenate([self.past_inputs(recent, seen, level), later], axis=1)[:, :-1]
        at = {
            "latest": values[:, :-1],
            "spread": ops.concatenate([first, spread], axis=1)[:, :-1],
            "median": median,
            "next_spread": spread,
            "first_spread": first + 0 * spread,
            "offset": -inputs["zero"][:, :span],
            "unit": inputs["unit"],
        }
        state = self.convolve(sequence, condition, self.window_taps)
        return {
            "quantiles": quantiles,
            "intermittence": intermittence,
            "parameters": self.next_value(state, ops.stack(lags, -1), at),
        }


def position_inputs(
    value: Tensor,
    before: Tensor,
    level: Tensor,
    seen: Tensor,
    error: Tensor,
    change_of_error: Tensor,
    is_forecast: Tensor,
) -> Tensor:
    """What the convolutions read at each time. Errors are from the median, and 0 in the history."""
    parts = [value - before, (value - level) / 2, seen, error, change_of_error, is_forecast]
    return soft_root(ops.clip(ops.stack(parts, axis=-1), -100, 100))


def median_and_spread(quantiles: Tensor, xp: Any = ops) -> tuple[Tensor, Tensor]:
    """The spread is the standard deviation of a Gaussian that lies as far from its median."""
    median = quantiles[..., len(SCORES) // 2]
    distances = xp.multiply(xp.abs(quantiles - median[..., None]), np.float32(DENSITY / 0.8))
    return median, xp.sum(distances, axis=-1) + 1e-3


def soft_root(x: Tensor) -> Tensor:
    """Like x near zero, and like its square root far from it."""
    return x * ops.rsqrt(ops.sqrt(1 + x * x))


def _float(x: Tensor) -> Tensor:
    return ops.cast(x, "float32")


# Sums the gaps between neighbouring quantiles outward from the median.
_MIDDLES = (SCORES[1:] + SCORES[:-1])[:, None] / 2
_FROM_GAPS = np.float32(
    (SCORES[1] - SCORES[0])
    * np.sign(SCORES)
    * (_MIDDLES * SCORES > 0)
    * (abs(_MIDDLES) < abs(SCORES))
)
