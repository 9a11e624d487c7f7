"""Fitted layers as the fixed start of another network."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Any

from .._data._scaling import Scale
from ..engine import Identity, Layer, Subspace
from ..engine._layer import Array, is_count
from ._fitted import FittedModel
from ._layer_checks import check_input_layers


@dataclass(frozen=True)
class FittedUnits(Identity):
    """The scaling of X that the next layers were trained in, which a fit adopts."""

    offset: Array = field(repr=False, compare=False)
    scale: Array = field(repr=False, compare=False)


def frozen_layers(model: FittedModel, n_layers: int | None) -> list[Layer]:
    """Return a model's units, and its first layers with nothing left to train."""
    if (encoding := model.architecture.encoding) and encoding.tables:
        raise ValueError(
            "frozen_layers needs a model of numeric features without gaps. Use this "
            "one's transform in a pipeline."
        )
    network, parameters, *_ = model.encoder
    encoder = network.layers
    if n_layers is not None and not (is_count(n_layers) and n_layers <= len(encoder)):
        raise ValueError(
            f"n_layers={n_layers!r} is not valid. Use None, or an integer from 1 to "
            f"{len(encoder)}: network_.layers has so many up to the last hidden one."
        )
    layers = [
        Subspace(layer, theta) if theta else layer
        for layer, theta in zip(encoder[:n_layers], parameters, strict=False)
        if not isinstance(layer, FittedUnits)
    ]
    return copy.deepcopy([FittedUnits(*model.inputs), *layers])


def fixed_inputs(
    input_layers: Any, n_features: int, standardize: bool = True
) -> Scale | None:
    """Return the scaling of X that frozen layers need, if there are any."""
    first, *rest = check_input_layers(input_layers) or [Identity()]
    if any(isinstance(layer, FittedUnits) for layer in rest):
        raise ValueError(
            "input_layers has other layers before those from frozen_layers, which were "
            "trained on the rows of X. Put the frozen layers first."
        )
    if not isinstance(first, FittedUnits):
        return None
    if len(first.scale) != n_features:
        raise ValueError(
            f"X has {n_features} features, but the frozen input_layers were fitted to "
            f"{len(first.scale)}. Give the same columns, in the same order."
        )
    if not standardize and (first.offset.any() or (first.scale != 1).any()):
        raise ValueError(
            "standardize=False would skip the scaling of X that the frozen "
            "input_layers were trained in. Use standardize=True."
        )
    return Scale(first.offset, first.scale)
