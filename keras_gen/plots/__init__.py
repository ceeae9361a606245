"""Pictures of flows and series. Each function returns a matplotlib figure, or an animation."""

from keras_gen.plots.points import animation, density, samples, trajectories, velocity_field
from keras_gen.plots.posteriors import pairs
from keras_gen.plots.series import anomalies, impulse_responses

__all__ = [
    "animation",
    "anomalies",
    "density",
    "impulse_responses",
    "pairs",
    "samples",
    "trajectories",
    "velocity_field",
]
