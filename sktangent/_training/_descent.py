"""SGD and Adam, with their schedules."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from .._data._problem import Problem
from ..engine._layer import Array
from ..engine._objective import Objective
from ._monitor import Monitor
from ._settings import Settings
from ._state import AdamState, SGDState, SolverState, State

# The factor on η, given the share of this run that is done and the epochs of all runs.
# An "adaptive" run lowers η itself.
SCHEDULES: dict[str, Callable[[float, float], float]] = {
    "constant": lambda share, epochs: 1.0,
    "cosine": lambda share, epochs: math.cos(math.pi / 2 * share) ** 2,
    "invscaling": lambda share, epochs: 1 / math.sqrt(1 + epochs),
    "adaptive": lambda share, epochs: 1.0,
}

# An update makes a dozen passes, so it works on pieces that stay in the cache.
_PIECE_BYTES = 1 << 18
_FLUSH_INTERVAL = 128


class Update(ABC):
    """A first-order rule, in place on θ and on a copy of the solver's state."""

    kind: Any

    def __init__(self, objective: Objective, settings: Settings, start: State) -> None:
        self.theta = theta = objective.theta
        if isinstance(start.solver, self.kind):
            *last, self.n_steps = start.solver
            self.moments = moments = np.array(last)
        else:
            shape = (len(self.kind._fields) - 1, len(theta))
            self.moments = moments = np.zeros(shape, theta.dtype)
            self.n_steps = 0
        gradient = objective.gradient
        self.alpha = self.constant(objective.alpha) if objective.alpha else None
        self.rate = self.constant(0)
        size = _PIECE_BYTES // theta.itemsize
        scratch = np.empty(min(size, len(theta)), theta.dtype)
        spans = [slice(start, start + size) for start in range(0, len(theta), size)]
        self.pieces = [
            (theta[s], gradient[s], scratch[: len(theta[s])], list(moments[:, s]))
            for s in spans
        ]

    @property
    def state(self) -> SolverState:
        """What a later run would continue from."""
        return self.kind(*self.moments, self.n_steps)

    def constant(self, number: float) -> Array:
        """Return a number in the form that NumPy takes fastest."""
        return np.array(number, self.theta.dtype)

    def step(self, rate: float) -> None:
        """Move θ against the objective's gradient plus λθ."""
        self.n_steps += 1
        self.set_rate(rate)
        for theta, gradient, scratch, moments in self.pieces:
            if self.alpha is not None:
                gradient += np.multiply(theta, self.alpha, scratch)
            self.move(theta, gradient, scratch, moments)
        if self.n_steps % _FLUSH_INTERVAL == 0:
            self.flush()

    def set_rate(self, rate: float) -> None:
        """Set this step's constants, once for all pieces."""
        self.rate[()] = rate

    @abstractmethod
    def move(
        self, theta: Array, gradient: Array, scratch: Array, moments: list[Array]
    ) -> None:
        """Update one piece."""

    def flush(self) -> None:
        """Zero what decays towards the denormals, on which arithmetic is slow."""
        limit = math.sqrt(np.finfo(self.theta.dtype).tiny) * 1e-6
        for theta, _, scratch, moments in self.pieces:
            for array in (theta, *moments):
                array[np.abs(array, scratch) < limit] = 0


class SGD(Update):
    """Gradient descent with the heavy ball's momentum."""

    kind = SGDState

    def __init__(self, objective: Objective, settings: Settings, start: State) -> None:
        super().__init__(objective, settings, start)
        self.momentum = self.constant(settings.momentum)

    def move(
        self, theta: Array, gradient: Array, scratch: Array, moments: list[Array]
    ) -> None:
        (velocity,) = moments
        gradient *= self.rate
        velocity *= self.momentum
        velocity -= gradient
        theta += velocity


class Adam(Update):
    """Adam (Kingma and Ba)."""

    kind = AdamState
    BETA_1, BETA_2, EPSILON = 0.9, 0.95, 1e-8

    def __init__(self, objective: Objective, settings: Settings, start: State) -> None:
        super().__init__(objective, settings, start)
        self.beta_1, self.beta_2 = map(self.constant, (self.BETA_1, self.BETA_2))
        self.epsilon = self.constant(0)

    def set_rate(self, rate: float) -> None:
        mean = (1 - self.BETA_1) / (1 - self.BETA_1**self.n_steps)
        root = math.sqrt((1 - self.BETA_2) / (1 - self.BETA_2**self.n_steps))
        self.rate[()], self.epsilon[()] = rate * mean / root, self.EPSILON / root

    def move(
        self, theta: Array, gradient: Array, scratch: Array, moments: list[Array]
    ) -> None:
        first, second = moments
        first *= self.beta_1
        first += gradient
        second *= self.beta_2
        second += np.square(gradient, gradient)
        np.sqrt(second, scratch)
        scratch += self.epsilon
        np.divide(first, scratch, scratch)
        scratch *= self.rate
        theta -= scratch


def descend(
    problem: Problem,
    settings: Settings,
    start: State,
    objective: Objective,
    monitor: Monitor,
) -> State:
    """Take one step for each batch, epoch after epoch."""
    update = (SGD if settings.solver == "sgd" else Adam)(objective, settings, start)
    problem, schedule = problem.balanced(settings.balance), SCHEDULES[settings.schedule]
    n_rows, n_epochs = len(problem), start.n_epochs
    for index in range(settings.max_iter):
        # Seeded by its number, an epoch is the same wherever the run was paused.
        n_epochs += 1
        rng = np.random.default_rng([settings.seed, n_epochs])
        seen, sizes, values, decay = 0, [], [], objective.decay()
        for batch in problem.batches(settings.batch_size, rng):
            size, t = len(batch.y), index + seen / n_rows
            values.append(objective(batch, 1 / size))
            factor = schedule(t / settings.max_iter, start.n_epochs + t)
            update.step(monitor.rate * factor)
            sizes.append(size)
            seen += size
        if monitor.report([*(np.dot(sizes, values) / n_rows).tolist(), decay]):
            break
    return State(objective.theta, update.state, n_epochs)
