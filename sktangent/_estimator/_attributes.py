"""The fitted attributes of a network, and the way back from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data._problem import Problem
from .._data._scaling import Scale
from .._data._source import Term
from .._model._fitted import FittedModel
from .._model._heads import Task
from .._training._monitor import Terms
from .._training._settings import Settings
from .._training._train import Result


def model_attributes(model: FittedModel) -> dict[str, Any]:
    """Return the attributes that a prediction needs."""
    architecture = model.architecture
    dense = architecture.dense(model.arrays)
    owned = architecture.layout.by_owner(model.arrays)
    return {
        "_architecture": architecture,
        "input_layer_parameters_": owned[: len(architecture.input_layers)],
        "coefs_": [arrays[0] for arrays in dense if len(arrays) == 2],
        "intercepts_": [arrays[-1] for arrays in dense],
        "input_offset_": model.inputs.offset,
        "input_scale_": model.inputs.scale,
        "output_offset_": model.outputs.offset,
        "output_scale_": model.outputs.scale,
    }


def model_of(estimator: Any) -> FittedModel:
    """Undo `model_attributes`. Users may have edited them since the fit."""
    arrays = [array for some in estimator.input_layer_parameters_ for array in some]
    matrices, biases = vars(estimator)["coefs_"], vars(estimator)["intercepts_"]
    for pair in zip(matrices, biases, strict=False):
        arrays += pair
    arrays += biases[len(matrices) :]
    return FittedModel(
        estimator._architecture,
        arrays,
        Scale(estimator.input_offset_, estimator.input_scale_),
        Scale(estimator.output_offset_, estimator.output_scale_),
    )


def output_form(estimator: Any) -> tuple[list[Any], bool]:
    """Return the names of the outputs, if any, and whether y was one flat column."""
    state = vars(estimator)
    return state.get("_output_names") or [], state.get("_is_flat", False)


def settings_attributes(problem: Problem, settings: Settings) -> dict[str, Any]:
    """Return the attributes that show what was used."""
    only_invariance = problem.terms[:1] == [Term.INVARIANCE]
    attributes = {
        "hidden_layer_sizes_": settings.architecture.sizes,
        "solver_": settings.solver.name,
        "alpha_": settings.alpha,
        "mu_": settings.invariance_mu if only_invariance else settings.mu,
        "invariance_mu_": settings.invariance_mu,
        "learning_rate_init_": settings.rate,
        "batch_size_": settings.batch_size,
        "max_iter_": settings.max_iter,
        "value_balance_": settings.balance.values,
        "tangent_balance_": settings.balance.pairs,
    }
    if settings.architecture.head.task is Task.RECONSTRUCTION:
        attributes["contraction_"] = settings.contraction
    return attributes


def as_columns(trials: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Return `cv_results_`, given a row for each candidate."""
    if not trials:
        return None
    columns = {name: [row[name] for row in trials] for name in trials[0]}
    return {k: v if k == "description" else np.array(v) for k, v in columns.items()}


def record_attributes(result: Result, before: Any = None) -> dict[str, Any]:
    """Return the attributes that record a run, after those of the fit `before`."""
    columns = map(list, zip(*result.history, strict=True))
    terms = dict(zip(Terms._fields, columns, strict=True))
    curve, scores = terms.pop("total"), [-loss for loss in result.validation_losses]
    if before is not None:
        curve = before.loss_curve_ + curve
        terms = {name: before.loss_terms_[name] + terms[name] for name in terms}
        scores = (before.validation_scores_ or []) + scores if scores else []
    return {
        "n_iter_": len(result.history),
        "loss_curve_": curve,
        "loss_terms_": terms,
        "validation_scores_": scores or None,
    }
