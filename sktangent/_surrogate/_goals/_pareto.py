"""Choose the runs with the greatest expected gain in hypervolume."""

from __future__ import annotations

import math

import numpy as np
from scipy.spatial.distance import cdist

from ..._utils._memory import row_chunks
from ...engine._layer import Array
from ._optimum import log_improvement
from ._planner import DRAWS, Planner

# The volume ends this share of the front's extent beyond its worst costs.
_MARGIN = 0.1
# With many objectives, only the largest boxes are kept.
_MAX_BOXES = 3000
_REACHES = 0.3, 0.1, 0.1, 0.03, 0.01


def is_undominated(costs: Array) -> Array:
    """Return the mask of the rows that no other beats. Of equals, one is kept."""
    is_kept = np.ones(len(costs), bool)
    for i in np.argsort(costs.sum(axis=1)).tolist():
        if is_kept[i]:
            is_kept &= (costs < costs[i]).any(axis=1)
            is_kept[i] = True
    return is_kept


def without_dominated(boxes: Array, point: Array) -> Array:
    """Return disjoint boxes (count, 2, k), less all that a point dominates."""
    is_hit = (boxes[:, 1] > point).all(axis=1)
    found, rest = [boxes[~is_hit]], boxes[is_hit]
    for j, cost in enumerate(point):
        below = rest[rest[:, 0, j] < cost]
        below[:, 1, j] = cost
        found.append(below)
        rest[:, 0, j] = rest[:, 0, j].clip(cost)
    return np.concatenate(found)


def expected_gain(boxes: Array, costs: Array, deviations: Array) -> Array:
    """Return the volume of the boxes that each row's normal costs should dominate."""
    found = np.empty(len(costs))
    edges = [
        np.unique(ends, return_inverse=True)
        for ends in boxes.T.reshape(boxes.shape[2], -1)
    ]
    for rows in row_chunks(len(costs), 4 * len(boxes)):
        volumes = np.ones(1)
        for j, (ends, places) in enumerate(edges):
            gains = ends.clip(-1e100) - costs[rows, j, None]
            reach = np.exp(log_improvement(gains, deviations[rows, j, None]))
            low, high = places.reshape(2, -1)
            volumes = volumes * (reach[:, high] - reach[:, low])
        found[rows] = volumes.sum(axis=1)
    return found


class ParetoPlanner(Planner):
    """Improves the front of the runs that meet the limits.

    The volume's far corner comes from the predicted front, so it takes in all of that.
    """

    _boxes: Array
    _taken: Array

    @property
    def outputs(self) -> list[int]:
        return list(self.goal.signs)

    def _costs(self, mean: Array) -> Array:
        signs = np.array(list(self.goal.signs.values()))
        return (mean / self.model.outputs.scale)[:, self.outputs] * signs

    def _front(self, X: Array) -> tuple[Array, Array]:
        """Return the rows that should meet the limits and lead, and their costs."""
        mean = self.model.value(X)
        X, costs = (table[self._are_met(mean)] for table in (X, self._costs(mean)))
        return X[is_best := is_undominated(costs)], costs[is_best]

    def _runs(self) -> Array:
        done = self.runs.X[self.is_done]
        return np.vstack([done[self.space.contains(done)], self.runs.pending])

    def _start(self, pool: Array) -> None:
        """Set the boxes that no run, done or pending, dominates."""
        runs = self._runs()
        costs = self._front(rows := np.vstack([runs, pool]))[1]
        costs = costs if len(costs) else self._costs(self.model.value(rows))
        best, worst = costs.min(axis=0), costs.max(axis=0)
        corner = worst + _MARGIN * np.maximum(worst - best, 0.01)
        self._boxes = np.array([[np.full(len(corner), -np.inf), corner]])
        self._taken, self._best = self.model.inputs.apply(self.runs.pending), best
        for point in sorted(map(tuple, self._front(runs)[1])):
            self._add(np.array(point))

    def _add(self, point: Array) -> None:
        boxes = without_dominated(self._boxes, point)
        sizes = np.diff(boxes.clip(self._best - 0.1), axis=1).prod(axis=(1, 2))
        self._boxes = boxes[np.argsort(-sizes, kind="stable")[:_MAX_BOXES]]

    def _scores(self, X: Array, moments: tuple[Array, Array] | None = None) -> Array:
        mean, deviation = moments or self._moments(X)
        chance = self.log_success(X) + self._log_feasible(mean, deviation)
        left = (deviation / self.model.outputs.scale)[:, self.outputs]
        if len(self._taken):  # Near a row that is taken, little will be left to learn.
            x = self.model.inputs.apply(X)
            nearness = cdist(x, self._taken).min(axis=1) / self.good.gaps(x).clip(1e-9)
            left = left * nearness.clip(1e-9, 1)[:, None]
        gains = expected_gain(self._boxes, self._costs(mean), left)
        gains *= ~self._is_repeat(X)
        # Where no gain is in sight, the least known row is the best.
        return np.log(gains.clip(0) + 1e-30 * left.sum(axis=1)) + chance

    def _take(self, row: Array) -> None:
        """Count on a run there to give what is predicted."""
        mean, deviation = self._moments(row[None])
        self._taken = np.vstack([self._taken, self.model.inputs.apply(row[None])])
        if self._log_feasible(mean, deviation) > math.log(0.4):
            self._add(self._costs(mean)[0])

    def in_space(self, n_points: int) -> Array:
        pool = self._drawn(max(DRAWS, 4 * n_points))
        # Random rows lie far behind the predicted front, so they are bred towards it.
        front = self._front(np.vstack([self._runs(), pool]))[0]
        for reach in _REACHES[:4] if len(front) else ():
            ends = self._costs(self.model.value(front)).argmin(axis=0)
            parents = np.vstack([front[ends], self.rng.permutation(front)[:20]])
            more = self.space.around(parents, 2 * reach, self.rng)
            front = self._front(np.vstack([front, more]))[0]
        self._start(pool := np.vstack([pool, front]))
        moments, found = self._moments(pool), []
        for _ in range(min(n_points, 20)):
            best = pool[np.argsort(-self._scores(pool, moments))[:5]]
            rows, scores = self._refined(best, self._scores, _REACHES)
            found.append(rows[scores.argmax()])
            self._take(found[-1])
        pool = np.vstack([pool, *found])
        return pool[self._chosen(pool, n_points, pool)]

    def _batch(self, pool: Array, n_points: int, region: Array) -> Array:
        """Choose one by one, as if each run had given what was predicted."""
        self._start(region)
        moments = self._moments(pool)
        chosen: list[int] = []
        for _ in range(n_points):
            scores = self._scores(pool, moments).clip(-1e300)
            scores[chosen] = -np.inf
            chosen.append(int(scores.argmax()))
            self._take(pool[chosen[-1]])
        return np.array(chosen)
