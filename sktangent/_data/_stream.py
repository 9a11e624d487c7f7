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
# Or once the first batch is less than that share, and the rest this much narrower.
_NARROW = 8


class Stream(NamedTuple):
    """The columns of X, and then those of real targets, over all rows so far.

    `first` and `later` hold the `Columns` of the first batch and of all the others.
    `n_far` counts the rows outside `bounds`, (2, width), since those were set.
    """

    n_first: int
    n_rows: int
    first: Array
    later: Array
    bounds: Array
    n_far: Array

    @classmethod
    def of(cls, tables: list[Any], weights: Array | None) -> Stream:
        """Return the record of a first batch."""
        first = np.hstack([Columns.of(table, weights) for table in tables])
        n = tables[0].shape[0] if weights is None else int(np.count_nonzero(weights))
        return cls(n, n, first, first, _bounds(first), np.zeros(first.shape[1]))

    def after(self, tables: list[Any], weights: Array | None) -> Stream:
        """Return the record with one more batch."""
        batch = Stream.of(tables, weights)
        n_rows, later = self.n_rows + batch.n_rows, batch.first
        if self.n_rows > self.n_first:
            later = _pooled(self.later, later, batch.n_rows / (n_rows - self.n_first))
        starts = np.cumsum([table.shape[1] for table in tables[:-1]], dtype=int)
        bounds = np.hsplit(self.bounds, starts)
        counts = [
            _count_outside(table if weights is None else table[weights > 0], low, high)
            for table, (low, high) in zip(tables, bounds, strict=True)
        ]
        n_far = self.n_far + np.concatenate(counts)
        return self._replace(n_rows=n_rows, later=later, n_far=n_far)

    @property
    def _statistics(self) -> Array:
        share = self.n_first / self.n_rows
        return self.later if share < _SHARE else _pooled(self.later, self.first, share)

    def columns(self, span: slice) -> Columns:
        """Return the statistics of some columns, without a start that is long past."""
        return Columns(*self._statistics[:, span])

    @property
    def is_outgrown(self) -> bool:
        """Whether the rows that set the bounds have proved untypical."""
        columns = self.columns(slice(None))
        reach = (self.bounds[1] - self.bounds[0]) / 2
        is_narrow = _NARROW * _FAR * columns.separate_scale().scale < reach
        is_far = self.n_far > _SHARE * self.n_rows
        return bool((is_far | (is_narrow & ~columns.constant)).any())

    def settled(self) -> Stream:
        """Return the record with bounds from the rows so far."""
        return self._replace(bounds=_bounds(self._statistics), n_far=0 * self.n_far)


def _pooled(some: Array, others: Array, share: float) -> Array:
    """Return the statistics of two sets of rows, given the share of the second."""
    a, b = Columns(*some), Columns(*others)
    gap, factors = b.mean - a.mean, np.sqrt([1 - share, share, share * (1 - share)])
    deviation = np.hypot.reduce(factors[:, None] * [a.deviation, b.deviation, gap])
    low, high = np.minimum(a.low, b.low), np.maximum(a.high, b.high)
    return np.array([a.mean + share * gap, deviation, low, high])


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
