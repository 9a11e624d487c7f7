"""What a stream has shown so far, which tells when its scaling no longer suits it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._utils._memory import row_chunks
from ..engine._layer import Array
from ._scaling import Columns

# A scaling is outgrown once this share of all rows lay this many units off in one
# column. Among the rows that it was taken from, at most 1/16 can.
_SHARE, _FAR = 0.1, 4


class Stream(NamedTuple):
    """The columns of X, and then those of real targets, over all rows so far.

    `n_far` counts the rows outside `bounds`, (2, width), since those were set.
    """

    n_rows: int
    weight: float
    statistics: Array
    bounds: Array
    n_far: Array

    @classmethod
    def of(cls, tables: list[Any], weights: Array | None) -> Stream:
        """Return the record of a first batch."""
        weights = np.ones(tables[0].shape[0]) if weights is None else weights
        statistics = np.hstack([Columns.of(table, weights) for table in tables])
        n_rows, n_far = int(np.count_nonzero(weights)), np.zeros(statistics.shape[1])
        return cls(n_rows, float(weights.sum()), statistics, _bounds(statistics), n_far)

    def columns(self, span: slice) -> Columns:
        """Return the statistics of some columns."""
        return Columns(*self.statistics[:, span])

    def after(self, tables: list[Any], weights: Array | None) -> Stream:
        """Return the record with one more batch."""
        batch = Stream.of(tables, weights)
        old, new = Columns(*self.statistics), Columns(*batch.statistics)
        share, gap = batch.weight / (self.weight + batch.weight), new.mean - old.mean
        parts = [old.deviation, new.deviation, gap]
        factors = np.sqrt([1 - share, share, share * (1 - share)])
        pooled = Columns(
            old.mean + share * gap,
            np.hypot.reduce(factors[:, None] * parts),
            np.minimum(old.low, new.low),
            np.maximum(old.high, new.high),
        )
        starts = np.cumsum([table.shape[1] for table in tables[:-1]], dtype=int)
        n_far = [
            _count_outside(table if weights is None else table[weights > 0], *bounds)
            for table, bounds in zip(
                tables, np.hsplit(self.bounds, starts), strict=True
            )
        ]
        return Stream(
            self.n_rows + batch.n_rows,
            self.weight + batch.weight,
            np.array(pooled),
            self.bounds,
            self.n_far + np.concatenate(n_far),
        )

    @property
    def is_outgrown(self) -> bool:
        """Whether the rows that set the bounds have proved untypical."""
        return bool(self.n_far.max() > _SHARE * self.n_rows)

    def settled(self) -> Stream:
        """Return the record with bounds from all rows so far."""
        return self._replace(bounds=_bounds(self.statistics), n_far=0 * self.n_far)


def _bounds(statistics: Array) -> Array:
    columns = Columns(*statistics)
    offset, scale = columns.separate_scale()
    reach = np.where(columns.constant, 1e-14 * np.abs(offset), _FAR * scale)
    return np.array([offset - reach, offset + reach])


def _count_outside(table: Any, low: Array, high: Array) -> Array:
    n, d = table.shape
    if sparse.issparse(table):
        j = table.indices
        stored = np.bincount(j, (table.data < low[j]) | (table.data > high[j]), d)
        return stored + (n - np.bincount(j, minlength=d)) * ((low > 0) | (high < 0))
    chunks = (table[rows] for rows in row_chunks(n, d))
    return sum((((c < low) | (c > high)).sum(axis=0) for c in chunks), np.zeros(d))
