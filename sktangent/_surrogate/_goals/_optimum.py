"""Choose the runs with the greatest expected improvement."""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg
from scipy.optimize import NonlinearConstraint, minimize
from scipy.special import erfcx, ndtr

from ...engine._layer import Array
from ._accuracy import AccuracyPlanner
from ._forecast import Forecast
from ._planner import DRAWS, Planner

# The rows of a batch are so far apart, if there are such.
_APART = 0.05
# A gain below this share of the output's deviation is not worth a run. Nor is a row so
# near to an earlier one, unless it is predicted to gain.
_NEGLIGIBLE, _NEAR = 1e-9, 0.01


def log_improvement(gain: Array, deviation: Array) -> Array:
    """Return log E[max(g, 0)] for a normal g, also where the value underflows."""
    z = gain / deviation
    below, above = z.clip(-1e8, 0), z.clip(0, 1e8)
    share = 1 + below * math.sqrt(math.pi / 2) * erfcx(-below / math.sqrt(2))
    left = np.log(np.maximum(share, 1 / (below**2 + 3))) - below**2 / 2
    right = math.sqrt(2 * math.pi) * above * ndtr(above) + np.exp(-(above**2) / 2)
    return left + np.log(right * deviation / math.sqrt(2 * math.pi))


class OptimumPlanner(Planner):
    """Improves on the best run that meets the limits."""

    def __post_init__(self) -> None:
        super().__post_init__()
        goal, has_run = self.goal, self.runs.counts.any(axis=1)
        mean = self.model.value(X := self.runs.X[has_run])
        costs, is_met = goal.sign * mean[:, goal.output], self._are_met(mean)
        is_inside, is_rival = self._are_inside(X), is_met & self.is_done[has_run]
        # A run outside the box is not the one to beat, for no row in it may come near.
        self.best = costs[is_rival & is_inside].min(initial=math.inf)
        self._is_feasible = bool(is_rival.any())
        self.leaders = X[np.lexsort([costs, ~is_inside, ~is_met])[:5]]

    @property
    def outputs(self) -> list[int]:
        return [self.goal.output]

    def _find_rival(self, pool: Array) -> None:
        """Let a middling row stand in for the best run, if all lie outside the box."""
        if self.best == math.inf and self._is_feasible:
            mean = self.model.value(pool)
            if (is_met := self._are_met(mean)).any():
                self.best = np.median(self.goal.sign * mean[is_met, self.goal.output])

    def _outlook(self, X: Array) -> tuple[Array, Array, Array]:
        """Return the cost, its deviation, and the log chance of a feasible run."""
        (sign, output, _), (mean, deviation) = self.goal, self._moments(X)
        chance = self.log_success(X) + self._log_feasible(mean, deviation)
        return sign * mean[:, output], deviation[:, output], chance

    def _promise(
        self, cost: Array, deviation: Array, chance: Array, best: float
    ) -> Array:
        # Until a run meets the limits, the job is to find one.
        return chance + (
            log_improvement(best - cost, deviation)
            if best < math.inf
            else np.log(deviation)
        )

    def _scores(self, X: Array) -> Array:
        return self._promise(*self._outlook(X), self.best)

    def in_box(self, n_points: int) -> Array:
        low, high = (box := self.box).T
        draws = self._drawn(max(DRAWS, 4 * n_points))
        self._find_rival(draws)
        near = self._around(self.leaders.clip(low, high), box, 0.3)
        pool = np.vstack([draws, near])
        scores = self._scores(pool)
        starts = [*self.leaders[:2].clip(low, high), *pool[np.argsort(-scores)[:2]]]
        more = np.array([self._descended(start, box) for start in starts])
        for reach in (0.1, 0.03, None):
            pool, scores = (
                np.vstack([pool, more]),
                np.append(scores, self._scores(more)),
            )
            if reach:
                more = self._around(pool[np.argsort(-scores)[:5]], box, reach)
        if self.best < math.inf:
            least = _NEGLIGIBLE * self.model.outputs.scale[self.goal.output]
            costs = self.goal.sign * self.model.value(pool)[:, self.goal.output]
            gaps = self.done.query(self.model.inputs.apply(pool))[0]
            is_useful = (gaps > _NEAR) | (costs < self.best - least)
            pool, scores = pool[is_useful], scores[is_useful]
            # The optimum in sight has been run, so a better one can only lie unseen.
            if len(pool) < n_points or scores.max() < math.log(least):
                explorer = AccuracyPlanner(
                    self.model, self.runs, self.goal, box, self.rng
                )
                return explorer.in_box(n_points)
        return pool[self._chosen(pool, n_points, pool)]

    def in_pool(self, pool: Array, n_points: int) -> Array:
        self._find_rival(pool[self._are_inside(pool)])
        return super().in_pool(pool, n_points)

    def _around(self, centres: Array, box: Array, reach: float) -> Array:
        """Return random rows at distances from `reach` of the box down to far less."""
        steps = self.rng.standard_normal((50, *centres.shape)) * np.ptp(box, axis=1)
        steps *= reach * 10 ** self.rng.uniform(-2, 0, (50, len(centres), 1))
        return (centres + steps).reshape(-1, len(box)).clip(*box.T)

    def _descended(self, start: Array, box: Array) -> Array:
        """Return the prediction's nearest optimum, which random rows would miss."""
        model, (sign, output, limits) = self.model, self.goal
        unit, scale = model.inputs.scale, model.outputs.scale

        def values(u: Array) -> Array:
            return model.value((start + u * unit)[None])[0] / scale

        def slopes(u: Array) -> Array:
            return model.jacobian((start + u * unit)[None])[0] * unit / scale[:, None]

        constraints = [
            NonlinearConstraint(
                lambda u, j=j: values(u)[j],
                low / scale[j] + 1e-6,
                high / scale[j] - 1e-6,
                lambda u, j=j: slopes(u)[j],
            )
            for j, low, high in limits
        ]
        level = values(0 * start)[output]
        end = minimize(
            lambda u: sign * (values(u)[output] - level),
            0 * start,
            jac=lambda u: sign * slopes(u)[output],
            bounds=(box - start[:, None]) / unit[:, None],
            constraints=constraints,
            tol=1e-10,
            options={"maxiter": 40},
        )
        return (start + np.nan_to_num(end.x) * unit).clip(*box.T)

    def _batch(self, pool: Array, n_points: int, region: Array) -> Array:
        """Choose one by one, as if each run had given what was predicted."""
        scores = self._scores(pool)
        if n_points == 1:
            return np.array([scores.argmax()])
        X = pool[short := self._shortlist(pool, scores, n_points)]
        cost, deviation, chance = self._outlook(X)
        forecast = Forecast(self.model, X, X[:1], self.goal.output)
        x, first = self.model.inputs.apply(X), forecast.variances
        best = self.best
        chosen: list[int] = []
        for _ in range(n_points):
            left = deviation * np.sqrt((forecast.variances / first).clip(1e-12, 1))
            scores = self._promise(cost, left, chance, best).clip(-1e300)
            scores[chosen] = -np.inf
            chosen.append(one := int(scores.argmax()))
            forecast.add(one)
            if chance[one] > math.log(0.4):
                best = min(best, cost[one])
            # A sure model expects nothing of any row, and would repeat its optimum.
            distances = linalg.norm(x - x[one], axis=1)
            chance = chance + np.where(distances < _APART, -1e200, 0)
        return short[chosen]
