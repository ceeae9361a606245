"""How large a series' noise is now, and how that fades to its usual size."""

import numpy as np

LATEST = 1000  # residuals that tell
DISCOUNT = 0.9  # a step, of the weight of a past residual
RECENT_SHARES = np.array([0.0, 0.5, 0.9])  # never 1: a flat stretch must not end the noise
FADING = 0.98  # a step, of the gap between the recent size and the usual
PRIOR_RESIDUALS = 5  # what the noise of the training data counts for, beside a series' own


def noise_sizes(residuals: np.ndarray, pooled: float, horizon: int) -> np.ndarray:
    """The noise at each step ahead, as a multiple of the `pooled` standard deviation.

    Absolute residuals are used, since one shift of level would dominate the squares.
    """
    sizes = np.abs(residuals[np.isfinite(residuals)]) * np.sqrt(np.pi / 2) / max(pooled, 1e-300)
    usual = (sizes.sum() + PRIOR_RESIDUALS) / (len(sizes) + PRIOR_RESIDUALS)
    weights = (1 - DISCOUNT) * DISCOUNT ** np.arange(min(len(sizes) + 1, 100))
    recent = usual + np.convolve(np.append(0, sizes - usual), weights)[: len(sizes) + 1]
    expected = usual + RECENT_SHARES[:, None] * (recent - usual)
    # Each share counts by how well it foretold the size of each residual, under Laplace noise.
    past = expected[:, :-1]
    evidence = -(np.log(past) + sizes / past).sum(axis=1)
    now = np.exp(evidence - np.logaddexp.reduce(evidence)) @ expected[:, -1]
    return usual + (now - usual) * FADING ** np.arange(horizon)
