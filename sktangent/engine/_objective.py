"""The objective: a value loss, tangent terms and weight decay, on one batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._batch import Batch
from ._layer import Array
from ._losses import Loss
from ._network import Network
from ._norms import Norm
from ._sweep import ReverseSweep, Sweep


class TangentTerm(NamedTuple):
    """A term μ·R, on the output of the first `depth` layers (all if None)."""

    mu: float
    norm: Norm
    depth: int | None = None


class Objective:
    """Σ rows [J + Σ terms μ·R] + λ·½‖θ‖², and its gradient.

    It reads `theta` and writes `gradient` in place, so a solver sees two flat vectors.
    A saturated activation overflows harmlessly: call it under `np.errstate`.
    """

    def __init__(
        self,
        network: Network,
        loss: Loss,
        terms: Sequence[TangentTerm],
        alpha: float,
        theta: Array,
    ) -> None:
        self.network, self.loss, self.terms, self.alpha = network, loss, terms, alpha
        self.theta = theta
        self.gradient = np.zeros_like(theta)
        self._sweeps: dict[tuple[int, int], tuple[Sweep, Array | None]] = {}
        # The first term rides on the value loss's sweep, if it ends where that does.
        self._rider = 0 if terms and terms[0].mu and terms[0].depth is None else -1
        self._others = [i for i in range(self._rider + 1, len(terms)) if terms[i].mu]
        self._other_gradient = np.zeros_like(theta) if self._others else theta[:0]

    def decay(self) -> float:
        """Return λ·½‖θ‖². Its gradient, λθ, is the solver's to add once a step."""
        return 0.5 * self.alpha * float(self.theta.dot(self.theta))

    def __call__(self, batch: Batch, scale: float) -> list[float]:
        """Return J and each μ·R, times `scale`; write the gradient of their sum."""
        values = [0.0] * (1 + len(self.terms))
        self._run(self._rider, batch, scale, values)
        for index in self._others:
            size = self._run(index, batch, scale, values)
            self.gradient[:size] += self._other_gradient[:size]
        return values

    def _run(self, index: int, batch: Batch, scale: float, values: list[float]) -> int:
        x, y, row_weights, pairs = batch
        v, targets, weights = pairs[index] if index >= 0 else (None, None, None)

        def seed(z: Array, u: Array, e: Array, w: Array) -> None:
            if index == self._rider:
                factor = scale if row_weights is None else scale * row_weights
                values[0] = self.loss(z, y, factor, e)
            else:
                e.fill(0)
            if index >= 0:
                mu, norm, _ = self.terms[index]
                factor = mu * scale if weights is None else (mu * scale) * weights
                values[1 + index] = norm(z, u, targets, factor, e, w)

        key = (index, len(y))
        if key not in self._sweeps:
            self._sweeps[key] = self._new_sweep(index, x, v)
        sweep, axes = self._sweeps[key]
        sweep.run(x, v if axes is None else axes, seed)
        return sweep.n_parameters

    def _new_sweep(
        self, index: int, x: Any, v: Array | None
    ) -> tuple[Sweep, Array | None]:
        """Return the cheaper sweep, and the input's axes if it needs them spelt out."""
        depth = self.terms[index].depth if index >= 0 else None
        network = self.network if depth is None else self.network._head(depth)
        gradient = self.gradient if index == self._rider else self._other_gradient
        n, is_dense = len(x), isinstance(x, np.ndarray)
        k = 0 if index < 0 else x.shape[1] if v is None else v.shape[1]
        if is_dense and x.ndim == 2 and network.shapes[-1][0] < k:
            return ReverseSweep(network, self.theta, gradient, n), None
        axes = np.eye(k, dtype=x.dtype)[None] if k and v is None else None
        is_shared = k > 0 and (v is None or len(v) < n)
        unstacked = is_shared or (k == 0 and not is_dense)
        return Sweep(network, self.theta, gradient, n, k, unstacked), axes
