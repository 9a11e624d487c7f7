"""Laplace's posterior of a network: normal in its parameters, around their mode."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..engine._layer import Array
from ..engine._network import Network
from ._curvature import Curvature
from ._energy import Energy
from ._evidence import Mode
from ._functionals import Functional, Sweeps
from ._observations import Observations
from ._posterior import FittedPosterior, MeanNetwork

# The largest step of a parameter in a difference.
_DIFFERENCE = 1e-4


@dataclass(frozen=True, eq=False)
class LaplacePosterior(FittedPosterior):
    """A network at a mode. Its curvature is taken from the `observations`.

    With a `basis`, a Jacobian's noise is independent along its columns, not the axes.
    """

    network: Network
    mode: Mode
    observations: Observations
    basis: Array | None

    @property
    def n_outputs(self) -> int:
        return self.observations.n_outputs

    @property
    def networks(self) -> list[MeanNetwork]:
        return [MeanNetwork(self.network, self.mode.theta, slice(None))]

    @property
    def noise(self) -> Array:
        noise = 1 / self.mode.likelihood.precisions
        if self.basis is not None:
            noise[1:] = self.basis**2 @ noise[1:]
        return noise

    @property
    def energy(self) -> Energy:
        """Minus the log posterior. It has buffers, so each caller gets its own."""
        seen = self.observations.rotated(self.basis)
        return Energy(self.network, seen, self.mode.likelihood, self.mode.prior)

    @cached_property
    def curvature(self) -> Curvature:
        """Its curvature at the mode."""
        return self.energy.curvature(self.mode.theta)

    @cached_property
    def _idle(self) -> list[Sweeps]:
        """Sweeps have buffers, so a thread takes them out of this while it works."""
        return []

    def _whitened(self, f: Functional, outputs: slice) -> Array:
        """Return the gradients of some outputs' entries, in the prior's units."""
        asked = np.zeros((len(f.x), f.width, *self.network.shapes[-1]))
        asked[..., outputs] = 1
        try:
            sweeps = self._idle.pop()
        except IndexError:
            sweeps = Sweeps(self.network)
        found = sweeps.gradients(f, self.mode.theta, asked)
        self._idle.append(sweeps)
        found /= np.sqrt(self.mode.prior.precisions)
        return found

    def variance(self, f: Functional) -> Array:
        found = self.curvature.variances(self._whitened(f, slice(None)))
        return found.reshape(len(f.x), f.width, -1)

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        one = slice(output, output + 1)
        return self._whitened(f, one) @ self.curvature.solve(self._whitened(g, one).T)

    def response(self, f: Functional, factors: Array, output: int) -> list[MeanNetwork]:
        """Return it, as a central difference between two networks."""
        one, theta = slice(output, output + 1), self.mode.theta
        step = self.curvature.solve(factors.ravel() @ self._whitened(f, one))
        step /= self.energy.root
        size = np.abs(step).max() / _DIFFERENCE + 1e-100
        picks = np.eye(1, self.observations.n_outputs, output)[0] * size / 2
        return [
            MeanNetwork(
                self.network, theta + side * step / size, slice(None), side * picks
            )
            for side in (1, -1)
        ]
