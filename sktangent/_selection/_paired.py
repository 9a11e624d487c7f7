"""Compare and blend models by their losses on the same unseen rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from ..engine._layer import Array

# A gain below this share of the loss is not worth another run, however steady it is.
_NEGLIGIBLE = 0.005
# A blend's weights are multiples of one over this. Finer ones would fit the noise.
_PICKS = 10
# The picks are judged on the rows that made them, which adds about this to their lead.
_OPTIMISM = 0.75

# From the losses (kinds, rows) of a model and a rival, and the rows' weights, to a
# lead.
Lead: TypeAlias = Callable[[Array, Array, Array], float]


def lead(losses: Array, rival: Array, weights: Array, resolution: float = 0.0) -> float:
    """Return by how many standard errors a model beats a rival on the same rows.

    It is a paired t statistic, on the normal scale. `resolution` is a loss that these
    rows may have been spared by luck, such as half a mistake. One row that a model
    misses by far keeps any t near one, so a loss several times the other's is decisive.
    """
    shares = weights / weights.sum()
    n_rows, least = 1 / (shares @ shares), resolution / len(shares)
    own, other = shares @ losses + least, shares @ rival + least
    if not math.isfinite(own + other):
        return math.inf if math.isfinite(own) else -math.inf
    factor = 2 * math.exp(3 / math.sqrt(n_rows))
    if min(own, other) >= 0 and max(own, other) > factor * min(own, other):
        return math.copysign(math.inf, other - own)
    variance = shares**2 @ ((rival - losses - (other - own)) ** 2 + least)
    gain = other - own - _NEGLIGIBLE * abs(other)
    if n_rows < 1.5 or not variance > 0:
        return 0.0 if gain > 0 else -math.inf
    t = gain / math.sqrt(variance * n_rows / (n_rows - 1))
    return math.copysign(ndtri(stdtr(n_rows - 1, -abs(t))), t)


def lead_in_loss(
    own: Array, other: Array, weights: Array, resolution: float = 0.0
) -> float:
    """Return the `lead`. Derivatives count as much as values, each by its size."""
    pair = np.array([own, other])
    if len(own) > 1 and np.isfinite(pair).all():
        of_values, of_slopes = np.abs((pair @ weights).sum(axis=0))
        pair[:, 0] += pair[:, 1] * (of_values / of_slopes if of_slopes else 0)
    return lead(pair[0, 0], pair[1, 0], weights, resolution)


def blend_weights(
    outputs: Sequence[Array],
    loss: Callable[[Array], Array],
    weights: Array,
    resolution: float = 0.0,
    margin: float = 0.0,
) -> Array:
    """Return weights by greedy picks with replacement (Caruana and others, 2004).

    `loss` gives each row's loss of some outputs. The first model is the baseline. It
    gets back the chance that the picks beat it by luck, or by less than a `margin`.
    """
    total, counts = np.zeros_like(outputs[0]), np.zeros(len(outputs))
    for n_picks in range(1, _PICKS + 1):
        losses = [weights @ loss((total + one) / n_picks) for one in outputs]
        pick = int(np.nan_to_num(losses, nan=np.inf).argmin())
        total, counts[pick] = total + outputs[pick], counts[pick] + 1
    ahead = lead(loss(total / _PICKS), loss(outputs[0]), weights, resolution)
    chance = ndtr(ahead - _OPTIMISM - margin)
    return chance * counts / _PICKS + (1 - chance) * np.eye(len(outputs))[0]
