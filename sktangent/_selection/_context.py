"""What the candidates for one network share, and what each must be able to do."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._data._problem import Problem
from .._data._source import Term
from .._inference._screening._screen import Screening
from .._model._architecture import Architecture
from .._training._objective import outputs_at
from .._training._settings import Settings
from .._training._solvers import Solver
from .._training._state import State
from .._training._train import first_state
from ..engine._layer import Array
from ._halving import Candidate, Forecast
from ._noise import first_weights
from ._plan import Plan
from ._request import Earlier, Request
from ._rules import default_sizes, settings_before_validation

# The multiplications that one fit may spend on its trials: some seconds' work.
BUDGET = 1.5e11
# A row's errors of derivatives are kept as up to so many numbers.
_SKETCH = 64


@dataclass(frozen=True, eq=False)
class Context:
    """The rows to fit, with all that is settled before any are held out.

    `of_sizes` gives the network of some hidden sizes, unless others are fixed. `solver`
    is the one that is given, or the usual one.
    """

    problem: Problem
    validation: Problem | None
    request: Request
    of_sizes: Callable[[tuple[int, ...]], Architecture]
    solver: Solver
    seed: int
    earlier: Earlier | None
    screening: Screening | None

    @cached_property
    def rows(self) -> Problem:
        """The rows that the folds name."""
        return self.problem.expanded()

    @cached_property
    def architecture(self) -> Architecture:
        """The usual network."""
        return self.of_sizes(default_sizes(self.problem, self.of_sizes((1,))))

    def settings(
        self, solver: Solver, architecture: Architecture, problem: Problem | None = None
    ) -> Settings:
        """Return a run with what is given, and first guesses of the rest."""
        problem, request, earlier = problem or self.problem, self.request, self.earlier
        found = settings_before_validation(
            problem, architecture, solver, request, earlier
        )
        if self.screening and request.mu is None and Term.TARGETS in problem.terms:
            found = first_weights(found, self.screening, problem, earlier)
        return found.but(seed=self.seed)

    def plan(self, settings: Settings, start: State | None = None) -> Plan:
        """Return a run on all rows. A warm start goes on from the earlier fit."""
        start = self.earlier.state if self.earlier else start
        start = start or first_state(self.problem, settings)
        return Plan(self.problem, settings, start, self.validation)


class Model(NamedTuple):
    """A network that one fold has left."""

    architecture: Architecture
    theta: Array


@dataclass(eq=False)
class Learner(Candidate):
    """A candidate that fits a network on each fold, and keeps those `models`."""

    context: Context
    models: list[Model] = field(default_factory=list, init=False)

    @abstractmethod
    def fitted(self, kept: Array) -> Model | None:
        """Fit the rows at some positions. Return None if that fails."""

    @abstractmethod
    def plan(self) -> Plan | None:
        """Return the final run, or None if it cannot be what the folds have tested."""

    @property
    def shares(self) -> dict[Learner, float]:
        """The weight of each candidate that it is made of."""
        return {self: 1.0}

    def predict(self, held: Array) -> Forecast | None:
        rows = self.context.rows
        if (model := self.fitted(np.delete(np.arange(len(rows)), held))) is None:
            return None
        self.models.append(model)
        unseen = rows.subset(held)
        with np.errstate(over="ignore", invalid="ignore"):
            return Forecast(
                outputs_at(*model, unseen), self._derivatives(model, unseen)
            )

    def _derivatives(self, model: Model, rows: Problem) -> Array | None:
        """Return the errors of the given derivatives over their noise, or a sketch."""
        if Term.TARGETS not in rows.terms:
            return None
        context, network, found = self.context, model.architecture.predictor, []
        parameters = network.unpack(model.theta.astype(rows.source.dtype))
        balance = context.settings(context.solver, context.architecture).balance.pairs
        for x, _, _, ((v, targets, weights), *_) in rows.stored_chunks():
            if v is None:
                slopes = network.jacobian(parameters, x).swapaxes(1, 2)
            else:
                slopes = network.derivative(parameters, x, v.swapaxes(0, 1))
                slopes = slopes.swapaxes(0, 1)
            factors = 1.0 if weights is None else weights
            factors = factors * (1 if balance is None else balance / balance.max())
            errors = ((slopes - targets) * np.sqrt(factors)).reshape(len(slopes), -1)
            if (width := errors.shape[1]) > _SKETCH:
                mixture = np.random.default_rng(0).normal(size=(width, _SKETCH))
                errors = errors @ mixture / _SKETCH**0.5
            found.append(errors.astype(float))
        return np.vstack(found) / np.sqrt(
            1 if rows.weights is None else rows.weights[:, None]
        )

    def outputs(self, x: Array) -> Array:
        """Return the mean of the folds' outputs at some scaled rows."""
        found = []
        for architecture, theta in self.models:
            network = architecture.trained
            found.append(network.value(network.unpack(theta), x.astype(theta.dtype)))
        return np.mean(found, axis=0, dtype=float)
