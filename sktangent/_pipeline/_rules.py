"""The exact Jacobians of scikit-learn's transformers."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from sklearn import decomposition, impute, preprocessing, random_projection
from sklearn.feature_selection import SelectorMixin

from .._utils._tables import column_types, dense, is_frame
from ..engine._layer import Array
from ._differences import numbers
from ._directions import Columnwise, Directions, along

# From a step, its rows and the width of its output, to its Jacobian.
Rule = Callable[[Any, Any, int], Directions | None]


def rule_for(step: Any) -> Rule | None:
    """Return the rule for a step, unless a subclass may have changed what it does."""
    kind = type(step)
    if kind is preprocessing.FunctionTransformer:
        if step.func is None:
            return lambda step, X, width: along(np.ones(width))
        return _elementary if any(step.func is known for known in _SLOPES) else None
    if isinstance(step, SelectorMixin) and kind.transform is SelectorMixin.transform:
        return _selection
    return _RULES.get(kind)


def missing_cells(step: Any, X: Any) -> Array:
    """Return the mask of the cells that an imputer takes for missing."""
    x, marker = numbers(X), step.missing_values
    return np.isnan(x) | (isinstance(marker, Real) and x == _as_stored(marker, X))


def _as_stored(marker: Any, X: Any) -> Array:
    """Round a marker as the table has rounded it."""
    types = column_types(X) if is_frame(X) else [X.dtype]
    is_narrow = [str(dtype).lower() in ("float32", "float") for dtype in types]
    with np.errstate(over="ignore"):
        return np.where(is_narrow, float(np.float32(marker)), float(marker))


def _inside(step: Any, X: Any, low: Array, high: Array) -> Array | bool:
    if not getattr(step, "clip", False):
        return True
    x = numbers(X)
    return (x >= low) & (x <= high)


def _standard(step: Any, X: Any, width: int) -> Directions:
    return along(np.ones(width) if step.scale_ is None else 1 / _wide(step.scale_))


def _wide(values: Any) -> Array:
    return dense(values).astype(float, copy=False)


def _min_max(step: Any, X: Any, width: int) -> Directions:
    low, high = step.feature_range
    # A constant column is not stretched, so its clip lies beyond its maximum.
    top = np.maximum(step.data_max_, step.data_min_ + (high - low) / step.scale_)
    return along(_inside(step, X, step.data_min_, top) * _wide(step.scale_))


def _max_abs(step: Any, X: Any, width: int) -> Directions:
    return along(_inside(step, X, -step.scale_, step.scale_) / _wide(step.scale_))


def _projection(step: Any, X: Any, width: int) -> Directions:
    matrix = _wide(step.components_).T[None]
    if not getattr(step, "whiten", False):
        return matrix
    deviation = np.sqrt(step.explained_variance_)
    return matrix / np.maximum(deviation, np.finfo(deviation.dtype).eps)


def _selection(step: Any, X: Any, width: int) -> Directions:
    kept = np.flatnonzero(step.get_support())
    return Columnwise(X.shape[1], kept, np.ones((1, len(kept))))


def _imputer(step: Any, X: Any, width: int) -> Directions:
    """Pass on the columns that are kept. An indicator does not move."""
    fills = step.statistics_  # NaN marks a column with no values.
    kept = np.flatnonzero(step.keep_empty_features | (fills == fills))
    source, slope = np.zeros(width, int), np.zeros((1, width))
    source[: len(kept)], slope[0, : len(kept)] = kept, 1
    return Columnwise(X.shape[1], source, slope)


def _elementary(step: Any, X: Any, width: int) -> Directions | None:
    x = numbers(X)
    with np.errstate(all="ignore"):
        slope = _SLOPES[step.func](x)
        # Differences know what to do with a gap, or at the end of a domain.
        return along(slope) if np.isfinite(slope + step.func(x)).all() else None


_SLOPES: dict[np.ufunc, Callable[[Array], Array]] = {
    np.log: lambda x: 1 / x,
    np.log10: lambda x: 1 / (x * np.log(10)),
    np.log1p: lambda x: 1 / (1 + x),
    np.exp: np.exp,
    np.sqrt: lambda x: 0.5 / np.sqrt(x),
    np.arcsinh: lambda x: 1 / np.hypot(1, x),
}
_RULES: dict[type, Rule] = {
    preprocessing.StandardScaler: _standard,
    preprocessing.RobustScaler: _standard,
    preprocessing.MinMaxScaler: _min_max,
    preprocessing.MaxAbsScaler: _max_abs,
    decomposition.PCA: _projection,
    decomposition.IncrementalPCA: _projection,
    decomposition.TruncatedSVD: _projection,
    random_projection.GaussianRandomProjection: _projection,
    random_projection.SparseRandomProjection: _projection,
    impute.SimpleImputer: _imputer,
}
