"""Affine layers, free or tied to an earlier one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._layer import Array, Buffers, Layer, Parameters, Shape, Step

# Below this many multiplications a product costs less than the call that starts it.
_SMALL_PRODUCT = 500_000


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
        return _stacked_product(v, theta[0])

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return _stacked_product(e, theta[0].T)

    def parameter_adjoint(self, theta: Parameters, x: Array, e: Array) -> Parameters:
        return x.T @ e, e.sum(axis=0)

    def mixed_adjoint(
        self, theta: Parameters, x: Array, v: Array, w: Array
    ) -> Parameters:
        return v.T @ w, np.zeros_like(theta[1])

    def _step(self, buffers: Buffers) -> Step:
        return AffineStep(self, buffers)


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

    def _step(self, buffers: Buffers) -> Step:
        return TiedStep(self, buffers)


class ShiftedSparse:
    """The matrix `sparse - shift`, with `shift` taken from each row, never formed."""

    def __init__(self, sparse: Any, shift: Array) -> None:
        self.sparse, self.shift = sparse, shift
        self.shape, self.dtype = sparse.shape, sparse.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> ShiftedSparse:
        return ShiftedSparse(self.sparse[rows], self.shift)

    def dot(self, matrix: Array) -> Array:
        """Return self·matrix."""
        return self.sparse @ matrix - self.shift @ matrix

    def transposed_dot(self, matrix: Array, out: Array) -> None:
        """Write selfᵀ·matrix."""
        np.multiply(self.shift[:, None], -matrix.sum(axis=0), out)
        columns = np.unique(self.sparse.indices)
        out[columns] += self.sparse[:, columns].T @ matrix

    def toarray(self) -> Array:
        """Return the dense matrix."""
        return self.sparse.toarray() - self.shift


def _stacked_product(stack: Array, matrix: Array) -> Array:
    """Multiply every row of a stack by the matrix, in one product."""
    if stack.ndim == 2:
        return stack.dot(matrix)
    return _rows(stack).dot(matrix).reshape(*stack.shape[:-1], matrix.shape[1])


def _rows(stack: Array) -> Array:
    return stack.reshape(-1, stack.shape[-1])


class AffineStep(Step):
    """An affine layer acts alike on rows and tangents, so one product serves all."""

    def __init__(self, layer: Any, buffers: Buffers) -> None:
        super().__init__(layer, buffers)
        self.matrix, self.bias = self.theta
        self.matrix_gradient, self.bias_gradient = self.gradient
        self.jet, self.jet_out = _rows(buffers.jet_in), _rows(buffers.jet_out)
        self.cojet, self.cojet_in = _rows(buffers.cojet_out), _rows(buffers.cojet_in)
        n = len(self.x_out)
        self.v_rows, self.v_out_rows = self.jet[n:], self.jet_out[n:]
        self.w_rows, self.w_in_rows = self.cojet[n:], self.cojet_in[n:]
        self.ones = np.ones(n, self.matrix.dtype)
        small = len(self.jet_out) * self.matrix.size < _SMALL_PRODUCT
        # dot is quicker to call, but clears its output and wants it C-ordered.
        plain = small and type(self) is AffineStep
        self.product: Callable[..., Any] = np.ndarray.dot if plain else np.matmul

    def push_value(self) -> None:
        self.product(self.x, self.matrix, self.x_out)
        self.x_out += self.bias

    def push_tangents(self) -> None:
        self.product(self.v_rows, self.matrix, self.v_out_rows)

    def forward(self) -> None:
        self.product(self.jet, self.matrix, self.jet_out)
        self.x_out += self.bias

    def write_gradient(self) -> None:
        self.product(self.jet.T, self.cojet, self.matrix_gradient)
        self.ones.dot(self.e, self.bias_gradient)

    def pull_error(self) -> None:
        self.write_gradient()
        if not self.is_first:
            self.product(self.e, self.matrix.T, self.e_in)

    def pull_signals(self) -> None:
        self.product(self.w_rows, self.matrix.T, self.w_in_rows)

    def backward(self) -> None:
        self.write_gradient()
        if not self.is_first:
            self.product(self.cojet, self.matrix.T, self.cojet_in)


class TiedStep(AffineStep):
    """An affine step on τ(W) that sends its gradient back through τ*."""

    def __init__(self, layer: Tied, buffers: Buffers) -> None:
        super().__init__(layer, buffers)
        self.matrix_gradient = np.empty_like(
            layer.tying.apply(self.matrix), self.matrix.dtype
        )

    def push_value(self) -> None:
        self.matrix = self.layer.tying.apply(self.theta[0])
        super().push_value()

    def forward(self) -> None:
        self.matrix = self.layer.tying.apply(self.theta[0])
        super().forward()

    def write_gradient(self) -> None:
        super().write_gradient()
        self.gradient[0][...] = self.layer.tying.adjoint(self.matrix_gradient)


class UnstackedAffineStep(Step):
    """A first affine step whose rows may be sparse, and whose tangents all rows share.

    The shared tangents are multiplied once, not once a row.
    """

    def load(self, x: Any, v: Array | None) -> None:
        self.x = x
        if v is not None:
            self.v = v[:, 0]

    def push_tangents(self) -> None:
        self.v_out[...] = self.v.dot(self.theta[0])[:, None]

    def pull_error(self) -> None:
        matrix_gradient, bias_gradient = self.gradient
        if isinstance(self.x, ShiftedSparse):
            self.x.transposed_dot(self.e, matrix_gradient)
        else:
            np.matmul(self.x.T, self.e, matrix_gradient)
        if self.has_tangents:
            matrix_gradient += self.v.T @ self.w.sum(axis=1)
        self.e.sum(axis=0, out=bias_gradient)
