"""Keep a run's record, and decide when it stops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from .._data._problem import Problem
from .._data._source import Term
from ..engine._layer import Array
from ._objective import chunks_of, evaluate, objective_for
from ._settings import Settings


class Terms(NamedTuple):
    """The objective's parts, with their weights, and their sum."""

    value: float
    tangent: float
    contraction: float
    decay: float
    total: float


class Progress(NamedTuple):
    """A run after an iteration. `theta` is the run's own: copy it to keep it."""

    terms: Terms
    validation_loss: float | None
    theta: Array


# It follows each iteration, and True stops the run.
Watch: TypeAlias = Callable[[Progress], bool]


class Monitor:
    """Hears from a solver after each iteration.

    With validation rows it stops on their loss, and remembers the best iteration.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        theta: Array,
        validation: Problem | None,
        watch: Watch | None,
    ) -> None:
        self.kinds, self.settings, self.theta = problem.terms, settings, theta
        self.validation, self.watch = validation, watch
        self.history: list[Terms] = []
        self.validation_losses: list[float] = []
        self.is_stopped = False
        self.failure: str | None = None
        self.rate = settings.rate / settings.rate_divisor
        self.best = theta
        self._mark, self._stalled = math.inf, 0
        if validation is not None:
            self._scorer = objective_for(validation, settings, theta)
            self._held_out = chunks_of(validation, settings)

    def report(self, values: list[float]) -> bool:
        """Take J, each tangent term and the decay; tell whether to stop."""
        loss, validation_loss = sum(values), None
        if not math.isfinite(loss):
            raise diverged(self.settings)
        tangent = self._sum(values, Term.TARGETS, Term.INVARIANCE)
        contraction = self._sum(values, Term.CONTRACTION)
        self.history.append(Terms(values[0], tangent, contraction, values[-1], loss))
        if self.validation is not None:
            held, _ = evaluate(self._scorer, self._held_out(), len(self.validation))
            loss = validation_loss = held[0] + self._sum(held, Term.TARGETS)
            if loss < min(self.validation_losses, default=math.inf):
                self.best = self.theta.copy()
            self.validation_losses.append(loss)
        progress = Progress(self.history[-1], validation_loss, self.theta)
        is_asked = self.watch is not None and self.watch(progress)
        self.is_stopped = self._has_stalled(loss) or is_asked
        return self.is_stopped

    def _sum(self, values: list[float], *kinds: Term) -> float:
        terms = zip(self.kinds, values[1:-1], strict=True)
        return sum((value for kind, value in terms if kind in kinds), 0.0)

    def _has_stalled(self, loss: float) -> bool:
        settings = self.settings
        if settings.tol is None:
            return False
        if self._mark == math.inf or self._mark - loss > settings.tol * abs(self._mark):
            self._mark, self._stalled = loss, 0
        else:
            self._stalled += 1
        if self._stalled < settings.patience:
            return False
        adapts = settings.schedule == "adaptive" and settings.solver.takes_batches
        if adapts and self.rate > 1e-3 * settings.rate:
            self.rate, self._stalled = self.rate / 5, 0
            return False
        return True


def diverged(settings: Settings) -> ValueError:
    """Return the error for a run that blew up."""
    if settings.solver.takes_batches:
        return ValueError(
            f"Training diverged with learning_rate_init={settings.rate:g}. Use a "
            "smaller learning_rate_init or mu, and keep standardize=True."
        )
    return ValueError(
        "Training diverged: the objective overflowed. Use standardize=True, a "
        "smaller mu or alpha, or float64 data."
    )
