"""An autoencoder's rows with a cell that would outweigh all the other data."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .._data._counting import weights_of_counting
from .._data._gross import gross_entries
from .._utils._warning import listed, warn
from ._units import named
from ._validation import Data

# At most this share of a column is wild, if so many times as far out as the rest.
_SHARE, _GAP = 0.01, 10.0


def without_wild_rows(data: Data) -> Data:
    """Return the data with no weight on rows that have a wild cell, and warn of them.

    Such a cell would set the unit of all columns, and take a unit of the code.
    """
    X, weights = data.X, data.targets.weights
    counts = np.ones(X.shape[0], bool) if weights is None else weights > 0
    columns = np.ones(X.shape[1], bool)
    if sparse.issparse(X):
        # A column that is mostly zero is a plateau, beside which no cell is wild.
        columns = (
            5 * np.bincount(X[counts].indices, minlength=X.shape[1]) > counts.sum()
        )
        X = X[:, columns].toarray()
    wild = gross_entries(X, np.broadcast_to(counts[:, None], X.shape), _SHARE, _GAP)
    columns[columns] = wild.any(axis=0)
    is_wild = wild.any(axis=1)
    # Where many rows have one, such cells are the nature of the table.
    if not 0 < is_wild.sum() <= max(2 * _SHARE * counts.sum(), 1):
        return data
    rows = listed([str(row) for row in np.flatnonzero(is_wild)])
    warn(
        f"The fit set aside row {rows}, for lying far from all the other rows in "
        f"{named(columns, data)}. Rows count from 0. Correct those "
        "cells, or transform the column if its tail is that long."
    )
    kept = weights_of_counting(np.c_[~is_wild], weights)
    return data._replace(targets=data.targets._replace(weights=kept))
