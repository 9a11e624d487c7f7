"""Size the error bars by the errors on held-out rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax, stdtr, stdtrit

from .._inference._breaks import Breaks
from .._inference._functionals import Functional, split
from .._inference._observations import Observations
from ..engine._layer import Array
from ._held_out import HeldOut

# Errors over their deviations follow Student's law, as the model is itself uncertain.
_FREEDOM = 8
# The log of a factor has Student's prior: near zero, unless the rows say otherwise.
_LOGS, _PRIOR_SCALE, _PRIOR_FREEDOM = np.linspace(-3, 9, 121), 0.25, 3
_NOISE_FACTORS, _MOST_ERRORS = np.geomspace(0.3, 1.5, 12), 3000
# What a row's derivatives say of its value's bar, and the reverse, counts this much.
_BORROWED = 0.5
# The last stage narrows a member's bars by itself, so a factor below one is weakened.
_NARROWING = 0.75
# Noise with a variance below this, in scaled units, is taken for the model's misfit.
_MISFIT = 1e-7


class Calibration(NamedTuple):
    """A variance is the model's plus its `misfit`, times the `widening` squared.

    Both are (2, m), for the values and then the derivatives. `breaks` add to it, and so
    does a step along an input that `is_constant` in the runs: no curvature is known.
    """

    widening: Array
    misfit: Array
    is_constant: Array
    breaks: Breaks

    @classmethod
    def of(
        cls,
        held: HeldOut,
        seen: Observations,
        noise: Array,
        lost: Array,
        breaks: Breaks,
    ) -> Calibration:
        """Return the factors at which ±1.96 bars hold 95% of a new row's errors.

        Up to the variance `lost` with inputs that a step dropped, noise is misfit too,
        and few observations cannot tell the two apart.
        """
        share = (2 * lost / split(noise).values).clip(seen.scarcity, 1)

        def misfit_in(noise: Array, share: Array | float = share) -> Array:
            return noise * np.maximum(_MISFIT / (noise + _MISFIT), share)

        def by_kind(table: Array) -> Array:
            values, slopes = split(table)
            return np.array([values, slopes.sum(axis=0) / max(len(slopes), 1)])

        own = misfit_in(held.noises)
        local = breaks.variance(seen.functional.take(held.rows), seen.n_outputs, True)
        tables = held.errors**2, held.variances + own, held.noises - own + local
        known, widening = seen.is_measured[held.rows], []
        for j in range(seen.n_outputs):
            parts = [split(table[..., j : j + 1]) for table in (known, *tables)]
            values, slopes = (
                _log_likelihoods(*some) for some in zip(*parts, strict=True)
            )
            # The errors of one row's derivatives are far from independent.
            slopes /= max(np.count_nonzero(split(seen.counts).derivatives[:, j]), 1)
            both = values + _BORROWED * slopes, slopes + _BORROWED * values
            widening.append([*map(_factor, both)])
        factors = np.transpose(widening) * few_runs_factor(split(seen.counts).values)
        # No factor narrows a bar to less than the model's misfit at its own exact runs.
        least = by_kind(misfit_in(noise, 0)) / factors**2
        misfit = np.maximum(by_kind(misfit_in(noise)), least)
        return cls(factors, misfit, np.ptp(seen.x, axis=0) == 0, breaks)

    @classmethod
    def plain(cls, seen: Observations) -> Calibration:
        """Return the one that changes nothing."""
        ones, d = np.ones((2, seen.n_outputs)), seen.x.shape[1]
        return cls(ones, 0 * ones, np.zeros(d, bool), Breaks.none(d))

    def applied(
        self, variances: Array, f: Functional, is_held_out: bool = False
    ) -> Array:
        """Return the calibrated variances of a functional."""
        widening, misfit = self.widening[f.kinds], self.misfit[f.kinds]
        lengths, steps = (
            f.squared_lengths(),
            (f.x[:, self.is_constant] ** 2).sum(axis=1),
        )
        found = widening**2 * (variances + misfit * lengths[..., None])
        # A slope may change by as much as itself while it moves y by one deviation.
        found = found + (np.c_[steps**2 / 4, steps][:, f.kinds] * lengths)[..., None]
        return found + self.breaks.variance(f, widening.shape[1], is_held_out)


def few_runs_factor(counts: Array) -> Array:
    """Return the widening for a scale of y that is known from so many runs only."""
    return stdtrit((counts - 1).clip(1), 0.975) / ndtri(0.975)


def widening_of(known: Array, squares: Array, variances: Array, noises: Array) -> float:
    """Return the factor on some deviations, from the known squared errors."""
    return _factor(_log_likelihoods(known, squares, variances, noises))


def _log_likelihoods(known: Array, *tables: Array) -> Array:
    """Return the log likelihood of each factor.

    The noise gets a factor of its own, or a slight error in it would decide.
    """
    squares, variances, noises = (table[known][:_MOST_ERRORS] for table in tables)
    found = []
    for factor in _NOISE_FACTORS:
        totals = np.exp(2 * _LOGS)[:, None] * variances + factor * noises + 1e-300
        misfits = (_FREEDOM + 1) * np.log1p(squares / totals / _FREEDOM)
        found.append(-(np.log(totals) + misfits).sum(axis=1) / 2)
    return np.max(found, axis=0)


def _factor(log_likelihoods: Array) -> float:
    """Return the 95% quantile of a new error, over 1.96 of the model's deviations."""
    spread = np.log1p((_LOGS / _PRIOR_SCALE) ** 2 / _PRIOR_FREEDOM)
    chances = softmax(log_likelihoods - (_PRIOR_FREEDOM + 1) / 2 * spread)
    inside = stdtr(_FREEDOM, np.exp(_LOGS[:, None] - _LOGS)) @ chances
    factor = float(np.exp(np.interp(0.975, inside, _LOGS)) / ndtri(0.975))
    return max(factor, factor**_NARROWING)
