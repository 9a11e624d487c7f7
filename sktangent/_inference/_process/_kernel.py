"""The covariance of a process: a level, a plane and a radial term, between warps."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ...engine._kernels import PROFILES, JetCovariance, KernelExpansion
from ...engine._layer import Array, Layer
from ...engine._network import Network
from ...engine._warps import Stretch, WarpJet
from .._functionals import Functional
from .._posterior import MeanNetwork
from .._ranges import WarpRanges
from ._group import GroupCovariance, group_diagonal


class Hyperparameters(NamedTuple):
    """What a search changes. All fields are vectors, and an absent warp is empty.

    The inputs have `curvatures` and log `stretches`. The last three are the log
    variances of the radial term, of each group of the plane's slopes, and of each
    channel's noise.
    """

    curvatures: Array
    stretches: Array
    output_curvature: Array
    amplitude: Array
    trend: Array
    noises: Array

    def packed(self) -> Array:
        """Return all as one vector."""
        return np.concatenate(self)

    def unpacked(self, vector: Array) -> Hyperparameters:
        """Undo `packed`, for hyperparameters of these sizes."""
        edges = [0, *itertools.accumulate(map(len, self))]
        return Hyperparameters(*(vector[a:b] for a, b in itertools.pairwise(edges)))


class Expansion(NamedTuple):
    """The coefficients of a `KernelExpansion`."""

    a: Array
    c: Array
    offset: Array
    plane: Array


class WarpedRows(NamedTuple):
    """Rows `u` (n, d) and directions `v` (n, k, d), where the lengths are one."""

    u: Array
    v: Array

    @property
    def entries(self) -> Array:
        """The identity's value and derivatives, with a row for each."""
        return np.concatenate([self.u[:, None], self.v], 1).reshape(-1, self.u.shape[1])


class Kernel(NamedTuple):
    """A `profile` of `PROFILES`, `at` some hyperparameters.

    `trend_shares`, (groups, d), shares each group's variance out among the plane's
    slopes, and `level` is the variance of the constant. The radial term is a mean
    over any `group`, which the warps and the plane must then respect.
    """

    profile: str
    ranges: WarpRanges
    at: Hyperparameters
    trend_shares: Array
    level: float = 1.0
    group: Array | None = None

    @classmethod
    def isotropic(cls, profile: str, d: int, noises: Array, trend: float) -> Kernel:
        """Return one with no warps and unit lengths. The arguments are variances."""
        none, zero = np.empty(0), np.zeros(1)
        at = Hyperparameters(
            none, np.zeros(d), none, zero, np.log([trend]), np.log(noises)
        )
        return cls(profile, WarpRanges(none, none, none, none), at, np.ones((1, d)))

    @property
    def amplitude(self) -> float:
        """The variance of the radial term."""
        return math.exp(self.at.amplitude[0])

    @property
    def trend_groups(self) -> Array:
        """Each group's variances of the slopes along the stretched axes."""
        logs = self.at.trend[:, None] - 2 * self.at.stretches
        return self.trend_shares * np.exp(logs)

    @property
    def warps_output(self) -> bool:
        """Whether the output has a warp."""
        return bool(len(self.at.output_curvature))

    def output_jet(self, y: Array, is_inverse: bool = False) -> WarpJet:
        """Return the outputs' warp, or its inverse, at some values."""
        if not self.warps_output:
            return WarpJet(y, np.ones(y.shape), *[np.zeros(y.shape)] * 3)
        warp = self.ranges.output_unwarp if is_inverse else self.ranges.output_warp
        return warp.jet(self.at.output_curvature, y)

    def warped(self, f: Functional) -> WarpedRows:
        """Return a functional's rows and directions behind the warps."""
        return self.warped_with_derivatives(f)[0]

    def warped_with_derivatives(
        self, f: Functional
    ) -> tuple[WarpedRows, WarpedRows | None]:
        """Return those, and each cell's derivative by its own input's curvature."""
        stretch = np.exp(self.at.stretches)
        if not len(self.at.curvatures):
            return WarpedRows(stretch * f.x, stretch * f.broadcast().v), None
        jet, v = self.ranges.input_warp.jet(self.at.curvatures, f.x), stretch * f.v
        rows = WarpedRows(stretch * jet.f, jet.f_x[:, None] * v)
        return rows, WarpedRows(stretch * jet.f_c, jet.f_xc[:, None] * v)

    def matrix(self, left: WarpedRows, right: WarpedRows) -> tuple[Array, Any]:
        """Return the covariance of two sets' entries, and its radial term."""
        profile = PROFILES[self.profile]
        radial = (
            JetCovariance(profile, *left, *right)
            if self.group is None
            else GroupCovariance(profile, self.group, *left, *right)
        )
        found = self.amplitude * radial.matrix
        found[:, 0, :, 0] += self.level
        found = found.reshape(
            len(found) * found.shape[1], found.shape[2] * found.shape[3]
        )
        if len(self.trend_shares):
            found += (left.entries * self.trend_groups.sum(axis=0)) @ right.entries.T
        return found, radial

    def diagonal(self, rows: WarpedRows) -> Array:
        """Return the variance of each entry, (n, 1 + k)."""
        steepness = -self.amplitude * PROFILES[self.profile](np.zeros(1))[1]
        level = np.full(len(rows.u), self.amplitude + self.level)
        found = np.c_[level, steepness * (rows.v**2).sum(axis=2)]
        if self.group is not None:
            found = self.amplitude * group_diagonal(
                PROFILES[self.profile], self.group, *rows
            )
            found[:, 0] += self.level
        trend = rows.entries**2 @ self.trend_groups.sum(axis=0)
        return found + trend.reshape(found.shape)

    def expansion(self, rows: WarpedRows, factors: Array) -> Expansion:
        """Return the sum of some entries' covariances, times `factors`."""
        a, c = factors[:, 0], rows.v.swapaxes(1, 2) @ factors[:, 1:]
        plane = self.trend_groups.sum(axis=0)[:, None] * (rows.u.T @ a + c.sum(axis=0))
        size = self.amplitude
        return Expansion(size * a, size * c, self.level * a.sum(axis=0), plane)

    def network(self, centres: Array, expansion: Expansion) -> MeanNetwork:
        """Return the function of an expansion around some warped rows."""
        at, m = self.at, expansion.a.shape[1]
        if (group := self.group) is not None:
            a, c = (some / len(group) for some in expansion[:2])
            centres, c = (
                np.vstack([*centres @ group]),
                np.vstack([g.T @ c for g in group]),
            )
            expansion = expansion._replace(a=np.tile(a, (len(group), 1)), c=c)
        layers: list[Layer] = [self.ranges.input_warp] * bool(len(at.curvatures))
        layers += [
            Stretch(),
            KernelExpansion(PROFILES[self.profile], centres, *expansion),
        ]
        layers += [self.ranges.output_unwarp] * self.warps_output
        theta = np.concatenate(
            [at.curvatures, at.stretches, at.output_curvature.repeat(m)]
        )
        return MeanNetwork(Network(layers, centres.shape[1:]), theta, slice(None))

    def to_plain(self) -> dict[str, Any]:
        """Return dicts, lists and arrays alone."""
        return self._asdict() | {
            "ranges": self.ranges.to_plain(),
            "at": self.at._asdict(),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Kernel:
        """Undo `to_plain`."""
        ranges, at = (
            WarpRanges.from_plain(plain["ranges"]),
            Hyperparameters(**plain["at"]),
        )
        return cls(**plain)._replace(ranges=ranges, at=at)
