"""Turn the precisions of noises into a regressor's μ and balances.

The objective is the energy over n·β, with β the values' precision. So μ is the
derivatives' precision over β, and λ the parameters' precision over n·β.
"""

from __future__ import annotations

import math

import numpy as np

from .._data._problem import Balance, Problem
from .._inference._functionals import split
from .._inference._screening._screen import Screening
from .._training._settings import Settings
from ..engine._layer import Array
from ._request import Earlier


def geometric_mean(numbers: Array) -> float:
    """Return that of positive numbers."""
    return math.exp(np.log(numbers).mean())


def first_noise(screening: Screening) -> tuple[Array, Array]:
    """Return the channels' precisions, and the mask of those that are final."""
    is_shared = (screening.shared_noise > 0) & ~screening.is_doubted
    noise = np.where(is_shared, screening.shared_noise, screening.first_noise)
    return noise, is_shared | screening.is_doubted


def weighed(settings: Settings, precisions: Array, n_targets: int) -> Settings:
    """Return a run with the μ and the balances of some channels' precisions."""
    values, pairs = split(precisions / geometric_mean(split(precisions).values))
    mu = geometric_mean(pairs[:n_targets]) if n_targets else settings.mu
    factors = values, pairs[:n_targets] / mu
    kept = (some if some.size and np.ptp(some) else None for some in factors)
    return settings.but(mu=mu, balance=Balance(*kept))


def first_weights(
    settings: Settings, screening: Screening, problem: Problem, earlier: Earlier | None
) -> Settings:
    """Return a run under the screening's noise, unless an earlier fit knows better."""
    if earlier and earlier.choices.mu is not None and not screening.is_doubted.any():
        return settings
    noise = first_noise(screening)[0]
    found = weighed(settings, noise, problem.source.tangents[0].shape[1])
    return found.but(balance=found.balance._replace(decay=settings.balance.decay))
