"""A member that has believed biased derivatives, with what the values add to it."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._inference._budget import Budget
from .._inference._discrepancy import Discrepancy
from .._inference._functionals import Functional, split
from .._inference._likelihood import NormalLikelihood
from .._inference._observations import Observations
from .._inference._posterior import MeanNetwork
from ..engine._layer import Array
from ._members import Member, restored, stored


def corrected(member: Member) -> Member:
    """Return a member with the discrepancies of its values, if it has any."""
    seen, found = member.observations, {}
    if not seen.is_target.any():
        return member
    h = split(member.mean(Functional.values(seen.x))).values
    for j in range(seen.n_outputs):
        if discrepancy := Discrepancy.of(seen.of_outputs([j]), h[:, j]):
            found[j] = discrepancy
    return CorrectedMember(member, found) if found else member


@dataclass(frozen=True, eq=False)
class CorrectedMember(Member):
    """A `sibling` of the function, and the discrepancies of some outputs."""

    kind = "corrected"
    sibling: Member
    discrepancies: dict[int, Discrepancy]

    def __post_init__(self) -> None:
        gain = sum(one.gain for one in self.discrepancies.values())
        shared = "observations", "ranges", "needs_all_rows"
        vars(self).update({name: getattr(self.sibling, name) for name in shared})
        vars(self).update(log_evidence=self.sibling.log_evidence + gain)

    @cached_property
    def _rho(self) -> Array:
        found, outputs = self.discrepancies, range(self.observations.n_outputs)
        return np.array([found[j].rho if j in found else 1.0 for j in outputs])

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        own = self.sibling.networks
        found = [one._replace(factors=self._rho[one.outputs]) for one in own]
        for j, discrepancy in self.discrepancies.items():
            found += discrepancy.networks(slice(j, j + 1))
        return found

    @cached_property
    def noise(self) -> Array:
        # What the derivatives are off by counts as their noise.
        some = self.observations.take(self.observations.sample(2000)).functional
        noise = self.sibling.noise
        noise = noise + ((self.mean(some) - self.sibling.mean(some)) ** 2).mean(axis=0)
        for j, discrepancy in self.discrepancies.items():
            split(noise).values[j] = discrepancy.noise
        return noise

    def variance(self, f: Functional) -> Array:
        found, h = self.sibling.variance(f) * self._rho**2, self.sibling.mean(f)
        for j, discrepancy in self.discrepancies.items():
            found[..., j] += discrepancy.variance(f, h[..., j])
        return found

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        found = self.sibling.covariance(f, g, output) * self._rho[output] ** 2
        if discrepancy := self.discrepancies.get(output):
            hf, hg = (self.sibling.mean(some)[..., output] for some in (f, g))
            found += discrepancy.covariance(f, hf, g, hg)
        return found

    def response(self, f: Functional, factors: Array, output: int) -> list[MeanNetwork]:
        """Return the sibling's. The discrepancy stays as it is."""
        return self.sibling.response(f, factors * self._rho[output] ** 2, output)

    def trained(self, observations: Observations, budget: Budget) -> Member:
        return self.sibling.trained(observations, budget)

    def resumed(self, observations: Observations, noise: NormalLikelihood) -> Member:
        return self.sibling.resumed(observations, noise)

    def given(self, observations: Observations) -> Member:
        return replace(self, sibling=self.sibling.given(observations))

    def to_plain(self) -> dict[str, Any]:
        return {
            "sibling": stored(self.sibling),
            "discrepancies": [
                [j, {field.name: getattr(one, field.name) for field in fields(one)}]
                for j, one in self.discrepancies.items()
            ],
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any], observations: Observations) -> Any:
        sibling = restored(plain["sibling"], observations)
        found = {j: Discrepancy(**one) for j, one in plain["discrepancies"]}
        return cls(sibling, found)
