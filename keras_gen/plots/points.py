"""Pictures of a flow. Beyond two dimensions, points are shown by their first two."""

from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.collections import LineCollection

from keras_gen import checks
from keras_gen.plots.style import MODEL, REAL, panels, styled

_MOST_POINTS = 10_000


@styled
def samples(generated: Any, data: Any = None) -> Any:
    """Samples beside data: histograms in one dimension, points in more, a sheet for images.

    Args:
        generated: `(n, *shape)`.
        data: `(m, *shape)`, or None.

    Returns:
        A matplotlib figure.

    Example:
        >>> figure = kg.plots.samples(kg.datasets.datasaurus(), kg.datasets.datasaurus_points())
    """
    sets = {"Data": (data, REAL), "Samples": (generated, MODEL)}
    shown = {k: (checks.finite_rows(k, x), c) for k, (x, c) in sets.items() if x is not None}
    figure, axes = panels(len(shown), 2, (4, 4), sharex=True, sharey=True)
    for axis, (title, (x, colour)) in zip(axes, shown.items()):
        axis.set_title(title)
        if x.ndim > 2:
            axis.imshow(_sheet(x[:100]), cmap="gray_r", vmin=0, vmax=1)
            axis.set_axis_off()
        elif x[0].size == 1:
            axis.hist(x.ravel(), 80, density=True, color=colour)
        else:
            size = np.clip(4000 / len(x), 1, 12)
            axis.scatter(*x[:_MOST_POINTS, :2].T, s=size, color=colour, alpha=0.6, linewidths=0)
    return figure


def _sheet(images: np.ndarray) -> np.ndarray:
    low, high = np.quantile(images, [0.2, 0.99])
    images = np.clip((images - low) / (high - low or 1), 0, 1)
    gaps = [(0, -len(images) % 10), (0, 1), (0, 1)] + [(0, 0)] * (images.ndim - 3)
    rows = np.pad(images, gaps).reshape(-1, 10, *np.pad(images[:1], [(0, 0), *gaps[1:]]).shape[1:])
    return np.concatenate([np.concatenate(row, axis=1) for row in rows]).squeeze()


def _planar(paths: Any) -> np.ndarray:
    """In one dimension, the step number stands in for the first axis."""
    paths = checks.finite_rows("paths", paths)
    if paths.ndim != 3:
        raise ValueError(f"paths must have shape (n, steps + 1, dimensions); got {paths.shape}.")
    steps = np.broadcast_to(np.arange(paths.shape[1])[:, None], paths.shape)
    return paths[..., :2] if paths.shape[2] > 1 else np.concatenate([steps, paths], axis=2)


@styled
def trajectories(paths: Any, axis: Any = None, most: int = 200) -> Any:
    """Paths from the base (dark) to the samples (orange).

    Args:
        paths: `(n, steps + 1, dimensions)`, as from `flow.trajectories`.
        axis: To draw on; by default a new one.
        most: The number of paths that get a line.

    Returns:
        A matplotlib figure.

    Example:
        >>> paths = np.random.default_rng(0).normal(size=(50, 11, 2)).cumsum(axis=1)
        >>> figure = kg.plots.trajectories(paths)
    """
    paths, axis = _planar(paths), axis or panels(1, 1, (4.5, 4.5))[1][0]
    axis.add_collection(LineCollection(list(paths[:most]), colors="0.55", linewidths=0.5))
    axis.scatter(*paths[:most, 0].T, s=5, color=REAL, linewidths=0, zorder=2)
    axis.scatter(*paths[:_MOST_POINTS, -1].T, s=3, color=MODEL, linewidths=0, zorder=3)
    return axis.figure


def _grid(flow: Any, n: int, around: Any, options: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates of an n × n grid over the points `around`, or over the flow's samples."""
    points = flow.sample(2000, seed=0, **options) if around is None else np.asarray(around)
    if points.shape[1:] != (2,):
        raise ValueError(f"This picture needs points of shape (n, 2); got {points.shape}.")
    low, high = np.quantile(points, [0.002, 0.998], axis=0)
    margin = 0.1 * (high - low)
    x, y = np.meshgrid(*np.linspace(low - margin, high + margin, n).T)
    return x, y


@styled
def velocity_field(
    flow: Any, times: tuple[float, ...] = (0.2, 0.6, 0.95), around: Any = None, **options: Any
) -> Any:
    """Arrows of the velocity.

    Args:
        flow: Trained, in two dimensions.
        times: A panel for each.
        around: `(n, 2)`, points to cover; by default the flow's samples.
        **options: For the flow, such as a condition.

    Returns:
        A matplotlib figure.

    Example:
        >>> flow = kg.FlowMatching(n_units=16, n_layers=1, seed=0)
        >>> history = flow.fit(kg.datasets.eight_gaussians(500, seed=0), epochs=1, verbose=0)
        >>> figure = kg.plots.velocity_field(flow, times=(0.5,))
    """
    x, y = _grid(flow, 22, around, options)
    figure, axes = panels(len(times), 4, (3.6, 3.6), sharex=True, sharey=True)
    for axis, t in zip(axes, times):
        velocity = flow.velocity(np.column_stack([x.ravel(), y.ravel()]), t, **options)
        axis.quiver(x.ravel(), y.ravel(), *velocity.T, color=REAL, angles="xy")
        axis.set_title(f"t = {t:g}")
    return figure


@styled
def density(flow: Any, around: Any = None, resolution: int = 160, **options: Any) -> Any:
    """A map of the density.

    Args:
        flow: Trained, in two dimensions.
        around: `(n, 2)`, points to cover; by default the flow's samples.
        resolution: The number of points along each side.
        **options: For the flow, such as a condition.

    Returns:
        A matplotlib figure.

    Example:
        >>> flow = kg.FlowMatching(n_units=16, n_layers=1, seed=0)
        >>> history = flow.fit(kg.datasets.eight_gaussians(500, seed=0), epochs=1, verbose=0)
        >>> figure = kg.plots.density(flow, resolution=30)
    """
    x, y = _grid(flow, resolution, around, options)
    values = np.exp(flow.log_prob(np.column_stack([x.ravel(), y.ravel()]), **options))
    figure, (axis,) = panels(1, 1, (5.2, 4.2))
    mesh = axis.pcolormesh(x, y, values.reshape(x.shape), cmap="magma_r", rasterized=True)
    figure.colorbar(mesh, label="density")
    return figure


@styled
def animation(paths: Any, interval: int = 60) -> FuncAnimation:
    """Paths in motion.

    Args:
        paths: `(n, steps + 1, dimensions)`, as from `flow.trajectories`.
        interval: Between frames, in milliseconds.

    Returns:
        A matplotlib animation.

    Example:
        >>> paths = np.random.default_rng(0).normal(size=(50, 11, 2)).cumsum(axis=1)
        >>> kg.plots.animation(paths[:, :2]).save("flow.gif", writer="pillow")
    """
    paths = _planar(paths)[:_MOST_POINTS]
    figure, (axis,) = panels(1, 1, (4, 4))
    dots = axis.scatter(*paths[:, -1].T, s=2, color=MODEL, linewidths=0)
    axis.update_datalim(paths.reshape(-1, 2))
    axis.autoscale_view()

    def draw(frame: int) -> tuple:
        dots.set_offsets(paths[:, min(frame, paths.shape[1] - 1)])  # rests on the last state
        return (dots,)

    return FuncAnimation(figure, draw, paths.shape[1] + 10, interval=interval)
