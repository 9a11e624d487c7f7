"""Check what a surrogate is given, and scale it."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from .._data._categories import Categories
from .._data._counting import counting, weights_of_counting
from .._data._decades import Logarithms
from .._data._placeholders import described, placeholders
from .._data._problem import Problem
from .._data._scaling import Columns, Scaling, scale_of_known, with_units_from_targets
from .._data._source import Source
from .._data._tails import gross_entries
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
from .._inference._precisions import with_unit_weight
from .._inference._screening._findings import Findings
from .._model._heads import Head, Task
from .._tangents import as_tangents
from .._utils._checks import check_number
from .._utils._matching import output_labels, position_of
from .._utils._tables import as_floats, column_label
from .._utils._warning import warn
from ..engine._layer import Array
from ._predictor import Predictor

_MAX_FEATURES, _MAX_OUTPUTS = 10_000, 100_000
_MAX_OBSERVATIONS = 200_000_000


def validated(
    surrogate: Any, X: Any, y: Any, weights: Any, tangents: Any
) -> tuple[Data, Categories]:
    """Return the arguments of `fit`, checked, with an indicator for each level."""
    categories = Categories.of(X, surrogate.categorical_features)
    rows, columns = training_rows(
        surrogate, categories.coded(X), accept_sparse=False, dtype=np.float64
    )
    categories = categories._replace(n_features=rows.shape[1])
    rows = categories.one_hot(rows)
    # A warm start keeps the order of its outputs. With others it starts anew.
    known = getattr(surrogate, "_output_names", None) if surrogate.warm_start else None
    names = output_labels(y)
    names = known if known and set(names or ()) == set(known) else names
    given, (y, order) = y, paired(X, y, weights, names)
    weights = row_weights(weights, rows)
    values = require_y(surrogate, None if y is None else as_floats(y, "y", True), rows)
    attributes = {"_is_flat": values.ndim == 1, "_output_names": names}
    values = values.reshape(len(values), -1).astype(float)
    if not (has_value := counting(values, weights).any(axis=0)).all():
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
        sets = [*map(categories.tangents, sets)]
    _check_size(n, d, m, m * (1 + sum(some.shape[1] for some in sets)))
    targets = Targets(values, weights, Head(Task.VALUES, m), attributes)
    return Data(rows, targets, sets, columns), categories


def without_placeholders(
    data: Data, categories: Categories, policy: str
) -> tuple[Data, Array]:
    """Return the runs with no weight where an input is such as −999, and those rows."""
    X, (y, weights, *_) = data.X, data.targets
    weights = np.ones(len(X)) if weights is None else weights
    features = np.flatnonzero(categories.is_numeric & (policy != "keep"))
    # A run without a value has no say in any case.
    counted = weights_of_counting(counts_of(data), weights)
    assert counted is not None
    if not (found := placeholders(X, counted, features, y)):
        return data, np.empty(0, int)
    is_unplaced = np.array([X[:, j] == value for j, value, _ in found]).any(axis=0)
    drops, names = policy == "drop", data.columns.get("feature_names_in_")
    warn(
        f"{described(found, names)}. The fit {'set aside' if drops else 'kept'} those "
        "runs, and outliers_ lists them. Correct them, or if they are right use "
        "outliers='keep'."
    )
    targets = data.targets._replace(weights=weights * ~is_unplaced)
    return data._replace(targets=targets) if drops else data, np.flatnonzero(
        is_unplaced
    )


def _check_size(n: int, d: int, m: int, per_row: int) -> None:
    for count, most, what in [
        (d, _MAX_FEATURES, "features in X"),
        (m, _MAX_OUTPUTS, "outputs in y"),
        (n * per_row, _MAX_OBSERVATIONS, "values and derivatives"),
        (n * d, _MAX_OBSERVATIONS, "cells in X"),
    ]:
        if count > most:
            raise ValueError(
                f"TangentSurrogate takes up to {most:,} {what}, and these data have "
                f"{count:,}. Use TangentMLPRegressor, which has no such limit."
            )


def known_noise(noise: Any, data: Data) -> Array:
    """Return the parameter `noise` as a deviation for each output, or NaN."""
    m, names = data.targets.head.n_outputs, data.targets.attributes["_output_names"]
    found = np.full(m, np.nan)
    if isinstance(noise, str) and noise == "auto":
        return found
    is_labelled = hasattr(noise, "items")
    if not is_labelled and np.ndim(noise) and np.shape(noise) != (m,):
        raise ValueError(
            f"noise has shape {np.shape(noise)}, and y has {m} output(s). Give one "
            "deviation, or one for each output."
        )
    for key, entry in (
        noise.items()
        if is_labelled
        else enumerate(np.broadcast_to(np.array(noise, object), m))
    ):
        j = position_of(key, names, m, "noise") if is_labelled else key
        found[j] = np.array(check_number(entry, "noise", 0, auto=True), float)
    return found


def counts_of(data: Data, findings: Findings | None = None) -> Array:
    """Return the outputs that each run counts for, given what a screening found."""
    values, weights, *_ = data.targets
    assert values is not None
    pairs = data.tangents[0]._pairs if data.tangents else None
    return counting(values, weights, pairs, findings.set_aside if findings else ())


def in_logarithms(data: Data, logarithms: Logarithms) -> Data:
    """Return the runs with some columns mapped, and their derivatives with them."""
    if not logarithms.floors.any():
        return data
    slopes, sets = logarithms.slopes(data.X), list(map(copy.copy, data.tangents))
    for some in sets:
        if some.directions is not None:
            some.directions = some.directions * slopes[:, None]
        elif some.targets is not None:
            some.targets = some.targets / slopes[:, :, None]
    return data._replace(X=logarithms.value(data.X), tangents=sets)


def scaled_problem(data: Data, drops: bool, earlier: Predictor | None) -> Problem:
    """Return the scaled rows, on which an unknown value has no weight.

    If the fit `drops` outliers, a run logged as a huge number sets no input's unit.
    """
    X, values, counts = data.X, data.targets.values, counts_of(data)
    assert values is not None
    weights = weights_of_counting(counts, data.targets.weights)
    # A row without a value still has its invariances.
    has_invariance = any(some.targets is None for some in data.tangents)
    trained = data.targets.weights if has_invariance else weights
    data = data._replace(targets=data.targets._replace(weights=weights))
    if drops:
        counts &= ~gross_entries(values, counts)
    known, columns = (
        ~np.isnan(values),
        Columns.of(X, weights_of_counting(counts, weights)),
    )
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
    source = source.trusting(known * 1.0, None, outputs).grouped(data.groups)
    return with_unit_weight(Problem.distinct(source, trained))
