"""Find numbers in X that stand for a missing cell, such as −999."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .._utils._warning import listed
from ..engine._layer import Array
from ._tails import is_nines, widest_gap

# A placeholder lies far beyond any other value, and in a minority of the rows.
_MIN_DISTANCE_RATIO, _MAX_SHARE = 10.0, 1 / 3
# A number of nines alone is seldom measured, so for that this gap is enough.
_NINES_GAP = 3.0
# The chance of one by luck in a whole table.
_CHANCE = 1e-3


class Placeholder(NamedTuple):
    """A feature's `value` that is no measurement. `edge` lies just short of it."""

    feature: int
    value: float
    edge: float


def _far_ends(values: Array, chance: float) -> list[tuple[float, float]]:
    """Return each end of sorted values that is far out and not zero, with its edge."""
    middle = values[len(values) // 2]
    inner = np.sort(np.abs(values[1:-1] - middle))[::-1]
    found = []
    for end in values[[0, -1]].tolist():
        # A long tail on one side says nothing of the other.
        apart = (values[1:-1] - middle) * math.copysign(1, end - middle)
        own = np.sort(apart[apart > 0])[::-1]
        gap = min(widest_gap(some, chance) for some in (inner, own) if len(some))
        least = (
            math.log(_NINES_GAP)
            if is_nines(end)
            else max(math.log(_MIN_DISTANCE_RATIO), gap)
        )
        if end and math.log(abs(end - middle) / inner[0]) > least:
            found.append((end, middle + 0.9 * (end - middle)))
    return found


def placeholders(
    X: Array, weights: Array, features: Array, y: Array | None
) -> list[Placeholder]:
    """Return those of some features, unless a real `y` is far out with them."""
    found, counts = [], weights > 0
    for j in features.tolist():
        values = np.unique(X[:, j][counts]).astype(float, copy=False)
        values = values[~np.isnan(values)]
        for value, edge in (
            _far_ends(values, _CHANCE / len(features)) if len(values) > 4 else ()
        ):
            has_it = X[:, j] == value
            is_rare = weights[has_it].sum() <= _MAX_SHARE * weights.sum()
            if is_rare and (
                y is None or not _stands_out(y, counts & has_it, counts & ~has_it)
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
