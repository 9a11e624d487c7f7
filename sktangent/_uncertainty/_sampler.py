"""Sequential Monte Carlo, from a standard normal prior to a posterior.

Each move is a Gauss–Newton step with noise, which would be exact for a linear model.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from ..engine._layer import Array

# Each stage keeps a share of the particles' effective number, and then moves them.
_EFFECTIVE_SHARE, _N_MOVES, _N_LAST_MOVES, _MAX_STAGES = 0.6, 3, 12, 40
# A move goes at least this share of the way.
_MIN_STEP = 0.02


class Particles(NamedTuple):
    """Points `z` (n, k), and what a normal likelihood gives at each.

    `gram`, (n, 1 + k, 1 + k), has the products of the whitened residual and its
    derivatives. `volume` is the log determinant of the covariance.
    """

    z: Array
    gram: Array
    volume: Array

    @property
    def misfits(self) -> Array:
        """Each point's χ²."""
        return self.gram[:, 0, 0]

    @property
    def log_likelihoods(self) -> Array:
        """But for a constant."""
        return -(self.misfits + self.volume) / 2

    def proposal(self, power: float, steps: Array) -> tuple[Array, Array]:
        """Return the mean of a move, and the lower root of its precision."""
        hessian = np.eye(self.z.shape[1]) + power * self.gram[:, 1:, 1:]
        hessian += 1e-12 * hessian * np.eye(self.z.shape[1])
        gradient = self.z + power * self.gram[:, 0, 1:]
        newton = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        root = np.linalg.cholesky(hessian / (steps * (2 - steps))[:, None, None])
        return self.z - steps[:, None] * newton, root


def _log_density(z: Array, mean: Array, root: Array) -> Array:
    squares = (((z - mean)[:, None] @ root) ** 2).sum(axis=(1, 2))
    return np.log(np.einsum("nii->ni", root)).sum(axis=1) - squares / 2


def _moved(
    old: Particles,
    at: Callable[[Array], Particles],
    power: float,
    rng: np.random.Generator,
) -> Particles:
    """Take one step of Metropolis and Hastings."""
    steps = _MIN_STEP ** (rng.uniform(size=len(old.z)) ** 2)
    mean, root = old.proposal(power, steps)
    noise = rng.standard_normal((*mean.shape, 1))
    new = at(mean + np.linalg.solve(root.swapaxes(1, 2), noise)[..., 0])
    odds = power * (new.log_likelihoods - old.log_likelihoods)
    odds += (old.z**2 - new.z**2).sum(axis=1) / 2
    odds += _log_density(old.z, *new.proposal(power, steps)) - _log_density(
        new.z, mean, root
    )
    is_taken = odds > -rng.exponential(size=len(odds))
    return Particles(
        *(np.where(is_taken, a.T, b.T).T for a, b in zip(new, old, strict=True))
    )


def _next_power(logs: Array, power: float) -> float:
    def surplus(log_rise: float) -> float:
        weights = softmax(np.exp(log_rise) * logs)
        return 1 / (weights @ weights) - _EFFECTIVE_SHARE * len(logs)

    most = np.log(1 - power)
    return 1.0 if surplus(most) > 0 else power + np.exp(brentq(surplus, -700, most))


def posterior_sample(
    at: Callable[[Array], Particles], z: Array, rng: np.random.Generator
) -> Particles:
    """Carry points of the prior to the posterior, by raising the likelihood's power."""
    particles, power = at(z), 0.0
    for stages_left in reversed(range(_MAX_STAGES)):
        logs, before = particles.log_likelihoods, power
        power = _next_power(logs, power) if stages_left else 1.0
        places = (np.arange(len(z)) + rng.uniform()) / len(z)
        picks = np.searchsorted(softmax((power - before) * logs).cumsum()[:-1], places)
        particles = Particles(*(table[picks] for table in particles))
        for _ in range(_N_LAST_MOVES if power == 1 else _N_MOVES):
            particles = _moved(particles, at, power, rng)
        if power == 1:
            break
    return particles
