"""Find numbers in X that stand for a missing cell, such as −999."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._utils._warning import listed
from ..engine._layer import Array

# A placeholder is so many times as far from the middle as any of so many other values.
_GAP, _FEWEST_VALUES = 5.0, 5


class Placeholder(NamedTuple):
    """A feature's `value` that is no measurement. `edge` lies just short of it."""

    feature: int
    value: float
    edge: float


def _far_ends(values: Array) -> list[tuple[float, float]]:
    """Return each end of some sorted values that is far out, with its edge."""
    middle = values[len(values) // 2]
    inner = np.sort(np.abs(values[1:-1] - middle))
    # In a long tail each value is far from the last, which is no sign of anything.
    gap = max(_GAP, inner[-1] / inner[len(inner) * 3 // 4])
    ends = [
        end for end in values[[0, -1]].tolist() if abs(end - middle) > gap * inner[-1]
    ]
    return [(end, middle + 0.9 * (end - middle)) for end in ends]


def placeholders(
    X: Array, rows: Array, features: Array, y: Array | None
) -> list[Placeholder]:
    """Return those of some rows and features, unless a real `y` is far out with them."""
    found = []
    for j in features.tolist():
        values = np.unique(cells := X[rows, j]).astype(float)
        values = values[~np.isnan(values)]
        for value, edge in _far_ends(values) if len(values) > _FEWEST_VALUES else ():
            if y is None or not _stands_out(
                y, rows[cells == value], rows[cells != value]
            ):
                found.append(Placeholder(j, value, edge))
    return found


def _stands_out(y: Array, rows: Array, others: Array) -> bool:
    """Tell whether, in some output, all these rows lie well beyond the others."""
    low, high = np.fmin.reduce(y[others]), np.fmax.reduce(y[others])
    margin = (high - low) / 4
    return bool(
        ((y[rows] < low - margin) | (y[rows] > high + margin)).all(axis=0).any()
    )


def described(found: list[Placeholder], names: Any) -> str:
    """Return the start of a warning, given the features' names or None."""
    cells = [
        f"{value:g} in column {j if names is None else str(names[j])!r}"
        for j, value, _ in found
    ]
    return f"X has {listed(cells)}, far from all other cells there"
