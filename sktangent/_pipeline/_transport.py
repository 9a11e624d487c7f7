"""Carry a fit's tangents from raw rows to a pipeline's last step, or refuse to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._invariance import field_at
from .._tangents import Tangents, axes
from .._utils._memory import check_fits
from .._utils._tables import as_table, coded, column_range, dense, take_rows
from ..engine._layer import Array
from ._differences import NotDifferentiableError
from ._pushforward import CategoricalError, is_skipped, push_through, unknown_cells

Steps = Sequence[tuple[str, Any]]

_PROBED_ROWS = 16


def explained(error: NotDifferentiableError) -> ValueError:
    """Return the error that users see, with its remedy."""
    remedy = (
        "Make the directions zero in that column, or its partial derivatives NaN."
        if isinstance(error, CategoricalError)
        else "Use a smooth step, or keep the columns with tangents out of it with a "
        "ColumnTransformer. A step of your own can define transform_derivative."
    )
    return ValueError(
        f"The pipeline is not differentiable along the tangents, in {error}. {remedy}"
    )


def quantities(
    steps: Steps, X: Any, mask: Array, barred: type[Exception] = CategoricalError
) -> Array:
    """Narrow a mask to the raw columns along which a push is not `barred`."""
    try:
        push_through(steps, X, axes(mask))
    except barred:
        columns = np.flatnonzero(mask)
        if len(columns) == 1:
            return np.zeros_like(mask)
        first = mask & (np.arange(len(mask)) < columns[len(columns) // 2])
        halves = (quantities(steps, X, half, barred) for half in (first, mask & ~first))
        return np.logical_or(*halves)
    return mask


def transport(
    steps: Steps,
    X: Any,
    X_last: Any,
    y: Any,
    tangents: Tangents | None,
    field: Callable[[Any], Any] | None,
) -> Tangents:
    """Return the tangents and the field's directions as Tangents for `X_last`."""
    X = as_table(X)
    sets = [] if tangents is None else [tangents, tangents._invariances]
    if field is not None:
        rows = X.copy() if hasattr(X, "copy") else X
        sets.append(Tangents(X, field_at(field, rows)))
    try:
        first, *others = (_moved(steps, X, X_last, y, s) for s in sets if s is not None)
    except NotDifferentiableError as error:
        raise explained(error) from None
    if others:
        first._invariances = _joined(X_last, others)
    return first


def _joined(X: Any, sets: list[Tangents]) -> Tangents:
    if len(sets) == 1:
        return sets[0]
    directions = [np.broadcast_to(s.directions, s.shape) for s in sets]  # type: ignore[arg-type]
    weights = [np.ones(s.shape[:2]) if s.weights is None else s.weights for s in sets]
    return Tangents(X, np.hstack(directions), weights=np.hstack(weights))


def _moved(steps: Steps, X: Any, X_last: Any, y: Any, tangents: Tangents) -> Tangents:
    n, k, d = tangents.shape
    v = axes(np.ones(d, bool)) if tangents.directions is None else tangents.directions
    targets, weights = tangents.targets, tangents.weights
    used: Array = np.ones((n, k), bool) if weights is None else weights > 0
    if targets is not None:
        used &= ~np.isnan(targets).all(axis=2)
        unknown = unknown_cells(steps, X)
        if unknown.any():
            used &= ~((v != 0) & unknown[:, None]).any(axis=2)
    # A direction that nothing uses must not offend a step.
    v = v * np.expand_dims(used.any(axis=0, keepdims=True) if len(v) == 1 else used, 2)
    width = as_table(X_last).shape[1]
    check_fits(8.0 * n * k * width, "The pushed directions", "Use fewer directions.")
    _, pushed = push_through(steps, X, v.astype(float), is_training=True)
    if targets is not None:
        _check_lossless(steps, X, tangents, np.asarray(v.any(axis=(0, 1))))
        used &= pushed.any(axis=2)
        targets = np.where(used[:, :, None], targets, np.nan)
    if getattr(X_last, "dtype", None) == np.float32:
        pushed = pushed.astype(np.float32)
    y = None if tangents._y is None else y
    if weights is not None and not weights.any():  # A fold with no pairs.
        weights = None
    moved = Tangents(X_last, pushed, targets, y=y, weights=weights)
    moved._is_pushed = tangents._is_pushed or not all(is_skipped(s) for _, s in steps)
    return moved


def _check_lossless(steps: Steps, X: Any, tangents: Tangents, touched: Array) -> None:
    """Raise if a step loses a part of x that y depends on.

    Then y is no function of the step's output, and the targets are not derivatives of
    the best such function.
    """
    rows = np.unique(np.linspace(0, X.shape[0] - 1, _PROBED_ROWS).astype(int))
    low, high = column_range(coded(X))
    X = take_rows(X, rows)
    spread, unknown = np.nan_to_num(high - low), unknown_cells(steps, X)
    mask = touched & (spread > 0)
    if (others := ~touched & (spread > 0)).any():
        # A column without tangents counts only if it is mixed in with the rest.
        others = quantities(steps, X, others, NotDifferentiableError)
        mask[others] = push_through(steps, X, axes(others))[1].any(axis=(0, 2))
    partials = None
    if tangents.directions is None and tangents.targets is not None:
        partials = tangents.targets[rows][:, mask] * spread[mask, None]
    v = axes(mask) * spread
    for name, step in steps:
        if is_skipped(step) or not mask.any():
            continue
        X, v = push_through([(name, step)], X, v)
        for i in range(len(rows) if len(v) > 1 or partials is not None else 1):
            known = ~unknown[i, mask]
            lost = _lost_directions(dense(v[i % len(v)])[known])
            if len(lost) and not (
                partials is not None and _ignores(partials[i, known], lost)
            ):
                raise ValueError(
                    f"Step {name!r} ({type(step).__name__}) loses information: some "
                    "changes of X leave its output the same, so the derivatives of y "
                    "do not hold after it. Keep all components or columns, select the "
                    "columns before building the Tangents, or give invariances only."
                )


def _lost_directions(jacobian: Array) -> Array:
    """Return an orthonormal basis of the u with u·jacobian = 0."""
    if not jacobian.size:
        return np.eye(len(jacobian))
    sizes = np.abs(jacobian).max(axis=0)
    left, singular, _ = np.linalg.svd(jacobian / np.where(sizes > 0, sizes, 1))
    return left[:, int((singular > 1e-8 * singular[0]).sum()) :].T


def _ignores(partials: Array, lost: Array) -> bool:
    """Tell whether y is known not to change along the lost directions."""
    size = np.nan_to_num(np.abs(partials)).max(axis=0)
    is_involved = np.abs(lost).max(axis=0) > 1e-8
    slopes = lost[:, is_involved] @ partials[is_involved]
    return bool((np.abs(slopes) <= 1e-6 * size).all())
