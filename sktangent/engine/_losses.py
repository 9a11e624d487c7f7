"""Value losses J. Each is one object with its link from logits to predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, xlogy

from ._activations import (
    Exponential,
    Identity,
    Logistic,
    Softmax,
    Softplus,
    softmax_by_class,
)
from ._layer import Array, Layer


class Loss(ABC):
    """A value loss J: a sum of one term for each row and output.

    Subclass it, write `value` and `gradient`, and pass an instance as `loss=`. Both get
    the network's outputs z and the targets y, each of shape (rows, outputs).
    :func:`sktangent.testing.check_loss` tests an implementation.

    Attributes
    ----------
    link : Activation
        The map from z to the prediction; by default the identity.
    scales_targets : bool
        Whether z and y come centred and in units of `output_scale_`, as by default.
        If it is False, or there is a link, y comes as it was given.
    is_smooth : bool
        Whether the gradient is continuous. Set it to False in a loss with a kink.
    """

    link: Layer = Identity()
    scales_targets = True
    is_smooth = True

    @abstractmethod
    def value(self, z: Array, y: Array) -> Array:
        """Return the terms of J, in the shape of z."""

    @abstractmethod
    def gradient(self, z: Array, y: Array) -> Array:
        """Return the gradient of J with respect to z."""

    def __call__(self, z: Array, y: Array, weights: Array | float, e: Array) -> float:
        """Return Σ weights·J(z, y), and write its gradient for z into `e`."""
        np.multiply(self.gradient(z, y), weights, e)
        return float(np.sum(self.value(z, y) * weights))


class SquaredError(Loss):
    """J = ½‖z − y‖²."""

    def value(self, z: Array, y: Array) -> Array:
        return 0.5 * (z - y) ** 2

    def gradient(self, z: Array, y: Array) -> Array:
        return z - y

    def __call__(self, z: Array, y: Array, weights: Array | float, e: Array) -> float:
        residual = z - y
        np.multiply(residual, weights, e)
        return 0.5 * float(np.vdot(residual, e))


class AbsoluteError(Loss):
    """J = Σ|z − y|."""

    is_smooth = False

    def value(self, z: Array, y: Array) -> Array:
        return np.abs(z - y)

    def gradient(self, z: Array, y: Array) -> Array:
        return np.sign(z - y)


@dataclass(frozen=True)
class PinballLoss(Loss):
    """J = Σ (z − y)·([z > y] − τ), which is least at y's quantile of the level τ.

    There is one level for all outputs, or one for each.
    """

    levels: tuple[float, ...]
    is_smooth = False

    def value(self, z: Array, y: Array) -> Array:
        return (z - y) * self.gradient(z, y)

    def gradient(self, z: Array, y: Array) -> Array:
        return (z > y) - np.array(self.levels, z.dtype)


class BernoulliLoss(Loss):
    """The cross-entropy of independent outputs in [0, 1], from logits."""

    link = Logistic()

    def value(self, z: Array, y: Array) -> Array:
        return Softplus().function(z) - y * z

    def gradient(self, z: Array, y: Array) -> Array:
        return expit(z) - y


class PoissonLoss(Loss):
    """Half of the Poisson deviance, from the logarithm of the mean."""

    link = Exponential()

    def value(self, z: Array, y: Array) -> Array:
        return xlogy(y, y) - y * (z + 1) + np.exp(z)

    def gradient(self, z: Array, y: Array) -> Array:
        return np.exp(z) - y


class CategoricalLoss(Loss):
    """The cross-entropy of one distribution over the outputs, from logits."""

    link = Softmax()

    def value(self, z: Array, y: Array) -> Array:
        return -y * softmax_by_class(z)[1].T

    def gradient(self, z: Array, y: Array) -> Array:
        return softmax_by_class(z)[0].T - y

    def __call__(self, z: Array, y: Array, weights: Array | float, e: Array) -> float:
        p, log_p = softmax_by_class(z)
        np.subtract(p.T, y, e)
        e *= weights
        if isinstance(weights, float):
            return -weights * float(np.vdot(log_p.T, y))
        return -float(np.vdot(log_p.T * weights, y))
