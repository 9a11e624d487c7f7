"""Decide which fields take finite steps, and which give tangents."""

from __future__ import annotations

from .._data._problem import Problem
from .._invariance import MovingField, insists_on_steps, method_of
from .._model._heads import Task
from .._training._solvers import Solver
from .._utils._warning import warn
from ._request import Earlier, Request


def stepped(problem: Problem, scale: float, autos: list[MovingField]) -> Problem:
    """Return the problem with steps by the fields that insist, and by some others."""
    fields = problem.source.fields
    movers = [
        field
        for field in fields
        if isinstance(field, MovingField)
        and (insists_on_steps(field) or any(field is other for other in autos))
    ]
    if not movers:
        return problem
    rest = [
        field
        for field in fields
        if method_of(field) == "both" or all(field is not one for one in movers)
    ]
    return problem.of_source(problem.source.stepping(movers, scale, rest))


def free_fields(
    problem: Problem, solver: Solver, request: Request
) -> list[MovingField]:
    """Return the fields whose method is left to us. A given μ asks for tangents."""
    if not (solver.takes_batches and solver.is_adaptive) or request.mu is not None:
        return []
    fields = problem.source.fields
    return [f for f in fields if isinstance(f, MovingField) and f.method == "auto"]


def with_default_steps(
    problem: Problem,
    task: Task,
    solver: Solver,
    request: Request,
    earlier: Earlier | None,
) -> Problem:
    """Return the problem with the steps that are taken before any cross-validation."""
    if not solver.takes_batches:
        if any(map(insists_on_steps, problem.source.fields)):
            warn(
                f"solver={solver.name!r} needs the same rows at each iteration, so the "
                "invariance takes no steps and gives its tangents. Use solver='adam', "
                "or method='tangents'."
            )
        return problem
    free = free_fields(problem, solver, request) if task is Task.CLASSES else []
    safe = [field for field in free if field._is_global]
    if earlier is None:
        return stepped(problem, 1.0, safe)
    if earlier.step_scale:
        return stepped(problem, earlier.step_scale, safe or free)
    was_dropped = request.mu is None and earlier.choices.invariance_mu == 0
    return problem if was_dropped else stepped(problem, 1.0, [])
