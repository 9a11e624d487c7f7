"""Sparse rows that are centred without being made dense."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._layer import Array


class ShiftedSparse:
    """The matrix `sparse - shift`, with `shift` taken from each row, never formed."""

    def __init__(self, sparse: Any, shift: Array) -> None:
        self.sparse, self.shift = sparse, shift
        self.shape, self.dtype = sparse.shape, sparse.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> ShiftedSparse:
        return ShiftedSparse(self.sparse[rows], self.shift)

    def dot(self, matrix: Array) -> Array:
        """Return self·matrix."""
        return self.sparse @ matrix - self.shift @ matrix

    def transposed_dot(self, matrix: Array, out: Array) -> None:
        """Write selfᵀ·matrix."""
        np.multiply(self.shift[:, None], -matrix.sum(axis=0), out)
        columns = np.unique(self.sparse.indices)
        out[columns] += self.sparse[:, columns].T @ matrix

    def toarray(self) -> Array:
        """Return the dense matrix."""
        return self.sparse.toarray() - self.shift
