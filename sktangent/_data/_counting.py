"""The one rule for which rows count, for each output."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..engine._batch import Pairs
from ..engine._layer import Array


class Entry(NamedTuple):
    """A row's derivative along a direction, or with None its value."""

    row: int
    direction: int | None
    output: int


def counting(
    values: Array,
    weights: Array | None,
    pairs: Pairs | None = None,
    set_aside: Iterable[Entry] = (),
) -> Array:
    """Return the mask (n, m) of the outputs that each row tells something about.

    It does if it has weight, and a value or a derivative that is known and was not
    `set_aside`. Only such rows set units and ranges.
    """
    known, slopes = ~np.isnan(values), np.zeros((len(values), 0, 1), bool)
    if pairs is not None and pairs.targets is not None:
        slopes = ~np.isnan(pairs.targets)
        if pairs.weights is not None:
            slopes &= pairs.weights[:, :, None] > 0
    for row, direction, output in set_aside:
        (known if direction is None else slopes[:, direction])[row, output] = False
    known |= slopes.any(axis=1)
    return known if weights is None else known & (weights != 0)[:, None]


def weights_of_counting(counts: Array, weights: Array | None) -> Array | None:
    """Return the rows' weights, with zero where a row counts for no output."""
    if (is_counted := counts.any(axis=1)).all():
        return weights
    return np.where(is_counted, 1.0 if weights is None else weights, 0)
