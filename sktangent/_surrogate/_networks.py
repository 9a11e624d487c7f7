"""Members that are networks, with Laplace's posterior."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import linalg

from .._data._observations import Observations
from .._selection._evidence import (
    Effort,
    Mode,
    first_mode,
    free_ties,
    maximize_evidence,
)
from .._selection._priors import FIXED, first_prior
from .._selection._screen import Screening
from .._training._curvature import Curvature, rows_left_out
from .._training._energy import Energy, observation_gradients
from ..engine._activations import Blend, SiLU
from ..engine._affine import Affine, FixedAffine
from ..engine._layer import Array, Layer
from ..engine._network import Network
from ..engine._warps import ExpWarp, LogWarp
from ._member import Frame, Member, Part, Stage

if TYPE_CHECKING:
    from typing_extensions import Self

_EFFORTS = {
    Stage.HEAT: Effort(n_rounds=2),
    Stage.FINAL: Effort(n_rounds=8, n_warm=0),
    Stage.REFRESH: Effort(n_rounds=2, n_warm=0),
}
_MANY_ROWS = 20_000


class Design(NamedTuple):
    """The kind of a network.

    `sines` is the share of units that are sines; the rest are SiLUs. A warped network
    also has two linear units in each layer, which carry a power law at little cost.
    """

    sizes: tuple[int, ...]
    sines: float = 0.0
    is_warped: bool = False
    learns_prior: bool = True
    is_rotated: bool = False

    def network(self, frame: Frame, basis: Array | None) -> Network:
        """Return the layers."""
        layers: list[Layer] = [] if basis is None else [FixedAffine(basis)]
        for size in self.sizes:
            blend = Blend(min(2, size // 4) * self.is_warped, round(self.sines * size))
            layers += [Affine(size), blend if blend != Blend(0, 0) else SiLU()]
        layers.append(Affine(len(frame.least)))
        if self.is_warped:
            layers = [LogWarp(*frame[:2]), *layers, ExpWarp(*frame[2:])]
        return Network(layers, frame.low.shape)


def active_basis(observations: Observations) -> Array:
    """Return the eigenvectors of Σ JᵀJ, as columns."""
    partials = observations.targets[:, 1:] * np.sqrt(observations.weights[:, 1:])
    return linalg.eigh(np.einsum("nim,njm->ij", partials, partials))[1][:, ::-1].copy()


def rotated(observations: Observations, basis: Array | None) -> Observations:
    """Return a whole Jacobian as the derivatives along the columns of a basis."""
    if basis is None:
        return observations
    targets = observations.targets.copy()
    targets[:, 1:] = basis.T @ targets[:, 1:]
    weights = observations.weights.copy()
    weights[:, 1:] = weights[:, 1:].min(axis=1, keepdims=True)
    return observations._replace(v=basis.T[None], targets=targets, weights=weights)


@dataclass(frozen=True, eq=False)
class NetworkMember(Member):
    """A network at a mode. Its curvature is taken from `observations`."""

    design: Design
    frame: Frame
    basis: Array | None
    mode: Mode
    is_doubted: Array
    observations: Observations

    @classmethod
    def drawn(
        cls, design: Design, observations: Observations, screening: Screening, seed: int
    ) -> Self:
        """Return an untrained member."""
        frame, noise = Frame.of(observations), screening.first_noise
        basis = active_basis(observations) if design.is_rotated else None
        if basis is not None:
            noise = np.vstack([noise[:1], 1 / (basis.T**2 @ (1 / noise[1:]))])
        mode = first_mode(design.network(frame, basis), noise, seed)
        return cls(design, frame, basis, mode, screening.is_doubted, observations)

    @cached_property
    def network(self) -> Network:
        """The layers."""
        return self.design.network(self.frame, self.basis)

    @property
    def log_evidence(self) -> float:  # type: ignore[override]
        return self.mode.log_evidence

    def trained(self, observations: Observations, stage: Stage) -> Self:
        groups = first_prior(self.network)[1]
        ties = free_ties(
            self.is_doubted, groups if self.design.learns_prior else 0 * groups + FIXED
        )
        effort = _EFFORTS[stage]
        if stage is Stage.FINAL and observations.n_rows > _MANY_ROWS:
            effort = effort._replace(n_rounds=3)
        seen = rotated(observations, self.basis)
        mode = maximize_evidence(self.network, seen, self.mode, ties, effort)
        return replace(self, mode=mode, observations=observations)

    @property
    def parts(self) -> list[Part]:
        return [Part(self.network, self.mode.theta, slice(None))]

    @property
    def noise(self) -> Array:
        noise = 1 / self.mode.precisions.noise
        if self.basis is not None:
            noise[1:] = self.basis**2 @ noise[1:]
        return noise

    @cached_property
    def _energy(self) -> Energy:
        return Energy(
            self.network, rotated(self.observations, self.basis), self.mode.precisions
        )

    @cached_property
    def _curvature(self) -> Curvature:
        return self._energy.curvature(self.mode.theta)

    def variances(self, x: Array, v: Array, places: slice) -> Array:
        theta, m = self.mode.theta, len(self.frame.least)
        asked = np.zeros((len(x), 1 + v.shape[1], m))
        asked[:, places] = 1
        S = observation_gradients(self.network, theta, x, v, asked) / self._energy.root
        return self._curvature.variances(S).reshape(len(x), -1, m)

    def covariance(self, x: Array, v: Array, others: Array, output: int) -> Array:
        rows = np.vstack([x, others])
        asked = np.zeros((len(rows), 1 + v.shape[1], len(self.frame.least)))
        asked[: len(x), :, output] = asked[:, 0, output] = 1
        S = observation_gradients(self.network, self.mode.theta, rows, v, asked)
        return self._curvature.covariance(S / self._energy.root)

    def left_out(self, rows: Array) -> tuple[Array, Array]:
        energy, theta = self._energy, self.mode.theta
        r = self._curvature.settled(
            energy.residuals(theta)[energy.known], theta * energy.root
        )
        return rows_left_out(self._curvature.freedom_block, r, energy.factors, rows)
