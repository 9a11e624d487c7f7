"""Choose the runs that best tell which rows meet the limits."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from ..._utils._memory import row_chunks
from ...engine._layer import Array
from ._planner import Planner

# The boundary may be a small part of the space.
_N_RANDOM_ROWS = 30_000
# Error bars are expensive, so only the rows nearest to a limit get them.
_N_ROWS_WITH_BARS, _N_REFERENCE_ROWS = 3000, 300
# The bars are widened until there is a choice of rows within one of a limit.
_MIN_DOUBTFUL_ROWS = 30


class BoundaryPlanner(Planner):
    """Lowers the chance that a row is put on the wrong side of the limits."""

    @property
    def outputs(self) -> list[int]:
        return sorted({output for output, *_ in self.goal.limits})

    def _margins(self, mean: Array, deviation: Array) -> Array:
        """Return how far inside each output is, in deviations, (n, outputs)."""
        found = np.full((len(mean), len(self.outputs)), np.inf)
        for j, low, high in self.goal.limits:
            inside = np.minimum(mean[:, j] - low, high - mean[:, j]) / deviation[:, j]
            place = self.outputs.index(j)
            found[:, place] = np.minimum(found[:, place], inside)
        return found

    def _screened(self, X: Array) -> Array:
        """Return the rows that may be near a limit. A gap stands in for the bar."""
        nearness, scale = np.empty(len(X)), self.model.outputs.scale
        for rows in row_chunks(len(X), len(scale) + 10):
            gaps = self.good.gaps(self.model.inputs.apply(X[rows]))[:, None] + 0.01
            margins = self._margins(self.model.value(X[rows]), gaps**2 * scale)
            nearness[rows] = np.abs(margins.min(axis=1))
        return np.sort(
            np.argsort(nearness)[: max(_N_ROWS_WITH_BARS, 4 * self.batch_size)]
        )

    def in_space(self, n_points: int) -> Array:
        count = min(
            _N_RANDOM_ROWS,
            2000 if self.space.constraints.parts else 10**7 // len(self.space.box),
        )
        draws = self.space.drawn(count, self.rng)
        pool = draws[self._screened(draws)]
        return pool[self._chosen(pool, n_points, pool)]

    def in_pool(self, pool: Array, n_points: int) -> Array:
        (inside,) = np.nonzero(self.space.contains(pool))
        kept = inside[self._screened(pool[inside])]
        return kept[self._chosen(pool[kept], n_points, pool[kept])]

    def _warn_if_hopeless(self, X: Array) -> None:
        """Do nothing: rows on the boundary need not meet the limits."""

    def _batch(self, pool: Array, n_points: int, region: Array) -> Array:
        margins = self._margins(*self._moments(pool))
        distances = np.abs(margins.min(axis=1))
        unit = max(np.sort(distances)[:_MIN_DOUBTFUL_ROWS][-1], 1)
        scores = -((distances / unit) ** 2) / 2
        X = pool[
            short := self._shortlist(pool, scores + self.log_success(pool), n_points)
        ]
        # Each row is drawn as often as it is in doubt, so the references count alike.
        shares = np.exp(scores) / np.exp(scores).sum()
        drawn = self.rng.choice(len(pool), _N_REFERENCE_ROWS, p=shares)
        rows, counts = np.unique(drawn, return_counts=True)
        forecasts = [self._forecast(X, pool[rows], j) for j in self.outputs]
        # An output matters where it is the one that is about to fail.
        doubts = np.exp(
            -((margins[rows] / unit).clip(-30, 30) ** 2) / 2 - scores[rows, None]
        )
        firsts = [forecast.reference_variances for forecast in forecasts]
        weights = counts * doubts.T / firsts
        x, chance = self.model.inputs.apply(X), np.exp(self.log_success(X))
        # A run far from the limits would help only as far as the model is right.
        chance *= np.exp((scores[short] / 4).clip(-200))
        chosen: list[int] = []
        for _ in range(n_points):
            pairs = zip(forecasts, weights, strict=True)
            gains = sum(f.reductions() @ weight for f, weight in pairs) * chance
            gains[chosen] = -np.inf
            chosen.append(int(gains.argmax()))
            chance = chance * (linalg.norm(x - x[chosen[-1]], axis=1) / 0.1).clip(max=1)
            for forecast in forecasts:
                forecast.add(chosen[-1])
        return short[chosen]
