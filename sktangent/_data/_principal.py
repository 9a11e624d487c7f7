"""The principal components of a problem's rows, and of a stream's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..engine._layer import Array
from ._problem import Problem
from ._scaling import resolution

# Spare directions make subspace iteration converge in a few rounds.
_N_SPARE_DIRECTIONS, _N_ITERATIONS = 20, 4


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
            for batch in rows.stored_chunks(count + _N_SPARE_DIRECTIONS):
                yield slice(start, start := start + len(batch.y)), batch.y

        mean = sum(weights[span] @ y for span, y in chunks()) / weights.sum()
        roots, size = np.sqrt(weights)[:, None], min(count + _N_SPARE_DIRECTIONS, d)
        basis = np.random.default_rng(0).standard_normal((d, size))
        for _ in range(1 if size >= min(n, d) else _N_ITERATIONS):
            scores = np.vstack([(y - mean) @ basis for _, y in chunks()])
            left = roots * np.linalg.qr(roots * scores)[0]
            image = sum((y - mean).T @ left[span] for span, y in chunks())
            basis, sizes, _ = np.linalg.svd(image, full_matrices=False)
        return cls.of_basis(mean, basis[:, :count], sizes[:count] / np.sqrt(n), rows)

    @classmethod
    def of_basis(
        cls, mean: Array, basis: Array, deviations: Array, rows: Problem
    ) -> Principal:
        """Keep the directions in which the rows vary by more than rounding.

        Any other is arbitrary, and would copy a new row that departs along it.
        """
        size = np.linalg.norm(mean) + deviations.max(initial=0)
        basis = basis[:, deviations > resolution(rows.source.dtype) * size]
        largest = basis[np.abs(basis).argmax(axis=0), np.arange(basis.shape[1])]
        return cls(mean, basis * np.sign(largest))


class Sketch(NamedTuple):
    """A stream's incremental PCA (Ross and others, 2008), in raw units.

    The Gram matrix of the `factor` is the leading part of the rows' scatter, and `rest`
    is the trace of the other part.
    """

    weight: float
    mean: Array
    factor: Array
    rest: float

    @classmethod
    def empty(cls, d: int) -> Sketch:
        """Return that of no rows."""
        return cls(0.0, np.zeros(d), np.zeros((0, d)), 0.0)

    def after(self, rows: Problem, count: int) -> Sketch:
        """Return it with more rows. It will be asked for `count` components."""
        (total, mean, factor, rest), size = self, count + _N_SPARE_DIRECTIONS
        offset, scale = rows.source.scaling.outputs
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        for start in range(0, len(rows), 4 * size):
            span = slice(start, start + 4 * size)
            y = rows.source.targets(rows.index[span]) * scale + offset
            added, centre = weights[span].sum(), np.average(y, 0, weights[span])
            share, gap = added / (total + added), centre - mean
            scatter = np.sqrt(weights[span, None]) * (y - centre)
            stacked = np.vstack([factor, scatter, np.sqrt(total * share) * gap])
            _, sizes, basis = np.linalg.svd(stacked, full_matrices=False)
            factor, rest = (
                (sizes[:, None] * basis)[:size],
                rest + sum(sizes[size:] ** 2),
            )
            total, mean = total + added, mean + share * gap
        return Sketch(float(total), mean, factor, float(rest))

    def residual(self, count: int) -> float:
        """Return the share of the deviation that so many components leave."""
        squares = (self.factor**2).sum(axis=1)
        left, total = squares[count:].sum() + self.rest, squares.sum() + self.rest
        return float(np.sqrt(left / (total or 1)))

    def principal(self, rows: Problem, count: int) -> Principal:
        """Return so many components, in the units of some rows."""
        units = rows.source.scaling.outputs
        sizes = np.linalg.norm(factor := self.factor[:count], axis=1)
        basis = factor.T / np.where(sizes > 0, sizes, 1)
        deviations = sizes / np.sqrt(self.weight) / units.scale[0]
        return Principal.of_basis(units.apply(self.mean), basis, deviations, rows)
