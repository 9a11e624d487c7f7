"""Turn the precisions of noises into a regressor's μ and balances.

The objective is the energy over n·β, with β the values' precision. So μ is the
derivatives' precision over β, and λ the parameters' precision over n·β.
"""

from __future__ import annotations

import math

import numpy as np

from .._data._problem import Balance
from .._inference._functionals import split
from .._inference._screening._screen import Screening
from ..engine._layer import Array
from ._settings import Settings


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
