"""The design space: each feature's range, and constraints between the features."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import NonlinearConstraint

from ..._data._decades import Logarithms
from ...engine._layer import Array
from .._categories import Categories

# A constraint holds within this share of its range over the box. A repair aims inside.
_TOLERANCE, _INSET = 1e-9, 1e-8
_N_REPAIRS = 30
# So many times the wanted rows are drawn before any is repaired.
_SURPLUS = 4


class Range(NamedTuple):
    """A feature's range. It is drawn by `quantiles`, from `codes`, or evenly."""

    low: float
    high: float
    is_integer: bool = False
    quantiles: Callable[[Array], Array] | None = None
    codes: Array | None = None


class InputConstraint(NamedTuple):
    """low ≤ function(x) ≤ high, for a row's numeric features. It may be a matrix."""

    function: Any
    low: Any
    high: Any

    def values(self, X: Array) -> Array:
        """Return the function of each row, (n, count)."""
        if isinstance(self.function, np.ndarray):
            return X @ self.function.T
        return np.array([np.ravel(self.function(row)) for row in X], float)


@dataclass(frozen=True, eq=False)
class Space:
    """The feasible rows. Methods take and give them as the planners' model does.

    Inside, a row has codes: raw numbers, and for a category its level's position.
    """

    ranges: Sequence[Range]
    constraints: Sequence[InputConstraint]
    categories: Categories
    logarithms: Logarithms

    @cached_property
    def _ends(self) -> Array:
        return np.array([one[:2] for one in self.ranges], float).T

    @cached_property
    def is_integer(self) -> Array:
        """The mask of the features that are whole numbers or levels."""
        return np.array([one.is_integer for one in self.ranges])

    @cached_property
    def box(self) -> Array:
        """The least and the greatest of each of the model's columns, (columns, 2)."""
        ends, sources = self._ends[:, self.categories.sources], self.categories.sources
        ends[:, ~self.categories.is_numeric[sources]] = [[0], [1]]
        return self.logarithms.value(ends).T

    @cached_property
    def is_free(self) -> Array:
        """The mask of the model's columns that can move by a little."""
        return ~self.is_integer[self.categories.sources] & (
            np.ptp(self.box, axis=1) > 0
        )

    @property
    def free_sides(self) -> Array:
        """The sides of the box along those, and zero along the others."""
        return np.ptp(self.box, axis=1) * self.is_free

    def _raw(self, rows: Array) -> Array:
        return self.categories.codes_of(self.logarithms.inverse(rows))

    def _rows(self, codes: Array) -> Array:
        return self.logarithms.value(self.categories.one_hot(codes))

    def codes(self, rows: Array) -> Array:
        """Return the nearest codes within the ranges."""
        codes = self._raw(rows).clip(*self._ends)
        codes = np.where(self.is_integer, codes.round(), codes)
        for j in self.categories.columns:
            allowed: Any = self.ranges[j].codes
            codes[:, j] = allowed[np.abs(codes[:, [j]] - allowed).argmin(axis=1)]
        return codes

    def _values(self, codes: Array) -> Array:
        numbers = codes[:, self.categories.is_numeric]
        with np.errstate(all="ignore"):
            return np.hstack([one.values(numbers) for one in self.constraints])

    def _limits(self, codes: Array) -> Array:
        """Return the (low, high) of each constraint's entries, (2, count)."""
        row = codes[:1, self.categories.is_numeric]
        with np.errstate(all="ignore"):
            sizes = [one.values(row).shape[1] for one in self.constraints]
        return np.hstack(
            [
                [np.broadcast_to(end, size) for end in one[1:]]
                for one, size in zip(self.constraints, sizes, strict=True)
            ]
        )

    def _are_feasible(self, codes: Array, tolerance: float) -> Array:
        if not (self.constraints and len(codes)):
            return np.ones(len(codes), bool)
        values, (low, high) = self._values(codes), self._limits(codes)
        excess = np.abs(values - values.clip(low, high))
        return np.asarray((excess <= tolerance * self._units(values)).all(axis=1))

    def _units(self, values: Array) -> Array:
        """Return a typical size of each constraint's entries."""
        return np.median(np.abs(np.nan_to_num(values)), axis=0) + self._spread

    @cached_property
    def _spread(self) -> Array | float:
        if not np.isfinite(self._ends).all():
            return 1e-100
        (low, high), rng = self._ends, np.random.default_rng(0)
        codes = rng.uniform(low, high, (20, len(low)))
        values = np.nan_to_num(self._values(codes))
        return np.median(np.abs(values - np.median(values, axis=0)), axis=0) + 1e-100

    def contains(self, rows: Array) -> Array:
        """Return the mask of the feasible rows."""
        raw, codes = self._raw(rows), self.codes(rows)
        # A logarithm and its inverse leave rounding, and typed numbers have more.
        is_inside = np.isclose(raw, codes, 1e-12, 0).all(axis=1)
        return is_inside & self._are_feasible(codes, 1e3 * _TOLERANCE)

    def _projected(self, codes: Array, is_moved: Array) -> Array:
        """Move some features to where the constraints hold, by Gauss–Newton steps."""
        (low, high), ends = self._limits(codes), self._ends
        sides = np.diff(ends, axis=0)[0] * is_moved
        units, codes = self._units(self._values(codes)), codes.copy()
        inset, rows = (
            np.minimum(_INSET * units, (high - low) / 2),
            np.arange(len(codes)),
        )
        for _ in range(_N_REPAIRS):
            values = self._values(codes[rows])
            excess = (values - values.clip(low + inset, high - inset)) / units
            is_open = np.abs(excess).max(axis=1) > _TOLERANCE / 1e3
            rows, values, excess = rows[is_open], values[is_open], excess[is_open]
            if not len(rows):
                break
            x, slopes = codes[rows], np.zeros((*excess.shape, len(sides)))
            for j in np.flatnonzero(sides).tolist():
                step = np.where(x[:, j] > ends[:, j].mean(), -1e-7, 1e-7)[:, None]
                moved = self._values(x + step * sides * (np.arange(len(sides)) == j))
                slopes[..., j] = np.nan_to_num((moved - values) / step / units)
            # A constraint that is all but active must stay met too.
            room = np.minimum(values - low, high - values) / units
            slopes *= (room < 10 * _INSET)[..., None]
            push = -(excess[:, None] @ slopes)[:, 0]
            is_stuck = ((x <= ends[0]) & (push < 0)) | ((x >= ends[1]) & (push > 0))
            steps = (
                np.linalg.pinv(slopes * ~is_stuck[:, None], 1e-6) @ excess[..., None]
            )
            codes[rows] = (x - steps[..., 0].clip(-0.5, 0.5) * sides).clip(*ends)
        return codes

    def _repaired(self, codes: Array) -> Array:
        """Return the rows that can be made feasible."""
        if (is_broken := ~self._are_feasible(codes, 0)).any():
            numeric, some = self.categories.is_numeric, codes[is_broken]
            if (self.is_integer & numeric).any():
                some = self.codes(self._rows(self._projected(some, numeric)))
            codes[is_broken] = self._projected(some, ~self.is_integer)
        return self._rows(codes[self._are_feasible(codes, _TOLERANCE)])

    def repaired(self, rows: Array) -> Array:
        """Return feasible rows near these. One that cannot be mended is left out."""
        return self._repaired(self.codes(rows))

    def _drawn(self, count: int, rng: np.random.Generator) -> Array:
        shares = rng.uniform(size=(count, len(self.ranges)))
        low, high = self.box[: len(self.ranges)].T
        even = np.zeros((count, len(self.box)))
        even[:, : len(low)] = low + shares * (high - low)
        codes = self._raw(even)
        for j, (low, high, is_integer, quantiles, levels) in enumerate(self.ranges):
            if quantiles:
                codes[:, j] = quantiles(shares[:, j])
            elif levels is not None:
                codes[:, j] = levels[(shares[:, j] * len(levels)).astype(int)]
            elif is_integer:
                codes[:, j] = np.floor(low + shares[:, j] * (high - low + 1))
        return codes.clip(*self._ends)

    def drawn(self, count: int, rng: np.random.Generator) -> Array:
        """Return up to so many random feasible rows."""
        codes = self._drawn(count * (_SURPLUS if self.constraints else 1), rng)
        # Repaired rows gather on the constraints, so those that need none come first.
        order = np.argsort(~self._are_feasible(codes, 0), kind="stable")
        if not len(found := self._repaired(codes[order[:count]])):
            raise ValueError(
                "No feasible row was found: nothing within bounds meets "
                "input_constraints. Check their signs and units, and the order of the "
                "numeric features, or widen bounds."
            )
        return found

    def around(self, centres: Array, reach: float, rng: np.random.Generator) -> Array:
        """Return feasible rows at distances from `reach` of the box down to far less.

        Some have another integer or level.
        """
        steps = rng.standard_normal((50, *centres.shape)) * self.free_sides
        steps *= reach * 10 ** rng.uniform(-2, 0, (50, len(centres), 1))
        codes = self.codes((centres + steps).reshape(-1, len(self.box)))
        if self.is_integer.any():
            is_changed = rng.uniform(size=codes.shape) < 0.4 / self.is_integer.sum()
            hops = (
                reach * np.diff(self._ends, axis=0) * rng.standard_normal(codes.shape)
            )
            others = (
                codes + np.sign(hops) + (hops * rng.uniform(size=hops.shape)).round()
            )
            others = np.where(
                self.categories.is_numeric, others, self._drawn(len(codes), rng)
            )
            codes = np.where(is_changed & self.is_integer, others, codes).clip(
                *self._ends
            )
        return self._repaired(codes)

    def for_scipy(self, start: Array, unit: Array) -> list[NonlinearConstraint]:
        """Return the constraints on a step u, which leads to start + u·unit."""
        if not self.constraints:
            return []
        codes = self._raw(start[None])
        (low, high), units = self._limits(codes), self._units(self._values(codes))

        def values(u: Array, entries: Array) -> Array:
            found = self._values(self._raw((start + u * unit)[None]))[0] / units
            return found[entries]

        return [
            NonlinearConstraint(
                lambda u, some=some: values(u, some),
                (low / units)[some],
                (high / units)[some],
            )
            for some in (low == high, low != high)
            if some.any()
        ]
