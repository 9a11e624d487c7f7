"""A Gaussian process with gradients that never builds its matrix.

A product with it takes three products of rows × rows × inputs, and conjugate gradients
need no more (Eriksson and others, 2018; de Roos and others, 2021).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from ..engine._affine import stacked_product
from ..engine._cholesky import cholesky, triangular_inverse
from ..engine._kernels import PROFILES, KernelExpansion, half_squares
from ..engine._layer import Array
from ..engine._network import Network
from ._budget import ITERATIONS
from ._functionals import Functional
from ._observations import Observations
from ._posterior import FittedPosterior, MeanNetwork
from ._run_table import RunTable

# The iterations end when the residual has fallen to this share.
_TOLERANCE = 1e-4


def mean_gradient(table: RunTable) -> Array:
    """Return the mean of the known partials, (d, m), or zeros if they are not given."""
    if table.v is not None:
        return np.zeros((table.x.shape[1], table.n_outputs))
    weights = table.weights[:, 1:, None]
    return (weights * table.targets[:, 1:]).sum(axis=0) / weights.sum(axis=0).clip(
        1e-99
    )


@dataclass(frozen=True, eq=False)
class WidePosterior(FittedPosterior):
    """A plane plus a process whose lengths are one. All outputs share the kernel.

    The mean has the fields of a `KernelExpansion`. The variance is only that of values,
    given the values, over its mean at a row that is left out. So it has the right
    shape, and held-out rows must give it a size.
    """

    kernel: str
    a: Array
    c: Array
    offset: Array
    plane: Array
    nugget: float
    observations: Observations

    @classmethod
    def of(cls, table: RunTable, kernel: str, nuggets: tuple[float, float]) -> Any:
        """Fit it. The `nuggets` are the variances of the values' and slopes' noise."""
        plane, weights = mean_gradient(table), table.weights
        rest = table.targets[:, 0] - table.x @ plane
        offset = np.average(rest, axis=0, weights=weights[:, 0])
        values = (rest - offset).T * table.has_value
        slopes = table.targets[:, 1:] - (plane if table.v is None else 0)
        slopes = slopes.transpose(2, 0, 1) * table.has_slope
        u, known, span = table.x, table.has_slope, None
        if table.is_whole and 2 * len(u) * (1 + len(values)) < u.shape[1]:
            # The solution lies in the span of the rows and the gradients.
            span = linalg.qr(np.vstack([u, *slopes]).T, mode="economic")[0]
            u, slopes, known = u @ span, stacked_product(slopes, span), known[:, :1]
        of_slopes = weights[:, 1:].max(axis=1, initial=0)
        noises = np.array(nuggets)[:, None] / np.maximum(
            [weights[:, 0], of_slopes], 1e-99
        )
        system = _System(kernel, u, table.v, table.has_value, known, noises)
        solution = _conjugate_gradients(system, np.dstack([values, slopes]))
        a, c = solution[..., 0].T, system.lifted(solution[..., 1:])
        c = (c if span is None else stacked_product(c, span.T)).transpose(1, 2, 0)
        fitted = a, c.copy(), offset + a.sum(axis=0), plane
        return cls(kernel, *fitted, nuggets[0], table.values())

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        x, fitted = self.observations.x, (self.a, self.c, self.offset, self.plane)
        layer = KernelExpansion(PROFILES[self.kernel], x, *fitted)
        return [MeanNetwork(Network([layer], x.shape[1:]), np.empty(0), slice(None))]

    def gradients(self, x: Array) -> Array:
        """Return the mean's gradients, (n, m, d)."""
        return self.networks[0].network.jacobian([()], x)

    @property
    def noise(self) -> Array:
        return np.full((1, len(self.offset)), self.nugget)

    def _prior(self, x: Array, y: Array) -> Array:
        # The plane's term keeps the bars growing far from the runs.
        return PROFILES[self.kernel](half_squares(x, y))[0] + 1 + x @ y.T / 4

    @cached_property
    def _root(self) -> tuple[Array, float]:
        """The inverse of the values' factor, and one over the left-out variance."""
        x = self.observations.x
        root = triangular_inverse(cholesky(self._prior(x, x), self.nugget + 1e-9))
        return root, 1 / np.mean(1 / (root**2).sum(axis=0))

    def _whitened(self, x: Array) -> Array:
        return self._root[0] @ self._prior(self.observations.x, x)

    def variance(self, f: Functional) -> Array:
        left = 2 + (f.x**2).sum(axis=1) / 4 - (self._whitened(f.x) ** 2).sum(axis=0)
        found = left.clip(1e-12)[:, None, None] * self._root[1]
        return found * np.ones(len(self.offset))

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        known = self._whitened(f.x).T @ self._whitened(g.x)
        return (self._prior(f.x, g.x) - known) * self._root[1]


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
    for _ in range(ITERATIONS):
        if not size > _TOLERANCE**2 * first:
            break
        image = system.times(direction)
        length = size / np.vdot(direction, image)
        solution += length * direction
        residual = residual - length * image
        guess, before = solve(residual), size
        direction = guess + (size := np.vdot(residual, guess)) / before * direction
    return solution
