"""The ranges over which a model's inputs and outputs are warped."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..engine._layer import Array
from ..engine._warps import ExpWarp, LogWarp, WarpLimits
from ._observations import Observations


def _ends(table: Array) -> Array:
    """Return each column's range, as far out as the next row may lie, (2, columns).

    That is half of one more gap between distinct cells, so a warp is not steepest just
    where the runs happen to end, or on a tie. No range is narrower than a unit.
    """
    found = []
    for side in (1, -1):
        end = np.fmin.reduce(cells := side * table)
        inner = np.where(cells > end + 1e-9, cells, np.inf).min(axis=0)
        found.append(side * (end - np.where(inner < np.inf, inner - end, 0) / 2))
    return np.array([found[0], np.maximum(found[1], found[0] + 1)])


class WarpRanges(NamedTuple):
    """The ranges of the scaled inputs and outputs: the warps keep their ends."""

    low: Array
    high: Array
    least: Array
    most: Array
    limits: WarpLimits = WarpLimits()

    @classmethod
    def of(cls, observations: Observations) -> WarpRanges:
        """Measure the known data."""
        known = observations.has_value
        y = np.where(known | ~known.any(axis=0), observations.values * known, np.nan)
        return cls(*_ends(observations.x), *_ends(y))

    def to_plain(self) -> list[Any]:
        """Return lists and arrays alone."""
        return [*self[:4], list(self.limits)]

    @classmethod
    def from_plain(cls, plain: list[Any]) -> WarpRanges:
        """Undo `to_plain`."""
        low, high, least, most, limits = plain
        return cls(low, high, least, most, WarpLimits(*limits))

    @property
    def input_warp(self) -> LogWarp:
        """The layer that bends the inputs."""
        return LogWarp(self.low, self.high, self.limits)

    @property
    def output_warp(self) -> LogWarp:
        """The one that bends the outputs."""
        return LogWarp(self.least, self.most, self.limits)

    @property
    def output_unwarp(self) -> ExpWarp:
        """Its inverse."""
        return ExpWarp(self.least, self.most, self.limits)
