"""Coordinates in which a period is a circle, and a symmetry is orthogonal."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from .._data._scaling import Scale
from .._inference._functionals import Functional
from .._inference._observations import Observations
from .._inference._posterior import MeanNetwork
from ..engine._activations import Blend
from ..engine._affine import FixedAffine
from ..engine._layer import Array, Layer
from ..engine._network import Network
from ._symmetry import Symmetry


class Embedding(NamedTuple):
    """Scaled rows go through an affine map, sines of all but `n_linear`, and another.

    The `group` acts on the result. `periods` has each raw column's, or zero.
    """

    first: Array
    first_shift: Array
    n_linear: int
    last: Array
    last_shift: Array
    group: Array
    periods: Array

    @classmethod
    def of(cls, symmetry: Symmetry, inputs: Scale, x: Array) -> Embedding:
        """Centre and scale the images of some scaled rows."""
        periods, d = symmetry.periods, x.shape[1]
        linear, angles = np.flatnonzero(periods == 0), np.flatnonzero(periods)
        turns = np.eye(d)[:, angles] * 2 * math.pi / periods[angles]
        picks, n, k = (
            np.c_[np.eye(d)[:, linear], turns, turns],
            len(linear),
            len(angles),
        )
        shift = inputs.offset @ picks + np.repeat([0, math.pi / 2, 0], [n, k, k])
        blocks = (
            (g[np.ix_(linear, linear)], g[np.ix_(angles, angles)])
            for g in symmetry.group
        )
        maps = np.array([linalg.block_diag(a, np.abs(b), b) for a, b in blocks])
        plain = cls(
            inputs.scale[:, None] * picks,
            shift,
            n,
            np.eye(d + k),
            0 * shift,
            maps,
            periods,
        )
        rows = plain.apply(x)
        means = rows.mean(axis=0) @ maps
        own = np.cov(rows, rowvar=False, bias=True).reshape(d + k, -1)
        variances = np.einsum("gia,gia->a", maps, own @ maps) / len(maps) + means.var(
            axis=0
        )
        variances = np.maximum(variances[:n], inputs.scale[linear] ** 2 * 1e-6)
        variances[np.ptp(means, axis=0)[:n] + np.ptp(rows, axis=0)[:n] == 0] *= 1e6
        # The mean of a metric over the group is one that the group keeps.
        root = np.append(variances, np.full(2 * k, 0.5)) ** -0.5
        unit = maps / root[:, None] * root
        values, axes = np.linalg.eigh((unit @ unit.swapaxes(1, 2)).mean(axis=0))
        last = root[:, None] * ((axes * np.sqrt(values)) @ axes.T)
        group = np.linalg.solve(last, maps @ last)
        return plain._replace(
            last=last, last_shift=-means.mean(axis=0) @ last, group=group
        )

    @property
    def is_involved(self) -> Array:
        """The mask of the columns whose range the runs need not cover."""
        inner = self.first @ self.last
        moves = np.abs(inner @ self.group - inner).max(axis=(0, 2)) > 1e-9
        return moves | (self.periods > 0)

    @property
    def layers(self) -> list[Layer]:
        """The layers from scaled rows to the new coordinates."""
        last = FixedAffine(self.last, self.last_shift)
        if not (n_sines := len(self.last) - self.n_linear):
            return [
                FixedAffine(self.first @ self.last, last.value((), self.first_shift))
            ]
        return [
            FixedAffine(self.first, self.first_shift),
            Blend(self.n_linear, n_sines),
            last,
        ]

    def apply(self, x: Array) -> Array:
        """Return rows in the new coordinates."""
        for layer in self.layers:
            x = layer.value((), x)
        return x

    def images(self, x: Array) -> Array:
        """Return those under each of the group's maps, (count, n, width)."""
        return self.apply(x) @ self.group

    def mapped(self, f: Functional) -> Functional:
        """Return a functional in the new coordinates."""
        v, z = f.v @ self.first, f.x @ self.first + self.first_shift
        if self.periods.any() and v.size:
            v = (
                v
                * np.where(np.arange(z.shape[1]) < self.n_linear, 1, np.cos(z))[:, None]
            )
        return f._replace(x=self.apply(f.x), v=v @ self.last)

    def observations(self, seen: Observations) -> Observations:
        """Return observations in the new coordinates."""
        x, v, _ = self.mapped(seen.functional)
        return seen._replace(x=x, v=v)

    def before(self, terms: list[MeanNetwork]) -> list[MeanNetwork]:
        """Return networks of the new coordinates as networks of the scaled rows."""
        shape = self.periods.shape
        return [
            one._replace(network=Network([*self.layers, *one.network.layers], shape))
            for one in terms
        ]

    def averaged(self) -> Embedding:
        """Return the one whose coordinates no map changes."""
        mean = self.group.mean(axis=0)
        last, shift = self.last @ mean, self.last_shift @ mean
        return self._replace(last=last, last_shift=shift, group=self.group[:1])
