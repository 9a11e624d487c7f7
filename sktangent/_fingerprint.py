"""Remember which data something was made for, in eight bytes a row."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from ._utils._memory import row_chunks
from ._utils._tables import coded, column_names, column_range
from .engine._layer import Array

_FLOAT32 = np.finfo(np.float32)


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """A hash of each row of a table, and what the table's columns were like.

    Values are hashed as float32, so that either float width matches. A column that
    float32 cannot resolve to a thousandth of its range is hashed in full.
    """

    hashes: Array
    names: list[str] | None
    spread: Array
    in_full: Array

    @classmethod
    def of(cls, data: Any) -> Fingerprint:
        """Return the fingerprint of a table or a vector."""
        matrix = coded(data)
        low, high = column_range(matrix)
        size = np.nan_to_num(np.maximum(-low, high))
        spread = np.nan_to_num(high - low)
        blurred = (spread > 0) & (size * _FLOAT32.eps > 1e-3 * spread)
        in_full = blurred | (size > 1e30) | ((size > 0) & (size < 1e-30))
        return cls(_hash_rows(matrix, in_full), column_names(data), spread, in_full)

    def take(self, rows: Any) -> Fingerprint:
        """Return the fingerprint of some rows."""
        return dataclasses.replace(self, hashes=self.hashes[rows])

    def hash(self, data: Any) -> Array:
        """Hash the rows of other data in the same way."""
        return _hash_rows(coded(data), self.in_full)

    def column_difference(self, data: Any) -> str | None:
        """Say how the data's columns differ, or return None."""
        names, width = column_names(data), coded(data).shape[1]
        if names is not None and self.names is not None and names != self.names:
            return f"it has the columns {names}, and they were made for {self.names}"
        if width != len(self.spread):
            return f"it has {width} columns, and they were made for {len(self.spread)}"
        return None

    def difference(self, data: Any) -> str | None:
        """Say how the data differ, or return None."""
        if cause := self.column_difference(data):
            return cause
        hashes = self.hash(data)
        if len(hashes) != len(self.hashes):
            return f"it has {len(hashes)} rows, and they have {len(self.hashes)}"
        changed = np.flatnonzero(hashes != self.hashes)
        if not len(changed):
            return None
        if np.array_equal(np.sort(hashes), np.sort(self.hashes)):
            return "its rows are in another order"
        return (
            f"{len(changed)} of its {len(hashes)} rows hold other values, the first "
            f"being row {changed[0]}"
        )


def _hash_rows(matrix: Any, in_full: Array) -> Array:
    n, d = matrix.shape
    multipliers = _mix(np.arange(1, d + 1, dtype=np.uint64)) | np.uint64(1)
    if sparse.issparse(matrix):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        columns = matrix.indices
        cells = _hash_cells(matrix.data, in_full[columns]) * multipliers[columns]
        totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(cells)])
        return np.diff(totals[matrix.indptr])
    hashes = np.empty(n, np.uint64)
    for rows in row_chunks(n, 4 * d):
        hashes[rows] = (_hash_cells(matrix[rows], in_full) * multipliers).sum(axis=1)
    return hashes


def _hash_cells(values: Array, in_full: Array) -> Array:
    """Hash each value. Zero gives zero, so that sparse and dense rows agree."""
    with np.errstate(over="ignore"):
        rounded = np.where(in_full, values, values.astype(np.float32))
    rounded = rounded.astype(float) + 0.0  # The sum turns -0.0 into 0.0.
    rounded[np.isnan(rounded)] = np.inf
    return _mix(rounded.view(np.uint64))


def _mix(bits: Array) -> Array:
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(29))
