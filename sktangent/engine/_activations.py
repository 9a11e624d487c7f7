"""Activations: layers with no parameters."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from ._layer import Array, Layer, Parameters


class Activation(Layer):
    """An elementwise function σ, given with its first two derivatives.

    Subclass it and write the three formulas; the layer's operations follow.
    :func:`sktangent.testing.check_activation` tests them.
    """

    _broadcasts = True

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


@dataclass(frozen=True)
class Logistic(Activation):
    """The logistic sigmoid, σ(z) = 1 / (1 + exp(−z))."""

    def function(self, z: Array) -> Array:
        return expit(z)

    def first_derivative(self, z: Array) -> Array:
        return expit(z) * expit(-z)

    def second_derivative(self, z: Array) -> Array:
        return self.first_derivative(z) * (1 - 2 * expit(z))


@dataclass(frozen=True)
class Ramp(Activation):
    """The rectifier (ReLU), σ(z) = max(z, 0), with σ′(0) = 0."""

    is_smooth = False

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


@dataclass(frozen=True)
class SiLU(Activation):
    """The sigmoid-weighted linear unit, σ(z) = z / (1 + exp(−z))."""

    def function(self, z: Array) -> Array:
        return z * expit(z)

    def first_derivative(self, z: Array) -> Array:
        s = expit(z)
        return s + z * s * (1 - s)

    def second_derivative(self, z: Array) -> Array:
        s = expit(z)
        return s * (1 - s) * (2 + z * (1 - 2 * s))


@dataclass(frozen=True)
class Exponential(Activation):
    """The exponential, which links the Poisson loss to its prediction."""

    def function(self, z: Array) -> Array:
        return np.exp(z)

    first_derivative = second_derivative = function


@dataclass(frozen=True)
class Blend(Activation):
    """SiLU, but the first `n_linear` units pass their input on, and sines follow."""

    n_linear: int
    n_sines: int

    @property
    def sines(self) -> slice:
        """The units that are sines."""
        return slice(self.n_linear, self.n_linear + self.n_sines)

    def _joined(self, z: Array, linear: Any, sine: Any, silu: Any) -> Array:
        start, stop = self.n_linear, self.n_linear + self.n_sines
        parts = linear(z[..., :start]), sine(z[..., start:stop]), silu(z[..., stop:])
        return np.concatenate(parts, axis=-1)

    def function(self, z: Array) -> Array:
        return self._joined(z, np.positive, np.sin, SiLU().function)

    def first_derivative(self, z: Array) -> Array:
        return self._joined(z, np.ones_like, np.cos, SiLU().first_derivative)

    def second_derivative(self, z: Array) -> Array:
        return self._joined(
            z, np.zeros_like, lambda z: -np.sin(z), SiLU().second_derivative
        )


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
