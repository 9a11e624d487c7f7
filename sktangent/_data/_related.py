"""Rows that belong together: replicates, those of one specimen, frames of a trajectory.

They share their noise, so a fit that has seen one of them predicts the others too well.
Folds should leave a held-out row as far from the training rows as a new row will be
(Linnenbrink and others, 2024).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata
from sklearn.metrics import pairwise_distances_argmin

from .._utils._memory import row_chunks
from ..engine._layer import Array

# Only a sample is clustered. Each other row joins its nearest, so the cost is linear.
_MAX_COLUMNS, _N_PROBE_ROWS, _MAX_CLUSTERED_ROWS = 64, 300, 1500
# Very many rows are compared in fewer columns, to bound the memory.
_MIN_COLUMNS, _MAX_CELLS = 6, 2_000_000
# Rows are related if the median neighbour lies within this share of a new row's. Groups
# then grow until the neighbours lie beyond the second share, at both these quantiles.
_RELATED, _APART, _QUANTILES = 0.4, 0.7, (0.5, 0.1)
# A few large clusters may be parts of the population, where new rows will lie too.
_MIN_GROUPS, _GROUPS_PER_ROOT_OF_ROWS = 8, 1.5


def related_rows(
    read: Callable[[Array], Any], n: int, d: int, may_be_large: bool = False
) -> Array | None:
    """Return a label for each row that its relatives share, or None if it has none.

    `read` gives some of the n scaled rows, by their positions. Groups that
    `may_be_large` are limited in number alone.
    """
    if n <= _MIN_GROUPS:
        return None
    rng = np.random.default_rng(0)
    x = _some_columns(read, n, d, rng)
    some = rng.permutation(n)[:_MAX_CLUSTERED_ROWS].copy()
    probes = some[:_N_PROBE_ROWS]
    usual = _gaps(_like(x[some], rng), x)

    def gaps(labels: Array) -> Array:
        return _gaps(x[probes], x, labels[probes], labels)

    if not gaps(np.arange(n))[0] < _RELATED * usual[0]:
        return None
    tree, nearest = linkage(x[some], "ward"), pairwise_distances_argmin(x, x[some])
    count = len(some)
    fewest = max(
        _MIN_GROUPS, _GROUPS_PER_ROOT_OF_ROWS * math.sqrt(n) * (not may_be_large)
    )
    while count >= fewest:
        labels = fcluster(tree, count, "maxclust")[nearest]
        if (gaps(labels) >= _APART * usual).all():
            return labels if labels.max() >= fewest else None
        count = min(count, labels.max()) * 4 // 5
    # The rows lie along a curve, or in a few clusters. Short stretches do no harm.
    return fcluster(tree, math.ceil(2 * fewest), "maxclust")[nearest]


def _some_columns(
    read: Callable[[Array], Any], n: int, d: int, rng: np.random.Generator
) -> Array:
    """Return a random choice of the columns. Projections of skewed ones would clump."""
    count = min(max(_MAX_CELLS // n, _MIN_COLUMNS), _MAX_COLUMNS, d)
    kind = np.float32 if n * count > _MAX_CELLS else np.float64
    columns, found = rng.permutation(d)[:count], np.empty((n, count), kind)
    for rows in row_chunks(n, d):
        x = read(np.arange(*rows.indices(n)))
        is_dense = isinstance(x, np.ndarray)
        found[rows] = x[:, columns] if is_dense else x.sparse[:, columns].toarray()
    return found


def _like(x: Array, rng: np.random.Generator) -> Array:
    """Return stand-ins for new rows: the same cells, under a Gaussian copula."""
    n, d = x.shape
    scores = ndtri(rankdata(x, axis=0) / (n + 1))
    scores -= scores.mean(axis=0)
    scores /= np.linalg.norm(scores, axis=0).clip(math.ulp(1))
    ranks = (n * ndtr(rng.normal(size=(_N_PROBE_ROWS, n)) @ scores)).astype(int)
    return np.sort(x, axis=0)[ranks.clip(max=n - 1), np.arange(d)]


def _gaps(
    probes: Array, x: Array, own: Array | None = None, labels: Array | None = None
) -> Array:
    """Return quantiles of the distance to the nearest row with another label."""
    nearest = np.full(len(probes), np.inf)
    for rows in row_chunks(len(x), len(probes)):
        squares = cdist(probes, x[rows], "sqeuclidean")
        if own is not None and labels is not None:
            squares[own[:, None] == labels[rows]] = np.inf
        nearest = np.minimum(nearest, squares.min(axis=1))
    # Rounding leaves equal rows this far apart.
    return np.quantile(np.sqrt(nearest), _QUANTILES).round(6)
