"""Columns that span decades, and are better taken by their logarithm."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ..engine._layer import Array
from ._approximate_evidence import approximate_evidence
from ._scaling import Columns, scale_of_known

_MIN_ROWS, _MAX_ROWS, _MAX_TRIED = 5, 200, 16
_N_DECADES = 2.0


class Logarithms(NamedTuple):
    """The logarithm of each column that has a floor, and the others as they are.

    Nearer to zero than its floor, and beyond zero, a logarithm goes on as its tangent,
    so every row has an image. A negative floor mirrors the map: x ↦ −log(−x).
    """

    floors: Array

    @classmethod
    def of_wide(cls, X: Array) -> Logarithms:
        """Take each column of one sign whose middle four fifths span some decades."""
        floors = np.zeros(X.shape[1])
        for j in np.flatnonzero((X != 0).mean(axis=0) > 0.75):
            sizes = np.log10(np.abs(X[X[:, j] != 0, j], dtype=float))
            low, middle, high = np.quantile(sizes, [0.1, 0.5, 0.9])
            # Among few even cells, one may lie near zero by chance.
            if high - low >= _N_DECADES and high - middle >= _N_DECADES / 4:
                floors[j] = _floor(X[:, j])
        return cls(floors)

    @classmethod
    def chosen(cls, X: Array, Y: Array, counts: Array) -> Logarithms:
        """Take the wide columns whose logarithm loses under 1 a row in log evidence.

        A loss will do: a plain function of x is a smooth one of log x, and the reverse
        is far from true.
        """
        none = cls(np.zeros(X.shape[1]))
        known = counts & ~np.isnan(Y)
        rows = np.random.default_rng(0).permutation(np.flatnonzero(known.any(axis=1)))
        x, firsts = np.unique(X[rows[:_MAX_ROWS]], axis=0, return_index=True)
        if len(x) < _MIN_ROWS:
            return none
        y, known = Y[rows[firsts]].astype(float), known[rows[firsts]]
        best = cls.of_wide(x)
        if not best.floors.any():
            return none
        y = np.where(known, y, 0)[:, known.any(axis=0)]
        known = known[:, known.any(axis=0)]
        y = scale_of_known(y, 1.0 * known).apply(y) * known

        def evidence(logarithms: Logarithms) -> float:
            z = logarithms.value(x)
            z = Columns.of(z, None).separate_scale().apply(z)
            return approximate_evidence(cdist(z, z, "sqeuclidean") / z.shape[1], y)

        score, margin = evidence(best), -known.sum()
        for j in np.flatnonzero(best.floors)[:_MAX_TRIED]:
            rival = cls(np.where(np.arange(x.shape[1]) == j, 0, best.floors))
            if (found := evidence(rival)) > score - margin:
                best, score = rival, found
        if score <= evidence(none) + margin:
            return none
        # Rows outside the sample may lie nearer to zero.
        for j in np.flatnonzero(best.floors):
            best.floors[j] = _floor(X[counts.any(axis=1), j])
        return best

    @property
    def _units(self) -> Array:
        return np.where(self.floors, self.floors, 1)

    def value(self, X: Array) -> Array:
        """Return the mapped rows."""
        if not self.floors.any():
            return X
        ratios = X / self._units
        sizes = np.log(np.maximum(ratios, 1)) + np.minimum(ratios - 1, 0)
        return np.where(self.floors, np.sign(self._units) * sizes, X)

    def slopes(self, X: Array) -> Array:
        """Return each cell's derivative, (n or 1, d)."""
        if not self.floors.any():
            return np.ones((1, len(self.floors)))
        ratios = X / self._units
        return np.where(self.floors, 1 / np.abs(self._units) / np.maximum(ratios, 1), 1)

    def curvatures(self, X: Array) -> Array:
        """Return each cell's second derivative."""
        return -np.sign(self.floors) * self.slopes(X) ** 2 * (X / self._units > 1)

    def inverse(self, Z: Array) -> Array:
        """Undo `value`."""
        sizes = np.sign(self.floors) * Z
        ratios = np.exp(np.maximum(sizes, 0)) + np.minimum(sizes, 0)
        return np.where(self.floors, self.floors * ratios, Z)


def _floor(column: Array) -> float:
    """Return a tenth of the cell nearest to zero, or zero if the signs are mixed."""
    cells = column[column != 0]
    is_mixed = cells.min() < 0 < cells.max()
    return 0.0 if is_mixed else float(cells[np.abs(cells).argmin()]) / 10
