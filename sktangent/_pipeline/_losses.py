"""Scorer how much of the given derivatives a step loses.

If y changes along a direction that leaves a step's output the same, then y is no
function of that output, and the targets are not derivatives of the best such function.
All here is in units of each raw column's range.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ..engine._kernels import squared_exponential
from ..engine._layer import Array
from ._differences import numbers
from ._directions import Columnwise, Directions, any_of, in_full, moving
from ._survey import sample

# The share of the derivatives' sum of squares that any step may lose.
TOLERATED = 1e-3
# Noise has at most this share of the power along an average direction.
_MAX_NOISE = 0.15


class RefusedLoss(NamedTuple):
    """A refused loss: its share of the derivatives, or NaN if that is not known."""

    share: float


class AcceptedLoss(NamedTuple):
    """An accepted loss, to be taken out of the targets.

    `precision` is the inverse covariance of the step's input, if it is harmless only
    because the rows hardly vary along it.
    """

    precision: Array | None


class GivenPartials(NamedTuple):
    """Some rows (n, k), y's partials there (n, k, m), and other given directions."""

    rows: Array
    partials: Array
    directions: Array | None


def lost_parts(
    before: Directions, after: Directions, precision: Array | None = None
) -> tuple[Array, Array]:
    """Return the maps (n or 1, k, k) from a gradient to its lost part, and a metric."""
    pushed = in_full(after)
    k, width = pushed.shape[1:]
    sizes = np.abs(pushed).max(axis=1, keepdims=True)
    pushed = pushed / np.where(sizes > 0, sizes, 1)
    left, singular, _ = np.linalg.svd(pushed, full_matrices=width < k)
    is_lost = np.ones((len(pushed), k), bool)
    is_lost[:, : singular.shape[1]] = singular <= 1e-8 * singular[:, :1]
    basis, metric = left * is_lost[:, None], np.eye(k)[None]
    if precision is None:
        return basis @ basis.swapaxes(1, 2), metric
    metric = 1e-2 * metric + (v := in_full(before)) @ precision @ v.swapaxes(1, 2)
    weighted = metric @ basis
    gram = basis.swapaxes(1, 2) @ weighted + np.eye(k) * ~is_lost[:, None]
    gram, across = np.broadcast_arrays(gram, basis.swapaxes(1, 2))
    return weighted @ np.linalg.solve(gram, across), metric


def judged(
    before: Directions, after: Directions, Z: Any, sampled: GivenPartials
) -> RefusedLoss | AcceptedLoss | None:
    """Scorer a step, given the raw axes before and after it, and all its input Z."""
    partials = sampled.partials
    is_unknown, g = np.isnan(partials), np.nan_to_num(partials)
    if isinstance(after, Columnwise):
        gone = (moving(before) & ~moving(after))[:, :, None]
        if not gone.any():
            return None
        lost, is_blind = g * gone, any_of(gone & is_unknown, (1, 2))
        can_tell = _suffices(is_blind)
        if can_tell and _is_harmless(lost, g, gone.sum(1), is_blind, sampled):
            return None
    maps, _ = lost_parts(before, after)
    n_lost = np.trace(maps, axis1=1, axis2=2)
    if n_lost.max() < 0.5 or (n_lost < _n_lost(before) + 0.5).all():
        return None
    is_involved = np.abs(maps).max(axis=1) > 1e-8
    is_blind = any_of(is_involved[:, :, None] & is_unknown, (1, 2))
    lost = maps @ g
    # A few blind rows, such as those at a stationary point, prove nothing.
    can_tell = _suffices(is_blind) or (~is_blind & (n_lost > 0.5)).any()
    if can_tell and _is_harmless(lost, g, n_lost, is_blind, sampled):
        return AcceptedLoss(None) if _share(lost, g) > 1e-16 else None
    share = _share(lost[~is_blind], g[~is_blind]) if can_tell else np.nan
    # With too few rows, any columns seem to follow from the others.
    if len(z := numbers(sample(Z))) > 2 * (len(maps[0]) - n_lost.min()):
        precision = _precision(z)
        maps, metric = lost_parts(before, after, precision)
        covariance = np.linalg.inv(metric)
        if can_tell:
            lost = maps @ g
            lost_power, power = (
                (a * (covariance @ a))[~is_blind].sum(axis=(0, 1)) for a in (lost, g)
            )
            if (lost_power <= TOLERATED * power).all():
                return AcceptedLoss(precision)
        elif (u := sampled.directions) is not None:
            # Whatever y is, neither the rows nor the directions reach what is lost.
            spread = (maps * (covariance @ maps)).sum() / len(maps)
            total = np.trace(covariance, axis1=1, axis2=2).mean()
            beside = ((u @ maps) ** 2).mean() / (u**2).mean()
            if max(spread / total, beside) <= TOLERATED:
                return None
    return RefusedLoss(share)


def _n_lost(v: Directions) -> Array:
    if isinstance(v, Columnwise):
        return (~moving(v)).sum(axis=1)
    return np.trace(lost_parts(v, v)[0], axis1=1, axis2=2)


def _suffices(is_blind: Array) -> bool:
    return bool(is_blind.mean() <= 0.05)


def _share(lost: Array, g: Array) -> float:
    """Return the greatest share that an output's derivatives lose."""
    total = (g**2).sum(axis=(0, 1))
    return float(((lost**2).sum(axis=(0, 1)) / np.where(total > 0, total, 1)).max())


def _is_harmless(
    lost: Array, g: Array, n_lost: Array, is_blind: Array, sampled: GivenPartials
) -> bool:
    """Tell whether the lost part is tiny, or is noise: weak, and without a pattern."""
    lost, g = lost[~is_blind], g[~is_blind]
    if (share := _share(lost, g)) <= TOLERATED:
        return True
    if share > _MAX_NOISE * n_lost.mean() / g.shape[1]:
        return False
    rows, first = np.unique(sampled.rows[~is_blind], axis=0, return_index=True)
    lost = lost[first] / np.sqrt((g**2).sum(axis=(0, 1)) + np.finfo(float).tiny)
    pattern = _predictable(rows, lost.reshape(len(rows), -1))
    return pattern < 0.2 or pattern * share <= TOLERATED


def _predictable(rows: Array, values: Array) -> float:
    """Return the share of each row's values that the other rows foretell."""
    if len(rows) < 8:  # Too few to show that it is noise.
        return 1.0
    distances = cdist(rows, rows, "sqeuclidean")
    errors = []
    for reach in (0.1, 1):
        kernel = squared_exponential(distances / (reach * distances.mean()))[0]
        inverse = np.linalg.inv(kernel + 0.1 * np.eye(len(rows)))
        errors.append(((inverse @ values / np.diag(inverse)[:, None]) ** 2).sum())
    return float(1 - min(errors) / (values**2).sum())


def _precision(z: Array) -> Array:
    z = np.nan_to_num(z - np.nan_to_num(z).mean(axis=0))
    size = np.where(z.any(axis=0), z.std(axis=0), 1)
    correlation = (z / size).T @ (z / size) / len(z)
    return np.linalg.inv(correlation + 1e-9 * np.eye(len(size))) / np.outer(size, size)
