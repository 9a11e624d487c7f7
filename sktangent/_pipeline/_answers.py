"""The derivatives of a last step's prediction with respect to the raw rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._utils._memory import check_result_fits, row_chunks
from .._utils._tables import as_table, take_rows
from ..engine._layer import Array
from ._differences import (
    NotDifferentiableError,
    Probe,
    by_differences,
    cell_sizes,
    numbers,
)
from ._directions import (
    Columnwise,
    Directions,
    along,
    in_full,
    moved_cells,
    shape_of,
    times,
)
from ._links import Link
from ._pushforward import CategoricalError, Push, explained, width_of
from ._slopes import OF_SLOPES


def in_chunks(answer: Callable[[Any, slice], Array], X: Any, size: int) -> Array:
    """Return `answer(rows, their slice)` for all rows, a few megabytes at a time."""
    n, result = X.shape[0], np.empty(0)
    for rows in row_chunks(n, size):
        is_all = not rows.start and rows.stop >= n
        try:
            part = answer(X if is_all else take_rows(X, rows), rows)
        except NotDifferentiableError as error:
            raise explained(error) from None
        if is_all:
            return part
        if not rows.start:
            check_result_fits((n, *part.shape[1:]), part.dtype)
            result = np.empty((n, *part.shape[1:]), part.dtype)
        result[rows] = part
    return result


def row_size(links: Sequence[Link], X: Any, order: int = 1) -> int:
    """Return about how many numbers one row's derivatives take, after any step."""
    size = X.shape[1] ** order
    if X.shape[0] > 1:
        v: Directions = along(np.ones(X.shape[1]))
        X = take_rows(X, slice(2))
        for link in links:
            X, v = Push(NotDifferentiableError).through([link], X, v)
            n, k, width = shape_of(v)
            is_small = isinstance(v, Columnwise) or n == 1
            size = max(size, width**order, 0 if is_small else k * width)
    return size


def derivative(
    links: Sequence[Link], last: Any, X: Any, v: Directions, return_std: bool
) -> Array:
    """Return the derivatives (n, k, ...) along v, then their error bars on an axis.

    If v is the axes, a categorical column gives NaN and no error.
    """
    are_axes = isinstance(v, Columnwise)
    push = Push(CategoricalError if are_axes else ())
    Z, pushed = push.through(links, X, v)
    push.without(v, np.isnan(numbers(X)))
    if return_std:
        found = np.stack(last.predict_derivative(Z, in_full(pushed), True), axis=-1)
    elif are_axes and hasattr(last, "predict_jacobian"):
        jacobian = last.predict_jacobian(Z)
        gradients = jacobian.reshape(len(jacobian), -1, jacobian.shape[-1])
        found = times(pushed, gradients.swapaxes(1, 2))
        found = found.reshape(found.shape[:2] + jacobian.shape[1:-1])
        found = found.astype(jacobian.dtype, copy=False)
    else:
        found = last.predict_derivative(Z, in_full(pushed))
    if push.unknown.any():
        found[np.broadcast_to(push.unknown, found.shape[:2])] = np.nan
    return found


def hessian(links: Sequence[Link], last: Any, X: Any) -> Array:
    """Return the Hessians, by H ← A·H·Aᵀ + ∂(A·g) and g ← A·g from the last step back.

    A is a step's Jacobian, and g the gradient with respect to its output.
    """
    v = along(np.ones(X.shape[1]))
    push, raw, passed = Push(CategoricalError), X, []
    push.through(links, X, v)
    push.without(v, np.isnan(numbers(X)))
    live = np.broadcast_to(~push.unknown, X.shape)
    for link in links:
        X, Z = as_table(X), link.transform(X)
        A = Push().across(link, X, _axes(live), width_of(Z))
        passed.append((link, X, live, A))
        X, live = Z, moved_cells(A) | _mixed_axes(link, X, live)
    found = last.predict_hessian(X)
    n, width = len(found), found.shape[-1]
    H = found.reshape(n, -1, width, width).astype(float)
    g = last.predict_jacobian(X).reshape(n, -1, width).swapaxes(1, 2)
    for link, rows, live, A in reversed(passed):
        for _ in range(2):
            flat = H.transpose(0, 3, 1, 2).reshape(n, H.shape[3], -1)
            H = times(A, flat).reshape(n, -1, *H.shape[1:3]).swapaxes(1, 2)
        if live.any() and (n == 1 or shape_of(A)[0] > 1):  # Else A is constant.
            H = H + _curvature(link, rows, live, g)
        g = times(A, g)
    H = (H + H.swapaxes(2, 3)) / 2
    is_unknown = np.broadcast_to(push.unknown, raw.shape)[:, None]
    H = np.where(is_unknown[..., None] | is_unknown[:, :, None], np.nan, H)
    return H.reshape(found.shape[:-2] + H.shape[2:]).astype(found.dtype, copy=False)


def _axes(cells: Array) -> Columnwise:
    """Return the axes of some cells, shared by the rows if they can be."""
    cells = cells[:1] if (cells == cells[0]).all() else cells
    return along(cells[0])._replace(slope=cells.astype(float))


def _mixed_axes(link: Link, X: Any, cells: Array) -> Array:
    """Return the mask of outputs that follow some cells, if only to second order."""
    probe = Probe(link.on_rows, X, np.flatnonzero(cells.any(axis=0)))
    spread = link.noted("spread", X.shape[1])
    size = 1e-6 * (np.abs(probe.x) + (1 if spread is None else spread))
    size *= np.linspace(1, 2, X.shape[1])
    moved = np.where(cells, probe.x + size, probe.x)
    try:
        before, after = probe(np.arange(len(moved)), np.stack([probe.x, moved]))
    except NotDifferentiableError:  # Its rule alone can tell, in float32.
        return np.zeros((len(moved), 1), bool)
    return (before != after) & np.isfinite(before)


def _curvature(link: Link, X: Any, wanted: Array, g: Array) -> Array:
    """Return a step's second derivatives, contracted with g, as (n, m, d, d)."""
    (n, width, m), d, mask = g.shape, X.shape[1], wanted.any(axis=0)

    def pulled_back(table: Any, rows: Array) -> Array:
        try:
            A = Push().across(link, table, _axes(wanted[rows]), width)
        except NotDifferentiableError as error:  # Beside the row, so look nearer.
            raise ValueError(*error.args) from None
        return times(A, g[rows]).reshape(len(rows), -1)

    probe = Probe(pulled_back, X, np.flatnonzero(mask))
    spread = link.noted("spread", d)
    # An ordinary slope crosses the outputs' sizes within a column's.
    sizes = np.fmax(link.reach(width), np.abs(numbers(link.transform(X))))
    units = cell_sizes(probe.x, spread)
    reach = (sizes[:, None] @ np.abs(g) / units[:, :, None]).reshape(n, -1)
    try:
        slopes = by_differences(probe, _axes(wanted), reach, spread, OF_SLOPES).pushed
    except NotDifferentiableError as error:
        raise ValueError(
            f"The pipeline has no second derivative at one of these rows. The slope of "
            f"step {link} is not smooth: {error}. Use a smoother step, or ask at rows "
            "beside that point."
        ) from None
    return in_full(slopes).reshape(n, d, d, m).transpose(0, 3, 1, 2)
