"""The objective as minus a log posterior: E = ½ Σ r² / σ² + ½ Σ a·θ²."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine._activations import Identity
from ..engine._batch import Batch, Pairs
from ..engine._layer import Array
from ..engine._losses import SquaredError
from ..engine._network import Network
from ..engine._norms import EuclideanNorm
from ..engine._objective import Objective, TangentTerm
from ._curvature import Curvature
from ._functionals import Sweeps
from ._likelihood import NormalLikelihood
from ._observations import Observations
from ._priors import WeightPrior


class Energy:
    """E for one network and its observations, under a fixed likelihood and prior."""

    def __init__(
        self,
        network: Network,
        observations: Observations,
        likelihood: NormalLikelihood,
        prior: WeightPrior,
        sweeps: Sweeps | None = None,
    ) -> None:
        self.sweeps = sweeps or Sweeps(network)
        self.network, self.observations = network, observations
        self.likelihood, self.prior = likelihood, prior
        self.factors = likelihood.factors(observations)
        self.known = self.factors > 0
        self.root = np.sqrt(prior.precisions)

    def residuals(self, theta: Array) -> Array:
        """Return each residual over its noise, (n, 1 + k, m); zero if unknown."""
        found = self.sweeps.table(self.observations.functional, theta)
        return (found - self.observations.targets) * self.factors

    def value(self, theta: Array, residuals: Array) -> float:
        """Return E, given the residuals at θ."""
        misfit = np.vdot(residuals, residuals)
        return float(misfit + self.prior.precisions @ theta**2) / 2

    def curvature(
        self,
        theta: Array,
        rows: Any = slice(None),
        is_dual: bool | None = None,
        is_free: Array | None = None,
    ) -> Curvature:
        """Return the curvature, from some rows that stand for all.

        It is that along the parameters that `is_free` marks: by default, those that no
        constraint holds at zero.
        """
        some = self.observations.take(rows)
        factors = self.factors[rows] * math.sqrt(len(self.factors) / some.n_rows)
        A = self.sweeps.gradients(some.functional, theta, factors)
        A /= self.root
        if cone := self.network._cone:
            A *= cone.is_inside(theta) if is_free is None else is_free
        return Curvature(A, is_dual)

    def is_free(self, theta: Array) -> Array | None:
        """Return the mask of the parameters that can move downhill, if any cannot."""
        cone = self.network._cone
        return cone and cone.is_free(theta, self.with_gradient()(theta)[1])

    def with_gradient(
        self, dtype: Any = float
    ) -> Callable[[Array], tuple[float, Array]]:
        """Return a function that gives E and ∇E. The sweeps run in this type."""
        theta, tables = np.empty(len(self.root), dtype), self.observations[:3]
        x, v, targets, weights = (
            np.asarray(a, dtype) for a in (*tables, self.factors**2)
        )
        along, has_pairs = None if self.observations.is_jacobian else v, v.size > 0
        pairs = [Pairs(along, targets[:, 1:], weights[:, 1:])] * has_pairs
        batch = Batch(x, targets[:, 0], weights[:, 0], pairs)
        size = math.ceil(len(x) / math.ceil(len(x) / 512))
        chunks = [batch.take(slice(i, i + size)) for i in range(0, len(x), size)]
        terms = [TangentTerm(1.0, EuclideanNorm(Identity()))] * has_pairs
        objective = Objective(self.network, SquaredError(), terms, 0.0, theta)

        def evaluate(point: Array) -> tuple[float, Array]:
            theta[:] = point
            gradient = self.prior.precisions * point
            total = float(gradient @ point) / 2
            for chunk in chunks:
                total += sum(objective(chunk, 1.0))
                gradient += objective.gradient
            return total, gradient

        return evaluate
