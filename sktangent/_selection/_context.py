"""What the candidates for one network share, and what each must be able to do."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from .._data._problem import Problem
from .._data._source import Source, Term
from .._inference._screening._screen import Screening
from .._model._architecture import Architecture
from .._training._noise import first_noise, weighed
from .._training._objective import derivative_losses, outputs_at
from .._training._settings import Settings
from .._training._solvers import Solver
from .._training._state import State
from .._training._train import first_state
from .._training._trial import quickly_read
from ..engine._layer import Array
from ._halving import Candidate, Forecast
from ._plan import Plan
from ._request import Earlier, Request
from ._rules import newton_sizes, settings_before_validation, usual_architecture

# The multiplications that one fit may spend on its trials: some seconds' work.
BUDGET = 1e11


@dataclass(frozen=True, eq=False)
class Context:
    """The `problem` to fit, and its `rows` as the folds name them.

    `of_sizes` gives the network of some hidden sizes, unless others are fixed. `solver`
    is the given one, or the usual one. The problem lacks the kinds of pairs `dropped`.
    """

    problem: Problem
    rows: Problem
    validation: Problem | None
    request: Request
    of_sizes: Callable[[tuple[int, ...]], Architecture]
    solver: Solver
    seed: int
    earlier: Earlier | None
    screening: Screening | None
    dropped: tuple[Term, ...] = ()

    @cached_property
    def architecture(self) -> Architecture:
        """The usual network."""
        usual = usual_architecture(self.problem, self.of_sizes)
        return (
            self.of_sizes(newton_sizes(usual)) if self.solver.has_curvature else usual
        )

    @cached_property
    def trial_rows(self) -> Callable[[Source], Problem]:
        """From a source to its rows for a trial, which all candidates share."""
        rows, net = self.rows, self.architecture
        if self.validation or not self.solver.takes_batches:
            return rows.of_source
        return cache(lambda source: quickly_read(rows.of_source(source), net))

    def settings(
        self, solver: Solver, architecture: Architecture, problem: Problem | None = None
    ) -> Settings:
        """Return a run with what is given or was chosen, and guesses of the rest."""
        problem, request, earlier = problem or self.problem, self.request, self.earlier
        run = settings_before_validation(
            problem, architecture, solver, request, earlier
        )
        is_open = request.mu is None and Term.TARGETS in problem.terms
        if is_open and (screening := self.screening):
            is_kept = earlier and earlier.choices.mu is not None
            if screening.is_doubted.any() or not is_kept:
                count = problem.source.tangents[0].shape[1]
                run = weighed(run, first_noise(screening)[0], count)
        return run.but(seed=self.seed)

    def plan(
        self,
        settings: Settings,
        start: State | None = None,
        source: Source | None = None,
    ) -> Plan:
        """Return a run on all rows of a source. A warm start goes on from before."""
        source = source or self.problem.source
        problem, held = (
            p and p.of_source(source) for p in (self.problem, self.validation)
        )
        assert problem is not None
        start = self.earlier.state if self.earlier else start
        return Plan(problem, settings, start or first_state(problem, settings), held)


@dataclass(eq=False)
class Learner(Candidate):
    """A candidate that fits a network on each fold, and keeps those `models`."""

    context: Context
    models: list[tuple[Architecture, Array]] = field(default_factory=list, init=False)

    @abstractmethod
    def name(self) -> str:
        """Say how it learns."""

    @abstractmethod
    def fitted(self, kept: Array) -> tuple[Architecture, Array] | None:
        """Return a network and its θ for some rows, or None if that fails."""

    @abstractmethod
    def plan(self) -> Plan | None:
        """Return the final run, or None if it cannot be what the folds have tested."""

    @property
    def rows(self) -> Problem:
        """The rows of the folds, under its own encoding."""
        return self.context.rows

    def describe(self) -> str:
        names = {Term.TARGETS: ", no derivatives", Term.INVARIANCE: ", no invariance"}
        return self.name() + "".join(names[kind] for kind in self.context.dropped)

    def predict(self, held: Array) -> Forecast | None:
        context, rows = self.context, self.rows
        if (model := self.fitted(np.delete(np.arange(len(rows)), held))) is None:
            return None
        self.models.append(model)
        unseen, losses = rows.subset(held), None
        with np.errstate(over="ignore", invalid="ignore"):
            if Term.TARGETS in rows.terms:
                balance = context.settings(context.solver, context.architecture).balance
                losses = derivative_losses(*model, unseen.balanced(balance))
            return Forecast(outputs_at(*model, unseen), losses)

    def outputs(self, x: Array) -> Array:
        """Return the mean of the folds' outputs at rows that may have more inputs."""
        found = [
            net.trained.value(
                net.trained.unpack(t), x[:, : net.n_inputs].astype(t.dtype)
            )
            for net, t in self.models
        ]
        return np.mean(found, axis=0, dtype=float)
