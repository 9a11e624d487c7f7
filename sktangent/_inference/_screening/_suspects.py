"""A quick test of whether any observation needs a network to judge it."""

from __future__ import annotations

import math

import numpy as np

from ..._utils._memory import row_chunks
from ...engine._layer import Array
from .._observations import Observations
from .._ridge import RidgeFit

# A wild observation is this many times as surprising as every ordinary one of its
# channel, and that many times as their root mean square. Heavy but genuine tails, as
# of Monte Carlo payoffs, have no such gap, and trimming them would bias the mean.
GAP, WILD = 4.0, 15.0
_MOST_WILD = 0.1
# The same for a run whose derivatives fit better reversed, which makes it a suspect.
_REVERSED = 1.25, 3.0
# Nor is anything wild that a fit misses by less than this, in scaled units.
LEAST_MISS = 0.5
FEWEST_KNOWN = 8
# The smoother's sinusoids, and the rows that it is fitted to.
_N_WAVES, _MOST_ROWS = 64, 2000


def rms(table: Array, weights: Array) -> Array:
    """Return each channel's weighted root mean square over the rows."""
    return np.sqrt((weights * table**2).sum(axis=0) / weights.sum(axis=0).clip(1e-300))


def beyond_gap(
    surprises: Array, known: Array, gap: float = GAP, far: float = WILD
) -> Array:
    """Return the mask of the few in each channel that lie far beyond all the others."""
    wild = np.zeros(known.shape, bool)
    for channel in np.ndindex(known.shape[1:]):
        column = (slice(None), *channel)
        ranked = np.sort(surprises[column][known[column]])[::-1]
        if len(ranked) < FEWEST_KNOWN:
            continue
        most = math.ceil(_MOST_WILD * len(ranked))
        rest = np.cumsum(ranked[::-1] ** 2) / np.arange(1, len(ranked) + 1)
        bar = np.maximum(gap * ranked[1:], far * np.sqrt(rest[-2::-1]))
        # The channel's own noise grows to cover a wild one, which so scores only √n.
        (gaps,) = np.nonzero(ranked[:most] > np.maximum(bar[:most], 2))
        if len(gaps):
            wild[column] = surprises[column] >= ranked[gaps[-1]]
    return wild & known


class Smoother:
    """Ridge regression of each channel on x and on random sinusoids of it."""

    def __init__(self, observations: Observations) -> None:
        self.observations = x, _, targets, weights, _ = observations
        (n, d), rng = x.shape, np.random.default_rng(0)
        self.waves = rng.normal(0, 1 / math.sqrt(d), (d, _N_WAVES))
        self.phases = rng.uniform(0, 2 * math.pi, _N_WAVES)
        self.known, rows = weights > 0, rng.permutation(n)[:_MOST_ROWS]
        means = (targets * self.known).sum(axis=0) / self.known.sum(axis=0).clip(1)
        y = np.where(self.known, targets - means, 0).reshape(n, -1)
        fit = RidgeFit.of(self._features(x[rows]), y[rows])
        if len(rows) < n:
            for some in row_chunks(n, d + _N_WAVES):
                y[some] -= fit(self._features(x[some]))
        y[rows] = fit.left_out
        self.errors = y.reshape(targets.shape)
        # A row far out in x is missed when unseen, and that is no surprise.
        self.surprises = np.abs(y)
        self.surprises[rows] *= np.sqrt(1 - fit.leverages)

    def _features(self, x: Array) -> Array:
        waves = np.sin(x @ self.waves + self.phases) / math.sqrt(_N_WAVES / 2)
        return np.c_[x / math.sqrt(x.shape[1]), waves]

    def has_suspects(self) -> bool:
        """Tell whether some observation is near to wild, for a network to judge."""
        known = self.observations.is_measured
        surprises = self.surprises.reshape(known.shape) * 2 / LEAST_MISS
        return bool(beyond_gap(surprises, known, GAP / 2, WILD / 1.5).any())

    def reversed_derivatives(self) -> Array:
        """Return the mask of the derivatives of runs that point the wrong way.

        A wrong sign leaves each of them in range, and a network would bend to them.
        """
        known = self.known & np.append(False, self.observations.is_target)[:, None]
        targets, errors = self.observations.targets * known, self.errors * known
        misses, flipped = (
            np.linalg.norm(a, axis=1) for a in (errors, 2 * targets - errors)
        )
        is_odd = beyond_gap(2 / LEAST_MISS * misses, known.any(axis=1), *_REVERSED)
        return known & (is_odd & (flipped < misses / 2))[:, None]
