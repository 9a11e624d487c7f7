"""Choose the noises and the priors that make the data most probable (MacKay, 1992)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ..engine._network import Network
from ..engine._warps import Warp
from ._budget import EXACT_STEPS, SAMPLE_SIZE, WHITENED_PARAMETERS, Budget
from ._curvature import Curvature
from ._energy import Energy
from ._likelihood import FIXED, NormalLikelihood
from ._newton_steps import NewtonSteps
from ._observations import Observations
from ._priors import WeightPrior

# A search ends when a round changes the log evidence of an observation by less.
_SETTLED = 0.003

Constraint: TypeAlias = Callable[
    [NormalLikelihood, WeightPrior], tuple[NormalLikelihood, WeightPrior]
]


class Mode(NamedTuple):
    """The most probable θ under a likelihood and a prior, and their log evidence.

    `proposal` holds the two to go on with.
    """

    theta: Array
    likelihood: NormalLikelihood
    prior: WeightPrior
    log_evidence: float = -math.inf
    damping: float = 100.0
    proposal: tuple[NormalLikelihood, WeightPrior] | None = None

    @classmethod
    def first(cls, network: Network, likelihood: NormalLikelihood, seed: int) -> Mode:
        """Return a start: no warp, and weights at half the deviation of their prior."""
        prior = WeightPrior.first(network)
        theta = np.random.default_rng(seed).normal(0, 0.5 / np.sqrt(prior.precisions))
        for slot in network._layout.slots:
            if isinstance(network.layers[slot.layer], Warp):
                theta[slot.span] = 0
        return cls(theta, likelihood, prior)

    @property
    def latest(self) -> tuple[NormalLikelihood, WeightPrior]:
        """The best guess of the likelihood and the prior."""
        return self.proposal or (self.likelihood, self.prior)


def _sampled_curvature(
    energy: Energy, theta: Array, is_dual: bool | None
) -> tuple[Curvature, Array, float]:
    """Return the curvature, each channel's leverage, and a factor on what it counts.

    A sample determines fewer parameters than all rows do. If its own leverages are
    near one, each further observation would determine one more; if near zero, none.
    """
    observations, size = energy.observations, len(theta)
    most = SAMPLE_SIZE * size if size <= WHITENED_PARAMETERS else 2 * EXACT_STEPS
    rows = observations.sample(max(EXACT_STEPS, int(most)))
    curvature, known = energy.curvature(theta, rows, is_dual), energy.known[rows]
    leverages = np.zeros(known.shape)
    leverages[known] = 1 - curvature.approximate_freedoms()
    total, unseen = max(leverages.sum(), 1e-9), 1 - known.sum() / observations.size
    growth = min(1 / (1 - unseen * min(total / known.sum(), 1)), max(size / total, 1))
    return curvature, growth * leverages.sum(axis=0), growth


def evidence_and_update(
    energy: Energy, theta: Array, is_dual: bool | None = None
) -> tuple[float, tuple[NormalLikelihood, WeightPrior], Curvature]:
    """Return Laplace's log evidence less a constant, MacKay's update and the curvature.

    Each precision is multiplied by its freedom over its misfit. A group of parameters
    has the freedom γ that the data determine, and the misfit a·‖θ‖². A channel has
    its count less its leverages, and the misfit Σ r² / σ².
    """
    likelihood, prior, r = energy.likelihood, energy.prior, energy.residuals(theta)
    curvature, leverages, growth = _sampled_curvature(energy, theta, is_dual)
    evidence = np.log(energy.factors[energy.known]).sum() - energy.value(theta, r)
    evidence -= growth * curvature.log_determinant / 2
    freedom = np.append(
        (energy.observations.counts - leverages).clip(0),
        (growth * curvature.determined()).clip(max=1),
    )
    misfit = np.append((r**2).sum(axis=0), prior.precisions * theta**2)
    groups = np.where(prior.groups == FIXED, FIXED, prior.groups + r[0].size)
    labels = np.append(likelihood.groups, groups) - FIXED
    ratios = (np.bincount(labels, freedom) + 1e-3) / (
        np.bincount(labels, misfit) + 1e-9
    )
    ratios = np.roll(ratios, FIXED)
    # The update holds for a linear model, so it is trusted only so far.
    steps = ratios.clip(1 / 4, 4)
    likelihood.limit(steps, ratios)
    steps[FIXED] = 1
    prior = prior._replace(precisions=prior.precisions * steps[groups])
    return float(evidence), (likelihood.scaled(steps), prior), curvature


def maximize_evidence(
    network: Network,
    observations: Observations,
    start: Mode,
    budget: Budget,
    constrained: Constraint = lambda *proposal: proposal,
) -> Mode:
    """Alternate between steps on θ and updates of the likelihood and the prior.

    Each update is then `constrained`.
    """
    steps = NewtonSteps(start.theta, start.damping, budget.is_approximate)
    mode, size = start, observations.size
    # On the parameters' side, the evidence's curvature also serves the next steps.
    is_dual = False if steps.whitens(size) and 3 * size > len(start.theta) else None
    with np.errstate(over="ignore", invalid="ignore"), one_scipy_thread():
        energy = Energy(network, observations, *mode.latest)
        if budget.n_warm:
            steps.warm_up(energy, budget.n_warm)
        for _ in range(budget.n_rounds):
            energy = Energy(network, observations, *mode.latest, energy.sweeps)
            steps.advance(energy, budget.n_steps)
            evidence, proposal, curvature = evidence_and_update(
                energy, steps.theta, is_dual
            )
            steps.spare, proposal = (curvature, energy), constrained(*proposal)
            gain = evidence - mode.log_evidence
            mode = Mode(steps.theta, *mode.latest, evidence, steps.damping, proposal)
            if abs(gain) < _SETTLED * size:
                break
    return mode
