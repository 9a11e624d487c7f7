"""The derivative of any transformer, by differences that notice kinks and jumps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._utils._tables import coded, column_label, dense, in_float64, with_column
from ..engine._layer import Array

_EPSILON = np.finfo(float).eps
# Steps, as shares of a column's size. A row takes the first at which it is smooth.
_STEPS = (1e-4, 1e-6, 1e-8, 1e-10)
_AGREEMENT = 1e-7
_ONE_SIDED_AGREEMENT = 1e-2


class NotDifferentiableError(ValueError):
    """A transformer has no derivative along the tangents."""


def push_by_differences(
    transform: Callable[[Any], Any], X: Any, v: Array, is_training: bool
) -> Array:
    """Return DT(x)·v, (n, k, d_out), from T's partial derivatives in float64.

    Each column gets its own step and its own boundary, which one step along v could
    not give it. On training rows, an output that only ever jumps is refused too.
    """
    numbers = dense(coded(X)).astype(float)
    X = in_float64(X)
    outputs = _evaluate(transform, X)
    is_lost = np.isfinite(numbers).all(axis=1) & ~np.isfinite(outputs).all(axis=1)
    if is_training and (is_lost & v.any(axis=(1, 2))).any():
        raise NotDifferentiableError(
            f"it gives NaN or infinity in row {is_lost.argmax()}"
        )
    pushed = np.zeros((len(numbers), v.shape[1], outputs.shape[1]))
    for j in np.flatnonzero(v.any(axis=(0, 1))).tolist():

        def moved_to(values: Array, j: int = j) -> Array:
            return _evaluate(transform, with_column(X, j, values))

        x, where = numbers[:, j], f"column {column_label(X, j)}"
        wanted = v[:, :, j].any(axis=1) & ~np.isnan(x)
        partial = _partial(moved_to, x, outputs, wanted, where)
        is_flat = is_training and wanted.all() and not partial.any()
        if is_flat and (np.abs(moved_to(np.roll(x, 1)) - outputs) > 0).any():
            raise NotDifferentiableError(f"it is a step function of {where}")
        pairs = np.flatnonzero(v[:, :, j].any(axis=0))
        pushed[:, pairs] += v[:, pairs, j, None] * partial[:, None]
    return pushed


def _evaluate(transform: Callable[[Any], Any], X: Any) -> Array:
    with np.errstate(all="ignore"):
        outputs = dense(coded(transform(X.copy() if hasattr(X, "copy") else X)))
    if outputs.dtype == np.float32:
        raise NotDifferentiableError("it returns float32, too coarse for differences")
    return outputs.astype(float)


def _partial(
    moved_to: Callable[[Array], Array], x: Array, f: Array, wanted: Array, where: str
) -> Array:
    """Return the derivative of each output with respect to one column."""
    known = x[~np.isnan(x)]
    if not wanted.any():
        return np.zeros_like(f)
    size = np.ptp(known) or np.abs(known).max() or 1.0

    def change(step: Array) -> Array:
        try:
            return moved_to(x + step) - f
        except ValueError:  # The step refuses to extrapolate.
            inside = (x + step >= known.min()) & (x + step <= known.max())
            moved = moved_to(np.where(inside, x + step, x)) - f
            return np.where(inside[:, None], moved, np.nan)

    partial = np.zeros_like(f)
    pending = wanted[:, None] & ~np.isnan(f)
    for share in _STEPS:
        h = np.maximum(share * size, 1e-11 * np.abs(x))
        h = np.nan_to_num((x + h) - x, nan=1)  # A step that the floats can take.
        changes = [change(multiple * h) for multiple in (1, 2, -1, -2)]
        estimate = _slope(changes, h[:, None], f)
        found = pending & np.isfinite(estimate)
        partial[found] = estimate[found]
        pending &= ~found
        if not pending.any():
            return partial
    row = np.flatnonzero(pending.any(axis=1))[0]
    raise NotDifferentiableError(f"it has a kink or a jump at {x[row]:g} in {where}")


def _slope(changes: list[Array], h: Array, f: Array) -> Array:
    """Return the slope where the two sides agree or only one counts, and else NaN."""
    ahead, far_ahead, behind, far_behind = changes
    with np.errstate(all="ignore"):
        right = (4 * ahead - far_ahead) / (2 * h)
        left = (far_behind - 4 * behind) / (2 * h)
        central = (8 * (ahead - behind) - (far_ahead - far_behind)) / (12 * h)
        # Slopes are judged beside the row's steepest, and beside the rounding error.
        steepest = np.fmax.reduce(np.fmin(np.abs(right), np.abs(left)), axis=1)[:, None]
        noise = 64 * _EPSILON * np.fmax.reduce(np.abs(f), axis=0) / h
        bend = np.abs(far_ahead + far_behind - 4 * (ahead + behind)) / (2 * h)
        twist = np.abs((far_ahead - far_behind) - 2 * (ahead - behind)) / (2 * h)
        allowed = _AGREEMENT * np.nan_to_num(steepest) + noise
        curve = np.abs(ahead + behind) / h
        is_smooth = bend <= allowed + 1e-5 * curve
        is_smooth &= twist <= 100 * allowed + 0.02 * curve
        slope = np.where(is_smooth, central, np.nan)
        # At a boundary one side is flat (a clip, a spline's end) or undefined.
        for near, far, side, other in [
            (ahead, far_ahead, right, (behind, far_behind)),
            (behind, far_behind, left, (ahead, far_ahead)),
        ]:
            is_void = np.isnan(other[1]) | ((other[0] == 0) & (other[1] == 0))
            is_straight = np.abs(far - 2 * near) / h <= (
                _ONE_SIDED_AGREEMENT * np.fmax(np.abs(side), steepest) + noise
            )
            slope = np.where(np.isnan(slope) & is_void & is_straight, side, slope)
    return slope
