"""Fused steps of affine layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._affine import Tied, as_rows
from .._layer import Array, Parameters
from .._sparse import ShiftedSparse
from ._plain import Buffers, Step

# Below this many multiplications a product costs less than the call that starts it.
_SMALL_PRODUCT = 500_000


def write_dense_row_gradients(jet: Array, cojet: Array, out: Parameters) -> None:
    """Write each row's x ⊗ e + Σ v ⊗ w, and its e."""
    np.matmul(jet.transpose(1, 2, 0), cojet.transpose(1, 0, 2), out[0])
    out[1][...] = cojet[0]


class AffineStep(Step):
    """An affine layer acts alike on rows and tangents, so one product serves all."""

    def __init__(self, layer: Any, buffers: Buffers) -> None:
        super().__init__(layer, buffers)
        self.matrix, self.bias = self.theta
        self.matrix_gradient, self.bias_gradient = self.gradient
        self.jet, self.jet_out = as_rows(buffers.jet_in), as_rows(buffers.jet_out)
        self.cojet = as_rows(buffers.cojet_out)
        self.cojet_in = as_rows(buffers.cojet_in)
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

    def write_row_gradients(self, out: Parameters) -> None:
        jet, cojet = (
            a.reshape(-1, len(self.x), a.shape[1]) for a in (self.jet, self.cojet)
        )
        write_dense_row_gradients(jet, cojet, out)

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
        tied = layer.tying.apply(self.matrix)
        self.matrix_gradient = np.empty_like(tied, self.matrix.dtype)

    def push_value(self) -> None:
        self.matrix = self.layer.tying.apply(self.theta[0])
        super().push_value()

    def forward(self) -> None:
        self.matrix = self.layer.tying.apply(self.theta[0])
        super().forward()

    def write_gradient(self) -> None:
        super().write_gradient()
        self.gradient[0][...] = self.layer.tying.adjoint(self.matrix_gradient)

    def write_row_gradients(self, out: Parameters) -> None:
        Step.write_row_gradients(self, out)  # τ* takes one matrix at a time.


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
