"""SGD, Adam and L-BFGS. They see a flat vector and an objective.

Each solver calls `report` with the objective's terms after every iteration, and
stops when that returns True.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import minimize

from ._threads import one_scipy_thread
from .engine._layer import Array
from .engine._objective import Batch, Objective

Report: TypeAlias = Callable[[list[float]], bool]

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
LBFGS_MEMORY = 30


class Update:
    """A first-order rule, in place on θ. `moments` and `n_steps` are all its state."""

    n_moments: int

    def __init__(self, objective: Objective, moments: Array, n_steps: int) -> None:
        self.moments, self.n_steps = moments, n_steps
        self.theta = theta = objective.theta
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

    def move(
        self, theta: Array, gradient: Array, scratch: Array, moments: list[Array]
    ) -> None:
        """Update one piece."""
        raise NotImplementedError

    def flush(self) -> None:
        """Zero what decays towards the denormals, on which arithmetic is slow."""
        limit = math.sqrt(np.finfo(self.theta.dtype).tiny) * 1e-6
        for theta, _, scratch, moments in self.pieces:
            for array in (theta, *moments):
                array[np.abs(array, scratch) < limit] = 0


class SGD(Update):
    """Gradient descent with the heavy ball's momentum."""

    n_moments = 1

    def __init__(
        self, objective: Objective, moments: Array, n_steps: int, momentum: float
    ) -> None:
        super().__init__(objective, moments, n_steps)
        self.momentum = self.constant(momentum)

    def move(
        self, theta: Array, gradient: Array, scratch: Array, moments: list[Array]
    ) -> None:
        (velocity,) = moments
        gradient *= self.rate
        velocity *= self.momentum
        velocity -= gradient
        theta += velocity


class Adam(Update):
    """Adam (Kingma and Ba). The moments are kept without their factors 1 − β."""

    n_moments = 2
    BETA_1, BETA_2, EPSILON = 0.9, 0.95, 1e-8

    def __init__(self, objective: Objective, moments: Array, n_steps: int) -> None:
        super().__init__(objective, moments, n_steps)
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
    objective: Objective,
    update: Update,
    epoch: Callable[[int], Iterable[Batch]],
    rate: Callable[[float], float],
    n_rows: int,
    n_epochs: int,
    report: Report,
) -> None:
    """Take one step for each batch. `rate` maps the epochs done so far to η."""
    for index in range(n_epochs):
        seen, sizes, values, decay = 0, [], [], objective.decay()
        for batch in epoch(index):
            size = len(batch.y)
            values.append(objective(batch, 1 / size))
            update.step(rate(index + seen / n_rows))
            sizes.append(size)
            seen += size
        if report([*(np.dot(sizes, values) / n_rows).tolist(), decay]):
            return


def evaluate(
    objective: Objective, chunks: Iterable[Batch], n_rows: int
) -> tuple[list[float], Array]:
    """Return the objective's terms on all rows, and its gradient in float64."""
    gradient = np.multiply(objective.theta, objective.alpha, dtype=float)
    values = []
    for chunk in chunks:
        values.append(objective(chunk, 1 / n_rows))
        gradient += objective.gradient
    return [*map(sum, zip(*values, strict=True)), objective.decay()], gradient


def lbfgs(
    objective: Objective,
    chunks: Callable[[], Iterable[Batch]],
    n_rows: int,
    n_iterations: int,
    report: Report,
) -> int:
    """Run SciPy's L-BFGS on all rows; return the number of iterations."""
    theta = objective.theta
    accepted = theta.copy()
    terms: list[float] = []
    done, stopped = 0, False

    def function(point: Array) -> tuple[float, Array]:
        nonlocal terms
        theta[:] = point
        terms, gradient = evaluate(objective, chunks(), n_rows)
        return sum(terms), gradient

    def callback(intermediate_result: Any) -> None:
        # An iteration ends at the point evaluated last, so theta and terms are its.
        nonlocal done, stopped
        accepted[:] = theta
        done += 1
        if stopped := report(terms):
            raise StopIteration

    # SciPy's own tests are off: they are absolute, and an exact fit's loss is tiny.
    # It also gives up when a line search fails, as at a kink; a fresh start from the
    # last accepted point often goes on.
    for _ in range(3):
        before = done
        options = {"maxiter": n_iterations - done, "maxcor": LBFGS_MEMORY}
        options |= {"maxfun": np.iinfo(np.int32).max, "ftol": 0, "gtol": 0}
        start = accepted.astype(float)
        with one_scipy_thread():
            minimize(
                function,
                start,
                (),
                "L-BFGS-B",
                True,
                callback=callback,
                options=options,
            )
        theta[:] = accepted
        if stopped or done in (before, n_iterations):
            break
    if not done:
        function(accepted)
        report(terms)
    return done
