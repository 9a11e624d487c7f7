"""Ramps between each feature's quantiles (Gorishniy and others, 2022)."""

from __future__ import annotations

import numpy as np

from .._utils._memory import some_rows
from ..engine._encoding import Encoding, Steps
from ._problem import Problem
from ._shape import ShapeConstraints

# A feature gets up to so many ramps, each of this height on either side of zero.
_MOST_RAMPS, _HEIGHT = 16, 0.75
# All features share up to so many ramps, and one for so many rows. Very many rows get
# as many as fit into so many cells, but no fewer than the last number.
_MOST_IN_ALL, _ROWS_PER_RAMP, _MOST_CELLS, _LEAST_IN_ALL = 512, 4, 6e6, 64
# The quantiles are those of so many rows.
_MOST_ROWS = 5000


def with_ramps(
    problem: Problem, activation: str, shape: ShapeConstraints | None
) -> Encoding | None:
    """Return the rows' encoding with ramps. They would void a convex `shape`."""
    source, d = problem.source, problem.source.X.shape[1]
    encoding = source.encoding or Encoding.plain(activation, np.zeros(d, bool))
    is_free = ~(encoding.is_category | source.scaling.constant)
    is_free &= ~shape.convex.any(axis=0) if shape else True
    rows = problem.index[some_rows(len(problem), _MOST_ROWS)]
    x = source.inputs.apply(source.X[rows])
    cells = {j: np.sort(x[~np.isnan(x[:, j]), j]) for j in np.flatnonzero(is_free)}
    cells = {
        j: some for j, some in cells.items() if np.count_nonzero(np.diff(some)) > 1
    }
    room = np.clip(_MOST_CELLS / len(problem), _LEAST_IN_ALL, _MOST_IN_ALL)
    room = min(room, len(problem) / _ROWS_PER_RAMP) / max(len(cells), 1)
    count, found = int(min(_MOST_RAMPS, room)), encoding
    for j, some in cells.items() if count > 1 else ():
        # The outer edges stop short of the ends, which may be wild.
        places = (np.arange(count + 1) + 0.25) / (count + 0.5) * len(some)
        edges = np.unique(some[places.astype(int)].round(9))
        centres, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
        outputs = found.width + np.arange(len(centres))
        steps = Steps(outputs, centres, widths, np.full(len(centres), _HEIGHT))
        found = found.widened(np.full(len(centres), j)).with_steps(steps)
    return found if found.width > encoding.width else source.encoding
