"""Guess a table's missing cells, since a network needs whole rows.

A row is a centre plus a normal residual, and a missing cell is the conditional mean.
That is done twice: about the mean of all rows, and about that of the row's neighbours.
Each column counts in its own deviation here, whatever units the network has.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._utils._memory import row_chunks
from ..engine._layer import Array
from ._scaling import scale_of_known

# The kept rows are stored with the model, and searched for each fill.
_KEPT_CELLS, _MIN_ROWS, _MAX_ROWS = 500_000, 1000, 5000
# A wider table's residuals are modelled in blocks, which keeps the cost linear.
_BLOCK = 100
_ROUNDS = 8
_NEIGHBOURS = 24
# A neighbour's guessed cell counts for this much of a known one.
_GUESSED = 0.2
# A row's own guesses count for this much in the search for its neighbours.
_TIE_BREAKER = 0.01


def sample_of(X: Array, weights: Array) -> tuple[Array, Array]:
    """Return distinct rows that know something, sorted, and the weight of each."""
    counts = (weights > 0) & ~np.isnan(X).all(axis=1)
    marked = np.where(np.isnan(X[counts]), np.inf, X[counts])
    rows, inverse = np.unique(marked, axis=0, return_inverse=True)
    weights = np.bincount(inverse.ravel(), weights[counts])
    size = min(max(_KEPT_CELLS // X.shape[1], _MIN_ROWS), _MAX_ROWS)
    order = np.random.default_rng(0).permutation(len(rows))
    # A column that is seldom known keeps the first rows that know it.
    knowing = np.isfinite(rows)[order].argmax(axis=0)
    chosen = np.union1d(order[:size], order[knowing])
    rows = np.where(np.isinf(rows[chosen]), np.nan, rows[chosen].astype(float))
    return rows, weights[chosen]


class CellPredictor(NamedTuple):
    """Some raw `rows`, with NaN, and what was learned from them in standard units.

    `anchors` are those rows after the first guess. `overall` and `local` hold the
    precision of each block of the residuals about the two centres.
    """

    rows: Array
    offset: Array
    scale: Array
    anchors: Array
    overall: list[Array]
    local: list[Array]

    @classmethod
    def of(cls, rows: Array, weights: Array) -> CellPredictor:
        """Learn from rows in which each column is known at least once."""
        offset, scale = scale_of_known(rows, ~np.isnan(rows) * weights[:, None])
        z, shares = (rows - offset) / scale, weights / weights.sum()
        overall = _precisions(z, shares)
        first = cls(rows, offset, scale, _conditioned(z, overall), overall, [])
        residuals = z - first._centres(first.anchors, np.isnan(z))
        return first._replace(local=_precisions(residuals, shares))

    def guesses(self, X: Array) -> Array:
        """Return the two completions of each row in raw units, (2, n, d)."""
        z = (X - self.offset) / self.scale
        first = _conditioned(z, self.overall)
        centres = self._centres(first, np.isnan(z))
        second = centres + _conditioned(z - centres, self.local)
        return np.stack([first, second]) * self.scale + self.offset

    def _centres(self, z: Array, gaps: Array) -> Array:
        """Return the mean of each row's neighbours, of which it is never one."""
        anchors, centres = self.anchors, np.empty_like(z)
        counts = np.where(np.isnan(self.rows), _GUESSED, 1)
        k = min(_NEIGHBOURS, len(anchors) - 1)
        powers = anchors**2
        for some in row_chunks(len(z), len(anchors) + (1 + k) * z.shape[1]):
            metric = np.where(gaps[some], _TIE_BREAKER, 1)
            norms = metric @ powers.T + (metric * z[some] ** 2).sum(axis=1)[:, None]
            squares = norms - 2 * (metric * z[some]) @ anchors.T
            squares[squares <= 1e-10 * (1 + norms)] = 1e300
            nearest = np.argpartition(squares, k, axis=1)[:, : k + 1]
            squares = np.take_along_axis(squares, nearest, axis=1)
            # The weights vanish at the last neighbour, so rounding breaks no tie.
            weights = (1 - squares / squares[:, -1:])[:, :, None] ** 2 * counts[nearest]
            total = weights.sum(axis=1) + 1e-6
            centres[some] = (weights * anchors[nearest]).sum(axis=1) / total
        return centres


def _blocks(table: Array) -> list[Array]:
    return np.array_split(table, math.ceil(table.shape[1] / _BLOCK), axis=1)


def _conditioned(residuals: Array, precisions: list[Array]) -> Array:
    """Return the residuals with each NaN replaced by its conditional mean."""
    pairs = zip(_blocks(residuals), precisions, strict=True)
    return np.hstack([_posterior(block, precision)[0] for block, precision in pairs])


def _posterior(
    block: Array, precision: Array, shares: Array | None = None
) -> tuple[Array, Array]:
    """Return the conditional means and, given `shares`, the mean covariance left."""
    gaps, d = np.isnan(block), block.shape[1]
    means, left = np.where(gaps, 0, block), np.zeros(d * d)
    pulls, counts = means @ precision, gaps.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for some in row_chunks(len(alike), count**2):
            i = alike[some, None]
            j = np.nonzero(gaps[alike[some]])[1].reshape(-1, count)
            cells = d * j[:, :, None] + j[:, None]
            covariances = np.linalg.inv(precision.take(cells))
            means[i, j] = -(covariances @ pulls[i, j][:, :, None])[:, :, 0]
            if shares is not None:
                covariances *= shares[i, None]
                left += np.bincount(cells.ravel(), covariances.ravel(), d * d)
    return means, left.reshape(d, d)


def _precisions(residuals: Array, shares: Array) -> list[Array]:
    """Return each block's precision, by expectation–maximisation.

    The ridge is that of a regression of each column on the others, whose coefficients
    have the prior variance 1/d: it follows what the others leave unexplained.
    """
    found, n = [], 1 / (shares @ shares)
    for block in _blocks(residuals):
        d = block.shape[1]
        precision = np.diag(1 / (shares @ np.nan_to_num(block) ** 2 + 1e-6))
        for _ in range(_ROUNDS):
            means, left = _posterior(block, precision, shares)
            ridge = d / (n + d) / np.diag(precision) + 1e-6
            covariance = (shares * means.T) @ means + left + np.diag(ridge)
            precision = np.linalg.inv(covariance)
        found.append(precision)
    return found
