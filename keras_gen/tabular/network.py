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
from keras_gen.tabular.dataset import Q
from keras_gen.tabular.encoding import Encoding

_PATH = LinearPath()
_CERTAIN = 6.0  # a signal-to-noise ratio beyond which a category is plain to see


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
        self.n = n = len(encoding.numeric)
        self.has_levels = encoding.size > n
        self.inputs_of_slot = np.eye(encoding.n_slots, dtype="float32")[:, encoding.slot_of_input]
        self.log_shares = self.add_weight((encoding.size,), "zeros", trainable=False, autocast=False)
        self.log_shares.assign(np.append(np.zeros(n), log_shares).astype("float32"))
        self.network = ResidualMLP(encoding.size, encoding.n_slots, n_units, n_layers, rng, frequencies)
        self.built = True

    def _constant(self, array: np.ndarray) -> Tensor:
        return ops.convert_to_tensor(np.ascontiguousarray(array))

    def _slot_sums(self, levels: Tensor) -> Tensor:
        return ops.matmul(levels, self._constant(self.inputs_of_slot[self.n :, self.n :].T))

    def _softmax(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Within each slot, and the slots' totals. The logits are bounded, so exp is safe."""
        weights = ops.exp(logits)
        totals = self._slot_sums(weights)
        return weights * ops.matmul(1 / totals, self._constant(self.inputs_of_slot[self.n :, self.n :])), totals

    def _predict(self, x: Tensor, t: Tensor, known: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        """The velocity of the numbers, and the logits of the categories."""
        n, seen = self.n, x
        if self.has_levels:
            # What x_t says of each category by Bayes' rule alone; the network adds the rest.
            precision = 1 / ops.square(ops.maximum(1 - t, Q["amp"] * t / _CERTAIN))
            evidence = ops.clip(Q["amp"] * t * precision * (x[:, n:] - Q["amp"] * t / 2), -25.0, 25.0)
            evidence = evidence + self.log_shares[n:]
            seen = ops.concatenate([x[:, :n], self._softmax(evidence)[0]], axis=1)
        seen = seen + ops.matmul(given, self._constant(self.inputs_of_slot)) * (known - seen)
        output = self.network({"x": seen, "t": t, "condition": given})
        velocity = output[:, :n] + _PATH.gaussian_gain(t, ops) * x[:, :n]
        return velocity, evidence + ops.clip(output[:, n:], -25.0, 25.0) if self.has_levels else None

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        """The loss of each slot."""
        x_1, t, losses = inputs["x_1"], inputs["t"], []
        amp = ops.convert_to_tensor(np.where(np.arange(x_1.shape[1]) < self.n, 1, Q["amp"]).astype("float32"))
        x_t = combine(_PATH.coefficients(t, ops), x_1 * amp, inputs["x_0"], None)
        velocity, logits = self._predict(x_t, t, x_1, inputs["given"])
        if self.n:
            losses.append(ops.square(velocity - inputs["velocity"]))
        if self.has_levels:
            losses.append(Q["cw"] * (ops.log(self._softmax(logits)[1]) - self._slot_sums(logits * x_1[:, self.n :])))
        return ops.concatenate(losses, axis=1)

    def velocity(self, x: Tensor, t: Tensor, known: Tensor, given: Tensor) -> Tensor:
        velocity, logits = self._predict(x, t, known, given)
        if not self.has_levels:
            return velocity
        toward_end = (Q["amp"] * self._softmax(logits)[0] - x[:, self.n :]) / (1 - t)
        return ops.concatenate([velocity, toward_end], axis=1)
