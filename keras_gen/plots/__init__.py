"""Pictures of flows. Each function returns a matplotlib figure, or an animation."""

from keras_gen.plots.points import animation, density, samples, trajectories, velocity_field

__all__ = ["animation", "density", "samples", "trajectories", "velocity_field"]
