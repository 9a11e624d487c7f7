"""Turn the evidence's noises and priors into a regressor's λ, μ and balances.

The objective is the energy over n·β, with β the values' precision. So μ is the
derivatives' precision over β, and λ the parameters' precision over n·β.
"""

from __future__ import annotations

import math

import numpy as np

from .._data._observations import Observations
from .._data._problem import Balance, Problem
from .._model._architecture import Architecture
from .._model._heads import Task
from .._training._energy import Precisions
from .._training._monitor import diverged
from .._training._newton_steps import EXACT_STEPS
from .._training._settings import Settings
from .._training._state import GaussNewtonState, State
from ..engine._layer import Array
from ._evidence import Effort, Mode, Ties, free_ties, maximize_evidence
from ._priors import first_prior
from ._request import Request
from ._screen import Screening

# Up to so many parameters the evidence is the network's own. A larger network takes
# its noise from a smaller one.
OWN_PARAMETERS = 3000
# A prior for all parameters alike starts here.
_FIRST_PRECISION = 10.0
# Another solver gets its weights from a sample, and stops at a misfit of its own.
_SAMPLE = 20_000
_MISFIT = {"lbfgs": 1e-4, "adam": 1e-2}


def has_evidence(problem: Problem, architecture: Architecture) -> bool:
    """Tell whether the loss is a normal likelihood, and a small network could fit."""
    head, source = architecture.head, problem.source
    if head.task is not Task.VALUES or head.loss != "squared_error":
        return False
    width = architecture.n_features + head.n_outputs
    size = len(problem) * max(source.row_size, architecture.n_features)
    return (
        width <= 150 and size <= 1e7
    ) or architecture.layout.size <= OWN_PARAMETERS >= size / 1e3


def _ties(
    request: Request, observations: Observations, is_held: Array, groups: Array
) -> Ties:
    """Return ties under which a given λ or μ stays as it is."""
    noise, prior = free_ties(is_held, groups)
    is_invariant = np.append(False, ~observations.is_target)
    if is_invariant.any():
        noise[is_invariant] = noise[is_invariant].min()
    if request.mu is not None and observations.v.size:
        noise[:] = 0
    if request.alpha is not None:
        noise[0], prior[:] = 0, 0
    return Ties(noise, prior)


def _first_noise(
    request: Request, observations: Observations, screening: Screening
) -> Array:
    is_shared = (screening.shared_noise > 0) & ~screening.is_doubted
    noise = np.where(is_shared, screening.shared_noise, screening.first_noise)
    is_invariant = np.append(False, ~observations.is_target)
    noise[is_invariant] = noise[is_invariant].min(initial=np.inf)
    has_mu = request.mu is not None and observations.v.size
    if has_mu or request.alpha is not None:
        noise[0] = _geometric_mean(noise[0])
    if has_mu:
        noise[1:] = request.mu * noise[0]
    return noise


def _geometric_mean(numbers: Array) -> float:
    return math.exp(np.log(numbers).mean())


def weigh_by_evidence(
    problem: Problem,
    settings: Settings,
    request: Request,
    screening: Screening | None,
    earlier: Array | None,
) -> tuple[Settings, State | None]:
    """Return the settings with what was not given, and a head start if there is one.

    Gauss–Newton goes on from the `earlier` θ of a warm start.
    """
    observations = Observations.of(problem, settings.seed)
    screening = screening or Screening.clean(observations)
    architecture, is_newton = settings.architecture, settings.solver == "gauss-newton"
    is_small = architecture.layout.size <= OWN_PARAMETERS and architecture.is_smooth
    is_own = is_newton or (is_small and not architecture.input_layers)
    if not is_own:
        head = architecture.head
        architecture = Architecture(
            architecture.n_features, (16, 16, 16), ("silu",) * 3, head
        )
    network, noise = (
        architecture.trained,
        _first_noise(request, observations, screening),
    )
    prior, groups = first_prior(network)
    if not is_newton:  # The other solvers have one λ for all parameters.
        prior, groups = np.full_like(prior, _FIRST_PRECISION), np.zeros_like(groups)
        observations = observations.take(observations.sample(_SAMPLE))
    if request.alpha is not None:
        precision = max(request.alpha, 1e-14) * observations.n_rows * noise[0, 0]
        prior = np.full_like(prior, precision)
    theta = architecture.initial_parameters(
        settings.seed, float, problem.source.scaling.constant, True
    )
    start = Mode(
        earlier.astype(float) if is_newton and earlier is not None else theta,
        Precisions(noise, prior),
    )
    is_held = screening.is_doubted | (screening.shared_noise > 0)
    ties = _ties(request, observations, is_held, groups)
    # Up to EXACT_STEPS a round is cheap, and lowers the noise of exact data threefold.
    is_cheap = observations.size <= EXACT_STEPS
    effort = Effort((12 if is_cheap else 5) if is_newton else (6 if is_cheap else 3))
    try:
        mode = maximize_evidence(network, observations, start, ties, effort)
    except FloatingPointError:
        raise diverged(settings) from None
    settings = _weighed(settings, request, observations, mode, len(problem))
    if not is_own or settings.takes_batches or (earlier is not None and not is_newton):
        return settings, None
    return settings, State(mode.theta.astype(problem.source.dtype), GaussNewtonState())


def _weighed(
    settings: Settings,
    request: Request,
    observations: Observations,
    mode: Mode,
    n_rows: int,
) -> Settings:
    noise, prior = mode.proposal or mode.precisions
    noise = 1 / (1 / noise + _MISFIT.get(settings.solver, 0) ** 2)
    unit = _geometric_mean(noise[0])
    values = pairs = decay = None
    if np.ptp(noise[0]):
        values = noise[0] / unit
    if request.mu is None and (is_target := observations.is_target).any():
        pairs = noise[1:][is_target] / unit
        settings = settings.but(mu=_geometric_mean(pairs))
        pairs /= settings.mu
    if request.mu is None and not is_target.all():
        settings = settings.but(invariance_mu=float(noise[1:][~is_target].min()) / unit)
    if request.alpha is None:
        level = _geometric_mean(prior)
        settings = settings.but(alpha=level / (unit * n_rows))
        decay = prior / level if settings.solver == "gauss-newton" else None
    return settings.but(balance=Balance(values, pairs, decay))
