"""Units for a raw table that a few outlying rows do not disturb."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from .._utils._memory import some_rows
from ..engine._layer import Array
from ._scaling import Scale, scale_of_known
from ._tails import medians

# Up to this share of the rows may be outliers, also as one cluster.
OUTLIER_SHARE = 0.05
# An outlier lies this many times as far from the rest as nearly all other rows do.
_OUTLIER_RATIO = 2.0
_MAX_REFERENCE_ROWS, _N_ROUNDS = 500, 2
# The share of the mean variance that is added to each before whitening.
_RIDGE = 0.1
# A squared distance below this, in these units, is rounding.
ROUNDING = 1e-10
# Further out a cell counts by its logarithm, so that none overflows.
_LINEAR_RANGE = 3.0
# The unit of a constant column, as a share of its value. Any change is then unusual.
_CONSTANT_UNIT = 1e-4


class RobustScale(NamedTuple):
    """A scale that is linear over the ordinary rows, and logarithmic beyond them."""

    offset: Array
    scale: Array

    @classmethod
    def of(cls, X: Array, is_indicator: Array) -> tuple[RobustScale, Array]:
        """Return the units of all rows but the outliers, and the mask of those."""
        centre = medians(X)
        ends = np.nanquantile(X, [OUTLIER_SHARE, 1 - OUTLIER_SHARE], axis=0)
        whole = _deviations(X, _CONSTANT_UNIT * np.where(centre, np.abs(centre), 1))
        first = np.where(is_indicator, 1, _deviations(X.clip(*ends), whole))
        is_outlier = _outliers(np.nan_to_num(cls(centre, first).apply(X)))
        scale = np.where(is_indicator, 1, _deviations(X[~is_outlier], first))
        return cls(centre, scale), is_outlier

    def apply(self, X: Array) -> Array:
        """Return rows in these units."""
        with np.errstate(over="ignore"):
            z = Scale(self.offset, _LINEAR_RANGE * self.scale).apply(X)
        return _LINEAR_RANGE * z.clip(-1, 1) * (1 + np.log(np.abs(z).clip(1, 1e300)))


def _deviations(X: Array, fallback: Array) -> Array:
    """Return each column's unit, or the fallback where it does not vary."""
    varies = np.fmax.reduce(X) - np.fmin.reduce(X) > 1e-14 * np.fmax.reduce(np.abs(X))
    found = fallback.copy()
    if varies.any():
        cells = X[:, varies]
        found[varies] = scale_of_known(cells, 1.0 * ~np.isnan(cells)).scale
    return found


class Whitening(NamedTuple):
    """Shrinks vectors along the directions in which some sample of them varies most."""

    factor: Array

    @classmethod
    def of(cls, vectors: Array) -> Whitening:
        """Measure vectors about zero. Time and memory are linear in their length."""
        _, sizes, axes = np.linalg.svd(vectors, full_matrices=False)
        variances = sizes**2 / len(vectors)
        ridge = _RIDGE * variances.sum() / vectors.shape[1] + ROUNDING
        return cls(np.sqrt(1 - np.sqrt(ridge / (variances + ridge)))[:, None] * axes)

    def apply(self, vectors: Array) -> Array:
        """Return them whitened, in the unit of a direction that did not vary."""
        return vectors - vectors @ self.factor.T @ self.factor


def isolation(z: Array) -> Array:
    """Return each row's squared distance from all but a few of the others."""
    reference = z[some_rows(len(z), _MAX_REFERENCE_ROWS)]
    k = min(math.ceil(OUTLIER_SHARE * len(reference)) + 2, len(reference))
    search = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(reference)
    return search.kneighbors(z)[0][:, -1] ** 2


def _outliers(z: Array) -> Array:
    """Return the mask of the rows that are isolated, in the metric of the others."""
    sample = z[some_rows(len(z), 2 * _MAX_REFERENCE_ROWS)]
    whitening = Whitening.of(sample - sample.mean(axis=0))
    for _ in range(_N_ROUNDS):
        squares = isolation(whitening.apply(sample))
        core = sample[squares <= np.quantile(squares, 1 - OUTLIER_SHARE)]
        whitening = Whitening.of(core - core.mean(axis=0))
    squares = isolation(whitening.apply(z))
    usual, edge = np.quantile(squares, [1 - 2 * OUTLIER_SHARE, 1 - OUTLIER_SHARE])
    return squares > max(_OUTLIER_RATIO**2 * usual, edge) + ROUNDING
