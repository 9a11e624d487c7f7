"""The linear part A of a built-in layer, as programs on stacks of states."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from .._affine import Affine, Tied, Transpose, as_rows
from .._convolution import AveragePooling, Convolution
from .._layer import Array, Parameters, Shape, keeps
from .._mirror import Mirror
from .._windows import Windows, windows_of
from . import _calls as calls
from ._calls import NO_BIAS, Bias, Table
from ._program import Program


class Map(ABC):
    """A linear map. Its arguments are whole arrays, (states, *shape of one)."""

    @abstractmethod
    def apply(self, out: Array, x: Array, bias: Bias = NO_BIAS) -> Program:
        """Write A·x + bias."""

    @abstractmethod
    def adjoint(self, out: Array, e: Array, bias: Bias = NO_BIAS) -> Program:
        """Write A*·e + bias."""

    def gradient(self, out: Array, x: Array, e: Array) -> Program:
        """Write the gradient of ⟨A·x, e⟩ for the map's own array, if it has one."""
        return Program()

    def mirrored(self) -> Map:
        """Return the map of this layer's mirror in a tied decoder."""
        return Adjoint(self)


class Adjoint(Map):
    """The adjoint of another map, with the same array."""

    def __init__(self, other: Map) -> None:
        self.other = other

    def apply(self, out: Array, x: Array, bias: Bias = NO_BIAS) -> Program:
        return self.other.adjoint(out, x, bias)

    def adjoint(self, out: Array, e: Array, bias: Bias = NO_BIAS) -> Program:
        return self.other.apply(out, e, bias)

    def gradient(self, out: Array, x: Array, e: Array) -> Program:
        return self.other.gradient(out, e, x)


class Dense(Map):
    """The map x ↦ x·W."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    def apply(self, out: Array, x: Array, bias: Bias = NO_BIAS) -> Program:
        return calls.product(out, x, self.matrix, bias)

    def adjoint(self, out: Array, e: Array, bias: Bias = NO_BIAS) -> Program:
        return calls.product(out, e, self.matrix.T, bias)

    def gradient(self, out: Array, x: Array, e: Array) -> Program:
        return calls.product(out, x.T, e)


class Sliding(Map):
    """A convolution. Tables of offsets let a product read its patches in place."""

    def __init__(self, geometry: Windows, kernel: Array) -> None:
        self.geometry = geometry
        self.kernel = kernel.reshape(*geometry.window, *kernel.shape[-2:])
        self._buffers: dict[Any, Array] = {}

    def _padded(
        self, x: Array, image: Shape, before: Shape, padded: Shape
    ) -> tuple[Array, Program]:
        """Return images with zeros around them, and the program that fills them."""
        n, c = len(x), x.shape[-1]
        if padded == image:
            return x.reshape(n, *image, c), Program()
        key = n, image, before, padded, c
        if key not in self._buffers:
            self._buffers[key] = np.zeros((n, *padded, c), x.dtype)
        images, (top, left), (h, w) = self._buffers[key], before, image
        lines = images.reshape(n, padded[0], -1)[:, top : top + h]
        inside = lines[:, :, left * c : (left + w) * c]
        return images, calls.copy(inside, x.reshape(inside.shape))

    def _patches(self, x: Array) -> tuple[Table, Program]:
        g = self.geometry
        images, fill = self._padded(x, g.image, g.before, g.padded)
        corners = (np.arange(n) * s for n, s in zip(g.output, g.strides, strict=True))
        return _table(images, *corners, *map(np.arange, g.window)), fill

    def apply(self, out: Array, x: Array, bias: Bias = NO_BIAS) -> Program:
        patches, fill = self._patches(x)
        bias = Bias(bias.vector, bias.n_rows * math.prod(self.geometry.output))
        return fill + calls.product(as_rows(out), patches, as_rows(self.kernel), bias)

    def gradient(self, out: Array, x: Array, e: Array) -> Program:
        patches, fill = self._patches(x)
        return fill + calls.product(as_rows(out), patches.transposed(), as_rows(e))

    def adjoint(self, out: Array, e: Array, bias: Bias = NO_BIAS) -> Program:
        """Convolve e once for each phase of the stride, with the taps that reach it."""
        g = self.geometry
        strides, before = np.array(g.strides), np.array(g.before)
        margin = (np.array(g.window) - 1) // strides
        reach = np.maximum((g.image + before - 1) // strides + 1, g.output)
        padded = tuple(margin + reach)
        images, program = self._padded(e, g.output, tuple(margin), padded)
        index = np.arange(len(e) * math.prod(g.image)).reshape(len(e), *g.image)
        for phase in np.ndindex(*g.strides):
            firsts = (phase - before) % strides
            cells = list(map(np.arange, firsts, g.image, strides))
            windows = [(cells[i] + before[i]) // strides[i] + margin[i] for i in (0, 1)]
            taps = self.kernel[phase[0] :: strides[0], phase[1] :: strides[1]]
            matrix = np.empty(taps.swapaxes(2, 3).shape, taps.dtype)
            table = _table(images, *windows, *(-np.arange(n) for n in taps.shape[:2]))
            program += calls.copy(matrix, taps.swapaxes(2, 3)) + calls.product(
                as_rows(out),
                table,
                matrix.reshape(len(table.steps), out.shape[-1]),
                Bias(bias.vector, bias.n_rows * len(cells[0]) * len(cells[1])),
                places=index[:, cells[0][:, None], cells[1]].ravel(),
            )
        return program


def _table(images: Array, *indices: Array) -> Table:
    """Return patches, given their corners and their cells, each down and across."""
    n, h, w, c = images.shape
    down, across, cells_down, cells_across = indices
    rows = ((np.arange(n)[:, None] * h + down)[:, :, None] * w + across) * c
    steps = (cells_down[:, None] * w + cells_across)[:, :, None] * c + np.arange(c)
    rows, steps = rows.ravel().astype(np.intp), steps.ravel().astype(np.intp)
    return Table(images.reshape(-1), rows, steps)


class Pooling(Map):
    """A sparse matrix on the places, which is the same for each channel."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = sparse.csr_array(matrix)

    @classmethod
    def of(cls, geometry: Windows) -> Pooling:
        """Return the mean over each window."""
        size = math.prod(geometry.image)
        cells = windows_of(geometry._replace(n_channels=1), np.arange(1, size + 1))
        cells = cells.reshape(math.prod(geometry.output), -1)
        windows, taps = np.nonzero(cells)  # The padding is numbered zero.
        entries = 1 / geometry.counts.ravel()[windows]
        places = windows, cells[windows, taps] - 1
        return cls(sparse.coo_array((entries, places), (len(cells), size)))

    def apply(self, out: Array, x: Array, bias: Bias = NO_BIAS) -> Program:
        out, x = (array.reshape(len(x), -1, x.shape[-1]) for array in (out, x))
        return calls.mix_places(out, x, self.matrix)

    def adjoint(self, out: Array, e: Array, bias: Bias = NO_BIAS) -> Program:
        return Pooling(self.matrix.T).apply(out, e)

    def mirrored(self) -> Map:
        cover = self.matrix.sum(axis=0).ravel()
        return Pooling(self.matrix.multiply(1 / np.where(cover > 0, cover, 1)).T)


def map_of(layer: Any, theta: Parameters, input_shape: Shape) -> Map | None:
    """Return the map of a layer that is x ↦ A·x + b, if there are kernels for it."""
    kind = type(layer)
    if keeps(kind, Affine):
        return Dense(theta[0])
    if keeps(kind, Tied) and type(layer.tying) is Transpose:
        return Dense(theta[0]).mirrored()
    if keeps(kind, Convolution):
        return Sliding(layer._geometry(input_shape), theta[0])
    if keeps(kind, AveragePooling):
        return Pooling.of(layer._geometry(input_shape))
    if kind is Mirror and (other := map_of(layer.layer, theta, layer.shape)):
        return other.mirrored()
    return None
