"""A surrogate's constraints: terms that mend its shape, and bounds on its outputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from .._inference import _budget
from .._inference._functionals import Functional
from .._inference._observations import Observations
from .._inference._one_sided import Condition, OneSided, Sites, Solution, summed
from .._inference._posterior import MeanNetwork
from .._inference._process import GaussianProcess
from .._inference._process._kernel import Kernel
from .._utils._memory import some_rows
from ..engine._layer import Array
from ._committee import Committee

# One-sided observations leave this share of a variance that exact ones would remove.
_LEFT = 0.6
# Each function that keeps the constraints costs a search, so draws are blends of a few.
_N_FEASIBLE_DRAWS, _N_ANCHORS = 16, 120
# The loose process follows the runs only roughly, so that it can always give way.
_LOOSE_NOISE_VARIANCE, _LOOSE_ROWS = 0.03, 100


class _Members(NamedTuple):
    """A committee's members, each of which follows an observation by its weight."""

    committee: Committee

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        return self.committee.own_covariance(f, g, output)

    def response(self, f: Functional, factors: Array, output: int) -> list[MeanNetwork]:
        return self.committee.response(f, factors, output)


@dataclass(frozen=True, eq=False)
class Correction:
    """What mends one output of a committee, over the box of some scaled `rows`.

    It has two `solutions`. In the first the members follow the constraints, as far as
    their runs let them. In the second a loose process, which any shape suits, does.
    """

    committee: Committee
    output: int
    conditions: Sequence[Condition]
    rows: Array
    solutions: Sequence[Solution] = ()

    def solved(self, is_contradicted: bool) -> Correction:
        """Return it with its one-sided observations."""
        first, second = _budget.ONE_SIDED_ROUNDS
        n_rounds = first * (not is_contradicted), second
        return replace(self, solutions=self._solutions([], n_rounds, 0))

    @cached_property
    def _stages(self) -> list[OneSided]:
        seen = self.committee.observations
        is_switch = seen.is_switch.copy()
        is_switch[[one.feature for one in self.conditions if one.order]] = False
        own = _Members(self.committee)
        return [
            OneSided(posterior, self.output, self.conditions, self.rows, is_switch)
            for posterior in (own, _loose_process(seen))
        ]

    def _solutions(
        self, added: list[MeanNetwork], n_rounds: Sequence[int], seed: int
    ) -> list[Solution]:
        terms = [*self.committee.networks, *added]
        found: list[Solution] = []
        for stage, count in zip(self._stages, n_rounds, strict=True):
            if found and not found[-1].lacking.any():
                return [*found, found[-1]._replace(factors=0 * found[-1].factors)]
            found.append(solution := stage.solved(terms, count, seed))
            terms += stage.response(*solution[:2])
            seed += 1000
        return found

    def _terms(self, solutions: Sequence[Solution]) -> list[MeanNetwork]:
        pairs = zip(self._stages, solutions, strict=True)
        found = [one for stage, some in pairs for one in stage.response(*some[:2])]
        return found + self._stages[-1].ramps(solutions[-1].lacking)

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        """The terms that it adds to the mean."""
        return self._terms(self.solutions)

    @cached_property
    def _active(self) -> tuple[Functional, Array]:
        """The sites' entries, and the map that whitens a covariance with those."""
        sites = self.solutions[0].sites.take(self.solutions[0].factors > 0)
        (f, matrix), covariance = sites.functional(), self._stages[0].covariance(sites)
        return f, matrix.T @ _inverse_root(covariance, 1.0)

    def variance_share(self, x: Array) -> Array:
        """Return the calibrated variance at some scaled rows, over the committee's.

        The observations lower it. A correction beyond the committee's own bar shows
        that bar to be wrong, and counts as error.
        """
        f, j, share = Functional.values(x), self.output, np.ones(len(x))
        variances = self.committee.variance(f)[:, 0, j] + 1e-300
        if self.solutions[0].factors.any():
            sites, root = self._active
            known = (
                (self._stages[0].posterior.covariance(f, sites, j) @ root) ** 2
            ).sum(1)
            known *= self.committee.calibration.std_scale[0, j] ** 2
            share -= (1 - _LEFT) * (known / variances).clip(0, 1)
        return np.maximum(share, summed(self.networks, f, j)[:, 0] ** 2 / variances)

    @cached_property
    def _feasible(self) -> list[list[MeanNetwork]]:
        """Random terms with which the mean still keeps the constraints."""
        rng, stage, found = np.random.default_rng(0), self._stages[0], []
        values = np.tile(Condition(0, 0, 1), (_N_ANCHORS, 1))
        anchors = Sites(stage.drawn(_N_ANCHORS, rng), values)
        normal = rng.standard_normal((_N_FEASIBLE_DRAWS // 2, _N_ANCHORS))
        normal *= self.committee.calibration.std_scale[0, self.output]
        root = _inverse_root(stage.covariance(anchors), 1e-4)
        for seed, factors in enumerate(np.vstack([normal, -normal]) @ root.T):
            terms = [*self.networks, *stage.response(anchors, factors)]
            found.append(
                terms + self._terms(self._solutions(terms, _budget.DRAW_ROUNDS, seed))
            )
        return found

    def errors(self, x: Array, count: int, seed: int) -> Array:
        """Return draws less the mean, (n, count). A blend keeps what its parts keep."""
        f, rng = Functional.values(x), np.random.default_rng([seed, self.output])
        mean, *parts = (
            summed(terms, f, self.output)[:, 0]
            for terms in (self.networks, *self._feasible)
        )
        shares = rng.uniform(size=(count, _N_FEASIBLE_DRAWS)) ** 40
        return (np.array(parts) - mean).T @ (shares.T / shares.sum(axis=1))

    def to_plain(self) -> list[Any]:
        """Return all but the committee as plain data."""
        solutions = [[*sites, *rest] for sites, *rest in self.solutions]
        return [self.output, [*map(list, self.conditions)], self.rows, solutions]

    @classmethod
    def from_plain(cls, plain: list[Any], committee: Committee) -> Correction:
        """Undo `to_plain`."""
        output, conditions, rows, solutions = plain
        found = [Solution(Sites(*some[:2]), *some[2:]) for some in solutions]
        return cls(committee, output, [Condition(*c) for c in conditions], rows, found)


def _loose_process(seen: Observations) -> GaussianProcess:
    """Return a rough process of mean zero, which the runs hold only loosely."""
    x, m = seen.x[some_rows(seen.n_rows, _LOOSE_ROWS)], seen.n_outputs
    runs, d = Observations.of_values(x, np.zeros((len(x), m))), x.shape[1]
    kernel = Kernel.isotropic("matern52", d, np.array([_LOOSE_NOISE_VARIANCE]), 1.0)
    at = kernel.at._replace(
        stretches=np.full(d, -math.log(2 * d) / 2), trend=np.empty(0)
    )
    kernel = kernel._replace(at=at, trend_shares=np.empty((0, d)))
    return GaussianProcess(kernel, runs, gains=np.ones(m))


def _inverse_root(covariance: Array, ridge: float) -> Array:
    """Return R with R·Rᵀ the inverse, once a ridge is added to the correlations."""
    sizes = np.sqrt(np.abs(covariance.diagonal()) + 1e-100)
    values, axes = np.linalg.eigh(covariance / sizes / sizes[:, None])
    return axes / np.sqrt(values.clip(0) + ridge) @ axes.T / sizes[:, None]


def censored_share(mean: Array, variance: Array, bounds: Array) -> Array:
    """Return the share of a normal error's square that is left when bounds cut it."""
    low, high = ((bounds[:, None] - mean) / np.sqrt(variance + 1e-300)).clip(-40, 40)
    parts = [
        ndtr(z)
        - 0.5
        - z * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        + z**2 * ndtr(-z)
        for z in (-low, high)
    ]
    return np.add(*parts).clip(0)
