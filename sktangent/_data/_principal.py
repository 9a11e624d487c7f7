"""The principal components of a problem's rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..engine._layer import Array
from ._problem import Problem

# Subspace iteration carries so many spare directions, for so many rounds.
_SPARE, _ROUNDS = 20, 4


class Principal(NamedTuple):
    """A centre (d,), and orthonormal directions (d, k) in falling order of variance."""

    mean: Array
    directions: Array

    @classmethod
    def of(cls, rows: Problem, count: int) -> Principal:
        """Find at most `count` components of the targets, reading them in chunks.

        No covariance is formed: its squares would lose the columns of small unit.
        """
        n, d = len(rows), rows.source.X.shape[1]
        weights = np.ones(n) if rows.weights is None else rows.weights

        def chunks() -> Iterator[tuple[slice, Array]]:
            start = 0
            # Each chunk reads the whole basis, so it should have as many rows.
            for batch in rows.stored_chunks(count + _SPARE):
                yield slice(start, start := start + len(batch.y)), batch.y

        mean = sum(weights[span] @ y for span, y in chunks()) / weights.sum()
        roots, size = np.sqrt(weights)[:, None], min(count + _SPARE, d)
        basis = np.random.default_rng(0).standard_normal((d, size))
        for _ in range(1 if size >= min(n, d) else _ROUNDS):
            scores = np.vstack([(y - mean) @ basis for _, y in chunks()])
            left = roots * np.linalg.qr(roots * scores)[0]
            image = sum((y - mean).T @ left[span] for span, y in chunks())
            basis = np.linalg.svd(image, full_matrices=False)[0]
        basis = basis[:, :count]
        largest = basis[np.abs(basis).argmax(axis=0), np.arange(basis.shape[1])]
        return cls(mean, basis * np.sign(largest))
