"""Choose the noises and the priors that make the data most probable (MacKay, 1992)."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._data._observations import Observations
from .._training._curvature import Curvature
from .._training._energy import Energy, Precisions
from .._training._newton_steps import (
    EXACT_STEPS,
    SAMPLE_SIZE,
    WARM_UP,
    WHITENED_PARAMETERS,
    Descent,
)
from .._utils._threads import one_scipy_thread
from ..engine._layer import Array
from ..engine._network import Network
from ..engine._warps import Warp
from ._priors import FIXED, first_prior

# Noise below this share of an output's deviation would be lost in rounding.
LEAST_NOISE = 1e-6
# A search ends when a round changes the log evidence of an observation by less.
_SETTLED = 0.003


class Ties(NamedTuple):
    """A label for each precision. Those with one label keep their ratios."""

    noise: Array
    prior: Array


class Mode(NamedTuple):
    """The most probable θ under some precisions, and their log evidence.

    `proposal` holds the precisions to go on with.
    """

    theta: Array
    precisions: Precisions
    log_evidence: float = -math.inf
    damping: float = 100.0
    proposal: Precisions | None = None


class Effort(NamedTuple):
    """The length of a search: plain L-BFGS iterations, then rounds of some steps."""

    n_rounds: int
    n_steps: int = 6
    n_warm: int = WARM_UP


def _sampled_curvature(energy: Energy, theta: Array) -> tuple[Curvature, Array, float]:
    """Return the curvature, each channel's leverage, and a factor on what it counts.

    A sample determines fewer parameters than all rows do. If its own leverages are
    near one, each further observation would determine one more; if near zero, none.
    """
    observations, size = energy.observations, len(theta)
    most = SAMPLE_SIZE * size if size <= WHITENED_PARAMETERS else 2 * EXACT_STEPS
    rows = observations.sample(max(EXACT_STEPS, int(most)))
    curvature, known = energy.curvature(theta, rows), energy.known[rows]
    leverages = np.zeros(known.shape)
    leverages[known] = 1 - curvature.rough_freedoms()
    total, unseen = max(leverages.sum(), 1e-9), 1 - known.sum() / observations.size
    growth = min(1 / (1 - unseen * min(total / known.sum(), 1)), max(size / total, 1))
    return curvature, growth * leverages.sum(axis=0), growth


def assessed(energy: Energy, ties: Ties, theta: Array) -> tuple[float, Precisions]:
    """Return Laplace's log evidence, but for a constant, and MacKay's update.

    Each precision is multiplied by its freedom over its misfit. A group of parameters
    has the freedom γ that the data determine, and the misfit a·‖θ‖². A channel has
    its count less its leverages, and the misfit Σ r² / σ².
    """
    prior, r = energy.precisions.prior, energy.residuals(theta)
    curvature, leverages, growth = _sampled_curvature(energy, theta)
    evidence = np.log(energy.factors[energy.known]).sum() - energy.value(theta, r)
    evidence -= growth * curvature.log_determinant / 2
    freedom = np.append(
        (energy.observations.counts - leverages).clip(0),
        (growth * curvature.determined()).clip(max=1),
    )
    misfit = np.append((r**2).sum(axis=0), prior * theta**2)
    labels = np.append(ties.noise, ties.prior) - FIXED
    ratios = (np.bincount(labels, freedom) + 1e-3) / (
        np.bincount(labels, misfit) + 1e-9
    )
    return float(evidence), _moved(energy.precisions, ties, ratios)


def _moved(precisions: Precisions, ties: Ties, ratios: Array) -> Precisions:
    """Apply an update. It holds for a linear model, so it is trusted only so far."""
    (noise, prior), channels = precisions, ties.noise - FIXED
    is_noise = np.isin(np.arange(len(ratios)), channels)
    ratios = np.where(is_noise, ratios.clip(1e-2, 11), ratios.clip(1 / 4, 4))
    np.minimum.at(ratios, channels, (LEAST_NOISE**-2 / noise).clip(1))
    ratios[0] = 1
    return Precisions(noise * ratios[channels], prior * ratios[ties.prior - FIXED])


def free_ties(is_doubted: Array, groups: Array) -> Ties:
    """Return a label for each channel that is not doubted, and for each group."""
    channels = np.arange(is_doubted.size).reshape(is_doubted.shape)
    return Ties(
        np.where(is_doubted, FIXED, channels),
        np.where(groups == FIXED, FIXED, groups + channels.size),
    )


def first_mode(network: Network, noise: Array, seed: int) -> Mode:
    """Return a start: no warp, and weights at half the deviation of their prior."""
    prior, _ = first_prior(network)
    theta = np.random.default_rng(seed).normal(0, 0.5 / np.sqrt(prior))
    for slot in network._layout.slots:
        if isinstance(network.layers[slot.layer], Warp):
            theta[slot.span] = 0
    return Mode(theta, Precisions(noise, prior))


def maximize_evidence(
    network: Network,
    observations: Observations,
    start: Mode,
    ties: Ties,
    effort: Effort,
) -> Mode:
    """Alternate between steps on θ and updates of the precisions."""
    descent = Descent(start.theta, start.damping)
    precisions = start.proposal or start.precisions
    with np.errstate(over="ignore", invalid="ignore"), one_scipy_thread():
        descent.warm_up(Energy(network, observations, precisions), effort.n_warm)
        for _ in range(effort.n_rounds):
            energy = Energy(network, observations, precisions)
            descent.advance(energy, effort.n_steps)
            theta = descent.theta
            evidence, precisions = assessed(energy, ties, theta)
            gain = evidence - start.log_evidence
            start = Mode(
                theta, energy.precisions, evidence, descent.damping, precisions
            )
            if abs(gain) < _SETTLED * observations.size:
                break
    return start
