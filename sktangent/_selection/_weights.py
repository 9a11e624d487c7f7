"""Turn the evidence's noises and priors into a regressor's λ, μ and balances.

The objective is the energy over n·β, with β the values' precision. So μ is the
derivatives' precision over β, and λ the parameters' precision over n·β.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from .._data._problem import Balance, Problem
from .._inference._budget import EXACT_STEPS, Budget
from .._inference._evidence import Mode, maximize_evidence
from .._inference._functionals import split
from .._inference._likelihood import NormalLikelihood
from .._inference._observations import Observations, is_tabulable
from .._inference._priors import WeightPrior
from .._inference._screening._screen import Screening
from .._model._architecture import Architecture
from .._training._monitor import diverged
from .._training._settings import Settings
from .._training._state import GaussNewtonState, State
from ..engine._layer import Array
from ._folds import outputs_at, without
from ._request import Request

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
_STRAY, _LEAST_STRAY = 3.0, 0.1


def has_evidence(problem: Problem, architecture: Architecture) -> bool:
    """Tell whether the loss is a normal likelihood, and a small network could fit."""
    head, source = architecture.head, problem.source
    if not head.is_normal:
        return False
    size = len(problem) * max(source.row_size, architecture.n_features)
    return is_tabulable(problem) or (
        architecture.layout.size <= OWN_PARAMETERS >= size / 1e3
    )


def evidence_budget(
    problem: Problem, settings: Settings, request: Request
) -> Budget | None:
    """Return the length of a search for the evidence, if there can be one."""
    if not has_evidence(problem, settings.architecture):
        return None
    # Up to EXACT_STEPS a round is cheap, and lowers the noise of exact data threefold.
    per_row = 1 + sum(some.shape[1] for some in problem.source.tangents)
    size = len(problem) * per_row * settings.architecture.head.n_outputs
    is_cheap, is_newton = size <= EXACT_STEPS, settings.solver.has_curvature
    n_rounds = (12 if is_cheap else 5) if is_newton else (6 if is_cheap else 3)
    n_rounds = int(request.effort * n_rounds)
    return Budget(n_rounds) if n_rounds else None


def _first_likelihood(
    request: Request, observations: Observations, screening: Screening
) -> NormalLikelihood:
    """Return the noise to start from, grouped so that a given λ or μ stays as it is."""
    is_shared, is_invariant = screening.shared_noise > 0, ~observations.is_target
    is_doubted = screening.is_doubted
    noise = np.where(
        is_shared & ~is_doubted, screening.shared_noise, screening.first_noise
    )
    likelihood = NormalLikelihood.of(noise, is_shared | is_doubted)
    if is_invariant.any():
        for pairs in (split(table).derivatives for table in likelihood):
            pairs[is_invariant] = pairs[is_invariant].min()
    (values, pairs), groups = split(noise), split(likelihood.groups)
    has_mu = request.mu is not None and observations.v.size
    if has_mu or request.alpha is not None:
        values[:], groups.values[:] = _geometric_mean(values), 0
    if has_mu:
        pairs[:], groups.derivatives[:] = request.mu * values, 0
    return likelihood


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
        budget: Budget,
    ) -> None:
        self.problem, self.settings, self.request = problem, settings, request
        self.screening, self.budget = screening, budget
        given, self.is_newton = settings.architecture, settings.solver.has_curvature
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
        self, observations: Observations, start: Mode | Array | None, budget: Budget
    ) -> tuple[Mode, Observations]:
        """Go on from a mode or a θ, or start anew. Add the rows that were used."""
        if not self.is_newton:
            observations = observations.take(observations.sample(_SAMPLE))
        if not isinstance(start, Mode):
            start = self._first_mode(observations, start)
        try:
            network = self.architecture.trained
            return maximize_evidence(network, observations, start, budget), observations
        except FloatingPointError:
            raise diverged(self.settings) from None

    def _first_mode(self, observations: Observations, theta: Array | None) -> Mode:
        screening = self.screening or Screening.clean(observations)
        likelihood = _first_likelihood(self.request, observations, screening)
        prior = WeightPrior.first(self.architecture.trained)
        if not self.is_newton:  # The other solvers have one λ for all parameters.
            prior.precisions[:], prior.groups[:] = _FIRST_PRECISION, 0
        if (alpha := self.request.alpha) is not None:
            unit = split(likelihood.precisions).values[0]
            prior.precisions[:] = max(alpha, 1e-14) * observations.n_rows * unit
            prior.precisions[:] /= self.problem.unit_weight
        if theta is None:
            seed, constant = self.settings.seed, self.problem.source.scaling.constant
            theta = self.architecture.initial_parameters(seed, float, constant, True)
        prior = prior._replace(is_tied=alpha is not None)
        return Mode(theta.astype(float), likelihood, prior)

    def predict(self, held: Array) -> Array:
        """Search half as long without some rows, and return the values there."""
        kept = self.observations.take(without(self.problem, held))
        budget = self.budget._replace(n_rounds=max(self.budget.n_rounds // 2, 1))
        mode, _ = self._search(kept, None, budget)
        self._on_fold = self._on_fold or mode
        found = outputs_at(self.architecture, mode.theta, self.problem.subset(held))
        unseen = self.observations.take(held)
        self._errors.append((found - unseen.values) * unseen.has_value)
        return found

    def _strays(self, theta: Array) -> bool:
        """Tell whether a network is far from the tested one, between the rows.

        One row that fits no smooth function can be enough to make it swing there.
        """
        if self._on_fold is None:
            return False
        probes, network = self.observations.probes(), self.architecture.trained
        tested, final = (probes.of(network, t) for t in (self._on_fold.theta, theta))
        error = np.mean(np.vstack(self._errors) ** 2)
        return bool(
            np.mean((final - tested) ** 2) > max(_STRAY**2 * error, _LEAST_STRAY**2)
        )

    def finished(self, earlier: Array | None) -> tuple[Settings, State | None]:
        """Return the settings with what was not given, and a head start if any.

        Gauss–Newton goes on from the `earlier` θ of a warm start.
        """
        start: Mode | Array | None = earlier if self.is_newton else None
        budget, request = self.budget, self.request
        if start is None and self._on_fold is not None:
            start = self._on_fold._replace(log_evidence=-math.inf, damping=100.0)
        mode, used = self._search(self.observations, start, budget)
        self.has_strayed = self._strays(mode.theta)
        total = len(self.problem) / self.problem.unit_weight
        settings = _weighed(self.settings, request, used, mode, total)
        if self.is_newton:
            settings = request.limited(settings.but(max_iter=_LAST_STEPS))
        is_ahead = self.is_newton or (self.is_own and earlier is None)
        if settings.solver.takes_batches or not is_ahead:
            return settings, None
        theta = mode.theta.astype(self.problem.source.dtype)
        return settings, State(theta, GaussNewtonState())


def _weighed(
    settings: Settings,
    request: Request,
    observations: Observations,
    mode: Mode,
    total_weight: float,
) -> Settings:
    likelihood, (prior, *_) = mode.latest
    noise = split(1 / (1 / likelihood.precisions + settings.solver.misfit**2))
    unit = _geometric_mean(noise.values)
    values = pairs = decay = None
    if np.ptp(noise.values):
        values = noise.values / unit
    if request.mu is None and (is_target := observations.is_target).any():
        pairs = noise.derivatives[is_target] / unit
        settings = settings.but(mu=_geometric_mean(pairs))
        pairs /= settings.mu
    if request.mu is None and not is_target.all():
        settings = settings.but(
            invariance_mu=float(noise.derivatives[~is_target].min()) / unit
        )
    if request.alpha is None:
        level = _geometric_mean(prior)
        settings = settings.but(
            alpha=level / (unit * total_weight), has_free_intercept=False
        )
        decay = prior / level if settings.solver.has_curvature else None
    return settings.but(balance=Balance(values, pairs, decay))
