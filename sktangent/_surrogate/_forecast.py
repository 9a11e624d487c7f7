"""What a committee would know after runs that have not been made yet."""

from __future__ import annotations

import numpy as np

from ..engine._layer import Array
from ._committee import Committee


class Forecast:
    """The covariance of some candidates and references, as runs are added to it."""

    def __init__(
        self, committee: Committee, X: Array, references: Array, output: int
    ) -> None:
        v, noise = next_observations(committee, output)
        self.matrix = committee.covariance(X, v, references, output)
        self.blocks = np.arange(len(X) * len(noise)).reshape(len(X), -1)
        # Rounding in the covariance is one more noise.
        self.noise = np.diag(noise + 1e-9 * abs(self.matrix.diagonal()).max())

    @property
    def variances(self) -> Array:
        """The variance of each candidate's value."""
        return self.matrix.diagonal()[self.blocks[:, 0]].clip(1e-300)

    def _whitened(self, blocks: Array, columns: slice) -> Array:
        own = self.matrix[blocks[..., None], blocks[..., None, :]] + self.noise
        sizes, axes = np.linalg.eigh(own)
        axes /= np.sqrt(abs(sizes).clip(self.noise.diagonal().min()))[..., None, :]
        return axes.swapaxes(-1, -2) @ self.matrix[:, columns][blocks]

    def reductions(self) -> Array:
        """Return the variance that each candidate would take from each reference."""
        half = self._whitened(self.blocks, slice(self.blocks.size, None))
        return (half**2).sum(axis=1)

    def add(self, candidate: int) -> None:
        """Condition on a run there, with its derivatives, whatever its result."""
        half = self._whitened(self.blocks[candidate], slice(None))
        self.matrix -= half.T @ half


def next_observations(committee: Committee, output: int) -> tuple[Array, Array]:
    """Return the directions of a run like the earlier ones, and its noises."""
    _, v, _, weights, is_target = committee.members[0].observations
    shares = (weights[:, :, output] > 0).mean(axis=0)
    is_given = np.append(True, is_target & (shares[1:] > 0))
    shares[0] = 1
    noise = committee.noise[is_given, output] ** 2 / shares[is_given]
    return v[:1, is_given[1:]], noise
