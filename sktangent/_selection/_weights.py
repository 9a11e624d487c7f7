"""Turn the evidence's noises and priors into a regressor's λ, μ and balances.

The objective is the energy over n·β, with β the values' precision. So μ is the
derivatives' precision over β, and λ the parameters' precision over n·β.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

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
# Under so much noise in the values, a shallow network does as well as a deep one.
_NOISE_HIDES_DEPTH = 0.1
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
    architectures: Sequence[Architecture],
    request: Request,
    screening: Screening | None,
    earlier: Array | None,
) -> tuple[Settings, State | None]:
    """Return the settings with what was not given, and a head start if there is one.

    The `architectures` run from deep to shallow. Gauss–Newton goes on from the
    `earlier` θ of a warm start.
    """
    observations = Observations.of(problem, settings.seed)
    screening = screening or Screening.clean(observations)
    first, is_newton = architectures[0], settings.solver == "gauss-newton"
    is_small = first.layout.size <= OWN_PARAMETERS and first.is_smooth
    is_own = is_newton or (is_small and not first.input_layers)
    if not is_newton:
        observations = observations.take(observations.sample(_SAMPLE))
    # Up to EXACT_STEPS a round is cheap, and lowers the noise of exact data threefold.
    is_cheap = observations.size <= EXACT_STEPS
    effort = Effort((12 if is_cheap else 5) if is_newton else (6 if is_cheap else 3))
    if not is_own:
        architectures = [
            Architecture(first.n_features, (16,) * 3, ("silu",) * 3, first.head)
        ]
    elif not is_cheap:
        is_noisy = (screening.first_noise[0] < _NOISE_HIDES_DEPTH**-2).all()
        architectures = [architectures[-1] if is_noisy else first]
    noise = _first_noise(request, observations, screening)
    is_held = screening.is_doubted | (screening.shared_noise > 0)

    def mode_of(architecture: Architecture) -> Mode:
        prior, groups = first_prior(architecture.trained)
        if not is_newton:  # The other solvers have one λ for all parameters.
            prior, groups = np.full_like(prior, _FIRST_PRECISION), np.zeros_like(groups)
        if request.alpha is not None:
            prior[:] = max(request.alpha, 1e-14) * observations.n_rows * noise[0, 0]
        constant = problem.source.scaling.constant
        theta = architecture.initial_parameters(settings.seed, float, constant, True)
        theta = earlier.astype(float) if is_newton and earlier is not None else theta
        start = Mode(theta, Precisions(noise, prior))
        ties = _ties(request, observations, is_held, groups)
        return maximize_evidence(
            architecture.trained, observations, start, ties, effort
        )

    try:
        modes = [(mode_of(one), one) for one in architectures]
    except FloatingPointError:
        raise diverged(settings) from None
    mode, best = max(modes, key=lambda pair: pair[0].log_evidence)
    settings = _weighed(settings, request, observations, mode, len(problem))
    if not is_own or settings.takes_batches or (earlier is not None and not is_newton):
        return settings, None
    state = State(mode.theta.astype(problem.source.dtype), GaussNewtonState())
    return settings.but(architecture=best), state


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
