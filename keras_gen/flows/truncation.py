"""The map that takes a unit Gaussian, cut off at `low` and `high`, to a whole one.

It is the identity far from the bounds, and the probit map where they are close together. In place
of Φ it uses σ(g(u)) with a cubic g (Bowling et al. 2009), which is within 0.0002 of it. That keeps
the map, its inverse and its Jacobian exact and in closed form, also far out in float32.
"""

import math

from keras_gen.flows.arrays import Array, library

NO_BOUND = 1e9  # infinity would give gradients that are NaN
_LINEAR, _CUBIC = 1.5976, 0.070566
_ROOT = 2 * math.sqrt(_LINEAR / _CUBIC / 3)
_NEAREST, _FURTHEST = 1e-6, 1e3


def to_line(u: Array, above_low: Array, below_high: Array) -> tuple[Array, Array]:
    """The image of `u`, and the log of the map's slope, from its distances to the bounds."""
    xp = library(u)
    above_low, below_high = (xp.clip(x, _NEAREST, _FURTHEST) for x in (above_low, below_high))
    low, high = u - above_low, u + below_high
    rises = above_low * _chord(u, low), below_high * _chord(u, high)
    before, after, both = (xp.log(-xp.expm1(-rise)) for rise in (*rises, rises[0] + rises[1]))
    z = _root(_cubic(u) + before - after + _log_sigmoid(-_cubic(low)) - _log_sigmoid(_cubic(high)))
    return z, xp.log(_chord(u, u) / _chord(z, z)) + both - before - after


def from_line(z: Array, low: Array, high: Array) -> Array:
    """The inverse of `to_line`."""
    y = _cubic(z)
    low, high = (_cubic(library(z).clip(end, -_FURTHEST, _FURTHEST)) for end in (low, high))
    left, right = _log_sigmoid(-y), _log_sigmoid(y)
    below = _log_add(left + _log_sigmoid(low), right + _log_sigmoid(high))
    return _root(below - _log_add(left + _log_sigmoid(-low), right + _log_sigmoid(-high)))


def _cubic(u: Array) -> Array:
    return u * (_LINEAR + _CUBIC * u * u)


def _chord(u: Array, v: Array) -> Array:
    """The cubic's mean slope between two points, which spares a difference of large numbers."""
    return _LINEAR + _CUBIC * (u * u + u * v + v * v)


def _root(y: Array) -> Array:
    xp = library(y)
    return _ROOT * xp.sinh(xp.arcsinh(3 / (_LINEAR * _ROOT) * y) / 3)


def _log_add(a: Array, b: Array) -> Array:
    """Unlike Keras' `logaddexp`, with the right gradient where the two are equal."""
    xp = library(a)
    larger = xp.maximum(a, b)
    # XLA may round a large number differently each time that it works it out.
    return larger + xp.log(sum(xp.exp(xp.clip(x - larger, -80, 1)) for x in (a, b)))


def _log_sigmoid(x: Array) -> Array:
    return -_log_add(-x, 0 * x)
