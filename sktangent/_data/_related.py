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
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata
from sklearn.metrics import pairwise_distances_argmin, pairwise_distances_chunked

from .._utils._memory import row_chunks
from ..engine._layer import Array

# Distances are measured along so many random directions, from so many rows, and so many
# are clustered. Each other row joins the nearest of those, so the cost is linear.
_N_DIRECTIONS, _N_PROBES, _MOST_CLUSTERED = 32, 300, 1500
# Rows are related if their neighbours lie within this share of a new row's distance.
# Groups then grow until their neighbours lie beyond the second share.
_RELATED, _APART = 0.4, 0.7
# Fewer groups than this would leave a fold too little to learn from.
_FEWEST_GROUPS = 8


def related_rows(read: Callable[[Array], Any], n: int, d: int) -> Array | None:
    """Return a label for each row that its relatives share, or None if it has none.

    `read` gives some of the n scaled rows, by their positions.
    """
    if n <= _FEWEST_GROUPS:
        return None
    rng = np.random.default_rng(0)
    x = _sketch(read, n, d, rng)
    order = rng.permutation(n)
    probes, some = order[:_N_PROBES], order[:_MOST_CLUSTERED]
    usual = _median_gap(_like(x[some], rng), x)

    def gap(labels: Array) -> float:
        return _median_gap(x[probes], x, labels[probes], labels)

    if not gap(np.arange(n)) < _RELATED * usual:
        return None
    tree, nearest = linkage(x[some], "ward"), pairwise_distances_argmin(x, x[some])
    count = len(some)
    while True:
        labels = fcluster(tree, count, "maxclust")[nearest]
        count = min(count, labels.max()) * 4 // 5
        if count < _FEWEST_GROUPS or gap(labels) >= _APART * usual:
            return labels if labels.max() >= _FEWEST_GROUPS else None


def _sketch(
    read: Callable[[Array], Any], n: int, d: int, rng: np.random.Generator
) -> Array:
    """Return the rows, or a random projection of wide ones."""
    basis = np.eye(d) if d <= _N_DIRECTIONS else rng.normal(size=(d, _N_DIRECTIONS))
    return np.vstack([read(np.arange(n)[rows]).dot(basis) for rows in row_chunks(n, d)])


def _like(x: Array, rng: np.random.Generator) -> Array:
    """Return stand-ins for new rows: the same cells, under a Gaussian copula."""
    n, d = x.shape
    scores = ndtri(rankdata(x, axis=0) / (n + 1))
    scores -= scores.mean(axis=0)
    scores /= np.linalg.norm(scores, axis=0).clip(math.ulp(1))
    ranks = (n * ndtr(rng.normal(size=(_N_PROBES, n)) @ scores)).astype(int)
    return np.sort(x, axis=0)[ranks.clip(max=n - 1), np.arange(d)]


def _median_gap(
    probes: Array, x: Array, own: Array | None = None, labels: Array | None = None
) -> float:
    """Return the median distance to the nearest row, of those with another label."""

    def nearest(distances: Array, start: int) -> Array:
        if own is not None:
            distances[own[start : start + len(distances), None] == labels] = np.inf
        return distances.min(axis=1)

    chunks = pairwise_distances_chunked(
        probes, x, reduce_func=nearest, working_memory=8
    )
    # Rounding leaves equal rows this far apart.
    return float(np.median(np.concatenate([*chunks])).round(6))
