"""Local features: a bell around each run that the smooth members miss.

A run that is real gets the bell that brings the mean through it. One that was set aside
may be real too, so the error bar near it covers both.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from .._inference._functionals import Functional, split
from .._inference._observations import Observations
from .._inference._posterior import MeanNetwork
from .._utils._memory import row_chunks
from ..engine._kernels import KernelExpansion, half_squares, squared_exponential
from ..engine._layer import Array
from ..engine._network import Network
from ..engine._warps import Stretch

# The bells at one run add up to less than this share of their own, so some rounds of
# Jacobi's iteration fit them all.
_OVERLAP, _ROUNDS = 0.1, 8
# A doubt reaches this share of the way to the nearest run, which has seen none of it.
_DOUBT_WIDTH = 0.25
# The bar at a run that was set aside is this share of its miss, so two bars cover it.
_DOUBT = 0.5


class LocalFeatures(NamedTuple):
    """Bells around some `centres` (s, d), which lie some `gaps` from the nearest run.

    `heights` is (s, m) and `slopes` (s, d, m). `doubts`, (s, m), has the misses of the
    values that were set aside.
    """

    centres: Array
    gaps: Array
    heights: Array
    slopes: Array
    doubts: Array

    @classmethod
    def none(cls, d: int, m: int) -> LocalFeatures:
        """Return no bells."""
        return cls(*(np.empty((0, *tail)) for tail in [(d,), (), (m,), (d, m), (m,)]))

    @classmethod
    def of(
        cls, missed: Observations, runs: Array, doubts: tuple[Array, Array]
    ) -> LocalFeatures:
        """Fit what was `missed` among some `runs`. `doubts` has rows and misses."""
        (n, d), m = missed.x.shape, missed.n_outputs
        centres = np.vstack([missed.x, doubts[0]])
        if not len(centres):
            return cls.none(d, m)
        places = np.unique(np.vstack([runs, doubts[0]]).round(9), axis=0)
        gaps = (
            NearestNeighbors(n_neighbors=min(2, len(places)))
            .fit(places)
            .kneighbors(centres)[0][:, -1]
        )
        none = np.zeros((len(centres), m))
        misses = np.vstack([none[:n], doubts[1]])
        found = cls(
            centres,
            np.where(gaps > 1e-9, gaps, 1),
            none,
            np.zeros((len(centres), d, m)),
            misses,
        )
        some = missed if missed.is_jacobian else missed.values_alone()
        # Runs at one place share a bell.
        copies = np.unique(some.x.round(9), axis=0, return_inverse=True)[1].ravel()
        shares = some.weights / np.bincount(copies)[copies][:, None, None]
        for _ in range(_ROUNDS * bool(n)):
            left = some.targets - sum(
                some.functional.of(*one[:2]) for one in found.networks
            )
            values, slopes = split(left * shares)
            found.heights[:n] += values
            found.slopes[:n, : slopes.shape[1]] += slopes
        return found

    @property
    def _widths(self) -> Array:
        """Each bell's, as a power of two, so that a few layers hold them all."""
        most = self.gaps / math.sqrt(2 * math.log(max(len(self.gaps), 1) / _OVERLAP))
        return 2 ** np.floor(np.log2(most))

    @property
    def networks(self) -> list[MeanNetwork]:
        """The terms that it adds to the mean."""
        found, widths, d = [], self._widths, self.centres.shape[1]
        is_used = self.heights.any(axis=1) | self.slopes.any(axis=(1, 2))
        for width in np.unique(widths[is_used]).tolist():
            own = is_used & (widths == width)
            sizes = self.heights[own], width * self.slopes[own], 0.0
            bells = KernelExpansion(
                squared_exponential, self.centres[own] / width, *sizes
            )
            theta = np.full(d, -math.log(width))
            found.append(
                MeanNetwork(Network([Stretch(), bells], (d,)), theta, slice(None))
            )
        return found

    def variance(self, f: Functional) -> Array | float:
        """Return what a doubt adds near its run, and an unknown shape beside a bell."""
        if not len(self.gaps):
            return 0.0
        found = np.empty((len(f.x), 2, self.heights.shape[1]))
        sizes = (
            self.heights**2 + (self.slopes**2).sum(axis=1) * np.c_[self._widths] ** 2
        )
        for rows in row_chunks(len(f.x), 4 * len(self.gaps)):
            q = half_squares(f.x[rows], self.centres) / self.gaps**2
            near, beside = np.exp(-q / _DOUBT_WIDTH**2), 8 * q * np.exp(1 - 8 * q) / 4
            for kind, steepness in enumerate([1, (_DOUBT_WIDTH * self.gaps) ** -2]):
                found[rows, kind] = (near * steepness) @ (_DOUBT * self.doubts) ** 2 + (
                    beside * steepness
                ) @ sizes
        return found[:, f.kinds] * f.squared_lengths()[..., None]
