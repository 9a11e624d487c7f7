"""Turn the evidence's noises and priors into a regressor's λ, μ and balances.

The objective is the energy over n·β, with β the values' precision. So μ is the
derivatives' precision over β, and λ the parameters' precision over n·β.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from .._data._observations import Observations, is_tabulable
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
from ._folds import outputs_at, without
from ._priors import first_prior
from ._request import Request
from ._screen import Screening

# Up to so many parameters the evidence is the network's own. A larger network takes
# its noise from a smaller one.
OWN_PARAMETERS = 3000
# A prior for all parameters alike starts here.
_FIRST_PRECISION = 10.0
# The search ends next to the minimum.
_LAST_STEPS = 3
# Another solver gets its weights from a sample, and stops at a misfit of its own.
_SAMPLE = 20_000
# A final network is not the tested one if they differ by this many held-out errors, and
# by this share of the deviation.
_STRAY, _LEAST_STRAY, _N_PROBES = 3.0, 0.1, 1000
_MISFIT = {"lbfgs": 1e-4, "adam": 1e-2}


def has_evidence(problem: Problem, architecture: Architecture) -> bool:
    """Tell whether the loss is a normal likelihood, and a small network could fit."""
    head, source = architecture.head, problem.source
    if head.task is not Task.VALUES or head.loss != "squared_error":
        return False
    size = len(problem) * max(source.row_size, architecture.n_features)
    return is_tabulable(problem) or (
        architecture.layout.size <= OWN_PARAMETERS >= size / 1e3
    )


def evidence_effort(
    problem: Problem, settings: Settings, request: Request
) -> Effort | None:
    """Return the length of a search for the evidence, if there can be one."""
    if not has_evidence(problem, settings.architecture):
        return None
    # Up to EXACT_STEPS a round is cheap, and lowers the noise of exact data threefold.
    per_row = 1 + sum(some.shape[1] for some in problem.source.tangents)
    size = len(problem) * per_row * settings.architecture.head.n_outputs
    is_cheap, is_newton = size <= EXACT_STEPS, settings.solver == "gauss-newton"
    n_rounds = (12 if is_cheap else 5) if is_newton else (6 if is_cheap else 3)
    n_rounds = int(request.effort * n_rounds)
    return Effort(n_rounds) if n_rounds else None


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


class EvidenceSearch:
    """The search for the most probable noises and priors, as a candidate on folds.

    A large or kinked network has a small and smooth one search for it. If it
    `has_strayed`, its result on all rows is not the one that the folds have tested.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        request: Request,
        screening: Screening | None,
        effort: Effort,
    ) -> None:
        self.problem, self.settings, self.request = problem, settings, request
        self.screening, self.effort = screening, effort
        given, self.is_newton = settings.architecture, settings.solver == "gauss-newton"
        is_small = given.layout.size <= OWN_PARAMETERS and given.is_smooth
        self.is_own = self.is_newton or (is_small and not given.input_layers)
        stand_in = Architecture(given.n_features, (16,) * 3, ("silu",) * 3, given.head)
        self.architecture = given if self.is_own else stand_in
        self._on_fold: Mode | None = None
        self._errors: list[Array] = []
        self.has_strayed = False

    @cached_property
    def observations(self) -> Observations:
        """All rows."""
        return Observations.of(self.problem, self.settings.seed)

    def _search(
        self, observations: Observations, start: Mode | Array | None, effort: Effort
    ) -> tuple[Mode, Observations]:
        """Go on from a mode or a θ, or start anew. Add the rows that were used."""
        request, architecture = self.request, self.architecture
        if not self.is_newton:
            observations = observations.take(observations.sample(_SAMPLE))
        screening = self.screening or Screening.clean(observations)
        prior, groups = first_prior(architecture.trained)
        if not self.is_newton:  # The other solvers have one λ for all parameters.
            prior, groups = np.full_like(prior, _FIRST_PRECISION), np.zeros_like(groups)
        if not isinstance(start, Mode):
            noise = _first_noise(request, observations, screening)
            if request.alpha is not None:
                prior[:] = max(request.alpha, 1e-14) * observations.n_rows * noise[0, 0]
            if start is None:
                seed, constant = (
                    self.settings.seed,
                    self.problem.source.scaling.constant,
                )
                start = architecture.initial_parameters(seed, float, constant, True)
            start = Mode(start.astype(float), Precisions(noise, prior))
        is_held = screening.is_doubted | (screening.shared_noise > 0)
        ties = _ties(request, observations, is_held, groups)
        try:
            network = architecture.trained
            mode = maximize_evidence(network, observations, start, ties, effort)
        except FloatingPointError:
            raise diverged(self.settings) from None
        return mode, observations

    def predict(self, held: Array) -> Array:
        """Search half as long without some rows, and return the values there."""
        kept = self.observations.take(without(self.problem, held))
        effort = self.effort._replace(n_rounds=max(self.effort.n_rounds // 2, 1))
        mode, _ = self._search(kept, None, effort)
        self._on_fold = self._on_fold or mode
        found = outputs_at(self.architecture, mode.theta, self.problem.subset(held))
        _, _, targets, weights, _ = self.observations.take(held)
        self._errors.append((found - targets[:, 0]) * (weights[:, 0] > 0))
        return found

    def _strays(self, theta: Array) -> bool:
        """Tell whether a network is far from the tested one, between the rows.

        One row that fits no smooth function can be enough to make it swing there.
        """
        if self._on_fold is None:
            return False
        x, rng = self.observations.x, np.random.default_rng(self.settings.seed)
        # These have the rows' covariance and range, as new rows would.
        first, second = x[rng.integers(len(x), size=(2, _N_PROBES))]
        probes = x.mean(axis=0) + (first - second) / math.sqrt(2)
        probes, network = probes.clip(x.min(0), x.max(0)), self.architecture.trained
        tested, final = (
            network.value(network.unpack(some), probes)
            for some in (self._on_fold.theta, theta)
        )
        error = np.mean(np.vstack(self._errors) ** 2)
        return bool(
            np.mean((final - tested) ** 2) > max(_STRAY**2 * error, _LEAST_STRAY**2)
        )

    def finished(self, earlier: Array | None) -> tuple[Settings, State | None]:
        """Return the settings with what was not given, and a head start if any.

        Gauss–Newton goes on from the `earlier` θ of a warm start.
        """
        start: Mode | Array | None = earlier if self.is_newton else None
        effort, request = self.effort, self.request
        if start is None and self._on_fold is not None:
            start = self._on_fold._replace(log_evidence=-math.inf, damping=100.0)
        mode, used = self._search(self.observations, start, effort)
        self.has_strayed = self._strays(mode.theta)
        settings = _weighed(self.settings, request, used, mode, len(self.problem))
        if self.is_newton:
            settings = request.limited(settings.but(max_iter=_LAST_STEPS))
        is_ahead = self.is_newton or (self.is_own and earlier is None)
        if settings.takes_batches or not is_ahead:
            return settings, None
        theta = mode.theta.astype(self.problem.source.dtype)
        return settings, State(theta, GaussNewtonState())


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
        settings = settings.but(alpha=level / (unit * n_rows), has_free_intercept=False)
        decay = prior / level if settings.solver == "gauss-newton" else None
    return settings.but(balance=Balance(values, pairs, decay))
