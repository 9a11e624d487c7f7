"""From a request to complete settings."""

from __future__ import annotations

import copy

import numpy as np

from .._data._problem import Balance, Problem
from .._inference._functionals import split
from .._inference._precisions import saturated, with_unit_weight
from .._inference._screening._findings import Findings, screened
from .._inference._screening._screen import Scope, Screening
from .._model._architecture import Architecture
from .._model._heads import Task
from .._training._settings import Settings
from .._training._solvers import ADAM
from .._training._train import first_state
from ._classes import blend_temperature, choose_for_classes, derivatives_harm
from ._ensemble import Ensemble, can_blend
from ._folds import Training, by_loss, folds_of
from ._plan import Plan
from ._request import Choices, Earlier, Request, first_of
from ._rules import default_solver, settings_before_validation
from ._steps import free_fields, stepped, with_default_steps
from ._values import FEW_ROWS, choose_for_values
from ._weights import evidence_budget


def choose(
    given: Problem,
    architecture: Architecture,
    request: Request,
    seed: int,
    earlier: Earlier | None = None,
) -> tuple[Plan, Findings]:
    """Take what is given, then what an earlier fit chose, and find the rest."""
    task, last = architecture.head.task, earlier.choices if earlier else Choices()
    if architecture.head.is_normal and not request.is_partial:
        given = with_unit_weight(given)
        if request.alpha is None:  # A given λ is relative to the weights as they are.
            given = saturated(given)
    solver = request.solver or (ADAM if request.is_partial else last.solver)
    solver = solver or default_solver(given, architecture, request)
    problem = with_default_steps(given, task, solver, request, earlier)
    rng, screening, findings = np.random.default_rng(seed), None, Findings()
    settings = settings_before_validation(
        problem, architecture, solver, request, earlier
    ).but(seed=seed)
    is_fixed = (
        request.is_partial or not solver.is_adaptive or task is Task.RECONSTRUCTION
    )
    if task is Task.VALUES and not request.is_partial:
        scope = _scope(problem, settings, request)
        rescale = None if earlier else architecture.head.scale
        problem, screening, findings = screened(problem, scope, rescale)
        if findings.doubted and not scope.reweighs:
            settings = settings.but(balance=_distrusting(screening, problem))
    validation = None
    if request.held_out:
        if len(problem) < 2:
            raise ValueError("early_stopping needs two distinct rows; X has 1 sample.")
        problem, validation = problem.split(request.held_out, rng)
    start = earlier.state if earlier else first_state(problem, settings)
    plan = Plan(problem, settings, start, validation)
    is_known = earlier is not None and len(problem) == earlier.n_rows
    # A distilled network has no λ of its own to go on with.
    has_chosen = is_known and first_of(request.alpha, last.alpha) is not None
    # Folds start anew, so short ones would say nothing about a trained network.
    if is_fixed or has_chosen or (earlier and request.effort < 1):
        return plan, findings
    if task is Task.VALUES:
        return choose_for_values(plan, request, screening, earlier, rng), findings
    if request.mu is None and not earlier and derivatives_harm(plan, request, rng):
        plan, findings = choose(_without_targets(given), architecture, request, seed)
        rest = plan.settings.invariance_mu * bool(plan.problem.terms)
        return plan._replace(
            settings=plan.settings.but(mu=0.0, invariance_mu=rest)
        ), findings
    rows = problem.expanded()
    blends = request.alpha is None and can_blend(rows, architecture, request)
    if blends and (folds := folds_of(rows, rng)):
        comparison = by_loss(rows, architecture, folds)
        ensemble = Ensemble.of(comparison, rows, settings, request.effort)
        plan = plan.learning(ensemble, request, earlier, rng)
        return plan, Findings(temperature=blend_temperature(ensemble))
    free, stepping = free_fields(given, solver, request), None
    if free and not (problem.source.movers or earlier):
        moved = stepped(rows, 1.0, free)
        ruled = settings_before_validation(moved, architecture, solver, request, None)
        stepping = Training.shortened(moved, ruled.but(seed=seed), validation)
    first = Training.shortened(rows, settings, validation)
    best, temperature = choose_for_classes(first, stepping, request, rng)
    source = best.problem.source
    validation = validation and validation.of_source(source)
    start = start if earlier else first_state(problem, best.settings)
    plan = Plan(problem.of_source(source), best.settings, start, validation)
    return plan, Findings(temperature=temperature)


def _without_targets(problem: Problem) -> Problem:
    source = copy.copy(problem.source)
    source.tangents = [some for some in source.tangents if some.targets is None]
    return Problem(source, problem.index, problem.weights)


def _scope(problem: Problem, settings: Settings, request: Request) -> Scope:
    """Return what a regressor needs of its screening."""
    is_open = request.alpha is None or (request.mu is None and bool(problem.terms))
    has_search = evidence_budget(problem, settings, request) is not None
    weighs = is_open and has_search and settings.solver.is_adaptive
    is_likely = bool(problem.terms) or len(problem) <= FEW_ROWS
    return Scope(
        request.outliers,
        reweighs=weighs,
        doubts=weighs or request.mu is None,
        measures_noise=weighs and is_likely and request.effort == 1,
    )


def _distrusting(screening: Screening | None, problem: Problem) -> Balance:
    """Return the balance that all but drops the derivatives which are doubted."""
    assert screening is not None
    count = problem.source.tangents[0].shape[1]
    return Balance(
        pairs=np.where(split(screening.is_doubted).derivatives[:count], 1e-6, 1.0)
    )
