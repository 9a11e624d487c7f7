"""Noise that varies over the region."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..engine._layer import Array
from ._budget import PROFILE_SIZE
from ._functionals import Functional, Split, split
from ._observations import Observations
from ._posterior import Posterior
from ._ridge import RidgeFit

# Noise below this share of an output's deviation is taken to be even.
_MIN_NOISE = 3e-3
_MIN_FREEDOMS, _N_WAVES, _MAX_LEVERAGES = 12, 24, 12
# A profile must beat even noise clearly, on rows that it left out.
_MIN_T_STATISTIC = 2.5
# The variance stays within these multiples of its mean.
_FACTORS = 1e-4, 1e2
_UNTIED = 0.9


class NoiseProfile(NamedTuple):
    """The log variance of the noise, over its mean, as a linear map of some features.

    They are x, the predicted value, and sinusoids of both, so a noise may follow y.
    `matrices` is (2, m, features + 1), for the values and then the derivatives.
    `limits`, (2, 2, m), holds the least and the greatest log variance at the runs.
    """

    waves: Array
    matrices: Array
    limits: Array

    @classmethod
    def of(
        cls, seen: Observations, weights: Array, fit: Posterior
    ) -> NoiseProfile | None:
        """Return the profile of a fit's residuals, or None if their size is even.

        The fit has `seen` observations, which had these `weights` before any profile.
        """
        if (fit.noise < _MIN_NOISE**2).all():
            return None
        rows = seen.sample(max(PROFILE_SIZE, 60 * seen.size // seen.n_rows))
        seen, weights = seen.take(rows), weights[rows]
        mean, d = fit.mean(seen.functional), seen.x.shape[1]
        # Leverages are expensive, and only a row's sum counts, so some stand for the
        # rest.
        (x, v, _), end = seen.functional, 1 + _MAX_LEVERAGES
        variances = fit.variance(Functional(x, v[:, :_MAX_LEVERAGES]))
        leverages = np.empty(mean.shape)
        leverages[:, :end] = variances * (seen.weights / fit.noise)[:, :end]
        leverages[:, end:] = leverages[:, 1:end].sum(axis=1)[:, None] / _MAX_LEVERAGES
        counts = seen.is_measured & (fit.noise >= _MIN_NOISE**2)
        freedoms = (1 - leverages).clip(0) * counts
        squares = (mean - seen.targets) ** 2 * weights / fit.noise * counts
        waves = np.random.default_rng(0).normal(0, 1, (d + 2, _N_WAVES))
        matrices = np.zeros((2, seen.n_outputs, d + 2 + _N_WAVES))
        limits = np.zeros((2, 2, seen.n_outputs))
        for j in range(seen.n_outputs):
            features = _features(waves, seen.x, mean[:, 0, j])
            sums = [
                (table[:, 0, j], table[:, 1:, j].sum(axis=1))
                for table in (squares, freedoms)
            ]
            # Values and derivatives often share a profile, and learn it as one.
            joint = _fitted(features, np.add(*sums[0]), np.add(*sums[1]), 0)
            for kind, (square, freedom) in enumerate(zip(*sums, strict=True)):
                first = (
                    joint if _lead(features @ joint, square, freedom) > 1 else 0 * joint
                )
                found = first + _fitted(features, square, freedom, features @ first)
                logs = (features @ found).clip(-30, 30)
                found[-1] -= (level := math.log(np.exp(logs).mean()))
                matrices[kind, j] = found
                limits[:, kind, j] = logs.min() - level, logs.max() - level
        limits = limits.clip(*np.log(_FACTORS))
        return cls(waves, matrices, limits) if matrices.any() else None

    def factors(self, x: Array, fit: Posterior) -> Split:
        """Return the variances over their means."""
        values = split(fit.mean(Functional.values(x))).values
        logs = [
            _features(self.waves, x, y) @ self.matrices[:, j].T
            for j, y in enumerate(values.T)
        ]
        return split(np.exp(np.stack(logs, axis=2).clip(*self.limits)))

    def applied(self, observations: Observations, fit: Posterior) -> Observations:
        """Return observations with the profile in their weights."""
        factors, weights = (
            self.factors(observations.x, fit),
            observations.weights.copy(),
        )
        # Tied values, as of a payoff, have skewed noise: weights that follow it bias.
        for j, (y, known) in enumerate(
            zip(observations.values.T, observations.has_value.T, strict=True)
        ):
            if len(np.unique(y[known])) < _UNTIED * known.sum():
                factors.values[:, j] = factors.derivatives[..., j] = 1
        weights[:, 0] /= factors.values
        weights[:, 1:][:, observations.is_target] /= factors.derivatives
        return observations._replace(weights=weights)


def _features(waves: Array, x: Array, y: Array) -> Array:
    z = np.c_[x / math.sqrt(x.shape[1]), y, np.ones(len(x))]
    sinusoids = np.sin(z @ waves) / math.sqrt(_N_WAVES)
    return np.c_[z[:, :-1], sinusoids, z[:, -1]]


def _costs(logs: Array, squares: Array, freedoms: Array) -> Array:
    """Return minus each row's log likelihood, at the best common level."""
    logs = logs.clip(-30, 30)
    level = max(np.sum(squares * np.exp(-logs)) / freedoms.sum(), 1e-300)
    return (freedoms * (logs + math.log(level)) + squares * np.exp(-logs) / level) / 2


def _lead(
    logs: Array, squares: Array, freedoms: Array, rival: Array | int = 0
) -> float:
    """Return by how many standard errors some log variances beat others."""
    if freedoms.sum() < _MIN_FREEDOMS:
        return 0.0
    gains = _costs(0 * logs + rival, squares, freedoms) - _costs(
        logs, squares, freedoms
    )
    return float(gains.sum() / math.sqrt(max(len(gains) * gains.var(), 1e-9)))


def _fitted(
    features: Array, squares: Array, freedoms: Array, offset: Array | int
) -> Array:
    """Return a gamma regression's coefficients, or zeros unless it clearly helps."""
    none, rows = np.zeros(features.shape[1]), freedoms > 1e-3
    if not freedoms.sum() >= _MIN_FREEDOMS:
        return none
    x, squares, freedoms = features[rows, :-1], squares[rows], freedoms[rows]
    offset = np.broadcast_to(offset, rows.shape)[rows]
    ratios = squares / freedoms * np.exp(-np.clip(offset, -30, 30))
    logs = np.full(len(x), math.log(np.average(ratios, weights=freedoms) + 1e-300))
    for _ in range(8):
        # Fisher's scoring. One large residual may move a step only so far.
        working = logs + (ratios * np.exp(-logs) - 1).clip(max=8)
        fit = RidgeFit.of(x, working[:, None], freedoms)
        logs = fit(x)[:, 0]
    unseen = working - fit.left_out[:, 0]
    if _lead(offset + unseen, squares, freedoms, offset) < _MIN_T_STATISTIC:
        return none
    return np.append(fit.matrix, fit.bias)
