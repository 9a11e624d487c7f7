"""Many outputs as a few modes, which their values and derivatives choose together."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ..engine._affine import FixedAffine
from ..engine._layer import Array, Layer
from ..engine._warps import ExpWarp, LogWarp, WarpLimits
from ._budget import FILL_MODES
from ._observations import Observations

# The curvature of a warp for skewed outputs, and the most that a logarithm may take.
_SKEWED, _MAX_CURVATURE = 2.5, 12.0
# A mode below this share of the first is rounding.
_MIN_MODE = 1e-7


def filled(seen: Observations) -> Observations:
    """Return all outputs with one weight, and guesses of what only some of them know.

    Each output is a ridge regression on the modes of all (Everson and Sirovich, 1995).
    """
    if seen.shares_weights:
        return seen
    weights = seen.weights.max(axis=2, keepdims=True)
    slots = weights[..., 0] > 0
    known, alike = seen.weights[slots] > 0, defaultdict(list)
    z, targets = seen.targets[slots] * known, np.zeros(seen.targets.shape)
    for j in np.flatnonzero(~known.all(axis=0)).tolist():
        alike[known[:, j].tobytes()].append(j)
    most = max(min(FILL_MODES, min(z.shape) // 3), 1)
    # With all modes from the start, some would learn the first guesses.
    for rank in np.geomspace(1, most, 16 * bool(alike)).round().astype(int).tolist():
        left, sizes, _ = randomized_svd(z, rank, n_iter=2, random_state=0)
        noise = max((np.vdot(z, z) - sizes @ sizes) / z.size, 1e-8)
        modes = left * sizes / np.sqrt(z.shape[1])
        gram = modes.T @ modes + noise * np.eye(rank)
        for outputs in map(np.array, alike.values()):
            gaps = np.flatnonzero(~known[:, outputs[0]])
            z[np.ix_(gaps, outputs)], there = 0, modes[gaps]
            loads = np.linalg.solve(gram - there.T @ there, modes.T @ z[:, outputs])
            z[np.ix_(gaps, outputs)] = there @ loads
    targets[slots] = z
    return seen._replace(
        targets=targets, weights=np.broadcast_to(weights, targets.shape)
    )


def curvatures_of(seen: Observations, warp: str, zeros: Array) -> Array:
    """Return each output's curvature under the warp "none", "logarithm" or "skewed".

    `zeros` holds the outputs' raw zeros, in these units.
    """
    y = seen.values[seen.has_value.any(axis=1)]
    if warp == "skewed":
        skews = ((y - y.mean(axis=0)) ** 3).mean(axis=0)
        return np.full(len(skews), math.copysign(_SKEWED, np.sign(skews).sum()))
    y = y - zeros
    near, far = np.abs(y).min(axis=0), np.abs(y).max(axis=0) + 1e-100
    signs = (y > -1e-8).all(axis=0) * 1.0 - (y < 1e-8).all(axis=0)
    ratios = np.maximum(near / far, math.exp(-_MAX_CURVATURE))
    return -np.log(ratios) * signs * (warp == "logarithm")


class Modes(NamedTuple):
    """Outputs are centre + modes·basis, through warps that keep `least` and `most`."""

    least: Array
    most: Array
    curvatures: Array
    centre: Array
    basis: Array
    limits: WarpLimits = WarpLimits()

    @classmethod
    def of(
        cls, seen: Observations, curvatures: Array, most_modes: int
    ) -> tuple[Modes, Observations]:
        """Return the map, and the observations of the modes. Outputs share weights.

        Each warped output counts alike. The modes keep their sizes, and their variances
        sum to about one.
        """
        rows, m, y = seen.has_value[:, 0], seen.n_outputs, seen.values
        least = y[rows].min(axis=0)
        most = np.maximum(y[rows].max(axis=0), least + 1e-3)
        y, slopes = np.where(rows[:, None], y, least), np.ones((1, m))
        if curvatures.any():
            y, slopes, *_ = LogWarp(least, most).jet(curvatures, y)
        centre, unit = y[rows].mean(axis=0), y[rows].std(axis=0)
        unit = np.where(unit > 1e-8, unit, 1) * math.sqrt(m)
        z = seen.targets * (slopes / unit)[:, None] * (seen.weights[..., :1] > 0)
        z[:, 0] = (y - centre) / unit * rows[:, None]
        flat, basis = z.reshape(-1, m), np.ones((1, 1))
        if m > 1:
            count = min(most_modes, *flat.shape)
            _, sizes, basis = randomized_svd(flat, count, n_iter=1, random_state=0)
            basis = basis[: max(np.count_nonzero(sizes > _MIN_MODE * sizes[0]), 1)]
            z = (flat @ basis.T).reshape(*z.shape[:2], -1)
        # An output that never changes has no part in any mode.
        found = cls(least, most, curvatures, centre, basis * unit * flat.any(axis=0))
        weights = np.broadcast_to(seen.weights[..., :1], z.shape)
        return found, seen._replace(targets=z, weights=weights)

    def to_plain(self) -> list[Any]:
        """Return lists and arrays alone."""
        return [*self[:-1], list(self.limits)]

    @classmethod
    def from_plain(cls, plain: list[Any]) -> Modes:
        """Undo `to_plain`."""
        return cls(*plain)._replace(limits=WarpLimits(*plain[-1]))

    def layers(self, modes: slice) -> list[Layer]:
        """Return the layers from some modes to the outputs. Mode 0 adds the centre."""
        warps = [ExpWarp(self.least, self.most, self.limits)] * bool(
            self.curvatures.any()
        )
        return [FixedAffine(self.basis[modes], self.centre * (not modes.start)), *warps]

    @property
    def theta(self) -> Array:
        """Their parameters."""
        return self.curvatures if self.curvatures.any() else np.empty(0)

    def slopes(self, modes: Array) -> Array:
        """Return the slopes of the warps where the modes are these, (n or 1, m)."""
        if not self.curvatures.any():
            return np.ones((1, len(self.curvatures)))
        z = modes @ self.basis + self.centre
        return ExpWarp(self.least, self.most, self.limits).jet(self.curvatures, z).f_x

    def slopes_at(self, y: Array) -> Array:
        """Return the slopes of the warps' inverses where the outputs are these."""
        return LogWarp(self.least, self.most, self.limits).jet(self.curvatures, y).f_x
