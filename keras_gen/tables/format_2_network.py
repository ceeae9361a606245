"""The network in table files of formats 1 and 2: one flow of numbers and one-hot categories.

It only samples. For categories it predicts the end point (Eijkelboom et al. 2024).
"""

from typing import Any

import keras
import numpy as np
from keras import ops
from scipy.special import ndtri

from keras_gen.backend.compiling import Tensor
from keras_gen.flows.integration import Integrator
from keras_gen.flows.matching import FlowMatcher
from keras_gen.layers import ResidualVelocity
from keras_gen.layers.initializers import weight
from keras_gen.layers.velocity import velocity_inputs, velocity_shapes
from keras_gen.tables.encoding import Encoding

_BOUND = 25.0  # on logits, so that exp needs no maximum taken within each slot
_HEIGHT, _MOST_SIGNAL, _GIVEN_GAIN, _PAIR_GAIN, _MOST_PAIRED = 2.0, 6.0, 3.0, 0.3, 2500


class Format2Field(keras.Layer):
    def __init__(
        self,
        encoding: Encoding,
        network: ResidualVelocity,
        log_shares: np.ndarray,
        matcher: FlowMatcher,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.n, self.n_levels = len(encoding.numeric), len(log_shares)
        self.membership = np.eye(encoding.n_slots, dtype="float32")[:, encoding.slot_of_input]
        self.encoding, self.matcher, self.network = encoding, matcher, network
        network.build(velocity_shapes((encoding.size,), encoding.n_slots + self.n))
        self.pairs = None
        if self.n_levels:
            self.log_shares = weight(self, log_shares, trainable=False, autocast=False)
        if 0 < self.n_levels <= _MOST_PAIRED:
            self.pairs = weight(self, np.zeros((self.n_levels,) * 2), autocast=False)
        self.built = True

    def _slot_sums(self, levels: Tensor) -> Tensor:
        return ops.matmul(levels, self.membership[self.n :, self.n :].T.copy())

    def _softmax(self, logits: Tensor) -> Tensor:
        weights = ops.exp(logits)
        return weights * ops.matmul(
            1 / self._slot_sums(weights), self.membership[self.n :, self.n :].copy()
        )

    def call(self, x: Tensor, t: Tensor, known: Tensor, given: Tensor) -> Tensor:
        """The velocities of the numbers, then the logits of the categories."""
        n = self.n
        # The network sees each column's expected end point, of which a given value is the limit.
        seen = x[:, :n] * t / (t * t + (1 - t) * (1 - t))
        is_given = ops.matmul(given, self.membership)
        if self.n_levels:
            # What x_t says of each category by Bayes' rule alone; the network adds the rest.
            signal = _HEIGHT * t
            precision = 1 / ops.square(ops.maximum(1 - t, signal / _MOST_SIGNAL))
            evidence = ops.clip(signal * precision * (x[:, n:] - signal / 2), -_BOUND, _BOUND)
            seen = ops.concatenate([seen, self._softmax(evidence + self.log_shares)], axis=1)
        numbers = _GIVEN_GAIN * given[:, :n] * known[:, :n]
        condition = ops.concatenate([given, numbers], axis=1)
        output = self.network(velocity_inputs(seen + is_given * (known - seen), t, condition))
        velocity, rest = self.matcher.velocity(output[:, :n], x[:, :n], t), output[:, n:]
        if not self.n_levels:
            return velocity
        if self.pairs is not None:  # evidence adds up across columns that imply one another
            rest = rest + _PAIR_GAIN * ops.matmul(evidence * (1 - is_given[:, n:]), self.pairs)
        logits = evidence + self.log_shares + ops.clip(rest, -_BOUND, _BOUND)
        return ops.concatenate([velocity, logits], axis=1)

    def velocity(self, x: Tensor, t: Tensor, known: Tensor, given: Tensor) -> Tensor:
        n, outputs = self.n, self(x, t, known, given)
        if not self.n_levels:
            return outputs
        ends = _HEIGHT * self._softmax(outputs[:, n:])
        return ops.concatenate([outputs[:, :n], (ends - x[:, n:]) / (1 - t)], axis=1)


def complete(
    encoding: Encoding,
    integrator: Integrator,
    times: np.ndarray,
    codes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Points whose slots are drawn where `codes` has NaN."""
    n, counts = len(encoding.numeric), np.array(encoding.level_counts, int)
    low, high, uniform = codes[:, 0], codes[:, 1], rng.random(codes[:, 0].shape, "float32")
    free, known = np.isnan(low), np.zeros((len(codes), encoding.size), "float32")
    shares = np.where(free, uniform, low + (high - low) * uniform)[:, :n]
    known[:, :n] = ndtri(np.clip(shares, 1e-6, 1 - 1e-6))
    levels = np.where(free[:, n:], uniform[:, n:] * counts, low[:, n:]).astype(int)
    known[np.arange(len(codes))[:, None], n + np.cumsum(counts) - counts + levels] = 1
    ends = integrator(rng.standard_normal(known.shape, "float32"), times, [known, ~free])
    ends = np.where(free[:, encoding.slot_of_input], ends, known)
    parts = np.split(ends[:, n:], np.cumsum(counts), axis=1)[:-1]
    return np.column_stack([ends[:, :n], *(part.argmax(axis=1) for part in parts)])
