"""Rows that a fit has not seen, and what it predicted for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from .._data._gross import is_plateau
from .._data._problem import Problem
from .._data._splitter import Splitter
from .._inference._budget import FOLD_ROWS, FOLD_SIZE
from .._inference._functionals import split
from .._inference._observations import Observations
from .._inference._posterior import Posterior
from ..engine._layer import Array

_SHARE = 0.15


def groups_of(problem: Problem) -> Array:
    """Return a label for each run's group. Without any, runs at one x are one."""
    return problem.places() if problem.groups is None else problem.groups


def two_folds(observations: Observations, seed: int, groups: Array) -> list[Array]:
    """Return two small folds, which are empty if the rows are too few.

    Without them, each output still has a value.
    """
    has_value, rng = observations.has_value, np.random.default_rng(seed)
    # A row goes with the scarcest output that it has, as of an expensive simulator.
    scarcity = np.where(has_value, has_value.sum(axis=0), np.inf).min(axis=1)
    classes = np.unique(scarcity, return_inverse=True)[1]
    is_used, kept = observations.weights.any(axis=(1, 2)), []
    for y, known in zip(observations.values.T, has_value.T, strict=True):
        # A first stage without the one run that shows anything would learn a constant.
        *_, second, first = np.sort(
            np.r_[0, 0, far := np.abs(y - np.median(y[known])) * known]
        )
        if known.sum() > 5 and (first > 3 * second or is_plateau(y[known])):
            kept.append(groups[far.argmax()])
    most = np.clip(FOLD_SIZE * observations.n_rows // observations.size, *FOLD_ROWS)
    labels = np.where(is_used & ~np.isin(groups, kept), groups, -1)
    return Splitter(labels, classes).holdouts(_SHARE, rng, 2, most)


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
