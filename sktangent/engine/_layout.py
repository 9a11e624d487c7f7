"""Where each parameter lies in the flat vector θ."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._layer import Array, Layer, Parameters, Shape


class Slot(NamedTuple):
    """One parameter array: the position of the layer that owns it, and its place."""

    layer: int
    span: slice
    shape: Shape


class ParameterLayout:
    """The one map between θ, the parameter arrays, and each layer's `theta`.

    The arrays lie in θ layer after layer. A tied layer reads an array that an earlier
    layer owns.
    """

    def __init__(self, layers: Sequence[Layer], shapes: Sequence[Shape]) -> None:
        self.slots: list[Slot] = []
        self.size = 0
        # For each layer, the slots that it owns, and all that it reads.
        self.owned: list[list[int]] = []
        self.read: list[list[int]] = []
        for i, layer in enumerate(layers):
            first = len(self.slots)
            for shape in layer.parameter_shapes(shapes[i]):
                start, self.size = self.size, self.size + math.prod(shape)
                self.slots.append(Slot(i, slice(start, self.size), tuple(shape)))
            shared = [] if layer._shares is None else self._lent(layer, i, shapes[i])
            self.owned.append(list(range(first, len(self.slots))))
            self.read.append(shared + self.owned[i])

    def _lent(self, layer: Any, position: int, shape: Shape) -> list[int]:
        if not (0 <= layer._shares < position and self.owned[layer._shares]):
            raise ValueError(
                f"{layer!r} at position {position} is tied to position "
                f"{layer._shares}, where no earlier layer has parameters. Count the "
                "positions from 0, activations included."
            )
        return self.read[layer._shares][: len(layer._lent_shapes(shape))]

    def split(self, theta: Array) -> list[Array]:
        """Return the arrays, as views of θ."""
        return [theta[span].reshape(shape) for _, span, shape in self.slots]

    def split_rows(self, matrix: Array) -> list[Array]:
        """Return the arrays of each row of a matrix, as views (rows, *shape)."""
        return [matrix[:, s].reshape(len(matrix), *shape) for _, s, shape in self.slots]

    def join(self, arrays: Sequence[Array], dtype: Any = float) -> Array:
        """Return θ, given the arrays."""
        theta = np.empty(self.size, dtype)
        for view, array in zip(self.split(theta), arrays, strict=True):
            view[...] = array
        return theta

    def by_layer(self, arrays: Sequence[Array]) -> list[Parameters]:
        """Return what each layer's operations take as `theta`."""
        return [[arrays[i] for i in slots] if slots else [] for slots in self.read]

    def by_owner(self, arrays: Sequence[Array]) -> list[list[Array]]:
        """Return the arrays that each layer owns."""
        return [[arrays[i] for i in slots] for slots in self.owned]
