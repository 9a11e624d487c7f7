"""A Gaussian process, conditioned on values and derivatives."""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg

from ..engine._cholesky import cholesky, forward_solve, solve, triangular_inverse
from ..engine._kernels import JetCovariance, Profile
from ..engine._layer import Array
from ..engine._network import Network
from ..engine._sweep import Sweep
from ..engine._warps import Stretch, WarpJet
from ._functionals import Functional
from ._observations import Observations, WarpRanges
from ._priors import Hyperparameters

# Rounding in a covariance matrix, as a share of its diagonal.
_NUGGET = 1e-13


def front_of(ranges: WarpRanges) -> Network:
    """Return the layers before a kernel. Their parameters are bends and stretches."""
    return Network([ranges.input_warp, Stretch()], ranges.low.shape)


class Process:
    """The exact posterior and evidence, under some hyperparameters.

    Several outputs share the kernel and the weights, as a field's modes do. Each then
    has its covariance over a `gain` of its own, and counts by its share of variance.
    """

    def __init__(
        self,
        profile: Profile,
        ranges: WarpRanges,
        observations: Observations,
        at: Hyperparameters,
    ) -> None:
        self.profile, self.ranges, self.at = profile, ranges, at
        self.observations = x, v, targets, weights, _ = observations
        self.weights, self.front = weights[:, :, 0], front_of(ranges)
        self.theta = np.concatenate([at.bends, at.stretches])
        self.amplitude = math.exp(at.amplitude[0])
        self.u, self.v = self._warped(x, v)
        self.known = known = np.flatnonzero(self.weights)
        values = np.where(self.weights[:, :1], targets[:, 0], ranges.least)
        self.output = ranges.output_warp.jet(at.output_bend, values)
        z = np.hstack(
            [self.output.f[:, None], self.output.f_x[:, None] * targets[:, 1:]]
        )
        self.covariance = JetCovariance(profile, self.u, self.v, self.u, self.v)
        K = self._with_level(self.covariance.matrix)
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
        sizes = (targets[self.weights[:, 0] > 0, 0] ** 2).sum(axis=0) + 1e-100
        self.shares = sizes / sizes.sum()

    def _warped(self, x: Array, v: Array) -> tuple[Array, Array]:
        parameters = self.front.unpack(self.theta)
        u = self.front.value(parameters, x)
        if not v.size:
            return u, np.empty((len(x), *v.shape[1:]))
        return u, self.front.derivative(parameters, x, v.swapaxes(0, 1)).swapaxes(0, 1)

    def _cross(self, u: Array, v: Array) -> Array:
        """Return the covariance of some warped rows' entries with the known ones."""
        cross = self._with_level(
            JetCovariance(self.profile, u, v, self.u, self.v).matrix
        )
        return cross if len(self.known) == self.weights.size else cross[:, self.known]

    def _with_level(self, matrix: Array) -> Array:
        """Return the covariance, flat, with a unit variance for the constant mean."""
        matrix = self.amplitude * matrix
        matrix[:, 0, :, 0] += 1
        return matrix.reshape(len(matrix) * matrix.shape[1], -1)

    def _table(self, entries: Array) -> Array:
        table = np.zeros((self.weights.size, *entries.shape[1:]))
        table[self.known] = entries
        return table.reshape(self.weights.shape + entries.shape[1:])

    @property
    def log_evidence(self) -> float:
        """The log density of the unwarped data, but for a constant."""
        stretch = np.count_nonzero(self.weights, axis=1) @ np.log(self.output.f_x)
        fits = len(self.known) * np.log(self.gains) - self.gains * self.misfits
        return self.shares @ (stretch + fits / 2) - np.log(self.lower.diagonal()).sum()

    @property
    def absorbed(self) -> Array:
        """The mean square of the misfit that the nugget allows, (1 + k, m)."""
        squares = self._table((self.nugget[:, None] * self.alpha) ** 2).sum(axis=0)
        return squares / np.count_nonzero(self.weights, axis=0).clip(1)[:, None]

    def gradient(self) -> Hyperparameters:
        """Return the gradient of `log_evidence`."""
        x, v, targets, *_ = self.observations
        known, shape = self.known, self.weights.shape
        # W = ααᵀ − K⁻¹. LAPACK fills one triangle of it.
        half = linalg.lapack.dlauum(triangular_inverse(self.lower).T, overwrite_c=True)[
            0
        ]
        weighed = self.alpha * np.sqrt(self.shares * self.gains)
        half = linalg.blas.dsyrk(-1.0, weighed, 1.0, half, overwrite_c=True)
        np.einsum("ii->i", half)[:] /= 2
        half *= -1
        W: Array = np.add(half.T, half, order="C")
        of_noise = self._table(W.diagonal() * self.variances).sum(axis=0) / 2
        np.einsum("ii->i", W)[:] *= 1 + _NUGGET * math.sqrt(len(W))
        if len(known) < self.weights.size:
            W, some = np.zeros((self.weights.size,) * 2), W
            W[np.ix_(known, known)] = some
        W = W.reshape(shape + shape)
        of_amplitude = self.amplitude * np.vdot(W, self.covariance.matrix) / 2

        def seed(z: Array, u: Array, e: Array, w: Array) -> None:
            e[...], w[...] = self.covariance.adjoint(W)

        of_front = np.empty_like(self.theta)
        Sweep(self.front, self.theta, of_front, len(x), v.shape[1]).run(x, v, seed)
        alpha, output = self._table(self.alpha * self.gains), self.output
        of_slope = np.count_nonzero(self.weights, axis=1, keepdims=True) / output.f_x
        of_slope -= (alpha[:, 1:] * targets[:, 1:]).sum(axis=1)
        of_bend = (of_slope * output.f_xc - alpha[:, 0] * output.f_c).sum(
            0
        ) @ self.shares
        parts = [of_front * self.amplitude / 2, of_bend, of_amplitude, of_noise]
        return self.at.unpacked(np.hstack(parts))

    def information(self) -> Array:
        """Return the average of the observed and the expected information.

        That is ½·(∂K·α)ᵀK⁻¹(∂K·α), which needs no trace (Gilmour, Thompson and Cullis,
        1995). Of several outputs it sees the largest.
        """
        (x, v, targets, *_), j = self.observations, int(self.shares.argmax())
        alpha = self.alpha[:, j] * math.sqrt(self.gains[j])
        table, jet = self._table(alpha), self.ranges.input_warp.jet(self.at.bends, x)
        stretch, along = np.exp(self.at.stretches), self.covariance.axis_derivatives
        of_front = np.vstack(
            [
                along(table, stretch * jet.f_c, stretch * jet.f_xc[:, None] * v),
                along(table, self.u, self.v),
            ]
        )
        channels = np.eye(table.shape[1])[:, None]
        of_bend = np.c_[
            self.output.f_c[:, j], self.output.f_xc[:, j, None] * targets[:, 1:, j]
        ]
        changes = [
            self.amplitude * of_front,
            -2 * of_bend[None],  # It moves the data, and not their covariance.
            self.amplitude * np.tensordot(self.covariance.matrix, table)[None],
            channels * self._table(self.variances * alpha),
        ]
        columns = np.vstack(changes).reshape(-1, table.size)[:, self.known].T
        half = forward_solve(self.lower, columns)
        return half.T @ half / 2

    def expansion(self) -> Array:
        """Return each row's coefficients in the mean, (n, 1 + d, m)."""
        alpha = self._table(self.alpha)
        return np.hstack([alpha[:, :1], self.v.swapaxes(1, 2) @ alpha[:, 1:]])

    def response(self, f: Functional, factors: Array) -> tuple[Array, Array, Array]:
        """Return the centres, a and c of the covariance with a sum of f's entries.

        It is for one output, inside its warp. The runs are the first centres.
        """
        u, v = self._warped(f.x, f.v)
        cross = self._cross(u, v)
        factors = factors * self._slopes(cross[:: f.width] @ self.alpha).f_x
        own = -self._table(solve(self.lower, factors.ravel() @ cross))
        c = np.vstack([own[:, None, 1:] @ self.v, factors[:, None, 1:] @ v])
        a = np.append(own[:, 0], factors[:, 0])[:, None]
        return np.vstack([self.u, u]), a, c.swapaxes(1, 2)

    def _slopes(self, z: Array) -> WarpJet:
        return self.ranges.output_unwarp.jet(self.at.output_bend, z)

    def posterior_variance(self, f: Functional) -> Array:
        """Return the variances, (n, width, m), to first order in the output's warp."""
        u, v = self._warped(f.x, f.v)
        cross = self._cross(u, v)
        half = forward_solve(self.lower, cross.T)
        steepness = -self.amplitude * self.profile(np.zeros(1))[1]
        prior = np.c_[
            np.full(len(u), self.amplitude + 1), steepness * (v**2).sum(axis=2)
        ]
        variances = prior - np.einsum("ij,ij->j", half, half).reshape(prior.shape)
        variances = np.maximum(variances, 1e-15 * prior)[..., None] / self.gains
        z = (cross @ self.alpha).reshape(variances.shape)
        jet = self._slopes(z[:, :1])
        bent = (jet.f_xx * z) ** 2 * variances[:, :1]
        bent[:, 0] = 0
        return (jet.f_x**2 * variances + bent)[:, f.span]

    def posterior_covariance(self, f: Functional, g: Functional, output: int) -> Array:
        """Return an output's covariance of their entries, to first order."""
        sets = [self._warped(some.x, some.v) for some in (f, g)]
        crosses = [self._cross(*some) for some in sets]
        solved = solve(self.lower, crosses[1].T)
        found = self._with_level(JetCovariance(self.profile, *sets[0], *sets[1]).matrix)
        found -= crosses[0] @ solved
        for some, cross in zip((f, g), crosses, strict=True):
            (n, _), k = some.x.shape, some.v.shape[1]
            slopes = self._slopes(cross[:: 1 + k] @ self.alpha).f_x[:, output]
            found = found.reshape(n, 1 + k, -1)[:, some.span] * slopes[:, None, None]
            found = found.reshape(n * some.width, -1).T
        return found / self.gains[output]
