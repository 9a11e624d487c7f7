"""Give a fitted network other units, and keep what it predicts."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._data._scaling import Scale
from ..engine import Identity
from ..engine._layer import Array
from ._fitted import FittedModel
from ._heads import Task


class Rescaled(NamedTuple):
    """A `model` in new units, and about the factor on each parameter's gradient."""

    model: FittedModel
    gradient_factors: Array


def rescaled(model: FittedModel, inputs: Scale, outputs: Scale) -> Rescaled:
    """Return the same function, in as much of these units as its weights can take up.

    That is all of them but for the user's input layers, a curved encoding or output,
    and the scale of a tied matrix, whose two uses would need opposite changes.
    """
    architecture, head = model.architecture, model.architecture.head
    arrays = [array.astype(float) for array in model.arrays]
    gains = [np.ones(array.shape) for array in arrays]
    dense = architecture.dense(arrays)
    first, last = dense[0], dense[-1]
    is_linear = (
        head.activation == "identity" and type(architecture.loss.link) is Identity
    )
    if architecture.input_layers:
        inputs = model.inputs
    if not (is_linear or head.loss == "poisson"):
        outputs = model.outputs
    if head.task is Task.RECONSTRUCTION:
        inputs = inputs._replace(scale=model.inputs.scale)
        outputs = outputs._replace(scale=model.outputs.scale)
        outputs = model.outputs if architecture.input_layers else outputs
    if encoding := architecture.encoding:
        stays = (
            encoding.is_curved
            | encoding.is_category
            | np.isfinite(encoding.limits).any(axis=0)
        )
        inputs = Scale(*np.where(stays, model.inputs, inputs))
        fills = inputs.apply(encoding.fills * model.inputs.scale + model.inputs.offset)
        architecture = replace(architecture, encoding=replace(encoding, fills=fills))
    if not architecture.input_layers:
        own = slice(architecture.n_features)
        moves = (inputs.offset - model.inputs.offset) / model.inputs.scale
        first[1] += moves @ first[0][own]
        first[0][own] *= (ratios := (inputs.scale / model.inputs.scale)[:, None])
        gains[0][own] *= ratios
    ratios = model.outputs.scale / outputs.scale
    if head.loss == "poisson":
        last[-1] += np.log(ratios)
    else:
        for array, gain in zip(last, gains[-len(last) :], strict=True):
            array *= ratios
            gain *= ratios
        last[-1] += (model.outputs.offset - outputs.offset) / outputs.scale
    arrays = [array.astype(model.dtype) for array in arrays]
    factors = np.mean(ratios**2) / architecture.layout.join(gains, np.dtype(float))
    return Rescaled(FittedModel(architecture, arrays, inputs, outputs), factors)
