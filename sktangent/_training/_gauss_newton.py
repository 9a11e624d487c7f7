"""Gauss–Newton, on all rows and in float64."""

from __future__ import annotations

import numpy as np

from .._data._observations import Observations
from .._data._problem import Problem
from .._utils._threads import one_scipy_thread
from ..engine._objective import Objective
from ._energy import Energy, Precisions
from ._monitor import Monitor
from ._newton_steps import WARM_UP, Descent
from ._settings import Settings
from ._state import GaussNewtonState, State

# The curvature's side is the number of parameters, and its factor costs the cube.
MOST_PARAMETERS = 10_000
# The prior is the damping's metric, so it cannot vanish.
_LEAST_PRECISION, _FLAT_PRECISION = 1e-14, 1e-3


def precisions_of(settings: Settings, observations: Observations) -> Precisions:
    """Return the precisions whose energy is the objective times the number of rows."""
    values, pairs, decay = settings.balance
    noise = np.full(observations.targets.shape[1:], settings.invariance_mu)
    noise[0] = 1 if values is None else values
    noise[1:][observations.is_target] = settings.mu * (1 if pairs is None else pairs)
    prior = np.full(
        settings.architecture.layout.size, observations.n_rows * settings.alpha
    )
    prior *= 1 if decay is None else decay
    if settings.has_free_intercept:
        intercept = prior[-len(noise[0]) :]
        intercept[:] = intercept.clip(max=_FLAT_PRECISION)
    return Precisions(noise, prior.clip(_LEAST_PRECISION))


def gauss_newton(
    problem: Problem,
    settings: Settings,
    start: State,
    objective: Objective,
    monitor: Monitor,
) -> State:
    """Iterate until the monitor, `max_iter` or a step that gains nothing ends it."""
    observations, n = Observations.of(problem, settings.seed), len(problem)
    energy = Energy(
        objective.network, observations, precisions_of(settings, observations)
    )
    descent = Descent(start.theta.astype(float), damping=1.0)
    sizes = np.cumsum([some.shape[1] for some in problem.source.tangents], dtype=int)
    with one_scipy_thread():
        if start.solver is None:
            descent.warm_up(energy, WARM_UP)
        for _ in range(settings.max_iter):
            has_fallen = descent.advance(energy, 1)
            objective.theta[:] = theta = descent.theta
            squares = (energy.residuals(theta) ** 2).sum(axis=(0, 2)) / (2 * n)
            terms = np.split(squares[1:], sizes)[: len(problem.terms)]
            decay = energy.precisions.prior @ theta**2 / (2 * n)
            if monitor.report(
                [float(v) for v in (squares[0], *map(sum, terms), decay)]
            ):
                break
            if not has_fallen:
                monitor.is_stopped = True
                break
    return State(objective.theta, GaussNewtonState(), start.n_epochs)
