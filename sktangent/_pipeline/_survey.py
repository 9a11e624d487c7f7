"""What a fit finds out about each step, by trying it on a few training rows."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from .._utils._memory import some_rows
from .._utils._tables import as_table, take_rows
from .._utils._warning import warn
from .._utils._wrappers import is_skipped
from ..engine._layer import Array
from ._differences import NotDifferentiableError, Probe, numbers
from ._directions import Columnwise, along, compact, in_full
from ._links import Link, Note, kind_of, links_of, parts_of
from ._pushforward import DISCRETE, UNIONS, Push, is_affine, width_of

_MAX_ROWS, _CHECKED_ROWS = 256, 8
# The limits of an affine step's stored matrix.
_MAX_FEATURES, _LARGEST_MATRIX = 2000, 250_000


def sample(X: Any) -> Any:
    """Return a copy of enough rows for a survey, or None if X is no table."""
    if isinstance(X, list | tuple):  # Texts would make a huge array.
        X = [X[i] for i in some_rows(len(X), _MAX_ROWS)]
    with contextlib.suppress(TypeError, ValueError):  # Such as rows of several lengths.
        if len((X := as_table(X)).shape) == 2:
            most = np.clip(1_000_000 // max(X.shape[1], 1), _CHECKED_ROWS, _MAX_ROWS)
            return take_rows(X, some_rows(X.shape[0], most))
    return None


def survey(link: Link, X: Any) -> dict[str, Any]:
    """Return a fitted step's note.

    It holds the step's `kind`, the `spread` of each input, the `reach` of each output,
    the notes of its `parts`, whether it `has_own_rule`, whether its rule `differs`
    from what it computes, and the `matrix` and `offset` of a step that has no rule and
    proves affine.
    """
    note: dict[str, Any] = {"kind": kind_of(link.step)}
    if X is None:
        return note
    note["differs"] = False
    note["has_own_rule"] = "transform_derivative" in vars(type(link.step))
    # These calls are not the user's. A step that cannot take them is left untried, and
    # speaks for itself when a derivative is asked of it. So is one whose rows or
    # results are no numbers.
    link = link._replace(is_tried=True)
    with contextlib.suppress(ValueError, TypeError), np.errstate(all="ignore"):
        x = np.where(np.isfinite(x := numbers(X)), x, np.nan)
        note["spread"] = np.nan_to_num(np.fmax.reduce(x) - np.fmin.reduce(x))
        note["reach"] = np.fmax.reduce(np.abs(numbers(link.transform(X))))
        note["parts"] = _part_notes(link, X)
        link = link._replace(note=note)
        few = take_rows(X, some_rows(len(x), _CHECKED_ROWS))
        differs = _rule_differs(link, few, note["spread"])
        note["differs"] = bool(differs)
        if differs is None and not isinstance(link.step, DISCRETE):
            note |= _affine_map(link, X, note["spread"])
    return note


def report(name: str, note: Note) -> None:
    """Warn of each step, at any depth, whose own derivative was found wrong."""
    if note.get("differs") and note["has_own_rule"]:
        warn(
            f"transform_derivative of step {name!r} ({note['kind']}) is not the "
            "derivative of its transform, so the pipeline uses differences. Correct "
            "it, or remove it."
        )
    for pair in note.get("parts", {}).items():
        report(*pair)


def _part_notes(link: Link, X: Any) -> dict[str, Any]:
    notes = {}
    if isinstance(link.step, Pipeline):
        for part in links_of(link.step.steps, {}):
            notes[part.name] = survey(part, X)
            X = sample(part._replace(is_tried=True).transform(X))
    elif isinstance(link.step, UNIONS):
        for part, rows, *_ in parts_of(link, X):
            if not is_skipped(part.step):
                notes[part.name] = survey(part, rows)
    return notes


def _rule_differs(link: Link, X: Any, spread: Array) -> bool | None:
    """Compare a step's rule with the step, along a random direction at each row.

    Return None if it has no rule. Only where differences agree among themselves can
    they speak against it.
    """
    x, width = numbers(X), width_of(link.transform(X))
    movable = np.ones(len(spread), bool)
    if link.note["parts"]:
        push = Push(NotDifferentiableError)
        push.across(link, X, along(movable), width)
        movable &= ~push.unknown.all(axis=0)
    size = np.where(spread > 0, spread, 1) * movable * np.isfinite(x)
    u = np.random.default_rng(0).uniform(-1, 1, x.shape) * size
    pushed = Push().by_rule(link, X, u[:, None], width)
    if pushed is None:
        return None
    claimed = in_full(pushed)[:, 0]
    if claimed.shape[1] != width:
        return True
    steps = np.array([0, 1e-5, -1e-5, 1e-6, -1e-6])[:, None, None]
    probe = Probe(link.on_rows, X, np.flatnonzero(movable))
    values = probe(np.arange(len(x)), x + steps * u)
    sides = (values[1:] - values[0]) / steps[1:]
    found = sides[:2].mean(axis=0)
    if not np.nan_to_num(found).any():  # The rule stands in for a flat step's slope.
        return False
    doubt = 10 * np.ptp(sides, axis=0) + 1e-8 * np.abs(values[0])
    allowed = doubt + 1e-6 * (np.abs(found) + np.abs(claimed))
    return bool((np.abs(found - claimed) > allowed).any())


def _affine_map(link: Link, X: Any, spread: Array) -> dict[str, Array]:
    """Return a step's matrix and offset, if it has them. Long steps make them exact."""
    d, width = len(spread), width_of(link.transform(take_rows(X, slice(1))))
    if d > _MAX_FEATURES or d * width > _LARGEST_MATRIX:
        return {}
    probe = Probe(link.on_rows, X, np.arange(d))
    start = probe.x[0]
    h = (start + np.where(spread > 0, spread, 1)) - start
    # Not through the probe's own call, which would search for the rows refused.
    cells = start + np.vstack([np.zeros(d), np.diag(h)])
    values = numbers(link.transform(probe.table(np.zeros(d + 1, int), cells)))
    matrix = (values[1:] - values[0]) / h[:, None]
    found = {"matrix": matrix, "offset": values[0] - start @ matrix}
    # Column by column, differences cost less than a wide matrix.
    if d > 32 and isinstance(compact(matrix[None]), Columnwise):
        return {}
    if not np.allclose(probe.x @ matrix + found["offset"], numbers(link.transform(X))):
        return {}
    # Rows of two levels lie on a line whatever the step does, so look beside them too.
    return found if is_affine(link, X, found | {"spread": spread}, 0.01) else {}
