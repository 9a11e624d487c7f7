"""Decide whether a warm start can go on from the last fit."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from .._estimator._validation import Data
from .._inference._functionals import Functional, split
from .._inference._observations import Observations
from ..engine._layer import Array
from ._committee import Committee
from ._held_out import HeldOut

# A warm start holds a new race once the rows have grown by this factor.
_MAX_GROWTH = 1.3
# Or if a new value, or derivative, is missed by so many of its error bars and by this
# share of the output's deviation.
_MAX_SURPRISE, _MIN_MISS = np.array([5.0, 8.0]), 1e-4
# Or if a new row lies beyond the others by this share of their range.
_MAX_REACH = 0.5
# The weight of the earlier calibration, beside the new rows.
_PRIOR_ROWS = 10


def outline(data: Data, levels: list[Any], *settings: Any) -> dict[str, Any]:
    """Return the number of rows, and what a warm start needs unchanged."""
    forms = [
        (t.shape[1], t.directions is None, t.targets is None) for t in data.tangents
    ]
    columns = {name: np.ravel(value).tolist() for name, value in data.columns.items()}
    m, names = data.targets.head.n_outputs, data.targets.attributes["_output_names"]
    form = [columns, m, forms, tuple(map(str, settings)), names]
    return {"n_rows": len(data.X), "form": form, "levels": levels}


def is_same_job(now: dict[str, Any], then: dict[str, Any]) -> bool:
    """Tell from two outlines whether the last race's winners may still be right."""
    growth = now["n_rows"] / then["n_rows"]
    is_alike = all(now[key] == then[key] for key in ("form", "levels"))
    return bool(is_alike and 1 <= growth <= _MAX_GROWTH)


def new_rows(X: Array, old: Array) -> Array:
    """Return the positions of the rows that are not among the old."""
    return np.flatnonzero(KDTree(old).query(X)[0] > 0)


def surprise_of(model: Committee, seen: Observations, new: HeldOut) -> Array | None:
    """Return the factor that new rows ask of the bars, or None if they refute them."""
    old = seen.take(np.delete(np.arange(seen.n_rows), new.rows))
    if not old.has_value.any(axis=0).all():
        return None
    # The old rows could now hold the results of another simulator.
    gaps = np.abs(split(model.mean(Functional.values(old.x))).values - old.values)
    usual = np.nanmedian(np.where(old.has_value, gaps, np.nan), axis=0)
    if (usual > 0.01 + 2 * np.sqrt(split(model.noise).values)).any():
        return None
    # The units and the warps were made for the old ranges.
    table = np.c_[seen.x, np.where(seen.has_value, seen.values, np.nan)]
    kept = np.delete(table, new.rows, axis=0)
    low, high = np.nanmin(kept, axis=0), np.nanmax(kept, axis=0)
    if (np.abs(table - table.clip(low, high)) > _MAX_REACH * (high - low) + 1e-9).any():
        return None
    known, kinds = seen.is_measured[new.rows], seen.functional.kinds
    misses, bars = np.abs(new.errors) * known, np.sqrt(new.variances + new.noises)
    if (misses > _MAX_SURPRISE[kinds, None] * bars + _MIN_MISS).any():
        return None
    squares = split(misses / np.hypot(bars, _MIN_MISS)).values ** 2
    counts = split(known).values.sum(axis=0)
    return np.sqrt((_PRIOR_ROWS + squares.sum(axis=0)) / (_PRIOR_ROWS + counts)).clip(1)
