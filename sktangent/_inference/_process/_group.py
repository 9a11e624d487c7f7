"""A radial kernel's mean over a finite group of orthogonal maps, (count, d, d)."""

from __future__ import annotations

from functools import reduce

import numpy as np
from scipy.sparse.csgraph import connected_components

from ...engine._kernels import JetCovariance, Profile
from ...engine._layer import Array


def orbit_means(group: Array, entries: Array) -> Array:
    """Return each axis's entry as the mean over those that the group mixes."""
    labels = connected_components(np.abs(group).max(axis=0) > 1e-9)[1]
    return (np.bincount(labels, entries) / np.bincount(labels))[labels]


class GroupCovariance:
    """As `JetCovariance`, with the mean over the images of the second set."""

    def __init__(
        self, profile: Profile, group: Array, x: Array, v: Array, y: Array, u: Array
    ) -> None:
        self.group, self._sets = group, (profile, x, v, y, u)
        parts = (self._part(g).matrix for g in group)
        self.matrix: Array = reduce(np.add, parts) / len(group)

    def _part(self, g: Array) -> JetCovariance:
        # All parts at once would take many times the matrix's memory.
        profile, x, v, y, u = self._sets
        return JetCovariance(profile, x, v, y @ g, u @ g)

    def stretch_gradient(self, W: Array) -> Array:
        """Return it among the stretches that commute with the group."""
        parts = [self._part(g).stretch_gradient(W.copy()) for g in self.group]
        return orbit_means(self.group, np.mean(parts, axis=0))


def group_diagonal(profile: Profile, group: Array, x: Array, v: Array) -> Array:
    """Return the variance of each row's value and derivatives, (n, 1 + k)."""
    found = np.zeros((len(x), 1 + v.shape[1]))
    for g in group:
        apart, u = x - x @ g, v @ g
        f, f1, f2, _ = (a[:, None] for a in profile((apart**2).sum(axis=1) / 2))
        left, right = ((some @ apart[..., None])[..., 0] for some in (v, u))
        found += np.c_[f, -f1 * (v * u).sum(axis=2) - f2 * left * right]
    return found / len(group)
