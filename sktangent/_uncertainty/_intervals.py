"""Join the error of sampling with the surrogate's own."""

from __future__ import annotations

import math

import numpy as np
from scipy import stats

from ..engine._layer import Array
from ._result import Interval

N_SCRAMBLINGS, N_DRAWS = 8, 200
# The most numbers that a table of samples holds.
MAX_NUMBERS = 30_000_000
# The error bars hold row by row. A sum over rows also needs the errors' correlations,
# which held-out rows have not tested, so the draws' scatter is widened by this.
_TAILS = 1.4


def sobol_points(d: int, count: float, rng: np.random.Generator) -> Array:
    """Return a scrambled Sobol sequence of up to so many points."""
    return stats.qmc.Sobol(d, seed=rng).random_base2(int(math.log2(count)))


def interval_of(sampled: Array, shifts: Array, rng: np.random.Generator) -> Interval:
    """Join the scramblings' estimates and the draws' shifts, each on a last axis."""
    count = sampled.shape[-1]
    estimate, error = sampled.mean(axis=-1), sampled.std(axis=-1, ddof=1) / count**0.5
    noise = stats.t.ppf((rng.permutation(N_DRAWS) + 0.5) / N_DRAWS, count - 1)
    low, high = np.quantile(
        _TAILS * shifts + error[..., None] * noise, [0.025, 0.975], axis=-1
    )
    # A rough draw has more variance than the mean, but the truth may have less.
    return Interval(
        estimate,
        estimate + np.minimum(low, -high / 2),
        estimate + np.maximum(high, -low / 2),
    )
