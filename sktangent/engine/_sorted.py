"""The layer that keeps quantiles from crossing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ._layer import Array, Layer, Parameters


@dataclass(frozen=True)
class Sorted(Layer):
    """Puts each flat state in rising order, which never adds to the pinball loss."""

    is_smooth = False

    def value(self, theta: Parameters, x: Array) -> Array:
        return np.sort(x, axis=1)

    def derivative(self, theta: Parameters, x: Array, v: Array) -> Array:
        return np.take_along_axis(v, x.argsort(axis=1, kind="stable"), axis=1)

    def adjoint(self, theta: Parameters, x: Array, e: Array) -> Array:
        ranks = x.argsort(axis=1, kind="stable").argsort(axis=1)
        return np.take_along_axis(e, ranks, axis=1)
