"""Test each column of partial derivatives against the values, by the trapezoid rule."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from ..._data._decades import Logarithms
from ..._data._tails import failure_codes, gross_entries
from ...engine._layer import Array
from .._functionals import all_axes
from .._observations import Observations
from ._pilot import Pilot
from ._screen import rms

_MAX_ROWS, SPARE_ROWS = 4000, 5
_NEIGHBOURS = 6
_SWAP_CANDIDATES = 8
# A column is suspect if its factor is this many standard errors outside the band.
_STANDARD_ERRORS = 4.0
# The trapezoid rule is itself off by this much on coarsely sampled functions.
_BAND = (0.7, 1.4)
# A correction that explains less than this share of the changes in y is passed over.
_MIN_SHARE = 0.02
_MIN_ROWS = 3
# A pilot clears a suspect that it misses by less than this share.
_MAX_PILOT_FEATURES, _MIN_MISS = 150, 0.25
# In radians along a segment: the rule follows a slower wave, and none is much faster.
_PHASES = 1.5, 15.0
# The values are explained if no more than this share of their squares is left.
_EXPLAINED = 0.25
# Few runs would let any number of small factors seem right.
_MAX_MENDED_COLUMNS, _MIN_FACTOR, _MIN_EVIDENCE_GAIN = 3, 3.0, 5.0


def tested_rows(n: int) -> Array:
    """Return the rows that the test takes."""
    return np.sort(np.random.default_rng(0).permutation(n)[:_MAX_ROWS])


def _ordinary(x: Array, y: Array, partials: Array) -> tuple[Array, ...]:
    """Return the runs whose values are in range, with any logarithms taken."""
    values, is_repeated = (
        y[:, None],
        (partials == y[:, None]).all(axis=1, keepdims=True),
    )
    gross = gross_entries(values, counts := ~np.isnan(values))
    counts &= ~(gross | failure_codes(values, gross, is_repeated))
    logarithms = Logarithms.chosen(x, values, counts)
    table = logarithms.value(x), y, partials / logarithms.slopes(x)
    return tuple(some[counts[:, 0]] for some in table)


def _are_widespread(slopes: Array) -> Array:
    """Return the mask of the columns whose size does not come from a few rows.

    One run that leaves a plateau, or lies at a thin member, carries no verdict.
    """
    squares = np.nan_to_num(slopes / np.nanmax(np.abs(slopes), 0, initial=1e-300)) ** 2
    return squares.sum(axis=0) ** 2 > _MIN_ROWS * (squares**2).sum(axis=0)


def factors_of_few_runs(x: Array, y: Array, partials: Array) -> Array:
    """Return the suspects' factors, or NaN, from too few runs to estimate them all.

    The rule then runs from the centre to each row, and tests one factor at a time: that
    of all columns, or that of a single one.
    """
    x, y, partials = _ordinary(x, y, partials)
    is_known, found = ~np.isnan(partials), np.full(x.shape[1], np.nan)
    mean = np.nansum(partials, axis=0) / is_known.sum(axis=0).clip(1)
    terms = (np.where(is_known, partials, mean) + mean) / 2 * (x - x.mean(axis=0))
    terms, y = terms - terms.mean(axis=0), y - y.mean()
    lengths = np.linalg.norm(np.nan_to_num(partials) * x.std(axis=0), axis=1)
    can_tell = _are_widespread(np.c_[partials, lengths])
    for _ in range(_MAX_MENDED_COLUMNS * (len(y) >= SPARE_ROWS)):
        ways, miss = np.c_[terms, terms.sum(axis=1)], y - terms.sum(axis=1)
        squares = (ways**2).sum(axis=0).clip(1e-300)
        factors = 1 + (pulls := miss @ ways) / squares
        left = (miss @ miss - pulls**2 / squares).clip(1e-12 * (y @ y) + 1e-300)
        best, rival = np.argsort(left[:-1])[[0, min(1, len(mean) - 1)]]
        gains = (len(y) - 2) / 2 * np.log((miss @ miss + 1e-300) / left)
        is_far = ((factors < 1 / _MIN_FACTOR) | (factors > _MIN_FACTOR)) & can_tell
        is_explained = left[-1] < _EXPLAINED * (y @ y)
        if (
            is_far[-1]
            and is_explained
            and gains[-1] > max(_MIN_EVIDENCE_GAIN, gains[best])
        ):
            return np.where(np.isnan(found), factors[-1], found)
        is_plain = squares[best] > _PHASES[1] ** 2 * (left[best] + y @ y / len(y) ** 2)
        is_plain &= gains[best] > _MIN_EVIDENCE_GAIN + max(
            np.log(len(mean)), gains[rival] * (rival != best)
        )
        if not (is_far[best] and is_plain):
            break
        found[best], terms[:, best] = factors[best], 0
    return found


def column_factors(x: Array, y: Array, partials: Array) -> tuple[Array, ...]:
    """Return one output's factors, their errors, its suspects' factors, and an order.

    The third is NaN where a column is no suspect. The order undoes evident swaps.
    """
    x, y, partials = _ordinary(x, y, partials)
    segments = _most_telling(x, y, partials)
    fit = segments.fit(np.arange(x.shape[1]))
    order = segments.unswapped(fit)
    final, curved = segments.fit(order), segments.fit(order, is_geometric=True)
    is_suspect = final.is_suspect & ~(np.abs(curved.factors - 1) < 0.3)
    is_suspect &= ~((curved.factors - 1) * (final.factors - 1) < 0)
    is_suspect &= _are_widespread(partials)
    if is_suspect.any() and x.shape[1] <= _MAX_PILOT_FEATURES:
        shown = np.where(order == np.sort(order), partials, np.nan)
        shares, frequencies, usual = _misses(x, y, shown, is_suspect)
        # A wave that turns between neighbours leaves no factor, and unexplained values.
        lengths = np.sqrt(np.mean((x[segments.a] - x[segments.b]) ** 2, axis=0))
        phases = frequencies * lengths
        # If most columns are that steep, the runs are too far apart to tell.
        most = _PHASES[1] * max(np.quantile(usual * lengths, 0.5, method="lower"), 1)
        is_vague = np.abs(final.factors) < _STANDARD_ERRORS * final.errors
        is_vague |= final.misfit > _EXPLAINED * (segments.dy @ segments.dy)
        is_wave = (phases > _PHASES[0]) & (phases < most) & is_vague
        is_suspect &= (shares > _MIN_MISS) & ~is_wave
    is_missed = final.is_missed | (final.is_missed.any() and not partials.any())
    suspects = np.where(is_suspect, final.factors, np.nan)
    return *fit[:2], np.where(is_missed, np.inf, suspects), order


def _misses(x: Array, y: Array, partials: Array, hidden: Array) -> tuple[Array, ...]:
    """Return the share of each column that a pilot misses without the hidden ones.

    Also return the frequency of a wave with that slope, and with the column's own,
    whose height is the values' error. The pilot clears a column on whose sharp curves
    the trapezoid rule errs.
    """
    unit, d = np.where(np.ptp(x, axis=0), x.std(axis=0), 1), x.shape[1]
    table = np.c_[y - y.mean(), partials * unit][:, :, None] / (y.std() or 1)
    known, targets = ~np.isnan(table), np.nan_to_num(table)
    shown = 1.0 * (known & np.append(True, ~hidden)[:, None])
    rows = (x - x.mean(axis=0)) / unit
    seen = Observations(rows, all_axes(d), targets, shown, np.ones(d, bool))
    found = rms(Pilot(seen).misses, known)[:, 0]
    sizes, height = rms(targets, known)[1:, 0], max(found[0], 1e-100) * unit
    return found[1:] / sizes.clip(1e-100), found[1:] / height, sizes / height


class _Fit(NamedTuple):
    """A column `is_missed` if it is all zero, and y changes along it."""

    factors: Array
    errors: Array
    misfit: float
    shares: Array
    is_missed: Array

    @property
    def is_suspect(self) -> Array:
        low, high = _BAND
        distance = np.maximum(low - self.factors, self.factors - high)
        matters = np.abs(self.factors - 1) * self.shares > _MIN_SHARE
        return matters & (distance > _STANDARD_ERRORS * self.errors)


def _most_telling(x: Array, y: Array, partials: Array) -> _Segments:
    """Return the segments, short or long, that give the least standard errors."""
    spread = np.ptp(x, axis=0)
    unit = (x - x.mean(axis=0)) / np.where(spread > 0, spread, 1)
    # Rows that have derivatives are each other's neighbours.
    has = np.flatnonzero(np.isfinite(partials).any(axis=1))
    has = has if len(has) > _NEIGHBOURS else np.arange(len(x))
    # Between near rows the noise of Monte Carlo values drowns their difference.
    strides = [s for s in (1, 8, 64) if s == 1 or 4 * s * _NEIGHBOURS < len(has)]
    count = min(strides[-1] * _NEIGHBOURS, len(has) - 1)
    _, near = NearestNeighbors(n_neighbors=count).fit(unit[has]).kneighbors()
    choices = []
    for stride in strides:
        some = has[near[:, stride - 1 :: stride][:, :_NEIGHBOURS]]
        ends = np.stack([np.repeat(has, some.shape[1]), some.ravel()])
        choices.append(_Segments(x, y, partials, np.unique(np.sort(ends, 0), axis=1)))
    # Longer segments bend more, so they have to be clearly better.
    order = np.arange(x.shape[1])
    errors = [2**i * np.median(c.fit(order).errors) for i, c in enumerate(choices)]
    return choices[np.argmin(errors)]


class _Segments:
    """Segments between rows, and the trapezoid rule along them."""

    def __init__(self, x: Array, y: Array, partials: Array, ends: Array) -> None:
        self.a, self.b = a, b = ends
        self.n_rows = len(np.unique(ends))
        self.slopes = (partials[a] + partials[b]) / 2
        # Where a slope falls like a power of x, the geometric mean errs the other way.
        product = partials[a] * partials[b]
        self.geometric = np.where(
            product > 0, np.sign(self.slopes) * np.sqrt(np.abs(product)), self.slopes
        )
        # The rule fails where the slopes at the two ends differ, so those count less.
        bends = np.nan_to_num((partials[a] - partials[b]) * (x[b] - x[a]))
        bends = np.linalg.norm(bends, axis=1)
        weights = 1 / np.hypot(1, bends / (np.median(bends) or np.inf))
        self.dx, self.dy = (x[b] - x[a]) * weights[:, None], (y[b] - y[a]) * weights

    def fit(self, order: Array, is_geometric: bool = False) -> _Fit:
        """Estimate the factors, with column order[j] of the partials taken for j."""
        terms = (self.geometric if is_geometric else self.slopes)[:, order] * self.dx
        # An unknown partial stands in as one constant slope, and so does a zero column.
        unknown, is_zero = np.isnan(terms), ~terms.any(axis=0)
        known = np.where(is_zero, self.dx, np.nan_to_num(terms))
        design = np.hstack([known, (unknown * self.dx)[:, unknown.any(axis=0)]])
        sizes = np.linalg.norm(design, axis=0)
        sizes[sizes == 0] = np.inf
        design /= sizes
        inverse = np.linalg.pinv(design.T @ design, 1e-12, hermitian=True)
        coefficients = inverse @ (design.T @ self.dy)
        residual = self.dy - design @ coefficients
        # Segments that share a row share its error, so errors are summed by row.
        influence = (design * residual[:, None]) @ inverse
        by_row = np.zeros((self.b.max() + 1, design.shape[1]))
        for end in (self.a, self.b):
            np.add.at(by_row, end, influence)
        freedom = self.n_rows / max(self.n_rows - design.shape[1] - 2, 0.5)
        size = np.linalg.norm(self.dy)
        errors = np.sqrt(freedom * (by_row**2).sum(axis=0)) + 1e-9 * size
        # A column that the others can imitate, or that is zero, has no factor.
        is_lost = np.abs(np.einsum("ij,ji->i", inverse, design.T @ design) - 1) > 1e-3
        least = np.maximum(_STANDARD_ERRORS * errors, _MIN_SHARE * size)
        is_missed = is_zero & (~is_lost & (np.abs(coefficients) > least))[: len(order)]
        is_lost[: len(order)] |= is_zero
        factors = np.where(is_lost, np.nan, coefficients / sizes)[: len(order)]
        errors = np.where(is_lost, np.inf, errors / sizes)[: len(order)]
        shares = np.linalg.norm(np.nan_to_num(terms), axis=0) / (size or 1e-300)
        return _Fit(factors, errors, float(residual @ residual), shares, is_missed)

    def _likeliest_swap(self, order: Array, fit: _Fit) -> list[int]:
        """Return the two doubtful columns whose swap leaves the least error."""
        slopes = np.nan_to_num(self.slopes[:, order])
        terms = slopes * self.dx * np.nan_to_num(fit.factors, nan=1)
        residual = self.dy - terms.sum(axis=1)
        free = order == np.arange(len(order))
        doubt = np.nan_to_num(np.abs(fit.factors - 1) / (fit.errors + 1e-100)) * free
        misfits: dict[tuple[int, Any], float] = {}
        for j in np.argsort(-doubt)[: min(free.sum(), _SWAP_CANDIDATES)].tolist():
            left = (residual + terms[:, j])[:, None] + terms
            left -= slopes * self.dx[:, [j]] + slopes[:, [j]] * self.dx
            squares = (left**2).sum(axis=0)
            misfits |= {(j, k): squares[k] for k in np.flatnonzero(free) if k != j}
        return list(min(misfits, key=misfits.__getitem__, default=()))

    def unswapped(self, fit: _Fit) -> Array:
        """Return the order of the columns, with each evident swap undone."""
        order = np.arange(len(fit.factors))
        while pair := self._likeliest_swap(order, fit):
            trial = order.copy()
            trial[pair] = pair[::-1]
            swapped = self.fit(trial)
            gaps = np.abs(swapped.factors[pair] - 1) - 2 * swapped.errors[pair]
            # With no suspect, only a much better fit is evidence.
            share = 1.02 if fit.is_suspect[pair].any() else 0.4
            if not ((gaps <= 0.3).all() and swapped.misfit < share * fit.misfit):
                break
            order, fit = trial, swapped
        return order
