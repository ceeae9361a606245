"""Summary networks: a few learned numbers for a set or a series of any length."""

from typing import Any

import keras
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Tensor
from keras_gen.configurable import register
from keras_gen.flows.observations import masked_mean, standardised
from keras_gen.layers.convolution import CausalConv1D
from keras_gen.layers.initializers import dense
from keras_gen.seeds import generator, next_seed


class Summary(keras.Layer):
    """Each value is seen twice: as it is, and standardised by the others in its row."""

    kind: str

    def __init__(self, n_units: int, n_layers: int, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.n_units = checks.count("n_units", n_units)
        self.n_layers = checks.count("n_layers", n_layers)
        self.seed = seed
        self.input_spec = keras.InputSpec(ndim=3)

    def call(self, x: Tensor, mask: Tensor = None) -> Tensor:
        x = ops.cast(x, "float32")
        mask = ops.ones_like(x[..., 0]) if mask is None else ops.cast(mask, "float32")
        return self.pool(ops.concatenate([x, standardised(x, mask)[0]], axis=-1), mask)

    def pool(self, h: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> None:
        """It ends here, with the axis that it marks."""

    def get_config(self) -> dict[str, Any]:
        names = ("n_units", "n_layers", "seed")
        return super().get_config() | {name: getattr(self, name) for name in names}


@register
class SetSummary(Summary):
    """The mean of a small network over the members of a set (Zaheer et al. 2017).

    It maps `(batch, members, channels)`, with an optional `mask` of `(batch, members)`, to
    `(batch, n_units)`. Neither their order nor the padding changes the result.

    Args:
        n_units: The width of the network.
        n_layers: The number of its dense layers.
        seed: Fixes the first weights.

    Example:
        >>> tuple(kg.layers.SetSummary(16)(np.ones((4, 50, 2))).shape)
        (4, 16)
    """

    kind = "set"

    def __init__(
        self, n_units: int = 32, n_layers: int = 2, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(n_units, n_layers, seed, **kwargs)

    def build(self, input_shape: tuple) -> None:
        rng, widths = generator(self.seed), [2 * input_shape[-1], *[self.n_units] * self.n_layers]
        options = {"activation": "silu", "dtype": self.dtype_policy}
        self.hidden = [dense(width, self.n_units, rng, 2, **options) for width in widths[:-1]]

    def pool(self, h: Tensor, mask: Tensor) -> Tensor:
        for layer in self.hidden:
            h = layer(h)
        return masked_mean(ops.cast(h, "float32"), mask)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[0], self.n_units


@register
class SeriesSummary(Summary):
    """Causal convolutions, each on every second step of the one before, and their means over time.

    It maps `(batch, time, channels)`, with an optional `mask` of `(batch, time)`, to
    `(batch, n_units · n_layers)`. Padding at the end does not change the result. The convolutions
    also see the time since the start.

    Args:
        n_units: The number of filters in each convolution.
        n_layers: The number of convolutions; each sees twice as far back.
        seed: Fixes the first weights.

    Example:
        >>> tuple(kg.layers.SeriesSummary(8, 3)(np.ones((4, 50, 2))).shape)
        (4, 24)
    """

    kind = "series"

    def __init__(
        self, n_units: int = 16, n_layers: int = 4, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(n_units, n_layers, seed, **kwargs)

    def build(self, input_shape: tuple) -> None:
        rng, width = generator(self.seed), 2 * input_shape[-1] + 1
        self.hidden = [
            CausalConv1D(self.n_units, 4, seed=next_seed(rng), dtype=self.dtype_policy)
            for _ in range(self.n_layers)
        ]
        for index, layer in enumerate(self.hidden):
            layer.build((None, None, self.n_units if index else width))

    def pool(self, h: Tensor, mask: Tensor) -> Tensor:
        time = ops.log(ops.cumsum(mask, axis=1) + 3)[..., None] - 3
        h, means = ops.concatenate([h, time], axis=-1), []
        for layer in self.hidden:
            h, mask = ops.silu(layer(h)[:, ::2]), mask[:, ::2]
            means.append(masked_mean(ops.cast(h, "float32"), mask))
        return ops.concatenate(means, axis=-1)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[0], self.n_units * self.n_layers


SUMMARIES = {"set": SetSummary, "series": SeriesSummary}
