"""The design space: each feature's range, and constraints between the features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import NonlinearConstraint

from ..._data._categories import Categories
from ..._data._decades import Logarithms
from ...engine._layer import Array
from .._distribution import Distribution
from ._input_constraints import TOLERANCE, InputConstraints

# To draw more rows is cheaper than to repair some.
_OVERSAMPLING = 4


class Range(NamedTuple):
    """A feature's range. It is drawn from a `distribution`, from `codes`, or evenly.

    Without either of those, one that `is_discrete` has the whole numbers.
    """

    low: float
    high: float
    is_discrete: bool = False
    distribution: Distribution | None = None
    codes: Array | None = None

    def nearest(self, x: Array) -> Array:
        """Return the nearest numbers that it allows."""
        x = x.clip(self.low, self.high)
        if self.distribution:
            return self.distribution.nearest(x)
        if self.codes is not None:
            return self.codes[np.abs(x[:, None] - self.codes).argmin(axis=1)]
        return x.round() if self.is_discrete else x


@dataclass(frozen=True, eq=False)
class Space:
    """The feasible rows. Methods take and give them as the planners' model does.

    Inside, a row has codes: raw numbers, and for a category its level's position.
    """

    ranges: Sequence[Range]
    constraints: InputConstraints
    categories: Categories
    logarithms: Logarithms

    @cached_property
    def ends(self) -> Array:
        """The least and the greatest code of each feature, (2, d)."""
        return np.array([one[:2] for one in self.ranges], float).T

    @cached_property
    def is_discrete(self) -> Array:
        """The mask of the features that take separate numbers or levels."""
        return np.array([one.is_discrete for one in self.ranges])

    @cached_property
    def box(self) -> Array:
        """The least and the greatest of each of the model's columns, (columns, 2)."""
        ends, sources = self.ends[:, self.categories.sources], self.categories.sources
        ends[:, ~self.categories.is_numeric[sources]] = [[0], [1]]
        return self.logarithms.value(ends).T

    @cached_property
    def is_free(self) -> Array:
        """The mask of the model's columns that can move by a little."""
        return ~self.is_discrete[self.categories.sources] & (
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

    def _nearest(self, codes: Array) -> Array:
        pairs = zip(self.ranges, codes.T, strict=True)
        return np.transpose([one.nearest(x) for one, x in pairs])

    def codes(self, rows: Array) -> Array:
        """Return the nearest codes within the ranges."""
        return self._nearest(self._raw(rows))

    def contains(self, rows: Array) -> Array:
        """Return the mask of the feasible rows."""
        raw, codes = self._raw(rows), self.codes(rows)
        # A logarithm and its inverse leave rounding, and typed numbers have more.
        is_inside = np.isclose(raw, codes, 1e-12, 0).all(axis=1)
        return is_inside & self.constraints.are_met(codes, 1e3 * TOLERANCE)

    def _repaired(self, codes: Array) -> Array:
        """Return the rows that can be made feasible."""
        constraints, numeric = self.constraints, self.categories.is_numeric
        if (is_broken := ~constraints.are_met(codes, 0)).any():
            some = codes[is_broken]
            if (self.is_discrete & numeric).any():
                some = self._nearest(constraints.projected(some, self.ends, numeric))
            some = constraints.projected(some, self.ends, ~self.is_discrete)
            codes[is_broken] = self._nearest(some)
        return self._rows(codes[constraints.are_met(codes, TOLERANCE)])

    def repaired(self, rows: Array) -> Array:
        """Return feasible rows near these. One that cannot be mended is left out."""
        return self._repaired(self.codes(rows))

    def _drawn(self, count: int, rng: np.random.Generator) -> Array:
        shares = rng.uniform(size=(count, len(self.ranges)))
        low, high = self.box[: len(self.ranges)].T
        even = np.zeros((count, len(self.box)))
        even[:, : len(low)] = low + shares * (high - low)
        codes = self._raw(even)
        for j, (low, high, is_discrete, distribution, levels) in enumerate(self.ranges):
            if distribution:
                codes[:, j] = distribution.quantiles(shares[:, j])
            elif levels is not None:
                codes[:, j] = levels[(shares[:, j] * len(levels)).astype(int)]
            elif is_discrete:
                codes[:, j] = np.floor(low + shares[:, j] * (high - low + 1))
        return codes.clip(*self.ends)

    def drawn(self, count: int, rng: np.random.Generator) -> Array:
        """Return up to so many random feasible rows."""
        codes = self._drawn(
            count * (_OVERSAMPLING if self.constraints.parts else 1), rng
        )
        # Repaired rows gather on the constraints, so those that need none come first.
        order = np.argsort(~self.constraints.are_met(codes, 0), kind="stable")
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
        if self.is_discrete.any():
            is_changed = rng.uniform(size=codes.shape) < 0.4 / self.is_discrete.sum()
            hops = reach * np.diff(self.ends, axis=0) * rng.standard_normal(codes.shape)
            others = (
                codes + np.sign(hops) + (hops * rng.uniform(size=hops.shape)).round()
            )
            others = np.where(
                self.categories.is_numeric, others, self._drawn(len(codes), rng)
            )
            codes = self._nearest(
                np.where(is_changed & self.is_discrete, others, codes)
            )
        return self._repaired(codes)

    def for_scipy(self, start: Array, unit: Array) -> list[NonlinearConstraint]:
        """Return the constraints on a step u, which leads to start + u·unit."""
        return self.constraints.for_scipy(
            lambda u: self._raw((start + u * unit)[None]), len(start)
        )
