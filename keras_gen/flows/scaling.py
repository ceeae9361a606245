"""The invertible map between the user's units and the network's."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from keras_gen import checks
from keras_gen.flows.arrays import Array, flat, library, like
from keras_gen.flows.truncation import NO_BOUND, from_line, to_line

MAX_KURTOSIS = 12.0  # heavier tails are compressed, or a few rows would set the scale
LEAST_BEND = 0.005  # 1 - r of a normal quantile plot; a log-normal with σ = 0.15 has as much
NEAR_BOUND = 8.0  # in spreads: further bounds leave the map as it is
_SAMPLE_VALUES = 2**22
_LEVELS = (np.arange(200) + 0.5) / 200
_SCORES = np.array([NormalDist().inv_cdf(level) for level in _LEVELS])


def representative_rows(x: np.ndarray, most_values: int = _SAMPLE_VALUES) -> np.ndarray:
    """All rows, or a fixed random subset of a large array, flat and as float64."""
    most = max(most_values // math.prod(x.shape[1:]), 1000)
    if len(x) > most:
        x = x[np.sort(np.random.default_rng(0).integers(len(x), size=most))]
    return flat(np.asarray(x, "float64"))


def extremes(x: np.ndarray) -> np.ndarray:
    """`(2, size)`, over all rows."""
    pairs = [(flat(rows).min(axis=0), flat(rows).max(axis=0)) for _, rows in checks.row_chunks(x)]
    lows, highs = np.array(pairs, "float64").transpose(1, 0, 2)
    return np.array([lows.min(axis=0), highs.max(axis=0)])


@dataclass(frozen=True)
class Scaler:
    """Compresses long tails, standardises, stretches a box to all space, and decorrelates.

    All but the second are optional. It works along the last axis. A constant column has scale 0:
    the network sees zeros, and the constant comes back exactly.
    """

    centre: np.ndarray
    scale: np.ndarray
    knee: np.ndarray  # per column, how far from the centre arcsinh starts to compress; 0 for never
    mixing: np.ndarray | None = None  # a square root of the correlation matrix
    unmixing: np.ndarray | None = None
    offset: np.ndarray | None = None  # the middle of the compressed values
    box: np.ndarray | None = None  # `(2, size)`: the standardised bounds

    @classmethod
    def identity(cls, size: int) -> "Scaler":
        return cls(np.zeros(size), np.ones(size), np.zeros(size))

    @classmethod
    def linear(cls, rows: np.ndarray, ends: np.ndarray, channels: int | None = None) -> "Scaler":
        """One mean and spread for each column, or for each of the last axis' `channels`.

        `rows` may be a sample of the data, whose `extremes` are `ends`.
        """
        pooled = rows.reshape(-1, channels or rows.shape[1])
        repeats = rows.shape[1] // pooled.shape[1]
        centre, scale = np.tile(pooled.mean(axis=0), repeats), np.tile(pooled.std(axis=0), repeats)
        if not np.isfinite(scale).all():
            raise ValueError("The data holds values too large to square (above about 1e150).")
        low, high = ends
        scale = np.where(scale > 0, scale, high - low)
        constant = low == high
        return cls(np.where(constant, low, centre), np.where(constant, 0, scale), 0 * scale)

    @classmethod
    def of(cls, x: np.ndarray) -> "Scaler":
        """Each column on its own, as near to a unit Gaussian as a simple map brings it."""
        rows = representative_rows(x)
        return cls.linear(rows, extremes(x)).compressed(rows)

    def compressed(self, rows: np.ndarray) -> "Scaler":
        """With heavy tails drawn in, and with about the logs of skewed amounts."""
        low, median, high = np.quantile(rows, [0.16, 0.5, 0.84], axis=0)
        heavy = (np.mean(self.encode(rows) ** 4, axis=0) > MAX_KURTOSIS) & (high > low)
        centre, knee = np.where(heavy, median, self.centre), heavy * (high - low)
        for index in np.flatnonzero((rows.min(axis=0) >= 0) & (self.scale > 0)):
            if own := _knee_of_amounts(rows[:, index], centre[index], knee[index]):
                centre[index], knee[index] = 0, own
        if not knee.any():
            return self
        warped = _warped(rows - centre, knee)
        scale = np.where(knee > 0, warped.std(axis=0), self.scale)
        return Scaler(centre, scale, knee, offset=(knee > 0) * warped.mean(axis=0))

    def bounded(self, bounds: np.ndarray) -> "Scaler":
        with np.errstate(invalid="ignore"):  # an open end of a constant column
            box = np.where(self.scale > 0, self._standardised(bounds), [[-np.inf], [np.inf]])
        near = (np.abs(box) < NEAR_BOUND).any()
        return replace(self, box=np.clip(box, -NO_BOUND, NO_BOUND)) if near else self

    def refitted(self, rows: np.ndarray) -> "Scaler":
        """With the mean and spread under which a Gaussian that is cut to the box fits best."""
        if self.box is None:
            return self
        u = self._standardised(np.quantile(rows, _LEVELS, axis=0))
        tried = np.array([(k * s, s) for s in (1, 1.3, 2, 3, 8) for k in (0, -1, 1, -2, 2, -3, 3)])
        fits = []
        for mean, spread in tried:
            z, slopes = to_line(*(x / spread for x in (u - mean, u - self.box[0], self.box[1] - u)))
            fits.append((slopes - z * z / 2).mean(axis=0) - np.log(spread))
        mean, spread = tried[np.argmax(fits, axis=0)].T
        offset = mean * self.scale + (0 if self.offset is None else self.offset)
        box = (self.box - mean) / spread
        return replace(self, offset=offset, scale=spread * self.scale, box=box)

    def whitened(self, rows: np.ndarray) -> "Scaler":
        z = self.encode(rows)
        variances, axes = np.linalg.eigh(z.T @ z / len(z) + np.diag(self.scale == 0))
        spreads = np.sqrt(np.maximum(variances, 1e-12))
        return replace(self, mixing=axes * spreads @ axes.T, unmixing=axes / spreads @ axes.T)

    def require_fit(self, name: str, x: np.ndarray, most_spreads: float) -> None:
        """Refuse data that mostly lies far off in these units."""
        rows = representative_rows(x)
        unfrozen = (self.scale == 0) & (rows != self.centre).any(axis=0)
        if (
            far := (np.median(np.abs(self._standardised(rows)), 0) > most_spreads) | unfrozen
        ).any():
            raise ValueError(
                f"Column {far.argmax()} of {name} is too unlike the data that this model was "
                "scaled for. Call adapt on the new data to start afresh, or make a new model."
            )

    def _standardised(self, x: Array) -> Array:
        centre, divisor = like(x, self.centre, np.where(self.scale > 0, self.scale, np.inf))
        z = _warped(x - centre, self.knee)
        return (z if self.offset is None else z - like(x, self.offset)[0]) / divisor

    def _unboxed(self, u: Array) -> tuple[Array, Array]:
        low, high = like(u, *np.asarray(self.box))
        return to_line(u, u - low, high - u)

    def encode(self, x: Array) -> Array:
        z = self._standardised(x)
        z = z if self.box is None else self._unboxed(z)[0]
        return z if self.unmixing is None else z @ like(z, self.unmixing)[0]

    def decode(self, z: Array) -> Array:
        z = z if self.mixing is None else z @ like(z, self.mixing)[0]
        z = z if self.box is None else from_line(z, *like(z, *self.box))
        x = z * like(z, self.scale)[0]
        x = x if self.offset is None else x + like(x, self.offset)[0]
        return _warped(x, self.knee, inverse=True) + like(x, self.centre)[0]

    def log_jacobian(self, x: Array) -> Array:
        """log |det ∂encode/∂x| of each row."""
        if (self.scale == 0).any():
            raise ValueError(
                f"The data has no density: column {np.argmin(self.scale)} is constant. "
                "Train without it."
            )
        xp, (centre, knee) = (
            library(x),
            like(x, self.centre, np.where(self.knee, self.knee, np.inf)),
        )
        slopes = -xp.log1p(((x - centre) / knee) ** 2) / 2
        if self.box is not None:
            slopes = slopes + self._unboxed(self._standardised(x))[1]
        rotation = 0.0 if self.unmixing is None else np.linalg.slogdet(self.unmixing)[1]
        return xp.sum(slopes, axis=-1) + float(rotation - np.log(self.scale).sum())


def _warped(x: Array, knee: np.ndarray, inverse: bool = False) -> Array:
    if not knee.any():
        return x
    xp, (knee,) = library(x), like(x, knee)
    ratio = xp.where(knee > 0, x, 0.0) / xp.where(knee > 0, knee, 1.0)
    return xp.where(knee > 0, knee * (xp.sinh if inverse else xp.arcsinh)(ratio), x)


def _knee_of_amounts(column: np.ndarray, centre: float, knee: float) -> float:
    """The knee from zero that straightens the normal quantile plot clearly better; else 0."""
    quantiles = np.quantile(column, _LEVELS)
    if quantiles[0] == quantiles[-1]:
        return 0

    def bend(values: np.ndarray) -> float:
        return 1 - np.corrcoef(values, _SCORES)[0, 1]

    least, *others = np.quantile(quantiles[quantiles > 0], [0, 0.1, 0.5])
    bends = {tried: bend(np.arcsinh(quantiles / tried)) for tried in (least / 4, least, *others)}
    best, present = min(bends, key=bends.__getitem__), _warped(quantiles - centre, np.array(knee))
    return best if bend(present) > max(2 * bends[best], LEAST_BEND) else 0
