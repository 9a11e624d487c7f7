"""The noise of the observations."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..engine._layer import Array
from ._functionals import split
from ._observations import Observations

# Noise below this share of an output's deviation would be lost in rounding.
MIN_NOISE = 1e-6
# The group of a precision that the evidence leaves alone.
FIXED = -1


class NormalLikelihood(NamedTuple):
    """Independent normal noise, with a precision 1 / σ² for each channel, (1 + k, m).

    Channels with one number in `groups` keep the ratios of their precisions.
    """

    precisions: Array
    groups: Array

    @classmethod
    def of(cls, precisions: Array, is_fixed: Array | bool = False) -> NormalLikelihood:
        """Give each channel that is not fixed a group of its own."""
        channels = np.arange(precisions.size).reshape(precisions.shape)
        return cls(precisions, np.where(is_fixed, FIXED, channels))

    @property
    def is_fixed(self) -> Array:
        """The mask of the channels whose noise is final."""
        return self.groups == FIXED

    def rotated(self, basis: Array | None) -> NormalLikelihood:
        """Return it for `Observations.rotated`."""
        if basis is None:
            return self
        values, partials = split(self.precisions)
        along = 1 / (basis.T**2 @ (1 / partials))
        return self._replace(precisions=np.vstack([values, along]))

    def factors(self, observations: Observations) -> Array:
        """Return one over each observation's deviation, or zero if it is unknown."""
        return np.sqrt(observations.weights * self.precisions)

    def limit(self, steps: Array, ratios: Array) -> None:
        """Set its groups' `steps` from MacKay's `ratios`, as far as those hold."""
        steps[self.groups] = ratios[self.groups].clip(1e-2, 11)
        np.minimum.at(steps, self.groups, (MIN_NOISE**-2 / self.precisions).clip(1))

    def scaled(self, steps: Array) -> NormalLikelihood:
        """Return it with each group's precisions multiplied by its step."""
        return self._replace(precisions=self.precisions * steps[self.groups])
