"""From a request to complete settings: list candidates, and let unseen rows decide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._data._problem import Problem
from .._data._source import Term
from .._data._splitter import folds_of, split_off, with_groups
from .._inference._precisions import saturated, with_unit_weight
from .._inference._screening._findings import Findings, screened
from .._inference._screening._screen import Scope
from .._model._architecture import Architecture
from .._model._heads import Task
from ._blend import blend_of
from ._context import BUDGET, Context, Learner
from ._evidence import by_evidence
from ._halving import Trials
from ._linear import linear_model
from ._networks import Training, limit_length, small_network, usual_network
from ._paired import lead_in_loss
from ._plan import Plan
from ._request import Earlier, Request, first_of
from ._rules import usual_solver
from ._scorer import Scorer
from ._steps import with_default_steps

# Each gives the candidates of one kind. Without folds, the first candidate is taken.
PROPOSERS: Sequence[Callable[[Context], Sequence[Learner]]] = (
    by_evidence,
    usual_network,
    small_network,
    linear_model,
)
# On few rows, even values alone are worth a measure of their noise.
_MAX_ROWS_FOR_PILOT_NOISE = 120
# To drop what the user knows takes this lead. Slopes that the screening doubts have the
# second, as do those of labels, which say nothing of how sure their rows are.
_DISBELIEF, _SUSPICION = 1.5, -1.0
# An error below this share of a deviation is no reason to drop it.
_MIN_ERROR = 3e-3
# The shares of an invariance that are tried once it has lost.
_WEAKER = 0.1, 0.01
# Without tangents, a candidate that costs over this share of the budget is tried only
# if another predicts to this share of the variance.
_EXPENSIVE, _LOW_NOISE = 0.1, 0.02


def choose(
    problem: Problem,
    of_sizes: Callable[[tuple[int, ...]], Architecture],
    request: Request,
    seed: int,
    earlier: Earlier | None = None,
) -> tuple[Plan, Findings]:
    """Take what is given, then what an earlier fit chose, and find the rest."""
    given, probe = problem, of_sizes((1,))
    head, rng = probe.head, np.random.default_rng(seed)
    if head.is_normal and not request.is_partial:
        problem = with_unit_weight(problem)
        # A given λ is relative to the weights as they are.
        problem = saturated(problem) if request.alpha is None else problem
    solver = usual_solver(probe, request, earlier)
    problem = with_default_steps(problem, head.task, solver, request, earlier)
    is_fixed = request.is_partial or request.is_settled(problem)
    is_fixed |= not solver.is_adaptive
    validation, screening, findings = None, None, Findings()
    if head.task is Task.VALUES and not request.is_partial:
        weighs = head.is_normal and not is_fixed
        measures = weighs and request.effort == 1
        measures &= bool(problem.terms) or len(problem) <= _MAX_ROWS_FOR_PILOT_NOISE
        scope = Scope(request.outliers, weighs, request.mu is None, measures)
        rescale = None if earlier else head.scale
        problem, screening, findings = screened(problem, scope, rescale)
    if request.held_out:
        problem, validation = split_off(problem, request.held_out, rng)
    shared = validation, request, of_sizes
    context = Context(problem, problem, *shared, solver, seed, earlier, screening)
    plan = context.plan(context.settings(solver, context.architecture))
    if earlier:
        # A distilled network has no λ of its own to go on with.
        has_chosen = first_of(request.alpha, earlier.choices.alpha) is not None
        is_fixed |= has_chosen and len(problem) == earlier.n_rows
        # Folds start anew, so short ones would say nothing about a trained network.
        is_fixed |= request.effort < 1
    if is_fixed or head.task is Task.RECONSTRUCTION:
        return plan, findings
    rows, folds = problem, []
    if request.has_choice(problem):
        rows = with_groups(problem).expanded()
        folds = folds_of(rows, rng)
    context = replace(context, rows=rows, solver=usual_solver(probe, request, None))
    if not folds:
        return _proposed(context)[0].plan() or plan, findings
    folds = folds[: max(round(request.effort * len(folds)), 2)]
    scorer = Scorer(rows, context.architecture, folds)
    lead = partial(lead_in_loss, resolution=scorer.resolution)
    trials = Trials(folds, scorer.losses, scorer.weights, lead, BUDGET)
    winner, chosen = _winner(context, trials, scorer)
    if chosen:
        findings = findings._replace(
            temperature=scorer.temperature(winner, trials),
            shifts=scorer.shifts(winner, trials),
            is_constant=scorer.is_constant(winner, trials),
        )
        weights = getattr(winner, "members", {winner: 1.0})
        return chosen._replace(trials=trials.results(weights)), findings
    # The fit starts again, as if it had never had what the rows have refuted.
    kinds = winner.context.dropped
    plan, found = choose(given.without(*kinds), of_sizes, request, seed, earlier)
    run, source = plan.settings, plan.problem.source
    run = run.but(mu=run.mu * (Term.TARGETS in source.terms))
    run = run.but(invariance_mu=run.invariance_mu * source.is_invariant)
    if head.task is Task.VALUES and Term.TARGETS in kinds:
        found = found._replace(doubted=findings.doubted, is_refuted=True)
        found = found._replace(is_jacobian=findings.is_jacobian)
    return plan._replace(settings=run, trials=trials.results({}) + plan.trials), found


def _proposed(context: Context) -> list[Learner]:
    return [one for propose in PROPOSERS for one in propose(context)]


def _doubts(context: Context) -> list[Learner]:
    """Return the candidates without the derivatives, the invariance, or both."""
    source, head, found = context.rows.source, context.architecture.head, []
    # A run that is cut short has not yet gained what derivatives of values give.
    is_fair = context.request.effort == 1 or head.task is Task.CLASSES
    is_fair &= not context.request.trusts_slopes
    kinds = [Term.TARGETS] * (Term.TARGETS in source.terms and is_fair)
    kinds += [Term.INVARIANCE] * source.is_invariant
    is_doubted = context.screening and context.screening.is_doubted.any()
    is_suspect = bool(is_doubted) or head.task is Task.CLASSES
    extra_loss = head.n_outputs * _MIN_ERROR**2 / 2
    for some in [(kind,) for kind in kinds] + [(*kinds,)] * (len(kinds) > 1):
        rows, validation = context.rows.without(*some), context.validation
        validation = validation and validation.without(*some)
        lesser = replace(context, problem=rows, rows=rows, validation=validation)
        lesser = replace(lesser, screening=None, dropped=some)
        handicap = _SUSPICION if is_suspect and some == (Term.TARGETS,) else _DISBELIEF
        marks: Any = {"family": "doubt", "handicap": handicap, "extra_loss": extra_loss}
        found += [
            replace(one, is_baseline=False, **marks)
            for one in _proposed(lesser)
            if one.family == "usual" or one.cost() <= _EXPENSIVE * BUDGET
        ]
    return found


def _winner(
    context: Context, trials: Trials[Any], scorer: Scorer
) -> tuple[Any, Plan | None]:
    """Return the best candidate and its plan, which one that drops pairs has not."""
    first, *rest = _proposed(context)
    doubts = _doubts(context) if context.request.mu is None else []
    candidates = [first, *rest[:1], *doubts, *rest[1:]]
    is_expensive = first.cost() > _EXPENSIVE * BUDGET
    if first.family == "evidence" and is_expensive and not context.rows.terms:
        trials.budget = max(trials.budget, rest[0].cost())
        noise = 2 * trials.losses(trials.race(rest)[0], 1).mean()
        candidates = candidates if noise <= _LOW_NOISE * scorer.spread else rest
    while True:
        trials.budget = max(trials.budget, 2.5 * candidates[0].cost())
        alive = trials.race(candidates)
        if Term.INVARIANCE in alive[0].context.dropped:  # Less of it may yet help.
            usual = usual_network(context)[0]
            weaker = [usual.with_invariance(share, share) for share in _WEAKER]
            alive = trials.race([alive[0], *weaker])
        if blend := blend_of(trials, alive, scorer.training_losses, scorer.resolution):
            # It averages the folds' networks, so it stands for those.
            alive = [*(one for one in alive if not isinstance(one, Training)), blend]
        for one in trials.ranked(alive, min(map(trials.n_folds, alive))):
            if one.context.dropped:
                return one, None
            if type(one) is Training:
                limit_length(one, trials)
            if plan := one.plan():
                return one, plan
        candidates = [one for one in candidates if one.family != alive[0].family]
