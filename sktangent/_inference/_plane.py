"""The plane that fits the values and the given derivatives."""

from __future__ import annotations

import math

import numpy as np

from .._data._problem import Problem
from ..engine._layer import Array
from ._modes import filled
from ._observations import Observations
from ._ridge import RidgeFit

# Ridge regression sees a sample of the values, and one of the derivatives.
_MAX_EQUATIONS = 5000


def mean_gradient(seen: Observations) -> Array:
    """Return the mean of the known partials, (d, m), or zeros if they are not given."""
    if not seen.is_jacobian:
        return np.zeros((seen.x.shape[1], seen.n_outputs))
    weights = seen.weights[:, 1:]
    sums = np.einsum("ndm,ndm->dm", weights, seen.targets[:, 1:])
    return sums / weights.sum(axis=0).clip(1e-99)


def plane_cost(n: int, d: int) -> float:
    """Return about how many multiplications `plane_of` takes."""
    sides = min(n, _MAX_EQUATIONS), d
    return 20 * math.prod(sides) * min(sides)


def plane_of(seen: Observations) -> RidgeFit:
    """Return the mean gradient, mended by a ridge regression. Outputs share weights."""
    plane, rows = mean_gradient(seen), np.flatnonzero(seen.has_value[:, 0])
    rows = rows[:: math.ceil(len(rows) / _MAX_EQUATIONS)]
    x, y, weights = seen.x[rows], seen.values[rows], seen.weights[rows, 0, 0]
    centre, level = (np.average(a, axis=0, weights=weights) for a in (x, y))
    left, right = x - centre, y - level
    if not seen.is_jacobian:
        at = [some[:_MAX_EQUATIONS] for some in np.nonzero(seen.is_measured[:, 1:, 0])]
        left = np.vstack([left, seen.functional.broadcast().v[at[0], at[1]]])
        right = np.vstack([right, seen.targets[at[0], 1 + at[1]]])
        weights = np.append(weights, np.full(len(left) - len(x), weights.mean()))
    fit = RidgeFit.of(left, right - left @ plane, weights)
    plane = plane + fit.matrix
    return RidgeFit(plane, level - centre @ plane, *(a[: len(x)] for a in fit[2:]))


def plane_parameters(problem: Problem, kept: Array) -> Array:
    """Return the θ of the plane through some rows."""
    step = math.ceil(problem.has_value[kept].sum() / _MAX_EQUATIONS)
    rows = problem.subset(kept[:: max(step, 1)])
    seen = filled(Observations.of(rows))
    plane = plane_of(seen).matrix * ~rows.source.is_idle[:, None]
    level = np.average(seen.values - seen.x @ plane, 0, seen.weights[:, 0, 0])
    return np.append(plane, level)
