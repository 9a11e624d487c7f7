"""Measure a network's errors on rows that it was not trained on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._data._problem import Problem
from ..engine import Network
from ..engine._layer import Array

# Below this an error is rounding.
_LEAST_SQUARE = 1e-14
# A few rows can flatter one partial, so each gets this share of its output's mean.
_POOLING = 0.05


class Errors(NamedTuple):
    """Mean squared errors of each output (m,) and of each given derivative (k, m)."""

    values: Array
    pairs: Array | None

    @property
    def score(self) -> float:
        """Minus a normal log-likelihood; values and derivatives count alike."""
        parts = [self.values] if self.pairs is None else [self.values, self.pairs]
        return float(np.mean([np.log(part).mean() for part in parts]))


def _moments(residual: Array, weights: Array | None) -> Array:
    """Return the sums over rows of w and of w·r²."""
    squares = residual.astype(float) ** 2 + _LEAST_SQUARE
    terms = np.stack([np.ones_like(squares), squares])
    return (terms if weights is None else terms * weights).sum(axis=1)


def held_out_errors(
    network: Network, theta: Array, rows: Problem, is_real: bool
) -> Errors:
    """Return the errors. Probabilities count as one output, as in Brier's score."""
    parameters = network.unpack(theta)
    of_values, of_pairs = [], []
    for x, y, weights, pairs in rows.stored_chunks():
        of_values.append(_moments(network.value(parameters, x) - y, weights))
        for v, targets, pair_weights in pairs:
            if targets is None:
                continue
            if v is None:
                found = network.jacobian(parameters, x).swapaxes(1, 2)
            else:
                found = network.derivative(parameters, x, v.swapaxes(0, 1)).swapaxes(
                    0, 1
                )
            of_pairs.append(_moments(found - targets, pair_weights))
    counts, squares = np.sum(of_values, axis=0)
    values = squares / counts
    values = values if is_real else values.mean(keepdims=True)
    if not any(moments[0].any() for moments in of_pairs):
        return Errors(values, None)
    counts, squares = np.sum(of_pairs, axis=0)
    with np.errstate(invalid="ignore"):
        pooled = squares.sum(axis=0) / counts.sum(axis=0)
        pooled = np.where(counts.any(axis=0), pooled, values)
        means = np.where(counts > 0, squares / counts, pooled)
    return Errors(values, means + _POOLING * pooled)
