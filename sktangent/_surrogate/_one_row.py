"""A sum of networks at a single row, where NumPy's calls cost more than their work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._inference._posterior import MeanNetwork
from ..engine._layer import Array
from ..engine._sweep import Sweep, jacobian_sweep


class OneRow:
    """Keeps compiled sweeps of some `terms`, for m values or for their Jacobian."""

    def __init__(self, terms: Sequence[MeanNetwork], m: int, slopes: bool) -> None:
        self.terms, self.m, self.slopes = terms, m, slopes
        # A sweep has buffers, so a thread takes a set out of this list while it works.
        self._idle: list[list[Sweep]] = []

    def __reduce__(self) -> Any:
        return OneRow, (self.terms, self.m, self.slopes)

    def _sweep(self, term: MeanNetwork) -> Sweep:
        network, theta, *_ = term
        if self.slopes:
            return jacobian_sweep(network, theta, 1)
        return Sweep(network, theta, np.empty_like(theta), 1, 0)

    def __call__(self, x: Array) -> Array:
        """Return the values (1, m), or the partials (d, m), at a row (1, d)."""
        try:
            sweeps = self._idle.pop()
        except IndexError:
            sweeps = [*map(self._sweep, self.terms)]
        total = np.zeros((x.size if self.slopes else 1, self.m))
        with np.errstate(over="ignore"):
            for sweep, (_, _, outputs, factors) in zip(sweeps, self.terms, strict=True):
                sweep.pushed(x, None)
                total[:, outputs] += (sweep.u[0] if self.slopes else sweep.z) * factors
        self._idle.append(sweeps)
        return total
