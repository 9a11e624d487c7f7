"""A Gaussian process for each output, and the search for its hyperparameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg

from .._utils._threads import one_scipy_thread
from ..engine._kernels import PROFILES, KernelExpansion
from ..engine._layer import Array
from ..engine._network import Network
from ._budget import SEARCH_SIZE, Budget
from ._functionals import Functional
from ._observations import Observations, WarpRanges
from ._posterior import FittedPosterior, MeanNetwork
from ._priors import Hyperparameters, ProcessPrior
from ._process import Process, front_of
from ._scoring import scored

if TYPE_CHECKING:
    from typing_extensions import Self

# A search ends when its steps change the log evidence of an observation by less.
_SETTLED = 0.001
# The log variance of a noise that is too small to hide anything.
_LEAST_WIGGLE = -12.0


@dataclass(frozen=True, eq=False)
class ProcessPosterior(FittedPosterior):
    """Infinitely wide networks behind warps. On very smooth functions they err least.

    The sequences have an entry for each output, or one that all outputs share. Only a
    search needs the `priors`.
    """

    kernel: str
    ranges: WarpRanges
    hyperparameters: Sequence[Hyperparameters]
    observations: Observations
    expansions: Sequence[Array] = ()
    log_evidence: float = -math.inf
    priors: Sequence[ProcessPrior] = ()

    def like(self, earlier: ProcessPosterior) -> Self:
        """Return it with an earlier one's warps and hyperparameters."""
        # An output's warp has an inverse only on its range, so it takes the new one.
        ends = np.array([self.ranges.least, self.ranges.most])
        slopes = earlier._output_slopes(ends)
        bends = np.log(slopes[0] / slopes[1])[:, None]
        return replace(
            self,
            ranges=self.ranges._replace(
                low=earlier.ranges.low, high=earlier.ranges.high
            ),
            hyperparameters=[
                some._replace(output_bend=bend)
                for some, bend in zip(earlier.hyperparameters, bends, strict=True)
            ],
        )

    def _output_slopes(self, y: Array) -> Array:
        bends = np.concatenate([some.output_bend for some in self.hyperparameters])
        return self.ranges.output_warp.jet(bends, y).f_x

    def _outputs(self, j: int) -> slice:
        return slice(j, j + 1) if self.hyperparameters[1:] else slice(None)

    def _process(self, j: int, at: Hyperparameters, seen: Observations) -> Process:
        one = self._outputs(j)
        ranges = self.ranges.of_outputs(one)
        return Process(PROFILES[self.kernel], ranges, seen.of_outputs(one), at)

    def _searched(
        self, j: int, seen: Observations, n_trials: int, restarts: bool
    ) -> Hyperparameters:
        first, prior = self.hyperparameters[j], self.priors[j]
        if not n_trials:
            return first
        stiffness = np.diag(prior.deviations.packed() ** -2.0)
        least_gain = _SETTLED * seen.counts[:, j].sum()

        def loss(point: Array) -> tuple[float, Any]:
            try:
                process = self._process(j, first.unpacked(point), seen)
            except linalg.LinAlgError:
                return math.inf, None
            penalty, slope = prior.penalty(point)
            return penalty - process.log_evidence, lambda: (
                slope - process.gradient().packed(),
                stiffness + process.information(),
            )

        best = scored(loss, first.packed(), prior.bounds, n_trials, least_gain)
        # Long lengths take wiggles for noise, so also start short and exact.
        if restarts and first.unpacked(best.point).noises.max() > _LEAST_WIGGLE:
            usual = prior.centre
            short = usual._replace(
                stretches=usual.stretches + 1.2, noises=usual.noises - 8
            )
            other = scored(loss, short.packed(), prior.bounds, n_trials, least_gain)
            best = other if other.loss < best.loss else best
        return first.unpacked(best.point)

    def trained(self, observations: Observations, budget: Budget) -> Self:
        """Return it on these observations, after a search of the hyperparameters."""
        m = len(self.priors)
        size = SEARCH_SIZE * budget.n_samples * m ** (2 / 3)
        some = observations.take(observations.sample(int(size)))
        cost = m * (some.n_rows * some.functional.width / SEARCH_SIZE) ** 2.5
        n_trials = int(np.clip(24 / cost, 8, 40) * budget.share)
        # Only the squared exponential is prone to take wiggles for noise.
        restarts = budget.restarts and cost < 0.5 and self.kernel == "smooth"
        processes, evidence = [], 0.0
        with one_scipy_thread():
            for j, prior in enumerate(self.priors):
                best = self._searched(j, some, n_trials, restarts)
                processes.append(process := self._process(j, best, observations))
                del process.covariance
                evidence += process.log_evidence - prior.penalty(best.packed())[0]
        found = replace(
            self,
            hyperparameters=[process.at for process in processes],
            observations=observations,
            expansions=[process.expansion() for process in processes],
            log_evidence=evidence,
        )
        vars(found)["_processes"] = processes  # This fills the cache.
        return found

    def _network(self, j: int, centres: Array, a: Array, c: Array) -> MeanNetwork:
        """Return the network of an expansion with the j-th hyperparameters."""
        at, one, front = (
            self.hyperparameters[j],
            self._outputs(j),
            front_of(self.ranges),
        )
        size, profile = math.exp(at.amplitude[0]), PROFILES[self.kernel]
        mean = KernelExpansion(profile, centres, size * a, size * c, a.sum(axis=0))
        layers = [*front.layers, mean, self.ranges.of_outputs(one).output_unwarp]
        theta = np.concatenate(
            [at.bends, at.stretches, at.output_bend.repeat(a.shape[1])]
        )
        return MeanNetwork(Network(layers, centres.shape[1:]), theta, one)

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        x, found, front = self.observations.x, [], front_of(self.ranges)
        for j, at in enumerate(self.hyperparameters):
            expansion = self.expansions[j]
            centres = front.value([[at.bends], [at.stretches]], x)
            found.append(self._network(j, centres, expansion[:, 0], expansion[:, 1:]))
        return found

    def response(self, f: Functional, factors: Array, output: int) -> list[MeanNetwork]:
        centres, a, c = self._processes[output].response(f, factors)
        expansion = self.expansions[output]
        a[: len(expansion)] += expansion[:, 0]
        c[: len(expansion)] += expansion[:, 1:]
        old = self.networks[output]._replace(factors=-1.0)
        return [self._network(output, centres, a, c), old]

    @property
    def noise(self) -> Array:
        known = self.observations.has_value
        slopes = np.where(known, self._output_slopes(self.observations.values), np.inf)
        stretch = (slopes**-2).sum(axis=0) / known.sum(axis=0)
        # On exact data the nugget can exceed the noise, and then sets the error.
        parts = [
            np.exp(one.at.noises)[:, None] / one.gains + one.absorbed
            for one in self._processes
        ]
        return np.hstack(parts) * stretch

    @cached_property
    def _processes(self) -> list[Process]:
        found = []
        for j, at in enumerate(self.hyperparameters):
            found.append(self._process(j, at, self.observations))
            del found[-1].covariance
        return found

    def variance(self, f: Functional) -> Array:
        return np.dstack([p.posterior_variance(f) for p in self._processes])

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        j = output if self.hyperparameters[1:] else 0
        return self._processes[j].posterior_covariance(f, g, output - j)
