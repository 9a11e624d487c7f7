"""The candidates that train a network at one λ and μ."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data._problem import Problem
from .._data._ramps import with_ramps
from .._data._source import Source, Term
from .._invariance import StepError
from .._model._architecture import Architecture
from .._model._heads import Task
from .._training._settings import Settings
from .._training._solvers import ADAM, SOAP
from .._training._state import State
from .._training._train import train
from .._training._trial import on_rows, run_cost, trial_of
from ..engine._layer import Array
from ._context import Context, Learner
from ._halving import Trials
from ._plan import Plan
from ._rules import small_sizes
from ._steps import free_fields, stepped

# The first λ·n for noisy data, and for clean values and clean labels.
NOISY_DECAY, _CLEAN_DECAYS = 2.0, {Task.VALUES: 0.016, Task.CLASSES: 0.1}
# The same beside a shrinkage, which drops an input whose gradient has a small t
# statistic. Without a prior, few rows would lose all inputs.
_SPARSE_DECAY, _MIN_GRADIENT_T, _PRIOR_BATCHES = 0.5, 0.65, 12
# Ramps start well tuned, and would end the usual network before its λ is found.
_RAMPS_HANDICAP = 0.25
# From a candidate to its neighbours.
_DECAY_RATIO, _SHRINKAGE_RATIO, _MU_RATIO = 5.0, 1.4, 10.0
# The bounds of the neighbours: on λ·n, and on μ's steps from its first guess.
_DECAY_RANGE, _MAX_MU_STEPS = (1e-5, 2e3), 2
# The lead that it takes to change an invariance that the user has stated.
_DOUBT = 1.0
# A trial of this share of the usual length shows what length gains. The final run is
# longer than a trial by this power of the ratio of their losses.
_SHORT, _GAIN_POWER = 0.25, 4


@dataclass(eq=False)
class Training(Learner):
    """A run under some `settings`, on a `source` that may take steps of its own.

    Its μ is `n_steps` from the first guess. If it `may_fail`, nobody has vouched for
    its steps: a transformation that was written for small amounts may fail on large.
    Its trials are `stretch` times the usual length.
    """

    settings: Settings
    source: Source
    n_steps: int = 0
    may_fail: bool = False
    stretch: float = 1.0

    def name(self) -> str:
        run, terms, source = self.settings, self.source.terms, self.source
        net, usual = run.architecture, self.context.architecture
        name = str(net.sizes or "linear") + " on ramps" * (
            net.n_inputs > usual.n_inputs
        )
        parts = [f"{name} by {run.solver.name}", f"alpha={run.alpha:.2g}"]
        parts += ["sparse"] * bool(run.shrinkage)
        parts += [f"mu={run.mu:.2g}"] * (Term.TARGETS in terms)
        parts += [f"invariance_mu={run.invariance_mu:.2g}"] * (Term.INVARIANCE in terms)
        parts += [f"step_scale={source.step_scale:.2g}"] * bool(source.movers)
        return ", ".join(parts + ["shorter"] * (self.stretch < 1))

    @cached_property
    def trial(self) -> tuple[Problem, Settings]:
        """The rows and the run for a fold, no longer than a run that is given."""
        request, run = self.context.request, self.settings
        rows = self.context.trial_rows(self.source)
        most = math.inf if request.may_end_in_full_batch else request.max_iter
        run = trial_of(rows, run, request.effort, most or math.inf)
        return rows, run.but(max_iter=math.ceil(self.stretch * run.max_iter))

    @property
    def rows(self) -> Problem:
        is_same = self.source.encoding is self.context.rows.source.encoding
        return self.context.rows if is_same else self.trial[0]

    def cost(self) -> float:
        return run_cost(*self.trial)

    def fitted(self, kept: Array) -> tuple[Architecture, Array] | None:
        (rows, run), validation = self.trial, self.context.validation
        # Folds that start apart make a better blend.
        rows, run = on_rows(rows, kept, run.but(seed=run.seed + len(self.models)))
        validation = validation and validation.of_source(self.source)
        try:
            return run.architecture, train(rows, run, None, validation).state.theta
        except StepError:
            if self.may_fail:
                return None
            raise

    def but(self, **changes: Any) -> Training:
        """Return a new candidate with some settings changed."""
        return replace(self, settings=self.settings.but(**changes))

    def with_invariance(self, share: float, mu_share: float) -> Training:
        """Return it with a share of its steps' squared size, and one of its μ."""
        source, mu = self.source, mu_share * self.settings.invariance_mu
        scale = source.step_scale * math.sqrt(share)
        source = source.stepping(source.movers, scale, source.fields)
        return replace(self.but(invariance_mu=mu), source=source, handicap=_DOUBT)

    def neighbours(self) -> list[Training]:
        request, run, source = self.context.request, self.settings, self.source
        if self.context.dropped:
            return []
        found = [
            replace(self.but(mu=run.mu * _MU_RATIO**step), n_steps=self.n_steps + step)
            for step in (1, -1)
            if request.mu is None and Term.TARGETS in source.terms
            if abs(self.n_steps + step) <= _MAX_MU_STEPS
        ]
        if request.mu is None and source.movers:
            # Steps leave the decay little to do, and each trial of them is expensive.
            is_safe = all(field._is_global for field in source.movers)
            return found + [self.with_invariance(4, 1)] * (
                is_safe and source.step_scale == 1
            )
        (low, high), n = _DECAY_RANGE, self.context.problem.n_values
        for step in 1, -1:
            alpha = run.alpha * _DECAY_RATIO**step
            shrinkage = run.shrinkage * _SHRINKAGE_RATIO**step
            if request.alpha is None and low < alpha * n < high:
                found.append(self.but(alpha=alpha, shrinkage=shrinkage))
        return found

    def plan(self) -> Plan | None:
        context, source, start = self.context, self.source, None
        if self.models and not self.settings.solver.takes_batches:
            # Under decay, the zero network is a minimum too. This start is tested.
            start = State(self.models[0][1])
        return context.plan(self.settings, start, source)


def limit_length(one: Training, trials: Trials[Any]) -> None:
    """Cut a winner's final run to what length gains. A long one would learn noise."""
    run, trial, n_folds = one.settings, one.trial[1], trials.n_folds(one)
    is_open = trial.solver is run.solver and not one.context.request.max_iter
    if is_open and run.max_iter >= 2 * trial.max_iter:
        trials.budget += n_folds * (short := replace(one, stretch=_SHORT)).cost()
        if trials.run([short], n_folds):
            weights = trials.weights[trials.rows(n_folds)]
            before, after = (trials.losses(c, n_folds) @ weights for c in (short, one))
            factor = np.fmax(np.abs(before / after).max(), 1) ** _GAIN_POWER
            one.settings = run.but(
                max_iter=round(min(factor * trial.max_iter, run.max_iter))
            )


def at_decay(context: Context, run: Settings, decay: float) -> Settings:
    """Return a run at this λ·n, unless λ is given. Enough of it leaves the constant."""
    if context.request.alpha is not None:
        return run
    alpha, balance = decay / context.problem.n_values, run.balance._replace(decay=None)
    return run.but(alpha=alpha, has_free_intercept=True, balance=balance)


def usual_network(context: Context) -> list[Training]:
    """Return the usual network at little decay, and with any steps that it may take."""
    problem, net, solver = context.problem, context.architecture, context.solver
    problems, task = [problem], net.head.task
    free = free_fields(problem, solver, context.request)
    if free and task is Task.CLASSES and not (problem.source.movers or context.earlier):
        problems.append(stepped(problem, 1.0, free))
    found = []
    for rows in problems:
        run = context.settings(solver, net, rows)
        if task is Task.VALUES or not rows.source.is_invariant:
            run = at_decay(context, run, _CLEAN_DECAYS[task])
        may_fail = rows is not problem
        one = Training(context, run, rows.source, may_fail=may_fail, family="usual")
        found.append(one)
    return found


def small_network(context: Context) -> list[Training]:
    """Return a small network for noisy data.

    On a table it gets ramps, and shrinks the idle ones away. Elsewhere it has much
    decay and takes Adam, which finds the noise later than SOAP.
    """
    problem, request, usual = context.problem, context.request, context.architecture
    if (source := problem.source).movers or (
        usual.input_layers and source.is_invariant
    ):
        return []
    # Without its tangents it gets no ramps either, or those would decide against them.
    has_tangents = source.terms or context.dropped
    is_table = request.may_take_ramps and not (has_tangents or context.earlier)
    net = usual if request.solver else context.of_sizes(small_sizes(usual))
    run = context.settings(request.solver or (SOAP if is_table else ADAM), net)
    if not (request.solver or run.is_fisher):
        size = request.batch_size or min(max(run.batch_size, 64), len(problem))
        run = run.but(rate=request.rate or 1e-2, batch_size=size)
    if is_table:
        encoding = with_ramps(problem, str(request.step_activation), usual.shape)
        # An adaptive step is the gradient over its noise, so its mean is a t.
        n_batches = problem.n_values / run.batch_size + _PRIOR_BATCHES
        shrinkage = _MIN_GRADIENT_T * math.sqrt(net.sizes[0] / n_batches)
        run = run.but(architecture=replace(net, encoding=encoding), shrinkage=shrinkage)
        source = source.encoded(encoding, source.means)
    run = at_decay(context, run, _SPARSE_DECAY if is_table else NOISY_DECAY)
    run, handicap = run.but(is_gentle=True), _RAMPS_HANDICAP * is_table
    return [Training(context, run, source, family="small", handicap=handicap)]
