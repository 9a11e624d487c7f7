"""Steps whose operations are programs, so that a sweep can join them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .._activations import Blend, Logistic, Ramp, SiLU, Softplus, Tanh
from .._affine import as_batch, as_rows
from .._compiled import _calls as calls
from .._compiled import _program
from .._compiled._calls import Bias
from .._compiled._maps import Adjoint, Dense, Map, map_of
from .._compiled._program import Program, aligned, can_compile
from .._layer import Array, Parameters, Reshape, keeps
from .._warps import ExpWarp, LogWarp
from ._activation import FORMULAS
from ._affine import write_dense_row_gradients
from ._plain import Buffers, Step

ACTIVATIONS: list[type] = [Tanh, Logistic, Ramp, Softplus, SiLU]
# Without wide vectors, BLAS is quicker at a product of more multiplications than this.
_LARGEST_NARROW_PRODUCT = 100_000


def program(build: Callable[[Any], Program]) -> Any:
    """Make an operation of a method that builds its program, at its first use."""
    return cached_property(build)


class CompiledStep(Step):
    """A step that keeps its whole stacks."""

    def __init__(self, layer: Any, buffers: Buffers) -> None:
        super().__init__(layer, buffers)
        self.jet, self.jet_out = buffers.jet_in, buffers.jet_out
        self.cojet, self.cojet_in = buffers.cojet_out, buffers.cojet_in

    @program
    def forward(self) -> Program:
        tangents = self.push_tangents if self.has_tangents else Program()
        return self.push_value + tangents  # type: ignore[operator]


class CompiledActivationStep(CompiledStep):
    """Finds σ, σ′ and σ″ in one pass."""

    def __init__(self, layer: Any, buffers: Buffers, kind: type) -> None:
        super().__init__(layer, buffers)
        self.kind, self.slope = kind, aligned(self.x.shape, self.x.dtype)
        is_curved = self.has_tangents and kind is not Ramp
        self.curvature = aligned(self.x.shape, self.x.dtype) if is_curved else None
        self.bend = () if self.curvature is None else (self.curvature, self.v, self.w)

    @program
    def push_value(self) -> Program:
        arrays = self.x, self.x_out, self.slope, self.curvature
        if self.kind is not Blend:
            return calls.activate(ACTIVATIONS.index(self.kind), *arrays)
        silu = calls.activate(ACTIVATIONS.index(SiLU), *arrays)
        return silu + calls.blend(self.layer.sines, *arrays)

    @program
    def push_tangents(self) -> Program:
        return calls.apply_slope(self.v_out, self.slope, self.v)

    @program
    def pull_error(self) -> Program:
        return calls.apply_slope(self.e_in, self.slope, self.e, self.bend)

    @program
    def pull_signals(self) -> Program:
        return calls.apply_slope(self.w_in, self.slope, self.w)

    @program
    def backward(self) -> Program:
        return calls.apply_slope(self.cojet_in, self.slope, self.cojet, self.bend)


class CompiledWarpStep(CompiledActivationStep):
    """An activation's step, with a gradient for c."""

    def __init__(self, layer: Any, buffers: Buffers) -> None:
        super().__init__(layer, buffers, type(layer))
        self.stack = np.empty((4, *self.x.shape), self.x.dtype)
        self.slope, self.rows = self.stack[0], np.empty_like(self.x)
        self.bend = (self.stack[1], self.v, self.w) if self.has_tangents else ()

    @program
    def push_value(self) -> Program:
        ends = np.array([self.layer.low, self.layer.high], self.x.dtype)
        arrays = self.x, self.x_out, self.theta[0], ends, self.stack
        return calls.warp(*arrays, self.layer.numbers)

    def _pull(self, out: Array, stack: Array) -> Program:
        mixed = (self.stack[3], self.v, self.w) if self.has_tangents else ()
        ones = np.ones((1, len(self.x)), self.x.dtype)
        found = calls.apply_slope(self.rows, self.stack[2], self.e, mixed)
        found += calls.product(self.gradient[0][None], ones, self.rows)
        if self.is_first:
            return found
        return found + calls.apply_slope(out, self.slope, stack, self.bend)

    @program
    def pull_error(self) -> Program:
        return self._pull(self.e_in, self.e)

    @program
    def backward(self) -> Program:
        return self._pull(self.cojet_in, self.cojet)

    def write_row_gradients(self, out: Parameters) -> None:
        out[0][...] = self.rows


class LinearStep(CompiledStep):
    """The step of x ↦ A·x + b, where one product serves the rows and the tangents."""

    def __init__(self, layer: Any, buffers: Buffers, linear: Map) -> None:
        super().__init__(layer, buffers)
        self.map = linear
        self.bias = Bias(self.theta[-1], len(self.x_out)) if self.theta else Bias()

    def _bias_gradient(self) -> Program:
        e = as_rows(self.e)
        return calls.product(self.gradient[-1][None], np.ones((1, len(e)), e.dtype), e)

    def _pull(self, out: Array, stack: Array) -> Program:
        pull = Program() if self.is_first else self.map.adjoint(out, stack)
        if not self.gradient:
            return pull
        jet, cojet = as_batch(self.jet), as_batch(self.cojet)
        gradient = self.map.gradient(self.gradient[0], jet, cojet)
        return gradient + self._bias_gradient() + pull

    @program
    def push_value(self) -> Program:
        return self.map.apply(self.x_out, self.x, self.bias)

    @program
    def push_tangents(self) -> Program:
        return self.map.apply(as_batch(self.v_out), as_batch(self.v))

    @program
    def forward(self) -> Program:
        return self.map.apply(as_batch(self.jet_out), as_batch(self.jet), self.bias)

    @program
    def pull_error(self) -> Program:
        return self._pull(self.e_in, self.e)

    @program
    def pull_signals(self) -> Program:
        return self.map.adjoint(as_batch(self.w_in), as_batch(self.w))

    @program
    def backward(self) -> Program:
        return self._pull(as_batch(self.cojet_in), as_batch(self.cojet))

    def write_row_gradients(self, out: Parameters) -> None:
        if type(self.map) is Dense:
            write_dense_row_gradients(self.jet, self.cojet, out)
        else:
            super().write_row_gradients(out)


class SharedTangentsStep(LinearStep):
    """A first dense step whose tangents all rows share, and are multiplied once."""

    def __init__(self, layer: Any, buffers: Buffers) -> None:
        super().__init__(layer, buffers, Dense(buffers.theta[0]))
        (k, n, _), matrix = self.v_out.shape, self.theta[0]
        self.x = np.empty((n, len(matrix)), matrix.dtype)
        self.v = np.empty((k, 1, len(matrix)), matrix.dtype)
        self.shared = np.empty((k, 1, matrix.shape[1]), matrix.dtype)

    @program
    def forward(self) -> Program:
        tangents = self.map.apply(self.shared[:, 0], self.v[:, 0])
        return self.push_value + tangents + calls.copy(self.v_out, self.shared)

    @program
    def backward(self) -> Program:
        out, ones = self.gradient[0], np.ones((1, 1, len(self.x)), self.x.dtype)
        return (
            self.map.gradient(out, self.x, self.e)
            + calls.row_products(self.shared, ones, self.w)
            + calls.product(out, self.v[:, 0].T, self.shared[:, 0], adds=True)
            + self._bias_gradient()
        )


class _Copy(Map):
    """The map of a reshaping."""

    def apply(self, out: Array, x: Array, bias: Bias = calls.NO_BIAS) -> Program:
        return calls.copy(out.reshape(len(x), -1), x.reshape(len(x), -1))

    adjoint = apply  # type: ignore[assignment]


def compiled_step(layer: Any, buffers: Buffers) -> Step | None:
    """Return a step of programs, if the kernels compute what the layer's methods do."""
    arrays = buffers.jet_out, *buffers.theta, *buffers.gradient
    if buffers.is_sparse or not can_compile(*arrays):
        return None
    for kind in (*ACTIVATIONS, Blend):
        if keeps(type(layer), kind, FORMULAS):
            return CompiledActivationStep(layer, buffers, kind)
    if type(layer) in (LogWarp, ExpWarp):
        return CompiledWarpStep(layer, buffers)
    if keeps(type(layer), Reshape):
        return LinearStep(layer, buffers, _Copy())
    linear = map_of(layer, buffers.theta, buffers.jet_in.shape[2:])
    dense = linear.other if isinstance(linear, Adjoint) else linear
    if isinstance(dense, Dense) and _program.in_use == "baseline":
        n_states = len(as_batch(buffers.jet_out))
        if n_states * dense.matrix.size > _LARGEST_NARROW_PRODUCT:
            return None
    if buffers.is_unstacked:
        return SharedTangentsStep(layer, buffers)
    return None if linear is None else LinearStep(layer, buffers, linear)
