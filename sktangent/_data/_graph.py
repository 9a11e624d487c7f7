"""Spread a few labels over the graph of nearest neighbours (Zhu et al.)."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

from ..engine._layer import Array

_N_STEPS, _N_BALANCES, _SHARPNESS = 100, 30, 3


def random_walk(points: Array, k: int) -> Any:
    """Return the sparse matrix of a walk's chances between the k nearest points."""
    graph = kneighbors_graph(points, k, mode="distance")
    gaps = graph.data.reshape(-1, k).astype(float)
    farthest = gaps.max(axis=1, keepdims=True).clip(1e-30)
    graph.data = np.exp(-4 * (gaps / farthest) ** 2).ravel()
    graph = sparse.csr_matrix(graph + graph.T)
    return sparse.csr_matrix(graph.multiply(1 / graph.sum(axis=1)))


def spread(walk: Any, known: Array, codes: Array) -> Array:
    """Return each point's class, given the `codes` of the `known` ones; -1 in doubt.

    A point goes to the class that a walk from it most likely meets first. A class with
    central labels gains too much that way, so the chances are also scaled to the
    labels' own proportions. Those may be wrong too, so both answers have to agree.
    """
    given = codes[:, None] == np.arange(codes.max() + 1)
    shares = given.mean(axis=0)
    chances = np.zeros((walk.shape[0], len(shares)))
    for _ in range(_N_STEPS):
        chances[known] = given
        chances = walk @ chances
    balanced = chances**_SHARPNESS + 1e-100
    for _ in range(_N_BALANCES):
        balanced /= balanced.sum(axis=1, keepdims=True)
        balanced *= shares / balanced.mean(axis=0)
    best = chances.argmax(axis=1)
    best[(best != balanced.argmax(axis=1)) | ~chances.any(axis=1)] = -1
    best[known] = codes
    return best
