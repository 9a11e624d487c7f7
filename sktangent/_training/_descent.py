"""Descent in batches: its schedules and its epochs."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .._data._problem import Problem
from ..engine._compiled._calls import shrink_rows
from ..engine._objective import Objective, Passes
from ._monitor import Monitor
from ._optimizers import SGD, Adam, Optimizer, Variables
from ._settings import Settings
from ._soap import SOAP
from ._state import State

_OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "adam": Adam, "soap": SOAP}
# The factor on η, given the share of this run that is done and the epochs of all runs.
# An "adaptive" run lowers η itself.
SCHEDULES: dict[str, Callable[[float, float], float]] = {
    "constant": lambda share, epochs: 1.0,
    "cosine": lambda share, epochs: math.cos(math.pi / 2 * share) ** 2,
    "invscaling": lambda share, epochs: 1 / math.sqrt(1 + epochs),
    "adaptive": lambda share, epochs: 1.0,
}


class Epochs:
    """Takes one step for each batch.

    If all compiles, one program runs the full batches and another the rest.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        objective: Objective,
        optimizer: Optimizer,
    ) -> None:
        self.problem, self.size = problem, (size := settings.batch_size)
        self.shrinkage = settings.shrinkage
        self.first_matrix = settings.architecture.layout.split(objective.theta)[0]
        self.objective, self.optimizer = objective, optimizer
        n_full, n_left = divmod(len(problem), size)
        self.rates = np.zeros(n_full + bool(n_left))
        self.parts: list[tuple[Passes, int]] = []
        self.cone = objective.network._cone
        if self.cone or not optimizer.is_compiled or (table := problem.fixed) is None:
            return
        self.order = np.arange(len(problem), dtype=np.intp)
        for first, n_passes, n_rows in (0, n_full, size), (n_full, 1, n_left):
            if n_passes and n_rows:
                rows = self.order[first * size :]
                if (passes := objective.passes(table, rows, n_rows)) is None:
                    self.parts.clear()
                    return
                program = passes.program + optimizer.program(self.rates[first:])
                if self.shrinkage:
                    rates = self.rates[first:]
                    program += shrink_rows(self.first_matrix, rates, self.shrinkage)
                self.parts.append((passes._replace(program=program), n_passes))

    def run(self, rates: list[float], rng: np.random.Generator) -> list[float]:
        """Take an epoch at these rates, and return the sums of the rows' terms."""
        if not self.parts:
            return self._batch_by_batch(rates, rng)
        self.order[:], self.rates[:] = self.problem.order(self.size, rng), rates
        sums = [0.0] * (1 + len(self.problem.terms))
        for passes, n_passes in self.parts:
            self.optimizer.count(n_passes)
            passes.run(n_passes, sums)
        return sums

    def _batch_by_batch(
        self, rates: list[float], rng: np.random.Generator
    ) -> list[float]:
        sizes, values = [], []
        batches = self.problem.batches(self.size, rng)
        for batch, rate in zip(batches, rates, strict=True):
            sizes.append(len(batch.y))
            values.append(self.objective(batch, 1 / sizes[-1]))
            self.optimizer.step(rate)
            if self.shrinkage:
                lengths = np.linalg.norm(self.first_matrix, axis=1, keepdims=True)
                amount = rate * self.shrinkage
                self.first_matrix *= 1 - amount / lengths.clip(amount + 1e-30)
            if self.cone:
                self.objective.theta[:] = self.cone.projected(self.objective.theta)
        return np.dot(sizes, values).tolist()


def descend(
    problem: Problem,
    settings: Settings,
    start: State,
    objective: Objective,
    monitor: Monitor,
) -> State:
    """Take one step for each batch, epoch after epoch."""
    variables = Variables(
        objective.theta, objective.gradient, objective.alpha, objective.free
    )
    optimizer = _OPTIMIZERS[settings.solver.name](variables, settings, start.solver)
    problem, schedule = problem.balanced(settings.balance), SCHEDULES[settings.schedule]
    n_rows, n_epochs = len(problem), start.n_epochs
    epochs = Epochs(problem, settings, objective, optimizer)
    shares = [seen / n_rows for seen in range(0, n_rows, settings.batch_size)]
    for index in range(settings.max_iter):
        # Seeded by its number, an epoch is the same wherever the run was paused.
        n_epochs += 1
        rng = np.random.default_rng([settings.seed, n_epochs])
        rates = [
            monitor.rate * schedule(t / settings.max_iter, start.n_epochs + t)
            for t in (index + share for share in shares)
        ]
        decay, sums = objective.decay(), epochs.run(rates, rng)
        if monitor.report([*(total / n_rows for total in sums), decay]):
            break
    return State(objective.theta, optimizer.state, n_epochs)
