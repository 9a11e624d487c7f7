"""Value losses J. Each is one object with its link from logits to predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit

from ._activations import Identity, Logistic, Softmax, Softplus, softmax_by_class
from ._layer import Array, Layer


class Loss(ABC):
    """A loss on the network's outputs z, summed over outputs and weighted over rows."""

    link: Layer = Identity()

    @abstractmethod
    def __call__(self, z: Array, y: Array, weights: Array | float, e: Array) -> float:
        """Return Σ weights·J(z, y), and write its gradient for z into `e`."""


class SquaredError(Loss):
    """J = ½‖z − y‖²."""

    def __call__(self, z: Array, y: Array, weights: Array | float, e: Array) -> float:
        residual = z - y
        np.multiply(residual, weights, e)
        return 0.5 * float(np.vdot(residual, e))


class AbsoluteError(Loss):
    """J = Σ|z − y|."""

    def __call__(self, z: Array, y: Array, weights: Array | float, e: Array) -> float:
        residual = z - y
        np.multiply(np.sign(residual), weights, e)
        return float(np.vdot(residual, e))


class BernoulliLoss(Loss):
    """The cross-entropy of independent outputs in [0, 1], from logits."""

    link = Logistic()

    def __call__(self, z: Array, y: Array, weights: Array | float, e: Array) -> float:
        np.multiply(expit(z) - y, weights, e)
        return float(((Softplus().function(z) - y * z) * weights).sum())


class CategoricalLoss(Loss):
    """The cross-entropy of one distribution over the outputs, from logits."""

    link = Softmax()

    def __call__(self, z: Array, y: Array, weights: Array | float, e: Array) -> float:
        p, log_p = softmax_by_class(z)
        np.subtract(p.T, y, e)
        e *= weights
        if isinstance(weights, float):
            return -weights * float(np.vdot(log_p.T, y))
        return -float(np.vdot(log_p.T * weights, y))
