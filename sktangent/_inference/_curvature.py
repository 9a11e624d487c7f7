"""The Gauss–Newton curvature H = AᵀA + I, in coordinates where the prior is N(0, I).

A has a row for each observation: its parameter gradient over its noise. Every formula
is taken on the smaller side, the observations or the parameters.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from scipy import linalg

from ..engine._cholesky import cholesky, forward_solve, solve, triangular_inverse
from ..engine._layer import Array

_PROBES = 32


class Curvature:
    """Solves with H, and gives what the posterior N(θ, H⁻¹) says."""

    def __init__(self, A: Array, is_dual: bool | None = None) -> None:
        self.A = A
        self.is_dual = len(A) < A.shape[1] if is_dual is None else is_dual
        self.gram = A @ A.T if self.is_dual else A.T @ A
        self.trace = float(np.trace(self.gram))
        if not math.isfinite(self.trace):
            raise FloatingPointError("the curvature overflowed")

    def factor(self, damping: float = 0.0) -> tuple[Array, float]:
        """Return the Cholesky factor of the Gram matrix plus c·I, and c.

        That is 1 + damping, and as much more as rounding in the matrix needs.
        """
        shift = 1 + damping + 1e-15 * self.trace
        while math.isfinite(shift):
            try:
                return cholesky(self.gram, shift), shift
            except linalg.LinAlgError:
                shift *= 10
        raise FloatingPointError("the damping overflowed")

    def step(self, factor: tuple[Array, float], r: Array, phi: Array) -> Array:
        """Return the δ that minimises ‖r + A·δ‖² + ‖φ + δ‖² + damping·‖δ‖²."""
        (lower, shift), A = factor, self.A
        if not self.is_dual:
            return -solve(lower, r @ A + phi)
        # Woodbury's identity applied to the gradient would cancel all its digits.
        rest = r - A @ phi / shift
        return -phi / shift - solve(lower, rest) @ A

    @cached_property
    def _factor(self) -> tuple[Array, float]:
        return self.factor()

    @cached_property
    def _root(self) -> Array:
        return triangular_inverse(self._factor[0])

    @cached_property
    def _basis(self) -> Array:
        """On the observations' side, the B of H⁻¹ = I − BᵀB."""
        return self._whitened(self.A)

    def _whitened(self, matrix: Array) -> Array:
        return forward_solve(self._factor[0], matrix)

    @property
    def log_determinant(self) -> float:
        """The logarithm of det H."""
        return 2 * float(np.log(self._factor[0].diagonal()).sum())

    def determined(self) -> Array:
        """Return how far the data fix each parameter: the diagonal of I − H⁻¹."""
        if self.is_dual:
            return _squares(self._basis)
        return (1 - self._factor[1] * _squares(self._root)).clip(0)

    def freedoms(self) -> Array:
        """Return one less each observation's leverage: the diagonal of I − A·H⁻¹·Aᵀ."""
        if self.is_dual:
            return self._factor[1] * _squares(self._root)
        return (1 - _squares(self._whitened(self.A.T))).clip(1e-12)

    def approximate_freedoms(self) -> Array:
        """Return `freedoms`, or a quicker guess that is good in sums of many."""
        if self.is_dual or len(self.A) < 10 * _PROBES:
            return self.freedoms()
        # Hutchinson's probes. Their error is small where a sum is near either end.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(self.A)))
        fitted = self.A @ (self._root.T @ (self._root @ (signs @ self.A).T))
        return 1 - (signs.T * fitted).mean(axis=1)

    def variances(self, S: Array) -> Array:
        """Return the diagonal of S·H⁻¹·Sᵀ, for rows S of parameter gradients."""
        if not self.is_dual:
            return _squares(self._whitened(S.T)) * self._factor[1]
        prior = _squares(S.T)
        return np.maximum(prior - _squares(self._basis @ S.T), 1e-15 * prior)

    def solve(self, columns: Array) -> Array:
        """Return H⁻¹ times some columns."""
        lower, shift = self._factor
        if not self.is_dual:
            return shift * solve(lower, columns)
        return columns - self.A.T @ solve(lower, self.A @ columns)


def _squares(matrix: Array) -> Array:
    return np.einsum("ij,ij->j", matrix, matrix)
