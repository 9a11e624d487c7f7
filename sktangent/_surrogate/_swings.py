"""Drop the members whose predictions swing far out of the values' range."""

from __future__ import annotations

import math

import numpy as np

from .._inference._budget import FEW_HELD
from .._inference._functionals import Functional
from .._inference._observations import Observations
from ..engine._layer import Array
from ._designs import PLANE
from ._entrants import Entrant
from ._members import Member

# A member may leave the values' range by so many times that range, or so many times
# as far as the tamest does.
_MOST_SWING = 3.0
# If every member misses a tenth of the variance, this share of the range stands in.
_NOISY_RISK, _NOISY_SWING = math.log(0.1), 1 / 3
# One that a stray cell moves by so many ranges needs this lead in the risk.
_STRAY_SWING, _STRAY_LEAD = 10.0, 1.0


def _swings(entrants: list[Entrant], probes: Functional) -> Array:
    """Return how far each leaves the values' range at some rows, over that range."""

    def swing(member: Member) -> float:
        values, least, most = member.mean(probes), *member.ranges[2:]
        return float((np.abs(values - values.clip(least, most)) / (most - least)).max())

    with np.errstate(over="ignore", invalid="ignore"):
        return np.nan_to_num([swing(e.member) for e in entrants], nan=np.inf)


def _tame_outside(entrants: list[Entrant], observations: Observations) -> list[Entrant]:
    """Drop the members that one stray cell sends far off, if others predict as well.

    A table's new rows have such cells, and a steep warp multiplies them. Derivatives
    come from a simulator, and they test a warp up to its ends.
    """
    if observations.is_target.any():
        return entrants
    is_tame = _swings(entrants, observations.strays()) < _STRAY_SWING
    risks = np.array([e.held.risk(observations) for e in entrants])
    is_kept = is_tame | (risks < risks[is_tame].min(initial=np.inf) - _STRAY_LEAD)
    return [e for e, kept in zip(entrants, is_kept, strict=True) if kept]


def bounded(entrants: list[Entrant], observations: Observations) -> list[Entrant]:
    """Drop the members that swing far out of the values' range between the runs.

    On tied or counted values a steep output warp has the best evidence, and does so.
    On a table that no member predicts well, none is trusted to swing near the runs.
    """
    entrants = _tame_outside(entrants, observations)
    # With few runs, or with derivatives, the last runs can make a poor fit a good one.
    is_noisy = len(entrants[0].held.rows) >= FEW_HELD
    is_noisy &= not observations.is_target.any()
    is_noisy &= min(e.held.risk(observations) for e in entrants) > _NOISY_RISK
    probes = observations.in_box() if is_noisy else observations.probes()
    swings = _swings(entrants, probes)
    limit = _MOST_SWING * max(swings.min(), _NOISY_SWING if is_noisy else 1)
    pairs = zip(entrants, swings, strict=True)
    return [e for e, size in pairs if size <= limit or e.design == PLANE]
