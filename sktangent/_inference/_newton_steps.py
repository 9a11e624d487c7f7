"""Two ways down the energy with its Gauss–Newton curvature."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import linalg

from ..engine._cone import Cone
from ..engine._layer import Array
from ._budget import (
    APPROXIMATE_EXACT_STEPS,
    EXACT_SHARE,
    EXACT_STEPS,
    SAMPLE_SIZE,
    WHITENED_PARAMETERS,
)
from ._curvature import Curvature
from ._energy import Energy

# With a sampled curvature, L-BFGS makes up for what the sample misses.
_LBFGS_ITERATIONS_PER_STEP = 20
_MEMORY = 30
# A sample misses some directions, so each gets this share of the mean curvature.
_FLOOR = 1e-5
# Approximate steps end early, once they stall.
_PATIENCE, _MIN_GAIN_PER_OBSERVATION = 10, 1e-4
# float32 serves while no noise is below one over this.
_SINGLE_FACTOR = 500


class NewtonSteps:
    """Takes steps on energies that share a network and observations.

    The damping carries over from one step to the next. `is_approximate` is as in
    `Budget`.
    """

    def __init__(
        self, theta: Array, damping: float = 100.0, is_approximate: bool = False
    ) -> None:
        self.theta, self.damping, self.is_approximate = theta, damping, is_approximate
        # A curvature at θ that is at hand, with the energy that it belongs to.
        self.spare: tuple[Curvature, Energy] | None = None

    def _is_exact(self, size: int) -> bool:
        most = max(APPROXIMATE_EXACT_STEPS, EXACT_SHARE * len(self.theta))
        return size <= EXACT_STEPS and (size <= most or not self.is_approximate)

    def whitens(self, size: int) -> bool:
        """Tell whether one curvature serves many steps on so many observations."""
        return not self._is_exact(size) and len(self.theta) <= WHITENED_PARAMETERS

    def advance(self, energy: Energy, n_steps: int) -> bool:
        """Take some steps. Return False if E has stopped falling."""
        if self._is_exact(size := energy.observations.size):
            return all(self._levenberg_marquardt(energy) for _ in range(n_steps))
        if self.whitens(size):
            return self._whitened(energy, n_steps)
        return self.warm_up(energy, 4 * _LBFGS_ITERATIONS_PER_STEP * n_steps)

    def warm_up(self, energy: Energy, n_iterations: int) -> bool:
        """Take plain L-BFGS steps."""
        scales = 1 / (energy.factors**2).sum() / energy.prior.precisions
        return self._descend(
            energy, lambda gradient: scales * gradient, n_iterations, 0
        )

    def _descend(
        self,
        energy: Energy,
        precondition: Callable[[Array], Array],
        n_iterations: int,
        least_gain: float,
    ) -> bool:
        is_single = self.is_approximate and energy.factors.max() < _SINGLE_FACTOR
        self.theta, fall = preconditioned_lbfgs(
            energy.with_gradient(np.float32 if is_single else float),
            precondition,
            self.theta,
            n_iterations,
            energy.network._cone,
            least_gain,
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
                if self.is_approximate and after > before - 0.5:
                    return False
                return after < before * (1 - 1e-5) or self.damping > 1
            self.damping = growth * self.damping + 1 + 1e-12 * curvature.trace
        self.damping = 100.0
        return False

    def _whitening(self, energy: Energy, is_free: Array | None) -> tuple[Array, Array]:
        """Return the factor of a curvature, and the units of θ that it is in."""
        spare, self.spare, size = self.spare, None, len(self.theta)
        if spare and is_free is None and not spare[0].is_dual:
            # It serves in its own prior's units, times the usual change of the noise.
            curvature, old = spare
            ratios = energy.factors[energy.known] / old.factors[energy.known]
            root = old.root * np.exp(np.log(ratios).mean())
        else:
            rows = energy.observations.sample(int(SAMPLE_SIZE * size))
            curvature = energy.curvature(self.theta, rows, False, is_free)
            root = energy.root
        ridge = (energy.root / root) ** 2
        np.einsum("ii->i", curvature.gram)[:] += ridge - ridge.min()
        floor = _FLOOR * (1 + self.damping) * curvature.trace / size
        # Any fixed matrix is a valid change of coordinates, and this one is read twice
        # in each iteration: half the bytes take half the time.
        return curvature.factor(floor + ridge.min() - 1)[0].astype(np.float32), root

    def _whitened(self, energy: Energy, n_steps: int) -> bool:
        """Run L-BFGS in the coordinates that one curvature whitens."""
        whitening, root = self._whitening(energy, is_free := energy.is_free(self.theta))

        def times(vector: Array, trans: int) -> Array:
            return linalg.blas.strsv(whitening, vector, lower=True, trans=trans)

        def precondition(gradient: Array) -> Array:
            free = 1 if is_free is None else is_free
            return times(times(free * gradient / root, 0), 1) / root

        self.damping *= 0.3
        least_gain = self.is_approximate * max(
            1, _MIN_GAIN_PER_OBSERVATION * energy.observations.size
        )
        return self._descend(
            energy, precondition, _LBFGS_ITERATIONS_PER_STEP * n_steps, least_gain
        )


def preconditioned_lbfgs(
    evaluate: Callable[[Array], tuple[float, Array]],
    precondition: Callable[[Array], Array],
    theta: Array,
    n_iterations: int,
    cone: Cone | None = None,
    least_gain: float = 0.0,
) -> tuple[Array, float]:
    """Return the end of a quasi-Newton run, and the share by which the value fell.

    SciPy's L-BFGS takes no first guess of the inverse Hessian, and `precondition`
    is one. Each step is projected on the `cone`, if there is one. The run ends early
    if some iterations together gain less than `least_gain`.
    """
    value, gradient = evaluate(theta)
    gradient *= cone.is_free(theta, gradient) if cone else 1
    values, scale, n_pairs = [value], 1.0, 0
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
        values.append(value)
        if len(values) > _PATIENCE and values[-1 - _PATIENCE] - value < least_gain:
            break
    return theta, 1 - value / values[0] if values[0] else 0.0
