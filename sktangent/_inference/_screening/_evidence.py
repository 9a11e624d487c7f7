"""Weigh two explanations of an output's suspects: wrong entries, or a steep function.

A pilot is quick and has no warps, so it misses the far end of a power law by much.
"""

from __future__ import annotations

import math

import numpy as np

from ..._utils._threads import one_scipy_thread
from ...engine._layer import Array
from .._budget import PILOT_SIZE, PILOT_TRIALS
from .._likelihood import NormalLikelihood
from .._observations import Observations
from .._process._first_curvatures import first_curvatures
from .._process._search import KernelPrior, searched
from ._pilot import MAX_FREE_LENGTHS, Pilot

# The chance that a run has a wrong entry, and the range of the log size of a mistake.
_WRONG, _LOG_RANGE = 0.03, 5.0


def _log_evidence(seen: Observations, noises: Array) -> float:
    """Return that of a process with warps, at its best hyperparameters."""
    is_free = seen.x.shape[1] <= MAX_FREE_LENGTHS
    has_gaps = (seen.weights.any(axis=1) & ~seen.has_value).any()
    likelihood = NormalLikelihood.of(np.exp(-noises)[:, None])
    spread = 1.5 if is_free else 0.3
    prior = KernelPrior.of("matern52", seen, likelihood, spread, is_free, not has_gaps)
    prior.low.noises[:], at = noises.min(), prior.centre.at
    curvatures = first_curvatures(seen, 0, not has_gaps)
    bent = at._replace(
        curvatures=curvatures[: len(at.curvatures)],
        output_curvature=curvatures[-1:][: not has_gaps],
    )
    with one_scipy_thread(), np.errstate(over="ignore", invalid="ignore"):
        found = searched(prior, seen, [at.packed(), bent.packed()], 2 * PILOT_TRIALS)
    return -found.loss - seen.size * math.log(2 * math.pi) / 2


def log_odds_of_steepness(
    pilot: Pilot, suspects: Array, weights: Array, j: int
) -> float:
    """Return the log odds that an output's `suspects` (n, 1 + k) are right.

    `weights` has those of all entries. It takes a table that the pilot has seen whole.
    """
    seen = pilot.observations.of_outputs([j])._replace(weights=weights)
    if seen.size > PILOT_SIZE or len(pilot.tested) < seen.counts[1:].astype(bool).sum():
        return -math.inf
    seen = seen.along(pilot.tested)
    places, noises = np.append(0, 1 + pilot.tested), pilot.kernel.at.noises
    suspects, misses = suspects[:, places], pilot.misses[:, places, j]
    rest = seen._replace(weights=seen.weights * ~suspects[..., None])
    mistakes = suspects.any(axis=1).sum() * math.log(_WRONG)
    mistakes -= np.log(2 * _LOG_RANGE * np.abs(misses[suspects])).sum()
    return _log_evidence(seen, noises) - _log_evidence(rest, noises) - mistakes
