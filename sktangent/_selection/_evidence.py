"""The candidate that takes its noises and priors from the evidence."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._data._source import Term
from .._inference._budget import EXACT_STEPS, WHITENED_PARAMETERS, Budget
from .._inference._evidence import Mode, maximize_evidence
from .._inference._functionals import split
from .._inference._likelihood import FIXED, NormalLikelihood
from .._inference._observations import Observations
from .._inference._priors import WeightPrior
from .._inference._screening._screen import Screening
from .._model._architecture import Architecture
from .._training._monitor import diverged
from .._training._objective import row_cost
from .._training._settings import Settings
from .._training._solvers import GAUSS_NEWTON, SOAP
from .._training._state import GaussNewtonState, State
from .._training._train import train
from ..engine._layer import Array
from ._context import BUDGET, Context, Learner, Model
from ._noise import first_noise, geometric_mean, weighed
from ._plan import Plan
from ._rules import newton_sizes

K = lambda name, default: float(os.environ.get(name, default))

# The search ends next to the minimum.
_LAST_STEPS = 3
# A final network is not the tested one if they differ by this many held-out errors, and
# by this share of the deviation.
_STRAY, _LEAST_STRAY = 3.0, 0.1
# Neighbours weigh an invariance so many times more or less, within so many steps.
_RATIO, _MOST_STEPS = 30.0, 2


@dataclass(eq=False)
class Evidence(Learner):
    """Gauss–Newton, with the most probable noise of each channel and prior of each layer.

    A given λ or μ is the geometric mean of those. An invariance's zeros are no
    measurements, and would pass for exact ones, so its weight is `_RATIO` to a `power`.
    """

    architecture: Architecture
    power: int = 0
    _first_fold: Mode | None = field(default=None, init=False)
    _squares: list[Array] = field(default_factory=list, init=False)

    @property
    def description(self) -> str:
        found = f"{self.architecture.sizes} by gauss-newton and the evidence"
        is_invariant = Term.INVARIANCE in self.context.rows.terms
        return found + f", invariance_mu={self._invariance_mu:.2g}" * is_invariant

    @property
    def _invariance_mu(self) -> float:
        return self.context.request.mu or _RATIO**self.power

    @cached_property
    def _size(self) -> int:
        """The number of observations, known or not."""
        rows = self.context.rows
        count = sum(some.shape[1] for some in rows.source.tangents)
        count += bool(rows.source.fields)
        return len(rows) * (1 + count) * self.architecture.head.n_outputs

    @cached_property
    def n_rounds(self) -> int:
        """Up to `EXACT_STEPS` a round is cheap, and lowers exact data's noise threefold."""
        usual = K("R1", 12) if self._size <= EXACT_STEPS else K("R2", 5)
        return int(self.context.request.effort * usual)

    @property
    def cost(self) -> float:
        rows, size, count = self.context.rows, self._size, self.architecture.layout.size
        sweep = 6 * len(rows) * row_cost(rows, self.architecture)
        if size <= EXACT_STEPS:
            one_round = 7 * size * count * (0.5 * size + 20)
        elif count <= WHITENED_PARAMETERS:
            one_round = 120 * sweep + (min(size, 2 * count) + count) * count**2
        else:
            one_round = 480 * sweep + min(size, 2 * EXACT_STEPS) ** 2 * count
        return self.n_rounds / 2 * one_round + 300 * (sweep + 2e6)

    def neighbours(self) -> list[Learner]:
        context = self.context
        if context.request.mu or Term.INVARIANCE not in context.rows.terms:
            return []
        powers = [p for p in (self.power + 1, self.power - 1) if abs(p) <= _MOST_STEPS]
        return [replace(self, power=power) for power in powers]

    @cached_property
    def _observations(self) -> Observations:
        return Observations.of(self.context.rows, self.context.seed)

    def _constrained(
        self, likelihood: NormalLikelihood, prior: WeightPrior, total_weight: float
    ) -> tuple[NormalLikelihood, WeightPrior]:
        """Return the nearest noises and priors that have the μ and the λ to be kept."""
        request, is_target = self.context.request, self._observations.is_target
        values, pairs = split(precisions := likelihood.precisions.copy())
        pairs[~is_target] = self._invariance_mu * values
        if request.mu and is_target.any():
            if K("TIE", 0):
                pairs[is_target] = values
            pairs[is_target] *= request.mu / geometric_mean(pairs[is_target] / values)
        if request.alpha is not None:
            level = max(request.alpha, 1e-14) * total_weight * geometric_mean(values)
            if K("TIE", 0):
                prior = prior._replace(precisions=0 * prior.precisions + 1)
            factor = level / geometric_mean(prior.precisions)
            prior = prior._replace(precisions=factor * prior.precisions)
        return likelihood._replace(precisions=precisions), prior

    def _settings(self, mode: Mode, total_weight: float) -> Settings:
        """Return the run whose objective is a mode's energy."""
        context, ((noise, _), (prior, *_)) = self.context, mode.latest
        found = context.settings(GAUSS_NEWTON, self.architecture)
        found = weighed(found, noise, int(self._observations.is_target.sum()))
        level, request = geometric_mean(prior), context.request
        alpha = level / (geometric_mean(split(noise).values) * total_weight)
        return found.but(
            alpha=alpha if request.alpha is None else request.alpha,
            mu=request.mu or found.mu,
            invariance_mu=self._invariance_mu,
            has_free_intercept=False,
            balance=found.balance._replace(decay=prior / level),
        )

    def _first_mode(self, kept: Array, total_weight: float) -> Mode:
        """Return a start: an earlier fit on all rows, or else a short run of SOAP."""
        context, observations = self.context, self._observations
        noise, is_fixed = first_noise(
            context.screening or Screening.clean(observations)
        )
        count = 1 + len(observations.is_target)
        likelihood = NormalLikelihood.of(noise[:count], is_fixed[:count])
        split(likelihood.groups).derivatives[~observations.is_target] = FIXED
        prior = WeightPrior.first(self.architecture.trained)
        mode = Mode(np.empty(0), *self._constrained(likelihood, prior, total_weight))
        if context.earlier and len(kept) == len(context.rows):
            return mode._replace(theta=context.earlier.state.theta.astype(float))
        constant = context.rows.source.scaling.constant
        theta = self.architecture.initial_parameters(
            context.seed, float, constant, True
        )
        if n_steps := K("WARM", 1000):
            from ._networks import quick_rows, repeated

            wanted = self._settings(mode, total_weight)
            rows = quick_rows(context.rows, self.architecture)
            run = context.settings(SOAP, self.architecture).but(
                alpha=wanted.alpha * K("WL", 1),
                mu=wanted.mu,
                invariance_mu=wanted.invariance_mu,
                balance=wanted.balance,
                has_free_intercept=False,
            )
            steps = math.ceil(len(kept) / run.batch_size)
            epochs = max(n_steps / steps, K("EPOCHS", 60)) * context.request.effort
            rows, run = repeated(rows, kept, run, epochs)
            theta = train(rows, run, State(theta.astype(rows.source.dtype))).state.theta
        return mode._replace(theta=theta.astype(float))

    def _search(self, kept: Array, start: Mode | None, n_rounds: int) -> Mode:
        total = len(kept) / self.context.rows.unit_weight
        try:
            return maximize_evidence(
                self.architecture.trained,
                self._observations.take(kept),
                start or self._first_mode(kept, total),
                Budget(
                    n_rounds,
                    n_warm=0,
                    is_rough=bool(K("ROUGH", 0)) and len(kept) < len(self.context.rows),
                ),
                lambda likelihood, prior: self._constrained(likelihood, prior, total),
            )
        except FloatingPointError:
            raise diverged(
                self.context.settings(GAUSS_NEWTON, self.architecture)
            ) from None

    def fitted(self, kept: Array) -> Model:
        mode = self._search(kept, None, max(self.n_rounds // 2, 1))
        self._first_fold = self._first_fold or mode
        unseen = self._observations.take(
            np.delete(np.arange(len(self.context.rows)), kept)
        )
        network = self.architecture.trained
        errors = network.value(network.unpack(mode.theta), unseen.x) - unseen.values
        self._squares.append((errors * unseen.has_value) ** 2)
        return Model(self.architecture, mode.theta)

    def _strays(self, theta: Array) -> bool:
        """Tell whether a network is far from the tested one, between the rows.

        One row that fits no smooth function can be enough to make it swing there.
        """
        probes, network = self._observations.probes(), self.architecture.trained
        tested, final = (probes.of(network, t) for t in (self.models[0].theta, theta))
        limit = max(_STRAY**2 * np.vstack(self._squares).mean(), _LEAST_STRAY**2)
        return bool(np.mean((final - tested) ** 2) > limit)

    def plan(self) -> Plan | None:
        context, start = (
            self.context,
            None if self.context.earlier else self._first_fold,
        )
        start = start and start._replace(log_evidence=-math.inf, damping=100.0)
        mode = self._search(np.arange(len(context.rows)), start, self.n_rounds)
        if K("STRAY", 1) and self.models and self._strays(mode.theta):
            return None
        settings = self._settings(mode, len(context.rows) / context.rows.unit_weight)
        settings = context.request.limited(settings.but(max_iter=_LAST_STEPS))
        state = State(mode.theta.astype(context.rows.source.dtype), GaussNewtonState())
        return context.plan(settings, state)._replace(start=state)


def by_evidence(context: Context) -> list[Learner]:
    """Return the candidate, if Gauss–Newton suits the network and can be afforded."""
    request, source = context.request, context.rows.source
    architecture = context.of_sizes(newton_sizes(context.problem, context.architecture))
    is_dense = architecture.is_smooth and not architecture.input_layers
    if not architecture.head.is_normal or source.movers:
        return []
    # From values alone, it is less steady from one sample to the next than a blend.
    handicap = K("HE", -0.75) if Term.TARGETS in source.terms else K("HV", 0.5)
    found = Evidence(context, architecture, family="evidence", handicap=handicap)
    is_welcome = request.solver is GAUSS_NEWTON or (
        is_dense and request.may_end_in_full_batch and found.cost <= BUDGET
    )
    fits = architecture.layout.size <= GAUSS_NEWTON.most_parameters
    return [found] if is_welcome and fits and found.n_rounds else []
