"""Push directions through fitted transformers: v ↦ DT(x)·v."""

from __future__ import annotations

from collections import UserList
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from sklearn import decomposition, impute, preprocessing, random_projection
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomTreesEmbedding
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import FeatureUnion, Pipeline

from .._utils._tables import (
    as_floats,
    as_table,
    coded,
    column_label,
    dense,
    is_frame,
    take_columns,
    take_rows,
    text_columns,
)
from ..engine._layer import Array
from ._differences import NotDifferentiableError, push_by_differences

_ENCODERS = (
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.TargetEncoder,
)
_STAIRCASES = (
    preprocessing.Binarizer,
    preprocessing.KBinsDiscretizer,
    preprocessing.QuantileTransformer,
    RandomTreesEmbedding,
)
_PROJECTIONS = (
    decomposition.TruncatedSVD,
    random_projection.GaussianRandomProjection,
    random_projection.SparseRandomProjection,
)


class CategoricalError(NotDifferentiableError):
    """A direction has a part along a column that is not a quantity."""


def is_skipped(step: Any) -> bool:
    """Tell whether a step of a pipeline is a placeholder."""
    return step is None or isinstance(step, str)


def push_through(
    steps: Sequence[tuple[str, Any]], X: Any, v: Array, is_training: bool = False
) -> tuple[Any, Array]:
    """Return the rows and the directions, (n or 1, k, d), after some fitted steps."""
    for name, step in steps:
        if not is_skipped(step):
            v = _push_named(name, step, X, v, is_training)
            X = step.transform(_guarded(step, X))
    return X, v


def _nested_parameters(step: Any, name: str) -> list[Any]:
    """Return the parameters of this name in a step and in its parts."""
    parameters: dict[str, Any] = getattr(step, "get_params", dict)()
    return [parameters[key] for key in parameters if key.rpartition("__")[2] == name]


def _guarded(step: Any, X: Any) -> Any:
    """Return rows that the step may overwrite, if it is set to."""
    overwrites = any(value is False for value in _nested_parameters(step, "copy"))
    return X.copy() if overwrites and hasattr(X, "copy") else X


def _push_named(name: str, step: Any, X: Any, v: Array, is_training: bool) -> Array:
    try:
        return _push(step, as_table(X) if _is_table(X) else X, v, is_training)
    except NotDifferentiableError as error:
        raise type(error)(f"step {name!r} ({type(step).__name__}): {error}") from None


def _is_table(X: Any) -> bool:
    return len(as_table(X).shape) == 2


def _push(step: Any, X: Any, v: Array, is_training: bool) -> Array:
    if not v.any():
        return np.zeros((1, v.shape[1], _width(step, X)))
    if isinstance(step, Pipeline):
        return push_through(step.steps, X, v, is_training)[1]
    if hasattr(step, "transform_derivative"):
        return _own_derivative(step, X, v)
    if isinstance(step, ColumnTransformer):
        return _side_by_side(_column_parts(step, X), step, v, is_training)
    if isinstance(step, FeatureUnion):
        everything = np.arange(v.shape[2])
        parts = [(name, part, X, everything) for name, part in step.transformer_list]
        return _side_by_side(parts, step, v, is_training)
    touched = v.any(axis=(0, 1))
    if isinstance(step, _STAIRCASES):
        raise NotDifferentiableError("it works by bins or ranks")
    if (rule := _exact_rule(step)) is not None:
        return rule(step, X, v)
    labels = touched if isinstance(step, _ENCODERS) else touched & text_columns(X)
    if labels.any():
        label = column_label(X, np.flatnonzero(labels)[0])
        raise CategoricalError(f"column {label} is categorical")
    return push_by_differences(step.transform, X, v, is_training)


def _width(step: Any, X: Any) -> int:
    first = take_rows(X, slice(1))
    return as_table(step.transform(_guarded(step, first))).shape[1]


def _own_derivative(step: Any, X: Any, v: Array) -> Array:
    name = f"{type(step).__name__}.transform_derivative(X, directions)"
    directions = np.broadcast_to(v, (X.shape[0], *v.shape[1:]))
    pushed = as_floats(step.transform_derivative(X, directions), name)
    if pushed.shape != (expected := (*directions.shape[:2], _width(step, X))):
        raise ValueError(f"{name} has shape {pushed.shape}; expected {expected}.")
    return pushed


def _column_parts(step: ColumnTransformer, X: Any) -> list[tuple[str, Any, Any, Array]]:
    """Return each part of a ColumnTransformer with its rows and its columns' places."""
    names = list(X.columns) if is_frame(X) else []
    parts = []
    for name, part, key in step.transformers_:
        output = step.output_indices_[name]
        if output.start == output.stop:
            continue
        if isinstance(key, slice) and isinstance(key.start or key.stop, str):
            start = names.index(key.start) if key.start else None
            key = slice(start, names.index(key.stop) + 1 if key.stop else None)
        if isinstance(key, UserList):  # In scikit-learn 1.6, reading its items warns.
            key = key.data
        is_single = np.isscalar(key)
        if not isinstance(key, slice):
            key = [
                names.index(k) if isinstance(k, str) else k for k in np.atleast_1d(key)
            ]
        places = np.arange(X.shape[1])[key]
        rows = take_columns(X, places)
        parts.append((name, _OnOneColumn(part) if is_single else part, rows, places))
    return parts


class _OnOneColumn:
    """Lets a transformer that takes a vector be called on a table of one column."""

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def transform(self, X: Any) -> Any:
        """Transform the only column."""
        return self.transformer.transform(
            X.iloc[:, 0] if hasattr(X, "iloc") else X[:, 0]
        )


def _side_by_side(
    parts: list[tuple[str, Any, Any, Array]], step: Any, v: Array, is_training: bool
) -> Array:
    blocks = []
    for name, part, X, places in parts:
        if part != "drop":
            block = v[:, :, places]
            if not is_skipped(part):
                block = _push_named(name, part, X, block, is_training)
            blocks.append(block * (step.transformer_weights or {}).get(name, 1))
    n = max(len(block) for block in blocks)
    return np.concatenate(
        [np.broadcast_to(b, (n, *b.shape[1:])) for b in blocks], axis=2
    )


def _exact_rule(step: Any) -> Callable[[Any, Any, Array], Array] | None:
    """Return the rule for a step, unless a subclass has changed what it does."""
    kind = type(step)
    if kind is preprocessing.FunctionTransformer and step.func is None:
        return lambda step, X, v: v
    if kind in (preprocessing.StandardScaler, preprocessing.RobustScaler):
        return lambda step, X, v: v if step.scale_ is None else v / step.scale_
    if kind is preprocessing.MinMaxScaler:
        return _min_max
    if kind is preprocessing.MaxAbsScaler:
        return _max_abs
    if kind in (decomposition.PCA, decomposition.IncrementalPCA):
        return _pca
    if kind in _PROJECTIONS:
        return lambda step, X, v: v @ dense(step.components_).T
    if kind is impute.SimpleImputer:
        return _imputer
    if isinstance(step, SelectorMixin):
        return lambda step, X, v: v[:, :, step.get_support()]
    return None


def _unclipped(step: Any, X: Any, v: Array, low: Array, high: Array) -> Array:
    if not getattr(step, "clip", False):
        return v
    x = dense(coded(X))
    return v * ((x >= low) & (x <= high))[:, None]


def _min_max(step: Any, X: Any, v: Array) -> Array:
    return _unclipped(step, X, v, step.data_min_, step.data_max_) * step.scale_


def _max_abs(step: Any, X: Any, v: Array) -> Array:
    return _unclipped(step, X, v, -step.scale_, step.scale_) / step.scale_


def _pca(step: Any, X: Any, v: Array) -> Array:
    pushed = v @ step.components_.T
    if step.whiten:
        deviation = np.sqrt(step.explained_variance_)
        pushed /= np.maximum(deviation, np.finfo(deviation.dtype).eps)
    return pushed


def _imputer(step: Any, X: Any, v: Array) -> Array:
    """Pass on what is there. A filled cell, like an indicator, does not move."""
    kept = [
        step.keep_empty_features or fill == fill  # NaN marks a column with no values.
        for fill in step.statistics_.tolist()
    ]
    pushed = (v * ~_missing_cells(X, step.missing_values)[:, None])[:, :, kept]
    return np.pad(pushed, [(0, 0), (0, 0), (0, _width(step, X) - sum(kept))])


def _missing_cells(X: Any, marker: Any = None) -> Array:
    """Return the mask of cells that are NaN or equal the marker."""
    x = dense(coded(X))
    return np.isnan(x) | (x == marker if isinstance(marker, Real) else False)


def unknown_cells(steps: Sequence[tuple[str, Any]], X: Any) -> Array:
    """Return the mask of raw cells that an imputer, at any depth, would fill."""
    unknown = _missing_cells(X)
    for i, step in enumerate(step for _, step in steps if not is_skipped(step)):
        # Only the first step's columns are the raw ones.
        if i == 0 and isinstance(step, ColumnTransformer):
            for name, part, rows, places in _column_parts(step, X):
                unknown[:, places] |= unknown_cells([(name, part)], rows)
        elif i == 0 and isinstance(step, Pipeline):
            unknown |= unknown_cells(step.steps, X)
        else:
            for marker in _nested_parameters(step, "missing_values"):
                unknown |= _missing_cells(X, marker)
    return unknown
