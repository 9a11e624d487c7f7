"""Gauss–Newton, on all rows and in float64."""

from __future__ import annotations

import numpy as np

from .._data._problem import Problem
from .._inference._budget import WARM_UP
from .._inference._energy import Energy
from .._inference._functionals import split
from .._inference._likelihood import NormalLikelihood
from .._inference._newton_steps import NewtonSteps
from .._inference._observations import Observations
from .._inference._priors import WeightPrior
from .._utils._threads import one_scipy_thread
from ..engine._network import Network
from ..engine._objective import Objective
from ._monitor import Monitor
from ._settings import Settings
from ._state import GaussNewtonState, State

# The prior is the damping's metric, so it cannot vanish.
_MIN_PRECISION, _FLAT_PRECISION = 1e-14, 1e-3


def _energy(network: Network, settings: Settings, observations: Observations) -> Energy:
    """Return the energy that is the objective times the number of rows."""
    values, pairs, decay = settings.balance
    noise = np.full(observations.counts.shape, settings.invariance_mu)
    of_values, of_pairs = split(noise)
    of_values[:] = 1 if values is None else values
    of_pairs[observations.is_target] = settings.mu * (1 if pairs is None else pairs)
    prior = np.full(network.n_parameters, observations.n_rows * settings.alpha)
    prior *= 1 if decay is None else decay
    if settings.has_free_intercept:
        intercept = prior[-observations.n_outputs :]
        intercept[:] = intercept.clip(max=_FLAT_PRECISION)
    fixed = WeightPrior.fixed(prior.clip(_MIN_PRECISION))
    return Energy(network, observations, NormalLikelihood.of(noise), fixed)


def gauss_newton(
    problem: Problem,
    settings: Settings,
    start: State,
    objective: Objective,
    monitor: Monitor,
) -> State:
    """Iterate until the monitor, `max_iter` or a step that gains nothing ends it."""
    observations, n = Observations.of(problem, settings.seed), len(problem)
    energy = _energy(objective.network, settings, observations)
    descent = NewtonSteps(start.theta.astype(float), damping=1.0)
    sizes = np.cumsum([some.shape[1] for some in problem.source.tangents], dtype=int)
    with one_scipy_thread():
        if start.solver is None:
            descent.warm_up(energy, WARM_UP)
        for _ in range(settings.max_iter):
            has_fallen = descent.advance(energy, 1)
            objective.theta[:] = theta = descent.theta
            values, pairs = split((energy.residuals(theta) ** 2).sum(axis=0))
            terms = [values, *np.split(pairs, sizes)[: len(problem.terms)]]
            terms.append(energy.prior.precisions * theta**2)
            if monitor.report([float(term.sum()) / (2 * n) for term in terms]):
                break
            if not has_fallen:
                monitor.is_stopped = True
                break
    return State(objective.theta, GaussNewtonState(), start.n_epochs)
