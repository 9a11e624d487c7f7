"""The layer contract, and the paper's recursion over one layer."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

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


def is_outdated(cls: type, fast_path: str, methods: Sequence[str]) -> bool:
    """Tell whether a class, or a mixin, redefines what an inherited fast path fuses."""
    for base in cls.__mro__:
        if fast_path in vars(base) or any(name in vars(base) for name in methods):
            return fast_path not in vars(base)
    return False


class Layer(ABC):
    """A map f(x; θ) between inner-product spaces, with its derivatives.

    In every operation `theta` is the sequence of the layer's parameter arrays,
    and the other arguments are batches: rows first, then the shape of one state.
    `x` and `v` have the input's shape, `e` and `w` the output's. A layer holds no
    state and never changes its arguments.

    :func:`sktangent.testing.check_layer` tests an implementation.
    """

    # The position of an earlier layer whose first parameter heads this one's theta.
    _shares: int | None = None
    # Whether derivative and adjoint accept several vectors on a leading axis.
    _broadcasts = False

    def __init_subclass__(cls) -> None:
        if is_outdated(cls, "_step", OPERATIONS):
            cls._step = Layer._step  # type: ignore[method-assign]
            cls._broadcasts = vars(cls).get("_broadcasts", False)

    def output_shape(self, input_shape: Shape) -> Shape:
        """Return the shape of one output state; by default the input's."""
        return input_shape

    def parameter_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        """Return the shape of each parameter array; by default there are none."""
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

    def _step(self, buffers: Buffers) -> Step:
        return Step(self, buffers)

    def _each(
        self, operation: Callable[..., Array], theta: Parameters, x: Array, stack: Array
    ) -> Array:
        """Apply `derivative` or `adjoint` to each of a stack of vectors."""
        if self._broadcasts:
            return operation(theta, x, stack)
        return np.stack([operation(theta, x, vector) for vector in stack])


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


class Buffers(NamedTuple):
    """The memory that a sweep lends to one layer.

    A jet stacks the rows x and their k tangents v as (1 + k, rows, *state). A cojet
    stacks the error e and the k signals w likewise.
    """

    theta: Parameters
    gradient: Parameters
    jet_in: Array
    jet_out: Array
    cojet_in: Array
    cojet_out: Array
    is_first: bool


class Step:
    """One layer's part of Algorithm 3.2, written with the contract alone.

    The built-in layers subclass it to fuse these operations and work in place.
    """

    def __init__(self, layer: Any, buffers: Buffers) -> None:
        self.layer = layer
        self.theta, self.gradient = buffers.theta, buffers.gradient
        self.x, self.v = buffers.jet_in[0], buffers.jet_in[1:]
        self.x_out, self.v_out = buffers.jet_out[0], buffers.jet_out[1:]
        self.e, self.w = buffers.cojet_out[0], buffers.cojet_out[1:]
        self.e_in, self.w_in = buffers.cojet_in[0], buffers.cojet_in[1:]
        self.is_first = buffers.is_first
        self.has_tangents = len(self.v_out) > 0

    def load(self, x: Any, v: Array | None) -> None:
        """Take the network's input. Only the first step is asked to."""
        self.x[...] = x if isinstance(x, np.ndarray) else x.toarray()
        if v is not None:
            self.v[...] = v

    def push_value(self) -> None:
        """Set x ← f(x)."""
        self.x_out[...] = self.layer.value(self.theta, self.x)

    def push_tangents(self) -> None:
        """Set v ← Df·v."""
        for v, v_out in zip(self.v, self.v_out, strict=True):
            v_out[...] = self.layer.derivative(self.theta, self.x, v)

    def pull_error(self) -> None:
        """Set gradient ← ∇*f·e + Σ (v ⌟ D∇f)*·w and e ← D*f·e + Σ (v ⌟ D²f)*·w."""
        f, theta, x = self.layer, self.theta, self.x
        pairs = list(zip(self.v, self.w, strict=True))
        shares = [f.parameter_adjoint(theta, x, self.e)]
        shares += [f.mixed_adjoint(theta, x, v, w) for v, w in pairs]
        for gradient, *terms in zip(self.gradient, *shares, strict=True):
            gradient[...] = sum(terms)
        if not self.is_first:
            curvature = sum(f.second_adjoint(theta, x, v, w) for v, w in pairs)
            self.e_in[...] = f.adjoint(theta, x, self.e) + curvature

    def pull_signals(self) -> None:
        """Set w ← D*f·w."""
        for w, w_in in zip(self.w, self.w_in, strict=True):
            w_in[...] = self.layer.adjoint(self.theta, self.x, w)

    def forward(self) -> None:
        """Push the rows and their tangents."""
        self.push_value()
        if self.has_tangents:
            self.push_tangents()

    def backward(self) -> None:
        """Pull the error and the signals, and write the layer's gradient."""
        self.pull_error()
        if self.has_tangents and not self.is_first:
            self.pull_signals()
