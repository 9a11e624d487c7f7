"""The range of each feature over the rows that a model has learned from."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from .._utils._memory import row_chunks
from ..engine._layer import Array


def extent_of(X: Any, weights: Array | None, found: Array) -> Array:
    """Return the least and the greatest cells, (2, d), of X and of those `found`."""
    is_sparse = sparse.issparse(X)
    for rows in row_chunks(
        X.shape[0], X.nnz / X.shape[0] + 1 if is_sparse else X.shape[1]
    ):
        some = X[rows] if weights is None else X[rows][weights[rows] > 0]
        if is_sparse and some.shape[0]:
            some = sparse.vstack(
                [some.nanmin(axis=0).reshape(1, -1), some.nanmax(axis=0).reshape(1, -1)]
            ).toarray()
        if some.shape[0]:
            ends = np.vstack([found, np.fmin.reduce(some), np.fmax.reduce(some)])
            found = np.array([np.fmin.reduce(ends), np.fmax.reduce(ends)])
    return found + 0.0
