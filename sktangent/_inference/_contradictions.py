"""Find the rows at which an unconstrained fit is sure that a constraint fails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data._shape import PARAMETERS, ShapeConstraints
from .._utils._warning import listed, warn
from ..engine._layer import Array
from ._functionals import Functional
from ._posterior import Posterior

# A bend is the change in slope between so far behind a row and so far ahead.
_REACH = 0.2
# Many rows are tested, so a small miss is luck.
_MIN_ERROR_BARS = 4.0


class Contradiction(NamedTuple):
    """Some rows against a parameter's constraint on an output, along any feature."""

    parameter: str
    output: int
    feature: int | None
    rows: Array


def contradictions(
    fit: Posterior, x: Array, index: Array, shape: ShapeConstraints, least: float
) -> list[Contradiction]:
    """Return those of more than a `least` size, at scaled rows with these numbers."""
    found = []
    for order, (name, signs) in enumerate(zip(PARAMETERS, shape, strict=True)):
        for j in np.flatnonzero(signs.any(axis=0)).tolist():
            axis = np.eye(1, x.shape[1], j)
            sizes, bars = np.zeros((2, len(x), len(signs)))
            for side in [1, -1][: 1 + order]:
                f = Functional(x + order * side * _REACH * axis, axis[None], False)
                sizes += side * fit.mean(f)[:, 0]
                bars += np.sqrt(fit.variance(f)[:, 0])
            is_wrong = sizes * signs[:, j] < -(_MIN_ERROR_BARS * bars + least)
            for output in np.flatnonzero(is_wrong.any(axis=0)).tolist():
                found.append(Contradiction(name, output, j, index[is_wrong[:, output]]))
    return found


def warn_of_contradictions(
    found: Sequence[Contradiction], features: Any, outputs: Any, m: int
) -> None:
    """Warn once, given the labels of X's and y's columns, or None."""
    parts = []
    for parameter, output, j, rows in found:
        label = j if features is None or j is None else list(features)[j]
        of = f" of output {outputs[output] if outputs else output!r}" if m > 1 else ""
        along = "" if j is None else f" along column {label!r}"
        numbers = listed([*map(str, np.sort(rows).tolist())], 5, ", ")
        parts.append(f"{parameter}{of}{along}, at rows {numbers}")
    if parts:
        warn(
            f"The data clearly contradict {listed(parts, 5)}. The model keeps the "
            "constraint, and so misses those rows. Check its sign, and the data there."
        )
