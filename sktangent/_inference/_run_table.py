"""Runs with many inputs or outputs, in a table that is no larger than their numbers."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from .._data._problem import Problem
from .._data._scaling import WEIGHT_RANGE
from .._tangents import axes
from .._utils._memory import row_chunks
from ..engine._layer import Array
from ._budget import FILL_MODES, TESTED_SIZE, TESTED_SLOPES
from ._observations import Observations


def _level(weights: Array) -> None:
    """Bring the weights of each row's derivatives near their median, in place.

    The matrix-free process has one noise for them all, so it omits far lighter ones.
    """
    for row in weights:
        if row.any() and np.ptp(row):
            usual = np.median(row[row > 0])
            row[:] = row.clip(max=WEIGHT_RANGE * usual) * (WEIGHT_RANGE * row >= usual)


class RunTable(NamedTuple):
    """As `Observations`, but `v` is None for the axes, and outputs share the `weights`.

    Those are (n, 1 + k). An entry that has weight and is not `known` has been filled
    in. `origins` holds the raw zeros of the inputs and of the outputs, in these units.
    """

    x: Array
    v: Array | None
    targets: Array
    weights: Array
    known: Array
    origins: tuple[Array, Array]

    @classmethod
    def of(cls, problem: Problem) -> RunTable:
        """Read all rows. Beside a Jacobian, invariances are left out."""
        source, n, sets = problem.source, len(problem), problem.source.tangents
        is_jacobian = bool(sets) and sets[0].directions is None and source.keeps_axes
        sets = sets[:1] if is_jacobian else sets
        d, m = source.n_inputs, len(source.outputs.scale)
        ends = np.cumsum([1, *(some.shape[1] for some in sets)])
        targets, weights = np.zeros((n, ends[-1], m)), np.zeros((n, ends[-1]))
        x, known, start = np.empty((n, d), float), np.zeros(targets.shape, bool), 0
        is_shared = all(t.directions is None or len(t.directions) == 1 for t in sets)
        is_shared &= is_jacobian or not source.encoding
        v = np.empty((1 if is_shared else n, 0 if is_jacobian else ends[-1] - 1, d))
        for rows_x, y, of_values, pairs in problem.stored_chunks():
            rows = slice(start, start := start + len(y))
            shares = np.ones(targets[rows].shape)
            x[rows], targets[rows, 0] = rows_x, y
            shares[:, 0] = 1 if of_values is None else of_values
            for first, last, (along, beta, own) in zip(ends, ends[1:], pairs):  # noqa: B905
                targets[rows, first:last] = 0 if beta is None else beta
                shares[:, first:last] = 1 if own is None else own
                if along is not None:
                    v[slice(1) if is_shared else rows, first - 1 : last - 1] = along
                    shares[:, first:last] *= along.any(axis=2, keepdims=True)
            weights[rows], known[rows] = shares.max(axis=2), shares > 0
        weights /= problem.unit_weight
        _level(weights[:, 1:])
        origins = [-offset / scale for offset, scale in source.scaling[:2]]
        along = None if is_jacobian else v
        table = cls(x, along, targets, weights, known, (origins[0], origins[1]))
        return table.without(weights == 0)

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.x)

    @property
    def n_outputs(self) -> int:
        """The number of outputs."""
        return self.targets.shape[2]

    @property
    def has_value(self) -> Array:
        """The mask of the rows whose values count."""
        return self.weights[:, 0] > 0

    @property
    def has_slope(self) -> Array:
        """The mask (n, k) of the derivatives that count."""
        return self.weights[:, 1:] > 0

    @property
    def is_whole(self) -> bool:
        """Whether some rows have all partial derivatives, and the others none."""
        known = self.has_slope
        return self.v is None and bool(known.any() and (known == known[:, :1]).all())

    def take(self, rows: Any) -> RunTable:
        """Return some rows."""
        v = self.v if self.v is None or len(self.v) == 1 else self.v[rows]
        tables = self.targets[rows], self.weights[rows], self.known[rows]
        return RunTable(self.x[rows], v, *tables, self.origins)

    def sample(self, count: int) -> RunTable:
        """Return a fixed random choice of so many rows, those with values first."""
        if count >= self.n_rows:
            return self
        order = np.random.default_rng(0).permutation(self.n_rows)
        return self.take(
            order[np.argsort(~self.has_value[order], kind="stable")][:count]
        )

    def of_outputs(self, outputs: Any) -> RunTable:
        """Return the table of some outputs."""
        known, (inputs, origins) = self.known[..., outputs], self.origins
        return self._replace(
            targets=self.targets[..., outputs],
            weights=self.weights * known.any(axis=2),
            known=known,
            origins=(inputs, origins[outputs]),
        )

    def without(self, entries: Array) -> RunTable:
        """Forget the entries of a mask (n, 1 + k), in place, and return the table."""
        self.weights[entries], self.targets[entries], self.known[entries] = 0, 0, False
        return self

    def filled(self) -> RunTable:
        """Guess, in place, what only some outputs know, from the modes of all.

        Each output is a ridge regression on those (Everson and Sirovich, 1995).
        """
        slots = self.weights > 0
        if (known := self.known[slots]).all():
            return self
        z, alike = self.targets[slots] * known, defaultdict(list)
        for j in np.flatnonzero(~known.all(axis=0)).tolist():
            alike[known[:, j].tobytes()].append(j)
        most = max(min(FILL_MODES, min(z.shape) // 3), 1)
        # With all modes from the start, some would learn the first guesses.
        for rank in np.geomspace(1, most, 16).round().astype(int).tolist():
            left, sizes, _ = randomized_svd(z, rank, n_iter=2, random_state=0)
            noise = max((np.vdot(z, z) - sizes @ sizes) / z.size, 1e-8)
            modes = left * sizes / np.sqrt(z.shape[1])
            gram = modes.T @ modes + noise * np.eye(rank)
            for outputs in map(np.array, alike.values()):
                gaps = np.flatnonzero(~known[:, outputs[0]])
                z[np.ix_(gaps, outputs)], there = 0, modes[gaps]
                loads = np.linalg.solve(gram - there.T @ there, modes.T @ z[:, outputs])
                z[np.ix_(gaps, outputs)] = there @ loads
        self.targets[slots] = z
        return self

    def observations(self, slopes: Array | None = None) -> Observations:
        """Return the values and some derivatives, or all, with the filled entries."""
        if slopes is None:
            slopes = np.ones(self.has_slope.shape[1], bool)
        targets = self.targets[:, places := np.append(True, slopes)]
        v = axes(slopes) if self.v is None else self.v[:, slopes]
        weights = np.broadcast_to(self.weights[:, places, None], targets.shape)
        return Observations(self.x, v, targets, weights, np.ones(v.shape[1], bool))

    def values(self) -> Observations:
        """Return the values alone."""
        return self.observations(np.zeros(self.has_slope.shape[1], bool))

    def slope_sizes(self) -> Array:
        """Return the root mean square of each derivative, (k, m)."""
        squares = np.zeros(self.targets.shape[1:])
        for rows in row_chunks(self.n_rows, squares.size):
            squares += (self.targets[rows] ** 2).sum(axis=0)
        return np.sqrt(squares[1:] / self.has_slope.sum(axis=0).clip(1)[:, None])

    def tested(self) -> Observations:
        """Return what held-out fits are tested on: the values, and some derivatives.

        The larger of those are the likelier to be among them.
        """
        sizes = self.slope_sizes().mean(axis=1) + 1e-9
        keys = np.random.default_rng(0).exponential(size=len(sizes)) / sizes
        count = np.clip(TESTED_SIZE // self.known[:, 0].size, 2, TESTED_SLOPES)
        keys[~(is_known := self.has_slope.any(axis=0))] = np.inf
        slopes = is_known & (keys.argsort().argsort() < count)
        found = self.observations(slopes)
        known = self.known[:, np.append(True, slopes)]
        return found._replace(weights=found.weights * known)

    def slope_factor(self) -> float:
        """Return by how much the values change faster than whole gradients say."""
        rows = np.flatnonzero(self.has_value & self.has_slope.any(axis=1))[:300]
        if not self.is_whole or len(rows) < 3:
            return 1.0
        x, y, g = self.x[rows], self.targets[rows, 0], self.targets[rows, 1:]
        ahead = np.einsum("idm,jd->ijm", g, x) - np.einsum("idm,id->im", g, x)[:, None]
        rises, trapezoids = y - y[:, None], (ahead - ahead.swapaxes(0, 1)) / 2
        return float(np.vdot(rises, trapezoids) / (np.sum(trapezoids**2) + 1e-100))
