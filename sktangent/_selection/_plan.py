"""What a choice ends with: the run that gives the fitted network."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._data._problem import Problem
from .._training._settings import Settings
from .._training._state import State
from ._ensemble import Ensemble
from ._request import Earlier, Request


class Plan(NamedTuple):
    """The arguments of `train`.

    If there is a `teacher`, the network trains on that in place of the `problem`.
    """

    problem: Problem
    settings: Settings
    start: State
    validation: Problem | None
    teacher: Teacher | None = None

    def learning(
        self,
        ensemble: Ensemble,
        request: Request,
        earlier: Earlier | None,
        rng: np.random.Generator,
    ) -> Plan:
        """Return the plan that distils an ensemble."""
        rows, settings, start = ensemble.distilled(self.problem, self.settings, rng)
        return Plan(
            self.problem,
            request.limited(settings),
            self.start if earlier else start,
            None,
            Teacher(rows, ensemble.network.settings.alpha),
        )


class Teacher(NamedTuple):
    """An ensemble's outputs at synthetic `rows`, and the λ of its best network."""

    rows: Problem
    alpha: float
