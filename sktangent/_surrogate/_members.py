"""The kinds of member: posteriors that can be trained further, and stored."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from .._inference._budget import Budget
from .._inference._evidence import Mode, maximize_evidence
from .._inference._first_bends import first_bends
from .._inference._functionals import Functional, split
from .._inference._laplace import LaplacePosterior
from .._inference._likelihood import NormalLikelihood
from .._inference._observations import Observations, WarpRanges
from .._inference._posterior import FittedPosterior, MeanNetwork
from .._inference._priors import Hyperparameters, ProcessPrior, WeightPrior
from .._inference._process_posterior import ProcessPosterior
from ..engine._activations import Blend, SiLU
from ..engine._affine import Affine, FixedAffine
from ..engine._layer import Array, Layer
from ..engine._network import Network

if TYPE_CHECKING:
    from typing_extensions import Self

# Each kind of member by its name in a stored model.
_KINDS: dict[str, type[StoredMember]] = {}


class StoredMember(FittedPosterior):
    """One model in a committee. Its `kind` names it in a stored model."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    @abstractmethod
    def to_plain(self) -> dict[str, Any]:
        """Return its own state as plain data. Factors of matrices are found again."""

    @classmethod
    @abstractmethod
    def from_plain(cls, plain: dict[str, Any], observations: Observations) -> Self:
        """Undo `to_plain`."""


def stored(member: StoredMember) -> dict[str, Any]:
    """Return a member as plain data, with its kind."""
    return member.to_plain() | {"kind": member.kind}


def restored(plain: dict[str, Any], observations: Observations) -> Any:
    """Undo `stored`."""
    return _KINDS[plain["kind"]].from_plain(plain, observations)


class Member(StoredMember):
    """One that is trained in stages.

    The mean of one that `needs_all_rows` is made of them, so a sample cannot stand in.
    """

    needs_all_rows: ClassVar[bool]
    ranges: WarpRanges

    def given(self, observations: Observations) -> Member:
        """Return it with its error bars taken from other observations."""
        if observations is self.observations:
            return self
        return replace(self, observations=observations)  # type: ignore[type-var]

    @abstractmethod
    def trained(self, observations: Observations, budget: Budget) -> Member:
        """Return the member after one more stage."""

    @abstractmethod
    def response(self, f: Functional, factors: Array, output: int) -> list[MeanNetwork]:
        """As `Responsive.response`."""

    @abstractmethod
    def resumed(self, observations: Observations, noise: NormalLikelihood) -> Member:
        """Return the member from which a warm start goes on."""


class Design(Protocol):
    """The recipe of a member."""

    @property
    def n_finalists(self) -> int:
        """How many designs of its kind go on after a race's first stage."""

    def drawn(
        self, observations: Observations, noise: NormalLikelihood, seed: int
    ) -> Member:
        """Return an untrained member."""


class NetworkDesign(NamedTuple):
    """A network in which `sines` is the share of units that are sines, not SiLUs.

    A warped network also has two linear units in each layer, which carry a power law
    at little cost. A rotated one takes a Jacobian along its principal directions.
    """

    sizes: tuple[int, ...]
    sines: float = 0.0
    is_warped: bool = False
    learns_prior: bool = True
    is_rotated: bool = False
    n_finalists: int = 2

    def drawn(
        self, observations: Observations, noise: NormalLikelihood, seed: int
    ) -> NetworkMember:
        ranges = WarpRanges.of(observations)
        basis = observations.active_basis() if self.is_rotated else None
        layers = [
            (size, min(2, size // 4) * self.is_warped, round(self.sines * size))
            for size in self.sizes
        ]
        network = _network(layers, self.is_warped, ranges, basis)
        mode = Mode.first(network, noise.rotated(basis), seed)
        if self.sines and observations.is_jacobian:
            weights = next(a for a in network._layout.split(mode.theta) if a.ndim == 2)
            weights[:, Blend(*layers[0][1:]).sines] *= _frequencies(observations, noise)
        prior = WeightPrior.fixed(mode.prior.precisions)
        if self.learns_prior:
            prior = prior._replace(groups=_groups(network))
        mode = mode._replace(prior=prior)
        shape = layers, self.is_warped, ranges
        return NetworkMember(network, mode, observations, basis, *shape)


def _frequencies(observations: Observations, noise: NormalLikelihood) -> Array:
    """Return each input's usual slope over a plane's, (d, 1), and at least one.

    A sine that starts far slower than a wave seldom finds it.
    """
    squares = split(observations.targets**2 - 1 / noise.precisions).derivatives
    known, d = split(observations.is_measured).derivatives, observations.x.shape[1]
    usual = [
        np.median(squares[:, j][known[:, j]]) if known[:, j].any() else 0
        for j in range(d)
    ]
    return np.sqrt(np.maximum(d * np.c_[usual], 1))


def _groups(network: Network) -> Array:
    """Return the prior's groups. A plane's slopes are one, as in ridge regression."""
    groups = WeightPrior.first(network).groups
    return groups if network.layers[1:] else groups.clip(max=0)


def _network(
    hidden: list[tuple[int, int, int]],
    is_warped: bool,
    ranges: WarpRanges,
    basis: Array | None,
) -> Network:
    """Build layers of (units, linear ones, sines). Stored models rely on this."""
    layers: list[Layer] = [] if basis is None else [FixedAffine(basis)]
    for size, *counts in hidden:
        layers += [Affine(size), Blend(*counts) if any(counts) else SiLU()]
    layers.append(Affine(len(ranges.least)))
    if is_warped:
        layers = [ranges.input_warp, *layers, ranges.output_unwarp]
    return Network(layers, ranges.low.shape)


@dataclass(frozen=True, eq=False)
class NetworkMember(LaplacePosterior, Member):
    """A small network, with Laplace's posterior."""

    kind, needs_all_rows = "network", False
    layers: list[tuple[int, int, int]]
    is_warped: bool
    ranges: WarpRanges

    def trained(self, observations: Observations, budget: Budget) -> Self:
        seen, rows = observations.rotated(self.basis), observations.n_rows
        # Evidence from other rows cannot tell that this search has settled.
        start = self.mode._replace(log_evidence=-np.inf)
        mode = maximize_evidence(self.network, seen, start, budget.for_rows(rows))
        return replace(self, mode=mode, observations=observations)

    def resumed(self, observations: Observations, noise: NormalLikelihood) -> Self:
        return self

    def to_plain(self) -> dict[str, Any]:
        theta, likelihood, prior, log_evidence, *_ = self.mode
        return {
            "layers": self.layers,
            "ranges": list(self.ranges),
            "is_warped": self.is_warped,
            "basis": self.basis,
            "theta": theta,
            "noise": likelihood.precisions,
            "is_doubted": likelihood.is_fixed,
            "prior": prior.precisions,
            "learns_prior": bool(np.ptp(prior.groups)),
            "log_evidence": log_evidence,
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any], observations: Observations) -> Self:
        shape = plain["layers"], plain["is_warped"], WarpRanges(*plain["ranges"])
        network = _network(*shape, plain["basis"])
        prior = WeightPrior.fixed(plain["prior"])
        if plain["learns_prior"]:
            prior = prior._replace(groups=_groups(network))
        likelihood = NormalLikelihood.of(plain["noise"], plain["is_doubted"])
        mode = Mode(plain["theta"], likelihood, prior, plain["log_evidence"])
        return cls(network, mode, observations, plain["basis"], *shape)


class ProcessDesign(NamedTuple):
    """A Gaussian process with a kernel of `PROFILES`, for each output or for all."""

    kernel: str
    is_shared: bool = False
    n_finalists: int = 1

    def at_prior(
        self, observations: Observations, noise: NormalLikelihood
    ) -> ProcessMember:
        """Return a member at the centres of its priors."""
        outputs = range(1 if self.is_shared else observations.n_outputs)
        bends = not self.is_shared or observations.n_outputs == 1
        priors = [ProcessPrior.of(observations, noise, j, bends) for j in outputs]
        ranges, starts = WarpRanges.of(observations), [one.centre for one in priors]
        return ProcessMember(self.kernel, ranges, starts, observations, priors=priors)

    def drawn(
        self, observations: Observations, noise: NormalLikelihood, seed: int = 0
    ) -> ProcessMember:
        member, starts = self.at_prior(observations, noise), []
        if self.is_shared and observations.n_outputs > 1:
            return member  # A field's modes follow no power law.
        for j, prior in enumerate(member.priors):
            own = first_bends(observations, j, bool(prior.high.output_bend[0]))
            starts.append(prior.centre._replace(bends=own[:-1], output_bend=own[-1:]))
        return replace(member, hyperparameters=starts)


class ProcessMember(ProcessPosterior, Member):
    """A Gaussian process for each output."""

    kind, needs_all_rows = "process", True

    def resumed(self, observations: Observations, noise: NormalLikelihood) -> Any:
        return ProcessDesign(self.kernel).at_prior(observations, noise).like(self)

    def to_plain(self) -> dict[str, Any]:
        return {
            "kernel": self.kernel,
            "ranges": list(self.ranges),
            "hyperparameters": [some._asdict() for some in self.hyperparameters],
            "expansions": list(self.expansions),
            "log_evidence": self.log_evidence,
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any], observations: Observations) -> Self:
        ranges = WarpRanges(*plain["ranges"])
        found = [Hyperparameters(**some) for some in plain["hyperparameters"]]
        fitted = plain["expansions"], plain["log_evidence"]
        return cls(plain["kernel"], ranges, found, observations, *fitted)
