"""Kinks and jumps: neighbouring runs whose values and slopes fit no smooth curve.

Along a segment, the trapezoid rule misses a smooth function by little. A kink can add
up to half the change in slope to that defect, and any more is a jump.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from ..engine._layer import Array
from ._budget import BREAK_ROWS, MAX_BREAKS_PER_OUTPUT, MAX_SEARCHED_OUTPUTS
from ._functionals import Functional, all_axes, split
from ._observations import Observations
from ._posterior import Posterior

_MIN_ROWS, _MIN_SEGMENTS = 10, 3
# A defect is set against the segments at both ends, which noise would raise too, and
# against the output's deviation.
_MIN_DEFECT_RATIO, _MIN_DEFECT = 25.0, 0.02
# An output breaks if this share of its large defects stands out.
_STANDING_OUT = 0.25
# An output jumps if it does so by this share of its deviation, in this share of its
# odd segments. A sharp bend feigns a jump in a few.
_MIN_JUMP, _JUMPING = 0.2, 0.4
# A model has followed a smooth bend if a quintic gives this share of it, and it misses
# the ends by no more than this share of the defect.
_SHARP, _MISSED = 0.02, 0.03
# A break may lie beside its segment, where the way to both ends is this much longer.
_DETOUR = 0.4
# A model rounds a kink by this share of its bend, within this share of its segment.
_ROUNDING, _BAND = 0.05, 0.12
# The chance that a model has not changed regime where the tangent planes do.
_OTHER_REGIME = 0.02
# A run is as good as on a kink if it is nearer to it than this share of a row's way.
_NEAR_KINK = 0.7
_STEPS = np.linspace(0, 1, 17)


class Breaks(NamedTuple):
    """Segments between two `ends` (2, s, d) along which one of the `outputs` breaks.

    `gaps`, (s, 1 + d), is the difference of the two ends' tangent planes, which is zero
    at a kink. `jumps` is the least jump, and zero if the output only bends. `runs` has
    all rows, if there is a segment.
    """

    ends: Array
    outputs: Array
    gaps: Array
    jumps: Array
    runs: Array

    @classmethod
    def of(cls, seen: Observations, fit: Posterior | None = None) -> Breaks:
        """Find them. A `fit` gives unknown slopes, and clears steep, smooth bends."""
        d = seen.x.shape[1]
        if seen.n_outputs > MAX_SEARCHED_OUTPUTS:
            return cls.none(d)
        seen = seen.take(seen.sample(BREAK_ROWS * seen.size, BREAK_ROWS))
        slopes = np.full((seen.n_rows, d, seen.n_outputs), np.nan)
        if fit:
            slopes = fit.mean(Functional(seen.x, all_axes(d), has_values=False))
        given = slopes
        if seen.is_jacobian:
            known = split(seen.is_measured).derivatives
            given = np.where(known, split(seen.targets).derivatives, slopes)
        found = [cls.none(d)]
        for j in range(seen.n_outputs):
            rows = seen.has_value[:, j] & np.isfinite(given[..., j]).all(axis=1)
            x, y, g = seen.x[rows], seen.values[rows, j], given[rows, :, j]
            if len(x) < _MIN_ROWS:
                continue
            pairs, bends, defects = _odd_segments(x, y, g, seen.is_switch)
            is_kept = np.ones(len(bends), bool)
            if fit and len(bends):
                first, step = x[pairs[0]], x[pairs[1]] - x[pairs[0]]
                path = (first[:, None] + _STEPS[:, None] * step[:, None]).reshape(-1, d)
                curves = fit.mean(Functional.values(path))[..., j].reshape(
                    len(step), -1
                )
                slips = ((slopes[rows, :, j] - g)[pairs] * step).sum(axis=2)
                misses = np.abs(curves[:, [0, -1]].T - y[pairs]) + np.abs(slips)
                is_kept = _beyond(curves, 5) > _SHARP * _beyond(curves, 1)
                is_kept |= misses.max(axis=0) > _MISSED * defects
            if (count := is_kept.sum()) >= _MIN_SEGMENTS:
                kept = np.argsort(-defects * is_kept)[
                    : min(count, MAX_BREAKS_PER_OUTPUT)
                ]
                jumps, pairs = (defects - bends / 2).clip(0)[kept], pairs[:, kept]
                is_jump = jumps > np.maximum(bends[kept], _MIN_JUMP)
                jumps *= is_jump.sum() >= max(_MIN_SEGMENTS, _JUMPING * len(kept))
                # A run on the front itself shows that it is only steep.
                jumps *= bends[kept].max() < 2 * jumps.max()
                planes = np.c_[y - (g * x).sum(axis=1), g][pairs]
                found.append(
                    cls(x[pairs], 0 * kept + j, planes[1] - planes[0], jumps, x[:0])
                )
        ends, *rest = zip(*found, strict=True)
        joined = cls(np.hstack(ends), *map(np.concatenate, rest))
        return joined._replace(runs=seen.x) if found[1:] else joined

    @classmethod
    def none(cls, d: int) -> Breaks:
        """Return no segments."""
        ends, gaps = np.empty((2, 0, d)), np.empty((0, 1 + d))
        return cls(ends, np.empty(0, int), gaps, np.empty(0), ends[0])

    def jumping(self) -> Array:
        """Return the outputs that clearly jump."""
        return np.unique(self.outputs[self.jumps > 0])

    def variance(self, f: Functional, m: int, is_held_out: bool = False) -> Array:
        """Return the variance that comes of not knowing where a break lies.

        It is zero at a run, unless that `is_held_out`.
        """
        found = np.zeros((len(f.x), 2, m))
        for j in np.unique(self.outputs):
            own = self.outputs == j
            first, second = self.ends[:, own]
            lengths = np.linalg.norm(second - first, axis=1)
            a, b = cdist(f.x, first), cdist(f.x, second)
            shares = np.exp(-((((a + b) / lengths - 1) / _DETOUR) ** 2))
            if not is_held_out:
                shares *= (4 * a * b / (a + b) ** 2) ** 2
            gaps, jumps = self.gaps[own], self.jumps[own]
            bends = np.abs((gaps[:, 1:] * (second - first)).sum(axis=1)) + 1e-12
            if not jumps.any():  # A kink lies near where the tangent planes meet.
                apart = (gaps[:, 0] + f.x @ gaps[:, 1:].T) / bends
                shares /= 1 + (apart / _BAND) ** 2
                # If a row's nearest run lies there or beyond, its regime may differ.
                nearest = self.runs[cdist(f.x, self.runs).argmin(axis=1)]
                there = (gaps[:, 0] + nearest @ gaps[:, 1:].T) / bends
                is_past = apart * there < _NEAR_KINK * apart**2
                nearness = ((a + b).min(axis=1, keepdims=True) / (a + b)) ** 8
                nearness *= is_past / nearness.sum(axis=1, keepdims=True)
                found[:, 0, j] = _OTHER_REGIME * (nearness * (apart * bends) ** 2).sum(
                    1
                )
            sizes = jumps / 2 + _ROUNDING * bends, (jumps + bends / 2) / lengths
            # The shortest segments near a row place the break best.
            weights = shares * (lengths.min() / lengths) ** 8 + 1e-300
            mean = weights @ np.square(sizes).T / weights.sum(axis=1, keepdims=True)
            found[:, :, j] += shares.max(axis=1, keepdims=True) * mean
        return found[:, f.kinds] * f.squared_lengths()[..., None]


def off_plateau(seen: Observations) -> Array:
    """Return the outputs with one value at many runs, and others at only a few."""
    found = []
    for j, (y, known) in enumerate(zip(seen.values.T, seen.has_value.T, strict=True)):
        n_off = np.count_nonzero(y[known] != np.median(y[known]))
        if 0 < n_off <= min(_MIN_SEGMENTS, known.sum() / _MIN_ROWS):
            found.append(j)
    return np.array(found, int)


def _odd_segments(
    x: Array, y: Array, g: Array, is_switch: Array
) -> tuple[Array, Array, Array]:
    """Return the pairs of rows (2, s) that stand out, their bends and defects."""
    n, d = x.shape
    search = NearestNeighbors(n_neighbors=min(2 * d + 2, 10, n - 1)).fit(x)
    lengths, near = search.kneighbors()
    steps = x[near] - x[:, None]
    here, there = (g[:, None] * steps).sum(axis=2), (g[near] * steps).sum(axis=2)
    defects = np.abs(y[near] - y[:, None] - (here + there) / 2)
    # A long segment has a large defect on any curve.
    rates = defects / lengths.clip(1e-9) ** 2
    calm = np.quantile(rates, 0.25, axis=1)
    is_large = (defects > _MIN_DEFECT) & (lengths > 0)
    is_odd = is_large & (
        rates > _MIN_DEFECT_RATIO * np.maximum(calm[:, None], calm[near])
    )
    is_large &= ~steps[..., is_switch].any(axis=2)  # No curve joins two categories.
    is_odd &= is_large
    if is_odd.any():
        is_large &= defects >= np.median(defects[is_odd]) / 2
        # Noise gives many large defects, of which a few stand out by chance.
        is_break = (is_odd & is_large).sum() >= _STANDING_OUT * is_large.sum()
        is_odd |= is_large & (
            rates > _MIN_DEFECT_RATIO * np.minimum(calm[:, None], calm[near])
        )
        is_odd &= is_break
    rows, places = np.nonzero(is_odd)
    pairs = np.sort([rows, near[rows, places]], axis=0)
    pairs, firsts = np.unique(pairs, return_index=True, axis=1)
    odd = rows[firsts], places[firsts]
    return pairs, np.abs(there - here)[odd], defects[odd]


def _beyond(curves: Array, degree: int) -> Array:
    """Return how far each curve departs from a polynomial."""
    basis = np.linalg.qr(np.vander(2 * _STEPS - 1, degree + 1))[0]
    return np.abs(curves - curves @ basis @ basis.T).max(axis=1)
