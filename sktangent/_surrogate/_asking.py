"""Check the arguments of `suggest`, and answer in the form of the training rows."""

from __future__ import annotations

import importlib
import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from .._utils._checks import check_choice
from .._utils._tables import is_frame
from ..engine._layer import Array
from ._planning import Goal

_SIGNS = {"accuracy": 0, "minimize": 1, "maximize": -1}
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


def _position(key: Any, names: list[Any] | None, count: int, argument: str) -> int:
    if names is not None and isinstance(key, str) and key in names:
        return names.index(key)
    if (
        isinstance(key, Integral)
        and not isinstance(key, bool)
        and 0 <= int(key) < count
    ):
        return int(key)
    known = f"one of {names}, or " if names else ""
    raise ValueError(
        f"{argument} names {key!r}, which the surrogate was not fitted on. Use "
        f"{known}a position from 0 to {count - 1}."
    )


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


def checked_box(bounds: Any, default: Array, names: list[str] | None) -> Array:
    """Return the (low, high) of each feature. A dict replaces some of the default."""
    box, d = default.copy(), len(default)
    if bounds is None:
        return box
    if hasattr(bounds, "items"):
        pairs = {
            _position(key, names, d, "bounds"): pair for key, pair in bounds.items()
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
) -> Goal:
    """Return the goal, with outputs by position."""
    sign = _SIGNS[check_choice(goal, "goal", tuple(_SIGNS))]
    if not isinstance(constraints, Mapping | None):
        raise ValueError(
            f"constraints must map outputs to (low, high), not be {constraints!r}."
        )
    limits = [
        (
            _position(key, names, m, "constraints"),
            *_pair(pair, f"constraints[{key!r}]", True),
        )
        for key, pair in (constraints or {}).items()
    ]
    return Goal(sign, _position(output, names, m, "output"), limits)
