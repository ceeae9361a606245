"""The velocity of a table's row, given some of its columns.

Numbers follow plain flow matching. For categories the network predicts the end point, and is
trained by cross-entropy (Eijkelboom et al. 2024).
"""

import keras
import numpy as np
from keras import ops

from keras_gen.backend.compiling import Tensor
from keras_gen.flow.networks import ResidualMLP
from keras_gen.flow.paths import LinearPath, combine
from keras_gen.layers import weight
from keras_gen.tabular.encoding import Encoding

_PATH = LinearPath()
_HEIGHT = 2.0  # of a one-hot end point: categories settle a little before numbers do
_CERTAIN = 6.0  # a signal-to-noise ratio beyond which a category is plain to see
_BOUND = 25.0  # on logits, so that exp needs no maximum taken within each slot
_PAIR_GAIN = 0.3
_MOST_PAIRED_LEVELS = 2500


class TableField(keras.Layer):
    def __init__(
        self,
        encoding: Encoding,
        n_units: int,
        n_layers: int,
        rng: np.random.Generator,
        frequencies: np.ndarray | None,
        log_shares: np.ndarray,
    ) -> None:
        super().__init__(autocast=False)
        self.n, self.n_levels = len(encoding.numeric), len(log_shares)
        self.membership = np.eye(encoding.n_slots, dtype="float32")[:, encoding.slot_of_input]
        self.network = ResidualMLP(
            encoding.size, encoding.n_slots + self.n, n_units, n_layers, rng, frequencies
        )
        self.pairs = None
        if self.n_levels:
            self.log_shares = weight(self, log_shares, trainable=False, autocast=False)
        if 0 < self.n_levels <= _MOST_PAIRED_LEVELS:
            self.pairs = weight(self, np.zeros((self.n_levels,) * 2), autocast=False)
        self.built = True

    def _slot_sums(self, levels: Tensor) -> Tensor:
        return ops.matmul(levels, self.membership[self.n :, self.n :].T.copy())

    def _softmax(self, logits: Tensor) -> Tensor:
        weights = ops.exp(logits)
        return weights * ops.matmul(
            1 / self._slot_sums(weights), self.membership[self.n :, self.n :].copy()
        )

    def _predict(self, x: Tensor, t: Tensor, known: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        """The velocity of the numbers, and the logits of the categories."""
        n, logits = self.n, None
        # The network sees each column's expected end point, of which a given value is the limit.
        seen = x[:, :n] * t / (t * t + (1 - t) * (1 - t))
        is_given = ops.matmul(given, self.membership)
        if self.n_levels:
            # What x_t says of each category by Bayes' rule alone; the network adds the rest.
            signal = _HEIGHT * t
            precision = 1 / ops.square(ops.maximum(1 - t, signal / _CERTAIN))
            evidence = ops.clip(signal * precision * (x[:, n:] - signal / 2), -_BOUND, _BOUND)
            logits = evidence + self.log_shares
            seen = ops.concatenate([seen, self._softmax(logits)], axis=1)
        # Given numbers also get inputs of their own, or their pull would be learned too slowly.
        condition = ops.concatenate([given, 3 * given[:, :n] * known[:, :n]], axis=1)
        seen = seen + is_given * (known - seen)
        output = self.network({"x": seen, "t": t, "condition": condition})
        if self.n_levels:
            rest = output[:, n:]
            if self.pairs is not None:  # evidence adds up across columns that imply one another
                rest = rest + _PAIR_GAIN * ops.matmul(evidence * (1 - is_given[:, n:]), self.pairs)
            logits = logits + ops.clip(rest, -_BOUND, _BOUND)
        return output[:, :n] + _PATH.gaussian_gain(t, ops) * x[:, :n], logits

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        """The loss of each slot."""
        x_1, t, losses = inputs["x_1"], inputs["t"], []
        heights = ops.convert_to_tensor([1.0] * self.n + [_HEIGHT] * self.n_levels, "float32")
        x_t = combine(_PATH.coefficients(t, ops), x_1 * heights, inputs["x_0"], None)
        velocity, logits = self._predict(x_t, t, x_1, inputs["given"])
        if self.n:
            losses.append(ops.square(velocity - inputs["velocity"]))
        if self.n_levels:
            chosen = self._slot_sums(logits * x_1[:, self.n :])
            losses.append(ops.log(self._slot_sums(ops.exp(logits))) - chosen)
        return ops.concatenate(losses, axis=1)

    def velocity(self, x: Tensor, t: Tensor, known: Tensor, given: Tensor) -> Tensor:
        velocity, logits = self._predict(x, t, known, given)
        if not self.n_levels:
            return velocity
        toward_end = (_HEIGHT * self._softmax(logits) - x[:, self.n :]) / (1 - t)
        return ops.concatenate([velocity, toward_end], axis=1)
