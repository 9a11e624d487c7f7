"""Tell whether an entry that a smooth model misses by far is wrong, or real.

A wrong entry leaves no trace elsewhere. A feature also moves its run's slopes, its
neighbours or its other outputs. Each of those sources gives a Bayes factor.
"""

from __future__ import annotations

import math

import numpy as np
from sklearn.neighbors import NearestNeighbors

from ...engine._layer import Array

# The prior odds of a feature fall as one over its size, once that is past the typical.
_PRIOR_ODDS, _TYPICAL_DEVIATIONS = 0.5, 100.0
# A feature is as likely to reach any number of these.
_N_NEIGHBOURS = 4
# Two misses are alike within this factor.
_ALIKE = 10.0
# An entry supports a suspect if it is missed too. A feature is often still low where it
# is steepest.
_MIN_DEVIATIONS, _MIN_DEVIATIONS_BESIDE_SLOPE = 4.0, 2.0
# A feature's height over its slope lies between these widths, in scaled units.
_WIDTHS = 0.005, 3.0
# The chance that a mistake spoils a second part of its run too, and by a like amount.
_TWICE_WRONG = 0.02
# Suspects are compared in pairs.
_MAX_COMPARED_SUSPECTS = 2000


def _alike(misses: Array, others: Array) -> Array:
    """Tell whether misses (…, q) and others point the same way, with a like size."""
    own, theirs = (np.linalg.norm(some, axis=-1) for some in (misses, others))
    is_aligned = 2 * (misses * others).sum(axis=-1) > own * theirs
    return is_aligned & (theirs < _ALIKE * own) & (own < _ALIKE * theirs)


def log_odds_of_neighbours(
    x: Array, misses: Array, is_unusual: Array, suspects: Array
) -> tuple[Array, Array]:
    """Return each suspect's log Bayes factor, and which other suspects it is like.

    `misses` is (n, q) at the rows `x`, and `suspects` holds positions.
    """
    search = NearestNeighbors(n_neighbors=min(4 * _N_NEIGHBOURS, len(x))).fit(x)
    distances, near = search.kneighbors(x[suspects])
    # The run itself, or a repeat of it, shows nothing of the place around it.
    order = np.argsort(distances < 1e-6, axis=1, kind="stable")[:, :_N_NEIGHBOURS]
    near, distances = (np.take_along_axis(a, order, 1) for a in (near, distances))
    own, odd = misses[suspects][:, None], np.flatnonzero(is_unusual)
    is_reached = _alike(own, misses[near]) & is_unusual[near] & (distances >= 1e-6)
    some = odd[:: math.ceil(len(odd) / _MAX_COMPARED_SUSPECTS) or 1]
    n_alike = [
        _alike(one, misses[some]).sum() * len(odd) / max(len(some), 1) for one in own
    ]
    luck = (np.maximum(np.subtract(n_alike, 1), 1) / (len(x) - 1))[:, None]
    factors = (1 + np.cumprod(is_reached / luck, axis=1).sum(axis=1)) / (
        1 + _N_NEIGHBOURS
    )
    compared = misses[suspects[:_MAX_COMPARED_SUSPECTS]]
    return np.log(factors), np.array([_alike(one, compared) for one in own])


def _lengths(table: Array, known: Array) -> Array:
    """Return the size of each run's value, and of its derivatives: (n, 2, m)."""
    slopes = np.einsum("nkm,nkm,nkm->nm", table[:, 1:], table[:, 1:], known[:, 1:])
    return np.stack([np.abs(table[:, 0]) * known[:, 0], np.sqrt(slopes)], axis=1)


def _in_fronts(sizes: Array, is_unusual: Array, suspects: Array) -> Array:
    """Return the mask (n, 2, m) of the misses that another output of the run shares.

    A front in a field moves a few of its cells, and a failed run most of them.
    """
    if (m := sizes.shape[2]) < 3:
        return np.zeros(sizes.shape, bool)
    second = np.partition(sizes * is_unusual, -2, axis=2)[..., -2:-1]
    is_few = 2 * suspects.sum(axis=2, keepdims=True) < m
    return is_few & (math.sqrt(_ALIKE) * second > sizes)


def supported(
    x: Array, misses: Array, deviations: Array, known: Array, suspects: Array
) -> Array:
    """Return the suspects (n, 2, m), values and then slopes, that are likelier real.

    The other tables are (n, 1 + k, m), and the misses are in deviations of the outputs.
    """
    if not suspects.any():
        return suspects
    sizes, usual = _lengths(misses, known), _lengths(deviations, known)
    is_unusual = sizes > _MIN_DEVIATIONS * usual
    heights, slopes = sizes.swapaxes(0, 1)
    agrees = (_WIDTHS[0] * slopes < heights) & (heights < _WIDTHS[1] * slopes)
    agrees &= is_unusual[:, 1] & (heights > _MIN_DEVIATIONS_BESIDE_SLOPE * usual[:, 0])
    agrees = agrees[:, None] | _in_fronts(sizes, is_unusual, suspects)
    prior = np.log(_PRIOR_ODDS * np.minimum(_TYPICAL_DEVIATIONS / heights.clip(1), 1))[
        :, None
    ]
    own = agrees * -math.log(_TWICE_WRONG)
    found = suspects & (own - math.log(1 + _N_NEIGHBOURS) + prior > 0)
    for kind, j in np.argwhere((suspects & ~found).any(axis=0)).tolist():
        part = slice(1, None) if kind else slice(1)
        (has,), rows = np.nonzero(known[:, part, j].any(axis=1)), suspects[:, kind, j]
        table = misses[has, part, j] * known[has, part, j]
        odds, is_like = log_odds_of_neighbours(
            x[has], table, is_unusual[has, kind, j], np.flatnonzero(rows[has])
        )
        # Like suspects have one cause, so they bear witness together.
        together = is_like @ (odds + own[rows, kind, j])[: is_like.shape[1]]
        found[rows, kind, j] |= together + prior[rows, 0, j] > 0
    return found
