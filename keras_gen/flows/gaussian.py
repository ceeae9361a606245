"""A Gaussian for each condition, cut off at the bounds: the base of a conditional flow.

The flow then only has to learn how the rest differs from it, on a scale of 1, however narrow the
distribution is. Column i is N(mean_i - scale_i Σ_j<i mixing_ij r_j, scale_i²), where r is
(x - mean) / scale.
"""

from dataclasses import dataclass

import numpy as np

from keras_gen.flows.arrays import Array, library, like
from keras_gen.flows.truncation import from_line, to_line

LOG_SCALES = (-9.0, 3.0)  # float32 resolves no narrower one; the widest is as good as uniform
_RIDGES = np.geomspace(1e-6, 1e3, 19)


@dataclass(frozen=True)
class Gaussian:
    """`parameters` is `(..., (size + 2) · size)`. All zeros is the unit Gaussian."""

    parameters: Array
    size: int
    box: np.ndarray | None

    def _parts(self) -> tuple[Array, Array, Array]:
        """The mean, the log of the scale, and the mixing."""
        xp, size, p = library(self.parameters), self.size, self.parameters
        mixing = xp.reshape(p[..., 2 * size :], (-1, *p.shape[1:-1], size, size))
        mixing = mixing * like(p, np.tri(size, k=-1))[0]
        return p[..., :size], xp.clip(p[..., size : 2 * size], *LOG_SCALES), mixing

    def encode(self, x: Array) -> tuple[Array, Array]:
        """The unit Gaussian draw that gives `x`, and the log of each column's slope."""
        xp, (mean, log_scale, mixing) = library(x), self._parts()
        precision = xp.exp(-log_scale)
        r = (x - mean) * precision
        u = r + xp.sum(mixing * r[..., None, :], axis=-1)
        if self.box is None:
            return u, -log_scale
        low, high = like(x, *self.box)
        z, slopes = to_line(u, (x - low) * precision, (high - x) * precision)
        return z, slopes - log_scale

    def decode(self, z: Array) -> Array:
        xp, (mean, log_scale, mixing) = library(z), self._parts()
        scale, r = xp.exp(log_scale), list[Array]()
        for i in range(self.size):
            u, shift = z[..., i], sum(mixing[..., i, j] * r[j] for j in range(i))
            if self.box is not None:
                ends = [(end - mean[..., i]) / scale[..., i] for end in self.box[:, i].tolist()]
                u = from_line(u, ends[0] + shift, ends[1] + shift)
            r.append(u - shift)
        return mean + scale * xp.stack(r, axis=-1)

    def guided(self, weight: float) -> "Gaussian":
        """About this one to the power `weight`, times the unit Gaussian to the rest."""
        xp, (mean, log_scale, _) = library(self.parameters), self._parts()
        own = xp.exp(-2 * log_scale)
        precision = xp.maximum(1 + weight * (own - 1), xp.minimum(own, 1.0))
        mixing = min(weight, 1) * self.parameters[..., 2 * self.size :]
        parts = [weight * own / precision * mean, -xp.log(precision) / 2, mixing]
        return Gaussian(xp.concatenate(parts, axis=-1), self.size, self.box)


@dataclass(frozen=True)
class LinearFit:
    """Where the Gaussians start: their parameters are `condition @ slopes`, plus `constant`."""

    slopes: np.ndarray  # of the mean alone
    constant: np.ndarray
    box: np.ndarray | None

    @classmethod
    def of(cls, x: np.ndarray, condition: np.ndarray, box: np.ndarray | None) -> "LinearFit":
        """Ridge regression, with the penalty and the noise that leaving out each row suggests."""
        (n, size), centres = x.shape, (x.mean(axis=0), condition.mean(axis=0))
        x, condition = x - centres[0], condition - centres[1]
        left, values, right = np.linalg.svd(condition, full_matrices=False)
        projected, leverages = left.T @ x, left * left

        def errors(ridge: float) -> np.ndarray:
            kept = values**2 / (values**2 + ridge * n)
            freedom = np.maximum(1 - 1 / n - leverages @ kept, 1e-9)
            return (x - left @ (kept[:, None] * projected)) / freedom[:, None]

        ridge = min(_RIDGES, key=lambda ridge: np.log(errors(ridge).var(axis=0) + 1e-12).sum())
        slopes = right.T * (values / (values**2 + ridge * n)) @ projected
        covariance = np.atleast_2d(np.cov(errors(ridge).T, bias=True))
        shrunk = size / (n + size)  # few rows say little about correlations
        covariance = (1 - shrunk) * covariance + np.diag(shrunk * covariance.diagonal() + 1e-7)
        factor = np.linalg.inv(np.linalg.cholesky(covariance))
        scale = 1 / factor.diagonal()
        mean = centres[0] - centres[1] @ slopes
        return cls(slopes, np.concatenate([mean, np.log(scale), (factor * scale).ravel()]), box)
