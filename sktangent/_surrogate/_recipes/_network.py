"""Small networks, with Laplace's posterior."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._inference import _budget
from ..._inference._budget import Budget
from ..._inference._evidence import Mode, maximize_evidence
from ..._inference._functionals import split
from ..._inference._laplace import LaplacePosterior
from ..._inference._likelihood import NormalLikelihood
from ..._inference._observations import Observations
from ..._inference._posterior import MeanNetwork
from ..._inference._priors import WeightPrior
from ..._inference._ranges import WarpRanges
from ..._inference._screening._screen import FIRST_NOISE
from ...engine._activations import Blend, SiLU
from ...engine._affine import Affine, FixedAffine, SharedAffine
from ...engine._layer import Array, Layer, Reshape
from ...engine._network import Network
from .._members import Member
from ._recipe import Recipe, Stage, Task

if TYPE_CHECKING:
    from typing_extensions import Self

_MAX_PARAMETERS = 12_000
# A curvature costs the square of the weights, so many inputs get few units.
_MAX_FIRST_LAYER_WEIGHTS, _MIN_UNITS = 700, 4
_ROUGH = Budget(3, n_steps=5, n_warm=200, is_approximate=True)
# The rounds of a last fit, times the observations, within these bounds.
_LAST_WORK, _LAST_ROUNDS = 5000, (7, 11)


@dataclass(frozen=True)
class NetworkRecipe(Recipe):
    """A network in which `sines` is the share of units that are sines, not SiLUs.

    A warped network also has two linear units in each layer, which carry a power law
    at little cost. A rotated one takes a Jacobian along its principal directions.
    """

    family, keeps_symmetry = "network", True
    sizes: tuple[int, ...]
    sines: float = 0.0
    is_warped: bool = False
    learns_prior: bool = True
    is_rotated: bool = False
    number: int = 0

    def describe(self) -> str:
        marks = {
            f"{self.sines:.0%} sines": self.sines,
            "warped": self.is_warped,
            "a fixed prior": not self.learns_prior,
            "rotated": self.is_rotated,
            f"start {self.number + 1}": self.number,
        }
        return ", ".join([f"network {self.sizes}", *(k for k, v in marks.items() if v)])

    def cost(self, task: Task) -> float:
        (n, d, m), seen = task.shape, task.seen
        count, size = (
            _n_parameters(self.sizes, d, m),
            min(seen.size, _budget.NETWORK_TRIAL_SIZE),
        )
        n = min(n * size // seen.size, _budget.NETWORK_TRIAL_ROWS)
        sweep = 2e6 + 4 * n * count * (1 + min(len(seen.is_target), m)) + 600 * n * d
        sweep *= task.n_images
        if size <= max(_budget.APPROXIMATE_EXACT_STEPS, _budget.EXACT_SHARE * count):
            return 200 * sweep + 15 * (4e7 + size * count * (size / 2 + 100))
        return 450 * sweep + 3 * (min(size, 2 * count) + count) * count**2

    def neighbours(self, task: Task) -> Sequence[Recipe]:
        return networks_for(task)

    def _untrained(self, task: Task) -> NetworkMember:
        seen, noise = task.seen, task.noise
        # A network resolves no finer noise at first, so a known one is only its floor.
        is_fixed = noise.is_fixed & (noise.precisions <= FIRST_NOISE**-2)
        noise = NormalLikelihood.of(
            noise.precisions.clip(max=FIRST_NOISE**-2), is_fixed
        )
        ranges, basis = (
            WarpRanges.of(seen),
            seen.active_basis() if self.is_rotated else None,
        )
        layers = [
            (size, min(2, size // 4) * self.is_warped, round(self.sines * size))
            for size in self.sizes
        ]
        network = _network(layers, self.is_warped, ranges, basis, task.group)
        mode = Mode.first(network, noise.rotated(basis), task.seed + self.number)
        if self.sines and seen.is_jacobian:
            weights = next(a for a in network._layout.split(mode.theta) if a.ndim == 2)
            weights[:, Blend(*layers[0][1:]).sines] *= _frequencies(seen, noise)
        prior = WeightPrior.fixed(mode.prior.precisions)
        if self.learns_prior:
            prior = prior._replace(groups=_groups(network))
        shape = layers, self.is_warped, ranges, task.group
        return NetworkMember(network, mode._replace(prior=prior), seen, basis, *shape)

    def fitted(self, task: Task, starts: Sequence[Any] = ()) -> Member:
        seen, budget = task.seen, _ROUGH._replace(n_warm=0)
        if starts:
            member = max(
                starts,
                key=lambda one: one.mode.log_evidence / one.observations.weights.sum(),
            )
        else:
            some = seen.take(
                seen.sample(_budget.NETWORK_TRIAL_SIZE, _budget.NETWORK_TRIAL_ROWS)
            )
            member = self._untrained(task).trained(some, _ROUGH)
        if task.stage is Stage.FINAL:
            budget = budget._replace(
                n_rounds=int(np.clip(_LAST_WORK / seen.size, *_LAST_ROUNDS))
            )
        return member if task.stage is Stage.FOLD else member.trained(seen, budget)


def _n_parameters(sizes: Sequence[int], d: int, m: int) -> int:
    return sum((a + 1) * b for a, b in itertools.pairwise([d, *sizes, m]))


def check_network_size(sizes: tuple[int, ...] | None, d: int, m: int) -> None:
    """Refuse `hidden_layer_sizes` that are too large for d inputs and m outputs."""
    d, m = min(d, _budget.PROJECTION_RANK), min(m, _budget.NETWORK_MODES)
    if sizes and (size := _n_parameters(sizes, d, m)) > _MAX_PARAMETERS:
        raise ValueError(
            f"hidden_layer_sizes={sizes} makes networks of {size:,} parameters, and "
            f"the limit is {_MAX_PARAMETERS:,}. Use smaller ones, or "
            "TangentMLPRegressor."
        )


def networks_for(task: Task) -> list[NetworkRecipe]:
    """Return the networks that suit a task, the most useful first."""
    (_, d, m), seen, sizes = task.shape, task.seen, task.sizes
    low, high = _budget.NARROW_SIZES
    width, last = 16 if low < seen.size <= high else 20, m + 4
    first = int(np.clip(_MAX_FIRST_LAYER_WEIGHTS // d, _MIN_UNITS, width))
    usual = sizes or (first, width, max(width, last))
    found = [
        NetworkRecipe(usual, 0.5, is_warped=True),
        NetworkRecipe(usual, is_warped=True),
        NetworkRecipe(
            sizes or (min(first, 16), 16, 16, 16, max(16, m)), 0.5, learns_prior=False
        ),
        NetworkRecipe(usual, 1.0),
    ]
    if task.group is not None:  # A warp would break the symmetry.
        found = [NetworkRecipe(usual), NetworkRecipe(usual, 0.5), *found[2:]]
    if d > 20 and not sizes:
        # A narrow first layer sees a few directions only, and each input may have its
        # own.
        found[3] = NetworkRecipe((d + 20, 16, max(16, m)))
    # Monte Carlo derivatives share their noise, which the axes would count many times.
    if d > 1 and seen.is_whole and task.group is None and d * d <= _MAX_PARAMETERS:
        found.insert(
            2 * (not task.shared_noise),
            NetworkRecipe(sizes or (min(first, 16), 16, max(16, m)), is_rotated=True),
        )
    return [one for one in found if _n_parameters(one.sizes, d, m) <= _MAX_PARAMETERS]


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
    group: Array | None = None,
) -> Network:
    """Build layers of (units, linear ones, sines). Stored models rely on this.

    With a group, the hidden layers see each of a row's images, and their mean goes on.
    """
    layers: list[Layer] = [] if basis is None else [FixedAffine(basis)]
    for size, *counts in hidden:
        affine = Affine(size) if group is None else SharedAffine(size)
        layers += [affine, Blend(*counts) if any(counts) else SiLU()]
    if group is not None:
        count, d, width = *group.shape[:2], hidden[-1][0] if hidden else len(ranges.low)
        mean = FixedAffine(np.tile(np.eye(width), (count, 1)) / count)
        images = FixedAffine(np.hstack([*group])), Reshape((count, d))
        layers = [*images, *layers, Reshape((count * width,)), mean]
    layers.append(Affine(len(ranges.least)))
    if is_warped:
        layers = [ranges.input_warp, *layers, ranges.output_unwarp]
    return Network(layers, ranges.low.shape)


@dataclass(frozen=True, eq=False)
class NetworkMember(LaplacePosterior, Member):
    """A small network, with Laplace's posterior."""

    kind = "network"
    layers: list[tuple[int, int, int]]
    is_warped: bool
    ranges: WarpRanges
    group: Array | None = None

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        if self.group is None:
            return super().networks
        # Plain networks are quicker, and can be exported.
        each = (_network(self.layers, False, self.ranges, g) for g in self.group)
        return [
            MeanNetwork(one, self.mode.theta, slice(None), 1 / len(self.group))
            for one in each
        ]

    def trained(self, observations: Observations, budget: Budget) -> Self:
        """Return it after a search. A sample of the runs gives its error bars."""
        seen, rows = observations.rotated(self.basis), observations.n_rows
        # Evidence from other rows cannot tell that this search has settled.
        start = self.mode._replace(log_evidence=-np.inf)
        mode = maximize_evidence(self.network, seen, start, budget.for_rows(rows))
        return replace(self, mode=mode, observations=observations.thinned())

    def to_plain(self) -> dict[str, Any]:
        theta, likelihood, prior, log_evidence, *_ = self.mode
        return {
            "layers": self.layers,
            "ranges": self.ranges.to_plain(),
            "observations": list(self.observations),
            "is_warped": self.is_warped,
            "basis": self.basis,
            "group": self.group,
            "theta": theta,
            "noise": likelihood.precisions,
            "is_doubted": likelihood.is_fixed,
            "prior": prior.precisions,
            "learns_prior": bool(np.ptp(prior.groups)),
            "log_evidence": log_evidence,
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        shape = (
            plain["layers"],
            plain["is_warped"],
            WarpRanges.from_plain(plain["ranges"]),
        )
        network = _network(*shape, plain["basis"], plain["group"])
        prior = WeightPrior.fixed(plain["prior"])
        if plain["learns_prior"]:
            prior = prior._replace(groups=_groups(network))
        likelihood = NormalLikelihood.of(plain["noise"], plain["is_doubted"])
        mode = Mode(plain["theta"], likelihood, prior, plain["log_evidence"])
        return cls(
            network,
            mode,
            Observations(*plain["observations"]),
            plain["basis"],
            *shape,
            plain["group"],
        )


def propose_networks(task: Task) -> Sequence[Recipe]:
    """Return the first two, if a small network can take the inputs and the outputs."""
    _, d, m = task.shape
    fits = m <= _budget.NETWORK_MODES and _MAX_FIRST_LAYER_WEIGHTS // d > _MIN_UNITS
    return networks_for(task)[:2] if fits or task.responds else []
