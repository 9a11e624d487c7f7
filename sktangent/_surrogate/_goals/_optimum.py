"""Choose the runs with the greatest expected improvement."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import linalg
from scipy.special import erfcx, ndtr

from ...engine._layer import Array
from ._accuracy import AccuracyPlanner
from ._descent import LocalModel, descended, misses_at, shown_noises
from ._planner import DRAWS, Planner

# The rows of a batch are so far apart, if there are such.
_APART = 0.05
# A gain below this share of the output's deviation is not worth a run.
_NEGLIGIBLE = 1e-9
# A row with this log chance of meeting the limits is counted on to.
_LIKELY = math.log(0.4)
# A trust region reaches so far towards the nearest run, after a gain and after none.
_GROWTH, _SHRINKING = 2.0, 0.6
# A limit that is missed must cost more than it saves.
_PENALTY_FACTOR = 3.0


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
        ((self.output, self.sign),) = self.goal.signs.items()
        super().__post_init__()
        (has_run,) = np.nonzero(self.runs.counts.any(axis=1))
        mean = self.model.value(X := self.runs.X[has_run])
        costs, is_met = self.sign * mean[:, self.output], self._are_met(mean)
        is_inside, is_rival = self.space.contains(X), is_met & self.is_done[has_run]
        # A run outside the space is not the one to beat: no row in it may come near.
        self.best = costs[is_rival & is_inside].min(initial=math.inf)
        self._involved = [self.output, *(j for j, *_ in self.goal.limits)]
        scale = self.model.outputs.scale[self._involved]
        self._ends = [*np.reshape(self.goal.limits, (-1, 3)).T[1:] / scale[1:]]
        self._noises = shown_noises(self.model, X, self._involved)
        self._is_exact = self._noises == 0
        # A step may start at a run that just misses a limit, as those of SLSQP do.
        values, is_out = (
            mean[:, self._involved] / scale,
            ~(is_inside & self.is_done[has_run]),
        )
        self._penalties = self._multipliers(X, values)
        leading = np.lexsort([self._merits(values), is_out])[:20]
        misses = misses_at(self.model, X[leading], self._involved)[0] * self._is_exact
        leading = leading[
            np.lexsort([self._merits(values[leading] + misses), is_out[leading]])
        ]
        self.leaders = self.space.repaired(X[leading[:5]])
        # The runs since the best one.
        self._n_idle = len(self.runs.X) - 1 - has_run[leading[0]]
        self._can_step = not is_out[leading[0]] and len(self.leaders)

    def _multipliers(self, X: Array, values: Array) -> Array:
        """Return a price for each limit, from the slopes at the run nearest to it."""
        gaps = np.abs(values[:, 1:] - np.array(self._ends)[:, None]).min(axis=0)
        found = np.ones(len(self.goal.limits))
        for i, row in enumerate(X[gaps.argmin(axis=0)]):
            slopes = LocalModel.plain(self.model, self._involved, row).slopes(0 * row)
            slopes += misses_at(self.model, row[None], self._involved)[1][0]
            sizes = linalg.norm(slopes, axis=1) + 1e-12
            found[i] = np.clip(sizes[0] / sizes[1 + i], 1, 1e4)
        return _PENALTY_FACTOR * found

    def _merits(self, values: Array) -> Array:
        """Return the scaled costs, plus a penalty for what the limits are missed by."""
        excess = np.abs(values[:, 1:] - values[:, 1:].clip(*self._ends))
        return self.sign * values[:, 0] + excess @ self._penalties

    @property
    def outputs(self) -> list[int]:
        return [self.output]

    def _costs(self, X: Array) -> Array:
        return self.sign * self.model.value(X)[:, self.output]

    def _find_incumbent(self, pool: Array) -> None:
        """Let a row of the space stand in for the best run, if none is feasible."""
        if self.best == math.inf and len(pool):
            costs, is_met = self._costs(pool), self._are_met(self.model.value(pool))
            self.best = np.median(costs[is_met]) if is_met.any() else costs.max()
        if len(pending := self.runs.pending):
            costs, _, chance = self._posterior_at(pending, is_new=False)
            self.best = costs[chance > _LIKELY].min(initial=self.best)

    def _posterior_at(
        self, X: Array, is_new: bool = True
    ) -> tuple[Array, Array, Array]:
        """Return the cost, its deviation, and the log chance of a feasible run."""
        mean, deviation = self._moments(X)
        chance = self.log_success(X) if is_new else np.zeros(len(X))
        chance += self._log_feasible(mean, deviation)
        return self.sign * mean[:, self.output], deviation[:, self.output], chance

    def _expected_gain(
        self, cost: Array, deviation: Array, chance: Array, best: float
    ) -> Array:
        return chance + log_improvement(best - cost, deviation)

    def _scores(self, X: Array) -> Array:
        return self._expected_gain(*self._posterior_at(X), self.best)

    def in_space(self, n_points: int) -> Array:
        space, draws = self.space, self._drawn(max(DRAWS, 4 * n_points))
        self._find_incumbent(draws)
        pool = np.vstack([draws, space.around(self.leaders, 0.3, self.rng)])
        ranked = pool[np.argsort(-self._scores(pool))]
        # A descent keeps the integers and levels, so each best setting gets one.
        firsts = np.unique(ranked[:, ~space.is_free], axis=0, return_index=True)[1]
        starts = [
            *self.leaders[:2],
            *ranked[np.union1d([0, 1], firsts)[:5] % len(ranked)],
        ]
        ends = [self._descended(start) for start in starts]
        pool, scores = self._refined(
            np.vstack([pool, *ends]), self._scores, (0.1, 0.03)
        )
        least = _NEGLIGIBLE * self.model.outputs.scale[self.output]
        if len(step := self._local_step(pool[[scores.argmax()]], least)):
            if n_points == 1:
                self._warn_if_hopeless(np.vstack([step, pool[scores.argmax()]]))
                return step
            runs = self.runs._replace(pending=np.vstack([self.runs.pending, step]))
            return np.vstack([step, replace(self, runs=runs).in_space(n_points - 1)])
        # A gain so near to a run would have been the local step's, unless it is large.
        is_useful = ~self._is_repeat(pool) | (
            self._costs(pool) < self.best - 1e5 * least
        )
        pool, scores = pool[is_useful], scores[is_useful]
        # The optimum in sight has been run, so a better one can only lie unseen.
        found = pool[:0]
        if len(np.unique(pool, axis=0)) >= n_points and scores.max() >= math.log(least):
            chosen = self._chosen(pool, n_points, pool)
            # To keep its rows apart, a batch may reach for some that promise nothing.
            found = pool[chosen[scores[chosen] >= math.log(least)]]
        if len(found) == n_points:
            return found
        runs = self.runs._replace(pending=np.vstack([self.runs.pending, found]))
        planner = AccuracyPlanner(
            self.model, runs, self.goal, space, self.rng, self.batch_size
        )
        return np.vstack([found, planner.in_space(n_points - len(found))])

    def in_pool(self, pool: Array, n_points: int) -> Array:
        self._find_incumbent(pool[self.space.contains(pool)])
        return super().in_pool(pool, n_points)

    def _local_step(self, rival: Array, least: float) -> Array:
        """Return a step from the best run within a trust region, or no row.

        Expected improvement goes where the bars are wide, and so never finishes. It
        gets every third turn after a failure, and any on which its `rival` is surely
        the better row.
        """
        none, unit = rival[:0], self.model.inputs.scale
        if len(self.runs.pending) or not self._can_step or self._n_idle % 3 == 2:
            return none
        start = self.leaders[0]
        gaps = np.abs((self.runs.X - start) / unit).max(axis=1)
        reach = gaps[gaps > 1e-9].min(initial=1) * (
            _SHRINKING if self._n_idle else _GROWTH
        )
        ends = np.c_[start - reach * unit, start + reach * unit]
        box = ends.clip(*self.space.box.T[..., None])
        local = LocalModel.plain(self.model, self._involved, start)
        local = local.through(self.runs.X[self.is_done], self._is_exact)
        steps = descended(local, self.sign, self._ends, self.space, box)
        merits = self._merits(local.at(np.vstack([start, steps])))
        changes = np.where(
            self.log_success(steps) > _LIKELY, merits[1:] - merits[0], np.inf
        )
        scale = self.model.outputs.scale[self._involved]
        mean, deviation = (a[:, self._involved] / scale for a in self._moments(rival))
        doubt = (2 - self.log_success(rival)) * (
            deviation @ np.append(1, self._penalties)
        )
        surely = (self._merits(mean) + doubt)[0] - merits[0]
        # A gain that the noise would hide is none.
        bar = min(-least / scale[0] - self._noises[0], surely)
        return steps[[changes.argmin()]] if changes.min(initial=np.inf) <= bar else none

    def _descended(self, start: Array) -> Array:
        """Return the prediction's nearest optimum, which random rows would miss."""
        local = LocalModel.plain(self.model, self._involved, start)
        return descended(local, self.sign, self._ends, self.space, self.space.box)

    def _batch(self, pool: Array, n_points: int, region: Array) -> Array:
        """Choose one by one, as if each run had given what was predicted."""
        scores, pending = self._scores(pool), self.model.inputs.apply(self.runs.pending)
        if n_points == 1 and not len(pending):
            return np.array([scores.argmax()])
        X = pool[short := self._shortlist(pool, scores, n_points)]
        cost, deviation, chance = self._posterior_at(X)
        forecast, x = self._forecast(X, X[:1], self.output), self.model.inputs.apply(X)
        scale, best, taken = (
            self.model.outputs.scale[self.output],
            self.best,
            [*pending],
        )
        chosen: list[int] = []
        for _ in range(n_points):
            left = (np.sqrt(forecast.variances) * scale).clip(
                1e-6 * deviation, deviation
            )
            # A sure model expects nothing of any row, and would repeat its optimum.
            n_near = sum(linalg.norm(x - row, axis=1) < _APART for row in taken)
            scores = self._expected_gain(cost, left, chance - 1e200 * n_near, best)
            scores = scores.clip(-1e300)
            scores[chosen] = -np.inf
            chosen.append(one := int(scores.argmax()))
            forecast.add(one)
            taken.append(x[one])
            if chance[one] > _LIKELY:
                best = min(best, cost[one])
        return short[chosen]
