"""Slopes from differences, with ever shorter steps until the two sides agree."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..engine._layer import Array

# The points of a difference, in steps.
STENCIL = np.array([0.0, 1, 2, -1, -2])[:, None, None]
_AGREEMENT = 1e-7
_NOISY_AGREEMENT = 1e-3
_ONE_SIDED_AGREEMENT = 1e-2
_MAX_NOISE = 1e-9


class StepSizes(NamedTuple):
    """The steps to try, and what to expect of the function.

    `first` is a share of a cell's size, and `ratio` of the step before. `precision` is
    the values' relative noise. `slack` is a negligible share of an ordinary slope.
    """

    first: float
    ratio: float
    precision: float
    slack: float


OF_VALUES = StepSizes(1e-4, 1e-2, 64 * float(np.finfo(float).eps), 1e-6)
# Slopes may be differences themselves, and so have fewer digits.
OF_SLOPES = StepSizes(1e-3, 1e-1, 1e-7, 1e-4)


def slopes(
    values_at: Callable[[Array, Array], Array],
    x: Array,
    size: Array,
    reach: Array,
    owner: Array | None,
    schedule: StepSizes,
) -> Array:
    """Return each output's slope: NaN at a kink or jump, infinite at a lone gap.

    Each row of `x` holds cells that move at once, unless their `size` is zero. Output
    j follows cell owner[j], or the only one. `values_at(rows, cells)` gives the outputs
    (5, n, d_out) when some rows' cells are at the stencil's points. `reach` is each
    output's ordinary size, or zero.
    """
    live, h = np.arange(len(x)), _possible(x, schedule.first * size)
    pick = slice(None) if owner is None else owner
    difference = _Difference(values_at(live, x + STENCIL * h), h, owner, schedule)
    if difference.is_smooth.all():
        return difference.central
    # The first step may only have met a boundary that is near, so go on.
    slope, first = difference.estimate(), np.nan_to_num(difference.magnitude)
    pending = ~difference.is_smooth & np.isfinite(difference.f) & (size[:, pick] > 0)
    slope[~difference.is_smooth & ~pending] = 0
    slope[np.isnan(difference.f) & np.isfinite(difference.values[1])] = np.inf
    with np.errstate(all="ignore"):
        ordinary = first + np.abs(difference.f) / size[:, pick]
        slack = schedule.slack * np.fmax(reach, np.abs(difference.f)) / size[:, pick]
    # A noisy function is smooth at no step. Then the least mismatch must do.
    best, mismatch = difference.central.copy(), difference.mismatch(slack)
    least = np.where((x == 0) | (size == 0), 1e-20 * size, 1e-13 * np.abs(x))
    vanishes = np.zeros_like(pending)
    while (live := np.flatnonzero(pending.any(axis=1))).size:
        h = np.maximum(h * schedule.ratio, least)
        step = _possible(x[live], h[live])
        values = values_at(live, x[live] + STENCIL * step)
        difference = _Difference(values, step, owner, schedule)
        old, new = slope[live], difference.estimate()
        with np.errstate(all="ignore"):
            # Rounding inside the function need not show in the size of its value.
            hidden = schedule.precision * np.abs(old) * (size[live] / step)[:, pick]
        noise = difference.noise + np.nan_to_num(hidden)
        is_noisy = noise > 0.03 * (ordinary[live] + difference.magnitude)
        is_clear = pending[live] & ~is_noisy
        agrees = (np.abs(new - old) <= noise) & ~difference.is_smooth
        now = difference.mismatch(slack[live])
        # Stop once noise takes over. A bend finer than the step is far larger.
        with np.errstate(all="ignore"):
            own = np.abs(difference.f) + np.abs(best[live] * x[live][:, pick])
            is_close = mismatch[live] * step[:, pick] <= _MAX_NOISE * own
        is_close &= mismatch[live] <= _NOISY_AGREEMENT * np.abs(best[live])
        is_clear &= ~(np.isnan(old) & is_close & (now > mismatch[live]))
        slope[live] = np.where(is_clear & ~agrees, new, old)
        is_better = is_clear & (now < mismatch[live])
        best[live] = np.where(is_better, difference.central, best[live])
        mismatch[live] = np.where(is_better, now, mismatch[live])
        vanishes[live] |= is_clear & (difference.magnitude < 1e-6 * first[live])
        vanishes[live] &= ~(is_clear & (difference.magnitude > 1e-6 * first[live]))
        pending[live] = is_clear & ~difference.is_smooth & (h > least)[live][:, pick]
    slope = np.where(np.isnan(slope) & np.isfinite(mismatch), best, slope)
    # At zero, x³ looks the same at every scale, but its slopes shrink with the step.
    return np.where(np.isnan(slope) & vanishes, 0, slope)


def _possible(x: Array, h: Array) -> Array:
    """Round steps to those that the floats can take. A gap takes none."""
    with np.errstate(invalid="ignore"):
        return np.fmax((x + h) - x, 0)


class _Difference:
    """What one length of step shows."""

    def __init__(
        self, values: Array, h: Array, owner: Array | None, schedule: StepSizes
    ) -> None:
        self.values, self.f, self.owner = values, values[0], owner
        self.n_cells, h = h.shape[1], np.where(h > 0, h, 1)
        h = h if owner is None else h[:, owner]
        with np.errstate(all="ignore"):
            self.changes = (values[1:] - self.f) / h
            ahead, far_ahead, behind, far_behind = self.changes
            even, odd = ahead + behind, ahead - behind
            twist = (far_ahead - far_behind) / 2 - odd
            self.central = odd / 2 - twist / 6
            self.noise = schedule.precision * np.abs(self.f) / h
            # Slopes are judged beside the cell's steepest, and beside rounding.
            self.steepest = self._most(np.fmin(np.abs(ahead), np.abs(behind)))
            allowed, curve = _AGREEMENT * self.steepest + self.noise, np.abs(even)
            bend = np.abs((far_ahead + far_behind) / 2 - 2 * even)
            self.is_smooth = bend <= allowed + 1e-5 * curve
            self.is_smooth &= np.abs(twist) <= allowed + 100 * self.noise + 0.02 * curve
            self.is_smooth &= np.isfinite(self.central)
            self.bend, self.twist = bend, twist

    def _most(self, sizes: Array) -> Array:
        if self.owner is None:
            return np.fmax.reduce(sizes, axis=1, keepdims=True)
        if np.bincount(self.owner).max() == 1:
            return sizes
        most = np.zeros((len(sizes), self.n_cells))
        np.fmax.at(most.T, self.owner, sizes.T)
        return most[:, self.owner]

    @property
    def magnitude(self) -> Array:
        """The steeper side's slope."""
        return np.fmax(np.abs(self.changes[0]), np.abs(self.changes[2]))

    def mismatch(self, slack: Array) -> Array:
        """Return how far the sides disagree, or infinity if that is too far to use."""
        gap = self.bend + np.abs(self.twist)
        return np.where(gap <= _NOISY_AGREEMENT * self.steepest + slack, gap, np.inf)

    def estimate(self) -> Array:
        """Return the slope where the sides agree or only one counts, and else NaN."""
        slope = np.where(self.is_smooth, self.central, np.nan)
        right, left = self.changes[:2], -self.changes[2:]
        # At a boundary one side is flat (a clip, a spline's end) or undefined.
        for (near, far), other in [(right, left), (left, right)]:
            with np.errstate(all="ignore"):
                side, error = 2 * near - far / 2, np.abs(far - 2 * near)
            is_void = ~np.isfinite(other[1]) | (np.abs(other) <= self.noise).all(axis=0)
            allowed = _ONE_SIDED_AGREEMENT * np.fmax(np.abs(side), self.steepest)
            is_straight = np.isfinite(side) & (error <= allowed + self.noise)
            slope = np.where(np.isnan(slope) & is_void & is_straight, side, slope)
        return slope
