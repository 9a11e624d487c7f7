"""What a choice ends with: the run that gives the fitted network."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data._problem import Problem
from .._data._source import Term
from .._training._objective import outputs_at
from .._training._settings import Settings
from .._training._state import State


class Teacher(NamedTuple):
    """A blend's outputs at synthetic `rows`, and the λ of its best network."""

    rows: Problem
    alpha: float


class Plan(NamedTuple):
    """The arguments of `train`, and the `trials` that led to them.

    If there is a `teacher`, the network trains on that in place of the `problem`.
    """

    problem: Problem
    settings: Settings
    start: State
    validation: Problem | None = None
    teacher: Teacher | None = None
    trials: dict[str, Any] | None = None

    def concluded(self, state: State) -> State:
        """Return a run's end, with a Poisson loss's free intercept at its minimum.

        There the predictions add up to the total of y, which steps only come near.
        """
        problem, settings = self.problem, self.settings
        state = state._replace(
            theta=state.theta.astype(problem.source.dtype, copy=False)
        )
        is_free = settings.has_free_intercept and Term.TARGETS not in problem.terms
        if not (is_free and settings.architecture.head.loss == "poisson"):
            return state
        weights, theta = problem.value_weights, state.theta.copy()
        means = np.exp(outputs_at(settings.architecture, theta, problem))
        ratios = weights @ problem.source.targets(problem.index) / (weights @ means)
        theta[-len(ratios) :] += np.log(np.where(ratios > 0, ratios, 1))
        return state._replace(theta=theta)
