"""The updates of SGD and Adam."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from ..engine._compiled import _calls as calls
from ..engine._compiled._program import Program, can_compile
from ..engine._layer import Array
from ..engine._objective import Objective
from ._settings import Settings
from ._state import AdamState, SGDState, SolverState, State

# NumPy makes a dozen passes, so it works on pieces that stay in the cache.
_PIECE_BYTES = 1 << 18
_FLUSH_INTERVAL = 128


class Update(ABC):
    """A first-order rule, in place on θ and on a copy of the solver's state."""

    kind: Any
    # β₁, β₂ and ε.
    numbers: tuple[float, float, float]

    def __init__(self, objective: Objective, settings: Settings, start: State) -> None:
        self.theta = theta = objective.theta
        if isinstance(start.solver, self.kind):
            *last, self.n_steps = start.solver
            self.moments = moments = np.array(last)
        else:
            shape = (len(self.kind._fields) - 1, len(theta))
            self.moments = moments = np.zeros(shape, theta.dtype)
            self.n_steps = 0
        self.objective, gradient = objective, objective.gradient
        self.is_compiled = can_compile(theta, gradient, moments)
        self.clock, self.rates = np.array([0, _FLUSH_INTERVAL], np.intp), np.zeros(1)
        # What decays below this is made zero: arithmetic on denormals is slow.
        self.limit = math.sqrt(np.finfo(theta.dtype).tiny) * 1e-6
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

    def program(self, rates: Array) -> Program:
        """Return a program whose pass i steps at rates[i]. Call `count` first."""
        numbers = self.objective.alpha, *self.numbers, self.limit
        gradient, free = self.objective.gradient, self.objective.free
        program = calls.update(
            self.theta, gradient, list(self.moments), rates, self.clock, numbers
        )
        if not self.theta[free].size:
            return program
        # The kernel decays all of θ, so the free part gets its share back first.
        undo = np.full((1, 1), -self.objective.alpha, self.theta.dtype)
        rows = gradient[None, free], undo, self.theta[None, free]
        return calls.product(*rows, adds=True) + program

    def count(self, n_steps: int) -> None:
        """Count the steps that a program is about to take."""
        self.clock[0] = self.n_steps
        self.n_steps += n_steps

    @cached_property
    def _one_step(self) -> Program:
        return self.program(self.rates)

    def step(self, rate: float) -> None:
        """Move θ against the objective's gradient plus λθ."""
        if self.is_compiled:
            self.count(1)
            self.rates[0] = rate
            self._one_step()
            return
        self.n_steps += 1
        self.set_rate(rate)
        free = self.objective.free
        self.objective.gradient[free] -= self.objective.alpha * self.theta[free]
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
        """Zero what is below the limit."""
        for theta, _, scratch, moments in self.pieces:
            for array in (theta, *moments):
                array[np.abs(array, scratch) < self.limit] = 0


class SGD(Update):
    """Gradient descent with the heavy ball's momentum."""

    kind = SGDState

    def __init__(self, objective: Objective, settings: Settings, start: State) -> None:
        super().__init__(objective, settings, start)
        self.momentum = self.constant(settings.momentum)
        self.numbers = settings.momentum, 0, 0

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
    numbers = BETA_1, BETA_2, EPSILON = 0.9, 0.95, 1e-8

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
