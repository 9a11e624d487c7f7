"""Each row's whole gradient, from given derivatives or from nearby values."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from sklearn.neighbors import NearestNeighbors

from ..engine._layer import Array
from ._scaling import Columns

_MAX_CENTRES = 300
_NEIGHBOURS_PER_UNKNOWN = 6


def whole_gradients(v: Array | None, targets: Array, weights: Array) -> Array:
    """Return one output's gradients (n, d), with NaN in rows that do not fix theirs.

    `targets` (n, k) are its derivatives along `v`, (n or 1, k, d) or None for the axes.
    Those that are unknown have zero `weights`.
    """
    if v is None:
        return np.where((weights > 0).all(axis=1, keepdims=True), targets, np.nan)
    n, d = len(targets), v.shape[2]
    counts, found = np.count_nonzero(weights, axis=1), np.full((n, d), np.nan)
    # Weights matter only where there are more equations than unknowns.
    roots = np.where(counts[:, None] > d, np.sqrt(weights), weights > 0)
    alike = defaultdict(list)
    for i in np.flatnonzero(counts >= d).tolist():
        alike[roots[i].tobytes(), len(v) > 1 and v[i].tobytes()].append(i)
    for rows in alike.values():
        root = roots[rows[0], :, None]
        matrix = root * v[rows[0] % len(v)]
        # The rank must not depend on the features' units.
        if (sizes := np.abs(matrix).max(axis=0)).all():
            known = root * np.nan_to_num(targets[rows].T)
            cutoff = 10 * d * np.finfo(v.dtype).eps
            solution, _, rank, _ = np.linalg.lstsq(matrix / sizes, known, cutoff)
            if rank == d:
                found[rows] = solution.T / sizes
    return found


def local_gradients(X: Array, values: Array) -> Array:
    """Estimate gradients, (count, d), by linear fits around some of the rows."""
    (n, d), scale = X.shape, Columns.of(X, None).separate_scale()
    x = scale.apply(X)
    centres = np.random.default_rng(0).permutation(n)[:_MAX_CENTRES]
    search = NearestNeighbors(n_neighbors=min(n, _NEIGHBOURS_PER_UNKNOWN * (d + 1)))
    slopes = []
    for rows in search.fit(x).kneighbors(x[centres], return_distance=False):
        run, rise = x[rows] - x[rows].mean(axis=0), values[rows] - values[rows[0]]
        slopes.append(np.linalg.lstsq(run, rise, 1e-8)[0].T)
    return np.vstack(slopes) / scale.scale
