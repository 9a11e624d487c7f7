"""Test a network's constraints against its data."""

from __future__ import annotations

import numpy as np

from .._data._problem import Problem
from .._data._scaling import Columns
from .._data._shape import ShapeConstraints
from .._data._source import Source
from .._inference._contradictions import contradictions, warn_of_contradictions
from .._inference._observations import Observations
from .._inference._screening._pilot import Pilot
from .._utils._memory import some_rows
from .._utils._threads import one_scipy_thread
from ._validation import Data

_MAX_ROWS, _MAX_OBSERVATIONS, _MAX_COLUMNS = 600, 5000, 150
# A pilot's bars have not been calibrated, so a wrong slope must be this steep,
# at this share of the rows.
_MIN_SLOPE, _MIN_SHARE = 0.15, 0.03


def check_shape(problem: Problem, data: Data) -> None:
    """Warn where a free pilot fit clearly goes against a constraint."""
    source, m = problem.source, data.targets.head.n_outputs
    if source.n_inputs + m > _MAX_COLUMNS:
        return
    assert data.shape is not None and source.Y is not None
    per_row = m * (1 + sum(some.shape[1] for some in source.tangents))
    count = min(_MAX_ROWS, _MAX_OBSERVATIONS // per_row)
    some = some_rows(len(problem), max(count, 50))
    index, weights = problem.index[some], problem.value_weights[some] + 1e-9
    # Whatever the loss and the scaling, the test is on standardised values.
    outputs, inputs = (
        Columns.of(source.Y[index], weights).separate_scale(),
        source.inputs,
    )
    if not source.encoding:
        inputs = Columns.of(source.X[index], weights).separate_scale()
    scaling = source.scaling._replace(inputs=inputs, outputs=outputs, standardize=True)
    plain = Source(source.X, 1.0 * source.Y, scaling, float, source.tangents)
    # Past the features' own inputs, a constraint has no single slope to test.
    more = [(0, 0), (0, source.n_inputs - data.X.shape[1])]
    shape = ShapeConstraints(*(np.pad(signs, more) for signs in data.shape))
    seen = Observations.of(Problem(plain, index, weights))
    with one_scipy_thread(), np.errstate(over="ignore", invalid="ignore"):
        found = contradictions(Pilot(seen).posterior, seen.x, index, shape, _MIN_SLOPE)
    names = (
        data.columns.get("feature_names_in_"),
        data.targets.attributes["_output_names"],
    )
    found = [one for one in found if len(one.rows) >= _MIN_SHARE * len(index)]
    warn_of_contradictions(found, *names, m)
