"""Ridge regression, with each output's penalty chosen by leave-one-out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..engine._layer import Array

_PENALTIES = np.logspace(-4, 4, 17)


class RidgeFit(NamedTuple):
    """A linear map, with each row's residual had it been unseen, and its leverage."""

    matrix: Array
    bias: Array
    left_out: Array
    leverages: Array

    @classmethod
    def of(cls, x: Array, y: Array, weights: Array | None = None) -> RidgeFit:
        """Fit y (n, m) on x (n, d). Weights are positive, and the bias is free."""
        shares = np.ones(len(x)) if weights is None else weights
        shares = shares / shares.sum()
        roots, centre, level = np.sqrt(len(x) * shares)[:, None], shares @ x, shares @ y
        left, sizes, right = np.linalg.svd(roots * (x - centre), full_matrices=False)
        projected = left.T @ (targets := roots * (y - level))
        kept = sizes**2 / (sizes**2 + _PENALTIES[:, None])
        freedoms = (1 - shares - kept @ left.T**2).clip(1e-12)

        def unseen(choice: Array) -> Array:
            fitted = left @ (kept[choice].T * projected)
            return (targets - fitted) / freedoms[choice].T

        losses = [(unseen(np.array([i])) ** 2).sum(axis=0) for i in range(len(kept))]
        best = np.argmin(losses, axis=0)
        matrix = right.T @ ((sizes / (sizes**2 + _PENALTIES[best, None])).T * projected)
        bias = level - centre @ matrix
        return cls(matrix, bias, unseen(best) / roots, 1 - freedoms[best].T)

    def __call__(self, x: Array) -> Array:
        """Return the predictions."""
        return x @ self.matrix + self.bias
