"""Weights that lie decades apart, as those of 1 / σ² do.

Either a few rows are very precise and the others still good, or the light rows are
noise. The weights cannot tell which, but the errors of a quick smoother can.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.stats import chi2

from .._data._problem import Problem
from .._data._scaling import WEIGHT_RANGE
from ..engine._layer import Array
from ._ridge import RidgeFit

# The smoother's random projections, and the rows and outputs that it is fitted to.
_N_PROJECTIONS, _MAX_ROWS, _MAX_OUTPUTS = 64, 2000, 16
# The chance that is left to luck.
_CHANCE = 0.01
# The median of a normal variable's square.
_MEDIAN_SQUARE = 0.455


def _unseen_squares(problem: Problem, weights: Array) -> Array:
    """Return each row's squared error under a smoother that has not seen it."""
    source, rng = problem.source, np.random.default_rng(0)
    d = source.n_inputs
    waves = rng.normal(0, 1 / math.sqrt(d), (d, _N_PROJECTIONS)).astype(source.dtype)
    phases = rng.uniform(0, 2 * math.pi, _N_PROJECTIONS)
    outputs = rng.permutation(len(source.outputs.scale))[:_MAX_OUTPUTS]

    def table(rows: Array) -> tuple[Array, Array]:
        x, y = source.values(problem.index[rows])
        features = np.c_[(z := x.dot(waves)), np.sin(z + phases)]
        return features / math.sqrt(_N_PROJECTIONS), y[:, outputs]

    order = np.argsort(-weights, kind="stable")
    heaviest, *others = np.split(order, range(_MAX_ROWS, len(order), _MAX_ROWS))
    fit = RidgeFit.of(*table(heaviest), weights[heaviest])
    parts = [fit.left_out, *(y - fit(x) for x, y in map(table, others))]
    return (np.vstack(parts) ** 2).mean(axis=1)[order.argsort()]


def with_unit_weight(problem: Problem) -> Problem:
    """Return the rows, with the weight at which their noise is like a model's error.

    It lies between the median weight and the mean.
    """
    if problem.weights is None:
        return problem
    positions = np.flatnonzero(problem.has_value)
    weights = problem.weights[positions]
    if (median := float(np.median(weights))) >= 1 or not np.ptp(weights):
        return problem
    known = problem.subset(positions)
    # The errors of a few heavy rows may be small by luck, which this factor allows for.
    n_heavy = known.n_values
    luck = n_heavy / chi2.ppf(_CHANCE, n_heavy)
    alike, weighted = (
        _unseen_squares(known, w) + 1e-100 for w in (weights**0, weights)
    )
    squares = weighted if luck * weights @ weighted < weights @ alike else alike
    noise = np.median(weights * squares) / _MEDIAN_SQUARE
    error = luck * np.average(squares, weights=weights)
    return problem.in_unit(float(np.clip(noise / error, median, 1)))


def saturated(problem: Problem) -> Problem:
    """Return the rows with a bound on the weight at any one x.

    A fit passes through such a row in any case. More weight would only hide the other
    rows from a gradient descent, and from the folds. Rows at one x keep their ratios.
    """
    most = WEIGHT_RANGE * problem.unit_weight
    if problem.weights is None or problem.weights.max() <= most:
        return problem
    places = problem.places()
    heaviest = np.zeros(places.max() + 1)
    np.maximum.at(heaviest, places, problem.weights)
    weights = problem.weights * (most / heaviest).clip(max=1)[places]
    found = Problem(problem.source, problem.index, weights)
    return found.in_unit(problem.unit_weight / weights.mean())
