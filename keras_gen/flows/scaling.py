"""The invertible map between the user's units and the network's, in float64."""

import math
from dataclasses import dataclass

import numpy as np

from keras_gen import checks

_SAMPLE_VALUES = 2**22


def flat(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), math.prod(x.shape[1:]))


def representative_rows(x: np.ndarray, most_values: int = _SAMPLE_VALUES) -> np.ndarray:
    """All rows, or a fixed random subset of a large array, flat and as float64."""
    most = max(most_values // math.prod(x.shape[1:]), 1000)
    if len(x) > most:
        x = x[np.sort(np.random.default_rng(0).integers(len(x), size=most))]
    return flat(np.asarray(x, "float64"))


@dataclass
class Scaler:
    """Centres and scales each column, tames heavy tails, and may decorrelate the columns.

    A constant column has scale 0: the network sees zeros, and the constant comes back exactly.
    """

    centre: np.ndarray
    scale: np.ndarray
    knee: np.ndarray  # per column, where the tails start to be compressed; 0 for not at all
    mixing: np.ndarray | None = None  # a square root of the correlation matrix
    unmixing: np.ndarray | None = None

    @classmethod
    def identity(cls, size: int) -> "Scaler":
        return cls(np.zeros(size), np.ones(size), np.zeros(size))

    @classmethod
    def linear(cls, x: np.ndarray, channels: int | None = None) -> "Scaler":
        """One mean and spread for each column, or for each of the last axis' `channels`."""
        rows = representative_rows(x)
        pooled = rows.reshape(-1, channels or rows.shape[1])
        repeats = rows.shape[1] // pooled.shape[1]
        centre, scale = np.tile(pooled.mean(axis=0), repeats), np.tile(pooled.std(axis=0), repeats)
        if not np.isfinite(scale).all():
            raise ValueError("The data holds values too large to square (above about 1e150).")
        low, high = _extremes(x)
        scale = np.where(scale > 0, scale, high - low)
        constant = low == high
        return cls(np.where(constant, low, centre), np.where(constant, 0, scale), 0 * scale)

    @classmethod
    def gaussianizing(cls, x: np.ndarray, max_kurtosis: float, whiten: bool) -> "Scaler":
        """Brings the data as near to a unit Gaussian as a simple map can.

        Columns whose kurtosis is above `max_kurtosis` go through arcsinh.
        """
        scaler, rows = cls.linear(x), representative_rows(x)
        low, median, high = np.quantile(rows, [0.16, 0.5, 0.84], axis=0)
        heavy = (np.mean(scaler.encode(rows) ** 4, axis=0) > max_kurtosis) & (high > low)
        scaler.centre[heavy], scaler.knee[heavy] = median[heavy], (high - low)[heavy]
        scaler.scale[heavy] *= np.sqrt(np.mean(scaler.encode(rows)[:, heavy] ** 2, axis=0))
        if whiten and rows.shape[1] > 1:
            z = scaler.encode(rows)
            variances, axes = np.linalg.eigh(z.T @ z / len(z) + np.diag(scaler.scale == 0))
            spreads = np.sqrt(np.maximum(variances, 1e-12))
            scaler.mixing, scaler.unmixing = axes * spreads @ axes.T, axes / spreads @ axes.T
        return scaler

    def require_fit(self, name: str, x: np.ndarray, own: "Scaler", most_spreads: float) -> None:
        """Refuse data that lies far off in these units, and not in its `own`."""
        rows = representative_rows(x)
        ours, least = (np.median(np.abs(each.encode(rows)), axis=0) for each in (self, own))
        unfrozen = (self.scale == 0) & (rows != self.centre).any(axis=0)
        if (far := (ours > most_spreads * np.maximum(least, 1)) | unfrozen).any():
            raise ValueError(
                f"Column {far.argmax()} of {name} is too unlike the data that this model was "
                "scaled for. Call adapt on the new data to start afresh, or make a new model."
            )

    def encode(self, x: np.ndarray) -> np.ndarray:
        z = flat(x) - self.centre
        if (heavy := self.knee > 0).any():
            z[:, heavy] = self.knee[heavy] * np.arcsinh(z[:, heavy] / self.knee[heavy])
        z /= np.where(self.scale > 0, self.scale, np.inf)
        return (z if self.unmixing is None else z @ self.unmixing).reshape(x.shape)

    def decode(self, z: np.ndarray) -> np.ndarray:
        """Takes flat rows along the last axis."""
        x = (z if self.mixing is None else z @ self.mixing) * self.scale
        if (heavy := self.knee > 0).any():
            x[..., heavy] = self.knee[heavy] * np.sinh(x[..., heavy] / self.knee[heavy])
        x += self.centre
        return x

    def log_jacobian(self, x: np.ndarray) -> np.ndarray:
        """log |det ∂encode/∂x| of each row."""
        if (self.scale == 0).any():
            raise ValueError(
                f"The data has no density: column {np.argmin(self.scale)} is constant. "
                "Train without it."
            )
        heavy = self.knee > 0
        tails = np.log1p(((flat(x) - self.centre)[:, heavy] / self.knee[heavy]) ** 2).sum(axis=1)
        rotation = 0.0 if self.unmixing is None else np.linalg.slogdet(self.unmixing)[1]
        return rotation - np.log(self.scale).sum() - tails / 2


def _extremes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pairs = [(flat(rows).min(axis=0), flat(rows).max(axis=0)) for _, rows in checks.row_chunks(x)]
    lows, highs = np.array(pairs, "float64").transpose(1, 0, 2)
    return lows.min(axis=0), highs.max(axis=0)
