"""One training run."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._data._problem import Problem
from .._model._heads import Task
from .._utils._memory import check_fits
from ..engine._layer import Array
from ..engine._objective import Objective
from ._descent import descend
from ._gauss_newton import gauss_newton
from ._lbfgs import LBFGS_MEMORY, lbfgs
from ._monitor import Monitor, Terms, Watch, diverged
from ._objective import chunks_of, evaluate, objective_for
from ._settings import Settings
from ._solvers import GAUSS_NEWTON, LBFGS
from ._state import State

_RUNS = {LBFGS: lbfgs, GAUSS_NEWTON: gauss_newton}


class Result(NamedTuple):
    """A run's end and its record. `is_stopped` is False if `max_iter` ended it.

    `failure` says why the solver gave up short of a minimum, if it did.
    """

    state: State
    history: list[Terms]
    validation_losses: list[float]
    is_stopped: bool
    failure: str | None = None

    @property
    def was_cut_short(self) -> bool:
        """Whether `max_iter` ended the run while the loss was clearly falling."""
        losses = self.validation_losses or [terms.total for terms in self.history]
        if self.is_stopped:
            return False
        window = min(max(len(losses) // 20, 5), len(losses) - 1)
        if window == 0:
            return True
        before = min(losses[:-window])
        return losses[-1] < before - 0.05 * abs(before)


def train(
    problem: Problem,
    settings: Settings,
    start: State | None = None,
    validation: Problem | None = None,
    watch: Watch | None = None,
) -> Result:
    """Train a new network, or continue from `start`.

    With `validation` the run stops on the loss of those rows, and ends at its best
    iteration.
    """
    start = start or first_state(problem, settings)
    if cone := settings.architecture.trained._cone:
        start = start._replace(theta=cone.projected(start.theta))
    theta = start.theta.copy()
    objective = objective_for(problem, settings, theta)
    monitor = Monitor(problem, settings, theta, validation, watch)
    run = descend if settings.solver.takes_batches else _RUNS[settings.solver]
    run = _measure if settings.is_finished else run
    with np.errstate(over="ignore", invalid="ignore"):
        try:
            state = run(problem, settings, start, objective, monitor)
        except FloatingPointError:
            raise diverged(settings) from None
        if settings.solver.takes_batches:
            _check_no_blow_up(problem, settings, start.theta, theta, monitor.history)
    state = state._replace(theta=monitor.best)
    return Result(
        state,
        monitor.history,
        monitor.validation_losses,
        monitor.is_stopped,
        monitor.failure,
    )


def _measure(
    problem: Problem,
    settings: Settings,
    start: State,
    objective: Objective,
    monitor: Monitor,
) -> State:
    """Record the objective as one iteration, and take no step."""
    monitor.report(evaluate(objective, chunks_of(problem, settings)(), len(problem))[0])
    monitor.is_stopped = True
    return start


def first_state(problem: Problem, settings: Settings) -> State:
    """Return a new network's state. Refuse one that memory cannot hold."""
    architecture, source = settings.architecture, problem.source
    size = architecture.trained.n_parameters
    is_full_batch = not settings.solver.takes_batches
    name, most = settings.solver.name, settings.solver.most_parameters
    if size > most:
        raise ValueError(
            f"solver={name!r} takes up to {most:,} parameters, and "
            f"this network has {size:,}. Use smaller hidden_layer_sizes, or "
            "solver='lbfgs'."
        )
    itemsize = source.dtype.itemsize
    check_fits(
        size * (8 * (2 * LBFGS_MEMORY + 16) if is_full_batch else 16 + 5 * itemsize),
        f"Training {size:,} parameters with solver={name!r}",
        "Use smaller hidden_layer_sizes.",
    )
    is_gentle = is_full_batch or settings.is_gentle
    theta = architecture.initial_parameters(
        settings.seed, source.dtype, source.is_idle, is_gentle
    )
    if settings.has_free_intercept and architecture.head.task is Task.CLASSES:
        # Steps would take long to reach the odds of a rare class.
        assert source.Y is not None
        shares = np.average(source.Y[problem.index], 0, problem.value_weights)
        shares = shares.clip(edge := 0.5 / len(problem), 1 - edge)
        is_categorical = architecture.head.loss == "categorical"
        theta[-len(shares) :] = np.log(shares / (1 if is_categorical else 1 - shares))
    return State(theta)


def _check_no_blow_up(
    problem: Problem, settings: Settings, start: Array, end: Array, history: list[Terms]
) -> None:
    """Raise if the steps left a finite model that is far worse than the start."""
    grew = not np.linalg.norm(end) <= 3 * np.linalg.norm(start) + 1
    first, last = history[0].total, history[-1].total
    # A user's loss may lie below zero.
    if grew or last - first > 2 * abs(first):
        chunks = chunks_of(problem, settings)
        objectives = (objective_for(problem, settings, theta) for theta in (start, end))
        before, after = (
            sum(evaluate(objective, chunks(), len(problem))[0])
            for objective in objectives
        )
        if not after - before <= 9 * abs(before) + 1:
            raise diverged(settings)
