"""Choose the runs that remove the most variance."""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg

from ...engine._layer import Array
from ._planner import DRAWS, Planner

# They stand for the region.
_N_REFERENCE_ROWS = 400
# Each output costs a plan, so a few stand for a field.
_MAX_OUTPUTS, _FIELD_OUTPUTS = 64, 4


class AccuracyPlanner(Planner):
    """Lowers the error of all outputs, where the limits are met."""

    @property
    def outputs(self) -> list[int]:
        values = self.model.committee.observations.values
        if values.shape[1] <= _MAX_OUTPUTS:
            return list(range(values.shape[1]))
        order = np.random.default_rng(0).permutation(values.shape[1])
        order = order[np.argsort(np.ptp(values, axis=0)[order] == 0, kind="stable")]
        return order[:_FIELD_OUTPUTS].tolist()

    def in_space(self, n_points: int) -> Array:
        draws = self._drawn(max(DRAWS, 4 * n_points))
        return draws[self._chosen(draws, n_points, self._drawn(_N_REFERENCE_ROWS))]

    def _scores(self, X: Array) -> Array:
        deviations = self.model.deviation(X) / self.model.outputs.scale
        return np.log((deviations**2).sum(axis=1) + 1e-300) + self._log_chance(X)

    def _batch(self, pool: Array, n_points: int, region: Array) -> Array:
        short = self._shortlist(pool, self._scores(pool), n_points)
        count = int(_N_REFERENCE_ROWS / math.sqrt(len(self.outputs)))
        X, references = pool[short], self.rng.permutation(region)[:count]
        forecasts = [self._forecast(X, references, j) for j in self.outputs]
        weights, chance = np.ones(len(references)), np.exp(self.log_success(X))
        if self.goal.limits:
            logs = (self._log_chance(rows).clip(-1e300) for rows in (references, X))
            weights, chance = (np.exp((a - a.max()).clip(-50)) for a in logs)
        # Variance misses what the model has wrong, which grows away from the runs.
        x = self.model.inputs.apply(X)
        gaps = self.done.gaps(x).clip(max=1e3)
        chosen: list[int] = []
        for _ in range(n_points):
            gains = sum(f.reductions() for f in forecasts) @ weights * chance * gaps
            gains[chosen] = -np.inf
            chosen.append(int(gains.argmax()))
            for forecast in forecasts:
                forecast.add(chosen[-1])
            gaps = np.minimum(gaps, linalg.norm(x - x[chosen[-1]], axis=1))
        return short[chosen]
