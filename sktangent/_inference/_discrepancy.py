"""What the values say beyond a model that has believed biased derivatives.

Such a model h is a sibling of the true function, ρ·h + δ (Kennedy and O'Hagan, 2000).
It takes the difference for noise in the values, but that noise has a pattern.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.optimize import minimize

from ..engine._affine import Affine
from ..engine._cholesky import cholesky, forward_solve, solve, triangular_inverse
from ..engine._kernels import JetCovariance, KernelExpansion, squared_exponential
from ..engine._layer import Array
from ..engine._network import Network
from ..engine._warps import Stretch
from ._budget import DISCREPANCY_ROWS, DISCREPANCY_SEARCH
from ._functionals import Functional
from ._observations import Observations
from ._posterior import MeanNetwork

# The normal prior on the log amplitudes, for residuals of unit variance.
_CENTRE, _DEVIATIONS = np.array([-1.0, -1, 0, -3]), np.array([3.0, 3, 5, 6])
_LENGTHS = 0.3, 1.0, 3.0
# A pattern must add this to the log evidence of white noise. Noise alone adds under 2.
_LEAST_GAIN = 4.0
_FEWEST_ROWS = 8
# Residuals below this share of the output's deviation are not worth a second model.
_LEAST_SIZE = 1e-3


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """A Gaussian process of one output's `residuals` at rows `x`, where h is `h`.

    Its kernel has a level, and `amplitudes` for a multiple of h, a plane, a smooth
    term and the noise. `metric` scales the inputs, and `length` the smooth term's.
    `gain` is its log evidence over that of noise alone.
    """

    x: Array
    h: Array
    residuals: Array
    weights: Array
    metric: Array
    length: float
    amplitudes: Array
    gain: float

    @classmethod
    def of(cls, seen: Observations, h: Array) -> Discrepancy | None:
        """Fit one output's residuals from h (n,). Return None if they are noise."""
        rows = np.flatnonzero(seen.has_value)
        rows = np.random.default_rng(0).permutation(rows)[:DISCREPANCY_ROWS]
        x, h, weights = seen.x[rows], h[rows], seen.weights[rows, 0, 0]
        residuals = seen.values[rows, 0] - h
        if len(rows) < _FEWEST_ROWS or residuals.std() < _LEAST_SIZE:
            return None
        # The derivatives are right enough to tell which inputs matter.
        metric = seen.slope_sizes() ** 0.5
        metric = metric / linalg.norm(metric)
        some = slice(DISCREPANCY_SEARCH)
        unit = math.sqrt(np.mean(weights[some] * residuals[some] ** 2))
        r, fits = residuals[some] / unit, {}
        white = np.diag(1 / weights[some])
        alone = -_cost(np.zeros(1), white[None], r)[0]
        for length in _LENGTHS:
            rough = cls(x, h, residuals, weights, metric, length, np.ones(4), 0)
            at = Functional.values(x[some])
            terms = np.array([*rough._terms(at, h[some], at, h[some]), white])
            # Half the variance as a pattern shows in a moment whether there is one.
            if -_cost(np.log([0.2, 0.2, 0.4, 0.5]), terms, r)[0] > alone - 2:
                bounds = [(-14, 12)] * 4
                fits[length] = minimize(
                    _penalised, _CENTRE, (terms, r), jac=True, bounds=bounds
                )
        length = min(fits, key=lambda length: fits[length].fun, default=0.0)
        if not length or (gain := -fits[length].fun - alone) < _LEAST_GAIN:
            return None
        amplitudes = np.exp(fits[length].x) * unit**2
        return cls(x, h, residuals, weights, metric, length, amplitudes, gain)

    def _terms(self, f: Functional, hf: Array, g: Functional, hg: Array) -> list[Array]:
        """Return the three kernels between two functionals, given h's entries."""
        planes = [(some.of_inputs() * self.metric) for some in (f, g)]
        stretch = self.metric / self.length
        jets = (some * stretch for one in (f, g) for some in one.broadcast()[:2])
        smooth = JetCovariance(squared_exponential, *jets).matrix[:, f.span, :, g.span]
        flat = smooth.reshape(hf.size, hg.size)
        return [np.outer(hf, hg), planes[0] @ planes[1].T, flat]

    def _prior(self, f: Functional, hf: Array, g: Functional, hg: Array) -> Array:
        level = np.outer(f.of_one(), g.of_one()) * np.mean(self.residuals**2)
        return np.tensordot(self.amplitudes[:3], self._terms(f, hf, g, hg), 1) + level

    @cached_property
    def _lower(self) -> Array:
        at = Functional.values(self.x)
        K = self._prior(at, self.h, at, self.h)
        noise = self.noise / self.weights + 1e-12 * K.trace()
        return cholesky(K + np.diag(noise))

    @cached_property
    def _alpha(self) -> Array:
        return solve(self._lower, self.residuals)

    @property
    def noise(self) -> float:
        """The variance of the noise that is left."""
        return float(self.amplitudes[3])

    @property
    def rho(self) -> float:
        """The factor on h."""
        return float(1 + self.amplitudes[0] * self.h @ self._alpha)

    def networks(self, outputs: slice) -> list[MeanNetwork]:
        """Return δ's plane and its smooth term."""
        (_, planar, smooth, _), alpha = self.amplitudes, self._alpha
        level, shape = np.mean(self.residuals**2) * alpha.sum(), self.metric.shape
        plane = np.append(planar * self.metric**2 * (alpha @ self.x), level)
        centres = self.x * (stretch := self.metric / self.length)
        sizes, slopes = smooth * alpha[:, None], 0 * centres[..., None]
        bumps = KernelExpansion(squared_exponential, centres, sizes, slopes, 0.0)
        return [
            MeanNetwork(Network([Affine(1)], shape), plane, outputs),
            MeanNetwork(Network([Stretch(), bumps], shape), np.log(stretch), outputs),
        ]

    def _whitened(self, f: Functional, hf: Array) -> Array:
        cross = self._prior(Functional.values(self.x), self.h, f, hf)
        return forward_solve(self._lower, cross)

    def variance(self, f: Functional, hf: Array) -> Array:
        """Return the variance of a functional, (n, width), given h's entries."""
        a, b, c, _ = self.amplitudes
        planes, is_value = ((f.of_inputs() * self.metric) ** 2).sum(axis=1), f.of_one()
        prior = a * hf.ravel() ** 2 + b * planes
        prior += np.where(is_value, c + np.mean(self.residuals**2), 0)
        prior += np.where(is_value, 0, c * planes / self.length**2)
        left = prior - (self._whitened(f, hf) ** 2).sum(axis=0)
        return np.maximum(left, 1e-12 * prior).reshape(hf.shape)

    def covariance(self, f: Functional, hf: Array, g: Functional, hg: Array) -> Array:
        """Return the covariance of two functionals, each with h's entries."""
        known = self._whitened(f, hf).T @ self._whitened(g, hg)
        return self._prior(f, hf, g, hg) - known


def _cost(logs: Array, terms: Array, r: Array) -> tuple[float, Array]:
    """Return minus the log evidence of some log amplitudes, and its gradient."""
    amplitudes, flat = np.exp(logs), terms.reshape(len(terms), -1)
    K = (amplitudes @ flat + 1).reshape(len(r), len(r))
    root = triangular_inverse(lower := cholesky(K, 1e-12 * K.trace()))
    alpha = (inverse := root.T @ root) @ r
    slopes = amplitudes * (flat @ (inverse - np.outer(alpha, alpha)).ravel()) / 2
    return r @ alpha / 2 + np.log(lower.diagonal()).sum(), slopes


def _penalised(logs: Array, terms: Array, r: Array) -> tuple[float, Array]:
    (cost, slopes), distance = _cost(logs, terms, r), (logs - _CENTRE) / _DEVIATIONS
    return cost + distance @ distance / 2, slopes + distance / _DEVIATIONS
