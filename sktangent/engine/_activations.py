"""Activations: layers with no parameters."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from ._layer import Array, Buffers, Layer, Parameters, Step, is_outdated

_FORMULAS = ("function", "first_derivative", "second_derivative")


class Activation(Layer):
    """An elementwise function σ, given with its first two derivatives.

    Subclass it and write the three formulas; the layer's operations follow.
    :func:`sktangent.testing.check_activation` tests them.
    """

    _broadcasts = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if is_outdated(cls, "_fill", _FORMULAS):
            cls._fill = Activation._fill  # type: ignore[method-assign]

    @abstractmethod
    def function(self, z: Array) -> Array:
        """Return σ(z)."""

    @abstractmethod
    def first_derivative(self, z: Array) -> Array:
        """Return σ′(z)."""

    @abstractmethod
    def second_derivative(self, z: Array) -> Array:
        """Return σ″(z)."""

    def value(self, theta: Parameters, x: Array) -> Array:
        return self.function(x)

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return self.first_derivative(x) * v

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return self.first_derivative(x) * e

    def second_adjoint(self, theta: Parameters, x: Array, v: Array, w: Array) -> Array:
        return self.second_derivative(x) * v * w

    def _step(self, buffers: Buffers) -> Step:
        return ActivationStep(self, buffers)

    def _fill(self, step: ActivationStep) -> None:
        """Write σ, σ′ and, if there are tangents, σ″ into the step's buffers."""
        step.x_out[...] = self.function(step.x)
        step.slope[...] = self.first_derivative(step.x)
        if step.has_tangents:
            step.curvature[...] = self.second_derivative(step.x)


class ActivationStep(Step):
    """An activation's step: σ′ and σ″ are found once, for all tangents."""

    def __init__(self, layer: Activation, buffers: Buffers) -> None:
        super().__init__(layer, buffers)
        self.slope, self.curvature, self.scratch = np.empty(
            (3, *self.x.shape), self.x.dtype
        )
        # NumPy converts a Python number on every call, but not an array.
        self.one, self.two, self.minus_two = (
            np.array(number, self.x.dtype) for number in (1, 2, -2)
        )
        self.is_single = len(self.v) == 1
        if self.is_single:  # Equal shapes spare NumPy the broadcast.
            self.v, self.v_out = self.v[0], self.v_out[0]
            self.w, self.w_in = self.w[0], self.w_in[0]

    def push_value(self) -> None:
        self.layer._fill(self)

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


@dataclass(frozen=True)
class Identity(Activation):
    """The activation σ(z) = z."""

    def function(self, z: Array) -> Array:
        return z

    def first_derivative(self, z: Array) -> Array:
        return np.ones_like(z)

    def second_derivative(self, z: Array) -> Array:
        return np.zeros_like(z)


@dataclass(frozen=True)
class Tanh(Activation):
    """The hyperbolic tangent."""

    def function(self, z: Array) -> Array:
        return np.tanh(z)

    def first_derivative(self, z: Array) -> Array:
        a = np.tanh(z)
        return 1 - a * a

    def second_derivative(self, z: Array) -> Array:
        return -2 * np.tanh(z) * self.first_derivative(z)

    def _fill(self, step: ActivationStep) -> None:
        a, slope = step.tanh(step.x_out), step.slope
        np.square(a, slope)
        np.subtract(step.one, slope, slope)
        if step.has_tangents:
            curvature = np.multiply(a, slope, step.curvature)
            curvature *= step.minus_two


@dataclass(frozen=True)
class Logistic(Activation):
    """The logistic sigmoid, σ(z) = 1 / (1 + exp(−z))."""

    def function(self, z: Array) -> Array:
        return expit(z)

    def first_derivative(self, z: Array) -> Array:
        return expit(z) * expit(-z)

    def second_derivative(self, z: Array) -> Array:
        return self.first_derivative(z) * (1 - 2 * expit(z))

    def _fill(self, step: ActivationStep) -> None:
        s = step.logistic(step.x_out)
        rest = np.subtract(step.one, s, step.curvature)
        np.multiply(s, rest, step.slope)
        if step.has_tangents:
            rest -= s
            rest *= step.slope


@dataclass(frozen=True)
class Ramp(Activation):
    """The rectifier (ReLU), σ(z) = max(z, 0), with σ′(0) = 0."""

    def function(self, z: Array) -> Array:
        return np.maximum(z, 0)

    def first_derivative(self, z: Array) -> Array:
        return (z > 0).astype(z.dtype)

    def second_derivative(self, z: Array) -> Array:
        return np.zeros_like(z)


@dataclass(frozen=True)
class Softplus(Activation):
    """The smooth rectifier σ(z) = log(1 + exp z)."""

    def function(self, z: Array) -> Array:
        return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))

    def first_derivative(self, z: Array) -> Array:
        return expit(z)

    def second_derivative(self, z: Array) -> Array:
        return expit(z) * expit(-z)

    def _fill(self, step: ActivationStep) -> None:
        step.x_out[...] = self.function(step.x)
        s = step.logistic(step.slope)
        if step.has_tangents:
            curvature = np.subtract(step.one, s, step.curvature)
            curvature *= s


@dataclass(frozen=True)
class SiLU(Activation):
    """The sigmoid-weighted linear unit, σ(z) = z / (1 + exp(−z))."""

    def function(self, z: Array) -> Array:
        return z * expit(z)

    def first_derivative(self, z: Array) -> Array:
        s = expit(z)
        a = z * s
        return s + a - a * s

    def second_derivative(self, z: Array) -> Array:
        s = expit(z)
        return s * (1 - s) * (2 + z * (1 - 2 * s))

    def _fill(self, step: ActivationStep) -> None:
        # With s the logistic and a = z·s: σ′ = s + a(1 − s), and
        # σ″ = (1 − s)(s + σ′) − s·a(1 − s) = (1 − s)(s + σ′ − s·a).
        s, slope = step.logistic(step.scratch), step.slope
        a = np.multiply(step.x, s, step.x_out)
        rest = np.subtract(step.one, s, step.curvature)
        np.multiply(a, rest, slope)
        slope += s
        if step.has_tangents:
            s -= np.multiply(s, a, step.e_in)  # e_in is idle until the backward pass
            s += slope
            rest *= s


@dataclass(frozen=True)
class Softmax(Layer):
    """The map from logits to probabilities, along the last axis.

    With p = S(z), ū = u − ⟨p, u⟩ and A(u) = p ⊙ ū, both DS and D*S are A, and
    (u ⌟ D²S)*·e = A(ū ⊙ ē).
    """

    _broadcasts = True

    def value(self, theta: Parameters, x: Array) -> Array:
        return softmax(x, axis=-1)

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        p = softmax(x, axis=-1)
        return p * centred(p, v)

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        return self.derivative(theta, x, e)

    def second_adjoint(self, theta: Parameters, x: Array, v: Array, w: Array) -> Array:
        p = softmax(x, axis=-1)
        return p * centred(p, centred(p, v) * centred(p, w))


def softmax_by_class(z: Array) -> tuple[Array, Array]:
    """Return p and log p, each (m, n): NumPy reduces a short last axis slowly."""
    log_p = z.T.copy()
    log_p -= np.maximum.reduce(log_p)
    p = np.exp(log_p)
    total = np.add.reduce(p)
    p /= total
    log_p -= np.log(total)
    return p, log_p


def centred(p: Array, u: Array) -> Array:
    """Return ū = u − ⟨p, u⟩."""
    return u - (p * u).sum(axis=-1, keepdims=True)
