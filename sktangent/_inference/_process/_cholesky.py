"""The exact solution, and the evidence with its derivatives."""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg

from ...engine._cholesky import cholesky, forward_solve, solve, triangular_inverse
from ...engine._layer import Array
from .._observations import Observations
from ._kernel import Expansion, Hyperparameters, Kernel, WarpedRows

# Rounding in a covariance matrix, as a share of its diagonal.
_NUGGET = 1e-13


class Factorization:
    """A kernel's covariance of the known observations, which all outputs share.

    Of several outputs, each has that over a gain of its own. In the evidence each
    counts by its `shares`, which follow its variance and sum to their effective number.
    """

    def __init__(self, kernel: Kernel, observations: Observations) -> None:
        self.kernel, self.observations, at = kernel, observations, kernel.at
        targets, self.weights = observations.targets, observations.weights[:, :, 0]
        self.rows, self.bent = kernel.warped_with_derivatives(observations.functional)
        self.known = known = np.flatnonzero(self.weights)
        has_value = self.weights[:, :1] > 0
        stand_in = kernel.ranges.least if kernel.warps_output else 0
        self.output = kernel.output_jet(np.where(has_value, targets[:, 0], stand_in))
        z = np.hstack(
            [self.output.f[:, None], self.output.f_x[:, None] * targets[:, 1:]]
        )
        K, self.covariance = kernel.matrix(self.rows, self.rows)
        K = K if len(known) == len(K) else K[np.ix_(known, known)]
        weighted = np.exp(at.noises) / np.where(self.weights, self.weights, 1)
        self.variances = weighted.ravel()[known]
        diagonal = np.einsum("ii->i", K)
        self.nugget = _NUGGET * math.sqrt(len(K)) * diagonal
        diagonal += self.variances + self.nugget
        self.lower = cholesky(K)
        z = z.reshape(-1, m := z.shape[2])[known]
        self.alpha = solve(self.lower, z)
        self.misfits = (z * self.alpha).sum(axis=0)
        self.gains = len(z) / self.misfits.clip(1e-100) if m > 1 else np.ones(1)
        sizes = ((targets[:, 0] * has_value) ** 2).sum(axis=0) + 1e-100
        self.shares = sizes * sizes.sum() / (sizes @ sizes)

    def cross(self, rows: WarpedRows) -> Array:
        """Return the covariance of some rows' entries with the known ones."""
        cross = self.kernel.matrix(rows, self.rows)[0]
        return cross if len(self.known) == self.weights.size else cross[:, self.known]

    def table(self, entries: Array) -> Array:
        """Return the known entries in their places, with zeros in the others."""
        table = np.zeros((self.weights.size, *entries.shape[1:]))
        table[self.known] = entries
        return table.reshape(self.weights.shape + entries.shape[1:])

    def expansion(self) -> Expansion:
        """Return the mean."""
        return self.kernel.expansion(self.rows, self.table(self.alpha))

    @property
    def log_evidence(self) -> float:
        """The log density of the unwarped data, but for a constant."""
        stretch = np.count_nonzero(self.weights, axis=1) @ np.log(self.output.f_x)
        fits = len(self.known) * np.log(self.gains) - self.gains * self.misfits
        volume = np.log(self.lower.diagonal()).sum()
        return float(self.shares @ (stretch + fits / 2 - volume))

    @property
    def absorbed(self) -> Array:
        """The mean square of the misfit that the nugget allows, (1 + k, m)."""
        squares = self.table((self.nugget[:, None] * self.alpha) ** 2).sum(axis=0)
        return squares / np.count_nonzero(self.weights, axis=0).clip(1)[:, None]

    def gradient(self) -> Hyperparameters:
        """Return the gradient of `log_evidence`."""
        kernel, known, shape = self.kernel, self.known, self.weights.shape
        # W = ααᵀ − K⁻¹. LAPACK fills one triangle of it.
        half = linalg.lapack.dlauum(triangular_inverse(self.lower).T, overwrite_c=True)[
            0
        ]
        weighed = self.alpha * np.sqrt(self.shares * self.gains)
        half = linalg.blas.dsyrk(
            1.0, weighed, -self.shares.sum(), half, overwrite_c=True
        )
        np.einsum("ii->i", half)[:] /= 2
        W: Array = np.add(half.T, half, order="C")
        of_noise = self.table(W.diagonal() * self.variances).sum(axis=0) / 2
        np.einsum("ii->i", W)[:] *= 1 + _NUGGET * math.sqrt(len(W))
        if len(known) < self.weights.size:
            W, some = np.zeros((self.weights.size,) * 2), W
            W[np.ix_(known, known)] = some
        entries, groups = self.rows.entries, kernel.trend_groups
        pulled = W @ entries
        of_trend = groups @ (pulled * entries).sum(axis=0) / 2
        of_amplitude = kernel.amplitude * np.vdot(W, self.covariance.matrix) / 2
        (of_curvatures, of_output), W = np.empty((2, 0)), W.reshape(shape + shape)
        if kernel.group is None:
            of_rows = WarpedRows(*self.covariance.adjoint(W)).entries
            of_rows *= kernel.amplitude / 2
            of_stretches = (of_rows * entries).sum(axis=0)
            if bent := self.bent:
                of_all = of_rows + pulled * groups.sum(axis=0)
                of_curvatures = (of_all * bent.entries).sum(axis=0)
        else:
            of_stretches = kernel.amplitude / 2 * self.covariance.stretch_gradient(W)
        if kernel.warps_output:
            alpha, output = self.table(self.alpha * self.gains), self.output
            of_slope = (
                np.count_nonzero(self.weights, axis=1, keepdims=True) / output.f_x
            )
            of_slope -= (alpha[:, 1:] * self.observations.targets[:, 1:]).sum(axis=1)
            of_output = (
                of_slope * output.f_xc - alpha[:, 0] * output.f_c
            ) @ self.shares
            of_output = of_output.sum(keepdims=True)
        rest = np.array([of_amplitude]), of_trend, of_noise
        return Hyperparameters(of_curvatures, of_stretches, of_output, *rest)

    def information(self) -> Array:
        """Return the average of the observed and the expected information.

        That is ½·(∂K·α)ᵀK⁻¹(∂K·α), which needs no trace (Gilmour, Thompson and Cullis,
        1995). Of several outputs it sees the largest.
        """
        kernel, j, changes = self.kernel, int(self.shares.argmax()), []
        alpha = self.alpha[:, j] * math.sqrt(self.gains[j])
        table, along = self.table(alpha), self.covariance.axis_derivatives
        entries, groups = self.rows.entries, kernel.trend_groups
        loads = table.ravel() @ entries
        if bent := self.bent:
            moved = bent.entries
            of_trend = (moved * loads + entries * (table.ravel() @ moved)) * groups.sum(
                0
            )
            radial = kernel.amplitude * along(table, *bent)
            changes.append(radial + of_trend.T.reshape(radial.shape))
        changes.append(kernel.amplitude * along(table, *self.rows))
        if kernel.warps_output:  # It moves the data, and not their covariance.
            slopes = self.output.f_xc[:, j, None] * self.observations.targets[:, 1:, j]
            changes.append(-2 * np.c_[self.output.f_c[:, j], slopes])
        changes += [
            kernel.amplitude * np.tensordot(self.covariance.matrix, table),
            (groups * loads) @ entries.T,
            np.eye(table.shape[1])[:, None] * self.table(self.variances * alpha),
        ]
        columns = np.vstack([some.reshape(-1, table.size) for some in changes])
        half = forward_solve(self.lower, columns[:, self.known].T)
        return self.shares.sum() * half.T @ half / 2
