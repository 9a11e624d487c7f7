"""Parameters that are held to a sign: a subspace of the paper's, made a cone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ._layer import Array


class Cone(NamedTuple):
    """The least and the greatest value of each entry of θ: zero, or infinite."""

    low: Array
    high: Array

    def projected(self, theta: Array) -> Array:
        """Return the nearest θ inside, of the same type."""
        return theta.clip(self.low, self.high).astype(theta.dtype, copy=False)

    def is_free(self, theta: Array, gradient: Array) -> Array:
        """Return the mask of the entries that can move against a gradient."""
        return np.where(gradient > 0, theta > self.low, theta < self.high) & (
            self.low < self.high
        )

    def is_inside(self, theta: Array) -> Array:
        """Return the mask of the entries that are on no face."""
        return (theta > self.low) & (theta < self.high)
