"""From a request to complete settings: list the candidates, and let unseen rows decide."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data._problem import Problem
from .._data._source import Term
from .._data._splitter import Splitter, with_groups
from .._inference._precisions import saturated, with_unit_weight
from .._inference._screening._findings import Findings, screened
from .._inference._screening._screen import Scope
from .._model._architecture import Architecture
from .._model._heads import Task
from ..engine._layer import Array
from ._blend import blend_of
from ._context import BUDGET, Context, Learner, Model
from ._evidence import by_evidence
from ._halving import Trials
from ._judge import Judge
from ._linear import linear_model
from ._networks import small_network, usual_network
from ._plan import Plan
from ._request import Earlier, Request, first_of
from ._rules import newton_sizes, usual_solver
from ._steps import with_default_steps

K = lambda name, default: float(os.environ.get(name, default))

# Each gives the candidates of one kind. Without folds, the first candidate is taken.
PROPOSERS = by_evidence, usual_network, small_network, linear_model
# With fewer rows than these, nothing is cross-validated: labels, and real values.
FEWEST_LABELS, _FEWEST_VALUES = 10, 5
# More rows in a fold would tell little more, and be missed in training.
_N_FOLDS, _FOLD_ROWS = 5, 2000
# On so few rows, even values alone are worth a measure of their noise.
_FEW_ROWS = 120
# To drop what the user knows takes this lead, and an error of this share of a deviation.
_DISBELIEF, _LEAST_ERROR = 1.5, 3e-3
# A label says nothing of how sure its row is, so its slopes must prove their worth.
_SLOPES_OF_LABELS = -1.0


@dataclass(eq=False)
class Without(Learner):
    """A candidate on the rows without some `kinds` of pairs."""

    inner: Learner
    kinds: tuple[Term, ...]

    @property
    def description(self) -> str:
        names = {Term.TARGETS: "derivatives", Term.INVARIANCE: "invariance"}
        return f"{self.inner.description}, no {' or '.join(map(names.__getitem__, self.kinds))}"

    @property
    def cost(self) -> float:
        return self.inner.cost

    def fitted(self, kept: Array) -> Model | None:
        return self.inner.fitted(kept)

    def plan(self) -> None:
        """Return none: the fit starts again on those rows, as if it had no more."""


def _without(context: Context, kinds: tuple[Term, ...]) -> list[Learner]:
    problem, validation = context.problem, context.validation
    lesser = replace(
        context,
        problem=problem.without(*kinds),
        validation=validation and validation.without(*kinds),
        screening=None,
    )
    head = context.architecture.head
    is_doubted = context.screening is not None and context.screening.is_doubted.any()
    is_slopes = kinds == (Term.TARGETS,) and (is_doubted or head.task is Task.CLASSES)
    usual = usual_network(context)[0]
    options: Any = {
        # If it overtakes the usual network, that may only need less of an invariance.
        "family": usual.family,
        "follow_ups": usual.weakened() if Term.INVARIANCE in kinds else [],
        "handicap": _SLOPES_OF_LABELS if is_slopes else K("HD", _DISBELIEF),
        "misfit": head.n_outputs * _LEAST_ERROR**2 / 2,
    }
    # The folds name the rows as they are, with no repeats set apart.
    vars(lesser)["rows"] = lesser.problem
    found = [one for propose in PROPOSERS for one in propose(lesser)]
    return [
        Without(lesser, one, kinds, **options)
        for one in found
        if one.cost <= K("WB", 0.1) * BUDGET or one.family == "usual"
    ]


def candidates_for(context: Context) -> list[Learner]:
    """Return the candidates of each kind, with and without what the user knows."""
    first, *rest = [one for propose in PROPOSERS for one in propose(context)]
    source, doubts = context.problem.source, []
    kinds = [Term.TARGETS] * (Term.TARGETS in source.terms)
    kinds += [Term.INVARIANCE] * source.is_invariant
    if context.request.mu is None:
        for some in [(kind,) for kind in kinds] + [(*kinds,)] * (len(kinds) > 1):
            doubts += _without(context, some)
    if (
        first.family == "evidence"
        and not source.terms
        and first.cost > K("EB", 0.05) * BUDGET
    ):
        rest[0].follow_ups = (first,)
        return [*rest, *doubts]
    return [first, *rest[:1], *doubts, *rest[1:]]


def _folds(rows: Problem, rng: np.random.Generator) -> list[Array]:
    is_labelled, splitter = rows.source.strata is not None, Splitter.of(rows)
    labels = splitter.groups[splitter.groups >= 0]
    count = len(np.unique(labels) if rows.groups is None else labels)
    count = min(count, round(rows.n_values)) if is_labelled else count
    if count < (FEWEST_LABELS if is_labelled else _FEWEST_VALUES):
        return []
    return splitter.folds(max(_N_FOLDS, math.ceil(count / _FOLD_ROWS)), rng, _N_FOLDS)


def _context(
    given: Problem,
    of_sizes: Callable[[tuple[int, ...]], Architecture],
    request: Request,
    seed: int,
    earlier: Earlier | None,
) -> tuple[Context, Findings]:
    """Weigh, screen and group the rows, and set aside any for early stopping."""
    head = (probe := of_sizes((1,))).head
    if head.is_normal and not request.is_partial:
        given = with_unit_weight(given)
        if request.alpha is None:  # A given λ is relative to the weights as they are.
            given = saturated(given)
    solver = usual_solver(probe, request, earlier)
    problem = with_default_steps(given, head.task, solver, request, earlier)
    validation, screening, findings = None, None, Findings()
    if head.task is Task.VALUES and not request.is_partial:
        weighs = (
            head.is_normal and solver.is_adaptive and not request.is_settled(problem)
        )
        is_likely = bool(problem.terms) or len(problem) <= _FEW_ROWS
        measures = weighs and is_likely and request.effort == 1
        scope = Scope(request.outliers, weighs, weighs or request.mu is None, measures)
        problem, screening, findings = screened(
            problem, scope, None if earlier else head.scale
        )
    if request.held_out:
        splitter = Splitter.of(problem := with_groups(problem))
        if (
            problem.weights is not None
        ):  # Both parts need their share of the heavy rows.
            splitter = splitter._replace(levels=problem.weights)
        (held,) = splitter.holdouts(request.held_out, np.random.default_rng(seed))
        if not len(held):
            raise ValueError("early_stopping needs two distinct rows; X has 1 sample.")
        kept = np.delete(np.arange(len(problem)), held)
        problem, validation = problem.subset(kept), problem.subset(held)
    parts = request, of_sizes, solver, seed, earlier, screening
    return Context(problem, validation, *parts), findings


def choose(
    given: Problem,
    of_sizes: Callable[[tuple[int, ...]], Architecture],
    request: Request,
    seed: int,
    earlier: Earlier | None = None,
) -> tuple[Plan, Findings]:
    """Take what is given, then what an earlier fit chose, and find the rest."""
    context, findings = _context(given, of_sizes, request, seed, earlier)
    problem, solver, usual = context.problem, context.solver, context.architecture
    if solver.has_curvature:
        usual = of_sizes(newton_sizes(problem, usual))
    is_fixed = (
        request.is_partial or not solver.is_adaptive or request.is_settled(problem)
    )
    if earlier:
        # A distilled network has no λ of its own to go on with.
        has_chosen = first_of(request.alpha, earlier.choices.alpha) is not None
        # Folds start anew, so short ones would say nothing about a trained network.
        is_fixed |= request.effort < 1 or (
            has_chosen and len(problem) == earlier.n_rows
        )
    if is_fixed or usual.head.task is Task.RECONSTRUCTION:
        return context.plan(context.settings(solver, usual)), findings
    solver = usual_solver(usual, request, None)
    context, folds = replace(context, solver=solver), []
    if request.has_choice(problem):
        context = replace(
            context, problem=with_groups(problem) if K("GROUPS", 1) else problem
        )
        folds = _folds(context.rows, np.random.default_rng(seed))
    if not folds or K("NOCV", 0):
        first = next(one for propose in PROPOSERS for one in propose(context))
        return first.plan(), findings
    candidates = candidates_for(context)
    judge = Judge(context.rows, usual, folds)
    budget = max(K("BU", 1) * BUDGET, 2.5 * candidates[0].cost)
    trials = Trials(folds, judge.losses, judge.weights, judge.resolution, budget)
    barred: list[Learner] = []
    while True:
        winner = _winner(trials, candidates, barred, judge)
        if isinstance(winner, Without):
            return _anew(given, context, winner, trials, findings)
        if plan := winner.plan():
            break
        barred.append(winner)
        trials.budget = max(trials.budget, budget / 2)
    findings = findings._replace(temperature=judge.temperature(winner, trials))
    findings = findings._replace(is_constant=judge.is_constant(winner, trials))
    return plan._replace(trials=trials.results(winner.shares)), findings


def _winner(
    trials: Trials[Learner],
    candidates: Sequence[Learner],
    barred: Sequence[Learner],
    judge: Judge,
) -> Learner:
    """Return the best of the candidates that last, or their blend."""
    alive, _ = trials.race(candidates, barred)
    if blend := blend_of(candidates[0].context, trials, alive, judge.training_losses):
        # It stands for its members, whose folds it averages.
        alive = [
            blend,
            *(
                one
                for one in alive
                if one not in blend.members
                or one.family == "evidence"
                or blend.handicap
            ),
        ]
    return trials.ranked(alive, min(map(trials.n_folds, alive)))[0]


def _anew(
    given: Problem,
    context: Context,
    winner: Without,
    trials: Trials[Learner],
    findings: Findings,
) -> tuple[Plan, Findings]:
    """Choose again, without what the rows have refuted."""
    request, kinds = context.request, winner.kinds
    plan, found = choose(
        given.without(*kinds), context.of_sizes, request, context.seed, context.earlier
    )
    source, settings = plan.problem.source, plan.settings
    settings = settings.but(
        mu=settings.mu * (Term.TARGETS in source.terms),
        invariance_mu=settings.invariance_mu * source.is_invariant,
    )
    columns = trials.results({})
    for name, more in (plan.trials or {}).items():
        columns[name] = (
            columns[name] + more
            if isinstance(more, list)
            else np.append(columns[name], more)
        )
    is_values = settings.architecture.head.task is Task.VALUES
    found = found._replace(
        doubted=findings.doubted,
        is_jacobian=findings.is_jacobian,
        is_refuted=found.is_refuted or (is_values and Term.TARGETS in kinds),
    )
    return plan._replace(settings=settings, trials=columns), found
