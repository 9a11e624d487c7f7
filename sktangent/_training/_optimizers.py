"""Optimisers: rules that turn a gradient into a step, on an explicit state."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..engine._compiled import _calls as calls
from ..engine._compiled._program import Program, can_compile
from ..engine._layer import Array
from ._settings import Settings
from ._state import AdamState, SGDState, SolverState

# NumPy makes a dozen passes, so it works on pieces that stay in the cache.
_PIECE_BYTES = 1 << 18
_FLUSH_INTERVAL = 128


class Variables(NamedTuple):
    """What an optimiser works on, in place. λθ joins the gradient, but where `free`."""

    theta: Array
    gradient: Array
    alpha: float = 0.0
    free: slice = slice(0)


class Optimizer(ABC):
    """A rule with a compiled step and its NumPy twin.

    It goes on from a copy of a `state` of its own kind, and ignores any other.
    """

    @abstractmethod
    def __init__(
        self, variables: Variables, settings: Settings, state: SolverState | None
    ) -> None:
        self.variables, self._rates = variables, np.zeros(1)
        self.is_compiled = can_compile(variables.theta, variables.gradient)

    @property
    @abstractmethod
    def state(self) -> SolverState:
        """What a later run would continue from."""

    @abstractmethod
    def program(self, rates: Array) -> Program:
        """Return a program whose pass i steps at rates[i]. Call `count` first."""

    @abstractmethod
    def count(self, n_steps: int) -> None:
        """Count the steps that a program is about to take."""

    @abstractmethod
    def numpy_step(self, rate: float) -> None:
        """Do what one pass of the program does."""

    @cached_property
    def _one_step(self) -> Program:
        return self.program(self._rates)

    def step(self, rate: float) -> None:
        """Move θ against the gradient plus λθ."""
        if self.is_compiled:
            self.count(1)
            self._rates[0] = rate
            self._one_step()
        else:
            self.numpy_step(rate)


class Elementwise(Optimizer):
    """A rule that keeps some `moments` for each parameter."""

    kind: Any
    # β₁, β₂ and ε.
    numbers: tuple[float, float, float]

    def __init__(
        self, variables: Variables, settings: Settings, state: SolverState | None
    ) -> None:
        super().__init__(variables, settings, state)
        theta, gradient, alpha, _ = variables
        self.moments = np.zeros((len(self.kind._fields) - 1, len(theta)), theta.dtype)
        self.n_steps = 0
        if isinstance(state, self.kind):
            self.moments[:], self.n_steps = state[:-1], state.n_steps
        self.clock = np.array([0, _FLUSH_INTERVAL], np.intp)
        # What decays below this is made zero: arithmetic on denormals is slow.
        self.limit = math.sqrt(np.finfo(theta.dtype).tiny) * 1e-6
        self.alpha = self.constant(alpha) if alpha else None
        self.rate = self.constant(0)
        size = _PIECE_BYTES // theta.itemsize
        scratch = np.empty(min(size, len(theta)), theta.dtype)
        spans = [slice(start, start + size) for start in range(0, len(theta), size)]
        self.pieces = [
            (theta[s], gradient[s], scratch[: len(theta[s])], [*self.moments[:, s]])
            for s in spans
        ]

    @property
    def state(self) -> SolverState:
        return self.kind(*self.moments, self.n_steps)

    def constant(self, number: float) -> Array:
        """Return a number in the form that NumPy takes fastest."""
        return np.array(number, self.moments.dtype)

    def program(self, rates: Array) -> Program:
        theta, gradient, alpha, free = self.variables
        numbers = alpha, *self.numbers, self.limit
        program = calls.update(
            theta, gradient, list(self.moments), rates, self.clock, numbers
        )
        # The kernel decays all of θ, so the free part gets its share back first.
        return add_multiple(gradient[free], -alpha, theta[free]) + program

    def count(self, n_steps: int) -> None:
        self.clock[0] = self.n_steps
        self.n_steps += n_steps

    def numpy_step(self, rate: float) -> None:
        self.n_steps += 1
        self.set_rate(rate)
        theta, gradient, alpha, free = self.variables
        gradient[free] -= alpha * theta[free]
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


class SGD(Elementwise):
    """Gradient descent with the heavy ball's momentum."""

    kind = SGDState

    def __init__(
        self, variables: Variables, settings: Settings, state: SolverState | None
    ) -> None:
        super().__init__(variables, settings, state)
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


class Adam(Elementwise):
    """Adam (Kingma and Ba)."""

    kind = AdamState
    numbers = BETA_1, BETA_2, EPSILON = 0.9, 0.95, 1e-8

    def __init__(
        self, variables: Variables, settings: Settings, state: SolverState | None
    ) -> None:
        super().__init__(variables, settings, state)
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


def add_multiple(out: Array, factor: float, vector: Array) -> Program:
    """Return the program of `out += factor * vector`."""
    if not (factor and out.size):
        return Program()
    left = np.full((1, 1), factor, out.dtype)
    return calls.product(out[None], left, vector[None], adds=True)
