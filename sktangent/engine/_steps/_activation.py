"""Fused steps of activations."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._layer import OPERATIONS, Array, Parameters
from ._plain import Buffers, Step

FORMULAS = (*OPERATIONS, "function", "first_derivative", "second_derivative")


class ActivationStep(Step):
    """An activation's step: σ′ and σ″ are found once, for all tangents."""

    def __init__(self, layer: Any, buffers: Buffers) -> None:
        super().__init__(layer, buffers)
        memory = np.empty((3, *self.x.shape), self.x.dtype)
        self.slope, self.curvature, self.scratch = memory
        # NumPy converts a Python number on every call, but not an array.
        self.one, self.two, self.minus_two = (
            np.array(number, self.x.dtype) for number in (1, 2, -2)
        )
        self.is_single = len(self.v) == 1
        if self.is_single:  # Equal shapes spare NumPy the broadcast.
            self.v, self.v_out = self.v[0], self.v_out[0]
            self.w, self.w_in = self.w[0], self.w_in[0]

    def push_value(self) -> None:
        """Write σ, σ′ and, if there are tangents, σ″."""
        self.x_out[...] = self.layer.function(self.x)
        self.slope[...] = self.layer.first_derivative(self.x)
        if self.has_tangents:
            self.curvature[...] = self.layer.second_derivative(self.x)

    def push_tangents(self) -> None:
        np.multiply(self.v, self.slope, self.v_out)

    def pull_error(self) -> None:
        np.multiply(self.e, self.slope, self.e_in)
        if self.has_tangents:
            products = self.scratch
            if self.is_single:
                np.multiply(self.v, self.w, products)
            else:
                np.einsum("k...,k...->...", self.v, self.w, out=products)
            products *= self.curvature
            self.e_in += products

    def pull_signals(self) -> None:
        np.multiply(self.w, self.slope, self.w_in)

    def logistic(self, out: Array) -> Array:
        """Write 1 − 1/(1 + exp x): quicker than expit, and never a denormal."""
        np.exp(self.x, out)
        out += self.one
        np.divide(self.one, out, out)
        return np.subtract(self.one, out, out)

    def tanh(self, out: Array) -> Array:
        """Write tanh x. In float64, 1 − 2/(1 + exp 2x) can take half the time."""
        if out.itemsize == 4:
            return np.tanh(self.x, out)
        np.add(self.x, self.x, out)
        np.exp(out, out)
        out += self.one
        np.divide(self.two, out, out)
        return np.subtract(self.one, out, out)


class TanhStep(ActivationStep):
    """Finds σ′ and σ″ from what σ leaves behind."""

    def push_value(self) -> None:
        a, slope = self.tanh(self.x_out), self.slope
        np.square(a, slope)
        np.subtract(self.one, slope, slope)
        if self.has_tangents:
            curvature = np.multiply(a, slope, self.curvature)
            curvature *= self.minus_two


class LogisticStep(ActivationStep):
    """Finds σ′ and σ″ from what σ leaves behind."""

    def push_value(self) -> None:
        s = self.logistic(self.x_out)
        rest = np.subtract(self.one, s, self.curvature)
        np.multiply(s, rest, self.slope)
        if self.has_tangents:
            rest -= s
            rest *= self.slope


class SoftplusStep(ActivationStep):
    """Finds σ′ and σ″ from what σ leaves behind."""

    def push_value(self) -> None:
        self.x_out[...] = self.layer.function(self.x)
        s = self.logistic(self.slope)
        if self.has_tangents:
            curvature = np.subtract(self.one, s, self.curvature)
            curvature *= s


class SiLUStep(ActivationStep):
    """Finds σ′ and σ″ from what σ leaves behind."""

    def push_value(self) -> None:
        # With s the logistic and a = z·s: σ′ = s + a(1 − s), and
        # σ″ = (1 − s)(s + σ′) − s·a(1 − s) = (1 − s)(s + σ′ − s·a).
        s, slope = self.logistic(self.scratch), self.slope
        a = np.multiply(self.x, s, self.x_out)
        rest = np.subtract(self.one, s, self.curvature)
        np.multiply(a, rest, slope)
        slope += s
        if self.has_tangents:
            s -= np.multiply(s, a, self.e_in)  # e_in is idle until the backward pass
            s += slope
            rest *= s


class BlendStep(SiLUStep):
    """SiLU's step on all units, which is quicker than on some, and then the others."""

    def push_value(self) -> None:
        super().push_value()
        linear, sines = np.s_[..., : self.layer.n_linear], (..., self.layer.sines)
        self.x_out[linear], self.slope[linear] = self.x[linear], 1
        self.x_out[sines], self.slope[sines] = np.sin(z := self.x[sines]), np.cos(z)
        self.curvature[linear], self.curvature[sines] = 0, -self.x_out[sines]


class WarpStep(ActivationStep):
    """An activation's step, with a gradient for c."""

    def push_value(self) -> None:
        self.jet = self.layer.jet(self.theta[0], self.x)
        self.x_out[...], self.slope, self.curvature = self.jet[:3]

    def row_gradients(self) -> Array:
        """Return each row's part of the gradient."""
        products = self.v * self.w
        products = products if self.is_single else products.sum(axis=0)
        return self.jet.f_c * self.e + self.jet.f_xc * products

    def pull_error(self) -> None:
        super().pull_error()
        self.row_gradients().sum(axis=0, out=self.gradient[0])

    def write_row_gradients(self, out: Parameters) -> None:
        out[0][...] = self.row_gradients()
