"""Two ways down the energy with its Gauss–Newton curvature."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import linalg

from ..engine._cone import Cone
from ..engine._layer import Array
from ._budget import EXACT_STEPS, SAMPLE_SIZE, WHITENED_PARAMETERS
from ._energy import Energy

# With a sampled curvature, a step is so many iterations of L-BFGS.
_ITERATIONS = 20
_MEMORY = 30
# A sample misses some directions, so each gets this share of the mean curvature.
_FLOOR = 1e-5


class NewtonSteps:
    """Takes steps on energies that share a network and observations.

    The damping carries over from one step to the next.
    """

    def __init__(self, theta: Array, damping: float = 100.0) -> None:
        self.theta, self.damping = theta, damping
        # A curvature at θ that is at hand, with the energy that it belongs to.
        self.spare: tuple[Curvature, Energy] | None = None

    def advance(self, energy: Energy, n_steps: int, is_exact: bool = True) -> bool:
        """Take some steps. Return False if E has stopped falling."""
        if is_exact and energy.observations.size <= EXACT_STEPS:
            return all(self._levenberg_marquardt(energy) for _ in range(n_steps))
        if len(self.theta) <= WHITENED_PARAMETERS:
            return self._whitened(energy, n_steps)
        return self.warm_up(energy, 4 * _ITERATIONS * n_steps)

    def warm_up(self, energy: Energy, n_iterations: int) -> bool:
        """Take plain L-BFGS steps."""
        evaluate, prior = energy.with_gradient(), energy.prior.precisions
        scale = 1 / (energy.factors**2).sum()
        self.theta, fall = preconditioned_lbfgs(
            evaluate,
            lambda gradient: scale * gradient / prior,
            self.theta,
            n_iterations,
            energy.network._cone,
        )
        return fall > 1e-5

    def _levenberg_marquardt(self, energy: Energy) -> bool:
        """Take a damped step with geodesic acceleration (Transtrum and Sethna)."""
        theta, known, root = self.theta, energy.known, energy.root
        r, cone = energy.residuals(theta)[known], energy.network._cone
        curvature = energy.curvature(theta, is_free=energy.is_free(theta))
        before = energy.value(theta, r)
        for growth in 2.0 ** np.arange(2, 11):
            factor = curvature.factor(self.damping)
            velocity = curvature.step(factor, r, theta * root)
            ahead = energy.residuals(theta + 0.1 * velocity / root)[known]
            bend = 200 * (ahead - r) - 20 * (curvature.A @ velocity)
            trial = (
                theta + (velocity + curvature.step(factor, bend, 0 * root) / 2) / root
            )
            trial = cone.projected(trial) if cone else trial
            after = energy.value(trial, energy.residuals(trial))
            if after < before:
                self.theta, self.damping = trial, self.damping / 4
                return after < before * (1 - 1e-5) or self.damping > 1
            self.damping = growth * self.damping + 1 + 1e-12 * curvature.trace
        self.damping = 100.0
        return False

    def _whitened(self, energy: Energy, n_steps: int) -> bool:
        """Run L-BFGS in the coordinates that one curvature whitens."""
        start, root = self.theta, energy.root
        is_free, spare, self.spare = energy.is_free(start), self.spare, None
        if spare and is_free is None and not spare[0].is_dual:
            # It serves in its own prior's units, times the usual change of the noise.
            (curvature, old), known = spare, energy.known
            root = old.root
            gain = np.exp(2 * np.log(energy.factors[known] / old.factors[known]).mean())
            ridge = energy.prior.precisions / old.prior.precisions / gain
        else:
            rows = energy.observations.sample(int(SAMPLE_SIZE * len(start)))
            curvature = energy.curvature(start, rows, False, is_free)
            gain, ridge = 1.0, np.ones(len(start))
        np.einsum("ii->i", curvature.gram)[:] += ridge - (least := ridge.min())
        floor = _FLOOR * (1 + self.damping) * curvature.trace / len(start)
        lower, _ = curvature.factor(floor + least - 1)
        root = root * np.sqrt(gain)
        del curvature, spare
        # Any fixed matrix is a valid change of coordinates, and this one is read twice
        # in each iteration: half the bytes take half the time.
        whitening = np.asfortranarray(lower, np.float32)
        evaluate = energy.with_gradient()

        def times(vector: Array, trans: int) -> Array:
            return linalg.blas.strsv(whitening, vector, lower=True, trans=trans)

        def precondition(gradient: Array) -> Array:
            free = 1 if is_free is None else is_free
            return times(times(free * gradient / root, 0), 1) / root

        self.theta, fall = preconditioned_lbfgs(
            evaluate, precondition, start, _ITERATIONS * n_steps, energy.network._cone
        )
        self.damping *= 0.3
        return fall > 1e-5


def preconditioned_lbfgs(
    evaluate: Callable[[Array], tuple[float, Array]],
    precondition: Callable[[Array], Array],
    theta: Array,
    n_iterations: int,
    cone: Cone | None = None,
) -> tuple[Array, float]:
    """Return the end of a quasi-Newton run, and the share by which the value fell.

    SciPy's L-BFGS takes no first guess of the inverse Hessian, and `precondition`
    is one. Each step is projected on the `cone`, if there is one.
    """
    value, gradient = evaluate(theta)
    gradient *= cone.is_free(theta, gradient) if cone else 1
    first, scale, n_pairs = value, 1.0, 0
    # The two loops of L-BFGS solve with R, which holds sᵢ·yⱼ where i is not the later.
    # With its inverse at hand they are a few products, and the pairs can lie in a ring.
    steps, changes, guessed = np.zeros((3, _MEMORY, len(theta)))
    inverse, diagonal = np.zeros((_MEMORY, _MEMORY)), np.zeros(_MEMORY)
    guess = precondition(gradient)
    for _ in range(n_iterations):
        shares = inverse @ (steps @ gradient)
        direction = scale * (guess - shares @ guessed)
        direction += (diagonal * shares - changes @ direction) @ inverse @ steps
        if cone:  # What the gradient holds on a face stays there.
            direction *= cone.is_free(theta, gradient)
        length = 1.0
        for _ in range(20):
            s = -length * direction
            s = cone.projected(theta + s) - theta if cone else s
            after, new = evaluate(theta + s)
            if after < value + 1e-4 * min(float(gradient @ s), 0):
                break
            length *= 0.3
        else:
            break
        if cone:
            new *= cone.is_free(theta + s, new)
        y, new_guess = new - gradient, precondition(new)
        if s @ y > 0 and (size := y @ (new_guess - guess)) > 0:
            i, n_pairs = n_pairs % _MEMORY, n_pairs + 1
            steps[i], changes[i], guessed[i], diagonal[i] = (
                s,
                y,
                new_guess - guess,
                s @ y,
            )
            inverse[i] = inverse[:, i] = 0
            inverse[:, i] = inverse @ (steps @ y) / -diagonal[i]
            inverse[i, i], scale = 1 / diagonal[i], diagonal[i] / size
        theta, value, gradient, guess = theta + s, after, new, new_guess
    return theta, 1 - value / first if first else 0.0
