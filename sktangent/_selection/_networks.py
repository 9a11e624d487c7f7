"""The candidates that train a network at one λ and μ."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data._problem import Problem
from .._data._source import Source, Term
from .._invariance import StepError
from .._model._architecture import Architecture
from .._model._heads import Task
from .._training._cost import run_cost
from .._training._settings import Settings
from .._training._solvers import ADAM, LBFGS, SOAP
from .._training._state import State
from .._training._train import train
from ..engine._layer import Array
from ._context import BUDGET, Context, Learner, Model
from ._plan import Plan
from ._rules import by_rule, small_sizes
from ._steps import free_fields, stepped

K = lambda name, default: float(os.environ.get(name, default))

# A trial takes at least so many steps and epochs. One that would take over this share of
# the budget is cut, to no less than the second share of its length.
_STEPS, _EPOCHS, _MOST_BUDGET, _LEAST_LENGTH = 800, 80, 0.1, 0.4
# Enough for L-BFGS to overfit a fold, if it is going to.
_LBFGS_STEPS = 500
# A neighbour has so many times more or less of λ, and of μ.
_DECAY_RATIO, _MU_RATIO = 5.0, 10.0
# Neighbours keep λ·n in this range, and μ within so many steps of its first guess.
_DECAYS, _MOST_MU_STEPS = (1e-5, 2e3), 2
# A field is asked once for all trials if the rows have up to so many cells.
_STORED_CELLS = 1e6
# The lead that it takes to change an invariance that the user has stated.
_DOUBT = 1.0


def quick_rows(rows: Problem, architecture: Architecture) -> Problem:
    """Return the rows as a trial reads them: with stored fields, and in float32."""
    source = rows.source
    if (
        source.fields
        and not source.movers
        and math.prod(source.X.shape) <= _STORED_CELLS
    ):
        source = source.with_stored_fields()
    if source.standardize and not (source.is_live or architecture.input_layers):
        source = source.of_type(np.float32)
    return Problem(source, rows.index, rows.weights)


def repeated(
    rows: Problem, kept: Array, run: Settings, n_epochs: float
) -> tuple[Problem, Settings]:
    """Return a run of so many epochs on some rows.

    An epoch has a cost of its own, so few rows are visited several times in each.
    """
    is_plain = run.solver.takes_batches and run.tol is None and run.schedule == "cosine"
    n_passes = math.ceil(min(1000 / len(kept), n_epochs)) if is_plain else 1
    size, max_iter = min(run.batch_size, len(kept)), math.ceil(n_epochs / n_passes)
    return rows.subset(np.tile(kept, n_passes)), run.but(
        batch_size=size, max_iter=max_iter
    )


@dataclass(eq=False)
class Training(Learner):
    """A run under some `settings`, on a `source` that may take steps of its own.

    Its μ is the first guess times `_MU_RATIO` to a `power`. If it `may_fail`, nobody has
    vouched for its steps. The `follow_ups` are tried only if it does well.
    """

    settings: Settings
    source: Source
    power: int = 0
    may_fail: bool = False

    @property
    def description(self) -> str:
        run, terms, source = self.settings, self.source.terms, self.source
        name = run.architecture.sizes or "linear"
        parts = [f"{name} by {run.solver.name}", f"alpha={run.alpha:.2g}"]
        parts += [f"mu={run.mu:.2g}"] * (Term.TARGETS in terms)
        parts += [f"invariance_mu={run.invariance_mu:.2g}"] * (Term.INVARIANCE in terms)
        parts += [f"step_scale={source.step_scale:.2g}"] * bool(source.movers)
        is_kinked = run.architecture.is_smooth < self.context.architecture.is_smooth
        return ", ".join(parts + ["relu"] * is_kinked)

    @cached_property
    def _rows(self) -> Problem:
        rows = self.context.rows.of_source(self.source)
        is_quick = self.settings.solver.takes_batches and not self.context.validation
        return quick_rows(rows, self.settings.architecture) if is_quick else rows

    @cached_property
    def _trial(self) -> Settings:
        """The run on a fold. A full-batch one overfits as L-BFGS does, which is quicker."""
        run, request, rows = self.settings, self.context.request, self._rows
        if not run.solver.takes_batches:
            rule = by_rule(rows, run.architecture, LBFGS, request)
            length = min(request.max_iter or _LBFGS_STEPS, _LBFGS_STEPS)
            run = run.but(solver=LBFGS, max_iter=length, patience=rule.patience)
        else:
            steps = math.ceil(len(rows) / run.batch_size)
            length = max(_STEPS // steps, _EPOCHS) * (
                K("SL", 1) if run.solver is SOAP else 1
            )
            length = max(length, 0.6 * run.max_iter) if rows.source.movers else length
            most = run.max_iter if request.solver or request.rate else math.inf
            run = run.but(max_iter=math.ceil(min(request.effort * length, most)))
        share = min(max(_MOST_BUDGET * BUDGET / run_cost(rows, run), _LEAST_LENGTH), 1)
        return run.but(max_iter=math.ceil(share * run.max_iter))

    @property
    def length(self) -> float:
        """The share of the final run's iterations that a trial takes."""
        return self._trial.max_iter / self.settings.max_iter

    @property
    def cost(self) -> float:
        return run_cost(self._rows, self._trial)

    def fitted(self, kept: Array) -> Model | None:
        run, validation = self._trial, self.context.validation
        rows, run = repeated(self._rows, kept, run, run.max_iter)
        # Folds that start apart make a better blend.
        run = run.but(seed=run.seed + len(self.models))
        try:
            result = train(
                rows, run, None, validation and validation.of_source(self.source)
            )
        except StepError:
            # A transformation that was written for small amounts may fail on large ones.
            if self.may_fail:
                return None
            raise
        return Model(run.architecture, result.state.theta)

    def but(self, **changes: Any) -> Training:
        """Return a new candidate with some settings changed."""
        return replace(self, settings=self.settings.but(**changes))

    def neighbours(self) -> list[Learner]:
        request, run, source = self.context.request, self.settings, self.source
        found: list[Learner] = []
        if request.mu is None and Term.TARGETS in source.terms:
            found += [
                replace(self.but(mu=run.mu * _MU_RATIO**step), power=self.power + step)
                for step in (1, -1)
                if abs(self.power + step) <= _MOST_MU_STEPS
            ]
        if request.mu is None and source.movers:
            # Steps leave the decay little to do, and each trial of them is dear.
            is_safe = source.step_scale == 1 and all(
                f._is_global for f in source.movers
            )
            longer = source.stepping(source.movers, 2.0, source.fields)
            return found + [replace(self, source=longer, handicap=_DOUBT)] * is_safe
        if request.alpha is None:
            low, high = np.divide(_DECAYS, self.context.problem.n_values)
            # What is worth a try on clean data is not once they want more decay.
            heavier = replace(self.but(alpha=run.alpha * _DECAY_RATIO), follow_ups=())
            both = heavier, self.but(alpha=run.alpha / _DECAY_RATIO)
            found += [one for one in both if low < one.settings.alpha < high]
        return found

    def weakened(self) -> list[Training]:
        """Return it with shares of its invariance. A step acts by its square."""
        mu, source = self.settings.invariance_mu, self.source
        return [
            replace(
                self.but(invariance_mu=share * mu),
                source=source.stepping(
                    source.movers, source.step_scale * math.sqrt(share), source.fields
                ),
                handicap=_DOUBT,
            )
            for share in (1 / _MU_RATIO, 1 / _MU_RATIO**2)
        ]

    def plan(self) -> Plan | None:
        context, start = self.context, None
        if self.models and not self.settings.solver.takes_batches:
            # Under decay, the zero network is a minimum too. This start is a tested one.
            start = State(self.models[0].theta)
        plan, validation = context.plan(self.settings, start), context.validation
        return plan._replace(
            problem=context.problem.of_source(self.source),
            validation=validation and validation.of_source(self.source),
        )


def at_decay(context: Context, settings: Settings, decay: float) -> Settings:
    """Return a run at this λ·n, unless λ is given. Enough of it leaves the constant."""
    if context.request.alpha is not None:
        return settings
    balance = settings.balance._replace(decay=None)
    alpha = decay / context.problem.n_values
    return settings.but(alpha=alpha, has_free_intercept=True, balance=balance)


def usual_network(context: Context) -> list[Learner]:
    """Return the usual network at little decay, and with any steps that it may take."""
    problem, architecture, solver = (
        context.problem,
        context.architecture,
        context.solver,
    )
    is_values = architecture.head.task is Task.VALUES

    def training(rows: Problem, **options: Any) -> Training:
        run = context.settings(solver, architecture, rows)
        if is_values or not rows.source.is_invariant:
            run = at_decay(context, run, K("DL", 0.016) if is_values else 0.1)
        return Training(context, run, rows.source, family="usual", **options)

    found: list[Learner] = [training(problem)]
    free = free_fields(problem, solver, context.request)
    if free and not (is_values or problem.source.movers or context.earlier):
        found.append(training(stepped(problem, 1.0, free), may_fail=True))
    return found


def small_network(context: Context) -> list[Learner]:
    """Return a small network at much decay, for noisy data."""
    request, problem, usual = context.request, context.problem, context.architecture
    if problem.source.movers or (usual.input_layers and problem.source.is_invariant):
        return []
    # SOAP finds the noise sooner than Adam does.
    solver = request.solver or (SOAP if K("SMALLSOAP", 0) else ADAM)
    architecture = usual if request.solver else context.of_sizes(small_sizes(usual))
    run = context.settings(solver, architecture).but(is_gentle=True)
    if not (request.solver or run.is_fisher):
        size = request.batch_size or min(max(run.batch_size, 64), len(problem))
        run = run.but(rate=request.rate or 1e-2, batch_size=size)
    run = at_decay(context, run, 2.0)
    return [Training(context, run, problem.source, family="small")]
