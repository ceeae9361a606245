"""The network of a table: from a noisy row and its given columns, to where each column is going.

Numbers follow plain flow matching. For categories it predicts the end point, and is trained by
cross-entropy (Eijkelboom et al. 2024).
"""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.flows.matching import FlowMatcher
from keras_gen.layers import ResidualVelocity
from keras_gen.layers.initializers import weight
from keras_gen.layers.velocity import velocity_inputs, velocity_shapes
from keras_gen.tables.encoding import Encoding

_BOUND = 25.0  # on logits, so that exp needs no maximum taken within each slot


@dataclass(frozen=True)
class Gains:
    """`TabularFlow` has their values, and the reasons for them."""

    one_hot_height: float
    most_signal_to_noise: float
    given_numbers: float
    pairs: float
    most_paired_levels: int


class TableField(keras.Layer):
    def __init__(
        self,
        encoding: Encoding,
        network: ResidualVelocity,
        log_shares: np.ndarray,
        matcher: FlowMatcher,
        gains: Gains,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.n, self.n_levels = len(encoding.numeric), len(log_shares)
        self.membership = np.eye(encoding.n_slots, dtype="float32")[:, encoding.slot_of_input]
        self.heights = np.where(np.arange(encoding.size) < self.n, 1, gains.one_hot_height).astype(
            "float32"
        )
        self.matcher, self.gains, self.network = matcher, gains, network
        network.build(velocity_shapes((encoding.size,), encoding.n_slots + self.n))
        self.pairs = None
        if self.n_levels:
            self.log_shares = weight(self, log_shares, trainable=False, autocast=False)
        if 0 < self.n_levels <= gains.most_paired_levels:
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
        n, gains = self.n, self.gains
        # The network sees each column's expected end point, of which a given value is the limit.
        seen = x[:, :n] * t / (t * t + (1 - t) * (1 - t))
        is_given = ops.matmul(given, self.membership)
        if self.n_levels:
            # What x_t says of each category by Bayes' rule alone; the network adds the rest.
            signal = gains.one_hot_height * t
            precision = 1 / ops.square(ops.maximum(1 - t, signal / gains.most_signal_to_noise))
            evidence = ops.clip(signal * precision * (x[:, n:] - signal / 2), -_BOUND, _BOUND)
            seen = ops.concatenate([seen, self._softmax(evidence + self.log_shares)], axis=1)
        numbers = gains.given_numbers * given[:, :n] * known[:, :n]
        condition = ops.concatenate([given, numbers], axis=1)
        output = self.network(velocity_inputs(seen + is_given * (known - seen), t, condition))
        velocity, rest = self.matcher.velocity(output[:, :n], x[:, :n], t), output[:, n:]
        if not self.n_levels:
            return velocity
        if self.pairs is not None:  # evidence adds up across columns that imply one another
            rest = rest + gains.pairs * ops.matmul(evidence * (1 - is_given[:, n:]), self.pairs)
        logits = evidence + self.log_shares + ops.clip(rest, -_BOUND, _BOUND)
        return ops.concatenate([velocity, logits], axis=1)

    def losses(self, targets: Tensor, outputs: Tensor) -> Tensor:
        """Of each slot: the squared error of a number, the cross-entropy of a category."""
        n = self.n
        losses = [ops.square(outputs[:, :n] - targets[:, :n])] if n else []
        if self.n_levels:
            chosen = self._slot_sums(outputs[:, n:] * targets[:, n:])
            losses.append(ops.log(self._slot_sums(ops.exp(outputs[:, n:]))) - chosen)
        return ops.concatenate(losses, axis=1)

    def velocity(self, x: Tensor, t: Tensor, known: Tensor, given: Tensor) -> Tensor:
        n, outputs = self.n, self(x, t, known, given)
        if not self.n_levels:
            return outputs
        ends = self.gains.one_hot_height * self._softmax(outputs[:, n:])
        return ops.concatenate([outputs[:, :n], (ends - x[:, n:]) / (1 - t)], axis=1)
