"""Decide whether a warm start can go on from the last fit."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from .._estimator._validation import Data
from ..engine._layer import Array
from ._predictor import Predictor

# A warm start holds a new race once the rows have grown by this factor.
_MOST_GROWTH = 1.3
# Or if a new run is missed by so many error bars, and this share of the deviation.
_MOST_SURPRISE, _LEAST_SURPRISE = 10.0, 1e-3


def outline(data: Data, *settings: Any) -> dict[str, Any]:
    """Return the number of rows, and what a warm start needs unchanged."""
    forms = [
        (t.shape[1], t.directions is None, t.targets is None) for t in data.tangents
    ]
    columns = {name: np.ravel(value).tolist() for name, value in data.columns.items()}
    m, names = data.targets.head.n_outputs, data.targets.attributes["_output_names"]
    form = [columns, m, forms, tuple(map(str, settings)), names]
    return {"n_rows": len(data.X), "form": form}


def is_same_job(now: dict[str, Any], then: dict[str, Any]) -> bool:
    """Tell from two outlines whether the last race's winners may still be right."""
    growth = now["n_rows"] / then["n_rows"]
    return bool(now["form"] == then["form"] and 1 <= growth <= _MOST_GROWTH)


def is_as_promised(model: Predictor, noise: Array, old: Array, data: Data) -> bool:
    """Tell whether a model of the `old` rows explains these runs."""
    # These could be the runs of another simulator.
    X, scale = data.X, model.outputs.scale
    gaps = np.abs(model.value(X) - data.targets.values)
    if (np.nanmedian(gaps, axis=0) >= scale / 10 + 2 * noise).any():
        return False
    # A few steps cannot take in a run among the old ones that the model ruled out.
    is_new = KDTree(old).query(X)[0] > 0
    is_new &= (X.clip(old.min(axis=0), old.max(axis=0)) == X).all(axis=1)
    promised = np.hypot(model.deviation(X[is_new]), noise)
    return not (
        gaps[is_new] > _MOST_SURPRISE * promised + _LEAST_SURPRISE * scale
    ).any()
