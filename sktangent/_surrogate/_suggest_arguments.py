"""Check the arguments of `suggest`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from .._data._categories import Categories
from .._utils._checks import check_choice
from .._utils._matching import position_of
from .._utils._tables import coded, column_labels, dense, is_frame, reject_text
from .._utils._warning import listed, warn
from ..engine._layer import Array
from ._distribution import Distribution
from ._frames import TableForm
from ._goals import GOALS, SIGNS
from ._goals._input_constraints import InputConstraint, InputConstraints
from ._goals._optimum import OptimumPlanner
from ._goals._pareto import ParetoPlanner
from ._goals._planner import Goal, Planner
from ._goals._space import Range

# Runs lie on a plane if they are this much thinner than chance would leave them. Typed
# shares are rounded, so it is never exact.
_FLAT = 0.2
# The limits of each type of constraint that SciPy takes as a dict.
_SENSES = {"eq": (0, 0), "ineq": (0, None)}


def checked_pair(
    pair: Any, argument: str, may_be_equal: bool = False
) -> tuple[float, float]:
    """Return (low, high), where None is no limit."""
    try:
        low, high = np.ravel([pair.lb, pair.ub]) if isinstance(pair, Bounds) else pair
        low = -math.inf if low is None else float(low)
        high = math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise ValueError(f"{argument} must be (low, high), not {pair!r}.") from None
    if math.isnan(low) or math.isnan(high):
        raise ValueError(
            f"{argument} is ({low}, {high}). Give finite numbers, or None."
        )
    if low > high or (low == high and not (may_be_equal and math.isfinite(low))):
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


def _scipy_pairs(bounds: Bounds, numeric: Array) -> list[Any]:
    """Return SciPy's bounds as pairs. They may leave out the categorical features."""
    pairs = np.c_[bounds.lb, bounds.ub].tolist()
    if len(pairs) not in (1, numeric.sum()):
        return pairs
    each = itertools.cycle(pairs)
    return [next(each) if is_numeric else None for is_numeric in numeric]


def _range(entry: Any, default: Range, argument: str) -> Range:
    if entry is None:
        return default
    if found := Distribution.of(entry, argument):
        low, high = found.ends
        return Range(low, high, found.is_discrete, found)
    low, high = checked_pair(entry, argument, may_be_equal=True)
    low, high = (
        usual if math.isinf(end) else end
        for end, usual in [(low, default.low), (high, default.high)]
    )
    if low > high:
        raise ValueError(
            f"{argument} is {entry!r}. An open end stands for that of the runs, which "
            f"span ({default.low}, {default.high}). Give both ends."
        )
    return Range(low, high)


def checked_ranges(
    bounds: Any, runs: Array | None, categories: Categories, form: TableForm
) -> list[Range]:
    """Return the range of each feature. The default is that of the `runs`, if given."""
    d, names, found = categories.n_features, form.labels, []
    if is_frame(bounds):
        reject_text(bounds, "bounds")
        bounds = _frame_pairs(bounds, names, d)
    elif isinstance(bounds, Bounds):
        bounds = _scipy_pairs(bounds, categories.is_numeric)
    entries = {} if bounds is None else by_feature(bounds, names, d, "bounds")
    for j in range(d):
        argument = f"bounds for column {names[j] if names else j!r}"
        if j in categories.columns:
            codes = categories.chosen(j, entries.get(j), argument)
            found.append(Range(codes.min(), codes.max(), True, codes=codes))
            continue
        default = Range(-math.inf, math.inf)
        if runs is not None:
            default = Range(runs[:, j].min(), runs[:, j].max(), form.is_whole(j))
        found.append(_range(entries.get(j), default, argument))
    return found


def _input_constraint(given: Any, count: int) -> InputConstraint:
    function: Any
    if isinstance(given, Mapping) and "fun" in given and given.get("type") in _SENSES:
        arguments, ends = given.get("args", ()), _SENSES[given["type"]]
        function = lambda x: given["fun"](x, *arguments)  # noqa: E731
    elif isinstance(given, NonlinearConstraint):
        function, ends = given.fun, (given.lb, given.ub)
    elif isinstance(given, LinearConstraint | Bounds):
        function = np.eye(count) if isinstance(given, Bounds) else dense(given.A)
        ends = given.lb, given.ub
        if function.shape[1] != count:
            raise ValueError(
                f"input_constraints has a matrix of {function.shape[1]} columns, and "
                f"the surrogate has {count} numeric feature(s). Give a column for each."
            )
    else:
        raise ValueError(
            f"input_constraints holds {given!r}. Give scipy.optimize's "
            "LinearConstraint or NonlinearConstraint, or a list of them."
        )
    # None is no limit, and LinearConstraint has already turned it into NaN.
    low, high = (np.array(end, float).ravel() for end in ends)
    low[np.isnan(low)], high[np.isnan(high)] = -math.inf, math.inf
    return InputConstraint(function, low, high)


def checked_input_constraints(given: Any, categories: Categories) -> InputConstraints:
    """Return SciPy's constraints as functions of the rows' numeric features."""
    given = given if isinstance(given, list | tuple) else [given] * (given is not None)
    numeric = categories.is_numeric
    parts = [_input_constraint(one, int(numeric.sum())) for one in given]
    return InputConstraints(parts, numeric)


def checked_limits(
    limits: Any, names: list[Any] | None, m: int, name: str, may_be_equal: bool = False
) -> list[tuple[int, float, float]]:
    """Return the (output, low, high) of a dict of limits."""
    if not isinstance(limits, Mapping | None):
        raise ValueError(f"{name} must map outputs to (low, high), not be {limits!r}.")
    return [
        (
            position_of(key, names, m, name),
            *checked_pair(pair, f"{name}[{key!r}]", may_be_equal),
        )
        for key, pair in (limits or {}).items()
    ]


def checked_goal(
    goal: Any, output: Any, constraints: Any, names: list[Any] | None, m: int
) -> tuple[type[Planner], Goal]:
    """Return the goal's planner, and the goal with outputs by position."""
    is_boundary = isinstance(goal, str) and goal == "boundary"
    limits = checked_limits(constraints, names, m, "constraints", not is_boundary)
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
