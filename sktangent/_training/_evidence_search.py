"""Gauss–Newton, with each channel's noise and each layer's prior from the evidence."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from .._data._problem import Problem
from .._inference._budget import EXACT_STEPS, WARM_UP, WHITENED_PARAMETERS, Budget
from .._inference._evidence import Mode, maximize_evidence
from .._inference._functionals import split
from .._inference._likelihood import FIXED, NormalLikelihood
from .._inference._observations import Observations
from .._inference._priors import WeightPrior
from .._inference._screening._screen import Screening
from ..engine._layer import Array
from ._monitor import diverged
from ._noise import first_noise, geometric_mean, weighed
from ._objective import row_cost
from ._settings import Settings
from ._state import State
from ._train import train
from ._trial import on_rows, trial_of

# The rounds, the steps in each, and the steps after the last. Up to EXACT_STEPS a round
# is cheap, and lowers the noise of exact data threefold. Beyond, its curvature is
# expensive.
_CHEAP, _EXPENSIVE = (12, 6, 3), (4, 14, 1)
# A given η starts the search with this share of a trial of SOAP. A longer run ends at
# a coarser network than the search would find.
_FIRST_STEPS = 0.25
# Two networks are apart if they differ by this many held-out errors, and by this share
# of the deviation.
_STRAY, _MIN_STRAY = 3.0, 0.1


@dataclass(eq=False)
class EvidenceSearch:
    """A search on some `rows`, for the network of a `run` of SOAP, which may start it.

    A given `alpha` or `mu` is the geometric mean over the layers or the channels. An
    invariance keeps its μ: its zeros would pass for exact measurements.
    """

    rows: Problem
    run: Settings
    starts_by_soap: bool
    screening: Screening | None
    alpha: float | None
    mu: float | None
    effort: float

    @cached_property
    def observations(self) -> Observations:
        """All rows."""
        return Observations.of(self.rows, self.run.seed)

    @property
    def _size(self) -> int:
        """The number of observations, known or not. A field counts as one direction."""
        source = self.rows.source
        count = sum(some.shape[1] for some in source.tangents) + bool(source.fields)
        return len(self.rows) * (1 + count) * len(source.outputs.scale)

    @property
    def lengths(self) -> tuple[int, int, int]:
        """The rounds of a whole search, the steps in each, and those that end it."""
        n_rounds, n_steps, n_last = _CHEAP if self._size <= EXACT_STEPS else _EXPENSIVE
        return int(self.effort * n_rounds), n_steps, n_last

    def cost(self, n_rounds: int) -> float:
        """Return about how many multiplications a search takes, by `NewtonSteps`."""
        rows, run, size = self.rows, self.run, self._size
        count, n_steps = run.architecture.layout.size, self.lengths[1]
        sweep = 6 * len(rows) * row_cost(rows, run.architecture)
        if size <= EXACT_STEPS:
            one_round = (1 + n_steps) * size * count * (size / 2 + 20)
        elif count <= WHITENED_PARAMETERS:
            one_round = 20 * n_steps * sweep + (min(size, 2 * count) + count) * count**2
        else:
            one_round = 80 * n_steps * sweep + min(size, 2 * EXACT_STEPS) ** 2 * count
        return n_rounds * one_round + WARM_UP * sweep

    def _constrained(
        self, n_rows: int, likelihood: NormalLikelihood, prior: WeightPrior
    ) -> tuple[NormalLikelihood, WeightPrior]:
        """Return the nearest noises and priors that keep what is given."""
        is_target = self.observations.is_target
        values, pairs = split(precisions := likelihood.precisions.copy())
        pairs[~is_target] = self.run.invariance_mu * values
        if self.mu and is_target.any():
            pairs[is_target] *= self.mu / geometric_mean(pairs[is_target] / values)
        if self.alpha is not None:
            level = max(self.alpha, 1e-14) * n_rows / self.rows.unit_weight
            level *= geometric_mean(values) / geometric_mean(prior.precisions)
            prior = prior._replace(precisions=level * prior.precisions)
        return likelihood._replace(precisions=precisions), prior

    def at_mode(self, run: Settings, mode: Mode, n_rows: int) -> Settings:
        """Return a run whose objective is the energy of a mode on so many rows."""
        (noise, _), (prior, _) = mode.latest
        run = weighed(run, noise, int(self.observations.is_target.sum()))
        level, total = geometric_mean(prior), n_rows / self.rows.unit_weight
        alpha = level / (geometric_mean(split(noise).values) * total)
        return run.but(
            alpha=alpha if self.alpha is None else self.alpha,
            mu=self.mu or run.mu,
            invariance_mu=self.run.invariance_mu,
            has_free_intercept=False,
            balance=run.balance._replace(decay=prior / level),
        )

    def _first_mode(self, kept: Array, theta: Array | None) -> Mode:
        observations, run = self.observations, self.run
        noise, is_fixed = first_noise(self.screening or Screening.clean(observations))
        likelihood = NormalLikelihood.of(noise, is_fixed)
        split(likelihood.groups).derivatives[~observations.is_target] = FIXED
        prior = WeightPrior.first(run.architecture.trained)
        mode = Mode(np.empty(0), *self._constrained(len(kept), likelihood, prior))
        if theta is None:
            constant = self.rows.source.is_idle
            theta = run.architecture.initial_parameters(run.seed, float, constant, True)
            if self.starts_by_soap:
                run = self.at_mode(run, mode, len(kept))
                run = trial_of(self.rows, run, _FIRST_STEPS * self.effort, math.inf)
                start = State(theta.astype(self.rows.source.dtype))
                theta = train(*on_rows(self.rows, kept, run), start).state.theta
        return mode._replace(theta=theta.astype(float))

    def mode(self, kept: Array, start: Mode | Array | None, n_rounds: int) -> Mode:
        """Search on some rows. Go on from a mode or a θ, or start anew."""
        if isinstance(start, Mode):
            start = start._replace(log_evidence=-math.inf, damping=100.0)
        else:
            start = self._first_mode(kept, start)
        network, seen = self.run.architecture.trained, self.observations.take(kept)
        constrained = partial(self._constrained, len(kept))
        try:
            budget = Budget(n_rounds, self.lengths[1])
            return maximize_evidence(network, seen, start, budget, constrained)
        except FloatingPointError:
            raise diverged(self.run) from None

    def departs(self, theta: Array, tested: Array, held: Array) -> bool:
        """Tell whether a network is far from one that was tested, between the rows.

        One row that fits no smooth function can be enough to make it swing there.
        """
        network, unseen = (
            self.run.architecture.trained,
            self.observations.take(held),
        )
        errors = network.value(network.unpack(tested), unseen.x) - unseen.values
        limit = max(_STRAY**2 * np.mean(errors**2 * unseen.has_value), _MIN_STRAY**2)
        probes = self.observations.probes()
        gaps = probes.of(network, theta) - probes.of(network, tested)
        return bool(np.mean(gaps**2) > limit)
