"""Size the error bars by the errors on held-out rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax, stdtr, stdtrit

from .._inference._breaks import Breaks
from .._inference._functionals import Functional, split
from .._inference._likelihood import MIN_NOISE
from .._inference._observations import Observations
from .._utils._memory import some_rows
from ..engine._layer import Array
from ._held_out import HeldOut
from ._members import Member

# Errors over their deviations follow Student's law, as the model is itself uncertain.
_FREEDOM = 3
# The log of a factor has Student's prior: near zero, unless the rows say otherwise.
_LOGS, _PRIOR_SCALE, _PRIOR_FREEDOM = np.linspace(-3, 9, 121), 0.25, 3
_NOISE_FACTORS, _MAX_ERRORS = np.geomspace(0.3, 1.5, 10), 2000
# What a row's values say of its derivatives' bars counts this much.
_BORROWED = 0.5
# Noise with a variance below this, in scaled units, is taken for the model's nugget.
_MISFIT = 1e-7
# An output with few held-out rows borrows from the others.
_POOLED_ROWS = 3
# Under noise, at least this share of an error is the model's: rows cannot show its
# bias.
MIN_SHARE = 0.15
# One more observation narrows the bars by this factor at most.
_MAX_NARROWING = 2.5
# Without held-out derivatives, their bars are widened by this.
_UNTESTED = 2.0


class Calibration(NamedTuple):
    """A variance is the model's plus its `nugget`, times the `std_scale` squared.

    Both are (2, m), for the values and then the derivatives. `breaks` add to it, and so
    does a step along an input that `is_constant` in the runs: no curvature is known.
    """

    std_scale: Array
    nugget: Array
    is_constant: Array
    breaks: Breaks

    @classmethod
    def of(
        cls,
        held: HeldOut,
        seen: Observations,
        noise: Array,
        share: Array,
        breaks: Breaks,
    ) -> Calibration:
        """Return the factors at which ±1.96 bars hold 95% of a new row's errors.

        A `share` of each output's noise is taken for the model's nugget.
        """

        def misfit_in(noise: Array, share: Array | float = share) -> Array:
            return noise * np.maximum(_MISFIT / (noise + _MISFIT), share)

        def of_kinds(table: Array) -> Array:
            values, slopes = split(table)
            return np.array([values, slopes.sum(axis=0) / max(len(slopes), 1)])

        own = misfit_in(held.noises)
        local = breaks.variance(seen.functional.take(held.rows), seen.n_outputs, True)
        tables = held.errors**2, held.variances + own, held.noises - own + local
        known = seen.is_measured[held.rows]
        sizes = _relative_sizes(known, *tables)
        tables = tables[0], tables[1] * sizes[seen.functional.kinds], tables[2]
        parts = [split(table) for table in (known, *tables)]
        values, slopes = (_log_likelihoods(*some) for some in zip(*parts, strict=True))
        both = values, slopes + _BORROWED * values
        factors = np.c_[[*map(_factor, both)]] * np.sqrt(sizes)
        factors *= few_runs_factor(split(seen.counts).values)
        # No factor narrows a bar to less than the model's nugget at its own exact runs.
        least = of_kinds(misfit_in(noise, 0)) / factors**2
        nugget = np.maximum(of_kinds(misfit_in(noise)), least)
        return cls(factors, nugget, np.ptp(seen.x, axis=0) == 0, breaks)

    def with_sampling_error(
        self, held: HeldOut, spread: Array, n_added: Array
    ) -> Calibration:
        """Return it wider, if the last `n_added` observations narrowed the bars far.

        `spread` is the final mean variance. Three values may lie on a line by luck.
        """
        before = split(held.variances).values.sum(axis=0) / max(len(held.rows), 1)
        least = before * _MAX_NARROWING ** (-2.0 * n_added)
        factors = np.sqrt(least / (spread + self.nugget[0] + 1e-300)).clip(1)
        return self._replace(std_scale=self.std_scale * factors)

    @classmethod
    def plain(cls, seen: Observations) -> Calibration:
        """Return the one that changes nothing."""
        ones, d = np.ones((2, seen.n_outputs)), seen.x.shape[1]
        return cls(ones, 0 * ones, np.zeros(d, bool), Breaks.none(d))

    def applied(
        self, variances: Array, f: Functional, is_held_out: bool = False
    ) -> Array:
        """Return the calibrated variances of a functional."""
        std_scale, nugget = self.std_scale[f.kinds], self.nugget[f.kinds]
        lengths, steps = (
            f.squared_lengths(),
            (f.x[:, self.is_constant] ** 2).sum(axis=1),
        )
        found = std_scale**2 * (variances + nugget * lengths[..., None])
        # A slope may change by as much as itself while it moves y by one deviation.
        found = found + (np.c_[steps**2 / 4, steps][:, f.kinds] * lengths)[..., None]
        return found + self.breaks.variance(f, std_scale.shape[1], is_held_out)


def few_runs_factor(counts: Array) -> Array:
    """Return the bars' factor for a scale of y that is known from so many runs only."""
    return stdtrit((counts - 1).clip(1), 0.975) / ndtri(0.975)


def by_kind(table: Array, known: Array) -> Array:
    """Return each output's mean over the known values, and over the slopes: (2, m)."""
    sums, counts = (
        np.array([values.sum(axis=0), slopes.sum(axis=(0, 1))])
        for values, slopes in (split(table * known), split(known))
    )
    return sums / counts.clip(1)


def _relative_sizes(
    known: Array, squares: Array, variances: Array, noises: Array
) -> Array:
    """Return each output's share of the factor on the variances, (2, m)."""
    ratios = squares / (variances + noises + 1e-300)
    usual = np.log(by_kind(np.sqrt(ratios), known) + 1e-9)
    # Where noise is most of an error, that says little of the model's.
    counts = by_kind(variances / (variances + noises + 1e-300), known) * known.any(
        axis=1
    ).sum(axis=0)
    centre = (counts * usual).sum(axis=1, keepdims=True) / counts.sum(
        axis=1, keepdims=True
    ).clip(1e-9)
    return np.exp(2 * (usual - centre) * counts / (counts + _POOLED_ROWS))


def sized(
    member: Member, held: HeldOut, seen: Observations, directions: Array
) -> tuple[Member, HeldOut]:
    """Return a member and its unseen rows, with the noise and bars that those show."""
    if member.has_own_variance:
        return member, held
    if not len(held.rows):
        return member.sized(np.ones((2, seen.n_outputs)), member.noise + 1), held
    some = seen.take(held.rows)
    known, kinds = some.is_measured, some.functional.kinds
    # At a run, a fit's residual times that of one without it is the noise's variance.
    residuals = member.mean(some.functional) - some.targets
    totals = by_kind(some.weights * held.errors**2, known)
    noises = by_kind(some.weights * residuals * held.errors, known).clip(0, totals)
    errors = np.maximum(totals - noises, MIN_SHARE * totals)
    gains = errors / by_kind(held.variances, known).clip(1e-200)
    gains[1] = np.where(
        split(known).derivatives.any(axis=(0, 1)), gains[1], _UNTESTED**2 * gains[0]
    )
    # The derivatives' noise is shared out as the member's own residuals are.
    own = member.noise + 1e-100
    usual = own[1 + directions].sum(axis=0) / max(len(directions), 1)
    # An output that no run moves, such as a field's fixed boundary, has no error.
    least = np.where(totals[0] > 0, MIN_NOISE**2 / 100, 1e-100)
    noise = np.vstack([noises[:1], own[1:] * noises[1] / usual.clip(1e-200)]) + least
    scaled = noise[np.append(0, 1 + directions)] / np.where(
        some.weights, some.weights, 1
    )
    held = held._replace(variances=held.variances * gains[kinds], noises=scaled)
    return member.sized(gains, noise), held


def _log_likelihoods(known: Array, *tables: Array) -> Array:
    """Return the log likelihood of each factor.

    The noise gets a factor of its own, or a slight error in it would decide.
    """
    some = some_rows(int(known.sum()), _MAX_ERRORS)
    squares, variances, noises = (table[known][some] for table in tables)
    found = []
    for factor in _NOISE_FACTORS:
        totals = np.exp(2 * _LOGS)[:, None] * variances + factor * noises + 1e-300
        misfits = (_FREEDOM + 1) * np.log1p(squares / totals / _FREEDOM)
        found.append(-(np.log(totals) + misfits).sum(axis=1) / 2)
    # The errors of one row's outputs, and of its derivatives, are far from independent.
    n_rows = np.count_nonzero(known.sum(axis=tuple(range(1, known.ndim))))
    share = known.shape[-1] ** 0.5 * n_rows / max(len(squares), 1)
    return min(share, 1) * np.max(found, axis=0)


def _factor(log_likelihoods: Array) -> float:
    """Return the 95% quantile of a new error, over 1.96 of the model's deviations."""
    spread = np.log1p((_LOGS / _PRIOR_SCALE) ** 2 / _PRIOR_FREEDOM)
    chances = softmax(log_likelihoods - (_PRIOR_FREEDOM + 1) / 2 * spread)
    inside = stdtr(_FREEDOM, np.exp(_LOGS[:, None] - _LOGS)) @ chances
    # The last rows narrow a member's bars by themselves.
    return max(float(np.exp(np.interp(0.975, inside, _LOGS)) / ndtri(0.975)), 1.0)
