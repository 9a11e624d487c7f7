"""Rows that a fit has not seen, and what it predicted for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from .._data._problem import Problem
from .._data._splitter import Splitter
from .._inference._budget import MAX_FOLD_ROWS
from .._inference._functionals import split
from .._inference._observations import Observations
from .._inference._posterior import Posterior
from ..engine._layer import Array

_N_FOLDS = 5
# The log score is Student's, with this freedom. No error counts as less than this.
_FREEDOM, _MIN_ERROR = 8, 1e-7
# A row's derivatives count this much beside its values.
_OF_DERIVATIVES = 0.5
# Before any rows, two models' log scores of one are taken to differ by this deviation.
_USUAL_GAP, _PRIOR_ROWS = 1.5, 2
# An unseen row's error is the model's too, however precise the row is.
MAX_WEIGHT = 10.0
# A fit has broken down if it misses its own rows by far more than a fit without them
# did, and by a share of the outputs' deviation.
BREAKDOWN_RATIO, _MIN_MISS = 2.5, 0.01


def groups_of(problem: Problem) -> Array:
    """Return a label for each run's group. Without any, runs at one x are one."""
    return problem.places() if problem.groups is None else problem.groups


def folds_of(seen: Observations, seed: int, groups: Array) -> list[Array]:
    """Return some folds, each of which leaves every output a value."""
    has_value, rng = seen.has_value, np.random.default_rng(seed)
    # A row goes with the scarcest output that it has, as of an expensive simulator.
    scarcity = np.where(has_value, has_value.sum(axis=0), np.inf).min(axis=1)
    labels = np.where(seen.weights.any(axis=(1, 2)), groups, -1)
    count = max(_N_FOLDS, math.ceil(seen.n_rows / MAX_FOLD_ROWS))
    splitter = Splitter(labels, np.unique(scarcity, return_inverse=True)[1])
    left = has_value.sum(axis=0)
    folds = splitter.folds(count, rng, _N_FOLDS) if seen.n_rows > 2 else []
    return [fold for fold in folds if (has_value[fold].sum(axis=0) < left).all()]


class HeldOut(NamedTuple):
    """Some unseen `rows`, and tables of their `errors`, `variances` and `noises`."""

    rows: Array
    errors: Array
    variances: Array
    noises: Array

    @classmethod
    def of(
        cls, fit: Posterior, seen: Observations, rows: Array, noise: Array
    ) -> HeldOut:
        """Predict some rows, whose channels have this noise."""
        some = seen.take(rows)
        if not len(rows):
            return cls(rows, some.targets, some.targets, some.targets)
        errors = fit.mean(some.functional) - some.targets
        noises = noise / np.where(some.weights, some.weights, 1)
        return cls(rows, errors, fit.variance(some.functional), noises)

    @classmethod
    def mixed(cls, parts: Sequence[HeldOut], weights: Array) -> HeldOut:
        """Return a mixture's predictions of the same rows. Weights are (parts, m)."""
        rows, errors, variances, noises = map(np.array, zip(*parts, strict=True))
        shares = weights[:, None, None]
        error, noise = ((shares * a).sum(axis=0) for a in (errors, noises))
        variance = (shares * (variances + (errors - error) ** 2)).sum(axis=0)
        return cls(rows[0], error, variance, noise)

    def share_left(self, fit: Posterior, seen: Observations, least: float) -> Array:
        """Return the squared errors of a fit that has seen the rows, over these."""
        some = seen.take(self.rows).values_alone()
        both = fit.mean(some.functional) - some.targets, self.errors[:, :1]
        now, before = ((some.weights * errors**2).mean(axis=(0, 1)) for errors in both)
        return (now + least**2) / (before + least**2)

    def refutes(self, fit: Posterior, seen: Observations) -> bool:
        """Tell whether a fit that has seen the rows has broken down."""
        if not len(self.rows):
            return False
        return bool(
            np.log(self.share_left(fit, seen, _MIN_MISS)).mean()
            > 2 * math.log(BREAKDOWN_RATIO)
        )

    def log_scores(
        self, seen: Observations, spread: Array | float
    ) -> tuple[Array, Array]:
        """Return minus the log density of each row's values and derivatives, (2, r, m).

        Half of a variance is the model's own, and half is even. They are brought to the
        size of the errors, as the calibration will do. Also return each score's share:
        each output counts alike, however few rows have it.
        """
        weights = (seen.weights * seen.is_measured)[self.rows].clip(max=MAX_WEIGHT)
        squares, variances, counts = (
            np.array([values, slopes.sum(axis=1)])
            for values, slopes in (
                split(weights * (self.errors**2 + _MIN_ERROR**2)),
                split(weights * (self.variances + self.noises)),
                split(weights > 0),
            )
        )
        shares = (counts > 0) / (counts > 0).sum(axis=1, keepdims=True).clip(1)
        usual, mean = (
            (shares * a).sum(axis=1, keepdims=True) + 1e-300
            for a in (squares, variances)
        )
        totals = usual * (1 + variances / mean) / 2
        scores = np.log(totals) + (_FREEDOM + 1) * np.log1p(squares / totals / _FREEDOM)
        scores += np.log1p(spread / usual[0])
        return scores / 2, shares

    def losses(self, seen: Observations, spread: Array | float) -> Array:
        """Return each row's log score, with the mean of the outputs' as their mean."""
        scores, shares = self.log_scores(seen, spread)
        n_tested = shares.any(axis=1).sum(axis=1).clip(1)[:, None]
        values, slopes = (scores * shares).sum(axis=2) * len(self.rows) / n_tested
        return values + _OF_DERIVATIVES * slopes

    def with_even_bars(self, seen: Observations) -> HeldOut:
        """Return it with bars that follow the weights alone."""
        noises = 1 / seen.weights[self.rows].clip(1e-9)
        return self._replace(variances=0 * self.errors, noises=noises)

    def output_losses(self, seen: Observations, spread: Array | float) -> Array:
        """Return each output's mean log score."""
        values, slopes = np.multiply(*self.log_scores(seen, spread)).sum(axis=1)
        return values + _OF_DERIVATIVES * slopes


def lead_in_score(own: Array, other: Array, weights: Array) -> float:
    """Return by how many standard errors a log score leads, on the same rows."""
    gains = (other - own)[0]
    squares = ((gains - gains.mean()) ** 2).sum() + _PRIOR_ROWS * _USUAL_GAP**2
    return float(
        gains.mean() / math.sqrt(squares / (len(gains) - 1 + _PRIOR_ROWS) / len(gains))
    )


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
