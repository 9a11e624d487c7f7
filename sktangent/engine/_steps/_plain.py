"""The paper's recursion over one layer, written with the layer contract alone."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._layer import Array, Parameters


class Buffers(NamedTuple):
    """The memory that a sweep lends to one layer.

    A jet stacks the rows x and their k tangents v as (1 + k, rows, *state). A cojet
    stacks the error e and the k signals w likewise. `is_unstacked` says that the rows
    come sparse, or with tangents that all of them share, and not in `jet_in`.
    `is_first` says that no layer below has parameters, so that none needs the error.
    """

    theta: Parameters
    gradient: Parameters
    jet_in: Array
    jet_out: Array
    cojet_in: Array
    cojet_out: Array
    is_first: bool
    is_unstacked: bool = False
    is_sparse: bool = False


class Step:
    """One layer's part of Algorithm 3.2.

    Its subclasses fuse these operations for the built-in layers, and work in place.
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
        self._write_gradient_of(slice(None), self.gradient)
        if not self.is_first:
            pairs = zip(self.v, self.w, strict=True)
            curvature = sum(f.second_adjoint(theta, x, v, w) for v, w in pairs)
            self.e_in[...] = f.adjoint(theta, x, self.e) + curvature

    def _write_gradient_of(self, rows: slice, out: Parameters) -> None:
        f, theta, x = self.layer, self.theta, self.x[rows]
        pairs = zip(self.v[:, rows], self.w[:, rows], strict=True)
        shares = [f.parameter_adjoint(theta, x, self.e[rows])]
        shares += [f.mixed_adjoint(theta, x, v, w) for v, w in pairs]
        for gradient, *terms in zip(out, *shares, strict=True):
            gradient[...] = sum(terms)

    def write_row_gradients(self, out: Parameters) -> None:
        """After a sweep, write each row's part of the gradient: (rows, *shape) each."""
        for i in range(len(self.x)):
            self._write_gradient_of(slice(i, i + 1), [array[i, ...] for array in out])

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
