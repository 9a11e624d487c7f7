"""Check the arguments of `suggest`, and answer in the form of the training rows."""

from __future__ import annotations

import importlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._utils._checks import check_choice
from .._utils._matching import position_of
from .._utils._tables import coded, column_labels, is_frame, reject_text
from .._utils._warning import listed, warn
from ..engine._layer import Array
from ._goals import GOALS
from ._goals._planner import Goal, Planner

# Runs lie on a plane if they are this much thinner than chance would leave them. Typed
# shares are rounded, so it is never exact.
_FLAT = 0.2
_FRAMES = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}


def frame_library(X: Any) -> str | None:
    """Return the name of the library whose table this is."""
    libraries = (kind.__module__.partition(".")[0] for kind in type(X).__mro__)
    return (
        next((name for name in libraries if name in _FRAMES), None)
        if is_frame(X)
        else None
    )


def as_frame(X: Array, library: str | None, names: Any) -> Any:
    """Return the rows as a table of that library, if they have names."""
    if library is None or names is None:
        return X
    make = getattr(importlib.import_module(library), _FRAMES[library])
    return make(dict(zip(names, X.T, strict=True)))


def _pair(pair: Any, argument: str, is_open: bool) -> tuple[float, float]:
    """Return (low, high). In an open pair, None is no limit."""
    try:
        low, high = pair
        low = -math.inf if low is None else float(low)
        high = math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise ValueError(f"{argument} must be (low, high), not {pair!r}.") from None
    if (
        math.isnan(low)
        or math.isnan(high)
        or not (is_open or math.isfinite(high - low))
    ):
        raise ValueError(f"{argument} is ({low}, {high}). Give finite numbers.")
    if low > high or (is_open and low == high):
        raise ValueError(
            f"{argument} is ({low}, {high}): reversed or empty. Give (low, high)."
        )
    return low, high


def _frame_pairs(frame: Any, names: list[Any] | None, d: int) -> Any:
    """Return a table of bounds as a dict, by its columns or rows, or else as it is."""
    texts = {str(name) for name in names or range(d)} | set(map(str, range(d)))
    columns, cells = column_labels(frame), np.asarray(coded(frame))
    index = frame.index.tolist() if hasattr(frame, "iloc") else list(range(len(cells)))
    is_plain = index == list(range(len(cells)))
    by_columns = len(index) == 2 and {str(label) for label in columns} <= texts
    by_rows = len(columns) == 2 and {str(label) for label in index} <= texts
    # With no label on either side, a row is a feature, as in an array.
    if by_columns and not (by_rows and columns == [0, 1] and (d == 2 or not is_plain)):
        return dict(zip(columns, cells.T, strict=True))
    return cells if is_plain else dict(zip(index, cells, strict=True))


def checked_box(bounds: Any, default: Array, names: list[Any] | None) -> Array:
    """Return the (low, high) of each feature. A dict replaces some of the default."""
    box, d = default.copy(), len(default)
    if bounds is None:
        return box
    if is_frame(bounds):
        reject_text(bounds, "bounds")
        bounds = _frame_pairs(bounds, names, d)
    if hasattr(bounds, "items"):
        pairs = {
            position_of(key, names, d, "bounds"): pair for key, pair in bounds.items()
        }
    else:
        table = np.asarray(bounds, object)
        if table.shape != (d, 2):
            raise ValueError(
                f"bounds has shape {table.shape}, and the surrogate has {d} "
                "feature(s). Give a (low, high) for each, or a dict by name."
            )
        pairs = dict(enumerate(table))
    for j, pair in pairs.items():
        box[j] = _pair(pair, f"bounds for column {names[j] if names else j!r}", False)
    return box


def checked_goal(
    goal: Any, output: Any, constraints: Any, names: list[Any] | None, m: int
) -> tuple[type[Planner], Goal]:
    """Return the goal's planner, and the goal with outputs by position."""
    planner, sign = GOALS[check_choice(goal, "goal", tuple(GOALS))]
    if not isinstance(constraints, Mapping | None):
        raise ValueError(
            f"constraints must map outputs to (low, high), not be {constraints!r}."
        )
    limits = [
        (
            position_of(key, names, m, "constraints"),
            *_pair(pair, f"constraints[{key!r}]", True),
        )
        for key, pair in (constraints or {}).items()
    ]
    is_unused = not sign and isinstance(output, int) and output == 0
    position = 0 if is_unused else position_of(output, names, m, "output")
    return planner, Goal(sign, position, limits)


def warn_if_off_the_runs(found: Array, runs: Array, names: list[Any] | None) -> None:
    """Warn if rows break a linear relation that all runs keep, as a mixture's sum."""
    runs, columns = np.unique(runs, axis=0), np.flatnonzero(np.ptp(runs, axis=0))
    if not 2 <= len(columns) <= len(runs) - 3:
        return
    centre, unit = runs[:, columns].mean(axis=0), runs[:, columns].std(axis=0)
    ours, theirs = ((rows[:, columns] - centre) / unit for rows in (found, runs))
    axes = np.linalg.eigh(theirs.T @ theirs)[1]
    thickness, offsets = (np.abs(rows @ axes).max(axis=0) for rows in (theirs, ours))
    by_chance = 1 - math.sqrt(len(columns) / (len(runs) - 1))
    is_broken = (thickness < _FLAT * by_chance) & (offsets > 5 * thickness + 0.01)
    if is_broken.any():
        tied = columns[np.abs(axes[:, is_broken]).max(axis=1) > 0.1].tolist()
        shown = listed([repr(names[j] if names else j) for j in tied])
        warn(
            f"All runs keep a linear relation between the columns {shown}, as the "
            "parts of a mixture sum to one, and the suggested rows break it. Pass "
            "candidates that keep it, or fit without one of those columns."
        )
