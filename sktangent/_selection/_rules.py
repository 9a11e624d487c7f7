"""The rules for settings left on "auto", before any look at the errors."""

from __future__ import annotations

import math
from collections.abc import Callable

from .._data._neighbours import neighbour_distance
from .._data._problem import Balance, Problem
from .._data._source import Term
from .._inference._budget import WHITENED_PARAMETERS
from .._invariance import insists_on_steps
from .._model._architecture import Architecture
from .._model._heads import Task
from .._model._signs import n_kinds
from .._training._objective import row_cost
from .._training._settings import Settings
from .._training._solvers import ADAM, SOAP, Solver
from ._request import Choices, Earlier, Request, first_of

_NEWTON_WIDTH, _SMALL_WIDTH, _SHAPED_WIDTH = 20, 32, 30
# "auto" decays by this over the number of rows.
_DECAY = 0.1
# A stream repeats rows, so its count says little beyond this and its largest batch.
_STREAM_DISTINCT_ROWS = 50


def usual_architecture(
    problem: Problem, of_sizes: Callable[[tuple[int, ...]], Architecture]
) -> Architecture:
    """Return the network of the usual sizes. One of any size shows its kind."""
    return of_sizes(_default_sizes(problem, of_sizes((1,))))


def _default_sizes(problem: Problem, like: Architecture) -> tuple[int, ...]:
    """Return the usual hidden sizes of a network like this one."""
    d, head = like.n_features, like.head
    if like.shape:  # Its units have roles, so a layer needs more.
        return (_SHAPED_WIDTH * n_kinds(like.shape),) * 3
    if head.task is Task.CLASSES:
        # The user's layers have made the features.
        return (128,) if like.input_layers else (64, 64) if d <= 32 else (128, 128)
    width = 32 if len(problem) <= 2000 else 64
    return max(width, min(2 * d, 128)), width, max(width, min(2 * head.n_outputs, 128))


def small_sizes(usual: Architecture) -> tuple[int, ...]:
    """Return those for noisy data."""
    width = min(max(_SMALL_WIDTH, 4 * usual.head.n_outputs), 4 * _SMALL_WIDTH)
    return (width * (n_kinds(usual.shape) if usual.shape else 1),) * 2


def newton_sizes(usual: Architecture) -> tuple[int, ...]:
    """Return those for Gauss–Newton. The first is as wide as its curvature allows."""
    if usual.shape:
        return usual.sizes
    d, width = usual.n_inputs, _NEWTON_WIDTH
    later = (width + 1) * (2 * width + usual.head.n_outputs) + width
    room = (WHITENED_PARAMETERS - later) // (d + 1 + width)
    return max(min(2 * d, 64, room), width), *[width] * 3


def usual_solver(
    like: Architecture, request: Request, earlier: Earlier | None
) -> Solver:
    """Return the solver that is given, or an earlier fit's, or the one for batches."""
    last = earlier and earlier.choices.solver
    if request.is_partial:
        return request.solver or (SOAP if last is SOAP else ADAM)
    if last and not last.takes_batches and (request.rate or request.names_batches):
        last = None
    return request.solver or last or (SOAP if like.head.task is Task.VALUES else ADAM)


def lbfgs_iterations(n_rows: int, cost: float) -> int:
    """Return the length of an L-BFGS run: a few seconds' work, within bounds."""
    # SciPy's own work in an iteration is about that of 200 rows.
    return round(min(max(8e9 / ((n_rows + 200) * cost), 1000), 5000))


def by_rule(
    problem: Problem, architecture: Architecture, solver: Solver, request: Request
) -> Settings:
    """Return the settings that follow from the sizes of the data and the network."""
    n_rows, cost, source = len(problem), row_cost(problem, architecture), problem.source
    # Derivatives leave a network little room to overfit, so it pays to train for long.
    has_targets, task = Term.TARGETS in problem.terms, architecture.head.task
    is_surrogate = has_targets or (solver is SOAP and task is Task.VALUES)
    is_lightly_decayed = has_targets or task is Task.RECONSTRUCTION
    settings = Settings(
        architecture,
        solver,
        max_iter=lbfgs_iterations(n_rows, cost),
        alpha=1e-5 if is_lightly_decayed else _DECAY / problem.n_values,
        is_fisher=request.is_fisher and Term.INVARIANCE in problem.terms,
        rate=(1e-2 if is_surrogate else 3e-3) if solver.is_adaptive else 3e-2,
        momentum=request.momentum,
        batch_size=n_rows,
        tol=1e-3,
        patience=100,
    )
    if settings.is_fisher:
        # The penalty fades where probabilities saturate, so it has to act before then.
        # Beside steps along the same field, it has less to do.
        is_helped = any(map(insists_on_steps, source.fields)) and bool(source.movers)
        if not (solver.is_adaptive and is_helped):
            strength = 15.0 if solver.is_adaptive else 1.0
            settings = settings.but(invariance_mu=strength, rate=settings.rate / 3)
    if solver.has_curvature:
        return settings.but(max_iter=100, patience=10)
    if not settings.solver.takes_batches:
        return settings
    least = (64 if is_surrogate else 32) if solver.is_adaptive else 200
    n_steps = 1000
    if source.movers:
        # Each visit shows a new row, so a long run goes on gaining.
        n_steps = min(max(round(8 * problem.n_values), n_steps), 4000)
        if solver.is_adaptive and not (architecture.input_layers or settings.is_fisher):
            least, n_steps = 64, max(1000, n_steps * 3 // 4)
            settings = settings.but(rate=max(settings.rate, 6e-3))
    batch_size = min(request.batch_size or min(max(n_rows // 256, least), 512), n_rows)
    steps = math.ceil(n_rows / batch_size)
    epochs = max(50 if settings.is_fisher else 100, math.ceil(n_steps / steps))
    if is_surrogate:
        epochs = max(epochs, min(1000, round(3e10 / (n_rows * cost))))
    return settings.but(
        batch_size=batch_size,
        max_iter=min(epochs, max(10, 40_000 // steps)),
        tol=1e-4,
        patience=max(10, math.ceil(200 / steps)),
    )


def default_contraction(problem: Problem) -> float:
    """Return a contraction that acts like input noise as wide as the data's gaps."""
    source = problem.source
    gap = neighbour_distance(source.X, problem.index) / source.inputs.scale[0]
    return float(gap**2 / 30)


def stream_choices(
    choices: Choices, n_batch: int, n_before: int, n_seen: int
) -> Choices:
    """Return a stream's choices, less what its small start got wrong.

    It had seen `n_before` rows, and with this batch of `n_batch` has seen `n_seen`.
    """
    alpha = _DECAY / max(n_batch, min(n_seen, _STREAM_DISTINCT_ROWS))
    if choices.alpha is not None and choices.alpha > 2 * alpha:
        choices = choices._replace(alpha=alpha)
    return (
        choices._replace(contraction=None)
        if n_before < _STREAM_DISTINCT_ROWS
        else choices
    )


def settings_before_validation(
    problem: Problem,
    architecture: Architecture,
    solver: Solver,
    request: Request,
    earlier: Earlier | None,
) -> Settings:
    """Return what is given, else what an earlier fit chose, else the rule's."""
    last = earlier.choices if earlier else Choices()
    rule = by_rule(problem, architecture, solver, request)
    if solver != last.solver:
        # Larger steps would undo a converged fit.
        is_converged = last.solver and not last.solver.takes_batches
        last = last._replace(rate=1e-4 if is_converged else None, max_iter=None)
    if not solver.keeps_length:
        last = last._replace(max_iter=None)
    contraction = first_of(request.contraction, last.contraction)
    if contraction is None:
        contraction = default_contraction(problem)
    settings = rule.but(
        alpha=first_of(request.alpha, last.alpha, rule.alpha),
        has_free_intercept=request.alpha is None and last.has_free_intercept,
        mu=first_of(request.mu, last.mu, rule.mu),
        invariance_mu=first_of(request.mu, last.invariance_mu, rule.invariance_mu),
        contraction=contraction,
        shrinkage=last.shrinkage * (request.alpha is None and solver is last.solver),
        balance=_kept_balance(problem, request, solver, earlier),
        rate=first_of(request.rate, last.rate, rule.rate),
        schedule=request.schedule or rule.schedule,
        max_iter=request.max_iter or last.max_iter or rule.max_iter,
        tol=first_of(request.tol, rule.tol),
        patience=request.patience or rule.patience,
    )
    anneals = settings.solver.takes_batches and settings.schedule == "cosine"
    if request.is_partial:
        settings = settings.but(max_iter=1, tol=None)
        if anneals:  # The end is unknown, so no cosine can aim at it.
            n_steps = earlier.state.n_steps if earlier and request.rate is None else 0
            return settings.but(
                schedule="constant", rate_divisor=math.sqrt(1 + n_steps / 40)
            )
    # While a cosine is high the loss stalls, and its fall comes at the end.
    if anneals and not (request.held_out or request.patience) and request.tol is None:
        return settings.but(tol=None)
    return settings


def _kept_balance(
    problem: Problem, request: Request, solver: Solver, earlier: Earlier | None
) -> Balance:
    """Return as much of the earlier balance as suits these pairs."""
    if earlier is None:
        return Balance()
    pairs, sets = earlier.balance.pairs, problem.source.tangents
    shapes = [some.targets.shape[1:] for some in sets if some.targets is not None]
    is_free = request.solver is None and solver.has_curvature
    suits = pairs is not None and [pairs.shape] == shapes
    suits &= is_free or request.mu is None
    keeps_decay = is_free or (solver.has_curvature and request.alpha is None)
    return Balance(
        earlier.balance.values,
        pairs if suits else None,
        earlier.balance.decay if keeps_decay else None,
    )
