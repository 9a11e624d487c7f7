"""Directions at each row, kept small for as long as the steps work column by column.

A step's Jacobian has the same two forms, since it is the axes pushed through the step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._utils._memory import check_fits
from ..engine._layer import Array


class Columnwise(NamedTuple):
    """k directions, of which only number source[j] moves column j, by slope[:, j]."""

    k: int
    source: Array
    slope: Array


# An array has the shape (n or 1, k, d).
Directions = Columnwise | Array


def any_of(mask: Array, axis: int | tuple[int, ...]) -> Array:
    """Return `mask.any(axis)`, whose type is an array whenever an axis is left."""
    return np.logical_or.reduce(mask, axis, bool)


def along(lengths: Array) -> Columnwise:
    """Return an axis for each column, given their lengths or a mask, (d,) or (n, d)."""
    d = lengths.shape[-1]
    return Columnwise(d, np.arange(d), np.atleast_2d(lengths).astype(float))


def still(k: int, d: int) -> Columnwise:
    """Return k directions that move nothing."""
    return Columnwise(k, np.zeros(d, int), np.zeros((1, d)))


def shape_of(v: Directions) -> tuple[int, ...]:
    """Return (n or 1, k, d)."""
    return (len(v.slope), v.k, len(v.source)) if isinstance(v, Columnwise) else v.shape


def at_rows(v: Directions, rows: Array | slice) -> Directions:
    """Return the directions of some rows."""
    if shape_of(v)[0] == 1:
        return v
    return v._replace(slope=v.slope[rows]) if isinstance(v, Columnwise) else v[rows]


def in_full(v: Directions) -> Array:
    """Return the directions as an array."""
    if not isinstance(v, Columnwise):
        return v
    n, k, d = shape_of(v)
    check_fits(8.0 * n * k * d, "The pushed directions", "Use fewer directions.")
    full = np.zeros((n, k, d))
    full[:, v.source, np.arange(d)] = v.slope
    return full


def compact(v: Array) -> Directions:
    """Return the directions column by column, if they have that form."""
    moves = any_of(v, 0)
    if (moves.sum(axis=0) > 1).any():
        return v
    source = moves.argmax(axis=0)
    return Columnwise(len(moves), source, v[:, source, np.arange(len(source))])


def moved_cells(v: Directions) -> Array:
    """Return the mask (n or 1, d) of the cells that some direction moves."""
    return v.slope != 0 if isinstance(v, Columnwise) else any_of(v, 1)


def moving(v: Directions, cells: Array | bool = True) -> Array:
    """Return the mask (n or 1, k) of the directions that move one of some cells."""
    if not isinstance(v, Columnwise):
        return any_of((v != 0) & np.atleast_2d(cells)[:, None], 2)
    hit = (v.slope != 0) & cells
    found = np.zeros((len(hit), v.k), bool)
    rows, columns = np.nonzero(hit)
    found[rows, v.source[columns]] = True
    return found


def scaled(v: Directions, factor: Array) -> Directions:
    """Multiply each cell by a factor, of shape (n or 1, d)."""
    if isinstance(v, Columnwise):
        return Columnwise(v.k, v.source, v.slope * factor)
    return v * factor[:, None]


def at_columns(v: Directions, columns: Array) -> Directions:
    """Return the directions' parts in some columns."""
    if isinstance(v, Columnwise):
        return Columnwise(v.k, v.source[columns], v.slope[:, columns])
    return v[:, :, columns]


def times(v: Directions, matrices: Array) -> Array:
    """Return v·matrix at each row, given matrices of shape (n or 1, d, m)."""
    if not isinstance(v, Columnwise):
        return v @ matrices
    n, m = max(len(v.slope), len(matrices)), matrices.shape[2]
    check_fits(8.0 * n * v.k * m, "The pushed directions", "Use fewer directions.")
    terms = v.slope[:, :, None] * matrices
    if len(v.source) == v.k and (v.source == np.arange(v.k)).all():
        return terms
    total = np.zeros((n, v.k, m))
    np.add.at(total.swapaxes(0, 1), v.source, terms.swapaxes(0, 1))
    return total


def chained(v: Directions, jacobian: Directions) -> Directions:
    """Return the directions after a step that has this Jacobian."""
    if isinstance(jacobian, Columnwise):
        return scaled(at_columns(v, jacobian.source), jacobian.slope)
    return times(v, jacobian)


def side_by_side(blocks: Sequence[Directions]) -> Directions:
    """Join the columns of several sets of the same directions."""
    n = max(shape_of(block)[0] for block in blocks)

    def joined(arrays: list[Array]) -> Array:
        tall = [np.broadcast_to(a, (n, *a.shape[1:])) for a in arrays]
        return np.concatenate(tall, axis=-1)

    small = [block for block in blocks if isinstance(block, Columnwise)]
    if len(small) < len(blocks):
        return joined([in_full(block) for block in blocks])
    source = np.concatenate([block.source for block in small])
    return Columnwise(small[0].k, source, joined([block.slope for block in small]))
