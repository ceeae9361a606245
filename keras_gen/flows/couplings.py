"""Couplings decide which draw of the base goes with which row of data."""

import numpy as np

from keras_gen import checks
from keras_gen.configurable import Configurable, register

# Rows may trade base draws only with about this share of the others, the closest in condition.
_NEAR_SHARE = 0.02


class Coupling(Configurable):
    """Independent pairs. For others, subclass it, override `match`, and register it with Keras.

    Example:
        >>> class Nearest(kg.Coupling):
        ...     def match(self, cost, rng):
        ...         return cost.argmin(axis=1)
        >>> Nearest().match(np.array([[4, 1], [0, 9]]), None).tolist()
        [1, 0]
    """

    group_size = 128

    def match(self, cost: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Choose a draw of the base for each row of a group.

        Args:
            cost: `(n, n)`: the squared distance from row i to draw j.
            rng: For any randomness.

        Returns:
            `(n,)`: the j of each i.
        """
        return np.arange(len(cost))

    def pair(
        self,
        x_0: np.ndarray,
        x_1: np.ndarray,
        rng: np.random.Generator,
        condition: np.ndarray | None = None,
    ) -> np.ndarray:
        """`x_0` reordered so that row i goes with `x_1[i]`; data and conditions stay in place."""
        if type(self).match is Coupling.match:
            return x_0
        order = np.empty(len(x_0), int)
        for start in range(0, len(x_0), self.group_size):
            group = slice(start, start + self.group_size)
            cost = _squared_distances(x_1[group], x_0[group])
            if condition is not None:
                cost += cost.mean() * _separation(condition[group])
            order[group] = start + self.match(cost, rng)
        return x_0[order]


def _squared_distances(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import cdist

    return cdist(rows.reshape(len(rows), -1), columns.reshape(len(columns), -1), "sqeuclidean")


def _separation(condition: np.ndarray) -> np.ndarray:
    """A penalty on swaps between unlike conditions (after Cheng and Schwing 2025).

    Without it each condition would train on its own corner of the base, yet be sampled from all.
    """
    distances = _squared_distances(condition, condition)
    near = np.quantile(distances, _NEAR_SHARE, method="lower")
    closest = distances[distances > 0].min(initial=1.0)
    return np.minimum(distances / (near or closest / 100), 1e4)


@register
class Paired(Coupling):
    """Row i of `x_0` goes with row i of the data."""


@register
class OptimalTransport(Coupling):
    """The cheapest assignment within each group of rows (Tong et al. 2024). It straightens paths.

    Args:
        group_size: The cost grows with its cube.

    Example:
        >>> kg.OptimalTransport().match(np.array([[1.0, 2], [2, 9]]), None).tolist()
        [1, 0]
    """

    def __init__(self, group_size: int = 128) -> None:
        self.group_size = checks.count("group_size", group_size, 4096)

    def match(self, cost: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        from scipy.optimize import linear_sum_assignment

        # Offsets leave the answer alone and shorten the search.
        cost = cost - cost.mean(axis=1, keepdims=True)
        return linear_sum_assignment(cost - cost.min(axis=0))[1]


@register
class Sinkhorn(Coupling):
    """Pairs drawn from the entropic transport plan, which is quicker than the exact one.

    Args:
        blur: Its temperature, over the typical cost.
        group_size: The number of rows that may trade partners.

    Example:
        >>> flow = kg.FlowMatching(coupling=kg.Sinkhorn(blur=0.1))
    """

    def __init__(self, blur: float = 0.05, group_size: int = 128) -> None:
        if not blur >= 0.005:
            raise ValueError(f"blur must be at least 0.005; got {blur!r}. Or use exact 'ot'.")
        self.blur = blur
        self.group_size = checks.count("group_size", group_size, 4096)

    def match(self, cost: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        typical = np.diagonal(cost).mean() or 1.0  # the diagonal has no penalty for conditions
        cost = cost - cost.min(axis=1, keepdims=True)
        kernel = np.exp(np.maximum((cost.min(axis=0) - cost) / (self.blur * typical), -200))
        scale = np.ones(len(cost))
        for _ in range(int(2 / self.blur) + 1):
            scale = 1 / ((1 / (kernel @ scale)) @ kernel)
        cumulative = np.cumsum(kernel * scale, axis=1)
        return (cumulative < rng.random((len(cost), 1)) * cumulative[:, -1:]).sum(axis=1)


register(Coupling)
COUPLINGS = {
    "independent": Coupling,
    "ot": OptimalTransport,
    "sinkhorn": Sinkhorn,
    "paired": Paired,
}
