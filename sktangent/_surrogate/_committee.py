"""A mixture of members, and the weights that they get."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from .._inference._breaks import Breaks
from .._inference._functionals import Functional, split
from .._inference._observations import Observations
from .._inference._posterior import MeanNetwork, Posterior
from .._selection._paired import blend_weights
from ..engine._layer import Array
from ._calibration import Calibration
from ._corrected import CorrectedMember
from ._held_out import HeldOut
from ._members import Member, StoredMember, restored, stored

# Bayes's weights would leave one member, and Laplace's evidence is too rough for that.
# These are the weights that so many observations of the same kind would give.
TEMPER = 2.0
_LEAST_WEIGHT = 0.01
# On so many values, other weights that lead by this many standard errors take over.
# The second count holds with derivatives: there a few more runs change a fit far more.
_FEWEST_TO_DECIDE, _MARGIN = (8, 50), 1.5
# A small share of a poor member would spoil a very good one, so it takes a real doubt.
_OVERRULED = 0.8


def weights_of(
    members: Sequence[Member],
    evidence: Array,
    held: Sequence[HeldOut],
    seen: Observations,
    are_related: bool = False,
) -> Array:
    """Return the weights: the evidence proposes them, and the unseen values decide.

    `evidence` is that of one observation, so it counts a value as one among many
    derivatives. The variances of the values make up for that. Where the runs
    `are_related`, it takes the noise that they share for a signal, and gets no margin.
    """
    probes, risks = seen.probes(100), np.array([some.risk(seen) for some in held])
    # A member's last stage may have lowered its error far below the held-out one. But
    # on very few observations, a member that is sure has only run out of parameters.
    variances = [
        split(m.variance(probes).mean(axis=0) + m.noise).values for m in members
    ]
    # Nor does a last stage lessen a bias of the derivatives.
    is_biased = isinstance(members[int(evidence.argmax())], CorrectedMember)
    kept = np.maximum(seen.scarcity**2, is_biased)
    logs = np.log(variances + np.outer(np.exp(risks), kept)).mean(axis=1)
    of_values = seen.has_value.sum() / seen.is_measured.sum()
    power = of_values**0.5 / 2
    weights = softmax(TEMPER * evidence - power * risks - (1.5 - power) * logs)
    shares = seen.weights[held[0].rows]
    n_tested = split(shares).values.any(axis=1).sum()
    if n_tested >= _FEWEST_TO_DECIDE[bool(of_values < 0.7)]:
        picks = _picks(
            [HeldOut.mixed(held, weights), *held],
            shares,
            0.0 if are_related else _MARGIN,
        )
        if picks[0] < _OVERRULED:
            weights = picks[0] * weights + picks[1:]
    return _pruned(weights)


def blend_of(held: Sequence[HeldOut], shares: Array) -> Array:
    """Return weights by the unseen values alone. The best member is the baseline."""
    risks = [split(shares * some.errors**2).values.sum() for some in held]
    if not split(shares).values.any():
        return np.eye(len(held))[0]
    picks = _picks([held[best := int(np.argmin(risks))], *held], shares, -_MARGIN)
    picks[1 + best] += picks[0]
    return _pruned(picks[1:])


def _picks(held: Sequence[HeldOut], shares: Array, margin: float) -> Array:
    """Return the weights that the values ask for. The first is the baseline's."""
    is_tested = (shares := split(shares).values).any(axis=1)
    errors = [split(some.errors).values * np.sqrt(shares) for some in held]
    # Each output counts alike, however well it is fitted.
    unit = np.sqrt((np.array(errors) ** 2).mean(axis=1).min(axis=0)) + 1e-12
    tables, alike = [(e / unit)[is_tested] for e in errors], np.ones(is_tested.sum())
    return blend_weights(tables, lambda e: (e**2).mean(axis=1), alike, margin=margin)


def _pruned(weights: Array) -> Array:
    weights = np.where(weights >= _LEAST_WEIGHT, weights, 0)
    return weights / weights.sum()


@dataclass(frozen=True, eq=False)
class Committee(Posterior):
    """A mixture of members. A `calibration` sizes its error bars."""

    members: Sequence[StoredMember]
    weights: Array
    calibration: Calibration

    def mean(self, f: Functional) -> Array:
        return np.tensordot(self.weights, [m.mean(f) for m in self.members], 1)

    @property
    def networks(self) -> list[MeanNetwork]:
        """The networks whose sum is the mean."""
        return [
            one._replace(factors=weight * one.factors)
            for member, weight in zip(self.members, self.weights, strict=True)
            for one in member.networks
        ]

    @property
    def observations(self) -> Observations:
        """The observations, or the sample of them, that all members share."""
        return self.members[0].observations

    @property
    def noise(self) -> Array:
        return np.tensordot(self.weights, [m.noise for m in self.members], 1)

    def variance(self, f: Functional) -> Array:
        if len(self.members) == 1:
            return self.calibration.applied(self.members[0].variance(f), f)
        means, own = np.swapaxes(
            [(m.mean(f), m.variance(f)) for m in self.members], 0, 1
        )
        apart = (means - np.tensordot(self.weights, means, 1)) ** 2
        return self.calibration.applied(np.tensordot(self.weights, own + apart, 1), f)

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        """Return it. What the calibration adds is on the diagonal, if f is g."""
        pairs = zip(self.members, self.weights, strict=True)
        total = sum(
            weight * member.covariance(f, g, output) for member, weight in pairs
        )
        if len(self.members) > 1:
            total = total + self._apart(f, output).T @ self._apart(g, output)
        left, right = (
            self.calibration.widening[np.tile(some.kinds, len(some.x)), output]
            for some in (f, g)
        )
        total = left[:, None] * total * right
        if f is not g:
            return total
        added = self.calibration.applied(np.zeros(1), f)[..., output]
        return (total + total.T) / 2 + np.diag(added.ravel())

    def _apart(self, f: Functional, output: int) -> Array:
        means = np.array([m.mean(f)[..., output].ravel() for m in self.members])
        return (means - self.weights @ means) * np.sqrt(self.weights)[:, None]

    def to_plain(self) -> dict[str, Any]:
        """Return dicts, lists and arrays alone."""
        return {
            "members": [*map(stored, self.members)],
            "weights": self.weights,
            "calibration": list(self.calibration[:3]),
            "breaks": list(self.calibration.breaks),
            "observations": list(self.observations),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Committee:
        """Undo `to_plain`."""
        observations = Observations(*plain["observations"])
        members = [restored(member, observations) for member in plain["members"]]
        widening, misfit, is_constant = plain["calibration"]
        calibration = Calibration(
            widening, misfit, is_constant, Breaks(*plain["breaks"])
        )
        return cls(members, plain["weights"], calibration)
