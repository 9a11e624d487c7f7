"""What a row's neighbours tell of the manifold that the rows sample."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from .._utils._memory import some_rows
from ..engine._layer import Array

_PROBES, _CANDIDATES, _NEIGHBOURS = 200, 5000, 30


def neighbour_distance(X: Any, rows: Array | None = None) -> float:
    """Return the median distance from a row to the nearest row that differs from it."""
    rows = np.arange(X.shape[0]) if rows is None else np.sort(rows)
    sample = X[rows[some_rows(len(rows), _CANDIDATES)]].astype(float)
    if not sparse.issparse(sample):
        sample -= sample.mean(axis=0)
    n = sample.shape[0]
    search = NearestNeighbors(n_neighbors=min(n, _NEIGHBOURS), algorithm="brute")
    distances, _ = search.fit(sample).kneighbors(sample[some_rows(n, _PROBES)])
    rounding = 1e-6 * abs(sample).max()
    nearest = [row[row > rounding][0] for row in distances if row[-1] > rounding]
    return float(np.median(nearest)) if nearest else 0.0


def chords(points: Array, n_first: int, k: int) -> Array:
    """Return the steps (n_first, k, d) from the first points to their k nearest."""
    search = NearestNeighbors(n_neighbors=k + 1, algorithm="brute").fit(points)
    nearest = search.kneighbors(points[:n_first], return_distance=False)[:, 1:]
    return points[nearest] - points[:n_first, None]
