"""What a committee would know after runs that have not been made yet."""

from __future__ import annotations

import numpy as np

from ..._inference._functionals import Functional, split
from ...engine._layer import Array
from .._committee import Committee
from .._predictor import Predictor


class Forecast:
    """The covariance of some candidates and references, as runs are added to it.

    A run counts with up to `width` observations.
    """

    def __init__(
        self, model: Predictor, X: Array, others: Array, output: int, width: int
    ) -> None:
        v, noise = next_observations(model.committee, output, width)
        x, references = model.inputs.apply(X), model.inputs.apply(others)
        f, g, of = Functional(x, v), Functional.values(references), model.committee
        cross = of.covariance(f, g, output)
        self.matrix = np.block(
            [
                [of.covariance(f, f, output), cross],
                [cross.T, of.covariance(g, g, output)],
            ]
        )
        self.blocks = np.arange(len(X) * len(noise)).reshape(len(X), -1)
        self._references = slice(self.blocks.size, None)
        # Rounding in the covariance is one more noise.
        self.noise = np.diag(noise + 1e-9 * abs(self.matrix.diagonal()).max())

    @property
    def variances(self) -> Array:
        """The variance of each candidate's value."""
        return self.matrix.diagonal()[self.blocks[:, 0]].clip(1e-300)

    @property
    def reference_variances(self) -> Array:
        """The variance of each reference."""
        return self.matrix.diagonal()[self._references].clip(1e-300)

    def keep(self, count: int) -> None:
        """Leave only the first candidates."""
        self.blocks = self.blocks[:count]

    def _whitened(self, blocks: Array, columns: slice) -> Array:
        own = self.matrix[blocks[..., None], blocks[..., None, :]] + self.noise
        sizes, axes = np.linalg.eigh(own)
        axes /= np.sqrt(abs(sizes).clip(self.noise.diagonal().min()))[..., None, :]
        return axes.swapaxes(-1, -2) @ self.matrix[:, columns][blocks]

    def reductions(self) -> Array:
        """Return the variance that each candidate would take from each reference."""
        half = self._whitened(self.blocks, self._references)
        return (half**2).sum(axis=1)

    def add(self, candidate: int) -> None:
        """Condition on a run there, with its derivatives, whatever its result."""
        half = self._whitened(self.blocks[candidate], slice(None))
        self.matrix -= half.T @ half


def next_observations(
    committee: Committee, output: int, width: int
) -> tuple[Array, Array]:
    """Return the leading directions of a run like the earlier ones, and its noises."""
    seen, (of_value, noises) = (
        committee.observations.of_outputs([output]),
        split(committee.noise),
    )
    shares = split(seen.is_measured.mean(axis=0)).derivatives[:, 0]
    kept = seen._replace(weights=1.0 * seen.is_measured).leading_directions(width - 1)
    return seen.v[:1, kept], np.append(
        of_value[output], noises[kept, output] / shares[kept]
    )
