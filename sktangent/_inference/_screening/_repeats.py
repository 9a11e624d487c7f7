"""Find rows that are one run logged several times."""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ...engine._layer import Array
from .._observations import Observations

# Rows are repeats if they differ by less than this share of a design's spacing.
_CLOSE = 0.02
_PROJECTIONS = 6


def repeat_factors(observations: Observations) -> Array:
    """Return a factor on each row's weight that leaves one row of each repeated run.

    Copies agree in their noise too, so they would pass for proof that there is none.
    Runs at one x with different results are no copies.
    """
    x, v, targets, weights, _ = observations
    n, d = x.shape
    parts = [x, targets[:, 0], targets[:, 1:], weights > 0] + [v] * (len(v) == n)
    parts = [
        part.reshape(n, -1) / math.sqrt(part[0].size) for part in parts if part.size
    ]
    table, radius = np.hstack(parts), _CLOSE * n ** (-1 / d)
    mixture = np.random.default_rng(0).standard_normal((table.shape[1], _PROJECTIONS))
    # A tree is slow in many dimensions, so a projection proposes the neighbours.
    sketch = table @ (mixture / math.sqrt(_PROJECTIONS))
    mass = weights.max(axis=(1, 2))
    merged, kept = mass.copy(), np.flatnonzero(mass)
    for _ in range(8):
        _, nearest = KDTree(sketch[kept]).query(
            sketch[kept], 2, distance_upper_bound=2 * radius
        )
        first, second = nearest[nearest[:, 1] < len(kept)].T
        is_close = (
            np.linalg.norm(table[kept[first]] - table[kept[second]], axis=1) < radius
        )
        if not is_close.any():
            break
        links = sparse.coo_matrix(
            (np.ones(is_close.sum()), (first[is_close], second[is_close])),
            (len(kept),) * 2,
        )
        _, runs = connected_components(links, directed=False)
        totals, leaders = (
            np.bincount(runs, merged[kept]),
            kept[np.unique(runs, return_index=True)[1]],
        )
        merged[kept] = 0
        merged[leaders], kept = totals, leaders
    return np.divide(merged, mass, np.ones(n), where=mass > 0)
