"""Rows that a fit has not seen, and what it predicted for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from .._data._gross import is_plateau
from .._inference._budget import FOLD_ROWS, FOLD_SIZE
from .._inference._functionals import split
from .._inference._observations import Observations
from .._inference._posterior import Posterior
from ..engine._layer import Array

_SHARE = 0.15


def numbered(x: Array, groups: Array | None) -> Array:
    """Return the number of each row's group. Without any, runs at one x are one."""
    keys = x if groups is None else groups
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def folds_of(
    observations: Observations, seed: int, groups: Array | None = None
) -> list[Array]:
    """Deal two folds. Without them, each output still has a value.

    A group stays together. A fold is empty if the rows are too few.
    """
    has_value, groups = observations.has_value, numbered(observations.x, groups)
    n_groups = groups.max() + 1
    # A row goes with the scarcest output that it has, as of an expensive simulator.
    scarcity = np.where(has_value, has_value.sum(axis=0), np.inf).min(axis=1)
    strata = np.full(n_groups, np.inf)
    np.minimum.at(strata, groups, scarcity)
    for y, known in zip(observations.values.T, has_value.T, strict=True):
        # A first stage without the one run that shows anything would learn a constant.
        *_, second, first = np.sort(
            np.r_[0, 0, far := np.abs(y - np.median(y[known])) * known]
        )
        if known.sum() > 5 and (first > 3 * second or is_plateau(y[known])):
            strata[groups[far.argmax()]] = np.nan
    most = np.clip(FOLD_SIZE * observations.n_rows // observations.size, *FOLD_ROWS)
    places, rng = np.full(n_groups, -1), np.random.default_rng(seed)
    for stratum in np.unique(strata[~np.isnan(strata)]):
        some = rng.permutation(np.flatnonzero(strata == stratum))
        size = min(max(round(_SHARE * len(some)), 1), most)
        dealt = np.arange(2).repeat(size) if len(some) > 3 else [1] * (len(some) > 1)
        places[some[: len(dealt)]] = dealt
    is_used = observations.weights.any(axis=(1, 2))
    return [np.flatnonzero((places[groups] == fold) & is_used) for fold in range(2)]


class HeldOut(NamedTuple):
    """Some unseen `rows`, and tables of their `errors`, `variances` and `noises`."""

    rows: Array
    errors: Array
    variances: Array
    noises: Array

    @classmethod
    def of(
        cls,
        fit: Posterior,
        observations: Observations,
        rows: Array,
        has_bars: bool = True,
    ) -> HeldOut:
        """Predict some rows. Without bars, which are dear, the variances are zero."""
        some = observations.take(rows)
        if not len(rows):
            return cls(rows, some.targets, some.targets, some.targets)
        errors = fit.mean(some.functional) - some.targets
        variances = fit.variance(some.functional) if has_bars else 0 * errors
        noises = fit.noise / np.where(some.weights, some.weights, 1)
        return cls(rows, errors, variances, noises)

    @classmethod
    def joined(cls, parts: Sequence[HeldOut]) -> HeldOut:
        """Return the rows of several folds."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def mixed(cls, parts: Sequence[HeldOut], weights: Array) -> HeldOut:
        """Return the predictions of a mixture, on the same rows."""
        rows, errors, variances, noises = map(np.array, zip(*parts, strict=True))
        error, noise = (np.tensordot(weights, a, 1) for a in (errors, noises))
        variance = np.tensordot(weights, variances + (errors - error) ** 2, 1)
        return cls(rows[0], error, variance, noise)

    def risk(self, observations: Observations) -> float:
        """Return the outputs' mean log of the values' squared error plus variance."""
        weights = split(observations.weights[self.rows]).values
        squares = split(self.errors**2 + self.variances).values
        totals, is_tested = (weights * squares).sum(axis=0), weights.any(axis=0)
        logs = np.log(totals[is_tested] / weights.sum(axis=0)[is_tested] + 1e-20)
        return float(logs.mean()) if is_tested.any() else 0.0


def held_out_record(
    X: Array, rows: Array, held: Array, earlier: dict[str, Any] | None
) -> dict[str, Any]:
    """Return the rows of X that have predictions and deviations (2, r, m), with those.

    Copies of a row share them, and the rows of an earlier record keep theirs.
    """
    known = X[rows]
    if earlier:
        known, held = (
            np.vstack([earlier["X"], known]),
            np.hstack([earlier["held"], held]),
        )
    distances, nearest = KDTree(known).query(X, distance_upper_bound=1e-150)
    rows = np.flatnonzero(distances == 0)
    return {
        "n_rows": len(X),
        "rows": rows,
        "X": X[rows],
        "held": held[:, nearest[rows]],
    }
