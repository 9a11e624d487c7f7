"""Constraints between the features: which rows meet them, and the way there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import NonlinearConstraint

from ...engine._layer import Array

# A constraint holds within this share of its limit. A repair aims inside.
TOLERANCE, _INSET = 1e-9, 1e-8
# Rounding can add this share of the terms that make up a constraint's value.
_ROUNDING = 1e-13
_N_REPAIRS = 30
# The step of a difference, as a share of a side of the box or of the cell itself.
_STEP = 1e-7
# Stands for an infinite value, and leaves room for arithmetic.
_HUGE = 1e100


class InputConstraint(NamedTuple):
    """low ≤ function(x) ≤ high, for a row's numeric features. It may be a matrix."""

    function: Any
    low: Array
    high: Array

    def values(self, X: Array) -> Array:
        """Return the function of each row, (n, count)."""
        with np.errstate(all="ignore"):
            if isinstance(self.function, np.ndarray):
                return X @ self.function.T
            return np.array([np.ravel(self.function(row)) for row in X], float)


class InputConstraints(NamedTuple):
    """Some constraints on the features that are `numeric`. Rows have all features."""

    parts: Sequence[InputConstraint]
    numeric: Array

    def _values(self, rows: Array) -> Array:
        """Return each entry's value. Infinity becomes a huge number."""
        found = np.hstack([one.values(rows[:, self.numeric]) for one in self.parts])
        return found.clip(-_HUGE, _HUGE)

    def _limits(self, rows: Array) -> Array:
        """Return the (low, high) of each constraint's entries, (2, count)."""
        found = []
        for one in self.parts:
            count = one.values(rows[:1, self.numeric]).shape[1]
            if not {one.low.size, one.high.size} <= {1, count}:
                raise ValueError(
                    f"input_constraints has a function of {count} value(s), with "
                    f"{max(one.low.size, one.high.size)} limits. Give one for each."
                )
            found.append([np.broadcast_to(end, count) for end in one[1:]])
        return np.hstack(found)

    def _changes(self, rows: Array, values: Array, steps: Array) -> Array:
        """Return each entry's change over each feature's step, (n, count, d)."""
        found, axes = np.zeros((*values.shape, rows.shape[1])), np.arange(rows.shape[1])
        for j in np.flatnonzero(steps.any(axis=0) & self.numeric).tolist():
            moved = self._values(rows + _STEP * steps * (axes == j))
            is_finite = np.maximum(np.abs(moved), np.abs(values)) < _HUGE
            found[..., j] = np.where(is_finite, moved - values, 0) / _STEP
        return found

    def are_met(self, rows: Array, tolerance: float) -> Array:
        """Return the mask of the rows that meet all, within a share of the limits.

        An equality with zero has no size of its own, so it takes that of its terms.
        """
        if not (self.parts and len(rows)):
            return np.ones(len(rows), bool)
        values, (low, high) = self._values(rows), self._limits(rows)
        is_met = np.asarray(((low <= values) & (values <= high)).all(axis=1))
        if tolerance and len(some := np.flatnonzero(~is_met)):
            rows, values = rows[some], values[some]
            terms = np.abs(self._changes(rows, values, -rows)).sum(axis=2)
            slack = np.where((low == 0) & (high == 0), tolerance, _ROUNDING) * terms
            slack = slack + tolerance * np.abs(limits := values.clip(low, high))
            is_met[some] = (np.abs(values - limits) <= slack).all(axis=1)
        return is_met

    def projected(self, rows: Array, ends: Array, is_moved: Array) -> Array:
        """Move some features to where the constraints hold, by Gauss–Newton steps.

        They stay within their `ends`, (2, d).
        """
        (low, high), sides = self._limits(rows), np.diff(ends, axis=0)[0] * is_moved
        sizes = np.abs(np.where(np.isinf([low, high]), 0, [low, high]))
        insets = np.minimum(_INSET * sizes, (high - low) / 2)
        rows, open_ = rows.copy(), np.arange(len(rows))
        for _ in range(_N_REPAIRS):
            x, values = rows[open_], self._values(rows[open_])
            excess = values - values.clip(low + insets[0], high - insets[1])
            is_open = np.abs(excess).max(axis=1) > 0  # A row with NaN is given up.
            open_, x, values, excess = (a[is_open] for a in (open_, x, values, excess))
            if not len(open_):
                break
            inwards = np.where(x > ends.mean(axis=0), -1, 1)
            slopes = self._changes(x, values, inwards * sides) * inwards[:, None]
            units = np.linalg.norm(slopes, axis=2)
            # A constraint that is all but active must stay met too.
            is_active = np.minimum(values - low, high - values) < 10 * _INSET * units
            units = np.where(is_active & (units > 0), units, np.inf)
            slopes, excess = slopes / units[..., None], excess / units
            push = -(excess[:, None] @ slopes)[:, 0]
            is_stuck = ((x <= ends[0]) & (push < 0)) | ((x >= ends[1]) & (push > 0))
            inverse = np.linalg.pinv(slopes * ~is_stuck[:, None], 1e-6)
            steps = (inverse @ excess[..., None])[..., 0].clip(-0.5, 0.5) * sides
            rows[open_] = (x - steps).clip(*ends)
            open_ = open_[(np.abs(rows[open_] - x) > _ROUNDING * np.abs(x)).any(axis=1)]
            if not len(open_):
                break
        return rows

    def for_scipy(
        self, row_at: Callable[[Array], Array], size: int
    ) -> list[NonlinearConstraint]:
        """Return the constraints on a step u of this size, which leads to row_at(u)."""
        if not self.parts:
            return []
        near = self._values(np.vstack([*map(row_at, _STEP * np.eye(size + 1, size))]))
        low, high = self._limits(row_at(np.zeros(size)))
        changes = (near - near[-1]) * (np.abs(near).max(axis=0) < _HUGE)
        units = np.linalg.norm(changes, axis=0) / _STEP
        units = np.where(units > 0, units, 1)
        is_limited = np.isfinite([low, high]).any(axis=0)
        low, high = low / units, high / units
        # A descent needs moderate numbers, also where a constraint has no finite value.
        edge = np.where(np.isfinite(high), high, np.where(is_limited, low, 0))
        reach = 1e6 + np.abs(np.where(np.isfinite(low), edge - low, 0))
        lost = edge + np.where(np.isfinite(high), reach, -reach)

        def values(u: Array) -> Array:
            found = self._values(row_at(u))[0] / units
            return np.where(
                np.isnan(found), lost, found.clip(edge - reach, edge + reach)
            )

        return [
            NonlinearConstraint(
                lambda u, some=some: values(u)[some], low[some], high[some]
            )
            for some in (low == high, (low != high) & is_limited)
            if some.any()
        ]
