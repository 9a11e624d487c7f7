"""Weigh the members of many outputs, and size their error bars, by held-out rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._inference._functionals import split
from ..._inference._observations import Observations
from ..._utils._memory import some_rows
from ...engine._layer import Array
from .._calibration import Calibration, few_runs_factor, widening_of
from .._committee import Committee, blend_of
from .._held_out import HeldOut
from ._members import ReducedMember

# Under this share of the held-out squared error, noise cannot be told from misfit.
_CLEAR_NOISE = 0.5
# Under noise, at least this share is the model's: the rows cannot show its bias.
_LEAST_SHARE = 0.15
# Held-out derivatives size their own bars. Without any, those are widened by this.
_UNTESTED = 2.0


class Weighed(NamedTuple):
    """A committee, its calibrated `held` predictions, and some variances.

    `noises` is (2, m), of values and of derivatives, and `errors` (m,) is the model's.
    """

    committee: Committee
    held: HeldOut
    noises: Array
    errors: Array


def _mean(table: Array, weights: Array) -> Array:
    """Return each output's mean over the values, and over the derivatives: (2, m)."""
    sums, counts = (
        np.array([values.sum(axis=0), slopes.sum(axis=(0, 1))])
        for values, slopes in (split(table * (weights > 0)), split(weights > 0))
    )
    return sums / counts.clip(1)


def _sized(
    member: ReducedMember, held: HeldOut, weights: Array, kinds: Array
) -> tuple[ReducedMember, HeldOut]:
    """Bring a member's variances to the size of its errors, so that members can mix."""
    squares, variances = (
        _mean(table, weights).sum(axis=1) for table in (held.errors**2, held.variances)
    )
    gains = np.where(variances > 0, squares / variances.clip(1e-200), np.nan)
    gains = np.nan_to_num(gains, nan=np.nan_to_num(gains[0], nan=1) * _UNTESTED**2)
    sized = held._replace(variances=held.variances * gains[kinds, None])
    return replace(member, gains=gains), sized


def weighed(
    members: Sequence[ReducedMember], folds: Sequence[HeldOut], tested: Observations
) -> Weighed:
    """Return the committee of members that were fitted to all rows."""
    seen = tested.take(folds[0].rows)
    weights, f, m = seen.weights, seen.functional, tested.n_outputs
    # At a run, a fit's residual times that of one without it is the noise's variance.
    products = [
        _mean(weights * (member.mean(f) - seen.targets) * held.errors, weights)
        for member, held in zip(members, folds, strict=True)
    ]
    pairs = [
        _sized(*pair, weights, f.kinds) for pair in zip(members, folds, strict=True)
    ]
    shares = blend_of([held for _, held in pairs], weights)
    held = HeldOut.mixed([held for _, held in pairs], shares)
    totals = _mean(weights * held.errors**2, weights)
    noises = np.min(products, axis=0).clip(0, totals)
    clear = noises * (noises > _CLEAR_NOISE * totals)
    errors = np.maximum(totals - clear, _LEAST_SHARE * totals)
    variances = _mean(held.variances, weights)
    gains = np.where(totals > 0, errors / variances.clip(1e-200), 1)
    # The sizes are each output's own, and the tails are common to all.
    some = some_rows(m, 40)
    tables = (
        (weights > 0) & (totals[f.kinds] > 1e-18),
        held.errors**2,
        held.variances * gains[f.kinds],
        clear[f.kinds] / np.where(weights, weights, 1),
    )
    parts = zip(*(split(table[..., some]) for table in tables), strict=True)
    tails = [widening_of(*part) for part in parts]
    widening = (
        np.sqrt(gains) * np.c_[tails] * few_runs_factor(split(tested.counts).values)
    )
    calibration = Calibration.plain(tested)._replace(widening=widening)
    kept = [
        replace(member, value_noise=noises[0])
        for (member, _), share in zip(pairs, shares, strict=True)
        if share
    ]
    held = held._replace(variances=held.variances * widening[f.kinds] ** 2)
    committee = Committee(kept, shares[shares > 0], calibration)
    return Weighed(committee, held, noises, errors[0])


def untested(member: ReducedMember, tested: Observations) -> Weighed:
    """Return the committee of runs too few to hold one out. Its bars say so."""
    m, none = tested.n_outputs, np.empty(0, int)
    doubt = few_runs_factor(split(tested.counts).values) * np.c_[[1, _UNTESTED]]
    calibration = Calibration.plain(tested)._replace(widening=doubt, misfit=doubt**0)
    committee = Committee([member], np.ones(1), calibration)
    held = HeldOut.of(member, tested, none)
    return Weighed(committee, held, np.zeros((2, m)), doubt[0] ** 2)
