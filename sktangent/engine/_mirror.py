"""The tied decoder of any encoder whose maps are linear: τ is the adjoint."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ._activations import Activation, Softmax
from ._affine import sum_of_rows
from ._convolution import AveragePooling
from ._layer import Array, Layer, Parameters, Reshape, Shape, keeps, theta_shapes
from ._subspace import Subspace


@dataclass(frozen=True)
class Mirror(Layer):
    """The layer y ↦ g ⊙ A*·y + b, where an earlier `layer` is x ↦ A·x + c.

    That layer takes states of `shape`, and lies at the position `source`, which is None
    if it has no parameters. Otherwise the operations here get its θ and then b, with
    one entry for each channel. The gain g is one, but for a pooling.
    """

    layer: Layer
    shape: Shape
    source: int | None

    @property
    def _shares(self) -> int | None:  # type: ignore[override]
        return self.source

    @property
    def is_smooth(self) -> bool:  # type: ignore[override]
        return self.layer.is_smooth

    def _lent_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        return theta_shapes(self.layer, self.shape)

    def output_shape(self, input_shape: Shape) -> Shape:
        return self.shape

    def parameter_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        return () if self.source is None else (self.shape[-1:],)

    def _point(self, like: Array) -> Array:
        """Return rows at which to take A, which is the same everywhere."""
        return np.zeros((len(like), *self.shape), like.dtype)

    def _gained(self, x: Array) -> Array:
        """Undo the shrinking by a mean's adjoint, so that a constant stays itself."""
        if not isinstance(self.layer, AveragePooling):
            return x
        ones = np.ones((1, *self.layer.output_shape(self.shape)), x.dtype)
        cover = self.layer.adjoint([], self._point(ones), ones)
        return x / np.where(cover > 0, cover, 1)

    def value(self, theta: Parameters, x: Array) -> Array:
        z = self.derivative(theta, x, x)
        return z + theta[-1] if theta else z

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return self._gained(self.layer.adjoint(theta[:-1], self._point(v), v))

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return self.layer.derivative(theta[:-1], self._point(e), self._gained(e))

    def parameter_adjoint(self, theta: Parameters, x: Array, e: Array) -> Parameters:
        return (*self._lent_gradient(theta, x, e), sum_of_rows(e)) if theta else ()

    def mixed_adjoint(
        self, theta: Parameters, x: Array, v: Array, w: Array
    ) -> Parameters:
        if not theta:
            return ()
        return *self._lent_gradient(theta, v, w), np.zeros_like(theta[-1])

    def _lent_gradient(self, theta: Parameters, y: Array, e: Array) -> Parameters:
        # ⟨A*·y, e⟩ = ⟨A·e, y⟩, whose gradient is the layer's own mixed adjoint.
        return self.layer.mixed_adjoint(theta[:-1], self._point(e), e, y)


def mirrored_layers(layers: Sequence[Layer], shapes: Sequence[Shape]) -> list[Layer]:
    """Return the decoder of a network's first layers, given the shapes that they take.

    Activations are repeated, but for those before all parameters: their mirrors would
    bound the output.
    """
    decoder: list[Layer] = []
    is_inside = False
    for position, (layer, shape) in enumerate(zip(layers, shapes, strict=False)):
        has_parameters = bool(theta_shapes(layer, shape))
        is_inside |= has_parameters or isinstance(layer, Subspace)
        if keeps(type(layer), Reshape):
            decoder.append(Reshape(shape))
        elif isinstance(layer, Activation | Softmax) and not has_parameters:
            decoder += [layer] * is_inside
        elif _is_affine(layer, shape):
            decoder.append(Mirror(layer, shape, position if has_parameters else None))
        else:
            raise ValueError(
                f"input_layers holds {type(layer).__name__} at position {position}, "
                "which is not linear in its input, so no tied decoder can mirror it. "
                "Use layers that are linear, such as Convolution, AveragePooling and "
                "Affine, and activations."
            )
    return decoder[::-1]


def _is_affine(layer: Layer, shape: Shape) -> bool:
    """Tell whether Df is the same at two random points."""
    draw = np.random.default_rng(0).standard_normal
    theta = [draw(some) for some in theta_shapes(layer, shape)]
    here, there, v = draw((3, 8, *shape))
    with np.errstate(all="ignore"):
        slopes = [layer.derivative(theta, x, v.copy()) for x in (here, 10 * there)]
    return np.allclose(slopes[0], slopes[1], atol=0)
