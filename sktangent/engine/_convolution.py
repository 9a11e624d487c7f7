"""Convolution and pooling, on signals and images with their channels last."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._affine import as_rows, sum_of_rows
from ._layer import Array, Layer, Parameters, Shape, is_count
from ._windows import Windows, patches, patches_adjoint, windows_adjoint, windows_of


class _Sliding(Layer):
    """A layer that is linear in the cells of a sliding window."""

    size: Any
    stride: Any
    padding: Any

    def __post_init__(self) -> None:
        for name, least, words in [
            ("size", 1, ()),
            ("stride", 1, ()),
            ("padding", 0, ("same", "valid")),
        ]:
            given = getattr(self, name)
            if isinstance(given, str) and given in words:
                continue
            entries = tuple(given) if isinstance(given, list | tuple) else (given,)
            if not (entries and all(is_count(entry, least) for entry in entries)):
                raise ValueError(
                    f"{type(self).__name__}'s {name}={given!r} is not valid. Use "
                    + "".join(f"{word!r}, " for word in words)
                    + f"an integer of at least {least}, or one for each axis."
                )
            plain = tuple(map(int, entries))
            object.__setattr__(self, name, plain if np.ndim(given) else plain[0])

    def _geometry(self, input_shape: Shape) -> Windows:
        """Return where the windows lie on states of this shape."""
        n_axes = len(input_shape) - 1
        if n_axes not in (1, 2):
            raise ValueError(
                f"{self!r} needs states of shape (length, channels) or (height, width, "
                f"channels), but its input has shape {input_shape}. Put a Reshape "
                "layer before it."
            )

        def pair(given: Any, name: str, idle: int) -> Any:
            entries = given if isinstance(given, tuple) else (given,) * n_axes
            if len(entries) != n_axes:
                raise ValueError(
                    f"{self!r} has a {name} for {len(entries)} axes, but its input of "
                    f"shape {input_shape} has {n_axes} before the channels. Give one "
                    "number, or one for each of those."
                )
            return (idle, *entries)[-2:]

        image = pair(tuple(input_shape[:-1]), "shape", 1)
        window, strides = pair(self.size, "size", 1), pair(self.stride, "stride", 1)
        if self.padding == "same":
            axes = zip(image, window, strides, strict=True)
            down, across = (max(k - 1 - (n - 1) % s, 0) for n, k, s in axes)
            before = down // 2, across // 2
            after = down - before[0], across - before[1]
        else:
            margin = 0 if self.padding == "valid" else self.padding
            before = after = pair(margin, "padding", 0)
        geometry = Windows(image, input_shape[-1], window, strides, before, after)
        if min(geometry.output) < 1:
            raise ValueError(
                f"{self!r} has a window of {window[-n_axes:]}, which does not fit into "
                f"its input of shape {input_shape}. Use a smaller size, or "
                "padding='same'."
            )
        return geometry

    def _places(self, input_shape: Shape) -> Shape:
        return self._geometry(input_shape).output[3 - len(input_shape) :]


def _shaped(result: Array, like: Array, state: Shape) -> Array:
    """Give a result the leading axes of `like`, which may be a stack of batches."""
    return result.reshape(*like.shape[: -len(state)], *state)


@dataclass(frozen=True)
class Convolution(_Sliding):
    """The layer x ↦ K ⋆ x + b, on signals or images.

    A state has shape (length, channels) or (height, width, channels). θ = (K, b), with
    K of shape ``(*window, channels, n_filters)``. As in other libraries, the kernel is
    not flipped.

    Parameters
    ----------
    n_filters : int
        The number of channels of the output.
    size : int or tuple of int
        The window, along all axes or along each.
    stride : int or tuple of int, default=1
        The distance between windows.
    padding : {"valid", "same"}, int or tuple of int, default="valid"
        The zeros on both sides of each axis. "valid" is none. "same" gives
        ceil(length / stride) windows, and puts an odd zero at the end.

    Examples
    --------
    >>> from sktangent.engine import Convolution
    >>> Convolution(8, 5, stride=2, padding="same").output_shape((28, 28, 1))
    (14, 14, 8)
    """

    n_filters: int
    size: int | Shape
    stride: int | Shape = 1
    padding: str | int | Shape = "valid"
    _broadcasts = True

    def __post_init__(self) -> None:
        if not is_count(self.n_filters):
            raise ValueError(
                f"Convolution's n_filters={self.n_filters!r} is not valid. Use an "
                "integer of at least 1."
            )
        object.__setattr__(self, "n_filters", int(self.n_filters))
        super().__post_init__()

    def output_shape(self, input_shape: Shape) -> Shape:
        return *self._places(input_shape), self.n_filters

    def parameter_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        window = self._geometry(input_shape).window[3 - len(input_shape) :]
        return (*window, input_shape[-1], self.n_filters), (self.n_filters,)

    def _linear(self, kernel: Array, shape: Shape, v: Array) -> Array:
        product = patches(self._geometry(shape), v) @ as_rows(kernel)
        return _shaped(product, v, self.output_shape(shape))

    def _kernel_gradient(self, kernel: Array, v: Array, w: Array) -> Array:
        matrix = patches(self._geometry(v.shape[1:]), v)
        return (matrix.T @ as_rows(w)).reshape(kernel.shape)

    def value(self, theta: Parameters, x: Array) -> Array:
        z = self._linear(theta[0], x.shape[1:], x)
        z += theta[1]
        return z

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return self._linear(theta[0], x.shape[1:], v)

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        matrix, shape = as_rows(e) @ as_rows(theta[0]).T, x.shape[1:]
        return _shaped(patches_adjoint(self._geometry(shape), matrix), e, shape)

    def parameter_adjoint(self, theta: Parameters, x: Array, e: Array) -> Parameters:
        return self._kernel_gradient(theta[0], x, e), sum_of_rows(e)

    def mixed_adjoint(
        self, theta: Parameters, x: Array, v: Array, w: Array
    ) -> Parameters:
        return self._kernel_gradient(theta[0], v, w), np.zeros_like(theta[1])


@dataclass(frozen=True)
class AveragePooling(_Sliding):
    """The mean of each channel over each window, on signals or images.

    A state has shape (length, channels) or (height, width, channels).

    Parameters
    ----------
    size : int or tuple of int
        The window, along all axes or along each.
    stride : int or tuple of int, default=None
        The distance between windows. None is `size`.
    padding : {"valid", "same"}, int or tuple of int, default="valid"
        As in :class:`Convolution`. The padding does not count in a mean.

    Examples
    --------
    >>> from sktangent.engine import AveragePooling
    >>> AveragePooling(4, padding="same").output_shape((150, 8))
    (38, 8)
    """

    size: int | Shape
    stride: int | Shape | None = None
    padding: str | int | Shape = "valid"
    _broadcasts = True

    def __post_init__(self) -> None:
        if self.stride is None:
            object.__setattr__(self, "stride", self.size)
        super().__post_init__()

    def output_shape(self, input_shape: Shape) -> Shape:
        if self._geometry(input_shape).counts.min() < 1:
            raise ValueError(
                f"{self!r} has windows that hold nothing but padding. Use a padding "
                "below the size."
            )
        return *self._places(input_shape), input_shape[-1]

    def _means(self, shape: Shape, v: Array) -> Array:
        geometry = self._geometry(shape)
        means = np.einsum("nijabc->nijc", windows_of(geometry, v))
        means = means / geometry.counts.astype(v.dtype)
        return _shaped(means, v, (*self._places(shape), shape[-1]))

    def value(self, theta: Parameters, x: Array) -> Array:
        return self._means(x.shape[1:], x)

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return self._means(x.shape[1:], v)

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        geometry, c = self._geometry(x.shape[1:]), x.shape[-1]
        shares = e.reshape(-1, *geometry.output, c) / geometry.counts.astype(e.dtype)
        cells = np.broadcast_to(
            shares[:, :, :, None, None], (*shares.shape[:3], *geometry.window, c)
        )
        return _shaped(windows_adjoint(geometry, cells), e, x.shape[1:])
