"""How densely the rows sample their manifold."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from .engine._layer import Array

_PROBES, _CANDIDATES, _NEIGHBOURS = 200, 5000, 30


def _spread_out(rows: Array, count: int) -> Array:
    return rows[np.unique(np.linspace(0, len(rows) - 1, count).astype(int))]


def neighbour_distance(X: Any, weights: Array | None = None) -> float:
    """Return the median distance from a row to the nearest row that differs from it."""
    rows = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
    sample = X[_spread_out(rows, _CANDIDATES)].astype(float)
    if not sparse.issparse(sample):
        sample -= sample.mean(axis=0)
    n = sample.shape[0]
    search = NearestNeighbors(n_neighbors=min(n, _NEIGHBOURS), algorithm="brute")
    distances, _ = search.fit(sample).kneighbors(
        sample[_spread_out(np.arange(n), _PROBES)]
    )
    rounding = 1e-6 * abs(sample).max()
    nearest = [row[row > rounding][0] for row in distances if row[-1] > rounding]
    return float(np.median(nearest)) if nearest else 0.0
