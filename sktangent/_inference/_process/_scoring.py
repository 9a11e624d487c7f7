"""Minimise within bounds by Fisher's scoring, in a trust region."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ...engine._layer import Array

# The length of a step starts here, and stays within the other two.
_FIRST_RADIUS, _MIN_RADIUS, _MAX_RADIUS = 2.0, 0.01, 8.0
_DAMPINGS = np.geomspace(1e-3, 1e9, 60)

# At a point, the loss, and a function that gives its gradient and information there.
Loss: TypeAlias = Callable[[Array], tuple[float, Callable[[], tuple[Array, Array]]]]


class Minimum(NamedTuple):
    """The least `loss` found, and its `point`."""

    loss: float
    point: Array


def _step(gradient: Array, curvature: Array, room: Array, radius: float) -> Array:
    """Return a damped Newton step within the `room` (2, size) and the radius."""
    step = np.zeros(len(gradient))
    is_free = np.where(gradient > 0, room[0] < 0, room[1] > 0)
    while is_free.any():
        values, vectors = np.linalg.eigh(curvature[np.ix_(is_free, is_free)])
        pull = (gradient + curvature @ (step * ~is_free))[is_free] @ vectors
        steps = -pull / (values.clip(0) + _DAMPINGS[:, None]) @ vectors.T
        fits = np.abs(steps).max(axis=1) <= radius
        step[is_free] = steps[fits.argmax() if fits.any() else -1]
        is_out = step != step.clip(*room)
        step, is_free = step.clip(*room), is_free & ~is_out & is_out.any()
    return step


def _softened(curvature: Array, step: Array, change: Array) -> Array:
    """Return the curvature after a damped BFGS update, if a step found it too stiff.

    Far from a minimum the information can be many times the Hessian, and steps creep.
    """
    bent = curvature @ step
    found, size = float(step @ change), float(step @ bent)
    if not size > max(2 * found, 0):
        return curvature
    change = bent + min(0.8 * size / (size - found), 1) * (change - bent)
    added = np.outer(change, change) / (step @ change)
    return curvature + added - np.outer(bent, bent) / size


def scored(
    loss: Loss, start: Array, bounds: Array, n_trials: int, least_gain: float
) -> Minimum:
    """Take steps in a trust region until two in a row gain less than `least_gain`.

    `bounds` is (size, 2). The loss is infinite where it cannot be found.
    """
    point, radius, n_idle = start.clip(*bounds.T), _FIRST_RADIUS, 0
    value, derivatives = loss(point)
    if not np.isfinite(value):
        return Minimum(np.inf, point)
    gradient, curvature = derivatives()
    for left in reversed(range(n_trials - 1)):
        step = _step(gradient, curvature, bounds.T - point, radius)
        expected = -step @ (gradient + curvature @ step / 2)
        trial, derivatives = loss(point + step)
        gain, length = value - trial, np.abs(step).max()
        n_idle = n_idle + 1 if max(gain, expected) < least_gain else 0
        if not gain > expected / 4:
            radius = length / (2 if gain > 0 else 3)
        elif gain > expected * 0.6:
            radius = min(max(radius, 2 * length), _MAX_RADIUS)
        if gain > 0:
            point, value = point + step, trial
        if n_idle > 1 or radius < _MIN_RADIUS or not left:
            break
        if gain > 0:
            before, (gradient, curvature) = gradient, derivatives()
            curvature = _softened(curvature, step, gradient - before)
    return Minimum(value, point)
