"""The plane that fits the values and the given derivatives."""

from __future__ import annotations

import math

import numpy as np

from .._data._problem import Problem
from ..engine._layer import Array
from ._functionals import split
from ._ridge import RidgeFit
from ._run_table import RunTable
from ._wide_process import mean_gradient

# Ridge regression sees up to so many values, and as many derivatives.
_MOST_EQUATIONS = 5000


def plane_cost(rows: Problem) -> float:
    """Return about how many multiplications `plane_of` takes."""
    sides = min(len(rows), _MOST_EQUATIONS), rows.source.n_inputs
    return 20 * math.prod(sides) * min(sides)


def plane_of(problem: Problem, kept: Array) -> Array:
    """Return θ: the mean gradient, mended by a ridge regression, and the level."""
    step = math.ceil(problem.has_value[kept].sum() / _MOST_EQUATIONS)
    rows = problem.subset(kept[:: max(step, 1)])
    table = RunTable.of(rows).filled()
    (values, slopes), plane = split(table.targets), mean_gradient(table)
    x, y = table.x[table.has_value], values[table.has_value]
    weights = rows.value_weights[table.has_value]
    centre, level = (np.average(a, axis=0, weights=weights) for a in (x, y))
    left, right = x - centre, y - level
    if table.v is not None:
        v = np.broadcast_to(table.v, (table.n_rows, *table.v.shape[1:]))
        left = np.vstack([left, v[table.has_slope][:_MOST_EQUATIONS]])
        right = np.vstack([right, slopes[table.has_slope][:_MOST_EQUATIONS]])
        weights = np.append(weights, np.full(len(left) - len(x), weights.mean()))
    plane = plane + RidgeFit.of(left, right - left @ plane, weights).matrix
    plane[rows.source.is_idle] = 0
    return np.append(plane, level - centre @ plane)
