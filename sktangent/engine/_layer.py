"""The layer contract."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Parameters: TypeAlias = Sequence[Array]

OPERATIONS = (
    "value",
    "derivative",
    "adjoint",
    "parameter_adjoint",
    "second_adjoint",
    "mixed_adjoint",
)


def keeps(cls: type, base: type, methods: Sequence[str] = OPERATIONS) -> bool:
    """Tell whether a class is `base`, or a subclass that redefines none of these."""
    return issubclass(cls, base) and all(
        getattr(cls, name) is getattr(base, name) for name in methods
    )


def is_count(value: Any, least: int = 1) -> bool:
    """Tell whether a value is an integer of at least `least`."""
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_integer and value >= least


class Layer(ABC):
    """A map f(x; θ) between inner-product spaces, with its derivatives.

    In every operation `theta` is the sequence of the layer's parameter arrays,
    and the other arguments are batches: rows first, then the shape of one state.
    `x` and `v` have the input's shape, `e` and `w` the output's. A layer holds no
    state and never changes its arguments.

    :func:`sktangent.testing.check_layer` tests an implementation.

    Attributes
    ----------
    is_smooth : bool
        Whether Df is continuous. Set it to False in a layer with a kink, so that the
        defaults choose a solver that can cope.
    """

    is_smooth = True
    # The position of an earlier layer whose first parameters head this one's theta.
    _shares: int | None = None
    # Whether derivative and adjoint accept several vectors on a leading axis.
    _broadcasts = False

    def __init_subclass__(cls) -> None:
        # A parent's claim does not cover operations that were written anew.
        claimant = next(base for base in cls.__mro__ if "_broadcasts" in vars(base))
        if not keeps(cls, claimant):
            cls._broadcasts = False

    def output_shape(self, input_shape: Shape) -> Shape:
        """Return the shape of one output state; by default the input's."""
        return input_shape

    def parameter_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        """Return the shape of each parameter array; by default there are none."""
        return ()

    def _lent_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        """Return the shapes of the arrays that it borrows from the layer `_shares`."""
        return ()

    def initial_parameters(
        self, input_shape: Shape, rng: np.random.Generator
    ) -> Parameters:
        """Draw the parameters that training starts from.

        By default vectors are zero. Other arrays are normal with variance
        1 / fan-in, where the last axis counts as the fan-out.
        """
        return [
            rng.standard_normal(shape) / math.sqrt(math.prod(shape[:-1]))
            if len(shape) > 1
            else np.zeros(shape)
            for shape in self.parameter_shapes(input_shape)
        ]

    @abstractmethod
    def value(self, theta: Parameters, x: Array) -> Array:
        """Return f(x)."""

    @abstractmethod
    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        """Return Df·v, the derivative with respect to x along v."""

    @abstractmethod
    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        """Return D*f·e, the gradient of ⟨f(x), e⟩ with respect to x."""

    def parameter_adjoint(self, theta: Parameters, x: Array, e: Array) -> Parameters:
        """Return ∇*f·e, the gradient of ⟨f(x), e⟩ with respect to θ.

        There is one array for each parameter, summed over the rows.
        """
        return [np.zeros_like(parameter) for parameter in theta]

    def second_adjoint(self, theta: Parameters, x: Array, v: Array, w: Array) -> Array:
        """Return (v ⌟ D²f)*·w, the gradient of ⟨Df·v, w⟩ with respect to x.

        The default, zero, is right for a map that is affine in x.
        """
        return np.zeros_like(x)

    def mixed_adjoint(
        self, theta: Parameters, x: Array, v: Array, w: Array
    ) -> Parameters:
        """Return (v ⌟ D∇f)*·w, the gradient of ⟨Df·v, w⟩ with respect to θ.

        There is one array for each parameter, summed over the rows.
        """
        return [np.zeros_like(parameter) for parameter in theta]

    def _each(
        self, operation: Callable[..., Array], theta: Parameters, x: Array, stack: Array
    ) -> Array:
        """Apply `derivative` or `adjoint` to each of a stack of vectors."""
        if self._broadcasts:
            return operation(theta, x, stack)
        return np.stack([operation(theta, x, vector) for vector in stack])


def are_layers(value: Any) -> bool:
    """Tell whether a value is a sequence of layers."""
    return isinstance(value, Sequence) and all(isinstance(f, Layer) for f in value)


def theta_shapes(layer: Layer, input_shape: Shape) -> tuple[Shape, ...]:
    """Return the shapes of what a layer's operations take as `theta`."""
    shapes = *layer._lent_shapes(input_shape), *layer.parameter_shapes(input_shape)
    return tuple(map(tuple, shapes))


@dataclass(frozen=True)
class Reshape(Layer):
    """The layer that gives each state another shape, such as an image's.

    Parameters
    ----------
    shape : tuple of int
        The shape of one output state.
    """

    shape: Shape

    def output_shape(self, input_shape: Shape) -> Shape:
        if math.prod(input_shape) != math.prod(self.shape):
            raise ValueError(
                f"Reshape({self.shape}) needs states of {math.prod(self.shape)} "
                f"numbers, but its input has shape {input_shape}. Correct the shape."
            )
        return tuple(self.shape)

    def value(self, theta: Parameters, x: Array) -> Array:
        return x.reshape(len(x), *self.shape)

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return self.value(theta, v)

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return e.reshape(x.shape)
