"""Columns that span decades, and are better taken by their logarithm."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ..engine._layer import Array
from ._rough_evidence import rough_evidence
from ._scaling import Columns, scale_of_known

_FEWEST_ROWS, _MOST_ROWS, _MOST_TRIED = 5, 200, 16


class Logarithms(NamedTuple):
    """The logarithm of each column with a positive floor, and the others as they are.

    Below its floor a logarithm goes on as its tangent, so every row has an image.
    """

    floors: Array

    @classmethod
    def of_wide(cls, X: Array, n_decades: float = 2.0) -> Logarithms:
        """Take each column ≥ 0 whose middle four fifths span so many decades."""
        floors = np.zeros(X.shape[1])
        is_positive = (X >= 0).all(axis=0) & ((X > 0).mean(axis=0) > 0.75)
        for j in np.flatnonzero(is_positive):
            column = X[X[:, j] > 0, j].astype(float)
            low, middle, high = np.quantile(np.log10(column), [0.1, 0.5, 0.9])
            # Among few even cells, one may lie near zero by chance.
            if high - low >= n_decades and high - middle >= n_decades / 4:
                floors[j] = column.min() / 10
        return cls(floors)

    @classmethod
    def chosen(
        cls,
        X: Array,
        Y: Array,
        counts: Array,
        n_decades: float = 2.0,
        margin: float = 0.0,
    ) -> Logarithms:
        """Take the wide columns whose logarithm adds `margin` to the log evidence."""
        none = cls(np.zeros(X.shape[1]))
        known = counts & ~np.isnan(Y)
        rows = np.random.default_rng(0).permutation(np.flatnonzero(known.any(axis=1)))
        x, firsts = np.unique(X[rows[:_MOST_ROWS]], axis=0, return_index=True)
        if len(x) < _FEWEST_ROWS:
            return none
        y, known = Y[rows[firsts]].astype(float), known[rows[firsts]]
        best = cls.of_wide(x, n_decades)
        if not best.floors.any():
            return none
        y = np.where(known, y, 0)[:, known.any(axis=0)]
        known = known[:, known.any(axis=0)]
        y = scale_of_known(y, 1.0 * known).apply(y) * known

        def evidence(logarithms: Logarithms) -> float:
            z = logarithms.value(x)
            z = Columns.of(z, None).separate_scale().apply(z)
            return rough_evidence(cdist(z, z, "sqeuclidean") / z.shape[1], y)

        score = evidence(best)
        for j in np.flatnonzero(best.floors)[:_MOST_TRIED]:
            rival = cls(np.where(np.arange(x.shape[1]) == j, 0, best.floors))
            if (found := evidence(rival)) > score - margin:
                best, score = rival, found
        if score <= evidence(none) + margin:
            return none
        # Rows outside the sample may lie lower.
        wide = np.flatnonzero(best.floors)
        cells = X[:, wide][counts.any(axis=1)]
        best.floors[wide] = np.where(cells > 0, cells, np.inf).min(axis=0) / 10
        best.floors[wide[(cells < 0).any(axis=0)]] = 0
        return best

    def _held(self, X: Array) -> Array:
        return np.where(self.floors > 0, np.maximum(X, self.floors), 1)

    def value(self, X: Array) -> Array:
        """Return the mapped rows."""
        if not self.floors.any():
            return X
        held = self._held(X)
        below = np.minimum(X - self.floors, 0) / self._held(self.floors)
        return np.where(self.floors > 0, np.log(held) + below, X)

    def slopes(self, X: Array) -> Array:
        """Return each cell's derivative, (n or 1, d)."""
        return 1 / self._held(X if self.floors.any() else X[:1])

    def bends(self, X: Array) -> Array:
        """Return each cell's second derivative."""
        return -(self.slopes(X) ** 2) * ((self.floors > 0) & (self.floors < X))

    def inverse(self, Z: Array) -> Array:
        """Undo `value`."""
        is_taken = self.floors > 0
        least = np.log(np.where(is_taken, self.floors, 1))
        held = np.where(is_taken, np.maximum(Z, least), 0)
        return np.where(is_taken, np.exp(held) * (1 + (Z - held)), Z)
