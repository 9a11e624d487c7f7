"""Check the arguments of `suggest`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint

from .._utils._checks import check_choice
from .._utils._matching import position_of
from .._utils._tables import coded, column_labels, dense, is_frame, reject_text
from .._utils._warning import listed, warn
from ..engine._layer import Array
from ._categories import Categories
from ._goals import GOALS, SIGNS
from ._goals._optimum import OptimumPlanner
from ._goals._pareto import ParetoPlanner
from ._goals._planner import Goal, Planner
from ._goals._space import InputConstraint, Range

# Runs lie on a plane if they are this much thinner than chance would leave them. Typed
# shares are rounded, so it is never exact.
_FLAT = 0.2
# A distribution with no end is cut where this much of it lies beyond.
_TAIL = 1e-7


def checked_pair(pair: Any, argument: str, is_open: bool) -> tuple[float, float]:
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


def by_feature(
    given: Any, names: list[Any] | None, d: int, name: str
) -> dict[int, Any]:
    """Return the entries of a dict by label, or of a list for all features."""
    if hasattr(given, "items"):
        return {position_of(key, names, d, name): one for key, one in given.items()}
    if isinstance(given, str) or not hasattr(given, "__len__") or len(given) != d:
        shape = (
            np.shape(given)
            if hasattr(given, "shape")
            else np.asarray(given, object).shape
        )
        raise ValueError(
            f"{name} has shape {shape}, and the surrogate has {d} feature(s). Give an "
            "entry for each, or a dict by name."
        )
    return dict(enumerate(given))


def quantiles_of(entry: Any) -> Any:
    """Return the quantile function of a SciPy distribution, or else None."""
    return getattr(entry, "ppf", None) or getattr(entry, "icdf", None)


def checked_ends(quantiles: Any, argument: str) -> Array:
    """Return the ends of a distribution, and those that leave out its far tails."""
    try:
        ends = np.asarray(quantiles(np.array([0, 1, _TAIL, 1 - _TAIL])), float)
    except (TypeError, ValueError):
        ends = np.array(np.nan)
    if ends.shape != (4,) or not np.isfinite(ends[2:]).all():
        raise ValueError(
            f"{argument} is no valid distribution of one number. Give it its "
            "parameters, as in scipy.stats.norm(0, 1), and check them."
        )
    return ends


def _range(entry: Any, argument: str) -> Range:
    if not (quantiles := quantiles_of(entry)):
        return Range(*checked_pair(entry, argument, False))
    ends = checked_ends(quantiles, argument)
    some = quantiles(np.linspace(0.013, 0.99, 7))
    is_integer = bool((some == np.round(some)).all())
    low, high = np.where(np.isfinite(ends[:2]) & (not is_integer), ends[:2], ends[2:])
    return Range(low, high, is_integer, quantiles)


def checked_ranges(
    bounds: Any,
    runs: Array | None,
    categories: Categories,
    names: list[Any] | None,
    types: list[Any] | None,
) -> list[Range]:
    """Return the range of each feature. The default is that of the `runs`, if given."""
    d, found = categories.n_features, []
    if is_frame(bounds):
        reject_text(bounds, "bounds")
        bounds = _frame_pairs(bounds, names, d)
    entries = {} if bounds is None else by_feature(bounds, names, d, "bounds")
    for j in range(d):
        argument = f"bounds for column {names[j] if names else j!r}"
        if j in categories.columns:
            codes = categories.chosen(j, entries.get(j), argument)
            found.append(Range(codes.min(), codes.max(), True, codes=codes))
        elif j in entries:
            found.append(_range(entries[j], argument))
        elif runs is None:
            found.append(Range(-math.inf, math.inf))
        else:
            is_whole = types is not None and types[j]["kind"] in "biu"
            found.append(Range(runs[:, j].min(), runs[:, j].max(), is_whole))
    return found


def checked_input_constraints(
    given: Any, categories: Categories
) -> list[InputConstraint]:
    """Return SciPy's constraints as functions of the rows' numeric features."""
    found, count = [], int(categories.is_numeric.sum())
    for one in (
        given if isinstance(given, list | tuple) else [given] * (given is not None)
    ):
        if isinstance(one, NonlinearConstraint):
            found.append(InputConstraint(one.fun, one.lb, one.ub))
        elif not isinstance(one, LinearConstraint):
            raise ValueError(
                f"input_constraints holds {one!r}. Give scipy.optimize's "
                "LinearConstraint or NonlinearConstraint, or a list of them."
            )
        elif (matrix := dense(one.A)).shape[1] == count:
            found.append(InputConstraint(matrix, one.lb, one.ub))
        else:
            raise ValueError(
                f"input_constraints has a matrix of {matrix.shape[1]} columns, and the "
                f"surrogate has {count} numeric feature(s). Give a column for each."
            )
    return found


def checked_limits(
    limits: Any, names: list[Any] | None, m: int, name: str
) -> list[tuple[int, float, float]]:
    """Return the (output, low, high) of a dict of limits."""
    if not isinstance(limits, Mapping | None):
        raise ValueError(f"{name} must map outputs to (low, high), not be {limits!r}.")
    return [
        (
            position_of(key, names, m, name),
            *checked_pair(pair, f"{name}[{key!r}]", True),
        )
        for key, pair in (limits or {}).items()
    ]


def checked_goal(
    goal: Any, output: Any, constraints: Any, names: list[Any] | None, m: int
) -> tuple[type[Planner], Goal]:
    """Return the goal's planner, and the goal with outputs by position."""
    limits = checked_limits(constraints, names, m, "constraints")
    if isinstance(goal, Mapping) and goal:
        signs = {
            position_of(key, names, m, "goal"): SIGNS[
                check_choice(way, f"goal[{key!r}]", SIGNS)
            ]
            for key, way in goal.items()
        }
        return ParetoPlanner if len(signs) > 1 else OptimumPlanner, Goal(signs, limits)
    more = ", or a dict from outputs to 'minimize' or 'maximize'"
    planner = GOALS[check_choice(goal, "goal", GOALS, more)]
    if goal == "boundary" and not any(
        map(math.isfinite, np.ravel([a[1:] for a in limits]))
    ):
        raise ValueError(
            "goal='boundary' needs constraints, such as {'stress': (None, 400)}: the "
            "boundary is where they begin to fail."
        )
    is_unused = goal not in SIGNS and isinstance(output, int) and output == 0
    position = 0 if is_unused else position_of(output, names, m, "output")
    return planner, Goal({position: SIGNS[goal]} if goal in SIGNS else {}, limits)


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
