"""A problem as a table of single observations: each known value and derivative."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from .._data._problem import Balance, Problem
from .._utils._memory import check_fits, row_chunks
from ..engine._layer import Array
from ._budget import KEPT_ROWS, KEPT_SIZE, MAX_KEPT_SIZE
from ._functionals import Functional, all_axes, are_axes


class Observations(NamedTuple):
    """A dense block: a functional's rows `x` and directions `v`, and its `targets`.

    Those and the `weights` are (n, 1 + k, m), which `split` takes apart. A channel is
    one output's value, or one of its derivatives. A weight multiplies an observation's
    precision, and is zero if it is unknown. `is_target` tells for each of the k
    directions whether it has targets, or is an invariance.
    """

    x: Array
    v: Array
    targets: Array
    weights: Array
    is_target: Array

    @classmethod
    def of(cls, problem: Problem, seed: int = 0) -> Observations:
        """Read all rows, in float64. An invariance field is asked once."""
        n = len(problem)
        (batch,) = problem.balanced(Balance()).batches(
            n, np.random.default_rng(seed), False
        )
        x, y, weights, pairs = batch
        x = x if isinstance(x, np.ndarray) else x.toarray()
        d, m = x.shape[1], y.shape[1]
        directions = [
            all_axes(d) if p.directions is None else p.directions for p in pairs
        ]
        terms = np.repeat(np.arange(len(pairs)), [v.shape[1] for v in directions])
        shape = (n, 1 + len(terms), m)
        check_fits(24.0 * math.prod(shape), "The observations", "Use solver='adam'.")
        count, along = max(map(len, directions), default=1), np.empty((1, 0, d))
        if directions[1:]:
            check_fits(8.0 * count * len(terms) * d, "The directions", "Give fewer.")
            along = np.hstack(
                [np.broadcast_to(v, (count, *v.shape[1:])) for v in directions]
            )
        elif directions:
            along = directions[0]
        table = cls(
            x.astype(float),
            along.astype(float, copy=False),
            np.zeros(shape),
            np.ones(shape),
            np.array([p.targets is not None for p in pairs], bool)[terms],
        )
        table.targets[:, 0], table.weights[:, 0] = y, 1 if weights is None else weights
        for term, (_, targets, weights) in enumerate(pairs):
            places = np.append(False, terms == term)
            table.targets[:, places] = 0 if targets is None else targets
            table.weights[:, places] = 1 if weights is None else weights
        if not table.is_jacobian:
            table.weights[:, 1:] *= table.v.any(axis=2, keepdims=True)
        table.weights[:] /= problem.unit_weight
        return table

    @classmethod
    def of_values(cls, x: Array, values: Array) -> Observations:
        """Return values (n, m) that count alike, and no derivatives."""
        targets, none = values[:, None], np.empty((1, 0, x.shape[1]))
        return cls(x, none, targets, np.ones(targets.shape), np.empty(0, bool))

    @property
    def functional(self) -> Functional:
        """What is observed."""
        return Functional(self.x, self.v)

    @property
    def values(self) -> Array:
        """The values, (n, m)."""
        return self.targets[:, 0]

    @property
    def has_value(self) -> Array:
        """The mask of those that are known."""
        return self.weights[:, 0] > 0

    @property
    def is_measured(self) -> Array:
        """The mask of the known observations that are no invariance."""
        return (self.weights > 0) & np.append(True, self.is_target)[:, None]

    @property
    def n_outputs(self) -> int:
        """The number of outputs."""
        return self.targets.shape[2]

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.x)

    @property
    def size(self) -> int:
        """The number of observations that are known."""
        return int(np.count_nonzero(self.weights))

    @property
    def counts(self) -> Array:
        """The number of known observations in each channel, (1 + k, m)."""
        return np.count_nonzero(self.weights, axis=0)

    @property
    def scarcity(self) -> Array:
        """For each output, from 1 for very few observations to 0 for very many."""
        return 1 / (1 + self.counts.sum(axis=0) / (4 * self.x.shape[1] + 4))

    @property
    def is_jacobian(self) -> bool:
        """Whether the directions are the axes."""
        return are_axes(self.v)

    @property
    def is_whole(self) -> bool:
        """Whether each row has all of an output's partial derivatives, or none."""
        known = self.weights[:, 1:] > 0
        return self.is_jacobian and bool(known.any() and (known == known[:, :1]).all())

    @property
    def shares_weights(self) -> bool:
        """Whether all outputs have the same weights, and so can share a kernel."""
        return bool((self.weights == self.weights[..., :1]).all())

    def slope_sizes(self) -> Array:
        """Return the root mean square of each known derivative, (k, m)."""
        squares = np.zeros(self.targets.shape[1:])
        for rows in row_chunks(self.n_rows, squares.size):
            squares += (self.targets[rows] ** 2 * (self.weights[rows] > 0)).sum(axis=0)
        return np.sqrt(squares / self.counts.clip(1))[1:]

    def leading_directions(self, count: int) -> Array:
        """Return the positions of so many known directions, mostly steep ones."""
        (known,) = np.nonzero(self.counts[1:].any(axis=1))
        if len(known) <= count:
            return known
        sizes = self.slope_sizes().mean(axis=1)[known] + 1e-9
        keys = np.random.default_rng(0).exponential(size=len(known)) / sizes
        return np.sort(known[keys.argsort()[:count]])

    def along(self, directions: Array) -> Observations:
        """Return the values, and the derivatives along some of the directions."""
        if len(directions) == len(self.is_target):
            return self
        places = np.append(0, 1 + directions)
        tables = self.targets[:, places], self.weights[:, places]
        v = self.v[: len(self.v) if len(directions) else 1, directions]
        return Observations(self.x, v, *tables, self.is_target[directions])

    def values_alone(self) -> Observations:
        """Return it without any derivatives."""
        return self.along(np.empty(0, int))

    def active_basis(self) -> Array:
        """Return the eigenvectors of Σ JᵀJ, as columns."""
        partials = self.targets[:, 1:] * np.sqrt(self.weights[:, 1:])
        gram = np.einsum("nim,njm->ij", partials, partials)
        return linalg.eigh(gram)[1][:, ::-1].copy()

    def rotated(self, basis: Array | None) -> Observations:
        """Return a whole Jacobian as the derivatives along the columns of a basis."""
        if basis is None:
            return self
        targets, weights = self.targets.copy(), self.weights.copy()
        targets[:, 1:] = basis.T @ targets[:, 1:]
        weights[:, 1:] = weights[:, 1:].min(axis=1, keepdims=True)
        return self._replace(v=basis.T[None], targets=targets, weights=weights)

    def take(self, rows: Any) -> Observations:
        """Return some rows."""
        x, v, _ = self.functional.take(rows)
        return Observations(
            x, v, self.targets[rows], self.weights[rows], self.is_target
        )

    def sample(self, size: int, most_rows: float = math.inf) -> Array:
        """Return a fixed random choice of rows, with about so many observations.

        A channel that few rows have keeps some of them.
        """
        count = int(min(max(self.n_rows * size / max(self.size, 1), 1), most_rows))
        if count >= self.n_rows:
            return np.arange(self.n_rows)
        order = np.random.default_rng(0).permutation(self.n_rows)
        known = (self.weights[order] > 0).reshape(self.n_rows, -1)
        least = max(min(count // 4, 30), 2)
        is_scarce = known[:count].sum(axis=0) < least
        extra = [order[has][:least] for has in np.unique(known.T[is_scarce], axis=0)]
        return np.unique(np.concatenate([order[:count], *extra]))

    def sampled(self, size: float) -> Observations:
        """Return the rows of a `sample`."""
        rows = self.sample(int(size))
        return self if len(rows) == self.n_rows else self.take(rows)

    def thinned(self) -> Observations:
        """Return a sample for the error bars, weighted to stand for all."""
        size = min(max(KEPT_SIZE, KEPT_ROWS * self.size // self.n_rows), MAX_KEPT_SIZE)
        if (some := self.sampled(size)) is self:
            return self
        return some._replace(weights=some.weights * (self.n_rows / some.n_rows))

    def probes(self, count: int = 2000) -> Functional:
        """Return values at random rows with the covariance and the range of these."""
        x = self.x
        first, second = x[np.random.default_rng(0).integers(len(x), size=(2, count))]
        rows = x.mean(axis=0) + (first - second) / math.sqrt(2)
        return self._with_switches(rows.clip(x.min(axis=0), x.max(axis=0)))

    @property
    def is_switch(self) -> Array:
        """The mask of the inputs with two values and no derivative, such as levels."""
        x, has_slope = self.x, self.is_measured[:, 1:].any(axis=(0, 2))
        is_end = (x == x.min(axis=0)) | (x == x.max(axis=0))
        moves = has_slope if self.is_jacobian else self.v[:, has_slope].any(axis=(0, 1))
        return is_end.all(axis=0) & ~moves & (len(x) > 2)

    def _with_switches(self, rows: Array) -> Functional:
        """Return values at these rows, with the switches of some real rows."""
        real = self.x[np.random.default_rng(0).integers(self.n_rows, size=len(rows))]
        return Functional.values(np.where(self.is_switch, real, rows))

    def scattered(self, count: int, reach: Array | float = 1.0) -> Functional:
        """Return values at rows of independent cells, which reach as new ones do."""
        (n, d), centre = self.x.shape, self.x.mean(axis=0)
        rng = np.random.default_rng(0)
        ranked = np.sort(self.x, axis=0) - centre
        positions = rng.uniform(0, n - 1, (count, d))
        cells = [
            np.interp(p, range(n), c)
            for p, c in zip(positions.T, ranked.T, strict=True)
        ]
        return self._with_switches(centre + reach * (1 + 2 / n) * np.transpose(cells))

    def of_outputs(self, outputs: Any) -> Observations:
        """Return the observations of some outputs."""
        return self._replace(
            targets=self.targets[:, :, outputs], weights=self.weights[:, :, outputs]
        )


def is_tabulable(problem: Problem) -> bool:
    """Tell whether the observations are few and narrow enough for a small network."""
    source, d = problem.source, problem.source.n_inputs
    width, size = d + len(source.outputs.scale), len(problem) * max(source.row_size, d)
    return width <= 150 and size <= 1e7
