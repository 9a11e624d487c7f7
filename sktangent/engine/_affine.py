"""Affine layers, free or tied to an earlier one."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ._layer import Array, Layer, Parameters, Shape


@dataclass(frozen=True)
class Affine(Layer):
    """The layer x ↦ x·W + b, with θ = (W, b) and W of shape (fan_in, fan_out).

    Parameters
    ----------
    n_outputs : int
        The fan-out.
    """

    n_outputs: int
    _broadcasts = True

    def output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) != 1:
            raise ValueError(
                f"{self!r} needs flat states, but its input has shape {input_shape}. "
                "Put a Reshape layer before it."
            )
        return (self.n_outputs,)

    def parameter_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        return (input_shape[0], self.n_outputs), (self.n_outputs,)

    def value(self, theta: Parameters, x: Array) -> Array:
        z = x.dot(theta[0])
        z += theta[1]
        return z

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return stacked_product(v, theta[0])

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return stacked_product(e, theta[0].T)

    def parameter_adjoint(self, theta: Parameters, x: Array, e: Array) -> Parameters:
        return x.T @ e, e.sum(axis=0)

    def mixed_adjoint(
        self, theta: Parameters, x: Array, v: Array, w: Array
    ) -> Parameters:
        return v.T @ w, np.zeros_like(theta[1])


@dataclass(frozen=True)
class SharedAffine(Layer):
    """One affine map of each of a state's rows, (copies, fan_in)."""

    n_outputs: int

    def output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.n_outputs

    def parameter_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        return (input_shape[1], self.n_outputs), (self.n_outputs,)

    def value(self, theta: Parameters, x: Array) -> Array:
        return stacked_product(x, theta[0]) + theta[1]

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return stacked_product(v, theta[0])

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return stacked_product(e, theta[0].T)

    def parameter_adjoint(self, theta: Parameters, x: Array, e: Array) -> Parameters:
        e = e.reshape(-1, self.n_outputs)
        return x.reshape(len(e), -1).T @ e, e.sum(axis=0)

    def mixed_adjoint(
        self, theta: Parameters, x: Array, v: Array, w: Array
    ) -> Parameters:
        return self.parameter_adjoint(theta, v, w)[0], np.zeros_like(theta[1])


class Tying(ABC):
    """A linear map τ from an encoder's matrix to its decoder's, with its adjoint.

    :func:`sktangent.testing.check_tying` tests an implementation.
    """

    @abstractmethod
    def apply(self, matrix: Array) -> Array:
        """Return τ(W), of shape (b, a) for W of shape (a, b)."""

    @abstractmethod
    def adjoint(self, matrix: Array) -> Array:
        """Return τ*(K), such that ⟨τ(W), K⟩ = ⟨W, τ*(K)⟩ for every W."""


@dataclass(frozen=True)
class Transpose(Tying):
    """The usual tying, τ(W) = Wᵀ."""

    def apply(self, matrix: Array) -> Array:
        return matrix.T

    def adjoint(self, matrix: Array) -> Array:
        return matrix.T


@dataclass(frozen=True)
class Tied(Layer):
    """The layer x ↦ x·τ(W) + b, where W belongs to an earlier affine layer.

    Its operations get θ = (W, b). It owns b alone.

    Parameters
    ----------
    n_outputs : int
        The fan-out, which is the fan-in of the earlier layer.
    source : int
        The position of that layer in the network.
    tying : Tying, default=Transpose()
        The map τ.
    """

    n_outputs: int
    source: int
    tying: Tying = Transpose()
    _broadcasts = True

    @property
    def _shares(self) -> int:  # type: ignore[override]
        return self.source

    @property
    def _parts(self) -> tuple[Tying]:
        return (self.tying,)

    def _lent_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        return ((self.n_outputs, *input_shape),)

    @property
    def _affine(self) -> Affine:
        return Affine(self.n_outputs)

    def _untied(self, theta: Parameters) -> Parameters:
        return self.tying.apply(theta[0]), theta[1]

    def _retied(self, gradient: Parameters) -> Parameters:
        return self.tying.adjoint(gradient[0]), gradient[1]

    def output_shape(self, input_shape: Shape) -> Shape:
        return self._affine.output_shape(input_shape)

    def parameter_shapes(self, input_shape: Shape) -> tuple[Shape, ...]:
        return ((self.n_outputs,),)

    def value(self, theta: Parameters, x: Array) -> Array:
        return self._affine.value(self._untied(theta), x)

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return self._affine.derivative(self._untied(theta), x, v)

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return self._affine.adjoint(self._untied(theta), x, e)

    def parameter_adjoint(self, theta: Parameters, x: Array, e: Array) -> Parameters:
        return self._retied(self._affine.parameter_adjoint(self._untied(theta), x, e))

    def mixed_adjoint(
        self, theta: Parameters, x: Array, v: Array, w: Array
    ) -> Parameters:
        return self._retied(self._affine.mixed_adjoint(self._untied(theta), x, v, w))


def stacked_product(stack: Array, matrix: Array) -> Array:
    """Multiply every row of a stack by the matrix, in one product."""
    if stack.ndim == 2:
        return stack.dot(matrix)
    return as_rows(stack).dot(matrix).reshape(*stack.shape[:-1], matrix.shape[1])


def as_rows(stack: Array) -> Array:
    """Return a stack of batches as one matrix."""
    return stack.reshape(math.prod(stack.shape[:-1]), stack.shape[-1])


def as_batch(stack: Array) -> Array:
    """Return a stack of batches as one batch, whatever the shape of a state."""
    return stack.reshape(-1, *stack.shape[2:])


def sum_of_rows(stack: Array) -> Array:
    """Sum over all axes but the last. A product is quicker than NumPy's reduction."""
    rows = as_rows(stack)
    return np.ones(len(rows), rows.dtype) @ rows


@dataclass(frozen=True, eq=False)
class FixedAffine(Layer):
    """The layer x ↦ x·matrix + shift, with nothing to train."""

    matrix: Array
    shift: Array | float = 0.0
    _broadcasts = True

    def output_shape(self, input_shape: Shape) -> Shape:
        return self.matrix.shape[1:]

    def value(self, theta: Parameters, x: Array) -> Array:
        return x.dot(self.matrix) + self.shift

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return stacked_product(v, self.matrix)

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return stacked_product(e, self.matrix.T)


@dataclass(frozen=True, eq=False)
class LowRank(Layer):
    """The layer x ↦ x + (x·axes ⊙ gains)·axesᵀ, with nothing to train.

    With orthonormal `axes` (d, q), it stretches each of them by one plus its gain.
    """

    axes: Array
    gains: Array
    _broadcasts = True

    def value(self, theta: Parameters, x: Array) -> Array:
        return x + stacked_product(
            stacked_product(x, self.axes) * self.gains, self.axes.T
        )

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return self.value(theta, v)

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return self.value(theta, e)
