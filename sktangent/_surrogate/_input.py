"""Check what a surrogate is given, and scale it."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data._problem import Problem
from .._data._scaling import Columns, Scaling, scale_of_known, with_units_from_targets
from .._data._source import Source
from .._estimator._units import round_off
from .._estimator._validation import (
    Data,
    Targets,
    check_made_with_y,
    check_outputs,
    paired,
    require_y,
    row_weights,
    training_rows,
)
from .._model._heads import Head, Task
from .._tangents import as_tangents
from .._utils._matching import plain_labels_of
from .._utils._tables import as_floats, column_label
from ._committee import Committee

_MOST_FEATURES, _MOST_OUTPUTS = 128, 64
_MOST_PER_ROW, _MOST_OBSERVATIONS = 1100, 3_000_000


def validated(surrogate: Any, X: Any, y: Any, weights: Any, tangents: Any) -> Data:
    """Return the arguments of `fit`, checked."""
    rows, columns = training_rows(surrogate, X, accept_sparse=False, dtype=np.float64)
    # A warm start keeps the order of its outputs. With others it starts anew.
    known = getattr(surrogate, "_output_names", None) if surrogate.warm_start else None
    names = plain_labels_of(y)
    names = known if known and set(names or ()) == set(known) else names
    given, (y, order) = y, paired(X, y, weights, names)
    weights = row_weights(weights, rows)
    values = require_y(surrogate, None if y is None else as_floats(y, "y", True), rows)
    attributes = {"_is_flat": values.ndim == 1, "_output_names": names}
    values = values.reshape(len(values), -1).astype(float)
    is_known = ~np.isnan(values if weights is None else values[weights > 0])
    if not (has_value := is_known.any(axis=0)).all():
        column = column_label(y, int(has_value.argmin()))
        raise ValueError(
            f"y has no known value in column {column}: "
            "all are NaN, or have no weight. Derivatives alone do not fix an "
            "output's level. Give at least one value, or drop the column."
        )
    sets, (n, d), m = [], rows.shape, values.shape[1]
    if tangents is not None:
        sets = as_tangents(tangents, X, given)._sets
        if sets and sets[0].targets is not None:
            check_made_with_y(sets[0])
            check_outputs(surrogate, sets[0], m)
            sets[0] = sets[0]._with_outputs(order)
    _check_size(n, d, m, m * (1 + sum(some.shape[1] for some in sets)))
    return Data(
        rows,
        Targets(values, weights, Head(Task.VALUES, m), attributes),
        sets,
        columns,
    )


def _check_size(n: int, d: int, m: int, per_row: int) -> None:
    for count, most, what in [
        (d, _MOST_FEATURES, "features in X"),
        (m, _MOST_OUTPUTS, "outputs in y"),
        (per_row, _MOST_PER_ROW, "values and derivatives in a row"),
        (n * per_row, _MOST_OBSERVATIONS, "values and derivatives"),
    ]:
        if count > most:
            raise ValueError(
                f"TangentSurrogate takes up to {most:,} {what}, and these data have "
                f"{count:,}. Use TangentMLPRegressor, which has no such limit."
            )


def scaled_problem(data: Data, earlier: Committee | None) -> Problem:
    """Return the scaled rows, on which an unknown value has no weight."""
    X, (values, weights, *_) = data.X, data.targets
    assert values is not None
    known, columns = ~np.isnan(values), Columns.of(X, weights)
    columns = columns.without(round_off(data, columns))
    outputs = scale_of_known(
        values, known * (1.0 if weights is None else weights[:, None])
    )
    inputs = columns.separate_scale()
    if data.tangents:
        pairs = data.tangents[0]._pairs
        inputs = with_units_from_targets(
            inputs, outputs, columns.constant, pairs, weights
        )
    if earlier:
        inputs, outputs = earlier.inputs, earlier.outputs
    source = Source(
        X, values, Scaling(inputs, outputs, columns.constant), float, data.tangents
    )
    return Problem.distinct(source.trusting(known[:, None] * 1.0, outputs), weights)
