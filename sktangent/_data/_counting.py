"""The one rule for which rows count, for each output."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..engine._batch import Pairs
from ..engine._layer import Array


def counting(
    values: Array,
    weights: Array | None,
    pairs: Pairs | None = None,
    set_aside: Iterable[tuple[int, int, int]] = (),
) -> Array:
    """Return the mask (n, m) of the outputs that each row tells something about.

    It does if it has weight, and a value or a derivative that is known and was not
    `set_aside` as (row, place, output). Only such rows set units and ranges.
    """
    known = ~np.isnan(values)[:, None]
    if pairs is not None and pairs.targets is not None:
        slopes = ~np.isnan(pairs.targets)
        if pairs.weights is not None:
            slopes &= pairs.weights[:, :, None] > 0
        known = np.hstack([known, slopes])
    for entry in set_aside:
        known[entry] = False
    if weights is not None:
        known[weights == 0] = False
    return np.asarray(known.any(axis=1))


def weights_of_counting(counts: Array, weights: Array | None) -> Array | None:
    """Return the rows' weights, with zero where a row counts for no output."""
    if (is_counted := counts.any(axis=1)).all():
        return weights
    return np.where(is_counted, 1.0 if weights is None else weights, 0)
