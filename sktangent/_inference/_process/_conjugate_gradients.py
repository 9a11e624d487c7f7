"""A solver that never builds the matrix, for runs with many partial derivatives.

A product with it takes three products of rows × rows × inputs, and conjugate gradients
need no more (Eriksson and others, 2018; de Roos and others, 2021).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from ...engine._affine import stacked_product
from ...engine._kernels import PROFILES, half_squares
from ...engine._layer import Array
from .._budget import CG_ITERATIONS
from .._observations import Observations
from .._plane import mean_gradient
from ._cholesky import Factorization
from ._kernel import Expansion, Kernel

# The iterations end when the residual has fallen to this share.
_TOLERANCE = 1e-4


def by_conjugate_gradients(
    kernel: Kernel, seen: Observations
) -> tuple[Expansion, Factorization]:
    """Solve for an isotropic kernel with two noises: of values, and of derivatives.

    The mean gradient stands for the plane. The error bars are those that the values
    alone would give, so they have the right shape, and unseen rows must size them.
    """
    plane, weights = mean_gradient(seen), seen.weights[..., 0]
    has_value, known = weights[:, 0] > 0, weights[:, 1:] > 0
    rest = seen.values - seen.x @ plane
    offset = np.average(rest, axis=0, weights=weights[:, 0])
    u, v, span = seen.x, None if seen.is_jacobian else seen.v, None
    values = (rest - offset).T * has_value
    slopes = (seen.targets[:, 1:] - (plane if v is None else 0)).transpose(
        2, 0, 1
    ) * known
    if seen.is_whole and 2 * len(u) * (1 + len(values)) < u.shape[1]:
        # The solution lies in the span of the rows and the gradients.
        span = linalg.qr(np.vstack([u, *slopes]).T, mode="economic")[0]
        u, slopes, known = u @ span, stacked_product(slopes, span), known[:, :1]
    rows = np.maximum([weights[:, 0], weights[:, 1:].max(axis=1, initial=0)], 1e-99)
    noises = np.exp(kernel.at.noises)[:, None] / rows
    system = _System(kernel.profile, u, v, has_value, known, noises)
    solution = _conjugate_gradients(system, np.dstack([values, slopes]))
    a, c = solution[..., 0].T, system.lifted(solution[..., 1:])
    c = (c if span is None else stacked_product(c, span.T)).transpose(1, 2, 0)
    of_values = kernel._replace(at=kernel.at._replace(noises=kernel.at.noises[:1]))
    factorization = Factorization(of_values, seen.values_alone())
    return Expansion(a, c.copy(), offset + a.sum(axis=0), plane), factorization


class _System:
    """The covariance of the observations, which lie in tables (m, n, 1 + k).

    Unknown entries are zero. `noises` is (2, n), for the values and the derivatives.
    """

    def __init__(
        self,
        kernel: str,
        u: Array,
        v: Array | None,
        has_value: Array,
        has_slope: Array,
        noises: Array,
    ) -> None:
        self.u, self.v, self.has_value, self.has_slope = u, v, has_value, has_slope
        self.f, self.f1, self.f2, _ = PROFILES[kernel](half_squares(u, u))
        self.noises = noises * [has_value, has_slope.any(axis=1)]
        self.inverses = [
            _inverse(self.f + 1, self.noises[0], has_value),
            _inverse(-self.f1, self.noises[1], has_slope.any(axis=1)),
        ]

    def lifted(self, entries: Array) -> Array:
        """Return the sum of each row's directions with these factors, (m, n, d)."""
        return entries if self.v is None else (entries[:, :, None] @ self.v)[:, :, 0]

    def _table(self, values: Array, gradients: Array) -> Array:
        if self.v is not None:
            gradients = (self.v @ gradients[..., None])[..., 0]
        return np.dstack([values * self.has_value, gradients * self.has_slope])

    def times(self, table: Array) -> Array:
        """Return the product with the covariance."""
        u, a, c = self.u, table[..., 0], self.lifted(table[..., 1:])
        # p[output, j, i] = ⟨cⱼ, uᵢ − uⱼ⟩
        p = stacked_product(c, u.T) - np.einsum("mjd,jd->mj", c, u)[..., None]
        values = a @ self.f + a.sum(axis=1, keepdims=True) - (self.f1 * p).sum(axis=1)
        shares = (a[..., None] * self.f1 - self.f2 * p).swapaxes(1, 2)
        gradients = shares.sum(axis=2, keepdims=True) * u - shares @ u - self.f1 @ c
        found = self._table(values + self.noises[0] * a, gradients)
        found[..., 1:] += self.noises[1, :, None] * table[..., 1:]
        return found

    def preconditioned(self, table: Array) -> Array:
        """Solve as if the values, and each partial, were processes of their own."""
        values, gradients = table[..., 0], self.lifted(table[..., 1:])
        return self._table(values @ self.inverses[0], self.inverses[1] @ gradients)


def _inverse(matrix: Array, noises: Array, rows: Any) -> Array:
    found, block = np.zeros_like(matrix), np.ix_(rows, rows)
    found[block] = np.linalg.inv(matrix[block] + np.diag(noises[rows] + 1e-10))
    return found


def _conjugate_gradients(system: _System, residual: Array) -> Array:
    solve: Callable[[Array], Array] = system.preconditioned
    solution, direction = np.zeros_like(residual), solve(residual)
    first = size = np.vdot(residual, direction)
    for _ in range(CG_ITERATIONS):
        if not size > _TOLERANCE**2 * first:
            break
        image = system.times(direction)
        length = size / np.vdot(direction, image)
        solution += length * direction
        residual = residual - length * image
        guess, before = solve(residual), size
        direction = guess + (size := np.vdot(residual, guess)) / before * direction
    return solution
