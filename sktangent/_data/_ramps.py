"""Ramps between each feature's quantiles (Gorishniy and others, 2022)."""

from __future__ import annotations

import numpy as np

from .._utils._memory import some_rows
from ..engine._encoding import Encoding, Steps
from ._problem import Problem
from ._shape import ShapeConstraints

# A ramp rises from minus its height to its height.
_MAX_RAMPS_PER_FEATURE, _RAMP_HEIGHT = 16, 0.75
# All features share the ramps: few rows would overfit many, and very many would not fit
# in memory.
_MAX_TOTAL_RAMPS, _ROWS_PER_RAMP, _MAX_ENCODED_CELLS, _MIN_TOTAL_RAMPS = 512, 4, 6e6, 64
# A sample is enough to place the ramps.
_QUANTILE_ROWS = 5000


def with_ramps(
    problem: Problem, activation: str, shape: ShapeConstraints | None
) -> Encoding | None:
    """Return the rows' encoding with ramps. They would void a convex `shape`."""
    source, d = problem.source, problem.source.X.shape[1]
    encoding = source.encoding or Encoding.plain(activation, np.zeros(d, bool))
    is_free = ~(encoding.is_category | source.scaling.constant)
    is_free &= ~shape.convex.any(axis=0) if shape else True
    rows = problem.index[some_rows(len(problem), _QUANTILE_ROWS)]
    x = source.inputs.apply(source.X[rows])
    cells = {j: np.sort(x[~np.isnan(x[:, j]), j]) for j in np.flatnonzero(is_free)}
    cells = {
        j: some for j, some in cells.items() if np.count_nonzero(np.diff(some)) > 1
    }
    room = np.clip(
        _MAX_ENCODED_CELLS / len(problem), _MIN_TOTAL_RAMPS, _MAX_TOTAL_RAMPS
    )
    room = min(room, len(problem) / _ROWS_PER_RAMP) / max(len(cells), 1)
    count, found = int(min(_MAX_RAMPS_PER_FEATURE, room)), encoding
    for j, some in cells.items() if count > 1 else ():
        # The outer edges stop short of the ends, which may be outlying.
        places = (np.arange(count + 1) + 0.25) / (count + 0.5) * len(some)
        edges = np.unique(some[places.astype(int)].round(9))
        centres, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
        outputs = found.width + np.arange(len(centres))
        steps = Steps(outputs, centres, widths, np.full(len(centres), _RAMP_HEIGHT))
        found = found.widened(np.full(len(centres), j)).with_steps(steps)
    return found if found.width > encoding.width else source.encoding
