"""Carry a fit's tangents from the raw rows through fitted steps, or refuse to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._tangents import Tangents, as_pushed, has_values
from .._utils._memory import row_chunks, some_rows
from .._utils._tables import coded, column_range, take_rows
from ..engine._layer import Array
from ._differences import NotDifferentiableError, numbers
from ._directions import (
    Columnwise,
    Directions,
    along,
    any_of,
    at_rows,
    in_full,
    moved_cells,
    moving,
    scaled,
    shape_of,
    times,
)
from ._links import Link
from ._losses import TOLERATED, GivenPartials, RefusedLoss, judged, lost_parts
from ._pushforward import Push, explained, width_of
from ._rules import rule_for


class FittedStep(NamedTuple):
    """A fitted step with the very rows that it took and gave in the fit.

    A step that `has_seen` the tangents chose what to drop with them in view.
    """

    link: Link
    X: Any
    Z: Any
    has_seen: bool


class _Pairs(NamedTuple):
    v: Directions
    targets: Array | None
    weights: Array | None


def transport(
    stages: Sequence[FittedStep], X: Any, y: Any, sets: Sequence[Tangents]
) -> Tangents:
    """Return some sets of tangents as one Tangents for X, the last stage's output."""
    try:
        if _has_gaps(X):
            _refuse_new_gaps(stages)
        (first, lost), *others = (_moved(stages, X, y, tangents) for tangents in sets)
    except NotDifferentiableError as error:
        raise explained(error) from None
    invariances = _joined(X, [some for some, _ in others]) if others else None
    return as_pushed(sets[0], first, invariances, bool(stages), lost)


def _joined(X: Any, sets: list[Tangents]) -> Tangents:
    if len(sets) == 1:
        return sets[0]
    directions = [np.broadcast_to(s.directions, s.shape) for s in sets]  # type: ignore[arg-type]
    weights = [np.ones(s.shape[:2]) if s.weights is None else s.weights for s in sets]
    return Tangents(X, np.hstack(directions), weights=np.hstack(weights))


def _moved(
    stages: Sequence[FittedStep], X: Any, y: Any, tangents: Tangents
) -> tuple[Tangents, Any]:
    """Return the tangents after the stages, and the variance of y that they cut."""
    lost: Any = 0.0
    v: Directions = along(np.ones(tangents.shape[2]))
    if tangents.directions is not None:
        v = tangents.directions.astype(float, copy=False)
    pairs, start = _Pairs(v, tangents.targets, tangents.weights), 0
    for i, stage in enumerate(stages):
        if stage.has_seen and pairs.targets is not None:
            pairs, share = _cut(stage, _carried(stages[start:i], pairs))
            start, lost = i + 1, lost + share
    pairs = _carried(stages[start:], pairs)
    return _as_tangents(X, y if has_values(tangents) else None, pairs), lost


def _has_gaps(X: Any) -> bool:
    return not np.isfinite(coded(X).sum())


def _refuse_new_gaps(stages: Sequence[FittedStep]) -> None:
    """Raise if a step makes a NaN or an infinity that no later one fills."""
    for link, X, Z, _ in stages:
        tables = X, Z, stages[-1].Z
        was, now, last = (np.isfinite(numbers(rows)).all(axis=1) for rows in tables)
        if (made := was & ~now & ~last).any():
            raise NotDifferentiableError(
                f"step {link}: it gives NaN or infinity in row {made.argmax()}"
            )


def _as_tangents(X: Any, y: Any, pairs: _Pairs) -> Tangents:
    v, targets, weights = pairs
    if targets is not None:
        targets = np.where(moving(v)[:, :, None], targets, np.nan)
    n, k, width = shape_of(v)
    # A few shared directions are smaller than a Jacobian beside many one-hot columns.
    is_small = n == 1 and width > 4 * k + 100
    partials = None if is_small else _partials(_Pairs(v, targets, weights))
    if partials is None:
        v = in_full(v)
        if getattr(X, "dtype", None) == np.float32:
            v = v.astype(np.float32)
    else:
        v, targets, weights = partials
    if weights is not None and not weights.any():  # A fold with no pairs.
        weights = None
    if partials is None:
        return Tangents(X, v, targets, y=y, weights=weights)
    # The targets have been checked against y, and a classifier's have their own shape.
    made = Tangents(X, np.zeros((1, 0, width_of(X))), y=y)
    made.directions, made.targets, made.weights = None, targets, weights
    return made


def _partials(pairs: _Pairs) -> _Pairs | None:
    """Return the pairs as a Jacobian, if each direction is now one column's axis."""
    v, targets, weights = pairs
    if targets is None or not isinstance(v, Columnwise):
        return None
    is_moved = v.slope != 0
    if np.bincount(v.source[is_moved.any(axis=0)], minlength=1).max() > 1:
        return None
    targets = targets[:, v.source] / np.where(is_moved, v.slope, np.nan)[:, :, None]
    weights = None if weights is None else weights[:, v.source]
    return _Pairs(along(np.ones(len(v.source))), targets, weights)


def _in_use(pairs: _Pairs) -> Directions:
    """Zero the directions that nothing uses, so that they offend no step."""
    v, targets, weights = pairs
    used: Array = np.ones((1, shape_of(v)[1]), bool) if weights is None else weights > 0
    if targets is not None:
        used = used & ~np.isnan(targets).all(axis=2)
    if shape_of(v)[0] == 1:
        used = any_of(used, 0)[None]
    if used.all():
        return v
    if isinstance(v, Columnwise):
        return scaled(v, used[:, v.source])
    return v * used[:, :, None]


def _pushed(
    stages: Sequence[FittedStep], v: Directions, push: Push
) -> list[Directions]:
    """Return the directions before the first stage, and after each."""
    path = [v]
    for link, X, Z, _ in stages:
        path.append(push.across(link, X, path[-1], width_of(Z)))
    return path


def _at(stages: Sequence[FittedStep], rows: Array) -> list[FittedStep]:
    return [
        FittedStep(link.at(rows), take_rows(X, rows), take_rows(Z, rows), has_seen)
        for link, X, Z, has_seen in stages
    ]


def _carried(stages: Sequence[FittedStep], pairs: _Pairs, judge: bool = True) -> _Pairs:
    if not stages:
        return pairs
    push, v, targets = Push(is_training=True), _in_use(pairs), pairs.targets
    start = v
    if targets is not None and _has_gaps(stages[0].X):
        push.without(v, np.isnan(numbers(stages[0].X)))
    for stage in stages:
        v = push.across(stage.link, stage.X, v, width_of(stage.Z))
        _check_same_computation(stage, v)
    if targets is not None and push.unknown.any():
        targets = np.where(push.unknown[:, :, None], np.nan, targets)
    if targets is not None and judge:
        return _without_losses(stages, _Pairs(start, targets, pairs.weights), v)
    return _Pairs(v, targets, pairs.weights)


def _check_same_computation(stage: FittedStep, v: Directions) -> None:
    """Raise if the directions followed another function than the rows did."""
    if not (is_moved := moved_cells(v).any(axis=0)).any():
        return
    is_linear_composite = shape_of(v)[0] == 1 and stage.link.note.get("parts")
    if rule_for(stage.link.step) or is_linear_composite:
        return  # A solver's error, or a cross-fit, does not change these slopes.
    n = stage.X.shape[0]
    rows = some_rows(n, min(16, n // 2 + 1))
    if (is_moved & ~repeats(stage.link, stage.X, stage.Z, rows, 0.02)).any():
        raise ValueError(
            f"Step {stage.link} gave other rows in the fit than its transform gives, "
            "so the tangents cannot follow them: its fit_transform is another "
            "function, or it is random, or one row's output depends on the others. "
            "Make a part that cross-fits, such as TargetEncoder, the last of its "
            "branch, or fit the step first and wrap it in FrozenEstimator."
        )


def repeats(link: Link, X: Any, Z: Any, rows: Array, share: float) -> Array:
    """Mask the columns of Z that a step gives again, to a share of their range."""
    given = numbers(take_rows(Z, rows))
    again = numbers(link.on_rows(take_rows(X, rows), rows))
    if again.shape != given.shape:
        return np.zeros(given.shape[1], bool)
    low, high = column_range(coded(Z))
    allowed = share * np.nan_to_num(high - low) + 1e-5 * np.abs(given)
    with np.errstate(invalid="ignore"):
        differs = np.abs(again - given) > allowed + 1e-9 * np.nanmax(allowed)
    return ~any_of(differs, 0)


def _gradients(pairs: _Pairs, columns: Array) -> Array:
    """Return y's partials (n, columns, m) as far as the pairs fix them; else NaN."""
    v, targets, weights = pairs
    assert targets is not None
    if weights is not None:
        targets = np.where(weights[:, :, None] > 0, targets, np.nan)
    if (partials := _partials(_Pairs(v, targets, None))) is not None:
        return partials.targets[:, columns]  # type: ignore[index]
    u = in_full(v)[:, :, columns]
    shape = len(targets), u.shape[2], targets.shape[2]
    if not 0 < u.shape[2] <= u.shape[1]:
        return np.full(shape, np.nan)
    if (is_gap := np.isnan(targets).any(axis=2, keepdims=True)).any():
        u = u * ~is_gap
    size = np.abs(u).max(axis=(0, 1))
    u = u / (size := np.where(size > 0, size, 1))
    inverse = np.linalg.pinv(u, 1e-8)
    is_fixed = np.einsum("ndk,nkd->nd", inverse, u)[:, :, None] > 1 - 1e-6
    return np.where(is_fixed, inverse @ np.nan_to_num(targets) / size[:, None], np.nan)


def _cut(stage: FittedStep, pairs: _Pairs) -> tuple[_Pairs, Any]:
    """Return the pairs after a step that chose, with them in view, what to drop.

    Add the variance of y along what it dropped, to first order.
    """
    d, width = width_of(stage.X), width_of(stage.Z)
    partials = _gradients(pairs, np.arange(d))
    # A constant column has no say in the cut, and often no partial.
    low, high = column_range(coded(stage.X))
    partials = np.where(np.isnan(partials) & (low == high)[:, None], 0, partials)
    if width > d or np.isnan(partials).any(axis=1).mean() > 0.5:
        after = _carried([stage], pairs, judge=False)
        # What little is left of a direction must not be stretched, with its noise.
        new, old = ((in_full(p.v) ** 2).sum(axis=2) for p in (after, pairs))
        kept = np.broadcast_to(new / np.where(old > 0, old, 1), after.targets.shape[:2])  # type: ignore[union-attr]
        kept = kept / (kept.max() or 1)
        weights = kept * (1 if pairs.weights is None else pairs.weights)
        return after._replace(weights=weights), 0.0
    axes = _Pairs(along(np.ones(d)), None, None)
    kept = (
        np.linalg.pinv(pushed := in_full(_carried([stage], axes).v), 1e-10) @ partials
    )
    rows = some_rows(len(kept), 200)
    dropped = np.nan_to_num((partials - pushed @ kept)[rows])
    x = np.nan_to_num(numbers(take_rows(stage.X, rows)))
    lost = np.mean(((x - x.mean(axis=0)) @ dropped) ** 2, axis=(0, 1))
    weights = pairs.weights
    if weights is not None:
        weights = weights.mean(axis=1, keepdims=True).repeat(width, axis=1)
    return _Pairs(along(np.ones(width)), kept, weights), lost


def _without_losses(stages: Sequence[FittedStep], raw: _Pairs, v: Directions) -> _Pairs:
    """Return the pairs after the stages, or raise if one loses what y depends on."""
    X, targets = stages[0].X, raw.targets
    assert targets is not None
    low, high = column_range(coded(X))
    spread, touched = np.nan_to_num(high - low), moved_cells(raw.v).any(axis=0)
    widest = max(width_of(stage.Z) for stage in stages)
    most = np.clip(2_000_000 // (len(spread) * max(widest, len(spread))), 16, 128)
    rows = some_rows(X.shape[0], most)
    few, mask = _at(stages, rows), touched & (spread > 0)
    if not mask.any():
        return raw._replace(v=v)
    if (others := ~touched & (spread > 0)).any():
        # A column without tangents counts only if it is mixed in with the rest.
        push = Push(NotDifferentiableError)
        arrives = moving(_pushed(few, along(others), push)[-1])
        mask |= (arrives & ~push.unknown).any(axis=0)
    columns = np.flatnonzero(mask)
    source = np.cumsum(mask) * mask - mask
    axes = Columnwise(len(columns), source, (spread * mask)[None])
    push = Push(NotDifferentiableError)
    path, x = _pushed(few, axes, push), numbers(few[0].X)[:, mask]
    # Nothing is claimed along a missing cell.
    is_missing = (np.isnan(x) | push.unknown)[:, :, None]
    given = _Pairs(at_rows(raw.v, rows), targets[rows], None)
    if raw.weights is not None:
        given = given._replace(weights=raw.weights[rows])
    sampled = GivenPartials(
        np.nan_to_num(x) / spread[mask],
        np.where(is_missing, 0, _gradients(given, columns) * spread[mask, None]),
        None if isinstance(raw.v, Columnwise) else given.v[:, :, mask] / spread[mask],  # type: ignore[call-overload]
    )
    for i, stage in enumerate(stages):
        verdict = judged(path[i], path[i + 1], stage.X, sampled)
        if isinstance(verdict, RefusedLoss):
            raise ValueError(_refusal(stage.link, verdict.share))
        if verdict is None:
            continue
        maps, _ = lost_parts(path[i], path[i + 1], verdict.precision)
        kept = sampled.partials - maps @ np.nan_to_num(sampled.partials)
        sampled = sampled._replace(partials=kept)
        lost = _lost_targets(stages[: i + 1], raw, axes, verdict.precision)
        raw = raw._replace(targets=raw.targets - lost)
    return raw._replace(v=v)


def _lost_targets(
    stages: Sequence[FittedStep], raw: _Pairs, axes: Columnwise, precision: Array | None
) -> Array:
    """Return the part of the targets that the last stage loses, where it is known."""
    assert raw.targets is not None
    n, columns = len(raw.targets), np.flatnonzero(axes.slope[0])
    spread, lost = axes.slope[0, columns, None], np.zeros(raw.targets.shape)
    maps, is_shared = np.empty(0), False
    for chunk in row_chunks(n, axes.k * max(axes.k, width_of(stages[-1].Z))):
        rows = np.arange(n)[chunk]
        if not is_shared:
            path = _pushed(_at(stages, rows), axes, Push(NotDifferentiableError))
            maps, _ = lost_parts(path[-2], path[-1], precision)
            is_shared = len(maps) < len(rows) and not _has_gaps(stages[0].X)
        v = at_rows(raw.v, rows)
        weights = None if raw.weights is None else raw.weights[rows]
        g = _gradients(_Pairs(v, raw.targets[rows], weights), columns) * spread
        part = np.zeros((len(rows), len(axes.source), g.shape[2]))
        part[:, columns] = maps @ np.nan_to_num(g) / spread
        is_blind = (np.abs(maps) > 1e-8) @ np.isnan(g).astype(float) > 0
        lost[rows] = np.where(is_blind.any(axis=1, keepdims=True), 0, times(v, part))
    return lost


def _refusal(link: Link, share: float) -> str:
    amount = (
        "the tangents are too few to show that y stays the same too"
        if np.isnan(share)
        else f"{100 * share:.3g}% of the derivatives of y (by sum of squares) lie "
        f"along them, which is more than {TOLERATED:.1%} and more than their noise"
    )
    return (
        f"Step {link} loses information: some changes of X leave its output the same, "
        f"and {amount}. Keep more components or columns, let DifferentialPCA choose "
        "them, select the columns before building the Tangents, or give invariances "
        "only."
    )
