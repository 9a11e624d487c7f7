"""Many outputs as a few modes, which their values and derivatives choose together."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ..engine._affine import FixedAffine
from ..engine._layer import Array, Layer
from ..engine._warps import ExpWarp, LogWarp
from ._run_table import RunTable

# The bend of a warp for skewed outputs, and the most that a logarithm may take.
_SKEWED, _MOST_BEND = 2.5, 12.0
# A mode below this share of the first is rounding.
_LEAST_MODE = 1e-7


def bends_of(table: RunTable, warp: str) -> Array:
    """Return each output's bend under the warp "none", "logarithm" or "skewed"."""
    y = table.targets[table.has_value, 0]
    if warp == "skewed":
        skews = ((y - y.mean(axis=0)) ** 3).mean(axis=0)
        return np.full(len(skews), math.copysign(_SKEWED, np.sign(skews).sum()))
    y = y - table.origins[1]
    near, far = np.abs(y).min(axis=0), np.abs(y).max(axis=0) + 1e-100
    signs = (y > -1e-8).all(axis=0) * 1.0 - (y < 1e-8).all(axis=0)
    ratios = np.maximum(near / far, math.exp(-_MOST_BEND))
    return -np.log(ratios) * signs * (warp == "logarithm")


class Modes(NamedTuple):
    """Outputs are centre + modes·basis, through warps that keep `least` and `most`."""

    least: Array
    most: Array
    bends: Array
    centre: Array
    basis: Array

    @classmethod
    def of(cls, table: RunTable, warp: str, most_modes: int) -> tuple[Modes, RunTable]:
        """Return the map, and the table of the modes.

        Each warped output counts alike. The modes keep their sizes, and their variances
        sum to about one.
        """
        rows, m, bends = table.has_value, table.n_outputs, bends_of(table, warp)
        y = table.targets[:, 0]
        least = y[rows].min(axis=0)
        most = np.maximum(y[rows].max(axis=0), least + 1e-3)
        y, slopes = np.where(rows[:, None], y, least), np.ones((1, m))
        if bends.any():
            y, slopes, *_ = LogWarp(least, most).jet(bends, y)
        centre, unit = y[rows].mean(axis=0), y[rows].std(axis=0)
        unit = np.where(unit > 1e-8, unit, 1) * math.sqrt(m)
        z = table.targets * (slopes / unit)[:, None]
        z[:, 0] = (y - centre) / unit * rows[:, None]
        flat, basis = z.reshape(-1, m), np.ones((1, 1))
        if m > 1:
            count = min(most_modes, *flat.shape)
            _, sizes, basis = randomized_svd(flat, count, n_iter=1, random_state=0)
            basis = basis[: max(np.count_nonzero(sizes > _LEAST_MODE * sizes[0]), 1)]
            z = (flat @ basis.T).reshape(*z.shape[:2], -1)
        # An output that never changes has no part in any mode.
        found = cls(least, most, bends, centre, basis * unit * flat.any(axis=0))
        known = np.broadcast_to(table.weights[..., None] > 0, z.shape)
        return found, table._replace(targets=z, known=known)

    @property
    def layers(self) -> list[Layer]:
        """The layers from the modes to the outputs."""
        warps = [ExpWarp(self.least, self.most)] if self.bends.any() else []
        return [FixedAffine(self.basis, self.centre), *warps]

    @property
    def theta(self) -> Array:
        """Their parameters."""
        return self.bends if self.bends.any() else np.empty(0)

    def slopes(self, modes: Array) -> Array:
        """Return the slopes of the warps where the modes are these, (n or 1, m)."""
        if not self.bends.any():
            return np.ones((1, len(self.bends)))
        z = modes @ self.basis + self.centre
        return ExpWarp(self.least, self.most).jet(self.bends, z).f_x

    def slopes_at(self, y: Array) -> Array:
        """Return the slopes of the warps' inverses where the outputs are these."""
        return LogWarp(self.least, self.most).jet(self.bends, y).f_x
