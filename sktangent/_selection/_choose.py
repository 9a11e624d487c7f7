"""From a request to complete settings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._data._problem import Balance, Problem
from .._model._architecture import Architecture
from .._model._heads import Task
from .._training._settings import Settings
from .._training._state import State
from .._training._train import first_state
from ._classes import Candidate, choose_for_classes
from ._findings import Findings, screened
from ._pilot import choose_by_pilot, second_opinion
from ._request import Choices, Earlier, Request, first_of
from ._rules import by_rule, default_contraction, default_solver
from ._screen import Screening
from ._steps import free_fields, stepped, with_default_steps
from ._weights import has_evidence, weigh_by_evidence

# The search for the evidence ends next to the minimum.
_LAST_STEPS = 3


class Plan(NamedTuple):
    """The arguments of `train`."""

    problem: Problem
    settings: Settings
    start: State
    validation: Problem | None


def choose(
    problem: Problem,
    architectures: Sequence[Architecture],
    request: Request,
    seed: int,
    earlier: Earlier | None = None,
) -> tuple[Plan, Findings]:
    """Take what is given, then what an earlier fit chose, and find the rest.

    The first of the architectures is taken, unless the evidence prefers another.
    """
    architecture = architectures[0]
    task, last = architecture.head.task, earlier.choices if earlier else Choices()
    solver = request.solver or ("adam" if request.is_partial else last.solver)
    solver = solver or default_solver(problem, architecture, request)

    def settled(rows: Problem) -> Settings:
        found = _without_trials(rows, architecture, solver, request, earlier)
        return found.but(seed=seed)

    given = problem
    problem = with_default_steps(given, task, solver, request, earlier)
    settings = settled(problem)
    rng, validation = np.random.default_rng(seed), None
    if request.held_out:
        if len(problem) < 2:
            raise ValueError("early_stopping needs two distinct rows; X has 1 sample.")
        problem, validation = problem.split(request.held_out, rng)
    start = earlier.state if earlier else first_state(problem, settings)
    plan, findings = Plan(problem, settings, start, validation), Findings()
    if not _is_free_to_look(problem, settings, request):
        return plan, findings
    is_known = earlier is not None and len(problem) == earlier.n_rows
    if task is Task.CLASSES and not is_known:
        free, stepping = free_fields(given, solver, request), None
        if free and not (problem.source.movers or earlier):
            rows = stepped(problem, 1.0, free)
            stepping = Candidate(rows, settled(rows))
        best, temperature = choose_for_classes(
            Candidate(problem, settings), stepping, validation, request, rng
        )
        rows, settings = best.problem, best.settings
        validation = validation and validation.of_source(rows.source)
        return Plan(rows, settings, start, validation), Findings(
            temperature=temperature
        )
    if not has_evidence(problem, architecture):
        if not is_known:
            plan = plan._replace(
                settings=choose_by_pilot(problem, settings, request, rng)
            )
    elif request.alpha is None or (request.mu is None and problem.terms):
        is_new = earlier is None and validation is None
        rescales = is_new and architecture.head.activation == "identity"
        problem, screening, findings = screened(problem, rescales)
        plan = plan._replace(problem=problem)
        if not is_known:
            plan = _by_evidence(plan, architectures, request, screening, earlier, rng)
    return plan, findings


def _by_evidence(
    plan: Plan,
    architectures: Sequence[Architecture],
    request: Request,
    screening: Screening | None,
    earlier: Earlier | None,
    rng: np.random.Generator,
) -> Plan:
    theta = earlier.state.theta if earlier else None
    settings, ahead = weigh_by_evidence(
        plan.problem, plan.settings, architectures, request, screening, theta
    )
    if settings.solver == "lbfgs" and not (ahead or earlier) and request.alpha is None:
        settings = second_opinion(plan.problem, settings, plan.settings, rng)
    if settings.solver == "gauss-newton" and not request.max_iter:
        settings = settings.but(max_iter=_LAST_STEPS)
    return plan._replace(settings=settings, start=ahead or plan.start)


def _is_free_to_look(problem: Problem, settings: Settings, request: Request) -> bool:
    """Tell whether time may go into other runs than the one that was asked for."""
    least = {"lbfgs": 100, "gauss-newton": 10}.get(settings.solver, math.inf)
    is_counted = request.max_iter is not None and request.max_iter < least
    is_exempt = (
        request.is_partial or settings.solver == "sgd" or problem.source.Y is None
    )
    return not (is_counted or is_exempt)


def _without_trials(
    problem: Problem,
    architecture: Architecture,
    solver: str,
    request: Request,
    earlier: Earlier | None,
) -> Settings:
    last = earlier.choices if earlier else Choices()
    rule = by_rule(problem, architecture, solver, request)
    if solver != last.solver:
        # Larger steps would undo a converged fit.
        is_converged = last.solver not in (None, "adam", "sgd")
        last = last._replace(rate=1e-4 if is_converged else None, max_iter=None)
    if solver != "lbfgs":
        last = last._replace(max_iter=None)
    contraction = first_of(request.contraction, last.contraction)
    settings = rule.but(
        alpha=first_of(request.alpha, last.alpha, rule.alpha),
        mu=first_of(request.mu, last.mu, rule.mu),
        invariance_mu=first_of(request.mu, last.invariance_mu, rule.invariance_mu),
        contraction=default_contraction(problem)
        if contraction is None
        else contraction,
        balance=_kept_balance(problem, request, solver, earlier),
        rate=first_of(request.rate, last.rate, rule.rate),
        schedule=request.schedule or rule.schedule,
        max_iter=request.max_iter or last.max_iter or rule.max_iter,
        tol=first_of(request.tol, rule.tol),
        patience=request.patience or rule.patience,
    )
    anneals = settings.takes_batches and settings.schedule == "cosine"
    if request.is_partial:
        settings = settings.but(max_iter=1, tol=None)
        if anneals:  # The end is unknown, so no cosine can aim at it.
            n_steps = earlier.state.n_steps if earlier and request.rate is None else 0
            return settings.but(schedule="constant", fading=math.sqrt(1 + n_steps / 40))
    # While a cosine is high the loss stalls, and its fall comes at the end.
    if anneals and not (request.held_out or request.patience) and request.tol is None:
        return settings.but(tol=None)
    return settings


def _kept_balance(
    problem: Problem, request: Request, solver: str, earlier: Earlier | None
) -> Balance:
    """Return as much of the earlier balance as suits these pairs."""
    if earlier is None:
        return Balance()
    pairs, sets = earlier.balance.pairs, problem.source.tangents
    shapes = [some.targets.shape[1:] for some in sets if some.targets is not None]
    suits = pairs is not None and [pairs.shape] == shapes and request.mu is None
    keeps_decay = solver == "gauss-newton" and request.alpha is None
    return Balance(
        earlier.balance.values,
        pairs if suits else None,
        earlier.balance.decay if keeps_decay else None,
    )
