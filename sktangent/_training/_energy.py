"""The objective as minus a log posterior: E = ½ Σ r² / σ² + ½ Σ a·θ²."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._data._observations import Observations
from .._utils._memory import row_chunks
from ..engine._activations import Identity
from ..engine._batch import Batch, Pairs
from ..engine._layer import Array
from ..engine._losses import SquaredError
from ..engine._network import Network
from ..engine._norms import EuclideanNorm
from ..engine._objective import Objective, TangentTerm
from ..engine._sweep import ObservationSweep
from ._curvature import Curvature

# The sweep takes observations in blocks whose buffers stay in the cache.
_BLOCK = 256


class Precisions(NamedTuple):
    """The `noise` precision 1 / σ² of each channel, and the `prior` a of each θ."""

    noise: Array
    prior: Array


def responses(network: Network, theta: Array, x: Array, v: Array) -> Array:
    """Return the values and the derivatives along v, as one array (n, 1 + k, m)."""
    parameters, k, (m,) = network.unpack(theta), v.shape[1], network.shapes[-1]
    found = np.empty((len(x), 1 + k, m))
    width = max(math.prod(shape) for shape in network.shapes)
    for rows in row_chunks(len(x), 4 * width * (1 + min(k, m))):
        some = v if len(v) == 1 else v[rows]
        found[rows, 0] = network.value(parameters, x[rows])
        if m < k:
            found[rows, 1:] = some @ network.jacobian(parameters, x[rows]).swapaxes(
                1, 2
            )
        elif k:
            along = network.derivative(parameters, x[rows], some.swapaxes(0, 1))
            found[rows, 1:] = along.swapaxes(0, 1)
    return found


def observation_gradients(
    network: Network, theta: Array, x: Array, v: Array, factors: Array
) -> Array:
    """Return the parameter gradient of each response, times its factor.

    `factors` is (n, 1 + k, m), and the result has a row for each that is not zero.
    """
    rows, places, outputs = np.nonzero(factors)
    seeds = np.zeros((2, len(rows), factors.shape[2]))
    seeds[np.minimum(places, 1), np.arange(len(rows)), outputs] = factors[factors != 0]
    gradients, sweeps = np.empty((len(rows), len(theta))), {}
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        at = x[rows[block]]
        # A value's tangent has no signal, so any direction serves.
        along = v[rows[block] % len(v), places[block] - 1] if v.size else at
        if len(at) not in sweeps:
            sweeps[len(at)] = ObservationSweep(network, theta, len(at), v.size > 0)
        e, w = seeds[:, block]
        sweeps[len(at)].gradients(at, along, e, w, out=gradients[block])
    return gradients


class Energy:
    """E for one network, one table of observations and fixed precisions."""

    def __init__(
        self, network: Network, observations: Observations, precisions: Precisions
    ) -> None:
        self.network, self.observations = network, observations
        self.precisions = precisions
        self.factors = np.sqrt(observations.weights * precisions.noise)
        self.known = self.factors > 0
        self.root = np.sqrt(precisions.prior)

    def residuals(self, theta: Array) -> Array:
        """Return each residual over its noise, (n, 1 + k, m); zero if unknown."""
        x, v, targets, *_ = self.observations
        return (responses(self.network, theta, x, v) - targets) * self.factors

    def value(self, theta: Array, residuals: Array) -> float:
        """Return E, given the residuals at θ."""
        return (
            float(np.vdot(residuals, residuals) + self.precisions.prior @ theta**2) / 2
        )

    def curvature(
        self, theta: Array, rows: Any = slice(None), is_dual: bool | None = None
    ) -> Curvature:
        """Return the curvature, from some rows that stand for all."""
        some = self.observations.take(rows)
        factors = self.factors[rows] * math.sqrt(len(self.factors) / some.n_rows)
        A = observation_gradients(self.network, theta, some.x, some.v, factors)
        A /= self.root
        return Curvature(A, is_dual)

    def with_gradient(self) -> Callable[[Array], tuple[float, Array]]:
        """Return a function that gives E and ∇E."""
        (x, v, targets, *_), theta = self.observations, np.empty(len(self.root))
        weights, has_pairs = self.factors**2, v.size > 0
        along = None if self.observations.is_jacobian else v
        pairs = [Pairs(along, targets[:, 1:], weights[:, 1:])] * has_pairs
        batch = Batch(x, targets[:, 0], weights[:, 0], pairs)
        size = math.ceil(len(x) / math.ceil(len(x) / 512))
        chunks = [batch.take(slice(i, i + size)) for i in range(0, len(x), size)]
        terms = [TangentTerm(1.0, EuclideanNorm(Identity()))] * has_pairs
        objective = Objective(self.network, SquaredError(), terms, 0.0, theta)

        def evaluate(point: Array) -> tuple[float, Array]:
            theta[:] = point
            gradient = self.precisions.prior * point
            total = float(gradient @ point) / 2
            for chunk in chunks:
                total += sum(objective(chunk, 1.0))
                gradient += objective.gradient
            return total, gradient

        return evaluate
