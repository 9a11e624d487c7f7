"""Outputs that are siblings of a function h: ρ·h + δ (Kennedy and O'Hagan, 2000).

h may be a cheap simulator, or the function that biased derivatives describe.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._inference import _budget
from ..._inference._functionals import Functional, split
from ..._inference._likelihood import NormalLikelihood
from ..._inference._observations import Observations
from ..._inference._posterior import MeanNetwork
from ..._inference._process import GaussianProcess
from ..._inference._process._kernel import Expansion
from ..._inference._process._search import KernelPrior, searched
from ...engine._layer import Array
from .._members import Member, restored, stored
from ._process import propose_process
from ._recipe import Recipe, Task

if TYPE_CHECKING:
    from typing_extensions import Self

# h is one more input of δ, times this, which leaves it to the plane alone.
_H_UNIT = 1e-6
# A bias must add this to the log evidence of white noise. Noise alone adds under 2.
_MIN_GAIN = 4.0
_MIN_ROWS, _TRIALS, _LAST_TRIALS = 8, 15, 4
# Residuals below this share of the output's deviation are not worth a second model.
_MIN_SIZE = 1e-3


def _beside(f: Functional, h: Array) -> Functional:
    """Return a functional with one more input, given h's jets (n, 1 + k)."""
    x, v, _ = f.broadcast()
    return f._replace(
        x=np.c_[x, _H_UNIT * h[:, 0]], v=np.dstack([v, _H_UNIT * h[:, 1:]])
    )


class Discrepancy(NamedTuple):
    """An `output` less the `source` output h, as a `process` of x and h."""

    output: int
    source: int
    process: GaussianProcess

    @classmethod
    def of(
        cls, seen: Observations, h: Array, output: int, source: int, least_gain: float
    ) -> Discrepancy | None:
        """Fit one output's observations, given h's. None says the rest is noise."""
        residuals = seen.targets - h[..., None]
        unit = math.sqrt(
            np.average(residuals[:, 0] ** 2, weights=seen.weights[:, 0]) + 1e-20
        )
        x, v, _ = _beside(seen.functional, h)
        table, d = seen._replace(x=x, v=v, targets=residuals / unit), seen.x.shape[1]
        some, noise = (
            table.sampled(_budget.DISCREPANCY_SEARCH_ROWS),
            np.ones(seen.counts.shape),
        )
        prior = KernelPrior.of("rbf", some, NormalLikelihood.of(noise), 0.5)
        shares = np.array([[*[1 / d] * d, 0], [*[0] * d, _H_UNIT**-2]])
        prior = prior.with_trend(shares)
        prior.centre.at.trend[:] = 0
        at = prior.centre.at._replace(trend=np.full(2, -1.5))
        starts = [
            at._replace(
                stretches=at.stretches + shorter,
                amplitude=at.amplitude + size,
                noises=at.noises + noise,
            ).packed()
            for shorter, size, noise in [
                (-0.7, -1, -0.7),
                (0.4, -1, -0.7),
                (1.6, -1, -0.7),
                (0.4, -1, -6),
            ]
        ]
        starts.append(
            prior.centre.at._replace(
                amplitude=at.amplitude - 8, noises=at.noises - 10
            ).packed()
        )
        white = at._replace(amplitude=at.amplitude - 20, trend=at.trend - 20)
        alone = -GaussianProcess.of(
            prior.at(white.packed()), some
        ).factorization.log_evidence
        # Half the variance as a pattern shows in a moment whether there is one.
        if searched(prior, some, starts, 0).loss > alone + 2 - min(least_gain, 0):
            return None
        found = searched(prior, some, starts, _TRIALS)
        if alone - found.loss < least_gain:
            return None
        # A sample cannot tell noise from a pattern that is finer than its gaps.
        if some is not table:
            noisy = (at := prior.at(found.point).at)._replace(noises=at.noises.clip(-1))
            found = searched(prior, table, [found.point, noisy.packed()], _LAST_TRIALS)
        kernel, shift = prior.at(found.point), 2 * math.log(unit)
        sizes = {
            name: getattr(kernel.at, name) + shift
            for name in ("amplitude", "trend", "noises")
        }
        kernel = kernel._replace(at=kernel.at._replace(**sizes), level=unit**2)
        return cls(
            output,
            source,
            GaussianProcess.of(kernel, table._replace(targets=residuals)),
        )

    @property
    def rho(self) -> float:
        """The factor on h."""
        stretch = math.exp(self.process.kernel.at.stretches[-1])
        return float(1 + _H_UNIT * stretch * self.process.coefficients.plane[-1, 0])

    @property
    def network(self) -> MeanNetwork:
        """The mean of δ."""
        kernel, (a, c, offset, plane) = self.process.kernel, self.process.coefficients
        kernel = kernel._replace(
            at=kernel.at._replace(stretches=kernel.at.stretches[:-1])
        )
        centres = self.process.observations.x[:, :-1] * np.exp(kernel.at.stretches)
        found = kernel.network(centres, Expansion(a, c[:, :-1], offset, plane[:-1]))
        return found._replace(outputs=slice(self.output, self.output + 1))


@dataclass(frozen=True, eq=False)
class SiblingMember(Member):
    """A `base` model, and the `discrepancies` that replace some of its outputs."""

    kind = "siblings"
    base: Member
    discrepancies: Sequence[Discrepancy]
    variances: Array

    @classmethod
    def of(
        cls, base: Member, found: Sequence[Discrepancy], seen: Observations
    ) -> Member:
        """Return the member. A bias in the derivatives counts as their noise."""
        if not found:
            return base
        member, some = cls(base, found, base.noise), seen.sampled(2000).functional
        variances = base.noise + ((member.mean(some) - base.mean(some)) ** 2).mean(
            axis=0
        )
        for j, _, process in found:
            variances[: len(process.noise), j] = process.noise[:, 0]
        return replace(member, variances=variances)

    @property
    def n_outputs(self) -> int:
        return self.base.n_outputs

    @property
    def core(self) -> Member:
        return self.base

    @cached_property
    def _sources(self) -> tuple[Array, Array]:
        """For each output, the base's output that it is made of, and that one's ρ."""
        sources, rhos = np.arange(self.n_outputs), np.ones(self.n_outputs)
        for one in self.discrepancies:
            sources[one.output], rhos[one.output] = one.source, one.rho
        return sources, rhos

    def _shared_out(
        self, terms: list[MeanNetwork], factors: Array
    ) -> list[MeanNetwork]:
        """Return the base's terms, times a factor in each output made of them."""
        (sources, _), outputs, found = self._sources, np.arange(self.n_outputs), []
        for one in terms:
            own = outputs[one.outputs]
            if (kept := factors[own] * (sources[own] == own)).any():
                found.append(one._replace(factors=one.factors * kept))
            for j in np.flatnonzero(
                (sources == own[0]) & (sources != outputs) & (factors != 0)
            ):
                found.append(
                    one._replace(
                        outputs=slice(j, j + 1), factors=one.factors * factors[j]
                    )
                )
        return found

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        found = self._shared_out(self.base.networks, self._sources[1])
        return found + [one.network for one in self.discrepancies]

    @property
    def noise(self) -> Array:
        return self.variances

    @property
    def has_own_variance(self) -> bool:
        return self.base.has_own_variance

    @property
    def size_factors(self) -> Array:
        return self.base.size_factors

    def sized(self, gains: Array, noise: Array) -> Member:
        return replace(self, base=self.base.sized(gains, noise), variances=noise)

    def variance(self, f: Functional) -> Array:
        (sources, rhos), h = self._sources, self.base.mean(f._replace(has_values=True))
        found = self.base.variance(f)[..., sources] * rhos**2
        for j, source, process in self.discrepancies:
            found[..., j] += process.variance(_beside(f, h[..., source]))[..., 0]
        return found

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        source, rho = (some[output] for some in self._sources)
        found = self.base.covariance(f, g, source) * rho**2
        for j, _, process in self.discrepancies:
            if j == output:
                left, right = (
                    _beside(a, self.base.mean(a._replace(has_values=True))[..., source])
                    for a in (f, g)
                )
                found += process.covariance(left, right, 0)
        return found

    def response(self, f: Functional, factors: Array, output: int) -> list[MeanNetwork]:
        """Return the base's. The discrepancy stays as it is."""
        source, rho = (some[output] for some in self._sources)
        found = self.base.response(f, factors * rho**2, source)
        return (
            found
            if source == output
            else self._shared_out(found, np.eye(self.n_outputs)[output])
        )

    def to_plain(self) -> dict[str, Any]:
        found = [[j, i, process.to_plain()] for j, i, process in self.discrepancies]
        return {
            "base": stored(self.base),
            "discrepancies": found,
            "variances": self.variances,
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        found = [
            Discrepancy(j, i, GaussianProcess.from_plain(p))
            for j, i, p in plain["discrepancies"]
        ]
        return cls(restored(plain["base"]), found, plain["variances"])


def unbiased(member: Member, seen: Observations) -> Member:
    """Return a member with what the values add, if its derivatives were biased."""
    if (
        not seen.is_target.any()
        or seen.n_outputs > _budget.MAX_SEARCHED_OUTPUTS
        or isinstance(member, SiblingMember)
    ):
        return member
    values, found = seen.values_alone(), []
    values = values.sampled(_budget.DISCREPANCY_ROWS * seen.n_outputs)
    h = member.mean(values.functional)
    for j, known in enumerate(values.has_value.T):
        own, of_h = values.of_outputs([j]).take(known), h[known, :, j]
        if own.n_rows >= _MIN_ROWS and (own.values - of_h).std() > _MIN_SIZE:
            found.append(Discrepancy.of(own, of_h, j, j, _MIN_GAIN))
    return SiblingMember.of(member, [one for one in found if one], seen)


def _is_full(seen: Observations) -> Array:
    """Return the mask of the outputs that are known about as often as any."""
    counts = seen.counts.sum(axis=0)
    return counts > 0.8 * counts.max()


@dataclass(frozen=True)
class SiblingRecipe(Recipe):
    """Each output by an `inner` recipe, and then the scarcer ones from a fuller one."""

    # A fold holds few of a scarce output's runs, so it can say little against this.
    family, is_baseline = "siblings", True
    inner: Recipe

    def describe(self) -> str:
        return f"{self.inner.describe()}, scarce outputs from their siblings"

    def cost(self, task: Task) -> float:
        return 1.5 * self.inner.cost(task)

    def neighbours(self, task: Task) -> Sequence[Recipe]:
        return [*map(SiblingRecipe, self.inner.neighbours(task)[:1])]

    def fitted(self, task: Task, starts: Sequence[Any] = ()) -> Member:
        seen, found = task.seen, []
        base = self.inner.fitted(task, starts)
        is_full = _is_full(seen)
        for j in np.flatnonzero(~is_full).tolist():
            own = seen.of_outputs([j])
            own = own.take(own.weights.any(axis=(1, 2))).sampled(
                _budget.DISCREPANCY_ROWS
            )
            h = base.mean(own.functional)
            centred = (
                h
                - split(h).values.mean(axis=0)
                * own.functional.of_one().reshape(*h.shape[:2], 1)
            ) * (own.weights > 0)
            # The source is the full output that is the most like it.
            likeness = np.abs((centred * own.targets).sum(axis=(0, 1))) / np.sqrt(
                (centred**2).sum(axis=(0, 1)) + 1e-100
            )
            source = int(np.where(is_full, likeness, -1).argmax())
            found.append(Discrepancy.of(own, h[..., source], j, source, -math.inf))
        return SiblingMember.of(base, [one for one in found if one], seen)


def propose_siblings(task: Task) -> Sequence[Recipe]:
    """Return the recipe, if an output is scarce."""
    return (
        []
        if _is_full(task.seen).all()
        else [*map(SiblingRecipe, propose_process(task))]
    )
