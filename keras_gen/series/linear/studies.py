"""Impulse responses, variance shares and Granger tests of least squares (Lütkepohl 2005)."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from keras_gen import checks
from keras_gen.series.linear import least_squares, statistics
from keras_gen.series.linear.least_squares import Design
from keras_gen.series.linear.statistics import Estimate

MOST_STEPS = 500  # the cost of the bands grows with their square


class Study:
    """Of a vector autoregression, in the user's units."""

    def __init__(self, design: Design, estimate: Estimate) -> None:
        k, order, channels = design.n_regressors, design.order, design.n_channels
        self.names, self._n_rows = estimate.channel_names, estimate.n_rows
        self._freedom = estimate.n_rows - k
        self._lags = design.lag_matrices(statistics.in_user_units(design, estimate.weights))
        products = least_squares.residual_products(estimate.factor, estimate.weights)
        self._noise = np.linalg.cholesky(products / self._freedom) * design.scale[:channels, None]
        # S, such that SSᵀ is the inverse of the regressors' products, for the lags alone
        root = statistics.regressor_map(design) @ statistics.checked_inverse(design, estimate)
        self._root = root[design.n_fixed :].reshape(order, channels, k)

    def _responses(self, steps: int) -> np.ndarray:
        """`(steps + 1, to, from)`, to a unit shock."""
        responses = [np.eye(len(self.names))]
        for _ in range(checks.count("steps", steps, MOST_STEPS)):
            responses.append(
                np.sum([lag @ r for lag, r in zip(self._lags, responses[::-1])], axis=0)
            )
        return np.array(responses)

    def impulse_responses(self, steps: int, orthogonal: bool, level: float) -> pd.DataFrame:
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1; got {level!r}.")
        responses = self._responses(steps)
        shocked = responses @ self._noise
        responses = shocked if orthogonal else responses
        # The delta method. An error in the lags enters at each step, and is passed on from there.
        entering = np.array(
            [sum(s.T @ r for s, r in zip(self._root, responses[step::-1])) for step in range(steps)]
        )
        variances = np.zeros_like(responses)
        for step in range(steps):
            passed = np.tensordot(shocked[step::-1], entering[: step + 1], (0, 0))
            variances[step + 1] = (passed**2).sum(axis=(1, 2))
        if orthogonal:  # and that of the noise's Cholesky factor
            later = np.tril(np.ones(self._noise.shape)) - np.eye(len(self.names)) / 2
            variances += shocked**2 @ later / self._n_rows
        errors, z = np.sqrt(variances), NormalDist().inv_cdf(0.5 + level / 2)
        columns = {"effect": responses, "std_error": errors}
        columns |= {"low": responses - z * errors, "high": responses + z * errors}
        levels = {"step": range(steps + 1), "response": self.names, "impulse": self.names}
        index = pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
        return pd.DataFrame({name: x.ravel() for name, x in columns.items()}, index)

    def variance_shares(self, steps: int) -> pd.DataFrame:
        parts = np.cumsum((self._responses(steps)[:-1] @ self._noise) ** 2, axis=0).swapaxes(0, 1)
        shares = (parts / parts.sum(axis=2, keepdims=True)).reshape(-1, len(self.names))
        index = pd.MultiIndex.from_product([self.names, range(1, steps + 1)], names=["of", "step"])
        return pd.DataFrame(shares, index, pd.Index(self.names, name="due to"))

    def granger(self, cause: Any, effect: Any) -> pd.Series:
        from scipy import special

        causes, effects = (self._places(names) for names in (cause, effect))
        if set(causes) & set(effects):
            raise ValueError("The cause and the effect must be different channels.")
        lags = self._lags[:, effects][:, :, causes].swapaxes(0, 1).reshape(len(effects), -1)
        root, noise = self._root[:, causes].reshape(lags.shape[1], -1), self._noise[effects]
        wald = np.linalg.solve(noise @ noise.T, lags) * np.linalg.solve(root @ root.T, lags.T).T
        statistic, freedom = wald.sum() / lags.size, len(self.names) * self._freedom
        p_value = special.fdtrc(lags.size, freedom, statistic)
        return pd.Series(
            {"statistic": statistic, "p_value": p_value, "df": lags.size, "df_residual": freedom}
        )

    def _places(self, names: Any) -> list[int]:
        names = names if isinstance(names, list | tuple) else [names]
        return [self.names.index(checks.option("channel", str(n), self.names)) for n in names]
