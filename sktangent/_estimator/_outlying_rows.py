"""An autoencoder's rows with a wrong cell that would outweigh all the other data."""

from __future__ import annotations

import numpy as np

from .._data._counting import weights_of_counting
from .._data._tails import failure_codes, gross_entries
from .._utils._memory import row_chunks
from .._utils._tables import dense
from .._utils._warning import listed, warn
from ..engine._layer import Array
from ._units import named
from ._validation import Data

# At most this share of a column is wrong, and at least that share is not zero.
_MAX_SHARE, _MIN_FILLED = 0.01, 0.2
# Mistakes scatter, so far cells that lie together are a real group.
_MIN_LIKE_CELLS = 2


def _wrong_cells(X: Array, counts: Array) -> Array:
    """Return the mask of the far cells that are failure codes, or have no like ones.

    Mistakes scatter as widely as they are large, and a rare group as the other rows do.
    """
    known = counts[:, None] & ~np.isnan(X)
    gross = gross_entries(X, known, _MAX_SHARE)
    for j in np.flatnonzero(gross.any(axis=0)).tolist():
        cells, is_far = X[known[:, j], j : j + 1], gross[known[:, j], j : j + 1]
        far, reach = cells[is_far], np.ptp(cells[~is_far])
        ranked = np.unique(far)
        n_near = ranked.searchsorted(far + reach) - ranked.searchsorted(far - reach)
        is_code = failure_codes(cells, is_far, np.zeros_like(is_far))[is_far]
        gross[gross[:, j], j] = is_code | (n_near <= _MIN_LIKE_CELLS)
    return gross


def without_outlying_rows(data: Data) -> Data:
    """Return the data with no weight on rows that have a wrong cell, and warn of them.

    Such a cell would set the unit of all columns, and take a unit of the code.
    """
    X, weights = data.X, data.targets.weights
    counts = np.ones(X.shape[0], bool) if weights is None else weights > 0
    # A column that is mostly zero is a plateau, beside which no cell is far.
    n_cells = np.ravel((X != 0).sum(axis=0))
    columns, is_outlier = (
        n_cells > _MIN_FILLED * counts.sum(),
        np.zeros(len(counts), bool),
    )
    (filled,) = np.nonzero(columns)
    for some in row_chunks(len(filled), len(counts)):
        outlying = _wrong_cells(dense(X[:, filled[some]]), counts)
        columns[filled[some]] = outlying.any(axis=0)
        is_outlier |= outlying.any(axis=1)
    # Where many rows have one, such cells are the nature of the table.
    if not 0 < is_outlier.sum() <= max(2 * _MAX_SHARE * counts.sum(), 1):
        return data
    rows = listed([str(row) for row in np.flatnonzero(is_outlier)])
    warn(
        f"The fit set aside row {rows}, for lying far from all the other rows in "
        f"{named(columns, data)}. Rows count from 0. Correct those "
        "cells, or transform the column if its tail is that long."
    )
    kept = weights_of_counting(np.c_[~is_outlier], weights)
    return data._replace(targets=data.targets._replace(weights=kept))
