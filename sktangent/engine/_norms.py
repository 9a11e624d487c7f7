"""Norms for the tangent term R."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TypeAlias

import numpy as np

from ._activations import Identity, Softmax, softmax_by_class
from ._layer import Array, Layer

# None stands for β = 0.
Targets: TypeAlias = Array | None
Weights: TypeAlias = Array | float


class Norm(ABC):
    """A penalty on the tangents u (n, k, m) of the logits z (n, m)."""

    def __init__(self, link: Layer) -> None:
        self.link = link

    @abstractmethod
    def __call__(
        self, z: Array, u: Array, beta: Targets, weights: Weights, e: Array, w: Array
    ) -> float:
        """Return Σ weights·R. Add its gradient for z to `e`; put that for u in `w`."""


class EuclideanNorm(Norm):
    """The paper's R = ½‖DF·v − β‖², where F is the prediction, after the link."""

    def __call__(
        self, z: Array, u: Array, beta: Targets, weights: Weights, e: Array, w: Array
    ) -> float:
        if type(self.link) is Identity:
            residual = u if beta is None else u - beta
            np.multiply(residual, weights, w)
            return 0.5 * float(np.vdot(residual, w))
        z = z[:, None]
        residual = self.link.derivative((), z, u)
        if beta is not None:
            residual -= beta
        weighted = residual * weights
        w[...] = self.link.adjoint((), z, weighted)
        e += self.link.second_adjoint((), z, u, weighted).sum(axis=1)
        return 0.5 * float(np.vdot(residual, weighted))


class FisherNorm(Norm):
    """R = ½⟨u, DS·u⟩ for the link S: the second-order change in the distribution.

    It is ½ Σ p·ū² for a softmax and ½ Σ p(1 − p)·u² for sigmoids. It takes no targets,
    and a softmax takes one weight for all outputs.
    """

    def __call__(
        self, z: Array, u: Array, beta: Targets, weights: Weights, e: Array, w: Array
    ) -> float:
        if not isinstance(self.link, Softmax):
            p = self.link.value((), z)
            np.multiply((p * (1 - p))[:, None] * u, weights, w)
            energy = 0.5 * np.einsum("nkm,nkm->nm", w, u)
            e += energy * (1 - 2 * p)
            return float(energy.sum())
        p, _ = softmax_by_class(z)
        centred = u.T.copy()
        centred -= np.einsum("mn,mkn->kn", p, centred)
        signals = centred * p[:, None]
        signals *= np.transpose(weights) if np.ndim(weights) else weights
        w[...] = signals.T
        energy = 0.5 * np.einsum("mkn,mkn->mn", signals, centred)
        total = np.add.reduce(energy)
        e += (energy - p * total).T
        return float(total.sum())
