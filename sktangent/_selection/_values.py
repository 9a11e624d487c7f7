"""Choose a regressor's λ and μ: the evidence proposes, and unseen rows decide."""

from __future__ import annotations

import numpy as np

from .._data._problem import Problem
from .._data._source import Term
from .._inference._screening._screen import Screening
from .._training._settings import Settings
from .._training._solvers import ADAM, LBFGS
from .._training._state import State
from ._comparison import Candidate, FoldComparison
from ._ensemble import Ensemble, Ridge, can_blend
from ._folds import Training, by_loss, folds_of
from ._plan import Plan
from ._plane import Plane
from ._request import Earlier, Request
from ._rules import with_solver
from ._weights import EvidenceSearch, evidence_budget

# No more folds are run once so many rows have been held out.
_ENOUGH_ROWS = 1000
# Enough for L-BFGS to overfit a fold, if it is going to, and too few to tell λs apart.
_LBFGS_STEPS, _FEWEST_STEPS = 500, 10
# From values alone, the evidence is slow, and wins only where there is little noise.
# It is tried on so few rows, if the best network fits its own rows to this share of
# their variance, or if it wants no more than this λ·n.
FEW_ROWS, _LOW_NOISE, _LOW_DECAY = 120, 0.02, 0.04
# The evidence is less steady from one sample to the next, so it must lead by this.
_EVIDENCE_MARGIN = 0.5
# The lead of less decay, or of more decay than the evidence asks for.
_MARGIN = 1.0
# Under constraints, the search of λ starts this far below the evidence's.
_SHAPED_DECAY = 50


def choose_for_values(
    plan: Plan,
    request: Request,
    screening: Screening | None,
    earlier: Earlier | None,
    rng: np.random.Generator,
) -> Plan:
    """Return the plan with what was left on "auto"."""
    rows, settings = plan.problem.expanded(), plan.settings
    if not (request.alpha is None or (request.mu is None and rows.terms)):
        return plan
    budget = evidence_budget(rows, settings, request)
    evidence = budget and EvidenceSearch(rows, settings, request, screening, budget)

    def by_evidence() -> Plan:
        assert evidence is not None
        return _by_evidence(plan, evidence, request, earlier, rng)

    def if_it_wins(holder: Ensemble | Training, network: Training) -> Plan | None:
        if not (evidence and _wins(comparison, evidence, holder, network)):
            return None
        proposed = by_evidence()
        return None if evidence.has_strayed else proposed

    is_given = request.alpha is not None
    if not (folds := [] if is_given and evidence else folds_of(rows, rng)):
        return by_evidence() if evidence else plan
    if can_blend(rows, settings.architecture, request):
        comparison = by_loss(rows, settings.architecture, folds)
        ensemble = Ensemble.of(comparison, rows, settings, request.effort)
        proposed = if_it_wins(ensemble, ensemble.network)
        return proposed or plan.learning(ensemble, request, earlier, rng)
    first = _candidate(plan, rows, settings, request)
    folds = first.affordable(folds, _ENOUGH_ROWS)
    comparison = by_loss(rows, settings.architecture, folds)
    takes_batches = settings.solver.takes_batches
    plane = None if earlier else Plane.of(rows, settings.architecture, request)

    def or_plane(proposed: Plan, network: Candidate) -> Plan:
        if not plane or comparison.beats(network, plane, _EVIDENCE_MARGIN):
            return proposed
        return plane.plan(plan, request)

    if evidence and rows.terms and takes_batches and not first.is_costly:
        # Adam stops far short of the minimum that the evidence is about, and may need
        # much more decay to get as smooth.
        first = _candidate(plan, rows, by_evidence().settings, request)
        if settings.architecture.shape:  # Weights of one sign must be larger to bend.
            first = first.but(alpha=first.settings.alpha / _SHAPED_DECAY)
        best = comparison.best(first, first.larger_decays(), _MARGIN)
        if comparison.beats(Ridge(rows), best):
            best = _decayed(comparison, best)
        return or_plane(plan._replace(settings=best.settings), best)
    if evidence and rows.terms:
        # Derivatives leave little room to overfit, so ridge regression must prove it.
        is_beaten, proposed = comparison.beats(Ridge(rows), evidence), by_evidence()
        if not (is_beaten or evidence.has_strayed):
            return or_plane(proposed, evidence)
        fallback = proposed.settings
        if request.solver is None:
            fallback = with_solver(rows, fallback, ADAM, request)
        best = _decayed(comparison, _candidate(plan, rows, fallback, request))
        if not (evidence.has_strayed or comparison.beats(best, evidence, 0)):
            return or_plane(proposed, evidence)
        if request.solver is None:
            return or_plane(
                plan._replace(settings=request.limited(best.settings)), best
            )
        weighed = proposed.settings.but(max_iter=settings.max_iter)
        return _with(plan._replace(settings=weighed), best, earlier)
    if request.mu is None and Term.INVARIANCE in rows.terms:
        mu = settings.invariance_mu
        if comparison.beats(none := first.but(invariance_mu=0), first):
            weaker = [first.but(invariance_mu=share * mu) for share in (0.1, 0.01)]
            mu = comparison.best(none, weaker, margin=0).settings.invariance_mu
        return plan._replace(settings=settings.but(invariance_mu=mu))
    is_idle = not takes_batches and first.settings.max_iter < _FEWEST_STEPS
    if is_given or ((first.is_costly or is_idle) and not evidence):
        return plan if is_idle else or_plane(plan, first)
    best = _decayed(comparison, first)
    return if_it_wins(best, best) or or_plane(_with(plan, best, earlier), best)


def _candidate(
    plan: Plan, rows: Problem, settings: Settings, request: Request
) -> Training:
    """Return the candidate that stands for a run.

    A full-batch solver overfits where Adam would not, and L-BFGS is the quicker one.
    """
    if settings.solver.takes_batches:
        return Training.shortened(rows, settings, plan.validation)
    run = with_solver(rows, settings, LBFGS, request)
    run = run.but(max_iter=min(run.max_iter, _LBFGS_STEPS))
    return Training(rows, request.limited(run), plan.validation)


def _decayed(comparison: FoldComparison, first: Training) -> Training:
    """Return the best λ. With a free intercept, enough of it leaves the constant."""
    first = first.but(has_free_intercept=True)
    # Where a network interpolates the noise, a little more decay changes nothing.
    best = comparison.best(first, first.larger_decays(), margin=0)
    more, less = best.decay_paths()
    found = comparison.climb(best, more, margin=0)
    return comparison.climb(best, less, margin=_MARGIN) if found is best else found


def _with(plan: Plan, best: Training, earlier: Earlier | None) -> Plan:
    """Return the plan with a candidate's decay."""
    settings = plan.settings.but(
        alpha=best.settings.alpha,
        has_free_intercept=True,
        balance=plan.settings.balance._replace(decay=None),
    )
    if earlier or settings.solver.takes_batches:
        return plan._replace(settings=settings)
    # Under decay, the zero network is a minimum too. This start is near the tested one.
    return plan._replace(settings=settings, start=State(best.thetas[0]))


def _wins(
    comparison: FoldComparison,
    evidence: EvidenceSearch,
    holder: Ensemble | Training,
    network: Training,
) -> bool:
    """Tell whether the evidence is worth a try, and then beats the holder."""
    if (n_rows := len(network.problem)) <= FEW_ROWS:
        return comparison.beats(evidence, holder, _EVIDENCE_MARGIN)
    spread = comparison.predictions(holder).var(axis=0).sum()
    is_exact = 2 * network.training_loss <= _LOW_NOISE * spread
    is_promising = is_exact or network.settings.alpha * n_rows <= _LOW_DECAY
    # Where it wins it does so by far, which one fold can show.
    return is_promising and comparison.beats(evidence, holder, most_folds=1)


def _by_evidence(
    plan: Plan,
    evidence: EvidenceSearch,
    request: Request,
    earlier: Earlier | None,
    rng: np.random.Generator,
) -> Plan:
    settings, ahead = evidence.finished(earlier.state.theta if earlier else None)
    starts_anew = not (ahead or earlier)
    if starts_anew and not settings.solver.takes_batches and request.alpha is None:
        settings = _validated(plan, settings, rng)
    return plan._replace(settings=settings, start=ahead or plan.start)


def _validated(plan: Plan, settings: Settings, rng: np.random.Generator) -> Settings:
    """Test weights that came from a smaller network, which took its misfit for noise.

    They give way to the rule's, or to less decay, if that is clearly better.
    """
    if not (folds := folds_of(plan.problem, rng)[:1]):
        return settings
    comparison = by_loss(plan.problem, settings.architecture, folds)
    proposed, ruled = (
        Training(plan.problem, some, share=0.2) for some in (settings, plan.settings)
    )
    first = comparison.best(proposed, [ruled])
    path = [first.but(alpha=first.settings.alpha / 30**step) for step in (1, 2, 3)]
    return comparison.climb(first, path).settings
