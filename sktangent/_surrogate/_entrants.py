"""A member in a race, and one stage of its training."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .._inference import _budget
from .._inference._budget import Budget
from .._inference._observations import Observations
from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ._corrected import corrected
from ._held_out import HeldOut
from ._members import Member

# What rounding can do to one member. The others go on.
_NUMERICAL = (FloatingPointError, np.linalg.LinAlgError)


class Entrant(NamedTuple):
    """A design, or None in a warm start; its member; its predictions of folds."""

    design: Any
    member: Member
    folds: tuple[HeldOut, ...] = ()
    log_evidence: float = -math.inf
    n_observations: int = 1

    @property
    def evidence(self) -> float:
        """The log evidence of an observation."""
        return self.log_evidence / self.n_observations

    @property
    def held(self) -> HeldOut:
        """All those predictions."""
        return HeldOut.joined(self.folds)


def _informative_evidence(member: Member, seen: Observations) -> float:
    """Return the log evidence without the channels of zeros, as of an idle input.

    Those pay whichever member shrinks its noise the fastest.
    """
    is_idle = ~(seen.targets * seen.weights).any(axis=0)
    if not is_idle.any():
        return member.log_evidence
    idle = (seen.counts * np.log(member.noise))[is_idle].sum() / 2
    return float(member.log_evidence + idle)


def advanced(
    entrant: Entrant,
    seen: Observations,
    budget: Budget,
    unseen: Observations,
    fold: Array,
) -> Entrant | None:
    """Train a member, and predict the rows of a fold. Return None if it breaks down."""
    try:
        member = entrant.member.trained(seen, budget)
        with np.errstate(over="ignore", invalid="ignore"), one_scipy_thread():
            # After a first stage that predicts nothing, the next one is the judge.
            if len(fold) or budget != _budget.FIRST:
                member = corrected(member)
            member = member if member.needs_all_rows else member.given(seen.thinned())
            rows, has_bars = np.arange(len(fold)), budget != _budget.FIRST
            held = HeldOut.of(member, unseen, rows, has_bars)._replace(rows=fold)
            evidence = _informative_evidence(member, seen)
    except _NUMERICAL:
        return None
    if not math.isfinite(evidence + np.sum(held[1:])):
        return None
    return Entrant(entrant.design, member, (*entrant.folds, held), evidence, seen.size)
