"""The change of coordinates between users' units and the network's."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._utils._memory import row_chunks
from .._utils._tables import dense
from ..engine._batch import Pairs
from ..engine._encoding import Encoding
from ..engine._layer import Array
from ..engine._sparse import ShiftedSparse

# A column that is rarely lit has a tiny deviation. Its scale is at least this share
# of its range, so that no training value lies far out.
RANGE_SHARE = 1 / 6
# Weights within this factor of the usual one need no care. Noise then differs tenfold.
WEIGHT_RANGE = 100.0
# Round-off in float32, or a solver's tolerance, can vary a number by this share.
JITTER = 1e-6
# Added and taken away, it rounds a float64 of ordinary size to a multiple of 2⁻³⁰.
_GRID_MAKER = 1.5 * 2.0**22


class Scale(NamedTuple):
    """The map x ↦ (x − offset) / scale, column by column."""

    offset: Array
    scale: Array

    @classmethod
    def identity(cls, width: int) -> Scale:
        """Return the map that changes nothing."""
        return cls(np.zeros(width), np.ones(width))

    def apply(self, rows: Any) -> Array:
        """Return dense rows in the network's units, in float64."""
        scaled = dense(rows) - self.offset
        scaled /= self.scale
        return scaled


class Scaling(NamedTuple):
    """The units that a network works in.

    `constant` marks the columns that did not vary, and so have no unit of their own.
    Any `encoding` takes the scaled rows.
    """

    inputs: Scale
    outputs: Scale
    constant: Array
    standardize: bool = True
    encoding: Encoding | None = None

    @classmethod
    def identity(cls, n_features: int, n_outputs: int) -> Scaling:
        """Return the raw units."""
        scales = Scale.identity(n_features), Scale.identity(n_outputs)
        return cls(*scales, np.zeros(n_features, bool), False)


class Columns(NamedTuple):
    """Weighted statistics of each column, over the rows of positive weight."""

    mean: Array
    deviation: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, matrix: Any, weights: Array | None) -> Columns:
        """Measure a dense or CSR matrix, with no dense copy of it."""
        n, d = matrix.shape
        weights = np.ones(n) if weights is None else weights
        shares = weights / weights.sum()
        if sparse.issparse(matrix):
            return cls._of_sparse(matrix[shares > 0], shares[shares > 0])
        low, high = np.full(d, np.inf), np.full(d, -np.inf)
        mean, variance = np.zeros(d), np.zeros(d)
        for rows in row_chunks(n, d):
            counted = matrix[rows][shares[rows] > 0].astype(float, copy=False)
            low = np.minimum(low, counted.min(axis=0, initial=np.inf))
            high = np.maximum(high, counted.max(axis=0, initial=-np.inf))
            mean += shares[rows][shares[rows] > 0] @ counted
        # Squares in units of the range neither overflow nor vanish.
        unit = np.where(high > low, high - low, 1)
        for rows in row_chunks(n, d):
            counts = shares[rows] > 0
            deviations = (matrix[rows][counts] - mean) / unit
            variance += shares[rows][counts] @ deviations**2
        return cls(mean.clip(low, high), np.sqrt(variance) * unit, low, high)

    @classmethod
    def of_values(cls, values: Array, weights: Array | None) -> Columns:
        """Measure targets. The noise of a very light row does not widen their range."""
        found = cls.of(values, weights)
        if weights is None:
            return found
        values, weights = values[weights > 0], weights[weights > 0]
        shares = np.sqrt(WEIGHT_RANGE * weights / np.median(weights))[:, None]
        near = np.where(shares < 1, found.mean + shares * (values - found.mean), values)
        return found._replace(low=near.min(axis=0), high=near.max(axis=0))

    @classmethod
    def _of_sparse(cls, matrix: Any, shares: Array) -> Columns:
        matrix = matrix.astype(float)
        matrix.sum_duplicates()
        d, columns = matrix.shape[1], matrix.indices
        low, high = dense(matrix.min(axis=0)).ravel(), dense(matrix.max(axis=0)).ravel()
        mean = matrix.T @ shares
        cells = np.repeat(shares, np.diff(matrix.indptr))
        stored = np.bincount(columns, cells * (matrix.data - mean[columns]) ** 2, d)
        zeros = (1 - np.bincount(columns, cells, d)).clip(0) * mean**2
        zeros[np.bincount(columns, minlength=d) == len(shares)] = 0
        return cls(mean.clip(low, high), np.sqrt(stored + zeros), low, high)

    @property
    def constant(self) -> Array:
        """The mask of columns that vary by no more than rounding."""
        return self.high - self.low <= 1e-14 * np.maximum(self.high, -self.low)

    @property
    def _is_near_zero(self) -> Array:
        """The mask of columns as small as what is left when numbers cancel."""
        size = np.maximum(self.high, -self.low)
        holds_zero = (self.low <= 0) & (self.high >= 0)
        return size <= np.where(holds_zero, JITTER, JITTER**2) * min(size.max(), 1)

    @property
    def doubtful(self) -> Array:
        """The mask of columns that vary, but by so little that it may be round-off."""
        is_narrow = self.high - self.low <= JITTER * np.maximum(self.high, -self.low)
        return (is_narrow | self._is_near_zero) & ~self.constant

    def without(self, round_off: Array) -> Columns:
        """Return the statistics with some columns made constant."""
        level = np.where(self._is_near_zero, 0, self.mean)
        still = Columns(level, 0 * level, level, level)
        return Columns(*np.where(round_off, still, self))

    def widened_to(self, point: Array) -> Columns:
        """Return statistics from the ranges alone, which then include the point."""
        low, high = np.minimum(self.low, point), np.maximum(self.high, point)
        return Columns(self.mean, (high - low) / 3, low, high)

    def separate_scale(self) -> Scale:
        """Centre each column and give it its own unit."""
        spread = np.maximum(self.deviation, RANGE_SHARE * (self.high - self.low))
        size = np.where(self.mean == 0, 1, np.abs(self.mean))
        return Scale(self.mean, np.where(self.constant, size, spread))

    def common_scale(self) -> Scale:
        """Centre each column and give all one unit, which keeps angles and ratios."""
        spread = np.max(self.separate_scale().scale[~self.constant], initial=0)
        spread = spread or np.abs(self.mean).max() or 1
        return Scale(self.mean, np.full_like(self.mean, spread))


def scale_of_known(values: Array, weights: Array) -> Scale:
    """Return each column's own scale, given a weight for each cell."""
    if (weights == weights[:, :1]).all():
        return Columns.of_values(values, weights[:, 0]).separate_scale()
    scales = [
        Columns.of_values(column[w > 0, None], w[w > 0]).separate_scale()
        for column, w in zip(values.T, weights.T, strict=True)
    ]
    return Scale(*map(np.concatenate, zip(*scales, strict=True)))


def with_units_from_targets(
    inputs: Scale, outputs: Scale, constant: Array, pairs: Pairs, weights: Array | None
) -> Scale:
    """Give each constant column the unit that only target derivatives can tell."""
    v, targets, pair_weights = pairs
    if targets is None or not constant.any():
        return inputs
    used: Any = constant if v is None else slice(None)
    sizes = np.abs(targets[:, used, -len(outputs.scale) :]) / outputs.scale
    sizes = np.fmax.reduce(sizes, axis=2)
    shares = np.isfinite(sizes) * (1.0 if weights is None else weights[:, None])
    shares *= 1 if pair_weights is None else pair_weights[:, used]
    sizes = shares * np.nan_to_num(sizes)
    if v is None:
        rise, run = sizes.sum(axis=0), shares.sum(axis=0)
    else:
        lengths = np.abs(v[:, :, constant], dtype=float)
        rise = np.einsum("nk,nkj->j", sizes, lengths)
        run = np.einsum("nk,nkj->j", shares, lengths**2)
    scale = inputs.scale.copy()
    scale[np.flatnonzero(constant)[rise > 0]] = run[rise > 0] / rise[rise > 0]
    return Scale(inputs.offset, scale)


def scaled_sparse(rows: Any, scale: Scale, dtype: Any) -> ShiftedSparse:
    """Scale CSR rows, and leave their centring to the first matrix product."""
    data = (rows.data / scale.scale[rows.indices]).astype(dtype)
    matrix = sparse.csr_array((data, rows.indices, rows.indptr), rows.shape)
    return ShiftedSparse(matrix, (scale.offset / scale.scale).astype(dtype))


def resolution(dtype: Any) -> float:
    """Return the size below which a difference of scaled values may be rounding."""
    return max(10 * float(np.finfo(dtype).eps), float(np.spacing(_GRID_MAKER)))


def on_grid(values: Array) -> Array:
    """Round scaled values, in place, to multiples of 2⁻³⁰.

    The same data in other units scale to values that differ in their last bits, and
    a long training run would amplify that. On the grid they are equal.
    """
    values += _GRID_MAKER
    values -= _GRID_MAKER
    return values
