"""A layer whose parameters are held to an affine subspace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._layer import Array, Layer, Parameters, Shape


class Subspace(Layer):
    """Another layer, with its parameters frozen, masked or shared.

    That layer gets θ = origin + P·φ, where P copies each entry of φ to the places that
    `pattern` gives it. This layer's parameters are φ: one vector for each array that
    is not wholly held. Weight decay acts on φ, and so pulls θ towards the origin.

    Parameters
    ----------
    layer : Layer
        The layer to constrain.
    origin : list of array-like, default=None
        One array for each of the layer's. Training starts there. With None it is zero,
        and training starts from the layer's own draw.
    pattern : list of array-like, default=None
        One entry for each of the layer's arrays, broadcast to its shape. Booleans are
        true where it is trained. With integers, places of one number share a parameter,
        and places of a negative number are held. None holds everything.

    Examples
    --------
    >>> import numpy as np
    >>> from sktangent.engine import Affine, Subspace
    >>> diagonal = Subspace(Affine(3), pattern=[np.eye(3, dtype=bool), False])
    >>> diagonal.expand([np.array([1.0, 2.0, 3.0])], (3,))[0]
    array([[1., 0., 0.],
           [0., 2., 0.],
           [0., 0., 3.]])
    """

    def __init__(
        self,
        layer: Layer,
        origin: Sequence[Any] | None = None,
        pattern: Sequence[Any] | None = None,
    ) -> None:
        if not isinstance(layer, Layer) or layer._shares is not None:
            raise ValueError(
                f"Subspace's layer={layer!r} is not valid. Use an instance of a Layer "
                "that owns all its parameters."
            )
        if origin is None and pattern is None:
            raise ValueError(
                "Subspace needs an origin or a pattern. Give the layer's parameters as "
                "origin to freeze it, or a pattern to mask or share them."
            )
        self.layer = layer
        self.origin = _arrays(origin, "origin", "fiu", "finite numbers")
        self.pattern = _arrays(pattern, "pattern", "biu", "booleans or integers")
        self._places: dict[Shape, list[Array]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_places": {}}

    def __repr__(self) -> str:
        given = [name for name in ("origin", "pattern") if vars(self)[name] is not None]
        return f"Subspace({self.layer!r}, {', '.join(f'{n}=[...]' for n in given)})"

    @property
    def is_smooth(self) -> bool:  # type: ignore[override]
        return self.layer.is_smooth

    @property
    def _parts(self) -> tuple[Layer]:
        return (self.layer,)

    def _indices(self, input_shape: Shape) -> list[Array]:
        """Return, for each array, every place's position in its φ, or −1."""
        if input_shape not in self._places:
            shapes = [tuple(s) for s in self.layer.parameter_shapes(input_shape)]
            pattern = self.pattern or [np.array(False)] * len(shapes)
            for name, arrays in [("origin", self.origin), ("pattern", self.pattern)]:
                if arrays is not None and not _fits(arrays, shapes, name == "pattern"):
                    raise ValueError(
                        f"Subspace's {name} has shapes {[a.shape for a in arrays]}, "
                        f"but on inputs of shape {input_shape} {self.layer!r} has "
                        f"parameters of shapes {shapes}. Give one array for each."
                    )
            self._places[input_shape] = list(map(_numbered, pattern, shapes))
        return self._places[input_shape]

    def output_shape(self, input_shape: Shape) -> Shape:
        shape = self.layer.output_shape(input_shape)
        self._indices(tuple(input_shape))
        return shape

    def parameter_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        counts = [int(index.max()) + 1 for index in self._indices(tuple(input_shape))]
        return tuple((count,) for count in counts if count)

    def initial_parameters(
        self, input_shape: Shape, rng: np.random.Generator
    ) -> Parameters:
        if self.origin is not None:
            return super().initial_parameters(input_shape, rng)
        drawn = self.layer.initial_parameters(input_shape, rng)
        # One draw stands for all that share it: their mean would be too small.
        return [
            np.asarray(array)[free][np.unique(index[free], return_index=True)[1]]
            for array, index in zip(drawn, self._indices(input_shape), strict=True)
            if (free := index >= 0).any()
        ]

    def expand(
        self, theta: Parameters, input_shape: Shape, dtype: Any = float
    ) -> list[Array]:
        """Return the inner layer's parameters, origin + P·φ.

        Parameters
        ----------
        theta : list of ndarray
            This layer's parameters, φ.
        input_shape : tuple of int
            The shape of one input state.
        dtype : dtype, default=float
            The type of the result.

        Returns
        -------
        list of ndarray
        """
        arrays, vectors = [], iter(theta)
        for i, index in enumerate(self._indices(tuple(input_shape))):
            array = self.origin[i] if self.origin else np.zeros(index.shape)
            if index.max() >= 0:
                array = array + np.append(next(vectors), 0)[index]
            arrays.append(array.astype(dtype))
        return arrays

    def _inner(self, name: str, theta: Parameters, x: Array, *states: Array) -> Any:
        expanded = self.expand(theta, x.shape[1:], np.result_type(x, np.float32))
        return getattr(self.layer, name)(expanded, x, *states)

    def _gathered(
        self, name: str, theta: Parameters, x: Array, *states: Array
    ) -> Parameters:
        """Return P* of one of the inner layer's gradients."""
        if not len(theta):
            return []
        gradients = self._inner(name, theta, x, *states)
        indices = self._indices(x.shape[1:])
        return [
            np.bincount(index.ravel() + 1, np.ravel(gradient))[1:].astype(x.dtype)
            for gradient, index in zip(gradients, indices, strict=True)
            if index.max() >= 0
        ]

    def value(self, theta: Parameters, x: Array) -> Array:
        return self._inner("value", theta, x)

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return self._inner("derivative", theta, x, v)

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return self._inner("adjoint", theta, x, e)

    def parameter_adjoint(self, theta: Parameters, x: Array, e: Array) -> Parameters:
        return self._gathered("parameter_adjoint", theta, x, e)

    def second_adjoint(self, theta: Parameters, x: Array, v: Array, w: Array) -> Array:
        return self._inner("second_adjoint", theta, x, v, w)

    def mixed_adjoint(
        self, theta: Parameters, x: Array, v: Array, w: Array
    ) -> Parameters:
        return self._gathered("mixed_adjoint", theta, x, v, w)


def _arrays(given: Any, name: str, kinds: str, wanted: str) -> list[Array] | None:
    if given is None:
        return None
    if isinstance(given, list | tuple):
        arrays = [np.array(entry) for entry in given]
        if all(a.dtype.kind in kinds and np.isfinite(a).all() for a in arrays):
            return arrays
    raise ValueError(
        f"Subspace's {name} is not valid. Use a list that holds an array of {wanted} "
        "for each of the layer's parameter arrays."
    )


def _fits(arrays: Sequence[Array], shapes: Sequence[Shape], broadcasts: bool) -> bool:
    if not broadcasts:
        return [array.shape for array in arrays] == list(shapes)
    return len(arrays) == len(shapes) and all(
        array.ndim <= len(shape)
        and all(
            a in (1, b) for a, b in zip(array.shape[::-1], shape[::-1], strict=False)
        )
        for array, shape in zip(arrays, shapes, strict=True)
    )


def _numbered(pattern: Array, shape: Shape) -> Array:
    """Return a pattern's parameters numbered from zero, and −1 where it holds."""
    pattern, index = np.broadcast_to(pattern, shape), np.full(shape, -1)
    if pattern.dtype == bool:
        index[pattern] = np.arange(pattern.sum())
    else:
        index[pattern >= 0] = np.unique(pattern[pattern >= 0], return_inverse=True)[1]
    return index
