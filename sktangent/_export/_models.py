"""Each estimator as a map of the intermediate form."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)
from sklearn.utils.validation import check_is_fitted

from .._autoencoder import TiedAutoencoder
from .._classifier import TangentMLPClassifier
from .._differential_pca import DifferentialPCA
from .._estimator._attributes import model_of, output_form
from .._model._raw_map import RawMap
from .._pipeline import TangentPipeline
from .._regressor import TangentMLPRegressor
from .._surrogate import TangentSurrogate
from .._surrogate._fitted import categories_of, predictor_of, runs_of
from .._utils._wrappers import is_skipped, unwrapped
from ..engine import Logistic
from ._layers import (
    Map,
    affine,
    chained,
    clipped,
    indicators,
    known_class,
    layer_map,
    logarithms,
    scaled,
    summed,
    unscaled,
)
from ._program import ExportedModel, Vector, without_nan
from ._tables import codes

_PREDICTIONS = ("predict", "predict_proba", "predict_jacobian")


def _raw(raw: RawMap) -> list[Map]:
    layers = map(layer_map, raw.network.layers, raw.parameters, raw.network.shapes)
    first = [] if raw.inputs is None else [partial(scaled, *raw.inputs)]
    last = [] if raw.outputs is None else [partial(unscaled, *raw.outputs)]
    return [*first, *layers, *last]


def _levels(model: Any) -> dict[int, dict[str, float]]:
    categories = vars(model).get("_categories")
    return categories.described() if categories else {}


def _coded(model: Any) -> list[Map]:
    return [partial(codes, levels)] if (levels := _levels(model)) else []


def _network(model: Any) -> list[Map]:
    return [*_coded(model), *_raw(model_of(model).predictor)]


def _classifier(model: TangentMLPClassifier) -> list[Map]:
    if (len(model.classes_), len(model.intercepts_[-1])) != (2, 1):
        return _network(model)
    # 1 − p would lose the digits of a small probability.
    both = partial(affine, np.array([[-1.0, 1.0]]), 0)
    return [
        *_coded(model),
        *_raw(model_of(model).logits),
        both,
        layer_map(Logistic(), [], (2,)),
    ]


def _surrogate(model: TangentSurrogate) -> list[Map]:
    predictor, parts = predictor_of(model), []
    offset, floors = predictor.outputs.offset, predictor.logarithms.floors
    for raw, outputs, factors in predictor.maps:
        placed: Map = partial(unscaled, 0, factors)
        if len(factors) < len(offset):
            placed = partial(affine, np.eye(len(offset))[outputs] * factors[:, None], 0)
        parts.append(partial(chained, [*_raw(raw), placed]))
    first = [partial(logarithms, floors)] if floors.any() else []
    if (categories := categories_of(model)).columns:
        first.insert(0, partial(indicators, categories.sources, categories.numbers))
    last = [] if predictor.bounds is None else [partial(clipped, *predictor.bounds)]
    return [*first, partial(summed, parts), partial(unscaled, offset, 1), *last]


def _standard_scaler(step: StandardScaler) -> list[Map]:
    offset = step.mean_ if step.with_mean else 0
    return [partial(scaled, offset, step.scale_ if step.with_std else 1)]


def _robust_scaler(step: RobustScaler) -> list[Map]:
    offset = step.center_ if step.with_centering else 0
    return [partial(scaled, offset, step.scale_ if step.with_scaling else 1)]


def _projection(step: Any) -> list[Map]:
    maps: list[Map] = [
        partial(scaled, step.mean_, 1),
        partial(affine, step.components_.T, 0),
    ]
    if getattr(step, "whiten", False):
        scale = np.sqrt(step.explained_variance_)
        maps.append(partial(scaled, 0, scale.clip(np.finfo(scale.dtype).eps)))
    return maps


_MODELS: dict[type, Callable[[Any], list[Map]]] = {
    TangentMLPRegressor: _network,
    TangentMLPClassifier: _classifier,
    TiedAutoencoder: _network,
    TangentSurrogate: _surrogate,
}
_STEPS: dict[type, Callable[[Any], list[Map]]] = {
    StandardScaler: _standard_scaler,
    RobustScaler: _robust_scaler,
    MinMaxScaler: lambda step: [partial(unscaled, step.min_, step.scale_)],
    MaxAbsScaler: lambda step: [partial(scaled, 0, step.scale_)],
    PCA: _projection,
    DifferentialPCA: _projection,
}


def _listed(classes: Any) -> str:
    return ", ".join(cls.__name__ for cls in classes)


def _flattened(model: Any) -> Iterator[Any]:
    """Yield a pipeline's estimators, or a lone one."""
    if not isinstance(model := unwrapped(model), Pipeline):
        yield model
        return
    methods, remedy = (*_PREDICTIONS, "transform"), "Use a TangentPipeline."
    known_class(model, [Pipeline, TangentPipeline], methods, remedy)
    for _, step in model.steps:
        if not is_skipped(step):
            yield from _flattened(step)


def _step_maps(step: Any) -> list[Map]:
    remedy = (
        f"Of a pipeline's steps, {_listed(_STEPS)} can be. Export the pipeline's last "
        "step, and transform the rows before they reach it."
    )
    base = known_class(step, _STEPS, ["transform"], remedy)
    if getattr(step, "clip", False):
        raise TypeError(f"{base.__name__} cannot be exported with clip=True. {remedy}")
    check_is_fitted(step)
    return _STEPS[base](step)


def _unscaled(rows: Any, scalers: list[Any]) -> Any:
    """Undo some maps, each `scaled` or `unscaled`."""
    for step in scalers[::-1]:
        offset, scale = step.args
        rows = rows * scale + offset if step.func is scaled else (rows - offset) / scale
    return rows


def _raw_levels(model: Any, front: list[Any]) -> dict[int, dict[str, float]]:
    """Return the number that the export takes for each level, before some scalers."""
    described, d = _levels(model), model.n_features_in_
    if not (described and front):
        return described
    refusal = TypeError(
        "The categorical features cannot be exported behind these steps, which blur "
        "their levels. Fit the model on the raw columns: it scales them."
    )
    if any(step.func is affine for step in front):
        raise refusal

    def raw(j: int, level: float) -> float:
        guess = _unscaled(np.full(d, level), front)
        # The way back rounds, and the level must come out to the last bit.
        for digits in range(3 * sys.float_info.dig):
            number = round(float(guess[j]), digits) + 0.0
            if np.asarray(chained(front, np.full(d, number)).value)[j] == level:
                return number
        raise refusal

    numbers = {j: [raw(j, x) for x in some.values()] for j, some in described.items()}
    return {j: {str(x): x for x in some} for j, some in numbers.items()}


def _raw_ranges(model: Any, front: list[Any]) -> list[list[float] | None]:
    """Return each feature's training range before some scalers, if it has one."""
    ends = vars(model).get("_extent")
    if isinstance(model, TangentSurrogate):
        runs = runs_of(model)
        rows = categories_of(model).codes_of(runs["X"][runs["counts"].any(axis=1)])
        ends = np.array([rows.min(axis=0), rows.max(axis=0)])
    if ends is None or any(step.func is affine for step in front):
        return []
    pairs, levels = np.sort(_unscaled(ends, front), axis=0).T, _levels(model)
    is_known = np.isfinite(pairs).all(axis=1)
    return [
        one.tolist() if is_known[j] and j not in levels else None
        for j, one in enumerate(pairs)
    ]


def program_of(model: Any) -> ExportedModel:
    """Return the program of a fitted estimator, or refuse it by name."""
    *steps, last = list(_flattened(model)) or [model]
    remedy = (
        f"model must be one of {_listed(_MODELS)}, or a pipeline that ends in one. Of "
        "a ManifoldTangentClassifier, pass classifier_."
    )
    base = known_class(last, _MODELS, _PREDICTIONS, remedy)
    check_is_fitted(last)
    front = [f for step in steps for f in _step_maps(step)]
    maps = front + _MODELS[base](last)
    first = [*steps, last][0]
    x = Vector("input", first.n_features_in_)
    y, derivative, adjoint = chained(maps, x)
    # One pass for each output or for each feature, whichever are fewer.
    is_reverse = y.width <= x.width
    seed = Vector("seed", min(x.width, y.width))
    # A ramp's slope, or a linear model's, would not pass a NaN on. A model that has met
    # levels or gaps reads it as a gap.
    encoding = getattr(vars(last).get("_architecture"), "encoding", None)
    cells = without_nan(x) if encoding and encoding.tables else x
    nan_if_any = (cells - cells).sum()
    names, is_flat = output_form(last)
    return ExportedModel(
        x,
        y + nan_if_any,
        (adjoint if is_reverse else derivative)(seed + nan_if_any),
        is_reverse,
        is_flat,
        [str(name) for name in getattr(first, "feature_names_in_", [])],
        [str(label) for label in getattr(last, "classes_", [])],
        [str(name) for name in names] if len(names) == y.width else [],
        _raw_levels(last, front),
        _raw_ranges(last, front),
    )
