"""A first guess of the warps, from how the partial derivatives vary."""

from __future__ import annotations

import numpy as np

from ...engine._layer import Array
from .._functionals import split
from .._observations import Observations
from .._ranges import WarpRanges

_CURVATURES = np.linspace(-8, 8, 65)
_MIN_ROWS, _MAX_ROWS = 8, 200
# A guess counts if it leaves at most this share of a log slope's variance.
_UNEXPLAINED = 0.5


def first_curvatures(seen: Observations, output: int, warps_output: bool) -> Array:
    """Return the curvatures of d inputs and of an output that even out the slopes.

    Behind the right warps a power law is a plane. Without a Jacobian all are zero.
    """
    found, seen = np.zeros(seen.x.shape[1] + 1), seen.of_outputs([output])
    if not seen.is_jacobian:
        return found
    slopes = np.abs(split(seen.targets).derivatives[..., 0])
    known = split(seen.is_measured).derivatives[..., 0] & (slopes > 0)
    known &= seen.has_value
    rows = np.flatnonzero(known.any(axis=1))[:_MAX_ROWS]
    is_used = (counts := known[rows].sum(axis=0)) >= _MIN_ROWS
    if not is_used.any():
        return found

    def centred(table: Array) -> Array:
        table = np.where(known[rows], table, 0)
        return table - known[rows] * table.sum(-2, keepdims=True) / counts.clip(1)

    grid, ranges = _CURVATURES[:, None, None], WarpRanges.of(seen)
    outer = _CURVATURES if warps_output else np.zeros(1)
    of_x = centred(np.log(ranges.input_warp.jet(grid, seen.x[rows]).f_x))
    of_y = np.log(ranges.output_warp.jet(outer[:, None, None], seen.values[rows]).f_x)
    logs = centred(np.log(slopes[rows].clip(1e-300)) + of_y)
    # The variance of each log slope, by the output's curvature and the input's.
    left = (logs**2).sum(axis=1)[:, None] + (of_x**2).sum(axis=1)
    left = (left - 2 * np.einsum("ond,cnd->ocd", logs, of_x)).clip(1e-9)[..., is_used]
    best, plain = np.log(left.min(axis=1)).mean(axis=1), len(outer) // 2
    o = best.argmin() if best.min() < best[plain] + np.log(_UNEXPLAINED) else plain
    helps = left[o].min(axis=0) < _UNEXPLAINED * left[o, len(_CURVATURES) // 2]
    found[:-1][is_used], found[-1] = (
        _CURVATURES[left[o].argmin(axis=0)] * helps,
        outer[o],
    )
    return found
