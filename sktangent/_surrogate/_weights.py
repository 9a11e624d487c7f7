"""The members' weights in each output: log scores propose, and the values decide."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from .._inference._functionals import split
from .._inference._observations import Observations
from .._selection._paired import blend_weights
from ..engine._layer import Array
from ._held_out import MAX_WEIGHT, HeldOut

# Bayes's weights from all rows would leave one member.
_TEMPERED_ROWS = 6
# Each member slows every prediction.
_MIN_WEIGHT_SHARE, _MAX_MEMBERS = 0.07, 4
_MIN_TO_BLEND = 4


class Record(NamedTuple):
    """A member's `held` rows, and each output's mean variance over the region.

    That `spread` shows a member that swings where no row was held out.
    """

    held: HeldOut
    spread: Array | float


def _blended(records: Sequence[Record], seen: Observations, weights: Array) -> Array:
    """Return the weights, moved towards any blend that errs less on the values."""
    shares = split(seen.weights[records[0].held.rows]).values.clip(max=MAX_WEIGHT)
    if (is_tested := shares.any(axis=1)).sum() < _MIN_TO_BLEND:
        return weights
    each = []
    for held, spread in records:
        errors = split(held.errors).values
        each.append(errors * np.sqrt(1 + spread / ((errors**2).mean(axis=0) + 1e-300)))
    errors = np.array([(weights[:, None] * each).sum(axis=0), *each]) * np.sqrt(shares)
    # Each output counts alike, however well it is fitted.
    errors /= np.sqrt((errors**2).mean(axis=1).min(axis=0)) + 1e-12
    alike = np.ones(is_tested.sum())
    picks = blend_weights([*errors[:, is_tested]], lambda e: (e**2).mean(axis=1), alike)
    return picks[0] * weights + picks[1:, None]


def weights_of(records: Sequence[Record], seen: Observations) -> Array:
    """Return the weights, (members, m). Half of an output's score is that of all."""
    losses = np.array([held.output_losses(seen, spread) for held, spread in records])
    losses = (losses + losses.mean(axis=1, keepdims=True)) / 2
    count = min(len(records[0].held.rows), _TEMPERED_ROWS)
    weights = _blended(records, seen, softmax(-count * losses, axis=0))
    sizes = weights.max(axis=1) * weights.mean(axis=1) ** 0.5
    is_kept = np.c_[(-sizes).argsort().argsort() < _MAX_MEMBERS]
    weights = weights * is_kept
    weights = (
        weights * (weights >= _MIN_WEIGHT_SHARE * weights.max(axis=0))
        + 1e-300 * is_kept
    )
    return (weights / weights.sum(axis=0)).round(12)
