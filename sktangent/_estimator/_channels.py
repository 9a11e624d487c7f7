"""The shape that input layers and invariance fields see in a row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._invariance import fields_of
from .._utils._warning import warn
from ..engine import Convolution, Layer, Reshape
from ..engine._layer import Shape


def _shape_of_layers(layers: Any, d: int) -> Shape | None:
    first = layers[0] if isinstance(layers, Sequence) and layers else None
    if not isinstance(first, Reshape) or math.prod(first.shape) != d:
        return None
    return tuple(first.shape)


def _shapes_of_fields(invariance: Any, d: int) -> dict[str, Shape]:
    fields = [field for field in fields_of(invariance) if hasattr(field, "_grid")]
    return {type(field).__name__: field._grid(d) for field in fields}


def n_channels(layers: Sequence[Layer] | None, invariance: Any, d: int) -> int:
    """Return the number of channels, which are a row's last axis."""
    shapes = [*_shapes_of_fields(invariance, d).values()]
    if (shape := _shape_of_layers(layers, d)) and _is_convolved(layers):
        shapes.append(shape)
    return shapes[-1][-1] if shapes else 1


def _is_convolved(layers: Any) -> bool:
    return len(layers) > 1 and isinstance(layers[1], Convolution)


def warn_if_shapes_differ(layers: Any, invariance: Any, d: int) -> None:
    """Warn if a field and the input layers take a row for different grids."""
    if (ours := _shape_of_layers(layers, d)) is None:
        return
    for name, theirs in _shapes_of_fields(invariance, d).items():
        first, second = ({1, *np.cumprod(shape).tolist()} for shape in (ours, theirs))
        # Other layers may well join some axes, as to read an image line by line.
        if first != second if _is_convolved(layers) else not first <= second:
            warn(
                f"input_layers take a row as of shape {ours}, and the {name} as of "
                f"shape {theirs}, with the channels last. Give both the same shape "
                "and channels."
            )
