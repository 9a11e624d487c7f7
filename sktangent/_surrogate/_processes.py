"""Members that are Gaussian processes: infinitely wide networks, behind the same warps.

Their evidence is exact, and on very smooth functions they err far less.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg
from scipy.optimize import minimize

from .._data._observations import Observations
from .._selection._evidence import LEAST_NOISE
from .._selection._screen import Screening
from .._training._curvature import rows_left_out, triangular_inverse
from .._utils._threads import one_scipy_thread
from ..engine._kernels import PROFILES, JetCovariance, KernelExpansion, Profile
from ..engine._layer import Array
from ..engine._network import Network
from ..engine._sweep import Sweep
from ..engine._warps import ExpWarp, LogWarp, Stretch, WarpJet
from ._member import Frame, Member, Part, Stage

if TYPE_CHECKING:
    from typing_extensions import Self

# Each trial of the hyperparameters factors a matrix, so the search sees a sample.
_SEARCH_SIZE = 600
# The deviations of the normal priors on the warps and on the logarithms of the scales.
_BEND, _STRETCH = 1.0, 2.0
# Rounding in a covariance matrix, as a share of its diagonal.
_NUGGET = 1e-13


class Process:
    """One output's process under some hyperparameters, conditioned on its observations.

    `point` lists the input warp's d bends, d log stretches, the output's bend, the log
    variance of the signal, and that of the noise in each channel.
    """

    def __init__(
        self, profile: Profile, frame: Frame, observations: Observations, point: Array
    ) -> None:
        self.profile, self.frame, self.point = profile, frame, point
        self.observations = x, v, targets, weights, _ = observations
        d, self.weights = x.shape[1], weights[:, :, 0]
        self.theta, self.bend = point[: 2 * d], point[2 * d : 2 * d + 1]
        self.amplitude, self.noise = (
            math.exp(point[2 * d + 1]),
            np.exp(point[2 * d + 2 :]),
        )
        self.front = Network([LogWarp(*frame[:2]), Stretch()], (d,))
        self.u, self.v = self._warped(x, v)
        self.known = known = np.flatnonzero(self.weights)
        values = np.where(self.weights[:, :1], targets[:, 0], frame.least)
        self.output = LogWarp(*frame[2:]).jet(self.bend, values)
        z = np.hstack([self.output.f, self.output.f_x * targets[:, 1:, 0]])
        self.covariance = JetCovariance(profile, self.u, self.v, self.u, self.v)
        K = self._with_level(self.covariance.matrix)
        K = K if len(known) == len(K) else K[np.ix_(known, known)]
        self.variances = (self.noise / np.where(self.weights, self.weights, 1)).ravel()[
            known
        ]
        diagonal = np.einsum("ii->i", K)
        self.nugget = _NUGGET * math.sqrt(len(K)) * diagonal
        diagonal += self.variances + self.nugget
        self.lower = linalg.cholesky(K.T, True, overwrite_a=True, check_finite=False)
        self.z = z.ravel()[known]
        self.alpha = linalg.cho_solve((self.lower, True), self.z, check_finite=False)

    def _warped(self, x: Array, v: Array) -> tuple[Array, Array]:
        parameters = self.front.unpack(self.theta)
        moved = self.front.derivative(parameters, x, v.swapaxes(0, 1)).swapaxes(0, 1)
        return self.front.value(parameters, x), moved

    def _with_level(self, matrix: Array) -> Array:
        """Return the covariance, flat, with a unit variance for the constant mean."""
        matrix = self.amplitude * matrix
        matrix[:, 0, :, 0] += 1
        return matrix.reshape(len(matrix) * matrix.shape[1], -1)

    def _table(self, entries: Array) -> Array:
        table = np.zeros(self.weights.shape)
        table.ravel()[self.known] = entries
        return table

    @property
    def log_evidence(self) -> float:
        """The log density of the unwarped data, but for a constant."""
        stretch = np.count_nonzero(self.weights, axis=1) @ np.log(self.output.f_x[:, 0])
        return stretch - self.z @ self.alpha / 2 - np.log(self.lower.diagonal()).sum()

    def gradient(self) -> Array:
        """Return the gradient of `log_evidence` for `point`."""
        (x, v, targets, *_), known, shape = (
            self.observations,
            self.known,
            self.weights.shape,
        )
        inverse = linalg.lapack.dpotri(self.lower, lower=True)[0]
        np.einsum("ii->i", inverse)[:] /= 2  # LAPACK fills one triangle.
        W: Array = np.outer(self.alpha, self.alpha)
        W -= inverse.T
        W -= inverse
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
        alpha, output = self._table(self.alpha), self.output
        of_slope = np.count_nonzero(self.weights, axis=1) / output.f_x[:, 0]
        of_slope -= (alpha[:, 1:] * targets[:, 1:, 0]).sum(axis=1)
        of_bend = of_slope @ output.f_xc - alpha[:, 0] @ output.f_c
        return np.hstack(
            [of_front * self.amplitude / 2, of_bend, of_amplitude, of_noise]
        )

    def expansion(self) -> Array:
        """Return each row's coefficients in the mean, (n, 1 + d)."""
        alpha = self._table(self.alpha)
        return np.hstack([alpha[:, :1], (alpha[:, 1:, None] * self.v).sum(axis=1)])

    def _slopes(self, z: Array) -> WarpJet:
        return ExpWarp(*self.frame[2:]).jet(self.bend, z)

    def posterior_variances(self, x: Array, v: Array) -> Array:
        """Return the variances of the responses, (n, 1 + k), to first order."""
        u, v = self._warped(x, v)
        cross = JetCovariance(self.profile, u, v, self.u, self.v).matrix
        cross = self._with_level(cross)[:, self.known]
        half = linalg.solve_triangular(
            self.lower, cross.T, lower=True, check_finite=False
        )
        steepness = -self.amplitude * self.profile(np.zeros(1))[1]
        prior = np.c_[
            np.full(len(x), self.amplitude + 1), steepness * (v**2).sum(axis=2)
        ]
        variances = prior - (half**2).sum(axis=0).reshape(prior.shape)
        variances = np.maximum(variances, 1e-15 * prior)
        z = (cross @ self.alpha).reshape(prior.shape)
        jet = self._slopes(z[:, :1])
        bent = (jet.f_xx * z[:, 1:]) ** 2 * variances[:, :1]
        return jet.f_x**2 * variances + np.c_[np.zeros(len(x)), bent]

    def posterior_covariance(self, x: Array, v: Array, others: Array) -> Array:
        """Return `Member.covariance`, to first order."""
        sets = [self._warped(x, v), self._warped(others, v[:, :0])]

        def prior(first: tuple[Array, Array], second: tuple[Array, Array]) -> Array:
            return self._with_level(JetCovariance(self.profile, *first, *second).matrix)

        crosses = [prior(some, (self.u, self.v))[:, self.known] for some in sets]
        half = linalg.solve_triangular(self.lower, np.vstack(crosses).T, lower=True)
        covariance = np.block([[prior(a, b) for b in sets] for a in sets])
        covariance -= half.T @ half
        width = 1 + v.shape[1]
        z = np.append(crosses[0][::width] @ self.alpha, crosses[1] @ self.alpha)
        counts = np.repeat([width, 1], [len(x), len(others)])
        slopes = self._slopes(z[:, None]).f_x.repeat(counts)
        return covariance * slopes * slopes[:, None]

    def left_out(self, rows: Array) -> tuple[Array, Array]:
        """Return the residuals and variances of values, had their row been unseen."""
        deviations = np.sqrt(self.variances + self.nugget)
        root = triangular_inverse(self.lower) * deviations
        residuals, variances = rows_left_out(
            lambda block: root[:, block].T @ root[:, block],
            -self.alpha * deviations,
            self._table(1 / deviations)[:, :, None],
            rows,
        )
        slopes = self.output.f_x[rows]
        return residuals / slopes, variances / slopes**2


@dataclass(frozen=True, eq=False)
class ProcessMember(Member):
    """A process for each output. `points` and `expansions` have a row for each.

    `bounds` holds the least and the greatest value of each hyperparameter.
    """

    kernel: str
    frame: Frame
    points: Array
    bounds: Array
    observations: Observations
    expansions: Array
    log_evidence: float = -math.inf

    @classmethod
    def drawn(
        cls, kernel: str, observations: Observations, screening: Screening
    ) -> Self:
        """Return an untrained member."""
        d, noise = observations.x.shape[1], 1 / screening.first_noise.T
        points = np.hstack([np.tile(_usual(d), (len(noise), 1)), np.log(noise)])
        fixed = np.zeros(points.shape, bool)
        fixed[:, 2 * d + 2 :] = screening.is_doubted.T
        # The warp acts on the data: it needs every value, and would bias noisy ones.
        known = observations.weights > 0
        has_gaps = (known.any(axis=1) & ~known[:, 0]).any(axis=0)
        fixed[:, 2 * d] = has_gaps | (noise[:, 0] > 0.05**2)
        limits = [(-20.0, 20)] * d + [(-9, 5)] * d + [(-20, 20), (-12, 16)]
        limits += [(2 * math.log(LEAST_NOISE) - 5, 0)] * noise.shape[1]
        bounds = np.tile(limits, (len(noise), 1, 1))
        # What a small network could fit is no noise.
        bounds[:, 2 * d + 2 :, 1] = np.log(10 * noise)
        bounds[fixed] = points[fixed][:, None]
        return cls(
            kernel, Frame.of(observations), points, bounds, observations, np.empty(0)
        )

    def like(self, earlier: ProcessMember) -> Self:
        """Return this member with an earlier one's warps and hyperparameters."""
        points, bend = earlier.points.copy(), 2 * len(self.frame.low)
        # An output's warp has an inverse only on its range, so it takes the new one.
        ends = np.array(self.frame[2:])
        slopes = LogWarp(*earlier.frame[2:]).jet(points[:, bend], ends).f_x
        points[:, bend] = np.log(slopes[0] / slopes[1])
        frame = self.frame._replace(low=earlier.frame.low, high=earlier.frame.high)
        points = points.clip(*np.moveaxis(self.bounds, 2, 0))
        return replace(self, frame=frame, points=points)

    def _process(
        self, output: int, point: Array, observations: Observations
    ) -> Process:
        one = slice(output, output + 1)
        frame = self.frame._replace(
            least=self.frame.least[one], most=self.frame.most[one]
        )
        return Process(
            PROFILES[self.kernel], frame, observations.of_outputs(one), point
        )

    def _searched(
        self, output: int, observations: Observations, n_trials: int, is_wide: bool
    ) -> Array:
        starts, d = [self.points[output]], observations.x.shape[1]
        if is_wide:
            # Long lengths take wiggles for noise, so also start short and exact.
            starts.append(starts[0].copy())
            starts[1][d : 2 * d] += 1.2
            starts[1][2 * d + 2 :] -= 8
        size = max(observations.counts[:, output].sum(), 1)

        def loss(point: Array) -> tuple[float, Array]:
            try:
                process = self._process(output, point, observations)
            except linalg.LinAlgError:
                return 1e3, 0 * point
            penalty, slope = _hyperprior(point, d)
            return (penalty - process.log_evidence) / size, (
                slope - process.gradient()
            ) / size

        options = {"maxfun": n_trials, "maxcor": 30, "ftol": 1e-7}
        bounds = self.bounds[output]
        runs = [
            minimize(loss, s.clip(*bounds.T), jac=True, bounds=bounds, options=options)
            for s in starts
        ]
        return min(runs, key=lambda run: run.fun).x

    def trained(self, observations: Observations, stage: Stage) -> Self:
        m = len(self.points)
        size = _SEARCH_SIZE * (1 if stage is Stage.HEAT else 2) * m ** (2 / 3)
        some = observations.take(observations.sample(int(size)))
        cost = m * (some.n_rows * some.targets.shape[1] / _SEARCH_SIZE) ** 2.5
        n_trials = int(np.clip(50 / cost, 10, 150))
        n_trials //= 3 if stage is Stage.REFRESH else 1
        is_wide = stage is Stage.HEAT and cost < 0.5
        points, expansions, evidence = [], [], 0.0
        with one_scipy_thread():
            for output in range(m):
                points.append(point := self._searched(output, some, n_trials, is_wide))
                process = self._process(output, point, observations)
                expansions.append(process.expansion())
                evidence += (
                    process.log_evidence - _hyperprior(point, some.x.shape[1])[0]
                )
        return replace(
            self,
            points=np.array(points),
            observations=observations,
            expansions=np.array(expansions),
            log_evidence=evidence,
        )

    @cached_property
    def parts(self) -> list[Part]:
        x, found = self.observations.x, []
        d = x.shape[1]
        front = Network([LogWarp(*self.frame[:2]), Stretch()], (d,))
        for j, (point, expansion) in enumerate(
            zip(self.points, self.expansions, strict=True)
        ):
            centres = front.value(front.unpack(point[: 2 * d]), x)
            scaled, one = expansion * math.exp(point[2 * d + 1]), slice(j, j + 1)
            mean = KernelExpansion(
                PROFILES[self.kernel],
                centres,
                scaled[:, 0],
                scaled[:, 1:],
                expansion[:, 0].sum(),
            )
            back = ExpWarp(self.frame.least[one], self.frame.most[one])
            found.append(
                Part(
                    Network([*front.layers, mean, back], (d,)), point[: 2 * d + 1], one
                )
            )
        return found

    @property
    def noise(self) -> Array:
        d, y = self.observations.x.shape[1], self.observations.targets[:, 0]
        slopes = LogWarp(*self.frame[2:]).jet(self.points[:, 2 * d], y).f_x
        known = self.observations.weights[:, 0] > 0
        stretch = (np.where(known, slopes, np.inf) ** -2).sum(axis=0) / known.sum(
            axis=0
        )
        return np.exp(self.points[:, 2 * d + 2 :].T) * stretch

    @cached_property
    def _processes(self) -> list[Process]:
        found = [
            self._process(j, p, self.observations) for j, p in enumerate(self.points)
        ]
        for process in found:
            del process.covariance
        return found

    def variances(self, x: Array, v: Array, places: slice) -> Array:
        found = [process.posterior_variances(x, v) for process in self._processes]
        return np.stack(found, axis=2)[:, places]

    def covariance(self, x: Array, v: Array, others: Array, output: int) -> Array:
        return self._processes[output].posterior_covariance(x, v, others)

    def left_out(self, rows: Array) -> tuple[Array, Array]:
        residuals, variances = zip(
            *(p.left_out(rows) for p in self._processes), strict=True
        )
        return np.hstack(residuals), np.hstack(variances)


def _usual(d: int) -> Array:
    """Return no warps, lengths near the rows' spread, and a unit signal."""
    return np.r_[np.zeros(d), np.full(d, -math.log(1.5 * math.sqrt(d))), 0, 0]


def _hyperprior(point: Array, d: int) -> tuple[float, Array]:
    """Return minus the log prior of the hyperparameters, and its gradient."""
    deviations = np.r_[[_BEND] * d, [_STRETCH] * d, _BEND, 2 * _STRETCH]
    distance = (point[: 2 * d + 2] - _usual(d)) / deviations
    slope = np.zeros_like(point)
    slope[: 2 * d + 2] = distance / deviations
    return float(distance @ distance) / 2, slope
